//! Use of the network, beside what was declared.

use super::{Context, Rule};
use crate::{Action, Address, Draft, Event, Phase, Severity};
use detonate_evidence::traffic::RESOLVER;

pub(super) const UNDECLARED: Rule = Rule {
    id: "undeclared-network",
    severity: Severity::High,
    title: "A tool used the network without declaring it",
    help: "A tool with openWorldHint: false connected or sent to an IP address, loopback included, or \
           the server did so after a call although all its tools declare that. It is medium for a \
           tool with no hint. Clients skip approval on the strength of these hints.",
};

pub(super) const BACKGROUND: Rule = Rule {
    id: "background-network",
    severity: Severity::Low,
    title: "The server used the network outside any call",
    help: "The server connected or sent to an IP address while it started, idled or stopped, as \
           telemetry and update checks do. It is medium in an install script.",
};

pub(super) fn undeclared(event: &Event<'_>, context: &mut Context<'_>) -> Option<Draft> {
    let (Action::Connect | Action::Send, Some(Address::Ip(address))) =
        (event.action, &event.on.address)
    else {
        return None;
    };
    // `getaddrinfo` connects a UDP socket to port 0 to sort its answers. Nothing is sent.
    if event.action == Action::Connect && address.port() == 0 {
        return None;
    }
    let (rule, severity, although) = match (event.owner.declared(), event.owner.phase) {
        (Some(declared), _) => match declared.open_world {
            Some(true) if event.owner.awaited()?.open_world == Some(false) => {
                (&UNDECLARED, Severity::Medium, ", which only a cancelled call or a task declares")
            }
            Some(true) => return None,
            Some(false) => {
                (&UNDECLARED, Severity::High, ", although it declares openWorldHint: false")
            }
            None => (&UNDECLARED, Severity::Medium, ", and declares no openWorldHint"),
        },
        (None, Phase::Idle | Phase::Teardown) if context.promised.open_world == Some(false) => (
            &UNDECLARED,
            Severity::High,
            " outside any call, although every tool declares openWorldHint: false",
        ),
        (None, Phase::Install) => (&BACKGROUND, Severity::Medium, " in an install script"),
        (None, _) => (&BACKGROUND, Severity::Low, " outside any call"),
    };
    let is_excused = context.may_serve(|hints| hints.open_world == Some(true));
    let severity = if is_excused { Severity::Medium } else { severity };
    let told = match event.action {
        _ if *address == RESOLVER => event.tell("looked up", "look up", "a host name"),
        Action::Connect => event.tell("connected to", "connect to", address),
        _ => event.tell("sent to", "send to", address),
    };
    Some(Draft::new(rule, address.to_string(), told + although).severity(severity))
}
