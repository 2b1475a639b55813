//! Receives UDP to any address: DNS is answered, and anything else only recorded.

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
use super::inspect::Part;
use super::link::Link;
use super::site::Site;
use crate::evidence::traffic::{Content, Transport};
use detonate_broker::redirect::DNS_PORT;

pub(super) async fn serve(site: Arc<Site>, socket: UdpSocket) {
    let mut buffer = vec![0; 64 << 10];
    let mut has_dropped = false;
    loop {
        let mut next = || receive(&site, &socket, &mut buffer);
        let received = tokio::select! {
            biased;
            () = site.stopped() => None,
            received = socket.async_io(Interest::READABLE, &mut next) => Some(received),
        };
        // The runtime may not have heard of the last datagrams yet, so ask the kernel.
        let received = received.unwrap_or_else(next);
        if !has_dropped && drops(&socket) > 0 {
            has_dropped = true;
            site.gap("datagrams-lost", "UDP came faster than the gateway could read it");
        }
        match received {
            Ok((link, length)) => handle(&link, &socket, &buffer[..length]).await,
            Err(cause) if cause.kind() == io::ErrorKind::WouldBlock => return,
            Err(cause) => return site.gap("gateway-failed", format!("cannot read UDP: {cause}")),
        }
    }
}

async fn handle(link: &Link, socket: &UdpSocket, packet: &[u8]) {
    if link.destination.port() == DNS_PORT
        && let Some(answer) = dns::answer(link, packet).await
    {
        // A client that misses its answer asks again.
        _ = reply(link, socket, &answer);
        return;
    }
    let found = link.inspect(vec![Part::new("body", packet)]).await;
    let fate = link.judge(&found, Some("UDP is never passed on".into()));
    if matches!(packet, [0xc0..=0xff, 0, 0, 0, 1, ..]) && packet.len() >= 1200 {
        return link.record_unread("it is QUIC, which the gateway does not speak", &fate, found);
    }
    let body = link.excerpt(packet, packet.len() as u64);
    link.record(link.arrival.get(), Content::Raw { body }, &fate, found);
}

fn receive(site: &Arc<Site>, socket: &UdpSocket, buffer: &mut [u8]) -> io::Result<(Link, usize)> {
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
    let client = message.address.and_then(|from| {
        let v4 = from.as_sockaddr_in().map(|&from| SocketAddr::from(from));
        v4.or_else(|| from.as_sockaddr_in6().map(|&from| from.into()))
    });
    let (client, destination) = client.zip(destination).ok_or(io::ErrorKind::InvalidData)?;
    let link = Link::new(Arc::clone(site), Transport::Udp, client, destination);
    link.arrival.set(stamp);
    Ok((link, message.bytes))
}

/// Sends `packet` from the address that the client wrote to.
fn reply(link: &Link, socket: &UdpSocket, packet: &[u8]) -> nix::Result<usize> {
    let send = |source| {
        let to = SockaddrStorage::from(link.client);
        sendmsg(
            socket.as_raw_fd(),
            &[IoSlice::new(packet)],
            &[source],
            MsgFlags::empty(),
            Some(&to),
        )
    };
    match link.destination {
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
fn drops(socket: &UdpSocket) -> u32 {
    let mut counters = [0u32; libc::SK_MEMINFO_DROPS as usize + 1];
    let mut length = size_of_val(&counters) as libc::socklen_t;
    let (socket, out) = (socket.as_raw_fd(), counters.as_mut_ptr().cast());
    // SAFETY: the kernel writes at most `length` bytes, which is the size of `counters`.
    unsafe { libc::getsockopt(socket, libc::SOL_SOCKET, libc::SO_MEMINFO, out, &raw mut length) };
    counters[libc::SK_MEMINFO_DROPS as usize]
}
