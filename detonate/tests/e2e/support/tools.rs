//! Third-party packages that tests need, installed once under `target/tmp`. None of their code runs here.

use std::fs::{self, File};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::path::{Path, PathBuf};
use std::process::Command;

use super::Outcome;

/// A folder whose `node_modules` holds what `lock` pins.
pub fn npm(manifest: &str, lock: &str) -> PathBuf {
    install_once("npm", lock, |folder| {
        fs::write(folder.join("package.json"), manifest).unwrap();
        fs::write(folder.join("package-lock.json"), lock).unwrap();
        let flags = ["ci", "--ignore-scripts", "--no-audit", "--no-fund"];
        Outcome::of(Command::new("npm").args(flags).current_dir(folder)).exits(0);
    })
}

/// A folder for `PYTHONPATH`, with wheels for the `python3` on this machine.
pub fn pip(requirements: &[&str]) -> PathBuf {
    install_once("pip", requirements, |folder| {
        let flags = ["-m", "pip", "install", "--quiet", "--only-binary", ":all:", "--target"];
        Outcome::of(Command::new("python3").args(flags).arg(folder).args(requirements)).exits(0);
    })
}

fn install_once(kind: &str, recipe: impl Hash, install: impl FnOnce(&Path)) -> PathBuf {
    let mut hasher = DefaultHasher::new();
    recipe.hash(&mut hasher);
    let name = format!("{kind}-{:016x}", hasher.finish());
    let folder = Path::new(env!("CARGO_TARGET_TMPDIR")).join(name);
    fs::create_dir_all(&folder).unwrap();
    let lock = File::open(&folder).unwrap();
    lock.lock().unwrap();
    if !folder.join(".installed").exists() {
        install(&folder);
        fs::write(folder.join(".installed"), "").unwrap();
    }
    folder
}
