//! Finds the host's paths in a server's arguments and variables. A scan grants none of them, so
//! each is rewritten to a path in the sandbox's data folder.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use super::launch::{Launch, VENV_DIR};
use crate::evidence::paths::{DATA, SERVER_DIR};
use crate::evidence::secrets::detect::named_args;

/// Folders that the sandbox has too.
const SANDBOX_FOLDERS: [&str; 10] =
    [DATA, SERVER_DIR, VENV_DIR, "/usr", "/bin", "/sbin", "/lib", "/etc", "/dev", "/proc"];

/// Whether a variable points at the host's own set-up, which the sandbox replaces.
pub(super) fn is_host_variable(name: &str) -> bool {
    let names = "PATH HOME NODE_PATH APPDATA TMPDIR SYSTEMROOT USERPROFILE VIRTUAL_ENV WSLENV";
    names.split(' ').any(|known| name.eq_ignore_ascii_case(known))
}

/// Whether `folder` holds far more than any one server needs, as the home folder does.
pub(crate) fn is_too_wide(folder: &Path) -> bool {
    let home = std::env::home_dir().and_then(|home| home.canonicalize().ok());
    folder.parent().is_none()
        || folder == Path::new("/tmp")
        || home.is_some_and(|home| home.starts_with(folder))
}

/// `path` and the folders above it, as far as they are not too wide.
pub(super) fn folders_above(path: &Path) -> impl Iterator<Item = &Path> {
    path.ancestors().take_while(|folder| !is_too_wide(folder))
}

/// `text` as an absolute path, with `~` expanded.
pub(super) fn on_host(text: &str, cwd: &Path) -> PathBuf {
    let path = crate::textfile::in_home(Path::new(text)).or_else(|| in_wsl(text));
    path.unwrap_or_else(|| cwd.join(text)).components().collect()
}

/// Where WSL has the file that Windows calls `C:\PATH` or `\\wsl$\DISTRIBUTION\PATH`.
fn in_wsl(text: &str) -> Option<PathBuf> {
    let text = text.replace('\\', "/");
    if let [drive @ (b'A'..=b'Z' | b'a'..=b'z'), b':', b'/', ..] = text.as_bytes() {
        return Some(format!("/mnt/{}{}", drive.to_ascii_lowercase() as char, &text[2..]).into());
    }
    let shared =
        ["//wsl$/", "//wsl.localhost/"].iter().find_map(|start| text.strip_prefix(start))?;
    Some(Path::new("/").join(shared.split_once('/')?.1))
}

/// Whether `value`, given for the flag or variable `name`, is a path that only the host has.
pub(super) fn is_host_path(name: &str, value: &str) -> bool {
    let name = name.to_lowercase();
    let is_route = ["url", "endpoint", "route", "prefix"].iter().any(|word| name.contains(word));
    let is_windows =
        matches!(value.as_bytes(), [b'A'..=b'Z' | b'a'..=b'z', b':', b'\\' | b'/', ..]);
    let is_path = [".", "..", "~"].contains(&value)
        || ["/", "./", "../", "~/"].iter().any(|start| value.starts_with(start));
    let is_shared =
        |it: &str| it == "/tmp" || SANDBOX_FOLDERS.iter().any(|dir| Path::new(it).starts_with(dir));
    // A search path lists several, and `FILE:OBJECT` names one.
    let mut paths = value.split(':').filter(|part| value.starts_with(part) || part.contains('/'));
    (is_windows || is_path && !paths.all(is_shared)) && !is_route
}

/// Points host paths at the sandbox's data folder.
pub(super) struct PathRewriter {
    /// For an image, where its volumes were. Its other paths are its own.
    volumes: Option<Vec<String>>,
    notes: BTreeSet<String>,
}

impl PathRewriter {
    pub fn new(launch: &Launch) -> Self {
        let guests = launch.mounts.iter().filter_map(|mount| mount.split(':').nth(1));
        let volumes = launch.is_image().then(|| guests.map(String::from).collect());
        Self { volumes, notes: BTreeSet::new() }
    }

    /// `value`, or what takes its place.
    pub fn value(&mut self, name: &str, value: &str) -> String {
        let is_missing_in_sandbox = match &self.volumes {
            Some(volumes) => (volumes.iter().map(Path::new)).any(|guest| {
                Path::new(value).starts_with(guest) || guest.parent() == Some(value.as_ref())
            }),
            None => is_host_path(name, value),
        };
        if !is_missing_in_sandbox {
            return value.to_owned();
        }
        let last = value.rsplit(['/', '\\']).next().unwrap_or(value);
        let is_file = Path::new(last).extension().is_some() && !Path::new(value).is_dir();
        let inside = if is_file { format!("{DATA}/{last}") } else { DATA.to_owned() };
        self.notes.insert(format!("{inside} stands in for {value}"));
        inside
    }

    pub fn args(&mut self, args: &[String]) -> Vec<String> {
        let mut args: Vec<String> = named_args(args)
            .map(|(flag, start, value)| format!("{start}{}", self.value(flag, value)))
            .collect();
        args.dedup_by(|a, b| a == b && a == DATA);
        args
    }

    pub fn notes(self) -> Vec<String> {
        self.notes.into_iter().collect()
    }
}
