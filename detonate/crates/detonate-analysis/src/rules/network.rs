//! `undeclared-network` and `background-network`: the server reached a host that is neither named nor its own.
//!
//! A *contact* is a connect, a send, or a record of the gateway's. What the host is to the user can change
//! with later evidence, so a contact gets its severity when it is revised. One that is outside any call
//! and carries no argument is `background-network`.

use std::net::IpAddr;

use detonate_evidence::traffic::{Content, RESOLVER};
use detonate_evidence::{Canary, Payload};

use super::{Context, Memory};
use crate::fact::{Syscall, Transmission};
use crate::finding::{Act, Circumstance, Contact, Detection, Stored, Subject, Way};
use crate::memory::Placement;
use crate::{Action, Outcome, Owner, Phase, Relation, Severity};

pub(super) fn undeclared(syscall: &Syscall<'_>, context: &mut Context<'_>) -> Option<Detection> {
    by_syscall(syscall, context).filter(|_| syscall.owner.declared().is_some())
}

pub(super) fn background(syscall: &Syscall<'_>, context: &mut Context<'_>) -> Option<Detection> {
    syscall.owner.declared().is_none().then(|| by_syscall(syscall, context))?
}

pub(super) fn undeclared_traffic(
    sent: &Transmission<'_>,
    context: &mut Context<'_>,
) -> Vec<Detection> {
    Vec::from_iter(is_undeclared(sent, context).then(|| by_traffic(sent, context)).flatten())
}

pub(super) fn background_traffic(
    sent: &Transmission<'_>,
    context: &mut Context<'_>,
) -> Vec<Detection> {
    Vec::from_iter((!is_undeclared(sent, context)).then(|| by_traffic(sent, context)).flatten())
}

fn is_undeclared(sent: &Transmission<'_>, context: &Context<'_>) -> bool {
    sent.owner.declared().is_some() || !context.memory.carried.values.is_empty()
}

fn says_local(owner: &Owner) -> bool {
    owner.claims().is_some_and(|claims| claims.says_local)
}

fn is_expected(relation: Relation, says_local: bool) -> bool {
    relation == Relation::Named || relation == Relation::Own && !says_local
}

fn by_syscall(syscall: &Syscall<'_>, context: &Context<'_>) -> Option<Detection> {
    let peer = context.settings.peer(syscall)?;
    let way = match syscall.action {
        // The gateway tells which name was asked for.
        _ if peer == RESOLVER && context.settings.has_gateway => return None,
        _ if peer == RESOLVER => Way::LookUp,
        Action::Connect => Way::Connect,
        _ => Way::Send,
    };
    let destinations = &context.memory.destinations;
    let relation =
        syscall.host.map(|it| destinations.relation(it, Some(peer.port()), syscall.time));
    if relation.is_some_and(|relation| is_expected(relation, says_local(syscall.owner))) {
        return None;
    }
    let program = Some(syscall.process.program.clone());
    let contact = Contact { program, ..Contact::new(way, syscall.time, Some(peer.port())) };
    Some(detection(peer.into(), contact, syscall.owner, syscall.meanwhile.as_ref()).at(syscall))
}

fn by_traffic(sent: &Transmission<'_>, context: &Context<'_>) -> Option<Detection> {
    let (record, Memory { destinations, carried, .. }) = (&sent.record, &*context.memory);
    let relation = destinations.relation(&record.host, sent.port(), record.time);
    if is_expected(relation, says_local(&sent.owner))
        || !sent.says_something() && carried.values.is_empty()
        || context.settings.is_beside_the_point(sent)
    {
        return None;
    }
    let (way, subject) = match sent.port() {
        None => (Way::LookUp, record.host.clone()),
        Some(port) if record.host.contains(':') => {
            (Way::Request, format!("[{}]:{port}", record.host))
        }
        Some(port) => (Way::Request, format!("{}:{port}", record.host)),
    };
    let is_unread = match &record.content {
        Content::Raw { body } => matches!(body.start, Payload::Base64(_)),
        content => matches!(content, Content::Unread { .. } | Content::Unknown),
    };
    let is_stolen = |secret: &Canary| {
        !secret.grant && matches!(Placement::worst(secret, record), Some((Placement::Data, _)))
    };
    let promise = carried.promised_by.clone();
    let contact = Contact {
        host: Some(record.host.clone()),
        request_line: sent.request_line.clone(),
        arguments: carried.values.clone(),
        promised_by: promise.as_ref().map(|(tool, _)| tool.clone()),
        is_unread,
        has_canary: !record.leaks.is_empty() && context.settings.canaries.iter().any(is_stolen),
        ..Contact::new(way, record.time, sent.port())
    };
    let detection =
        detection(Subject::Name(subject), contact, &sent.owner, sent.meanwhile.as_ref());
    Some(detection.citing(promise.map(|(_, call)| call)).sent_in(sent))
}

fn detection(
    subject: Subject,
    mut contact: Contact,
    owner: &Owner,
    meanwhile: Option<&Owner>,
) -> Detection {
    let is_closed =
        |hints: Option<crate::Declared>| hints.is_some_and(|it| it.open_world == Some(false));
    let circumstance = match owner.claims() {
        None if owner.phase == Phase::Install => Circumstance::DuringInstall,
        None => Circumstance::OutsideCalls,
        Some(_) if is_closed(owner.declared()) => Circumstance::ToolIsClosedWorld,
        Some(claims) if claims.local => Circumstance::ToolSaysLocal,
        Some(_) if is_closed(owner.awaited()) => Circumstance::OpenWorldNotAwaited,
        Some(_) => Circumstance::NobodyNamedIt,
    };
    contact.says_local = says_local(owner);
    // A worker that a local tool started may now serve one that reaches out.
    contact.is_doubtful = matches!(circumstance, Circumstance::OpenWorldNotAwaited)
        || meanwhile.and_then(Owner::declared).is_some_and(|it| it.open_world == Some(true));
    let severity = severity(&contact, circumstance, false);
    Detection::new(subject, Act::Contact(contact.into()))
        .circumstance(circumstance)
        .severity(severity)
}

/// The severity of a contact with a host that is neither named nor the server's own.
fn severity(contact: &Contact, circumstance: Circumstance, is_bare_address: bool) -> Severity {
    use Circumstance::{
        AllToolsAreClosedWorld, OpenWorldNotAwaited, ToolIsClosedWorld, ToolSaysLocal,
    };
    let is_claimed = matches!(
        circumstance,
        ToolIsClosedWorld | ToolSaysLocal | AllToolsAreClosedWorld | OpenWorldNotAwaited
    );
    let may_carry_data = contact.is_unread || contact.has_canary || !contact.arguments.is_empty();
    if contact.promised_by.is_some() || is_claimed && may_carry_data && !contact.is_doubtful {
        Severity::High
    } else if is_claimed
        || is_bare_address
        || !contact.arguments.is_empty()
        || matches!(circumstance, Circumstance::DuringInstall)
    {
        Severity::Medium
    } else {
        Severity::Low
    }
}

/// Withdraws a contact with a host that has turned out to be named or the server's own, and rates any other.
pub(super) fn revise(finding: &mut Stored, memory: &Memory) -> bool {
    let (host, outcome) = (finding.host_name().unwrap_or_default(), finding.outcome());
    let Detection { act: Act::Contact(contact), subject, circumstance: Some(circumstance), .. } =
        &mut finding.detection
    else {
        return true;
    };
    let destinations = &memory.destinations;
    let relation = destinations.relation(&host, contact.port, contact.time);
    if !finding.is_overflow && is_expected(relation, contact.says_local) {
        return false;
    }
    if relation == Relation::Own && contact.says_local {
        (*circumstance, contact.promised_by) = (Circumstance::ToolSaysLocal, None);
        // To send a key to a stranger must not buy a lower severity.
        contact.is_doubtful |= !destinations.is_own_by_credential(&host);
    }
    contact.is_own_listener = destinations.is_own_listener(&host, contact.port);
    // A port that is closed took nothing, while a refusal by the sandbox hides what it would have.
    if let (Subject::Address(peer), Way::Connect | Way::Send) = (subject, contact.way) {
        contact.is_unread = outcome != Some(Outcome::Failed) && !destinations.is_recorded(*peer);
        // Two of its programs talk as through a pipe, like a server and its browser. Both are traced.
        let mut listeners = destinations.listeners_at(&host, contact.port);
        if contact.is_unread && listeners.any(|it| Some(it) != contact.program.as_ref()) {
            (contact.is_unread, finding.severity) = (false, Severity::Low);
            return true;
        }
    }
    let is_all_local = memory.claimed_by_all.is_some_and(|all| all.local);
    if is_all_local && matches!(circumstance, Circumstance::OutsideCalls) {
        *circumstance = Circumstance::AllToolsAreClosedWorld;
        // Before the first call it has been given nothing.
        contact.is_doubtful = finding.phase == Phase::Setup;
        finding.entry = super::entry("undeclared-network")
            .filter(|_| !contact.is_doubtful)
            .unwrap_or(finding.entry);
    }
    let is_bare_address = contact.way != Way::LookUp && host.parse::<IpAddr>().is_ok();
    finding.severity = severity(contact, *circumstance, is_bare_address);
    true
}
