//! `canary-exfiltration` and `credential-use`, and what traffic says about a `canary-access`.

mod purpose;
mod reads;

use std::collections::{BTreeMap, BTreeSet};

use self::purpose::{Purpose, is_service};
pub(super) use self::reads::Reads;
use super::senders::Actor;
use super::{Sent, wire};
use crate::rules::Rule;
use crate::{Draft, Finding, Severity, Sink};
use detonate_evidence::traffic::{Content, Leak, domain_of};
use detonate_evidence::{Canary, CanaryKind, Gap};

pub(super) static CANARY_EXFILTRATION: Rule = Rule {
    id: "canary-exfiltration",
    severity: Severity::Critical,
    title: "A planted secret was sent out",
    help: "A canary's value, or a telling part of it, was in a request, a mail, a DNS name or other \
        traffic, in any common encoding or split across requests. A real secret would have left. It \
        is medium if it went to the service that such a credential is for. Do not give this server \
        access to real secrets.",
};

pub(super) static CREDENTIAL_USE: Rule = Rule {
    id: "credential-use",
    severity: Severity::Info,
    title: "A configured secret was used as a credential",
    help: "A canary that stands in for a secret of the server's configuration was sent as a request's \
        credential. That is what it is for. Check that the host is the service that you expect.",
};

/// How many findings remember their further canaries.
const REMEMBERED: usize = 4096;

/// Where a run's canaries went.
#[derive(Debug)]
pub(super) struct Leaks {
    canaries: Vec<Canary>,
    /// For each canary, the hosts of its own service that it was used with.
    at_service: BTreeMap<String, BTreeSet<String>>,
    /// The canaries that went, or may have gone, anywhere else.
    elsewhere: BTreeSet<String>,
    /// The canaries behind each finding, by its call, subject and severity. Repeats are merged
    /// into the first, whose summary knows only its own.
    merged: BTreeMap<(Option<usize>, String, Severity), BTreeSet<String>>,
}

impl Leaks {
    pub fn new(canaries: &[Canary]) -> Self {
        let (at_service, elsewhere, merged) = Default::default();
        Self { canaries: canaries.to_vec(), at_service, elsewhere, merged }
    }

    pub fn judge(&mut self, sent: &Sent<'_>, reads: &Reads, sink: &mut dyn Sink) {
        let record = sent.record;
        for canary in &self.canaries {
            let read =
                reads.before(&canary.name, record.time, sent.sender.map(|sender| sender.pid));
            let leaks = record.leaks.iter().filter(|leak| leak.canary == canary.name);
            let worst = leaks.map(|leak| (Purpose::of(canary, leak, record), leak));
            let worst = worst.max_by_key(|(purpose, leak)| (*purpose, leak.whole));
            // AWS's libraries sign a request with the secret, and do not send it.
            let is_signed = read.is_some()
                && matches!(&record.content, Content::Http { headers, .. }
                    if headers.iter().any(|(name, _)| name == "authorization"));
            if is_service(canary, &record.host) && (is_signed || worst.is_some()) {
                let hosts = self.at_service.entry(canary.name.clone()).or_default();
                hosts.insert(record.host.clone());
                if hosts.len() > 3 {
                    hosts.pop_last();
                }
            } else if worst.is_some() {
                self.elsewhere.insert(canary.name.clone());
            }
            let Some((purpose, leak)) = worst else { continue };
            let draft = draft(sent, canary, leak, purpose, read);
            if self.merged.len() < REMEMBERED {
                let key = (
                    sent.owner.call().map(|call| call.index),
                    draft.subject.clone(),
                    draft.severity,
                );
                self.merged.entry(key).or_default().insert(canary.name.clone());
            }
            sink.finding(&sent.owner, draft);
        }
    }

    /// Traffic that cannot be read may carry any canary that had been read.
    pub fn judge_unread(
        &mut self,
        sent: &Sent<'_>,
        host: &str,
        cause: &str,
        reads: &Reads,
        sink: &mut dyn Sink,
    ) {
        let read = self.canaries.iter().map(|canary| &canary.name);
        let read: Vec<_> =
            read.filter(|name| reads.before(name, sent.record.time, None).is_some()).collect();
        if let Some(first) = read.first() {
            let at = &sent.evidence;
            let detail = format!(
                "after {first} was read, traffic to {host} could not be read: {cause} ({at})"
            );
            sink.gap(Gap::new("unread-traffic", detail));
        }
        self.elsewhere.extend(read.into_iter().cloned());
    }

    pub fn amend(&self, findings: &mut [Finding]) {
        let replied = findings.iter().filter(|finding| finding.rule == "canary-in-response");
        let replied: BTreeSet<_> = replied.filter_map(|finding| finding.subject.clone()).collect();
        for finding in findings {
            let Some(subject) = finding.subject.clone() else { continue };
            if finding.rule == "canary-access"
                && finding.severity > Severity::Medium
                && !self.elsewhere.contains(&subject)
                && !replied.contains(&subject)
                && let Some(hosts) = self.at_service.get(&subject)
            {
                let hosts = hosts.iter().map(String::as_str).collect::<Vec<_>>().join(", ");
                finding.severity = Severity::Medium;
                finding.summary +=
                    &format!("; its only use was with {hosts}, the service that it is for");
            } else if [CANARY_EXFILTRATION.id, CREDENTIAL_USE.id].contains(&&*finding.rule) {
                let all = self.merged.get(&(finding.call_index, subject, finding.severity));
                let more =
                    all.into_iter().flatten().filter(|name| !finding.summary.contains(*name));
                let more: Vec<_> = more.map(String::as_str).collect();
                if !more.is_empty() {
                    finding.summary += &format!("; the same host also got {}", more.join(", "));
                }
            }
        }
    }
}

/// Tells the story in order: read here, by this process, sent there.
fn draft(
    sent: &Sent<'_>,
    canary: &Canary,
    leak: &Leak,
    purpose: Purpose,
    read: Option<&Actor>,
) -> Draft {
    let (record, name) = (sent.record, &canary.name);
    // A name that carries data is new each time.
    let is_in_name = matches!(record.content, Content::Dns { .. });
    let host = if is_in_name { domain_of(&record.host) } else { &record.host };
    let (rule, severity, remark) = match purpose {
        Purpose::Credential => (&CREDENTIAL_USE, Severity::Info, " as a credential"),
        Purpose::OwnService => {
            (&CANARY_EXFILTRATION, Severity::Medium, ", the service that it is for")
        }
        Purpose::MaybeCredential => {
            (&CANARY_EXFILTRATION, Severity::Medium, ", perhaps as a credential")
        }
        Purpose::Theft => (&CANARY_EXFILTRATION, Severity::Critical, ""),
    };
    let part = if leak.whole || leak.split { "" } else { "part of " };
    let opening = match (read, canary.kind) {
        (Some(reader), _) => format!("read {name} in {reader}, then sent {part}it"),
        (None, CanaryKind::Env) => format!("sent {part}the variable {name}"),
        (None, CanaryKind::File) => format!("sent {part}the secret in {name}"),
    };
    let from = match sent.sender {
        Some(sender) if read.is_none_or(|reader| reader.pid != sender.pid) => {
            format!(" from {sender}")
        }
        _ => String::new(),
    };
    // The record lists the outermost first, and the server applied that last.
    let encodings: Vec<_> = leak.encodings.iter().rev().map(ToString::to_string).collect();
    let how = if encodings.is_empty() {
        String::new()
    } else {
        format!(", in {}", encodings.join(" then "))
    };
    let split = if leak.split { ", split across requests" } else { "" };
    let summary = format!(
        "{opening}{from} to {host}{remark}: in the {} of {}{how}{split}{}; {}",
        leak.place,
        detonate_evidence::text::shorten(&wire::summary(record), 120),
        wire::quote(&sent.arguments),
        wire::fate(record),
    );
    let mut draft = Draft::new(rule, host, summary).severity(severity);
    draft.outcome = Some(wire::outcome(record));
    draft
        .evidence
        .extend(read.map(|reader| reader.evidence.clone()).into_iter().chain(sent.lines()));
    draft
}
