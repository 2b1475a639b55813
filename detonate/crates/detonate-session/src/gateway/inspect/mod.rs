//! Searches what a peer sent for canaries, the user's secrets and files, and the recipients of mail.
//!
//! A request is searched as several *parts*, such as its URL, each header and its body. A part's
//! *place* is its name in the evidence. A search blocks, so it runs off the runtime's threads.

pub(super) mod content_encoding;
mod reassembly;

use std::io;
use std::sync::{Arc, Mutex, OnceLock, PoisonError};
use std::thread::JoinHandle;

use tokio::sync::Semaphore;

pub(super) use self::reassembly::Reassembler;
use super::spool::Spool;
use super::{ClientState, mail};
use detonate_evidence::Canary;
use detonate_evidence::leak::{Finder, Fingerprints, Found};
use detonate_evidence::traffic::{Leak, Recipient, SentFile, domain_of};

/// How many searches of long bodies, and of anything else, run at once. Each has bounded memory.
const CONCURRENT_SEARCHES: usize = 2;
/// How many places of one request are listed for a canary, besides its body.
const MAX_PLACES: usize = 8;
/// How many of the user's files are listed for one request.
const MAX_FILES: usize = 64;

/// One part of a request, such as a header.
pub(super) struct Part {
    place: String,
    bytes: Source,
    info: Option<BodyInfo>,
}

enum Source {
    Short(Vec<u8>),
    Spooled(Arc<Spool>),
}

/// What an HTTP request says about its body.
pub(super) struct BodyInfo {
    /// The URL, without the scheme.
    pub url: String,
    /// `Content-Type`.
    pub content_type: String,
    /// `Content-Encoding`.
    pub encoding: String,
}

impl Part {
    pub fn new(place: impl Into<String>, bytes: impl AsRef<[u8]>) -> Self {
        Self { place: place.into(), bytes: Source::Short(bytes.as_ref().to_vec()), info: None }
    }

    pub fn body(body: &Arc<Spool>) -> Self {
        Self { place: "body".into(), bytes: Source::Spooled(Arc::clone(body)), info: None }
    }

    /// Has a body looked through for the fields of a mail service.
    pub fn with_info(self, info: BodyInfo) -> Self {
        Self { info: Some(info), ..self }
    }

    /// All of it, if that is in memory.
    fn whole(&self) -> Option<&[u8]> {
        match &self.bytes {
            Source::Short(bytes) => Some(bytes),
            Source::Spooled(body) => {
                Some(body.head()).filter(|head| head.len() as u64 == body.len())
            }
        }
    }

    fn search(&self, finder: &Finder) -> io::Result<Found> {
        let is_brotli = |info: &BodyInfo| content_encoding::names_brotli(&info.encoding);
        match (&self.bytes, self.whole()) {
            (Source::Spooled(body), _) if self.info.as_ref().is_some_and(is_brotli) => {
                finder.find_in_brotli(body.reader())
            }
            (Source::Spooled(body), None) => finder.find_in(body.reader()),
            (_, whole) => Ok(finder.find(whole.unwrap_or_default())),
        }
    }
}

/// The user's files, as a search knows them.
#[derive(Default)]
pub(crate) struct WatchedFiles {
    paths: Vec<String>,
    fingerprints: Fingerprints,
}

impl WatchedFiles {
    /// Adds the file at `path` in the sandbox, by the start of its `content`.
    pub fn add(&mut self, path: String, content: &[u8]) {
        self.paths.push(path);
        self.fingerprints.add(content);
    }
}

/// What a search found.
#[derive(Debug, Default)]
pub(super) struct Inspection {
    pub leaks: Vec<Leak>,
    /// The first of the `leaks` that is a canary, and not a secret of the user's.
    pub canary: Option<String>,
    pub files: Vec<SentFile>,
    pub recipients: Vec<Recipient>,
    /// Why some of it was not searched.
    pub limit: Option<String>,
    /// Why the search could not see into some of it.
    pub unread: Option<String>,
    /// Whether a body does not decompress as its header says.
    pub has_unknown_coding: bool,
}

impl Inspection {
    /// Adds the leaks and the files that were found in another part of the same thing.
    pub fn absorb(&mut self, other: Self) {
        other.leaks.into_iter().for_each(|leak| merge_leak(&mut self.leaks, leak));
        other.files.into_iter().for_each(|file| self.add_file(file));
    }

    fn add_file(&mut self, file: SentFile) {
        if self.files.len() < MAX_FILES && self.files.iter().all(|known| known.path != file.path) {
            self.files.push(file);
        }
    }
}

/// The searches of one run.
pub(super) struct Inspector {
    /// The canaries, and then the user's real secrets.
    secrets: Vec<Canary>,
    canary_count: usize,
    fingerprinting: Mutex<Option<JoinHandle<WatchedFiles>>>,
    /// The finder, and the paths of its files.
    finder: OnceLock<(Finder, Vec<String>)>,
    /// For short and for long input, so that an upload does not hold up a DNS question.
    permits: [Semaphore; 2],
}

impl Inspector {
    pub fn new(canaries: Vec<Canary>, credentials: Vec<Canary>) -> Self {
        Self {
            canary_count: canaries.len(),
            secrets: [canaries, credentials].concat(),
            fingerprinting: Mutex::default(),
            finder: OnceLock::new(),
            permits: [Semaphore::new(CONCURRENT_SEARCHES), Semaphore::new(CONCURRENT_SEARCHES)],
        }
    }

    pub fn watch_files(&self, fingerprinting: JoinHandle<WatchedFiles>) {
        *self.fingerprinting.lock().unwrap_or_else(PoisonError::into_inner) = Some(fingerprinting);
    }

    fn finder(&self) -> &(Finder, Vec<String>) {
        self.finder.get_or_init(|| {
            let thread = self.fingerprinting.lock().unwrap_or_else(PoisonError::into_inner).take();
            let files = thread.map(|thread| thread.join().expect("fingerprinting does not panic"));
            let WatchedFiles { paths, fingerprints } = files.unwrap_or_default();
            (Finder::new(&self.secrets).with_files(fingerprints), paths)
        })
    }

    /// Searches the `parts` of one request to `host`, alone and joined to the earlier ones of `client`'s servers.
    pub async fn inspect(
        self: &Arc<Self>,
        client: Arc<ClientState>,
        host: &str,
        parts: Vec<Part>,
    ) -> Inspection {
        let is_long = parts.iter().any(|part| part.whole().is_none());
        let _permit = self.permits[usize::from(is_long)].acquire().await;
        let (this, domain) = (Arc::clone(self), domain_of(host).to_owned());
        let search = tokio::task::spawn_blocking(move || this.search(&client, &domain, &parts));
        let found = search.await.unwrap_or_else(|cause| Err(io::Error::other(cause)));
        found.unwrap_or_else(|cause| Inspection {
            limit: Some(format!("the search for canaries failed: {cause}")),
            ..Inspection::default()
        })
    }

    fn search(&self, client: &ClientState, domain: &str, parts: &[Part]) -> io::Result<Inspection> {
        let (mut inspection, (finder, paths)) = (Inspection::default(), self.finder());
        for part in parts {
            let found = part.search(finder)?;
            if found.exhausted {
                let limit =
                    "something is nested too deep or unpacks too large to be searched in full";
                inspection.limit = Some(limit.into());
            }
            if let Some(format) = found.unreadable {
                inspection.unread = Some(format!("it holds data that is compressed with {format}"));
            }
            let mut reassembler = client.reassembler.lock().unwrap_or_else(PoisonError::into_inner);
            let joined = reassembler.add(finder, domain, &part.place, part.whole(), &found);
            drop(reassembler);
            for (hit, split) in found
                .hits
                .iter()
                .map(|hit| (hit, false))
                .chain(joined.iter().map(|hit| (hit, true)))
            {
                let (canary, place) = (self.secrets[hit.canary].name.clone(), part.place.clone());
                let (encodings, whole) = (hit.encodings.clone(), hit.is_whole());
                if hit.canary < self.canary_count {
                    inspection.canary.get_or_insert_with(|| canary.clone());
                } else if !whole {
                    // Real tokens share parts, such as the header of a JWT.
                    continue;
                }
                merge_leak(
                    &mut inspection.leaks,
                    Leak { belongs: false, canary, place, encodings, whole, split },
                );
            }
            for hit in found.files {
                inspection.add_file(SentFile { path: paths[hit.file].clone(), blocks: hit.blocks });
            }
            if let (Some(info), Source::Spooled(body)) = (&part.info, &part.bytes) {
                if !content_encoding::is_readable(&info.encoding, body) {
                    inspection.has_unknown_coding = true;
                    inspection.unread =
                        Some("a body cannot be decompressed as its header says".into());
                }
                let plain = content_encoding::decode(&info.encoding, body.reader())
                    .unwrap_or_else(|_| Box::new(body.reader()));
                match mail::recipients(&info.url, &info.content_type, plain) {
                    Ok(recipients) => inspection.recipients = recipients,
                    Err(limit) => inspection.limit = Some(limit),
                }
            }
        }
        Ok(inspection)
    }
}

/// Keeps the fullest sighting of a canary in each place, and a bounded number of places.
fn merge_leak(leaks: &mut Vec<Leak>, new: Leak) {
    let places = leaks.iter().filter(|old| old.canary == new.canary).count();
    let has_room = places < MAX_PLACES || new.place == "body";
    match leaks.iter_mut().find(|old| old.canary == new.canary && old.place == new.place) {
        Some(old) if new.whole && !old.whole => *old = new,
        None if has_room => leaks.push(new),
        _ => {}
    }
}
