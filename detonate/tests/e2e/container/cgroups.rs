//! Where a sandbox's cgroup goes in a container. `cargo xtask vm` runs this where version 2 has every controller.

use std::fs;

use nix::sys::signal::Signal;
use serde_json::json;

use super::{CONTROLLERS, Container, View};
use crate::support::wait_until;

fn a_sandbox_nests_under_the_container_and_ends_with_it(view: View) {
    let container = Container::new(view, true);
    let mut proxy = container.proxy();
    assert_eq!(proxy.call(1, "touch", json!({ "file": "seen" })), "done");
    assert!(container.detonate.read("out/mcp.strace").contains("/tmp/seenx"));
    let children = fs::read_dir(&container.cgroup).unwrap().map(|entry| entry.unwrap().path());
    let sandboxes: Vec<_> =
        children.filter(|it| it.to_string_lossy().contains("/detonate-")).collect();
    let [sandbox] = &sandboxes[..] else { panic!("{sandboxes:?}") };

    let offered = Container::offered_by(&container.cgroup);
    assert_eq!(Container::offered_by(sandbox), offered);
    let limit = fs::read_to_string(sandbox.join("memory.max")).ok();
    assert_eq!(limit, offered.contains(&"memory").then(|| "2147483648\n".to_owned()));
    let inherited: Vec<_> = CONTROLLERS.into_iter().filter(|it| !offered.contains(it)).collect();
    let recorded = container.detonate.json("out/run.json")["sandbox"]["inherited_limits"].take();
    assert_eq!(recorded, json!(Some(inherited).filter(|it| !it.is_empty())));

    proxy.signal(Signal::SIGKILL);
    wait_until("nothing of the container is left", || container.is_empty());
}

#[test]
fn with_a_cgroup_namespace_of_its_own() {
    a_sandbox_nests_under_the_container_and_ends_with_it(View::Own);
}

#[test]
fn with_the_nodes_cgroups_in_view() {
    a_sandbox_nests_under_the_container_and_ends_with_it(View::Node);
}
