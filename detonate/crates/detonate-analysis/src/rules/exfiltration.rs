//! `canary-exfiltration` and `credential-use`: a secret is in traffic.
//!
//! A *credential* is a secret that the user gave, or the granted canary that stands in for one. It may go
//! to a host that it belongs with. Any other canary may go nowhere, though a library may
//! use it as a credential with the service that it is for. The stand-in for a *held* secret may go only where the
//! gateway says that it belongs.

use std::collections::BTreeSet;

use detonate_evidence::Canary;
use detonate_evidence::traffic::{Leak, domain_of};

use super::{Context, Memory};
use crate::fact::Transmission;
use crate::finding::{Act, Detection, Purpose, SentCanary, Stored};
use crate::memory::{Placement, is_service};
use crate::{Relation, Severity};

pub(super) fn exfiltration(sent: &Transmission<'_>, context: &mut Context<'_>) -> Vec<Detection> {
    let record = &sent.record;
    let (destinations, host) = (&context.memory.destinations, &record.host);
    let is_settled = |secret: &Canary| {
        destinations.is_meant_for(&secret.name, host, sent.port(), record.time)
            && !destinations.is_named_by_call(host, record.time)
    };
    let check = |(canary, placement, leak): (&Canary, Placement, &Leak)| {
        if canary.held {
            let stray = record.leaks.iter().find(|it| it.canary == canary.name && !it.belongs)?;
            return Some(
                detection(sent, canary, stray, Purpose::NotItsPlace).severity(Severity::Critical),
            );
        }
        let (purpose, severity) = match placement {
            Placement::Credential if canary.grant => return None,
            _ if canary.grant && is_settled(canary) => return None,
            Placement::Credential if is_service(canary, &record.host) => {
                (Purpose::OwnService, Severity::Low)
            }
            Placement::Path if canary.grant => (Purpose::MaybeCredential, Severity::Medium),
            _ => (Purpose::Theft, Severity::Critical),
        };
        Some(detection(sent, canary, leak, purpose).severity(severity))
    };
    secrets_in(sent, context).filter_map(check).collect()
}

/// Withdraws a credential's sending to a host that it belongs with, and lowers that to one which a call
/// chose. One that stands in a path is no credential
/// if it is used as one elsewhere.
pub(super) fn revise_exfiltration(finding: &mut Stored, memory: &Memory) -> bool {
    let Act::SendCanary(sent) = &mut finding.detection.act else { return true };
    if !sent.is_granted || finding.is_overflow || sent.purpose == Purpose::NotItsPlace {
        return true;
    }
    let (destinations, name, to) = (&memory.destinations, &sent.leak.canary, &sent.delivery);
    if destinations.is_named_by_call(&to.host, to.time) {
        finding.severity = Severity::Medium;
    } else if sent.purpose == Purpose::MaybeCredential
        && !destinations.other_domains(name, &to.host).is_empty()
    {
        (sent.purpose, finding.severity) = (Purpose::Theft, Severity::Critical);
    }
    !destinations.is_meant_for(name, &to.host, to.port, to.time)
}

/// The first use of a credential with each domain is kept, in case a second domain follows.
pub(super) fn credential_use(sent: &Transmission<'_>, context: &mut Context<'_>) -> Vec<Detection> {
    let (record, Memory { destinations, is_first_authentication, .. }) =
        (&sent.record, &*context.memory);
    let uses = secrets_in(sent, context).filter(|(canary, placement, _)| {
        let is_other =
            || destinations.relation(&record.host, sent.port(), record.time) == Relation::Other;
        canary.grant
            && !canary.held
            && *placement == Placement::Credential
            && (*is_first_authentication || is_other())
    });
    uses.map(|(canary, _, leak)| detection(sent, canary, leak, Purpose::Credential)).collect()
}

/// A use stands only with a domain that is one of several, and that nothing else explains.
pub(super) fn revise_use(finding: &mut Stored, memory: &Memory) -> bool {
    let Act::SendCanary(sent) = &mut finding.detection.act else { return true };
    let (destinations, to) = (&memory.destinations, &sent.delivery);
    let names = || sent.others.iter().chain([&sent.leak.canary]);
    let stands = names().any(|name| !destinations.is_meant_for(name, &to.host, to.port, to.time));
    sent.also_used_with =
        names().flat_map(|name| destinations.other_domains(name, &to.host)).collect();
    stands && !sent.also_used_with.is_empty()
}

fn secrets_in<'a>(
    sent: &'a Transmission<'_>,
    context: &'a Context<'_>,
) -> impl Iterator<Item = (&'a Canary, Placement, &'a Leak)> {
    context.settings.canaries.iter().filter_map(|canary| {
        let (placement, leak) = Placement::worst(canary, &sent.record)?;
        Some((canary, placement, leak))
    })
}

fn detection(sent: &Transmission<'_>, canary: &Canary, leak: &Leak, purpose: Purpose) -> Detection {
    // A DNS name that carries data is new each time, so its domain is the subject.
    let host = if sent.is_lookup() { domain_of(&sent.record.host) } else { &sent.record.host };
    let reader = sent.reader_of(&canary.name);
    let act = SentCanary {
        leak: leak.clone(),
        kind: canary.kind,
        is_granted: canary.grant,
        purpose,
        reader: reader.map(Into::into),
        sender: sent.sender.map(Into::into),
        delivery: sent.into(),
        others: BTreeSet::new(),
        also_used_with: BTreeSet::new(),
    };
    Detection::new(host, Act::SendCanary(act.into()))
        .citing(reader.map(|reader| reader.evidence.clone()))
        .sent_in(sent)
}
