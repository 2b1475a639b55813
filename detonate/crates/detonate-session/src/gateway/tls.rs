//! Terminates a peer's TLS with a certificate of the run's own authority, so that what is inside
//! can be inspected. A peer that refuses the certificate is recorded as unread.

use std::fmt::Display;
use std::io::ErrorKind;
use std::sync::Arc;

use rustls::crypto::CryptoProvider;
use rustls::server::Acceptor;
use tokio_rustls::LazyConfigAcceptor;

use super::connection::{Streams, record_empty_connection};
use super::flow::Flow;
use super::inspect::Part;
use super::stream::Stream;
use super::{raw, service};
use detonate_evidence::GapKind;

/// The names of the HTTP versions in ALPN.
pub(super) const HTTP_2: &[u8] = b"h2";
pub(super) const HTTP_1: &[u8] = b"http/1.1";
/// The content type of a TLS handshake record, which is its first byte.
pub(super) const HANDSHAKE_RECORD: u8 = 0x16;

/// The cryptography for both sides.
pub(super) fn provider() -> Arc<CryptoProvider> {
    #[expect(
        deprecated,
        reason = "ring lacks post-quantum key exchange, but needs no CMake to build"
    )]
    Arc::new(rustls::crypto::ring::default_provider())
}

/// Shakes hands with the peer, and with the real service if a connection to it is open. Also
/// says whether the peer asked for HTTP. A failure is recorded.
pub(super) async fn terminate(flow: &mut Flow, streams: Streams) -> Option<(Streams, bool)> {
    let Streams { peer, service } = streams;
    let first_bytes = peer.buffered().to_vec();
    flow.tls = true;
    let started = match LazyConfigAcceptor::new(Acceptor::default(), peer).await {
        Ok(started) => started,
        Err(cause) => {
            flow.gap(GapKind::MalformedTraffic, format!("a TLS greeting cannot be read: {cause}"));
            return record_failure(flow, cause, &first_bytes).await;
        }
    };
    let hello = started.client_hello();
    flow.server_name = hello.server_name().map(str::to_owned);
    let offered: Vec<_> = hello.alpn().into_iter().flatten().collect();
    let http = [HTTP_2, HTTP_1].into_iter().find(|protocol| offered.contains(protocol));
    let protocol = http.or(offered.first().copied()).map(<[u8]>::to_vec);

    let name = flow.server_name.clone().unwrap_or_else(|| flow.host.clone());
    let mut config = match flow.shared().authority.config(vec![name]) {
        Ok(config) => config,
        Err(cause) => return record_failure(flow, cause.message, &first_bytes).await,
    };
    config.alpn_protocols = protocol.into_iter().collect();
    let peer = match started.into_stream(Arc::new(config)).await {
        Ok(peer) => Stream::new(peer),
        // A refusal is an alert. This is a process that exited in the middle of the handshake.
        Err(cause) if flow.listener.is_hurried() && cause.kind() != ErrorKind::InvalidData => {
            record_empty_connection(flow).await;
            return None;
        }
        Err(cause) => {
            let cause = format!("the client did not accept the gateway's TLS: {cause}");
            return record_failure(flow, cause, &first_bytes).await;
        }
    };
    let service = match service {
        None => None,
        Some(service) => match service::start_tls(flow, service, &[]).await {
            Ok((service, _)) => Some(service),
            Err(disposition) => {
                flow.record_empty(&disposition, <_>::default());
                raw::drain(flow, peer).await;
                return None;
            }
        },
    };
    Some((Streams { peer, service }, http.is_some()))
}

async fn record_failure<T>(flow: &Flow, cause: impl Display, first_bytes: &[u8]) -> Option<T> {
    let mut inspection = flow.inspect(Vec::new()).await;
    if inspection.leaks.is_empty() {
        inspection = flow.inspect(vec![Part::new("body", first_bytes)]).await;
    }
    let disposition = flow.decide(&inspection, Some("it cannot be searched".into()));
    flow.record_unread(cause, &disposition, inspection);
    None
}

/// Where a TLS ClientHello starts in `bytes`. Database and mail protocols switch to TLS part-way.
pub(super) fn find_client_hello(bytes: &[u8]) -> Option<usize> {
    memchr::memchr_iter(HANDSHAKE_RECORD, bytes).find(|&at| match bytes[at..] {
        // The record's type, version and length, then the message's type, length and version.
        [HANDSHAKE_RECORD, 3, 0..=4, high, low, 1, 0, inner_high, inner_low, 3, ..] => {
            let length = |high, low| usize::from(u16::from_be_bytes([high, low]));
            // A peer sends nothing more until it is answered.
            length(high, low) == length(inner_high, inner_low) + 4
                && bytes.len() <= at + 5 + length(high, low)
        }
        _ => false,
    })
}
