//! The unprivileged half of tracing. A [`Recorder`] owns two threads, the ring's reader and the one
//! that applies backpressure. Its methods do not write the trace themselves: they leave *requests*
//! in an inbox, which the reader takes once in each batch.

use std::fs::File;
use std::os::fd::AsFd;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::thread::{self, JoinHandle};
use std::{fmt, io};

use rustc_hash::FxHashMap;
use tokio::sync::oneshot;

use super::backpressure::Backpressure;
use super::canary_watch::CanaryWatch;
use super::event::Sink;
use super::evidence::EvidenceWriter;
use super::loss::{LossCounter, skipped_runs};
use super::reader::Reader;
use super::ring::{Ring, SharedMemory};
use super::waker::Waker;
use super::{Handles, RecordOptions, Summary, reader};
use detonate_evidence::clock::{Clock, Timestamp};
use detonate_evidence::error::{Context, Result};
use detonate_evidence::strace::note::Note;
use detonate_evidence::{Log, SandboxId};

/// Up to this fill, the ring is read sooner than another thread wakes.
const QUICK_BYTES: u64 = 32 << 10;

/// What the reader is asked to do.
pub(super) enum Request {
    Open(SandboxId, Box<dyn Sink>),
    Note(SandboxId, Timestamp, Note),
    Flush(oneshot::Sender<()>),
    Close(SandboxId, oneshot::Sender<Summary>),
    Stop,
}

/// The requests that wait. The reader notes the ring's end while it holds this, so that every
/// record before that end has its sandbox open, and every note has its syscalls before that end.
#[derive(Default)]
pub(super) struct Inbox {
    pub(super) requests: Vec<Request>,
    pub(super) monitors: FxHashMap<SandboxId, Monitor>,
    /// Whether the reader sleeps until it is woken, and not just for a moment.
    pub(super) idle: bool,
    /// The programs' skipped runs, when last counted.
    pub(super) skipped: u64,
}

/// The sources of a sandbox's notes that are polled, because they do not come through the ring.
pub(super) struct Monitor {
    losses: LossCounter,
    canaries: Option<CanaryWatch>,
}

impl Monitor {
    /// Reports what is new. It never blocks.
    pub(super) fn poll(
        &mut self,
        shared: &SharedMemory,
        skipped: u64,
        mut report: impl FnMut(Note),
    ) {
        if let count @ 1.. = self.losses.take(shared, skipped) {
            report(Note::Lost { count });
        }
        if let Some(canaries) = &mut self.canaries {
            canaries.poll(report);
        }
    }
}

/// What the handles and the threads share.
pub(super) struct RecorderState {
    pub(super) ring: Ring,
    pub(super) shared: SharedMemory,
    /// The `fdinfo` files of the programs whose skipped runs are lost events.
    pub(super) statistics: Vec<File>,
    pub(super) waker: Waker,
    pub(super) backpressure: Backpressure,
    pub(super) clock: Clock,
    pub(super) reader: Mutex<Reader>,
    inbox: Mutex<Inbox>,
}

impl RecorderState {
    fn new(handles: Handles, clock: Clock) -> io::Result<Self> {
        let mut descriptors = handles.descriptors.into_iter();
        let mut next = || descriptors.next().ok_or(io::ErrorKind::InvalidInput);
        let ring = Ring::map(next()?, handles.info.ring_bytes)?;
        Ok(Self {
            shared: SharedMemory::map(next()?.as_fd())?,
            statistics: descriptors.map(File::from).collect(),
            waker: Waker::new(&ring)?,
            backpressure: Backpressure::new(&ring)?,
            ring,
            clock,
            reader: Mutex::default(),
            inbox: Mutex::default(),
        })
    }

    pub(super) fn inbox(&self) -> MutexGuard<'_, Inbox> {
        self.inbox.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn submit(&self, request: Request) {
        self.inbox().requests.push(request);
        self.waker.wake();
    }
}

/// A handle to the thread that turns the ring into trace text.
#[derive(Clone)]
pub struct Recorder(Arc<Threads>);

struct Threads {
    state: Arc<RecorderState>,
    running: Vec<JoinHandle<()>>,
}

impl Drop for Threads {
    fn drop(&mut self) {
        self.state.submit(Request::Stop);
        self.state.backpressure.stop();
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
    /// Starts the threads. They end with the last handle.
    pub fn start(handles: Handles, clock: Clock) -> Result<Self> {
        const WHAT: &str = "cannot read the tracer's ring";
        let state = Arc::new(RecorderState::new(handles, clock).context(WHAT)?);
        let mut threads = Threads { state, running: Vec::new() };
        let backpressure =
            |state: &RecorderState| state.backpressure.run(&state.ring, &state.shared.freeze_at);
        for (name, run) in
            [("recorder", reader::run as fn(&RecorderState)), ("backpressure", backpressure)]
        {
            let state = Arc::clone(&threads.state);
            let thread = thread::Builder::new().name(name.into()).spawn(move || run(&state));
            threads.running.push(thread.context(WHAT)?);
        }
        Ok(Self(Arc::new(threads)))
    }

    /// Writes `sandbox` to `log` from now on, beginning with [`Note::Start`].
    pub fn open(&self, sandbox: impl Into<SandboxId>, log: Log, options: RecordOptions) {
        self.open_to(sandbox.into(), move |text| log.append(text), options);
    }

    /// The same, with the text given to `write`, on the thread that reads the ring.
    pub fn open_to(
        &self,
        sandbox: SandboxId,
        write: impl FnMut(&[u8]) + Send + 'static,
        options: RecordOptions,
    ) {
        let sink = EvidenceWriter::new(write, options.canaries.clone());
        self.open_with(sandbox, Box::new(sink), options);
    }

    pub(super) fn open_with(
        &self,
        sandbox: SandboxId,
        sink: Box<dyn Sink>,
        options: RecordOptions,
    ) {
        let state = &self.0.state;
        if let Some(freezer) = options.freezer {
            state.backpressure.add(sandbox, freezer.into());
        }
        let losses = LossCounter::new(sandbox, skipped_runs(&state.statistics));
        let canaries =
            options.witness.and_then(|inotify| CanaryWatch::new(inotify, options.canaries));
        let mut inbox = state.inbox();
        inbox.monitors.insert(sandbox, Monitor { losses, canaries });
        inbox.requests.push(Request::Open(sandbox, sink));
        inbox.requests.push(Request::Note(
            sandbox,
            state.clock.now(),
            Note::Start { scope: sandbox.into() },
        ));
        state.waker.wake();
    }

    /// Writes `note` below every syscall that returned before `time`. It never blocks.
    pub fn note(&self, sandbox: impl Into<SandboxId>, time: Timestamp, note: Note) {
        let (sandbox, state) = (sandbox.into(), &self.0.state);
        let Inbox { requests, monitors, idle, skipped } = &mut *state.inbox();
        // What was lost or opened until now belongs above this note.
        if let Some(monitor) = monitors.get_mut(&sandbox) {
            monitor.poll(&state.shared, *skipped, |note| {
                requests.push(Request::Note(sandbox, time, note))
            });
        }
        requests.push(Request::Note(sandbox, time, note));
        if std::mem::take(idle) {
            state.waker.wake();
        }
    }

    /// Waits until all that has happened so far is written.
    pub async fn flush(&self) {
        let (done, wait) = oneshot::channel();
        self.0.state.submit(Request::Flush(done));
        _ = wait.await;
    }

    /// The same, on this thread if there is little to write. That spares two switches of thread. The programs'
    /// skipped runs take longer to count, and are left to the reader's next batch.
    pub async fn flush_quickly(&self) {
        let state = &self.0.state;
        let is_done = state.ring.fill() <= QUICK_BYTES
            && state.reader.try_lock().map(|mut reader| reader.batch(state, None)).is_ok();
        if !is_done {
            self.flush().await;
        }
    }

    /// Writes the rest of `sandbox`, and [`Note::End`].
    pub async fn close(&self, sandbox: impl Into<SandboxId>) -> Summary {
        self.request_close(sandbox.into()).await.unwrap_or_default()
    }

    pub(super) fn request_close(&self, sandbox: SandboxId) -> oneshot::Receiver<Summary> {
        let (done, wait) = oneshot::channel();
        self.0.state.submit(Request::Close(sandbox, done));
        wait
    }
}
