//! Searches what a peer sent for canaries and for the recipients of mail.
//!
//! A request is searched as several *parts*, such as its URL, each header and its body. A part's
//! *place* is its name in the evidence. A search blocks, so it runs off the runtime's threads.

mod reassembly;

use std::io::{self, Read};
use std::sync::{Arc, Mutex, PoisonError};

use flate2::read::{MultiGzDecoder, ZlibDecoder};
use tokio::sync::Semaphore;

use self::reassembly::Reassembler;
use super::mail;
use super::spool::Spool;
use detonate_evidence::Canary;
use detonate_evidence::leak::{Finder, Found};
use detonate_evidence::traffic::{Leak, Recipient, domain_of};

/// How many searches of long bodies, and of anything else, run at once. Each has bounded memory.
const CONCURRENT_SEARCHES: usize = 2;
/// How many places of one request are listed for a canary, besides its body.
const MAX_PLACES: usize = 8;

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

impl BodyInfo {
    /// `body` without the compression that `encoding` names.
    pub fn decode(encoding: &str, body: impl Read + 'static) -> Box<dyn Read> {
        match encoding {
            "gzip" | "x-gzip" => Box::new(MultiGzDecoder::new(body)),
            "deflate" => Box::new(ZlibDecoder::new(body)),
            _ => Box::new(body),
        }
    }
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
        match (&self.bytes, self.whole()) {
            (Source::Spooled(body), None) => finder.find_in(body.reader()),
            (_, whole) => Ok(finder.find(whole.unwrap_or_default())),
        }
    }
}

/// What a search found.
#[derive(Debug, Default)]
pub(super) struct Inspection {
    pub leaks: Vec<Leak>,
    pub recipients: Vec<Recipient>,
    /// Why some of it was not searched.
    pub limit: Option<String>,
}

/// The searches of one run.
pub(super) struct Inspector {
    canary_names: Vec<String>,
    finder: Finder,
    reassembler: Mutex<Reassembler>,
    /// For short and for long input, so that an upload does not hold up a DNS question.
    permits: [Semaphore; 2],
}

impl Inspector {
    pub fn new(canaries: &[Canary]) -> Self {
        Self {
            canary_names: canaries.iter().map(|canary| canary.name.clone()).collect(),
            finder: Finder::new(canaries),
            reassembler: Mutex::default(),
            permits: [Semaphore::new(CONCURRENT_SEARCHES), Semaphore::new(CONCURRENT_SEARCHES)],
        }
    }

    /// Searches the `parts` of one request to `host`.
    pub async fn inspect(self: &Arc<Self>, host: &str, parts: Vec<Part>) -> Inspection {
        let is_long = parts.iter().any(|part| part.whole().is_none());
        let _permit = self.permits[usize::from(is_long)].acquire().await;
        let (this, domain) = (Arc::clone(self), domain_of(host).to_owned());
        let search = tokio::task::spawn_blocking(move || this.search(&domain, &parts));
        let found = search.await.unwrap_or_else(|cause| Err(io::Error::other(cause)));
        found.unwrap_or_else(|cause| Inspection {
            limit: Some(format!("the search for canaries failed: {cause}")),
            ..Inspection::default()
        })
    }

    fn search(&self, domain: &str, parts: &[Part]) -> io::Result<Inspection> {
        let mut inspection = Inspection::default();
        for part in parts {
            let found = part.search(&self.finder)?;
            if found.exhausted {
                let limit =
                    "something is nested too deep or unpacks too large to be searched in full";
                inspection.limit = Some(limit.into());
            }
            let mut reassembler = self.reassembler.lock().unwrap_or_else(PoisonError::into_inner);
            let joined = reassembler.add(&self.finder, domain, &part.place, part.whole(), &found);
            drop(reassembler);
            for (hit, split) in found
                .hits
                .iter()
                .map(|hit| (hit, false))
                .chain(joined.iter().map(|hit| (hit, true)))
            {
                let (canary, place) = (self.canary_names[hit.canary].clone(), part.place.clone());
                let (encodings, whole) = (hit.encodings.clone(), hit.is_whole());
                merge_leak(&mut inspection.leaks, Leak { canary, place, encodings, whole, split });
            }
            if let (Some(info), Source::Spooled(body)) = (&part.info, &part.bytes) {
                let plain = BodyInfo::decode(&info.encoding, body.reader());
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
pub(super) fn merge_leak(leaks: &mut Vec<Leak>, new: Leak) {
    let places = leaks.iter().filter(|old| old.canary == new.canary).count();
    let has_room = places < MAX_PLACES || new.place == "body";
    match leaks.iter_mut().find(|old| old.canary == new.canary && old.place == new.place) {
        Some(old) if new.whole && !old.whole => *old = new,
        None if has_room => leaks.push(new),
        _ => {}
    }
}
