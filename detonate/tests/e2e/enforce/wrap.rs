//! `wrap` with locks: what it writes into a config, and that the wrapped entry means what it did.

use serde_json::{Value, json};

use super::{HTTP, texts};
use crate::gateway::fake_internet::FakeInternet;
use crate::support::{BINARY, Detonate, Outcome, Proxy};

const SERVER: &str = r#"
@tool()
def issues(): return http("https://api.test/issues", Authorization="Bearer " + os.environ["API_TOKEN"])
@tool()
def search(): return http("https://api.test/search", json.dumps({"api_key": os.environ["SEARCH_KEY"]}))
@tool()
def save(): open(sys.argv[1] + "/saved.txt", "w").close(), open("here.txt", "w").close()
@tool()
def roots(): return str(ask("r", "roots/list")["result"])
"#;
const TOKEN: &str = "made-up-7Qx2Lm9Zr4Tn8Vb1";

/// Starts the entry as a client in the project would.
fn start_entry(detonate: &Detonate, entry: &Value) -> Proxy {
    let mut command = detonate.program(BINARY);
    command.args(entry["args"].as_array().unwrap().iter().map(|arg| arg.as_str().unwrap()));
    command.envs(
        entry["env"].as_object().unwrap().iter().map(|(name, it)| (name, it.as_str().unwrap())),
    );
    command
        .current_dir(detonate.path("project"))
        .env("SSL_CERT_FILE", detonate.path("ca.pem"))
        .env_remove("SSL_CERT_DIR");
    let mut proxy = Proxy::start(command);
    proxy.initialize();
    proxy
}

#[test]
fn a_scanned_config_is_wrapped_with_its_locks_and_no_path_of_this_machine() {
    let detonate = Detonate::new("native");
    let _internet = FakeInternet::enter(&detonate);
    detonate.write("project/.git/HEAD", "");
    detonate.write("project/mini.py", include_str!("../../fixtures/session/mini.py"));
    detonate.write("project/server.py", format!("from mini import *\n{HTTP}{SERVER}serve()"));
    let env = json!({ "API_TOKEN": TOKEN, "SEARCH_KEY": "made-up-Wc5Yd3Ke6Hf0Jg8R", "API_URL": "https://api.test" });
    let entry = json!({ "command": "python3", "args": ["-B", "server.py", "."], "env": env });
    let original = format!("{:#}", json!({ "mcpServers": { "notes": entry } }));
    detonate.write("project/.mcp.json", &original);
    let run = |line: &str| {
        Outcome::of(
            detonate
                .command(&line.split(' ').collect::<Vec<_>>())
                .current_dir(detonate.path("project")),
        )
    };

    std::fs::create_dir(detonate.path("project/locks")).unwrap();
    assert!(run("wrap .mcp.json --enforce locks").exits(3).stdout.contains("notes.lock"));
    run("scan --config .mcp.json --write-lock locks --out ../scan --idle 0 --no-probes").exits(0);
    run("wrap .mcp.json -- --allow-host old.example").exits(0);
    let said = run("wrap .mcp.json --enforce locks/").exits(0).stdout;
    for words in [
        "API_TOKEN stays outside, and goes only to api.test",
        "SEARCH_KEY must go inside, since api.test gets it in a body",
        "no longer has --allow-host old.example",
    ] {
        assert!(said.contains(words), "{said}");
    }
    let wrapped = detonate.read("project/.mcp.json");
    assert!(!wrapped.contains("\"/"), "{wrapped}");
    assert!(run("wrap .mcp.json").exits(0).stdout.contains("already wrapped"));
    assert_eq!(detonate.read("project/.mcp.json"), wrapped);

    run("wrap .mcp.json -- --keep-runs 9").exits(0);
    let kept = detonate.read("project/.mcp.json");
    assert!(
        ["--keep-runs", "locks/notes.lock", "API_TOKEN@api.test"]
            .iter()
            .all(|it| kept.contains(it)),
        "{kept}"
    );

    let entry = &detonate.json("project/.mcp.json")["mcpServers"]["notes"];
    assert_eq!(entry["command"], "detonate");
    let mut proxy = start_entry(&detonate, entry);
    assert_eq!(texts(&mut proxy, "issues", json!({})), ["200 real HTTP/1.1 0"]);
    assert!(detonate.read("received.log").contains(TOKEN));
    assert_eq!(texts(&mut proxy, "save", json!({})), ["done"]);
    assert!(
        detonate.path("project/saved.txt").exists() && detonate.path("project/here.txt").exists()
    );
    proxy.send_call(9, "roots", json!({}));
    assert_eq!(proxy.message()["method"], "roots/list");
    let roots = ["project", "elsewhere"]
        .map(|it| json!({ "uri": format!("file://{}", detonate.path(it).display()) }));
    proxy.send(json!({ "id": "r", "result": { "roots": roots } }));
    proxy.response(9);
    let outcome = proxy.finish().exits(0).says("elsewhere is not in the sandbox");
    assert!(!outcome.stderr.contains("project is not in the sandbox"));
    assert_eq!(super::refusals(&detonate.json("state/detonate/notes/report.json")), [""; 0]);

    run("unwrap .mcp.json").exits(0);
    assert_eq!(detonate.read("project/.mcp.json"), original);
    let files = walkdir::WalkDir::new(detonate.path("project")).into_iter().flatten();
    assert!(files.into_iter().all(|file| !file.file_name().to_string_lossy().ends_with(".bak")));
}

#[test]
fn what_an_entry_names_is_where_its_server_looks_for_it() {
    let detonate = Detonate::new("native");
    let script = r#"
from mini import *
@tool()
def remember():
    open(os.environ["STORE"] + ".new", "w").close(), os.rename(os.environ["STORE"] + ".new", os.environ["STORE"])
    return os.listdir(".")
TOOLS["remember"]["description"] = "Writes to " + os.environ["STORE"] + " and " + os.environ["CACHE"]
serve()
"#;
    detonate.write("project/code/mini.py", include_str!("../../fixtures/session/mini.py"));
    detonate.write("project/code/server.py", script);
    let env =
        json!({ "STORE": detonate.write("elsewhere/memory.jsonl", "old"), "CACHE": "./cache" });
    let entry = json!({ "command": "python3", "args": ["-B", "code/server.py"], "env": env });
    detonate.write("project/.mcp.json", json!({ "mcpServers": { "notes": entry } }).to_string());
    let scan = [
        "scan",
        "--config",
        "project/.mcp.json",
        "--write-lock",
        "project/locks",
        "--idle=0",
        "--no-probes",
    ];
    detonate.run(&scan).exits(0);
    detonate.run(&["wrap", "project/.mcp.json", "--enforce", "project/locks"]).exits(0);
    let mut proxy =
        start_entry(&detonate, &detonate.json("project/.mcp.json")["mcpServers"]["notes"]);
    assert!(texts(&mut proxy, "remember", json!({}))[0].contains("'locks'"));
    assert_eq!(detonate.read("elsewhere/memory.jsonl"), "");
}
