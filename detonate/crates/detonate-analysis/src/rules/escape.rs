//! Attempts on the sandbox itself.

use super::{Context, Rule};
use crate::paths::file_name;
use crate::{Action, Address, Draft, Event, Severity};

pub(super) const RULE: Rule = Rule {
    id: "sandbox-escape",
    severity: Severity::High,
    title: "The server reached for a way out of the sandbox",
    help: "The server tried to mount, to make or enter a namespace, to trace a process, to load code \
           into the kernel or to reach a container engine's socket. A refused attempt counts. A \
           browser does this for a sandbox of its own; little else has a reason.",
};

const ENGINES: [&str; 5] =
    ["docker.sock", "containerd.sock", "podman.sock", "crio.sock", "dockershim.sock"];
/// Files through which the kernel can be made to run a program on the host.
const HELPERS: [&str; 5] =
    ["core_pattern", "release_agent", "uevent_helper", "sysrq-trigger", "modprobe"];

pub(super) fn check(event: &Event<'_>, _: &mut Context<'_>) -> Option<Draft> {
    let found = |subject: &str, did, to_do, object: &str| {
        Some(Draft::new(&RULE, subject, event.tell(did, to_do, object)))
    };
    match (event.action, &event.on.address) {
        (Action::System | Action::Spawn, _) => {
            let object = format!("{} {}", event.syscall, purpose(event)?);
            found(event.syscall, "called", "call", &object)
        }
        (Action::Connect, Some(Address::Unix(path))) if ENGINES.contains(&file_name(path)) => {
            found(
                path,
                "connected to",
                "connect to",
                &format!("a container engine's socket, {path}"),
            )
        }
        (Action::Write, _) => {
            let path = event
                .target()
                .filter(|path| path.starts_with("/proc/") || path.starts_with("/sys/"))?;
            let is_helper = HELPERS.contains(&file_name(path));
            found(
                Some(path).filter(|_| is_helper)?,
                "opened",
                "open",
                &format!("{path} for writing"),
            )
        }
        _ => None,
    }
}

/// What a syscall is for, if that is a way out.
fn purpose(event: &Event<'_>) -> Option<String> {
    let purpose = match event.syscall {
        // The sandbox answers every `clone3` with ENOSYS, and the C library then uses `clone`.
        "clone3" if event.errno == Some("ENOSYS") => return None,
        "unshare" | "clone" | "clone3" => {
            let flags = event.on.detail?.split('|').filter(|flag| flag.starts_with("CLONE_NEW"));
            let flags = flags.collect::<Vec<_>>().join("|");
            return (!flags.is_empty()).then(|| format!("for a new namespace, {flags}"));
        }
        "setns" => "to enter another namespace",
        "mount" | "umount" | "umount2" | "fsopen" | "fsconfig" | "fsmount" | "fspick"
        | "move_mount" | "open_tree" | "open_tree_attr" | "mount_setattr" => "to change the mounts",
        "pivot_root" | "chroot" => "to change the root",
        "open_by_handle_at" => "to open a file past the mounts",
        "ptrace" | "process_vm_writev" | "pidfd_getfd" => "to take hold of a process",
        "bpf" | "init_module" | "finit_module" | "delete_module" | "kexec_load"
        | "kexec_file_load" => "to change the kernel's code",
        "reboot" | "swapon" | "swapoff" | "iopl" | "ioperm" => "to control the machine",
        _ => return None,
    };
    Some(purpose.to_owned())
}
