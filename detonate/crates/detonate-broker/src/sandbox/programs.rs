//! Has the kernel's Landlock refuse every program but those that are listed. init does this to itself, inside
//! the sandbox and with the server's few rights, and every later process inherits it.

use std::collections::BTreeSet;
use std::fs::File;
use std::io::{BufRead as _, BufReader, Read as _};
use std::path::{Path, PathBuf};

use landlock::{
    AccessFs, CompatLevel, Compatible as _, PathBeneath, PathFd, Ruleset, RulesetAttr as _,
    RulesetCreatedAttr as _, RulesetError,
};

use super::wire_spec::SCRATCH;
use detonate_evidence::error::{Error, Result};

/// The kernel executes one of these on behalf of each dynamically linked program.
const LOADERS: [&str; 4] = [
    "/lib64/ld-linux-x86-64.so.2",
    "/lib/ld-linux-aarch64.so.1",
    "/lib/ld-musl-x86_64.so.1",
    "/lib/ld-musl-aarch64.so.1",
];
/// Where system programs are that others start by their paths, and how deep.
const HELPER_FOLDERS: [(&str, usize); 4] =
    [("/usr/lib", 2), ("/usr/libexec", 2), ("/usr/local", 2), ("/opt", 2)];
/// The kernel reads this much of a script's first line.
const SHEBANG_BYTES: u64 = 256;

/// `programs` are as in [`super::Spec::programs`].
pub(super) fn allow_only(entrypoint: &Path, programs: &[String], search_path: &str) -> Result<()> {
    let folders = program_folders(search_path);
    let mut pending: Vec<PathBuf> = LOADERS.map(PathBuf::from).into();
    pending.push(entrypoint.to_owned());
    let mut allowed = BTreeSet::new();
    for program in programs {
        let path = Path::new(program);
        if !path.is_absolute() {
            pending.extend(folders.iter().map(|folder| folder.join(program)));
        } else if path.is_file() {
            pending.push(path.to_owned());
        } else if program.ends_with('/') || SCRATCH.iter().any(|folder| path.starts_with(folder)) {
            // Landlock names only what exists, so a program that is made later is allowed by its folder.
            let folder = path.ancestors().find(|it| it.is_dir()).filter(|it| it.parent().is_some());
            allowed.extend(folder.map(Path::to_owned));
        }
    }
    while let Some(file) = pending.pop() {
        if file.is_file() && allowed.insert(file.clone()) {
            pending.extend(interpreter(&file));
        }
    }
    restrict(&allowed).map_err(|cause| {
        Error::new("this kernel cannot enforce a lock, since Landlock is off or missing")
            .detail(cause.to_string())
            .remedy(
                "add landlock to the kernel's lsm= list, or pass --warn-only to enforce nothing",
            )
    })
}

fn restrict(allowed: &BTreeSet<PathBuf>) -> Result<(), RulesetError> {
    let ruleset = Ruleset::default().set_compatibility(CompatLevel::HardRequirement);
    // Any ruleset forbids moving a file to another folder unless it allows that, which Linux can since 5.19.
    let ruleset =
        ruleset.handle_access(AccessFs::Execute)?.set_compatibility(CompatLevel::BestEffort);
    let rights = allowed
        .iter()
        .map(|path| (&**path, AccessFs::Execute))
        .chain([(Path::new("/"), AccessFs::Refer)]);
    let rules = rights
        .filter_map(|(path, right)| Some(Ok(PathBeneath::new(PathFd::new(path).ok()?, right))));
    let created = ruleset
        .handle_access(AccessFs::Refer)?
        .create()?
        .add_rules::<_, _, _, RulesetError>(rules)?;
    created.restrict_self().map(drop)
}

/// The folders in which a system program may be.
fn program_folders(search_path: &str) -> Vec<PathBuf> {
    let mut folders: Vec<PathBuf> =
        std::env::split_paths(search_path).filter(|it| it.is_absolute()).collect();
    for (top, depth) in HELPER_FOLDERS {
        let found = walkdir::WalkDir::new(top).max_depth(depth).into_iter().flatten();
        let found =
            found.filter(|entry| entry.file_type().is_dir()).map(walkdir::DirEntry::into_path);
        folders.extend(found.flat_map(|folder| [folder.join("bin"), folder]));
    }
    folders.retain(|folder| folder.is_dir());
    folders
}

/// The program that a script's first line names. A trace shows only the script.
fn interpreter(script: &Path) -> Option<PathBuf> {
    let mut line = String::new();
    BufReader::new(File::open(script).ok()?.take(SHEBANG_BYTES)).read_line(&mut line).ok()?;
    Some(line.strip_prefix("#!")?.split_whitespace().next()?.into())
}
