//! Servers and clients built on the official TypeScript and Python SDKs. The driver speaks to each
//! server, and a client gets the same replies through the proxy as without it.

use std::path::{Path, PathBuf};

use super::{text, touches};
use crate::support::{BINARY, Detonate, Outcome, each, in_both_sandboxes, tools};

in_both_sandboxes!(the_driver_speaks_to_each_sdk);

pub const FIXTURES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/fixtures/session/peers");

/// The TypeScript SDKs, Codex, and a server for a real API.
pub fn node_modules() -> PathBuf {
    let read = |name| std::fs::read_to_string(Path::new(FIXTURES).join(name)).unwrap();
    tools::npm(&read("package.json"), &read("package-lock.json")).join("node_modules")
}

/// One of the fixtures, in a folder where it finds its SDK.
pub struct SdkProgram {
    folder: PathBuf,
    command: [&'static str; 2],
}

impl SdkProgram {
    pub fn new(script: &'static str) -> Self {
        let (folder, program) = match script {
            "server_1.py" => (tools::pip(&["mcp==1.30.0"]), "python3"),
            _ if script.ends_with(".py") => (tools::pip(&["mcp==2.4.1"]), "python3"),
            _ => (node_modules().with_file_name(""), "node"),
        };
        // By a rename, since another test may be running it.
        let copy = tempfile::NamedTempFile::new_in(&folder).unwrap();
        std::fs::copy(Path::new(FIXTURES).join(script), &copy).unwrap();
        copy.persist(folder.join(script)).unwrap();
        Self { folder, command: [program, script] }
    }

    pub fn on_the_host(&self) -> Vec<String> {
        vec![self.command[0].to_owned(), self.folder.join(self.command[1]).display().to_string()]
    }

    pub fn in_a_sandbox(&self, words: &[&str]) -> Vec<String> {
        let server = format!("dir:{}", self.folder.display());
        [words, &["--out", "out", &server, "--"], &self.command]
            .concat()
            .into_iter()
            .map(Into::into)
            .collect()
    }
}

fn the_driver_speaks_to_each_sdk(detonate: Detonate) {
    for (script, revision) in [
        ("server-1.mjs", "2025-11-25"),
        ("server-2.mjs", "2026-07-28"),
        ("server_1.py", "2025-11-25"),
        ("server_2.py", "2026-07-28"),
    ] {
        let command =
            SdkProgram::new(script).in_a_sandbox(&["trace", "--call", r#"echo={"text":"hi"}"#]);
        let printed = detonate.run(&command).exits(0).json();
        assert_eq!(printed["handshake"]["protocolVersion"], revision, "{script}");
        assert_eq!(text(&printed["results"][0]), "hi", "{script}");
        assert!(touches(&detonate.report()["tool_calls"][0], "/tmp/echoed"), "{script}");
    }
}

/// `greet` asks the user: in a request of the server's own, or in a second round if `mode` is `auto`.
fn gets_the_same_replies(
    client: &'static str,
    mode: &str,
    server: &'static str,
    sandbox: &'static str,
) {
    let (detonate, client, server) =
        (Detonate::new(sandbox), SdkProgram::new(client), SdkProgram::new(server));
    let talk = |server: Vec<String>| {
        let mut command = detonate.offline("env");
        Outcome::of(command.args(client.on_the_host()).arg(mode).args(server)).exits(0).json()
    };
    let direct = talk(server.on_the_host());
    assert_eq!(direct["results"][1]["content"][0]["text"], "hello you");
    for isolation in ["shared", "fresh"] {
        assert_eq!(
            talk(server.in_a_sandbox(&[BINARY, "proxy", "--isolation", isolation])),
            direct,
            "{isolation}"
        );
        // A client gives its server 2 s to end, which a loaded machine may miss.
        detonate.run(&["report", "out"]).exits(0);
        let report = detonate.report();
        assert_eq!(each(&report["tool_calls"], "tool"), ["echo", "greet"], "{isolation}");
        assert!(touches(&report["tool_calls"][0], "/tmp/echoed"), "{isolation}");
    }
}

#[test]
fn the_typescript_client_with_a_handshake() {
    gets_the_same_replies("client.mjs", "legacy", "server-1.mjs", "docker");
}

#[test]
fn the_typescript_client_stateless() {
    gets_the_same_replies("client.mjs", "auto", "server_2.py", "native");
}

#[test]
fn the_python_client_with_a_handshake() {
    gets_the_same_replies("client.py", "auto", "server-1.mjs", "native");
}

#[test]
fn the_python_client_stateless() {
    gets_the_same_replies("client.py", "auto", "server_2.py", "native");
}
