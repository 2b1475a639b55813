//! The thread that reads the ring. It works in *batches*: it takes the waiting requests, reads the
//! records up to where the ring ended at that moment, and then answers the requests. A *stream* is
//! one sandbox's share of the records, with its notes merged in by time.
//!
//! Any thread can do a batch, one at a time.

use std::collections::VecDeque;
use std::mem;
use std::sync::PoisonError;
use std::sync::atomic::Ordering;
use std::time::Duration;

use detonate_common::record::Header;
use rustc_hash::FxHashMap;

use super::Summary;
use super::assemble::Assembler;
use super::event::Sink;
use super::loss::skipped_runs;
use super::recorder::{Inbox, RecorderState, Request};
use detonate_evidence::SandboxId;
use detonate_evidence::clock::{Clock, Timestamp};
use detonate_evidence::strace::captured::{Items, split};
use detonate_evidence::strace::note::Note;

/// How long records gather before they are read. Waking for each would cost the traced process
/// many times what the record does.
const BATCH_TIME: Duration = Duration::from_millis(10);
/// A batch is read early at this fill, as a divisor of the ring's size.
const BATCH_SHARE: u64 = 32;
/// Bounds the delay if a wake-up is missed.
const LONGEST_SLEEP: Duration = Duration::from_millis(500);

struct Stream {
    assembler: Assembler,
    sink: Box<dyn Sink>,
    notes: VecDeque<(Timestamp, Note)>,
    lost: u64,
    paused: Duration,
}

impl Stream {
    fn record(&mut self, header: &Header, items: Items, clock: Clock) {
        // The ring is in order of return. Whatever returned before a note's time precedes the first
        // record that began after it.
        let began = clock.at(header.entered);
        while self.notes.front().is_some_and(|(time, _)| *time < began) {
            self.write_note();
        }
        self.assembler.push(header, items, clock, &mut *self.sink);
    }

    fn write_note(&mut self) {
        let Some((time, note)) = self.notes.pop_front() else { return };
        match note {
            Note::Lost { count } => self.lost += count,
            Note::Paused { nanoseconds } => self.paused += Duration::from_nanos(nanoseconds),
            _ => {}
        }
        self.sink.note(time, &note);
    }

    fn end_batch(&mut self, now: Timestamp, paused: Duration) {
        if !paused.is_zero() {
            self.notes.push_back((now, Note::Paused { nanoseconds: paused.as_nanos() as u64 }));
        }
        while !self.notes.is_empty() {
            self.write_note();
        }
        self.sink.flush();
    }

    fn close(mut self, now: Timestamp) -> Summary {
        let summary = Summary { lost: self.lost, paused: self.paused, ..self.assembler.finish() };
        self.sink.note(now, &Note::End { events: summary.events, lost: summary.lost });
        self.sink.flush();
        summary
    }
}

/// What only the thread that does a batch may touch. That includes the ring.
#[derive(Default)]
pub(super) struct Reader {
    streams: FxHashMap<SandboxId, Stream>,
    /// Whether a batch has had any work since the reader's thread last looked.
    is_busy: bool,
    is_stopped: bool,
}

pub(super) fn run(state: &RecorderState) {
    loop {
        let mut reader = state.reader.lock().unwrap_or_else(PoisonError::into_inner);
        reader.batch(state, Some(skipped_runs(&state.statistics)));
        if reader.is_stopped {
            return reader.streams.clear();
        }
        let is_busy = mem::take(&mut reader.is_busy);
        drop(reader);
        sleep(state, is_busy);
    }
}

impl Reader {
    /// `skipped` is the programs' skipped runs, if they have been counted anew.
    pub(super) fn batch(&mut self, state: &RecorderState, skipped: Option<u64>) {
        let Self { streams, is_busy, is_stopped } = self;
        let (requests, end) = take_requests(state, skipped);
        *is_busy |= !requests.is_empty() || state.ring.fill() != 0;
        let later = apply_early(streams, requests);
        drain(state, end, streams);
        let now = state.clock.now();
        for (&sandbox, stream) in &mut *streams {
            let closing = later
                .iter()
                .any(|request| matches!(request, Request::Close(n, _) if *n == sandbox));
            stream.end_batch(now, state.backpressure.take_paused(sandbox, closing));
        }
        for request in later {
            match request {
                Request::Flush(done) => _ = done.send(()),
                Request::Close(sandbox, done) => {
                    state.inbox().monitors.remove(&sandbox);
                    _ = done.send(
                        streams
                            .remove(&sandbox)
                            .map(|stream| stream.close(now))
                            .unwrap_or_default(),
                    );
                }
                _ => *is_stopped = true,
            }
        }
    }
}

/// The requests so far, and the ring's end at that moment.
fn take_requests(state: &RecorderState, counted: Option<u64>) -> (Vec<Request>, u64) {
    let Inbox { requests, monitors, idle, skipped } = &mut *state.inbox();
    // Only the reader's own thread counts, and it is awake.
    (*idle, *skipped) = counted.map_or((*idle, *skipped), |counted| (false, counted));
    let now = state.clock.now();
    for (&sandbox, monitor) in monitors {
        monitor
            .poll(&state.shared, *skipped, |note| requests.push(Request::Note(sandbox, now, note)));
    }
    (mem::take(requests), state.ring.end())
}

/// Carries out the requests that must precede the records, and gives the rest.
fn apply_early(streams: &mut FxHashMap<SandboxId, Stream>, requests: Vec<Request>) -> Vec<Request> {
    let mut later = Vec::new();
    for request in requests {
        match request {
            Request::Open(sandbox, sink) => {
                let (assembler, notes) = (Assembler::default(), VecDeque::new());
                streams.insert(
                    sandbox,
                    Stream { assembler, sink, notes, lost: 0, paused: Duration::ZERO },
                );
            }
            Request::Note(sandbox, time, note) => {
                if let Some(stream) = streams.get_mut(&sandbox) {
                    stream.notes.push_back((time, note));
                }
            }
            request => later.push(request),
        }
    }
    later
}

fn drain(state: &RecorderState, end: u64, streams: &mut FxHashMap<SandboxId, Stream>) {
    let mut deliver = |record: &[u8]| {
        if let Some((header, items)) = split::<Header>(record)
            && let Some(stream) = streams.get_mut(&SandboxId(header.sandbox))
        {
            stream.record(&header, Items(items), state.clock);
        }
    };
    while state.ring.read_some(end, &mut deliver) {
        state.backpressure.apply(&state.ring);
    }
}

/// Sleeps until a batch has gathered or, if nothing is going on, until the next record.
fn sleep(state: &RecorderState, busy: bool) {
    let mark = if busy { state.ring.size / BATCH_SHARE } else { 0 };
    state.shared.wake_at.store(mark, Ordering::SeqCst);
    let mut inbox = state.inbox();
    if (busy || inbox.requests.is_empty()) && state.ring.fill() <= mark {
        inbox.idle = !busy;
        drop(inbox);
        state.waker.sleep(if busy { BATCH_TIME } else { LONGEST_SLEEP });
    }
    state.shared.wake_at.store(u64::MAX, Ordering::SeqCst);
}
