//! Fetches npm packages with the user's own npm, and so with their registry settings. npm runs with
//! scripts switched off and unable to start a process, so none of a package's code runs on the
//! host.

mod lock;
mod scripts;

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use serde_json::Value;

use super::Requirement;
use super::fetched::Fetched;
use super::manager::{Manager, Resolved, argv, failure, first_line, run};
use crate::mcp::envelope::without_lone_surrogates;
use detonate_broker::sandbox::interpreters;
use detonate_evidence::error::{Context, Error, Result};
use detonate_evidence::paths::PACKAGE_DIR;

/// Runs npm with `child_process` disabled.
const GUARD: &str = include_str!("guard.cjs");
const LATEST: &str = "dist-tags.latest";

/// Settings that override the user's: they keep a package's code and the host's files out.
const SETTINGS: [(&str, &str); 13] = [
    ("npm_config_ignore_scripts", "true"),
    ("npm_config_allow_git", "none"),
    ("npm_config_install_links", "false"),
    ("npm_config_global", "false"),
    ("npm_config_dry_run", "false"),
    ("npm_config_package_lock", "true"),
    ("npm_config_lockfile_version", "3"),
    ("npm_config_bin_links", "true"),
    ("npm_config_engine_strict", "false"),
    ("npm_config_audit", "false"),
    ("npm_config_fund", "false"),
    ("npm_config_color", "false"),
    ("npm_config_update_notifier", "false"),
];

/// The host's npm.
pub(super) struct Npm {
    node: PathBuf,
    cli: PathBuf,
    max_bytes: u64,
}

impl Npm {
    /// Finds the npm that belongs to the host's Node.
    pub fn find(max_bytes: u64) -> Result<Self> {
        let missing = || {
            Error::new("cannot find npm, which fetches npm packages")
                .remedy("install Node.js with npm")
        };
        let node = interpreters::node().ok_or_else(missing)?.program;
        let beside =
            ["npm", "../lib/node_modules/npm/bin/npm-cli.js"].map(|npm| node.with_file_name(npm));
        let path = interpreters::search_path();
        let cli = beside
            .into_iter()
            .chain(std::env::split_paths(&path).map(|folder| folder.join("npm")))
            .filter_map(|candidate| candidate.canonicalize().ok())
            .find(|candidate| candidate.ends_with("npm-cli.js"))
            .ok_or_else(missing)?;
        Ok(Self { node, cli, max_bytes })
    }

    /// Installs exactly what the lock file names.
    pub fn install_locked(
        &self,
        name: &str,
        manifest: &str,
        lock: &str,
        tree: &Path,
    ) -> Result<()> {
        write(tree, "package.json", manifest)?;
        write(tree, "package-lock.json", lock)?;
        self.run(tree, name, &["ci"]).map(drop)
    }

    /// The address that the user's own settings give for `key`, which is `registry` or a scope's.
    pub fn registry(&self, key: &str) -> Result<String> {
        let folder = tempfile::tempdir().context("cannot ask npm for its settings")?;
        write(folder.path(), "package.json", "{}")?;
        match self.run(folder.path(), key, &["config", "get", key])?.trim() {
            "undefined" if key != "registry" => self.registry("registry"),
            address => Ok(address.to_owned()),
        }
    }

    /// What the registry says of `package`. With one field it is that field's value.
    fn view(&self, folder: &Path, package: &Requirement, fields: &[&str]) -> Result<Value> {
        let spec = package.to_string();
        let query = ["view", "--json", "--fetch-retries=1", "--fetch-retry-mintimeout=500", &spec];
        let answer = self.run(folder, &spec, &[&query, fields].concat())?;
        // It prints nothing for a field that is missing.
        let answer = if answer.trim().is_empty() { "null" } else { &answer };
        serde_json::from_str(&without_lone_surrogates(answer))
            .context(format_args!("cannot read what the registry says of {spec}"))
    }

    fn run(&self, folder: &Path, subject: &str, arguments: &[&str]) -> Result<String> {
        let mut npm = Command::new(&self.node);
        npm.args(["-e", GUARD, "--"]).arg(&self.cli).args(arguments);
        // A lock file of our own may hold addresses.
        npm.envs((arguments != ["ci"]).then_some(("npm_config_allow_remote", "none")));
        let output = run(npm.current_dir(folder).envs(SETTINGS), folder, self.max_bytes)?;
        if output.status.success() {
            return Ok(String::from_utf8_lossy(&output.stdout).into_owned());
        }
        let stderr = String::from_utf8_lossy(&output.stderr);
        let mentions = |phrases: &[&str]| phrases.iter().any(|phrase| stderr.contains(phrase));
        let remedy = if mentions(&["no program may run", "EALLOWGIT", "EALLOWREMOTE"]) {
            "a dependency comes from git, a folder or an address, and fetching it could run its code: \
             install the server yourself, then use dir:PATH -- COMMAND"
        } else if mentions(&["E404", "ETARGET", "ENOVERSIONS"]) {
            "check the name and the version, and that your registry has them"
        } else {
            "check the network, and your registry settings with `npm config list`"
        };
        Err(failure(format!("npm cannot fetch {subject}"), &stderr).remedy(remedy))
    }
}

impl Manager for Npm {
    fn resolve(&self, requirement: &Requirement, scratch: &Path) -> Result<Resolved> {
        write(scratch, "package.json", "{}")?;
        let matches = match self.view(scratch, requirement, &["version", LATEST])? {
            Value::Array(matches) => matches,
            only => vec![only],
        };
        // The matches come in no order. npm takes the one tagged `latest`, or else the highest.
        let ranked = matches.iter().filter_map(|found| {
            let version = found["version"].as_str().or(found.as_str())?;
            let parsed = nodejs_semver::Version::parse(version).ok();
            Some((found[LATEST] == version, parsed, version))
        });
        let resolved = |version| Resolved { versions: format!("@{version}"), passed_over: None };
        ranked.max().map(|(.., version)| resolved(version)).ok_or_else(|| {
            Error::new(format!("no version matches {requirement}"))
                .remedy(format!("npm view {} versions", requirement.name))
        })
    }

    fn fetch(
        &self,
        main: &Requirement,
        with: &[String],
        pins: &[(&str, &str)],
        tree: &Path,
    ) -> Result<Fetched> {
        let spec = main.to_string();
        write(tree, "package.json", &manifest(main, with, pins).to_string())?;
        let mut arguments = vec!["install", "--save", "--", &spec];
        arguments.extend(with.iter().map(String::as_str));
        self.run(tree, &spec, &arguments)?;

        let lock = lock::Lock::read(tree)?;
        let location = format!("node_modules/{}", main.name);
        let package = lock.packages.get(&location).ok_or_else(|| {
            Error::new(format!("npm did not install {spec}")).remedy("check `npm config list`")
        })?;
        let bin = format!("{PACKAGE_DIR}/node_modules/.bin");
        let mut executables = BTreeMap::new();
        for (name, file) in &package.bin {
            // Started by its link, as npx does, since some servers look at their own name.
            let link = format!("{bin}/{name}");
            let Some(line) = first_line(&tree.join(&location).join(file)) else { continue };
            let runs_directly = line.starts_with("\x7fELF")
                || (line.starts_with("#!") && !line.trim_end().ends_with("node"));
            let command = if runs_directly { vec![link] } else { argv(["node", &link]) };
            executables.insert(name.clone(), command);
        }
        Ok(Fetched {
            packages: lock.packages(),
            executables,
            bin,
            node: package.engines["node"].as_str().map(str::to_owned),
            homepage: homepage(&tree.join(&location)),
            scripts: scripts::in_order(&lock, tree, |spec| {
                self.view(tree, &Requirement::npm(spec)?, &["scripts"])
            })?,
            ..Fetched::default()
        })
    }
}

/// A project whose indirect dependencies keep to `pins`. npm lets nothing override a direct one.
fn manifest(main: &Requirement, with: &[String], pins: &[(&str, &str)]) -> Value {
    let is_direct = |name: &str| {
        name == main.name
            || with.iter().any(|it| Requirement::npm(it).is_ok_and(|it| it.name == name))
    };
    let overrides = pins.iter().filter(|(name, _)| !is_direct(name)).map(|&(name, version)| {
        let is_only = pins.iter().filter(|(other, _)| *other == name).count() == 1;
        (if is_only { name.to_owned() } else { format!("{name}@{version}") }, version)
    });
    serde_json::json!({ "private": true, "overrides": overrides.collect::<Value>() })
}

fn homepage(package: &Path) -> Option<String> {
    let manifest: Value =
        serde_json::from_slice(&fs::read(package.join("package.json")).ok()?).ok()?;
    manifest["homepage"].as_str().map(str::to_owned)
}

fn write(folder: &Path, name: &str, text: &str) -> Result<()> {
    fs::write(folder.join(name), text).context(format_args!("cannot write to {}", folder.display()))
}
