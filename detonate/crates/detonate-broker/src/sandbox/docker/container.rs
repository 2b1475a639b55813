//! One container, whose first process is our init.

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
use super::loader::Portable;
use super::{Engine, Image, OWNER_LABEL};
use crate::sandbox::cgroup::CPU_PERIOD_MICROS;
use crate::sandbox::channel::Channel;
use crate::sandbox::init::Role;
use crate::sandbox::instance::{Defaults, Shell, Started};
use crate::sandbox::residue::Claim;
use crate::sandbox::{Account, HOSTNAME, Limits, SETTINGS, seccomp};
use detonate_evidence::error::{Context as _, Error, Remedy as _, Result};

/// How often to ask whether an init that has not called yet still runs.
const CHECK_MILLIS: u16 = 500;

#[derive(Debug)]
pub(crate) struct Container {
    engine: Engine,
    image: Image,
    claim: Arc<Claim>,
    name: String,
}

impl Container {
    pub(crate) fn new(engine: Engine, image: Image, claim: Arc<Claim>) -> Self {
        Self { engine, image, name: claim.next_name(), claim }
    }

    fn socket(&self) -> PathBuf {
        self.claim.folder().join(&self.name)
    }

    fn describe(&self, account: &Account, limits: &Limits) -> Result<ContainerCreateBody> {
        let portable = self
            .claim
            .disk_folder()
            .and_then(|spare| Portable::this_program(&spare, self.socket()));
        let Portable { files, command } =
            portable.context("cannot put detonate's binary in the container")?;
        let mounts = files.iter().map(|(host, guest)| Mount {
            typ: Some(MountType::BIND),
            source: Some(host.display().to_string()),
            target: Some(guest.display().to_string()),
            read_only: Some(true),
            ..Mount::default()
        });
        // None of the image's files may steer init: not `/etc/ld.so.preload`, and not a volume,
        // which a link can lead to anywhere.
        let mut emptied = self.image.defaults.volumes.clone();
        emptied.insert(SETTINGS.into());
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
        Ok(ContainerCreateBody {
            image: Some(self.image.id.clone()),
            entrypoint: Some(command),
            cmd: Some(vec![Role::DockerInit.argument().into()]),
            // A name without a value takes the image's variable, such as LD_PRELOAD, away from init.
            env: Some(self.image.defaults.env.keys().cloned().collect()),
            user: Some(format!("{}:{}", account.uid, account.gid)),
            working_dir: Some("/".into()),
            hostname: Some(HOSTNAME.into()),
            network_disabled: Some(true),
            healthcheck: Some(HealthConfig {
                test: Some(vec!["NONE".into()]),
                ..Default::default()
            }),
            labels: Some(HashMap::from([(OWNER_LABEL.into(), self.claim.id().into())])),
            stop_signal: Some("SIGKILL".into()),
            host_config: Some(host_config),
            ..ContainerCreateBody::default()
        })
    }

    fn await_init(&self, listener: &UnixListener) -> Result<UnixStream> {
        while poll(&mut [PollFd::new(listener.as_fd(), PollFlags::POLLIN)], CHECK_MILLIS) != Ok(1) {
            let found = self.engine.wait(self.engine.api.inspect_container(&self.name, None));
            if found.ok().and_then(|container| container.state?.running) != Some(true) {
                return Err(Error::new("the container ended before the server could start")
                    .remedy("check the engine's log and the limits, or use --sandbox native"));
            }
        }
        Ok(listener.accept().context("cannot reach the container")?.0)
    }
}

impl Shell for Container {
    fn start(&mut self, account: &Account, limits: &Limits) -> Result<Started> {
        self.claim.note_engine(&self.engine)?;
        let listener = UnixListener::bind(self.socket()).context("cannot make a socket")?;
        std::fs::set_permissions(self.socket(), std::fs::Permissions::from_mode(0o666))
            .context("cannot make a socket")?;

        let Self { engine, name, .. } = &*self;
        let options = CreateContainerOptions { name: Some(name.clone()), ..Default::default() };
        let created = engine.api.create_container(Some(options), self.describe(account, limits)?);
        let id = engine.wait(created).context("cannot create the container").remedy(IF_DOWN)?.id;
        engine
            .wait(engine.api.start_container(&id, None))
            .context("cannot start the container")
            .remedy("check the engine's log, or use --sandbox native")?;

        let stream = self.await_init(&listener)?;
        let peer =
            nix::sys::socket::getsockopt(&stream, nix::sys::socket::sockopt::PeerCredentials);
        let pid = peer.context("cannot identify the container")?.pid().cast_unsigned();
        Ok(Started { id, pid, channel: Channel::new(stream) })
    }

    fn defaults(&self) -> Defaults {
        self.image.defaults.clone()
    }

    fn remove(&mut self) -> Result<()> {
        _ = std::fs::remove_file(self.socket());
        self.engine.remove_container(&self.name).inspect_err(|_| self.claim.unsettle())
    }
}
