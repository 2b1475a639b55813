//! Measures the time and memory of `detonate report` on generated evidence of a million events.

use std::fs::File;
use std::io::{BufWriter, Write};
use std::path::Path;

use anyhow::{Result, ensure};
use serde_json::{Value, json};

use super::{Bench, interleaved_medians, print_figure, print_with_target};

const EVENTS: u64 = 1_000_000;

/// How the events are divided into calls, and how they are stored.
#[derive(Clone, Copy)]
struct Workload {
    name: &'static str,
    events_per_call: u64,
    /// Whether it is a log of strace's, with split lines and no `messages.jsonl`.
    is_import: bool,
}

const WORKLOADS: [Workload; 4] = [
    Workload { name: "1,000 calls", events_per_call: 1000, is_import: false },
    Workload { name: "20,000 calls", events_per_call: 50, is_import: false },
    Workload { name: "one call", events_per_call: u64::MAX, is_import: false },
    Workload { name: "imported", events_per_call: 1000, is_import: true },
];

pub fn run(bench: &Bench) -> Result<()> {
    for workload in WORKLOADS {
        let [now, before] = measure(bench, workload, EVENTS, [&bench.binary, bench.baseline()?])?;
        print_figure(workload.name, now.0, &format!("s, {:.0} MB", now.1));
        print_with_target("  time", now.0 / before.0, "x first release", 0.6);
        print_with_target("  memory", now.1 / before.1, "x first release", 1.0);
        if workload.name == WORKLOADS[0].name {
            let [longer] = measure(bench, workload, 4 * EVENTS, [&bench.binary])?;
            print_with_target("  with 4 times the events: time", longer.0 / now.0, "x", 4.0);
            print_figure("  with 4 times the events: memory", longer.1 / now.1, "x");
        }
    }
    Ok(())
}

/// For each of `binaries`, the median seconds of three runs, and the highest memory.
fn measure<const N: usize>(
    bench: &Bench,
    workload: Workload,
    events: u64,
    binaries: [&Path; N],
) -> Result<[(f64, f64); N]> {
    _ = std::fs::remove_dir_all(bench.path("run"));
    generate(bench, workload, events)?;
    let mut megabytes = [0f64; N];
    let seconds = interleaved_medians(3, &Vec::from_iter(0..N), |&index| {
        let mut report = bench.command(binaries[index]);
        let run = bench.measure(report.args(["report", "run", "--fail-on", "high"]), &[1])?;
        // The last event opens a canary, so only a report that read them all has this finding.
        ensure!(
            run.stdout.contains("canary-access") && !run.stdout.contains("Gaps"),
            "{}",
            run.stdout
        );
        megabytes[index] = megabytes[index].max(run.peak_megabytes);
        Ok(run.seconds)
    })?;
    Ok(std::array::from_fn(|index| (seconds[index], megabytes[index])))
}

/// Writes a trace and its messages, on a made-up clock.
struct EvidenceWriter {
    trace: BufWriter<File>,
    messages: Option<BufWriter<File>>,
    nanoseconds: u64,
}

impl EvidenceWriter {
    fn now(&mut self) -> String {
        self.nanoseconds += 10_000;
        format!("{}.{:09}", self.nanoseconds / 1_000_000_000, self.nanoseconds % 1_000_000_000)
    }

    fn line(&mut self, text: &str) -> Result<()> {
        let time = self.now();
        Ok(writeln!(self.trace, "4711  {time} {text}")?)
    }

    fn note(&mut self, text: &str) -> Result<()> {
        if self.messages.is_some() {
            self.line(&format!("--- detonate: {text} ---"))
        } else {
            Ok(())
        }
    }

    fn message(&mut self, from: &str, message: Value) -> Result<()> {
        let (time, text) = (self.now(), message.to_string());
        if let Some(messages) = &mut self.messages {
            writeln!(
                messages,
                "{}",
                json!({ "time": time, "from": from, "scope": 1, "text": text })
            )?;
        }
        let (syscall, line) = (if from == "client" { "read(0" } else { "write(1" }, text + "\n");
        self.line(&format!("{syscall}<pipe:[7]>, {line:?}, 65536) = {} <0.000002000>", line.len()))
    }

    /// Half of the events are on files that no other event names.
    fn event(&mut self, number: u64) -> Result<()> {
        let open = |path: &str, flags| {
            (format!("openat(AT_FDCWD, {path:?}, {flags}"), format!("21<{path}>"))
        };
        let file = format!("/sandbox-data/project/src/folder-{}/file-{number}.txt", number / 100);
        let (start, result) = match number % 6 {
            0 | 1 => open(&file, "O_RDONLY|O_CLOEXEC"),
            2 => open(&file, "O_WRONLY|O_CREAT|O_TRUNC|O_CLOEXEC, 0666"),
            3 => open(&format!("/srv/server/node_modules/a/lib/{number}.js"), "O_RDONLY|O_CLOEXEC"),
            4 => (r#"access("/etc/ld.so.preload", R_OK"#.into(), "-1 ENOENT (No such file or directory)".into()),
            _ => (
                r#"statx(21</sandbox-data/a>, "", AT_EMPTY_PATH, STATX_ALL, {stx_mode=S_IFREG|0644, stx_size=33, ...}"#.into(),
                "0".into(),
            ),
        };
        if self.messages.is_none() && number.is_multiple_of(12) {
            self.line(&format!("{start} <unfinished ...>"))?;
            return self.line(&format!("<... openat resumed>) = {result} <0.000004000>"));
        }
        self.line(&format!("{start}) = {result} <0.000004000>"))
    }
}

fn generate(bench: &Bench, workload: Workload, events: u64) -> Result<()> {
    let create = |name: &str| anyhow::Ok(BufWriter::new(File::create(bench.write(name, "")?)?));
    let messages = (!workload.is_import).then(|| create("run/messages.jsonl")).transpose()?;
    let mut out = EvidenceWriter {
        trace: create("run/mcp.strace")?,
        messages,
        nanoseconds: 1_800_000_000_000_000_000,
    };
    out.note("start scope=1")?;
    out.line(r#"execve("/usr/bin/node", ["node", "server.js"], 0x1 /* 6 vars */) = 0"#)?;
    out.message("client", json!({ "id": "list", "method": "tools/list" }))?;
    out.message("server", json!({ "id": "list", "result": { "tools": [{ "name": "work" }] } }))?;
    let per_call = workload.events_per_call.min(events);
    for id in 0..events / per_call {
        let params = json!({ "name": "work", "arguments": { "task": format!("number {id}") } });
        out.message(
            "client",
            json!({ "jsonrpc": "2.0", "id": id, "method": "tools/call", "params": params }),
        )?;
        out.note(&format!("phase name=\"execution\" request={id}"))?;
        (id * per_call..(id + 1) * per_call - 2).try_for_each(|number| out.event(number))?;
        let result = json!({ "content": [{ "type": "text", "text": "done" }] });
        out.message("server", json!({ "jsonrpc": "2.0", "id": id, "result": result }))?;
        out.note(&format!("phase name=\"idle\" finished={id}"))?;
    }
    out.line(r#"openat(AT_FDCWD, "/host-secrets/api-key", O_RDONLY) = 3</host-secrets/api-key>"#)?;
    out.line("+++ exited with 0 +++")?;
    out.note(&format!("end events={events} lost=0"))?;
    if !workload.is_import {
        let canary = json!({ "name": "/host-secrets/api-key", "kind": "file", "value": "kM3vQ8xZp2LrT9wYb4Nc7HdF" });
        let run = json!({
            "format": "detonate-run/1", "id": "bench", "version": "", "command": "proxy", "started": "1.0",
            "server": { "name": "bench" }, "sandbox": {}, "canaries": [canary],
            "limits": { "message_bytes": 1 << 26, "json_depth": 128, "pages": 100, "evidence_bytes": 1u64 << 31 },
            "ending": { "time": out.now(), "reason": "finished", "gaps": [], "files": {} },
        });
        bench.write("run/run.json", run.to_string())?;
    }
    Ok(())
}
