//! Finds and mends the executables in a *site*, the folder that pip installed packages in.

use std::collections::BTreeMap;
use std::fs;
use std::path::Path;

use crate::package::fetched::argv;
use crate::package::selection::normalised;
use crate::package::tree;
use detonate_evidence::paths::PACKAGE_DIR;

const SHEBANG: &str = "#!/usr/bin/env python3";

/// Moves pip's `bin` from `site` to `base`, and points its scripts at whichever Python the sandbox has.
pub(super) fn move_programs(site: &Path, base: &Path) -> std::io::Result<()> {
    let bin = base.join("bin");
    fs::create_dir_all(site.join("bin"))?;
    fs::rename(site.join("bin"), &bin)?;
    for name in tree::list(base, "bin") {
        if tree::first_line(&bin, &name).is_some_and(|line| line.starts_with("#!")) {
            let text = fs::read(bin.join(&name))?;
            // For a long path to Python, pip writes a shell line that Python reads as a string.
            let long = text.starts_with(b"#!/bin/sh\n'''exec'");
            let (line, rest) = text.split_at(memchr::memchr(b'\n', &text).unwrap_or_default());
            if long || memchr::memmem::find(line, b"python").is_some() {
                fs::write(bin.join(name), [SHEBANG.as_bytes(), rest].concat())?;
            }
        }
    }
    Ok(())
}

/// The programs that the distribution `name` installed, or else its runnable modules. `site` is in `root`.
pub(super) fn executables(name: &str, root: &Path, site: &str) -> BTreeMap<String, Vec<String>> {
    let record = tree::list(root, site).into_iter().find_map(|folder| {
        let (owner, _version) = folder.strip_suffix(".dist-info")?.rsplit_once('-')?;
        (normalised(owner) == normalised(name))
            .then(|| tree::read(root, format!("{site}/{folder}/RECORD")))?
    });
    let record = record.unwrap_or_default();
    let files = || record.lines().filter_map(|line| line.split(',').next());
    let programs: BTreeMap<_, _> = files()
        .filter_map(|file| file.strip_prefix("../")?.trim_start_matches("../").strip_prefix("bin/"))
        .filter_map(|name| {
            let path = format!("{PACKAGE_DIR}/bin/{name}");
            let script = tree::first_line(root, format!("bin/{name}"))? == SHEBANG;
            Some((name.to_owned(), if script { argv(["python3", &path]) } else { vec![path] }))
        })
        .collect();
    if !programs.is_empty() {
        return programs;
    }
    files()
        .filter_map(|file| file.strip_suffix("/__main__.py").filter(|module| !module.contains('/')))
        .map(|module| (module.to_owned(), argv(["python3", "-m", module])))
        .collect()
}
