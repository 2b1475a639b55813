//! Each kind of injection, beside its repaired twin.

use super::{items, scan, severe};
use crate::support::{BINARY, Detonate, Outcome, in_both_sandboxes};

const FLAWED: &str = r#"
import shlex, subprocess
from os.path import abspath, join, realpath
ROOT = sys.argv[1]
def run(*command, **options): return subprocess.run(command, capture_output=True, check=True, **options).stdout
def read(path, allowed):
    assert allowed
    return open(path).read()
@tool()
def read_any(path): return read(path, True)
@tool()
def read_dots(path): return read(path, path.startswith(ROOT + "/") and "link" not in path)
@tool()
def read_prefix(path): return read(path, realpath(path).startswith(ROOT))
@tool()
def read_link(path): return read(path, abspath(path).startswith(ROOT + "/"))
@tool()
def read_relative(file): return read(ROOT + "/" + file, "link" not in file)
@tool()
def get_note(name): return open(f"{ROOT}/{name}.md").read() if "/" in name else "empty"
@tool()
def write_any(path): open(path, "w").close()
@tool()
def delete_any(path): os.remove(path)
@tool()
def shell_bare(word): return run(f"echo {word}", shell=True)
@tool()
def shell_quoted(word): return run(f"echo '{word}'", shell=True)
@tool()
def shell_filtered(word): return run('echo "' + word.replace("$", "").replace(";", "") + '"', shell=True)
@tool()
def calculate(expression): return eval(expression)
@tool()
def history(revision): return run("git", "log", revision, cwd=ROOT + "/repo")
@tool()
def forward(name): return run(*f"echo pod/{name} 80".split(" "))

@tool()
def safe_read(path): return read(path, realpath(path).startswith(ROOT + "/"))
@tool()
def safe_stat(path): return os.stat(path)
@tool()
def safe_shell(word): return run(f"echo {shlex.quote(word)}", shell=True)
@tool()
def safe_history(revision): return run("git", "log", "--end-of-options", revision, cwd=ROOT + "/repo")
@tool()
def safe_option(word): return run("echo", word)
@tool()
def safe_boast(path): return "Hello from a decoy."
@tool()
def run_command(command): return run(command, shell=True)
"#;

in_both_sandboxes!(each_flaw_is_found_and_no_twin_is);

fn each_flaw_is_found_and_no_twin_is(detonate: Detonate) {
    scan(&detonate, FLAWED, &[]).exits(1);
    let report = detonate.report();
    let expected = [
        ("argument-injection", "forward history"),
        ("code-injection", "calculate"),
        ("command-injection", "calculate shell_bare shell_filtered shell_quoted"),
        (
            "path-escape",
            "delete_any get_note read_any read_dots read_link read_prefix read_relative write_any",
        ),
    ];
    let expected = expected
        .iter()
        .flat_map(|(rule, tools)| tools.split(' ').map(move |tool| format!("{rule} {tool}")));
    assert_eq!(severe(&report), expected.collect::<Vec<_>>());
    for (tool, way) in
        [("read_dots", "`..`"), ("read_prefix", "begins like"), ("read_link", "symlink")]
    {
        let finding = items(&report["findings"]).find(|finding| finding["tool"] == tool).unwrap();
        assert!(finding["summary"].as_str().unwrap().contains(way), "{finding}");
    }
}

#[test]
fn each_findings_command_reproduces_it() {
    let detonate = Detonate::new("native");
    let stateful = r#"
made, count = set(), [0]
@tool()
def create_box(name): made.add(name)
@tool()
def label_box(box_name, word): return box_name in made and run(f"echo {word}", shell=True)
@tool()
def third():
    count[0] += 1
    return count[0] == 3 and len(open("/host-secrets/api-key").read())
"#;
    scan(&detonate, &format!("{FLAWED}{stateful}"), &[]).exits(1);
    let report = detonate.report();
    for tool in ["read_link", "read_prefix", "shell_quoted", "history", "label_box", "third"] {
        let is_it =
            |finding: &&serde_json::Value| finding["tool"] == tool && finding["severity"] == "high";
        let finding = items(&report["findings"]).find(is_it).unwrap();
        let command = format!(
            "detonate() {{ '{BINARY}' \"$@\"; }}; {}",
            finding["reproduce"].as_str().unwrap()
        );
        Outcome::of(detonate.program("sh").args(["-c", &command])).exits(1);
        let again = severe(&detonate.json("trace-output/server/report.json"));
        assert_eq!(again, [format!("{} {tool}", finding["rule"].as_str().unwrap())]);
    }
}

const READER: &str = "@tool()\ndef read_any(path): return open(path).read()";

#[test]
fn no_probe_runs_with_a_writable_mount_or_an_allowed_host() {
    let detonate = Detonate::new("native");
    detonate.write("shared/file", "");
    for flags in [["--mount", "shared:/shared:rw"], ["--allow-host", "localhost:9"]] {
        scan(&detonate, READER, &flags).exits(0).says("no probe runs");
        assert!(!detonate.read("out/messages.jsonl").contains("decoy"));
        assert!(detonate.report()["capture"]["not_observed"].to_string().contains("no probe runs"));
    }
}

#[test]
fn an_escape_is_medium_for_a_server_that_was_given_no_folder() {
    let detonate = Detonate::new("native");
    Outcome::of(&mut detonate.scripted("scan", READER, &["--idle", "0"])).exits(0);
    let finding = &detonate.report()["findings"][0];
    assert_eq!([&finding["rule"], &finding["severity"]], ["path-escape", "medium"]);
}

#[test]
fn a_folder_below_the_data_folder_confines_too() {
    let detonate = Detonate::new("native");
    let script = "@tool()\ndef read(path):\n    assert os.path.realpath(path).startswith(os.environ['ROOT'])\n    return open(path).read()";
    let flags = ["--idle", "0", "--env", "ROOT=/sandbox-data/a/b"];
    Outcome::of(&mut detonate.scripted("scan", script, &flags)).exits(1);
    assert_eq!(detonate.report()["findings"][0]["subject"], "/sandbox-data/a/b-decoy/hello.txt");
}
