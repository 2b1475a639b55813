//! Checks that a behaviour lock is stable: writes one for each of three real servers, scans the
//! same servers again, and counts the scans that differ from their lock.

use anyhow::Result;

use super::{Bench, print_figure, print_with_target};

const RUNS: usize = 10;
/// Between them they use temporary files, threads, child processes and git.
const SERVERS: [&str; 3] = [
    "npm:@modelcontextprotocol/server-filesystem@2026.8.31 -- /sandbox-data",
    "pypi:mcp-server-git==2026.10.19 -- --repository /sandbox-data/repo",
    "npm:@modelcontextprotocol/server-memory@2026.8.31 --env MEMORY_FILE_PATH=/sandbox-data/m.jsonl",
];

pub fn run(bench: &Bench) -> Result<()> {
    for server in SERVERS {
        let scan = |flag: &str| {
            let mut command = bench.detonate(&["scan", "--out", "out", flag, "approved.lock"]);
            bench.measure(command.args(server.split(' ')), &[0, 1])
        };
        scan("--write-lock")?;
        let lines = std::fs::read_to_string(bench.path("approved.lock"))?.lines().count();
        let mut different = 0;
        for _ in 0..RUNS {
            scan("--lock")?;
            // A difference that does not fail the gate still takes a line below the headline.
            let diff = bench
                .measure(&mut bench.detonate(&["diff", "approved.lock", "out"]), &[0, 1, 3])?;
            if diff.stdout.lines().count() > 1 {
                different += 1;
                print!("{}", diff.stdout);
            }
        }
        println!("  {server}");
        print_figure("  its lock", lines as f64, "lines");
        print_with_target(
            &format!("  of {RUNS} further runs, those that differ"),
            different.into(),
            "runs",
            0.0,
        );
    }
    Ok(())
}
