//! Times a scan of the filesystem server. The baseline is the same server with no sandbox and no
//! tracer, started and called once.

use std::io::{BufRead as _, BufReader, Write as _};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::Instant;

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};
use xshell::{Shell, cmd};

const RUNS: usize = 5;
/// The scan must take less than this many times the baseline.
const MAX_RATIO: f64 = 10.0;

/// Returns whether the target is met. `line` names the server, which must have been scanned into
/// `out`.
pub fn measure(shell: &Shell, binary: &Path, out: &Path, line: &str) -> Result<bool> {
    let (words, root) = (line.split(' ').collect::<Vec<_>>(), super::as_root());
    let script = cached_script(shell, &super::read_report(shell, out, line)?)?;
    let (mut bare, mut scans) = (Vec::new(), Vec::new());
    for _ in 0..RUNS {
        bare.push(start_and_call(&script, out)?);
        let (started, root, words) = (Instant::now(), &root, &words);
        let scan = cmd!(shell, "env {root...} {binary} scan --idle 0 --out {out}/timed {words...}");
        scan.quiet().ignore_stdout().ignore_stderr().run()?;
        scans.push(started.elapsed().as_secs_f64());
    }
    let [bare, scan] = [bare, scans].map(|mut times| {
        times.sort_by(f64::total_cmp);
        times[RUNS / 2]
    });
    let result = format!("{scan:.2} s / {bare:.2} s = {:.1} times", scan / bare);
    Ok(super::print_with_target(
        "Scan / bare start and one call",
        result,
        "under 10 times",
        scan / bare < MAX_RATIO,
    ))
}

/// The host's path of the script that the sandbox ran.
fn cached_script(shell: &Shell, report: &Value) -> Result<PathBuf> {
    let usual = || std::env::home_dir().unwrap_or_default().join(".cache/detonate");
    let cache = shell.var_os("DETONATE_CACHE_DIR").map_or_else(usual, PathBuf::from);
    let script =
        report["server"]["command"][1].as_str().and_then(|path| path.strip_prefix("/srv/package/"));
    let records = shell.read_dir(cache.join("packages"))?.into_iter();
    let mut records =
        records.filter_map(|file| serde_json::from_slice::<Value>(&std::fs::read(file).ok()?).ok());
    let record = records.find(|record| record["packages"] == report["server"]["packages"]);
    let path = || Some(Path::new(record.as_ref()?["tree"].as_str()?).join("package").join(script?));
    path().context("the filesystem server is not in the cache")
}

/// The seconds from starting the server, untraced and with no network, until it has answered a
/// call.
fn start_and_call(script: &Path, folder: &Path) -> Result<f64> {
    let hello = json!({"protocolVersion": "2025-06-18", "capabilities": {}, "clientInfo": {"name": "corpus", "version": "1"}});
    let read = json!({"name": "read_text_file", "arguments": {"path": folder.join("servers.txt")}});
    let started = Instant::now();
    let mut server = Command::new("unshare");
    server.args(["--net", "--map-root-user", "node"]).args([script, folder]);
    let mut server =
        server.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::null()).spawn()?;
    let mut stdin = server.stdin.take().context("no stdin")?;
    let mut stdout = BufReader::new(server.stdout.take().context("no stdout")?);
    for message in [
        json!({"jsonrpc": "2.0", "id": 1, "method": "initialize", "params": hello}),
        json!({"jsonrpc": "2.0", "method": "notifications/initialized"}),
        json!({"jsonrpc": "2.0", "id": 2, "method": "tools/call", "params": read}),
    ] {
        writeln!(stdin, "{message}")?;
        if message.get("id").is_some() {
            let mut answer = String::new();
            stdout.read_line(&mut answer)?;
            ensure!(
                answer.contains(r#""result""#) && !answer.contains("isError"),
                "the bare server answered {answer:?}"
            );
        }
    }
    let seconds = started.elapsed().as_secs_f64();
    drop(stdin);
    server.wait()?;
    Ok(seconds)
}
