//! Prepares a `dir:` server: as it is, or with `--install` as a project. The folder is never changed.

use std::path::{Path, PathBuf};
use std::time::{SystemTime, UNIX_EPOCH};

use super::Project;
use crate::package::assemble::Start;
use crate::package::interpreter::Interpreter;
use crate::package::{Job, Server, Source, tree};
use crate::stamp;
use detonate_broker::sandbox::interpreters::Language;
use detonate_broker::sandbox::{Mount, Spec, cache_dir};
use detonate_evidence::Folder;
use detonate_evidence::error::{Context, Result};
use detonate_evidence::paths::SERVER_DIR;

/// What an installation or a run leaves in a project, besides a virtual environment and evidence.
const NOT_SOURCE: [&str; 4] = ["node_modules", "__pycache__", ".git", "trace-output"];
/// When these were last changed stands for a folder's release date.
const DEPENDENCY_FILES: [&str; 4] =
    ["package.json", "pyproject.toml", "requirements.txt", "setup.py"];

pub(in crate::package) fn prepare(job: &Job, path: &Path) -> Result<Server> {
    let (request, words) = (job.request, &job.request.args);
    let host = path.canonicalize().context(format_args!("cannot open {}", path.display()))?;
    let name = Source::Dir(host.clone()).to_string();
    // The program is the first word, and an interpreter's script is the second.
    let is_script = |word: &String| {
        let relative = word.strip_prefix(SERVER_DIR).unwrap_or(word).trim_start_matches('/');
        host.join(relative).is_file()
    };
    let start = words.first().filter(|word| !word.starts_with('-')).map(|_| {
        let (command, args) = words.split_at(1 + usize::from(words.get(1).is_some_and(is_script)));
        Start { command: command.to_vec(), args: args.to_vec() }
    });
    if request.install {
        let stamp = stamp::of_tree(&host, |path| is_left_out(&host, path));
        let changed = DEPENDENCY_FILES
            .iter()
            .filter_map(|name| host.join(name).metadata().ok()?.modified().ok());
        let changed = changed.max().filter(|time| (UNIX_EPOCH..SystemTime::now()).contains(time));
        let published = changed.map(|time| humantime::format_rfc3339(time).to_string());
        let (folder, package, interpreters) = <_>::default();
        let project =
            Project { name, root: &host, folder, package, published, stamp, start, interpreters };
        return project.server(job);
    }
    let Start { command, args } =
        start.unwrap_or(Start { command: words.clone(), args: Vec::new() });
    let [node, python] = [Language::Node, Language::Python].map(|it| Interpreter::named(job, it));
    let spec = Spec {
        command,
        args,
        workdir: Some(PathBuf::from(SERVER_DIR)),
        mounts: vec![Mount::read_only(&host, SERVER_DIR)],
        node: node?.and_then(|it| it.spec().node),
        python: python?.and_then(|it| it.spec().python),
        ..Spec::default()
    };
    Ok(Server::new(job, &name, spec))
}

fn is_left_out(root: &Path, path: &Path) -> bool {
    let is_output = || {
        path.join("pyvenv.cfg").exists()
            || !Folder::runs_in(path).is_empty()
            || cache_dir().is_ok_and(|cache| cache == path)
    };
    path != root && path.is_dir() && (NOT_SOURCE.iter().any(|it| path.ends_with(it)) || is_output())
}

/// Copies the project at `root` to the new folder `to`. Of a user's folder only the source is taken.
pub(super) fn copy(root: &Path, to: &Path, is_users: bool, max_bytes: u64) -> Result<()> {
    let is_skipped = |path: &Path| is_users && is_left_out(root, path);
    if tree::size_without(root, is_skipped) > max_bytes {
        return Err(tree::too_large(max_bytes));
    }
    tree::create(to)?;
    tree::copy(root, to, is_skipped)?;
    tree::normalise(to)
}
