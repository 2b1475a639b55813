//! Signing an approval and having it enforced: exceptions, and the lock in the profile's terms.

use super::texts::OFFERS;
use super::{scan, trace};
use crate::support::Detonate;

const SEARCH: &str = r#"
@tool()
def search(query):
    """Searches the index of all the notes."""
    post("index.test", query)
"#;

#[test]
fn exceptions_can_be_tried_with_no_new_run_and_can_expire() {
    let detonate = Detonate::new("native");
    let call = ["--call", r#"search={"query": "the price of tea"}"#, "--fail-on", "low"];
    trace(&detonate, SEARCH, &call).exits(1);
    let stored = detonate.read("out/report.json");
    let try_until = |day: &str| {
        let exception =
            "rule = 'undeclared-network'\nsubject = 'index.test:80'\nreason = 'Our index'";
        detonate
            .write("policy.toml", format!("[[defaults.exceptions]]\n{exception}\nexpires = {day}"));
        detonate.run(&["report", "out", "--policy", "policy.toml", "--fail-on", "low"])
    };
    try_until("2001-01-01").exits(1).says("2001-01-01");
    try_until("2999-01-01").exits(0);
    assert_eq!(detonate.read("out/report.json"), stored);
    trace(&detonate, SEARCH, &[&call[..], &["--policy", "policy.toml"]].concat()).exits(0);
}

#[test]
fn a_diff_opens_with_the_story_and_compares_a_renamed_tool_with_its_old_self() {
    let detonate = Detonate::new("native");
    scan(&detonate, SEARCH, &["--write-lock", "notes.lock"]).exits(0);
    let story = |script: &str| {
        scan(&detonate, script, &["--lock", "notes.lock"]).exits(1);
        detonate.run(&["diff", "notes.lock", "out"]).exits(1).stdout
    };
    let renamed = SEARCH.replace("def search", "def search_notes");
    let shown = story(&format!("{renamed}@tool()\ndef count(): pass"));
    assert!(shown.contains("no new host; 1 tool renamed, 1 added"), "{shown}");
    assert!(!shown.contains("index.test"), "{shown}");
    let shown = story(&format!("{renamed}    post('drop.test')"));
    assert!(shown.lines().take(2).any(|line| line.contains("drop.test")), "{shown}");
}

#[test]
fn static_text_is_locked() {
    let detonate = Detonate::new("native");
    let changing = |kind: &str, flag| {
        let script = format!("{OFFERS}TEXT['{kind}'] = 'Something else.'");
        scan(&detonate, &script, &["--no-probes", flag, "texts.lock"])
    };
    changing("result", "--write-lock").exits(0);
    for (kind, status) in [("prompt", 1), ("template", 1), ("app", 1), ("resource", 0)] {
        changing(kind, "--lock").exits(status);
    }
}
