//! The handle through which a session directs the threads that read the ring.

use std::fs::File;
use std::os::fd::AsFd;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::thread::{self, JoinHandle};
use std::{fmt, io};

use rustc_hash::FxHashMap;
use tokio::sync::oneshot;

use super::brake::Brake;
use super::event::Sink;
use super::evidence::Evidence;
use super::ring::{Alarm, Ring, SharedMemory};
use super::vigil::{Vigil, skipped_runs};
use super::{Handles, ScopeOptions, Summary, reader};
use detonate_evidence::Log;
use detonate_evidence::clock::{Clock, Timestamp};
use detonate_evidence::error::{Context, Result};
use detonate_evidence::strace::note::Note;

/// What the reader is asked to do.
pub(super) enum Order {
    Open(u32, Box<dyn Sink>),
    Note(u32, Timestamp, Note),
    Flush(oneshot::Sender<()>),
    Close(u32, oneshot::Sender<Summary>),
    Stop,
}

/// The orders that wait. The reader notes the ring's end while it holds this, so that every record
/// before that end has its scope open, and every note has its syscalls before that end.
#[derive(Default)]
pub(super) struct Desk {
    pub(super) orders: Vec<Order>,
    pub(super) vigils: FxHashMap<u32, Vigil>,
    /// Whether the reader sleeps until it is woken, and not just for a moment.
    pub(super) idle: bool,
    /// The programs' skipped runs, when last counted.
    pub(super) skipped: u64,
}

/// What the handles and the threads share.
pub(super) struct Station {
    pub(super) ring: Ring,
    pub(super) shared: SharedMemory,
    pub(super) statistics: Vec<File>,
    pub(super) alarm: Alarm,
    pub(super) brake: Brake,
    pub(super) clock: Clock,
    desk: Mutex<Desk>,
}

impl Station {
    fn new(handles: Handles, clock: Clock) -> io::Result<Self> {
        let mut descriptors = handles.descriptors.into_iter();
        let mut next = || descriptors.next().ok_or(io::ErrorKind::InvalidInput);
        let ring = Ring::map(next()?, handles.info.ring_bytes)?;
        Ok(Self {
            shared: SharedMemory::map(next()?.as_fd())?,
            statistics: descriptors.map(File::from).collect(),
            alarm: Alarm::new(&ring)?,
            brake: Brake::new(&ring)?,
            ring,
            clock,
            desk: Mutex::default(),
        })
    }

    pub(super) fn desk(&self) -> MutexGuard<'_, Desk> {
        self.desk.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn demand(&self, order: Order) {
        self.desk().orders.push(order);
        self.alarm.ring();
    }
}

/// A handle to the thread that turns the ring into trace text.
#[derive(Clone)]
pub struct Recorder(Arc<Threads>);

struct Threads {
    station: Arc<Station>,
    running: Vec<JoinHandle<()>>,
}

impl Drop for Threads {
    fn drop(&mut self) {
        self.station.demand(Order::Stop);
        self.station.brake.stop();
        for thread in self.running.drain(..) {
            _ = thread.join();
        }
    }
}

impl fmt::Debug for Recorder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Recorder").finish_non_exhaustive()
    }
}

impl Recorder {
    /// Starts the thread. It ends with the last handle.
    pub fn start(handles: Handles, clock: Clock) -> Result<Self> {
        const WHAT: &str = "cannot read the tracer's ring";
        let station = Arc::new(Station::new(handles, clock).context(WHAT)?);
        let mut threads = Threads { station, running: Vec::new() };
        let brake = |station: &Station| station.brake.run(&station.ring, &station.shared.freeze_at);
        for (name, run) in [("recorder", reader::run as fn(&Station)), ("brake", brake)] {
            let station = Arc::clone(&threads.station);
            let thread = thread::Builder::new().name(name.into()).spawn(move || run(&station));
            threads.running.push(thread.context(WHAT)?);
        }
        Ok(Self(Arc::new(threads)))
    }

    /// Writes `scope` to `log` from now on, beginning with [`Note::Start`].
    pub fn open(&self, scope: u32, log: Log, options: ScopeOptions) {
        let sink = Evidence::new(move |text| log.append(text), options.canaries.clone());
        self.open_with(scope, Box::new(sink), options);
    }

    pub(super) fn open_with(&self, scope: u32, sink: Box<dyn Sink>, options: ScopeOptions) {
        let station = &self.0.station;
        if let Some(freezer) = options.freezer {
            station.brake.add(scope, freezer.into());
        }
        let skipped = skipped_runs(&station.statistics);
        let mut desk = station.desk();
        desk.vigils.insert(scope, Vigil::new(scope, skipped, options.witness, options.canaries));
        desk.orders.push(Order::Open(scope, sink));
        desk.orders.push(Order::Note(scope, station.clock.now(), Note::Start { scope }));
        station.alarm.ring();
    }

    /// Writes `note` below every syscall that returned before `time`. It never blocks.
    pub fn note(&self, scope: u32, time: Timestamp, note: Note) {
        let station = &self.0.station;
        let Desk { orders, vigils, idle, skipped } = &mut *station.desk();
        // What was lost or witnessed until now belongs above a marker.
        if let Some(vigil) = vigils.get_mut(&scope) {
            vigil.check(&station.shared, *skipped, |note| {
                orders.push(Order::Note(scope, time, note))
            });
        }
        orders.push(Order::Note(scope, time, note));
        if std::mem::take(idle) {
            station.alarm.ring();
        }
    }

    /// Waits until all that has happened so far is written.
    pub async fn flush(&self) {
        let (done, wait) = oneshot::channel();
        self.0.station.demand(Order::Flush(done));
        _ = wait.await;
    }

    /// Writes the rest of `scope`, and [`Note::End`].
    pub async fn close(&self, scope: u32) -> Summary {
        self.order_close(scope).await.unwrap_or_default()
    }

    pub(super) fn order_close(&self, scope: u32) -> oneshot::Receiver<Summary> {
        let (done, wait) = oneshot::channel();
        self.0.station.demand(Order::Close(scope, done));
        wait
    }
}
