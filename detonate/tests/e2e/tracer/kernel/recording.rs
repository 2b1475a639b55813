//! Which processes are recorded, how notes are ordered among their syscalls, and what happens under
//! a flood.

use std::fs::{self, File};
use std::io::{BufRead, BufReader, Write};
use std::os::fd::{BorrowedFd, OwnedFd};
use std::process::{Command, Stdio};

use detonate::clock::Timestamp;
use detonate::strace::note::Note;
use detonate::strace::parse;
use detonate::tracer::{RecordOptions, Summary};

use super::harness::{Harness, SHARED, TestCgroup, block_on, read_all, trace};
use crate::support::wait_until;
use crate::tracer::subject::{SUBJECT, assert_lines};

const OPEN: &str = r#" openat(AT_FDCWD, "/dev/null", O_RDONLY) = 3</dev/null> <"#;

#[test]
fn a_busy_process_outside_the_cgroup_never_appears() {
    let mut outsider = Command::new(&*SUBJECT);
    let mut outsider =
        outsider.arg("echo").stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
    let cgroup = SHARED.cgroup();
    cgroup.open(RecordOptions::default());
    let mut insider =
        cgroup.command(&["echo"]).stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
    for _ in 0..500 {
        for (child, path) in [(&mut outsider, "/outside\n"), (&mut insider, "/inside\n")] {
            child.stdin.as_mut().unwrap().write_all(path.as_bytes()).unwrap();
            BufReader::new(child.stdout.as_mut().unwrap()).read_line(&mut String::new()).unwrap();
        }
    }
    assert!(outsider.wait().unwrap().success() && insider.wait().unwrap().success());
    assert_eq!(cgroup.close().pids, [insider.id()]);
    let text = cgroup.text();
    assert_eq!(text.matches(r#""/inside", F_OK"#).count(), 500);
    assert!(!text.contains("outside"));
    assert!(
        text.lines()
            .all(|line| [0, insider.id()].contains(&parse::line(line).unwrap().pid.unwrap()))
    );
}

#[test]
fn the_trace_starts_with_the_exec_and_covers_child_cgroups() {
    let cgroup = SHARED.cgroup();
    let trace = cgroup.run(&["descend", cgroup.path.to_str().unwrap()]);
    assert!(trace.text.lines().nth(1).unwrap().contains(" execve("), "{}", trace.text);
    assert!(trace.summary.entrypoint_seen);
    trace.has(&[
        r#"chdir("/from/below") = -1 ENOENT (*)"#,
        "--- SIGWINCH {*} ---",
        "+++ exited with 0 +++",
    ]);
}

#[test]
fn a_program_that_runs_elsewhere_does_not_look_clean() {
    let cgroup = SHARED.cgroup();
    cgroup.open(RecordOptions::default());
    assert!(Command::new(&*SUBJECT).arg("nothing").status().unwrap().success());
    assert!(!cgroup.close().entrypoint_seen);
    let error = SHARED.tracer.lock().unwrap().watch(cgroup.folder.path(), 0).unwrap_err();
    assert!(error.message.contains("not in a cgroup v2 hierarchy"), "{error}");
}

#[test]
fn a_note_has_every_earlier_syscall_above_it_and_every_later_one_below() {
    let cgroup = SHARED.cgroup();
    cgroup.open(RecordOptions::default());
    let mut child =
        cgroup.command(&["echo"]).stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
    let mut answers = BufReader::new(child.stdout.take().unwrap()).lines();
    for round in 0..300 {
        // In one write, so that the child gets it in one read.
        child.stdin.as_mut().unwrap().write_all(format!("/round/{round}\n").as_bytes()).unwrap();
        answers.next().unwrap().unwrap();
        SHARED.recorder.note(cgroup.sandbox, SHARED.clock.now(), Note::Sync);
    }
    block_on(SHARED.recorder.flush());
    let text = cgroup.text();
    assert_eq!(text.matches("detonate: sync").count(), 300);
    for (round, part) in text.split("detonate: sync").take(300).enumerate() {
        assert!(part.contains(&format!(r#""/round/{round}", F_OK"#)), "{round}: {part}");
    }
    assert_lines(
        &text,
        &[r#"read(0<pipe:[#]>, "/round/0\n", #) = 9"#, r#"write(1<pipe:[#]>, "done\n", 5) = 5"#],
    );
    child.wait().unwrap();
    cgroup.close();
}

#[test]
fn the_entrypoints_pipes_are_followed_to_other_descriptors() {
    let cgroup = SHARED.cgroup();
    cgroup.open(RecordOptions::default());
    cgroup.command(&["moved"]).stdin(Stdio::piped()).output().unwrap();
    cgroup.close();
    assert_lines(
        &cgroup.text(),
        &[r#"read(8<pipe:[#]>, "", 1) = 0"#, r#"write(9<pipe:[#]>, "out", 3) = 3"#],
    );
    assert!(!cgroup.text().contains(r#""p""#));
}

#[test]
fn a_syscall_is_stamped_with_the_time_that_the_program_saw() {
    let trace = trace(&["timed"]);
    let time = parse::line(trace.lines(r#"chdir("/timed") = *"#)[0]).unwrap().time;
    let seen: Vec<Timestamp> = trace.stdout.split(' ').map(|time| time.parse().unwrap()).collect();
    // The offset between the two clocks takes two readings, and a busy machine can part them.
    let slack = 50_000_000;
    assert!((seen[0].0 - slack..seen[1].0 + slack).contains(&time.0), "{time} is not in {seen:?}");
}

#[test]
fn records_of_concurrent_processes_stay_whole() {
    let trace = trace(&["flood", "/dev/null", "1000", "8"]);
    assert_eq!(trace.text.matches(OPEN).count(), 8000);
}

/// Floods `cgroup` while its trace is not being read, until `stalled` returns.
fn flood(
    cgroup: &TestCgroup,
    count: &str,
    options: RecordOptions,
    stalled: impl FnOnce(),
) -> (String, Summary) {
    let (reader, writer) = std::io::pipe().unwrap();
    cgroup.open_on(File::from(OwnedFd::from(writer)), options);
    let mut child = cgroup.command(&["flood", "/dev/null", count, "2"]).spawn().unwrap();
    stalled();
    let text = std::thread::spawn(|| read_all(reader));
    assert!(child.wait().unwrap().success());
    let summary = cgroup.close();
    (text.join().unwrap(), summary)
}

fn wait_for(cgroup: &TestCgroup, state: &str) {
    wait_until(state, || {
        fs::read_to_string(cgroup.path.join("cgroup.events")).unwrap().contains(state)
    });
}

#[test]
fn a_flood_freezes_the_cgroup_and_loses_nothing() {
    let cgroup = Harness::load(None).cgroup();
    let freezer = Some(File::create(cgroup.path.join("cgroup.freeze")).unwrap().into());
    let options = RecordOptions { freezer, ..Default::default() };
    let (text, summary) = flood(&cgroup, "45000", options, || wait_for(&cgroup, "frozen 1"));
    assert_eq!((text.matches(OPEN).count(), summary.lost), (90_000, 0));
    assert!(!summary.paused.is_zero() && text.contains("--- detonate: paused nanoseconds="));
}

#[test]
fn an_overflow_is_counted_exactly_and_hides_no_rare_event() {
    let harness = Harness::load(Some(1 << 16));
    let (cgroup, quiet) = (harness.cgroup(), harness.cgroup());
    quiet.open(RecordOptions::default());
    let (text, summary) =
        flood(&cgroup, "5000", RecordOptions::default(), || wait_for(&cgroup, "populated 0"));
    let recorded = text.matches(OPEN).count() as u64;
    // The only other common events are the parent's two SIGCHLD.
    let signals = text.matches("--- SIGCHLD").count() as u64;
    assert!(summary.lost > 0);
    assert_eq!(recorded + signals + summary.lost, 10_000 + 2);
    assert_eq!(text.matches("+++ exited with 0 +++").count(), 3);
    let end = format!("--- detonate: end events={} lost={} ---", summary.events, summary.lost);
    assert_lines(&text, &["connect(-1, NULL, 0) = -1 EBADF (*)", &end]);
    let lost = |line| match parse::line(line)?.body {
        parse::Body::Note(Note::Lost { count }) => Some(count),
        _ => None,
    };
    assert_eq!(text.lines().filter_map(lost).sum::<u64>(), summary.lost);
    assert_eq!(quiet.close().lost, 0);
}

/// Copies of the links of `harness`'s essential programs, such as a forked child has until its exec.
fn copy_links(harness: &Harness) -> Vec<OwnedFd> {
    let program =
        |info: String| info.lines().find(|it| it.starts_with("prog_id")).map(String::from);
    let handles = harness.tracer.lock().unwrap().handles().unwrap().descriptors;
    let infos = handles.into_iter().skip(2).map(|it| std::io::read_to_string(File::from(it)));
    let ours: Vec<_> = infos.map(|info| program(info.unwrap()).unwrap()).collect();
    let copy = |entry: fs::DirEntry| {
        let info = fs::read_to_string(entry.path()).ok().filter(|it| it.contains("link_id"))?;
        let number = entry.file_name().to_str()?.parse().ok()?;
        // SAFETY: the harness keeps its links open while it has a cgroup.
        let link = || unsafe { BorrowedFd::borrow_raw(number) };
        ours.contains(&program(info)?).then(|| link().try_clone_to_owned().unwrap())
    };
    fs::read_dir("/proc/self/fdinfo").unwrap().flatten().filter_map(copy).collect()
}

#[test]
fn a_cgroup_can_be_watched_while_the_last_ones_links_are_still_open_elsewhere() {
    let harness = Harness::load(None);
    let first = harness.cgroup();
    let links = copy_links(&harness);
    assert_eq!(links.len(), 4);
    drop(first);
    let holder = std::thread::spawn(move || {
        std::thread::sleep(std::time::Duration::from_millis(500));
        drop(links);
    });
    let second = harness.cgroup();
    holder.join().unwrap();
    second.open(RecordOptions::default());
    assert!(second.command(&["echo"]).status().unwrap().success());
    second.close();
    assert_eq!(second.text().matches(" execve(").count(), 1, "{}", second.text());
}
