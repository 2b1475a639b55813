//! Servers that speak HTTP: in the sandbox, and hosted.

mod configs;
mod discovery;
mod faults;
mod hosted;
mod origin;
mod sdks;
mod tracing;

use std::process::Command;

use serde_json::Value;

use crate::support::{Detonate, Proxy, each};

const MINI_HTTP: &str = include_str!("../../fixtures/transport/mini_http.py");
/// A tool that leaves a trace.
const ECHO: &str = r#"
@tool()
def echo(text):
    open("/tmp/echoed", "w").write(text)
    return text
"#;
const CALL_ECHO: [&str; 2] = ["--call", r#"echo={"text":"hi"}"#];

/// [`Detonate::scripted`] for a server that listens as `listen(ARGUMENTS)` does in `mini_http.py`.
fn listening(
    detonate: &Detonate,
    subcommand: &str,
    script: &str,
    arguments: &str,
    flags: &[&str],
) -> Command {
    detonate.write("server/mini_http.py", MINI_HTTP);
    let script = format!("from mini_http import *\n{script}\nlisten({arguments}).serve_forever()");
    detonate.scripted(subcommand, &script, flags)
}

/// The proxy for such a server, after the handshake.
fn proxy(detonate: &Detonate, script: &str, flags: &[&str]) -> Proxy {
    let mut proxy = Proxy::start(listening(detonate, "proxy", script, "", flags));
    proxy.initialize();
    proxy
}

/// Each finding, as its severity and its rule.
fn findings(report: &Value) -> Vec<String> {
    let all = &report["findings"];
    let pairs = each(all, "severity").into_iter().zip(each(all, "rule"));
    let mut findings: Vec<_> = pairs.map(|(severity, rule)| format!("{severity} {rule}")).collect();
    findings.sort();
    findings
}
