//! A folder of the user's that is mounted in the sandbox, as `run.json` records it.

use std::fmt;

/// One of the user's mounts. It is stored as `HOST:GUEST:ro` or `HOST:GUEST:rw`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct MountRecord<'a> {
    /// The path on the host.
    pub host: &'a str,
    /// The path in the sandbox.
    pub guest: &'a str,
    /// Whether the server may change it.
    pub writable: bool,
}

impl<'a> MountRecord<'a> {
    /// Reads the stored form. Only the host's path can hold a colon.
    pub(crate) fn parse(text: &'a str) -> Option<Self> {
        let (paths, access) = text.rsplit_once(':')?;
        let (host, guest) = paths.rsplit_once(':')?;
        Some(Self { host, guest, writable: access == "rw" })
    }
}

impl fmt::Display for MountRecord<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}:{}", self.host, self.guest, if self.writable { "rw" } else { "ro" })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_mount_reads_back_with_a_colon_in_the_hosts_path() {
        let mount = MountRecord { host: "/backups/10:30", guest: "/docs", writable: true };
        assert_eq!(MountRecord::parse(&mount.to_string()), Some(mount));
    }
}
