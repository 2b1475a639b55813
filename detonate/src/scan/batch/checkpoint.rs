//! Tells a batch that resumes from one that starts. The *checkpoint* is a locked file with the batch's ID,
//! which is removed when the batch ends. Each server's [record](super::record) names the batch that made it.

use std::fs::{self, DirBuilder, File, OpenOptions};
use std::io::{self, Read as _, Write as _};
use std::os::unix::fs::{DirBuilderExt as _, OpenOptionsExt as _};
use std::path::{Path, PathBuf};

use super::digest;
use crate::error::{Context, Error, Remedy, Result};

pub struct Checkpoint {
    path: PathBuf,
    _lock: File,
    id: String,
    is_resumed: bool,
}

impl Checkpoint {
    /// Opens the checkpoint of the batch whose first server is `first`. So shards can share a folder, and a
    /// list can grow between two tries.
    pub fn open(out: &Path, first: &str, resume: bool) -> Result<Self> {
        let path = out.join(format!(".resume-{}", &digest(&first)[..16]));
        let open = || -> io::Result<File> {
            DirBuilder::new().recursive(true).mode(0o700).create(out)?;
            let mut options = OpenOptions::new();
            options.read(true).append(true).create(true).mode(0o600).custom_flags(libc::O_NOFOLLOW);
            options.open(&path)
        };
        let what = format!("cannot write to {}", out.display());
        let mut file = open().context(&what).remedy("--out with a folder of your own")?;
        file.try_lock().map_err(|_| {
            Error::usage(format!(
                "another scan of the same servers is writing to {}",
                out.display()
            ))
            .remedy("wait for it, or use another --out")
        })?;
        let mut id = String::new();
        let is_resumed = resume && file.read_to_string(&mut id).is_ok_and(|length| length > 0);
        if !is_resumed {
            id = format!("{:032x}", fastrand::u128(..));
            let written = file.set_len(0).and_then(|()| file.write_all(id.as_bytes()));
            written.and_then(|()| file.sync_all()).context(&what)?;
        }
        Ok(Self { path, _lock: file, id, is_resumed })
    }

    /// The same in each try, until the batch ends.
    pub fn id(&self) -> &str {
        &self.id
    }

    pub fn is_resumed(&self) -> bool {
        self.is_resumed
    }

    /// Makes the next batch start from the beginning.
    pub fn finish(self) {
        _ = fs::remove_file(self.path);
    }
}
