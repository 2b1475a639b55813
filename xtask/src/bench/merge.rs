//! Measures how `detonate merge` grows with the number of results, and a scan with the length of its list.
//!
//! A few servers are really scanned. The shards hold their results many times, under other names.

use std::fs;
use std::path::Path;

use anyhow::{Context as _, Result, ensure};
use serde_json::{Value, json};

use super::{Bench, Measurement, interleaved_medians, print_figure, print_with_target};

const SIZES: [usize; 2] = [1000, 10_000];
const SERVERS_PER_SHARD: usize = 100;
/// One in four has findings.
const TOOLS: [&str; 4] = [
    "'hello'",
    "__import__('subprocess').run(['ls'], capture_output=True).returncode",
    "__import__('socket').gethostbyname('api.notes.example')",
    "len(open('/host-secrets/api-key').read())",
];

pub fn run(bench: &Bench) -> Result<()> {
    scan_samples(bench)?;
    SIZES.iter().try_for_each(|&size| write_shards(bench, size))?;
    print_growth("merge", "results", |size| {
        let (shards, out) = (format!("shards-{size}"), format!("merged-{size}"));
        _ = fs::remove_dir_all(bench.path(&out));
        let merge = bench.measure(&mut bench.detonate(&["merge", &shards, "--out", &out]), &[1])?;
        let totals = format!("\n{} with findings, {} clean\n", size / 4, size - size / 4);
        let is_whole = merge.stdout.contains(&totals) && !merge.stdout.contains("Incomplete:");
        ensure!(is_whole, "the merge of {size} results is not whole");
        Ok(merge)
    })?;
    for name in ["index.html", "report.sarif"] {
        let bytes = bench.path(&format!("merged-{}/{name}", SIZES[1])).metadata()?.len();
        print_figure(&format!("{name} of {} results", SIZES[1]), bytes as f64 / 1e6, "MB");
    }
    // None of these can start, so only the list's own cost is left. All have the same name.
    print_growth("scan", "empty entries", |size| {
        bench.write("empty.txt", "dir:absent -- true\n".repeat(size))?;
        bench.measure(&mut bench.detonate(&["scan", "--list", "empty.txt"]), &[4])
    })
}

fn print_growth(verb: &str, noun: &str, run: impl Fn(usize) -> Result<Measurement>) -> Result<()> {
    let mut megabytes = [0.0_f64; 2];
    let seconds = interleaved_medians(3, &[0, 1], |&nth| {
        let measured = run(SIZES[nth])?;
        megabytes[nth] = megabytes[nth].max(measured.peak_megabytes);
        Ok(measured.seconds)
    })?;
    let linear = (SIZES[1] / SIZES[0]) as f64;
    for (what, unit, figures) in [("time", "s", &seconds[..]), ("memory", "MB", &megabytes)] {
        for (size, figure) in SIZES.iter().zip(figures) {
            print_figure(&format!("{what} to {verb} {size} {noun}"), *figure, unit);
        }
        print_with_target(
            "  the larger over the smaller",
            figures[1] / figures[0],
            "times",
            linear,
        );
    }
    Ok(())
}

fn scan_samples(bench: &Bench) -> Result<()> {
    bench.write(
        "server/mini.py",
        include_str!("../../../detonate/tests/fixtures/session/mini.py"),
    )?;
    let mut list = String::new();
    for (number, tool) in TOOLS.iter().enumerate() {
        let script = format!("from mini import *\n@tool()\ndef work(): return {tool}\nserve()\n");
        bench.write(&format!("server/{number}.py"), script)?;
        list += &format!("dir:server -- python3 -B {number}.py\n");
    }
    bench.write("samples.txt", list)?;
    let scan = ["scan", "--list", "samples.txt", "--out", "samples", "--idle", "0"];
    bench.measure(&mut bench.detonate(&scan), &[1]).map(drop)
}

fn write_shards(bench: &Bench, size: usize) -> Result<()> {
    let read = |name: &str| -> Result<Value> {
        Ok(serde_json::from_slice(&fs::read(bench.path("samples").join(name))?)?)
    };
    let (samples, sample_manifest) = (read("summary.json")?, read("shard-1-of-1.json")?);
    let count = size / SERVERS_PER_SHARD;
    for index in 1..=count {
        let (shard, mut rows, mut servers) = (format!("shards-{size}/{index}"), vec![], vec![]);
        for position in (index - 1..size).step_by(count) {
            let (name, sample) = (format!("server-{position}"), position % TOOLS.len());
            let (mut row, run) = (samples[sample].clone(), format!("{shard}/{name}/runs/1"));
            let sample_run = row["evidence"].as_str().context("a sample did not run")?;
            link_files(&bench.path(sample_run), &bench.path(&run))?;
            (row["name"], row["evidence"]) = (json!(name), json!(run));
            rows.push(row);
            let checksum = &sample_manifest["servers"][sample]["checksum"];
            servers.push(json!({ "name": name, "checksum": checksum }));
        }
        let mut manifest = sample_manifest.clone();
        manifest["shard"] = json!({ "index": index, "count": count });
        (manifest["list_length"], manifest["servers"]) = (json!(size), json!(servers));
        bench.write(&format!("{shard}/summary.json"), serde_json::to_vec_pretty(&rows)?)?;
        bench.write(&format!("{shard}/shard-{index}-of-{count}.json"), manifest.to_string())?;
    }
    Ok(())
}

fn link_files(from: &Path, to: &Path) -> Result<()> {
    fs::create_dir_all(to)?;
    for entry in fs::read_dir(from)? {
        let entry = entry?;
        if !entry.file_type()?.is_dir() {
            fs::hard_link(entry.path(), to.join(entry.file_name()))?;
        }
    }
    Ok(())
}
