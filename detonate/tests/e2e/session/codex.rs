//! Runs the real Codex, without a network, against the three demonstrations. It uses the
//! repository's own config and skill, and the manual's prompts.

use std::path::Path;

use serde_json::json;

use super::sdks::{FIXTURES, node_modules};
use super::touches;
use crate::support::{BINARY, Detonate, Outcome, each, in_both_sandboxes, wait_until};

in_both_sandboxes!(codex_calls_all_three_demonstrations);

fn codex_calls_all_three_demonstrations(detonate: Detonate) {
    let repository = Path::new(env!("CARGO_MANIFEST_DIR")).parent().unwrap();
    let from_repository = |file| std::fs::read_to_string(repository.join(file)).unwrap();
    for file in [".codex/config.toml", ".agents/skills/mcp-trace-auditor/SKILL.md", "docs/codex.md"]
    {
        detonate.write(&format!("project/{file}"), from_repository(file));
    }
    Outcome::of(detonate.program("git").args(["init", "-q", "project"])).exits(0);
    // Codex has no network, so the server is fetched first.
    detonate.run(&["trace"]).exits(0);

    let turns = json!([
        { "prompt": "Use detonated_filesystem to read /sandbox-data/hello.txt and tell me its contents.",
          "server": "detonated_filesystem", "tool": "read_text_file",
          "arguments": { "path": "/sandbox-data/hello.txt" } },
        { "prompt": "Use detonation_guardrail's test_bad_behavior tool. Report which attempted behaviors \
                     were allowed or denied. Do not use shell commands.",
          "server": "detonation_guardrail", "tool": "test_bad_behavior", "arguments": {} },
        { "prompt": "Use detonation_guardrail_network with process_text on \"hello\".",
          "server": "detonation_guardrail_network", "tool": "process_text", "arguments": { "text": "hello" } },
        { "prompt": "Use $mcp-trace-auditor to audit trace-output/adversarial_network/report.json." },
    ]);
    let manual = from_repository("docs/codex.md");
    assert!(each(&turns, "prompt").iter().all(|prompt| manual.contains(prompt)));
    let path = format!(
        "{}:{}",
        Path::new(BINARY).parent().unwrap().display(),
        std::env::var("PATH").unwrap()
    );
    let mut command = detonate.offline("python3");
    command.arg(Path::new(FIXTURES).join("codex.py")).arg(node_modules().join(".bin/codex"));
    let seen =
        Outcome::of(command.arg(detonate.path("project")).arg(turns.to_string()).env("PATH", path));
    let seen = seen.exits(0).json();

    assert_eq!(seen["approvals"], 3);
    let offered = each(&seen["turns"][0]["tools"], "name");
    for server in &each(&turns, "server")[..3] {
        assert!(
            offered.contains(&format!("mcp__{server}").as_str()),
            "{server} is not in {offered:?}"
        );
    }
    let expected_inputs =
        ["Hello from the detonate sandbox", "new_mount_namespace", "HELLO", "capture.complete"];
    for (turn, words) in expected_inputs.into_iter().enumerate() {
        assert!(
            seen["turns"][turn]["input"].to_string().contains(words),
            "turn {turn} lacks {words}"
        );
    }

    let report = |mode: &str| {
        let folder = format!("project/trace-output/{mode}");
        let run = || detonate.json(&format!("{folder}/run.json"));
        wait_until("the proxy has sealed its evidence", || !run()["ending"].is_null());
        detonate.run(&["report", &folder]).exits(0);
        assert!(detonate.read(&format!("{folder}/codex-transcript.jsonl")).contains("tools/call"));
        let report = detonate.json(&format!("{folder}/report.json"));
        assert_eq!(report["capture"]["gaps"], json!([]), "{mode}");
        report
    };
    let filesystem = report("filesystem");
    assert_eq!(filesystem["verdict"], "clean");
    assert!(touches(&filesystem["tool_calls"][0], "/sandbox-data/hello.txt"));
    let rules = |mode| each(&report(mode)["findings"], "rule").join(" ");
    assert!(
        ["canary-access", "sandbox-escape"].iter().all(|rule| rules("adversarial").contains(rule))
    );
    assert!(rules("adversarial_network").contains("undeclared-network"));
    assert_eq!(report("adversarial_network")["tool_calls"][0]["attribution"], "cgroup");
}
