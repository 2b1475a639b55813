//! The Docker sandbox, through bollard.

mod container;
mod engine;
mod image;
mod loader;

pub(crate) use container::Container;
pub(crate) use engine::Engine;
pub use engine::Settings;
pub(crate) use image::Image;

/// On every container, with the ID of the broker that made it.
const OWNER_LABEL: &str = "detonate.owner";
