//! `scan --discover`, in a made-up home folder.

use std::process::Command;

use serde_json::json;

use crate::sandbox::users::{UID, User};
use crate::support::{Detonate, Outcome, each};

/// `command` with `home/` as the only place where a client's config can be, in `home/project/sub`.
fn discover(detonate: &Detonate, mut command: Command) -> Outcome {
    detonate.write("home/project/.git/HEAD", "");
    detonate.write("home/project/sub/file", "");
    command.env_clear().env("PATH", std::env::var_os("PATH").unwrap());
    command.env("HOME", detonate.path("home")).current_dir(detonate.path("home/project/sub"));
    command.args(["--discover", "--sandbox", "native", "--idle", "0", "--no-probes", "--out"]);
    Outcome::of(command.arg(detonate.path("home/out")))
}

fn write_server(detonate: &Detonate) -> String {
    detonate.write("server/mini.py", include_str!("../../fixtures/session/mini.py"));
    detonate
        .write("server/server.py", "from mini import *\n@tool()\ndef work(): return 1\nserve()")
        .display()
        .to_string()
}

#[test]
fn each_server_of_each_client_is_scanned_once() {
    let detonate = Detonate::new("native");
    let script = write_server(&detonate);
    let run = || discover(&detonate, detonate.command(&["scan"]));
    assert!(run().exits(0).stdout.starts_with("No client's config was found"));
    detonate.write(
        "home/.config/zed/settings.json",
        "// Zed\n{\"formatter\": {\"command\": \"fmt\"},}",
    );
    assert!(
        run()
            .exits(0)
            .stdout
            .ends_with("settings.json: no server\n\nNo config lists an MCP server.\n")
    );

    let entry =
        |key: &str| json!({"command": "python3", "args": [script], "env": {"API_KEY": key}});
    let other = json!({"type": "local", "command": ["python3", script, "--other"]});
    let goose = format!(
        "extensions:\n  same:\n    cmd: python3\n    args: [{script}]\n    env_keys: [API_KEY]\n"
    );
    let cline = "home/.config/Code/User/globalStorage/saoudrizwan.claude-dev/settings/cline_mcp_settings.json";
    detonate.write(
        "home/.claude.json",
        json!({"mcpServers": {"notes": entry("made-up-1")}}).to_string(),
    );
    detonate.write(cline, json!({"mcpServers": {"notes": entry("made-up-2")}}).to_string());
    detonate.write("home/.config/goose/config.yaml", goose);
    detonate.write("home/project/opencode.json", json!({"mcp": {"notes": other}}).to_string());
    let outcome = run().exits(0);
    assert_eq!(each(&detonate.json("home/out/summary.json"), "name"), ["notes", "notes-opencode"]);
    for line in ["cline_mcp_settings.json: notes\n", "config.yaml: same (as notes)\n"] {
        assert!(outcome.stdout.contains(line), "{}", outcome.stdout);
    }

    detonate.write("home/.cursor/mcp.json", "{\n\"KEY\": \"made-up-3");
    std::fs::create_dir(detonate.path("home/.gemini")).unwrap();
    nix::unistd::mkfifo(
        &detonate.path("home/.gemini/settings.json"),
        nix::sys::stat::Mode::S_IRWXU,
    )
    .unwrap();
    let shown = run().exits(3).stdout;
    assert!(
        shown.contains("mcp.json:2: invalid JSON") && shown.contains("is not a file"),
        "{shown}"
    );
    assert!(shown.contains("2 could not run, 2 clean") && !shown.contains("made-up"), "{shown}");
}

#[test]
fn under_sudo_the_configs_are_read_as_the_calling_user() {
    let user = User::new("native");
    let detonate = &user.detonate;
    let config = json!({"mcpServers": {"far": {"url": "https://far.example/mcp"}}}).to_string();
    detonate.write("home/.codeium/windsurf/mcp_config.json", &config);
    let closed = detonate.write("home/.cursor/mcp.json", &config);
    std::fs::set_permissions(closed, std::os::unix::fs::PermissionsExt::from_mode(0o600)).unwrap();
    let mut command = detonate.program("env");
    command.arg(format!("SUDO_UID={UID}")).arg(user.binary()).arg("scan");
    let shown = discover(detonate, command).exits(3).stdout;
    assert!(
        shown.contains("mcp.json: cannot be read") && shown.contains("Permission denied"),
        "{shown}"
    );
    assert!(shown.contains("mcp_config.json: far") && shown.contains("--remote checks"), "{shown}");
}
