//! What a container must be asked for differently when the engine is Podman, behind its socket that speaks
//! Docker's API. It takes the same request, and reads several of its fields in another way.

use std::path::Path;

use bollard::models::{ContainerCreateBody, MountType, ResourcesUlimits};
use rustix::process::{Resource, getrlimit};

use crate::sandbox::launch::MAX_OPEN_FILES;
use crate::sandbox::seccomp;
use detonate_evidence::error::{Context as _, Error, Result};

/// Makes `request` mean to Podman what it means to Docker. `profile` is a free path for a file.
pub(super) fn adapt(request: &mut ContainerCreateBody, profile: &Path) -> Result<()> {
    // A name without a value would keep the image's variable, or bring in the service's own.
    request.env.iter_mut().flatten().for_each(|name| name.push('='));
    let host = request.host_config.get_or_insert_default();

    // It takes the profile's path, and not its text.
    std::fs::write(profile, seccomp::PROFILE).context("cannot write the seccomp profile")?;
    let options = host.security_opt.iter_mut().flatten();
    for option in options.filter(|option| option.starts_with("seccomp=")) {
        *option = format!("seccomp={}", profile.display());
    }

    // It would copy the image's files into each empty folder, `/etc/ld.so.preload` among them.
    let mounts = host.mounts.get_or_insert_default();
    for mount in mounts.extract_if(.., |mount| mount.typ == Some(MountType::TMPFS)) {
        let folder = mount.target.unwrap_or_default();
        // It joins a mount's fields into a text, and splits that again.
        if folder.contains([':', ',', '"']) {
            return Err(Error::new(format!(
                "Podman cannot run an image with the volume {folder:?}"
            ))
            .remedy("build it with a path that has no colon, comma or quote"));
        }
        host.tmpfs.get_or_insert_default().insert(folder, "notmpcopyup".to_owned());
    }

    // It would ask for more than it has itself, which fails where root lacks `CAP_SYS_RESOURCE`.
    let pid_max = std::fs::read_to_string("/proc/sys/kernel/pid_max").unwrap_or_default();
    let limits = [
        ("nofile", Resource::Nofile, MAX_OPEN_FILES),
        ("nproc", Resource::Nproc, pid_max.trim().parse().context("cannot read pid_max")?),
    ];
    let limit = |(name, resource, enough): (&str, Resource, u64)| {
        let most = Some(getrlimit(resource).maximum.unwrap_or(enough).min(enough).cast_signed());
        ResourcesUlimits { name: Some(name.to_owned()), soft: most, hard: most }
    };
    host.ulimits = Some(limits.map(limit).into());
    Ok(())
}
