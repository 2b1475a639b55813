//! `detonate approve`: adds what a proxy refused to the lock that it enforced.

use std::path::PathBuf;

use crate::analysis::{self, Report, Severity};
use crate::error::{Error, Result, Status};
use crate::evidence::{Refusal, RefusalKind};
use crate::gate::diff::Diff;
use crate::gate::lock::Lock;
use crate::text::visible;

const EXAMPLES: &str = "\
Examples:
  detonate approve ~/.local/state/detonate/notes --dry-run      Show what would be added
  detonate approve ~/.local/state/detonate/notes cdn.example    Approve one host
  detonate approve ~/.local/state/detonate/notes                Approve all that was refused

The proxy reads its lock when it starts, so restart the server afterwards.";

#[derive(Debug, clap::Args)]
#[command(after_help = EXAMPLES)]
pub(super) struct Args {
    /// The evidence folder of a proxy that ran with --enforce
    evidence: PathBuf,
    /// The hosts, programs, files or tools to approve [default: all, but a host that has a high finding]
    #[arg(value_name = "SUBJECT")]
    subjects: Vec<String>,
    /// The lock to change [default: the one that was enforced]
    #[arg(long, value_name = "FILE")]
    lock: Option<PathBuf>,
    /// Say what would change, and write nothing
    #[arg(long)]
    dry_run: bool,
}

pub(super) fn run(Args { evidence, subjects, lock, dry_run }: Args) -> Result<u8> {
    crate::privileged::drop_to_caller()?;
    let report = analysis::analyze(&evidence)?;
    let Some(enforcement) = &report.sandbox.enforcement else {
        return Err(Error::usage(format!("the run in {} enforced no lock", evidence.display()))
            .remedy("the evidence of `detonate proxy --enforce LOCK`; with no lock, --allow-host HOST allows a host"));
    };
    let refusals = &report.profile.refusals;
    if let Some(unknown) =
        subjects.iter().find(|subject| refusals.iter().all(|it| it.subject != **subject))
    {
        return Err(Error::usage(format!("`{unknown}` was not refused in this run"))
            .remedy("--dry-run with no SUBJECT, which lists what was"));
    }
    let path = lock.unwrap_or_else(|| enforcement.lock.clone().into());
    let (before, run) = (Lock::read(&path)?, Lock::of(&report, &evidence));
    let (mut after, mut status, mut lines) = (before.clone(), Status::Clean, String::new());
    let mut chosen: Vec<_> = refusals
        .iter()
        .filter(|it| subjects.is_empty() || subjects.contains(&it.subject))
        .collect();
    // A new tool comes before what it did.
    chosen.sort_by_key(|it| it.kind != RefusalKind::NewTool);
    for refusal in chosen {
        let what = refusal.describe(true);
        let line = if subjects.is_empty() && is_suspect(refusal, &report) {
            status = Status::Findings;
            format!("left out: {what}; it has a high finding, so name it to approve it")
        } else if after.approve(refusal, &run) {
            format!("{}: {what}", if dry_run { "would approve" } else { "approved" })
        } else {
            format!(
                "left out: {what}; approve its tool first, or scan the server again with --write-lock"
            )
        };
        lines += &format!("{}\n", visible(&line));
    }
    if after == before {
        lines += &format!("{} is unchanged\n", path.display());
    } else {
        lines += &format!("\n{}", Diff::between(&before, &after));
        if !dry_run {
            after.write(&path)?;
        }
    }
    crate::console::try_print(lines)?;
    Ok(status as u8)
}

fn is_suspect(refusal: &Refusal, report: &Report) -> bool {
    let host = report
        .profile
        .hosts
        .iter()
        .find(|it| refusal.kind == RefusalKind::Host && it.host == refusal.subject);
    host.is_some_and(|host| host.severity >= Some(Severity::High))
}
