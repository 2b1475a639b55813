//! Records which servers of a batch are done, so that an interrupted batch can resume. The file has
//! one JSON line for each, and is removed when the batch ends.

use std::collections::HashMap;
use std::fs::{self, DirBuilder, File, OpenOptions};
use std::io::{self, Read as _, Write as _};
use std::os::unix::fs::{DirBuilderExt as _, OpenOptionsExt as _};
use std::path::{Path, PathBuf};

use data_encoding::HEXLOWER;
use sha2::{Digest, Sha256};

use super::Row;
use crate::error::{Context, Error, Remedy, Result};

/// The open, locked file, and the rows that it held by the digests of their jobs' keys.
pub struct Checkpoint {
    path: PathBuf,
    file: File,
    done: HashMap<String, Row>,
}

impl Checkpoint {
    /// Opens the checkpoint of the batch with these jobs. Its name depends on the first, so that shards
    /// can share a folder, and a list can grow between two tries.
    pub fn open(out: &Path, keys: &[&str], resume: bool) -> Result<Self> {
        let path = out.join(format!(".resume-{}.jsonl", digest(keys.first().unwrap_or(&""))));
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
        let mut text = Vec::new();
        if resume { file.read_to_end(&mut text).map(drop) } else { file.set_len(0) }
            .context(&what)?;
        // A crash may have cut the last line, and someone may have removed a server's evidence.
        let lines =
            text.split(|&byte| byte == b'\n').filter_map(|line| serde_json::from_slice(line).ok());
        let has_evidence =
            |(_, row): &(String, Row)| row.evidence.as_ref().is_some_and(|folder| folder.is_dir());
        Ok(Self { path, file, done: lines.filter(has_evidence).collect() })
    }

    pub fn done(&self, key: &str) -> Option<&Row> {
        self.done.get(&digest(key))
    }

    pub fn record(&mut self, key: &str, row: &Row) -> Result<()> {
        let line = serde_json::to_string(&(digest(key), row)).map_err(io::Error::from);
        let written = line.and_then(|line| self.file.write_all(format!("\n{line}").as_bytes()));
        written.context(format_args!("cannot write {}", self.path.display()))
    }

    /// Makes the next batch start from the beginning.
    pub fn finish(self) {
        _ = fs::remove_file(self.path);
    }
}

fn digest(key: &str) -> String {
    HEXLOWER.encode(&Sha256::digest(key)[..8])
}
