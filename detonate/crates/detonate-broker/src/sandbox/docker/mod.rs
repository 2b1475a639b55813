//! The Docker backend. It speaks to the *engine*, the Docker daemon, through bollard, and uses only
//! a local one that root runs, since the tracer sees only this kernel.

mod container;
mod engine;
mod image;
mod init_binary;

pub(crate) use container::Container;
pub(crate) use engine::Engine;
pub use engine::EngineSettings;
pub(crate) use image::Image;

/// On every container, with the ID of the broker that made it.
const OWNER_LABEL: &str = "detonate.owner";
