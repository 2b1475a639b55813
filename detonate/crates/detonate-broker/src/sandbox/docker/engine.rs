//! Connects to the Docker engine, and refuses one whose containers this kernel cannot trace. The
//! broker uses threads, so each of bollard's futures is run to its end by [`Engine::wait`].

use std::collections::HashMap;
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use bollard::Docker;
use bollard::errors::Error as ApiError;
use bollard::query_parameters::{ListContainersOptions, RemoveContainerOptions};
use serde::{Deserialize, Serialize};
use tokio::runtime::Runtime;

use super::OWNER_LABEL;
use detonate_evidence::error::{Context as _, Error, Remedy as _, Result};

const DEFAULT_HOST: &str = "unix:///var/run/docker.sock";
const DEFAULT_BASE: &str = "node:24-bookworm";

const PING_TIMEOUT: Duration = Duration::from_secs(20);
const REQUEST_TIMEOUT: Duration = Duration::from_secs(120);
const RETRY_DELAY: Duration = Duration::from_millis(5);

/// The engine's HTTP statuses. A conflict means that the thing is in use, or is being removed.
pub(super) const NOT_FOUND: u16 = 404;
pub(super) const CONFLICT: u16 = 409;

pub(super) const IF_DOWN: &str = "start the engine, set DOCKER_HOST, or use --sandbox native";
const IF_ELSEWHERE: &str = "run detonate on the engine's own Linux host, or use --sandbox native";

/// Which engine and base image to use. Only root chooses them.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct EngineSettings {
    /// The engine's address, as in `DOCKER_HOST`.
    pub host: String,
    pub(crate) base_image: String,
}

impl EngineSettings {
    /// What this process's environment chooses.
    pub fn from_env() -> Self {
        let variable = |name, default: &str| {
            std::env::var(name).ok().filter(|value| !value.is_empty()).unwrap_or(default.into())
        };
        Self {
            host: variable("DOCKER_HOST", DEFAULT_HOST),
            base_image: variable("DETONATE_BASE_IMAGE", DEFAULT_BASE),
        }
    }
}

/// A local engine that root runs, behind blocking methods.
#[derive(Clone, Debug)]
pub(crate) struct Engine {
    pub(super) api: Docker,
    runtime: Arc<Runtime>,
    socket: PathBuf,
    is_podman: Arc<OnceLock<bool>>,
}

impl Engine {
    pub(crate) fn connect(settings: &EngineSettings) -> Result<Self> {
        let host = &settings.host;
        let socket = host.strip_prefix("unix://").ok_or_else(|| {
            Error::new(format!("cannot use the Docker engine at {host}: it is remote"))
                .detail("the tracer sees only containers on this kernel, behind a unix:// address")
                .remedy(IF_ELSEWHERE)
        })?;
        Self::at(&std::path::absolute(socket).unwrap_or_default())
    }

    pub(crate) fn at(socket: &Path) -> Result<Self> {
        let what = format!("cannot reach the Docker engine at {}", socket.display());
        let stream = UnixStream::connect(socket).context(&what).remedy(IF_DOWN)?;
        if !rustix::net::sockopt::socket_peercred(stream).context(&what)?.uid.is_root() {
            return Err(Error::new(format!("{what}: root does not run it"))
                .detail("rootless Docker, rootless Podman and Docker Desktop cannot be traced")
                .remedy(IF_ELSEWHERE));
        }
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
        let (path, seconds) = (socket.to_string_lossy(), REQUEST_TIMEOUT.as_secs());
        let engine = Self {
            api: Docker::connect_with_unix(&path, seconds, bollard::API_DEFAULT_VERSION)
                .context(&what)?,
            runtime: Arc::new(runtime.context(&what)?),
            socket: socket.to_owned(),
            is_podman: Arc::default(),
        };
        let pinging = engine.api.clone().with_timeout(PING_TIMEOUT);
        engine.wait(pinging.ping()).context(&what).remedy(IF_DOWN)?;
        Ok(engine)
    }

    /// Whether it is Podman, behind its socket that speaks Docker's API. It is asked once.
    pub(super) fn is_podman(&self) -> Result<bool> {
        if let Some(known) = self.is_podman.get() {
            return Ok(*known);
        }
        let version = self.wait(self.api.version());
        let parts = version.context("cannot create the container").remedy(IF_DOWN)?.components;
        let is_podman = parts.iter().flatten().any(|part| part.name.starts_with("Podman"));
        Ok(*self.is_podman.get_or_init(|| is_podman))
    }

    pub(crate) fn socket(&self) -> &Path {
        &self.socket
    }

    pub(super) fn wait<T>(&self, request: impl Future<Output = T>) -> T {
        self.runtime.block_on(request)
    }

    /// Waits until the container is gone, even if the engine was already removing it.
    pub(super) fn remove_container(&self, name: &str) -> Result<()> {
        let deadline = Instant::now() + REQUEST_TIMEOUT;
        loop {
            let options = RemoveContainerOptions { force: true, v: true, link: false };
            let result = self.wait(self.api.remove_container(name, Some(options)));
            match result.as_ref().err().and_then(status_of) {
                Some(NOT_FOUND) => return Ok(()),
                Some(CONFLICT) if Instant::now() < deadline => {
                    std::thread::sleep(RETRY_DELAY);
                }
                _ => return result.context(format!("cannot remove the container {name}")),
            }
        }
    }

    /// Removes the containers of the broker `owner`, and counts them.
    pub(crate) fn remove_containers(&self, owner: &str) -> Result<usize> {
        let filters = HashMap::from([("label".into(), vec![format!("{OWNER_LABEL}={owner}")])]);
        let options =
            ListContainersOptions { all: true, filters: Some(filters), ..Default::default() };
        let containers = self.wait(self.api.list_containers(Some(options)));
        let containers = containers.context("cannot list the containers").remedy(IF_DOWN)?;
        for id in containers.iter().filter_map(|container| container.id.as_deref()) {
            self.remove_container(id)?;
        }
        Ok(containers.len())
    }
}

/// The HTTP status, if the engine answered.
pub(super) fn status_of(error: &ApiError) -> Option<u16> {
    match error {
        ApiError::DockerResponseServerError { status_code, .. } => Some(*status_code),
        _ => None,
    }
}
