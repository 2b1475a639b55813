//! Prepares an `npm:` or `pypi:` server: *pins* a range or a tag to one release, and chooses the
//! interpreter for it.
//!
//! To *vet* a package, as a scan does, is to ask the registry for its newest version and to run its
//! install scripts again.

use serde::{Deserialize, Serialize};

use super::assemble::{Recipe, Start, not_cached};
use super::cache::CacheEntry;
use super::interpreter::{Interpreter, accepts};
use super::npm::Npm;
use super::pypi::{Order, Pip};
use super::selection::Selection;
use super::{Job, Requirement, Server, executable};
use detonate_broker::sandbox::Spec;
use detonate_broker::sandbox::interpreters::Language;
use detonate_evidence::error::{Error, Result};
use detonate_evidence::paths::DATA;
use detonate_evidence::{Gap, GapKind};

/// What a registry says of one version.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct Release {
    /// As it follows a name: `@1.2.3` or `==1.2.3`.
    pub versions: String,
    /// The versions of Node or Python that it asks for.
    pub interpreters: Option<String>,
    /// In RFC 3339.
    pub published: Option<String>,
}

/// `package` as SERVER.
fn source(language: Language, package: &Requirement) -> String {
    format!("{}:{package}", if language == Language::Node { "npm" } else { "pypi" })
}

/// Pins the package's version, fetches it unless it is cached, and lists the install steps still to run.
pub(super) fn prepare(job: &Job, language: Language, package: &Requirement) -> Result<Server> {
    let request = job.request;
    request.expected.check([&package.name])?;
    let operator = if language == Language::Node { "@" } else { "==" };
    let approved = request.approved.as_ref().map(|it| it.pin(package, operator));
    let (package, release, gap) = pin(job, language, approved.as_ref().unwrap_or(package))?;
    let interpreter = Interpreter::choose(job, language, release.interpreters.as_deref())?;
    let name = source(language, &package);
    let recipe = Recipe {
        name,
        part: String::new(),
        stamp: String::new(),
        published: release.published,
        interpreter: &interpreter,
    };
    let mut server = recipe.server(
        job,
        |selection, lessons, tree| match language {
            Language::Node => {
                Npm::new(job.fetcher, interpreter.spec(), selection, request.most_bytes)?.fetch(
                    &package,
                    &request.with,
                    tree,
                )
            }
            Language::Python => {
                let order = Order { python: &interpreter, selection, lessons, tree };
                Pip::new(job)?.fetch(&order, &package, &request.with)
            }
        },
        |fetched| {
            let default = fetched.default_executable.as_deref();
            let command =
                executable::choose(&package.name, &fetched.executables, default, request)?;
            Ok(Start { command, args: request.args.clone() })
        },
    )?;
    request.expected.check(server.record.packages.iter().map(|package| &package.name))?;
    server.spec.workdir = Some(DATA.into());
    server.gaps.extend(gap);
    Ok(server)
}

/// The source of the release that [`prepare`] would run now.
pub(super) fn pinned_source(
    job: &Job,
    language: Language,
    package: &Requirement,
) -> Result<String> {
    pin(job, language, package).map(|(package, ..)| source(language, &package))
}

/// Gives `package` one version, and a gap if a client may run a newer one. Only vetting looks for a
/// newer one than last time, so a proxy keeps running what was last scanned.
fn pin(
    job: &Job,
    language: Language,
    package: &Requirement,
) -> Result<(Requirement, Release, Option<Gap>)> {
    let named = Interpreter::named(job, language)?;
    let entry_of = |package: &Requirement| {
        let (series, before) = (named.as_ref().map(Interpreter::series), &job.request.before);
        let choices = [series, before.clone()].map(Option::unwrap_or_default);
        let choices = choices.iter().map(String::as_str).filter(|_| !package.is_pinned());
        CacheEntry::open(&source(language, package), &Vec::from_iter(choices.chain(["release"])))
    };
    let at = |release: &Release| match package.is_pinned() {
        true => package.clone(),
        false => Requirement { versions: release.versions.clone(), ..package.clone() },
    };
    let entry = entry_of(package)?;
    let (release, doubt) = match entry.read::<Release>() {
        Some(last) if package.is_pinned() || !job.asks_registry() => (last, None),
        None if job.request.skip_build => return Err(not_cached(&source(language, package))),
        last => match (resolve(job, language, package, named.as_ref()), last) {
            (Ok((release, passed_over)), _) => {
                entry.write(&release)?;
                entry_of(&at(&release))?.write(&release)?;
                (release, passed_over)
            }
            (Err(error), Some(last)) => (last, Some(error.message)),
            (Err(error), None) => return Err(error),
        },
    };
    let pinned = at(&release);
    let detail = doubt.map(|doubt| {
        format!("{doubt}, so {pinned} is used, and a client may run another; name the version")
    });
    detail.iter().for_each(|detail| log::warn!("{detail}"));
    let gap = detail.filter(|_| job.request.vet).map(|it| Gap::of(GapKind::OlderRelease, it));
    Ok((pinned, release, gap))
}

/// The release that a client would take now, or else an older one and the reason.
fn resolve(
    job: &Job,
    language: Language,
    package: &Requirement,
    named: Option<&Interpreter>,
) -> Result<(Release, Option<String>)> {
    let selection = Selection::new(job.request.before.clone());
    if language == Language::Node {
        let npm = Npm::new(job.fetcher, Spec::default(), &selection, job.request.most_bytes)?;
        return Ok((npm.resolve(package)?, None));
    }
    // uvx takes the newest release and finds a Python for it, unless it is told which Python to use.
    let releases = Pip::new(job)?.releases(package, &selection)?;
    let newest = releases.first().ok_or_else(|| Error::new(format!("there is no {package}")))?;
    let needs = newest.interpreters.as_deref();
    if named.is_none() && Interpreter::within(job, language, needs).is_some() {
        return Ok((newest.clone(), None));
    }
    let python = named.map(|it| &it.runtime).or(job.sandbox.python.as_ref());
    let python = python.map_or("", |python| &python.version);
    let fitting = releases.iter().find(|it| accepts(language, it.interpreters.as_deref(), python));
    let release = fitting.unwrap_or(newest);
    let passed_over = (named.is_none() && release.versions != newest.versions).then(|| {
        let (name, version) = (&package.name, newest.versions.trim_start_matches('='));
        format!("{name} {version} needs Python {}, not {python}", needs.unwrap_or_default())
    });
    Ok((release.clone(), passed_over))
}
