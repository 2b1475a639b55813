//! Finds the syscall that sent a record.
//!
//! The record's client port leads to a socket. The kernel stamped the record during a syscall on
//! that socket, so the sender is the last one that had begun by then.

use std::collections::{BTreeMap, VecDeque};
use std::net::SocketAddr;

use crate::fact::Issuer;
use crate::{Action, Event, Outcome};
use detonate_evidence::clock::Timestamp;
use detonate_evidence::strace::note::Note;
use detonate_evidence::traffic::{Traffic, Transport};

/// How many syscalls, and how many sockets, are remembered for a sandbox.
const REMEMBERED: usize = 16 << 10;
/// A send of this many bytes is part of an upload.
const BULK: i64 = 8 << 10;
/// How long after its start a syscall is still taken to be the cause, in nanoseconds.
const RECENT: u64 = 5_000_000_000;

pub(super) fn is_recent(sender: &Issuer, time: Timestamp) -> bool {
    time.0.saturating_sub(sender.time.0) < RECENT
}

/// Whether `next` only carries on the upload that `last` was part of.
fn continues_upload(next: &Issuer, last: &Issuer) -> bool {
    let is_bulk = |send: &Issuer| send.result.is_some_and(|bytes| bytes >= BULK);
    let who = |send: &Issuer| (send.pid, send.owner.phase, send.owner.call_index());
    is_bulk(next)
        && is_bulk(last)
        && who(next) == who(last)
        && next.time.0.saturating_sub(last.time.0) < RECENT / 10
}

/// The sockets of one sandbox, and the syscalls on them.
#[derive(Debug, Default)]
pub(super) struct Senders {
    /// The peer of each socket, by whether it is TCP, its local port and its inode.
    sockets: Bounded<(bool, u16, u64), Option<SocketAddr>>,
    /// By the socket's inode and the syscall's start.
    syscalls: Bounded<(u64, Timestamp), Issuer>,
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
            let issuer = Issuer::of(event);
            if !self.last(socket, event.time).is_some_and(|last| continues_upload(&issuer, last)) {
                self.syscalls.insert((socket, event.time), issuer);
            }
        }
    }

    pub fn find(&self, record: &Traffic) -> Option<&Issuer> {
        let (is_tcp, port) = (record.transport == Transport::Tcp, record.client.port());
        let plain = |address: SocketAddr| (address.ip().to_canonical(), address.port());
        let sockets = self.sockets.map.range((is_tcp, port, 0)..=(is_tcp, port, u64::MAX));
        // Connections to different peers may share a port. A UDP socket may change its peer.
        sockets
            .filter(|(_, peer)| {
                !is_tcp || peer.is_none_or(|peer| plain(peer) == plain(record.destination))
            })
            .filter_map(|(&(.., socket), _)| self.last(socket, record.time))
            .max_by_key(|issuer| issuer.time)
    }

    fn last(&self, socket: u64, time: Timestamp) -> Option<&Issuer> {
        let mut until = self.syscalls.map.range((socket, Timestamp(0))..=(socket, time));
        until.next_back().map(|(_, issuer)| issuer)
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
