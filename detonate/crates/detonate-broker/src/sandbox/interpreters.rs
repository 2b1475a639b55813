//! Finds the host's Node and Python, for the native sandbox and for servers that need another version.
//!
//! This runs as the calling user. It looks beyond `PATH`, since sudo and some agents start
//! detonate with one that lacks the folders of version managers.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::sync::OnceLock;

use super::{Runtime, cache_dir};

const SYSTEM_PATH: [&str; 3] = ["/usr/local/bin", "/usr/bin", "/bin"];
/// Of Python 3, as in the name `python3.12`.
const MINOR_VERSIONS: std::ops::Range<u32> = 8..30;

/// Under the home folder: where a version manager keeps its versions, and a version's programs.
const MANAGERS: [(&str, &str); 11] = [
    (".nvm/versions/node", "bin"),
    (".config/nvm/versions/node", "bin"),
    (".local/share/fnm/node-versions", "installation/bin"),
    (".volta/tools/image/node", "bin"),
    (".nodenv/versions", "bin"),
    (".asdf/installs/nodejs", "bin"),
    (".local/share/mise/installs/node", "bin"),
    (".pyenv/versions", "bin"),
    (".asdf/installs/python", "bin"),
    (".local/share/mise/installs/python", "bin"),
    (".local/share/uv/python", "bin"),
];

/// A kind of interpreter.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Language {
    /// Node.js.
    Node,
    /// CPython 3.
    Python,
}

impl Language {
    /// The interpreter that `program` starts, if that is one of this kind.
    pub fn at(self, program: &Path) -> Option<Runtime> {
        let python = "import sys; print('%d.%d.%d' % sys.version_info[:3], sys._base_executable)";
        let args: &[&str] = match self {
            Self::Node => &["-p", "process.versions.node + ' ' + process.execPath"],
            Self::Python => &["-I", "-S", "-c", python],
        };
        program.is_file().then(|| query_cached(program, args))?
    }

    /// Each one that the host has, with those in the `bin` of each folder in `more`.
    pub fn installed(self, more: &Path) -> Vec<Runtime> {
        let more = more.read_dir().into_iter().flatten().flatten();
        let mut programs = Vec::new();
        for folder in folders().into_iter().chain(more.map(|entry| entry.path().join("bin"))) {
            programs.push(folder.join(self.program()));
            // A version manager has a shim for each of its versions, and most of them only fail.
            if self == Self::Python && !folder.ends_with("shims") {
                programs
                    .extend(MINOR_VERSIONS.map(|minor| folder.join(format!("python3.{minor}"))));
            }
        }
        programs.iter().filter_map(|program| self.at(program)).collect()
    }

    fn program(self) -> &'static str {
        match self {
            Self::Node => "node",
            Self::Python => "python3",
        }
    }

    fn first(self) -> Option<Runtime> {
        folders().into_iter().find_map(|folder| self.at(&folder.join(self.program())))
    }
}

/// The host's Node.
pub fn node() -> Option<Runtime> {
    static FOUND: OnceLock<Option<Runtime>> = OnceLock::new();
    FOUND.get_or_init(|| Language::Node.first()).clone()
}

/// The host's Python. For a virtual environment, it is the one that the environment was made from.
pub fn python() -> Option<Runtime> {
    static FOUND: OnceLock<Option<Runtime>> = OnceLock::new();
    FOUND.get_or_init(|| Language::Python.first()).clone()
}

/// A `PATH` for running the user's own tools on the host.
pub fn search_path() -> OsString {
    std::env::join_paths(folders()).unwrap_or_default()
}

/// The user's `PATH`, the system's folders, and then version managers' folders, newest first.
fn folders() -> Vec<PathBuf> {
    let path = std::env::var_os("PATH").unwrap_or_default();
    let mut folders: Vec<_> =
        std::env::split_paths(&path).filter(|folder| folder.is_absolute()).collect();
    folders.extend(SYSTEM_PATH.map(PathBuf::from));
    let Some(home) = std::env::home_dir() else { return folders };
    for (versions, programs) in MANAGERS {
        let entries = home.join(versions).read_dir().into_iter().flatten().flatten();
        let mut entries: Vec<_> = entries.collect();
        entries.sort_by_cached_key(|entry| {
            std::cmp::Reverse(version_numbers(&entry.file_name().to_string_lossy()))
        });
        folders.extend(entries.iter().map(|entry| entry.path().join(programs)));
    }
    folders
}

fn version_numbers(version: &str) -> Vec<u32> {
    version.split(|c: char| !c.is_ascii_digit()).filter_map(|part| part.parse().ok()).collect()
}

/// The answer of [`query`]. Asking a version manager's shim takes longer than starting a sandbox,
/// so it is cached.
fn query_cached(program: &Path, args: &[&str]) -> Option<Runtime> {
    let file = cache_dir().ok().map(|folder| folder.join("interpreters.json"));
    let mut known: BTreeMap<PathBuf, (String, Runtime)> = file
        .as_ref()
        .and_then(|file| serde_json::from_slice(&std::fs::read(file).ok()?).ok())
        .unwrap_or_default();
    if let Some((key, runtime)) = known.get(program)
        && *key == cache_key(program, runtime)
    {
        return Some(runtime.clone());
    }
    let runtime = query(program, args)?;
    known.insert(program.to_owned(), (cache_key(program, &runtime), runtime.clone()));
    let save = |file: &Path| -> std::io::Result<()> {
        std::fs::create_dir_all(file.parent().unwrap_or(file))?;
        detonate_evidence::atomic_file::replace(file, |out| Ok(serde_json::to_writer(out, &known)?))
    };
    if let Some(Err(error)) = file.as_deref().map(save) {
        log::debug!("cannot cache the interpreters: {error}");
    }
    Some(runtime)
}

/// Changes when the program is replaced, or when a version manager would choose another.
fn cache_key(program: &Path, runtime: &Runtime) -> String {
    use std::os::unix::fs::MetadataExt as _;
    let home = std::env::home_dir().unwrap_or_default();
    let choices = [
        ".pyenv/version",
        ".nodenv/version",
        ".tool-versions",
        ".config/mise/config.toml",
        ".volta/tools/user/platform.json",
    ];
    let files = [program.to_owned(), runtime.program.clone()]
        .into_iter()
        .chain(choices.map(|file| home.join(file)));
    let states: Vec<_> =
        files.map(|file| file.metadata().ok().map(|file| (file.ino(), file.ctime()))).collect();
    let variables = ["PYENV_VERSION", "NODENV_VERSION"].map(std::env::var_os);
    format!("{states:?} {variables:?}")
}

/// Runs `program`, which `args` make print its version and its real path.
fn query(program: &Path, args: &[&str]) -> Option<Runtime> {
    // In `/`, no project's file can steer a version manager.
    let mut command = Command::new(program);
    command.args(args).current_dir("/").env_remove("NODE_OPTIONS").env("PATH", search_path());
    let output = command.stdin(Stdio::null()).stderr(Stdio::null()).output().ok()?;
    let (version, path) = str::from_utf8(&output.stdout).ok()?.trim_end().split_once(' ')?;
    Some(Runtime { version: version.to_owned(), program: Path::new(path).canonicalize().ok()? })
}
