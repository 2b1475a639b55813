//! Writes a [`Report`] in each format, for programs and for people. These are a run's *derived
//! files*: they can be made again from its evidence.
//!
//! Much of a report's text comes from the server, so each format escapes it for wherever it will be
//! shown. To add a format, add a file and a row in `FORMATS`.

mod draft;
mod escape;
mod events;
pub mod html;
pub mod json;
pub mod keeper;
pub mod markdown;
mod phrases;
mod profile;
pub mod sarif;
mod terminal;

use std::borrow::Cow;
use std::io::{self, Write};
use std::os::unix::fs::symlink;
use std::path::Path;
use std::sync::atomic::{AtomicBool, Ordering};

pub use self::markdown::{
    escape as escape_markdown, first_screen as markdown_first_screen, summary as markdown_summary,
};
pub use self::profile::hosts_in_brief;
pub use self::terminal::{call_line, summary};
use detonate_analysis::Report;
use detonate_evidence::atomic_file;
use detonate_evidence::error::{Context, Remedy, Result};
use detonate_evidence::{EVENTS, Gap, GapKind, LATEST, RunState};

type Format = fn(&Report, &mut dyn Write) -> io::Result<()>;

const REPORT_JSON: &str = "report.json";
const FORMATS: &[(&str, Format)] = &[
    (EVENTS, events::write),
    (REPORT_JSON, json::write),
    ("report.md", markdown::write),
    ("report.html", html::write),
    ("report.sarif", sarif::write),
];

/// Makes `outer` show the derived files in `folder` again, where a link was removed or replaced.
pub fn relink(outer: &Path, folder: &Path) -> Result<()> {
    let leads_to =
        |link: &Path, target: &Path| link.canonicalize().is_ok_and(|real| real == target);
    for (name, _) in FORMATS.iter().filter(|_| leads_to(&outer.join(LATEST), folder)) {
        let link = outer.join(name);
        if !leads_to(&link, &folder.join(name)) {
            _ = std::fs::remove_file(&link);
            symlink(Path::new(LATEST).join(name), &link)
                .context(format_args!("cannot link {}", link.display()))?;
        }
    }
    Ok(())
}

/// Writes every derived file beside the evidence in `folder`, each atomically and for its owner only.
///
/// A file outlives the moment at which it was true. So the report of a run that goes on is stored with a
/// gap, and is never clean, however the run comes to end.
pub fn write_all(folder: &Path, report: &Report) -> Result<()> {
    write_some(folder, &as_stored(Cow::Borrowed(report)), |_| true, &AtomicBool::new(false))
}

fn as_stored(mut report: Cow<'_, Report>) -> Cow<'_, Report> {
    if report.run.state() == Some(RunState::Running) {
        let detail = "this report was written while the run went on, and may lack its end; \
                      `detonate report` reads all that there is";
        report.to_mut().add_gap(Gap::of(GapKind::Running, detail));
    }
    report
}

/// Writes the files whose name `is_wanted`. It fails as soon as it `is_cancelled`.
fn write_some(
    folder: &Path,
    report: &Report,
    is_wanted: fn(&str) -> bool,
    is_cancelled: &AtomicBool,
) -> Result<()> {
    let write = |&(name, format): &(&str, Format)| {
        let path = folder.join(name);
        atomic_file::replace(&path, |out| format(report, &mut Cancellable { out, is_cancelled }))
            .context(format_args!("cannot write {}", path.display()))
            .remedy("detonate report --out DIR, with a folder that has room and that you can write")
    };
    // Beside a log of strace's, `events.json` is evidence.
    let formats = FORMATS
        .iter()
        .filter(|(name, _)| is_wanted(name) && (*name != EVENTS || report.exchanges.is_some()));
    std::thread::scope(|threads| {
        let writers: Vec<_> = formats.map(|row| threads.spawn(move || write(row))).collect();
        writers.into_iter().try_for_each(|writer| writer.join().expect("no format panics"))
    })
}

struct Cancellable<'a, W> {
    out: W,
    is_cancelled: &'a AtomicBool,
}

impl<W: Write> Write for Cancellable<'_, W> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        match self.is_cancelled.load(Ordering::Relaxed) {
            true => Err(io::Error::other("a later report takes its place")),
            false => self.out.write(bytes),
        }
    }

    fn flush(&mut self) -> io::Result<()> {
        self.out.flush()
    }
}
