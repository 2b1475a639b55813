//! The first pass over a log of strace's. It recovers the messages from the server's reads of its input
//! and writes of its output, following those two descriptors through `dup`.

use std::path::Path;
use std::sync::LazyLock;

use regex::Regex;
use rustc_hash::{FxHashMap, FxHashSet};

use super::ImportedMessage;
use crate::Evidence;
use crate::ingest::tail::Tail;
use crate::ingest::trace::LONGEST_LINE;
use detonate_evidence::Party;
use detonate_evidence::clock::Timestamp;
use detonate_evidence::error::Result;
use detonate_evidence::jsonrpc::envelope::{Envelope, Id};
use detonate_evidence::strace::parse::args::{self, Descriptor, Quoted};
use detonate_evidence::strace::parse::{self, Body, Joined, Joiner, Syscall};

/// Among how many of a log's earliest PIDs its first process is looked for.
const FIRST_PIDS: usize = 64;

/// What a first pass over a log finds.
#[derive(Debug, Default)]
pub(super) struct Prescan {
    pub messages: Vec<ImportedMessage>,
    /// How many lines could be parsed.
    pub lines: u64,
    pub first_time: Option<Timestamp>,
    pub last_time: Option<Timestamp>,
    /// The arguments of the first exec.
    pub command: Vec<String>,
    /// The process of each thread whose birth was seen. All others count as the first process, 0.
    processes: FxHashMap<u32, u32>,
    /// The earliest PIDs of the log, in order.
    first_pids: Vec<u32>,
    /// The first process to read a message. Only its output counts, so that a child cannot answer.
    server: Option<u32>,
    /// The descriptors that are copies of 0 and 1, by process.
    copies: FxHashMap<(u32, i32), i32>,
    /// The unended line of each direction.
    buffers: [Vec<u8>; 2],
    seen: FxHashSet<u32>,
}

impl Prescan {
    pub fn of(folder: &Path, name: &str) -> Result<Self> {
        let (mut prescan, mut joiner) = (Self::default(), Joiner::default());
        let Some(mut tail) = Tail::open(folder, name, LONGEST_LINE)?.map(Tail::foreign) else {
            return Ok(prescan);
        };
        let file = tail.name.clone();
        while let Some(line) = tail.next_or_rest(true)? {
            match joiner.push(line.number, &line.text) {
                Joined::Whole => prescan.line(&line.text, || Evidence::at(&file, line.number)),
                Joined::Completed { number, text } => {
                    prescan.line(&text, || Evidence::at(&file, number))
                }
                Joined::Nothing => {}
            }
        }
        Ok(prescan)
    }

    /// The first process, which has no PID on its lines while it is alone.
    pub fn first_pid(&self) -> Option<u32> {
        self.first_pids.iter().copied().find(|pid| !self.processes.contains_key(pid))
    }

    /// Whether threads were started but never followed, as happens without `-f`.
    pub fn misses_children(&self) -> bool {
        !self.processes.is_empty() && !self.processes.keys().any(|child| self.seen.contains(child))
    }

    fn line(&mut self, text: &str, at: impl Fn() -> Evidence) {
        let Some(line) = parse::line(text) else { return };
        self.lines += 1;
        self.first_time.get_or_insert(line.time);
        self.last_time = self.last_time.max(Some(line.time));
        if let Some(pid) = line.pid
            && self.seen.insert(pid)
            && self.first_pids.len() < FIRST_PIDS
        {
            self.first_pids.push(pid);
        }
        let Body::Syscall(call) = line.body else { return };
        let process =
            line.pid.and_then(|pid| self.processes.get(&pid)).copied().unwrap_or_default();
        let Some(result) = call.value() else { return };
        let descriptor = || Descriptor::parse(call.args.split(',').next()?)?.number;
        let stream = || {
            let number = descriptor()?;
            self.copies
                .get(&(process, number))
                .copied()
                .or(Some(number))
                .filter(|n| matches!(n, 0 | 1))
        };
        match call.name {
            "clone" | "clone3" | "fork" | "vfork" => {
                let child = result as u32;
                self.processes.insert(
                    child,
                    if call.args.contains("CLONE_THREAD") { process } else { child },
                );
            }
            "execve" if self.command.is_empty() => {
                let words = args::items(call.arg(1).unwrap_or_default()).filter_map(Quoted::parse);
                self.command = words.map(|word| word.text().into_owned()).collect();
            }
            "fcntl" if !call.args.contains("F_DUPFD") => {}
            // 0 and 1 stay what they are: a launcher may put the server's pipes there.
            "dup" | "dup2" | "dup3" | "fcntl" => match stream().filter(|_| result > 2) {
                Some(stream) => _ = self.copies.insert((process, result as i32), stream),
                None => _ = self.copies.remove(&(process, result as i32)),
            },
            "close" => _ = descriptor().map(|number| self.copies.remove(&(process, number))),
            // A log may leave `close` out.
            "open" | "openat" | "socket" => _ = self.copies.remove(&(process, result as i32)),
            "read" | "readv" | "recvfrom" if stream() == Some(0) => {
                let arrived =
                    Timestamp(line.time.0.saturating_add(call.duration.unwrap_or_default()));
                self.data(Party::Client, process, &call, arrived, at());
            }
            "write" | "writev" | "sendto" if stream() == Some(1) => {
                self.data(Party::Server, process, &call, line.time, at());
            }
            _ => {}
        }
    }

    fn data(
        &mut self,
        from: Party,
        process: u32,
        call: &Syscall<'_>,
        time: Timestamp,
        at: Evidence,
    ) {
        if self.server.map_or(from == Party::Server, |server| server != process) {
            return;
        }
        let count = call.value().and_then(|count| count.try_into().ok()).unwrap_or_default();
        let mut bytes = shown_bytes(call.arg(1).unwrap_or_default());
        let is_cut = bytes.len() < count;
        bytes.truncate(count);
        if self.server.is_none() && !bytes.trim_ascii_start().starts_with(b"{") {
            return;
        }
        self.server = Some(process);
        let buffer = &mut self.buffers[usize::from(from == Party::Server)];
        for piece in bytes.split_inclusive(|&byte| byte == b'\n') {
            buffer.extend_from_slice(piece);
            if piece.ends_with(b"\n") {
                let text = String::from_utf8_lossy(&std::mem::take(buffer)).into_owned();
                let envelopes = Envelope::parse(text.as_bytes());
                let is_own =
                    |message: &&Envelope| message.method.is_some() == (from == Party::Client);
                let id = envelopes.iter().find(is_own).and_then(|message| message.id.clone());
                if !envelopes.is_empty() {
                    let (id, at) = (id.map(|located| located.id), at.clone());
                    self.messages.push(ImportedMessage {
                        time,
                        from,
                        id,
                        text: Some(text),
                        at,
                        is_traced: true,
                    });
                }
            }
        }
        if is_cut {
            let start = std::mem::take(buffer);
            if start.is_empty() || start.trim_ascii_start().starts_with(b"{") {
                let id = leading_id(&String::from_utf8_lossy(&start));
                self.messages.push(ImportedMessage {
                    time,
                    from,
                    id,
                    text: None,
                    at,
                    is_traced: true,
                });
            }
        }
    }
}

/// The bytes of a buffer or of a list of `iovec`s, up to the first place where `-s` cut them.
fn shown_bytes(argument: &str) -> Vec<u8> {
    let vectors = args::items(argument).filter_map(|vector| args::field(vector, "iov_base"));
    let mut bytes = Vec::new();
    for quoted in std::iter::once(argument).chain(vectors).filter_map(Quoted::parse) {
        bytes.append(&mut quoted.bytes());
        if quoted.cut {
            break;
        }
    }
    bytes
}

/// The ID of a message of which only the start is known, if nothing nested comes before it.
fn leading_id(start: &str) -> Option<Id> {
    static ID: LazyLock<Regex> = LazyLock::new(|| {
        let pattern =
            r#"^\s*\{(?:\s*"\w+"\s*:\s*"[^"\\]*"\s*,)*?\s*"id"\s*:\s*(-?\d+|"[^"\\]*")\s*[,}]"#;
        Regex::new(pattern).expect("the pattern is valid")
    });
    Id::new(serde_json::from_str(&ID.captures(start)?[1]).ok()?)
}
