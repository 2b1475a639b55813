//! The flags and the behaviour of `detonate strace`.

use std::fs;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::path::Path;
use std::process::Stdio;

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use regex::Regex;

use super::subject::{SUBJECT, assert_lines};
use crate::support::{BINARY, Detonate, Outcome, wait_until};

/// Runs `detonate strace FLAGS sh -c SCRIPT`.
fn strace(here: &Detonate, flags: &str, script: &str) -> Outcome {
    let words: Vec<_> =
        ["strace"].into_iter().chain(flags.split(' ')).chain(["sh", "-c", script]).collect();
    here.run(&words)
}

#[track_caller]
fn assert_matches(text: &str, pattern: &str) {
    assert!(Regex::new(pattern).unwrap().is_match(text), "{pattern} does not match\n{text}");
}

#[test]
fn time_flags_have_straces_forms() {
    let here = Detonate::new("native");
    let forms = [
        ("-t", r"\d\d:\d\d:\d\d", ""),
        ("-tt", r"\d\d:\d\d:\d\d\.\d{6}", ""),
        ("-ttt -T", r"\d{10}\.\d{6}", r" <0\.\d{6}>"),
    ];
    for (flags, time, duration) in forms {
        let trace = strace(&here, &format!("{flags} -e chdir"), "cd /; exit 5").exits(5).stderr;
        assert_matches(
            &trace,
            &format!(
                r#"^{time} chdir\("/"\) += 0{duration}\n{time} \+\+\+ exited with 5 \+\+\+\n$"#
            ),
        );
    }
}

#[test]
fn only_with_f_are_children_shown_and_awaited() {
    let here = Detonate::new("native");
    let script = "(while kill -0 $$ 2>/dev/null; do :; done; cd /usr) & cd /";
    let alone = strace(&here, "-e trace=chdir", script).exits(0).stderr;
    assert_eq!(alone, format!("{:40}= 0\n+++ exited with 0 +++\n", r#"chdir("/")"#));
    let all = strace(&here, "-f -e trace=chdir", script).exits(0).stderr;
    assert_lines(
        &all,
        &["strace: Process # attached", r#"[pid*#] chdir("/") = 0"#, r#"chdir("/usr") = 0"#],
    );
    let quiet = strace(&here, "-qqf -e trace=chdir", script).exits(0).stderr;
    assert!(!quiet.contains("attached") && !quiet.contains("exited"), "{quiet}");
    assert_eq!(strace(&here, "-fo log -e chdir", script).exits(0).stderr, "");
    assert_matches(&here.read("log"), r#"^\d+ +chdir\("/"\) += 0\n"#);
}

#[test]
fn strings_are_cut_at_the_limit_and_syscalls_chosen_by_result() {
    let here = Detonate::new("native");
    let script = "cd /missing 2>/dev/null; cd /; printf 0123456789";
    let good = strace(&here, "-s4 -z -e trace=chdir,write", script).exits(0);
    assert_lines(&good.stderr, &[r#"chdir("/") = 0"#, r#"write(1, "0123"..., 10) = 10"#]);
    assert!(!good.stderr.contains("missing") && good.stdout == "0123456789");
    let bad =
        here.run(&["strace", "-Z", "-qq", "-echdir", "-o", "|cat", "sh", "-c", script]).exits(0);
    assert_matches(
        &bad.stdout.replace("0123456789", ""),
        r#"^chdir\("/missing"\) += -1 ENOENT .*\n$"#,
    );
}

#[test]
fn a_pipeline_that_reads_the_trace_can_be_signalled() {
    let reader = "|exec grep -h SigBlk /proc/self/status -";
    let outcome = Detonate::new("native").run(&["strace", "-o", reader, "true"]).exits(0);
    assert_matches(&outcome.stdout, r"^SigBlk:\s0+\n$");
}

#[test]
fn the_summary_counts_syscalls_and_errors() {
    let table = strace(
        &Detonate::new("native"),
        "-c -e chdir",
        "cd /; cd /usr; cd /missing 2>/dev/null; true",
    );
    assert_lines(
        &table.exits(0).stderr,
        &[
            "% time seconds usecs/call calls errors syscall",
            "100.00 0.# # 3 1 chdir",
            "100.00 0.# # 3 1 total",
        ],
    );
}

#[test]
fn undecoded_syscalls_appear_by_name_with_raw_arguments() {
    let trace = Detonate::new("native")
        .run(&["strace", SUBJECT.to_str().unwrap(), "every"])
        .exits(0)
        .stderr;
    assert_lines(&trace, &["msgget(0, 0) = -1 EPERM (Operation not permitted)"]);
    assert!(trace.matches(" = -1 EPERM").count() > 340);
}

#[test]
fn the_command_runs_as_the_user_that_is_named() {
    let here = Detonate::new("native");
    assert_eq!(
        strace(&here, "-u nobody -o /dev/null", "id -u; id -G").exits(0).stdout,
        "65534\n65534\n"
    );
    strace(&here, "-u no-such-user", "true").exits(2).says("there is no user called no-such-user");
}

#[test]
fn other_flags_and_bad_values_are_refused_by_name() {
    let here = Detonate::new("native");
    for flag in ["-p", "-v", "-k", "-r", "-x", "-ff", "-yy", "--seccomp-bpf"] {
        strace(&here, flag, "touch ran").exits(2).says(flag);
    }
    strace(&here, "-e inject=open:error=EIO", "touch ran").exits(2).says("-e inject=");
    strace(&here, "-e trace=opn", "touch ran").exits(2).says("no syscall or class `opn`");
    strace(&here, "-o no/such/folder", "touch ran")
        .exits(4)
        .says("cannot write the trace to no/such/folder");
    here.run(&["strace", "no-such-program"]).exits(4).says("no-such-program: it is not in PATH");
    assert!(!here.path("ran").exists());
}

#[test]
fn without_root_the_error_names_the_remedy() {
    let here = Detonate::new("native");
    fs::copy(BINARY, here.path("detonate")).unwrap();
    // Another test's fork can hold the new file open for writing, for a moment.
    let mut output = None;
    wait_until("the copy can run", || {
        let mut command = here.program(here.path("detonate"));
        output = command.args(["strace", "true"]).uid(65534).gid(65534).output().ok();
        output.is_some()
    });
    Outcome::from(output.unwrap()).exits(4).says("permission denied").says("sudo");
}

#[test]
fn a_signal_reaches_the_command_and_no_cgroup_is_left() {
    let here = Detonate::new("native");
    let script = "grep ^0:: /proc/self/cgroup > part; mv part cgroup; exec sleep 100";
    let mut tracer = here
        .command(&["strace", "-o", "log", "sh", "-c", script])
        .stderr(Stdio::null())
        .spawn()
        .unwrap();
    wait_until("the command runs", || here.path("cgroup").exists());
    let inner = here.read("cgroup").trim().replace("0::/", "");
    let exists = || {
        ["/sys/fs/cgroup", "/sys/fs/cgroup/unified"]
            .iter()
            .any(|top| Path::new(top).join(&inner).exists())
    };
    assert!(exists());
    kill(Pid::from_raw(tracer.id() as i32), Signal::SIGTERM).unwrap();
    assert_eq!(tracer.wait().unwrap().signal(), Some(libc::SIGTERM));
    assert_lines(&here.read("log"), &["+++ killed by SIGTERM +++"]);
    assert!(!exists());
}

#[test]
fn a_full_disk_and_lost_events_are_reported() {
    let here = Detonate::new("native");
    strace(&here, "-o /dev/full", "true").exits(0).says("the trace is incomplete: cannot write it");
    // No record of so long a path fits so small a ring.
    let (subject, path) = (SUBJECT.to_str().unwrap(), "x".repeat(4090));
    let flags = ["strace", "--ring-bytes", "4096", "-fo", "log", "-e", "openat"];
    let outcome = here.run(&[&flags[..], &[subject, "flood", &path, "3", "1"]].concat());
    outcome.exits(0).says("the trace is incomplete").says("events were lost");
    assert_lines(&here.read("log"), &["--- detonate: lost count=# ---"]);
}

#[test]
fn a_sandboxed_run_that_loses_events_is_incomplete() {
    let here = Detonate::new("native");
    let script = "import os\n@tool()\ndef look_up():\n    os.access('/' + 'x' * 4090, os.F_OK)\n    return 'ok'";
    here.trace(script, &["--ring-bytes", "4096", "--call", "look_up"]).exits(3);
    assert!(here.report()["capture"]["lost"].as_u64().unwrap() > 0);
    assert_eq!(here.report()["verdict"], "incomplete");
}
