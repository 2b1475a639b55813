//! Tries whether an engine can run our container at all. One may answer and build our image, and still refuse
//! the container's settings or its mounts, as Snap's Docker does.
//!
//! A trial costs as much as a sandbox, so one that worked is remembered until the engine, the image or
//! detonate is another.

use std::os::unix::fs::MetadataExt as _;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::{Container, Engine, Image};
use crate::sandbox::cleanup::{self, StateDir};
use crate::sandbox::instance::Instance;
use crate::sandbox::wire_spec::WireSpec;
use crate::sandbox::{Account, Prepared, Spec};
use detonate_evidence::error::Result;

/// Beside the brokers' state folders: what the last trial that worked was made with.
const RECORD: &str = "engine.tried";

/// Builds a sandbox of `image` for `caller`, and removes it before anything runs in it.
pub(crate) fn try_container(
    (engine, image): (&Engine, &Image),
    prepared: &Prepared,
    state: &Arc<StateDir>,
    caller: &Account,
) -> Result<()> {
    // An engine makes its socket anew each time that it starts.
    let identity = |path: &Path| {
        path.metadata().ok().map(|it| (it.dev(), it.ino(), it.ctime(), it.ctime_nsec()))
    };
    let tried = format!(
        "{:?}",
        (identity(engine.socket()), &image.id, identity("/proc/self/exe".as_ref()))
    );
    let record = record()?;
    if std::fs::read_to_string(&record).is_ok_and(|last| last == tried) {
        return Ok(());
    }
    let spec = Spec { command: vec!["true".to_owned()], untraced: true, ..Spec::default() };
    let (spec, sources) = WireSpec::from_spec(prepared, &spec)?;
    // The broker does not wait for this thread, so it must look for the container when it ends.
    state.mark_dirty();
    let container = Container::new(engine.clone(), image.clone(), Arc::clone(state));
    let built = Instance::build(Box::new(container), spec, sources, caller)?;
    built.instance.kill();
    built.instance.remove()?;
    _ = std::fs::write(record, tried);
    Ok(())
}

/// Makes the next run try the engine again.
pub(super) fn forget() {
    _ = record().map(std::fs::remove_file);
}

fn record() -> Result<PathBuf> {
    cleanup::folder().map(|folder| folder.join(RECORD))
}
