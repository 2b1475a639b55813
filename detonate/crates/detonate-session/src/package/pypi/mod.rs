//! Fetches Python packages into a tree that the sandbox's Python takes as its user site.
//!
//! Unlike `PYTHONPATH`, a user site has its `.pth` files read. Unlike a virtual environment, it
//! names no interpreter, so one tree serves both sandboxes.
//!
//! Building a source archive runs its code. So pip is given a *stand-in wheel* with only the
//! archive's metadata, and the real build becomes an install step.

mod pip;

use std::collections::BTreeMap;
use std::fs;
use std::path::Path;

use pep440_rs::{Version, VersionSpecifiers};
use serde::Deserialize;
use serde_json::Value;

pub(super) use self::pip::Pip;
use super::Requirement;
use super::fetched::{Fetched, Script};
use super::manager::{Manager, Resolved, argv, first_line};
use detonate_evidence::Package;
use detonate_evidence::error::{Context, Error, Result};
use detonate_evidence::paths::PACKAGE_DIR;

const BUILD: &str = include_str!("build.py");

/// What `fetch.py` read from a source archive.
#[derive(Deserialize)]
struct SourceArchive {
    sha256: String,
    /// What its build needs.
    requires: Vec<String>,
}

impl Manager for Pip {
    /// uvx takes the newest release and finds a Python for it, where pip passes over those that need another.
    fn resolve(&self, requirement: &Requirement, scratch: &Path) -> Result<Resolved> {
        let find = |more: &[&str]| {
            let (options, specs) =
                ([&["--dry-run", "--no-deps"], more].concat(), [requirement.to_string()]);
            let found = self.install(&options, &specs, scratch, &scratch.join("sources"))?;
            let field = |name| Some(found.first()?["metadata"][name].as_str()?.to_owned());
            let version = field("version");
            let version =
                version.ok_or_else(|| Error::new(format!("pip found no {requirement}")))?;
            Ok::<_, Error>((version, field("requires_python").unwrap_or_default()))
        };
        let (newest, needs) = find(&["--ignore-requires-python"])?;
        let version = if admits(&needs, &self.python) { newest.clone() } else { find(&[])?.0 };
        let passed_over = (version != newest).then(|| {
            format!("{} {newest} needs Python {needs}, not {}", requirement.name, self.python)
        });
        Ok(Resolved { versions: format!("=={version}"), passed_over })
    }

    fn fetch(
        &self,
        main: &Requirement,
        with: &[String],
        pins: &[(&str, &str)],
        tree: &Path,
    ) -> Result<Fetched> {
        let minor = self.python.split('.').take(2).collect::<Vec<_>>().join(".");
        let site = format!("lib/python{minor}/site-packages");
        let mut specs = [&[main.to_string()], with].concat();
        for (name, version) in pins {
            specs.push(Requirement::pypi(&format!("{name}=={version}"))?.to_string());
        }
        let sources = tree.join("sources");
        let items = self.install(&["--prefer-binary"], &specs, &tree.join(&site), &sources)?;
        move_programs(&tree.join(&site), tree).context("cannot install the executables")?;

        let mut fetched = Fetched {
            executables: executables(&main.name, tree, &tree.join(&site)),
            bin: format!("{PACKAGE_DIR}/bin"),
            homepage: homepage(&main.name, &items),
            env: [("PYTHONUSERBASE".to_owned(), PACKAGE_DIR.to_owned())].into(),
            ..Fetched::default()
        };
        let site = format!("{PACKAGE_DIR}/{site}");
        for item in &items {
            let mut package = package(item);
            if let Some((stem, archive)) = source_archive(item, &sources) {
                let env = sources.join(format!("{stem}.env"));
                self.install(
                    &["--only-binary=:all:"],
                    &archive.requires,
                    &env,
                    &tree.join("none"),
                )?;
                move_programs(&env, &env).context("cannot install the build's executables")?;
                package.hash = Some(format!("sha256:{}", archive.sha256));
                let stem = format!("{PACKAGE_DIR}/sources/{stem}");
                fetched.scripts.push(Script {
                    label: format!("the build of {} {}", package.name, package.version),
                    command: argv(["python3", "-S", "-c", BUILD, &stem, &site, &fetched.bin]),
                    workdir: "/tmp".to_owned(),
                    untrusted: true,
                    required: true,
                    ..Script::default()
                });
            }
            fetched.packages.push(package);
        }
        fetched.packages.sort();
        // The tree is read-only when the server runs, so otherwise each start would compile it again.
        fetched.scripts.push(Script {
            label: "byte-compilation".to_owned(),
            command: argv(["python3", "-I", "-S", "-W", "ignore", "-c", COMPILE, &site]),
            workdir: "/".to_owned(),
            ..Script::default()
        });
        Ok(fetched)
    }
}

/// Whether the PEP 440 `specifiers` are valid, and hold for `version`.
fn admits(specifiers: &str, version: &str) -> bool {
    let parsed = specifiers.parse::<VersionSpecifiers>().ok().zip(version.parse::<Version>().ok());
    parsed.is_some_and(|(specifiers, version)| specifiers.contains(&version))
}

/// Whether CPython `version` meets a `--python` request: `3.12`, `python3.12`, `cpython@3.12` or `>=3.10`.
pub(super) fn is_python(request: &str, version: &str) -> bool {
    let bare = request.strip_prefix("cpython").or(request.strip_prefix("python"));
    match bare.unwrap_or(request).trim_start_matches(['@', '-']) {
        series if series.starts_with(|c: char| c.is_ascii_digit()) => {
            admits(&format!("=={series}.*"), version)
        }
        specifiers => admits(specifiers, version),
    }
}

/// Leaves out test suites, and ignores the files that do not compile, such as templates.
const COMPILE: &str = "import compileall, re, sys; \
    compileall.compile_dir(sys.argv[1], quiet=2, rx=re.compile('/tests?/'))";

fn package(item: &Value) -> Package {
    let text = |key: &str| item["metadata"][key].as_str().unwrap_or_default().to_owned();
    let archive = &item["download_info"]["archive_info"];
    let hash = archive["hashes"]["sha256"].as_str().map(|hash| format!("sha256:{hash}"));
    let hash = hash.or_else(|| Some(archive["hash"].as_str()?.replacen('=', ":", 1)));
    Package { name: text("name"), version: text("version"), hash }
}

/// The home page of the distribution `name`, from either of the fields that can hold it.
fn homepage(name: &str, items: &[Value]) -> Option<String> {
    let is_it = |item: &&Value| normalised(&package(item).name) == normalised(name);
    let metadata = &items.iter().find(is_it)?["metadata"];
    let mut links = metadata["project_url"].as_array().into_iter().flatten();
    let labelled = links.find_map(|link| {
        let (label, address) = link.as_str()?.split_once(", ")?;
        label.eq_ignore_ascii_case("homepage").then_some(address)
    });
    labelled.or(metadata["home_page"].as_str()).map(str::to_owned)
}

fn normalised(name: &str) -> String {
    name.to_lowercase().replace(['-', '.'], "_")
}

/// The source archive behind `item`, if `item` is a stand-in wheel, and the stem of its files.
fn source_archive(item: &Value, sources: &Path) -> Option<(String, SourceArchive)> {
    let wheel =
        url::Url::parse(item["download_info"]["url"].as_str()?).ok()?.to_file_path().ok()?;
    let stem = wheel.file_name()?.to_str()?.strip_suffix("-py3-none-any.whl")?;
    let json = fs::read(sources.join(format!("{stem}.json"))).ok()?;
    Some((stem.to_owned(), serde_json::from_slice(&json).ok()?))
}

/// Moves pip's `bin` from `site` to `base`, and points its scripts at the sandbox's Python.
fn move_programs(site: &Path, base: &Path) -> std::io::Result<()> {
    let bin = base.join("bin");
    fs::create_dir_all(site.join("bin"))?;
    fs::rename(site.join("bin"), &bin)?;
    for entry in fs::read_dir(bin)? {
        let path = entry?.path();
        if first_line(&path).is_some_and(|line| line.starts_with("#!")) {
            let text = fs::read(&path)?;
            // For a long path to Python, pip writes a shell line that Python reads as a string.
            let long = text.starts_with(b"#!/bin/sh\n'''exec'");
            let (line, rest) = text.split_at(memchr::memchr(b'\n', &text).unwrap_or_default());
            if long || memchr::memmem::find(line, b"python").is_some() {
                fs::write(&path, [SHEBANG.as_bytes(), rest].concat())?;
            }
        }
    }
    Ok(())
}

const SHEBANG: &str = "#!/usr/bin/env python3";

/// The programs that the distribution `name` installed, or else its runnable modules.
fn executables(name: &str, tree: &Path, site: &Path) -> BTreeMap<String, Vec<String>> {
    let record = fs::read_dir(site).into_iter().flatten().flatten().find_map(|entry| {
        let folder = entry.file_name().into_string().ok()?;
        let (owner, _version) = folder.strip_suffix(".dist-info")?.rsplit_once('-')?;
        (normalised(owner) == normalised(name))
            .then(|| fs::read_to_string(entry.path().join("RECORD")).ok())?
    });
    let record = record.unwrap_or_default();
    let files = || record.lines().filter_map(|line| line.split(',').next());
    let programs: BTreeMap<_, _> = files()
        .filter_map(|file| file.strip_prefix("../")?.trim_start_matches("../").strip_prefix("bin/"))
        .filter_map(|name| {
            let path = format!("{PACKAGE_DIR}/bin/{name}");
            let script = first_line(&tree.join("bin").join(name))? == SHEBANG;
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

#[cfg(test)]
mod tests {
    #[test]
    fn a_request_for_a_python_is_met_only_by_that_one() {
        let is_met = |request| super::is_python(request, "3.11.7");
        assert!(
            ["3", "3.11", "3.11.7", "python3", "python", "cpython@3.11", ">=3.10"]
                .into_iter()
                .all(is_met)
        );
        assert!(
            !["3.1", "3.12", ">=3.12", "pypy3.11", "./python", "3.11t"].into_iter().any(is_met)
        );
    }
}
