//! Runs detonate as an ordinary user, directly or through that user's sudo.

use std::ffi::OsStr;
use std::os::unix::fs::MetadataExt as _;
use std::os::unix::process::CommandExt as _;
use std::path::PathBuf;
use std::process::Command;

use super::{call, inside, run};
use crate::support::{BINARY, Detonate, Outcome};

/// `nobody`, whom every system has.
pub const UID: u32 = 65534;

/// That user, with a home folder and a copy of detonate.
pub struct User {
    pub detonate: Detonate,
}

impl User {
    pub fn new(sandbox: &'static str) -> Self {
        let user = Self { detonate: Detonate::new(sandbox) };
        // Copied by another process: a descriptor open for writing here would make it "text busy".
        run(Command::new("install").arg(BINARY).arg(user.binary()));
        std::fs::create_dir(user.home()).unwrap();
        std::os::unix::fs::chown(user.home(), Some(UID), Some(UID)).unwrap();
        inside(&user.detonate, "trace", &[]);
        user
    }

    pub fn binary(&self) -> PathBuf {
        self.detonate.path("detonate")
    }

    pub fn home(&self) -> PathBuf {
        self.detonate.path("home")
    }

    pub fn command(&self, args: &[&str]) -> Command {
        let mut command = self.program(self.binary());
        command.args(args);
        command
    }

    /// With no more of an environment than an agent gives.
    pub fn program(&self, program: impl AsRef<OsStr>) -> Command {
        let mut command = self.detonate.program(program);
        command.uid(UID).gid(UID).current_dir(self.home()).env_clear();
        command.env("HOME", self.home()).env("PATH", "/usr/bin:/bin");
        command.env("DETONATE_SANDBOX", self.detonate.sandbox);
        command.env("DETONATE_SETUP_DIR", self.detonate.path("grant"));
        command
    }

    /// `detonate SUBCOMMAND` on the server of `inside.py`.
    pub fn inside(&self, subcommand: &str, flags: &[&str]) -> Command {
        let server = ["dir:../server", "--", "python3", "-B", "server.py"];
        self.command(&[&[subcommand], flags, &server].concat())
    }

    #[track_caller]
    pub fn owns_all_at_home(&self) {
        for entry in walkdir::WalkDir::new(self.home()) {
            let path = entry.unwrap().path().to_owned();
            assert_eq!(path.symlink_metadata().unwrap().uid(), UID, "{}", path.display());
        }
    }

    /// Runs `sudo detonate ARGS` in a mount namespace where this user has a home, may use sudo, and
    /// has the only Node, under nvm.
    fn sudo(&self, args: &[&str]) -> Outcome {
        const SCRIPT: &str = r#"
            set -e
            node=home/.nvm/versions/node/v20.0.0/bin/node
            if [ ! -e $node ]; then
                install -D "$(node -p process.execPath)" $node
                chown -R nobody: home
            fi
            sed "/^nobody:/s|:[^:]*:[^:]*$|:$PWD/home:/bin/sh|" /etc/passwd >passwd
            printf 'Defaults secure_path=/usr/bin:/bin\nnobody ALL=NOPASSWD: ALL\n' >sudoers
            chmod 440 sudoers
            mount --bind passwd /etc/passwd
            mount --bind sudoers /etc/sudoers
            for system in /usr/bin/node /usr/local/bin/node; do
                [ ! -e $system ] || mount --bind /dev/null $system
            done
            cd home
            exec setpriv --reuid nobody --regid nogroup --clear-groups sudo "$0" "$@""#;
        let mut command = self.detonate.program("unshare");
        command.args(["--mount", "sh", "-c", SCRIPT]).arg(self.binary()).args(args);
        Outcome::of(command.args(["--sandbox", "native"].iter().filter(|_| !args.contains(&"--"))))
    }
}

#[test]
fn under_sudo_nvms_node_is_found_and_all_files_are_the_users() {
    let user = User::new("native");
    let found = user.sudo(&["trace", "--mode", "adversarial_network"]).exits(1);
    assert_eq!(found.json()["results"][0]["tool"], "process_text");

    user.detonate.write("home/.nvm/versions/node/v20.0.0/etc/npmrc", "synthetic");
    run(Command::new("chown").args(["-R", "nobody:"]).arg(user.home()));
    let files = format!("shell('find {} -type f')", user.home().display());
    let code = call(&format!("os.getuid(), write('/sandbox-data/new'), {files}"));
    let server = ["dir:../server", "--", "python3", "-B", "server.py"];
    let outcome =
        user.sudo(&[&["trace", "--sandbox", "native", "--call", &code][..], &server].concat());
    let node = user.home().join(".nvm/versions/node/v20.0.0/bin/node");
    assert_eq!(super::answer(&outcome.exits(1)), format!("({UID}, 'ok', '{}')", node.display()));
    assert!(user.home().join(".cache/detonate").exists());
    user.owns_all_at_home();
}
