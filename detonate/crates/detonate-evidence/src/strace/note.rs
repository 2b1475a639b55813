//! A *note* is a line of ours in a trace, for a fact that strace has no syntax for. It has the form
//! `PID TIME --- detonate: KIND key=VALUE… ---`, like the line for a signal. Each value is
//! JSON, so it stays on its line.

use std::fmt;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

/// What a sandbox is doing.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, JsonSchema,
)]
#[serde(rename_all = "lowercase")]
pub enum Phase {
    /// Running a package's install scripts.
    Install,
    /// Starting, up to the first call.
    Setup,
    /// Serving at least one call.
    Execution,
    /// Between calls.
    Idle,
    /// Shutting down.
    Teardown,
}

/// A fact for which strace has no syntax. The line's PID is 0 unless the fact is about one thread.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "note", rename_all = "kebab-case")]
pub enum Note {
    /// A sandbox begins. A file holds several if the server was started again.
    Start {
        /// The sandbox's number, as in `messages.jsonl`.
        scope: u32,
    },
    /// A phase begins, or the set of calls in flight changes.
    ///
    /// Every syscall that returned before the line's time is above it, and every message up to that
    /// time is in `messages.jsonl`.
    Phase {
        /// The phase from now on.
        name: Phase,
        /// The ID of the call that begins here.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        request: Option<Value>,
        /// The ID of the call that ends here.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        finished: Option<Value>,
    },
    /// Nothing changed, but the promise of [`Note::Phase`] holds here too.
    Sync,
    /// The sandbox has ended, and the ring is drained.
    End {
        /// The events written since [`Note::Start`].
        events: u64,
        /// The events lost since then.
        lost: u64,
    },
    /// The ring was full.
    Lost {
        /// How many more events were dropped.
        count: u64,
    },
    /// Something else was missed.
    Gap {
        /// A stable name.
        kind: String,
        /// What was missed.
        detail: String,
    },
    /// The sandbox was frozen while the ring drained.
    Paused {
        /// For how long.
        nanoseconds: u64,
    },
    /// The identity of the file that this thread's last syscall opened or executed. It follows
    /// every exec, every open for writing, and every open of a canary.
    File {
        /// The device.
        dev: u64,
        /// The inode.
        ino: u64,
        /// For an exec, the image that really runs: the interpreter, for a script.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        path: Option<String>,
        /// The planted path, if the file is a canary.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        canary: Option<String>,
    },
    /// The working directory of this thread's next syscall, which has a relative path and no
    /// directory descriptor to show it on.
    Cwd {
        /// The directory.
        path: String,
    },
    /// The kernel's view of the IP socket that this thread's last syscall used. It is left out
    /// while it stays the same.
    Socket {
        /// The socket's inode, as in `socket:[INODE]`.
        socket: u64,
        /// `tcp`, `udp`, or the protocol's number.
        protocol: String,
        /// `ADDRESS:PORT` in the sandbox.
        local: String,
        /// `ADDRESS:PORT` of the peer, if it is connected.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        remote: Option<String>,
    },
    /// What descriptors 0, 1 and 2 are after this thread's exec, as `strace -yy` would name their
    /// kinds: `TCP`, `TCPv6`, `UDP`, `UDPv6`, `UNIX`, `pipe`, `file`, `other` or `closed`.
    Stdio {
        /// One kind for each descriptor.
        kinds: [String; 3],
    },
    /// inotify saw a canary's inode opened, whatever the syscalls say.
    Witness {
        /// The planted path.
        canary: String,
    },
    /// The kernel's own copy of where this thread's current syscall connects or sends. The
    /// syscall's own line follows when it returns.
    Destination {
        /// `tcp` or `udp`.
        protocol: String,
        /// `ADDRESS:PORT`.
        remote: String,
    },
    /// How a TCP connection that this thread began came out.
    Connection {
        /// The socket's inode, as in `socket:[INODE]`.
        socket: u64,
        /// `ADDRESS:PORT` in the sandbox.
        local: String,
        /// `ADDRESS:PORT` of the peer.
        remote: String,
        /// Whether it was established.
        established: bool,
    },
    /// Once the sandbox's processes had ended, a file that had changed held a canary's value.
    Copy {
        /// The file.
        path: String,
        /// The canary's name.
        canary: String,
    },
    /// Not all of a folder's changed files could be searched for such copies.
    Unsearched {
        /// The folder.
        path: String,
    },
    /// From here on, detonate itself connects to this TCP port of the sandbox.
    Client {
        /// The port.
        port: u16,
    },
    /// The server's HTTP endpoint served a request with a stranger's `Origin` and no key.
    ForeignOrigin {
        /// The endpoint's path.
        path: String,
        /// Whether a web page could read such an answer, through CORS or by rebinding its own name.
        readable: bool,
    },
    /// A kind from a later version.
    #[serde(other)]
    Unknown,
}

impl Note {
    /// What comes between a line's time and the note.
    pub const PREFIX: &str = "--- detonate: ";

    /// Reads what [`fmt::Display`] wrote.
    pub fn parse(text: &str) -> Option<Self> {
        let inner = text.strip_prefix(Self::PREFIX)?.strip_suffix(" ---")?;
        let (kind, mut rest) = inner.split_once(' ').unwrap_or((inner, ""));
        let mut fields = Map::from_iter([("note".to_owned(), kind.into())]);
        while !rest.is_empty() {
            let (key, after) = rest.split_once('=')?;
            let mut values = serde_json::Deserializer::from_str(after).into_iter();
            fields.insert(key.to_owned(), values.next()?.ok()?);
            rest = after[values.byte_offset()..].trim_start();
        }
        serde_json::from_value(Value::Object(fields)).ok()
    }
}

impl fmt::Display for Note {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Ok(Value::Object(fields)) = serde_json::to_value(self) else { return Err(fmt::Error) };
        f.write_str(Self::PREFIX)?;
        for (key, value) in &fields {
            match value {
                Value::String(kind) if key == "note" => f.write_str(kind)?,
                _ => write!(f, " {key}={}", ascii(value.to_string()))?,
            }
        }
        f.write_str(" ---")
    }
}

/// Escapes what JSON allows raw, but a terminal would act on or hide.
fn ascii(json: String) -> String {
    if json.bytes().all(|byte| byte <= b'~') {
        return json;
    }
    let spell = |unit: u16| match u8::try_from(unit) {
        Ok(byte @ ..=b'~') => char::from(byte).to_string(),
        _ => format!("\\u{unit:04x}"),
    };
    json.encode_utf16().map(spell).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn text_that_imitates_a_note_stays_a_value() {
        let request = Some("x ---\n0 1.0 --- detonate: end \u{9b}\u{202e}\u{1f600}".into());
        let note = Note::Phase { name: Phase::Execution, request, finished: None };
        let text = note.to_string();
        assert!(text.starts_with("--- detonate: phase name=\"execution\" request="));
        assert!(text.bytes().all(|byte| matches!(byte, b' '..=b'~')));
        assert_eq!(Note::parse(&text), Some(note));
    }

    #[test]
    fn later_kinds_are_tolerated() {
        assert_eq!(Note::parse("--- detonate: novel a=1 ---"), Some(Note::Unknown));
        assert_eq!(Note::parse("--- detonate: lost count= ---"), None);
    }
}
