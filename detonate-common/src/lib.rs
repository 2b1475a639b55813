//! The data layouts that the kernel programs and the tracer share.
//!
//! The *kernel programs* are the eBPF programs in `detonate-ebpf`, and the *tracer* is the code
//! that loads them. Before it does, it fills in a [`config::Config`], which holds a [`plan::Plan`]
//! for each syscall. The programs follow that plan to build a [`record`], and send it through a BPF
//! ring buffer, *the ring*.
#![no_std]

pub mod config;
pub mod offsets;
pub mod plan;
pub mod record;
