//! `detonate clean`, which removes what detonate keeps between runs. The user's caches need no
//! privilege. Our Docker images, and the containers and cgroups that a crash left, are the broker's
//! to remove. With a folder, it removes old runs there instead.

use std::io;
use std::os::unix::fs::PermissionsExt as _;
use std::path::{Path, PathBuf};

use bytesize::ByteSize;

use super::keep_flags::KeepFlags;
use crate::console::print;
use crate::error::{Context as _, Error, Result};
use crate::evidence::Folder;
use crate::privileged::{Broker, drop_to_caller, sudo_command};
use crate::runs::Removed;
use crate::sandbox::{CACHE_ENTRIES, cache_dir};

const EXAMPLES: &str = "\
Without DIR, evidence folders, running sandboxes and the grant of `detonate setup` stay.

Examples:
  sudo detonate clean                  Remove the caches, the images and what a crash left
  detonate clean                       Without root or the grant: only the caches
  detonate clean DIR --keep-for 30d    Remove the older runs in DIR that have no finding";

#[derive(Debug, clap::Args)]
#[command(after_help = EXAMPLES)]
#[command(mut_group("keep", |group| group.requires("folder")))]
pub(super) struct Args {
    /// Remove old runs from this evidence folder, and nothing else
    #[arg(value_name = "DIR", requires = "keep")]
    folder: Option<PathBuf>,
    #[command(flatten)]
    keep: KeepFlags,
}

pub(super) fn run(args: Args) -> Result<u8> {
    if let Some(folder) = &args.folder {
        return remove_old_runs(folder, args.keep);
    }
    let broker = Broker::start();
    drop_to_caller()?;
    // The folder may be one that the user chose, so only our own names go.
    let cache = cache_dir()?;
    let mut caches = 0;
    for path in CACHE_ENTRIES.map(|name| cache.join(name)) {
        caches += usize::from(remove(&path).context(format!("cannot remove {}", path.display()))?);
    }
    _ = std::fs::remove_dir(&cache);
    print(format!(
        "{} {}\n",
        if caches > 0 { "removed the cache in" } else { "no cache in" },
        cache.display()
    ));

    let Ok(broker) = broker else {
        log::info!("images, and what a crash left, need root: {}", sudo_command("clean"));
        return Ok(0);
    };
    let runtime = tokio::runtime::Builder::new_current_thread().build();
    let removed = runtime.context("cannot start")?.block_on(async {
        let removed = broker.clean().await;
        broker.shutdown().await;
        removed
    })?;
    print(format!("removed images: {}\n", removed.images));
    print(format!(
        "removed after crashes: {} containers, {} cgroups\n",
        removed.containers, removed.cgroups
    ));
    Ok(0)
}

fn remove_old_runs(folder: &Path, keep: KeepFlags) -> Result<u8> {
    drop_to_caller()?;
    if Folder::runs_in(folder).is_empty() {
        return Err(Error::usage(format!("{} holds no runs", folder.display()))
            .remedy("the folder that --out gave"));
    }
    let Removed { runs, bytes, with_findings } = keep.retention().apply(folder)?;
    print(format!(
        "removed runs: {runs} ({}); kept for their findings: {with_findings}\n",
        ByteSize(bytes)
    ));
    Ok(0)
}

/// Tells whether `path` existed. No symlink is followed.
fn remove(path: &Path) -> io::Result<bool> {
    let Ok(status) = path.symlink_metadata() else { return Ok(false) };
    if !status.is_dir() {
        return std::fs::remove_file(path).map(|()| true);
    }
    // A package may hold a folder that even its owner cannot enter or change.
    let mut folders = vec![path.to_owned()];
    while let Some(folder) = folders.pop() {
        _ = std::fs::set_permissions(&folder, std::fs::Permissions::from_mode(0o700));
        let entries = folder.read_dir().into_iter().flatten().flatten();
        let inner = entries.filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_dir()));
        folders.extend(inner.map(|entry| entry.path()));
    }
    std::fs::remove_dir_all(path).map(|()| true)
}
