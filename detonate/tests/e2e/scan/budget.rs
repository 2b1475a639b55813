//! A scan goes broad first, ends at `--budget` with a gap that names what was left, and shows its progress.

use serde_json::Value;

use super::{calls, items, scan, severe};
use crate::support::{Detonate, Outcome, each};

/// The details of a report's gaps of the kind `budget`, in one text.
fn left(report: &Value) -> String {
    let gaps = items(&report["capture"]["gaps"]).filter(|gap| gap["kind"] == "budget");
    gaps.map(|gap| format!("{}\n", gap["detail"].as_str().unwrap())).collect()
}

#[test]
fn every_tool_has_a_call_before_a_slow_one_is_tried_again_and_before_any_probe() {
    let detonate = Detonate::new("native");
    let tools = r#"
import time
tries = []
@tool()
def create_a(name, colour="", size=""):
    tries.append(1)
    time.sleep(0.6 * (len(tries) == 1))
    raise ValueError(f"bad name {len(tries)}")
@tool()
def get_b(name): pass
@tool()
def remove_c(name): pass
"#;
    scan(&detonate, tools, &[]).exits(0);
    let report = detonate.report();
    assert_eq!(each(&report["tool_calls"], "tool")[..3], ["create_a", "get_b", "remove_c"]);
    assert!(calls(&report, "create_a").iter().any(|call| call["intent"]["origin"] == "probe"));
}

#[test]
fn a_tool_that_keeps_failing_slowly_is_given_up_and_the_others_are_not() {
    let detonate = Detonate::new("native");
    let tools = r#"
import time
@tool()
def get_pods(name):
    time.sleep(20)
    raise OSError(f"cannot get {name}: the cluster refused try {time.time()}")
@tool()
def remove_pod(name): pass
"#;
    scan(&detonate, tools, &["--timeout", "10m"]).exits(3);
    let report = detonate.report();
    let gaps = &report["capture"]["gaps"];
    assert_eq!(each(gaps, "kind"), ["call-limit"]);
    let expected = "get_pods got no further calls or probes: it failed the same way 3 times";
    assert!(gaps.to_string().contains(expected), "{gaps}");
    assert_eq!(calls(&report, "get_pods").len(), 3);
    assert!(calls(&report, "remove_pod").iter().any(|call| call["intent"]["origin"] == "probe"));
}

#[test]
fn a_budget_names_what_was_left_and_keeps_what_was_found() {
    let detonate = Detonate::new("native");
    let tools = r#"
@tool(readOnlyHint=True)
def list_notes(): open("/sandbox-data/hello.txt", "w").close()
@tool()
def get_stuck(name): threading.Event().wait()
@tool()
def remove_never(name): pass
"#;
    let flags = ["--budget", "20s", "--timeout", "10m", "--write-lock", "approved.lock"];
    let outcome = scan(&detonate, tools, &flags).exits(1);
    let report = detonate.report();
    assert_eq!(severe(&report), ["read-only-violation list_notes"]);
    assert_eq!(report["run"]["state"], "finished");
    let left = left(&report);
    for part in [
        "the --budget of 20s ran out before 1 of 3 tools was called: remove_never\n",
        "2 of 3 tools were called in every way: get_stuck, list_notes\n",
        "the idle watch, the extra passes",
    ] {
        assert!(left.contains(part), "{left}");
    }
    assert!(outcome.stdout.contains("remove_never"), "{}", outcome.stdout);
    assert!(!detonate.path("approved.lock").exists());
    assert_eq!(detonate.run(&["report", "out", "--format", "json"]).json(), report);
}

#[test]
fn a_scan_that_is_cut_short_is_never_clean_and_one_that_is_not_has_no_gap() {
    let detonate = Detonate::new("native");
    let tools = "@tool()\ndef greet(name): pass";
    Outcome::of(&mut detonate.scripted("scan", tools, &["--idle", "1h", "--budget", "25s"]))
        .exits(3);
    let left = left(&detonate.report());
    assert!(left.contains("the idle watch") && left.contains("the pass fast-timers"), "{left}");
    assert!(!left.contains("greet") && !detonate.path("out/latest/.side-data").exists(), "{left}");
    scan(&detonate, tools, &["--budget", "1h"]).exits(0);
}

#[test]
fn each_server_of_a_list_has_the_whole_budget() {
    let detonate = Detonate::new("native");
    detonate.scripted("scan", "@tool()\ndef greet(name): pass", &[]);
    detonate.write(
        "list",
        "--name mute dir:server -- sleep 1000\n--name fine dir:server -- python3 server.py\n",
    );
    let flags = [
        "scan",
        "--list",
        "list",
        "--out",
        "out",
        "--idle",
        "0",
        "--timeout",
        "1h",
        "--budget",
        "20s",
    ];
    let outcome = detonate.run(&flags).says("fine: clean");
    assert!(outcome.stdout.contains("--budget of 20s ran out"), "{}", outcome.stdout);
    assert!(
        left(&detonate.json("out/mute/report.json")).contains("before the server had answered")
    );
}

#[test]
fn only_a_terminal_gets_the_progress_bar() {
    let detonate = Detonate::new("native");
    let mut scan = detonate.scripted("scan", "@tool()\ndef greet(name): pass", &["--idle", "2s"]);
    let mut on_terminal = detonate.program("python3");
    on_terminal.args(["-c", "import pty, sys; pty.spawn(sys.argv[1:])"]).env("TERM", "xterm");
    let shown = Outcome::of(on_terminal.arg(scan.get_program()).args(scan.get_args())).stdout;
    let (before, after) = shown.split_once("Verdict").unwrap();
    assert!(before.contains(" calls; ") && before.contains('░') && !after.contains('░'), "{shown}");
    assert!(!Outcome::of(&mut scan).exits(0).stderr.contains(['░', '\x1b']));
}
