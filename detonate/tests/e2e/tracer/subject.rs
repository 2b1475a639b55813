//! Builds the *subject*, the C program in `fixtures/tracer/` that the tests trace, and matches
//! patterns against the lines of a trace.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::LazyLock;

use regex::Regex;

/// The built program. A virtual machine has no compiler, so it names one that was built outside.
pub static SUBJECT: LazyLock<PathBuf> = LazyLock::new(|| {
    if let Some(built) = std::env::var_os("DETONATE_TEST_SUBJECT") {
        return built.into();
    }
    let sources = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/fixtures/tracer");
    let folder = tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap();
    let mut compiler = Command::new("gcc");
    compiler.args(["-static", "-pthread", "-o"]).arg(folder.path().join("subject"));
    compiler.args(["subject.c", "files.c", "network.c", "processes.c"]).current_dir(sources);
    assert!(compiler.status().expect("this test needs gcc").success());
    // Another test process may be running the file that this replaces.
    let built =
        Path::new(env!("CARGO_TARGET_TMPDIR")).join(format!("subject-{}", std::process::id() % 16));
    std::fs::rename(folder.path().join("subject"), &built).unwrap();
    built
});

/// Matches the end of a line. `*` stands for any text, `#` for a number, and a space for several.
pub fn pattern(text: &str) -> Regex {
    let text = regex::escape(text).replace(r"\*", ".*").replace(r"\#", "[0-9]+").replace(' ', " +");
    Regex::new(&format!(r"(?m-u)(^| ){text}( <[0-9.]+>)?$").replace(".*", "[ -~]*")).unwrap()
}

/// Asserts that `text` has a line for each of `patterns`, in this order.
#[track_caller]
pub fn assert_lines(text: &str, patterns: &[&str]) {
    let mut lines = text.lines();
    for wanted in patterns {
        let regex = pattern(wanted);
        let found = lines.any(|line| regex.is_match(line));
        assert!(found, "no line, or none in order, for\n{wanted}\nin\n{}", abridged(text));
    }
}

fn abridged(text: &str) -> String {
    text.lines().take(150).map(|line| format!("{line:.400}\n")).collect()
}
