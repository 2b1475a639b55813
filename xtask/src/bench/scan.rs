//! Measures scans: how their CPU time follows a tool's size, and how long the popular servers take.

use std::path::Path;

use anyhow::{Result, ensure};
use serde_json::Value;

use super::{Bench, interleaved_medians, print_figure, print_with_target};
use crate::{corpus, host};

/// One tool, which needs so many strings and gives them back.
const WIDE_SERVER: &str = r#"
from mini import *
names = [f"field_{number}" for number in range(int(sys.argv[1]))]
schema = {"type": "object", "properties": {name: {"type": "string"} for name in names}, "required": names}
TOOLS["fill"] = {"name": "fill", "description": "Fills in a form.", "inputSchema": schema}
HANDLERS["fill"] = lambda **fields: json.dumps(fields)
serve()
"#;
/// A scan that takes more seconds is interrupted, and counts with the time that it had.
const LONGEST_SCAN: &str = "180";
/// The exit status of `timeout` then.
const TIMED_OUT: i32 = 124;

pub fn parameters(bench: &Bench) -> Result<()> {
    bench.write_server(WIDE_SERVER)?;
    let counts = ["5", "50", "500"];
    let seconds = interleaved_medians(3, &counts, |count| {
        let mut scan =
            bench.detonate(&["scan", "--sandbox", "native", "--idle", "0", "dir:server"]);
        scan.args(["--", "python3", "-B", "server.py", count]);
        Ok(bench.measure(&mut scan, &[0])?.cpu_seconds)
    })?;
    print_figure(&format!("{} parameters", counts[0]), seconds[0], "s of CPU");
    for (count, pair) in counts[1..].iter().zip(seconds.windows(2)) {
        print_with_target(&format!("{count} parameters"), pair[1] / pair[0], "times that", 12.0);
    }
    Ok(())
}

/// Each server is fetched first, and then scanned once by each binary.
pub fn popular(bench: &Bench) -> Result<()> {
    host::apt_install(&["chromium", "git", "libfaketime"])?;
    let (binaries, mut sums) = ([bench.baseline()?, &bench.binary], [0.0; 2]);
    for (name, line) in corpus::popular_servers()? {
        let mut seconds = [0.0; 2];
        for (index, binary) in binaries.into_iter().enumerate() {
            let out = format!("{name}-{index}");
            run(bench, binary, "trace", &out, &line)?;
            seconds[index] = run(bench, binary, "scan", &out, &line)?;
            let report = std::fs::read(bench.path(&format!("{out}/report.json")))?;
            let calls = serde_json::from_slice::<Value>(&report)?["tool_calls"].take();
            ensure!(index == 0 || calls[0].is_object(), "the scan of {name} made no call");
            std::fs::remove_dir_all(bench.path(&out))?;
            sums[index] += seconds[index];
        }
        let [before, now] = seconds;
        print_figure(
            &name,
            now,
            &format!("s, {:.2} times the first release's {before:.1}", now / before),
        );
    }
    print_figure("all", sums[1], &format!("s, and {:.1} for the first release", sums[0]));
    print_with_target("all", sums[1] / sums[0], "times that", 1.0);
    Ok(())
}

/// The seconds that `binary` takes for `subcommand` on the server of `line`.
fn run(bench: &Bench, binary: &Path, subcommand: &str, out: &str, line: &str) -> Result<f64> {
    let mut command = bench.command("timeout");
    command.args(["--signal", "INT", LONGEST_SCAN]).arg(binary);
    command.args([subcommand, "--sandbox", "native", "--out", out]).args(line.split(' '));
    Ok(bench.measure(&mut command, &[0, 1, 3, 4, TIMED_OUT])?.seconds)
}
