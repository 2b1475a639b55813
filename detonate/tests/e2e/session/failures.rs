//! Runs that go wrong, such as by a crash, a hang, Ctrl-C or a full disk. Each must give the right
//! message and exit status, keep its evidence, and leave nothing behind.

use std::process::Stdio;

use nix::sys::signal::Signal;

use super::{gaps, text, touches};
use crate::support::{Detonate, Footprint, Outcome, Proxy, each, in_both_sandboxes, wait_until};

in_both_sandboxes!(
    a_server_that_exits_at_once_could_not_run,
    a_missing_program_is_named,
    a_program_that_the_kernel_refuses_is_named,
    a_server_that_never_answers_could_not_run,
    a_call_that_hangs_is_incomplete,
    a_crash_is_incomplete_and_the_next_call_gets_a_new_server,
    ctrl_c_keeps_the_evidence,
    a_full_disk_is_never_clean,
);

const TOOLS: &str = r#"
import time
@tool()
def hang():
    open("/sandbox-data/hanging", "w").close()
    time.sleep(1000)
@tool()
def crash():
    print("the last words", file=sys.stderr, flush=True)
    os._exit(7)
@tool()
def fine(): return "fine"
"#;

fn a_server_that_exits_at_once_could_not_run(detonate: Detonate) {
    let outcome = detonate.trace("sys.exit('no such table')", &["-v"]).exits(4);
    let outcome = outcome.says("exited with status 1").says("| no such table").says("try: ");
    assert_eq!(outcome.stdout, "");
    assert_eq!(detonate.report()["verdict"], "incomplete");
    assert!(detonate.read("out/mcp.strace").contains("+++ exited with 1 +++"));
    Footprint::of_log(&outcome.stderr).vanishes();
}

fn a_missing_program_is_named(detonate: Detonate) {
    detonate
        .run(&["trace", "dir:.", "--", "no-such-program"])
        .exits(4)
        .says("no-such-program")
        .says("try: ");
}

fn a_program_that_the_kernel_refuses_is_named(detonate: Detonate) {
    let script = detonate.write("script", "#!/no/such/interpreter\n");
    std::fs::set_permissions(script, std::os::unix::fs::PermissionsExt::from_mode(0o755)).unwrap();
    detonate.run(&["trace", "dir:.", "--", "./script"]).exits(4).says("its #! line");
}

fn a_server_that_never_answers_could_not_run(detonate: Detonate) {
    let script =
        "print('listening on 8080', file=sys.stderr, flush=True)\nsys.stdin.read()\nsys.exit()";
    let outcome = detonate.trace(script, &["-v", "--timeout", "1s"]).exits(4);
    let outcome = outcome.says("no answer in 1s").says("try: ");
    assert_eq!(detonate.report()["verdict"], "incomplete");
    Footprint::of_log(&outcome.stderr).vanishes();
}

fn a_call_that_hangs_is_incomplete(detonate: Detonate) {
    let outcome =
        detonate.trace(TOOLS, &["-v", "--timeout", "5s", "--call", "hang", "--call", "fine"]);
    let outcome = outcome.exits(3).says("no answer in 5s").says("--timeout");
    assert_eq!(text(&outcome.json()["results"][1]), "fine");
    let report = detonate.report();
    assert!(gaps(&report).contains(&"timeout"));
    assert!(touches(&report["tool_calls"][0], "/sandbox-data/hanging"));
    Footprint::of_log(&outcome.stderr).vanishes();
}

fn a_crash_is_incomplete_and_the_next_call_gets_a_new_server(detonate: Detonate) {
    let outcome = detonate.trace(TOOLS, &["-v", "--call", "crash", "--call", "fine"]).exits(3);
    let outcome = outcome.says("exited with status 7").says("| the last words");
    assert_eq!(text(&outcome.json()["results"][1]), "fine");
    let report = detonate.report();
    assert!(gaps(&report).contains(&"server-crashed"));
    assert_eq!(each(&report["tool_calls"], "status"), ["unanswered", "answered"]);
    Footprint::of_log(&outcome.stderr).vanishes();
}

fn ctrl_c_keeps_the_evidence(detonate: Detonate) {
    let run = Proxy::start(detonate.scripted(
        "trace",
        TOOLS,
        &["-v", "--call", "fine", "--call", "hang"],
    ));
    wait_until("the call hangs", || detonate.path("out/sandbox-data/hanging").exists());
    run.signal(Signal::SIGINT);
    let outcome = run.wait().exits(3).says("interrupted").says("evidence so far");
    assert_eq!(text(&outcome.json()["results"][0]), "fine");
    let report = detonate.report();
    assert_eq!(
        (&report["verdict"], &report["run"]["state"]),
        (&"incomplete".into(), &"interrupted".into())
    );
    assert!(touches(&report["tool_calls"][1], "/sandbox-data/hanging"));
    Footprint::of_log(&outcome.stderr).vanishes();
}

/// The small disk is mounted in a namespace of the test's own.
fn a_full_disk_is_never_clean(detonate: Detonate) {
    let script = "@tool()\ndef fine(): pass\n@tool()\ndef flood():\n    for n in range(60000): os.path.exists(f'/tmp/{n}')";
    let trace = detonate.scripted("trace", script, &["-v", "--call", "fine"]);
    let shell = r#"
        mkdir out && mount -t tmpfs -o size=3m none out || exit 9
        "$@" >/dev/null || exit 8
        first=$(readlink -f out/latest)
        program=$1 && shift 2
        "$program" trace --call flood "$@"
        echo "status $?"
        cp -r "$first" first && cp -r out/latest/. second"#;
    let mut command = detonate.program("unshare");
    command
        .args(["--mount", "sh", "-c", shell, "sh"])
        .arg(trace.get_program())
        .args(trace.get_args());
    let outcome = Outcome::of(command.stdin(Stdio::null())).exits(0).says("No space left");
    assert!(outcome.stdout.ends_with("status 3\n"), "{outcome:?}");
    Footprint::of_log(&outcome.stderr).vanishes();
    for (run, verdict) in [("first", "clean"), ("second", "incomplete")] {
        detonate.run(&["report", run]).exits(0);
        assert_eq!(detonate.json(&format!("{run}/report.json"))["verdict"], verdict);
    }
}

/// The machine's clock is left alone: a preloaded library steps it for detonate.
#[test]
fn a_clock_step_reorders_nothing() {
    let detonate = Detonate::new("native");
    detonate.write("step.c", include_str!("../../fixtures/session/step.c"));
    Outcome::of(detonate.program("gcc").args(["-shared", "-fPIC", "step.c", "-o", "step.so"]))
        .exits(0);
    let script = "@tool()\ndef touch(name): open('/sandbox-data/' + name, 'w').close()";
    let calls =
        ["before", "step", "after"].map(|name| format!(r#"--call=touch={{"name":"{name}"}}"#));
    let mut command = detonate.scripted("trace", script, &calls.each_ref().map(String::as_str));
    let stepped = [
        ("LD_PRELOAD", detonate.path("step.so")),
        ("STEP_AT", detonate.path("out/sandbox-data/step")),
    ];
    Outcome::of(command.envs(stepped.clone())).exits(0);
    let mut date = detonate.program("date");
    let shown: f64 = Outcome::of(date.arg("+%s").envs(stepped)).stdout.trim().parse().unwrap();
    let report = detonate.report();
    let times: Vec<f64> =
        each(&report["tool_calls"], "started").iter().map(|time| time.parse().unwrap()).collect();
    assert!(times.is_sorted() && shown < times[0] - 80_000.0, "{times:?} {shown}");
    assert!(touches(&report["tool_calls"][2], "/sandbox-data/after"));
}

#[test]
fn a_proxy_that_cannot_start_tells_the_client_and_keeps_a_log() {
    let detonate = Detonate::new("native");
    let mut proxy =
        Proxy::start(detonate.command(&["proxy", "--out", "out", "dir:missing", "--", "true"]));
    let reply = proxy.request(1, "initialize", serde_json::json!({}));
    assert!(reply["error"]["message"].as_str().unwrap().contains("missing is not a folder"));
    proxy.wait().exits(2);
    assert!(detonate.read("out/proxy.log").contains("missing is not a folder"));
}

#[test]
fn another_users_link_is_no_evidence_folder() {
    let detonate = Detonate::new("native");
    detonate.write("target/kept", "");
    std::os::unix::fs::symlink("target", detonate.path("out")).unwrap();
    std::os::unix::fs::lchown(detonate.path("out"), Some(4321), None).unwrap();
    detonate.trace("", &[]).exits(2).says("symbolic link that another user made");
    Outcome::of(&mut detonate.scripted("proxy", "", &[])).exits(2);
    assert_eq!(detonate.path("target").read_dir().unwrap().count(), 1);
    std::os::unix::fs::lchown(detonate.path("out"), Some(0), None).unwrap();
    detonate.trace("", &[]).exits(0);
    assert!(detonate.path("target/report.json").exists());
}
