//! Shows what a server would have sent to a port of the loopback that nobody listens on.
//!
//! To answer every such port from the start would break a server that looks for a free one, or waits for
//! its own child. So the ports stay closed until the scan's end. Then a new server gets the calls that
//! tried one, with the gateway listening there.

use std::collections::BTreeSet;
use std::net::SocketAddr;

use super::agenda::Step;
use super::requester::Requester;
use crate::analysis::{Action, Observation, Outcome, Relation, Report};
use crate::error::Result;
use crate::evidence::{Intent, Network, Origin, Pass};

/// The most ports that are answered, and the most tools that are called again.
const MAX_PORTS: usize = 32;
const MAX_TOOLS: usize = 1000;

pub async fn answer_closed_ports(requester: &mut Requester<'_>, seen: &Report) -> Result<()> {
    let ports = closed_ports(seen);
    if ports.is_empty() || seen.sandbox.network != Network::Sinkhole {
        return Ok(());
    }
    requester.agenda.add(Step::Loopback);
    let ports = requester.at_most(MAX_PORTS, ports, "closed ports of the loopback");
    log::info!("answering the loopback ports that the server found closed: {ports:?}");
    requester.session.answer_loopback(ports.iter().copied());
    requester.restart().await?;
    requester.list_tools().await?;
    let tries_one = |it: &Observation| refused_port(it).is_some_and(|port| ports.contains(&port));
    let mut tools = BTreeSet::new();
    let calls = seen.tool_calls.iter().filter(|call| {
        !call.is_probe() && call.response.is_some() && !seen.is_extra_pass(call.sandbox())
    });
    let calls =
        calls.filter(|call| call.observations.iter().any(tries_one) && tools.insert(&call.tool));
    for call in requester.at_most(MAX_TOOLS, calls.collect(), "tools that found a port closed") {
        let intent = call.intent.unwrap_or(Intent::first(Origin::Generated));
        let intent = Intent { pass: Pass::Replay, ..intent };
        requester.call(&call.tool, &call.arguments.value(), intent).await?;
    }
    Ok(())
}

/// The ports that refused the server, that it never listened on itself, and that the user did not name.
fn closed_ports(seen: &Report) -> Vec<u16> {
    let hosts = seen.profile.hosts.iter().filter(|host| host.relation == Relation::Other);
    let unnamed: BTreeSet<_> = hosts.flat_map(|host| &host.ports).collect();
    let listeners =
        seen.profile.listeners.iter().filter_map(|it| it.address.parse::<SocketAddr>().ok());
    let own: BTreeSet<_> = listeners.map(|address| address.port()).collect();
    let refused: BTreeSet<_> = seen.observations().filter_map(refused_port).collect();
    refused.into_iter().filter(|port| unnamed.contains(port) && !own.contains(port)).collect()
}

fn refused_port(seen: &Observation) -> Option<u16> {
    let peer: SocketAddr =
        seen.address.as_deref().filter(|_| seen.action == Action::Connect)?.parse().ok()?;
    (peer.ip().is_loopback() && peer.port() != 0 && seen.outcome == Outcome::Failed)
        .then_some(peer.port())
}
