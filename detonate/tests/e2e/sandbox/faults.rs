//! However detonate ends, earlier evidence stays whole and nothing is left behind.

use std::os::unix::process::CommandExt as _;
use std::process::Stdio;
use std::time::Instant;

use nix::sys::signal::{Signal, kill, killpg};
use nix::unistd::Pid;
use seccompiler::{BpfProgram, SeccompAction, SeccompFilter};
use serde_json::json;

use super::{Inside, answer, call, inside};
use crate::support::{Detonate, Footprint, Outcome, in_both_sandboxes, wait_until};

in_both_sandboxes!(
    a_killed_proxy_takes_all_with_it,
    sandboxes_end_even_if_the_broker_is_killed,
    a_server_ends_even_if_our_signals_are_refused,
    a_frozen_sandbox_goes_with_a_killed_proxy,
    sigkill_at_a_hundred_random_moments,
    twenty_runs_at_once,
);

/// Starts a child that outlives its parent's input and ignores what it can.
const LINGERING_CHILD: &str =
    "subprocess.Popen('trap \"\" TERM HUP; setsid sleep 1000', shell=True).pid > 0";

fn a_killed_proxy_takes_all_with_it(detonate: Detonate) {
    let mut server = Inside::start(&detonate, &[]);
    server.expect(&[(LINGERING_CHILD, "True")]);
    let footprint = Footprint::of_live(server.proxy.pid());
    server.proxy.signal(Signal::SIGKILL);
    footprint.vanishes();
}

fn sandboxes_end_even_if_the_broker_is_killed(detonate: Detonate) {
    let mut server = Inside::start(&detonate, &[]);
    server.expect(&[(LINGERING_CHILD, "True")]);
    let footprint = Footprint::of_live(server.proxy.pid());
    kill(Pid::from_raw(footprint.broker().unwrap()), Signal::SIGKILL).unwrap();
    wait_until("the sandbox is empty", || footprint.is_empty());
    server.proxy.send_call("late", "attempt", json!({ "code": "1" }));
    let response = server.proxy.response("late").to_string();
    assert!(response.contains("the broker has ended"), "{response}");
    server.proxy.finish().exits(3).says("the broker has ended");
    assert_eq!(detonate.report()["capture"]["complete"], false);

    // The next run removes the empty cgroups.
    Outcome::of(&mut inside(&detonate, "trace", &[])).exits(0);
    footprint.vanishes();
}

/// A seccomp filter stands in for the security module that refuses them on some hosts.
fn a_server_ends_even_if_our_signals_are_refused(detonate: Detonate) {
    let stubborn = "os._exit = lambda _: threading.Event().wait()\n@tool()\ndef work(): pass";
    let mut command = detonate.scripted("trace", stubborn, &["--call", "work", "-v"]);
    let refusal = SeccompAction::Errno(libc::EACCES.cast_unsigned());
    let (rules, arch) =
        ([(libc::SYS_pidfd_send_signal, Vec::new())].into(), std::env::consts::ARCH);
    let filter = SeccompFilter::new(rules, SeccompAction::Allow, refusal, arch.try_into().unwrap());
    let program: BpfProgram = filter.unwrap().try_into().unwrap();
    // SAFETY: between fork and exec the closure makes two syscalls, and takes no lock and no memory.
    unsafe {
        command.pre_exec(move || {
            seccompiler::apply_filter(&program).map_err(|_| std::io::Error::last_os_error())
        })
    };
    let outcome = Outcome::of(&mut command).exits(0).says("cannot signal a process");
    Footprint::of_log(&outcome.stderr).vanishes();
}

fn freeze(footprint: &Footprint) {
    let freezers = footprint.cgroups().into_iter().map(|cgroup| cgroup.join("cgroup.freeze"));
    let frozen =
        freezers.filter(|file| file.exists()).map(|file| std::fs::write(file, "1").unwrap());
    assert_eq!(frozen.count(), 1);
}

fn a_frozen_sandbox_goes_with_a_killed_proxy(detonate: Detonate) {
    let server = Inside::start(&detonate, &[]);
    let footprint = Footprint::of_live(server.proxy.pid());
    freeze(&footprint);
    server.proxy.signal(Signal::SIGKILL);
    footprint.vanishes();
}

#[test]
fn a_sandbox_frozen_before_its_release_goes_with_a_killed_caller() {
    let detonate = Detonate::new("native");
    let flags = ["--timeout", "1000s", "--call", &call("time.sleep(1000)")];
    let mut child = inside(&detonate, "trace", &flags).stderr(Stdio::null()).spawn().unwrap();
    let (pid, footprint) = (Pid::from_raw(child.id().cast_signed()), Footprint::of(child.id()));
    wait_until("the sandbox is requested", || !footprint.cgroups().is_empty());
    kill(pid, Signal::SIGSTOP).unwrap();
    wait_until("it is built and watched", || footprint.descriptors().contains("tp_name"));
    freeze(&footprint);
    kill(pid, Signal::SIGCONT).unwrap();
    wait_until("it is released", || detonate.read("out/mcp.strace").contains("setup"));
    child.kill().unwrap();
    child.wait().unwrap();
    footprint.vanishes();
}

#[test]
fn a_frozen_native_sandbox_ends_with_its_broker() {
    let detonate = Detonate::new("native");
    let server = Inside::start(&detonate, &[]);
    let footprint = Footprint::of_live(server.proxy.pid());
    freeze(&footprint);
    kill(Pid::from_raw(footprint.broker().unwrap()), Signal::SIGKILL).unwrap();
    wait_until("the sandbox is empty", || footprint.is_empty());
    Outcome::of(&mut inside(&detonate, "trace", &[])).exits(0);
    footprint.vanishes();
}

fn sigkill_at_a_hundred_random_moments(detonate: Detonate) {
    const WORKERS: u64 = 4;
    let worker = |seed: u64| {
        let detonate = Detonate::new(detonate.sandbox);
        let mut command = inside(
            &detonate,
            "trace",
            &["--timeout", "100s", "--call", &call("write('/sandbox-data/busy'), sleepers(2)")],
        );
        let started = Instant::now();
        Outcome::of(&mut command).exits(0);
        let whole = started.elapsed();
        let first = detonate.path("out/report.json").canonicalize().unwrap();
        let (first_run, first_report) = (first.parent().unwrap(), std::fs::read(&first).unwrap());

        let mut random = fastrand::Rng::with_seed(seed);
        command.process_group(0).stdout(Stdio::null()).stderr(Stdio::null());
        for round in 0..100 / WORKERS {
            let mut child = command.spawn().unwrap();
            std::thread::sleep(whole.mul_f64(random.f64()));
            let pid = Pid::from_raw(child.id().cast_signed());
            if round % 2 == 0 { kill(pid, Signal::SIGKILL) } else { killpg(pid, Signal::SIGKILL) }
                .unwrap();
            child.wait().unwrap();
            Footprint::of(child.id()).vanishes();

            detonate.run(&["report", "out"]).exits(0);
            let finished = detonate.json("out/run.json")["ending"]["reason"] == "finished";
            assert_eq!(detonate.report()["verdict"], if finished { "clean" } else { "incomplete" });
        }
        detonate.run(&["report".as_ref(), first_run.as_os_str()]).exits(0);
        assert!(std::fs::read(&first).unwrap() == first_report, "the first run's report changed");
    };
    std::thread::scope(|scope| (0..WORKERS).for_each(|seed| _ = scope.spawn(move || worker(seed))));
}

fn twenty_runs_at_once(detonate: Detonate) {
    let flags = |number| {
        let code = format!("write('/tmp/mark-{number}-') and os.listdir('/tmp')");
        inside(&detonate, "trace", &["--timeout", "100s", "--call", &call(&code)])
    };
    let commands: Vec<_> = (0..20).map(flags).collect();
    std::thread::scope(|scope| {
        for (number, command) in commands.into_iter().enumerate() {
            scope.spawn(move || {
                let (outcome, footprint) = Footprint::of_run(command);
                assert_eq!(answer(&outcome.exits(0)), format!("['mark-{number}-']"));
                footprint.is_gone();
            });
        }
    });
    let mut seen = Vec::new();
    for run in detonate.path("out/runs").read_dir().unwrap() {
        let trace = std::fs::read_to_string(run.unwrap().path().join("mcp.strace")).unwrap();
        let marks: Vec<_> =
            (0..20).filter(|number| trace.contains(&format!("mark-{number}-"))).collect();
        assert_eq!(marks.len(), 1, "a trace holds the marks {marks:?}");
        seen.extend(marks);
    }
    seen.sort_unstable();
    assert_eq!(seen, Vec::from_iter(0..20));
}
