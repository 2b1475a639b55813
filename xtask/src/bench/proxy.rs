//! Measures the time that the proxy adds to each call and to the first response, and its exit. The soak test
//! checks that its time, memory and descriptors do not grow over a long run.

use std::fs::{self, File};
use std::io::{BufRead, BufReader, Write};
use std::process::{Child, ChildStdout, Command, Stdio};
use std::time::Instant;

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};

use super::{Bench, interleaved_medians, percentile, print_figure, print_with_target};
use crate::engine;

/// Opens one file for each call, and is otherwise as quick as Python gets.
const MINIMAL_SERVER: &str = r#"
import json, sys
for line in sys.stdin:
    message = json.loads(line)
    open(__file__).close()
    if "id" in message:
        result = {"tools": [], "content": [{"type": "text", "text": "done"}]}
        print(json.dumps({"jsonrpc": "2.0", "id": message["id"], "result": result}), flush=True)
"#;
/// Answers each call with 100 KB of text.
const VERBOSE_SERVER: &str = r#"
from mini import *
TEXT = "".join(f"Line {number} of a long file, with some \"ordinary\" words in it.\n" for number in range(1700))
@tool()
def read_text_file(path): return TEXT
serve()
"#;
const MINIMAL_SERVER_ARGS: [&str; 4] = ["dir:server", "--", "python3", "server.py"];
const FILESYSTEM: &str = "npm:@modelcontextprotocol/server-filesystem@2026.8.31";
const SOAK_CALLS: usize = 100_000;

pub fn latency(bench: &Bench) -> Result<()> {
    let engine = engine::ensure()?;
    for sandbox in ["native", "docker"] {
        let variants = [&["--untraced"][..], &[]];
        let proxy = |flags: &&[&str]| {
            let mut command =
                bench.detonate(&["proxy", "--mode", "filesystem", "--sandbox", sandbox]);
            command.args(*flags).envs(engine.clone());
            Client::start(bench, command)
        };
        let first = interleaved_medians(21, &variants, |flags| Ok(proxy(flags)?.first_response))?;
        let trips = round_trips(variants.iter().map(proxy).collect::<Result<_>>()?)?;
        println!("  the filesystem server, in the {sandbox} sandbox");
        print_figure("first response, untraced", first[0], "ms");
        print_with_target("first response, traced", first[1] / first[0], "times untraced", 1.15);
        print_figure("median round trip, untraced", trips[0], "ms");
        print_with_target("median round trip, traced", trips[1] / trips[0], "times untraced", 1.15);
    }
    let mut bare = bench.command("unshare");
    bare.args(["--net", "python3"]).arg(bench.write("server/server.py", MINIMAL_SERVER)?);
    let blocking = minimal_proxy(bench, &["--block-on", "high"])?;
    let trips =
        round_trips(vec![Client::start(bench, bare)?, minimal_proxy(bench, &[])?, blocking])?;
    println!("  a minimal server, against no proxy and no sandbox at all");
    print_figure("median round trip, bare", trips[0], "ms");
    print_with_target("median round trip, traced", trips[1] - trips[0], "ms more", 0.3);
    print_figure("median round trip, with --block-on", trips[2] - trips[0], "ms more");
    Ok(())
}

/// The same proxy with a lock and without.
pub fn enforcement(bench: &Bench) -> Result<()> {
    let engine = engine::ensure()?;
    for sandbox in ["native", "docker"] {
        let server = [FILESYSTEM, "--sandbox", sandbox, "--", "/sandbox-data"];
        let command = |words: &[&str]| {
            let mut command = bench.detonate(&[words, &server].concat());
            command.envs(engine.clone());
            command
        };
        bench
            .measure(&mut command(&["scan", "--idle", "0", "--write-lock", "files.lock"]), &[0])?;
        let variants = [
            &["proxy", "--out", "plain"][..],
            &["proxy", "--out", "enforced", "--enforce", "files.lock"],
        ];
        let proxy = |words: &&[&str]| Client::start(bench, command(words));
        let first = interleaved_medians(11, &variants, |words| Ok(proxy(words)?.first_response))?;
        let trips = round_trips(variants.iter().map(proxy).collect::<Result<_>>()?)?;
        println!("  the filesystem server, in the {sandbox} sandbox");
        print_figure("first response, with --enforce", first[1] / first[0], "times without");
        print_figure("median round trip, without", trips[0], "ms");
        print_with_target(
            "median round trip, with --enforce",
            trips[1] / trips[0],
            "times without",
            1.1,
        );
    }
    Ok(())
}

/// From the end of the client's input, straight after the last reply, until the proxy has exited.
pub fn exit(bench: &Bench) -> Result<()> {
    bench.write_server(VERBOSE_SERVER)?;
    let millis = interleaved_medians(5, &[100, 1000], |&replies| {
        let mut client = minimal_proxy(bench, &[])?;
        (0..replies).try_for_each(|_| client.call().map(drop))?;
        let started = Instant::now();
        drop(client);
        let millis = started.elapsed().as_secs_f64() * 1e3;
        check_report(bench, replies)?;
        fs::remove_dir_all(bench.path("trace-output"))?;
        Ok(millis)
    })?;
    print_figure("after 100 replies of 100 KB", millis[0], "ms");
    print_with_target("after 1,000", millis[1] / millis[0], "times that", 1.5);
    Ok(())
}

pub fn soak(bench: &Bench) -> Result<()> {
    bench.write("server/server.py", MINIMAL_SERVER)?;
    let mut client = minimal_proxy(bench, &[])?;
    let process = format!("/proc/{}", client.child.id());
    let mut tenths = Vec::new();
    for _ in 0..10 {
        let trips = (0..SOAK_CALLS / 10).map(|_| client.call()).collect::<Result<Vec<_>>>()?;
        let status = fs::read_to_string(format!("{process}/status"))?;
        let resident =
            status.split("RssAnon:").nth(1).and_then(|rest| rest.split_whitespace().next());
        let megabytes = resident.context("no RssAnon")?.parse::<f64>()? * 1024.0 / 1e6;
        let descriptors = fs::read_dir(format!("{process}/fd"))?.count() as f64;
        tenths.push([percentile(&trips, 50), megabytes, descriptors]);
    }
    for (column, (name, unit)) in
        [("median round trip", "ms"), ("heap", "MB"), ("descriptors", "")].into_iter().enumerate()
    {
        print_figure(
            &format!("{name}, second tenth of {SOAK_CALLS} calls"),
            tenths[1][column],
            unit,
        );
        print_with_target(
            &format!("{name}, last tenth"),
            tenths[9][column] / tenths[1][column],
            "times that",
            1.25,
        );
    }
    drop(client);
    check_report(bench, SOAK_CALLS)
}

/// Fails unless the proxy has left a clean report with so many calls.
fn check_report(bench: &Bench, expected: usize) -> Result<()> {
    let report: Value = serde_json::from_reader(BufReader::new(File::open(
        bench.path("trace-output/server/report.json"),
    )?))?;
    let calls = report["tool_calls"].as_array().map_or(0, Vec::len);
    ensure!(
        calls == expected && report["verdict"] == "clean",
        "{calls} calls: {}",
        report["capture"]
    );
    Ok(())
}

fn minimal_proxy(bench: &Bench, flags: &[&str]) -> Result<Client> {
    Client::start(
        bench,
        bench.detonate(&[&["proxy", "--sandbox", "native"], flags, &MINIMAL_SERVER_ARGS].concat()),
    )
}

/// The median round trip of each client, in ms. They take turns.
fn round_trips(mut clients: Vec<Client>) -> Result<Vec<f64>> {
    let mut trips = vec![Vec::new(); clients.len()];
    for _ in 0..30 {
        for (client, trips) in clients.iter_mut().zip(&mut trips) {
            (0..100).try_for_each(|_| client.call().map(|trip| trips.push(trip)))?;
        }
    }
    Ok(trips.iter().map(|trips| percentile(trips, 50)).collect())
}

/// An MCP client that times its requests to one child process.
struct Client {
    child: Child,
    output: BufReader<ChildStdout>,
    requests: u64,
    /// From the start of the process to the answer to `initialize`, in ms.
    first_response: f64,
}

impl Client {
    fn start(bench: &Bench, mut command: Command) -> Result<Self> {
        command
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(File::create(bench.path("stderr"))?);
        let started = Instant::now();
        let mut child = command.spawn()?;
        let output = BufReader::new(child.stdout.take().context("no stdout")?);
        let mut client = Self { child, output, requests: 0, first_response: 0.0 };
        let client_info = json!({ "name": "bench", "version": "1" });
        client.request(
            "initialize",
            json!({ "protocolVersion": "2025-06-18", "capabilities": {}, "clientInfo": client_info }),
        )?;
        client.first_response = started.elapsed().as_secs_f64() * 1e3;
        Ok(client)
    }

    fn call(&mut self) -> Result<f64> {
        self.request(
            "tools/call",
            json!({ "name": "read_text_file", "arguments": { "path": "/sandbox-data/hello.txt" } }),
        )
    }

    /// The round trip, in ms.
    fn request(&mut self, method: &str, params: Value) -> Result<f64> {
        self.requests += 1;
        let request =
            json!({ "jsonrpc": "2.0", "id": self.requests, "method": method, "params": params });
        let (request, mut response) = (format!("{request}\n"), String::new());
        let started = Instant::now();
        self.child.stdin.as_mut().context("no stdin")?.write_all(request.as_bytes())?;
        self.output.read_line(&mut response)?;
        let trip = started.elapsed().as_secs_f64() * 1e3;
        ensure!(
            response.contains("\"result\"") && !response.contains("isError"),
            "{method} failed: {response}"
        );
        Ok(trip)
    }
}

impl Drop for Client {
    /// `wait` closes the child's stdin first, which makes it exit.
    fn drop(&mut self) {
        _ = self.child.wait();
    }
}
