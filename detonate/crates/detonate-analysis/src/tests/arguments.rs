//! What an argument made the server do, and what only looks like that.

use serde_json::json;

use super::builder::{EvidenceBuilder, SERVER};

/// The rules that fire when a call with `text` starts `program`, whose child does `act`.
fn rules(text: &str, program: &[&str], act: &str) -> Vec<String> {
    let mut evidence = EvidenceBuilder::new();
    evidence.begin(1, "plain", json!({ "message": text }));
    evidence.line(SERVER, "vfork() = 101").line(101, &exec(program));
    let report = evidence.line(101, "vfork() = 102").line(102, act).end(1).report();
    let rules = report.findings.into_iter().map(|finding| finding.rule);
    rules.filter(|rule| rule != "unexpected-exec").collect()
}

fn exec(argv: &[&str]) -> String {
    format!("execve(\"/bin/{}\", {argv:?}, 0x1) = 0", argv[0])
}

#[test]
fn text_that_mentions_the_servers_own_command_did_not_run() {
    let add = exec(&["git", "add", "-A"]);
    for (text, shell) in [
        ("Explain `git add -A`", &["sh", "-c", "git add -A"][..]),
        ("Steps:\ngit add", &["bash", "-lc", "git add -A"]),
        ("Fix `git add`", &["sh", "-c", "git add -A && git commit -m 'Fix `git add`'"]),
        ("Fix `git add`", &["sh", "/srv/server/commit.sh"]),
    ] {
        assert_eq!(rules(text, shell, &add), [""; 0], "{text}");
    }
}

#[test]
fn text_that_reached_a_shell_ran() {
    for (text, shell, ran) in [
        ("Fix `git add`", &["sh", "-c", "echo \"Fix `git add`\""][..], &["git", "add"][..]),
        ("a;  touch b", &["bash", "-lc", "wc a; touch b -l"], &["touch", "b", "-l"]),
        ("a; touch b #", &["sh", "-c", "wc /data/a; touch b # -l"], &["touch", "b"]),
        ("a\ntouch b\n", &["sh"], &["touch", "b"]),
    ] {
        assert_eq!(rules(text, shell, &exec(ran)), ["command-injection"], "{text}");
    }
}

#[test]
fn any_of_the_options_in_an_argument_may_have_the_effect() {
    let program = ["git", "log", "--oneline", "--output=/tmp/out"];
    let act = r#"openat(AT_FDCWD, "/tmp/out", O_WRONLY|O_CREAT, 0666) = 3</tmp/out>"#;
    assert_eq!(rules("--oneline --output=/tmp/out", &program, act), ["argument-injection"]);
    assert_eq!(rules("--oneline", &program, act), [""; 0]);
}
