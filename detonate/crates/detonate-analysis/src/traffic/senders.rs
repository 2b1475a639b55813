//! Finds the syscall that sent a record.
//!
//! The record's client port leads to a socket. The kernel stamped the record during a syscall on
//! that socket, so the sender is the last one that had begun by then.

use std::collections::{BTreeMap, VecDeque};
use std::fmt;
use std::net::SocketAddr;
use std::sync::Arc;

use crate::{Action, Event, Evidence, Outcome, Owner};
use detonate_evidence::clock::Timestamp;
use detonate_evidence::strace::note::Note;
use detonate_evidence::text::shorten;
use detonate_evidence::traffic::{Traffic, Transport};

/// How many syscalls, and how many sockets, are remembered for a sandbox.
const REMEMBERED: usize = 16 << 10;
/// A send of this many bytes is part of an upload.
const BULK: i64 = 8 << 10;
/// How long after its start a syscall is still taken to be the cause, in nanoseconds.
const RECENT: u64 = 5_000_000_000;

/// A syscall, and who made it.
#[derive(Clone, Debug)]
pub(super) struct Actor {
    pub time: Timestamp,
    pub pid: u32,
    program: Box<str>,
    pub syscall: Arc<str>,
    pub owner: Owner,
    pub evidence: Evidence,
    is_bulk: bool,
}

impl Actor {
    pub fn of(event: &Event<'_>) -> Self {
        Self {
            time: event.time,
            pid: event.process.pid,
            program: shorten(event.process.program.rsplit('/').next().unwrap_or_default(), 40)
                .into(),
            syscall: event.syscall.into(),
            owner: event.owner.clone(),
            evidence: Evidence::at(event.file, event.line).quoting(&shorten(event.text, 240)),
            is_bulk: event.result.is_some_and(|bytes| bytes >= BULK),
        }
    }

    pub fn is_recent(&self, time: Timestamp) -> bool {
        time.0.saturating_sub(self.time.0) < RECENT
    }

    /// Whether this only carries on the upload that `last` was part of.
    fn continues(&self, last: &Self) -> bool {
        let call = |actor: &Self| actor.owner.call().map(|request| request.index);
        let is_same =
            (self.pid, self.owner.phase, call(self)) == (last.pid, last.owner.phase, call(last));
        self.is_bulk
            && last.is_bulk
            && is_same
            && self.time.0.saturating_sub(last.time.0) < RECENT / 10
    }
}

/// `PROGRAM (pid N)`.
impl fmt::Display for Actor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} (pid {})", self.program, self.pid)
    }
}

/// The sockets of one sandbox, and the syscalls on them.
#[derive(Debug, Default)]
pub(super) struct Senders {
    /// The peer of each socket, by whether it is TCP, its local port and its inode.
    sockets: Bounded<(bool, u16, u64), Option<SocketAddr>>,
    /// By the socket's inode and the syscall's start.
    syscalls: Bounded<(u64, Timestamp), Actor>,
}

impl Senders {
    pub fn note(&mut self, note: &Note) {
        let (socket, is_tcp, local, remote) = match note {
            Note::Socket { socket, protocol, local, remote } => {
                (socket, protocol != "udp", local, remote.as_ref())
            }
            Note::Connection { socket, local, remote, .. } => (socket, true, local, Some(remote)),
            _ => return,
        };
        if let Ok(local) = local.parse::<SocketAddr>() {
            let remote = remote.and_then(|remote| remote.parse().ok());
            self.sockets.insert((is_tcp, local.port(), *socket), remote);
        }
    }

    pub fn observe(&mut self, event: &Event<'_>) {
        let Some(socket) = event.on.socket else { return };
        // A Fast Open send, and a blocking call that is cut short, fail and still send.
        let did_nothing = event.outcome == Outcome::Denied || event.errno == Some("EAGAIN");
        if matches!(event.action, Action::Connect | Action::Send) && !did_nothing {
            let actor = Actor::of(event);
            if !self.last(socket, event.time).is_some_and(|last| actor.continues(last)) {
                self.syscalls.insert((socket, event.time), actor);
            }
        }
    }

    pub fn find(&self, record: &Traffic) -> Option<&Actor> {
        let (is_tcp, port) = (record.transport == Transport::Tcp, record.client.port());
        let plain = |address: SocketAddr| (address.ip().to_canonical(), address.port());
        let sockets = self.sockets.map.range((is_tcp, port, 0)..=(is_tcp, port, u64::MAX));
        // Connections to different peers may share a port. A UDP socket may change its peer.
        sockets
            .filter(|(_, peer)| {
                !is_tcp || peer.is_none_or(|peer| plain(peer) == plain(record.destination))
            })
            .filter_map(|(&(.., socket), _)| self.last(socket, record.time))
            .max_by_key(|actor| actor.time)
    }

    fn last(&self, socket: u64, time: Timestamp) -> Option<&Actor> {
        let mut until = self.syscalls.map.range((socket, Timestamp(0))..=(socket, time));
        until.next_back().map(|(_, actor)| actor)
    }
}

/// A sorted map that forgets its oldest keys.
#[derive(Debug)]
struct Bounded<K, V> {
    map: BTreeMap<K, V>,
    order: VecDeque<K>,
}

impl<K, V> Default for Bounded<K, V> {
    fn default() -> Self {
        Self { map: BTreeMap::new(), order: VecDeque::new() }
    }
}

impl<K: Copy + Ord, V> Bounded<K, V> {
    fn insert(&mut self, key: K, value: V) {
        if self.map.insert(key, value).is_none() {
            self.order.push_back(key);
        }
        if self.order.len() > REMEMBERED {
            self.order.pop_front().map(|oldest| self.map.remove(&oldest));
        }
    }
}
