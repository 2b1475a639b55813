//! `--workdir`: runs the server in a folder of the host, at that folder's own path, so that relative paths mean
//! what they do outside.

use std::path::Path;

use super::values;
use crate::clients::is_too_wide;
use crate::error::Result;
use crate::evidence::paths::SERVER_DIR;
use crate::package::Source;
use crate::sandbox::Mount;
use crate::session::{Plan, Target};

pub(super) fn apply(folder: &Path, plan: &mut Plan) -> Result<()> {
    let folder = values::folder(folder, "--workdir")?;
    // A client may start a server anywhere, and the user did not choose to show it all that they have.
    let is_too_wide = is_too_wide(&folder);
    let is_mounted = plan.mounts.iter().any(|mount| folder.starts_with(&mount.guest));
    if !is_mounted && !is_too_wide {
        plan.mounts.push(Mount {
            host: folder.clone(),
            guest: folder.clone(),
            writable: true,
            ours: false,
        });
    } else if !is_mounted {
        log::warn!(
            "{} is too wide to show a server; name what it needs with --mount",
            folder.display()
        );
        if !plan.mounts.iter().any(|mount| mount.guest.starts_with(&folder)) {
            return Ok(());
        }
    }
    restore_paths(plan);
    plan.workdir = Some(folder);
    Ok(())
}

/// A `dir:` server's folder is read-only. What its arguments name there, after its own code, is the user's data.
fn restore_paths(plan: &mut Plan) {
    let Target::Server(request) = &mut plan.target else { return };
    let Source::Dir(code) = &request.source else { return };
    for arg in request.args.iter_mut().filter(|arg| Path::new(arg).starts_with(SERVER_DIR)).skip(1)
    {
        let on_host: std::path::PathBuf =
            code.join(arg[SERVER_DIR.len()..].trim_start_matches('/')).components().collect();
        if plan.mounts.iter().any(|mount| on_host.starts_with(&mount.guest)) {
            *arg = on_host.display().to_string();
        }
    }
}
