//! The *grant*, which lets chosen users start sandboxes without sudo. `detonate setup` installs it:
//! a set-uid copy of detonate that can only be the broker, and beside it a file that says whom it
//! serves and which engine it uses.

use std::collections::BTreeSet;
use std::fs::{self, File, Permissions};
use std::io;
use std::os::unix::fs::{MetadataExt as _, PermissionsExt as _};
use std::path::{Path, PathBuf};

use nix::unistd::Uid;
use rustix::fs::StatVfsMountFlags;
use serde::{Deserialize, Serialize};

use super::sudo_command;
use crate::sandbox::docker::EngineSettings;
use detonate_evidence::atomic_file;
use detonate_evidence::error::{Context as _, Error, Remedy as _, Result};

const DEFAULT_FOLDER: &str = "/usr/local/libexec/detonate";
const BROKER_FILE: &str = "broker";
const GRANT_FILE: &str = "grant.json";

/// Who may start sandboxes without sudo.
#[derive(Debug, Serialize, Deserialize)]
pub struct Grant {
    /// Their user IDs.
    pub users: BTreeSet<u32>,
    /// The engine that their sandboxes use.
    pub engine: EngineSettings,
    /// Whether they may run `image:` servers.
    pub images: bool,
}

/// `$DETONATE_SETUP_DIR`, or else the default.
pub fn folder() -> PathBuf {
    let chosen = std::env::var_os("DETONATE_SETUP_DIR").filter(|folder| !folder.is_empty());
    chosen.and_then(|folder| std::path::absolute(folder).ok()).unwrap_or(DEFAULT_FOLDER.into())
}

/// The installed broker, for a user who is not root.
pub(super) fn installed_broker() -> Result<PathBuf> {
    let broker = folder().join(BROKER_FILE);
    if broker.exists() {
        return Ok(broker);
    }
    let command = std::env::args().skip(1).find(|word| !word.starts_with('-')).unwrap_or_default();
    Err(Error::new("cannot start a traced sandbox: permission denied")
        .detail("detonate needs root, or the grant that `detonate setup` installs")
        .remedy(match command.as_str() {
            "proxy" => sudo_command("setup"),
            _ => format!("{}, or once: {}", sudo_command(&command), sudo_command("setup")),
        }))
}

impl Grant {
    /// The grant beside the running binary, if it names `user`.
    pub(super) fn for_user(user: Uid) -> Result<Self> {
        if !Uid::effective().is_root() {
            return Err(Error::new("the broker that `detonate setup` installed did not get root")
                .detail("set-uid has no effect under no_new_privs, or on a nosuid file system")
                .remedy("start detonate outside other sandboxes, or with sudo"));
        }
        let binary = std::env::current_exe().context("cannot find the broker's folder")?;
        let grant = Self::read(binary.parent().unwrap_or(&binary))?;
        grant.filter(|grant| grant.users.contains(&user.as_raw())).ok_or_else(|| {
            Error::new(format!("`detonate setup` granted nothing to the user {user}"))
                .remedy("as that user: sudo detonate setup")
        })
    }

    /// The grant that is installed in `folder`, if there is one.
    pub fn read(folder: &Path) -> Result<Option<Self>> {
        let file = folder.join(GRANT_FILE);
        if !file.exists() {
            return Ok(None);
        }
        check_only_root_writes(&file)?;
        let what = format!("cannot read {}", file.display());
        let grant = serde_json::from_slice(&fs::read(&file).context(&what)?).context(&what);
        grant.map(Some).remedy("sudo detonate setup --undo, and then set up again")
    }

    /// Installs this binary with this grant, in place of any earlier one.
    pub fn install(&self, folder: &Path) -> Result<()> {
        let what = format!("cannot install in {}", folder.display());
        let existing = folder.ancestors().find(|folder| folder.exists()).unwrap_or(folder);
        check_only_root_writes(&existing.canonicalize().context(&what)?)?;
        if rustix::fs::statvfs(existing).context(&what)?.f_flag.contains(StatVfsMountFlags::NOSUID)
        {
            return Err(Error::new(format!("{what}: its file system ignores set-uid"))
                .remedy("set DETONATE_SETUP_DIR to another folder, here and for the agent"));
        }
        rustix::process::umask(rustix::fs::Mode::from_raw_mode(0o022));
        fs::create_dir_all(folder).context(&what)?;
        let json = serde_json::to_vec_pretty(self).context(&what)?;
        atomic_file::copy(json.as_slice(), &folder.join(GRANT_FILE), 0o644).context(&what)?;
        check_only_root_writes(&folder.join(GRANT_FILE).canonicalize().context(&what)?)?;
        let binary = File::open("/proc/self/exe").context(&what)?;
        clear_set_uid(&folder.join(BROKER_FILE));
        atomic_file::copy(binary, &folder.join(BROKER_FILE), 0o4755).context(&what)
    }

    /// Removes the grant, and tells whether there was one.
    pub fn remove(folder: &Path) -> Result<bool> {
        clear_set_uid(&folder.join(BROKER_FILE));
        let mut found = false;
        for file in [BROKER_FILE, GRANT_FILE].map(|name| folder.join(name)) {
            match fs::remove_file(&file) {
                Err(error) if error.kind() == io::ErrorKind::NotFound => {}
                result => {
                    found = result
                        .map(|()| true)
                        .context(format!("cannot remove {}", file.display()))?
                }
            }
        }
        if found {
            _ = fs::remove_dir(folder);
        }
        Ok(found)
    }
}

/// A hard link to an old broker would otherwise stay set-uid.
fn clear_set_uid(broker: &Path) {
    if broker.symlink_metadata().is_ok_and(|file| file.is_file()) {
        _ = fs::set_permissions(broker, Permissions::from_mode(0o755));
    }
}

/// In a sticky folder others can add names, but cannot replace root's.
fn check_only_root_writes(path: &Path) -> Result<()> {
    for part in path.ancestors() {
        let status = part.symlink_metadata().context(format!("cannot check {}", part.display()))?;
        let sticky = status.is_dir() && status.mode() & libc::S_ISVTX != 0;
        let group_writes = status.mode() & libc::S_IWGRP != 0 && status.gid() != 0;
        if status.uid() != 0 || (!sticky && (group_writes || status.mode() & libc::S_IWOTH != 0)) {
            let part = part.display();
            return Err(Error::new(format!(
                "cannot trust {part}: a user other than root can change it"
            ))
            .remedy("give it to root alone, or set DETONATE_SETUP_DIR to a folder that is"));
        }
    }
    Ok(())
}
