//! The developer tasks: tests, linters, benchmarks and builds. Each installs and starts what it
//! needs. `cargo xtask --help` lists them.

mod bench;
mod cluster;
mod corpus;
mod dist;
mod ebpf;
mod engine;
mod host;
mod image;
mod lint;
mod test;
mod vm;

use anyhow::Result;
use clap::Parser;

#[derive(Parser)]
#[command(bin_name = "cargo xtask")]
enum Task {
    /// Install what is missing, then run every test
    Test(test::Args),
    /// Check every script and workflow
    Lint(lint::Args),
    /// Rebuild the committed eBPF objects
    BuildEbpf(ebpf::Args),
    /// Start a private Docker engine, and print the variables that select it
    Engine(engine::Args),
    /// Run tests on other kernels, in QEMU
    Vm(vm::Args),
    /// Run the sandboxes in QEMU, with systemd, cgroup v2 alone and Docker's systemd driver
    VmSystemd(vm::systemd::Args),
    /// Measure the speed and memory targets
    Bench(bench::Args),
    /// Scan real servers, and print the results beside their targets
    Corpus(corpus::Args),
    /// Build a static binary
    Dist(dist::Args),
    /// Build an image of detonate itself
    Image(image::Args),
    /// Scan a dozen servers as a Job, on a one-node Kubernetes cluster
    Cluster(cluster::Args),
}

/// `cargo run` describes this package in the environment. A nested cargo would take that for a
/// change, and build again whatever reads those variables.
fn unset_cargo_package_variables() {
    let is_ours =
        |name: &str| name.starts_with("CARGO_PKG_") || name.starts_with("CARGO_MANIFEST_");
    for (name, _) in std::env::vars_os().filter(|(name, _)| name.to_str().is_some_and(is_ours)) {
        // SAFETY: no other thread has started, so none reads the environment.
        unsafe { std::env::remove_var(name) };
    }
}

fn main() -> Result<()> {
    unset_cargo_package_variables();
    match Task::parse() {
        Task::Test(args) => test::run(&args),
        Task::Lint(args) => lint::run(&args),
        Task::BuildEbpf(args) => ebpf::run(&args),
        Task::Engine(args) => engine::run(&args),
        Task::Vm(args) => vm::run(&args),
        Task::VmSystemd(args) => vm::systemd::run(&args),
        Task::Bench(args) => bench::run(&args),
        Task::Corpus(args) => corpus::run(&args),
        Task::Dist(args) => dist::run(&args),
        Task::Image(args) => image::run(&args),
        Task::Cluster(args) => cluster::run(&args),
    }
}
