//! The layout of the output folder, `OUT`, and the creation of a run's files in it.
//!
//! Each run has a folder of its own, `OUT/runs/ID`, so none is overwritten. `OUT/latest` links to
//! one of them, and `OUT/FILE` to `latest/FILE`. To *publish* a run is to point `latest` at it, so
//! one rename moves every documented path at once.

use std::fs::{self, DirBuilder, File, OpenOptions};
use std::io::{self, Write as _};
use std::os::unix::fs::{DirBuilderExt, MetadataExt, OpenOptionsExt, symlink};
use std::path::{Path, PathBuf};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::SystemTime;

use super::{Budget, Gap, Log, Run};
use crate::atomic_file;
use crate::error::{Context, Error, Remedy, Result};

const RUNS: &str = "runs";
/// The link, beside the runs, to the one that the documented paths show.
pub const LATEST: &str = "latest";
/// The logs with a fixed name.
const LOGS: [&str; 10] = [
    super::MESSAGES,
    super::TRANSCRIPT,
    super::TRACE,
    super::INSTALL_TRACE,
    super::CALL_SCOPES,
    super::INTENTS,
    super::USER_FILES,
    super::REFUSALS,
    super::NETWORK,
    super::STDERR,
];
/// The files that are made from the evidence. They are linked before they exist, since
/// `detonate report` may write them after a crash.
pub const DERIVED: [&str; 5] =
    [super::EVENTS, "report.json", "report.md", "report.html", "report.sarif"];
const OTHER_FOLDER_REMEDY: &str = "--out with a folder of your own that has free space";

/// The folder of one run.
#[derive(Debug)]
pub struct Folder {
    out: PathBuf,
    id: String,
    path: PathBuf,
    budget: Budget,
    logs: Mutex<Vec<Log>>,
}

impl Folder {
    /// Makes a new run's folder under `out`, for at most `limit` bytes of logs.
    pub fn create(out: &Path, limit: u64) -> Result<Self> {
        let runs = out.join(RUNS);
        refuse_foreign_link(out)?;
        refuse_foreign_link(&runs)?;
        refuse_other_files(out)?;
        let time =
            humantime::format_rfc3339_millis(SystemTime::now()).to_string().replace([':', '-'], "");
        let id = format!("{time}-{:06x}", fastrand::u32(..1 << 24));
        let path = runs.join(&id);
        (DirBuilder::new().recursive(true).mode(0o700).create(&path))
            .context(format_args!("cannot create the evidence folder {}", out.display()))
            .remedy(OTHER_FOLDER_REMEDY)?;
        Ok(Self {
            out: out.to_owned(),
            id,
            path,
            budget: Budget::new(limit),
            logs: Mutex::default(),
        })
    }

    /// The folders of all runs under `out`, in no order.
    pub fn runs_in(out: &Path) -> Vec<PathBuf> {
        let entries = fs::read_dir(out.join(RUNS)).into_iter().flatten().flatten();
        let folders = entries.filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_dir()));
        // One that is just starting has no message yet. One that has lost its `run.json` still counts.
        let signs = [super::RUN, super::MESSAGES, "messages.jsonl.gz"];
        let is_run = |run: &PathBuf| {
            signs.iter().any(|name| run.join(name).metadata().is_ok_and(|it| it.len() > 0))
        };
        folders.map(|entry| entry.path()).filter(is_run).collect()
    }

    /// The run's name.
    pub fn id(&self) -> &str {
        &self.id
    }

    /// The run's own folder.
    pub fn path(&self) -> &Path {
        &self.path
    }

    /// Where the server's data goes: into the run's own folder if `fresh`, else beside the runs.
    pub fn data(&self, fresh: bool) -> PathBuf {
        let beside = self.out.join(super::DATA);
        if fresh {
            return self.path.join(super::DATA);
        } else if fs::read_link(&beside).is_ok_and(|to| to.starts_with(LATEST)) {
            _ = fs::remove_file(&beside);
        }
        beside
    }

    /// Creates a log.
    pub fn log(&self, name: &str) -> Result<Log> {
        self.log_within(name, self.budget.clone())
    }

    /// Creates a log with a budget of its own, so that a flood in it cannot crowd out the others.
    pub fn log_within(&self, name: &str, budget: Budget) -> Result<Log> {
        let path = self.path.join(name);
        let file = (OpenOptions::new().append(true).create_new(true).mode(0o600).open(&path))
            .context(format_args!("cannot create {}", path.display()))
            .remedy(OTHER_FOLDER_REMEDY)?;
        let log = Log::new(name, file, budget);
        self.logs().push(log.clone());
        if self.is_latest() {
            _ = self.link(name);
        }
        Ok(log)
    }

    /// Replaces the finished log `name` with a link to the log `twin`, which holds the same.
    pub fn share_log(&self, name: &str, twin: &str) -> io::Result<()> {
        let staged = self.path.join(format!(".{name}"));
        symlink(twin, &staged)?;
        fs::rename(staged, self.path.join(name))
    }

    /// Every log of the run.
    pub fn logs(&self) -> MutexGuard<'_, Vec<Log>> {
        self.logs.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// The logs that have stopped early, by name, each with the reason.
    pub fn stopped_logs(&self) -> Vec<(String, Gap)> {
        self.logs().iter().filter_map(|log| log.gap().map(|gap| (log.name(), gap))).collect()
    }

    /// Marks the run as live until the file is closed, which the kernel does however we end.
    pub fn hold(&self) -> Result<File> {
        let lock = || {
            File::open(self.path.join(super::MESSAGES)).and_then(|file| file.lock().map(|()| file))
        };
        lock().context("cannot lock the message log").remedy("--out with a folder on a local disk")
    }

    /// Writes `run.json` in one step.
    pub fn write_run(&self, run: &Run) -> Result<()> {
        let written = atomic_file::replace(&self.path.join(super::RUN), |out| {
            serde_json::to_writer_pretty(&mut *out, run)?;
            writeln!(out)
        });
        written
            .context(format_args!("cannot write run.json in {}", self.path.display()))
            .remedy(OTHER_FOLDER_REMEDY)
    }

    /// Makes the documented paths under `OUT` show this run.
    pub fn publish(&self) -> Result<()> {
        self.relink()
            .context(format_args!("cannot link the run into {}", self.out.display()))
            .remedy(OTHER_FOLDER_REMEDY)
    }

    fn relink(&self) -> io::Result<()> {
        // Runs that share `OUT` publish one at a time.
        let runs = File::open(self.out.join(RUNS))?;
        runs.lock()?;
        self.set_aside_plain_files()?;
        let staged = self.out.join(format!(".{LATEST}-{}", self.id));
        symlink(self.relative(), &staged)?;
        fs::rename(&staged, self.out.join(LATEST))?;
        self.remove_dangling_links()?;
        let logs: Vec<String> = self.logs().iter().map(Log::name).collect();
        let data = self.path.join(super::DATA).exists().then_some(super::DATA);
        let names = logs.iter().map(String::as_str).chain(DERIVED).chain([super::RUN]);
        names.chain(data).try_for_each(|name| self.link(name))
    }

    /// Removes our links to files that only an earlier run had.
    fn remove_dangling_links(&self) -> io::Result<()> {
        for entry in fs::read_dir(&self.out)? {
            let (path, name) = entry.map(|entry| (entry.path(), entry.file_name()))?;
            if fs::read_link(&path).is_ok_and(|to| to == Path::new(LATEST).join(&name))
                && !path.exists()
            {
                fs::remove_file(path)?;
            }
        }
        Ok(())
    }

    /// Where to send a reader: `OUT` if it shows this run, else the run's own folder.
    pub fn shown(&self) -> &Path {
        if self.is_latest() { &self.out } else { &self.path }
    }

    fn relative(&self) -> PathBuf {
        Path::new(RUNS).join(&self.id)
    }

    fn is_latest(&self) -> bool {
        fs::read_link(self.out.join(LATEST)).is_ok_and(|target| target == self.relative())
    }

    fn link(&self, name: &str) -> io::Result<()> {
        match symlink(Path::new(LATEST).join(name), self.out.join(name)) {
            Err(error) if error.kind() == io::ErrorKind::AlreadyExists => Ok(()),
            result => result,
        }
    }

    /// A copy or an unpacked archive has files in place of our links. They are an earlier run's.
    fn set_aside_plain_files(&self) -> io::Result<()> {
        for name in names_in_the_way(&self.out) {
            let earlier = self.out.join(RUNS).join(format!("before-{}", self.id));
            DirBuilder::new().recursive(true).mode(0o700).create(&earlier)?;
            fs::rename(self.out.join(&name), earlier.join(&name))?;
        }
        Ok(())
    }
}

/// Adds why a proxy could not start to `OUT/proxy.log`, since an agent shows none of its stderr.
pub fn log_failure(out: &Path, error: &Error) {
    if refuse_foreign_link(out).is_err() {
        return;
    }
    _ = DirBuilder::new().recursive(true).mode(0o700).create(out);
    let mut options = OpenOptions::new();
    options.append(true).create(true).mode(0o600).custom_flags(libc::O_NOFOLLOW | libc::O_NONBLOCK);
    if let Ok(mut log) = options.open(out.join("proxy.log")) {
        _ = writeln!(
            log,
            "{} error: {error}",
            humantime::format_rfc3339_seconds(SystemTime::now())
        );
    }
}

/// The names that we would link under `out`, but that hold something other than our link.
fn names_in_the_way(out: &Path) -> Vec<String> {
    let wanted = |name: &str| {
        [super::RUN, LATEST].contains(&name)
            || LOGS.contains(&name)
            || DERIVED.contains(&name)
            || super::SandboxId::of_trace(name).is_some()
    };
    let ours = |name: &str| {
        fs::read_link(out.join(name))
            .is_ok_and(|to| to.starts_with(if name == LATEST { RUNS } else { LATEST }))
    };
    let names = fs::read_dir(out).into_iter().flatten().flatten();
    let names = names.filter_map(|entry| entry.file_name().into_string().ok());
    names.filter(|name| wanted(name) && !ours(name)).collect()
}

fn refuse_other_files(out: &Path) -> Result<()> {
    // Many other tools have a folder called `runs`, so that is no sign.
    let is_evidence = [super::RUN, super::TRACE].iter().any(|name| out.join(name).exists())
        || fs::read_link(out.join(LATEST)).is_ok_and(|to| to.starts_with(RUNS));
    match names_in_the_way(out).first() {
        Some(name) if !is_evidence => Err(Error::usage(format!(
            "{} is not an evidence folder, and has its own {name}",
            out.display()
        ))
        .remedy("--out with a new or empty folder")),
        _ => Ok(()),
    }
}

/// Evidence may hold secrets, so it does not go where another user's link points.
fn refuse_foreign_link(path: &Path) -> Result<()> {
    let foreign = |owner| owner != 0 && owner != nix::unistd::geteuid().as_raw();
    match fs::symlink_metadata(path.components().as_path()) {
        Ok(found) if found.is_symlink() && foreign(found.uid()) => Err(Error::usage(format!(
            "{} is a symbolic link that another user made",
            path.display()
        ))
        .remedy(OTHER_FOLDER_REMEDY)),
        _ => Ok(()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::TRACE;

    fn run(out: &Path, file: &str, text: &str) -> Folder {
        let folder = Folder::create(out, 100).unwrap();
        folder.log(file).unwrap().append(text.as_bytes());
        folder.publish().unwrap();
        folder
    }

    #[test]
    fn a_later_run_takes_the_paths_and_keeps_the_earlier_one() {
        let out = tempfile::tempdir().unwrap();
        let first = run(out.path(), "call-1.strace", "first\n");
        run(out.path(), TRACE, "second\n");
        assert_eq!(fs::read_to_string(out.path().join(TRACE)).unwrap(), "second\n");
        assert!(fs::symlink_metadata(out.path().join("call-1.strace")).is_err());
        assert_eq!(fs::read_to_string(first.path().join("call-1.strace")).unwrap(), "first\n");
    }

    #[test]
    fn copied_evidence_is_set_aside() {
        let out = tempfile::tempdir().unwrap();
        fs::write(out.path().join(TRACE), "copied\n").unwrap();
        let folder = run(out.path(), TRACE, "new\n");
        let earlier = out.path().join(format!("runs/before-{}/{TRACE}", folder.id()));
        assert_eq!(fs::read_to_string(earlier).unwrap(), "copied\n");
    }

    #[test]
    fn a_users_own_report_is_left_alone() {
        let out = tempfile::tempdir().unwrap();
        fs::write(out.path().join("report.md"), "mine").unwrap();
        fs::create_dir(out.path().join(RUNS)).unwrap();
        let error = Folder::create(out.path(), 100).unwrap_err();
        assert!(error.message.ends_with("has its own report.md"), "{error}");
    }
}
