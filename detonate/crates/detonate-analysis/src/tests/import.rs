//! Logs of strace's that the servers at hand do not give.

use crate::{Report, Verdict, analyze};

/// The report on a server that does `before`, and then `during` its one call.
fn import(before: &[&str], during: &[&str]) -> Report {
    let crossing = |call: &str, message: &str| {
        let line = format!("{message}\n");
        format!("{call}, {line:?}, 999) = {}", line.len())
    };
    let request = crossing("read(0", r#"{"id":1,"method":"tools/call","params":{"name":"a"}}"#);
    let response = crossing("write(1", r#"{"id":1,"result":{}}"#);
    let start = r#"execve("/bin/server", ["server"], 0x1) = 0"#;
    let lines = [&[start], before, &[&request], during, &[&response, "+++ exited with 0 +++"]];
    let lines = lines.concat().into_iter().zip(1..);
    let log: String = lines.map(|(line, second)| format!("7 {second}.0 {line}\n")).collect();
    let folder = tempfile::tempdir().unwrap();
    std::fs::write(folder.path().join("mcp.strace"), log).unwrap();
    analyze(folder.path()).unwrap()
}

#[test]
fn a_copy_of_the_output_ends_with_its_descriptor() {
    for end in ["close(3) = 0", "dup2(4, 3) = 3", r#"openat(AT_FDCWD, "/tmp/a", O_WRONLY) = 3"#] {
        let report = import(&["dup(1) = 3", end], &[r#"write(3, "text", 4) = 4"#]);
        assert_eq!(report.verdict, Verdict::Clean, "{end}: {:?}", report.capture.gaps);
    }
}

#[test]
fn an_address_of_any_depth_is_read() {
    let connect = format!("connect(3, {}{}, 16) = 0", "[".repeat(20_000), "]".repeat(20_000));
    assert_eq!(import(&[], &[&connect]).tool_calls[0].observations[0].address, None);
}
