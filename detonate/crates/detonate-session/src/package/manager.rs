//! What npm and pip have in common: the [`Manager`] trait, and running one on the host under a
//! limit on the size of what it unpacks.

use std::fs::File;
use std::io::{Read as _, Seek as _};
use std::os::unix::process::CommandExt as _;
use std::path::Path;
use std::process::{Command, Output, Stdio};
use std::time::{Duration, Instant};

use rustix::process::{Signal, set_parent_process_death_signal};

use super::fetched::Fetched;
use detonate_evidence::error::{Context, Error, Result};

/// How often a package manager is checked for having exited.
const POLL: Duration = Duration::from_millis(10);
/// The least pause between two measurements of its folder.
const SIZE_CHECK_PAUSE: Duration = Duration::from_millis(100);
/// The pause grows by this many times what a measurement took, so a large tree is not walked nonstop.
const SIZE_CHECK_BACKOFF: u32 = 10;
/// How many lines of its stderr an error quotes, and how many characters of each.
const QUOTED_LINES: usize = 8;
const QUOTED_WIDTH: usize = 240;
/// The most of a `#!` line that the kernel reads: `BINPRM_BUF_SIZE`.
const MAX_SHEBANG: u64 = 256;

/// The version that a requirement gives in the sandbox.
pub(super) struct Resolved {
    /// As it follows a name: `@1.2.3` or `==1.2.3`.
    pub versions: String,
    /// Why a newer release that fits the requirement was not taken.
    pub passed_over: Option<String>,
}

/// A package manager, kept from running any package's code.
pub(super) trait Manager {
    /// The version that `requirement` would give now.
    fn resolve(&self, requirement: &super::Requirement, scratch: &Path) -> Result<Resolved>;

    /// Fetches into the empty folder `tree`. A dependency that has names and versions among `pins` gets one of those.
    fn fetch(
        &self,
        main: &super::Requirement,
        with: &[String],
        pins: &[(&str, &str)],
        tree: &Path,
    ) -> Result<Fetched>;
}

/// Runs a package manager, and stops it if `folder` grows past `max_bytes`: a small archive can
/// unpack to any size. It gets none of our stdio, which may be an MCP client's.
pub(super) fn run(command: &mut Command, folder: &Path, max_bytes: u64) -> Result<Output> {
    let what = format!("cannot run {}", command.get_program().display());
    let [mut stdout, mut stderr] =
        [tempfile::tempfile().context(&what)?, tempfile::tempfile().context(&what)?];
    command.stdin(Stdio::null());
    command.stdout(stdout.try_clone().context(&what)?).stderr(stderr.try_clone().context(&what)?);
    // SAFETY: between fork and exec the closure makes one syscall, and takes no lock and no memory.
    unsafe { command.pre_exec(|| Ok(set_parent_process_death_signal(Some(Signal::KILL))?)) };
    let mut child = command.spawn().context(&what)?;
    let mut next_size_check = Instant::now();
    let status = loop {
        let status = child.try_wait().context(&what)?;
        if status.is_some() || Instant::now() >= next_size_check {
            let started = Instant::now();
            if super::tree::size(folder) > max_bytes {
                _ = child.kill().and_then(|()| child.wait());
                let limit = bytesize::ByteSize(max_bytes);
                return Err(Error::new(format!("the package unpacks to more than {limit}"))
                    .remedy("a higher --max-disk, if you expect it to be so large"));
            }
            next_size_check =
                Instant::now() + SIZE_CHECK_PAUSE + started.elapsed() * SIZE_CHECK_BACKOFF;
        }
        match status {
            Some(status) => break status,
            None => std::thread::sleep(POLL),
        }
    };
    let read = |file: &mut File| {
        let mut bytes = Vec::new();
        file.rewind().and_then(|()| file.read_to_end(&mut bytes)).map(|_| bytes).context(&what)
    };
    let output = Output { status, stdout: read(&mut stdout)?, stderr: read(&mut stderr)? };
    log::debug!("{}", String::from_utf8_lossy(&output.stderr));
    Ok(output)
}

/// An error that quotes the end of a package manager's stderr.
pub(super) fn failure(what: String, stderr: &str) -> Error {
    let lines: Vec<&str> = stderr
        .lines()
        .filter(|line| !line.trim().is_empty() && !line.starts_with("npm warn"))
        .filter(|line| !line.contains("A complete log") && line.trim() != "npm error 404")
        .collect();
    let tail = &lines[lines.len().saturating_sub(QUOTED_LINES)..];
    tail.iter().fold(Error::new(what), |error, line| {
        error.detail(detonate_evidence::text::shorten(line, QUOTED_WIDTH))
    })
}

/// The first line of the regular file at `path`, which tells how to run it.
pub(super) fn first_line(path: &Path) -> Option<String> {
    path.symlink_metadata().ok().filter(std::fs::Metadata::is_file)?;
    let mut start = Vec::new();
    File::open(path).ok()?.take(MAX_SHEBANG).read_to_end(&mut start).ok()?;
    Some(String::from_utf8_lossy(&start).lines().next().unwrap_or_default().to_owned())
}

/// A command and its arguments, as owned strings.
pub(super) fn argv<const N: usize>(words: [&str; N]) -> Vec<String> {
    words.map(str::to_owned).to_vec()
}
