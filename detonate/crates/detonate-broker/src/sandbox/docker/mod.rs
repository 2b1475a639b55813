//! The Docker backend. It speaks to the *engine*, the Docker daemon or Podman, through bollard, and uses only
//! a local one that root runs, since the tracer sees only this kernel.

mod container;
mod engine;
mod image;
mod init_binary;
mod podman;
mod trial;

pub(crate) use container::Container;
pub(crate) use engine::Engine;
pub use engine::EngineSettings;
pub(crate) use image::Image;
pub(crate) use trial::try_container;

/// On every container, with the ID of the broker that made it.
const OWNER_LABEL: &str = "detonate.owner";
