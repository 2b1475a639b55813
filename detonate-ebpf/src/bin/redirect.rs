//! The `sk_lookup` program of the sinkhole. It hands every TCP connection and UDP datagram in a
//! sandbox's network namespace to the gateway's sockets, unless it is addressed to the sandbox
//! itself.

#![no_std]
#![no_main]

use core::ptr::read_volatile;

use aya_ebpf::bindings::sk_action::SK_PASS;
use aya_ebpf::macros::{map, sk_lookup};
use aya_ebpf::maps::SockMap;
use aya_ebpf::programs::SkLookupContext;

const AF_INET6: u32 = 10;
const IPPROTO_UDP: u32 = 17;
/// The addresses that the broker gives the sandbox: 198.18.0.1 and 2001:2::1.
const OWN_V4: u32 = 0xc612_0001;
const OWN_V6_PREFIX: u32 = 0x2001_0002;

/// The gateway's sockets: TCP and UDP for IPv4, then for IPv6.
#[map]
static SOCKETS: SockMap = SockMap::with_max_entries(4, 0);

#[sk_lookup]
fn redirect(context: SkLookupContext) -> u32 {
    // SAFETY: the kernel passes a valid context.
    let lookup = unsafe { &*context.lookup };
    let ipv6 = field(&lookup.family) == AF_INET6;
    let own = if ipv6 {
        let word = |index: usize| u32::from_be(field(&lookup.local_ip6[index]));
        matches!([word(0), word(1), word(2), word(3)], [0 | OWN_V6_PREFIX, 0, 0, 1])
    } else {
        let address = u32::from_be(field(&lookup.local_ip4));
        address >> 24 == 127 || address == OWN_V4
    };
    if !own {
        let index = 2 * u32::from(ipv6) + u32::from(field(&lookup.protocol) == IPPROTO_UDP);
        // This fails only once the gateway has gone, and then the ordinary look-up refuses.
        _ = SOCKETS.redirect_sk_lookup(&context, index, 0);
    }
    SK_PASS
}

/// The verifier rewrites each access to the context, so the compiler must not merge or narrow any.
#[inline(always)]
fn field(field: &u32) -> u32 {
    // SAFETY: a reference is valid for reads.
    unsafe { read_volatile(field) }
}

#[panic_handler]
fn panic(_: &core::panic::PanicInfo) -> ! {
    loop {}
}

#[unsafe(link_section = "license")]
#[unsafe(no_mangle)]
static LICENSE: [u8; 13] = *b"Dual MIT/GPL\0";
