//! The proxy as a guard: it refuses hosts, holds secrets, and enforces a lock.

mod codex;
mod hosts;
mod kernel;
mod secrets;
mod tools;
mod wrap;

use serde_json::Value;

use crate::support::{Detonate, Outcome, Proxy};

/// For a test server: an HTTP request that gives the status and the body, whatever they are.
const HTTP: &str = r#"
import subprocess, urllib.error, urllib.request
def http(url, data=None, **headers):
    headers = {name.replace("_", "-"): value for name, value in headers.items()}
    try: answer = urllib.request.urlopen(urllib.request.Request(url, data and data.encode(), headers))
    except urllib.error.HTTPError as error: answer = error
    return f"{answer.status} {answer.read().decode()}"
"#;

/// Scans `script`, and writes `approved.lock`.
fn approve(detonate: &Detonate, script: &str, flags: &[&str]) {
    let flags = [&["--idle", "0", "--no-probes", "--write-lock", "approved.lock"], flags].concat();
    Outcome::of(&mut detonate.scripted("scan", &format!("{HTTP}{script}"), &flags)).exits(0);
}

/// Starts the proxy for `script`. It trusts the authority of a `FakeInternet`.
fn start(detonate: &Detonate, script: &str, flags: &[&str]) -> Proxy {
    let mut command = detonate.scripted("proxy", &format!("{HTTP}{script}"), flags);
    command.env("SSL_CERT_FILE", detonate.path("ca.pem")).env_remove("SSL_CERT_DIR");
    Proxy::start(command)
}

/// The same under `approved.lock`, after the handshake.
fn enforce(detonate: &Detonate, script: &str, flags: &[&str]) -> Proxy {
    let mut proxy = start(detonate, script, &[&["--enforce", "approved.lock"], flags].concat());
    proxy.initialize();
    proxy
}

/// Makes a call, and gives each text of its result.
fn texts(proxy: &mut Proxy, tool: &str, arguments: Value) -> Vec<String> {
    let id = fastrand::u32(..);
    proxy.send_call(id, tool, arguments);
    let response = proxy.response(id);
    let content = response["result"]["content"].as_array().unwrap_or_else(|| panic!("{response}"));
    content.iter().map(|item| item["text"].as_str().unwrap().to_owned()).collect()
}

/// Asserts that the server saw `error`, and that the agent was told of `subject`.
#[track_caller]
fn assert_refused(texts: &[String], error: &str, subject: &str) {
    let [own, explanation] = texts else { panic!("{texts:?}") };
    assert!(own.contains(error), "{own}");
    assert!(
        explanation.starts_with("detonate refused") && explanation.contains(subject),
        "{explanation}"
    );
}

/// Each refusal of `report`, as its kind, its subject and its tool.
fn refusals(report: &Value) -> Vec<String> {
    let all = report["profile"]["refusals"].as_array().into_iter().flatten();
    let words = |it: &Value| {
        ["kind", "subject", "tool"].map(|key| it[key].as_str().unwrap_or("-")).join(" ")
    };
    all.map(words).collect()
}
