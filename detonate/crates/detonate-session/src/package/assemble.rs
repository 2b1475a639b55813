//! Makes a [`Server`] of a pinned package or project: from the cache if it is there, or else by
//! fetching it. The cache is keyed by all that decides what a fetch gives.

use std::path::{Path, PathBuf};

use super::attempt::Attempts;
use super::cache::{CacheEntry, Check};
use super::fetched::{self, Fetched};
use super::install::{Install, steps};
use super::interpreter::Interpreter;
use super::pypi::Lessons;
use super::selection::Selection;
use super::{Job, Server, npm, tree};
use detonate_broker::sandbox::interpreters::Language;
use detonate_broker::sandbox::{PATH, Spec};
use detonate_evidence::Package;
use detonate_evidence::error::{Error, Result};

/// What is to be fetched.
pub(super) struct Recipe<'a> {
    /// Its pinned source.
    pub name: String,
    /// Which of that source's servers it is, if there may be several.
    pub part: String,
    /// Changes with the user's folder, if it comes from one.
    pub stamp: String,
    /// When it was released, in RFC 3339.
    pub published: Option<String>,
    pub interpreter: &'a Interpreter,
}

/// How a server is started.
#[derive(Clone, Debug, Default, PartialEq)]
pub(super) struct Start {
    pub command: Vec<String>,
    pub args: Vec<String>,
}

impl Recipe<'_> {
    /// The server, with the install steps still to run. `fetch` fills an empty tree.
    pub fn server(
        &self,
        job: &Job,
        fetch: impl Fn(&Selection, &Lessons, &Path) -> Result<Fetched>,
        start: impl FnOnce(&Fetched) -> Result<Start>,
    ) -> Result<Server> {
        let (request, name) = (job.request, &self.name);
        let (platform, with) =
            (self.interpreter.platform(job.sandbox.kind), request.with.join("\0"));
        let before = request.before.as_deref().unwrap_or_default();
        let inputs = [&*platform, &with, before, &self.part, &self.stamp];
        let mut attempts = Attempts::open(job, name, &inputs, self.published.as_deref())?;
        let mut selection =
            Selection::new(request.before.clone().or(attempts.current.before.clone()));
        let lessons = &attempts.current.lessons;
        let get = |selection: &Selection| {
            let entry = CacheEntry::open(
                name,
                &[&platform, &with, &self.part, &format!("{selection:?} {lessons:?}")],
            )?;
            let fetched = job.cached_or_fetched(&entry, name, &self.stamp, |tree| {
                fetch(selection, lessons, tree)
            })?;
            let others = request.approved.as_ref().map(|it| it.others(&fetched.packages));
            Ok::<_, Error>((entry, fetched, others.unwrap_or_default()))
        };
        let (mut entry, mut fetched, mut unapproved) = get(&selection)?;
        if let Some(approved) =
            request.approved.as_ref().filter(|it| !it.warn_only && !unapproved.is_empty())
        {
            // A dependency has had a release since the scan.
            selection = Selection::default().pinned(approved.versions());
            (entry, fetched, unapproved) =
                get(&selection).or_else(|error| approved.check(&unapproved).and(Err(error)))?;
            approved.check(&unapproved)?;
        }
        let (files, install) = files(job, name, entry, &fetched)?;
        // Only its build may tell which executables a source has.
        let may_learn = install.is_some()
            && self.interpreter.language == Language::Python
            && fetched.runs_own_code();
        let (Start { command, args }, unstartable) = match start(&fetched) {
            Err(error) if may_learn => {
                (Start { command: Vec::new(), args: request.args.clone() }, Some(error))
            }
            start => (start?, None),
        };
        attempts.built_in = may_learn.then(|| files.clone());
        attempts.release.take_if(|_| fetched.packages.len() <= 1);

        let mut spec = Spec { env: fetched.env.clone(), ..self.interpreter.spec() };
        // A server's own programs come last, so that a dependency cannot replace `node` or `sh`.
        spec.env
            .insert("PATH".to_owned(), [&[PATH.to_owned()], &fetched.bins[..]].concat().join(":"));
        let steps = install
            .iter()
            .flat_map(|_| steps(&fetched, &self.step_sandbox(job, &spec), &files))
            .collect();
        let spec = Spec { command, args, mounts: fetched::mounts(&files, false), ..spec };
        let mut server =
            Server { steps, install, unapproved, unstartable, ..Server::new(job, name, spec) };
        server.remedy = self.interpreter.remedy();
        let record = &mut server.record;
        if let Some(day) = attempts.current.before.as_ref().filter(|_| !selection.has_pins()) {
            record.replay.extend(["--before".to_owned(), day.clone()]);
            record.notes.push(format!(
                "the dependencies of its release date (--before {day}), since it fails with today's"
            ));
        }
        record.notes.extend(self.interpreter.note().into_iter().chain(fetched.notes.clone()));
        let scripts = fetched.scripts.iter().filter(|script| script.untrusted);
        record.install_scripts = scripts.map(|script| script.label.clone()).collect();
        (record.packages, record.homepage) = (fetched.packages, fetched.homepage);
        server.attempts = Some(attempts);
        Ok(server)
    }

    /// The sandbox of the install steps, given the server's.
    fn step_sandbox(&self, job: &Job, server: &Spec) -> Spec {
        let mut spec = server.clone();
        if self.interpreter.language == Language::Node {
            let (variables, gyp) = npm::step_variables(self.interpreter, job.sandbox.kind);
            spec.env.extend(variables);
            spec.env.entry("PATH".to_owned()).and_modify(|path| path.extend([":", &gyp]));
        }
        spec
    }
}

/// The tree to run from, and its installation if the steps have to run.
fn files(
    job: &Job,
    name: &str,
    entry: CacheEntry,
    fetched: &Fetched,
) -> Result<(PathBuf, Option<Install>)> {
    let request = job.request;
    let is_intact = |tree: &PathBuf| *tree == fetched.tree || fetched.is_intact(tree, job.check());
    let installed = fetched.installed.clone().filter(is_intact);
    let damaged = fetched.installed.clone().filter(|_| installed.is_none());
    match installed {
        Some(tree) if !(request.vet && fetched.runs_own_code()) => Ok((tree, None)),
        None if request.skip_build && damaged.is_some() => Err(not_intact(name)),
        None if request.skip_build => Err(not_cached(name)),
        _ => {
            let install = Install::begin(entry, fetched, damaged, request.most_bytes)?;
            Ok((install.tree.clone(), Some(install)))
        }
    }
}

impl Job<'_> {
    /// `package` if a lock which only warns does not approve it. It fails if one that is enforced does not.
    pub(super) fn check_approved(&self, package: &Package) -> Result<Vec<String>> {
        let Some(approved) = &self.request.approved else { return Ok(Vec::new()) };
        let others = approved.others(std::slice::from_ref(package));
        approved.check(&others).map(|()| others)
    }

    fn check(&self) -> Check {
        if self.request.vet { Check::Full } else { Check::Quick }
    }

    /// What `entry` holds if it is intact and has `stamp`, or else what `fetch` puts in an empty tree.
    pub(super) fn cached_or_fetched(
        &self,
        entry: &CacheEntry,
        name: &str,
        stamp: &str,
        fetch: impl FnOnce(&Path) -> Result<Fetched>,
    ) -> Result<Fetched> {
        cached_or_fetched(entry, name, stamp, self.request.skip_build, self.check(), fetch)
    }
}

pub(super) fn cached_or_fetched(
    entry: &CacheEntry,
    name: &str,
    stamp: &str,
    skip_build: bool,
    check: Check,
    fetch: impl FnOnce(&Path) -> Result<Fetched>,
) -> Result<Fetched> {
    let cached =
        || entry.read::<Fetched>().filter(|it| it.stamp == stamp && it.is_intact(&it.tree, check));
    if let Some(fetched) = cached() {
        return Ok(fetched);
    }
    // Another run may be fetching or compiling it.
    let _lock = entry.lock()?;
    if let Some(fetched) = cached() {
        return Ok(fetched);
    }
    let earlier = entry.read::<Fetched>();
    match (earlier.as_ref().is_some_and(|it| it.stamp == stamp), skip_build) {
        (false, true) => return Err(not_cached(name)),
        (true, true) => return Err(not_intact(name)),
        (false, false) => log::info!("fetching {name}"),
        (true, false) => log::info!("fetching {name} again: its cached files cannot be verified"),
    }
    let tree = entry.new_tree(&earlier.as_ref().map(Fetched::trees).unwrap_or_default())?;
    let mut fetched = Fetched { stamp: stamp.to_owned(), ..fetch(tree.path())? };
    tree::normalise(tree.path())?;
    fetched.finish(tree.path())?;
    fetched.tree = tree.keep();
    fetched.installed = fetched.scripts.is_empty().then(|| fetched.tree.clone());
    entry.write(&fetched)?;
    Ok(fetched)
}

pub(super) fn not_cached(name: &str) -> Error {
    Error::new(format!("{name} is not in the cache")).remedy("run once without --skip-build")
}

fn not_intact(name: &str) -> Error {
    Error::new(format!("the files of {name} in the cache cannot be verified"))
        .remedy("run once without --skip-build, which fills the cache again")
}
