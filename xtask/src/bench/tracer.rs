//! Measures what tracing costs, compared with no tracing, strace, `perf trace` and bpftrace.
//!
//! Every tracer writes its trace to a file, and is timed until it has exited. The traced program is
//! `load.c`, or the filesystem server.

use std::fs::{self, File};
use std::io::{BufRead, BufReader};
use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};
use serde_json::Value;
use xshell::cmd;

use super::{Bench, interleaved_medians, print_figure, print_with_target};
use crate::host;

/// The flags of strace that record about as much as detonate does in a sandbox.
const STRACE_FLAGS: &str = "-f -ttt -T -y -o trace -e trace=%file,%process,%network";
/// This traces only perf's own child.
const PERF_FLAGS: &str = "trace -o trace -e openat,execve,clone,clone3,socket,connect --";
/// This traces only bpftrace's own child, and resolves no path.
const BPFTRACE_SCRIPT: &str = r#"tracepoint:syscalls:sys_enter_openat /pid == cpid/ { @path[tid] = args->filename }
    tracepoint:syscalls:sys_exit_openat /pid == cpid/ { printf("%d %llu %s %d\n", tid, nsecs, str(@path[tid]), args->ret) }"#;
const FLOOD_OPENS: usize = 5_000_000;
/// A server whose one tool runs the load.
const SERVER: &str = "\
import subprocess
from mini import *
@tool()
def load(count, processes):
    return str(subprocess.run(['./load', 'open', count, processes]).returncode)
serve()
";
const EXCHANGE: &str = r#"{"jsonrpc":"2.0","id":1,"method":"initialize","params":{"protocolVersion":"2025-06-18","capabilities":{},"clientInfo":{"name":"bench","version":"1"}}}
{"jsonrpc":"2.0","method":"notifications/initialized"}
{"jsonrpc":"2.0","id":2,"method":"tools/call","params":{"name":"read_text_file","arguments":{"path":"hello.txt"}}}
"#;

#[derive(Clone, Copy, PartialEq)]
enum Tracer {
    None,
    Detonate,
    Strace,
    StraceWithSeccomp,
    Perf,
    Bpftrace,
}

impl Tracer {
    fn name(self) -> &'static str {
        match self {
            Self::None => "untraced",
            Self::Detonate => "detonate strace",
            Self::Strace => "strace -f",
            Self::StraceWithSeccomp => "strace -f --seccomp-bpf",
            Self::Perf => "perf trace, with no paths",
            Self::Bpftrace => "bpftrace",
        }
    }

    /// `line`, which is split at spaces, under this tracer.
    fn command(self, bench: &Bench, line: &str) -> Command {
        let mut command = match self {
            Self::None => bench.command("env"),
            Self::Detonate => bench.detonate(&["strace"]),
            Self::Strace | Self::StraceWithSeccomp => bench.command("strace"),
            Self::Perf => {
                let mut command = bench.command("perf");
                command.args(PERF_FLAGS.split(' ')).args(line.split(' '));
                return command;
            }
            Self::Bpftrace => {
                let mut command = bench.command("bpftrace");
                command.args(["-o", "trace", "-e", BPFTRACE_SCRIPT, "-c", line]);
                return command;
            }
        };
        command.args((self == Self::StraceWithSeccomp).then_some("--seccomp-bpf"));
        command.args(STRACE_FLAGS.split(' ').filter(|_| self != Self::None)).args(line.split(' '));
        command
    }

    /// Untraced, detonate and the two kinds of strace, and then the peers that this machine can run.
    fn all_that_run(bench: &Bench) -> Vec<Self> {
        let mut tracers = vec![Self::None, Self::Detonate, Self::Strace, Self::StraceWithSeccomp];
        for peer in [Self::Perf, Self::Bpftrace] {
            match peer.seconds(bench, "server/load open 0 1") {
                Ok(_) => tracers.push(peer),
                Err(_) => println!("  {} does not run here", peer.name()),
            }
        }
        tracers
    }

    fn seconds(self, bench: &Bench, line: &str) -> Result<f64> {
        // Otherwise the time would include truncating the previous trace.
        _ = fs::remove_file(bench.path("trace"));
        Ok(bench.measure(&mut self.command(bench, line), &[0])?.seconds)
    }
}

/// Builds `server/load`, and a server around it.
fn prepare(bench: &Bench) -> Result<()> {
    host::apt_install(&["gcc", "libc6-dev", "linux-perf", "strace"])?;
    bench.write_server(SERVER)?;
    let (shell, load) = (host::shell()?, bench.path("server/load"));
    Ok(cmd!(shell, "gcc -O2 -static -o {load} xtask/src/bench/load.c").quiet().run()?)
}

fn count_opens(bench: &Bench, trace: &str) -> Result<usize> {
    let lines = BufReader::new(File::open(bench.path(trace))?).lines().map_while(Result::ok);
    Ok(lines.filter(|line| line.contains(r#""/etc/passwd", O_RDONLY) = 3</"#)).count())
}

pub fn open(bench: &Bench) -> Result<()> {
    prepare(bench)?;
    let tracers = Tracer::all_that_run(bench);
    let micros = interleaved_medians(5, &tracers, |&tracer| {
        let slow = matches!(tracer, Tracer::Strace | Tracer::StraceWithSeccomp);
        let count = if slow { 10_000 } else { 500_000 };
        let idle = tracer.seconds(bench, "server/load open 0 1")?;
        let busy = tracer.seconds(bench, &format!("server/load open {count} 1"))?;
        if tracer == Tracer::Detonate {
            ensure!(count_opens(bench, "trace")? == count, "detonate missed some opens");
        }
        Ok((busy - idle) * 1e6 / count as f64)
    })?;
    for (tracer, each) in tracers.iter().zip(&micros) {
        print_figure(tracer.name(), *each, &format!("µs, {:.2} times untraced", each / micros[0]));
    }
    print_with_target("detonate strace", micros[1] / micros[0], "times untraced", 1.35);

    // No tracer on these tracepoints can cost less.
    let seconds = interleaved_medians(5, &["idle", "idle empty"], |role| {
        beside(bench, Tracer::None, role, || {
            Tracer::None.seconds(bench, "server/load open 500000 1")
        })
    })?;
    print_figure("with empty programs attached", seconds[1] / seconds[0], "times untraced");

    // Tracing is cheaper in a sandbox, where the working directory is not recorded for an absolute
    // path. Only the call is timed, without the start and the report. Its million opens make
    // seconds per call equal to microseconds per open.
    let micros = interleaved_medians(3, &[Some("--untraced"), None], |&flag| {
        bench.measure(&mut sandboxed(bench, 1_000_000, 1, flag), &[0, 3])?;
        let events: Value = serde_json::from_slice(&fs::read(bench.path("out/events.json"))?)?;
        fs::remove_dir_all(bench.path("out"))?;
        let call = events.as_array().and_then(|events| events.last()).context("no events")?;
        let time = |key: &str| call[key].as_f64().with_context(|| format!("no {key} in {call}"));
        Ok(time("request_finished")? - time("request_started")?)
    })?;
    print_figure("in a sandbox, untraced", micros[0], "µs");
    print_figure("in a sandbox, traced", micros[1], "µs");
    print_with_target("detonate trace", micros[1] / micros[0], "times untraced", 1.35);
    Ok(())
}

/// `detonate trace` on a server whose tool opens `each` times in each of so many `processes`.
fn sandboxed(bench: &Bench, each: usize, processes: usize, flag: Option<&str>) -> Command {
    let call = format!(r#"load={{"count":"{each}","processes":"{processes}"}}"#);
    let mut trace = bench.detonate(&["trace", "--sandbox", "native", "--out", "out"]);
    trace.args(flag).args(["--timeout", "10m", "--call", &call]);
    trace.args(["dir:server", "--", "python3", "-B", "server.py"]);
    trace
}

pub fn short(bench: &Bench) -> Result<()> {
    prepare(bench)?;
    let tracers = Tracer::all_that_run(bench);
    let seconds = interleaved_medians(21, &tracers, |tracer| tracer.seconds(bench, "node -e 0"))?;
    for (tracer, each) in tracers.iter().zip(&seconds) {
        print_figure(tracer.name(), each * 1e3, "ms");
    }
    print_with_target("detonate strace", seconds[1] / seconds[3], "x --seccomp-bpf", 1.0);
    Ok(())
}

pub fn server(bench: &Bench) -> Result<()> {
    prepare(bench)?;
    let (shell, folder) = (host::shell()?, bench.path("filesystem"));
    cmd!(shell, "cp -r docker/filesystem {folder}").quiet().run()?;
    cmd!(shell, "npm ci --silent --ignore-scripts --prefix {folder}").quiet().run()?;
    bench.write("hello.txt", "A greeting")?;
    let input = bench.write("exchange", EXCHANGE)?;
    let line =
        "node filesystem/node_modules/@modelcontextprotocol/server-filesystem/dist/index.js .";
    let tracers = [Tracer::None, Tracer::Detonate, Tracer::Strace, Tracer::StraceWithSeccomp];
    let runs: Vec<_> =
        tracers.iter().flat_map(|&tracer| [(tracer, line), (tracer, "true")]).collect();
    let seconds = interleaved_medians(31, &runs, |&(tracer, line)| {
        let mut command = tracer.command(bench, &format!("unshare --net {line}"));
        let run = bench.measure(command.stdin(File::open(&input)?), &[0])?;
        ensure!(line == "true" || run.stdout.contains("A greeting"), "no answer: {}", run.stdout);
        Ok(run.seconds)
    })?;
    for (tracer, times) in tracers.iter().zip(seconds.chunks(2)) {
        let ratio = times[0] / seconds[0];
        print_figure(
            tracer.name(),
            times[0],
            &format!("s, {ratio:.2} times untraced; {:.3} s on `true`", times[1]),
        );
    }
    print_with_target("detonate strace", seconds[2] / seconds[0], "times untraced", 1.04);
    Ok(())
}

pub fn flood(bench: &Bench) -> Result<()> {
    prepare(bench)?;
    for (total, processes) in [(FLOOD_OPENS / 10, 1), (FLOOD_OPENS, 1), (FLOOD_OPENS, 16)] {
        let run =
            bench.measure(&mut sandboxed(bench, total / processes, processes, None), &[0, 3])?;
        let paused = paused_seconds(bench)?;
        let label = format!("detonate trace, {total} opens from {processes}");
        print_figure(
            &label,
            run.seconds,
            &format!("s with the report, {paused:.3} s of it paused"),
        );
        print_with_target(
            "  lost",
            total.saturating_sub(count_opens(bench, "out/mcp.strace")?) as f64,
            "opens",
            0.0,
        );
        print_with_target("  peak memory", run.peak_megabytes, "MB", 128.0);
        fs::remove_dir_all(bench.path("out"))?;
    }
    Ok(())
}

/// How long the sandbox of the last trace was frozen, in all.
fn paused_seconds(bench: &Bench) -> Result<f64> {
    let nanoseconds = |line: String| {
        let (_, note) = line.split_once("detonate: paused nanoseconds=")?;
        note.strip_suffix(" ---")?.parse::<u64>().ok()
    };
    let lines = BufReader::new(File::open(bench.path("out/mcp.strace"))?).lines();
    Ok(lines.map_while(Result::ok).filter_map(nanoseconds).sum::<u64>() as f64 / 1e9)
}

/// What a syscall of an untraced process costs while a tracer is attached for another process.
pub fn host(bench: &Bench) -> Result<()> {
    prepare(bench)?;
    let idlers = [(Tracer::None, "idle"), (Tracer::None, "idle empty"), (Tracer::Detonate, "idle")];
    // The kernel programs reject `getppid` by its number, and `access` by the caller's cgroup.
    for syscall in ["getppid", "access"] {
        let nanos = interleaved_medians(9, &idlers, |&(tracer, role)| {
            beside(bench, tracer, role, || {
                let mut load = bench.command(bench.path("server/load"));
                Ok(bench.measure(load.args(["time", syscall]), &[0])?.stdout.parse()?)
            })
        })?;
        let (empty, ours) = (nanos[1] - nanos[0], nanos[2] - nanos[0]);
        print_figure(&format!("{syscall}, with nothing attached"), nanos[0], "ns");
        print_figure("  added by empty programs", empty, "ns");
        print_figure("  added by detonate", ours, "ns");
        print_with_target("  detonate", ours / empty, "times as much", 1.25);
    }
    Ok(())
}

/// Does `measure` while `load ROLE` waits under `tracer`.
fn beside(
    bench: &Bench,
    tracer: Tracer,
    role: &str,
    measure: impl FnOnce() -> Result<f64>,
) -> Result<f64> {
    let mut idler = tracer.command(bench, &format!("server/load {role}"));
    let mut idler = idler.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn()?;
    let mut output = BufReader::new(idler.stdout.take().context("no pipe")?).lines();
    output.next().with_context(|| format!("`load {role}` did not start"))??;
    let measured = measure();
    idler.wait()?;
    measured
}
