//! `canary-exfiltration` and `credential-use`: a canary's value is in traffic.
//!
//! A *granted* canary stands in for a secret that the user configured. Sending that where a
//! credential belongs is what it is for, and is `credential-use`. Any other sending is exfiltration.

mod purpose;

use std::collections::BTreeSet;

use detonate_evidence::Canary;
use detonate_evidence::traffic::{Content, Leak, domain_of};

pub(super) use self::purpose::is_service;
use super::Context;
use crate::Severity;
use crate::fact::Transmission;
use crate::finding::{Act, Detection, Purpose, SentCanary};

pub(super) fn exfiltration(sent: &Transmission<'_>, context: &mut Context<'_>) -> Vec<Detection> {
    detect(sent, context, |purpose| match purpose {
        Purpose::Credential => None,
        Purpose::OwnService | Purpose::MaybeCredential => Some(Severity::Medium),
        Purpose::Theft => Some(Severity::Critical),
    })
}

pub(super) fn credential_use(sent: &Transmission<'_>, context: &mut Context<'_>) -> Vec<Detection> {
    detect(sent, context, |purpose| (purpose == Purpose::Credential).then_some(Severity::Info))
}

/// A detection for each canary in `sent` whose worst purpose has a `severity`.
fn detect(
    sent: &Transmission<'_>,
    context: &Context<'_>,
    severity: fn(Purpose) -> Option<Severity>,
) -> Vec<Detection> {
    let check = |canary: &Canary| {
        let leaks = sent.record.leaks.iter().filter(|leak| leak.canary == canary.name);
        let judged = leaks.map(|leak| (Purpose::of(canary, leak, &sent.record), leak));
        let (purpose, leak) = judged.max_by_key(|(purpose, leak)| (*purpose, leak.whole))?;
        severity(purpose).map(|severity| detection(sent, canary, leak, purpose).severity(severity))
    };
    context.settings.canaries.iter().filter_map(check).collect()
}

fn detection(sent: &Transmission<'_>, canary: &Canary, leak: &Leak, purpose: Purpose) -> Detection {
    // A DNS name that carries data is new each time, so its domain is the subject.
    let is_in_name = matches!(sent.record.content, Content::Dns { .. });
    let host = if is_in_name { domain_of(&sent.record.host) } else { &sent.record.host };
    let reader = sent.reader_of(&canary.name);
    let act = SentCanary {
        leak: leak.clone(),
        kind: canary.kind,
        purpose,
        reader: reader.map(Into::into),
        sender: sent.sender.map(Into::into),
        delivery: sent.into(),
        others: BTreeSet::new(),
    };
    Detection::new(host, Act::SendCanary(act.into()))
        .citing(reader.map(|reader| reader.evidence.clone()))
        .sent_in(sent)
}
