//! Merges the findings of one cause, so that a report has one for each thing that a reviewer must decide.
//!
//! The worst and earliest is the *lead*, whose sentence stands for all. Findings about one host are merged
//! across calls and tools in any run. A scan makes many like calls and tries each flaw in many spellings,
//! so its other findings are merged across calls too. In other runs each call keeps its own.

use std::cmp::Reverse;

use detonate_evidence::traffic::domain_of;
use rustc_hash::FxHashMap;
use serde_json::Value;

use crate::finding::{self, Act, Route, Stored, extend_distinct};
use crate::rules::Cause;
use crate::{Finding, Outcome, Phase, Severity};

/// The most calls and other subjects that a finding names.
const MAX_CALLS: usize = 100;
const MAX_SUBJECTS: usize = 100;

/// Equal for the findings of one cause.
#[derive(Clone, Default, PartialEq, Eq, Hash)]
struct Key {
    rule: &'static str,
    severity: Option<Severity>,
    accepted: Option<String>,
    subject: Option<String>,
    culprit: Culprit,
    /// The kind of a file, or the route of a path.
    kind: Option<&'static str>,
    route: Option<Route>,
}

#[derive(Clone, Default, PartialEq, Eq, Hash)]
enum Culprit {
    #[default]
    Any,
    Server(Phase, bool),
    Tool(String),
    Call(usize),
}

impl Key {
    fn of(finding: &Stored, is_scan: bool) -> Self {
        let (act, accepted) = (&finding.detection.act, finding.accepted.clone());
        let of_rule = Self {
            rule: finding.entry.rule.id,
            severity: Some(finding.severity),
            accepted,
            ..Self::default()
        };
        let is_high = finding.severity >= Severity::High;
        let culprit = match (tool(finding), finding.call_index()) {
            (_, Some(index)) if !is_scan => Culprit::Call(index),
            _ if is_scan && !is_high => Culprit::Any,
            (Some(tool), _) => Culprit::Tool(tool.to_owned()),
            (None, _) => Culprit::Server(finding.phase, finding.candidates.is_empty()),
        };
        let host = finding.host_name().filter(|_| !finding.is_overflow);
        match (finding.entry.cause, act) {
            (Cause::Host, Act::Contact(_)) if host.is_some() => Self {
                rule: "",
                severity: None,
                subject: host.map(|it| domain_of(&it).to_owned()),
                ..of_rule
            },
            (Cause::Host, _) => Self { subject: host.map(|_| finding.subject()), ..of_rule },
            (Cause::Subject, _) => Self { culprit, subject: Some(finding.subject()), ..of_rule },
            (Cause::Tool, Act::EscapeFolder { route, .. }) => {
                Self { culprit, route: is_high.then_some(*route), ..of_rule }
            }
            (Cause::Tool, Act::File { kind, .. }) => Self { culprit, kind: *kind, ..of_rule },
            // Each passage has to be read.
            (Cause::Tool, Act::Poison(poison)) if poison.is_listed && is_high => {
                Self { culprit, subject: Some(finding.subject()), ..of_rule }
            }
            (Cause::Tool, _) => Self { culprit, ..of_rule },
        }
    }
}

fn tool(finding: &Stored) -> Option<&str> {
    finding.detection.tool.as_deref().filter(|_| finding.reassigned.is_none())
}

/// A lead, and what it has taken over from the others.
struct Merged {
    lead: Stored,
    tools: Vec<String>,
    calls: Vec<Value>,
    subjects: Vec<String>,
}

impl Merged {
    fn new(lead: Stored) -> Self {
        Self { lead, tools: Vec::new(), calls: Vec::new(), subjects: Vec::new() }
    }

    fn absorb(&mut self, other: Stored) {
        // One request is a look-up, a connect and several sends too.
        let is_same_act = match (&self.lead.detection.act, &other.detection.act) {
            (Act::Contact(lead), Act::Contact(other)) => lead.way == other.way,
            _ => true,
        };
        self.lead.count += if is_same_act { other.count } else { 0 };
        let is_same_subject = self.lead.detection.subject == other.detection.subject
            || other.host_name().is_some_and(|host| Some(host) == self.lead.host_name());
        if !is_same_subject && !other.is_overflow {
            let subject = other.host_name().unwrap_or_else(|| other.subject());
            extend_distinct(&mut self.subjects, [subject], MAX_SUBJECTS);
        }
        // A lesser finding of the same host does not make its tool answerable for the lead's.
        if other.severity == self.lead.severity {
            for one in [&self.lead, &other] {
                let call = one.call.as_ref().filter(|_| one.reassigned.is_none());
                extend_distinct(&mut self.tools, tool(one).map(str::to_owned), usize::MAX);
                extend_distinct(&mut self.calls, call.map(|(_, id)| id.clone()), MAX_CALLS);
            }
        }
        if is_same_subject {
            self.lead.take_names(other.detection.act);
        }
    }

    fn into_finding(self) -> Finding {
        let Self { lead, mut tools, mut calls, subjects } = self;
        let finding = lead.into_finding();
        if tools.iter().eq(&finding.tool) {
            tools.clear();
        }
        if calls.iter().eq(&finding.request_id) {
            calls.clear();
        }
        Finding { tools, request_ids: calls, other_subjects: subjects, ..finding }
    }
}

pub(super) fn merge(mut findings: Vec<Stored>, is_scan: bool) -> Vec<Finding> {
    findings.sort_by_cached_key(|it| {
        let line = it.detection.evidence.first().map(|at| (at.file.clone(), at.line));
        let is_refused = it.outcome().is_some_and(|outcome| outcome != Outcome::Allowed);
        let telling = (
            Reverse(it.severity),
            it.reassigned.is_some(),
            it.is_overflow,
            Reverse(it.detection.act.weight()),
        );
        (telling, is_refused, it.call_index().unwrap_or(usize::MAX), line, it.subject())
    });
    let (mut merged, mut places) = (Vec::<Merged>::new(), FxHashMap::<Key, usize>::default());
    for finding in findings {
        let key = Key::of(&finding, is_scan);
        // A tool that opens a path that is named directly has no guard, so a later route adds nothing.
        let direct = key.route.map(|_| Key { route: Some(Route::Direct), ..key.clone() });
        match places.get(&key).or(direct.and_then(|direct| places.get(&direct))) {
            Some(&place) => merged[place].absorb(finding),
            None => {
                places.insert(key, merged.len());
                merged.push(Merged::new(finding));
            }
        }
    }
    finding::in_order(merged.into_iter().map(Merged::into_finding).collect())
}
