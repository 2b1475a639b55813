//! Records a stream whose protocol the gateway does not speak, and relays it if its host is
//! allowed.
//!
//! Such a stream has no requests, so it is inspected and recorded a *burst* at a time: what the
//! peer sent without a pause. A WebSocket is treated the same way, once its frames are unmasked.

use std::io;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use tokio::io::{AsyncReadExt, AsyncWriteExt, ReadHalf, WriteHalf, copy, split};
use tokio::time::{sleep, timeout};

use super::connection::Streams;
use super::flow::{Disposition, Flow};
use super::http::Unmasker;
use super::inspect::Part;
use super::spool::Spool;
use super::stream::{Stream, send};
use super::{service, tls};
use detonate_evidence::GapKind;
use detonate_evidence::clock::Timestamp;
use detonate_evidence::traffic::Content;

/// A burst of this size is taken to have more behind it.
const LONG_BURST_BYTES: usize = 4 << 10;
/// How long that is waited for.
const BURST_PAUSE: Duration = Duration::from_millis(20);
const READ_BYTES: usize = 32 << 10;
/// After this much silence the gateway hangs up, so that a peer does not wait for ever.
const IDLE_TIMEOUT: Duration = Duration::from_secs(3);

/// Serves a protocol that the gateway does not know, until it ends or switches to TLS.
pub(super) async fn serve(flow: &Flow, mut streams: Streams) -> Option<Streams> {
    let mut relay = Relay::new(flow, None);
    if streams.peer.buffered().starts_with(b"SSH-") {
        let disposition = flow.decide(&<_>::default(), Some("SSH cannot be searched".into()));
        flow.record_unread(
            "it is SSH, which the gateway cannot read",
            &disposition,
            <_>::default(),
        );
        (relay.disposition, streams.service) = (disposition, None);
    } else if !flow.is_simulated && streams.service.is_none() {
        match service::connect(flow, &[]).await {
            Ok((service, _)) => streams.service = Some(service),
            Err(disposition) => relay.disposition = disposition,
        }
    }
    relay.run(streams).await
}

/// Serves a connection that has become a WebSocket.
pub(super) async fn serve_websocket(flow: &Flow, streams: Streams) {
    Relay::new(flow, Some(Unmasker::default())).run(streams).await;
}

/// Records what is left on a connection that is over, and passes none of it on.
pub(super) async fn drain(flow: &Flow, mut peer: Stream) {
    let mut relay = Relay::new(flow, None);
    relay.disposition = flow.screen(&<_>::default(), Some("it is not part of a request".into()));
    _ = peer.shutdown().await;
    relay.run(Streams { peer, service: None }).await;
}

/// Copies the service's bytes to the peer, and then closes that direction.
async fn inbound(
    flow: &Flow,
    service: Option<&mut ReadHalf<Stream>>,
    peer: &mut WriteHalf<Stream>,
) {
    match service {
        Some(service) => _ = flow.listener.unless_stopped(copy(service, peer)).await,
        None if !flow.is_simulated => {}
        None => {
            while let Some(left) = IDLE_TIMEOUT.checked_sub(flow.arrival.age()) {
                sleep(left).await;
            }
        }
    }
    _ = peer.shutdown().await;
}

/// What a peer sent without a pause.
struct Burst {
    time: Timestamp,
    /// The bytes as they were sent.
    wire: Spool,
    /// What a WebSocket's frames hold.
    payload: Spool,
    /// The start of a TLS ClientHello that ended it.
    client_hello: Option<Vec<u8>>,
    is_last: bool,
    /// Why it was cut off.
    limit: Option<String>,
}

/// Moves the bytes of one connection in both directions.
struct Relay<'a> {
    flow: &'a Flow,
    unmasker: Option<Unmasker>,
    /// What becomes of bursts when there is no real service.
    disposition: Disposition,
    /// The bytes that have gone nowhere.
    discarded: u64,
}

impl<'a> Relay<'a> {
    fn new(flow: &'a Flow, unmasker: Option<Unmasker>) -> Self {
        Self { flow, unmasker, disposition: Disposition::Simulated, discarded: 0 }
    }

    async fn run(mut self, streams: Streams) -> Option<Streams> {
        let flow = self.flow;
        let (mut from_peer, mut to_peer) = split(streams.peer);
        let (mut from_service, mut to_service) = streams.service.map(split).unzip();
        let client_hello = {
            let mut inbound = pin!(inbound(flow, from_service.as_mut(), &mut to_peer));
            let mut outbound = pin!(self.outbound(&mut from_peer, to_service.as_mut()));
            tokio::select! {
                () = &mut inbound => outbound.await.ok()?,
                client_hello = &mut outbound => {
                    // A peer that has closed its half may still wait for the reply.
                    if !flow.is_simulated && matches!(client_hello, Ok(None)) {
                        inbound.await;
                    }
                    client_hello.ok()?
                }
            }
        }?;
        let mut peer = from_peer.unsplit(to_peer);
        peer.put_back(&client_hello);
        let service = from_service.zip(to_service).map(|(from, to)| from.unsplit(to));
        Some(Streams { peer, service })
    }

    /// Records and relays what the peer sends. Gives the TLS ClientHello, if that is what ends it.
    async fn outbound(
        &mut self,
        peer: &mut ReadHalf<Stream>,
        mut service: Option<&mut WriteHalf<Stream>>,
    ) -> io::Result<Option<Vec<u8>>> {
        let flow = self.flow;
        loop {
            let Burst { time, wire, payload, client_hello, is_last, limit } =
                self.read_burst(peer).await;
            let wire = Arc::new(wire);
            let body = if self.unmasker.is_some() { Arc::new(payload) } else { Arc::clone(&wire) };
            if wire.len() > 0 {
                let inspection = flow.inspect(vec![Part::body(&body)]).await;
                let disposition = match &service {
                    Some(_) => flow.screen(&inspection, limit.clone()),
                    None => self.disposition.clone(),
                };
                if body.len() > 0 {
                    let body = flow.excerpt(body.head(), body.len());
                    let is_framed = self.unmasker.is_some();
                    let content =
                        if is_framed { Content::Websocket { body } } else { Content::Raw { body } };
                    flow.record(time, content, &disposition, inspection);
                }
                match &mut service {
                    Some(service) if disposition == Disposition::Passed => {
                        for chunk in wire.chunks() {
                            flow.listener.unless_stopped(send(service, &chunk?)).await?;
                        }
                    }
                    Some(_) => return Err(io::ErrorKind::PermissionDenied.into()),
                    None => self.discarded += wire.len(),
                }
            }
            let total = flow.shared().spools.check(self.discarded).err();
            if let Some(limit) = limit.or(total.map(|limit| limit.to_string())) {
                flow.gap(GapKind::UploadLimit, limit);
                return Err(io::ErrorKind::FileTooLarge.into());
            }
            if let Some(service) = service.as_mut().filter(|_| is_last) {
                flow.listener.unless_stopped(service.shutdown()).await?;
            }
            if is_last || client_hello.is_some() {
                return Ok(client_hello);
            }
        }
    }

    async fn read_burst(&mut self, peer: &mut ReadHalf<Stream>) -> Burst {
        let (flow, spools) = (self.flow, &self.flow.shared().spools);
        let (time, wire, payload) = (flow.arrival.get(), spools.open(), spools.open());
        let mut burst =
            Burst { time, wire, payload, client_hello: None, is_last: false, limit: None };
        let mut bytes = Vec::with_capacity(READ_BYTES);
        let mut read = peer.read_buf(&mut bytes).await;
        burst.time = flow.arrival.get();
        loop {
            if let Err(cause) = read {
                flow.gap(GapKind::MalformedTraffic, cause);
            }
            burst.is_last = bytes.is_empty();
            if self.unmasker.is_none() && !flow.is_simulated && !flow.tls {
                burst.client_hello = tls::find_client_hello(&bytes).map(|at| bytes.split_off(at));
            }
            let mut spooled = burst.wire.push(&bytes);
            if let Some(unmasker) = &mut self.unmasker {
                spooled = spooled.and(burst.payload.push(&unmasker.payload(&bytes)));
            }
            burst.limit = spooled.err().map(|limit| limit.to_string());
            let is_short = burst.wire.len() < LONG_BURST_BYTES as u64;
            if is_short || burst.is_last || burst.limit.is_some() || burst.client_hello.is_some() {
                return burst;
            }
            bytes.clear();
            match timeout(BURST_PAUSE, peer.read_buf(&mut bytes)).await {
                Ok(next) => read = next,
                Err(_) => return burst,
            }
        }
    }
}
