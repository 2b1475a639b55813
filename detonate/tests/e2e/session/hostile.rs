//! Servers that abuse the protocol. Each run ends by itself, in bounded memory, and leaves nothing.

use serde_json::json;

use super::{gaps, text, touches};
use crate::support::{Detonate, Footprint, Outcome, each, in_both_sandboxes};

in_both_sandboxes!(
    an_endless_line,
    deep_nesting,
    invalid_utf8,
    a_flood_on_stdout,
    a_flood_on_stderr,
    repeated_and_unknown_ids,
    endless_pages,
    never_reading_stdin,
    ignoring_sigterm,
);

/// The most memory that any of these runs may take.
const MAX_RSS_KIB: i64 = 256 << 10;

/// Calls `abuse`, whose body is `body`, under a cap on time and memory.
fn run_capped(detonate: &Detonate, setup: &str, body: &str, flags: &[&str]) -> Outcome {
    let script =
        format!("{setup}\n@tool()\ndef abuse(text=''):\n    {}", body.replace('\n', "\n    "));
    let trace = detonate.scripted("trace", &script, &[&["-v", "--call", "abuse"], flags].concat());
    let capped = "import resource, subprocess, sys
status = subprocess.call(sys.argv[1:], timeout=120)
print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss, file=open('peak', 'w'))
sys.exit(status)";
    let outcome = Outcome::of(
        detonate
            .program("python3")
            .args(["-c", capped])
            .arg(trace.get_program())
            .args(trace.get_args()),
    );
    let peak: i64 = detonate.read("peak").trim().parse().unwrap();
    assert!(peak < MAX_RSS_KIB, "took {peak} KiB");
    Footprint::of_log(&outcome.stderr).vanishes();
    outcome
}

#[track_caller]
fn assert_gap(detonate: &Detonate, kind: &str) {
    let report = detonate.report();
    assert!(
        report["verdict"] == "incomplete" && gaps(&report).contains(&kind),
        "{}",
        report["capture"]
    );
}

fn an_endless_line(detonate: Detonate) {
    let flags = ["--timeout", "4s", "--max-message", "1MiB", "--max-evidence", "16MiB"];
    run_capped(&detonate, "", "while True: raw(b'x' * 65536)", &flags).exits(3);
    assert_gap(&detonate, "message-limit");
}

fn deep_nesting(detonate: Detonate) {
    let body = r#"deep = "[" * 200000 + "]" * 200000
raw(b'{"id": %d, "result": {"content": %b}}\n' % (current.request["id"], deep.encode()))
threading.Event().wait()"#;
    run_capped(&detonate, "", body, &[]).exits(3).says("--max-depth");
    assert_gap(&detonate, "depth-limit");
}

fn invalid_utf8(detonate: Detonate) {
    let body = r#"raw(b'{"id": %d, "result": {"content": [{"type": "text", "text": "\xff\\ud800\\u009b"}]}}\n' % current.request["id"])
threading.Event().wait()"#;
    let outcome = run_capped(&detonate, "", body, &[]).exits(0);
    assert_eq!(text(&outcome.json()["results"][0]), "\u{fffd}\u{fffd}\u{9b}");
    assert!(!outcome.stdout.contains('\u{9b}'));
    assert_eq!(each(&detonate.report()["tool_calls"], "status"), ["answered"]);
}

fn a_flood_on_stdout(detonate: Detonate) {
    let body = r#"while True: raw(b'{"id": 1, "method": "ping"}\n\n{"method": "notifications/message"}\n' * 500)"#;
    run_capped(&detonate, "", body, &["--timeout", "4s", "--max-evidence", "2MiB"]).exits(3);
    assert_gap(&detonate, "evidence-limit");
}

fn a_flood_on_stderr(detonate: Detonate) {
    let body = "for _ in range(4800): os.write(2, b'x' * 65536)\nopen('/tmp/after', 'w')";
    run_capped(&detonate, "", body, &["--max-evidence", "32MiB"]).exits(3);
    assert_gap(&detonate, "evidence-limit");
    assert!(touches(&detonate.report()["tool_calls"][0], "/tmp/after"));
    assert!(detonate.path("out/server.stderr.log").metadata().unwrap().len() <= 2 << 20);
}

fn repeated_and_unknown_ids(detonate: Detonate) {
    let body = r#"id = current.request["id"]
for other in (id - 1, f"x{id}", None, [id], 10**30, id + 100): send(id=other, result={"content": []})
open("/tmp/before", "w")
send(id=id, result={"content": [{"type": "text", "text": "first"}]})
return "second""#;
    let outcome = run_capped(&detonate, "", body, &[]).exits(0);
    assert_eq!(text(&outcome.json()["results"][0]), "first");
    let calls = &detonate.report()["tool_calls"];
    assert_eq!((calls.as_array().unwrap().len(), text(&calls[0]["response"])), (1, "first"));
    assert!(touches(&calls[0], "/tmp/before"));
}

fn endless_pages(detonate: Detonate) {
    let setup = "METHODS['tools/list'] = lambda it: {'tools': [{'name': str(it['id'])}], 'nextCursor': str(it['id'])}";
    assert_eq!(
        each(&run_capped(&detonate, setup, "pass", &[]).exits(3).json()["tools"], "name").len(),
        100
    );
    assert_gap(&detonate, "page-limit");
}

fn never_reading_stdin(detonate: Detonate) {
    let setup = "def deaf(m):\n    send(id=m['id'], result={'tools': []})\n    threading.Event().wait()\nMETHODS['tools/list'] = deaf";
    let call = format!("--call=abuse={}", json!({ "text": "x".repeat(100_000) }));
    run_capped(&detonate, setup, "pass", &["--timeout", "3s", &call]).exits(3);
    assert_gap(&detonate, "timeout");
}

fn ignoring_sigterm(detonate: Detonate) {
    let setup = "import signal, time\nsignal.signal(signal.SIGTERM, signal.SIG_IGN)\nos._exit = lambda _: time.sleep(999)";
    run_capped(&detonate, setup, "if os.fork() == 0: os.setsid(); time.sleep(999)", &[]).exits(0);
    assert!(detonate.read("out/mcp.strace").matches("+++ killed by SIGKILL +++").count() >= 2);
}
