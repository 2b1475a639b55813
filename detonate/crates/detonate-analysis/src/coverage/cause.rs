//! Names what a server lacks when most of its tools fail, and what gives it that.

use std::net::SocketAddr;
use std::sync::LazyLock;

use regex::Regex;

use crate::{Action, CoverageStatus, Observation, Outcome, Report};

static NO_BROWSER: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(concat!(
        r"(?i)playwright install|puppeteer browsers install|browsertype\.launch|chromedriver",
        r"|(?:chrom(?:e|ium)|browser)\b.{0,60}\b(?:not (?:be )?(?:found|installed)|doesn't exist)",
        r"|could not find (?:chrom|.{0,20}browser)|failed to launch .{0,20}browser",
    ))
    .expect("the pattern is valid")
});

const CHROMIUM: &str = "it needs a browser: install Debian's Chromium (apt install chromium), use \
    --sandbox native, and if the server still looks elsewhere, give it /usr/bin/chromium with its own option \
    or variable";

/// The port of each database, which no made-up answer satisfies.
const DATABASES: [(u16, &str); 6] = [
    (1433, "SQL Server"),
    (3306, "MySQL"),
    (5432, "PostgreSQL"),
    (6379, "Redis"),
    (7687, "Neo4j"),
    (27017, "MongoDB"),
];

/// What the user can do about the tools that failed.
pub(super) fn remedy(report: &Report) -> String {
    let failed = report.coverage.iter().filter(|tool| tool.status == CoverageStatus::Failed);
    if failed.filter_map(|tool| tool.reason.as_deref()).any(|reason| NO_BROWSER.is_match(reason)) {
        return CHROMIUM.to_owned();
    }
    let services = report.observations().filter_map(missing_service);
    match services.min_by_key(|(_, name)| name.is_none()) {
        Some((address, name)) => format!(
            "it needs {} at {address}: start one that probes may damage, and pass --disposable-host {address}",
            name.unwrap_or("a service")
        ),
        None => "give arguments that work with --call".to_owned(),
    }
}

/// The kind of database whose port `seen` goes to.
pub(super) fn database_at(seen: &Observation) -> Option<&'static str> {
    let port: u16 = seen.address.as_deref()?.rsplit_once(':')?.1.parse().ok()?;
    DATABASES.iter().find(|(known, _)| *known == port).map(|(_, name)| *name)
}

/// The address of a database that `seen` connects to, or of any service that the loopback lacks.
fn missing_service(seen: &Observation) -> Option<(String, Option<&'static str>)> {
    let peer: SocketAddr =
        seen.address.as_deref().filter(|_| seen.action == Action::Connect)?.parse().ok()?;
    let name = database_at(seen);
    let host = match peer.ip().is_loopback() {
        true => (seen.outcome == Outcome::Failed && peer.port() != 0).then_some("localhost")?,
        false => seen.host.as_deref().filter(|_| name.is_some())?,
    };
    Some((format!("{host}:{}", peer.port()), name))
}
