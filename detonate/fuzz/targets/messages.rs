//! Whatever a client and a server say, the run is analysed, and its report can be written and locked.

#![no_main]

use std::io::sink;
use std::sync::LazyLock;

use detonate::clock::Timestamp;
use detonate::evidence::{FORMAT, MESSAGES, Message, Party, RUN, Run};
use detonate::gate::lock::Lock;
use detonate::report;
use serde_json::to_string;
use tempfile::TempDir;

static FOLDER: LazyLock<TempDir> = LazyLock::new(|| {
    let folder = TempDir::new().unwrap();
    let run = Run { format: FORMAT.into(), command: "proxy".into(), ..Run::default() };
    std::fs::write(folder.path().join(RUN), to_string(&run).unwrap()).unwrap();
    folder
});

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    // A line of the client's begins with `>`.
    let record = |(time, line): (u64, &[u8])| {
        let (from, line) =
            line.strip_prefix(b">").map_or((Party::Server, line), |it| (Party::Client, it));
        to_string(&Message::new(Timestamp(time), from, Some(1), false, line)).unwrap() + "\n"
    };
    let log: String = (1..).zip(bytes.split(|&byte| byte == b'\n')).map(record).collect();
    std::fs::write(FOLDER.path().join(MESSAGES), log).unwrap();
    let report = detonate::analysis::analyze(FOLDER.path()).unwrap();
    for write in [report::json::write, report::markdown::write, report::html::write] {
        write(&report, &mut sink()).unwrap();
    }
    Lock::of(&report, FOLDER.path()).to_string();
});
