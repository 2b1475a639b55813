//! The bare tracer: runs any command in a cgroup of its own, and prints what strace would.

mod cgroup;
mod child;
mod counts;
mod filter;
mod output;

use std::ffi::OsString;
use std::fs::File;
use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::process::ExitStatusExt;
use std::process::{Child, Command, ExitStatus, Stdio};

pub use filter::Filter;
use log::warn;
pub use output::{Outcomes, Wishes};

use self::cgroup::Cgroup;
use self::child::{Launch, Signals};
use self::output::Output;
use super::plan::Selection;
use super::{Probe, ProbeOptions, Recorder, ScopeOptions};
use detonate_evidence::clock::Clock;
use detonate_evidence::error::{Context, Error, Result};

const SCOPE: u32 = 1;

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
    pub wishes: Wishes,
    /// How to load the probe.
    pub probe: ProbeOptions,
}

/// Gives the command's exit status. If a signal ended the command, it ends this process too.
pub fn trace(job: Job) -> Result<u8> {
    let launch = Launch::prepare(&job.command, job.user.as_deref())?;
    let Wishes { style, filter, summary, .. } = &job.wishes;
    let selection = if *summary {
        Selection::bare(|syscall| filter.accepts(syscall))
    } else {
        Selection::chosen(|syscall| filter.accepts(syscall), style.paths, style.limit)
    };
    // Before any thread starts, so that all of them inherit the mask.
    let signals = Signals::block()?;
    let mut probe = Probe::load_for(&job.probe, &selection)?;
    let (file, pipeline) = open(job.output, &signals)?;
    let cgroup = Cgroup::create()?;
    probe.watch(cgroup.path(), SCOPE)?;
    let recorder = Recorder::start(probe.handles()?, Clock::start())?;
    let follow = job.wishes.follow;
    let options = ScopeOptions { freezer: Some(cgroup.freezer()?.into()), ..Default::default() };
    recorder.open_with(SCOPE, Box::new(Output::new(job.wishes, file)), options);

    let status = launch
        .start(&cgroup, &signals)
        .and_then(|child| signals.wait(child, follow.then_some(&cgroup)));
    let summary = recorder.order_close(SCOPE).blocking_recv().unwrap_or_default();
    drop((recorder, probe, cgroup));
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
    Ok(pass_on(status))
}

/// Where the trace goes, and the command that reads it, if there is one.
fn open(output: Option<OsString>, signals: &Signals) -> Result<(File, Option<Child>)> {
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

fn pass_on(status: ExitStatus) -> u8 {
    if let Some(signal) = status.signal() {
        child::die_of(signal);
    }
    status.code().unwrap_or(128 + status.signal().unwrap_or(0)) as u8
}
