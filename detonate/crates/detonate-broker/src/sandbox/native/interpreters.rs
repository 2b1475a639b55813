//! Makes the host's Node and Python usable in a sandbox. One outside the system's folders
//! is mounted piece by piece, because the folder around it may also hold the user's tokens.

use std::path::{Path, PathBuf};

use super::root::SYSTEM;
use crate::sandbox::{Kind, Mount, Prepared, Runtime, Spec};

/// The first folder of the sandbox's `PATH`.
const LINKS: &str = "/opt/detonate/bin";

/// What a sandbox needs beyond the system's folders.
#[derive(Debug, Default)]
pub(in crate::sandbox) struct Exposed {
    pub(in crate::sandbox) mounts: Vec<Mount>,
    /// Each symlink, and its target.
    pub(in crate::sandbox) links: Vec<(PathBuf, PathBuf)>,
}

/// Shows each interpreter at its own path, which is built into it, and puts it on `PATH`. An image
/// gets only those that `spec` names.
pub(in crate::sandbox) fn expose_interpreters(prepared: &Prepared, spec: &Spec) -> Exposed {
    let mut exposed = Exposed::default();
    let is_native = prepared.kind == Kind::Native;
    if let Some(node) = spec.node.as_ref().or(prepared.node.as_ref().filter(|_| is_native)) {
        exposed.add(node, &["node"], &["lib/node_modules/npm", "include/node"]);
        for name in ["npm", "npx"] {
            let script = prefix(node).join(format!("lib/node_modules/npm/bin/{name}-cli.js"));
            exposed.links.extend(script.exists().then(|| (Path::new(LINKS).join(name), script)));
        }
    }
    if let Some(python) = spec.python.as_ref().or(prepared.python.as_ref().filter(|_| is_native)) {
        let series = python.version.rsplit_once('.').map_or("", |(series, _)| series);
        let parts = ["lib", "lib64", "include"].map(|folder| format!("{folder}/python{series}"));
        exposed.add(python, &["python", "python3"], &parts.each_ref().map(String::as_str));
    }
    exposed.mounts.sort_by(|left, right| left.host.cmp(&right.host));
    exposed.mounts.dedup_by(|inner, outer| inner.host.starts_with(&outer.host));
    exposed
}

impl Runtime {
    /// Whether it came with the host's system. An image has other files at those paths, so only the
    /// native sandbox can use it.
    pub fn is_in_system_folder(&self) -> bool {
        SYSTEM.iter().any(|folder| self.program.starts_with(Path::new("/").join(folder)))
    }
}

fn prefix(runtime: &Runtime) -> &Path {
    runtime.program.ancestors().nth(2).unwrap_or(Path::new("/"))
}

impl Exposed {
    fn add(&mut self, runtime: &Runtime, names: &[&str], parts: &[&str]) {
        let program = &runtime.program;
        self.links.extend(names.iter().map(|name| (Path::new(LINKS).join(name), program.clone())));
        if runtime.is_in_system_folder() {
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
