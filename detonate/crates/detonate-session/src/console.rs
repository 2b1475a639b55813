//! detonate's own output: results on stdout, and everything else on stderr.
//!
//! A proxy's client may never read our stderr, and that must not stop a message. So after
//! [`detach`], stderr is written by a thread from a bounded queue.
//!
//! Errors and diagnostics are not made from a report, so they lose the user's secrets here.

use std::io::{self, Write};
use std::sync::mpsc::{SyncSender, sync_channel};
use std::sync::{LazyLock, Mutex, OnceLock, PoisonError, RwLock, RwLockReadGuard};
use std::time::{Duration, Instant};

use detonate_evidence::SecretPrint;
use detonate_evidence::error::{Context as _, Result};
use detonate_evidence::secrets::Masker;
use indicatif::{ProgressBar, ProgressStyle, WeakProgressBar};

/// How many texts wait for a slow reader. Later ones are dropped: the report has them all.
const QUEUE_LENGTH: usize = 1024;
/// How long the end of the process waits for that reader.
const DRAIN_TIMEOUT: Duration = Duration::from_millis(500);
/// How often a full queue is tried again meanwhile.
const RETRY_INTERVAL: Duration = Duration::from_millis(5);

enum Item {
    Text(Vec<u8>),
    /// Dropped once all before it is written.
    Barrier(SyncSender<()>),
}

static QUEUE: OnceLock<SyncSender<Item>> = OnceLock::new();
/// The secrets of every run of this process.
static MASKER: LazyLock<RwLock<Masker>> = LazyLock::new(RwLock::default);

/// The bar that stays below all other text.
static BAR: Mutex<Option<WeakProgressBar>> = Mutex::new(None);
const BAR_TICK: Duration = Duration::from_millis(250);

/// A bar with this `template` of indicatif's, which is cleared when it is dropped. It is drawn only on a terminal,
/// and only if there is no other.
pub fn progress_bar(template: &str) -> ProgressBar {
    let mut shown = BAR.lock().unwrap_or_else(PoisonError::into_inner);
    let bar = ProgressBar::new(0);
    if bar.is_hidden() || shown.as_ref().and_then(WeakProgressBar::upgrade).is_some() {
        return ProgressBar::hidden();
    }
    bar.set_style(ProgressStyle::with_template(template).expect("the template is valid"));
    bar.enable_steady_tick(BAR_TICK);
    *shown = Some(bar.downgrade());
    bar
}

/// From now on, these secrets are masked in all output.
pub(crate) fn hide(secrets: &[SecretPrint]) {
    MASKER.write().unwrap_or_else(PoisonError::into_inner).add(secrets);
}

fn masker() -> RwLockReadGuard<'static, Masker> {
    MASKER.read().unwrap_or_else(PoisonError::into_inner)
}

/// Writes `text` to stderr, with its styles only on a terminal.
pub fn say(text: impl Into<Vec<u8>>) {
    match QUEUE.get() {
        Some(queue) => _ = queue.try_send(Item::Text(text.into())),
        None => write(&text.into()),
    }
}

/// Writes a result to stdout. A reader that has seen enough, such as `head`, is no failure.
pub fn try_print(text: impl AsRef<str>) -> Result<()> {
    // It may be JSON, whose keys an ordinary secret would garble.
    let text = masker().mask_distinctive(text.as_ref());
    match anstream::stdout().write_all(text.as_bytes()) {
        Err(cause) if cause.kind() == io::ErrorKind::BrokenPipe => Ok(()),
        written => written.context("cannot print"),
    }
}

/// [`try_print`], for what only tells of work that is done. A failure is a warning.
pub fn print(text: impl AsRef<str>) {
    if let Err(error) = try_print(text) {
        log::warn!("{error}");
    }
}

/// From now on, [`say`] never waits.
pub fn detach() {
    let (queue, items) = sync_channel(QUEUE_LENGTH);
    std::thread::spawn(move || {
        for item in items {
            match item {
                Item::Text(text) => write(&text),
                Item::Barrier(barrier) => drop(barrier),
            }
        }
    });
    _ = QUEUE.set(queue);
}

/// Gives what is still queued a moment to be read.
pub fn drain() {
    let Some(queue) = QUEUE.get() else { return };
    let deadline = Instant::now() + DRAIN_TIMEOUT;
    let (barrier, reached) = sync_channel(0);
    while queue.try_send(Item::Barrier(barrier.clone())).is_err() && Instant::now() < deadline {
        std::thread::sleep(RETRY_INTERVAL);
    }
    drop(barrier);
    _ = reached.recv_timeout(deadline.saturating_duration_since(Instant::now()));
}

fn write(text: &[u8]) {
    let text = masker().mask_bytes(text);
    let write = || _ = anstream::stderr().write_all(&text);
    let bar = BAR
        .lock()
        .unwrap_or_else(PoisonError::into_inner)
        .as_ref()
        .and_then(WeakProgressBar::upgrade);
    bar.map_or_else(write, |bar| bar.suspend(write));
}

/// [`say`], for the logger.
pub struct Console;

impl Write for Console {
    fn write(&mut self, text: &[u8]) -> io::Result<usize> {
        say(text);
        Ok(text.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
