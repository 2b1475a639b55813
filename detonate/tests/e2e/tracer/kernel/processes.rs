//! A trace shows refused syscalls, every kind of exec, signals and exits, with one numbering of
//! processes.

use super::harness::{Trace, trace};

#[test]
fn a_syscall_that_seccomp_refuses_is_recorded_with_its_arguments() {
    trace(&["refused"]).has(&[
        "unshare(CLONE_NEWUSER) = -1 EPERM (Operation not permitted)",
        "clone3({flags=CLONE_NEWNET, *}, 64) = -1 ENOSYS (Function not implemented)",
        "setns(-1, CLONE_NEWNS) = ?",
        "+++ killed by SIGSYS*+++",
    ]);
}

#[cfg(target_arch = "x86_64")]
#[test]
fn a_syscall_of_another_abi_is_decoded_with_its_own_table() {
    trace(&["compat"]).has(&[
        "[ Process PID=# runs in 32 bit mode. ]",
        r#"open("/dev/null", O_WRONLY) = #</dev/null>"#,
        "[ Process PID=# runs in 64 bit mode. ]",
        "syscall_0x40000027(*) = *",
        r#"chdir("/") = 0"#,
    ]);
}

#[test]
fn every_kind_of_exec_shows_its_arguments_and_its_real_image() {
    let image = r#"--- detonate: file dev=# ino=# path="/*/subject*" ---"#;
    let trace = trace(&["execs"]);
    trace.has(&[
        r#"execve("missing", ["missing", "a b"], 0x* /* 2 vars */) = -1 ENOENT (*)"#,
        r#"--- detonate: cwd path="/mnt" ---"#,
        r#"execve("./script", ["name", "argument"], 0x* /* 2 vars */) = 0"#,
        image,
        r#"--- detonate: stdio kinds=["other","pipe","pipe"] ---"#,
        r#"execveat(#</mnt>, "interpreter", ["at", "nothing"], 0x* /* 2 vars */, 0) = 0"#,
        image,
        r#"execveat(#</memfd:payload>(deleted), "", ["memory", "nothing"], *, AT_EMPTY_PATH) = 0"#,
        r#"--- detonate: file dev=# ino=# path="/memfd:payload" ---"#,
    ]);
    let (first, thread) = (trace.summary.pids[0], result(&trace, "clone*CLONE_THREAD*) = #"));
    trace.has(&[
        &format!("{first} * +++ superseded by execve in pid {thread} +++"),
        &format!(r#"{first} * execve("*", ["from-thread", "nothing"], *) = 0"#),
        &format!("{first} * +++ exited with 0 +++"),
    ]);
}

/// What the last syscall that matches returned.
fn result(trace: &Trace, call: &str) -> u32 {
    let line = trace.lines(call).pop().unwrap_or_else(|| panic!("no {call} in\n{}", trace.text));
    line.rsplit_once(" = ").unwrap().1.split(' ').next().unwrap().parse().unwrap()
}

#[test]
fn processes_in_a_pid_namespace_have_one_number_throughout() {
    let trace = trace(&["nested"]);
    let [outer, first, second] = trace.summary.pids[..] else { panic!("{:?}", trace.summary) };
    trace.has(&[
        &format!("{outer} * clone(child_stack=NULL, flags=CLONE_NEWPID|SIGCHLD) = {first}"),
        &format!("{first} * clone(child_stack=NULL, flags=SIGCHLD) = {second}"),
        &format!("{first} * kill({second}, SIGKILL) = 0"),
        // Inside, it was number 2.
        &format!("{first} * +++ exited with 2 +++"),
    ]);
    trace.has(&[&format!("{second} * +++ killed by SIGKILL +++")]);
    trace.has(&[&format!(
        "--- SIGCHLD {{si_signo=SIGCHLD, si_code=CLD_KILLED, si_pid={second}, *}} ---"
    )]);
}

#[test]
fn an_interrupted_syscall_shows_its_restart_code_and_a_blocked_one_no_result() {
    let trace = trace(&["blocked"]);
    trace.has(&[
        r#"openat(*, "fifo", O_RDONLY) = ? ERESTARTSYS (To be restarted if SA_RESTART is set)"#,
        "--- SIGUSR1 {si_signo=SIGUSR1, si_code=SI_USER, si_pid=#, si_uid=0} ---",
        r#"openat(*, "fifo", O_RDONLY) = ?"#,
        "+++ killed by SIGTERM +++",
    ]);
    trace.has(&["--- SIGTERM {si_signo=SIGTERM, si_code=SI_USER, si_pid=#, si_uid=0} ---"]);
}

#[test]
fn every_thread_ends_once_with_its_status() {
    let trace = trace(&["endings"]);
    trace.has(&[
        "exit_group(3) = ?",
        "+++ exited with 3 +++",
        "--- SIGSEGV {si_signo=SIGSEGV, si_code=SEGV_MAPERR, si_addr=0x8} ---",
        "+++ killed by SIGSEGV*+++",
        "+++ killed by SIGABRT*+++",
        // The first thread left early, and the process ends with its last.
        &format!("{} * +++ exited with 7 +++", result(&trace, "clone*CLONE_THREAD*) = #")),
        &format!("{} * +++ exited with 7 +++", trace.summary.pids[4]),
        "--- SIGUSR2 {si_signo=SIGUSR2, si_code=SI_QUEUE, si_pid=#, si_uid=0, si_int=5, *} ---",
        "+++ exited with 0 +++",
    ]);
    assert_eq!(trace.lines("+++ * +++").len(), 6);
}
