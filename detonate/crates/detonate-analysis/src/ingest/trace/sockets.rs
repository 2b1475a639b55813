//! Follows each socket from its making to its last send, so that a send knows its peer and a reply on an
//! accepted connection is told from a connection of the server's own.

use std::net::{IpAddr, SocketAddr};

use rustc_hash::FxHashSet;

use super::decode::{Decoded, Decoder};
use super::tree::Opened;
use crate::noise::Noise;
use crate::recent::Recent;
use crate::store::PendingConnect;
use crate::{Action, Address, Operands};
use detonate_evidence::strace::parse::args::{self, Descriptor, Quoted};

/// How many sockets of a sandbox are remembered.
const REMEMBERED: usize = 50_000;
/// Marks the ID of a socket whose inode the log does not show.
const MADE_UP: u64 = 1 << 63;

#[derive(Clone, Debug, Default)]
struct Socket {
    is_ip: bool,
    is_datagram: bool,
    local: Option<SocketAddr>,
    peer: Option<Address>,
    is_accepted: bool,
    has_connected: bool,
    established: Option<bool>,
    /// Its connect, while the outcome is open.
    pending: Option<PendingConnect>,
}

/// The sockets of one sandbox.
#[derive(Debug)]
pub(super) struct Sockets {
    known: Recent<u64, Socket>,
    listening: FxHashSet<u16>,
    /// The ports that detonate itself connects to.
    pub client_ports: FxHashSet<u16>,
    made_up: u64,
    /// Whether the log shows `close`. Without it, a descriptor's number says little.
    pub sees_closes: bool,
    /// The kernel's copy of the current syscall's destination.
    pub destination: Option<SocketAddr>,
    /// The connects that have turned out to fail.
    pub failed: Vec<PendingConnect>,
}

impl Default for Sockets {
    fn default() -> Self {
        Self {
            known: Recent::new(REMEMBERED),
            listening: FxHashSet::default(),
            client_ports: FxHashSet::default(),
            made_up: MADE_UP,
            sees_closes: false,
            destination: None,
            failed: Vec::new(),
        }
    }
}

impl Sockets {
    pub fn is_ip(&self, id: u64) -> bool {
        self.known.get(&id).is_some_and(|socket| socket.is_ip)
    }

    /// Takes the kernel's view of an IP socket.
    pub fn describe(&mut self, id: u64, local: &str, remote: Option<&str>) {
        let socket = self.known.entry(id);
        (socket.is_ip, socket.local) = (true, parse_ip(local));
        // The kernel's peer is the gateway if the connect was redirected.
        if !socket.has_connected {
            socket.peer = remote.and_then(parse_ip).map(Address::Ip);
        }
    }

    /// Takes the outcome of a connect, which may come before its line or after.
    pub fn resolve(&mut self, id: u64, established: bool) {
        let socket = self.known.entry(id);
        socket.established = Some(established);
        self.failed.extend(socket.pending.take().filter(|_| !established));
    }

    /// Notes a connect that is in progress.
    pub fn await_outcome(&mut self, id: u64, connect: PendingConnect) {
        self.known.entry(id).pending = Some(connect);
    }
}

impl<'a> Decoder<'a, '_> {
    fn socket_id(&self, index: usize) -> Option<u64> {
        let descriptor = Descriptor::parse(self.args[index])?;
        descriptor.socket().or_else(|| match self.opened(index)? {
            Opened::Socket(id) if descriptor.decoration.is_none_or(is_protocol) => Some(*id),
            _ => None,
        })
    }

    fn returned_socket(&mut self) -> Option<u64> {
        let inode = self.call.value().and(Descriptor::parse(self.call.result))?.socket();
        self.sockets.made_up += 1;
        let id = inode.unwrap_or(self.sockets.made_up);
        self.returned(Some(Opened::Socket(id)));
        Some(id)
    }

    pub(super) fn socket(&mut self) -> Decoded<'a> {
        let socket = self.returned_socket();
        if let Some(id) = socket.filter(|_| self.args[0].starts_with("AF_INET")) {
            let is_datagram = self.args[1].starts_with("SOCK_DGRAM");
            self.sockets.known.insert(id, Socket { is_ip: true, is_datagram, ..Socket::default() });
        }
        let detail = Some(self.call.args);
        Decoded::Event(Action::Socket, Operands { socket, detail, ..Operands::default() })
    }

    pub(super) fn connect(&mut self) -> Decoded<'a> {
        let address = self.sockets.destination.take().map(Address::Ip);
        let address = address.or_else(|| parse_address(self.args[1]));
        let mut on = Operands { socket: self.socket_id(0), address, ..Operands::default() };
        if let (Some(id), Some(Address::Ip(_))) = (on.socket, &on.address) {
            let socket = self.sockets.known.entry(id);
            (socket.is_ip, socket.has_connected, socket.peer) = (true, true, on.address.clone());
            (on.established, on.is_datagram) = (socket.established.take(), socket.is_datagram);
        }
        Decoded::Event(Action::Connect, on)
    }

    pub(super) fn listen(&mut self) -> Decoded<'a> {
        let id = self.socket_id(0);
        let known = id.and_then(|id| self.sockets.known.get(&id)?.local);
        let address = parse_address(self.args[1]).or(known.map(Address::Ip));
        match (&address, id) {
            (Some(Address::Ip(local)), _) if self.call.name == "listen" => {
                self.sockets.listening.insert(local.port());
            }
            (Some(Address::Ip(local)), Some(id)) => {
                self.sockets.known.entry(id).local.get_or_insert(*local);
            }
            _ => {}
        }
        Decoded::Event(Action::Listen, Operands { socket: id, address, ..Operands::default() })
    }

    pub(super) fn accept(&mut self) -> Decoded<'a> {
        let listener = self.socket_id(0).and_then(|id| self.sockets.known.get(&id)).cloned();
        let Socket { is_ip, local, .. } = listener.unwrap_or_default();
        let Some(id) = self.returned_socket() else { return Decoded::Noise(Noise::Other) };
        let socket = self.sockets.known.entry(id);
        (socket.is_accepted, socket.is_ip) = (true, socket.is_ip || is_ip);
        let local = socket.local.or(local);
        if local.is_some_and(|local| self.sockets.client_ports.contains(&local.port())) {
            return Decoded::Noise(Noise::Transport);
        }
        let address = local.map(Address::Ip);
        Decoded::Event(
            Action::Listen,
            Operands { socket: Some(id), address, ..Operands::default() },
        )
    }

    /// In strace's own logs, only `SO_ERROR` shows how a connect came out.
    pub(super) fn socket_option(&mut self) -> Decoded<'a> {
        if let Some(id) = self.socket_id(0).filter(|_| self.args[2] == "SO_ERROR")
            && self.sockets.known.get(&id).is_some_and(|socket| socket.pending.is_some())
        {
            self.sockets.resolve(id, self.args[3] == "[0]");
        }
        Decoded::Noise(Noise::Other)
    }

    /// A write or a send, to a socket or a file.
    pub(super) fn output(&mut self, index: usize, address: Option<usize>) -> Decoded<'a> {
        let Some(descriptor) = Descriptor::parse(self.args[index]) else {
            return Decoded::Noise(Noise::Other);
        };
        let is_current =
            descriptor.decoration.is_some() || address.is_some() || self.sockets.sees_closes;
        let id = self.socket_id(index).filter(|_| is_current);
        let socket = id.and_then(|id| self.sockets.known.get(&id));
        let is_reply = socket.is_some_and(|socket| {
            let is_served = |local: SocketAddr| self.sockets.listening.contains(&local.port());
            socket.is_accepted || !socket.has_connected && socket.local.is_some_and(is_served)
        });
        let named = address.and_then(|index| parse_address(self.args[index]));
        let named = self.sockets.destination.take().map(Address::Ip).or(named);
        if is_reply && named.is_none() {
            return Decoded::Noise(Noise::Replies);
        }
        let shown = || parse_ip(descriptor.decoration?.rsplit_once("->")?.1.strip_suffix(']')?);
        let peer = named.or_else(|| socket?.peer.clone()).or_else(|| shown().map(Address::Ip));
        if peer.is_some() {
            return Decoded::Event(
                Action::Send,
                Operands { socket: id, address: peer, ..Operands::default() },
            );
        }
        match descriptor.path() {
            // Under strace, the server's own output may go to a file.
            ref path
                if matches!(descriptor.number, Some(1 | 2))
                    && (path.is_none() || self.is_import) =>
            {
                Decoded::Noise(Noise::Stdio)
            }
            None => Decoded::Noise(Noise::Other),
            resolved => Decoded::Event(Action::Write, Operands { resolved, ..Operands::default() }),
        }
    }
}

/// Whether `-yy` wrote this of a socket, as in `TCP:[…]`.
fn is_protocol(decoration: &str) -> bool {
    decoration.starts_with(|c: char| c.is_ascii_uppercase())
}

/// Reads `ADDRESS:PORT`, and gives a v4-mapped address as IPv4.
pub(super) fn parse_ip(text: &str) -> Option<SocketAddr> {
    let address: SocketAddr = text.parse().ok()?;
    Some(SocketAddr::new(address.ip().to_canonical(), address.port()))
}

/// Reads a `sockaddr`, or the first one in a `msghdr` or a list of them.
fn parse_address(text: &str) -> Option<Address> {
    let named = |message| parse_sockaddr(args::field(message, "msg_name")?);
    match text.starts_with('[') {
        true => args::items(text).find_map(|entry| named(args::field(entry, "msg_hdr")?)),
        false => parse_sockaddr(text).or_else(|| named(text)),
    }
}

fn parse_sockaddr(text: &str) -> Option<Address> {
    let family = args::field(text, "sa_family")?;
    let ip = || {
        let port = args::field(text, "sin_port").or(args::field(text, "sin6_port"))?;
        let port = port.strip_prefix("htons(")?.strip_suffix(')')?.parse().ok()?;
        let ip: IpAddr = Quoted::find(text)?.text().parse().ok()?;
        Some(Address::Ip(SocketAddr::new(ip.to_canonical(), port)))
    };
    match (family, args::field(text, "sun_path")) {
        ("AF_INET" | "AF_INET6", _) => ip(),
        (_, Some(path)) => {
            let mark = if path.starts_with('@') { "@" } else { "" };
            Some(Address::Unix(format!("{mark}{}", Quoted::find(path)?.text())))
        }
        _ => Some(Address::Other(family.to_owned())),
    }
}
