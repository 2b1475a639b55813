//! The thread that drains the ring, and merges the notes into each scope's records.

use std::collections::VecDeque;
use std::mem;
use std::sync::atomic::Ordering;
use std::time::Duration;

use detonate_common::record::Header;
use rustc_hash::FxHashMap;

use super::Summary;
use super::assemble::Assembler;
use super::event::Sink;
use super::recorder::{Desk, Order, Station};
use super::vigil::skipped_runs;
use detonate_evidence::clock::{Clock, Timestamp};
use detonate_evidence::strace::captured::{Items, split};
use detonate_evidence::strace::note::Note;

/// How long records gather before they are read. Waking for each would cost the traced process
/// many times what the record does.
const BATCH_TIME: Duration = Duration::from_millis(10);
/// A batch is read early at this part of the ring.
const BATCH_PART: u64 = 32;
/// Bounds the delay if a wake-up is missed.
const LONGEST_SLEEP: Duration = Duration::from_millis(500);

struct Scope {
    assembler: Assembler,
    sink: Box<dyn Sink>,
    notes: VecDeque<(Timestamp, Note)>,
    lost: u64,
    paused: Duration,
}

impl Scope {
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

    fn settle(&mut self, now: Timestamp, paused: Duration) {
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

pub(super) fn run(station: &Station) {
    let mut scopes = FxHashMap::default();
    loop {
        let (orders, end) = take_orders(station);
        let busy = !orders.is_empty() || station.ring.fill() != 0;
        let later = file_orders(&mut scopes, orders);
        drain(station, end, &mut scopes);
        let now = station.clock.now();
        for (&number, scope) in &mut scopes {
            let leaving =
                later.iter().any(|order| matches!(order, Order::Close(n, _) if *n == number));
            scope.settle(now, station.brake.take_paused(number, leaving));
        }
        for order in later {
            match order {
                Order::Flush(done) => _ = done.send(()),
                Order::Close(number, done) => {
                    station.desk().vigils.remove(&number);
                    _ = done.send(
                        scopes.remove(&number).map(|scope| scope.close(now)).unwrap_or_default(),
                    );
                }
                _ => return,
            }
        }
        rest(station, busy);
    }
}

/// The orders so far, and the ring's end at that moment.
fn take_orders(station: &Station) -> (Vec<Order>, u64) {
    let counted = skipped_runs(&station.statistics);
    let Desk { orders, vigils, idle, skipped } = &mut *station.desk();
    (*idle, *skipped) = (false, counted);
    let now = station.clock.now();
    for (&scope, vigil) in vigils {
        vigil.check(&station.shared, counted, |note| orders.push(Order::Note(scope, now, note)));
    }
    (mem::take(orders), station.ring.end())
}

/// Carries out what must precede the records, and gives the rest.
fn file_orders(scopes: &mut FxHashMap<u32, Scope>, orders: Vec<Order>) -> Vec<Order> {
    let mut later = Vec::new();
    for order in orders {
        match order {
            Order::Open(number, sink) => {
                let (assembler, notes) = (Assembler::default(), VecDeque::new());
                scopes.insert(
                    number,
                    Scope { assembler, sink, notes, lost: 0, paused: Duration::ZERO },
                );
            }
            Order::Note(number, time, note) => {
                if let Some(scope) = scopes.get_mut(&number) {
                    scope.notes.push_back((time, note));
                }
            }
            order => later.push(order),
        }
    }
    later
}

fn drain(station: &Station, end: u64, scopes: &mut FxHashMap<u32, Scope>) {
    let mut deliver = |record: &[u8]| {
        if let Some((header, items)) = split::<Header>(record)
            && let Some(scope) = scopes.get_mut(&header.sandbox)
        {
            scope.record(&header, Items(items), station.clock);
        }
    };
    while station.ring.read_some(end, &mut deliver) {
        station.brake.apply(&station.ring);
    }
}

/// Sleeps until a batch has gathered or, if nothing is going on, until the next record.
fn rest(station: &Station, busy: bool) {
    let mark = if busy { station.ring.size / BATCH_PART } else { 0 };
    station.shared.wake_at.store(mark, Ordering::SeqCst);
    let mut desk = station.desk();
    if (busy || desk.orders.is_empty()) && station.ring.fill() <= mark {
        desk.idle = !busy;
        drop(desk);
        station.alarm.sleep(if busy { BATCH_TIME } else { LONGEST_SLEEP });
    }
    station.shared.wake_at.store(u64::MAX, Ordering::SeqCst);
}
