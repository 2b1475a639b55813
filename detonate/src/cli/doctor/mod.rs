//! `detonate doctor`, which checks whether this host can trace, and names a remedy for what fails.
//! A *check* is required or optional, and only a required one that fails changes the exit status.

mod checks;
mod trial;

use anstyle::AnsiColor;
use clap::builder::FalseyValueParser;
use serde::Serialize;

use crate::error::{Context as _, Error, Result, Status};
use crate::privileged::{Broker, drop_to_caller};
use crate::sandbox::Choice;
use crate::text::visible;

const EXAMPLES: &str = "\
Examples:
  sudo detonate doctor                     Check this host
  detonate doctor                          Check that the grant of `detonate setup` works
  sudo detonate doctor --sandbox docker    Fail unless Docker works

Exit status: 0 if this host can trace, else 4.";

#[derive(Debug, clap::Args)]
#[command(after_help = EXAMPLES)]
pub(super) struct Args {
    /// The sandbox that must work
    #[arg(long, value_enum, env = "DETONATE_SANDBOX", default_value_t)]
    sandbox: Choice,
    /// Where a cgroup controller cannot be had, let the container's own limit stand in for the sandbox's
    #[arg(long, env = "DETONATE_INHERIT_LIMITS", value_parser = FalseyValueParser::new())]
    inherit_limits: bool,
    /// Print the checks as JSON
    #[arg(long)]
    json: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
enum Outcome {
    Ok,
    /// Tracing works without it.
    Warning,
    Failed,
    /// It needs something that failed, or that was not chosen.
    Skipped,
}

#[derive(Debug, Serialize)]
struct Check {
    name: &'static str,
    status: Outcome,
    detail: String,
    remedy: Option<String>,
}

impl Check {
    fn required(name: &'static str, result: Result<String>) -> Self {
        match result {
            Ok(detail) => Self { name, status: Outcome::Ok, detail, remedy: None },
            Err(Error { message, details, remedy, .. }) => Self {
                name,
                status: Outcome::Failed,
                detail: [vec![message], details].concat().join("\n"),
                remedy: remedy.or(Some("run this again with -v for the diagnostics".into())),
            },
        }
    }

    fn optional(name: &'static str, result: Result<String>) -> Self {
        let status = if result.is_ok() { Outcome::Ok } else { Outcome::Warning };
        Self { status, ..Self::required(name, result) }
    }

    fn skipped(name: &'static str, why: &str) -> Self {
        Self { name, status: Outcome::Skipped, detail: why.to_owned(), remedy: None }
    }

    fn show(&self) -> String {
        let (word, colour) = match self.status {
            Outcome::Ok => ("ok", AnsiColor::Green),
            Outcome::Warning => ("warning", AnsiColor::Yellow),
            Outcome::Failed => ("failed", AnsiColor::Red),
            Outcome::Skipped => ("skipped", AnsiColor::BrightBlack),
        };
        let remedy = self.remedy.iter().map(|remedy| format!("try: {}", visible(remedy)));
        let lines: Vec<_> =
            self.detail.lines().map(|line| visible(line).into_owned()).chain(remedy).collect();
        let (style, text) = (colour.on_default(), lines.join(&format!("\n{:21}", "")));
        format!("{style}{word:8}{style:#} {:11} {text}\n", self.name)
    }
}

pub(super) fn run(args: Args) -> Result<u8> {
    let broker = Broker::start();
    drop_to_caller()?;
    broker.iter().filter(|_| args.inherit_limits).for_each(Broker::inherit_limits);
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
    let checks = runtime.context("cannot start")?.block_on(checks::all(broker, args.sandbox));
    let ready = checks.iter().all(|check| check.status != Outcome::Failed);
    let text = if args.json {
        format!("{:#}\n", serde_json::json!({ "ready": ready, "checks": checks }))
    } else {
        let verdict =
            if ready { "This host can trace.\n" } else { "This host cannot trace yet.\n" };
        checks.iter().map(Check::show).chain(["\n".into(), verdict.into()]).collect()
    };
    crate::console::try_print(text)?;
    Ok(if ready { Status::Clean } else { Status::CouldNotRun } as u8)
}
