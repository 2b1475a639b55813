//! Tests of parsing the policy file, of which tables apply to a server, and of the wording of
//! errors.

use std::time::Duration;

use super::*;
use crate::analysis::Severity;

const FIXTURE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/fixtures/gate/format-1");

fn parse(text: &str) -> Result<Policy> {
    Policy::parse(&TextFile::decode(Path::new("p.toml"), text.as_bytes())?)
}

#[test]
fn the_first_format_still_reads() {
    let policy = Policy::load(Some(&Path::new(FIXTURE).join(DEFAULT_FILE))).unwrap();
    let settings = policy.server("notes", "npm:notes@1.0.0");
    assert_eq!(settings.env["PORT"], "8080");
    assert_eq!(settings.mounts, [&format!("{FIXTURE}/docs:/docs"), "/srv/notes:/notes:rw"]);
    assert_eq!(settings.data, Some(Path::new(FIXTURE).join("seed")));
    assert_eq!(settings.timeout, Some(Duration::from_secs(45)));
    assert_eq!(settings.fail_on, Some(Severity::Medium));
    assert_eq!(settings.min_coverage, Some(0.7));
    assert_eq!(settings.calls[0].arguments["limit"], 3);
    assert_eq!(settings.exceptions[0].reason, "Search runs on the vendor's index");
    assert_eq!(policy.server("notes", "npm:notes@2.0.0").timeout, Some(Duration::from_secs(90)));
    assert!(policy.server("other", "npm:other").exceptions.is_empty());
}

#[test]
fn a_file_that_no_flag_named_grants_nothing() {
    let text = std::fs::read_to_string(Path::new(FIXTURE).join(DEFAULT_FILE)).unwrap();
    let settings = parse(&text).unwrap().server("notes", "npm:notes");
    assert!(settings.env.is_empty() && settings.pass_env.is_empty() && settings.data.is_none());
    assert!(settings.mounts.is_empty() && settings.allow_hosts.is_empty());
    assert_eq!(settings.exceptions.len(), 1);
}

#[test]
fn a_table_applies_once_under_any_of_the_servers_names() {
    for key in ["x", "@s/x", "npm:@s/x", "npm:@s/x@1.0"] {
        let policy = parse(&format!("[servers.'{key}']\nwith = ['a']")).unwrap();
        assert_eq!(policy.server("x", "npm:@s/x@1.0").with, ["a"], "{key}");
    }
    assert_eq!(without_version("pypi:a[b]==1"), "pypi:a");
    assert_eq!(without_version("image:host:5000/a:1@sha256:00"), "image:host:5000/a");
}

#[test]
fn values_mean_what_they_would_on_the_command_line() {
    let text =
        "[defaults]\ntimeout = '90'\ncalls = [{ tool = 't', arguments = { on = [2026-01-02] } }]";
    let settings = parse(text).unwrap().server("x", "npm:x");
    assert_eq!(settings.timeout, Some(Duration::from_secs(90)));
    assert_eq!(settings.calls[0].arguments["on"][0], "2026-01-02");
}

#[test]
fn a_mistake_names_its_line_and_the_likely_word() {
    let exception = "[[defaults.exceptions]]\nrule = 'path-escape'";
    let cases = [
        ("[servers.a]\n\nallow_host = []", "p.toml:3: unknown key `allow_host`", "`allow_hosts`"),
        ("[server.a]", "p.toml:1: unknown key `server`", "try: `servers`"),
        ("timeout = 3", "p.toml:1: unknown key `timeout`", "under [defaults]"),
        ("[defaults]\nfail-on = 'high'", "p.toml:2: unknown key", "try: `fail_on`"),
        ("[defaults]\nfail_on = 'hihg'", "p.toml:2: unknown value", "try: `high`"),
        ("[defaults]\ntimeout = 'soon'", "p.toml:2:", "not a time"),
        ("[defaults]\nmin_coverage = 70", "p.toml:2:", "\"70%\""),
        ("[defaults]\nmounts = ['a']", "p.toml:2:", "not a mount"),
        ("[defaults]\nbin = 'a", "p.toml:2:", "string"),
        (exception, "p.toml:1:", "missing key `reason`"),
        (&format!("{exception}\nreason = ' '"), "p.toml:3:", "the reason is empty"),
        (&format!("{exception}\nreason = 'r'\nsubject = '['"), "p.toml:4:", "glob"),
    ];
    for (text, start, hint) in cases {
        let shown = parse(text).unwrap_err().to_string();
        assert!(shown.starts_with(start) && shown.contains(hint), "{text}\n{shown}");
    }
}
