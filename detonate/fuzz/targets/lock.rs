//! Any text is either refused as a lock or read, and a lock that is written reads back the same.

#![no_main]

use std::path::Path;

use detonate::gate::diff::Diff;
use detonate::gate::lock::Lock;
use detonate::textfile::TextFile;

fn parse(bytes: &[u8]) -> Option<Lock> {
    Lock::parse(&TextFile::decode(Path::new("a.lock"), bytes).ok()?).ok()
}

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let Some(lock) = parse(bytes).filter(|lock| lock.format.starts_with("detonate-lock/")) else {
        return;
    };
    let again = parse(lock.to_string().as_bytes()).unwrap();
    assert_eq!(Diff::between(&lock, &again).to_review(), 0);
    Diff::between(&Lock::default(), &lock).markdown();
});
