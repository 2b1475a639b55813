//! Measures how long Chromium takes to open a `report.html` with 100,000 events, and one with 100.

use std::fmt::Write as _;

use anyhow::{Result, ensure};

use super::{Bench, interleaved_medians, print_figure, print_with_target};
use crate::host;

const CALLS: usize = 100;

pub fn run(bench: &Bench) -> Result<()> {
    host::apt_install(&["chromium"])?;
    let sizes = [CALLS, 100_000];
    for events in sizes {
        let log = format!("{events}/server.strace");
        bench.write(&log, strace_log(events)?)?;
        bench.measure(&mut bench.detonate(&["report", &log]), &[0])?;
    }
    let open = |events: &usize, output: &str| {
        let mut browser = bench.command("unshare");
        browser.args(["--net", "chromium", "--headless", "--no-sandbox", "--disable-gpu"]);
        browser.arg(format!("--user-data-dir={}", bench.path("profile").display()));
        browser.arg(output).arg(bench.path(&format!("{events}/report.html")));
        bench.measure(&mut browser, &[0])
    };
    // Not timed: this copies all of the page's data out of the browser.
    let page = open(&sizes[1], "--dump-dom")?;
    ensure!(page.stdout.contains("id=\"row-0\""), "the page drew no timeline");
    let seconds =
        interleaved_medians(3, &sizes, |events| Ok(open(events, "--screenshot")?.seconds))?;
    let megabytes = bench.path("100000/report.html").metadata()?.len() as f64 / 1e6;
    print_figure("size with 100,000 events", megabytes, "MB");
    print_figure("start Chromium and draw 100 events", seconds[0], "s");
    print_figure("start Chromium and draw 100,000 events", seconds[1], "s");
    print_with_target("the large page over the small one", seconds[1] / seconds[0], "times", 3.0);
    Ok(())
}

/// A log of strace in which no two events are alike, so that none is folded into another.
fn strace_log(events: usize) -> Result<String> {
    let (mut log, mut time) = (String::new(), 0);
    let mut line = |syscall: String| {
        time += 1;
        writeln!(log, "7 1798178000.{time:06} {syscall}")
    };
    let message = |syscall: &str, json: String| {
        format!("{syscall}, {:?}, {1}) = {1}", format!("{json}\n"), json.len() + 1)
    };
    for id in 0..CALLS {
        let head = format!(r#""jsonrpc":"2.0","id":{id}"#);
        let request = format!(r#"{{{head},"method":"tools/call","params":{{"name":"read"}}}}"#);
        line(message("read(0", request))?;
        for file in 0..events / CALLS {
            line(format!(r#"openat(AT_FDCWD, "/sandbox-data/{id}/{file}.txt", O_RDONLY) = 3"#))?;
        }
        line(message("write(1", format!(r#"{{{head},"result":{{"content":[]}}}}"#)))?;
    }
    Ok(log)
}
