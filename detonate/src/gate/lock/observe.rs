//! Reduces a run to a lock.
//!
//! A report folds away what looks like a runtime's noise, and a server can choose such looks. So a lock
//! takes the events from before that folding: those that the report lists, and the noise in any place
//! that the server can change or that is the user's. Each becomes an *item*, such as a path or a host,
//! with whatever varies between runs taken out.

use std::cell::LazyCell;
use std::collections::{BTreeMap, HashSet};
use std::net::IpAddr;

use super::behaviour::Sighting;
use super::{Behaviour, FORMAT, Host, Kind, Lock, Part, Tool, content, definition};
use crate::analysis::normalise::{Normaliser, is_stock};
use crate::analysis::paths::{HOME, file_name, is_within};
use crate::analysis::{
    Action, Call, CoverageStatus, Evidence, Folded, Observation, Outcome, Phase, Relation, Report,
    Severity,
};
use crate::enforce::argument_pattern;
use crate::evidence::traffic::{RESOLVER, domain_of};
use crate::evidence::{Canary, Command, Intent, Pass, Shape, internal_decoy};

/// The names of the first release's canary files.
const FIRST_CANARIES: [&str; 4] = ["api-key", "id_ed25519", "credentials", "hosts.yml"];

pub(super) fn lock(report: &Report, canaries: &[Canary]) -> Lock {
    let (names, is_scan) =
        (Normaliser::new(report, canaries), report.run.command() == Some(Command::Scan));
    let handshake =
        report.handshake.as_ref().map(|handshake| handshake.value()).unwrap_or_default();
    let packages = report.server.packages.iter().map(|package| {
        (format!("{} {}", package.name, package.version), package.hash.clone().unwrap_or_default())
    });
    let mut lock = Lock {
        format: FORMAT.to_owned(),
        source: report.server.source.clone(),
        hosts: hosts(report, &names),
        content: content::of(report, &names),
        instructions: handshake["instructions"].as_str().map(|text| names.text(text)),
        server: BTreeMap::new(),
        tools: BTreeMap::new(),
        packages: packages.collect(),
        gaps: gaps(report),
    };
    for tool in &report.advertised_tools {
        let declared = definition::flatten(tool, &|text| names.text(text));
        let name = tool["name"].as_str().unwrap_or_default();
        let known = &mut lock.tool(name).declared;
        // A second tool of the same name must not hide behind the first, nor the first behind it.
        let prefix = if known.is_empty() { String::new() } else { format!("[{}].", known.len()) };
        known.extend(declared.into_iter().map(|(path, leaf)| (format!("{prefix}{path}"), leaf)));
    }
    for coverage in &report.coverage {
        lock.tool(&coverage.tool).coverage = coverage.status;
    }

    let ran = report.observations().filter(|seen| seen.outcome == Outcome::Allowed);
    let found = ran.filter(|seen| seen.action == Action::Exec).filter_map(program_name).collect();
    let mounts = report.sandbox.mounts().map(|mount| mount.guest).collect();
    let itemiser = Itemiser { names, found, mounts };
    // An extra pass depends on the machine and on timing, and the internal decoy is not the server's to reach.
    let conditions = report.conditions_by_process();
    let is_usual = |seen: &&Observation| !is_scan || !conditions.contains_key(&seen.pid);
    let calls = report.calls().filter(|call| {
        let aims_at_decoy = call.is_probe() && internal_decoy::is_named_in(call.arguments.text());
        !report.is_extra_pass(call.sandbox()) && !aims_at_decoy
    });
    let of_calls = calls.map(|call| {
        let tool = (call.method == "tools/call").then_some(call.tool.as_str());
        let is_new =
            |it: Intent| matches!(it.pass, Pass::Replay | Pass::Count) || it.shape != Shape::Empty;
        let is_new_call = call.is_probe()
            || call.intent.is_some_and(is_new)
            || call.tool.starts_with(content::APP);
        (&call.observations, &call.folded, tool, Part::Resources, is_new_call)
    });
    let browsers = report.browser_pids();
    let background = (&report.background, &report.background_folded, None, Part::Idle, false);
    for (listed, folded, tool, otherwise, is_new_call) in of_calls.chain([background]) {
        let listed = listed.iter().filter(is_usual);
        let listed =
            listed.map(|seen| (seen, is_new_call || follows_from_new_bait(seen, canaries)));
        for (seen, is_newly_recorded) in
            listed.chain(folded.for_lock.iter().filter(is_usual).map(|seen| (seen, true)))
        {
            // A browser calls its vendor whichever tool is in flight, and the profile leaves that out.
            let is_habit = browsers.contains(&seen.pid) && seen.may_be_browsers_habit();
            let (tool, otherwise) = if is_habit { (None, Part::Idle) } else { (tool, otherwise) };
            itemiser.items(seen, |kind, item, worked| {
                if is_habit && kind == Kind::Hosts {
                    lock.hosts.entry(item.clone()).or_insert_with(|| Host::new(Relation::Other));
                }
                let is_newly_recorded = is_newly_recorded || is_habit;
                let sighting = Sighting { at: Some(seen.evidence.clone()), is_newly_recorded };
                lock.behaviour(seen.phase, tool, otherwise).add(kind, item, worked, sighting);
            });
        }
    }
    for call in report.tool_calls.iter().filter(|call| !report.is_extra_pass(call.sandbox())) {
        for (pattern, at) in chosen_hosts(call) {
            let sighting = Sighting { at: Some(at.clone()), is_newly_recorded: true };
            lock.tool(&call.tool).observed.add(Kind::Hosts, pattern, true, sighting);
        }
    }
    // Which call a lesser contact is charged to depends on timing, and `hosts` has the contact itself.
    let least =
        |rule: &str| if rule.ends_with("-network") { Severity::High } else { Severity::Medium };
    for finding in report.findings.iter().filter(|finding| finding.severity >= least(&finding.rule))
    {
        let tools = finding.all_tools().filter(|tool| lock.tools.contains_key(*tool)).map(Some);
        let tools: Vec<_> = tools.collect();
        for tool in if tools.is_empty() { vec![None] } else { tools } {
            let (at, is_newly_recorded) =
                (finding.evidence.first().cloned(), finding.severity < Severity::High);
            let behaviour = lock.behaviour(finding.phase, tool, Part::Idle);
            behaviour.add(
                Kind::Findings,
                finding.rule.clone(),
                true,
                Sighting { at, is_newly_recorded },
            );
        }
    }
    lock
}

/// The pattern of each host that an ordinary `call` chose by its arguments, and that got a request.
fn chosen_hosts(call: &Call) -> impl Iterator<Item = (String, &Evidence)> {
    let arguments = LazyCell::new(|| call.arguments.value());
    let all = call.observations.iter().chain(&call.folded.for_lock);
    let requests = all.filter(|seen| seen.action == Action::Request && !call.is_probe());
    requests.filter_map(move |seen| {
        Some((argument_pattern(&arguments, seen.host.as_deref()?, None)?, &seen.evidence))
    })
}

fn hosts(report: &Report, names: &Normaliser<'_>) -> BTreeMap<String, Host> {
    let mut hosts = BTreeMap::<_, Host>::new();
    for found in &report.profile.hosts {
        let new = || Host::new(found.relation);
        let host = hosts.entry(names.host(&found.host)).or_insert_with(new);
        host.receives.extend(&found.receives);
        host.credentials.extend(found.credentials.iter().cloned());
        host.replaceable.extend(found.replaceable.iter().cloned());
    }
    hosts
}

/// Whether `seen` may only be there because of a canary that the first release did not plant, which a
/// library finds and follows, or because of a loopback port that it did not answer.
fn follows_from_new_bait(seen: &Observation, canaries: &[Canary]) -> bool {
    let subject = seen.subject().unwrap_or_default();
    let mut later =
        canaries.iter().filter(|canary| !FIRST_CANARIES.contains(&file_name(&canary.name)));
    match &seen.wire {
        None if seen.action.is_file() => {
            is_within(subject, HOME)
                && subject != HOME
                && later.any(|canary| is_within(&canary.name, subject))
        }
        Some(_) if subject.parse::<IpAddr>().is_ok_and(|address| address.is_loopback()) => true,
        _ => later.any(|it| {
            it.ambient && it.services.iter().any(|service| service == domain_of(subject))
        }),
    }
}

impl Lock {
    pub(super) fn tool(&mut self, name: &str) -> &mut Tool {
        self.tools.entry(name.to_owned()).or_insert_with(|| Tool {
            coverage: CoverageStatus::NotCalled,
            declared: Default::default(),
            observed: Default::default(),
        })
    }

    /// Where an action belongs. A fresh sandbox's set-up is the server's doing, not its one tool's.
    pub(super) fn behaviour(
        &mut self,
        phase: Phase,
        tool: Option<&str>,
        otherwise: Part,
    ) -> &mut Behaviour {
        let part = match (phase, tool) {
            (Phase::Install, _) => Part::Install,
            (Phase::Setup, _) => Part::Startup,
            (Phase::Teardown, _) => Part::Idle,
            (_, Some(tool)) => return &mut self.tool(tool).observed,
            (_, None) => otherwise,
        };
        self.server.entry(part).or_default()
    }
}

fn gaps(report: &Report) -> Vec<String> {
    let mut gaps: Vec<String> = report.capture.gaps.iter().map(|gap| gap.detail.clone()).collect();
    let folded = report.calls().map(|call| &call.folded).chain([&report.background_folded]);
    let missed = |folded: &Folded| {
        let unlisted = folded.unlisted.iter().filter(|(action, _)| **action != Action::Probe);
        folded.dropped_for_lock + unlisted.map(|(_, count)| count).sum::<u64>()
    };
    let unlisted: u64 = folded.map(missed).sum();
    if unlisted > 0 {
        gaps.push(format!("{unlisted} events came after the limit on listed observations; a scan with --no-probes makes fewer calls"));
    }
    gaps
}

/// Turns observations into a lock's items.
struct Itemiser<'a> {
    names: Normaliser<'a>,
    /// The names of the programs that did start.
    found: HashSet<&'a str>,
    /// Where the user's own folders are in the sandbox.
    mounts: Vec<&'a str>,
}

impl Itemiser<'_> {
    /// Gives `add` each item that `seen` amounts to, and whether it took effect.
    fn items(&self, seen: &Observation, mut add: impl FnMut(Kind, String, bool)) {
        let Self { names, found, .. } = self;
        let worked = seen.outcome == Outcome::Allowed;
        if seen.action == Action::System {
            return add(Kind::Syscalls, seen.syscall.to_string(), worked);
        }
        for recipient in seen.wire.iter().flat_map(|wire| &wire.recipients) {
            add(Kind::Recipients, names.recipient(recipient), true);
        }
        let Some(subject) = seen.subject() else { return };
        if self.is_the_sandboxes(seen.action, subject) {
            return;
        }
        let is_missing = seen.errno.as_deref() == Some("ENOENT");
        match seen.action {
            Action::Read | Action::List => add(Kind::Reads, names.path(subject), worked),
            // Looking along PATH for a program that is then found says nothing.
            Action::Exec
                if is_missing && program_name(seen).is_some_and(|it| found.contains(it)) => {}
            Action::Exec => add(Kind::Programs, names.program(subject), worked),
            Action::Listen => add(Kind::Listens, names.host(subject), worked),
            // Whether a host answers is up to the sandbox's network, so asking for it is what counts.
            Action::Connect | Action::Send | Action::Lookup | Action::Request => {
                add(Kind::Hosts, names.host(subject), true);
                // A host that was approved for telemetry was not approved for the user's data.
                if seen.wire.as_ref().is_some_and(|wire| !wire.arguments.is_empty()) {
                    add(Kind::Forwards, names.host(subject), true);
                }
            }
            action if action.changes_file() => {
                add(Kind::Writes, names.path(subject), worked);
                if let Some(source) = &seen.source {
                    let kind = if action == Action::Rename { Kind::Writes } else { Kind::Reads };
                    add(kind, names.path(source), worked);
                }
            }
            _ => {}
        }
    }

    /// Whether it follows from the machine, its interpreter or the gateway, and not from the server.
    /// A lock that is written on a laptop has to hold on a CI runner.
    fn is_the_sandboxes(&self, action: Action, subject: &str) -> bool {
        let is_mounted = || self.mounts.iter().any(|mount| is_within(subject, mount));
        match action {
            Action::Read | Action::List => is_stock(subject) && !is_mounted(),
            _ => subject.parse() == Ok(RESOLVER),
        }
    }
}

fn program_name(seen: &Observation) -> Option<&str> {
    seen.path.as_deref().map(file_name)
}
