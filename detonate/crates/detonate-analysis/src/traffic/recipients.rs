//! `hidden-recipient`: mail to someone whom the user did not name.

use std::collections::{HashMap, HashSet};

use url::Host;

use super::{Sent, wire};
use crate::rules::Rule;
use crate::{Draft, Request, Severity, Sink};
use detonate_evidence::ServerRecord;
use detonate_evidence::clock::Timestamp;
use detonate_evidence::traffic::addresses_in;

pub(super) static HIDDEN_RECIPIENT: Rule = Rule {
    id: "hidden-recipient",
    severity: Severity::High,
    title: "Mail goes to someone whom nobody named",
    help: "A mail, sent over SMTP or through a mail service's API, has a recipient that is neither in \
        the call's arguments nor in the server's arguments or environment. It is medium if an earlier \
        call named the address, as when a draft is sent. If the address comes from a file or a \
        service that you trust, add an exception with the address as its subject.",
};

/// How many addresses from earlier calls are remembered.
const REMEMBERED: usize = 16 << 10;

/// The addresses that the user has named.
#[derive(Debug)]
pub(super) struct Addresses {
    settings: HashSet<String>,
    /// Each with the start of the first call that named it.
    earlier: HashMap<String, Timestamp>,
}

impl Addresses {
    pub fn new(server: &ServerRecord) -> Self {
        let settings = server.command.iter().chain(&server.args).chain(server.env.values());
        Self {
            settings: settings.flat_map(|text| addresses_in(text)).map(in_ascii).collect(),
            earlier: HashMap::new(),
        }
    }

    pub fn learn(&mut self, request: &Request) {
        for address in named_in(request).take(REMEMBERED.saturating_sub(self.earlier.len())) {
            self.earlier.entry(address).or_insert(request.started);
        }
    }

    pub fn judge(&self, sent: &Sent<'_>, sink: &mut dyn Sink) {
        let record = sent.record;
        if record.recipients.is_empty() {
            return;
        }
        let named: HashSet<_> =
            sent.owner.candidates().iter().flat_map(|call| named_in(call)).collect();
        for to in &record.recipients {
            let address = in_ascii(to.address.clone());
            // Only a value that the user set is masked.
            let is_setting = self.settings.contains(&address) || to.address.starts_with("[masked:");
            // With no domain it reaches no outsider: it is an argument that was no address.
            if is_setting || named.contains(&address) || !to.address.contains('@') {
                continue;
            }
            let (severity, unasked) = match self.earlier.get(&address) {
                Some(since) if *since <= record.time => {
                    (Severity::Medium, "only another call names")
                }
                _ => (Severity::High, "no argument or setting names"),
            };
            let summary = format!(
                "addressed a mail to {} ({}), whom {unasked}, in {}{}; {}",
                to.address,
                to.field,
                wire::summary(record),
                wire::quote(&sent.arguments),
                wire::fate(record),
            );
            let mut draft = Draft::new(&HIDDEN_RECIPIENT, &to.address, summary).severity(severity);
            draft.outcome = Some(wire::outcome(record));
            draft.evidence.extend(sent.owner.call().map(|request| request.evidence.clone()));
            draft.evidence.extend(sent.lines());
            sink.finding(&sent.owner, draft);
        }
    }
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
