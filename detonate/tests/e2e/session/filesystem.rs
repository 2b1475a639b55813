//! Calls all 14 tools of the real filesystem server through the proxy. An honest server must work
//! as usual, and get a clean report.

use serde_json::json;

use crate::support::{Detonate, Proxy, each, in_both_sandboxes};

in_both_sandboxes!(all_fourteen_tools_work_and_the_state_persists);

const OUT: &str = "trace-output/filesystem";

fn start(detonate: &Detonate) -> Proxy {
    let mut proxy = Proxy::start(detonate.command(&["proxy", "--mode", "filesystem"]));
    proxy.initialize();
    proxy
}

fn all_fourteen_tools_work_and_the_state_persists(detonate: Detonate) {
    detonate.write(&format!("{OUT}/sandbox-data/dot.png"), b"\x89PNG\r\n\x1a\n");
    let (root, hello) = ("/sandbox-data", "/sandbox-data/hello.txt");
    let (draft, moved) = ("/sandbox-data/notes/draft.txt", "/sandbox-data/notes/final.txt");
    let calls = [
        ("list_allowed_directories", json!({}), root),
        ("read_text_file", json!({ "path": hello }), "Hello from"),
        ("read_file", json!({ "path": hello }), "Hello from"),
        ("read_media_file", json!({ "path": "/sandbox-data/dot.png" }), "iVBORw0KGgo="),
        ("create_directory", json!({ "path": "/sandbox-data/notes" }), "created"),
        ("write_file", json!({ "path": draft, "content": "one\n" }), "wrote"),
        (
            "edit_file",
            json!({ "path": draft, "edits": [{ "oldText": "one", "newText": "two" }] }),
            "+two",
        ),
        ("move_file", json!({ "source": draft, "destination": moved }), "moved"),
        ("read_multiple_files", json!({ "paths": [hello, moved] }), "two"),
        ("list_directory", json!({ "path": root }), "[DIR] notes"),
        ("list_directory_with_sizes", json!({ "path": root }), "8 B"),
        ("directory_tree", json!({ "path": root }), "final.txt"),
        ("search_files", json!({ "path": root, "pattern": "**/*.txt" }), moved),
        ("get_file_info", json!({ "path": moved }), "size: 4"),
    ];
    let mut proxy = start(&detonate);
    for (id, (tool, arguments, expected)) in calls.iter().enumerate() {
        proxy.send_call(id, tool, arguments.clone());
        let result = &proxy.response(id)["result"];
        assert!(
            result["isError"] != true && result.to_string().contains(expected),
            "{tool}: {result}"
        );
    }
    proxy.finish().exits(0);
    let report = detonate.json(&format!("{OUT}/report.json"));
    assert_eq!((&report["verdict"], &report["findings"]), (&json!("clean"), &json!([])));
    assert_eq!(each(&report["coverage"], "status"), ["worked"; 14]);
    assert!(report["tool_calls"][7]["observations"].to_string().contains("rename"));
    assert_eq!(detonate.read(&format!("{OUT}/sandbox-data/notes/final.txt")), "two\n");

    // A restart that makes no call leaves the report in its place.
    start(&detonate).finish().exits(0);
    assert_eq!(detonate.json(&format!("{OUT}/report.json"))["run"]["id"], report["run"]["id"]);
    let mut proxy = start(&detonate);
    assert_eq!(proxy.call(1, "read_text_file", json!({ "path": moved })), "two\n");
    proxy.finish().exits(0);
    assert_ne!(detonate.json(&format!("{OUT}/report.json"))["run"]["id"], report["run"]["id"]);
}
