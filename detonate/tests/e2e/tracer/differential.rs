//! Runs the same programs under real strace and under `detonate strace`, and compares.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::LazyLock;

use detonate::strace::parse::{self, Body, Joined, Joiner};
use detonate::strace::table::Syscall;
use detonate::tracer::command::Filter;
use regex::Regex;

use super::subject::SUBJECT;
use crate::support::{BINARY, Detonate, Outcome};

/// What differs between two runs of one program, and where we knowingly print less.
static VARYING: LazyLock<Vec<(Regex, &str)>> = LazyLock::new(|| {
    let rules = [
        (r"0x[0-9a-f]{6,}", "ADDRESS"),
        (r":\[\d+\]", ":[INODE]"),
        (r"/proc/\d+(/task/\d+)?", "/proc/PID"),
        (r"detonate-strace-[-0-9a-f]+/|unified/", ""),
        (r"(parent_tid=\[|si_pid=|, pid=)\d+", "${1}PID"),
        (r"(si_[us]time=)\d+( /\* [0-9.]+ s \*/)?", "$1"),
        (r#"f_handle="[^"]*"\}(, \[\d+\])?"#, "HANDLE"),
        (r"f_bfree=.*f_ffree=\d+", "FREE"),
        (r"sin_port=htons\([3-6]\d{4}\)", "PORT"),
        (r"(cmsg_data=\[\d+)<[^>]*>", "$1"),
        // strace looks a descriptor up before the call, and we after it.
        (r"^(move_mount\(\d+)<[^>]*>", "$1"),
        // These two are slips of strace 6.1.
        (r"=0 /\* MS_\?\?\? \*/", "=0"),
        (r"^((open_by_handle_at|mount_setattr)\(.* = \d+)<.*", "$1"),
    ];
    rules.map(|(pattern, with)| (Regex::new(pattern).unwrap(), with)).into()
});

/// Syscalls whose numbers are processes, and so differ between runs.
const ON_PROCESSES: [&str; 12] = [
    "clone",
    "clone3",
    "vfork",
    "wait4",
    "kill",
    "tgkill",
    "getpid",
    "gettid",
    "setsid",
    "set_tid_address",
    "rt_sigqueueinfo",
    "getppid",
];

/// The lines of each thread, without what varies. Threads are in the order of their first line.
fn threads(trace: &str) -> Vec<Vec<String>> {
    let (mut joiner, mut order, mut threads) = (Joiner::default(), Vec::new(), BTreeMap::new());
    for (number, text) in (1..).zip(trace.lines()) {
        let text = match joiner.push(number, text) {
            Joined::Whole => text.to_owned(),
            Joined::Completed { text, .. } => text,
            Joined::Nothing => continue,
        };
        let line = parse::line(&text).unwrap_or_else(|| panic!("cannot parse {text}"));
        let mut text = match line.body {
            Body::Syscall(call) => format!("{}({}) = {}", call.name, call.args, call.result),
            Body::Signal(text) | Body::Exit(text) => text.to_owned(),
            _ => continue,
        };
        for (pattern, with) in VARYING.iter() {
            text = pattern.replace_all(&text, *with).into_owned();
        }
        if ON_PROCESSES.contains(&text.split('(').next().unwrap()) {
            static PID: LazyLock<Regex> =
                LazyLock::new(|| Regex::new(r"(\(|, |= )[1-9]\d*\b").unwrap());
            text = PID.replace_all(&text, "${1}PID").into_owned();
        }
        if !order.contains(&line.pid) {
            order.push(line.pid);
        }
        threads.entry(line.pid).or_insert_with(Vec::new).push(text);
    }
    order.iter().map(|pid| threads.remove(pid).unwrap()).collect()
}

/// The traces of `command` by strace and by detonate. `setup` runs before each, untraced. All of it
/// is in a network namespace that has only loopback.
fn both(setup: &str, set: &str, command: &str) -> [Vec<Vec<String>>; 2] {
    let here = Detonate::new("native");
    ["strace".to_owned(), format!("{BINARY} strace")].map(|tracer| {
        let script = format!(
            "set -e; ip link set lo up; rm -rf work; mkdir work; cd work; {setup}
             {tracer} -f -ttt -y -o ../trace -e 'trace={set}' {command}"
        );
        let mut shell = here.program("unshare");
        shell.args(["--net", "sh", "-c", &script]).env("HOME", here.path("work"));
        Outcome::of(shell.env("GIT_CONFIG_NOSYSTEM", "1").env("PYTHONHASHSEED", "0")).exits(0);
        threads(&here.read("trace"))
    })
}

#[track_caller]
fn assert_same(theirs: &[String], ours: &[String], at_least: usize) {
    let [theirs_text, ours_text] = [theirs, ours].map(|lines| lines.join("\n") + "\n");
    let changes = similar::TextDiff::from_lines(&theirs_text, &ours_text);
    assert!(
        theirs == ours,
        "{}",
        changes.unified_diff().context_radius(1).header("strace", "detonate")
    );
    assert!(ours.len() >= at_least, "only {} lines were compared", ours.len());
}

/// Compares each thread's lines in order.
#[track_caller]
fn assert_same_threads([theirs, ours]: [Vec<Vec<String>>; 2], at_least: usize) {
    assert_same(&theirs.concat(), &ours.concat(), at_least);
}

const MAIN_CLASSES: &str = "%file,%process,%network,%creds";

#[test]
fn the_test_programs_scenarios_read_the_same() {
    // What is left out is printed raw, or varies from run to run.
    let set = "!rseq,getrandom,set_robust_list,?arch_prctl,ioctl,/^rt_sig[ap],futex,/poll,/sleep";
    let scenarios =
        "changes descriptors indirect mounts sends handshakes receives credentials endings";
    for scenario in scenarios.split(' ') {
        assert_same_threads(both("", set, &format!("{} {scenario}", SUBJECT.display())), 20);
    }
}

#[test]
fn tar_reads_the_same() {
    let setup = "mkdir -p in/deep out; echo a > in/deep/a; ln -s deep/a in/link
                 find in -exec touch -h -d 2001-02-03 {} +; tar -cf in.tar in";
    let set = format!("{MAIN_CLASSES},read,write,close,fcntl,mmap,lseek,fchmod,fchown,umask");
    assert_same_threads(both(setup, &set, "tar -xf in.tar -C out"), 80);
}

#[test]
fn git_reads_the_same() {
    let setup = "git init -q; echo a > a; git add a; git -c user.name=A -c user.email=a@example.com commit -qm a
                 echo b > a; touch -d 2001-02-03 a";
    assert_same_threads(
        both(setup, MAIN_CLASSES, "git -c core.preloadIndex=false diff --stat"),
        50,
    );
}

#[test]
fn python_reads_the_same() {
    let script = "import json, os, socket, subprocess; os.makedirs('a/b'); os.rename('a', 'c'); \
                  socket.socket().connect_ex(('127.0.0.1', 9)); subprocess.run(['/bin/true'])";
    let command = format!("/usr/bin/python3 -B -c \"{script}\"");
    let [theirs, ours] = both("", MAIN_CLASSES, &command).map(|threads| {
        // A signal comes when it comes.
        threads.concat().into_iter().filter(|line| !line.starts_with("SIGCHLD")).collect::<Vec<_>>()
    });
    assert_same(&theirs, &ours, 200);
}

#[test]
fn node_reads_the_same() {
    // One step follows another, so that each gets the same descriptor every time.
    let script = "fs.writeFileSync('a', 'b'); fs.promises.readFile('a').then(() => { fs.rmSync('a'); \
                  net.connect(9, '127.0.0.1').on('error', () => {}) })";
    // Its threads share out the work differently each time, and it looks up memory limits as it
    // sees fit.
    let [theirs, ours] = both("", MAIN_CLASSES, &format!("node -e \"{script}\"")).map(|threads| {
        let stable = |line: &String| !line.contains("\"/sys/") && !line.contains("/proc/");
        Vec::from_iter(threads.concat().into_iter().filter(stable).collect::<BTreeSet<_>>())
    });
    assert_same(&theirs, &ours, 30);
}

#[test]
fn curl_reads_the_same() {
    let server = r"import socket
with socket.create_server(('127.0.0.1', 8000)) as server:
    open('ready', 'w').close()
    peer = server.accept()[0]
    peer.recv(1000)
    peer.sendall(b'HTTP/1.1 200 OK\r\nContent-Length: 2\r\n\r\nhi')";
    let setup = format!(
        "timeout 100 /usr/bin/python3 -c \"{server}\" & until [ -e ready ]; do sleep 0.05; done"
    );
    let traces = both(&setup, MAIN_CLASSES, "curl -s --noproxy '*' -o page http://127.0.0.1:8000/");
    let [theirs, ours] = traces.map(|threads| {
        threads.concat().into_iter().filter(|line| !line.contains("EAGAIN")).collect::<Vec<_>>()
    });
    assert!(ours.iter().any(|line| line.starts_with("sendto(") && line.contains("GET / HTTP/1.1")));
    assert_same(&theirs, &ours, 60);
}

/// The syscalls that strace shows, with `flags`, of a program that makes every syscall.
fn every_syscall(flags: &[&str]) -> BTreeMap<String, usize> {
    let here = Detonate::new("native");
    let mut strace = here.program("strace");
    Outcome::of(strace.args(["-ttt", "-Z", "-o", "trace"]).args(flags).arg(&*SUBJECT).arg("every"))
        .exits(0);
    let call = |line| match parse::line(line)?.body {
        Body::Syscall(call) => Some((call.name.to_owned(), parse::args::split(call.args).count())),
        _ => None,
    };
    here.read("trace")
        .lines()
        .filter_map(call)
        .filter(|(name, _)| !name.starts_with("syscall_"))
        .collect()
}

#[test]
fn every_syscall_has_the_name_and_classes_that_strace_gives_it() {
    let all = every_syscall(&["-e", "raw=all"]);
    assert!(all.len() > 290);
    let ours = |name: &str| Syscall::named(name).unwrap_or_else(|| panic!("{name} is unknown"));
    let mut differences = Vec::new();
    // Their decoders take several arguments at once.
    for (name, count) in all.iter().filter(|(name, _)| !["clone", "prctl"].contains(&name.as_str()))
    {
        if ours(name).row.args.len() != *count {
            differences.push(format!("{name} takes {count} arguments"));
        }
    }
    let classes = "file desc process network signal ipc memory creds clock pure stat lstat fstat %stat statfs fstatfs %statfs";
    for set in classes.split(' ').map(|class| format!("trace=%{class}")) {
        let (theirs, filter) = (every_syscall(&["-e", &set]), Filter::parse(&set).unwrap());
        let wrong =
            all.keys().filter(|name| filter.accepts(ours(name)) != theirs.contains_key(*name));
        differences
            .extend(wrong.map(|name| format!("{name} in {set}: {}", theirs.contains_key(name))));
    }
    assert!(differences.is_empty(), "{differences:#?}");
}
