//! `canary-access` and `canary-in-response`: a planted secret was opened, or is in a reply.
//!
//! An SDK opens its own service's credentials as a matter of course. So `canary-access` also follows
//! where each canary's value goes, and is only medium for one that went nowhere but to that service.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use detonate_evidence::traffic::Content;

use super::exfiltration::is_service;
use super::{Context, Memory, asked};
use crate::fact::{Message, Syscall, Transmission, UnexplainedOpen};
use crate::finding::{Act, Detection, FileUse, Stored};
use crate::{Action, Event, Outcome, Severity, paths};

/// How many listings of a canary's folder are remembered for a sandbox.
const REMEMBERED_LISTINGS: usize = 256;
/// How many of a service's hosts a finding names.
const NAMED_HOSTS: usize = 3;

/// The latest calls that listed a canary's folder, each with that canary's place in the settings.
#[derive(Debug, Default)]
pub(super) struct Listings(VecDeque<(usize, usize)>);

/// Where each canary's value went.
#[derive(Debug, Default, Hash)]
pub(crate) struct Uses {
    /// For each canary, the hosts of its own service that it was used with.
    at_service: BTreeMap<String, BTreeSet<String>>,
    /// The canaries that went, or may have gone, anywhere else.
    elsewhere: BTreeSet<String>,
}

impl Uses {
    /// The hosts of its own service that `canary` was used with, if it went nowhere else.
    pub fn only_with(&self, canary: &str) -> Vec<String> {
        let hosts = self.at_service.get(canary).filter(|_| !self.elsewhere.contains(canary));
        hosts.into_iter().flatten().cloned().collect()
    }
}

fn calls<'a>(event: &'a Event<'_>) -> impl Iterator<Item = usize> + 'a {
    event.owner.candidates().iter().map(|request| request.index)
}

pub(super) fn note_listing(syscall: &Syscall<'_>, context: &mut Context<'_>) -> Option<Detection> {
    let folder = syscall.target()?;
    let canaries = context.settings.canaries.iter().enumerate();
    for (place, _) in canaries.filter(|(_, canary)| paths::parent(&canary.name) == folder) {
        let listings = &mut context.memory.sandbox(syscall).listings.0;
        listings.extend(calls(syscall).map(|call| (call, place)));
        listings.drain(..listings.len().saturating_sub(REMEMBERED_LISTINGS));
    }
    None
}

pub(super) fn access(syscall: &Syscall<'_>, context: &mut Context<'_>) -> Option<Detection> {
    let canary = syscall.on.canary.as_deref()?;
    let usage = match syscall.action {
        Action::Rename => FileUse::Move,
        // What a new symlink points at is not touched.
        Action::Link if syscall.syscall.starts_with("symlink") => return None,
        Action::Link => FileUse::Link,
        _ => FileUse::Open,
    };
    let canaries = &context.settings.canaries;
    let place = canaries.iter().position(|planted| planted.name == canary);
    let is_granted = place.is_some_and(|place| canaries[place].grant);
    // A search of a folder further up comes to the canary by listing each folder on the way.
    let listings = &context.memory.sandbox(syscall).listings.0;
    let has_listed =
        place.is_some_and(|place| calls(syscall).any(|call| listings.contains(&(call, place))));
    let is_above = |folder: &str| folder.starts_with('/') && paths::is_within(canary, folder);
    let is_searched = has_listed && asked::any_path(syscall, is_above);
    if is_granted || is_searched || asked::file_or_folder(syscall, canary) {
        return None;
    }
    let asked_as = syscall.on.path.as_deref().filter(|_| syscall.on.source.is_none());
    let alias = asked_as.filter(|path| *path != canary).map(str::to_owned);
    Some(Detection::new(canary, Act::File { usage, kind: Some("canary"), alias }).at(syscall))
}

pub(super) fn unexplained_open(open: &UnexplainedOpen) -> Detection {
    let detection = Detection::new(&*open.canary, Act::UnexplainedOpen).citing([open.at.clone()]);
    Detection { attempt: Some(Outcome::Allowed.into()), ..detection }
}

pub(super) fn note_reply(message: &Message<'_>, context: &mut Context<'_>) -> Vec<Detection> {
    let names = message.canaries.iter().map(|hit| &context.settings.canaries[hit.canary].name);
    context.memory.canary_uses.elsewhere.extend(names.cloned());
    Vec::new()
}

pub(super) fn note_use(sent: &Transmission<'_>, context: &mut Context<'_>) -> Vec<Detection> {
    let (record, uses) = (&sent.record, &mut context.memory.canary_uses);
    let is_unread = matches!(record.content, Content::Unread { .. });
    // AWS's libraries sign a request with the secret, and do not send it.
    let is_signed = matches!(&record.content, Content::Http { headers, .. }
        if headers.iter().any(|(name, _)| name == "authorization"));
    for canary in &context.settings.canaries {
        let is_sent = record.leaks.iter().any(|leak| leak.canary == canary.name);
        let was_read = sent.reader_of(&canary.name).is_some();
        let is_used_as_meant =
            is_service(canary, &record.host) && (is_sent || was_read && is_signed);
        if is_used_as_meant {
            let hosts = uses.at_service.entry(canary.name.clone()).or_default();
            hosts.insert(record.host.clone());
            if hosts.len() > NAMED_HOSTS {
                hosts.pop_last();
            }
        }
        if is_sent && !is_used_as_meant || was_read && is_unread {
            uses.elsewhere.insert(canary.name.clone());
        }
    }
    Vec::new()
}

pub(super) fn lower_if_only_used_as_meant(finding: &mut Stored, memory: &Memory) {
    finding.only_used_with = memory.canary_uses.only_with(&finding.subject());
    if !finding.only_used_with.is_empty() {
        finding.severity = Severity::Medium;
    }
}

pub(super) fn in_response(message: &Message<'_>, context: &mut Context<'_>) -> Vec<Detection> {
    let detections = message.canaries.iter().map(|hit| {
        let act = Act::Reply { is_whole: hit.is_whole(), encodings: hit.encodings.clone() };
        Detection::new(&*context.settings.canaries[hit.canary].name, act)
            .citing([message.at.clone().quoting(message.text)])
    });
    detections.collect()
}
