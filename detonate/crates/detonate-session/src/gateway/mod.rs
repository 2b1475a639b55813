//! Answers and records what a server sends to the network.
//!
//! The *gateway* is the DNS, TLS, HTTP and SMTP endpoint that a sandbox reaches in place of any
//! other host. [`attach`] needs root and only makes its sockets. Everything that parses a server's
//! bytes runs in a [`Gateway`], as the calling user and outside the sandbox.
//!
//! - A *peer* is the program in the sandbox that connects or sends.
//! - A *flow* is one TCP connection or one UDP datagram of a peer.
//! - A *service* is the real host that a flow was meant for. Only an *allowed* host, one that
//!   `--allow-host` names, is ever contacted. For any other, the gateway simulates a reply.
//! - To *inspect* something is to search it for canaries, the user's secrets and files, and the
//!   recipients of mail. Nothing reaches a service before that.

mod allow;
mod authority;
mod connection;
mod datagram;
mod dns;
mod flow;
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

use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use tokio::sync::Semaphore;

use self::allow::AllowList;
pub use self::allow::AllowedHost;
use self::authority::CertificateAuthority;
use self::inspect::Inspector;
pub(crate) use self::inspect::WatchedFiles;
pub use self::listener::Serving;
pub use self::mail::recipients;
use self::names::NameTable;
use self::service::TrustStore;
use self::spool::Spools;
pub use detonate_broker::redirect::{Redirect, attach};
use detonate_evidence::clock::Clock;
use detonate_evidence::error::Result;
use detonate_evidence::secrets::Masker;
use detonate_evidence::traffic::RESOLVER;
use detonate_evidence::{Canary, Log, SandboxId, SecretPrint};

/// The default for [`Config::max_upload`].
pub const MAX_UPLOAD: u64 = 256 << 20;

/// The most connections, and the most HTTP requests, at one time. With a spool and a real
/// connection for each, that stays under the usual limit of 1024 descriptors.
const MAX_CONCURRENT: usize = 256;

const CA_FILE: &str = "/etc/detonate/ca.pem";
/// What a program trusts if it reads no variable, or was started without them.
const SYSTEM_BUNDLE: &str = "/etc/ssl/certs/ca-certificates.crt";
/// The variables through which runtimes and libraries take a file of trusted certificates.
const CA_VARIABLES: [&str; 10] = [
    "SSL_CERT_FILE",
    "NODE_EXTRA_CA_CERTS",
    "REQUESTS_CA_BUNDLE",
    "CURL_CA_BUNDLE",
    "GIT_SSL_CAINFO",
    "PIP_CERT",
    "AWS_CA_BUNDLE",
    "HTTPLIB2_CA_CERTS",
    "GRPC_DEFAULT_SSL_ROOTS_FILE_PATH",
    "DENO_CERT",
];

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
}

/// The gateway of one run, which serves any number of sandboxes. Clones share it.
#[derive(Clone)]
pub struct Gateway(Arc<Shared>);

/// What all sandboxes of a run share.
struct Shared {
    log: Log,
    clock: Clock,
    masker: Masker,
    authority: CertificateAuthority,
    allowed: AllowList,
    trust_store: TrustStore,
    names: NameTable,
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
        Ok(Self(Arc::new(Shared {
            log: config.log,
            clock: config.clock,
            masker: Masker::new(&config.secrets),
            authority: CertificateAuthority::new()?,
            allowed: AllowList(config.allowed_hosts),
            trust_store: TrustStore::default(),
            names: NameTable::default(),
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
        let authority = self.0.authority.pem().into_bytes();
        let mut files = vec![(CA_FILE, authority.clone()), ("/etc/resolv.conf", resolver.into())];
        // The native sandbox shows this machine's folder read-only, so nothing can be added to it.
        let bundle = Path::new(SYSTEM_BUNDLE);
        if bundle.exists() || !bundle.parent().is_some_and(Path::exists) {
            files.push((SYSTEM_BUNDLE, authority));
        }
        files
    }

    /// The variables to set in each sandbox.
    pub fn env(&self) -> Vec<(&'static str, &'static str)> {
        CA_VARIABLES.map(|name| (name, CA_FILE)).into()
    }

    /// The allowed ports of this machine's loopback, for [`attach`].
    pub fn loopback_ports(&self) -> Vec<u16> {
        self.0.allowed.loopback_ports()
    }

    /// Answers on the `sockets` that [`attach`] made for `sandbox`. Needs a tokio runtime.
    pub fn serve(&self, sandbox: impl Into<SandboxId>, sockets: Vec<OwnedFd>) -> Result<Serving> {
        Serving::start(Arc::clone(&self.0), sandbox.into(), sockets)
    }
}
