//! Reads a long trace on a thread of its own, and takes each syscall's line apart there. Only the judging
//! must go line by line, and it is the larger half of the work.

use std::borrow::Cow;
use std::ops::Range;
use std::sync::mpsc::{SyncSender, sync_channel};

use detonate_evidence::clock::Timestamp;
use detonate_evidence::error::Result;
use detonate_evidence::secrets::Masker;
use detonate_evidence::strace::parse::{self, Body, Syscall, args};

use super::secrets::without_secrets;
use super::table::{self, Layout};
use crate::ingest::Tail;

/// How much text is handed over at a time, and how many such batches may wait.
const BATCH_BYTES: usize = 64 << 10;
const WAITING_BATCHES: usize = 4;

/// Where the parts of a syscall are in its line.
#[derive(Clone, Debug)]
pub(super) struct Parts {
    pub pid: Option<u32>,
    pub time: Timestamp,
    pub layout: Layout,
    /// The name, the arguments and the result.
    call: [Range<u32>; 3],
    each_arg: [Range<u32>; 6],
}

impl Parts {
    /// `call` is a part of `text`.
    pub fn of(text: &str, pid: Option<u32>, time: Timestamp, call: Syscall<'_>) -> Self {
        let range = |part: &str| {
            let start = (part.as_ptr().addr() - text.as_ptr().addr()) as u32;
            start..start + part.len() as u32
        };
        let (layout, mut each_arg) = (table::layout(call.name), <[Range<u32>; 6]>::default());
        if !matches!(layout, Layout::Other) {
            each_arg
                .iter_mut()
                .zip(args::split(call.args))
                .for_each(|(slot, arg)| *slot = range(arg));
        }
        Self { pid, time, layout, call: [call.name, call.args, call.result].map(range), each_arg }
    }

    /// The syscall in `text`, and each of its arguments.
    pub fn read<'a>(&self, text: &'a str) -> (Syscall<'a>, [&'a str; 6]) {
        let part = |range: &Range<u32>| &text[range.start as usize..range.end as usize];
        let [name, args, result] = self.call.each_ref().map(part);
        (Syscall { name, args, result, duration: None }, self.each_arg.each_ref().map(part))
    }
}

#[derive(Default)]
struct Batch {
    text: String,
    /// The number of each line, where it ends in `text`, and its parts.
    lines: Vec<(u64, usize, Option<Parts>)>,
}

/// Gives `take` each whole line that `tail` has left, with its number. A whole syscall that holds no secret
/// comes with its parts.
pub(super) fn each_line(
    tail: &mut Tail,
    masker: &Masker,
    mut take: impl FnMut(u64, &str, Option<&Parts>),
) -> Result<()> {
    let (sender, batches) = sync_channel(WAITING_BATCHES);
    std::thread::scope(|threads| {
        let reading = threads.spawn(move || read(tail, masker, &sender));
        for Batch { text, lines } in batches {
            let mut start = 0;
            for (number, end, parts) in &lines {
                take(*number, &text[start..*end], parts.as_ref());
                start = *end;
            }
        }
        reading.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
    })
}

fn read(tail: &mut Tail, masker: &Masker, batches: &SyncSender<Batch>) -> Result<()> {
    let mut batch = Batch::default();
    while let Some(line) = tail.next()? {
        let parts = match (without_secrets(&line.text, masker), parse::line(&line.text)) {
            (Cow::Borrowed(text), Some(parse::Line { pid, time, body: Body::Syscall(call) })) => {
                Some(Parts::of(text, pid, time, call))
            }
            _ => None,
        };
        batch.text.push_str(&line.text);
        batch.lines.push((line.number, batch.text.len(), parts));
        if batch.text.len() >= BATCH_BYTES {
            let (text, lines) =
                (String::with_capacity(2 * BATCH_BYTES), Vec::with_capacity(batch.lines.len()));
            _ = batches.send(std::mem::replace(&mut batch, Batch { text, lines }));
        }
    }
    _ = batches.send(batch);
    Ok(())
}
