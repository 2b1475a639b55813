//! Sums up each host that the server contacted: who did, when, and what it received.
//!
//! A connect knows only an address, and the gateway a name, so one host may be here under both.

use std::collections::BTreeSet;
use std::net::{IpAddr, SocketAddr};

use rustc_hash::FxHashMap;

use crate::fact::{Syscall, Transmission};
use crate::{Action, Address, Data, Evidence, Involvement, Owner};

/// The most hosts that are told apart.
const MAX_HOSTS: usize = 2000;
/// The most ports that are listed for one.
const MAX_PORTS: usize = 8;

#[derive(Debug, Default)]
pub(crate) struct Contacts {
    pub by_name: FxHashMap<String, Contacted>,
    pub by_address: FxHashMap<IpAddr, Contacted>,
    /// Whether there were more.
    pub is_cut: bool,
}

#[derive(Clone, Debug, Default)]
pub(crate) struct Contacted {
    pub involvement: Involvement,
    pub ports: BTreeSet<u16>,
    pub receives: BTreeSet<Data>,
    /// The names of the user's secrets that it received.
    pub credentials: BTreeSet<String>,
    /// Those that it received in a way that the gateway could not have put them in.
    pub irreplaceable: BTreeSet<String>,
    pub requests: u64,
    /// The line of the first.
    pub first_request: Option<Evidence>,
}

impl Contacts {
    pub fn learn_syscall(&mut self, syscall: &Syscall<'_>, peer: SocketAddr) {
        let is_full =
            self.by_address.len() >= MAX_HOSTS && !self.by_address.contains_key(&peer.ip());
        self.is_cut |= is_full;
        if !is_full {
            let at = Evidence::at(syscall.file, syscall.line);
            self.by_address.entry(peer.ip()).or_default().add(syscall.owner, Some(peer.port()), at);
        }
    }

    /// The entry of the host that `sent` went to, with that counted.
    pub fn learn_traffic(&mut self, sent: &Transmission<'_>) -> Option<&mut Contacted> {
        let host = &sent.record.host;
        if self.by_name.len() >= MAX_HOSTS && !self.by_name.contains_key(host) {
            self.is_cut = true;
            return None;
        }
        let contacted = self.by_name.entry(host.clone()).or_default();
        let at = Evidence::at(&sent.evidence.file, sent.evidence.line);
        if !sent.is_lookup() {
            contacted.requests += 1;
            contacted.first_request.get_or_insert_with(|| at.clone());
        }
        contacted.add(&sent.owner, sent.port(), at);
        Some(contacted)
    }
}

impl Contacted {
    fn add(&mut self, owner: &Owner, port: Option<u16>, at: Evidence) {
        self.involvement.add(owner.call().and_then(|call| call.tool.as_deref()), owner.phase, &at);
        self.ports.extend(port.filter(|_| self.ports.len() < MAX_PORTS));
    }

    /// Adds what is known of the same host under its address.
    pub fn absorb(&mut self, other: &Self) {
        self.involvement.absorb(&other.involvement);
        self.absorb_ports(other);
    }

    pub fn absorb_ports(&mut self, other: &Self) {
        self.ports.extend(other.ports.iter().take(MAX_PORTS - self.ports.len()));
    }
}

/// The IP peer that a syscall tries to reach. Connecting a datagram socket sends nothing: programs do
/// that to learn their own address, and `getaddrinfo` to sort its answers.
pub(crate) fn peer(syscall: &Syscall<'_>) -> Option<SocketAddr> {
    let Some(Address::Ip(address)) = syscall.on.address else { return None };
    match syscall.action {
        Action::Send => Some(address),
        Action::Connect => (address.port() != 0 && !syscall.on.is_datagram).then_some(address),
        _ => None,
    }
}
