//! What each of `trace`'s flags gives the server: data, mounts, variables or an image. A wrong flag
//! is refused with its remedy before anything starts.

use serde_json::json;

use super::text;
use crate::support::{Detonate, Outcome, in_both_sandboxes};

in_both_sandboxes!(grants_reach_the_server_and_nothing_else_does, data_persists_between_runs);

const FILES: &str = r#"
@tool()
def read(path): return open(path).read()
@tool()
def append(path): open(path, "a").write("+")
@tool()
def variable(name): return os.environ.get(name, "unset")
"#;

fn calls(calls: &[(&str, &str)]) -> Vec<String> {
    let key = |tool| if tool == "variable" { "name" } else { "path" };
    calls
        .iter()
        .map(|&(tool, value)| format!("--call={tool}={}", json!({ key(tool): value })))
        .collect()
}

fn grants_reach_the_server_and_nothing_else_does(detonate: Detonate) {
    for file in ["my data/sub/a.txt", "shown/b.txt", "shared/c.txt"] {
        detonate.write(file, file);
    }
    let calls = calls(&[
        ("read", "/sandbox-data/sub/a.txt"),
        ("read", "/mnt/shown/b.txt"),
        ("append", "/mnt/shown/b.txt"),
        ("append", "/shared/c.txt"),
        ("variable", "GREETING"),
        ("variable", "PASSED_KEY"),
        ("variable", "KEPT"),
    ]);
    let mut flags =
        vec!["--data", "my data", "--mount", "shown:/mnt/shown", "--mount", "shared:/shared:rw"];
    flags.extend(["--env", "GREETING=a=b c", "--env", "PASSED_KEY"]);
    flags.extend(calls.iter().map(String::as_str));
    let mut command = detonate.scripted("trace", FILES, &flags);
    let printed =
        Outcome::of(command.env("PASSED_KEY", "synthetic-1234").env("KEPT", "x")).exits(0).json();
    let results: Vec<_> = printed["results"].as_array().unwrap().iter().map(text).collect();
    assert_eq!(results[..2], ["my data/sub/a.txt", "shown/b.txt"]);
    assert!(results[2].contains("Read-only file system"), "{results:?}");
    assert_eq!(results[4..], ["a=b c", "[masked:PASSED_KEY]", "unset"]);
    assert_eq!(detonate.read("shared/c.txt"), "shared/c.txt+");
    for derived in ["run.json", "report.json", "report.md", "report.html", "report.sarif"] {
        assert!(!detonate.read(&format!("out/{derived}")).contains("synthetic-1234"), "{derived}");
    }
}

fn data_persists_between_runs(detonate: Detonate) {
    detonate.write("data/log", "");
    let calls = calls(&[("append", "/sandbox-data/log")]);
    for _ in 0..2 {
        detonate.trace(FILES, &["--data", "data", &calls[0]]).exits(0);
    }
    assert_eq!(
        (detonate.read("out/sandbox-data/log"), detonate.read("data/log")),
        ("++".into(), "".into())
    );
}

#[test]
fn an_image_is_a_server() {
    let detonate = Detonate::new("docker");
    detonate.scripted("trace", "@tool()\ndef args(): return sys.argv[1:]", &[]);
    let base = std::env::var("DETONATE_BASE_IMAGE").expect("this test needs `cargo xtask engine`");
    let image = format!("detonate-test-image:{}", std::process::id());
    let docker = |args: &[&str]| Outcome::of(detonate.program("docker").args(args)).exits(0).stdout;
    let container = docker(&["create", &base, "default"]);
    docker(&["cp", "server", &format!("{}:/app", container.trim())]);
    let entrypoint = r#"ENTRYPOINT ["python3", "-B", "server.py"]"#;
    docker(&[
        "commit",
        "-c",
        entrypoint,
        "-c",
        "WORKDIR /app",
        "-c",
        r#"CMD ["default"]"#,
        container.trim(),
        &image,
    ]);
    docker(&["rm", container.trim()]);
    let server = format!("image:{image}");
    let outcomes = [&[][..], &["--", "given"]].map(|args| {
        detonate.run(&[&["trace", "--out", "out", "--call", "args", &server], args].concat())
    });
    docker(&["rmi", &image]);
    let said = outcomes.map(|outcome| text(&outcome.exits(0).json()["results"][0]).to_owned());
    assert_eq!(said, ["['default']", "['given']"]);
    detonate.run(&["trace", "--sandbox", "native", &server]).exits(2).says("docker");
}

#[test]
fn wrong_usage_names_its_remedy_and_starts_nothing() {
    let detonate = Detonate::new("native");
    detonate.write("file", "");
    for (args, words) in [
        (&["--call", "echo={"][..], "not JSON"),
        (&["--call", "echo=[]"], "must be a JSON object"),
        (&["--timeout", "soon"], "such as 30s"),
        (&["--max-memory", "0"], "above zero"),
        (&["--mount", "file"], "HOST:/GUEST"),
        (&["--mount", "missing:/m"], "cannot open missing"),
        (&["--data", "file"], "is not a folder"),
        (&["--env", "NEVER_SET_ANYWHERE"], "--preserve-env=NEVER_SET_ANYWHERE"),
        (&["--allow-host", "a.test", "--network", "none"], "--network sinkhole"),
        (&["--allow-host", "https://a.test/"], "not a URL"),
        (&["left-pad"], "npm:"),
        (&["dir:missing", "--", "true"], "is not a folder"),
        (&["dir:."], "needs the command"),
    ] {
        let outcome = detonate.run(&[&["trace"], args].concat()).exits(2).says(words);
        assert_eq!(outcome.stdout, "");
    }
    assert!(!detonate.path("trace-output").exists());
}

#[test]
fn a_misspelt_tool_is_pointed_out() {
    Detonate::new("native").trace(FILES, &["--call", "raed"]).says("the nearest is `read`");
}

#[test]
fn servers_with_one_short_name_share_no_data() {
    let detonate = Detonate::new("native");
    detonate.scripted("trace", FILES, &[]);
    let trace = || detonate.run(&["trace", "dir:server", "--", "python3", "server.py"]).exits(0);
    trace().says("trace-output/server/report.md");
    trace().says("trace-output/server/report.md");
    let run = detonate.read("trace-output/server/run.json");
    detonate
        .write("trace-output/server/run.json", run.replace("\"dir:server\"", "\"npm:@a/server\""));
    trace().says("trace-output/server-");
}
