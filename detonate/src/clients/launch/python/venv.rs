//! Reads a Python virtual environment: where its packages are, and which projects it has in editable form.
//!
//! Its own interpreter is a link to a path of the host, so the sandbox's Python is pointed at its packages.

use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use regex::Regex;

use crate::clients::launch::{local, settings};
use crate::clients::paths::{folders_above, is_too_wide};

/// The names that a project gives its environment.
const USUAL_NAMES: [&str; 2] = [".venv", "venv"];
/// A larger program in `bin` is a binary.
const MAX_SCRIPT_BYTES: u64 = 1 << 20;

/// The interpreter of a console script (1 or 2). One with a long path is started through `sh`.
static SHEBANG: LazyLock<Regex> = LazyLock::new(|| {
    let pattern = r#"\A#!(?:(\S*python[\d.]*)(?: -[a-zA-Z]+)?|/bin/sh\n'''exec' ['"]?([^'"$`;&|<>\n]+)['"]? "\$0" "\$@"\n' ''')\n"#;
    Regex::new(pattern).expect("the pattern is valid")
});
/// The last `from MODULE import`, which in a console script names the server's package.
static IMPORT: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r"(?ms).*^from ([\w.]+) import").expect("the pattern is valid"));
/// A package's folder, in the finder that setuptools writes for an editable install.
static MAPPED: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r"'[\w.]+': '(/[^']+)'").expect("the pattern is valid"));

#[derive(Clone, Debug)]
pub(in crate::clients) struct Venv {
    pub root: PathBuf,
}

/// A program that a package installed, which is a few lines of Python.
pub(super) struct ConsoleScript {
    pub file: PathBuf,
    pub interpreter: String,
    /// The module that it starts.
    pub module: Option<String>,
}

impl Venv {
    /// The environment at `root`, which may be conda's.
    pub fn at(root: &Path) -> Option<Self> {
        let root = root.canonicalize().ok().filter(|root| !is_too_wide(root))?;
        ["pyvenv.cfg", "conda-meta"]
            .iter()
            .any(|it| root.join(it).exists())
            .then_some(Self { root })
    }

    /// The one whose `bin` holds `program`.
    pub fn of_program(program: &Path) -> Option<Self> {
        Self::at(program.parent().filter(|folder| folder.ends_with("bin"))?.parent()?)
    }

    /// The one in `project`, or in the workspace that it is a part of.
    pub fn of_project(project: &Path) -> Option<Self> {
        let is_workspace = |it: &&Path| *it == project || super::metadata::is_workspace(it);
        let mut folders = folders_above(project).filter(is_workspace);
        folders.find_map(|folder| USUAL_NAMES.iter().find_map(|name| Self::at(&folder.join(name))))
    }

    /// The project that it lies in.
    pub fn project(&self) -> Option<&Path> {
        let is_usual = USUAL_NAMES.iter().any(|name| self.root.ends_with(name));
        self.root.parent().filter(|it| !is_too_wide(it) && (is_usual || local::is_project(it)))
    }

    fn setting(&self, name: &str) -> Option<String> {
        let text = settings::read(&self.root.join("pyvenv.cfg"))??;
        let mut pairs = text.lines().filter_map(|line| line.split_once('='));
        let (_, value) = pairs.find(|(key, _)| key.trim().eq_ignore_ascii_case(name))?;
        Some(value.trim().to_owned())
    }

    /// Whether its interpreter or its standard library is a file of `project`, and so may be anything.
    pub fn has_own_python(&self, project: &Path) -> bool {
        let is_own =
            |name| local::is_projects_own(&self.root.join(name).to_string_lossy(), project);
        let home = self.setting("home").and_then(|it| project.join(it).canonicalize().ok());
        self.root.join("pyvenv.cfg").exists()
            && (["bin/python", "bin/python3"].into_iter().any(is_own)
                || home.is_some_and(|home| home.starts_with(project)))
    }

    /// The release of Python that it was made for, such as `3.12`.
    pub fn python(&self) -> Option<String> {
        let folders = self.site_packages();
        let name = folders.last()?.parent()?.file_name()?.to_str()?;
        Some(name.strip_prefix("python")?.to_owned())
    }

    /// Whether it has the package that `requirement` names. Of the bounds on its version, only `==` is looked at.
    pub fn has_package(&self, requirement: &str) -> bool {
        let plain = |name: &str| name.to_lowercase().replace(['-', '.'], "_");
        let name = requirement.split(|c: char| !c.is_alphanumeric() && !"._-".contains(c)).next();
        let version = requirement.split_once("==").map(|(_, version)| version.trim());
        let is_it = |path: PathBuf| {
            let (own, release) =
                path.file_name()?.to_str()?.strip_suffix(".dist-info")?.split_once('-')?;
            Some(plain(own) == plain(name?) && version.is_none_or(|it| it == release))
        };
        self.site_packages().iter().flat_map(|it| children(it)).filter_map(is_it).any(|it| it)
    }

    pub fn site_packages(&self) -> Vec<PathBuf> {
        let versions = children(&self.root.join("lib")).into_iter();
        versions.map(|it| it.join("site-packages")).filter(|it| it.is_dir()).collect()
    }

    /// The folders that its `.pth` files and editable installs add to the search path.
    pub fn editable_folders(&self) -> Vec<PathBuf> {
        let mut folders = Vec::new();
        for file in self.site_packages().iter().flat_map(|it| children(it)) {
            let name = file.file_name().unwrap_or_default().to_string_lossy();
            let text = || settings::read(&file).flatten().unwrap_or_default();
            if name.ends_with(".pth") {
                folders.extend(text().lines().map(|line| file.with_file_name(line.trim_end())));
            } else if name.starts_with("__editable__") && name.ends_with("_finder.py") {
                let parent = |found: regex::Captures| Some(Path::new(&found[1]).parent()?.into());
                folders.extend(MAPPED.captures_iter(&text()).filter_map(parent));
            }
        }
        folders.retain(|folder| folder.is_dir());
        folders
    }
}

impl ConsoleScript {
    pub fn read(file: &Path) -> Option<Self> {
        file.metadata().ok().filter(|status| status.len() <= MAX_SCRIPT_BYTES)?;
        let text = settings::read(file)??;
        let found = SHEBANG.captures(&text)?;
        Some(Self {
            file: file.to_owned(),
            interpreter: found.get(1).or(found.get(2))?.as_str().to_owned(),
            module: IMPORT.captures(&text).map(|found| found[1].to_owned()),
        })
    }
}

/// Sorted, as Python reads them.
fn children(folder: &Path) -> Vec<PathBuf> {
    let mut paths =
        Vec::from_iter(folder.read_dir().into_iter().flatten().flatten().map(|it| it.path()));
    paths.sort();
    paths
}
