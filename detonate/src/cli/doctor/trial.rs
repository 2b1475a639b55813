//! Runs a small program, such as `true` or `cat`, in a real sandbox. The doctor tries each feature
//! in this way, instead of guessing from the host's configuration.

use std::fs::File;
use std::io::Read as _;
use std::time::Duration;

use crate::error::{Context as _, Error, Result};
use crate::evidence::{Budget, Log, SandboxId};
use crate::privileged::{Broker, Sandbox};
use crate::sandbox::{PlantedFile, Prepared, Spec};
use crate::tracer::{RecordOptions, Recorder};

const TIMEOUT: Duration = Duration::from_secs(60);
/// The sandboxes run one after another, so they can share a number.
const SANDBOX: SandboxId = SandboxId(1);
const MAX_TRACE_BYTES: u64 = 1 << 20;
const TEST_FILE: &str = "/tmp/doctor";

/// What `command` prints, untraced.
pub(super) async fn output(
    broker: &Broker,
    prepared: &Prepared,
    command: &[&str],
    spec: Spec,
) -> Result<String> {
    let spec = Spec { command: words(command), untraced: true, ..spec };
    run_to_end(&broker.create(prepared, SANDBOX, &spec).await?).await
}

/// Opens a file under the tracer, and finds that in the trace.
pub(super) async fn traced_open(
    broker: &Broker,
    prepared: &Prepared,
    recorder: &Recorder,
) -> Result<String> {
    let files = vec![PlantedFile::new(TEST_FILE, "seen")];
    let spec = Spec { command: words(&["cat", TEST_FILE]), files, ..Spec::default() };
    let sandbox = broker.create(prepared, SANDBOX, &spec).await?;
    let trace = tempfile::NamedTempFile::new().context("cannot make a temporary file")?;
    let file = trace.reopen().context("cannot make a temporary file")?;
    recorder.open(
        SANDBOX,
        Log::new("trace", file, Budget::new(MAX_TRACE_BYTES)),
        RecordOptions::default(),
    );
    run_to_end(&sandbox).await?;
    let summary = recorder.close(SANDBOX).await;
    let text = std::fs::read_to_string(&trace).context("cannot read the trace")?;
    let open = text.lines().find_map(|line| {
        let syscall = &line[line.find(" open")? + 1..];
        syscall
            .contains(TEST_FILE)
            .then(|| syscall.rsplit_once(" <").map_or(syscall, |(syscall, _)| syscall))
    });
    match open {
        Some(open) if summary.entrypoint_seen => Ok(open.to_owned()),
        _ => Err(Error::new("the tracer did not see a test file being opened")
            .remedy("run detonate on the Linux host itself, with the host's cgroups in view")),
    }
}

fn words(command: &[&str]) -> Vec<String> {
    command.iter().map(|&word| word.to_owned()).collect()
}

async fn run_to_end(sandbox: &Sandbox) -> Result<String> {
    let name = sandbox.command.join(" ");
    sandbox.control.release().await?;
    let ended = tokio::time::timeout(TIMEOUT, sandbox.control.drained()).await;
    ended.context(format!("`{name}` hangs in the sandbox"))?;
    let read = |pipe: &std::os::fd::OwnedFd| {
        let mut text = String::new();
        _ = pipe.try_clone().and_then(|pipe| File::from(pipe).read_to_string(&mut text));
        text.trim().to_owned()
    };
    match sandbox.control.wait().await? {
        exit if exit.success() => Ok(read(&sandbox.stdout)),
        exit => {
            Err(Error::new(format!("`{name}` {exit} in the sandbox")).detail(read(&sandbox.stderr)))
        }
    }
}
