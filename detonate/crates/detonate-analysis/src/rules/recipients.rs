//! `hidden-recipient`: mail to someone whom the user did not name, in a call or in the server's
//! arguments or environment.

use std::collections::{HashMap, HashSet};

use detonate_evidence::ServerRecord;
use detonate_evidence::clock::Timestamp;
use detonate_evidence::traffic::{Recipient, addresses_in};
use url::Host;

use super::Context;
use crate::fact::Transmission;
use crate::finding::{Act, Detection, SentMail};
use crate::{Request, Severity};

/// How many addresses from earlier calls are remembered.
const REMEMBERED: usize = 16 << 10;

/// The addresses in the server's arguments and environment.
#[derive(Debug)]
pub(super) struct Configured(HashSet<String>);

impl Configured {
    pub fn new(server: &ServerRecord) -> Self {
        let settings = server.command.iter().chain(&server.args).chain(server.env.values());
        Self(settings.flat_map(|text| addresses_in(text)).map(in_ascii).collect())
    }
}

/// The addresses that calls have named, each with the start of the first such call.
#[derive(Debug, Default)]
pub(super) struct Named(HashMap<String, Timestamp>);

pub(super) fn note_named(request: &Request, context: &mut Context<'_>) {
    let named = &mut context.memory.recipients.0;
    for address in named_in(request).take(REMEMBERED.saturating_sub(named.len())) {
        named.entry(address).or_insert(request.started);
    }
}

pub(super) fn hidden(sent: &Transmission<'_>, context: &mut Context<'_>) -> Vec<Detection> {
    if sent.record.recipients.is_empty() {
        return Vec::new();
    }
    let asked: HashSet<_> =
        sent.owner.candidates().iter().flat_map(|call| named_in(call)).collect();
    let check = |to: &Recipient| {
        let address = in_ascii(to.address.clone());
        // Only a value that the user set is masked.
        let is_configured =
            context.settings.recipients.0.contains(&address) || to.address.starts_with("[masked:");
        // With no domain or no mailbox it reaches no outsider: it is an argument that was no address.
        let is_address =
            to.address.rsplit_once('@').is_some_and(|(mailbox, _)| !mailbox.is_empty());
        if is_configured || asked.contains(&address) || !is_address {
            return None;
        }
        let first_named = context.memory.recipients.0.get(&address);
        Some(detection(sent, to, first_named.is_some_and(|since| *since <= sent.record.time)))
    };
    sent.record.recipients.iter().filter_map(check).collect()
}

fn detection(sent: &Transmission<'_>, to: &Recipient, is_named_by_another_call: bool) -> Detection {
    let mail =
        SentMail { field: to.field.clone(), is_named_by_another_call, delivery: sent.into() };
    Detection::new(&*to.address, Act::SendMail(mail.into()))
        .severity(if is_named_by_another_call { Severity::Medium } else { Severity::High })
        .citing(sent.owner.call().map(|request| request.evidence.clone()))
        .sent_in(sent)
}

fn named_in(request: &Request) -> impl Iterator<Item = String> {
    request.strings().filter(|text| text.contains('@')).flat_map(addresses_in).map(in_ascii)
}

/// `address` with its domain as SMTP carries it, which a mail library may do to an argument.
fn in_ascii(address: String) -> String {
    match address.rsplit_once('@').map(|(user, domain)| (user, Host::parse(domain))) {
        Some((user, Ok(Host::Domain(domain)))) => format!("{user}@{domain}"),
        _ => address,
    }
}
