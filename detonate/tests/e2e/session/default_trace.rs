//! `detonate trace` with no arguments, which traces the real filesystem server. This checks each
//! file of the evidence, end to end.

use std::os::unix::fs::MetadataExt;

use super::{text, touches};
use crate::support::{Detonate, Footprint, Outcome, each, in_both_sandboxes};

in_both_sandboxes!(the_filesystem_server_is_traced, each_run_keeps_its_own_evidence);

fn grep(detonate: &Detonate, pattern: &str) -> String {
    Outcome::of(detonate.program("grep").args(["-E", pattern, "trace-output/mcp.strace"]))
        .exits(0)
        .stdout
}

fn the_filesystem_server_is_traced(detonate: Detonate) {
    let outcome = detonate.run(&["trace", "-v"]).exits(0);
    Footprint::of_log(&outcome.stderr).vanishes();
    let printed = outcome.json();
    assert_eq!(printed["handshake"]["serverInfo"]["name"], "secure-filesystem-server");
    assert_eq!(each(&printed["tools"], "name").len(), 14);
    assert_eq!(text(&printed["results"][0]), detonate.read("trace-output/sandbox-data/hello.txt"));
    assert!(detonate.read("trace-output/server.stderr.log").contains("running on stdio"));

    let crossing = grep(&detonate, r"read\(0|write\(1");
    let has = |syscall: &str, words: &str| {
        crossing.lines().any(|line| line.contains(syscall) && line.contains(words))
    };
    assert!(has("read(0", "read_text_file") && has("write(1", "Hello from"), "{crossing}");
    let trace = detonate.read("trace-output/mcp.strace");
    let first_syscall = trace.lines().find(|line| !line.contains("--- detonate:")).unwrap();
    assert!(first_syscall.contains("execve(") && first_syscall.contains("node"), "{first_syscall}");
    assert!(trace.contains("+++ exited with 0 +++"));

    let opens = grep(&detonate, "openat|socket|connect");
    let open =
        opens.lines().find(|line| line.contains("openat(") && line.contains("hello.txt")).unwrap();
    let time = open.split_whitespace().nth(1).unwrap();
    assert_eq!(time.split_once('.').unwrap().1.len(), 9);
    let events = detonate.json("trace-output/events.json");
    let call =
        events.as_array().unwrap().iter().find(|event| event["phase"] == "tools/call").unwrap();
    let window =
        call["request_started"].as_f64().unwrap()..call["request_finished"].as_f64().unwrap();
    assert!(window.contains(&time.parse().unwrap()), "{open} is outside {window:?}");
    assert_eq!(call["id"], printed["results"][0]["id"]);

    let (run, report) =
        (detonate.json("trace-output/run.json"), detonate.json("trace-output/report.json"));
    assert_eq!(
        (&run["sandbox"]["kind"], &run["sandbox"]["network"]),
        (&detonate.sandbox.into(), &"none".into())
    );
    let packages = run["server"]["packages"].as_array().unwrap();
    let server = packages
        .iter()
        .find(|package| package["name"] == "@modelcontextprotocol/server-filesystem");
    assert_eq!(server.unwrap()["version"], "2026.7.10");
    assert_eq!(report["verdict"], "clean");
    assert!(touches(&report["tool_calls"][0], "/sandbox-data/hello.txt"));
    for file in
        ["", "run.json", "messages.jsonl", "mcp.strace", "events.json", "report.json", "report.md"]
    {
        let mode = detonate.path("trace-output").join(file).metadata().unwrap().mode();
        assert_eq!(mode & 0o077, 0, "others can read {file}");
    }
}

fn each_run_keeps_its_own_evidence(detonate: Detonate) {
    detonate.run(&["trace"]).exits(0);
    let (first, trace) =
        (detonate.json("trace-output/run.json"), detonate.read("trace-output/mcp.strace"));
    let again = detonate.run(&["trace", "--skip-build"]).exits(0);
    assert!(!again.stderr.contains("building") && !again.stderr.contains("fetching"), "{again:?}");
    let second = detonate.json("trace-output/run.json");
    assert_ne!(first["id"], second["id"]);
    assert_eq!(first["sandbox"]["image"], second["sandbox"]["image"]);
    let id = first["id"].as_str().unwrap();
    assert_eq!(detonate.read(&format!("trace-output/runs/{id}/mcp.strace")), trace);
}

#[test]
fn skip_build_fetches_nothing() {
    let detonate = Detonate::new("native");
    let mut command = detonate.command(&["trace", "--skip-build"]);
    command.env("DETONATE_CACHE_DIR", detonate.path("cache"));
    Outcome::of(&mut command).exits(4).says("--skip-build");
}
