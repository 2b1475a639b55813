//! One container, whose first process is our init. init connects back to the broker through a Unix
//! socket that is mounted into the container, and the socket's credentials tell which host process
//! it is.

use std::collections::HashMap;
use std::os::fd::AsFd as _;
use std::os::unix::fs::PermissionsExt as _;
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::PathBuf;
use std::sync::Arc;

use bollard::models::{
    ContainerCreateBody, HealthConfig, HostConfig, HostConfigCgroupnsModeEnum, HostConfigLogConfig,
    Mount, MountType,
};
use bollard::query_parameters::CreateContainerOptions;
use nix::poll::{PollFd, PollFlags, poll};

use super::engine::IF_DOWN;
use super::init_binary::InitBinary;
use super::{Engine, Image, OWNER_LABEL, podman, trial};
use crate::sandbox::cgroup::CPU_PERIOD_MICROS;
use crate::sandbox::channel::Channel;
use crate::sandbox::cleanup::StateDir;
use crate::sandbox::init::Role;
use crate::sandbox::instance::{Backend, ImageDefaults, InitHandle};
use crate::sandbox::{Account, ETC, HOSTNAME, Limits, seccomp};
use detonate_evidence::error::{Context as _, Error, Remedy as _, Result};

/// How often to ask whether an init that has not connected yet still runs.
const CHECK_MILLIS: u16 = 500;

#[derive(Debug)]
pub(crate) struct Container {
    engine: Engine,
    image: Image,
    state: Arc<StateDir>,
    name: String,
}

impl Container {
    pub(crate) fn new(engine: Engine, image: Image, state: Arc<StateDir>) -> Self {
        Self { engine, image, name: state.next_name(), state }
    }

    fn socket(&self) -> PathBuf {
        self.state.folder().join(&self.name)
    }

    fn profile(&self) -> PathBuf {
        self.socket().with_added_extension("json")
    }

    fn configuration(&self, account: &Account, limits: &Limits) -> Result<ContainerCreateBody> {
        let init =
            self.state.disk_folder().and_then(|copies| InitBinary::prepare(&copies, self.socket()));
        let InitBinary { files, command } =
            init.context("cannot put detonate's binary in the container")?;
        let mounts = files.iter().map(|(host, guest)| Mount {
            typ: Some(MountType::BIND),
            source: Some(host.display().to_string()),
            target: Some(guest.display().to_string()),
            read_only: Some(true),
            ..Mount::default()
        });
        // None of the image's files may affect init: not `/etc/ld.so.preload`, and not a volume,
        // which a link can lead to anywhere.
        let mut emptied = self.image.defaults.volumes.clone();
        emptied.insert(ETC.into());
        let mounts = mounts.chain(emptied.iter().map(|guest| Mount {
            typ: Some(MountType::TMPFS),
            target: Some(guest.display().to_string()),
            ..Mount::default()
        }));
        let memory = i64::try_from(limits.memory_bytes).ok();
        let host_config = HostConfig {
            // The container goes when init does, and init goes when the broker does.
            auto_remove: Some(true),
            init: Some(false),
            mounts: Some(mounts.collect()),
            network_mode: Some("none".into()),
            ipc_mode: Some("private".into()),
            cgroupns_mode: Some(HostConfigCgroupnsModeEnum::PRIVATE),
            userns_mode: Some("host".into()),
            readonly_rootfs: Some(true),
            cap_drop: Some(vec!["ALL".into()]),
            group_add: Some(account.groups.iter().map(u32::to_string).collect()),
            security_opt: Some(vec![
                "no-new-privileges".into(),
                format!("seccomp={}", seccomp::PROFILE),
                // SELinux would keep a container from the files that we mount in it.
                "label=disable".into(),
            ]),
            memory,
            memory_swap: memory,
            pids_limit: Some(limits.processes.into()),
            cpu_period: Some(CPU_PERIOD_MICROS.cast_signed()),
            cpu_quota: Some(limits.cpu_quota().cast_signed()),
            log_config: Some(HostConfigLogConfig { typ: Some("none".into()), config: None }),
            ..HostConfig::default()
        };
        let mut request = ContainerCreateBody {
            image: Some(self.image.id.clone()),
            entrypoint: Some(command),
            cmd: Some(vec![Role::DockerInit.argument().into()]),
            // A name without a value takes the image's variable, such as LD_PRELOAD, away from
            // init.
            env: Some(self.image.defaults.env.keys().cloned().collect()),
            user: Some(format!("{}:{}", account.uid, account.gid)),
            working_dir: Some("/".into()),
            hostname: Some(HOSTNAME.into()),
            network_disabled: Some(true),
            healthcheck: Some(HealthConfig {
                test: Some(vec!["NONE".into()]),
                ..Default::default()
            }),
            labels: Some(HashMap::from([(OWNER_LABEL.into(), self.state.id().into())])),
            stop_signal: Some("SIGKILL".into()),
            host_config: Some(host_config),
            ..ContainerCreateBody::default()
        };
        if self.engine.is_podman()? {
            podman::adapt(&mut request, &self.profile())?;
        }
        Ok(request)
    }

    fn accept_init(&self, listener: &UnixListener) -> Result<UnixStream> {
        while poll(&mut [PollFd::new(listener.as_fd(), PollFlags::POLLIN)], CHECK_MILLIS) != Ok(1) {
            let found = self.engine.wait(self.engine.api.inspect_container(&self.name, None));
            if found.ok().and_then(|container| container.state?.running) != Some(true) {
                return Err(Error::new("the container ended before the server could start")
                    .remedy("check the engine's log and the limits, or use --sandbox native"));
            }
        }
        Ok(listener.accept().context("cannot reach the container")?.0)
    }

    fn start_init(&self, account: &Account, limits: &Limits) -> Result<InitHandle> {
        self.state.record_engine(&self.engine)?;
        let listener = UnixListener::bind(self.socket()).context("cannot make a socket")?;
        std::fs::set_permissions(self.socket(), std::fs::Permissions::from_mode(0o666))
            .context("cannot make a socket")?;

        let Self { engine, name, .. } = self;
        let options = CreateContainerOptions { name: Some(name.clone()), ..Default::default() };
        let created =
            engine.api.create_container(Some(options), self.configuration(account, limits)?);
        let id = engine.wait(created).context("cannot create the container").remedy(IF_DOWN)?.id;
        engine
            .wait(engine.api.start_container(&id, None))
            .context("cannot start the container")
            .remedy("check the engine's log, or use --sandbox native")?;

        let stream = self.accept_init(&listener)?;
        let peer =
            nix::sys::socket::getsockopt(&stream, nix::sys::socket::sockopt::PeerCredentials);
        let pid = peer.context("cannot identify the container")?.pid().cast_unsigned();
        Ok(InitHandle { id, pid, channel: Channel::new(stream) })
    }
}

impl Backend for Container {
    fn start(&mut self, account: &Account, limits: &Limits) -> Result<InitHandle> {
        self.start_init(account, limits).inspect_err(|_| trial::forget())
    }

    fn defaults(&self) -> ImageDefaults {
        self.image.defaults.clone()
    }

    fn remove(&mut self) -> Result<()> {
        _ = [self.socket(), self.profile()].map(std::fs::remove_file);
        self.engine.remove_container(&self.name).inspect_err(|_| self.state.mark_dirty())
    }
}
