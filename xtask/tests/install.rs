//! detonate installs with stable Rust alone, in three ways, and works away from its sources.
//!
//! The builds are unoptimised and share one target folder, so a warm run compiles only what
//! changed.

use std::fs::File;
use std::path::{Path, PathBuf};

use xshell::{Shell, cmd};

const VERSION: &str = env!("CARGO_PKG_VERSION");

/// The packages of ours that the package `detonate` depends on.
const LIBRARIES: [&str; 6] = [
    "detonate-common",
    "detonate-evidence",
    "detonate-analysis",
    "detonate-tracer",
    "detonate-broker",
    "detonate-session",
];

/// The build folder that the tests share, locked so that one uses it at a time.
struct SharedBuild {
    shell: Shell,
    folder: PathBuf,
    _lock: File,
}

impl SharedBuild {
    fn lock() -> Self {
        let shell = Shell::new().unwrap();
        let folder =
            shell.create_dir(Path::new(env!("CARGO_TARGET_TMPDIR")).join("install")).unwrap();
        let lock = File::create(folder.join("lock")).unwrap();
        lock.lock().unwrap();
        shell.set_var("CARGO_TARGET_DIR", folder.join("target"));
        shell.set_var("CARGO_INCREMENTAL", "0");
        shell.set_var("CARGO_PROFILE_DEV_DEBUG", "false");
        shell.change_dir(Path::new(env!("CARGO_MANIFEST_DIR")).parent().unwrap());
        Self { shell, folder, _lock: lock }
    }

    /// Keeps the target folder from growing with each version of the sources.
    fn prune(&self) {
        let deps = self.folder.join("target/debug/deps");
        let old = ["-name", "*detonate*", "-mmin", "+60", "-delete"];
        cmd!(self.shell, "find {deps} {old...}").quiet().run().unwrap();
    }
}

/// Runs the demonstrations with `binary`, in an empty folder and with an empty cache.
fn assert_demos_work(binary: &Path, sandbox: &str) {
    let shell = Shell::new().unwrap();
    let folder = shell.create_temp_dir().unwrap();
    shell.change_dir(folder.path());
    shell.copy_file(binary, "detonate").unwrap();
    shell.set_var("DETONATE_CACHE_DIR", folder.path().join("cache"));
    shell.set_var("DETONATE_SANDBOX", sandbox);
    let binary = folder.path().join("detonate");
    let trace = || cmd!(shell, "{binary} trace").env_remove("SUDO_UID");
    assert!(trace().read().unwrap().contains("Hello from the detonate sandbox"));
    assert!(
        shell.read_file("trace-output/report.json").unwrap().contains("/sandbox-data/hello.txt")
    );
    for mode in ["adversarial", "adversarial_network"] {
        let output = trace().args(["--mode", mode]).ignore_status().output().unwrap();
        assert_eq!(output.status.code(), Some(1), "{}", String::from_utf8_lossy(&output.stderr));
    }
}

#[test]
fn from_a_git_url() {
    let build = SharedBuild::lock();
    let SharedBuild { shell, folder, .. } = &build;
    // A commit of the working tree, whose ID depends on nothing else.
    let (repository, root) = (folder.join("detonate.git"), folder.join("from-git"));
    shell.remove_path(&repository).unwrap();
    cmd!(shell, "git init --quiet --bare {repository}").run().unwrap();
    for role in ["AUTHOR", "COMMITTER"] {
        for (field, value) in
            [("NAME", "test"), ("EMAIL", "test@example.com"), ("DATE", "@1000000000 +0000")]
        {
            shell.set_var(format!("GIT_{role}_{field}"), value);
        }
    }
    let git = || cmd!(shell, "git --git-dir {repository} --work-tree . -c commit.gpgsign=false");
    git().args(["add", "--all"]).run().unwrap();
    git().args(["commit", "--quiet", "--message", "test"]).run().unwrap();

    let url = format!("file://{}", repository.display());
    cmd!(
        shell,
        "cargo install --quiet --locked --debug --force --git {url} --root {root} detonate"
    )
    .run()
    .unwrap();
    assert_demos_work(&root.join("bin/detonate"), "native");
    build.prune();
}

#[test]
fn from_the_packages() {
    let SharedBuild { shell, folder, .. } = &SharedBuild::lock();
    cmd!(
        shell,
        "cargo package --quiet --locked --allow-dirty --no-verify --workspace --exclude xtask"
    )
    .run()
    .unwrap();
    // Outside the checkout, so that nothing that the packages lack can be found there.
    let unpacked = shell.create_temp_dir().unwrap();
    shell.change_dir(unpacked.path());
    for name in LIBRARIES.into_iter().chain(["detonate"]) {
        let package = folder.join(format!("target/package/{name}-{VERSION}.crate"));
        cmd!(shell, "tar --touch -xf {package}").run().unwrap();
        for licence in ["LICENSE-MIT", "LICENSE-APACHE"] {
            assert!(shell.path_exists(format!("{name}-{VERSION}/{licence}")), "{name}: {licence}");
        }
    }
    // The unpacked libraries stand in for the registry's.
    let patches = LIBRARIES.map(|name| {
        let path = unpacked.path().join(format!("{name}-{VERSION}"));
        format!("--config=patch.crates-io.{name}.path={path:?}")
    });
    cmd!(
        shell,
        "cargo install --quiet --locked --debug {patches...} --path detonate-{VERSION} --root ."
    )
    .run()
    .unwrap();
    assert_demos_work(&unpacked.path().join("bin/detonate"), "native");
}

#[test]
fn as_a_static_binary() {
    let SharedBuild { shell, folder, .. } = &SharedBuild::lock();
    let (xtask, out) = (env!("CARGO_BIN_EXE_xtask"), folder.join("dist"));
    let binary =
        PathBuf::from(cmd!(shell, "{xtask} dist --profile dev --out {out}").read().unwrap());
    let headers = cmd!(shell, "readelf --program-headers --dynamic {binary}").read().unwrap();
    assert!(headers.contains("LOAD") && !headers.contains("INTERP") && !headers.contains("NEEDED"));
    assert_demos_work(&binary, "native");
    assert_demos_work(&binary, "docker");
}
