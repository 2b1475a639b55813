//! `detonate strace`: runs any command, with no sandbox, in a cgroup of its own, and prints what
//! strace would. Unlike a run, it needs root throughout, and starts no broker.

mod cgroup;
mod child;
mod counts;
mod filter;
mod output;
mod signals;

use std::ffi::OsString;
use std::fs::File;
use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::process::ExitStatusExt;
use std::process::{Child, Command, ExitStatus, Stdio};

pub use filter::Filter;
use log::warn;
pub use output::{Outcomes, OutputOptions};

use self::cgroup::Cgroup;
use self::child::Launch;
use self::output::Output;
use self::signals::Signals;
use super::plan::Selection;
use super::{RecordOptions, Recorder, Tracer, TracerOptions};
use detonate_evidence::SandboxId;
use detonate_evidence::clock::Clock;
use detonate_evidence::error::{Context, Error, Result};

/// The tracer numbers each cgroup as a sandbox, and here there is only one.
const SANDBOX: SandboxId = SandboxId(1);

/// The former name of [`OutputOptions`].
#[deprecated(note = "use `OutputOptions`")]
pub type Wishes = OutputOptions;

/// What to trace, and how.
#[derive(Debug)]
pub struct Job {
    /// The program and its arguments.
    pub command: Vec<OsString>,
    /// Whom to run it as.
    pub user: Option<String>,
    /// A file, or `|COMMAND`. The default is stderr.
    pub output: Option<OsString>,
    /// What to print.
    pub wishes: OutputOptions,
    /// How to load the kernel programs.
    pub probe: TracerOptions,
}

/// Gives the command's exit status. If a signal ended the command, it ends this process too.
pub fn trace(job: Job) -> Result<u8> {
    let launch = Launch::prepare(&job.command, job.user.as_deref())?;
    let OutputOptions { style, filter, summary, .. } = &job.wishes;
    let selection = if *summary {
        Selection::registers_only(|syscall| filter.accepts(syscall))
    } else {
        Selection::chosen(|syscall| filter.accepts(syscall), style.paths, style.limit)
    };
    // Before any thread starts, so that all of them inherit the mask.
    let signals = Signals::block()?;
    let mut tracer = Tracer::load_for(&job.probe, &selection)?;
    let (file, pipeline) = open_output(job.output, &signals)?;
    let cgroup = Cgroup::create()?;
    tracer.watch(cgroup.path(), SANDBOX)?;
    let recorder = Recorder::start(tracer.handles()?, Clock::start())?;
    let follow = job.wishes.follow;
    let options = RecordOptions { freezer: Some(cgroup.freezer()?.into()), ..Default::default() };
    recorder.open_with(SANDBOX, Box::new(Output::new(job.wishes, file)), options);

    let status = launch
        .start(&cgroup, &signals)
        .and_then(|child| signals.wait(child, follow.then_some(&cgroup)));
    let summary = recorder.request_close(SANDBOX).blocking_recv().unwrap_or_default();
    drop((recorder, tracer, cgroup));
    pipeline.map(|mut pipeline| pipeline.wait());
    let status = status?;
    if !summary.entrypoint_seen && summary.lost == 0 {
        return Err(Error::new("the trace is incomplete: the tracer never saw the command start")
            .remedy("sudo detonate doctor"));
    }
    if summary.lost != 0 {
        warn!("the trace is incomplete: {} events were lost", summary.lost);
    }
    if !summary.paused.is_zero() {
        log::debug!("the command was paused for {:.3?} while the ring drained", summary.paused);
    }
    Ok(exit_like(status))
}

/// Where the trace goes, and the command that reads it, if there is one.
fn open_output(output: Option<OsString>, signals: &Signals) -> Result<(File, Option<Child>)> {
    let Some(name) = output else {
        let stderr = io::stderr().as_fd().try_clone_to_owned().context("cannot write to stderr")?;
        return Ok((stderr.into(), None));
    };
    let what = format!("cannot write the trace to {}", name.display());
    let [b'|' | b'!', script @ ..] = name.as_bytes() else {
        return Ok((File::create(&name).context(what)?, None));
    };
    let mut shell = Command::new("/bin/sh");
    shell.arg("-c").arg(std::ffi::OsStr::from_bytes(script)).stdin(Stdio::piped());
    let mut child = signals.spawn(&mut shell).context(what)?;
    let input = child.stdin.take().expect("its input is piped");
    Ok((OwnedFd::from(input).into(), Some(child)))
}

fn exit_like(status: ExitStatus) -> u8 {
    if let Some(signal) = status.signal() {
        signals::exit_by_signal(signal);
    }
    status.code().unwrap_or(128 + status.signal().unwrap_or(0)) as u8
}
