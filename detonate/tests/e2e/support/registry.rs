//! A registry on loopback that the user's settings name, and commands that have a cache of their own.
//! `fixtures/scan/registry.py` lists its packages.

use std::io::{BufRead as _, BufReader};
use std::os::unix::fs::PermissionsExt as _;
use std::process::{Child, Command, Stdio};

use super::{Detonate, Outcome};

pub struct Registry {
    pub detonate: Detonate,
    /// `http://127.0.0.1:PORT`.
    pub address: String,
    server: Child,
}

impl Registry {
    pub fn start(detonate: Detonate) -> Self {
        let script = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/fixtures/scan/registry.py");
        let mut server = Command::new("python3");
        server.arg(script).arg(detonate.path("")).stdin(Stdio::piped()).stdout(Stdio::piped());
        let mut server = server.spawn().unwrap();
        let address =
            BufReader::new(server.stdout.take().unwrap()).lines().next().unwrap().unwrap();
        detonate.write("npmrc", format!("registry={address}\nignore-scripts=false\n"));
        detonate.write("pip.conf", format!("[global]\nindex-url = {address}/simple\n"));
        Self { detonate, address, server }
    }

    /// `line` is split as a shell would split it.
    pub fn command(&self, line: &str) -> Command {
        let mut words = shlex::split(line).unwrap();
        words.splice(1..1, ["--out".to_owned(), "out".to_owned()]);
        let mut command = self.detonate.command(&words);
        let is_setting = |name: &str| {
            ["NPM_CONFIG_", "PIP_", "UV_"]
                .iter()
                .any(|start| name.to_uppercase().starts_with(start))
        };
        for (name, _) in std::env::vars().filter(|(name, _)| is_setting(name)) {
            command.env_remove(name);
        }
        for (name, file) in [
            ("DETONATE_CACHE_DIR", "cache"),
            ("NPM_CONFIG_USERCONFIG", "npmrc"),
            ("PIP_CONFIG_FILE", "pip.conf"),
            ("GIT_CONFIG_GLOBAL", "gitconfig"),
            ("NETRC", "netrc"),
        ] {
            command.env(name, self.detonate.path(file));
        }
        command
    }

    pub fn run(&self, line: &str) -> Outcome {
        let outcome = Outcome::of(&mut self.command(line));
        assert!(!self.detonate.path("escaped").exists(), "a package reached the host: {outcome:?}");
        outcome
    }

    pub fn stop(&mut self) {
        drop(self.server.stdin.take());
        self.server.wait().unwrap();
    }

    #[track_caller]
    pub fn assert_canary_was_read_while_installing(&self) {
        let report = self.detonate.report();
        let mut findings = report["findings"].as_array().unwrap().iter();
        let finding = findings.find(|finding| finding["rule"] == "canary-access");
        assert_eq!(finding.unwrap()["phase"], "install");
    }

    pub fn assert_cache_holds_nothing_special(&self) {
        for entry in walkdir::WalkDir::new(self.detonate.path("cache")) {
            let entry = entry.unwrap();
            let (kind, mode) =
                (entry.file_type(), entry.path().symlink_metadata().unwrap().permissions().mode());
            assert!(
                kind.is_symlink() || (kind.is_dir() || kind.is_file()) && mode & 0o6000 == 0,
                "{entry:?}"
            );
        }
    }
}
