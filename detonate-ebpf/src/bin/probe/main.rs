//! The tracer's kernel programs. They use nothing newer than Linux 5.15.
//!
//! Functions marked `#[unsafe(no_mangle)]` and `#[inline(never)]` are *global* to the verifier: it
//! checks each once, on its own, instead of at every call and in every turn of a loop. That keeps
//! loading fast. In return they take only integers and pointers, which must be
//! [`kernel::checked`]. Calls may nest eight deep, and a path's walk takes all eight.
#![no_std]
#![no_main]
#![feature(asm_experimental_arch)]

mod capture;
mod file;
mod kernel;
mod network;
mod path;
mod process;
mod record;
mod scope;
mod syscall;

#[unsafe(link_section = "license")]
#[unsafe(no_mangle)]
static LICENSE: [u8; 13] = *b"Dual MIT/GPL\0";

/// Never reached: the verifier would reject this loop.
#[panic_handler]
fn panic(_: &core::panic::PanicInfo) -> ! {
    loop {}
}
