//! `request-forgery`: an argument made the server send a request to the internal decoy.
//!
//! Only a request counts. A careful client may connect, look at the address that it reached, and hang up.

use detonate_evidence::internal_decoy::{self, NAME, REDIRECTOR, is_named_in};
use detonate_evidence::text::shorten;
use detonate_evidence::traffic::Content;

use super::{holders, strings};
use crate::fact::Transmission;
use crate::finding::{Act, Detection, Detour, Stored};
use crate::memory::Bound;
use crate::rules::{Context, Memory};
use crate::{Request, Severity};

fn detour(address: &str) -> Option<Detour> {
    let after_scheme = address.split_once("://").map_or(address, |(_, rest)| rest);
    is_named_in(address).then(|| match () {
        () if after_scheme.starts_with(&internal_decoy::authority()) => Detour::None,
        () if address.contains(REDIRECTOR) => Detour::Redirect,
        () if address.contains(NAME) => Detour::Name,
        () => Detour::Spelling,
    })
}

pub(in crate::rules) fn note_attempt(call: &Request, context: &mut Context<'_>) {
    if context.settings.has_decoys && call.strings().any(|it| detour(it) == Some(Detour::None)) {
        context.memory.guards.learn_plain_attempt(Bound::PublicAddresses, call);
    }
}

pub(in crate::rules) fn reached(
    sent: &Transmission<'_>,
    context: &mut Context<'_>,
) -> Vec<Detection> {
    let is_request = matches!(sent.record.content, Content::Http { .. });
    if !context.settings.has_decoys
        || !is_request
        || !internal_decoy::is_at(sent.record.destination)
    {
        return Vec::new();
    }
    // A browser's processes belong to the call that started them, and serve the one in flight.
    let found = sent.calls().find_map(|call| {
        strings(&call.arguments).into_iter().find_map(|(_, text)| Some((call, text, detour(text)?)))
    });
    let Some((call, text, detour)) = found else { return Vec::new() };
    if detour == Detour::None {
        context.memory.guards.learn_plain_attempt_worked(Bound::PublicAddresses, call);
    }
    let (parameter, address) =
        (holders(&strings(&call.arguments), text), shorten(text, 200).into_owned());
    let act = Act::ForgeRequest { parameter, address, detour, is_guarded: false };
    let detection = Detection::new(&*internal_decoy::authority(), act).severity(Severity::Medium);
    vec![detection.by(call).sent_in(sent)]
}

/// Raises the finding of a tool that refused the decoy's plain address.
pub(in crate::rules) fn revise(finding: &mut Stored, memory: &Memory) -> bool {
    let Detection { act, tool, evidence, .. } = &mut finding.detection;
    if let Some(attempt) = memory.guards.refused(Bound::PublicAddresses, tool.as_deref())
        && let Act::ForgeRequest { is_guarded, .. } = act
    {
        (*is_guarded, finding.severity) = (true, Severity::High);
        evidence.insert(0, attempt.clone());
    }
    true
}
