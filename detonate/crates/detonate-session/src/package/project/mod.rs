//! Installs, builds and starts a *project*: source code with a `package.json` or Python's like, from
//! a repository, a bundle or the user's folder. The work is done in a copy.

mod folder;
mod pins;
mod start;

use std::path::{Component, Path, PathBuf};

use walkdir::WalkDir;

pub(super) use self::folder::prepare as prepare_folder;
pub(super) use self::start::{Entry, is_interpreter};
use super::assemble::{Recipe, Start};
use super::fetched::{Fetched, PROJECT};
use super::interpreter::Interpreter;
use super::npm::{self, Manifest, Npm};
use super::pypi::{self, Lessons, Order, Pip};
use super::selection::Selection;
use super::{Job, Requirement, Server, tree};
use detonate_broker::sandbox::interpreters::Language;
use detonate_evidence::Package;
use detonate_evidence::error::Result;
use detonate_evidence::paths::SERVER_DIR;

/// How deep the packages of a repository are looked for, and among how many folders.
const MAX_DEPTH: usize = 5;
const MAX_FOLDERS: usize = 20_000;

/// A project's files, and what is known of them.
pub(super) struct Project<'a> {
    /// Its pinned source.
    pub name: String,
    pub root: &'a Path,
    /// The server's own folder in `root`, if the user named one.
    pub folder: Option<PathBuf>,
    /// What stands for it among the packages of a report and a lock.
    pub package: Option<Package>,
    /// When it was released, in RFC 3339.
    pub published: Option<String>,
    /// Changes with its files, unless `name` does.
    pub stamp: String,
    /// How to start it, if its files need not tell.
    pub start: Option<Start>,
    /// The versions of its interpreter that it asks for, if its files need not tell.
    pub interpreters: Option<&'a str>,
}

/// The folders from `top` down in the tree at `root`, but for hidden ones and installed packages.
pub(super) fn folders(
    root: &Path,
    top: &Path,
    depth: Option<usize>,
) -> impl Iterator<Item = PathBuf> {
    let walk =
        WalkDir::new(root.join(top)).max_depth(depth.unwrap_or(MAX_DEPTH)).sort_by_file_name();
    let is_searched = |entry: &walkdir::DirEntry| {
        let name = entry.file_name().to_string_lossy();
        entry.depth() == 0
            || entry.file_type().is_dir() && !name.starts_with('.') && name != "node_modules"
    };
    let found = walk.into_iter().filter_entry(is_searched).flatten().take(MAX_FOLDERS);
    found.filter_map(move |entry| Some(entry.path().strip_prefix(root).ok()?.to_owned()))
}

/// `path` as seen from `folder`, unless it leaves the project. Both are counted from the project's top.
pub(super) fn resolve(folder: &Path, path: &str) -> Option<PathBuf> {
    let mut resolved = folder.to_owned();
    for part in Path::new(path).components() {
        match part {
            Component::CurDir => {}
            Component::Normal(name) => resolved.push(name),
            Component::ParentDir if resolved.pop() => {}
            _ => return None,
        }
    }
    Some(resolved)
}

/// Where a sandbox has the project's `path`.
pub(super) fn guest(path: &Path) -> PathBuf {
    Path::new(SERVER_DIR).join(path).components().collect()
}

impl Project<'_> {
    /// Fetches its dependencies unless they are cached, and lists the steps that build it.
    pub fn server(&self, job: &Job) -> Result<Server> {
        let (request, root) = (job.request, self.root);
        let entry = Entry::find(root, self.folder.as_deref(), self.start.clone(), request)?;
        let (folder, language) = (&entry.folder, entry.language);
        let check = if language == Language::Node { Requirement::npm } else { Requirement::pypi };
        request.with.iter().try_for_each(|with| check(with).map(drop))?;
        let (python, range) = match language {
            Language::Node => (None, Manifest::read(root, folder)?.and_then(|it| it.node)),
            Language::Python => {
                let python = pypi::Project::read(root, folder, entry.script.as_deref())?;
                let range = python.requires_python().map(str::to_owned);
                (Some(python), range)
            }
        };
        let interpreter =
            Interpreter::choose(job, language, range.as_deref().or(self.interpreters))?;
        let install = |selection: &Selection, lessons: &Lessons, tree: &Path| {
            for part in tree::list(tree, "") {
                _ = std::fs::remove_dir_all(tree.join(part));
            }
            folder::copy(root, &tree.join(PROJECT), !self.stamp.is_empty(), request.most_bytes)?;
            let Some(python) = &python else {
                let npm = Npm::new(job.fetcher, interpreter.spec(), selection, request.most_bytes)?;
                return npm::fetch_project(&npm, folder, &request.with, tree);
            };
            let order = Order { python: &interpreter, selection, lessons, tree };
            python.fetch(&Pip::new(job)?, &order, &request.with)
        };
        let fetch = |selection: &Selection, lessons: &Lessons, tree: &Path| {
            let pins = pins::read(root, folder, language).filter(|_| !selection.has_pins());
            let mut fetched = match pins {
                None => install(selection, lessons, tree)?,
                Some((file, pins)) => {
                    install(&selection.pinned(pins), lessons, tree).or_else(|error| {
                        log::warn!("{}; trying without the versions in {file}", error.message);
                        let mut fetched = install(selection, lessons, tree)?;
                        fetched.notes.push(format!(
                            "other versions than those in its {file}, which did not install"
                        ));
                        Ok::<Fetched, _>(fetched)
                    })?
                }
            };
            fetched.packages.splice(..0, self.package.clone());
            Ok(fetched)
        };
        // One project can hold several servers, each with dependencies of its own.
        let part = format!("{} {:?}", folder.display(), python.as_ref().and(entry.script.as_ref()));
        let (name, stamp, published) =
            (self.name.clone(), self.stamp.clone(), self.published.clone());
        let recipe = Recipe { name, part, stamp, published, interpreter: &interpreter };
        let package = python.as_ref().map_or("", pypi::Project::name);
        let mut server =
            recipe.server(job, fetch, |fetched| entry.start(package, fetched, request))?;
        server.spec.workdir = Some(guest(folder));
        Ok(server)
    }
}
