//! Where detonate keeps what belongs to one user of one machine: evidence, and the backups of configs.

use std::path::PathBuf;

use crate::error::{Error, Result};

/// `$XDG_STATE_HOME/detonate`. By that specification, a relative value counts as none.
pub(crate) fn state_folder() -> Result<PathBuf> {
    let chosen =
        std::env::var_os("XDG_STATE_HOME").map(PathBuf::from).filter(|it| it.is_absolute());
    let base = chosen.or_else(|| Some(std::env::home_dir()?.join(".local/state")));
    let base =
        base.ok_or_else(|| Error::usage("you have no home folder").remedy("set XDG_STATE_HOME"))?;
    Ok(base.join("detonate"))
}
