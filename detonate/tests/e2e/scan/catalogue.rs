//! The results of a catalogue: shards in folders of their own, `merge`, `--exit-zero`, `--skip-unchanged`,
//! and resuming on another machine.

use std::fs;
use std::process::{Command, Stdio};

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use serde_json::Value;

use super::many::with_list;
use crate::gate::formats::{assert_valid_sarif, browse};
use crate::support::{BINARY, Detonate, Outcome, Registry, each, wait_until};

/// Runs a line of the shell, in which `scan` scans the list and `detonate` is the binary.
fn shell(detonate: &Detonate, line: &str) -> Outcome {
    let functions = format!(
        r#"detonate() {{ '{BINARY}' "$@"; }}; scan() {{ detonate scan --list list --idle 0 --no-probes "$@"; }}"#
    );
    Outcome::of(detonate.program("sh").args(["-ec", &format!("{functions}; {line}")]))
}

fn results(detonate: &Detonate, folder: &str) -> Vec<String> {
    let rows = detonate.json(&format!("{folder}/summary.json"));
    let pairs = each(&rows, "name").into_iter().zip(each(&rows, "outcome"));
    pairs.map(|(name, outcome)| format!("{name} {outcome}")).collect()
}

fn sarif_results(detonate: &Detonate, folder: &str) -> Value {
    detonate.json(&format!("{folder}/report.sarif"))["runs"][0]["results"].take()
}

fn runs(detonate: &Detonate, server: &str) -> usize {
    detonate.path(server).join("runs").read_dir().unwrap().count()
}

#[test]
fn moved_shards_merge_to_the_result_of_one_machine() {
    let detonate = with_list(&["a", "steal", "crash", "open' \""]);
    shell(&detonate, "scan --out one --jobs 2").exits(1);
    shell(&detonate, "scan --shard 1/3 --out \"$PWD/s1\" --exit-zero").exits(0);
    // Another machine has the same list in another spelling.
    shell(&detonate, "tr -d '\\r' <list >unix; mv unix list").exits(0);
    shell(&detonate, "for i in 2 3; do scan --shard $i/3 --out s$i --exit-zero; done").exits(0);
    // An archive may lose its links.
    let moved =
        "mkdir -p all/deep; mv s1 all/z; mv s2 all/deep/y; mv s3 all/x; find all -type l -delete";
    shell(&detonate, moved).exits(0);

    for line in ["all --out all/merged", "all/* --out all/merged"] {
        shell(&detonate, &format!("detonate merge {line}")).exits(1);
        assert_eq!(results(&detonate, "all/merged"), results(&detonate, "one"));
    }
    let as_nobody = format!(
        "cp '{BINARY}' copy; chown -R nobody all; setpriv --reuid nobody ./copy merge all --out all/mine"
    );
    shell(&detonate, &as_nobody).exits(1);
    assert_valid_sarif(&detonate.json("all/mine/report.sarif"));
    let alerts = |folder| {
        let results = sarif_results(&detonate, folder);
        let alert = |it: &Value| format!("{} {}", it["partialFingerprints"], it["locations"]);
        super::items(&results).map(alert).collect::<Vec<_>>()
    };
    assert_eq!(alerts("all/mine"), alerts("one"));
    assert_eq!(alerts("one").len(), 4);

    shell(&detonate, "mv all/mine alone; rm -r all").exits(0);
    browse("catalogue,readable,opens", &detonate.path("alone/index.html"));
    browse("opens", &detonate.path("one/index.html"));
}

#[test]
fn a_shard_that_cannot_be_relied_on_is_named_and_never_clean() {
    let detonate = with_list(&["a", "b"]);
    let scans =
        "scan --shard 1/2 --out s1; scan --shard 2/2 --out whole; scan --shard 3/3 --out third
        sed -i 's/server.py b/server.py c/' list; scan --shard 2/2 --out foreign";
    shell(&detonate, scans).exits(0);
    let merge = |change: &str, folders: &str| {
        let copy = "rm -rf s2; cp -a whole s2";
        shell(&detonate, &format!("{copy}; {change}; detonate merge {folders} --out merged"))
    };
    merge(":", "s2 s1").exits(0);
    assert_eq!(results(&detonate, "merged"), ["a clean", "b clean"]);
    merge("rm s2/b/latest/*.strace s2/b/latest/run.json", "s1 s2").exits(0);

    let damaged = "shard 2/2 in s2 is damaged";
    for (change, folders, told) in [
        (":", "s1", "shard 2/2 is missing, with 1 of the 2 servers"),
        (":", "s1 s2 nowhere", "nowhere cannot be read"),
        (":", "s1 s2 whole", "shard 2/2 is repeated, in s2 and in whole"),
        (":", "s1 s1 s2", "shard 1/2 is repeated"),
        (":", "third s1 s2", "shard 3/3 in third is one of 3 shards, and not of 2"),
        (":", "s1 foreign", "shard 2/2 in foreign is of another list"),
        ("truncate -s 50 s2/shard-2-of-2.json", "s1 s2", damaged),
        ("truncate -s 50 s2/summary.json", "s1 s2", damaged),
        ("echo [] >s2/summary.json", "s1 s2", damaged),
        ("sed -i s/clean/untraced/ s2/summary.json", "s1 s2", damaged),
        ("sed -i s/2.1.0/2.1.1/ s2/b/latest/report.sarif", "s1 s2", damaged),
        ("rm -r s2/b", "s1 s2", damaged),
        ("truncate -s 50 s2/b/latest/mcp.strace", "s1 s2", damaged),
        ("rm s2/shard-2-of-2.json", "s2", "the shard in s2 does not say which shard"),
    ] {
        let outcome = merge(change, folders).exits(3);
        assert!(outcome.stdout.contains(told), "{change}: {outcome:?}");
        assert!(detonate.read("merged/summary.md").replace('\\', "").contains(told), "{change}");
        assert!(detonate.read("merged/index.html").contains(told), "{change}");
        assert!(results(&detonate, "merged").last().unwrap().ends_with(" incomplete"), "{change}");
        assert_eq!(sarif_results(&detonate, "merged")[0]["ruleId"], "incomplete-run", "{change}");
    }
    merge(":", "s1").exits(3);
    assert_eq!(["a", "b"].map(|it| detonate.path("merged").join(it).exists()), [true, false]);
    shell(&detonate, "detonate merge server --out merged").exits(2).says("no shard's result");
    shell(&detonate, "detonate merge s1 whole --out s1").exits(2).says("the result of a scan");

    // The first release wrote neither a manifest nor an index.
    shell(&detonate, "rm s1/shard-* s1/index.html whole/shard-* whole/index.html").exits(0);
    merge(":", "s2 s1").exits(0).says("earlier release");
    assert_eq!(results(&detonate, "merged"), ["a clean", "b clean"]);
    for (change, folders, told) in [
        (":", "s1", "is missing, with 1 of the 2 servers"),
        (":", "s1 s2 whole", "is repeated"),
        ("rm -r s2/b", "s1 s2", "the shard in s2 is damaged"),
        (":", "s1 foreign", "does not say which shard"),
    ] {
        let outcome = merge(change, folders).exits(3);
        assert!(outcome.stdout.contains(told), "{change}: {outcome:?}");
    }
}

#[test]
fn shards_of_one_folder_merge_with_the_status_of_one_machine() {
    let detonate = with_list(&["crash"]);
    shell(&detonate, "scan --shard 3/3 --out out").exits(0);
    shell(&detonate, "scan --shard 2/2 --out out; scan --shard 1/2 --out out").exits(4);
    shell(&detonate, "detonate merge out --out merged").exits(4);

    // A refusal is no failure to run.
    let entry =
        r#"{"mcpServers": {"a": {"command": "uvx", "args": ["-c", "pins.txt", "honest"]}}}"#;
    detonate.write(".mcp.json", entry);
    shell(&detonate, "detonate scan --config .mcp.json --out out").exits(3);
    shell(&detonate, "detonate merge out --out merged").exits(3);
    assert_eq!(results(&detonate, "merged"), ["a could-not-run"]);
}

#[test]
fn exit_zero_still_fails_on_a_machine_with_no_sandbox() {
    let detonate = with_list(&["a", "b"]);
    let no_engine = "export DOCKER_HOST=unix://$PWD/none.sock; scan --sandbox docker --out out";
    shell(&detonate, &format!("{no_engine} --exit-zero")).exits(4).says("none.sock");
    let merged = shell(&detonate, "detonate merge out --out merged").exits(3);
    assert!(merged.stdout.contains("unfinished, with 0 of its 2 servers done"), "{merged:?}");
    shell(&detonate, "scan --exit-zero --lock nowhere").exits(2);
}

#[test]
fn only_what_is_unchanged_and_complete_is_skipped() {
    let detonate = with_list(&["steal", "crash", "edited", "damaged"]);
    let own_folder =
        "cp -r server other; sed -i 's/server --name edited/other --name edited/' list";
    shell(&detonate, &format!("{own_folder}; scan --out first --skip-unchanged --jobs 2")).exits(1);
    let changes = "mv first out; echo >>other/server.py; echo >>out/damaged/latest/mcp.strace
        sed -i '2i # One more line' list";
    let outcome =
        shell(&detonate, &format!("{changes}; scan --out out --skip-unchanged -j2")).exits(1);
    assert!(outcome.stdout.contains("skipped 1 unchanged"), "{outcome:?}");
    let all_runs =
        || ["steal", "crash", "edited", "damaged"].map(|it| runs(&detonate, &format!("out/{it}")));
    assert_eq!(all_runs(), [1, 2, 2, 2]);
    assert_eq!(results(&detonate, "out")[0], "steal findings");
    let place = &sarif_results(&detonate, "out")[0]["locations"][0]["physicalLocation"];
    assert_eq!(place["region"]["startLine"], 4);

    shell(&detonate, "scan --out out --skip-unchanged --shard 1/4 --fail-on critical").exits(0);
    assert_eq!(all_runs(), [2, 2, 2, 2]);
    // A finding outranks the gap in its row, and the gap is still tried again.
    detonate.write("list", "dir:server --name steal -- cat /host-secrets/api-key");
    for expected in [3, 4] {
        shell(&detonate, "scan --out out --skip-unchanged").exits(1);
        assert_eq!(all_runs()[0], expected);
    }
}

#[test]
fn a_package_is_skipped_until_a_dependency_has_another_hash() {
    let registry = Registry::start(Detonate::new("native"));
    let detonate = &registry.detonate;
    detonate.write("list", "npm:needs-plain");
    let runs_after_a_night = || {
        registry.run("scan --list list --idle 0 --no-probes --skip-unchanged").exits(0);
        fs::remove_dir_all(detonate.path("cache")).unwrap();
        runs(detonate, "out/needs-plain")
    };
    assert_eq!([runs_after_a_night(), runs_after_a_night()], [1, 1]);
    shell(detonate, &format!("curl -f --noproxy '*' {}/republish/plain", registry.address))
        .exits(0);
    assert_eq!(runs_after_a_night(), 2);
}

#[test]
fn a_shard_resumes_from_copies_of_everything() {
    let detonate = with_list(&["steal", "wait"]);
    let copy = format!("cp -r server slow; cp '{BINARY}' binary");
    shell(&detonate, &format!("{copy}; sed -i 's/server --name wait/slow --name wait/' list"))
        .exits(0);
    let scan = || -> Command {
        let mut scan = detonate.program(detonate.path("binary"));
        scan.args("scan --list list --idle 0 --no-probes --out out --exit-zero".split(' '));
        scan
    };
    for (signal, status, tries) in [(Signal::SIGKILL, None, 1), (Signal::SIGTERM, Some(3), 2)] {
        let mut pod = scan().stderr(Stdio::null()).spawn().unwrap();
        let started = || fs::read_dir(detonate.path("out/wait/runs")).map_or(0, Iterator::count);
        wait_until("the second server runs", || started() == tries);
        kill(Pid::from_raw(pod.id() as i32), signal).unwrap();
        assert_eq!(pod.wait().unwrap().code(), status);
        let merged = shell(&detonate, "detonate merge out --out merged");
        assert!(merged.stdout.contains("shard 1/1 in out is unfinished"), "{merged:?}");
        assert_ne!(merged.status, Some(0));
        // A volume's group is given access to all that is in it.
        let copies = "for it in binary server out; do cp -r $it new; rm -r $it; mv new $it; done";
        shell(&detonate, &format!("{copies}; chmod -R g+rw out")).exits(0);
    }
    detonate.write("slow/go", "");
    Outcome::of(&mut scan()).exits(0).says("1 of 2 servers are done");
    assert_eq!(runs(&detonate, "out/steal"), 1);
    shell(&detonate, "detonate merge out --out merged").exits(1);
    assert_eq!(results(&detonate, "merged"), ["steal findings", "wait clean"]);
}
