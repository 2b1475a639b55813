//! Fetches npm packages with the npm of the Node that will run them, in a fetch sandbox. npm has
//! scripts switched off there, and neither a shell for them nor git.

mod lock;
mod mirror;
mod scripts;
mod settings;
mod workspace;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use serde_json::Value;

use self::lock::Lock;
use self::mirror::Mirror;
pub(super) use self::scripts::{Manifest, step_variables};
pub(super) use self::settings::Settings;
pub(super) use self::workspace::fetch_project;
use super::fetch::{self, Fetcher, MIRROR, SCRATCH};
use super::fetched::{self, Fetched, PACKAGES, argv};
use super::registry::Release;
use super::selection::Selection;
use super::{OUTSIDE, Requirement, tree};
use detonate_broker::sandbox::{PlantedFile, Spec};
use detonate_evidence::error::{Error, Result};
use detonate_evidence::paths::PACKAGE_DIR;

const PLAIN_MODES: (&str, &str) = ("/srv/plain-modes.cjs", include_str!("plain-modes.cjs"));
/// How npm warns of a file that it went on without.
const UNWRITTEN: [&str; 2] = ["TAR_ENTRY_ERROR EPERM", "TAR_ENTRY_ERROR ENOSPC"];
const SETTINGS: [(&str, &str); 12] = [
    ("ignore_scripts", "true"),
    // Many versions of npm run the `prepare` script of a folder or a repository all the same.
    ("script_shell", "/bin/true"),
    ("git", "/bin/false"),
    ("replace_registry_host", "always"),
    ("install_links", "false"),
    ("lockfile_version", "3"),
    ("audit", "false"),
    ("fund", "false"),
    ("color", "false"),
    ("update_notifier", "false"),
    ("fetch_retries", "1"),
    ("fetch_retry_mintimeout", "500"),
];

/// npm, with the registry that it will see.
pub(super) struct Npm<'a> {
    fetcher: &'a Fetcher,
    mirror: Mirror,
    /// A sandbox with the server's Node.
    sandbox: Spec,
    max_bytes: u64,
}

impl<'a> Npm<'a> {
    pub fn new(
        fetcher: &'a Fetcher,
        sandbox: Spec,
        selection: &Selection,
        max_bytes: u64,
    ) -> Result<Self> {
        Ok(Self { fetcher, mirror: Mirror::new(selection.clone())?, sandbox, max_bytes })
    }

    /// The release that npm would take: the one tagged `latest` if that fits, or else the highest.
    pub fn resolve(&self, requirement: &Requirement) -> Result<Release> {
        let packument = self.fetcher.block_on(self.mirror.packument(&requirement.name))?;
        let packument = packument.ok_or_else(|| {
            Error::new(format!("your npm registry has no package {}", requirement.name))
                .remedy("check the name, and that `npm config list` shows the right registry")
        })?;
        let wanted = requirement.versions.strip_prefix('@').unwrap_or("latest");
        let tagged = |tag: &str| packument.tags.get(tag).and_then(Value::as_str);
        let in_range = || {
            let range = nodejs_semver::Range::parse(if wanted == "latest" { "*" } else { wanted });
            let range = range.ok()?;
            let fits = |text: &&str| text.parse().is_ok_and(|version| range.satisfies(&version));
            tagged("latest").filter(fits).or_else(|| packument.highest(|it| range.satisfies(it)))
        };
        let version = tagged(wanted).or_else(in_range).ok_or_else(|| {
            Error::new(format!("no version matches {requirement}"))
                .remedy(format!("check the version: npm view {} versions", requirement.name))
        })?;
        Ok(Release {
            // It goes on npm's command line.
            versions: Requirement::npm(&format!("{}@{version}", requirement.name))?.versions,
            interpreters: packument.field(version, "engines")["node"].as_str().map(str::to_owned),
            published: packument.time[version].as_str().map(str::to_owned),
        })
    }

    /// Installs exactly what the lock file names.
    pub fn install_locked(
        &self,
        name: &str,
        manifest: &str,
        lock: &str,
        tree: &Path,
    ) -> Result<()> {
        tree::write(&tree.join(PACKAGES).join("package.json"), manifest)?;
        tree::write(&tree.join(PACKAGES).join("package-lock.json"), lock)?;
        self.run(tree, PACKAGE_DIR, name, &["ci"])
    }

    /// Fetches into the empty folder `tree`.
    pub fn fetch(&self, main: &Requirement, with: &[String], tree: &Path) -> Result<Fetched> {
        let (spec, root) = (main.to_string(), tree.join(PACKAGES));
        tree::write(&root.join("package.json"), r#"{"private": true}"#)?;
        let mut arguments = vec!["install", "--save", "--", &spec];
        arguments.extend(with.iter().map(String::as_str));
        self.run(tree, PACKAGE_DIR, &spec, &arguments)?;

        let lock = Lock::read(&root, Path::new(""), false)?;
        let location = format!("node_modules/{}", main.name);
        let package = lock.packages.get(&location).ok_or_else(|| {
            Error::new(format!("npm did not install {spec}")).remedy("name another version")
        })?;
        let bin = format!("{PACKAGE_DIR}/node_modules/.bin");
        let mut executables = BTreeMap::new();
        let is_one_file = package.bin.values().all(|it| Some(it) == package.bin.values().next());
        for (name, file) in &package.bin {
            let Some(line) = tree::first_line(&root, Path::new(&location).join(file)) else {
                continue;
            };
            // Started by its link, as npx does, since some servers look at their own name.
            executables.insert(name.clone(), command(&line, &format!("{bin}/{name}")));
        }
        let manifest = Manifest::read(&root, Path::new(&location))?.unwrap_or_default();
        Ok(Fetched {
            packages: lock.packages(),
            default_executable: executables.keys().next().filter(|_| is_one_file).cloned(),
            executables,
            bins: vec![bin],
            homepage: manifest.homepage,
            scripts: self.install_scripts(&lock, &root, Path::new(PACKAGE_DIR))?,
            ..Fetched::default()
        })
    }

    /// Runs npm in the guest folder `workdir`, with write access to `tree`.
    fn run(&self, tree: &Path, workdir: &str, subject: &str, arguments: &[&str]) -> Result<()> {
        let mut spec = Spec {
            command: argv(["npm"]),
            args: arguments.iter().map(|&word| word.to_owned()).collect(),
            workdir: Some(PathBuf::from(workdir)),
            mounts: fetched::mounts(tree, true),
            files: vec![PlantedFile::new(PLAIN_MODES.0, PLAIN_MODES.1)],
            env: [("NODE_OPTIONS".to_owned(), format!("--require={}", PLAIN_MODES.0))].into(),
            ..self.sandbox.clone()
        };
        let (registry, cache) = (format!("http://{MIRROR}/"), format!("{SCRATCH}/npm"));
        let settings = SETTINGS.into_iter().chain([("registry", &*registry), ("cache", &*cache)]);
        spec.env.extend(self.mirror.settings.passed_on.clone());
        spec.env.extend(settings.map(|(key, value)| (format!("npm_config_{key}"), value.into())));
        let Mirror { client, .. } = &self.mirror;
        let serve = async |stream| {
            fetch::serve_http(stream, client, async |it| self.mirror.answer(it).await).await
        };
        let output = self.fetcher.run(spec, self.max_bytes, serve)?;
        let failure = client.take_failure();
        let lost = output.stderr.lines().find(|line| UNWRITTEN.iter().any(|it| line.contains(it)));
        if let Some(line) = lost {
            return Err(Error::new(format!("npm cannot write all of {subject}"))
                .detail(line)
                .remedy("check that the cache's disk has room"));
        } else if output.exit.success() {
            failure.inspect(|it| log::warn!("{}; an optional package may be missing", it.message));
            return Ok(());
        } else if let Some(failure) = failure {
            let message = format!("npm cannot fetch {subject}: {}", failure.message);
            return Err(Error { message, ..failure });
        }
        let remedy = if output.mentions(&["/bin/false", "EALLOW", "EUNSUPPORTEDPROTOCOL", "git "]) {
            OUTSIDE
        } else if output.mentions(&["E404", "ETARGET", "ENOVERSIONS"]) {
            "check the name and the version, and that your registry has them"
        } else {
            "name another version, or another Node with --node"
        };
        Err(output.failure(format!("npm cannot fetch {subject}")).remedy(remedy))
    }
}

/// The command for the executable at `path`, which begins with `first_line`.
pub(super) fn command(first_line: &str, path: &str) -> Vec<String> {
    let runs_directly = first_line.starts_with("\x7fELF")
        || (first_line.starts_with("#!") && !first_line.trim_end().ends_with("node"));
    if runs_directly { argv([path]) } else { argv(["node", path]) }
}
