//! Tests that no bytes from the ring can forge or break a line of the trace.

use bytemuck::Zeroable;
use detonate_common::record::{Header, kind};
use detonate_evidence::strace::captured::Item;
use detonate_evidence::strace::parse;
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};

/// Bytes that are rich in what means something to the format.
fn bytes() -> impl Strategy<Value = Vec<u8>> {
    vec(prop_oneof![any::<u8>(), proptest::sample::select(&b"\"\\<>()[]{}=, \n-07"[..])], 0..40)
}

/// A record with a plausible header, and items of any kind and content.
fn any_record() -> impl Strategy<Value = Vec<u8>> {
    let argument = prop_oneof![0..4u64, 0..0x10000u64, any::<u64>()];
    let result = prop_oneof![-600..600i64, any::<i64>()];
    let kind = prop_oneof![4 => Just(kind::SYSCALL), 1 => 0..10u8];
    let items = vec((0..9u8, 0..9u8, prop_oneof![bytes(), vec(0..3u8, 0..100)]), 0..8);
    (kind, 0..32u8, 0..470u32, proptest::array::uniform6(argument), result, items).prop_map(
        |(kind, flags, number, args, result, items)| {
            let header =
                Header { kind, flags, number, args, result, tid: 7, pid: 7, ..Header::zeroed() };
            let mut record = bytemuck::bytes_of(&header).to_vec();
            for (slot, kind, bytes) in items {
                Item { slot, kind, cut: false, bytes: &bytes }.encode(&mut record);
            }
            record
        },
    )
}

proptest! {
    #![proptest_config(Config { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() })]

    #[test]
    fn any_records_give_printable_lines_that_parse(records in vec(any_record(), 40)) {
        let start = Header { kind: kind::EXEC, ..Header::zeroed() };
        let all = [bytemuck::bytes_of(&start)].into_iter().chain(records.iter().map(Vec::as_slice));
        let text = String::from_utf8(super::transcribe(all)).unwrap();
        for line in text.lines() {
            prop_assert!(line.bytes().all(|byte| matches!(byte, b' '..=b'~')), "{}", line);
            prop_assert!(parse::line(line).is_some(), "{}", line);
        }
    }
}
