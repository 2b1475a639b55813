//! Receives the UDP that a sandbox sends to any address. DNS is answered. Anything else is only
//! recorded, and never passed on.

use std::io::{self, IoSlice, IoSliceMut};
use std::net::SocketAddr;
use std::os::fd::AsRawFd;
use std::sync::Arc;

use nix::sys::socket::{
    ControlMessage, ControlMessageOwned, MsgFlags, SockaddrIn, SockaddrIn6, SockaddrStorage,
    recvmsg, sendmsg,
};
use nix::sys::time::TimeSpec;
use tokio::io::Interest;
use tokio::net::UdpSocket;

use super::dns;
use super::flow::Flow;
use super::inspect::Part;
use super::listener::SandboxListener;
use detonate_broker::redirect::DNS_PORT;
use detonate_evidence::GapKind;
use detonate_evidence::traffic::{Content, Transport};

/// UDP's length field has 16 bits.
const MAX_DATAGRAM_BYTES: usize = 64 << 10;
/// RFC 9000 has the first packet of a QUIC connection padded to this length.
const MIN_QUIC_INITIAL_BYTES: usize = 1200;

pub(super) async fn serve(listener: Arc<SandboxListener>, socket: UdpSocket) {
    let mut buffer = vec![0; MAX_DATAGRAM_BYTES];
    let mut has_dropped = false;
    loop {
        let mut next = || receive(&listener, &socket, &mut buffer);
        let received = tokio::select! {
            biased;
            () = listener.stopped() => None,
            received = socket.async_io(Interest::READABLE, &mut next) => Some(received),
        };
        // The runtime may not have heard of the last datagrams yet, so ask the kernel.
        let received = received.unwrap_or_else(next);
        if !has_dropped && dropped_count(&socket) > 0 {
            has_dropped = true;
            listener.gap(GapKind::DatagramsLost, "UDP came faster than the gateway could read it");
        }
        match received {
            Ok((flow, length)) => handle(&flow, &socket, &buffer[..length]).await,
            Err(cause) if cause.kind() == io::ErrorKind::WouldBlock => return,
            Err(cause) => {
                return listener.gap(GapKind::GatewayFailed, format!("cannot read UDP: {cause}"));
            }
        }
    }
}

async fn handle(flow: &Flow, socket: &UdpSocket, packet: &[u8]) {
    if flow.destination.port() == DNS_PORT
        && let Some(answer) = dns::answer(flow, packet).await
    {
        // A peer that misses its answer asks again.
        _ = reply(flow, socket, &answer);
        return;
    }
    let inspection = flow.inspect(vec![Part::new("body", packet)]).await;
    let disposition = flow.decide(&inspection, Some("UDP is never passed on".into()));
    if is_quic_initial(packet) {
        return flow.record_unread(
            "it is QUIC, which the gateway does not speak",
            &disposition,
            inspection,
        );
    }
    let body = flow.excerpt(packet, packet.len() as u64);
    flow.record(flow.arrival.get(), Content::Raw { body }, &disposition, inspection);
}

/// Whether `packet` has the long header of QUIC version 1, and the length of a first packet.
fn is_quic_initial(packet: &[u8]) -> bool {
    matches!(packet, [0xc0..=0xff, 0, 0, 0, 1, ..]) && packet.len() >= MIN_QUIC_INITIAL_BYTES
}

fn receive(
    listener: &Arc<SandboxListener>,
    socket: &UdpSocket,
    buffer: &mut [u8],
) -> io::Result<(Flow, usize)> {
    let mut parts = [IoSliceMut::new(buffer)];
    let mut control = nix::cmsg_space!(TimeSpec, libc::sockaddr_in6);
    let (socket, flags) = (socket.as_raw_fd(), MsgFlags::empty());
    let message = recvmsg::<SockaddrStorage>(socket, &mut parts, Some(&mut control), flags)?;
    let (mut stamp, mut destination) = (None, None);
    for item in message.cmsgs()? {
        match item {
            ControlMessageOwned::ScmTimestampns(time) => stamp = Some(time),
            ControlMessageOwned::Ipv4OrigDstAddr(to) => {
                destination = Some(SockaddrIn::from(to).into())
            }
            ControlMessageOwned::Ipv6OrigDstAddr(to) => {
                destination = Some(SockaddrIn6::from(to).into())
            }
            _ => {}
        }
    }
    let source = message.address.and_then(|from| {
        let v4 = from.as_sockaddr_in().map(|&from| SocketAddr::from(from));
        v4.or_else(|| from.as_sockaddr_in6().map(|&from| from.into()))
    });
    let (source, destination) = source.zip(destination).ok_or(io::ErrorKind::InvalidData)?;
    let flow = Flow::new(Arc::clone(listener), Transport::Udp, source, destination);
    flow.arrival.set(stamp);
    Ok((flow, message.bytes))
}

/// Sends `packet` from the address that the peer wrote to.
fn reply(flow: &Flow, socket: &UdpSocket, packet: &[u8]) -> nix::Result<usize> {
    let send = |source| {
        let to = SockaddrStorage::from(flow.source);
        sendmsg(
            socket.as_raw_fd(),
            &[IoSlice::new(packet)],
            &[source],
            MsgFlags::empty(),
            Some(&to),
        )
    };
    match flow.destination {
        SocketAddr::V4(from) => {
            let from = libc::in_addr { s_addr: u32::from_ne_bytes(from.ip().octets()) };
            let info = libc::in_pktinfo { ipi_ifindex: 0, ipi_spec_dst: from, ipi_addr: from };
            send(ControlMessage::Ipv4PacketInfo(&info))
        }
        SocketAddr::V6(from) => {
            let from = libc::in6_addr { s6_addr: from.ip().octets() };
            let info = libc::in6_pktinfo { ipi6_ifindex: 0, ipi6_addr: from };
            send(ControlMessage::Ipv6PacketInfo(&info))
        }
    }
}

/// How many datagrams the kernel has dropped because the socket's buffer was full.
fn dropped_count(socket: &UdpSocket) -> u32 {
    let mut counters = [0u32; libc::SK_MEMINFO_DROPS as usize + 1];
    let mut length = size_of_val(&counters) as libc::socklen_t;
    let (socket, out) = (socket.as_raw_fd(), counters.as_mut_ptr().cast());
    // SAFETY: the kernel writes at most `length` bytes, which is the size of `counters`.
    unsafe { libc::getsockopt(socket, libc::SOL_SOCKET, libc::SO_MEMINFO, out, &raw mut length) };
    counters[libc::SK_MEMINFO_DROPS as usize]
}
