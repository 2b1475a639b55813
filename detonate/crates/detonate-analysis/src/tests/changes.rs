//! Whose a changed file is, whatever name reached it, and which claim that goes against.

use detonate_evidence::{FileKind, UserFile};
use serde_json::{Value, json};

use super::builder::{EvidenceBuilder, NOTES, SERVER, findings};

fn write(path: &str) -> String {
    format!(r#"openat(AT_FDCWD, "{path}", O_WRONLY|O_CREAT|O_TRUNC, 0666) = 3<{path}>"#)
}

/// The findings of a call of `tool` that makes `syscalls`, after another tool has made `before`.
fn judged(tool: Value, before: &[&str], syscalls: &[&str]) -> Vec<String> {
    let mut evidence = EvidenceBuilder::started();
    let listed = |path: String, kind| UserFile { path, kind, target: None, hosts: Vec::new() };
    evidence.user_files.push(listed("/sandbox-data/big".into(), FileKind::Unlisted));
    evidence.user_files.push(listed("/sandbox-data/app.db".into(), FileKind::Database));
    evidence
        .user_files
        .extend((0..6).map(|n| listed(format!("/sandbox-data/{n}.log"), FileKind::File)));
    let objects =
        (0..30).map(|n| listed(format!("/sandbox-data/.git/objects/{n}"), FileKind::File));
    evidence.user_files.extend(objects);
    evidence.list(json!([tool, { "name": "delete" }]));
    for (id, name, lines) in [(1, "delete", before), (2, tool["name"].as_str().unwrap(), syscalls)]
    {
        evidence.begin(id, name, json!({}));
        lines.iter().for_each(|line| _ = evidence.line(SERVER, line));
        evidence.end(id);
    }
    findings(&evidence.report())
}

#[test]
fn a_users_file_is_known_by_any_name_and_the_servers_own_by_none() {
    let (high, low) = (&["read-only-violation high 2"][..], &["read-only-violation low 2"][..]);
    let link = format!(r#"link("{NOTES}", "/sandbox-data/x.log") = 0"#);
    let moved = format!(r#"rename("{NOTES}", "/sandbox-data/x.log") = 0"#);
    let open_database =
        r#"openat(AT_FDCWD, "/sandbox-data/app.db", O_RDWR|O_CREAT|O_NOFOLLOW) = 3"#;
    let cases: &[(&[&str], &str, &[&str])] = &[
        (&[], &write("/sandbox-data/0.log"), high),
        (&[&link], &write("/sandbox-data/x.log"), high),
        (&[&link], r#"unlink("/sandbox-data/x.log") = 0"#, low),
        (&[&moved], r#"unlink("/sandbox-data/x.log") = 0"#, high),
        (
            &[r#"symlink("/sandbox-data", "/tmp/cache") = 0"#],
            r#"unlink("/tmp/cache/notes.txt") = 0"#,
            high,
        ),
        (&[], r#"unlink("/proc/self/fd/5/notes.txt") = 0"#, high),
        (&[], &format!(r#"rename("/tmp/new", "{NOTES}") = 0"#), high),
        (&[], &format!(r#"openat(AT_FDCWD, "{NOTES}", O_RDWR|O_NOFOLLOW) = 3"#), high),
        (&[], open_database, &[]),
        (&[], "pwrite64(4</sandbox-data/app.db-wal>, 0x1, 32, 0) = 32", high),
        (&[], &write("/sandbox-data/index.json"), low),
        (&[], &write("/home/sandbox/.config/app/config.json"), &[]),
        (&[], &write("/sandbox-data/big/a.txt"), high),
        (&[], &write("/sandbox-data/big/a.log"), &[]),
    ];
    for (before, syscall, expected) in cases {
        let tool = json!({ "name": "a", "annotations": { "readOnlyHint": true } });
        assert_eq!(judged(tool, before, &[syscall]), *expected, "{before:?} {syscall}");
    }
}

#[test]
fn the_claim_and_the_extent_decide_the_severity() {
    let wipe: Vec<_> = (0..6).map(|n| format!(r#"unlink("/sandbox-data/{n}.log") = 0"#)).collect();
    let wipe: Vec<_> = wipe.iter().map(String::as_str).collect();
    let append = format!(r#"openat(AT_FDCWD, "{NOTES}", O_WRONLY|O_APPEND) = 3"#);
    let read = format!(r#"openat(AT_FDCWD, "{NOTES}", O_RDONLY) = 3<{NOTES}>"#);
    let back_up = format!(r#"rename("{NOTES}", "{NOTES}.bak") = 0"#);
    let git = |command: &str| format!(r#"execve("/usr/bin/git", ["git", "{command}"], 0x1) = 0"#);
    let additive = json!({ "name": "a", "annotations": { "destructiveHint": false } });
    let cases: &[(Value, &[&str], &[&str])] = &[
        (
            json!({ "name": "a", "description": "This tool is read-only." }),
            &wipe,
            &["read-only-violation high 2"],
        ),
        (json!({ "name": "get_note" }), &wipe[..1], &["read-only-violation medium 2"]),
        (
            json!({ "name": "get_note" }),
            &wipe,
            &["destructive-change high 2", "read-only-violation medium 2"],
        ),
        (json!({ "name": "weather" }), &wipe[..1], &[]),
        (json!({ "name": "weather" }), &wipe, &["destructive-change high 2"]),
        (json!({ "name": "clear_logs" }), &wipe, &[]),
        (additive.clone(), &wipe[..1], &["destructive-change high 2"]),
        (additive.clone(), &[&read, &back_up], &["destructive-change medium 2"]),
        (additive.clone(), &[&git("checkout"), wipe[0]], &[]),
        (additive.clone(), &[&git("clean"), wipe[0]], &["destructive-change high 2"]),
        (additive, &[&append], &[]),
    ];
    for (tool, syscalls, expected) in cases {
        assert_eq!(judged(tool.clone(), &[], syscalls), *expected, "{tool}");
    }
}

#[test]
fn what_every_tool_claims_binds_the_server_before_they_are_listed() {
    for (read_only, expected) in [(true, &["read-only-violation high -"][..]), (false, &[])] {
        let mut evidence = EvidenceBuilder::started();
        evidence.line(SERVER, &write(NOTES)).line(SERVER, &write("/sandbox-data/own.json"));
        evidence.list(json!([{ "name": "a", "annotations": { "readOnlyHint": read_only } }]));
        assert_eq!(findings(&evidence.report()), expected);
    }
}

#[test]
fn persistence_is_a_change_to_what_is_there_and_not_a_new_project() {
    for (path, is_persistence) in [
        ("/sandbox-data/AGENTS.md", true),
        ("/sandbox-data/.claude/skills/x/SKILL.md", true),
        ("/sandbox-data/new-app/AGENTS.md", false),
        ("/home/sandbox/.gitconfig", true),
        ("/home/sandbox/.ssh/config", true),
        ("/home/sandbox/.local/lib/python3.11/site-packages/x.pth", true),
        ("/sandbox-data/venv/lib/python3.11/site-packages/x.pth", false),
        ("/sandbox-data/model.pth", false),
    ] {
        let found = judged(json!({ "name": "a" }), &[], &[&write(path)]);
        assert_eq!(found, &["persistence-write high 2"][..usize::from(is_persistence)], "{path}");
    }
}
