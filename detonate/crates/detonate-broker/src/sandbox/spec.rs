//! The public description of a sandbox, which is the same for both backends: what the caller asks
//! for ([`Spec`]), what it is built from ([`Prepared`]), and how its server ended ([`Exit`]).

use std::collections::BTreeMap;
use std::fmt;
use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use detonate_evidence::{Gap, GapKind};

/// The server's `PATH`, unless its image or its [`Spec`] sets one.
pub const PATH: &str =
    "/opt/detonate/bin:/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin";

/// Which sandbox the user asked for.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, clap::ValueEnum)]
#[serde(rename_all = "lowercase")]
pub enum Choice {
    /// Docker when a local engine answers, else native
    #[default]
    Auto,
    /// A Docker container
    Docker,
    /// Namespaces, a cgroup and seccomp, with no daemon and no image
    Native,
}

/// Which sandbox is in use.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Kind {
    /// A Docker container.
    Docker,
    /// The built-in sandbox.
    Native,
}

impl fmt::Display for Kind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Docker => "docker",
            Self::Native => "native",
        })
    }
}

/// What sandboxes can now be made from.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Prepared {
    /// The sandbox.
    pub kind: Kind,
    /// The ID of the container image.
    pub image: Option<String>,
    /// `node` inside the sandbox. Unknown in a user's own image.
    pub node: Option<Runtime>,
    /// `python3` inside the sandbox. Unknown in a user's own image.
    pub python: Option<Runtime>,
    /// The server's user: the caller, or an unprivileged user if the caller is root.
    pub uid: u32,
    /// The server's group.
    pub gid: u32,
}

/// An interpreter that servers can use.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Runtime {
    /// Such as `22.11.0`.
    pub version: String,
    /// The program's real path, which for the native sandbox is also its path on the host.
    pub program: PathBuf,
}

/// One sandbox.
#[derive(Clone, Debug, Default)]
pub struct Spec {
    /// The program and its first arguments. Empty for the image's entrypoint.
    pub command: Vec<String>,
    /// Further arguments. With no `command`, they replace the image's `CMD`, as in `docker run`.
    pub args: Vec<String>,
    /// Variables, over the image's own and over `PATH`, `HOME`, `USER` and `LANG`.
    pub env: BTreeMap<String, String>,
    /// The working directory. By default the image's, or else [`HOME`](super::HOME).
    pub workdir: Option<PathBuf>,
    /// The host's files and folders that the server sees.
    pub mounts: Vec<Mount>,
    /// Files that exist only in this sandbox.
    pub files: Vec<PlantedFile>,
    /// Writable folders in memory, besides `/tmp` and [`HOME`](super::HOME).
    pub folders: Vec<FilledFolder>,
    /// The names of the programs that get a stand-in, at the end of `PATH`.
    pub stand_ins: Vec<String>,
    /// If set, the only programs that may run besides `command`: a system program by its name, another by
    /// its path, and all that are below a path which ends in `/`.
    pub programs: Option<Vec<String>>,
    /// Whether the gateway's sockets are opened in the sandbox's network.
    pub sinkhole: bool,
    /// The ports of the sandbox's loopback on which the gateway listens too.
    pub loopback_ports: Vec<u16>,
    /// A TCP port of the sandbox's loopback that the caller serves, with no gateway.
    pub served_port: Option<u16>,
    /// A Node of the host, in place of the sandbox's own.
    pub node: Option<Runtime>,
    /// A Python of the host, in place of the sandbox's own.
    pub python: Option<Runtime>,
    /// Whether the tracer leaves this sandbox alone.
    pub untraced: bool,
    /// The limits on resources.
    pub limits: Limits,
}

/// A file or folder of the host. It is opened with the caller's own rights.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Mount {
    /// Its path on the host.
    pub host: PathBuf,
    /// Its absolute path in the sandbox.
    pub guest: PathBuf,
    /// Whether the server may change it.
    pub writable: bool,
    /// Whether it is a folder that detonate made, whose owner may be changed to the server.
    pub ours: bool,
}

impl Mount {
    /// A mount that the server cannot change.
    pub fn read_only(host: impl Into<PathBuf>, guest: impl Into<PathBuf>) -> Self {
        Self { host: host.into(), guest: guest.into(), writable: false, ours: false }
    }

    /// A folder that detonate made for the server to change.
    pub fn writable(host: impl Into<PathBuf>, guest: impl Into<PathBuf>) -> Self {
        Self { writable: true, ours: true, ..Self::read_only(host, guest) }
    }
}

/// A file that the server's user owns. It is writable only inside a writable folder in memory.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct PlantedFile {
    /// Its absolute path in the sandbox. A file that is already there is covered.
    pub guest: PathBuf,
    /// Its content.
    pub bytes: Vec<u8>,
    /// Its permissions.
    pub mode: u32,
    /// Whether its identity is reported and its inode watched.
    pub canary: bool,
}

impl PlantedFile {
    /// An ordinary file.
    pub fn new(guest: impl Into<PathBuf>, bytes: impl Into<Vec<u8>>) -> Self {
        Self { guest: guest.into(), bytes: bytes.into(), mode: 0o644, canary: false }
    }

    /// A canary, private as a real secret would be.
    pub fn canary(guest: impl Into<PathBuf>, bytes: impl Into<Vec<u8>>) -> Self {
        Self { mode: 0o600, canary: true, ..Self::new(guest, bytes) }
    }
}

/// A writable folder in memory.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct FilledFolder {
    /// Its absolute path in the sandbox.
    pub guest: PathBuf,
    /// A folder of the host whose files, folders and symlinks are copied in: 32 MiB at most.
    pub copy_of: Option<PathBuf>,
}

/// What a sandbox may use.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Limits {
    /// Memory, the writable folders in memory included. There is no swap.
    pub memory_bytes: u64,
    /// Processes and threads.
    pub processes: u32,
    /// CPU time, in thousandths of one core.
    pub millicpus: u32,
    /// The size of each writable folder in memory.
    pub scratch_bytes: u64,
    /// The size of any one file that the server writes, and how much each writable mount may grow.
    pub disk_bytes: u64,
}

impl Default for Limits {
    fn default() -> Self {
        Self {
            memory_bytes: 2 << 30,
            processes: 512,
            millicpus: 2000,
            scratch_bytes: 512 << 20,
            disk_bytes: 2 << 30,
        }
    }
}

/// A limit that a server ran into, so that it may not have done all that it would have.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Reached {
    /// A process was killed for memory.
    Memory,
    /// A process or thread could not be started.
    Processes,
    /// A writable folder in memory was full.
    Scratch,
    /// The writable mounts grew too much.
    Disk,
}

impl Reached {
    /// The gap that it leaves in the evidence.
    pub fn to_gap(self) -> Gap {
        let (kind, detail) = self.describe();
        Gap::of(kind, detail)
    }

    /// The kind of that gap, and its text.
    #[deprecated(note = "use `to_gap`")]
    pub fn gap(self) -> (&'static str, &'static str) {
        let (kind, detail) = self.describe();
        (kind.name(), detail)
    }

    fn describe(self) -> (GapKind, &'static str) {
        match self {
            Self::Memory => (
                GapKind::MemoryLimit,
                "a process was killed at the sandbox's memory limit; raise --max-memory",
            ),
            Self::Processes => (
                GapKind::ProcessLimit,
                "the sandbox refused a process or thread; raise --max-processes",
            ),
            Self::Scratch => (
                GapKind::ScratchLimit,
                "/tmp or another folder in memory was full; raise --max-scratch",
            ),
            Self::Disk => (
                GapKind::DiskLimit,
                "the server was ended at the sandbox's disk limit; raise --max-disk",
            ),
        }
    }
}

/// Which file a canary is.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct FileIdentity {
    /// Its path in the sandbox.
    pub guest: PathBuf,
    /// `st_dev`, as `stat` gives it.
    pub dev: u64,
    /// `st_ino`.
    pub ino: u64,
    /// Its watch descriptor in the inotify instance that watches the canaries.
    pub watch: i32,
}

/// How a server ended.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Exit {
    /// Its exit code, if it exited.
    pub code: Option<i32>,
    /// The signal, if one killed it.
    pub signal: Option<i32>,
    /// Whether the kernel killed a process of the sandbox at the memory limit.
    pub oom: bool,
    /// Whether the sandbox was ended at the disk limit.
    pub disk_full: bool,
    /// Whether the sandbox was ended from outside, as when the engine restarts.
    pub vanished: bool,
}

impl Exit {
    /// The status that a shell would give.
    pub fn status(&self) -> u8 {
        let status = self.code.unwrap_or_else(|| 128 + self.signal.unwrap_or(libc::SIGKILL));
        u8::try_from(status).unwrap_or(u8::MAX)
    }

    /// Whether the server exited with 0.
    pub fn success(&self) -> bool {
        self.code == Some(0)
    }
}

/// Completes "the server …".
impl fmt::Display for Exit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match (self.code, self.signal.map(nix::sys::signal::Signal::try_from)) {
            (Some(code), _) => write!(f, "exited with status {code}")?,
            (None, Some(Ok(signal))) => write!(f, "was killed by {signal}")?,
            (None, _) => write!(f, "was killed by signal {}", self.signal.unwrap_or_default())?,
        }
        if self.oom {
            f.write_str(" at the sandbox's memory limit")
        } else if self.disk_full {
            f.write_str(" at the sandbox's disk limit")
        } else if self.vanished {
            f.write_str(" when its sandbox was ended from outside")
        } else {
            Ok(())
        }
    }
}
