//! Chooses between the two backends, and builds sandboxes. It *prepares* first, by finding or
//! building an image, and starts containers only from images that it has prepared, so a request
//! cannot name any other.

use std::collections::HashMap;
use std::os::fd::OwnedFd;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, PoisonError};

use super::protocol::BrokerConfig;
use crate::sandbox::cgroup::CgroupHierarchies;
use crate::sandbox::cleanup::{self, Removed, StateDir};
use crate::sandbox::docker::{Container, Engine, Image, try_container};
use crate::sandbox::instance::{Backend, Instance, NewSandbox};
use crate::sandbox::native::Native;
use crate::sandbox::wire_spec::WireSpec;
use crate::sandbox::{Account, Choice, Kind, Prepared};
use detonate_evidence::error::{Error, Result};

pub(super) struct SandboxFactory {
    pub(super) config: BrokerConfig,
    pub(super) state: Arc<StateDir>,
    /// Whether a limit whose controller cannot be had may be left to the cgroups above.
    pub(super) may_inherit_limits: AtomicBool,
    /// The prepared images, by ID.
    images: Mutex<HashMap<String, (Engine, Image)>>,
}

impl SandboxFactory {
    pub(super) fn new(config: BrokerConfig) -> Result<Self> {
        let state = Arc::new(StateDir::new(config.pid)?);
        Ok(Self { config, state, may_inherit_limits: false.into(), images: Mutex::default() })
    }

    pub(super) fn prepare(
        &self,
        choice: Choice,
        image: Option<&str>,
        skip_build: bool,
    ) -> Result<Prepared> {
        CgroupHierarchies::find()?;
        match (choice, image) {
            (Choice::Native, None) => Ok(self.prepared_native()),
            (Choice::Native, Some(_)) => {
                Err(Error::usage("the native sandbox cannot run an image")
                    .remedy("use --sandbox docker"))
            }
            (_, Some(name)) => {
                self.check_images_allowed()?;
                let engine = Engine::connect(&self.config.engine)?;
                let image = Image::named(&engine, name, skip_build)?;
                // Only the build of our own image records its interpreters.
                Ok(Prepared { node: None, python: None, ..self.register(engine, image) })
            }
            (Choice::Docker, None) => {
                self.prepare_standard(Engine::connect(&self.config.engine)?, skip_build)
            }
            (Choice::Auto, None) => self.prepare_auto(skip_build),
        }
    }

    /// Docker if it works, and else the native sandbox.
    fn prepare_auto(&self, skip_build: bool) -> Result<Prepared> {
        let engine = match Engine::connect(&self.config.engine) {
            Ok(engine) => engine,
            Err(error) => {
                log::debug!("{}", error.message);
                log::info!("using the native sandbox, since no local Docker engine answers");
                return Ok(self.prepared_native());
            }
        };
        let reason = match Image::standard(&engine, &self.config.engine.base_image, skip_build) {
            Ok(image) => {
                let prepared = self.register(engine.clone(), image.clone());
                let tried =
                    try_container((&engine, &image), &prepared, &self.state, &self.config.caller);
                let Err(error) = tried else {
                    log::info!("using the docker sandbox");
                    return Ok(prepared);
                };
                format!("the engine cannot run our container: {}", error.message)
            }
            Err(error) if skip_build => return Err(error),
            Err(error) => error.message,
        };
        log::warn!("using the native sandbox: {reason}");
        Ok(self.prepared_native())
    }

    fn prepare_standard(&self, engine: Engine, skip_build: bool) -> Result<Prepared> {
        let image = Image::standard(&engine, &self.config.engine.base_image, skip_build)?;
        Ok(self.register(engine, image))
    }

    /// The caller finds the interpreters itself, since that runs the user's programs.
    fn prepared_native(&self) -> Prepared {
        let Account { uid, gid, .. } = self.config.caller.for_server();
        Prepared { kind: Kind::Native, image: None, node: None, python: None, uid, gid }
    }

    /// Allows containers of `image` from now on.
    fn register(&self, engine: Engine, image: Image) -> Prepared {
        let (node, python, id) = (image.runtime("node"), image.runtime("python"), image.id.clone());
        let mut images = self.images.lock().unwrap_or_else(PoisonError::into_inner);
        images.insert(id.clone(), (engine, image));
        Prepared { kind: Kind::Docker, image: Some(id), node, python, ..self.prepared_native() }
    }

    fn check_images_allowed(&self) -> Result<()> {
        if !self.config.images {
            return Err(Error::new("`detonate setup` did not grant running images")
                .detail(
                    "granting that lets a user pull any image, and read all that the engine has",
                )
                .remedy("run this with sudo, or grant it: sudo detonate setup --images"));
        }
        if self.config.granted && every_process_is_dumpable() {
            return Err(Error::new("cannot run an image safely while fs.suid_dumpable is 1")
                .remedy("run this with sudo, or: sudo sysctl fs.suid_dumpable=2"));
        }
        Ok(())
    }

    pub(super) fn build(&self, spec: WireSpec, sources: Vec<OwnedFd>) -> Result<NewSandbox> {
        let state = Arc::clone(&self.state);
        let backend: Box<dyn Backend> = match spec.kind {
            Kind::Native => {
                Box::new(Native::new(state, self.may_inherit_limits.load(Ordering::Relaxed)))
            }
            Kind::Docker => {
                let images = self.images.lock().unwrap_or_else(PoisonError::into_inner);
                let found = spec.image.as_ref().and_then(|id| images.get(id)).cloned();
                let (engine, image) =
                    found.ok_or_else(|| Error::new("the image is not prepared"))?;
                Box::new(Container::new(engine, image, state))
            }
        };
        Instance::build(backend, spec, sources, &self.config.caller)
    }

    pub(super) fn clean(&self) -> Result<Removed> {
        let mut removed = cleanup::remove_abandoned()?;
        match Engine::connect(&self.config.engine) {
            Ok(engine) => removed.images = Image::remove_ours(&engine)?,
            Err(error) => log::debug!("{}", error.message),
        }
        Ok(removed)
    }
}

/// With this setting for debugging, a user can enter a container's root before it is made `nodev`.
fn every_process_is_dumpable() -> bool {
    std::fs::read("/proc/sys/fs/suid_dumpable").is_ok_and(|value| value.starts_with(b"1"))
}
