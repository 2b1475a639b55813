//! The unprivileged side's handles on the broker and on its sandboxes.

use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt as _;
use std::path::PathBuf;
use std::process::{Command, Stdio};
use std::sync::Arc;

use nix::sys::signal::Signal;
use nix::unistd::Uid;
use tokio::sync::watch;

use super::link::{Link, Progress};
use super::protocol::{self, Action, Ask, Hello, Terms};
use super::{BROKER, caller, grant};
use crate::sandbox::channel::Channel;
use crate::sandbox::docker::Settings;
use crate::sandbox::instance::Description;
use crate::sandbox::order::Order;
use crate::sandbox::residue::Swept;
use crate::sandbox::{Choice, Exit, FileIdentity, Kind, Prepared, Reached, Spec, interpreters};
use crate::tracer::{Handles, TracerOptions};
use detonate_evidence::error::{Context as _, Error, Result};

/// The handle on the broker. Clones share it, and it ends with the last clone and [`Control`].
#[derive(Clone, Debug)]
pub struct Broker(Arc<Link>);

impl Broker {
    /// Starts the broker. It starts no thread and drops no privilege.
    pub fn start() -> Result<Self> {
        let program =
            if Uid::effective().is_root() { "/proc/self/exe".into() } else { grant::helper()? };
        let what = "cannot start the privileged helper";
        let (ours, theirs) = UnixStream::pair().context(what)?;
        let mut command = Command::new(program);
        // For `ps`.
        command.args([BROKER, &std::process::id().to_string()]);
        // A process group of its own keeps it alive to clean up when ours is killed.
        command.arg0("detonate").env_clear().process_group(0).current_dir("/");
        command.stdin(OwnedFd::from(theirs)).stdout(Stdio::null()).stderr(Stdio::null());
        let terms = Terms {
            caller: caller::account(),
            pid: std::process::id(),
            engine: Settings::from_env(),
            images: true,
            granted: false,
            verbose: log::log_enabled!(log::Level::Debug),
        };
        let channel = Channel::new(ours);
        let terms = serde_json::to_value(terms).context(what)?;
        channel.tell(&Hello { build: protocol::build(), terms }).context(what)?;
        Ok(Self(Arc::new(Link::new(channel, command.spawn().context(what)?))))
    }

    /// Chooses the sandbox and readies what it needs: an image, or the host's interpreters.
    pub async fn prepare(
        &self,
        choice: Choice,
        image: Option<&str>,
        skip_build: bool,
    ) -> Result<Prepared> {
        let ask = Ask::Prepare { choice, image: image.map(String::from), skip_build };
        let (mut prepared, _) = self.0.ask::<Prepared>(ask, &[]).await?;
        if prepared.kind == Kind::Native {
            let found =
                tokio::task::spawn_blocking(|| (interpreters::node(), interpreters::python()));
            (prepared.node, prepared.python) =
                found.await.context("cannot find the interpreters")?;
        }
        Ok(prepared)
    }

    /// Loads the probe that watches every sandbox created from now on.
    pub async fn load_probe(&self, options: TracerOptions) -> Result<Handles> {
        let (info, descriptors) = self.0.ask(Ask::LoadProbe(options), &[]).await?;
        Ok(Handles { descriptors, info })
    }

    /// Builds a sandbox, held just before its entrypoint, with its cgroup watched under `scope`.
    ///
    /// It may overlap with [`Broker::load_probe`], if that was polled first.
    pub async fn create(&self, prepared: &Prepared, scope: u32, spec: &Spec) -> Result<Sandbox> {
        let (order, sources) = Order::from_spec(prepared, spec)?;
        let (sandbox, progress) = self.0.follow();
        // Made first, so that the sandbox goes even if this future is dropped.
        let control = Control(Arc::new(Handle { link: Arc::clone(&self.0), sandbox, progress }));
        let ask = Ask::Create { sandbox, scope, order: Box::new(order) };
        let (description, fds) = self.0.ask::<Description>(ask, &sources).await?;
        let Description { container, cgroup, cgroup_id, init_pid, command, canaries } = description;
        let mut fds = fds.into_iter();
        let mut next = || fds.next().ok_or_else(|| Error::new("a sandbox lacks a descriptor"));
        Ok(Sandbox {
            stdin: next()?,
            stdout: next()?,
            stderr: next()?,
            freezer: next()?,
            witness: if canaries.is_empty() { None } else { Some(next()?) },
            gateway: fds.collect(),
            control,
            container,
            cgroup,
            cgroup_id,
            init_pid,
            command,
            canaries,
        })
    }

    /// Where the broker's privilege comes from, if it serves this user.
    pub async fn authority(&self) -> Result<String> {
        self.0.ask::<()>(Ask::Ping, &[]).await?;
        Ok(match (Uid::effective().is_root(), std::env::var_os("SUDO_UID")) {
            (true, _) => "root".into(),
            (false, Some(uid)) if uid == *Uid::current().to_string() => "root, through sudo".into(),
            (false, _) => format!("the grant in {}", grant::folder().display()),
        })
    }

    /// Removes what crashed runs left, and our images.
    pub async fn clean(&self) -> Result<Swept> {
        Ok(self.0.ask(Ask::Clean, &[]).await?.0)
    }

    /// Ends the broker, and waits until all that it made is gone.
    pub async fn shutdown(&self) {
        self.0.close().await;
    }
}

/// A sandbox, with the descriptors that reach into it.
#[derive(Debug)]
pub struct Sandbox {
    /// Releases, signals, awaits and destroys it.
    pub control: Control,
    /// The container's ID, or the native sandbox's name.
    pub container: String,
    /// Its folder in the cgroup v2 hierarchy.
    pub cgroup: PathBuf,
    /// That cgroup's ID.
    pub cgroup_id: u64,
    /// The host's number for the sandbox's first process, which is ours and not the server's.
    pub init_pid: u32,
    /// The whole command that the release starts.
    pub command: Vec<String>,
    /// A pipe to the server's standard input.
    pub stdin: OwnedFd,
    /// A pipe from its standard output.
    pub stdout: OwnedFd,
    /// A pipe from its standard error.
    pub stderr: OwnedFd,
    /// `cgroup.freeze`, open for writing.
    pub freezer: OwnedFd,
    /// The planted canaries.
    pub canaries: Vec<FileIdentity>,
    /// A non-blocking inotify instance that watches each canary for `IN_OPEN`.
    pub witness: Option<OwnedFd>,
    /// The gateway's sockets, if the spec asked for the sinkhole.
    pub gateway: Vec<OwnedFd>,
}

/// Controls a sandbox, which is destroyed when the last clone is dropped.
#[derive(Clone, Debug)]
pub struct Control(Arc<Handle>);

#[derive(Debug)]
struct Handle {
    link: Arc<Link>,
    sandbox: u64,
    progress: watch::Receiver<Progress>,
}

impl Handle {
    fn request(&self, action: Action) -> Ask {
        Ask::Control { sandbox: self.sandbox, action }
    }
}

impl Drop for Handle {
    fn drop(&mut self) {
        self.link.tell(Ask::Forget { sandbox: self.sandbox });
    }
}

impl Control {
    /// Starts the entrypoint.
    pub async fn release(&self) -> Result<()> {
        self.0.link.ask(self.0.request(Action::Release), &[]).await.map(|((), _)| ())
    }

    /// Signals every process of the server.
    pub fn signal(&self, signal: Signal) {
        self.0.link.tell(self.0.request(Action::Signal(signal as i32)));
    }

    /// Waits until the entrypoint has ended. Its children may live on.
    pub async fn wait(&self) -> Result<Exit> {
        let mut progress = self.0.progress.clone();
        let exit = progress.wait_for(|now| now.exit.is_some()).await.ok().and_then(|now| now.exit);
        exit.ok_or_else(|| self.0.link.failure())
    }

    /// Waits until no process of the server is left.
    pub async fn drained(&self) {
        _ = self.0.progress.clone().wait_for(|now| now.drained).await;
    }

    /// The limits that the server has run into so far. Ask before [`Control::destroy`].
    pub async fn limits_reached(&self) -> Vec<Reached> {
        let reply = self.0.link.ask(self.0.request(Action::Inspect), &[]).await;
        reply.map(|(limits, _)| limits).unwrap_or_default()
    }

    /// Kills what still runs, and waits until the sandbox is gone.
    pub async fn destroy(&self) -> Result<()> {
        self.0.link.ask(self.0.request(Action::Destroy), &[]).await.map(|((), _)| ())
    }
}
