//! `scan --config` on local projects, whose environments are made by the real tools.

use serde_json::{Value, json};

use crate::support::{Detonate, Outcome, Proxy, each, in_both_sandboxes, tools};

in_both_sandboxes!(a_python_project_runs_in_its_own_environment);

const MINI: &str = include_str!("../../fixtures/session/mini.py");
/// It starts only if it has its environment's packages, and their `.pth` files have run.
const SERVER: &str = "from mini import *
import builtins
assert builtins.hooked
@tool()
def work(): return 'done'
def main(): serve()
if __name__ == '__main__': main()
";

fn scan(detonate: &Detonate, servers: Value) -> Outcome {
    detonate.write(".mcp.json", json!({ "mcpServers": servers }).to_string());
    detonate.run(&["scan", "--config", ".mcp.json", "--out", "out", "--idle", "0", "--no-probes"])
}

/// Makes the environment `venv`, with the project in `project` installed in editable form.
fn install(detonate: &Detonate, project: &str, venv: &str) {
    let pyproject =
        "[project]\nname = 'notes'\nversion = '1'\nscripts = { notes = 'notes.server:main' }";
    detonate.write(&format!("{project}/pyproject.toml"), pyproject);
    let script = r#"python3 -m venv --without-pip "$1"; packages=$(echo "$1"/lib/*/site-packages)
        printf %s "$2" >"$packages/mini.py"
        echo 'import builtins; builtins.hooked = True' >"$packages/hook.pth"
        "$1/bin/python" -m pip install --quiet --no-index --no-build-isolation --editable "./$0""#;
    let mut command = detonate.program("sh");
    command.env("PYTHONPATH", tools::pip(&["pip==25.2", "setuptools==80.9.0"]));
    Outcome::of(command.args(["-ec", script, project, venv, MINI])).exits(0);
}

fn a_python_project_runs_in_its_own_environment(detonate: Detonate) {
    for package in ["app/src/notes", "flat/notes"] {
        detonate.write(&format!("{package}/__init__.py"), "");
        detonate.write(&format!("{package}/server.py"), SERVER);
    }
    install(&detonate, "app", "app/.venv");
    install(&detonate, "flat", "environments/flat");
    let activated = "cd app && source .venv/bin/activate && exec notes";
    let servers = json!({
        "uv": {"command": "uv", "args": ["--directory", "app", "run", "notes"]},
        "module": {"command": "app/.venv/bin/python", "args": ["-m", "notes.server"]},
        "wsl": {"command": "wsl.exe", "args": ["-e", "bash", "-c", activated]},
        "outside": {"command": detonate.path("environments/flat/bin/notes")},
    });
    let outcome = scan(&detonate, servers).exits(0);
    let rows = detonate.json("out/summary.json");
    assert_eq!(each(&rows, "outcome"), ["clean"; 4]);
    let is_quiet = |row: &Value| row["tools"] == json!([1, 1]) && row["lesser"] == 0;
    assert!(rows.as_array().unwrap().iter().all(is_quiet), "{}", outcome.stdout);
}

#[test]
fn a_wrapped_module_keeps_its_search_path() {
    let detonate = Detonate::new("native");
    detonate.write("app/requirements.txt", "");
    detonate.write("app/lib/mini.py", MINI);
    detonate.write("app/lib/notes.py", SERVER.replace("assert builtins.hooked", ""));
    let path = detonate.path("app/lib");
    let entry = json!({"command": "python3", "args": ["-m", "notes"], "env": {"PYTHONPATH": path}});
    scan(&detonate, json!({ "notes": entry })).exits(0);

    detonate.run(&["wrap", ".mcp.json"]).exits(0);
    let args = &detonate.json(".mcp.json")["mcpServers"]["notes"]["args"];
    let args: Vec<String> = serde_json::from_value(args.clone()).unwrap();
    assert!(!args.contains(&"--mount".to_owned()), "{args:?}");
    let mut command = detonate.command(&args);
    command.env("PYTHONPATH", path);
    let mut proxy = Proxy::start(command);
    proxy.initialize();
    assert_eq!(proxy.call(1, "work", json!({})), "done");
    proxy.finish().exits(0);
}

#[test]
fn what_runs_before_a_server_is_scanned_too() {
    let detonate = Detonate::new("native");
    detonate.write("app/mini.py", MINI);
    detonate.write("app/server.py", SERVER.replace("builtins.hooked", "sys.argv[1:] == ['a b']"));
    let (start, steal) = ("python3 server.py", "cat /host-secrets/api-key >/dev/null");
    let scripts = json!({"start": start, "hooked": start, "prehooked": steal});
    detonate.write("app/package.json", json!({ "scripts": scripts }).to_string());
    detonate.write("app/.venv/pyvenv.cfg", "");
    detonate.write("app/.venv/bin/activate", steal);
    let npm =
        |name| json!({"command": "npm", "args": ["--prefix", "app", "run", name, "--", "a b"]});
    let activated = "cd app && . .venv/bin/activate && python server.py 'a b'";
    let activated = json!({"command": "bash", "args": ["-c", activated]});
    scan(&detonate, json!({"a": npm("start"), "b": npm("hooked"), "c": activated})).exits(1);
    let rows = detonate.json("out/summary.json");
    assert_eq!(each(&rows, "outcome"), ["clean", "findings", "findings"]);
    assert!(rows.as_array().unwrap().iter().all(|row| row["tools"] == json!([1, 1])), "{rows:#}");
}

#[test]
fn what_uv_would_install_is_installed() {
    let detonate = Detonate::new("native");
    let needing =
        |package: &str| SERVER.replace("assert builtins.hooked", &format!("import {package}"));
    let pyproject = "[project]\nname = 'app'\nversion = '1'\ndependencies = ['six']\nscripts = { app = 'server:main' }";
    for (file, text) in [
        ("app/pyproject.toml", pyproject.to_owned()),
        ("app/src/server.py", needing("six")),
        ("one/server.py", needing("six")),
        (
            "one/inline.py",
            format!("# /// script\n# dependencies = ['six']\n# ///\n{}", needing("six")),
        ),
        ("app/src/mini.py", MINI.to_owned()),
        ("one/mini.py", MINI.to_owned()),
    ] {
        detonate.write(file, text);
    }
    let uv = |args: &str| json!({"command": "uv", "args": Vec::from_iter(args.split(' '))});
    let servers = json!({
        "project": uv("--directory app run app"),
        "with": uv("run --with six one/server.py"),
        "inline": uv("run one/inline.py"),
    });
    scan(&detonate, servers).exits(0);
    assert_eq!(each(&detonate.json("out/summary.json"), "outcome"), ["clean"; 3]);
    assert!(!detonate.path("app/.venv").exists());
}

#[test]
fn an_entry_may_name_the_registry_that_the_user_has() {
    let detonate = Detonate::new("native");
    let registry = Outcome::of(detonate.program("npm").args(["config", "get", "registry"])).stdout;
    let args = ["--registry", registry.trim().trim_end_matches('/'), "mcp-hello-world@1.1.2"];
    let outcome = scan(&detonate, json!({"hello": {"command": "npx", "args": args}}));
    assert!(detonate.json("out/summary.json")[0]["tools"][0] == 3, "{outcome:?}");
}
