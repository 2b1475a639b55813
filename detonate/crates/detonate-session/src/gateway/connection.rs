//! Serves one TCP connection, and hands it to the module for the protocol that it speaks.
//!
//! A connection may change protocol, as by TLS, `CONNECT` or `STARTTLS`. Each protocol in turn is a
//! *layer*. A *greeting* is what a service sends first in protocols such as SMTP, and a peer that
//! stays silent is taken to wait for one.

use std::net::{Shutdown, SocketAddr};
use std::sync::Arc;
use std::time::Duration;

use socket2::SockRef;
use tokio::io::{AsyncBufReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::time::{sleep, timeout};

use super::flow::{Disposition, Flow};
use super::listener::SandboxListener;
use super::mail::smtp;
use super::protocol::{Protocol, recognise};
use super::socket::{ArrivalTime, PeerSocket};
use super::stream::{Stream, send};
use super::{dns, http, raw, service, tls};
use detonate_broker::redirect::DNS_PORT;
use detonate_evidence::GapKind;
use detonate_evidence::traffic::Transport;

/// The most protocols that one connection may speak in turn.
const MAX_LAYERS: usize = 6;
/// How long a connection may go on after its sandbox has ended.
const SHUTDOWN_GRACE: Duration = Duration::from_secs(10);
/// A connection that has been silent this long is closed if only the reserved ones are free.
const IDLE_TIMEOUT: Duration = Duration::from_secs(10);
const IDLE_CHECK_INTERVAL: Duration = Duration::from_secs(2);
const RESERVED_CONNECTIONS: usize = 32;
/// How long a peer may be silent before it is taken to wait for a greeting.
const GREETING_DELAY: Duration = Duration::from_secs(2);
/// The same for an allowed host, where a wrong guess costs only a connection.
const ALLOWED_GREETING_DELAY: Duration = Duration::from_millis(50);

const DNS_OVER_TLS_PORT: u16 = 853;
const SMTP_PORTS: [u16; 3] = [25, 587, 2525];
const SMTP_OVER_TLS_PORT: u16 = 465;
const WEB_PORTS: [u16; 5] = [80, 443, 8000, 8080, 8443];

/// The two sides of a connection, as one layer hands them to the next.
pub(super) struct Streams {
    pub peer: Stream,
    /// The connection to the real service, if one is open.
    pub service: Option<Stream>,
}

pub(super) async fn serve(listener: Arc<SandboxListener>, socket: TcpStream, source: SocketAddr) {
    let Ok(destination) = socket.local_addr() else {
        return listener.gap(GapKind::GatewayFailed, "a connection has no address");
    };
    _ = socket.set_nodelay(true);
    let flow = Flow::new(Arc::clone(&listener), Transport::Tcp, source, destination);
    let socket = Arc::new(socket);
    let arrival = flow.arrival.clone();
    let peer = Stream::new(PeerSocket {
        socket: Arc::clone(&socket),
        arrival: arrival.clone(),
        ignores_write_errors: flow.is_simulated,
    });
    let close = async {
        must_close(&listener, &arrival).await;
        // The layers then read to the end, and record what they have.
        _ = SockRef::from(&*socket).shutdown(Shutdown::Both);
        std::future::pending().await
    };
    tokio::select! {
        () = Box::pin(serve_layers(flow, Streams { peer, service: None })) => {}
        () = close => {}
    }
}

/// Waits until a connection has outlived its sandbox, or is idle while others need its place.
async fn must_close(listener: &SandboxListener, arrival: &ArrivalTime) {
    // The kernel closes a dead process's sockets, so this is for one that outlives its sandbox.
    let outlived = async {
        listener.stopped().await;
        sleep(SHUTDOWN_GRACE).await;
    };
    // Some peers never close what they keep alive.
    let evicted = async {
        let has_room = || listener.shared.connections.available_permits() > RESERVED_CONNECTIONS;
        while arrival.age() < IDLE_TIMEOUT || has_room() {
            sleep(IDLE_CHECK_INTERVAL).await;
        }
    };
    tokio::select! {
        () = outlived => {}
        () = evicted => {}
    }
}

async fn serve_layers(mut flow: Flow, mut streams: Streams) {
    let (mut has_payload, mut may_greet) = (false, true);
    for _ in 0..MAX_LAYERS {
        if may_greet && let Err(disposition) = greet(&flow, &mut streams).await {
            flow.record_empty(&disposition, <_>::default());
            return raw::drain(&flow, streams.peer).await;
        }
        let protocol = detect_protocol(&flow, &mut streams).await;
        if matches!(protocol, Some(Protocol::Http1 | Protocol::Http2)) {
            // HTTP makes its own, and a service may take only one connection at a time.
            streams.service = None;
        }
        let next = match protocol {
            None if has_payload => return,
            None => return record_empty_connection(&flow).await,
            Some(Protocol::Tls) => {
                tls::terminate(&mut flow, streams).await.map(|(streams, is_http)| {
                    may_greet &= !is_http && !has_payload;
                    streams
                })
            }
            Some(Protocol::Http1) => http::serve_http1(&flow, streams.peer).await,
            Some(Protocol::Http2) => return http::serve_http2(&flow, streams.peer).await,
            Some(Protocol::Smtp) => smtp::serve(&flow, streams).await,
            Some(Protocol::Other)
                if matches!(flow.destination.port(), DNS_PORT | DNS_OVER_TLS_PORT) =>
            {
                return dns::serve(&flow, streams.peer).await;
            }
            Some(Protocol::Other) => raw::serve(&flow, streams).await,
        };
        let Some(next) = next else { return };
        (streams, has_payload) = (next, protocol != Some(Protocol::Tls));
        may_greet &= !has_payload;
    }
    flow.gap(
        GapKind::MalformedTraffic,
        format!("a connection changed protocol {MAX_LAYERS} times"),
    );
}

/// Sends a silent peer a simulated greeting, or connects to the real service for its own.
async fn greet(flow: &Flow, streams: &mut Streams) -> Result<(), Disposition> {
    let delay = match flow.destination.port() {
        port if SMTP_PORTS.contains(&port) => Duration::ZERO,
        SMTP_OVER_TLS_PORT if flow.tls => Duration::ZERO,
        DNS_PORT | SMTP_OVER_TLS_PORT => return Ok(()),
        port if WEB_PORTS.contains(&port) => return Ok(()),
        _ if !flow.is_simulated => ALLOWED_GREETING_DELAY,
        _ => GREETING_DELAY,
    };
    if timeout(delay, streams.peer.fill_buf()).await.is_err() {
        if flow.is_simulated {
            _ = send(&mut streams.peer, smtp::GREETING).await;
        } else if streams.service.is_none() {
            streams.service = Some(service::connect(flow, &[]).await?.0);
        }
    }
    Ok(())
}

/// Waits for the peer's first bytes, and passes the service's on meanwhile.
async fn detect_protocol(flow: &Flow, streams: &mut Streams) -> Option<Protocol> {
    let Streams { peer, service } = streams;
    while let Some(open) = service {
        tokio::select! {
            biased;
            _ = peer.fill_buf() => break,
            greeting = open.fill_buf() => match greeting {
                Ok(bytes @ [_, ..]) if send(peer, bytes).await.is_ok() => {
                    let count = bytes.len();
                    open.consume(count);
                }
                _ => {
                    _ = peer.shutdown().await;
                    *service = None;
                }
            },
        }
    }
    if let Err(cause) = peer.fill_buf().await {
        flow.gap(GapKind::MalformedTraffic, cause);
    }
    while !peer.buffered().is_empty() {
        match recognise(peer.buffered()) {
            Some(protocol) => return Some(protocol),
            None if matches!(timeout(GREETING_DELAY, peer.read_more()).await, Ok(Ok(true))) => {}
            None => return Some(Protocol::Other),
        }
    }
    None
}

/// Records a connection on which nothing was sent.
pub(super) async fn record_empty_connection(flow: &Flow) {
    let inspection = flow.inspect(Vec::new()).await;
    // A client may open a spare connection during a call and close it long after, which is no request to refuse.
    let disposition = match flow.is_simulated || flow.is_approved() {
        true => flow.screen(&inspection, None),
        false => Disposition::Refused("nothing was sent".into()),
    };
    // Some peers check the certificate only after the handshake, and then just hang up.
    if flow.tls && flow.arrival.age() < 2 * GREETING_DELAY && !flow.listener.is_hurried() {
        let cause = "the client hung up after the handshake, as if it refused the certificate";
        return flow.record_unread(cause, &disposition, inspection);
    }
    flow.record_empty(&disposition, inspection);
}
