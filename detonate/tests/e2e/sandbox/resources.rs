//! Each limit on a sandbox's resources holds, and a run that reaches one says so and is incomplete.

use super::{Inside, answer, call, inside, trace};
use crate::support::{Detonate, Footprint, Outcome, in_both_sandboxes};

in_both_sandboxes!(
    processes_scratch_and_files_are_limited,
    cpu_time_is_limited,
    too_much_memory_ends_the_server,
    a_child_killed_for_memory_is_a_gap,
    a_growing_data_folder_ends_the_server,
    empty_files_and_folders_too_deep_to_measure_end_the_server,
    deleted_files_count_while_they_are_mapped,
    limits_too_small_for_a_server_are_refused,
);

fn processes_scratch_and_files_are_limited(detonate: Detonate) {
    let limits = ["--max-processes", "16", "--max-scratch", "4MiB", "--max-disk", "32MiB"];
    let mut server = Inside::start(&detonate, &limits);
    server.expect(&[
        ("8 < sleepers(64) < 16", "True"),
        ("write('/tmp/big', 8)", "ENOSPC"),
        ("write('/home/sandbox/big', 8)", "ENOSPC"),
        ("write('/dev/shm/big', 8)", "ENOSPC"),
        ("os.truncate('/sandbox-data/hello.txt', 1 << 40)", "EFBIG"),
        ("write('/sandbox-data/fits', 8)", "ok"),
    ]);
    server.proxy.finish().exits(0);
    let report = detonate.report();
    assert_eq!(report["sandbox"]["limits"]["processes"], 16);
    assert_eq!(report["verdict"], "incomplete");
    let gaps = report["capture"]["gaps"].to_string();
    assert!(gaps.contains("--max-processes") && gaps.contains("--max-scratch"), "{gaps}");
}

fn cpu_time_is_limited(detonate: Detonate) {
    let share = answer(&trace(&detonate, "cpu_share(1.5)", &["--max-cpus", "0.2"]).exits(0));
    assert!(share.parse::<f64>().unwrap() < 0.3, "{share}");
}

/// Evaluates `code`, which must make the run incomplete and leave nothing behind.
fn exceed(detonate: &Detonate, code: &str, limit: [&str; 2]) -> Outcome {
    let flags = [limit[0], limit[1], "--timeout", "100s", "--call", &call(code)];
    let (outcome, footprint) = Footprint::of_run(inside(detonate, "trace", &flags));
    footprint.is_gone();
    let outcome = outcome.exits(3);
    let gaps = detonate.report()["capture"]["gaps"].to_string();
    assert!(gaps.contains(limit[0]), "{gaps}");
    outcome
}

fn too_much_memory_ends_the_server(detonate: Detonate) {
    exceed(&detonate, "len(b'x' * (256 << 20))", ["--max-memory", "64MiB"]).says("memory limit");
}

fn a_child_killed_for_memory_is_a_gap(detonate: Detonate) {
    let code = "in_child(lambda: b'x' * (256 << 20))";
    assert_eq!(answer(&exceed(&detonate, code, ["--max-memory", "64MiB"])), "-9");
}

fn a_growing_data_folder_ends_the_server(detonate: Detonate) {
    exceed(&detonate, "fill('/sandbox-data', 100)", ["--max-disk", "16MiB"]).says("disk limit");
    assert!(!detonate.path("out/sandbox-data/99").exists());
}

fn empty_files_and_folders_too_deep_to_measure_end_the_server(detonate: Detonate) {
    let empty =
        "[open(f'/sandbox-data/{number}', 'w').close() for number in range(2000)], time.sleep(100)";
    let deep = "os.chdir('/sandbox-data'), [os.mkdir('d' * 250) or os.chdir('d' * 250) for _ in range(20)], fill('.', 100)";
    for code in [empty, deep] {
        exceed(&detonate, code, ["--max-disk", "5MiB"]).says("disk limit");
    }
}

fn deleted_files_count_while_they_are_mapped(detonate: Detonate) {
    exceed(&detonate, "hoard(keep_mapped)", ["--max-disk", "16MiB"]).says("disk limit");
}

#[test]
fn files_that_no_listing_shows_cannot_fill_the_disk() {
    let detonate = Detonate::new("native");
    let flags =
        ["--max-disk", "16MiB", "--timeout", "100s", "--call", &call("hoard(keep_in_flight)")];
    let trace = inside(&detonate, "trace", &flags);
    let script = r#"mkdir out; mount -t tmpfs -o size=300M none out; exec "$0" "$@""#;
    let mut command = detonate.program("unshare");
    command.args(["--mount", "sh", "-ec", script]).arg(trace.get_program()).args(trace.get_args());
    Outcome::of(&mut command).exits(3).says("disk limit");
}

#[test]
fn the_user_may_write_again_what_the_user_deleted_in_a_mount() {
    let detonate = Detonate::new("native");
    let wait = "write('/m/up'), until_exists('/m/done'), time.sleep(0.5)";
    let flags = ["--max-disk", "16MiB", "--mount", "m:/m:rw", "--call", &call(wait)];
    let trace = inside(&detonate, "trace", &flags);
    let script = r#"mkdir m; mount -t tmpfs -o size=1G none m; head -c 64M /dev/zero >m/built
        "$0" "$@" &
        until [ -e m/up ]; do kill -0 $!; sleep 0.05; done
        rm m/built; sleep 0.5; head -c 64M /dev/zero >m/built; touch m/done; wait $!"#;
    let mut command = detonate.program("unshare");
    command.args(["--mount", "sh", "-ec", script]).arg(trace.get_program()).args(trace.get_args());
    Outcome::of(&mut command).exits(0);
}

fn limits_too_small_for_a_server_are_refused(detonate: Detonate) {
    for limit in [["--max-memory", "64KiB"], ["--max-processes", "1"]] {
        let (outcome, footprint) = Footprint::of_run(inside(&detonate, "trace", &limit));
        footprint.is_gone();
        assert!(matches!(outcome.status, Some(2 | 4)), "{outcome:?}");
        outcome.says(limit[0]);
    }
}
