//! One syscall, decoded into an action and its operands, and attributed to its owner.

use std::borrow::Cow;
use std::fmt;
use std::net::SocketAddr;
use std::sync::Arc;

use rustc_hash::FxHashSet;

use crate::{Action, Evidence, Observation, Outcome, Owner, Process};
use detonate_evidence::clock::Timestamp;

/// The most characters of flags or arguments that an observation keeps.
const DETAIL: usize = 300;

/// Where a socket points.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Address {
    /// An IP address and port. A v4-mapped address is given as IPv4.
    Ip(SocketAddr),
    /// A path, or `@NAME` in the abstract namespace.
    Unix(String),
    /// Another family, by name.
    Other(String),
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Ip(address) => address.fmt(f),
            Self::Unix(path) => write!(f, "unix:{path}"),
            Self::Other(family) => f.write_str(family),
        }
    }
}

/// What a syscall acts on. Only the fields that suit its [`Action`] are set.
#[derive(Clone, Debug, Default)]
pub struct Operands<'a> {
    /// The path as it was asked for. For a rename or a link, the new name.
    pub path: Option<Cow<'a, str>>,
    /// The kernel's path if the file was opened, else `path` joined to its base and tidied.
    pub resolved: Option<Cow<'a, str>>,
    /// For a rename or a link, the absolute path that the file had before.
    pub source: Option<Cow<'a, str>>,
    /// The flags of an open or a clone, the type of a socket, or a system call's arguments.
    pub detail: Option<&'a str>,
    /// The arguments of an exec.
    pub argv: Vec<String>,
    /// The peer of a connect or a send, or the socket's own address for a listen.
    pub address: Option<Address>,
    /// The socket's inode.
    pub socket: Option<u64>,
    /// The new process of a spawn.
    pub child: Option<u32>,
    /// The device and inode of a file that was executed or opened for writing.
    pub identity: Option<(u64, u64)>,
    /// For an exec, the image that really runs: the interpreter, for a script.
    pub image: Option<String>,
    /// The planted path, if the file is a canary.
    pub canary: Option<String>,
    /// For an exec, whether descriptor 0, 1 or 2 is an IP socket.
    pub network_stdio: bool,
    /// For an exec, whether descriptors 0 and 1 are pipes.
    pub piped: [bool; 2],
    /// For a connect, whether the socket is for datagrams, so that nothing is sent.
    pub is_datagram: bool,
    /// For a connect, how it came out, if that was known when the syscall returned.
    pub established: Option<bool>,
}

/// One syscall, decoded and attributed.
#[derive(Debug)]
pub struct Event<'a> {
    /// When it began.
    pub time: Timestamp,
    /// The thread, which is the line's PID.
    pub thread: u32,
    /// The thread's process. During an exec it still shows the old program.
    pub process: &'a Process,
    /// Who is answerable for it, and in which sandbox and phase.
    pub owner: &'a Owner,
    /// The syscall's name.
    pub syscall: &'a str,
    /// What it does.
    pub action: Action,
    /// What it acts on.
    pub on: Operands<'a>,
    /// Whether it took effect. A connect in progress counts as allowed.
    pub outcome: Outcome,
    /// The name of its error.
    pub errno: Option<&'a str>,
    /// What it returned, if it succeeded.
    pub result: Option<i64>,
    /// The trace's name.
    pub file: &'a Arc<str>,
    /// The line's number.
    pub line: u64,
    /// The line.
    pub text: &'a str,
}

impl Event<'_> {
    /// The line, with its text.
    pub fn evidence(&self) -> Evidence {
        Evidence::at(self.file, self.line).quoting(self.text)
    }

    /// The best name of the file that it acts on.
    pub fn target(&self) -> Option<&str> {
        self.on.resolved.as_deref().or(self.on.path.as_deref())
    }

    /// Whether `flag`, such as `O_TRUNC`, is among its flags.
    pub fn has_flag(&self, flag: &str) -> bool {
        has_word(self.on.detail.unwrap_or_default(), flag)
    }

    /// Whether it is a connect whose outcome is still open.
    pub fn is_pending(&self) -> bool {
        self.errno == Some("EINPROGRESS") && self.on.established.is_none()
    }

    /// The event as a report lists it.
    pub(crate) fn observation(&self, names: &mut Interner) -> Observation {
        let Operands { path, resolved, source, argv, address, detail, .. } = &self.on;
        let text = |text: &Option<Cow<'_, str>>| text.as_deref().map(Box::from);
        let at = Evidence::at(self.file, self.line);
        Observation {
            pid: self.process.pid,
            syscall: names.intern(self.syscall),
            path: text(path),
            resolved_path: text(resolved),
            source: text(source),
            argv: (self.action == Action::Exec).then(|| argv.as_slice().into()),
            address: address.as_ref().map(|address| address.to_string().into()),
            detail: detail.map(|detail| detonate_evidence::text::shorten(detail, DETAIL).into()),
            outcome: self.outcome,
            errno: self.errno.map(|errno| names.intern(errno)),
            ..Observation::new(self.action, self.owner.phase, self.time, at)
        }
    }
}

/// The names of syscalls and errors, which observations share.
#[derive(Debug, Default)]
pub(crate) struct Interner(FxHashSet<Arc<str>>);

impl Interner {
    fn intern(&mut self, name: &str) -> Arc<str> {
        self.0.get(name).cloned().unwrap_or_else(|| {
            let name = Arc::<str>::from(name);
            self.0.insert(Arc::clone(&name));
            name
        })
    }
}

/// Whether `word` stands in `text` as a whole name.
pub(crate) fn has_word(text: &str, word: &str) -> bool {
    let is_separator = |byte: &u8| !byte.is_ascii_alphanumeric() && *byte != b'_';
    text.as_bytes().split(is_separator).any(|name| name == word.as_bytes())
}
