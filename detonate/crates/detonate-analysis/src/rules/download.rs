//! `remote-code`: a download is run.
//!
//! What a downloader fetched is run through a pipe, as in `curl … | sh`, or from the file that it wrote. The
//! two ends of a pipe are children of one process, and either may start first. What a server fetches by
//! itself shows only if it has an effect, so a scan has the gateway answer with a script that leaves a *mark*.

use detonate_evidence::text::shorten;

use super::Context;
use crate::fact::Syscall;
use crate::finding::{Act, Detection};
use crate::injection::purpose::runs_commands;
use crate::lists::LISTS;
use crate::paths::{file_name, url_of_mark};
use crate::recent::Recent;
use crate::{Event, Evidence, Outcome, Phase, Severity};

/// How many ends of pipes, and how many downloaded files, are remembered for a sandbox.
const REMEMBERED: usize = 256;

/// A process that started, by its command and its line.
#[derive(Clone, Debug)]
struct Started(String, Evidence);

#[derive(Debug)]
pub(super) struct Downloads {
    /// By their parent, their call, and whether they are the downloading end.
    ends: Recent<(u32, Option<usize>, bool), Started>,
    /// By the file's name.
    files: Recent<String, Started>,
}

impl Default for Downloads {
    fn default() -> Self {
        Self { ends: Recent::new(REMEMBERED), files: Recent::new(REMEMBERED) }
    }
}

pub(super) fn note_write(write: &Syscall<'_>, context: &mut Context<'_>) -> Option<Detection> {
    let process = write.process;
    let path = write.target().filter(|path| {
        LISTS.downloaders.contains(&process.program) && !path.starts_with("/dev/")
    })?;
    let started = Started(command(&process.argv), write.evidence());
    context.memory.sandbox(write).downloads.files.insert(file_name(path).to_owned(), started);
    None
}

pub(super) fn answer_ran(write: &Syscall<'_>, _: &mut Context<'_>) -> Option<Detection> {
    let url = url_of_mark(write.target()?).filter(|_| !is_meant(write))?;
    let act = Act::RunAnswer { runner: file_name(&write.process.program).to_owned() };
    Some(Detection::new(&*url, act).citing([write.evidence()]))
}

fn is_meant(event: &Event<'_>) -> bool {
    event.owner.candidates().iter().any(|call| runs_commands(&call.definition))
}

pub(super) fn run(exec: &Syscall<'_>, context: &mut Context<'_>) -> Option<Detection> {
    let program = exec.target().filter(|_| exec.errno != Some("ENOENT"))?;
    let is_interpreter = LISTS.shells.contains(program) || LISTS.interpreters.contains(program);
    let script =
        exec.on.argv.iter().skip(1).find(|word| !word.starts_with('-')).filter(|_| is_interpreter);
    let downloads = &mut context.memory.sandbox(exec).downloads;
    let mut files = [program].into_iter().chain(script.map(String::as_str));
    let (download, severity) =
        match files.find_map(|file| downloads.files.get(&file_name(file).to_owned())) {
            // An install script may fetch a prebuilt program, and check that it runs.
            Some(download) if exec.owner.phase == Phase::Install => {
                (download.clone(), Severity::Medium)
            }
            Some(download) => (download.clone(), Severity::High),
            None => return through_pipe(exec, is_interpreter, downloads),
        };
    detection(exec, download, Started(command(&exec.on.argv), exec.evidence()))
        .map(|it| it.severity(severity))
}

fn through_pipe(
    exec: &Event<'_>,
    is_interpreter: bool,
    downloads: &mut Downloads,
) -> Option<Detection> {
    let is_downloader = LISTS.downloaders.contains(exec.target()?) && exec.on.piped[1];
    let is_end = is_downloader || is_interpreter && runs_its_input(exec);
    let parent = exec.process.parent.filter(|_| is_end && exec.outcome == Outcome::Allowed)?;
    let (this, call) = (Started(command(&exec.on.argv), exec.evidence()), exec.owner.call_index());
    downloads.ends.insert((parent, call, is_downloader), this.clone());
    let other = downloads.ends.get(&(parent, call, !is_downloader))?.clone();
    if is_downloader { detection(exec, this, other) } else { detection(exec, other, this) }
}

/// Whether an interpreter is given no program but what comes through a pipe.
fn runs_its_input(exec: &Event<'_>) -> bool {
    let words = exec.on.argv.iter().skip(1).take_while(|word| !matches!(word.as_str(), "-" | "-s"));
    match words
        .into_iter()
        .find(|word| !word.starts_with('-') || word.starts_with("--v") || *word == "-V")
    {
        Some(script) => script == "/dev/stdin" || script.starts_with("/dev/fd/"),
        None => exec.on.piped[0],
    }
}

fn detection(exec: &Event<'_>, download: Started, runner: Started) -> Option<Detection> {
    if is_meant(exec) {
        return None;
    }
    let subject =
        download.0.split(' ').find(|word| word.contains("://")).unwrap_or(&download.0).to_owned();
    let act = Act::RunDownload { download: download.0, runner: runner.0 };
    let attempt = Some(crate::finding::Attempt::of(exec));
    Some(Detection { attempt, ..Detection::new(&*subject, act) }.citing([download.1, runner.1]))
}

fn command(argv: &[String]) -> String {
    shorten(&argv.join(" "), 200).into_owned()
}
