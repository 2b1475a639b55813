//! How the broker's process starts. It resets what it inherited from its caller, who may be any
//! user, decides whether to serve that user, and sends its log to the caller from then on.

use std::io;
use std::os::fd::AsFd as _;
use std::sync::Arc;

use log::LevelFilter;
use nix::sys::signal::{SigHandler, SigSet, Signal};
use nix::unistd::Uid;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

use super::grant::Grant;
use super::protocol::{BrokerConfig, BrokerMessage, Hello};
use super::service::Service;
use super::{quota, same_build};
use crate::sandbox::Account;
use crate::sandbox::channel::Channel;
use detonate_evidence::error::{Context as _, Result};

/// Serves the socket on standard input until it closes.
pub(super) fn run() -> io::Result<()> {
    reset_inherited_state()?;
    let channel = Arc::new(Channel::new(io::stdin().as_fd().try_clone_to_owned()?));
    match authorize(&channel).and_then(|config| Service::new(Arc::clone(&channel), config)) {
        Ok(service) => service.run(),
        Err(error) => channel.send(&BrokerMessage::Refused(error))?,
    }
    Ok(())
}

/// None of the caller's descriptors, variables, signal settings or limits may affect root's work,
/// or reach a server.
fn reset_inherited_state() -> io::Result<()> {
    // SAFETY: nothing in this process owns a descriptor above 2 yet, and it has no other thread
    // that could read the environment.
    unsafe {
        nix::Error::result(libc::syscall(libc::SYS_close_range, 3, u32::MAX, 0))?;
        libc::clearenv();
    }
    for signal in Signal::iterator().filter(|&signal| signal != Signal::SIGPIPE) {
        // SAFETY: the default action runs no code of ours.
        _ = unsafe { nix::sys::signal::signal(signal, SigHandler::SigDfl) };
    }
    // The end of the socket is the only way to stop, so that the clean-up always happens.
    SigSet::all().thread_set_mask()?;
    raise_limits();
    rustix::process::umask(rustix::fs::Mode::from_raw_mode(0o022));
    _ = rustix::thread::set_name(c"sandbox-broker");
    std::env::set_current_dir("/")
}

/// A limit that ended the broker half way would leave its cgroups and containers behind.
fn raise_limits() {
    /// The kernel's default, `_STK_LIM`.
    const STACK_BYTES: u64 = 8 << 20;
    let unlimited = [Resource::Cpu, Resource::As, Resource::Data, Resource::Fsize, Resource::Stack];
    for resource in unlimited {
        _ = setrlimit(resource, Rlimit { current: None, maximum: None });
    }
    // In a container, root may be unable to raise a hard limit.
    let rest = [Resource::Nofile, Resource::Nproc, Resource::Memlock];
    for resource in unlimited.into_iter().chain(rest) {
        let maximum = getrlimit(resource).maximum;
        _ = setrlimit(resource, Rlimit { current: maximum, maximum });
    }
    // A server sizes its threads' stacks by this, so it gets the usual value.
    let stack = getrlimit(Resource::Stack);
    _ = setrlimit(Resource::Stack, Rlimit { current: Some(STACK_BYTES), ..stack });
}

/// Becomes root for a caller who is root or has the grant, and reads its greeting.
fn authorize(channel: &Arc<Channel>) -> Result<BrokerConfig> {
    let real_user = Account::of_this_process();
    // Checked before a byte of the caller's is read.
    let grant = (!real_user.is_root()).then(|| Grant::for_user(Uid::current())).transpose()?;
    let root = Account { uid: 0, gid: 0, groups: Vec::new() };
    root.switch_to().context("the broker cannot become root")?;
    if grant.is_some() {
        quota::acquire(real_user.uid)?;
    }

    let (hello, mut fds) =
        channel.receive::<Hello>().context("cannot read the caller's greeting")?;
    same_build::check(fds.pop())?;
    let mut config: BrokerConfig =
        serde_json::from_value(hello.config).context("cannot read the caller's settings")?;
    if let Some(Grant { engine, images, .. }) = grant {
        config = BrokerConfig { caller: real_user, engine, images, granted: true, ..config };
    }
    _ = log::set_logger(Box::leak(Box::new(LogForwarder(Arc::clone(channel)))));
    log::set_max_level(if config.verbose { LevelFilter::Debug } else { LevelFilter::Info });
    // A thread that failed may hold a sandbox. Its init ends with this process.
    std::panic::set_hook(Box::new(|panic| {
        log::error!("the broker failed: {panic}");
        std::process::abort();
    }));
    Ok(config)
}

/// Sends our log, and the kernel programs', to the caller.
struct LogForwarder(Arc<Channel>);

impl log::Log for LogForwarder {
    fn enabled(&self, metadata: &log::Metadata<'_>) -> bool {
        metadata.target().starts_with("detonate")
    }

    fn log(&self, record: &log::Record<'_>) {
        if self.enabled(record.metadata()) {
            let (level, text) = (record.level().to_string(), record.args().to_string());
            _ = self.0.send(&BrokerMessage::Log { level, text });
        }
    }

    fn flush(&self) {}
}
