//! Answers and records what a server sends to the network.
//!
//! The *gateway* is the DNS, TLS, HTTP and SMTP endpoint that a sandbox reaches in place of any
//! other host. [`attach`] needs root and only makes its sockets. Everything that parses a server's
//! bytes runs in a [`Gateway`], as the calling user and outside the sandbox.
//!
//! - A *peer* is the program in the sandbox that connects or sends.
//! - A *flow* is one TCP connection or one UDP datagram of a peer.
//! - A *service* is the real host that a flow was meant for. Only an *allowed* host, one that
//!   `--allow-host` names, is ever contacted. For any other, the gateway simulates a reply, or refuses.
//!   Under a lock, it is the lock that says which hosts are allowed, and when.
//! - To *inspect* something is to search it for canaries, the user's secrets and files, and the
//!   recipients of mail. Nothing reaches a service before that.

mod allow;
mod answers;
mod authority;
mod connection;
mod datagram;
mod dns;
mod flow;
mod har;
mod held;
mod http;
mod inspect;
mod listener;
mod mail;
mod names;
pub(crate) mod pem;
mod protocol;
mod raw;
mod service;
mod socket;
mod spool;
mod stream;
mod tls;
mod trust;

use std::os::fd::OwnedFd;
use std::path::PathBuf;
use std::sync::{Arc, Mutex};

use tokio::sync::Semaphore;

use self::allow::AllowList;
pub use self::allow::AllowedHost;
pub(crate) use self::answers::Answered;
use self::answers::Answers;
use self::authority::CertificateAuthority;
use self::har::Recorder;
pub use self::har::Replay;
pub use self::held::HeldSecret;
pub(crate) use self::inspect::WatchedFiles;
use self::inspect::{Inspector, Reassembler};
pub use self::listener::Serving;
pub use self::mail::recipients;
use self::names::NameTable;
pub(crate) use self::service::TrustStore;
use self::spool::Spools;
pub(crate) use self::stream::Stream;
use crate::enforce::Enforcer;
pub use detonate_broker::redirect::{Redirect, attach};
use detonate_evidence::clock::Clock;
use detonate_evidence::error::Result;
use detonate_evidence::secrets::Masker;
use detonate_evidence::traffic::RESOLVER;
use detonate_evidence::{Canary, Condition, Log, SandboxId, SecretPrint, internal_decoy};

/// The default for [`Config::max_upload`].
pub const MAX_UPLOAD: u64 = 256 << 20;

/// The most connections, and the most HTTP requests, at one time. With a spool and a real
/// connection for each, that stays under the usual limit of 1024 descriptors.
const MAX_CONCURRENT: usize = 256;

/// What a run's gateway needs.
#[derive(Clone, Debug)]
pub struct Config {
    /// `network.jsonl`.
    pub log: Log,
    /// The run's clock.
    pub clock: Clock,
    /// What to look for in traffic.
    pub canaries: Vec<Canary>,
    /// The user's real secrets, to look for as well. Unlike a canary, one may go to an allowed host.
    pub credentials: Vec<Canary>,
    /// What to mask in the log.
    pub secrets: Vec<SecretPrint>,
    /// The hosts to pass through.
    pub allowed_hosts: Vec<AllowedHost>,
    /// A folder on disk, where a long request waits in a nameless file until it has been searched.
    pub spool: PathBuf,
    /// The most bytes of one request, mail or unrecognised stream.
    pub max_upload: u64,
    /// Whether it plays the internal decoy.
    pub has_decoy: bool,
    /// Recorded answers, which it gives in place of made-up ones.
    pub replay: Option<Arc<Replay>>,
    /// The HAR file to which it adds what the allowed hosts answer.
    pub record: Option<PathBuf>,
    /// The secrets that it puts in the place of their stand-ins.
    pub held: Vec<HeldSecret>,
}

/// The gateway of one run, which serves any number of sandboxes. Clones share it.
#[derive(Clone)]
pub struct Gateway(Arc<Shared>);

/// What the gateway remembers of one client's servers. Clients that work side by side each have their own, so that
/// one's requests do not come between the pieces that another's server sends.
#[derive(Default)]
pub(crate) struct ClientState {
    pub answers: Answers,
    reassembler: Mutex<Reassembler>,
}

/// What all sandboxes of a run share.
struct Shared {
    log: Log,
    clock: Clock,
    masker: Masker,
    authority: CertificateAuthority,
    allowed: AllowList,
    /// With one, nothing is simulated.
    enforcer: Option<Arc<Enforcer>>,
    held: Vec<HeldSecret>,
    trust_store: TrustStore,
    names: NameTable,
    has_decoy: bool,
    /// For the sandboxes that name no client.
    sole_client: Arc<ClientState>,
    replay: Option<Arc<Replay>>,
    recorder: Option<Arc<Recorder>>,
    inspector: Arc<Inspector>,
    spools: Spools,
    /// One permit for each open TCP connection.
    connections: Arc<Semaphore>,
    /// One permit for each HTTP request in progress.
    requests: Semaphore,
}

impl Gateway {
    /// Makes the run's certificate authority.
    pub fn new(config: Config) -> Result<Self> {
        Self::with_enforcer(config, None)
    }

    /// The same for a gateway that refuses what `enforcer` does not allow.
    pub(crate) fn with_enforcer(config: Config, enforcer: Option<Arc<Enforcer>>) -> Result<Self> {
        let masker = Masker::new(&config.secrets);
        let recorder = config.record.map(|path| Recorder::open(&path, masker.clone()));
        Ok(Self(Arc::new(Shared {
            log: config.log,
            clock: config.clock,
            masker,
            authority: CertificateAuthority::new()?,
            allowed: AllowList(config.allowed_hosts),
            enforcer,
            held: config.held,
            trust_store: TrustStore::default(),
            names: NameTable::default(),
            has_decoy: config.has_decoy,
            sole_client: Arc::default(),
            replay: config.replay,
            recorder: recorder.transpose()?.map(Arc::new),
            inspector: Arc::new(Inspector::new(config.canaries, config.credentials)),
            spools: Spools::new(config.spool, config.max_upload),
            connections: Arc::new(Semaphore::new(MAX_CONCURRENT)),
            requests: Semaphore::new(MAX_CONCURRENT),
        })))
    }

    /// Has it look for the files that `fingerprint` gives too. That runs on a thread of its own, and the
    /// first search waits for it.
    pub(crate) fn watch_files(&self, fingerprint: impl FnOnce() -> WatchedFiles + Send + 'static) {
        self.0.inspector.watch_files(std::thread::spawn(fingerprint));
    }

    /// The files to plant in each sandbox, readable by all: each path with its content.
    pub fn files(&self) -> Vec<(&'static str, Vec<u8>)> {
        let resolver = format!("nameserver {}\n", RESOLVER.ip());
        let mut files = trust::files(self.0.authority.certificate());
        files.push(("/etc/resolv.conf", resolver.into()));
        files
    }

    /// The variables to set in each sandbox.
    pub fn env(&self) -> Vec<(&'static str, &'static str)> {
        trust::variables()
    }

    /// The allowed ports of this machine's loopback and that of the internal decoy, for [`attach`].
    pub fn loopback_ports(&self) -> Vec<u16> {
        let mut ports = self.0.allowed.loopback_ports();
        let has_it = ports.contains(&internal_decoy::PORT);
        ports.extend((self.0.has_decoy && !has_it).then_some(internal_decoy::PORT));
        ports
    }

    /// Answers on the `sockets` that [`attach`] made for `sandbox`. Needs a tokio runtime.
    pub fn serve(&self, sandbox: impl Into<SandboxId>, sockets: Vec<OwnedFd>) -> Result<Serving> {
        self.serve_under(None, self.0.sole_client.clone(), sandbox.into(), sockets)
    }

    /// The same for a sandbox that may have a `condition`, and holds a server of `client`.
    pub(crate) fn serve_under(
        &self,
        condition: Option<Condition>,
        client: Arc<ClientState>,
        sandbox: SandboxId,
        sockets: Vec<OwnedFd>,
    ) -> Result<Serving> {
        Serving::start(Arc::clone(&self.0), sandbox, condition, client, sockets)
    }
}
