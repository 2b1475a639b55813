//! Reads which files were the user's at the start, from `user-files.jsonl`. A run of the first release,
//! and a log of strace's, have no such file.

use std::path::Path;

use detonate_evidence::error::Result;
use detonate_evidence::secrets::Masker;
use detonate_evidence::{USER_FILES, UserFile};

use super::Tail;

/// A path has up to 4 KiB, and each of its bytes can take six.
const LONGEST_LINE: usize = 64 << 10;

/// The listing, which is whole before the run begins. Damage shows when its checksum is compared.
pub(crate) fn user_files(folder: &Path, masker: &Masker) -> Result<Vec<UserFile>> {
    let mut files = Vec::new();
    if let Some(mut tail) = Tail::open(folder, USER_FILES, LONGEST_LINE)? {
        while let Some(line) = tail.next_or_rest(true)? {
            files.extend(serde_json::from_str::<UserFile>(&masker.mask_distinctive(&line.text)));
        }
    }
    Ok(files)
}
