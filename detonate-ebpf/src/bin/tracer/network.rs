//! The programs that record the kernel's own view of the network: where a syscall really connects
//! or sends, and how a TCP handshake ends. A process can change an address in its memory after the
//! kernel has read it, but not these.

use aya_ebpf::macros::{cgroup_sock_addr, map, raw_tracepoint};
use aya_ebpf::maps::HashMap;
use aya_ebpf::programs::{RawTracePointContext, SockAddrContext};
use detonate_common::config::Watch;
use detonate_common::record::{Socket, item, kind};

use crate::ids::Ids;
use crate::kernel::{checked, offset, read, volatile};
use crate::record::{Priority, count_loss, emit};
use crate::watch;

const AF_INET: u16 = 2;
const AF_INET6: u16 = 10;
const TCP_ESTABLISHED: u32 = 1;
const TCP_SYN_SENT: u32 = 2;
const TCP_SYN_RECV: u32 = 3;
/// What a cgroup program returns to let the syscall go on.
const ALLOW: i32 = 1;

/// Who began a handshake.
#[derive(Clone, Copy)]
#[repr(C)]
struct Initiator {
    watch: Watch,
    inode: u64,
    ids: Ids,
}

/// The handshakes under way, by the address of their `struct sock`.
#[map]
static HANDSHAKES: HashMap<u64, Initiator> = HashMap::with_max_entries(4096, 0);

#[inline(always)]
pub fn is_ip(family: u16) -> bool {
    family == AF_INET || family == AF_INET6
}

/// Fills `ends` from the `struct sock` at `sock`.
#[unsafe(no_mangle)]
#[inline(never)]
pub extern "C" fn socket_ends(ends: &mut Socket, sock: u64) -> u32 {
    let Some(ends) = checked(ends) else { return 0 };
    *ends = empty_socket(read(sock + offset!(sock_family)), read(sock + offset!(sock_protocol)));
    match ends.family {
        AF_INET => {
            ends.local[0] = read(sock + offset!(sock_local));
            ends.remote[0] = read(sock + offset!(sock_remote));
        }
        AF_INET6 => {
            ends.local = read(sock + offset!(sock_local6));
            ends.remote = read(sock + offset!(sock_remote6));
        }
        _ => return 0,
    }
    ends.local_port = read(sock + offset!(sock_local_port));
    ends.remote_port = read(sock + offset!(sock_remote_port));
    0
}

#[inline(always)]
fn empty_socket(family: u16, protocol: u16) -> Socket {
    let (port, address) = ([0; 2], [0; 4]);
    Socket {
        family,
        protocol,
        local_port: port,
        remote_port: port,
        local: address,
        remote: address,
    }
}

/// A handshake begins in the connecting thread, but usually ends in an interrupt of another task.
#[raw_tracepoint(tracepoint = "inet_sock_set_state")]
fn inet_sock_set_state(context: RawTracePointContext) -> u32 {
    let sock: u64 = context.arg(0);
    let (old, new) = (context.arg::<u64>(1) as u32, context.arg::<u64>(2) as u32);
    if new == TCP_SYN_SENT {
        let Some(watch) = watch::current() else {
            // If a handshake's end was missed, its address may now be this untraced socket's.
            _ = HANDSHAKES.remove(sock);
            return 0;
        };
        let file: u64 = read(read::<u64>(sock + offset!(sock_socket)) + offset!(socket_file));
        let inode = read(read::<u64>(file + offset!(file_inode)) + offset!(inode_number));
        if HANDSHAKES.insert(sock, Initiator { watch, inode, ids: Ids::current() }, 0).is_err() {
            count_loss(watch);
        }
    } else if old == TCP_SYN_SENT {
        // SAFETY: the value is copied at once.
        let Some(initiator) = unsafe { HANDSHAKES.get(sock) }.copied() else { return 0 };
        _ = HANDSHAKES.remove(sock);
        emit(initiator.watch, kind::CONNECTION, initiator.ids, Priority::Rare, |record| {
            record.header.args[0] = initiator.inode;
            record.header.result = (new == TCP_ESTABLISHED || new == TCP_SYN_RECV).into();
            let mut ends = empty_socket(0, 0);
            socket_ends(&mut ends, sock);
            record.push(0, item::STRUCT, ends);
        });
    }
    0
}

#[cgroup_sock_addr(connect4)]
fn connect4(context: SockAddrContext) -> i32 {
    destination(&context, AF_INET)
}

#[cgroup_sock_addr(connect6)]
fn connect6(context: SockAddrContext) -> i32 {
    destination(&context, AF_INET6)
}

#[cgroup_sock_addr(sendmsg4)]
fn sendmsg4(context: SockAddrContext) -> i32 {
    destination(&context, AF_INET)
}

#[cgroup_sock_addr(sendmsg6)]
fn sendmsg6(context: SockAddrContext) -> i32 {
    destination(&context, AF_INET6)
}

#[inline(always)]
fn destination(context: &SockAddrContext, family: u16) -> i32 {
    let Some(watch) = watch::current() else { return ALLOW };
    // SAFETY: the kernel passes a valid context.
    let address = unsafe { &*context.sock_addr };
    let mut ends = empty_socket(family, volatile(&address.protocol) as u16);
    ends.remote_port = (volatile(&address.user_port) as u16).to_ne_bytes();
    if family == AF_INET {
        ends.remote[0] = volatile(&address.user_ip4);
    } else {
        let [a, b, c, d] = &address.user_ip6;
        ends.remote = [volatile(a), volatile(b), volatile(c), volatile(d)];
    }
    emit(watch, kind::DESTINATION, Ids::current(), Priority::Rare, |record| {
        record.push(0, item::STRUCT, ends);
    });
    ALLOW
}
