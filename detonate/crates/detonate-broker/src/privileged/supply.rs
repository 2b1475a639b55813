//! Chooses between the sandboxes, and builds them only from what was prepared.

use std::collections::HashMap;
use std::os::fd::OwnedFd;
use std::sync::{Arc, Mutex, PoisonError};

use super::protocol::Terms;
use crate::sandbox::cgroup::Hierarchies;
use crate::sandbox::docker::{Container, Engine, Image};
use crate::sandbox::instance::{Built, Instance, Shell};
use crate::sandbox::native::Native;
use crate::sandbox::order::Order;
use crate::sandbox::residue::{self, Claim, Swept};
use crate::sandbox::{Choice, Kind, Prepared};
use detonate_evidence::error::{Error, Result};

pub(super) struct Supply {
    pub(super) terms: Terms,
    pub(super) claim: Arc<Claim>,
    /// By ID.
    images: Mutex<HashMap<String, (Engine, Image)>>,
}

impl Supply {
    pub(super) fn new(terms: Terms) -> Result<Self> {
        let claim = Arc::new(Claim::new(terms.pid)?);
        Ok(Self { terms, claim, images: Mutex::default() })
    }

    pub(super) fn prepare(
        &self,
        choice: Choice,
        image: Option<&str>,
        skip_build: bool,
    ) -> Result<Prepared> {
        Hierarchies::find()?;
        let server = self.terms.caller.for_server();
        let (uid, gid) = (server.uid, server.gid);
        let native =
            Prepared { kind: Kind::Native, image: None, node: None, python: None, uid, gid };
        let docker = |engine: Engine, found: Image| {
            let runtime = |name| image.is_none().then(|| found.runtime(name)).flatten();
            let (node, python, id) = (runtime("node"), runtime("python"), found.id.clone());
            self.images
                .lock()
                .unwrap_or_else(PoisonError::into_inner)
                .insert(id.clone(), (engine, found));
            Prepared { kind: Kind::Docker, image: Some(id), node, python, uid, gid }
        };
        let settings = &self.terms.engine;
        let standard = |engine: &Engine| Image::standard(engine, &settings.base_image, skip_build);
        match (choice, image) {
            (Choice::Native, None) => Ok(native),
            (Choice::Native, Some(_)) => {
                Err(Error::usage("the native sandbox cannot run an image")
                    .remedy("use --sandbox docker"))
            }
            (_, Some(_)) if !self.terms.images => Err(Error::new(
                "`detonate setup` did not grant running images",
            )
            .detail("granting that lets a user pull any image, and read all that the engine has")
            .remedy("run this with sudo, or grant it: sudo detonate setup --images")),
            (_, Some(_)) if self.terms.granted && every_process_is_dumpable() => {
                Err(Error::new("cannot run an image safely while fs.suid_dumpable is 1")
                    .remedy("run this with sudo, or: sudo sysctl fs.suid_dumpable=2"))
            }
            (_, Some(name)) => {
                let engine = Engine::connect(settings)?;
                Image::named(&engine, name, skip_build).map(|found| docker(engine, found))
            }
            (Choice::Docker, None) => {
                let engine = Engine::connect(settings)?;
                standard(&engine).map(|found| docker(engine, found))
            }
            (Choice::Auto, None) => {
                match Engine::connect(settings).map(|engine| (standard(&engine), engine)) {
                    Ok((Ok(found), engine)) => {
                        log::info!("using the docker sandbox");
                        return Ok(docker(engine, found));
                    }
                    Ok((Err(error), _)) if skip_build => return Err(error),
                    Ok((Err(error), _)) => {
                        log::warn!("using the native sandbox: {}", error.message)
                    }
                    Err(error) => {
                        log::debug!("{}", error.message);
                        log::info!(
                            "using the native sandbox, since no local Docker engine answers"
                        );
                    }
                }
                Ok(native)
            }
        }
    }

    pub(super) fn build(&self, order: Order, sources: Vec<OwnedFd>) -> Result<Built> {
        let claim = Arc::clone(&self.claim);
        let shell: Box<dyn Shell> = match order.kind {
            Kind::Native => Box::new(Native::new(claim)),
            Kind::Docker => {
                let images = self.images.lock().unwrap_or_else(PoisonError::into_inner);
                let found = order.image.as_ref().and_then(|id| images.get(id)).cloned();
                let (engine, image) =
                    found.ok_or_else(|| Error::new("the image is not prepared"))?;
                Box::new(Container::new(engine, image, claim))
            }
        };
        Instance::build(shell, order, sources, &self.terms.caller)
    }

    pub(super) fn clean(&self) -> Result<Swept> {
        let mut swept = residue::sweep_abandoned()?;
        match Engine::connect(&self.terms.engine) {
            Ok(engine) => swept.images = Image::remove_ours(&engine)?,
            Err(error) => log::debug!("{}", error.message),
        }
        Ok(swept)
    }
}

/// With this setting for debugging, a user can enter a container's root before it is made inert.
fn every_process_is_dumpable() -> bool {
    std::fs::read("/proc/sys/fs/suid_dumpable").is_ok_and(|value| value.starts_with(b"1"))
}
