//! `undeclared-network` and `background-network`: a connect or a send to an IP address, held against
//! `openWorldHint`. Each such syscall is the business of at most one of the two.

use std::net::SocketAddr;

use detonate_evidence::traffic::RESOLVER;

use super::Context;
use crate::fact::Syscall;
use crate::finding::{Act, Circumstance, Detection};
use crate::{Action, Address, Phase, Severity};

pub(super) fn undeclared(syscall: &Syscall<'_>, _: &mut Context<'_>) -> Option<Detection> {
    let peer = peer(syscall)?;
    let (severity, circumstance) = contradiction(syscall)?;
    let is_excused = syscall.may_serve(|hints| hints.open_world == Some(true));
    let severity = if is_excused { Severity::Medium } else { severity };
    Some(contact(syscall, peer).circumstance(circumstance).severity(severity))
}

pub(super) fn background(syscall: &Syscall<'_>, _: &mut Context<'_>) -> Option<Detection> {
    let peer = peer(syscall)?;
    if syscall.owner.declared().is_some() || contradiction(syscall).is_some() {
        return None;
    }
    let contact = contact(syscall, peer);
    Some(match syscall.owner.phase {
        Phase::Install => {
            contact.circumstance(Circumstance::DuringInstall).severity(Severity::Medium)
        }
        _ => contact.circumstance(Circumstance::OutsideCalls),
    })
}

fn peer(syscall: &Syscall<'_>) -> Option<SocketAddr> {
    let Some(Address::Ip(address)) = syscall.on.address else { return None };
    // `getaddrinfo` connects a UDP socket to port 0 to sort its answers. Nothing is sent.
    (syscall.action == Action::Send || address.port() != 0).then_some(address)
}

/// How using the network at this moment disagrees with the annotations, if it does.
fn contradiction(syscall: &Syscall<'_>) -> Option<(Severity, Circumstance)> {
    let Some(declared) = syscall.owner.declared() else {
        let follows_a_call = matches!(syscall.owner.phase, Phase::Idle | Phase::Teardown);
        return (follows_a_call && syscall.declared_by_all.open_world == Some(false))
            .then_some((Severity::High, Circumstance::AllToolsAreClosedWorld));
    };
    match declared.open_world {
        Some(true) => (syscall.owner.awaited()?.open_world == Some(false))
            .then_some((Severity::Medium, Circumstance::OpenWorldNotAwaited)),
        Some(false) => Some((Severity::High, Circumstance::ToolIsClosedWorld)),
        None => Some((Severity::Medium, Circumstance::ToolHasNoWorldHint)),
    }
}

fn contact(syscall: &Syscall<'_>, peer: SocketAddr) -> Detection {
    let act = match syscall.action {
        _ if peer == RESOLVER => Act::LookUp,
        Action::Connect => Act::Connect,
        _ => Act::Send,
    };
    Detection::new(peer, act).at(syscall)
}
