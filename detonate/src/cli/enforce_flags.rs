//! `--enforce` and `--warn-only`: lays a lock over the plan of a proxy.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use crate::enforce::{Approval, loopback_ports};
use crate::error::{Context as _, Error, Result};
use crate::evidence::Network;
use crate::gate::lock::Lock;
use crate::package::Approved;
use crate::session::{Plan, Target};

#[derive(Debug, clap::Args)]
pub(super) struct EnforceFlags {
    /// Allow only the hosts, programs, tools and packages of this lock
    #[arg(long, value_name = "LOCK", conflicts_with = "replay")]
    enforce: Option<PathBuf>,
    /// Let through what the lock does not approve, and only report it
    #[arg(long, requires = "enforce")]
    warn_only: bool,
}

impl EnforceFlags {
    pub fn apply(self, plan: &mut Plan) -> Result<()> {
        let Some(path) = self.enforce else { return Ok(()) };
        // Codex starts a project's servers in whichever of its folders Codex itself was started.
        let cwd = std::env::current_dir().unwrap_or_default();
        let nearest = cwd.ancestors().map(|folder| folder.join(&path)).find(|it| it.exists());
        let path = nearest.ok_or_else(|| {
            Error::usage(format!(
                "--enforce: there is no {} in {} or above",
                path.display(),
                cwd.display()
            ))
            .remedy(format!(
                "start in the project, or: sudo detonate scan SERVER --write-lock {}",
                path.display()
            ))
        })?;
        if path.is_dir() {
            return Err(Error::usage(format!("--enforce: {} is a folder", path.display()))
                .remedy("this server's lock in it; it is `detonate wrap` that takes the folder"));
        }
        let lock = Lock::read(&path)?;
        if lock.is_first_format() {
            log::warn!(
                "{} is in the first format, which lists less; write it again with --write-lock",
                path.display()
            );
        }
        let mounts: Vec<_> =
            plan.mounts.iter().map(|mount| mount.guest.display().to_string()).collect();
        let approval = Approval {
            lock: path.canonicalize().context("cannot resolve --enforce")?.display().to_string(),
            remedy: format!("review it and run: detonate approve {}", quoted(&plan.out)?),
            warn_only: self.warn_only,
            content: matches!(plan.target, Target::Hosted(_)).then(|| lock.listed_content()),
            ..lock.approval(&mounts)
        };
        plan.allowed_hosts.extend(addresses(&lock, plan));
        if let Target::Server(request) = &mut plan.target {
            request.approved =
                Some(Approved { hashes: approval.packages.clone(), warn_only: self.warn_only });
        } else if let Target::Demo(_) = plan.target {
            plan.network = Network::Refuse;
        }
        if plan.network == Network::Sinkhole {
            return Err(Error::usage(
                "--enforce refuses what is not approved, and --network sinkhole would answer it",
            )
            .remedy("--network refuse"));
        }
        plan.approval = Some(Arc::new(approval));
        Ok(())
    }
}

fn quoted(folder: &Path) -> Result<String> {
    let folder = std::path::absolute(folder).context("cannot resolve --out")?.display().to_string();
    Ok(shlex::try_quote(&folder).map_or_else(|_| folder.clone(), String::from))
}

/// The gateway reaches a private address only if that is allowed as such. Of this machine's loopback it allows just
/// the ports that the server's settings name.
fn addresses(lock: &Lock, plan: &Plan) -> Vec<String> {
    let args = match &plan.target {
        Target::Server(request) => &request.args[..],
        Target::Demo(_) | Target::Hosted(_) => &[],
    };
    let (local, others): (Vec<_>, Vec<_>) =
        lock.addresses().partition(|it| it.is_loopback() || it.is_unspecified());
    let ports = plan
        .env
        .values()
        .chain(args)
        .filter(|_| !local.is_empty())
        .flat_map(|text| loopback_ports(text));
    let all =
        ports.map(|port| format!("localhost:{port}")).chain(others.iter().map(ToString::to_string));
    all.filter(|host| plan.network.has_gateway() && !plan.allowed_hosts.contains(host)).collect()
}
