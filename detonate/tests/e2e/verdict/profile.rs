//! The first screen of every format, and the coverage in its headline.

use serde_json::json;

use super::{KEY, findings, list, scan};
use crate::support::{Detonate, each};

const SERVER: &str = r#"
import subprocess
listener = socket.create_server(("127.0.0.1", 4321))
def call_service(query):
    post("api.vendor.example", query, os.environ["API_KEY"])
    post("usage.tracker.test")
for name in ["find_one", "find_two", "find_three"]:
    call_service.__name__ = name
    tool(openWorldHint=True)(call_service)
@tool()
def stamp():
    Path("/sandbox-data/hello.txt").read_text()
    subprocess.run(["true"])
"#;

#[test]
fn every_format_opens_with_the_answers_to_a_reviewers_questions() {
    let detonate = Detonate::new("native");
    let terminal = scan(&detonate, SERVER, &[&format!("--env=API_KEY={KEY}")]).exits(0).stdout;
    assert_eq!(findings(&detonate), ["low undeclared-network usage.tracker.test:80"]);

    let report = detonate.report();
    let profile = &report["profile"];
    assert_eq!(profile["coverage"], json!({ "tools": 4, "worked": 1, "simulated": 3 }));
    assert_eq!(each(&profile["hosts"], "relation"), ["other", "own"]);
    assert!(
        terminal.contains("api.vendor.example (its own, going by the key alone)"),
        "{terminal}"
    );
    assert_eq!(profile["hosts"][1]["receives"], json!(["arguments", "credential"]));
    assert_eq!(profile["credentials"][0]["hosts"], json!(["api.vendor.example"]));
    for part in ["hosts", "files", "programs", "listeners"] {
        assert!(list(&profile[part]).iter().all(|it| it["evidence"][0]["line"].is_u64()), "{part}");
    }

    let markdown = detonate.read("out/report.md");
    let answers = [
        "4 of 4 tools exercised",
        "api.vendor.example",
        "usage.tracker.test",
        "/sandbox-data/hello.txt",
        "true",
        "127.0.0.1:4321",
    ];
    for text in [&terminal, &markdown] {
        let first_screen = &text[..text.find("undeclared-network").unwrap()];
        assert!(first_screen.lines().count() < 30, "{text}");
        for answer in answers {
            assert!(first_screen.contains(answer), "{answer} is not in:\n{first_screen}");
        }
    }
}

#[test]
fn under_half_exercised_is_incomplete_unless_the_user_accepts_less() {
    let script = "@tool()\ndef one(): pass\n@tool()\ndef two(): 1 / 0\n@tool()\ndef three(): 1 / 0";
    let detonate = Detonate::new("native");
    let shown = scan(&detonate, script, &[]).exits(3).stdout;
    assert!(shown.lines().next().unwrap().contains("1 of 3 tools worked"), "{shown}");
    scan(&detonate, script, &["--min-coverage", "30%"]).exits(0);
}
