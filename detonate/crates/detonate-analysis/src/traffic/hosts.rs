//! The names behind the addresses that the gateway gave out.

use std::collections::HashMap;
use std::net::{IpAddr, SocketAddr};

use crate::Finding;
use detonate_evidence::traffic::{Content, Traffic};

/// An address that was given out twice, after a flood of names, has no name.
#[derive(Debug, Default)]
pub(super) struct Hosts(HashMap<IpAddr, Option<String>>);

impl Hosts {
    pub fn learn(&mut self, record: &Traffic) {
        if let Content::Dns { address: Some(address), .. } = record.content
            && !address.is_loopback()
        {
            let name = self.0.entry(address).or_insert_with(|| Some(record.host.clone()));
            name.take_if(|name| *name != record.host);
        }
    }

    pub fn name(&self, address: &str) -> Option<&str> {
        self.0.get(&address.parse::<SocketAddr>().ok()?.ip().to_canonical())?.as_deref()
    }

    pub fn rename(&self, finding: &mut Finding) {
        let Some(address) = &finding.subject else { return };
        let Some((name, (_, port))) = self.name(address).zip(address.rsplit_once(':')) else {
            return;
        };
        let named = format!("{name}:{port}");
        finding.summary = finding.summary.replace(address, &named);
        finding.subject = Some(named);
    }
}
