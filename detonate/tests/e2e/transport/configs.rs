//! A hosted server that a client's config or a list names.

use serde_json::json;

use super::hosted::{Hosted, KEY, URL, as_its_client};
use crate::gateway::fake_internet::FakeInternet;
use crate::support::{Detonate, Outcome, Proxy, each};

/// `detonate scan FLAGS`, for a user whose home folder is `home/` and holds all of their configs.
fn scan(detonate: &Detonate, flags: &str) -> Outcome {
    let mut command = detonate.command(&["scan", "--out", "out", "--idle", "0"]);
    command.args(flags.split(' ')).env_clear().env("HOME", detonate.path("home"));
    Outcome::of(&mut as_its_client(detonate, command))
}

fn config(key: &str) -> String {
    let headers = json!({ "Authorization": format!("Bearer {key}") });
    json!({"mcpServers": {"notes": {"type": "http", "url": URL, "headers": headers}}}).to_string()
}

#[test]
fn it_is_contacted_only_when_asked_and_gets_only_what_the_user_sends() {
    let detonate = Detonate::new("native");
    let _internet = FakeInternet::enter(&detonate);
    let _server = Hosted::start(&detonate, "");
    detonate.write(".mcp.json", config("${API_KEY}"));
    assert!(scan(&detonate, "--config .mcp.json").exits(3).stdout.contains("--remote checks"));
    let refused = scan(&detonate, "--config .mcp.json --remote").exits(3).stdout;
    assert!(refused.contains("try: --send API_KEY@api.test"), "{refused}");
    scan(&detonate, "--config .mcp.json --remote --header A:b").exits(2);
    assert!(!detonate.path("hosted.log").exists());

    let sent = "notes: sending your API_KEY to api.test";
    scan(&detonate, "--config .mcp.json --remote --send API_KEY@api.test").exits(0).says(sent);
    assert_eq!(detonate.json("out/notes/report.json")["verdict"], "untraced");

    std::fs::remove_file(detonate.path(".mcp.json")).unwrap();
    detonate.write("home/.cursor/mcp.json", config("${env:API_KEY}"));
    scan(&detonate, "--config home/.cursor/mcp.json --remote").exits(0).says(sent);
    scan(&detonate, "--discover --remote").exits(0).says(sent);
}

#[test]
fn a_written_key_is_in_no_output() {
    let detonate = Detonate::new("native");
    let _internet = FakeInternet::enter(&detonate);
    let _server = Hosted::start(&detonate, "");
    let closed = format!("https://api.test:1/mcp?api_key={KEY}");
    let list = format!("{URL} --transport http --header 'Authorization: Bearer {KEY}'\n{closed}");
    detonate.write("list", list);
    let headers = json!({ "Authorization": format!("Bearer {KEY}") });
    let servers = json!({"a": {"url": URL, "headers": headers}, "b": {"serverUrl": closed}});
    detonate.write(".mcp.json", json!({ "mcpServers": servers }).to_string());
    for (flags, names) in [
        ("--list list", ["api.test-9443", "api.test-1"]),
        ("--config .mcp.json --remote --write-lock out/locks", ["a", "b"]),
    ] {
        let Outcome { stdout, stderr, .. } = scan(&detonate, &format!("{flags} -v")).exits(3);
        let rows = detonate.json("out/summary.json");
        assert_eq!(each(&rows, "name"), names);
        assert_eq!(
            [&rows[0]["tools"][1], &rows[1]["outcome"]],
            [&json!(1), &json!("could-not-run")]
        );
        let files = walkdir::WalkDir::new(detonate.path("out")).into_iter().flatten();
        let texts = files.filter_map(|file| std::fs::read_to_string(file.path()).ok());
        texts.chain([stdout, stderr]).for_each(|text| assert!(!text.contains(KEY), "{text}"));
    }
}

#[test]
fn a_wrapped_entry_works_as_before_and_is_held_to_its_lock() {
    let detonate = Detonate::new("native");
    let _internet = FakeInternet::enter(&detonate);
    let server = Hosted::start(&detonate, "");
    detonate.write(".mcp.json", config(KEY));
    scan(&detonate, "--config .mcp.json --remote --write-lock locks").exits(0);
    assert!(detonate.run(&["wrap", ".mcp.json"]).exits(0).stdout.contains("--remote puts"));
    assert_eq!(detonate.read(".mcp.json"), config(KEY));
    detonate.run(&["wrap", ".mcp.json", "--remote", "--enforce", "locks"]).exits(0);
    scan(&detonate, "--config .mcp.json --remote --lock locks").exits(0);

    drop(server);
    let _server = Hosted::start(&detonate, "@tool()\ndef added(): pass");
    let entry = &detonate.json(".mcp.json")["mcpServers"]["notes"];
    assert!(entry["type"] == "stdio" && !entry["args"].to_string().contains(KEY), "{entry}");
    let args: Vec<String> = serde_json::from_value(entry["args"].clone()).unwrap();
    let mut command = as_its_client(&detonate, detonate.command(&args));
    for (name, value) in entry["env"].as_object().unwrap() {
        command.env(name, value.as_str().unwrap());
    }
    let mut proxy = Proxy::start(command);
    proxy.initialize();
    assert_eq!(proxy.call(1, "echo", json!({ "text": "hi" })), "hi");
    assert!(proxy.call(2, "added", json!({})).starts_with("detonate refused"));
    proxy.finish().exits(0);

    detonate.run(&["unwrap", ".mcp.json"]).exits(0);
    assert_eq!(detonate.read(".mcp.json"), config(KEY));
}
