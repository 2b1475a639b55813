//! Times a whole `detonate trace` against a plain `docker run` that exchanges the same messages
//! with the same server.

use std::io::{BufRead, BufReader, Write as _};
use std::process::{Command, Stdio};
use std::time::Instant;

use anyhow::{Context, Result, ensure};
use serde_json::Value;

use super::{Bench, interleaved_medians, print_figure, print_with_target};
use crate::engine;

const ROUNDS: usize = 15;

pub fn run(bench: &Bench) -> Result<()> {
    let engine = engine::ensure()?;
    let trace = |sandbox: &str| {
        let mut command = bench.detonate(&["trace", "--sandbox", sandbox]);
        command.envs(engine.clone()).env("DETONATE_CACHE_DIR", bench.path("cache"));
        let measured = bench.measure(&mut command, &[0])?;
        ensure!(measured.stdout.contains("Hello from"), "the call failed: {}", measured.stdout);
        Ok(measured.seconds)
    };
    trace("docker")?;
    let (mut plain, messages) = (docker_run(bench)?, client_messages(bench)?);
    plain.envs(engine.clone());

    let seconds =
        interleaved_medians(ROUNDS, &[None, Some("docker"), Some("native")], |sandbox| {
            sandbox.map_or_else(|| exchange(&mut plain, &messages), trace)
        })?;
    print_figure("docker run, untraced", seconds[0], "s");
    print_figure("detonate trace --sandbox docker", seconds[1], "s");
    print_figure("detonate trace --sandbox native", seconds[2], "s");
    print_with_target("docker sandbox", seconds[1] / seconds[0], "x docker run", 1.15);
    print_with_target("native sandbox", seconds[2] / seconds[0], "x docker run", 1.0);
    Ok(())
}

/// A `docker run` with the image, files and command of the last trace, but no limits or hardening.
fn docker_run(bench: &Bench) -> Result<Command> {
    let run: Value = serde_json::from_slice(&std::fs::read(bench.path("trace-output/run.json"))?)?;
    let entries = bench.path("cache/packages").read_dir()?.flatten();
    let mut trees = entries.map(|entry| entry.path().join("package"));
    let tree =
        trees.find(|tree| tree.join("node_modules").exists()).context("nothing is cached")?;
    let mut command = bench.command("docker");
    command.args(["run", "--rm", "--interactive", "--network", "none"]);
    command.arg(format!("--volume={}:/srv/server:ro", tree.display()));
    command.arg(format!(
        "--volume={}:/sandbox-data",
        bench.path("trace-output/sandbox-data").display()
    ));
    command.arg(run["sandbox"]["image"].as_str().context("run.json names no image")?);
    command
        .args(run["server"]["command"].as_array().into_iter().flatten().filter_map(Value::as_str));
    command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::null());
    Ok(command)
}

/// The messages that detonate sent in the last trace.
fn client_messages(bench: &Bench) -> Result<Vec<Value>> {
    let log = std::fs::read_to_string(bench.path("trace-output/messages.jsonl"))?;
    let entries = log.lines().map(serde_json::from_str).collect::<Result<Vec<Value>, _>>()?;
    let sent = entries.iter().filter(|entry| entry["from"] == "client");
    sent.map(|entry| Ok(serde_json::from_str(entry["text"].as_str().context("no text")?)?))
        .collect()
}

/// The seconds from the start of `server` to its end, waiting for the reply to each request.
fn exchange(server: &mut Command, messages: &[Value]) -> Result<f64> {
    let started = Instant::now();
    let mut child = server.spawn()?;
    let (mut input, output) = child.stdin.take().zip(child.stdout.take()).context("no pipes")?;
    let (mut replies, mut last) = (BufReader::new(output).lines(), String::new());
    for message in messages {
        input.write_all(format!("{message}\n").as_bytes())?;
        if message.get("id").is_some() {
            last = replies.next().context("the container ended early")??;
        }
    }
    drop(input);
    ensure!(child.wait()?.success() && last.contains("Hello from"), "the call failed: {last}");
    Ok(started.elapsed().as_secs_f64())
}
