//! Tests that printing and parsing are inverse, whatever bytes a path holds.

use bytemuck::Zeroable;
use detonate_common::record::{self, RESULT, item};
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};

use super::{Printer, Style};
use crate::clock::Timestamp;
use crate::strace::captured::{Call, Item, Items};
use crate::strace::note::Note;
use crate::strace::parse::args::{Descriptor, Quoted};
use crate::strace::parse::{self, Body};
use crate::strace::table::Syscall;

/// Bytes that are rich in what means something to the format.
fn bytes() -> impl Strategy<Value = Vec<u8>> {
    vec(prop_oneof![any::<u8>(), proptest::sample::select(&b"\"\\<>()[]{}=, \n-07"[..])], 0..40)
}

fn name() -> impl Strategy<Value = String> {
    "[^/\0]{0,6}[-<>\"\\\\\n ,()=07]{1,6}"
}

fn file(names: &[String]) -> Vec<u8> {
    let mut bytes = bytemuck::bytes_of(&record::File::zeroed()).to_vec();
    bytes.extend(names.iter().rev().flat_map(|name| name.bytes().chain([0])));
    bytes
}

fn encoded<'a>(items: impl IntoIterator<Item = (u8, u8, &'a [u8])>) -> Vec<u8> {
    let mut out = Vec::new();
    for (slot, kind, bytes) in items {
        Item { slot, kind, cut: false, bytes }.encode(&mut out);
    }
    out
}

fn only_line(printer: Printer) -> String {
    let text = String::from_utf8(printer.text.0).unwrap();
    assert_eq!(text.find('\n'), Some(text.len() - 1), "{text}");
    text.trim_end().to_owned()
}

proptest! {
    #![proptest_config(Config { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() })]

    #[test]
    fn a_printed_syscall_parses_back(
        (thread, time, duration) in (any::<u32>(), any::<u64>(), any::<u64>()),
        (path, base, opened) in (bytes(), vec(name(), 0..3), vec(name(), 1..3)),
        result in prop_oneof![-34..0i64, 0..100_000i64],
    ) {
        let files = [file(&base), file(&opened)];
        let items = [(1, item::DATA, &path[..]), (0, item::FILE, &files[0]), (RESULT, item::FILE, &files[1])];
        let (syscall, after) = (Syscall::named("openat").unwrap(), encoded(items));
        let (args, before) = ([5, 1, 0o2000001, 0, 0, 0], Items::default());
        let call = Call { syscall, args, result: Some(result), duration, before, after: Items(&after) };
        let mut printer = Printer::new(Style::EVIDENCE);
        printer.syscall(thread, Timestamp(time), &call, &|pid| pid);

        let text = only_line(printer);
        let line = parse::line(&text).unwrap();
        let Body::Syscall(parsed) = line.body else { panic!("{text}") };
        let path_of = |text| Descriptor::parse(text).unwrap().path().unwrap();
        prop_assert_eq!((line.pid, line.time, parsed.duration), (Some(thread), Timestamp(time), Some(duration)));
        prop_assert_eq!((parsed.name, parsed.arg(2)), ("openat", Some("O_WRONLY|O_CLOEXEC")));
        prop_assert_eq!(path_of(parsed.arg(0).unwrap()), format!("/{}", base.join("/")));
        prop_assert_eq!(Quoted::parse(parsed.arg(1).unwrap()).unwrap().bytes(), path);
        if result < 0 {
            prop_assert_eq!(parsed.errno(), syscalls::Errno::new(-result as i32).name());
        } else {
            prop_assert_eq!(parsed.value(), Some(result));
            prop_assert_eq!(path_of(parsed.result), format!("/{}", opened.join("/")));
        }
    }

    #[test]
    fn a_printed_note_parses_back(path in any::<String>(), end in name()) {
        let note = Note::Cwd { path: path + &end };
        let mut printer = Printer::new(Style::EVIDENCE);
        printer.note(1, Timestamp(2), &note);
        let text = only_line(printer);
        prop_assert_eq!(parse::line(&text).unwrap().body, Body::Note(note));
    }
}
