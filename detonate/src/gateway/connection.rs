//! Finds out what a TCP connection speaks, layer by layer, from its bytes and not from its port.

use std::net::{Shutdown, SocketAddr};
use std::sync::Arc;
use std::time::Duration;

use socket2::SockRef;
use tokio::io::{AsyncBufReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::time::{sleep, timeout};

use super::link::{Fate, Link};
use super::mail::smtp;
use super::site::Site;
use super::stream::{Stream, Tap, send};
use super::{dns, http, raw, tls, upstream};
use crate::evidence::traffic::Transport;
use detonate_broker::redirect::DNS_PORT;

/// How often a connection may change protocol, as by TLS, `CONNECT` or `STARTTLS`.
const LAYERS: usize = 6;
/// How long a connection may go on after its sandbox has ended.
const GRACE: Duration = Duration::from_secs(10);
/// A connection that has been silent this long is closed when no more than `SPARE` others fit.
const IDLE: Duration = Duration::from_secs(10);
const SPARE: usize = 32;
/// How long a client may be silent before it is taken to wait for a greeting.
const SILENCE: Duration = Duration::from_secs(2);
/// The same for an allowed host, where a wrong guess costs only a connection.
const SHORT_SILENCE: Duration = Duration::from_millis(50);

/// A connection between two protocols.
pub(super) struct Handover {
    pub client: Stream,
    /// The connection to the real service, if one is open.
    pub service: Option<Stream>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Protocol {
    Tls,
    Http1,
    Http2,
    Smtp,
    Other,
}

pub(super) async fn serve(site: Arc<Site>, socket: TcpStream, client: SocketAddr) {
    let Ok(destination) = socket.local_addr() else {
        return site.gap("gateway-failed", "a connection has no address");
    };
    _ = socket.set_nodelay(true);
    let link = Link::new(Arc::clone(&site), Transport::Tcp, client, destination);
    let socket = Arc::new(socket);
    let (arrival, is_forgiving) = (link.arrival.clone(), !link.is_allowed);
    let client = Stream::new(Tap { socket: Arc::clone(&socket), arrival, is_forgiving });
    let arrival = link.arrival.clone();
    let cut = async {
        // The kernel closes a dead process's sockets, so this is for one that outlives its sandbox.
        let outlived = async {
            site.stopped().await;
            sleep(GRACE).await;
        };
        // Some clients never close what they keep alive.
        let in_the_way = async {
            while arrival.age() < IDLE || site.shared.connections.available_permits() > SPARE {
                sleep(IDLE / 5).await;
            }
        };
        tokio::select! {
            () = outlived => {}
            () = in_the_way => {}
        }
        _ = SockRef::from(&*socket).shutdown(Shutdown::Both);
        std::future::pending().await
    };
    tokio::select! {
        () = Box::pin(follow(link, Handover { client, service: None })) => {}
        () = cut => {}
    }
}

async fn follow(mut link: Link, mut ends: Handover) {
    let (mut has_begun, mut may_greet) = (false, true);
    for _ in 0..LAYERS {
        if may_greet && let Err(fate) = greet(&link, &mut ends).await {
            link.record_empty(&fate, <_>::default());
            return raw::drain(&link, ends.client).await;
        }
        let protocol = await_opening(&link, &mut ends).await;
        if matches!(protocol, Some(Protocol::Http1 | Protocol::Http2)) {
            // HTTP makes its own, and a service may take only one connection at a time.
            ends.service = None;
        }
        let next = match protocol {
            None if has_begun => return,
            None => return record_silence(&link).await,
            Some(Protocol::Tls) => tls::terminate(&mut link, ends).await.map(|(ends, is_http)| {
                may_greet &= !is_http && !has_begun;
                ends
            }),
            Some(Protocol::Http1) => http::serve_1(&link, ends.client).await,
            Some(Protocol::Http2) => return http::serve_2(&link, ends.client).await,
            Some(Protocol::Smtp) => smtp::serve(&link, ends).await,
            Some(Protocol::Other) if matches!(link.destination.port(), DNS_PORT | 853) => {
                return dns::serve(&link, ends.client).await;
            }
            Some(Protocol::Other) => raw::serve(&link, ends).await,
        };
        let Some(next) = next else { return };
        (ends, has_begun) = (next, protocol != Some(Protocol::Tls));
        may_greet &= !has_begun;
    }
    link.gap("malformed-traffic", format!("a connection changed protocol {LAYERS} times"));
}

/// In some protocols the service speaks first. For a client that stays silent, this makes a
/// greeting up, or connects to the real service.
async fn greet(link: &Link, ends: &mut Handover) -> Result<(), Fate> {
    let patience = match link.destination.port() {
        25 | 587 | 2525 => Duration::ZERO,
        465 if link.tls => Duration::ZERO,
        DNS_PORT | 80 | 443 | 465 | 8000 | 8080 | 8443 => return Ok(()),
        _ if link.is_allowed => SHORT_SILENCE,
        _ => SILENCE,
    };
    if timeout(patience, ends.client.fill_buf()).await.is_err() {
        if !link.is_allowed {
            _ = send(&mut ends.client, smtp::GREETING).await;
        } else if ends.service.is_none() {
            ends.service = Some(upstream::connect(link, &[]).await?.0);
        }
    }
    Ok(())
}

/// Waits for the client's first bytes, and passes the service's on meanwhile.
async fn await_opening(link: &Link, ends: &mut Handover) -> Option<Protocol> {
    let Handover { client, service } = ends;
    while let Some(open) = service {
        tokio::select! {
            biased;
            _ = client.fill_buf() => break,
            greeting = open.fill_buf() => match greeting {
                Ok(bytes @ [_, ..]) if send(client, bytes).await.is_ok() => {
                    let count = bytes.len();
                    open.consume(count);
                }
                _ => {
                    _ = client.shutdown().await;
                    *service = None;
                }
            },
        }
    }
    if let Err(cause) = client.fill_buf().await {
        link.gap("malformed-traffic", cause);
    }
    while !client.ahead().is_empty() {
        match recognise(client.ahead()) {
            Some(protocol) => return Some(protocol),
            None if matches!(timeout(SILENCE, client.read_ahead()).await, Ok(Ok(true))) => {}
            None => return Some(Protocol::Other),
        }
    }
    None
}

/// The protocol that starts with `bytes`, or `None` if it takes more to tell.
fn recognise(bytes: &[u8]) -> Option<Protocol> {
    let method =
        bytes.iter().take_while(|byte| byte.is_ascii_alphabetic() || **byte == b'-').count();
    let (word, rest) = bytes.split_at(method);
    match rest {
        [0x16] if method == 0 => None,
        [0x16, 3, ..] if method == 0 => Some(Protocol::Tls),
        [b' ' | b'\r', ..]
            if [b"EHLO", b"HELO"].iter().any(|hello| word.eq_ignore_ascii_case(*hello)) =>
        {
            Some(Protocol::Smtp)
        }
        [] if method <= 16 && !word.iter().any(u8::is_ascii_lowercase) => None,
        [b' ', line @ ..] if (1..=16).contains(&method) => {
            let Some(end) = memchr::memchr(b'\n', line) else {
                // A long URL may come in pieces.
                let may_be_http =
                    line.iter().all(|byte| (b' '..=b'~').contains(byte) || *byte == b'\r')
                        && !word.iter().any(u8::is_ascii_lowercase);
                let too_long = line.len() > http::MAX_HEAD;
                return if may_be_http {
                    too_long.then_some(Protocol::Http1)
                } else {
                    Some(Protocol::Other)
                };
            };
            Some(match line[..end].trim_ascii_end() {
                b"* HTTP/2.0" if word == b"PRI" => Protocol::Http2,
                line if line.ends_with(b" HTTP/1.1") || line.ends_with(b" HTTP/1.0") => {
                    Protocol::Http1
                }
                _ => Protocol::Other,
            })
        }
        _ => Some(Protocol::Other),
    }
}

/// Records a connection on which nothing was sent.
async fn record_silence(link: &Link) {
    let found = link.inspect(Vec::new()).await;
    let fate = link.judge(&found, None);
    // Some clients check the certificate only after the handshake, and then just hang up.
    if link.tls && link.arrival.age() < 2 * SILENCE {
        let cause = "the client hung up after the handshake, as if it refused the certificate";
        return link.record_unread(cause, &fate, found);
    }
    link.record_empty(&fate, found);
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_protocol_is_known_by_its_first_bytes_however_they_are_cut() {
        for (opening, protocol) in [
            (&b"\x16\x03\x01"[..], Protocol::Tls),
            (b"PROPFIND /a?b HTTP/1.1\r\n", Protocol::Http1),
            (b"GET / HTTP/1.0\n", Protocol::Http1),
            (b"PRI * HTTP/2.0\r\n", Protocol::Http2),
            (b"EHLO me\r\n", Protocol::Smtp),
            (b"SET key value\r\n", Protocol::Other),
            (b"\0\0\0\x08", Protocol::Other),
        ] {
            let first = (1..=opening.len()).find_map(|length| recognise(&opening[..length]));
            assert_eq!(first, Some(protocol), "{}", opening.escape_ascii());
        }
        assert_eq!(recognise(b"ehlo me\r\n"), Some(Protocol::Smtp));
        assert_eq!(recognise(b"some words"), Some(Protocol::Other));
    }
}
