//! Makes a server of an unpacked bundle and its command: as it is, as a project, or as the package
//! that its launcher names.

use std::path::{Path, PathBuf};

use serde_json::Value;

use super::launcher::Launcher;
use crate::package::assemble::Start;
use crate::package::interpreter::Interpreter;
use crate::package::project::{self, Project, is_interpreter};
use crate::package::{Job, Request, Server, tree};
use detonate_broker::sandbox::interpreters::Language;
use detonate_broker::sandbox::{Mount, Spec};
use detonate_evidence::Package;
use detonate_evidence::error::{Error, Result};
use detonate_evidence::paths::SERVER_DIR;

pub(super) struct Unpacked<'a> {
    /// Its pinned source.
    pub name: String,
    pub root: &'a Path,
    pub manifest: &'a Value,
    pub package: Package,
    pub published: Option<String>,
}

/// The path in the bundle that `word` would name.
pub(super) fn own_file(word: &str) -> Option<PathBuf> {
    let inside = word.strip_prefix(SERVER_DIR).map_or(word, |rest| rest.trim_start_matches('/'));
    project::resolve(Path::new(""), inside)
}

impl<'a> Unpacked<'a> {
    /// The server that `words` start.
    pub fn server(self, job: &Job, words: Vec<String>) -> Result<Server> {
        let request = job.request;
        let installs = request.install || self.manifest["server"]["type"] == "uv";
        match Launcher::parse(&words)? {
            Launcher::Package(named) => self.package(job, *named),
            Launcher::Project { command, with } => self.project(job, command, with),
            Launcher::None if installs => self.project(job, words, Vec::new()),
            Launcher::None if request.with.is_empty() => self.plain(job, words),
            Launcher::None => Err(Error::usage(
                "--with adds to what is installed, and this bundle installs nothing",
            )
            .remedy("add --install")),
        }
    }

    fn plain(self, job: &Job, words: Vec<String>) -> Result<Server> {
        let (Start { command, args }, language) = self.start(words);
        let libraries =
            if language == Some(Language::Python) { self.libraries() } else { Vec::new() };
        let compiled_for = self.compiled_for(&libraries);
        let range = |language| compiled_for.as_deref().or(self.interpreters(language));
        let interpreter = language.map(|it| Interpreter::choose(job, it, range(it))).transpose()?;
        let paths = libraries.iter().map(|folder| project::guest(folder).display().to_string());
        let paths = paths.reduce(|first, second| format!("{first}:{second}"));
        let spec = Spec {
            command,
            args,
            env: paths.map(|paths| ("PYTHONPATH".to_owned(), paths)).into_iter().collect(),
            workdir: Some(SERVER_DIR.into()),
            mounts: vec![Mount::read_only(self.root, SERVER_DIR)],
            ..interpreter.as_ref().map(Interpreter::spec).unwrap_or_default()
        };
        let mut server = Server::new(job, &self.name, spec);
        server.unapproved = job.check_approved(&self.package)?;
        server.remedy = interpreter.as_ref().and_then(Interpreter::remedy);
        server.record.notes.extend(interpreter.as_ref().and_then(Interpreter::note));
        server.record.packages.push(self.package);
        Ok(server)
    }

    fn project(self, job: &Job, words: Vec<String>, with: Vec<String>) -> Result<Server> {
        let (start, language) = self.start(words);
        let interpreters = self.interpreters(language.unwrap_or(Language::Python));
        let Self { name, root, package, published, .. } = self;
        let (package, start, (folder, stamp)) = (Some(package), Some(start), <_>::default());
        let request = Request { with: joined(job, with), ..job.request.clone() };
        Project { name, root, folder, package, published, stamp, start, interpreters }
            .server(&Job { request: &request, ..*job })
    }

    fn package(
        self,
        job: &Job,
        Request { source, args, bin, with, .. }: Request,
    ) -> Result<Server> {
        let request = Request { source, args, bin, with: joined(job, with), ..job.request.clone() };
        let unapproved = job.check_approved(&self.package)?;
        let mut server = Job { request: &request, ..*job }.prepare()?;
        server.unapproved.extend(unapproved);
        server.spec.mounts.push(Mount::read_only(self.root, SERVER_DIR));
        let (own, record) =
            (Server::new(job, &self.name, Spec::default()).record, &mut server.record);
        record.notes.insert(0, record.pinned.take().unwrap_or_default());
        record.packages.insert(0, self.package);
        // What follows the package's own flags is what was chosen for it.
        record.replay.splice(..=request.flags().len(), own.replay);
        (record.name, record.source, record.pinned) = (own.name, own.source, own.pinned);
        Ok(server)
    }

    /// `words` as the sandbox needs them, and the language of their program if that is an interpreter.
    fn start(&self, mut words: Vec<String>) -> (Start, Option<Language>) {
        let own = |word: &String| own_file(word).filter(|file| tree::is_file(self.root, file));
        let language = is_interpreter(&words[0]);
        if language == Some(Language::Python) {
            // The interpreter of a virtual environment is a link to one on the maker's machine.
            "python3".clone_into(&mut words[0]);
        } else if let Some(file) = own(&words[0]) {
            words[0] = project::guest(&file).display().to_string();
        }
        let has_script = language.is_some() && words.get(1).and_then(own).is_some();
        let args = words.split_off(1 + usize::from(has_script));
        (Start { command: words, args }, language)
    }

    /// The versions of that language which it asks for.
    fn interpreters(&self, language: Language) -> Option<&'a str> {
        let name = if language == Language::Node { "node" } else { "python" };
        self.manifest["compatibility"]["runtimes"][name].as_str()
    }

    /// The folders in which it keeps Python packages.
    fn libraries(&self) -> Vec<PathBuf> {
        let is_library = |it: &PathBuf| {
            it.ends_with("site-packages")
                || ["lib", "server/lib"].iter().any(|name| it == Path::new(name))
        };
        project::folders(self.root, Path::new(""), None).filter(is_library).collect()
    }

    /// The one series of Python that can load the extension modules in `libraries`, as a range.
    fn compiled_for(&self, libraries: &[PathBuf]) -> Option<String> {
        let folders = libraries.iter().flat_map(|it| project::folders(self.root, it, Some(1)));
        let mut minors: Vec<u32> = (folders.flat_map(|folder| tree::list(self.root, folder)))
            .filter(|file| file.ends_with("-linux-gnu.so"))
            .filter_map(|file| file.split_once(".cpython-3")?.1.split('-').next()?.parse().ok())
            .collect();
        minors.dedup();
        if let [minor] = minors[..] { Some(format!("==3.{minor}.*")) } else { None }
    }
}

/// The user's `--with`, and those of the launcher's that it does not repeat.
fn joined(job: &Job, mut launchers: Vec<String>) -> Vec<String> {
    launchers.retain(|spec| !job.request.with.contains(spec));
    [job.request.with.clone(), launchers].concat()
}
