//! `cargo xtask build-ebpf`: builds each program of `detonate-ebpf` into `bpf/NAME.o` of `detonate-tracer`.
//!
//! The objects are committed, so that `cargo build` needs only stable Rust. The tools are pinned
//! and every path is remapped, so that any checkout gives the same bytes.

use std::path::{Path, PathBuf};
use std::{env, fs};

use anyhow::{Context, Result, bail, ensure};
use xshell::{Shell, cmd};

use crate::host;

/// The compiler that made the committed objects, and the LLVM inside it.
const RUST: &str = "1.95.0";
const LLVM: &str = "22";
const LINKER: &str = "0.13.0";
const TARGET: &str = "bpfel-unknown-none";
/// Each object, the binary of `detonate-ebpf` that it is built from, and that one's features.
const OBJECTS: [(&str, &str, &str); 3] =
    [("tracer", "tracer", "casts"), ("tracer-plain", "tracer", ""), ("redirect", "redirect", "")];

#[derive(clap::Args)]
pub struct Args {
    /// Write nothing, and fail if a committed object is stale
    #[arg(long)]
    check: bool,
    /// Also run rustfmt and clippy on the eBPF crate, with warnings denied
    #[arg(long)]
    lint: bool,
    /// The programs to build [default: all]
    programs: Vec<String>,
}

pub fn run(args: &Args) -> Result<()> {
    let shell = toolchain()?;
    let target = ["--locked", "--release", "--target", TARGET, "-Zbuild-std=core"];
    if args.lint {
        cmd!(shell, "cargo fmt --check").run()?;
        for features in ["", "casts"] {
            cmd!(shell, "cargo clippy --quiet {target...} --features={features} -- -D warnings")
                .run()?;
        }
    }
    for program in &args.programs {
        ensure!(OBJECTS.iter().any(|object| object.1 == program), "no program is called {program}");
    }
    for (name, program, features) in OBJECTS {
        if !args.programs.is_empty() && !args.programs.iter().any(|wanted| wanted == program) {
            continue;
        }
        let build = cmd!(shell, "cargo build --quiet {target...} --bin {program}");
        build.args(["--features", features]).quiet().run()?;
        let built = shell.current_dir().join("target").join(TARGET).join("release").join(program);
        let stripped = built.with_extension("o");
        strip(&shell, &built, &stripped)?;
        let object = shell.read_binary_file(stripped)?;
        let committed = host::root().join(format!("detonate/crates/detonate-tracer/bpf/{name}.o"));
        if fs::read(&committed).is_ok_and(|old| old == object) {
            eprintln!("{name}.o is up to date");
        } else if args.check {
            bail!("{} is stale: run `cargo xtask build-ebpf` and commit it", committed.display());
        } else {
            shell.write_file(&committed, object)?;
            eprintln!("wrote {}", committed.display());
        }
    }
    Ok(())
}

/// Drops DWARF, which is needed only to derive BTF from, and mangled names, whose hashes depend on
/// where the standard library's source is.
fn strip(shell: &Shell, built: &Path, stripped: &Path) -> Result<()> {
    let tools = format!("/usr/lib/llvm-{LLVM}/bin");
    let symbols =
        cmd!(shell, "{tools}/llvm-nm --numeric-sort --format=just-symbols {built}").read()?;
    let mangled = symbols.lines().filter(|name| name.starts_with("_R") || name.starts_with("_ZN"));
    let renames =
        mangled.enumerate().map(|(number, name)| format!("--redefine-sym={name}=local_{number}"));
    let objcopy = cmd!(shell, "{tools}/llvm-objcopy --strip-debug {renames...} {built} {stripped}");
    Ok(objcopy.quiet().run()?)
}

/// A shell in the eBPF crate, in which cargo builds for the kernel.
fn toolchain() -> Result<Shell> {
    let shell = host::shell()?;
    shell.change_dir("detonate-ebpf");
    let version = cmd!(shell, "rustc --version").read()?;
    ensure!(
        version.split(' ').nth(1) == Some(RUST),
        "the eBPF objects are built with Rust {RUST}, not {version}: \
         try `rustup run --install {RUST} cargo xtask build-ebpf`"
    );
    install_linker(&shell)?;
    let library = library_source(&shell)?;
    let cargo_home = env::var_os("CARGO_HOME")
        .map(PathBuf::from)
        .or_else(|| env::home_dir().map(|home| home.join(".cargo")))
        .context("HOME is not set")?;
    let remap = |from: &Path, to: &str| format!("--remap-path-prefix={}={to}", from.display());

    // The programs read registers at offsets found at run time, so one object serves every
    // architecture; aya only insists that one is named.
    let mut flags = vec![
        "--cfg=bpf_target_arch=\"x86_64\"".to_owned(),
        "-Clink-arg=--btf".to_owned(),
        remap(host::root(), "/detonate"),
        remap(&library, "/library"),
    ];
    cmd!(shell, "cargo fetch --quiet --locked").quiet().run()?;
    for registry in shell.read_dir(cargo_home.join("registry/src"))? {
        flags.push(remap(&registry, "/registry"));
    }
    shell.set_var("CARGO_ENCODED_RUSTFLAGS", flags.join("\x1f"));
    shell.set_var("CARGO_TARGET_DIR", "target");
    shell.set_var("RUSTC_BOOTSTRAP", "1");
    shell.set_var("__CARGO_TESTS_ONLY_SRC_ROOT", library);
    Ok(shell)
}

/// Puts the pinned bpf-linker on the shell's PATH.
fn install_linker(shell: &Shell) -> Result<()> {
    host::apt_install(&[&format!("llvm-{LLVM}-dev")])?;
    let root = host::cache("bpf-linker")?;
    let path = env::var("PATH").unwrap_or_default();
    shell.set_var("PATH", format!("{}/bin:/usr/lib/llvm-{LLVM}/bin:{path}", root.display()));
    let installed = cmd!(shell, "bpf-linker --version").ignore_stderr().read().unwrap_or_default();
    if !installed.split_whitespace().any(|word| word == LINKER) {
        eprintln!("installing bpf-linker {LINKER} in {}", root.display());
        let features = ["--no-default-features", "--features", &format!("llvm-{LLVM}")];
        cmd!(shell, "cargo install bpf-linker@{LINKER} --locked --root {root} {features...}")
            .run()?;
    }
    Ok(())
}

/// The source of `core`, which has no prebuilt form for this target.
fn library_source(shell: &Shell) -> Result<PathBuf> {
    const LIBRARY: &str = "lib/rustlib/src/rust/library";
    let sysroot = PathBuf::from(cmd!(shell, "rustc --print sysroot").read()?);
    let prefix = host::cache("rust-src")?.join(RUST);
    let found =
        || [&sysroot, &prefix].map(|root| root.join(LIBRARY)).into_iter().find(|at| at.exists());
    if found().is_none() {
        eprintln!("installing the source of Rust {RUST}'s standard library");
        let conda = format!("rust-src={RUST}");
        _ = cmd!(shell, "rustup component add rust-src").quiet().ignore_stderr().run().or_else(
            |_| cmd!(shell, "micromamba create -qy -p {prefix} -c conda-forge {conda}").run(),
        );
    }
    found().context("cannot install rust-src with rustup or with micromamba")
}
