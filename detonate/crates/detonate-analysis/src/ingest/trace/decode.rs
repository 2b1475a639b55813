//! Takes a syscall apart, by its [`Layout`], into an action and its operands.
//!
//! detonate's own traces show the path behind each descriptor. A log of strace's may not, so each
//! process's descriptors and working directory are followed here too.

use std::borrow::Cow;

use super::sockets::Sockets;
use super::table::{Layout, PathArgs};
use super::tree::{LiveProcess, Opened};
use crate::fact::has_word;
use crate::noise::Noise;
use crate::{Action, Operands, Outcome, paths};
use detonate_evidence::strace::parse::Syscall;
use detonate_evidence::strace::parse::args::{self, Descriptor, Quoted};

/// What a syscall came to.
#[expect(clippy::large_enum_variant, reason = "a box would cost an allocation for each event")]
pub(super) enum Decoded<'a> {
    /// Something for the rules to judge.
    Event(Action, Operands<'a>),
    /// Something that no rule can be about, with its kind.
    Noise(Noise),
}

/// One syscall, and what is known around it.
pub(super) struct Decoder<'a, 'b> {
    pub call: Syscall<'a>,
    pub args: [&'a str; 6],
    pub process: &'b mut LiveProcess,
    pub sockets: &'b mut Sockets,
    pub is_import: bool,
}

impl<'a> Decoder<'a, '_> {
    pub fn decode(mut self, layout: Layout) -> Decoded<'a> {
        let described = |action, detail| {
            Decoded::Event(action, Operands { detail: Some(detail), ..Operands::default() })
        };
        match layout {
            Layout::Open(place, flags) => self.open(place, flags),
            Layout::File(Action::Probe, place) if self.path(place).is_none() => {
                Decoded::Noise(Noise::Other)
            }
            Layout::File(Action::Create, place) => {
                let mode = place.path.map(|path| self.args[path + 1]);
                Decoded::Event(Action::Create, Operands { detail: mode, ..self.file(place) })
            }
            Layout::File(action, place) => Decoded::Event(action, self.file(place)),
            Layout::Move(action, from, to) => {
                let Operands { path, resolved, .. } = self.file(from);
                Decoded::Event(action, Operands { source: resolved.or(path), ..self.file(to) })
            }
            Layout::Symlink(place) => {
                let on = self.file(place);
                let base = on.resolved.as_deref().map(paths::parent);
                let source = self.text(0).and_then(|target| paths::resolve(base, target));
                Decoded::Event(Action::Link, Operands { source, ..on })
            }
            Layout::Exec(place, argv) => self.exec(place, argv),
            Layout::Clone => {
                let child = self.call.value().and_then(|child| child.try_into().ok());
                let detail = clone_flags(self.call.args);
                Decoded::Event(Action::Spawn, Operands { child, detail, ..Operands::default() })
            }
            Layout::Chdir(place) => {
                if self.call.value().is_some() {
                    self.process.cwd = self.file(place).resolved.map(Into::into);
                }
                Decoded::Noise(Noise::Other)
            }
            Layout::Signal => described(Action::Signal, self.call.args),
            Layout::System => described(Action::System, self.call.args),
            Layout::MemoryFile => {
                let name = format!("/memfd:{}", self.text(0).unwrap_or_default());
                self.returned(Some(Opened::Path(name.into())));
                Decoded::Noise(Noise::Other)
            }
            Layout::Duplicate => {
                if self.call.name != "fcntl" || self.args[1].starts_with("F_DUPFD") {
                    self.returned(self.opened(0).cloned());
                }
                Decoded::Noise(Noise::Other)
            }
            Layout::Close => {
                self.sockets.sees_closes = true;
                self.number(0).map(|number| self.process.descriptors.remove(&number));
                Decoded::Noise(Noise::Other)
            }
            Layout::Socket => self.socket(),
            Layout::Connect => self.connect(),
            Layout::Bind | Layout::Listen => self.listen(),
            Layout::Accept => self.accept(),
            Layout::SocketOption => self.socket_option(),
            Layout::Output(descriptor, address) => self.output(descriptor, address),
            // Our tracer records reads of the input alone, on whatever descriptor.
            Layout::Input if !self.is_import || self.number(0) == Some(0) => {
                Decoded::Noise(Noise::Stdio)
            }
            Layout::Input | Layout::Ring | Layout::Other => Decoded::Noise(Noise::Other),
        }
    }

    fn text(&self, index: usize) -> Option<Cow<'a, str>> {
        Quoted::parse(self.args[index]).map(|quoted| quoted.text())
    }

    fn path(&self, place: PathArgs) -> Option<Cow<'a, str>> {
        self.text(place.path?).filter(|path| !path.is_empty())
    }

    pub fn number(&self, index: usize) -> Option<i32> {
        Descriptor::parse(self.args[index])?.number
    }

    pub fn opened(&self, index: usize) -> Option<&Opened> {
        self.process.descriptors.get(&self.number(index)?)
    }

    /// Remembers what the descriptor is that the syscall returned.
    pub fn returned(&mut self, opened: Option<Opened>) {
        let Some(number) = self.call.value().and_then(|number| number.try_into().ok()) else {
            return;
        };
        match opened {
            Some(opened) => self.process.descriptors.insert(number, opened),
            None => self.process.descriptors.remove(&number),
        };
    }

    /// Where a relative path starts.
    fn base(&self, place: PathArgs) -> Option<Cow<'a, str>> {
        let descriptor = place.folder.and_then(|index| Descriptor::parse(self.args[index]));
        descriptor.and_then(|descriptor| descriptor.path()).or_else(|| {
            let known = match descriptor.and_then(|descriptor| descriptor.number) {
                None => self.process.cwd.as_ref()?,
                Some(number) => self.path_of(number)?,
            };
            Some(known.to_string().into())
        })
    }

    fn path_of(&self, number: i32) -> Option<&std::sync::Arc<str>> {
        match self.process.descriptors.get(&number)? {
            Opened::Path(path) => Some(path),
            Opened::Socket(_) => None,
        }
    }

    fn file(&self, place: PathArgs) -> Operands<'a> {
        let path = self.path(place);
        let is_unreadable = place.path.is_some_and(|index| self.args[index].starts_with("0x"));
        let resolved = match &path {
            Some(path) if path.starts_with('/') => Some(paths::tidy(path.clone())),
            Some(path) => paths::resolve(self.base(place).as_deref(), path.clone()),
            None if is_unreadable || place.folder.is_none() => None,
            None => self.base(place),
        };
        Operands { path, resolved, ..Operands::default() }
    }

    fn open(&mut self, place: PathArgs, flags: Option<usize>) -> Decoded<'a> {
        let flags = flags.map_or("O_WRONLY|O_CREAT|O_TRUNC", |index| self.args[index]);
        let flags = args::field(flags, "flags").unwrap_or(flags);
        let has = |flag| has_word(flags, flag);
        let action = match flags {
            "O_RDONLY" | "O_RDONLY|O_CLOEXEC" => Action::Read,
            _ if has("O_PATH") => Action::Probe,
            _ if ["O_WRONLY", "O_RDWR", "O_CREAT", "O_TRUNC"].into_iter().any(has) => Action::Write,
            _ if has("O_DIRECTORY") => Action::List,
            _ => Action::Read,
        };
        let returned = self.call.value().and_then(|_| Descriptor::parse(self.call.result));
        let on = match returned.and_then(|descriptor| descriptor.path()) {
            Some(real) => {
                Operands { path: self.path(place), resolved: Some(real), ..Operands::default() }
            }
            None => self.file(place),
        };
        let unshown = returned.is_some_and(|descriptor| descriptor.decoration.is_none());
        self.returned(
            on.resolved.as_deref().filter(|_| unshown).map(|path| Opened::Path(path.into())),
        );
        Decoded::Event(action, Operands { detail: Some(flags), ..on })
    }

    fn exec(&mut self, place: PathArgs, argv: usize) -> Decoded<'a> {
        let mut on = self.file(place);
        let word = |item| match Quoted::parse(item) {
            Some(quoted) if quoted.cut => format!("{}…", quoted.text()),
            Some(quoted) => quoted.text().into_owned(),
            None => "…".to_owned(),
        };
        on.argv = args::items(self.args[argv]).map(word).collect();
        let by_descriptor =
            on.resolved.as_deref().filter(|path| paths::parent(path).ends_with("/fd"));
        let number = by_descriptor.and_then(|path| paths::file_name(path).parse().ok());
        on.image = number.and_then(|number| self.path_of(number)).map(ToString::to_string);
        // Our own traces show no `close`, and have a note for this.
        let is_ip =
            |opened: &Opened| matches!(opened, Opened::Socket(id) if self.sockets.is_ip(*id));
        on.network_stdio = self.is_import
            && (0..3).any(|number| self.process.descriptors.get(&number).is_some_and(is_ip));
        if self.call.value().is_some() {
            self.process.descriptors.retain(|number, _| *number < 3);
        }
        Decoded::Event(Action::Exec, on)
    }
}

/// The flags of `clone` or `clone3`, whose arguments may lack their end.
pub(super) fn clone_flags(args: &str) -> Option<&str> {
    args.split_once("flags=")?.1.split([',', '}', ' ']).next()
}

/// Tells the sandbox's refusals from other failures.
pub(super) fn outcome(call: &Syscall<'_>, action: Action) -> Outcome {
    match call.errno() {
        None if call.value().is_none() => Outcome::Failed,
        None | Some("EINPROGRESS") => Outcome::Allowed,
        Some("EACCES" | "EPERM" | "EROFS" | "ENETUNREACH" | "EHOSTUNREACH") => Outcome::Denied,
        Some("ENOSYS") if matches!(action, Action::System | Action::Spawn) => Outcome::Denied,
        Some("ENOSYS") if call.name == "openat2" => Outcome::Denied,
        Some(_) => Outcome::Failed,
    }
}
