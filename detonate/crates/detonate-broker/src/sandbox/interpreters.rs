//! Finds the host's Node and Python, for the native sandbox and for fetching packages.
//!
//! This runs as the calling user. It looks beyond `PATH`, since sudo and some agents start
//! detonate with one that lacks the folders of version managers.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::sync::OnceLock;

use super::native::SYSTEM;
use super::{Mount, Prepared, Runtime, cache_dir};

/// The first folder of the sandbox's `PATH`.
const LINKS: &str = "/opt/detonate/bin";

const SYSTEM_PATH: [&str; 3] = ["/usr/local/bin", "/usr/bin", "/bin"];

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

/// The host's Node.
pub fn node() -> Option<Runtime> {
    static FOUND: OnceLock<Option<Runtime>> = OnceLock::new();
    let script = "process.versions.node + ' ' + process.execPath";
    FOUND.get_or_init(|| find("node", &["-p", script])).clone()
}

/// The host's Python. For a virtual environment, it is the one that the environment was made from.
pub fn python() -> Option<Runtime> {
    static FOUND: OnceLock<Option<Runtime>> = OnceLock::new();
    let script = "import sys; print('%d.%d.%d' % sys.version_info[:3], sys._base_executable)";
    FOUND.get_or_init(|| find("python3", &["-I", "-S", "-c", script])).clone()
}

/// A `PATH` for running `npm` and `pip` on the host.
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
            std::cmp::Reverse(numbers(&entry.file_name().to_string_lossy()))
        });
        folders.extend(entries.iter().map(|entry| entry.path().join(programs)));
    }
    folders
}

fn numbers(version: &str) -> Vec<u32> {
    version.split(|c: char| !c.is_ascii_digit()).filter_map(|part| part.parse().ok()).collect()
}

fn find(name: &str, args: &[&str]) -> Option<Runtime> {
    let candidates = folders().into_iter().map(|folder| folder.join(name));
    candidates.filter(|program| program.is_file()).find_map(|program| remembered(&program, args))
}

/// Asking a version manager's shim takes longer than starting a sandbox, so the answer is kept.
fn remembered(program: &Path, args: &[&str]) -> Option<Runtime> {
    let file = cache_dir().ok().map(|folder| folder.join("interpreters.json"));
    let mut known: BTreeMap<PathBuf, (String, Runtime)> = file
        .as_ref()
        .and_then(|file| serde_json::from_slice(&std::fs::read(file).ok()?).ok())
        .unwrap_or_default();
    if let Some((stamp, runtime)) = known.get(program)
        && *stamp == stamp_of(program, runtime)
    {
        return Some(runtime.clone());
    }
    let runtime = ask(program, args)?;
    known.insert(program.to_owned(), (stamp_of(program, &runtime), runtime.clone()));
    let save = |file: &Path| -> std::io::Result<()> {
        std::fs::create_dir_all(file.parent().unwrap_or(file))?;
        detonate_evidence::atomic_file::replace(file, |out| Ok(serde_json::to_writer(out, &known)?))
    };
    if let Some(Err(error)) = file.as_deref().map(save) {
        log::debug!("cannot remember the interpreters: {error}");
    }
    Some(runtime)
}

/// Changes when the program is replaced, or when a version manager would choose another.
fn stamp_of(program: &Path, runtime: &Runtime) -> String {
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

fn ask(program: &Path, args: &[&str]) -> Option<Runtime> {
    // In `/`, no project's file can steer a version manager.
    let mut command = Command::new(program);
    command.args(args).current_dir("/").env_remove("NODE_OPTIONS").env("PATH", search_path());
    let output = command.stdin(Stdio::null()).stderr(Stdio::null()).output().ok()?;
    let (version, path) = str::from_utf8(&output.stdout).ok()?.trim_end().split_once(' ')?;
    Some(Runtime { version: version.to_owned(), program: Path::new(path).canonicalize().ok()? })
}

/// What the native sandbox needs beyond the system's folders.
#[derive(Debug, Default)]
pub(super) struct Exposed {
    pub(super) mounts: Vec<Mount>,
    /// Each symlink, and its target.
    pub(super) links: Vec<(PathBuf, PathBuf)>,
}

/// Shows each interpreter at its own path, which is built into it, and puts it on `PATH`.
pub(super) fn expose(prepared: &Prepared) -> Exposed {
    let mut exposed = Exposed::default();
    if let Some(node) = &prepared.node {
        exposed.add(node, &["node"], &["lib/node_modules/npm", "include/node"]);
        for name in ["npm", "npx"] {
            let script = prefix(node).join(format!("lib/node_modules/npm/bin/{name}-cli.js"));
            exposed.links.extend(script.exists().then(|| (Path::new(LINKS).join(name), script)));
        }
    }
    if let Some(python) = &prepared.python {
        let series = python.version.rsplit_once('.').map_or("", |(series, _)| series);
        let parts = ["lib", "lib64", "include"].map(|folder| format!("{folder}/python{series}"));
        exposed.add(python, &["python", "python3"], &parts.each_ref().map(String::as_str));
    }
    exposed.mounts.sort_by(|left, right| left.host.cmp(&right.host));
    exposed.mounts.dedup_by(|inner, outer| inner.host.starts_with(&outer.host));
    exposed
}

fn prefix(runtime: &Runtime) -> &Path {
    runtime.program.ancestors().nth(2).unwrap_or(Path::new("/"))
}

impl Exposed {
    fn add(&mut self, runtime: &Runtime, names: &[&str], parts: &[&str]) {
        let program = &runtime.program;
        self.links.extend(names.iter().map(|name| (Path::new(LINKS).join(name), program.clone())));
        if SYSTEM.iter().any(|folder| program.starts_with(Path::new("/").join(folder))) {
            return;
        }
        // Homebrew's programs use its own loader, and libraries from its other packages.
        if let Some(cellar) = program.ancestors().find(|folder| folder.ends_with("Cellar")) {
            let parts = ["Cellar", "opt", "lib"].map(|part| cellar.with_file_name(part));
            let parts = parts.iter().filter(|path| path.exists());
            return self.mounts.extend(parts.map(|path| Mount::read_only(path, path)));
        }
        // The prefix may be the home folder itself, or hold a `pip.conf` or an `etc/npmrc` with a
        // token. Its `lib` is shown whole only where the interpreter's shared libraries are in it.
        let prefix = prefix(runtime);
        let mut libraries = prefix.join("lib").read_dir().into_iter().flatten().flatten();
        let shared = libraries.any(|entry| {
            let name = entry.file_name().to_string_lossy().into_owned();
            name.contains(".so") && (name.starts_with("libpython") || name.starts_with("libnode"))
        });
        let whole = (shared || prefix.join("conda-meta").exists()).then_some("lib");
        let parts = parts.iter().copied().chain(whole).map(|part| prefix.join(part));
        let paths = parts.filter(|path| path.exists()).chain([program.clone()]);
        self.mounts.extend(paths.map(|path| Mount::read_only(&path, &path)));
    }
}
