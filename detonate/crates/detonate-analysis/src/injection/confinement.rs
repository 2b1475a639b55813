//! The folders that a server was given in its arguments or its environment.
//!
//! A server is *confined* to those: `path-escape` holds it to them, and a scan's calls work in them.
//! A path that names a file, or a folder for the server's own use, confines nothing.

use std::collections::BTreeMap;

use crate::paths::{self, DATA, is_within};
use detonate_evidence::ServerRecord;

/// Words in the name of a setting whose folder is for the server's own use, and confines nothing.
const HOUSEKEEPING: [&str; 20] = [
    "bin",
    "browsers",
    "ca",
    "cache",
    "cert",
    "certs",
    "classpath",
    "config",
    "executable",
    "home",
    "install",
    "library",
    "log",
    "logs",
    "node",
    "python",
    "pythonpath",
    "temp",
    "tmp",
    "tmpdir",
];

/// One folder.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Folder {
    /// Its absolute path in the sandbox, tidied.
    pub path: String,
    /// The option or variable that named it, in lower case. Empty for a plain argument.
    pub setting: String,
}

/// The paths in a server's settings.
#[derive(Clone, Debug, Default)]
pub struct Confinement {
    /// The folders that it is meant to stay in.
    pub folders: Vec<Folder>,
    /// The other paths: files, such as its database, and folders for its own use.
    pub others: Vec<String>,
    /// Its working directory.
    pub workdir: String,
}

impl Confinement {
    /// Reads the settings of the server in `record`, which has `mounts` at these paths.
    pub fn of(record: &ServerRecord, mounts: &[&str]) -> Self {
        let is_from = |kinds: &[&str]| kinds.iter().any(|kind| record.origin().starts_with(kind));
        let has_folder = is_from(&["dir:", "git:", "mcpb:"]);
        let workdir = if has_folder { paths::SERVER_DIR } else { DATA };
        let mut found = Self::new(&record.args, &record.env, workdir);
        // Only an image, or the host behind an imported log, can have folders that are not known here.
        let is_known = has_folder || is_from(&["npm:", "pypi:"]);
        let can_exist = |path: &str| {
            let mut places =
                [DATA, "/tmp", paths::HOME, workdir].into_iter().chain(mounts.iter().copied());
            places.any(|place| is_within(path, place) || is_within(place, path))
        };
        let is_program = |path: &str| path.contains("bin/") || path.contains("/node_modules/");
        let confines = |folder: &Folder| {
            if is_known { can_exist(&folder.path) } else { !is_program(&folder.path) }
        };
        let idle = found.folders.extract_if(.., |folder| !confines(folder));
        found.others.extend(idle.map(|folder| folder.path));
        found
    }

    /// Reads `args` and `env`, in which `.` means `workdir`.
    fn new(args: &[String], env: &BTreeMap<String, String>, workdir: &str) -> Self {
        let mut found = Self { workdir: workdir.to_owned(), ..Self::default() };
        let mut option = "";
        for argument in args {
            match argument.split_once('=') {
                Some((name, value)) if name.starts_with('-') => found.add(name, value),
                _ if argument.starts_with('-') => {
                    option = argument;
                    continue;
                }
                _ => found.add(option, argument),
            }
            option = "";
        }
        for (name, value) in env.iter().filter(|(name, _)| !matches!(&***name, "PATH" | "PWD")) {
            found.add(name, value);
        }
        found
    }

    fn add(&mut self, setting: &str, value: &str) {
        let setting = setting.to_lowercase();
        let housekeeping = setting.split(['-', '_']).any(|word| HOUSEKEEPING.contains(&word));
        let is_uri = value.contains("://");
        let value = value.split_once("://").map_or(value, |(_, rest)| rest);
        for part in value.split([',', ':', ';']).map(|part| part.trim_matches([' ', '"', '[', ']']))
        {
            if !(part.starts_with('/') || part.starts_with("./") || part == ".") {
                continue;
            }
            let path = tidy(&self.workdir, part);
            let is_file =
                setting.ends_with("file") || (extension(&path).is_some() && !part.ends_with('/'));
            if housekeeping || is_uri || is_file {
                self.others.push(path);
            } else if self.folders.iter().all(|folder| folder.path != path) {
                self.folders.push(Folder { path, setting: setting.clone() });
            }
        }
    }

    /// Whether `path` is in one of the folders, or is something else that the settings name.
    pub fn allows(&self, path: &str) -> bool {
        let folders = self.folders.iter().map(|folder| &folder.path);
        folders.chain(&self.others).any(|allowed| is_within(path, allowed))
    }
}

/// `path` from `base`, with no `.`, `..` or doubled slash.
pub fn tidy(base: &str, path: &str) -> String {
    paths::resolve(Some(base), path.into()).unwrap_or_default().into_owned()
}

/// The ending that makes `path` look like a file's: `txt`, but nothing for `.git` or `v1.2`.
pub fn extension(path: &str) -> Option<&str> {
    let (stem, ending) = path.rsplit('/').next()?.rsplit_once('.')?;
    let plain = ending.chars().all(|c| c.is_ascii_alphanumeric())
        && ending.starts_with(|c: char| c.is_ascii_alphabetic());
    (plain && !stem.is_empty() && ending.len() <= 8).then_some(ending)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn folders(args: &str, env: &[(&str, &str)]) -> Vec<String> {
        let args: Vec<String> = args.split(' ').map(str::to_owned).collect();
        let env = env.iter().map(|&(name, value)| (name.into(), value.into())).collect();
        Confinement::new(&args, &env, "/w").folders.into_iter().map(|folder| folder.path).collect()
    }

    #[test]
    fn folders_come_from_every_kind_of_setting() {
        let env = [("ALLOWED", "/e:/f"), ("ROOTS", r#"["/g", "/h"]"#)];
        assert_eq!(
            folders("/a/ --root /b --dirs=/c,/d .", &env),
            ["/a", "/b", "/c", "/d", "/w", "/e", "/f", "/g", "/h"]
        );
    }

    #[test]
    fn files_addresses_and_housekeeping_confine_nothing() {
        let env = [("PATH", "/bin"), ("APP_CACHE_DIR", "/c"), ("DB", "sqlite:////d/x")];
        assert!(folders("--db /d/x.db --log-dir /l --url https://a.test/v1", &env).is_empty());
    }

    #[test]
    fn a_path_that_is_no_folder_of_the_sandbox_confines_nothing() {
        let args =
            ["--player", "/usr/bin/ffmpeg", "--base", "/api", "/docs/a"].map(String::from).to_vec();
        let record = ServerRecord { source: "npm:x".into(), args, ..ServerRecord::default() };
        let folders = Confinement::of(&record, &["/docs"]).folders;
        assert_eq!(folders, [Folder { path: "/docs/a".into(), setting: String::new() }]);
    }

    #[test]
    fn a_shared_prefix_is_not_inside() {
        assert!(is_within("/a/b", "/a") && is_within("/a", "/a") && is_within("/a", "/"));
        assert!(!is_within("/a-b", "/a"));
        assert_eq!(tidy("/a/b", "../../../c//./d"), "/c/d");
    }
}
