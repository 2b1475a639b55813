//! Times the first fetch of a package against a plain `npm install` or `pip install`. Neither has a cache.

use anyhow::Result;

use super::{Bench, interleaved_medians, print_figure, print_with_target};

/// Each source, and the plain command that installs the same into `plain/`.
const PACKAGES: [(&str, &str); 2] = [
    (
        "npm:@modelcontextprotocol/server-memory@2026.8.31",
        "npm install --ignore-scripts --no-audit --no-fund --prefix plain --cache plain/.cache \
         @modelcontextprotocol/server-memory@2026.8.31",
    ),
    (
        "pypi:mcp-server-time==2026.10.19",
        "python3 -m pip install --only-binary :all: --no-cache-dir --target plain mcp-server-time==2026.10.19",
    ),
];

pub fn run(bench: &Bench) -> Result<()> {
    for (source, plain) in PACKAGES {
        let install = || {
            _ = std::fs::remove_dir_all(bench.path("plain"));
            Ok(bench.measure(bench.command("env").args(plain.split(' ')), &[0])?.seconds)
        };
        let trace = || {
            let mut trace = bench.detonate(&["trace", "--sandbox", "native", source]);
            trace.env("DETONATE_CACHE_DIR", bench.path("cache"));
            anyhow::Ok(bench.measure(&mut trace, &[0])?.seconds)
        };
        // The fetch is all that the first run takes beyond the second.
        let fetch = || {
            _ = std::fs::remove_dir_all(bench.path("cache"));
            Ok(trace()? - trace()?)
        };
        let variants: [&dyn Fn() -> Result<f64>; 2] = [&install, &fetch];
        let seconds = interleaved_medians(3, &variants, |measure| measure())?;
        println!("  {source}");
        print_figure("plain install", seconds[0], "s");
        print_with_target("first fetch", seconds[1] / seconds[0], "times that", 1.3);
    }
    Ok(())
}
