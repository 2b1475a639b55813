//! The sink that writes a sandbox's events as evidence. Beside strace's lines it writes notes for
//! what those cannot say, such as the inode that was opened or the endpoints of a socket.

use detonate_common::record::{CWD, Header, RESULT, Socket, exec};
use rustc_hash::FxHashMap;

use super::CanaryFile;
use super::assemble::Assembler;
use super::event::{Event, EventKind, Sink};
use detonate_evidence::GapKind;
use detonate_evidence::clock::{Clock, Timestamp};
use detonate_evidence::strace::captured::{Call, File, Items, addresses, split};
use detonate_evidence::strace::note::Note;
use detonate_evidence::strace::print::arg::Capture;
use detonate_evidence::strace::print::{Printer, Style};
use detonate_evidence::strace::table::class;

/// The text is written out at this size, while it is still in the processor's cache.
pub(super) const FLUSH_BYTES: usize = 128 << 10;
/// Beyond this many sockets, their notes may be repeated.
const MAX_SOCKETS: usize = 4096;

pub(super) struct EvidenceWriter<W> {
    printer: Printer,
    write: W,
    canaries: Vec<CanaryFile>,
    /// What was last said of each socket.
    sockets: FxHashMap<u64, Socket>,
}

impl<W: FnMut(&[u8]) + Send> EvidenceWriter<W> {
    pub(super) fn new(write: W, canaries: Vec<CanaryFile>) -> Self {
        let printer = Printer::new(Style::EVIDENCE);
        Self { printer, write, canaries, sockets: FxHashMap::default() }
    }

    fn add_note(&mut self, event: &Event, note: Note) {
        self.printer.note(event.tid, event.time, &note);
    }

    fn syscall(&mut self, event: &Event, call: &Call) {
        if let Some(cwd) = call.file(CWD.into()).filter(|_| needs_cwd(call)) {
            self.add_note(event, Note::Cwd { path: cwd.path() });
        }
        event.print(&mut self.printer);
        let opened = call
            .file(RESULT.into())
            .filter(|_| call.syscall.row.name.contains("open") || call.syscall.row.name == "creat");
        if let Some(file) = opened {
            let (dev, ino) = (file.device(), file.info.inode);
            let canary = self.canary(&file);
            if canary.is_some() || opens_for_writing(call) {
                self.add_note(event, Note::File { dev, ino, path: None, canary });
            }
        } else if call.syscall.is(class::NETWORK | class::OUTPUT | class::INPUT) {
            self.socket(event, call);
        } else if let Some(note) = gap(call) {
            self.add_note(event, note);
        }
    }

    fn exec(&mut self, event: &Event, items: Items) {
        let file = |slot: u8| items.of(slot.into()).next().and_then(|item| item.file());
        if let Some(image) = file(RESULT) {
            let (path, canary) = (Some(image.path()), self.canary(&image));
            self.add_note(
                event,
                Note::File { dev: image.device(), ino: image.info.inode, path, canary },
            );
        }
        let kinds = [0, 1, 2].map(|number| kind_of(file(exec::STDIO + number)).to_owned());
        self.add_note(event, Note::Stdio { kinds });
    }

    fn canary(&self, file: &File) -> Option<String> {
        let is_same_file =
            |canary: &&CanaryFile| canary.ino == file.info.inode && canary.dev == file.device();
        self.canaries.iter().find(is_same_file).map(|canary| canary.path.clone())
    }

    /// Describes the IP socket that `call` made or used, unless the last note about it still holds.
    fn socket(&mut self, event: &Event, call: &Call) {
        let mut files = call.after.filter_map(|item| item.file());
        let ip = |file: File| Some((file.info.inode, file.ip_socket()?));
        let made = call.file(RESULT.into()).and_then(ip);
        let Some((socket, ends)) = made.or_else(|| files.find_map(ip)) else { return };
        if self.sockets.len() >= MAX_SOCKETS {
            self.sockets.clear();
        }
        if self.sockets.insert(socket, ends) != Some(ends) {
            let [local, remote] = addresses(&ends);
            let remote = (remote.port() != 0).then(|| remote.to_string());
            let (protocol, local) = (protocol(&ends), local.to_string());
            self.add_note(event, Note::Socket { socket, protocol, local, remote });
        }
    }
}

impl<W: FnMut(&[u8]) + Send> Sink for EvidenceWriter<W> {
    fn event(&mut self, event: &Event) {
        match event.kind {
            EventKind::Syscall(call) => self.syscall(event, call),
            EventKind::Exec(call, items) => {
                self.syscall(event, call);
                self.exec(event, items);
            }
            EventKind::Destination(ends) => {
                let remote = addresses(&ends)[1].to_string();
                self.add_note(event, Note::Destination { protocol: protocol(&ends), remote });
            }
            EventKind::Connection { inode, ends, established } => {
                let [local, remote] = addresses(&ends).map(|address| address.to_string());
                self.add_note(
                    event,
                    Note::Connection { socket: inode, local, remote, established },
                );
            }
            _ => event.print(&mut self.printer),
        }
        if self.printer.text.0.len() >= FLUSH_BYTES {
            self.flush();
        }
    }

    fn note(&mut self, time: Timestamp, note: &Note) {
        self.printer.note(0, time, note);
    }

    fn flush(&mut self) {
        if !self.printer.text.0.is_empty() {
            (self.write)(&self.printer.text.0);
            self.printer.text.0.clear();
        }
    }
}

/// The indexes of the arguments that are paths.
fn paths<'a>(call: &Call<'a>) -> impl Iterator<Item = usize> + use<'a> {
    let args = call.syscall.row.args.iter().enumerate();
    args.filter(|(_, arg)| {
        matches!(arg.capture, Capture::Path | Capture::NewBase | Capture::Program)
    })
    .map(|(at, _)| at)
}

fn needs_cwd(call: &Call) -> bool {
    paths(call).any(|at| call.item(at).is_none_or(|path| !path.bytes.starts_with(b"/")))
}

fn opens_for_writing(call: &Call) -> bool {
    let flags = match call.syscall.row.name {
        "open" => call.args[1],
        "openat" | "open_by_handle_at" => call.args[2],
        "openat2" => call.item(2).map_or(u64::MAX, |how| how.at(0)),
        name => return name == "creat",
    };
    flags & (libc::O_WRONLY | libc::O_RDWR | libc::O_CREAT | libc::O_TRUNC) as u64 != 0
}

/// What a successful `call` hides from the tracer.
fn gap(call: &Call) -> Option<Note> {
    let name = call.syscall.row.name;
    let (kind, detail) = if !call.succeeded() {
        return None;
    } else if name == "io_uring_setup" {
        (
            GapKind::IoUring,
            "the server set up io_uring, whose operations are not syscalls".to_owned(),
        )
    } else if paths(call).any(|at| call.args[at] != 0 && call.item(at).is_none()) {
        (GapKind::UnreadableArgument, format!("the path of a successful {name} could not be read"))
    } else {
        return None;
    };
    Some(Note::Gap { kind: kind.name().into(), detail })
}

fn protocol(ends: &Socket) -> String {
    match ends.protocol.into() {
        libc::IPPROTO_TCP | libc::IPPROTO_MPTCP => "tcp".into(),
        libc::IPPROTO_UDP => "udp".into(),
        number => number.to_string(),
    }
}

fn kind_of(file: Option<File>) -> &'static str {
    let Some(file) = file else { return "closed" };
    let socket = file.socket().map(|ends| (i32::from(ends.family), protocol(&ends) == "tcp"));
    match (socket, u32::from(file.info.mode) & libc::S_IFMT) {
        (Some((libc::AF_INET, true)), _) => "TCP",
        (Some((libc::AF_INET6, true)), _) => "TCPv6",
        (Some((libc::AF_INET, false)), _) => "UDP",
        (Some((libc::AF_INET6, false)), _) => "UDPv6",
        (Some((libc::AF_UNIX, _)), _) => "UNIX",
        (_, libc::S_IFIFO) => "pipe",
        (_, libc::S_IFREG) => "file",
        _ => "other",
    }
}

/// The evidence that the ring's `records` make, whatever their bytes. For tests and fuzzers.
pub fn transcribe<'a>(records: impl IntoIterator<Item = &'a [u8]>) -> Vec<u8> {
    let (mut text, clock) = (Vec::new(), Clock::start());
    let mut sink = EvidenceWriter::new(|lines: &[u8]| text.extend_from_slice(lines), Vec::new());
    let mut assembler = Assembler::default();
    for (header, items) in records.into_iter().filter_map(split::<Header>) {
        assembler.push(&header, Items(items), clock, &mut sink);
    }
    sink.flush();
    text
}
