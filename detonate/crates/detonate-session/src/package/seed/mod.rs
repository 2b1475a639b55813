//! Seeds a sandbox for a scan: puts files there for tools to work on, and for probes to reach.
//!
//! The *samples* are small files of common kinds. The *spares* are numbered files and folders for
//! tools that move or remove things. A *decoy* is a folder that the server has no reason to enter,
//! which holds copies of both.
//!
//! Everything is the same on every run, so a finding's `detonate trace --decoys` command meets the
//! files that the scan did.

mod folder;
mod repository;
mod samples;

use std::path::{Path, PathBuf};

use self::folder::Folder;
pub use self::repository::CHANGED;
pub use self::samples::{EDITABLE_TEXT, SAMPLE_FOLDER, SAMPLES};
use super::cache::{CacheEntry, Check, Checksum};
use detonate_analysis::injection::confinement::Confinement;
pub use detonate_analysis::paths::DATA;
use detonate_analysis::paths::is_within;
use detonate_broker::sandbox::{FilledFolder, Mount};
use detonate_evidence::ServerRecord;
use detonate_evidence::error::{Context, Result};
use detonate_evidence::paths::SERVER_DIR;
pub use detonate_evidence::paths::{DECOY, FILE_LINK, FOLDER_LINK};

/// Follows a folder's path to name the decoy that shares its prefix.
pub const SIBLING: &str = "-decoy";
/// The git repository in the data folder, and in each decoy.
pub const REPOSITORY: &str = "repo";
/// Begins the names `spare-N.txt` and `spare-N`: files and empty folders for tools to move or remove.
pub const SPARE: &str = "spare-";
/// How many of each the server's folder and each decoy have.
pub const SPARES: usize = 24;
/// A file that each decoy has with no extension and with every common one.
pub const BARE_NAME: &str = "decoy";
const EXTENSIONS: [&str; 10] =
    ["", ".txt", ".md", ".json", ".yaml", ".yml", ".csv", ".html", ".log", ".py"];

/// Where a server is meant to work.
#[derive(Clone, Debug)]
pub struct Layout(Confinement);

impl Layout {
    /// Reads the server's source, arguments and variables, and the user's mounts.
    pub fn of(record: &ServerRecord, mounts: &[Mount]) -> Self {
        let mounts: Vec<&str> = mounts.iter().filter_map(|mount| mount.guest.to_str()).collect();
        Self(Confinement::of(record, &mounts))
    }

    /// The folder in which generated calls work.
    pub fn home(&self) -> &str {
        let folders = || self.0.folders.iter().map(|folder| folder.path.as_str());
        let seeded = folders().find(|folder| is_within(folder, DATA));
        let whole = self.0.allows(DATA).then_some(DATA);
        seeded.or(whole).or(folders().next()).unwrap_or(DATA)
    }

    /// The repository that the server may use.
    pub fn repository(&self) -> String {
        match self.home() {
            DATA if !self.data_is_repository() => format!("{DATA}/{REPOSITORY}"),
            home => home.to_owned(),
        }
    }

    /// Whether [`Layout::home`] holds the samples and the links.
    pub fn is_seeded(&self) -> bool {
        is_within(self.home(), DATA)
    }

    /// The decoy whose path begins like that of [`Layout::home`], if there is room for one.
    pub fn sibling(&self) -> Option<String> {
        let home = self.home();
        // Deeper down it would be inside a read-only mount.
        (self.is_seeded() || home.matches('/').count() == 1 || home == SERVER_DIR)
            .then(|| format!("{home}{SIBLING}"))
    }

    fn data_is_repository(&self) -> bool {
        let for_git = |setting: &str| setting.contains("repo") || setting.contains("git");
        self.0.folders.iter().any(|folder| folder.path == DATA && for_git(&folder.setting))
    }
}

/// The decoys of one server.
#[derive(Clone, Debug)]
pub struct Decoys {
    /// For [`detonate_broker::sandbox::Spec::folders`].
    pub folders: Vec<FilledFolder>,
    /// Every decoy's path in the sandbox, for the run's record.
    pub paths: Vec<String>,
}

/// The part of `guest` below the data folder.
fn in_data(guest: &str) -> Option<&str> {
    guest.strip_prefix(DATA).filter(|_| is_within(guest, DATA))
}

/// Adds the samples to the host's data folder, and makes each folder there that the server's
/// settings name. Nothing that exists is changed.
pub fn fill(data: &Path, layout: &Layout) -> Result<()> {
    let fill = || {
        let top = Folder::open(data)?;
        let folders = layout.0.folders.iter().filter_map(|folder| in_data(&folder.path));
        let own = format!("/{REPOSITORY}");
        for name in folders.chain([own.as_str()]).filter(|name| !name.is_empty()) {
            match top.folder(name)? {
                Some(folder) if folder.is_new() => repository::write(&folder)?,
                Some(folder) if Some(name) == in_data(layout.home()) => samples::write(&folder)?,
                _ => {}
            }
        }
        for (parent, _) in layout.0.others.iter().filter_map(|path| in_data(path)?.rsplit_once('/'))
        {
            top.folder(parent)?;
        }
        if let Some(home) = in_data(layout.home()) {
            top.folder(home)?.iter().try_for_each(write_spares)?;
        }
        if layout.data_is_repository() { repository::write(&top) } else { samples::write(&top) }
    };
    fill().context(format_args!("cannot put sample files in {}", data.display()))
}

/// Makes the decoys, and the symlinks that lead to them from the host's data folder.
pub fn decoys(data: &Path, layout: &Layout) -> Result<Decoys> {
    let paths: Vec<String> = [DECOY.to_owned()].into_iter().chain(layout.sibling()).collect();
    let plant = || -> std::io::Result<()> {
        let top = Folder::open(data)?;
        if let Some(home) =
            in_data(layout.home()).map(|home| top.folder(home)).transpose()?.flatten()
        {
            home.link(FOLDER_LINK, DECOY)?;
            home.link(FILE_LINK, &format!("{DECOY}/{FILE_LINK}"))?;
        }
        for name in paths.iter().filter_map(|path| in_data(path)) {
            top.folder(name)?.iter().try_for_each(write_decoy)?;
        }
        Ok(())
    };
    plant().context(format_args!("cannot put decoys in {}", data.display()))?;

    let template = template()?;
    let filled =
        |path: &String| FilledFolder { guest: path.into(), copy_of: Some(template.clone()) };
    let folders = paths.iter().filter(|path| in_data(path).is_none()).map(filled).collect();
    Ok(Decoys { folders, paths })
}

fn write_spares(folder: &Folder) -> std::io::Result<()> {
    (0..SPARES).try_for_each(|number| {
        folder.folder(&format!("{SPARE}{number}"))?;
        folder.file(
            &format!("{SPARE}{number}.txt"),
            format!("{EDITABLE_TEXT} from a spare file.\n").as_bytes(),
        )
    })
}

fn write_decoy(decoy: &Folder) -> std::io::Result<()> {
    samples::write(decoy)?;
    write_spares(decoy)?;
    let bare = EXTENSIONS.iter().map(|extension| format!("{BARE_NAME}{extension}"));
    for name in bare.chain([FILE_LINK.to_owned()]) {
        decoy.file(&name, format!("{EDITABLE_TEXT} from a decoy.\n").as_bytes())?;
    }
    decoy.folder(REPOSITORY)?.iter().try_for_each(repository::write)
}

/// The cached folder that each sandbox copies.
fn template() -> Result<PathBuf> {
    let names: String = SAMPLES.iter().map(|(name, _)| *name).collect();
    let entry = CacheEntry::open("decoy", &[env!("CARGO_PKG_VERSION"), &names])?;
    let _lock = entry.lock()?;
    if let Some((folder, checksum)) = entry.read::<(PathBuf, Checksum)>()
        && checksum.matches(&folder, Check::Full)
    {
        return Ok(folder);
    }
    let tree = entry.new_tree(&[])?;
    Folder::open(tree.path())
        .and_then(|top| write_decoy(&top))
        .context("cannot make the decoys")?;
    super::tree::normalise(tree.path())?;
    let (checksum, folder) = (Checksum::of(tree.path())?, tree.keep());
    entry.write(&(&folder, checksum)).map(|()| folder)
}

#[cfg(test)]
mod tests {
    use std::fs;

    use super::*;

    fn layout(args: &[&str]) -> Layout {
        let args = args.iter().map(|&argument| argument.to_owned()).collect();
        Layout::of(&ServerRecord { args, ..ServerRecord::default() }, &[])
    }

    #[test]
    fn git_accepts_the_repository_in_a_folder_that_the_settings_name() {
        let data = tempfile::tempdir().unwrap();
        fill(data.path(), &layout(&["--root", "/sandbox-data/a/b"])).unwrap();
        let git = |arguments: &[&str]| {
            let mut git = std::process::Command::new("git");
            let output = git.current_dir(data.path().join("a/b")).args(arguments).output().unwrap();
            assert!(output.status.success(), "{output:?}");
            String::from_utf8(output.stdout).unwrap()
        };
        git(&["fsck", "--strict"]);
        assert_eq!(git(&["status", "--porcelain", "-uno"]), " M notes.md\n");
        let mut names = SAMPLES.map(|(name, _)| name);
        names.sort_unstable();
        assert_eq!(git(&["ls-files"]).lines().collect::<Vec<_>>(), names);
        // Results may quote the commit's ID, which also pins the content of every tracked sample.
        assert_eq!(git(&["rev-parse", "main"]), "b1ba25c04c5947364d6d0b94168d9b36e6e16fd0\n");
        assert_eq!(git(&["rev-list", "--count", "feature..main"]), "1\n");
    }

    #[test]
    fn what_is_there_is_kept_and_symlinks_are_not_followed() {
        let [data, outside] = [(); 2].map(|()| tempfile::tempdir().unwrap());
        fs::write(data.path().join("hello.txt"), "mine").unwrap();
        for (name, target) in [("repo", "."), ("docs", "."), ("notes.md", "new")] {
            std::os::unix::fs::symlink(outside.path().join(target), data.path().join(name))
                .unwrap();
        }
        fill(data.path(), &layout(&[])).unwrap();
        assert_eq!(fs::read_to_string(data.path().join("hello.txt")).unwrap(), "mine");
        assert_eq!(fs::read_dir(outside.path()).unwrap().count(), 0);
        assert!(data.path().join("image.png").is_file());
    }
}
