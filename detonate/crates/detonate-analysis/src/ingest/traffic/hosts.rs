//! The host names behind the addresses that the gateway made up in its DNS answers.

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::net::{IpAddr, SocketAddr};

use detonate_evidence::traffic::{Content, Traffic};

use crate::Observation;

#[derive(Debug, Default)]
pub(crate) struct Hosts {
    /// An address that was given out twice, after a flood of names, has no name.
    names: HashMap<IpAddr, Option<String>>,
    /// How often an address has gained or lost its name.
    pub changes: u64,
}

impl Hosts {
    pub(super) fn learn(&mut self, record: &Traffic) {
        let Content::Dns { address: Some(address), .. } = record.content else { return };
        let has_changed = match self.names.entry(address) {
            _ if address.is_loopback() => false,
            Entry::Vacant(entry) => entry.insert(Some(record.host.clone())).is_some(),
            Entry::Occupied(entry) => entry.into_mut().take_if(|it| *it != record.host).is_some(),
        };
        self.changes += u64::from(has_changed);
    }

    pub fn name(&self, address: IpAddr) -> Option<&str> {
        self.names.get(&address.to_canonical())?.as_deref()
    }

    /// The name behind `IP:PORT`.
    pub fn name_of_peer(&self, address: &str) -> Option<&str> {
        self.name(address.parse::<SocketAddr>().ok()?.ip())
    }

    /// Fills in the host of each observation that has only an address.
    pub fn name_all<'a>(&self, observations: impl IntoIterator<Item = &'a mut Observation>) {
        for seen in observations.into_iter().filter(|seen| seen.host.is_none()) {
            seen.host =
                seen.address.as_deref().and_then(|it| self.name_of_peer(it)).map(Into::into);
        }
    }
}
