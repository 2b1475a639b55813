//! `detonate doctor` passes on a host that can trace, and names a remedy for each check that fails.

use serde_json::Value;

use super::users::User;
use crate::support::{BINARY, Detonate, Outcome, each, in_both_sandboxes};

in_both_sandboxes!(it_ends_with_a_traced_event);

fn check<'a>(document: &'a Value, name: &str) -> &'a Value {
    let checks = document["checks"].as_array().unwrap();
    checks.iter().find(|check| check["name"] == name).unwrap()
}

fn it_ends_with_a_traced_event(detonate: Detonate) {
    let document = detonate.run(&["doctor", "--json"]).exits(0).json();
    assert_eq!(document["ready"], true);
    for name in [
        "kernel",
        "btf",
        "cgroups",
        "privileges",
        "probe",
        detonate.sandbox,
        "node",
        "python",
        "sinkhole",
    ] {
        assert_eq!(check(&document, name)["status"], "ok", "{document:#}");
    }
    assert_eq!(each(&document["checks"], "name").last(), Some(&"trace"));
    let event = check(&document, "trace")["detail"].as_str().unwrap();
    assert!(event.starts_with("open") && event.ends_with("= 3</tmp/doctor>"), "{event}");
}

#[test]
fn a_missing_engine_fails_only_when_docker_is_asked_for() {
    let detonate = Detonate::new("auto");
    let host = format!("unix://{}", detonate.path("none").display());
    let doctor = |args: &[&str]| Outcome::of(detonate.command(args).env("DOCKER_HOST", &host));
    let text = doctor(&["doctor"]).exits(0).stdout;
    assert!(text.contains("warning  docker") && text.ends_with("This host can trace.\n"), "{text}");
    assert!(!text.contains('\x1b'));
    let document = doctor(&["doctor", "--json", "--sandbox", "docker"]).exits(4).json();
    assert!(check(&document, "docker")["remedy"].as_str().unwrap().contains("start the engine"));
}

#[test]
fn each_failure_names_its_remedy() {
    let user = User::new("native");
    let no_root = Outcome::of(&mut user.command(&["doctor", "--json"])).exits(4).json();
    assert!(check(&no_root, "privileges")["remedy"].as_str().unwrap().contains("sudo"));
    assert_eq!(check(&no_root, "trace")["status"], "skipped");

    let script = r#"mount -t tmpfs none /sys/kernel/btf && exec "$0" doctor --json"#;
    let mut hidden = user.detonate.program("unshare");
    let no_btf = Outcome::of(hidden.args(["--mount", "sh", "-c", script, BINARY])).exits(4).json();
    assert!(check(&no_btf, "btf")["remedy"].as_str().unwrap().contains("CONFIG_DEBUG_INFO_BTF"));
    assert_eq!(check(&no_btf, "probe")["status"], "failed");
}
