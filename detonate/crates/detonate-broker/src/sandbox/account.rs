//! A user and its groups: the caller's, and the one that its servers run as. A server never runs as
//! root.

use nix::unistd::{Gid, Uid};
use serde::{Deserialize, Serialize};

/// The user and group of root's servers. Distributions give no user this number, and it owns no
/// file.
const UNPRIVILEGED_ID: u32 = 10001;

/// A user, with all of its groups.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Account {
    pub(crate) uid: u32,
    pub(crate) gid: u32,
    pub(crate) groups: Vec<u32>,
}

impl Account {
    /// The real user, whatever a set-uid bit added.
    pub(crate) fn of_this_process() -> Self {
        let groups = nix::unistd::getgroups().unwrap_or_default().into_iter().map(Gid::as_raw);
        Self {
            uid: Uid::current().as_raw(),
            gid: Gid::current().as_raw(),
            groups: groups.collect(),
        }
    }

    /// Makes this process that user, for good.
    pub(crate) fn switch_to(&self) -> nix::Result<()> {
        let (uid, gid) = (Uid::from_raw(self.uid), Gid::from_raw(self.gid));
        nix::unistd::setgroups(
            &self.groups.iter().copied().map(Gid::from_raw).collect::<Vec<_>>(),
        )?;
        nix::unistd::setresgid(gid, gid, gid)?;
        nix::unistd::setresuid(uid, uid, uid)
    }

    pub(crate) fn is_root(&self) -> bool {
        self.uid == 0
    }

    /// The account for this caller's servers.
    ///
    /// It is the caller's own, so the kernel never lets a server open what its caller cannot. The
    /// groups stay too, because a group can also take access away.
    pub(crate) fn for_server(&self) -> Self {
        if self.is_root() {
            return Self { uid: UNPRIVILEGED_ID, gid: UNPRIVILEGED_ID, groups: Vec::new() };
        }
        self.clone()
    }
}
