//! Runs npm, pip or git in a *fetch sandbox*: an untraced one with no canaries and no network.
//!
//! All that it can reach is one port of its loopback, where we play the registry or the repository.
//! Such a *mirror* passes on only what that service offers, through a [`Client`] that has the user's
//! tokens, certificates and proxy. So none of those enters a sandbox.

mod access;
mod client;

use std::cell::OnceCell;
use std::os::fd::OwnedFd;
use std::time::Duration;

use futures_util::stream::{FuturesUnordered, StreamExt as _};
use hyper::body::Incoming;
use hyper::header::CONTENT_TYPE;
use hyper::server::conn::http1;
use hyper::{Request, StatusCode};
use hyper_util::rt::TokioIo;
use tokio::io::AsyncReadExt as _;
use tokio::net::unix::pipe::Receiver;
use tokio::net::{TcpListener, TcpStream};
use tokio::runtime::{Builder, Runtime};

pub(super) use self::access::{Access, variable};
pub(super) use self::client::{Client, Page};
use super::cache::CacheEntry;
use super::tree;
use detonate_broker::privileged::Broker;
use detonate_broker::sandbox::{Choice, Exit, Limits, Mount, Prepared, Spec};
use detonate_evidence::SandboxId;
use detonate_evidence::error::{Context, Error, Result};

/// Where a fetch sandbox finds its mirror.
pub(super) const MIRROR: &str = "127.0.0.1:4873";
const MIRROR_PORT: u16 = 4873;
/// For downloads on their way, which may not fit in memory.
pub(super) const SCRATCH: &str = "/srv/scratch";
const TIMEOUT: Duration = Duration::from_secs(30 * 60);
/// Resolving a large project takes more than most servers do.
const MEMORY_BYTES: u64 = 4 << 30;
/// How much of a program's output is kept, and how many lines and characters an error quotes.
const KEPT_BYTES: usize = 64 << 10;
const QUOTED_LINES: usize = 8;
const QUOTED_WIDTH: usize = 240;

/// What a mirror answers.
pub(super) type Response = hyper::Response<reqwest::Body>;

/// Makes fetch sandboxes. It blocks, so it must be used and dropped outside any task.
pub(crate) struct Fetcher {
    sandboxes: OnceCell<(Broker, Prepared)>,
    /// The kind to prepare, if it has to start a broker of its own.
    choice: Choice,
    runtime: Runtime,
}

/// How a program in a fetch sandbox ended, and the end of what it wrote.
pub(super) struct Output {
    pub exit: Exit,
    pub stdout: String,
    pub stderr: String,
}

impl Fetcher {
    pub fn new(broker: Broker, prepared: Prepared) -> Result<Self> {
        Ok(Self { sandboxes: (broker, prepared).into(), ..Self::with_own_broker(Choice::Auto)? })
    }

    /// One that starts a broker when it first needs a sandbox.
    pub(super) fn with_own_broker(choice: Choice) -> Result<Self> {
        let runtime = Builder::new_current_thread().enable_all().build();
        Ok(Self { sandboxes: OnceCell::new(), choice, runtime: runtime.context("cannot fetch")? })
    }

    /// What its sandboxes are made from.
    pub fn sandbox(&self) -> Result<&Prepared> {
        self.block_on(self.sandboxes()).map(|(_, prepared)| prepared)
    }

    pub(super) fn block_on<T>(&self, work: impl Future<Output = T>) -> T {
        self.runtime.block_on(work)
    }

    /// Runs `spec`, and has `serve` take each of its connections to [`MIRROR`]. It fails if a
    /// writable mount comes to hold more than `max_bytes`: a small archive can unpack to any size.
    pub(super) fn run(
        &self,
        mut spec: Spec,
        max_bytes: u64,
        serve: impl AsyncFn(TcpStream),
    ) -> Result<Output> {
        let outputs = spec.mounts.clone();
        let scratch = CacheEntry::open("scratch", &[])?.scratch()?;
        spec.mounts.push(Mount::writable(scratch.path(), SCRATCH));
        spec.env.insert("TMPDIR".to_owned(), SCRATCH.to_owned());
        spec.limits = Limits { disk_bytes: max_bytes, memory_bytes: MEMORY_BYTES, ..spec.limits };
        (spec.untraced, spec.served_port) = (true, Some(MIRROR_PORT));
        let output = self.block_on(self.run_sandbox(&spec, serve))?;
        log::debug!("{}", output.stderr);
        let is_full = |mount: &Mount| mount.writable && tree::size(&mount.host) >= max_bytes;
        // A program may outlive the signal for a file that is too long, and remove what it wrote.
        let met_limit =
            output.exit.disk_full || output.mentions(&["File too large", "SIGXFSZ", "EFBIG"]);
        if met_limit || outputs.iter().any(is_full) {
            return Err(tree::too_large(max_bytes));
        }
        Ok(output)
    }

    async fn sandboxes(&self) -> Result<&(Broker, Prepared)> {
        if let Some(sandboxes) = self.sandboxes.get() {
            return Ok(sandboxes);
        }
        let broker = Broker::start()?;
        let prepared = broker.prepare(self.choice, None, false).await?;
        Ok(self.sandboxes.get_or_init(|| (broker, prepared)))
    }

    async fn run_sandbox(&self, spec: &Spec, serve: impl AsyncFn(TcpStream)) -> Result<Output> {
        let (broker, prepared) = self.sandboxes().await?;
        let mut sandbox = broker.create(prepared, SandboxId(0), spec).await?;
        drop(sandbox.stdin);
        let socket = sandbox.gateway.pop().ok_or_else(|| Error::new("the mirror has no socket"))?;
        let listener = std::net::TcpListener::from(socket);
        let listener =
            listener.set_nonblocking(true).and_then(|()| TcpListener::from_std(listener));
        let listener = listener.context("cannot serve the fetch sandbox")?;
        let control = sandbox.control;
        control.release().await?;
        let ended = async {
            let exit = tokio::time::timeout(TIMEOUT, control.wait()).await;
            control.destroy().await?;
            let limit = humantime::format_duration(TIMEOUT);
            exit.map_err(|_| {
                Error::new(format!("fetching did not end in {limit}")).remedy("check the network")
            })?
        };
        let finished = async {
            let (exit, stdout, stderr) =
                tokio::join!(ended, tail(sandbox.stdout), tail(sandbox.stderr));
            Ok(Output { exit: exit?, stdout, stderr })
        };
        let (mut finished, mut connections) = (std::pin::pin!(finished), FuturesUnordered::new());
        loop {
            tokio::select! {
                output = &mut finished => return output,
                Ok((stream, _)) = listener.accept() => connections.push(serve(stream)),
                Some(()) = connections.next() => {}
            }
        }
    }
}

async fn tail(pipe: OwnedFd) -> String {
    let (mut kept, Ok(mut pipe)) = (Vec::new(), Receiver::from_owned_fd(pipe)) else {
        return String::new();
    };
    while let Ok(1..) = pipe.read_buf(&mut kept).await {
        kept.drain(..kept.len().saturating_sub(KEPT_BYTES));
    }
    String::from_utf8_lossy(&kept).into_owned()
}

impl Output {
    pub fn mentions(&self, phrases: &[&str]) -> bool {
        phrases.iter().any(|phrase| self.stderr.contains(phrase))
    }

    /// An error that quotes the end of the program's stderr.
    pub fn failure(&self, what: String) -> Error {
        let lines: Vec<&str> = (self.stderr.lines())
            .filter(|line| !line.trim().is_empty() && !line.starts_with("npm warn"))
            .filter(|line| !line.contains("A complete log") && line.trim() != "npm error 404")
            .collect();
        let tail = &lines[lines.len().saturating_sub(QUOTED_LINES)..];
        let what = if tail.is_empty() { format!("{what}: it {}", self.exit) } else { what };
        tail.iter().fold(Error::new(what), |error, line| {
            let line = line.replace(&format!("http://{MIRROR}"), "");
            error.detail(detonate_evidence::text::shorten(&line, QUOTED_WIDTH))
        })
    }
}

/// Speaks HTTP on `stream`. An error of `answer` is kept by `client`, to explain a failed fetch.
pub(super) async fn serve_http(
    stream: TcpStream,
    client: &Client,
    answer: impl AsyncFn(Request<Incoming>) -> Result<Response>,
) {
    _ = stream.set_nodelay(true);
    let service = hyper::service::service_fn(|request| async {
        Ok::<_, std::convert::Infallible>(answer(request).await.unwrap_or_else(|error| {
            client.keep_failure(error);
            status(StatusCode::BAD_GATEWAY)
        }))
    });
    _ = http1::Builder::new().serve_connection(TokioIo::new(stream), service).await;
}

/// An answer with no body.
pub(super) fn status(status: StatusCode) -> Response {
    let mut response = Response::default();
    *response.status_mut() = status;
    response
}

/// An answer that we wrote.
pub(super) fn document(content_type: &'static str, text: String) -> Response {
    let mut response = Response::new(text.into());
    response.headers_mut().insert(CONTENT_TYPE, content_type.try_into().expect("it is ASCII"));
    response
}

/// A service's answer, with its status, type and body and nothing else.
pub(super) fn relay(answer: reqwest::Response) -> Response {
    let mut response = status(answer.status());
    if let Some(content_type) = answer.headers().get(CONTENT_TYPE) {
        response.headers_mut().insert(CONTENT_TYPE, content_type.clone());
    }
    *response.body_mut() = answer.into();
    response
}
