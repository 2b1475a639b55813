//! Prepares a `git:` server: pins a revision to a commit, checks that out in a fetch sandbox, and
//! treats it as a project. Submodules and LFS files are not fetched.

mod address;
mod remote;

use std::path::Path;
use std::time::{Duration, UNIX_EPOCH};

use serde::{Deserialize, Serialize};

use self::address::Location;
pub use self::address::Repository;
use self::remote::Remote;
use super::assemble::{Start, not_cached};
use super::cache::{CacheEntry, TempTree};
use super::fetched::{self, Fetched, PROJECT, argv};
use super::project::{Project, is_interpreter};
use super::{Job, Server, folder_name, tree};
use detonate_broker::sandbox::{HOME, Mount, PlantedFile, Spec};
use detonate_evidence::error::{Context, Error, Result};
use detonate_evidence::paths::SERVER_DIR;
use detonate_evidence::{Gap, GapKind, Package};

const CHECKOUT: &str = include_str!("checkout.sh");
/// Where a fetch sandbox has a repository of this machine.
const LOCAL: &str = "/srv/repository";
const HASH_LENGTH: usize = 40;

#[derive(Clone, Serialize, Deserialize)]
struct Commit {
    hash: String,
    /// In seconds since 1970, by the committer's word.
    time: u32,
}

fn is_hash(revision: &str) -> bool {
    revision.len() == HASH_LENGTH && revision.bytes().all(|byte| byte.is_ascii_hexdigit())
}

/// A revision's commit, with its files if they had to be fetched to learn that.
struct Pinned {
    repository: Repository,
    commit: Commit,
    files: Option<TempTree>,
    gap: Option<Gap>,
}

pub(super) fn prepare(job: &Job, named: &Repository) -> Result<Server> {
    let name = format!("git:{}", folder_name(&named.short_name()));
    let is_pinned = named.revision.as_deref().is_some_and(is_hash);
    let approved = job.request.approved.as_ref().and_then(|it| it.version_of(&name));
    let approved = approved.filter(|hash| !is_pinned && is_hash(hash)).map(str::to_owned);
    let named = Repository { revision: approved.or(named.revision.clone()), ..named.clone() };
    let Pinned { repository, commit, files, gap } = pin(job, &named)?;
    let whole = format!("git:{}", Repository { folder: None, ..repository.clone() });
    let checkout =
        job.cached_or_fetched(&CacheEntry::open(&whole, &["checkout"])?, &whole, "", |tree| {
            let files =
                files.map_or_else(|| check_out(job, &repository).map(|(files, _)| files), Ok)?;
            let moved = std::fs::rename(files.path().join(PROJECT), tree.join(PROJECT));
            moved.context("cannot write to the cache").map(|()| Fetched::default())
        })?;
    let (root, words) = (checkout.tree.join(PROJECT), &job.request.args);
    let start = words.first().and_then(|word| is_interpreter(word)).map(|_| {
        let (command, args) =
            words.split_at(1 + usize::from(words.get(1).is_some_and(|it| !it.starts_with('-'))));
        Start { command: command.to_vec(), args: args.to_vec() }
    });
    let time = UNIX_EPOCH + Duration::from_secs(commit.time.into());
    let project = Project {
        name: format!("git:{repository}"),
        root: &root,
        folder: repository.folder.clone(),
        package: Some(Package {
            name,
            version: commit.hash.clone(),
            hash: Some(format!("git:{}", commit.hash)),
        }),
        published: Some(humantime::format_rfc3339(time).to_string()),
        stamp: String::new(),
        start,
        interpreters: None,
    };
    let mut server = project.server(job)?;
    server.gaps.extend(gap);
    server.record.notes.insert(0, format!("commit {}", commit.hash));
    if tree::is_file(&root, ".gitmodules") {
        server.record.notes.push("none of its submodules, which are not fetched".to_owned());
    }
    Ok(server)
}

/// The source of the commit that [`prepare`] would run now.
pub(super) fn pinned_source(job: &Job, repository: &Repository) -> Result<String> {
    pin(job, repository).map(|pinned| format!("git:{}", pinned.repository))
}

/// As with a package, only vetting looks for a newer commit than last time.
fn pin(job: &Job, named: &Repository) -> Result<Pinned> {
    let mut repository = named.clone();
    if let Location::Local(path) = &mut repository.location {
        *path = path.canonicalize().or_else(|_| std::path::absolute(&*path)).unwrap_or_default();
    }
    let entry_of = |revision: &str| {
        CacheEntry::open(&format!("git:{}", repository.location), &["commit", revision])
    };
    let revision = named.revision.as_deref().unwrap_or_default();
    let entry = entry_of(revision)?;
    let (commit, files, gap) = match entry.read::<Commit>() {
        Some(last) if is_hash(revision) || !job.asks_registry() => (last, None, None),
        None if job.request.skip_build => return Err(not_cached(&format!("git:{named}"))),
        last => match (check_out(job, &repository), last) {
            (Ok((files, commit)), _) => {
                entry.write(&commit).and(entry_of(&commit.hash)?.write(&commit))?;
                (commit, Some(files), None)
            }
            (Err(error), Some(last)) => {
                let detail = format!(
                    "{}, so commit {} is used, and a client may run another; name the commit",
                    error.message, last.hash
                );
                log::warn!("{detail}");
                (last, None, Some(Gap::of(GapKind::OlderRelease, detail)))
            }
            (Err(error), None) => return Err(error),
        },
    };
    repository.revision = Some(commit.hash.clone());
    Ok(Pinned { repository, commit, files, gap })
}

/// Fetches the repository's revision into a new tree.
fn check_out(job: &Job, repository: &Repository) -> Result<(TempTree, Commit)> {
    let files = CacheEntry::open("checkout", &[])?.scratch()?;
    tree::create(&files.path().join(PROJECT))?;
    let mut mounts = fetched::mounts(files.path(), true);
    let remote = match &repository.location {
        Location::Local(path) => {
            check_local(path)?;
            mounts.push(Mount::read_only(path, LOCAL));
            None
        }
        location => Some(Remote::open(job.fetcher, location)?),
    };
    let url = remote.as_ref().map_or(format!("file://{LOCAL}"), Remote::guest_url);
    let revision = repository.revision.as_deref().unwrap_or("HEAD");
    let spec = Spec {
        command: argv(["sh", "-c", CHECKOUT, "checkout", &url, revision]),
        env: [("GIT_TERMINAL_PROMPT".to_owned(), "0".to_owned())].into(),
        workdir: Some(SERVER_DIR.into()),
        // A local repository may be another user's, and there is nothing here for it to harm.
        files: vec![PlantedFile::new(format!("{HOME}/.gitconfig"), "[safe]\ndirectory = *\n")],
        mounts,
        ..Spec::default()
    };
    let serve = async |stream| {
        if let Some(remote) = &remote {
            remote.serve(stream).await;
        }
    };
    let mut output = job.fetcher.run(spec, job.request.most_bytes, serve)?;
    output.stderr = output.stderr.replace(&url, &repository.location.to_string());
    let commit = output.stdout.trim().split_once(' ').filter(|(hash, _)| is_hash(hash));
    let commit = commit.map(|(hash, time)| Commit {
        hash: hash.to_owned(),
        time: time.parse().unwrap_or(u32::MAX),
    });
    let what = format!("cannot fetch git:{repository}");
    match (commit, remote.and_then(|remote| remote.take_failure())) {
        (Some(commit), _) if is_hash(revision) && !commit.hash.eq_ignore_ascii_case(revision) => {
            Err(Error::new(format!("{what}: that name leads to the commit {}", commit.hash))
                .remedy(
                    "name that commit if you trust it; a branch or a tag is posing as a commit",
                ))
        }
        (Some(commit), _) => Ok((files, commit)),
        (None, Some(failure)) => {
            Err(Error { message: format!("{what}: {}", failure.message), ..failure })
        }
        (None, None) if output.mentions(&["git: not found"]) => {
            Err(Error::new(format!("{what}: the sandbox has no git"))
                .remedy("install git, or use --sandbox docker"))
        }
        (None, None) => Err(output
            .failure(what)
            .remedy("check the address, and that it has that branch, tag or commit")),
    }
}

/// Only the repository's own folder is in the sandbox, so it must be whole.
fn check_local(path: &Path) -> Result<()> {
    if path.join(".git/objects").is_dir()
        || path.join("objects").is_dir() && path.join("HEAD").is_file()
    {
        return Ok(());
    }
    let problem = if path.exists() {
        "is not the top of a repository's main checkout"
    } else {
        "does not exist"
    };
    Err(Error::usage(format!("{} {problem}", path.display())).remedy(
        "git:TOP#REF:FOLDER for what is committed, or dir:PATH --install for the files as they are",
    ))
}
