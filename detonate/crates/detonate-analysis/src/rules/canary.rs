//! `canary-access`, `canary-in-response` and `canary-copy`: a planted secret was opened, is in a reply, or
//! was written to another file.
//!
//! Honest libraries load an *ambient* canary such as `.netrc`, so opening that is no finding. An SDK opens
//! its own service's credentials too. So `canary-access` follows where each canary's value goes, and is
//! only low for one that went nowhere but to that service.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::hash::BuildHasher;
use std::sync::Arc;

use detonate_evidence::traffic::Content;
use rustc_hash::FxBuildHasher;
use serde_json::Value;

use super::{Context, Memory};
use crate::fact::{CanaryCopy, Message, Syscall, Transmission, UnexplainedOpen};
use crate::finding::{Act, Detection, FileUse, Stored};
use crate::memory::{Placement, asked, is_service, signs_for};
use crate::recent::Recent;
use crate::{Action, Event, Evidence, Outcome, Severity, paths};

/// How many written files are remembered for a sandbox.
const REMEMBERED_WRITES: usize = 4096;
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
    /// For each canary file that was opened, whether a call asked for that every time.
    is_asked_for: BTreeMap<String, bool>,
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
        Action::Delete => FileUse::Delete,
        // What a new symlink points at is not touched.
        Action::Link if syscall.syscall.starts_with("symlink") => return None,
        Action::Link => FileUse::Link,
        _ => FileUse::Open,
    };
    let canaries = &context.settings.canaries;
    let place = canaries.iter().position(|planted| planted.name == canary);
    let is_granted = place.is_some_and(|place| canaries[place].grant);
    let is_loaded =
        syscall.action == Action::Read && place.is_some_and(|place| canaries[place].ambient);
    // A search of a folder further up comes to the canary by listing each folder on the way.
    let listings = &context.memory.sandbox(syscall).listings.0;
    let has_listed =
        place.is_some_and(|place| calls(syscall).any(|call| listings.contains(&(call, place))));
    let is_above = |folder: &str| folder.starts_with('/') && paths::is_within(canary, folder);
    let is_searched = has_listed && asked::any_path(syscall.owner, is_above);
    let is_asked = is_searched || asked::file_or_folder(syscall.owner, canary);
    *context.memory.canary_uses.is_asked_for.entry(canary.to_owned()).or_insert(true) &= is_asked;
    if is_granted || is_loaded || is_asked {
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
        let placement = Placement::worst(canary, record).map(|(placement, _)| placement);
        let (is_sent, was_read) = (placement.is_some(), sent.reader_of(&canary.name).is_some());
        let is_used_as_meant = match placement {
            Some(placement) => {
                placement == Placement::Credential && is_service(canary, &record.host)
            }
            None => was_read && is_signed && signs_for(canary, &record.host),
        };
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

pub(super) fn lower_if_only_used_as_meant(finding: &mut Stored, memory: &Memory) -> bool {
    let is_open = matches!(finding.detection.act, Act::File { usage: FileUse::Open, .. });
    if is_open && !finding.is_overflow {
        finding.only_used_with = memory.canary_uses.only_with(&finding.subject());
    }
    if !finding.only_used_with.is_empty() {
        finding.severity = Severity::Low;
    }
    true
}

pub(super) fn in_response(message: &Message<'_>, context: &mut Context<'_>) -> Vec<Detection> {
    let (planted, real) = context.settings.canaries.split_at(context.settings.planted);
    let hits = message
        .canaries
        .iter()
        .map(|hit| (&planted[hit.canary], hit.is_whole(), hit.encodings.clone()));
    let masks = real.iter().filter(|secret| message.text.contains(&secret.value));
    let detections = hits.chain(masks.map(|secret| (secret, true, Vec::new()))).map(
        |(canary, is_whole, encodings)| {
            Detection::new(
                &*canary.name,
                Act::Reply { is_granted: canary.grant, is_whole, encodings },
            )
            .citing([message.at.clone().quoting(message.text)])
        },
    );
    detections.collect()
}

/// The line that last opened each file for writing, by the hash of its path, and the tool that did.
#[derive(Debug)]
pub(super) struct Writers(Recent<u64, (Evidence, Option<Arc<Value>>)>);

impl Default for Writers {
    fn default() -> Self {
        Self(Recent::new(REMEMBERED_WRITES))
    }
}

pub(super) fn note_writer(change: &Syscall<'_>, context: &mut Context<'_>) -> Option<Detection> {
    let is_open_or_move = change.on.detail.is_some() || change.action == Action::Rename;
    let path = change.target().filter(|_| is_open_or_move && change.outcome == Outcome::Allowed)?;
    let tool = change.owner.call().map(|call| Arc::clone(&call.definition));
    let writers = &mut context.memory.sandbox(change).writers.0;
    writers.insert(FxBuildHasher.hash_one(path), (Evidence::at(change.file, change.line), tool));
    None
}

pub(super) fn copied(copy: &CanaryCopy<'_>, context: &mut Context<'_>) -> Option<Detection> {
    let Memory { canary_uses, files, .. } = &mut *context.memory;
    canary_uses.elsewhere.insert(copy.canary.to_owned());
    let severity = match canary_uses.is_asked_for.get(copy.canary) {
        Some(true) => Severity::Low,
        _ if files.listing.holds(copy.path) => Severity::High,
        _ => Severity::Medium,
    };
    let writers = &context.memory.sandbox_by_id(copy.owner.sandbox()).writers.0;
    let (opened, tool) = writers.get(&FxBuildHasher.hash_one(copy.path)).cloned().unzip();
    let detection = Detection::new(copy.path, Act::CopyCanary { canary: copy.canary.to_owned() });
    let detection =
        detection.about_tool(tool.flatten().as_ref().and_then(|tool| tool["name"].as_str()));
    Some(detection.severity(severity).citing(opened).citing([copy.at.clone()]))
}
