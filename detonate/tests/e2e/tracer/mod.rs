//! Tests of the tracer and of `detonate strace`. `cargo xtask vm` runs `tracer::kernel` on other
//! kernels too.

mod command;
mod differential;
mod kernel;
mod subject;
