//! Passes the kernel's diagnostics on to the user: the programs' own log, and the reason why they
//! could not be loaded.

use std::os::fd::AsFd;
use std::{io, thread};

use aya::Ebpf;
use aya_log::EbpfLogger;
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use regex::Regex;

use detonate_evidence::error::{Context, Error, Result};

/// How much of a verifier's log is shown. It is long, and its last lines say why.
const LOG_LINES: usize = 20;

/// The thread that forwards the programs' log. Dropping it waits for the last line.
pub(super) struct LogForwarder(Option<(io::PipeWriter, thread::JoinHandle<()>)>);

impl Drop for LogForwarder {
    fn drop(&mut self) {
        if let Some((alive, thread)) = self.0.take() {
            drop(alive);
            _ = thread.join();
        }
    }
}

/// Passes what the programs log on to `log`, until the result is dropped.
pub(super) fn forward_log(ebpf: &mut Ebpf) -> Result<LogForwarder> {
    const WHAT: &str = "cannot read the tracer's diagnostics";
    let mut logger = EbpfLogger::init(ebpf).context(WHAT)?;
    let (ended, alive) = io::pipe().context(WHAT)?;
    let forward = move || {
        let mut running = true;
        while running {
            let mut sources =
                [ended.as_fd(), logger.as_fd()].map(|fd| PollFd::new(fd, PollFlags::POLLIN));
            _ = poll(&mut sources, PollTimeout::NONE);
            running = sources[0].any() != Some(true);
            logger.flush();
        }
    };
    let thread = thread::Builder::new().name("tracer-log".into()).spawn(forward).context(WHAT)?;
    Ok(LogForwarder(Some((alive, thread))))
}

/// Why the kernel refused a program or a map, and what to try.
pub(super) fn load_error(error: impl std::error::Error + 'static) -> Error {
    let causes =
        std::iter::successors(Some(&error as &dyn std::error::Error), |cause| cause.source());
    let errno = causes.filter_map(|cause| cause.downcast_ref::<io::Error>()?.raw_os_error()).last();
    // The log shows kernel addresses to a privileged loader, and this goes to an ordinary user.
    let addresses = Regex::new("ffff[0-9a-f]{12}").expect("the pattern is valid");
    let text = addresses.replace_all(&error.to_string(), "ADDRESS").into_owned();
    match errno {
        Some(libc::EPERM) if nix::unistd::geteuid().is_root() => Error::new(
            "cannot load the tracer: permission denied, even to root",
        )
        .detail(
            "detonate needs CAP_BPF, CAP_PERFMON and CAP_NET_ADMIN in the host's user namespace",
        )
        .detail("a container, a seccomp filter or kernel lockdown can withhold them")
        .remedy("running detonate on the host itself"),
        Some(libc::EPERM) => Error::new("cannot load the tracer: permission denied")
            .detail("detonate needs root, or CAP_BPF and CAP_PERFMON")
            .remedy("the same command with sudo"),
        Some(libc::ENOMEM) => Error::new("cannot load the tracer: the kernel is out of memory")
            .remedy("a smaller ring, such as DETONATE_RING_BYTES=4194304"),
        _ => {
            let lines: Vec<_> = text.lines().collect();
            let first = lines.first().copied().unwrap_or_default();
            Error::new(format!("cannot load the tracer: {first}"))
                .detail(
                    lines[lines.len().saturating_sub(LOG_LINES).max(1).min(lines.len())..]
                        .join("\n"),
                )
                .detail(
                    errno
                        .map(|errno| io::Error::from_raw_os_error(errno).to_string())
                        .unwrap_or_default(),
                )
                .remedy("Linux 6.1 or later; if this is one, add -v and report the output")
        }
    }
}
