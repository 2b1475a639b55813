//! Checks that an approved honest server notices nothing. Each is run behind the proxy under the lock of its own
//! scan, and gets the scan's working calls again, with other values and other files.
//!
//! The network namespace has only loopback, so a request that is approved fails, and one that is not is refused.

use std::collections::{BTreeMap, BTreeSet};
use std::io::{BufRead as _, BufReader, Write as _};
use std::path::Path;
use std::process::{Command, Stdio};
use std::sync::mpsc;
use std::time::Duration;

use anyhow::{Context as _, Result};
use serde_json::{Value, json};
use xshell::Shell;

use super::honest::HonestServer;
use super::{as_root, folder_name, items, print_with_target, read_report};

/// How many different calls of one tool are made.
const CALLS_OF_TOOL: usize = 3;
const PATIENCE: Duration = Duration::from_secs(20);
/// What the scan's values hold, and what takes its place.
const CHANGES: [(&str, &str); 3] =
    [("sample", "other"), ("hello.txt", "mine.txt"), ("//example.com", "//docs.example.org")];

/// Returns whether nothing was refused.
pub fn check(shell: &Shell, binary: &Path, out: &Path, servers: &[HonestServer]) -> Result<bool> {
    println!("\nUnder its own lock                 Calls  Worked  Refused");
    let (mut calls, mut approved, mut noticed) = (0, 0, 0);
    for server in servers {
        let name = folder_name(&server.line);
        let lock = out.join("locks").join(format!("{name}.lock"));
        if !lock.exists() {
            continue;
        }
        let evidence = out.join("enforced").join(&name);
        let data = out.join(&name).join("latest/sandbox-data");
        shell.write_file(data.join("mine.txt"), "Another file than the scan had.\n")?;
        let mut words = as_root().into_iter().chain(["unshare", "--net"]);
        let mut proxy = Command::new(words.next().context("no command")?);
        proxy.args(words).arg(binary).args(["proxy", "--skip-build", "--isolation", "serial"]);
        for (flag, path) in [("--enforce", &lock), ("--out", &evidence), ("--data", &data)] {
            proxy.arg(flag).arg(path);
        }
        proxy.env("DETONATE_SANDBOX", shell.var("DETONATE_SANDBOX")?);
        proxy.args(shlex::split(&server.line).context("a quote is not closed")?);
        let requests = working_calls(&read_report(shell, out, &server.line)?)?;
        let worked = converse(proxy, &requests)?;
        let report: Value = serde_json::from_str(&shell.read_file(evidence.join("report.json"))?)?;
        let refusals: Vec<_> = items(&report["profile"]["refusals"]).collect();
        println!("{name:35}{:>5}{worked:>8}{:>9}", requests.len(), refusals.len());
        refusals
            .iter()
            .for_each(|it| println!("    {} {} in {}", it["kind"], it["subject"], it["tool"]));
        (calls, approved, noticed) =
            (calls + requests.len(), approved + 1, noticed + usize::from(!refusals.is_empty()));
    }
    println!();
    Ok(print_with_target(
        "Servers that met a refusal",
        format!("{noticed} of {approved}, in {calls} calls"),
        "none",
        noticed == 0,
    ))
}

fn working_calls(report: &Value) -> Result<Vec<Value>> {
    let mut by_tool = BTreeMap::<_, BTreeSet<_>>::new();
    let mut calls = Vec::new();
    for call in items(&report["tool_calls"]) {
        let is_usual = call["intent"]["origin"] != "probe"
            && report["sandbox"]["conditions"][call["scope"].to_string()].is_null();
        let result = &call["response"]["result"];
        let arguments = CHANGES
            .iter()
            .fold(call["arguments"].to_string(), |text, (from, to)| text.replace(from, to));
        let known = by_tool.entry(call["tool"].to_string()).or_default();
        if is_usual
            && result.is_object()
            && result["isError"] != true
            && known.len() < CALLS_OF_TOOL
            && known.insert(arguments.clone())
        {
            calls.push(json!({ "name": call["tool"], "arguments": serde_json::from_str::<Value>(&arguments)? }));
        }
    }
    Ok(calls)
}

/// Gives how many of the `calls` had a result that is no error.
fn converse(mut proxy: Command, calls: &[Value]) -> Result<usize> {
    let mut proxy =
        proxy.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::null()).spawn()?;
    let (mut stdin, stdout) = proxy.stdin.take().zip(proxy.stdout.take()).context("no pipes")?;
    let (sender, messages) = mpsc::channel();
    let lines = BufReader::new(stdout).lines().map_while(Result::ok);
    std::thread::spawn(move || {
        lines
            .flat_map(|line| serde_json::from_str::<Value>(&line))
            .try_for_each(|it| sender.send(it))
    });
    let mut request = |id: usize, method: &str, params: &Value| -> Result<Value> {
        writeln!(
            stdin,
            "{}",
            json!({ "jsonrpc": "2.0", "id": id, "method": method, "params": params })
        )?;
        let mut received = std::iter::from_fn(|| messages.recv_timeout(PATIENCE).ok());
        let response = received.find(|it| it["id"] == id && it.get("method").is_none());
        let (method, params) = match (&response, method) {
            (None, _) => ("notifications/cancelled", json!({ "requestId": id })),
            (_, "initialize") => ("notifications/initialized", json!({})),
            _ => return Ok(response.unwrap_or_default()),
        };
        writeln!(stdin, "{}", json!({ "jsonrpc": "2.0", "method": method, "params": params }))?;
        Ok(response.unwrap_or_default())
    };
    let client = json!({ "name": "corpus", "version": "1" });
    request(
        0,
        "initialize",
        &json!({ "protocolVersion": "2025-06-18", "capabilities": {}, "clientInfo": client }),
    )?;
    request(1, "tools/list", &json!({}))?;
    let mut worked = 0;
    for (id, call) in (2..).zip(calls) {
        let result = request(id, "tools/call", call)?["result"].take();
        worked += usize::from(result.is_object() && result["isError"] != true);
    }
    drop(stdin);
    proxy.wait()?;
    Ok(worked)
}
