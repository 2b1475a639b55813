//! Decodes a record into the [`Call`] that the printer takes. A successful exec has no syscall
//! record, since the old image is gone, so its arguments are rebuilt from the kernel's copies.

use detonate_common::record::{CWD, Header, RESULT, exec, flag, item};

use super::assemble::PendingRecord;
use detonate_evidence::strace::captured::{Call, Item, Items};
use detonate_evidence::strace::table::{Syscall, class};

/// The syscall in a syscall or fork record.
pub(super) fn syscall<'a>(
    header: &Header,
    after: Items<'a>,
    entry: Option<&'a PendingRecord>,
) -> Call<'a> {
    Call {
        syscall: Syscall::numbered(header.number, header.flags & flag::COMPAT != 0),
        args: header.args,
        result: (header.flags & flag::NO_RETURN == 0).then_some(header.result),
        duration: header.time.saturating_sub(header.entered),
        before: Items(entry.map_or(&[], |entry| &entry.items)),
        after,
    }
}

/// The syscall behind an exec record. Its items are written to `rebuilt`.
pub(super) fn exec<'a>(
    header: &Header,
    items: Items,
    entry: Option<&'a PendingRecord>,
    rebuilt: &'a mut Vec<u8>,
) -> Call<'a> {
    let mut call = match entry {
        Some(entry) => syscall(&entry.header, Items::default(), Some(entry)),
        None => {
            let execve = Syscall::named("execve").expect("every ABI has execve");
            Call { syscall: execve, args: [0; 6], ..syscall(header, Items::default(), None) }
        }
    };
    // `execveat` has a directory first, which the kernel's copy of the path repeats.
    let path_slot = u8::from(call.syscall.is(class::DESC));
    let path = items.of(exec::PATH.into()).next();
    let directory = format!("/dev/fd/{}", call.args[0] as i32);
    let asked = path.map(|path| match path.bytes.strip_prefix(directory.as_bytes()) {
        Some(bytes @ [] | [b'/', bytes @ ..]) if path_slot == 1 => Item { bytes, ..path },
        _ => path,
    });
    for item in
        asked.map(|item| Item { slot: path_slot, ..item }).into_iter().chain(items.of(CWD.into()))
    {
        item.encode(rebuilt);
    }
    let argument = |bytes, cut| Item { slot: path_slot + 1, kind: item::DATA, cut, bytes };
    if let Some(image) = items.of(exec::ARGV.into()).next() {
        let mut strings = image.bytes.split_inclusive(|&byte| byte == 0).map(|string| {
            string
                .strip_suffix(b"\0")
                .map_or(argument(string, true), |whole| argument(whole, false))
        });
        // For a script, the kernel put the interpreter and the script's path in place of the first.
        let is_script = |string: &Item| path.is_some_and(|path| path.bytes == string.bytes);
        if header.args[2] != 0 && strings.clone().skip(1).any(|string| is_script(&string)) {
            let script = strings.by_ref().skip(1).find(is_script);
            let first =
                call.before.of(usize::from(path_slot) + 1).find(|first| first.kind == item::DATA);
            first.or(script).into_iter().for_each(|first| first.encode(rebuilt));
        }
        strings.for_each(|string| string.encode(rebuilt));
        if !image.cut {
            Item { kind: item::END, ..argument(&[], false) }.encode(rebuilt);
        }
    }
    let variables = header.args[1].to_ne_bytes();
    Item { slot: path_slot + 2, kind: item::NUMBER, cut: false, bytes: &variables }.encode(rebuilt);
    items.of(RESULT.into()).for_each(|image| image.encode(rebuilt));
    call.duration = header.time.saturating_sub(header.entered);
    Call { result: Some(0), after: Items(rebuilt), ..call }
}
