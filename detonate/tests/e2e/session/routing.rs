//! Drives the proxy in each isolation mode. Progress, cancellation, the server's own requests,
//! rounds and tasks must each reach the right server.

use serde_json::{Value, json};

use super::{gaps, text, touches};
use crate::support::{Detonate, Proxy, each, in_both_sandboxes};

in_both_sandboxes!(shared, serial, fresh);

const SERVER: &str = r#"
import uuid
process, cancelled, tasks = uuid.uuid4().hex, threading.Event(), {}
def mark(name): open(f"/tmp/{name}", "w").close()
METHODS["notifications/cancelled"] = lambda _: (mark("cancelled"), cancelled.set(), None)[2]
@tool()
def who(): return process
@tool()
def wait():
    send(method="notifications/progress", params={"progressToken": "p", "progress": 1})
    cancelled.wait()
    threading.Event().wait()
@tool()
def question(): return ask(0, "roots/list")["result"]["answer"]
@tool()
def rounds():
    state = current.request["params"].get("requestState")
    mark("second-round" if state else "first-round")
    return state == process if state else {"resultType": "input_required", "requestState": process}
@tool()
def task():
    tasks[process] = "the task's result"
    return {"task": {"taskId": process, "status": "working"}}
def task_result(message):
    mark("task-work")
    return {"content": [{"type": "text", "text": tasks[message["params"]["taskId"]]}]}
METHODS["tasks/result"] = task_result
@tool()
def crash(): os._exit(3)
"#;

fn shared(detonate: Detonate) {
    run_session(&detonate, "shared");
}

fn serial(detonate: Detonate) {
    run_session(&detonate, "serial");
}

fn fresh(detonate: Detonate) {
    let report = run_session(&detonate, "fresh");
    assert!(each(&report["tool_calls"], "attribution").iter().all(|&label| label == "cgroup"));
    let scopes = detonate.json_lines("out/call-scopes.jsonl");
    assert_eq!(scopes.len(), report["tool_calls"].as_array().unwrap().len());
    let scope = scopes.iter().find(|scope| scope["request_id"] == "wait").unwrap();
    assert!(
        detonate
            .read(&format!("out/{}", scope["trace_file"].as_str().unwrap()))
            .contains("/tmp/cancelled")
    );
    assert!(!scope["processes"].as_array().unwrap().is_empty());
}

fn run_session(detonate: &Detonate, isolation: &str) -> Value {
    let mut proxy = detonate.proxy(SERVER, &["--isolation", isolation]);
    let (first, second) = (proxy.call(1, "who", json!({})), proxy.call("1", "who", json!({})));
    assert_eq!(first != second, isolation == "fresh");
    answer_questions(&mut proxy, if isolation == "fresh" { &[2, 3] } else { &[2] });

    let state =
        &proxy.request(4, "tools/call", json!({ "name": "rounds" }))["result"]["requestState"];
    assert_eq!(
        text(&proxy.request(5, "tools/call", json!({ "name": "rounds", "requestState": state }))),
        "True"
    );

    let task =
        &proxy.request(6, "tools/call", json!({ "name": "task", "task": {} }))["result"]["task"];
    assert_eq!(
        text(&proxy.request(7, "tasks/result", json!({ "taskId": task["taskId"] }))),
        "the task's result"
    );

    proxy.send_call("wait", "wait", json!({}));
    assert_eq!(proxy.message()["method"], "notifications/progress");
    proxy.send_call(8, "who", json!({}));
    if isolation == "serial" {
        // A request that is no call passes the queue.
        proxy.send(json!({ "id": 9, "method": "ping" }));
        assert_eq!(proxy.message()["id"], 9);
    }
    proxy.send(json!({ "method": "notifications/cancelled", "params": { "requestId": "wait" } }));
    proxy.response(8);
    proxy.finish().exits(0);

    let report = detonate.report();
    assert_eq!(gaps(&report), [""; 0]);
    let call = |id: Value| {
        report["tool_calls"].as_array().unwrap().iter().find(|call| call["id"] == id).unwrap()
    };
    assert!(
        touches(call(json!(4)), "/tmp/first-round") && touches(call(json!(4)), "/tmp/second-round")
    );
    assert!(touches(call(json!(6)), "/tmp/task-work"));
    assert_eq!(call(json!("wait"))["status"], "cancelled");
    report
}

/// Under `fresh`, two servers ask at once under the same ID, and each gets its own answer.
fn answer_questions(proxy: &mut Proxy, calls: &[u32]) {
    let mut ask = |&id: &u32| {
        proxy.send_call(id, "question", json!({}));
        (id, proxy.message())
    };
    let questions: Vec<_> = calls.iter().map(&mut ask).collect();
    for (id, question) in questions {
        assert_eq!(question["method"], "roots/list");
        proxy.send(json!({ "id": question["id"], "result": { "answer": id } }));
        assert_eq!(text(&proxy.response(id)), id.to_string());
    }
}

#[test]
fn a_crash_gives_an_error_and_the_next_call_a_new_server() {
    for isolation in ["shared", "serial", "fresh"] {
        let detonate = Detonate::new("native");
        let mut proxy = detonate.proxy(SERVER, &["--isolation", isolation]);
        let before = proxy.call(1, "who", json!({}));
        let reply = proxy.request(2, "tools/call", json!({ "name": "crash" }));
        assert_eq!(reply["error"]["message"], "detonate: the server exited with status 3");
        assert_ne!(proxy.call(3, "who", json!({})), before);
        proxy.finish().exits(0);
        assert!(gaps(&detonate.report()).contains(&"server-crashed"), "{isolation}");
    }
}

#[test]
fn a_timeout_fails_the_call_and_frees_the_queue() {
    let detonate = Detonate::new("native");
    let mut proxy = detonate.proxy(SERVER, &["--isolation", "serial", "--timeout", "4s"]);
    proxy.send_call(1, "wait", json!({}));
    proxy.send_call(2, "who", json!({}));
    assert_eq!(proxy.response(1)["error"]["message"], "detonate: no answer in 4s");
    text(&proxy.response(2));
    proxy.finish().exits(0);
    assert!(gaps(&detonate.report()).contains(&"timeout"));
}

#[test]
fn a_server_that_exits_on_discover_is_started_again() {
    let detonate = Detonate::new("native");
    let script = format!("{SERVER}METHODS['server/discover'] = lambda _: os._exit(1)");
    let mut proxy = Proxy::start(detonate.scripted("proxy", &script, &[]));
    assert_eq!(proxy.request(0, "server/discover", json!({}))["error"]["code"], -32601);
    proxy.initialize();
    proxy.call(1, "who", json!({}));
    proxy.finish().exits(0);
    assert_eq!(detonate.report()["verdict"], "clean");
}

#[test]
fn a_new_server_that_hangs_in_the_handshake_fails_its_call() {
    let detonate = Detonate::new("native");
    let only_once = "if os.path.exists('/sandbox-data/ran'): METHODS['initialize'] = lambda _: None
open('/sandbox-data/ran', 'w')";
    let mut proxy = detonate
        .proxy(&format!("{SERVER}{only_once}"), &["--isolation", "fresh", "--timeout", "4s"]);
    let reply = proxy.request(1, "tools/call", json!({ "name": "who" }));
    assert_eq!(
        reply["error"]["message"],
        "detonate: a new server did not answer the handshake in 4s"
    );
    proxy.finish().exits(0);
    assert!(gaps(&detonate.report()).contains(&"timeout"));
}

#[test]
fn a_finished_calls_trace_holds_no_descriptor() {
    let detonate = Detonate::new("native");
    let mut proxy = detonate.proxy(SERVER, &["--isolation", "fresh"]);
    proxy.call(1, "who", json!({}));
    let trace = detonate.path("out/call-2.strace").canonicalize().unwrap();
    crate::support::wait_until("the trace is closed", || {
        let mut open = std::fs::read_dir(format!("/proc/{}/fd", proxy.pid())).unwrap().flatten();
        !open.any(|fd| fd.path().read_link().is_ok_and(|file| file == trace))
    });
}
