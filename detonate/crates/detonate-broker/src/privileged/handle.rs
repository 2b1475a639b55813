//! The caller's interface to the broker. [`Broker`] starts it and asks it for sandboxes. Each
//! [`Sandbox`] comes with the descriptors that reach into it, and with a [`Control`] to release,
//! await and destroy it.

use std::net::SocketAddr;
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt as _;
use std::path::PathBuf;
use std::process::{Command, Stdio};
use std::sync::Arc;

use nix::sys::signal::Signal;
use nix::unistd::Uid;
use tokio::sync::watch;

use super::connection::{Connection, ServerState};
use super::protocol::{Action, BrokerConfig, HandleId, Hello, Operation};
use super::{BROKER_ARGUMENT, caller, grant, same_build};
use crate::sandbox::channel::Channel;
use crate::sandbox::cleanup::Removed;
use crate::sandbox::docker::EngineSettings;
use crate::sandbox::instance::SandboxInfo;
use crate::sandbox::wire_spec::WireSpec;
use crate::sandbox::{Choice, Exit, FileIdentity, Kind, Prepared, Reached, Spec, interpreters};
use detonate_evidence::SandboxId;
use detonate_evidence::error::{Context as _, Error, Result};
use detonate_tracer::{Handles, TracerOptions};

/// The handle on the broker. Clones share it, and it ends with the last clone and [`Control`].
#[derive(Clone, Debug)]
pub struct Broker(Arc<Connection>);

impl Broker {
    /// Starts the broker. It starts no thread and drops no privilege.
    pub fn start() -> Result<Self> {
        let program = if Uid::effective().is_root() {
            "/proc/self/exe".into()
        } else {
            grant::installed_broker()?
        };
        let what = "cannot start the broker";
        let (ours, theirs) = UnixStream::pair().context(what)?;
        let mut command = Command::new(program);
        // The PID is only for `ps`, to show whose broker it is.
        command.args([BROKER_ARGUMENT, &std::process::id().to_string()]);
        // A process group of its own keeps it alive to clean up when ours is killed.
        command.arg0("detonate").env_clear().process_group(0).current_dir("/");
        command.stdin(OwnedFd::from(theirs)).stdout(Stdio::null()).stderr(Stdio::null());
        let config = BrokerConfig {
            caller: caller::account(),
            pid: std::process::id(),
            engine: EngineSettings::from_env(),
            images: true,
            granted: false,
            verbose: log::log_enabled!(log::Level::Debug),
        };
        let channel = Channel::new(ours);
        let config = serde_json::to_value(config).context(what)?;
        let hello = Hello { version: env!("CARGO_PKG_VERSION").into(), config };
        channel.send_with_fds(&hello, &[same_build::own_executable()?]).context(what)?;
        Ok(Self(Arc::new(Connection::new(channel, command.spawn().context(what)?))))
    }

    /// Lets each later sandbox do without a limit whose cgroup controller cannot be had. In a container, that
    /// container's own limit then stands in.
    pub fn inherit_limits(&self) {
        self.0.send(Operation::InheritLimits);
    }

    /// Chooses the sandbox and readies what it needs: an image, or the host's interpreters.
    pub async fn prepare(
        &self,
        choice: Choice,
        image: Option<&str>,
        skip_build: bool,
    ) -> Result<Prepared> {
        let operation = Operation::Prepare { choice, image: image.map(String::from), skip_build };
        let (mut prepared, _) = self.0.request::<Prepared>(operation, &[]).await?;
        if prepared.kind == Kind::Native {
            let found =
                tokio::task::spawn_blocking(|| (interpreters::node(), interpreters::python()));
            (prepared.node, prepared.python) =
                found.await.context("cannot find the interpreters")?;
        }
        Ok(prepared)
    }

    /// Loads the tracer, which watches every sandbox created from now on.
    pub async fn load_tracer(&self, options: TracerOptions) -> Result<Handles> {
        let (info, descriptors) = self.0.request(Operation::LoadTracer(options), &[]).await?;
        Ok(Handles { descriptors, info })
    }

    /// The former name of [`Broker::load_tracer`].
    #[deprecated(note = "use `load_tracer`")]
    pub async fn load_probe(&self, options: TracerOptions) -> Result<Handles> {
        self.load_tracer(options).await
    }

    /// Builds a sandbox, held just before its entrypoint, with its cgroup watched as `sandbox`.
    ///
    /// It may overlap with [`Broker::load_tracer`], if that was polled first.
    pub async fn create(
        &self,
        prepared: &Prepared,
        sandbox: impl Into<SandboxId>,
        spec: &Spec,
    ) -> Result<Sandbox> {
        let (spec, sources) = WireSpec::from_spec(prepared, spec)?;
        let (id, server) = self.0.track_sandbox();
        // Made first, so that the sandbox goes even if this future is dropped.
        let control = Control(Arc::new(Handle { connection: Arc::clone(&self.0), id, server }));
        let operation =
            Operation::Create { handle: id, sandbox: sandbox.into(), spec: Box::new(spec) };
        let (info, fds) = self.0.request::<SandboxInfo>(operation, &sources).await?;
        let SandboxInfo {
            container,
            cgroup,
            cgroup_id,
            init_pid,
            command,
            canaries,
            scratch,
            inherited_limits,
        } = info;
        let mut fds = fds.into_iter();
        let mut next = || fds.next().ok_or_else(|| Error::new("a sandbox lacks a descriptor"));
        Ok(Sandbox {
            stdin: next()?,
            stdout: next()?,
            stderr: next()?,
            freezer: next()?,
            witness: if canaries.is_empty() { None } else { Some(next()?) },
            scratch: scratch.into_iter().zip(fds.by_ref()).collect(),
            gateway: fds.collect(),
            control,
            container,
            cgroup,
            cgroup_id,
            init_pid,
            command,
            canaries,
            inherited_limits,
        })
    }

    /// Where the broker's privilege comes from, if it serves this user.
    pub async fn privilege_source(&self) -> Result<String> {
        self.0.request::<()>(Operation::Ping, &[]).await?;
        Ok(match (Uid::effective().is_root(), std::env::var_os("SUDO_UID")) {
            (true, _) => "root".into(),
            (false, Some(uid)) if uid == *Uid::current().to_string() => "root, through sudo".into(),
            (false, _) => format!("the grant in {}", grant::folder().display()),
        })
    }

    /// Removes what crashed runs left, and our images.
    pub async fn clean(&self) -> Result<Removed> {
        Ok(self.0.request(Operation::Clean, &[]).await?.0)
    }

    /// Why the broker has ended, if it has.
    pub fn failure(&self) -> Option<Error> {
        self.0.has_ended().then(|| self.0.failure())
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
    /// The home and the temporary folders, by their paths. They outlast the sandbox while open.
    pub scratch: Vec<(PathBuf, OwnedFd)>,
    /// The cgroup controllers, such as `memory`, in which it has no limit of its own.
    pub inherited_limits: Vec<String>,
    /// The gateway's sockets, if the spec asked for the sinkhole, or that of its served port.
    pub gateway: Vec<OwnedFd>,
}

/// Controls a sandbox, which is destroyed when the last clone is dropped.
#[derive(Clone, Debug)]
pub struct Control(Arc<Handle>);

#[derive(Debug)]
struct Handle {
    connection: Arc<Connection>,
    id: HandleId,
    server: watch::Receiver<ServerState>,
}

impl Handle {
    fn operation(&self, action: Action) -> Operation {
        Operation::Control { handle: self.id, action }
    }
}

impl Drop for Handle {
    fn drop(&mut self) {
        self.connection.send(Operation::Forget { handle: self.id });
    }
}

impl Control {
    /// Starts the entrypoint.
    pub async fn release(&self) -> Result<()> {
        self.0.connection.request(self.0.operation(Action::Release), &[]).await.map(|((), _)| ())
    }

    /// Signals every process of the server.
    pub fn signal(&self, signal: Signal) {
        self.0.connection.send(self.0.operation(Action::Signal(signal as i32)));
    }

    /// Waits until the entrypoint has ended. Its children may live on.
    pub async fn wait(&self) -> Result<Exit> {
        let mut server = self.0.server.clone();
        let exit = server.wait_for(|now| now.exit.is_some()).await.ok().and_then(|now| now.exit);
        exit.ok_or_else(|| self.0.connection.failure())
    }

    /// Waits until no process of the server is left.
    pub async fn drained(&self) {
        _ = self.0.server.clone().wait_for(|now| now.drained).await;
    }

    /// The limits that the server has run into so far. Ask before [`Control::destroy`].
    pub async fn limits_reached(&self) -> Vec<Reached> {
        let reply = self.0.connection.request(self.0.operation(Action::LimitsReached), &[]).await;
        reply.map(|(limits, _)| limits).unwrap_or_default()
    }

    /// The TCP addresses on which the server listens now.
    pub async fn listeners(&self) -> Vec<SocketAddr> {
        let reply = self.0.connection.request(self.0.operation(Action::Listeners), &[]).await;
        reply.map(|(listeners, _)| listeners).unwrap_or_default()
    }

    /// A new non-blocking TCP socket in the sandbox's network, which can connect to `address`.
    pub async fn socket_for(&self, address: SocketAddr) -> Result<OwnedFd> {
        let operation = self.0.operation(Action::Socket { is_ipv6: address.is_ipv6() });
        let ((), mut sockets) = self.0.connection.request(operation, &[]).await?;
        sockets.pop().ok_or_else(|| Error::new("the broker sent no socket"))
    }

    /// Kills what still runs, and waits until the sandbox is gone.
    pub async fn destroy(&self) -> Result<()> {
        self.0.connection.request(self.0.operation(Action::Destroy), &[]).await.map(|((), _)| ())
    }
}
