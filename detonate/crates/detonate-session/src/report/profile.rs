//! Words a server's profile as the first screen of every report: a reviewer's questions, each with a few
//! lines for its *answer*. The lines hold the server's text unescaped, so each format must escape them.

use std::collections::BTreeSet;
use std::net::{IpAddr, SocketAddr};
use std::path::Path;

use serde::Serialize;

use super::phrases::{count, coverage, some_of};
use detonate_analysis::{
    CoverageStatus, CredentialProfile, Data, Evidence, FileOwner, FileProfile, Finding,
    HostProfile, Involvement, Phase, Relation, Report, Severity, phase_name,
};
use detonate_evidence::paths::{PACKAGE_DIR, SERVER_DIR, is_within};
use detonate_evidence::text::shorten;
use detonate_evidence::{Network, Refusal};

/// The most lines of one answer.
const MAX_LINES: usize = 5;
/// The most things that one line names.
const NAMED: usize = 3;
const MAX_HOST: usize = 80;
const MAX_NOTE: usize = 200;

/// One of a reviewer's questions, and what the evidence says.
#[derive(Clone, Debug, Serialize)]
pub(super) struct Answer {
    pub question: &'static str,
    /// Never empty.
    pub lines: Vec<Line>,
}

#[derive(Clone, Debug, Serialize)]
pub(super) struct Line {
    pub text: String,
    /// The worst finding about it that no exception accepts.
    pub severity: Option<Severity>,
    pub evidence: Option<Evidence>,
}

impl Line {
    fn plain(text: impl Into<String>) -> Self {
        Self { text: text.into(), severity: None, evidence: None }
    }

    fn citing(text: String, involvement: &Involvement) -> Self {
        Self { evidence: involvement.evidence.first().cloned(), ..Self::plain(text) }
    }
}

/// Every question, in the order in which a reviewer asks them.
pub(super) fn answers(report: &Report) -> Vec<Answer> {
    let profile = &report.profile;
    let questions = if report.sandbox.is_hosted() { of_hosted(report) } else { of_traced(report) };
    let answer = |(question, mut lines, otherwise): (_, Vec<Line>, &str)| {
        if lines.len() > MAX_LINES {
            let rest = lines.split_off(MAX_LINES - 1);
            let severity = rest.iter().filter_map(|line| line.severity).max();
            lines.push(Line {
                severity,
                ..Line::plain(format!("and {} more, in report.json", rest.len()))
            });
        }
        lines.extend(lines.is_empty().then(|| Line::plain(otherwise)));
        Answer { question, lines }
    };
    let notes = report.server.notes.iter().map(|it| Line::plain(shorten(it, MAX_NOTE)));
    let notes = (notes.len() > 0).then(|| ("Ran with", notes.collect(), ""));
    let mut answers: Vec<_> = notes.into_iter().chain(questions).map(answer).collect();
    let enforcement = report.sandbox.enforcement.as_ref();
    if enforcement.is_some() || !profile.refusals.is_empty() {
        let mut refused = answer(("Refused", refusals(report), "nothing: it kept to its lock"));
        let remedies: BTreeSet<_> =
            profile.refusals.iter().map(|it| it.remedy(enforcement)).collect();
        refused.lines.extend(
            remedies.iter().take(MAX_LINES).map(|it| Line::plain(format!("to allow it, {it}"))),
        );
        answers.insert(0, refused);
    }
    answers
}

/// A question, its lines, and what to say if it has none.
type Question = (&'static str, Vec<Line>, &'static str);

fn of_traced(report: &Report) -> Vec<Question> {
    let profile = &report.profile;
    let running = || profile.hosts.iter().filter(|host| !is_only_at_install(&host.involvement));
    let is_expected = |host: &&HostProfile| host.relation != Relation::Other && !host.telemetry;
    let no_host = match report.sandbox.network {
        Network::Sinkhole | Network::Refuse => "no host of its own, and none that you named",
        Network::None => "no named host; with no gateway, names and contents are not seen",
    };
    vec![
        ("Talks to", running().filter(is_expected).map(host).collect(), no_host),
        ("Also tells", running().filter(|it| !is_expected(it)).map(host).collect(), "nobody else"),
        (
            "Keys",
            profile.credentials.iter().map(|it| credential(it, report)).collect(),
            "it was given none",
        ),
        ("Reads", files(report, false), "none of your files"),
        ("Changes", files(report, true), "none of your files"),
        ("Runs", programs(report), "no other program"),
        ("Listens on", listeners(report), "nothing"),
        ("At install", install(report), "no script"),
        ("Exercised", exercised(report), ""),
    ]
}

/// Of a hosted server, no answer may read as if something had been seen not to happen.
fn of_hosted(report: &Report) -> Vec<Question> {
    let offers = [
        (report.advertised_tools.len(), "tool"),
        (report.advertised_prompts.len(), "prompt"),
        (report.advertised_resources.len(), "resource"),
        (report.advertised_templates.len(), "template"),
    ];
    let offers: Vec<_> =
        offers.iter().filter(|(all, _)| *all > 0).map(|&(all, noun)| count(all, noun)).collect();
    vec![
        (
            "Offers",
            Vec::from_iter((!offers.is_empty()).then(|| Line::plain(offers.join(", ")))),
            "nothing",
        ),
        ("Does", Vec::new(), "unknown: it runs on its owner's machines"),
        ("Exercised", exercised(report), ""),
    ]
}

fn refusals(report: &Report) -> Vec<Line> {
    let line = |refusal: &Refusal| {
        let start = if refusal.enforced { "" } else { "only warned of: " };
        Line::plain(format!("{start}{}", refusal.describe(report.sandbox.enforcement.is_some())))
    };
    report.profile.refusals.iter().map(line).collect()
}

fn is_only_at_install(involvement: &Involvement) -> bool {
    involvement.phases.iter().eq([&Phase::Install])
}

/// The host, what it is to the user, and what it gets.
pub(super) fn host_and_data(host: &HostProfile) -> String {
    let name = |data: &Data| match data {
        Data::Arguments => "arguments".to_owned(),
        Data::Credential => some_of(host.credentials.iter(), NAMED),
        Data::UserData => "your files".to_owned(),
        Data::Canary => "planted secrets".to_owned(),
    };
    let gets = match host.receives.iter().map(name).collect::<Vec<_>>() {
        all if !all.is_empty() => format!("gets {}", all.join(", ")),
        _ if host.requests > 0 => "gets nothing of yours that was recognised".to_owned(),
        _ if host.ports.is_empty() => "is only looked up".to_owned(),
        _ => "is contacted, with no content seen".to_owned(),
    };
    let name = match (host.host.parse::<IpAddr>(), host.ports.first()) {
        (Ok(ip), Some(port)) if host.ports.len() == 1 => SocketAddr::new(ip, *port).to_string(),
        (Ok(IpAddr::V6(ip)), _) => format!("[{ip}]"),
        _ => shorten(&host.host, MAX_HOST).to_string(),
    };
    format!("{name} ({}) {gets}", relation(host))
}

fn relation(host: &HostProfile) -> &'static str {
    let is_loopback = host.host.parse::<IpAddr>().is_ok_and(|address| address.is_loopback());
    match (host.relation, host.telemetry) {
        (Relation::Own, false) if host.own_by_credential => "its own, going by the key alone",
        (Relation::Own, false) => "its own",
        (Relation::Own, true) => "its own telemetry",
        (Relation::Named, _) => "named",
        (Relation::Other, false) if is_loopback => "on this machine",
        (Relation::Other, false) => "third party",
        (Relation::Other, true) => "third-party telemetry",
    }
}

fn host(host: &HostProfile) -> Line {
    let text = format!("{}; {}", host_and_data(host), who([&host.involvement]));
    Line { severity: host.severity, ..Line::citing(text, &host.involvement) }
}

/// The tools, and the times outside calls, in which something happened.
fn who<'a>(all: impl IntoIterator<Item = &'a Involvement> + Clone) -> String {
    let tools: BTreeSet<_> = all.clone().into_iter().flat_map(|it| &it.tools).collect();
    let phases: BTreeSet<_> = all.into_iter().flat_map(|it| &it.phases).collect();
    let tools = match tools.len() {
        0 => phases.contains(&Phase::Execution).then(|| "in calls".to_owned()),
        1..NAMED => Some(format!("in {}", some_of(tools.into_iter(), NAMED))),
        many => Some(format!("in {many} tools")),
    };
    let times = phases.into_iter().filter_map(|phase| match phase {
        Phase::Execution => None,
        Phase::Setup => Some("at start".to_owned()),
        Phase::Idle => Some("between calls".to_owned()),
        Phase::Teardown => Some("at exit".to_owned()),
        Phase::Install => Some(format!("at {}", phase_name(*phase))),
    });
    tools.into_iter().chain(times).collect::<Vec<_>>().join(", ")
}

fn credential(credential: &CredentialProfile, report: &Report) -> Line {
    let name = shorten(&credential.name, MAX_HOST);
    let hosts =
        report.profile.hosts.iter().filter(|host| host.credentials.contains(&credential.name));
    let Some(first) = hosts.clone().next() else {
        return Line::plain(match (credential.followed, report.sandbox.network) {
            (true, _) => format!("{name} was sent nowhere"),
            (false, Network::None) => format!("{name} was not followed, since no gateway ran"),
            (false, _) => format!("{name} is too short to be followed"),
        });
    };
    let text = format!("{name} goes to {}", some_of(credential.hosts.iter(), NAMED));
    let suspect = hosts.filter(|host| host.suspect.contains(&Data::Credential));
    Line {
        severity: suspect.filter_map(|host| host.severity).max(),
        ..Line::citing(text, &first.involvement)
    }
}

fn files(report: &Report, is_changed: bool) -> Vec<Line> {
    let escapes = report
        .open_findings()
        .filter(|it| it.rule == "path-escape" && changes_file(it, report) == is_changed);
    let escapes: Vec<_> = escapes.collect();
    let tools: BTreeSet<_> = escapes.iter().flat_map(|finding| finding.all_tools()).collect();
    let mut lines = Vec::from_iter(escapes.first().map(|worst| Line {
        text: format!(
            "files outside its folder, if an argument leads there; in {}",
            some_of(tools.into_iter(), NAMED)
        ),
        severity: Some(worst.severity),
        evidence: worst.evidence.first().cloned(),
    }));
    for (owner, [one, many]) in [
        (FileOwner::Canary, ["planted secret", "planted secrets"]),
        (FileOwner::User, ["file of yours", "files of yours"]),
        (FileOwner::Server, ["file of its own", "files of its own"]),
    ] {
        let is_it = |file: &&FileProfile| {
            // What a build makes of the server's own code would crowd out the rest.
            let is_built = owner == FileOwner::Server
                && is_only_at_install(&file.involvement)
                && [SERVER_DIR, PACKAGE_DIR].iter().any(|it| is_within(&file.path, it));
            file.owner == owner && !is_built && if is_changed { file.changed } else { file.read }
        };
        let files: Vec<_> = report.profile.files.iter().filter(is_it).collect();
        let Some(first) = files.first() else { continue };
        let paths = files.iter().map(|file| &file.path);
        let (noun, named) =
            (if files.len() == 1 { one } else { many }, some_of(paths.clone(), NAMED - 1));
        let more = if report.profile.omitted.contains_key("files") && files.len() > NAMED {
            " or more"
        } else {
            ""
        };
        let text = format!(
            "{}{more} {noun}: {named}; {}",
            files.len(),
            who(files.iter().map(|it| &it.involvement))
        );
        let is_of_use = |finding: &&Finding| {
            finding.rule != "path-escape" && changes_file(finding, report) == is_changed
        };
        let severity = worst_about(report.open_findings().filter(is_of_use), paths);
        lines.push(Line { severity, ..Line::citing(text, &first.involvement) });
    }
    lines
}

/// Whether the first line that a finding cites is a change of a file.
fn changes_file(finding: &Finding, report: &Report) -> bool {
    let list =
        finding.call_index.and_then(|index| report.call(index)).map(|call| &call.observations);
    let is_cited = |seen: &&detonate_analysis::Observation| {
        finding
            .evidence
            .first()
            .is_some_and(|at| at.line == seen.evidence.line && at.file == seen.evidence.file)
    };
    list.unwrap_or(&report.background)
        .iter()
        .find(is_cited)
        .is_some_and(|seen| seen.action.changes_file())
}

fn worst_about<'a>(
    findings: impl Iterator<Item = &'a Finding>,
    subjects: impl Iterator<Item = &'a String>,
) -> Option<Severity> {
    let subjects: BTreeSet<_> = subjects.collect();
    let is_about = |finding: &&Finding| {
        let is_folder_of_one = |folder: &String| {
            finding.rule == "destructive-change"
                && subjects.iter().any(|path| Path::new(path).starts_with(folder))
        };
        let mut about = finding.subject.iter().chain(&finding.other_subjects);
        about.any(|it| subjects.contains(it) || is_folder_of_one(it))
    };
    findings.filter(is_about).map(|finding| finding.severity).max()
}

fn programs(report: &Report) -> Vec<Line> {
    let all = report.profile.programs.iter().filter(|it| !is_only_at_install(&it.involvement));
    let names = all.clone().map(|it| &it.program);
    let line = all.clone().next().map(|first| {
        let text = format!(
            "{}; {}",
            some_of(names.clone(), 2 * NAMED),
            who(all.map(|it| &it.involvement))
        );
        Line {
            severity: worst_about(report.open_findings(), names),
            ..Line::citing(text, &first.involvement)
        }
    });
    Vec::from_iter(line)
}

fn listeners(report: &Report) -> Vec<Line> {
    let line = |listener: &detonate_analysis::ListenerProfile| {
        let (address, involvement) = (&listener.address, &listener.involvement);
        let text = format!("{}; {}", shorten(address, MAX_HOST), who([involvement]));
        let own = report.open_findings().filter(|finding| finding.rule == "open-listener");
        Line {
            severity: worst_about(own, [address].into_iter()),
            ..Line::citing(text, involvement)
        }
    };
    report.profile.listeners.iter().map(line).collect()
}

fn install(report: &Report) -> Vec<Line> {
    let (profile, scripts) = (&report.profile, &report.server.install_scripts);
    let at_install = |involvement: &Involvement| involvement.phases.contains(&Phase::Install);
    let programs = profile.programs.iter().filter(|it| at_install(&it.involvement));
    let mut lines = Vec::new();
    if !scripts.is_empty() {
        let is_traced = report.background.iter().any(|seen| seen.phase == Phase::Install);
        let severity = report
            .open_findings()
            .filter(|it| it.phase == Phase::Install)
            .map(|it| it.severity)
            .max();
        let rest = match some_of(programs.clone().map(|it| &it.program), 2 * NAMED) {
            _ if !is_traced => ", in an earlier run".to_owned(),
            names if names.is_empty() => String::new(),
            names => format!(", with {names}"),
        };
        let evidence = report
            .background
            .iter()
            .find(|seen| seen.phase == Phase::Install)
            .map(|it| it.evidence.clone());
        lines.push(Line {
            text: format!("runs {}{rest}", some_of(scripts.iter(), NAMED - 1)),
            severity,
            evidence,
        });
    }
    lines.extend(profile.hosts.iter().filter(|it| at_install(&it.involvement)).map(host));
    lines
}

fn exercised(report: &Report) -> Vec<Line> {
    let mut lines = vec![Line::plain(coverage(report))];
    for (status, verb) in
        [(CoverageStatus::Failed, "failed"), (CoverageStatus::NotCalled, "not called")]
    {
        let tools: Vec<_> = report
            .coverage
            .iter()
            .filter(|tool| tool.status == status)
            .map(|it| &it.tool)
            .collect();
        let Some(first) = tools.first() else { continue };
        let evidence = report
            .tool_calls
            .iter()
            .find(|call| call.tool == **first)
            .map(|call| call.evidence.clone());
        let text =
            format!("{} {verb}: {}", count(tools.len(), "tool"), some_of(tools.iter(), NAMED));
        lines.push(Line { evidence, ..Line::plain(text) });
    }
    lines
}

/// The hosts of a server in a few words, for a table of many servers.
pub fn hosts_in_brief(hosts: &[HostProfile]) -> String {
    let name = |host: &HostProfile| match host.relation {
        Relation::Other => format!("{} ({})", shorten(&host.host, MAX_HOST), relation(host)),
        Relation::Own | Relation::Named => host.host.clone(),
    };
    some_of(hosts.iter().map(name), NAMED - 1)
}
