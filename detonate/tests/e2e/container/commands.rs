//! Each command as a container's first process.

use serde_json::json;

use super::{Container, SERVER, View};
use crate::support::each;

const TOUCH: [&str; 4] = ["--out", "out", "--call", r#"touch={"file":"other"}"#];

#[test]
fn a_missing_controller_is_an_error_until_the_containers_limit_may_stand_in() {
    let container = Container::new(View::Own, false);
    let refused = container.run(&[&["trace"], &TOUCH, &SERVER]).exits(4);
    refused.says("cannot enable the memory controller").says("try: --inherit-limits");
    assert!(container.run(&[&["doctor"]]).exits(4).stdout.contains("try: --inherit-limits"));

    container.run(&[&["doctor", "--inherit-limits"]]).exits(0);
    let said =
        "Whether the server met a limit on memory, pids, cpu: its container's limits stood in";
    container.run(&[&["trace", "--inherit-limits"], &TOUCH, &SERVER]).exits(0).says(said);
    let scanned =
        container.run(&[&["scan", "--inherit-limits", "--idle", "0", "--out", "out"], &SERVER]);
    assert!(scanned.exits(0).stdout.contains(said));
    let report = container.detonate.report();
    assert_eq!(report["sandbox"]["inherited_limits"], json!(["memory", "pids", "cpu"]));
    assert!(each(&report["tool_calls"][0]["observations"], "path").contains(&"/tmp/x"));
}

#[test]
fn two_containers_neither_see_nor_clean_up_each_others_sandboxes() {
    // Each has the same process IDs as the other, and sees the other's cgroups.
    let [one, other] = [(); 2].map(|()| Container::new(View::Node, false));
    let mut proxy = one.proxy();
    let mut second = other.proxy();
    assert_eq!(second.call(1, "touch", json!({ "file": "other" })), "done");
    assert_eq!(proxy.call(1, "touch", json!({ "file": "one" })), "done");
    second.finish().exits(0);
    other.run(&[&["clean"]]).exits(0);
    assert_eq!(proxy.call(2, "touch", json!({ "file": "one" })), "done");
    proxy.finish().exits(0);
    for (container, own, foreign) in [(&one, "onex", "otherx"), (&other, "otherx", "onex")] {
        let trace = container.detonate.read("out/mcp.strace");
        assert!(trace.contains(own) && !trace.contains(foreign));
        assert_eq!(trace.matches("detonate: start").count(), 1);
        assert_eq!(container.detonate.report()["verdict"], "clean");
    }
}
