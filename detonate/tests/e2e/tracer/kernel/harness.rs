//! Runs a *scenario*, one mode of the test program, in a cgroup of its own. It is traced by the
//! same tracer and recorder as a sandbox is.

use std::fs::{self, File};
use std::io::{Read, Write};
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::{Command, Stdio};
use std::sync::atomic::{AtomicU32, Ordering};
use std::sync::{Arc, LazyLock, Mutex};

use detonate::clock::Clock;
use detonate::evidence::{Budget, Log, SandboxId};
use detonate::strace::parse;
use detonate::tracer::{RecordOptions, Recorder, Summary, Tracer, TracerOptions};

use crate::tracer::subject::{SUBJECT, assert_lines, pattern};

/// A loaded tracer, and its recorder.
#[derive(Clone)]
pub struct Harness {
    pub tracer: Arc<Mutex<Tracer>>,
    pub recorder: Recorder,
    pub clock: Clock,
}

/// Most tests share one, so each also shows that sandboxes do not mix.
pub static SHARED: LazyLock<Harness> = LazyLock::new(|| Harness::load(None));

pub fn block_on<T>(future: impl Future<Output = T>) -> T {
    tokio::runtime::Builder::new_current_thread().build().unwrap().block_on(future)
}

/// The trace of a scenario that must succeed.
pub fn trace(words: &[&str]) -> Trace {
    SHARED.cgroup().run(words)
}

impl Harness {
    pub fn load(ring_bytes: Option<u32>) -> Self {
        let tracer = Tracer::load(&TracerOptions { ring_bytes, verbose: false });
        let (tracer, clock) = (tracer.unwrap_or_else(|error| panic!("{error}")), Clock::start());
        let recorder = Recorder::start(tracer.handles().unwrap(), clock).unwrap();
        Self { tracer: Arc::new(tracer.into()), recorder, clock }
    }

    /// A watched cgroup that is not yet open for recording.
    pub fn cgroup(&self) -> TestCgroup {
        static NEXT: AtomicU32 = AtomicU32::new(1);
        let sandbox = SandboxId(NEXT.fetch_add(1, Ordering::Relaxed));
        let mounts = fs::read_to_string("/proc/self/mounts").unwrap();
        let mount = mounts.lines().find(|line| line.contains(" cgroup2 ")).expect("no cgroup v2");
        let name = format!("tracer-test-{}-{sandbox}", std::process::id());
        let path = PathBuf::from(mount.split(' ').nth(1).unwrap()).join(name);
        fs::create_dir(&path).expect("this test needs root: run `cargo xtask test`");
        self.tracer.lock().unwrap().watch(&path, sandbox).unwrap();
        TestCgroup { harness: self.clone(), sandbox, path, folder: tempfile::tempdir().unwrap() }
    }
}

pub struct TestCgroup {
    pub harness: Harness,
    pub sandbox: SandboxId,
    pub path: PathBuf,
    /// The scenario's working directory.
    pub folder: tempfile::TempDir,
}

impl TestCgroup {
    /// Records to the file that [`TestCgroup::text`] reads.
    pub fn open(&self, options: RecordOptions) {
        self.open_on(File::create(self.folder.path().join("trace")).unwrap(), options);
    }

    pub fn open_on(&self, file: File, options: RecordOptions) {
        self.harness.recorder.open(
            self.sandbox,
            Log::new("trace", file, Budget::new(u64::MAX)),
            options,
        );
    }

    /// The test program, to be started in the cgroup.
    pub fn command(&self, words: &[&str]) -> Command {
        let mut procs_file = File::create(self.path.join("cgroup.procs")).unwrap();
        let mut command = Command::new(&*SUBJECT);
        command.args(words).current_dir(self.folder.path()).stdin(Stdio::null());
        // SAFETY: the closure makes one syscall.
        unsafe { command.pre_exec(move || procs_file.write_all(b"0")) };
        command
    }

    pub fn run(&self, words: &[&str]) -> Trace {
        self.open(RecordOptions::default());
        self.finish(words)
    }

    /// Runs a scenario in a cgroup that is open already.
    pub fn finish(&self, words: &[&str]) -> Trace {
        let output = self.command(words).output().unwrap();
        let stderr = String::from_utf8_lossy(&output.stderr);
        assert!(stderr.is_empty(), "the scenario {words:?} failed: {stderr}");
        let summary = self.close();
        Trace::new(self.text(), summary, String::from_utf8(output.stdout).unwrap())
    }

    pub fn close(&self) -> Summary {
        block_on(self.harness.recorder.close(self.sandbox))
    }

    pub fn text(&self) -> String {
        read_all(File::open(self.folder.path().join("trace")).unwrap())
    }
}

impl Drop for TestCgroup {
    fn drop(&mut self) {
        self.harness.tracer.lock().unwrap().unwatch(self.sandbox);
        _ = fs::write(self.path.join("cgroup.kill"), "1");
        for _ in 0..500 {
            if fs::remove_dir(&self.path).is_ok() {
                break;
            }
            std::thread::sleep(std::time::Duration::from_millis(10));
        }
    }
}

pub fn read_all(mut source: impl Read) -> String {
    let mut text = String::new();
    source.read_to_string(&mut text).unwrap();
    text
}

pub struct Trace {
    pub text: String,
    pub summary: Summary,
    pub stdout: String,
}

impl Trace {
    /// Checks what holds for every trace.
    fn new(text: String, summary: Summary, stdout: String) -> Self {
        for line in text.lines() {
            assert!(parse::line(line).is_some(), "the parser refuses {line}");
        }
        assert_eq!(summary.lost, 0);
        Self { text, summary, stdout }
    }

    #[track_caller]
    pub fn has(&self, patterns: &[&str]) {
        assert_lines(&self.text, patterns);
    }

    /// The lines that match.
    pub fn lines(&self, wanted: &str) -> Vec<&str> {
        let regex = pattern(wanted);
        self.text.lines().filter(|line| regex.is_match(line)).collect()
    }
}
