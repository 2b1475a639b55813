//! Chooses the *parent* cgroup, below which sandboxes get theirs, and has it pass controllers on to them.
//!
//! On a host it is the top of each hierarchy. In a container it is the container's own cgroup, so that a sandbox
//! counts against the container's limits and ends with it. A version 2 cgroup passes a controller on only while
//! it has no process of its own, so the container's processes move to a *leaf* beside the sandboxes.

use std::fs;
use std::io;
use std::os::unix::fs::MetadataExt as _;
use std::path::{Path, PathBuf};

use detonate_tracer::INITIAL_PID_NAMESPACE;

const LEAF: &str = "detonate.leaf";
/// How often the container's processes are listed, since one may fork while they move.
const MOVE_ROUNDS: usize = 20;

/// This process's `/proc/self/cgroup`, if it is in a container. Where systemd runs, that arranges the cgroups as on
/// a host.
pub(super) fn own_listing() -> Option<String> {
    let namespace = fs::metadata("/proc/self/ns/pid").ok()?.ino();
    let is_container =
        namespace != INITIAL_PID_NAMESPACE && !Path::new("/run/systemd/system").exists();
    fs::read_to_string("/proc/self/cgroup").ok().filter(|_| is_container)
}

/// The folder of the cgroup `path`, in the hierarchy that is mounted at `top`. A container's mount may show only
/// its own part of that.
pub(super) fn locate(top: &Path, path: &str) -> PathBuf {
    let ends = path.match_indices('/').map(|(slash, _)| &path[slash + 1..]);
    let mut folders = [path].into_iter().chain(ends).map(|end| top.join(end));
    folders.find(|folder| folder.is_dir() && !path.starts_with("..")).unwrap_or(top.to_owned())
}

/// The parent for a process whose cgroup is `path`.
pub(super) fn of_container(top: &Path, path: &str) -> PathBuf {
    let mut own = locate(top, path);
    if own != top && own.ends_with(LEAF) {
        own.pop();
    }
    own
}

/// Lets the children of the version 2 cgroup `parent` use `controller`.
pub(super) fn enable(parent: &Path, controller: &str, is_container: bool) -> io::Result<()> {
    let lists = |file: &str| {
        fs::read_to_string(parent.join(file))
            .map(|list| list.split_whitespace().any(|it| it == controller))
    };
    if lists("cgroup.subtree_control")? {
        return Ok(());
    } else if !lists("cgroup.controllers")? {
        return Err(io::Error::other("it is not available there"));
    }
    // Only the machine's topmost cgroup has no type, and that one may have processes.
    if is_container && parent.join("cgroup.type").exists() {
        move_to_leaf(parent)?;
    }
    fs::write(parent.join("cgroup.subtree_control"), format!("+{controller}"))
}

fn move_to_leaf(parent: &Path) -> io::Result<()> {
    let leaf = parent.join(LEAF);
    for _ in 0..MOVE_ROUNDS {
        let members = fs::read_to_string(parent.join("cgroup.procs"))?;
        if members.is_empty() {
            return Ok(());
        } else if members.lines().any(|pid| pid == "0") {
            break;
        }
        fs::create_dir_all(&leaf)?;
        // One that has ended meanwhile cannot be moved, and need not be.
        members.lines().for_each(|pid| _ = fs::write(leaf.join("cgroup.procs"), pid));
    }
    Err(io::Error::other(
        "it holds processes that are not this container's, or that cannot be moved",
    ))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_containers_cgroup_is_found_however_much_of_the_hierarchy_it_sees() {
        for (visible, path, parent) in [
            ("pods/a/detonate.leaf", "pods/a", "pods/a"),
            ("pods/a/detonate.leaf", "pods/a/detonate.leaf", "pods/a"),
            ("detonate.leaf", "", ""),
            ("detonate.leaf", "detonate.leaf", ""),
            ("detonate.leaf", "pods/a", ""),
            ("detonate.leaf", "pods/a/detonate.leaf", ""),
            ("pods", "../pods", ""),
        ] {
            let top = tempfile::tempdir().unwrap();
            fs::create_dir_all(top.path().join(visible)).unwrap();
            assert_eq!(
                of_container(top.path(), path),
                top.path().join(parent),
                "{path} in {visible}"
            );
        }
    }
}
