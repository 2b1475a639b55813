//! The tracer's kernel programs, which record the syscalls of watched cgroups. `detonate-common`
//! defines their terms: plan, record, item, watch and ring. They use no feature newer than Linux
//! 5.15.
//!
//! Functions marked `#[unsafe(no_mangle)]` and `#[inline(never)]` are *global* to the verifier: it
//! checks each once, on its own, instead of at every call and in every iteration of a loop. That
//! keeps loading fast. In return they take only integers and pointers, which must be
//! [`kernel::checked`]. Function calls may nest eight deep, and the walk of a path takes all eight.
#![no_std]
#![no_main]
#![feature(asm_experimental_arch)]

mod capture;
mod file;
mod ids;
mod kernel;
mod network;
mod path;
mod process;
mod record;
mod syscall;
mod watch;

#[unsafe(link_section = "license")]
#[unsafe(no_mangle)]
static LICENSE: [u8; 13] = *b"Dual MIT/GPL\0";

/// Never reached: the verifier would reject this loop.
#[panic_handler]
fn panic(_: &core::panic::PanicInfo) -> ! {
    loop {}
}
