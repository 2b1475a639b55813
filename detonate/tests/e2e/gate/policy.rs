//! The policy file, `detonate.toml`, in real runs: its exceptions, its grants and its errors.

use crate::support::Detonate;

const SERVER: &str = r#"
@tool()
def login(): open("/host-secrets/api-key").close()
@tool()
def level(): return os.environ.get("LEVEL", "unset")
"#;

#[test]
fn an_exception_passes_the_gate_and_stays_visible() {
    let detonate = Detonate::new("native");
    let policy = |tool: &str| {
        let exception = "[[servers.server.exceptions]]\nrule = 'canary-access'";
        let reason = "reason = 'It signs in with this key'";
        detonate.write("detonate.toml", format!("{exception}\ntool = '{tool}'\n{reason}\n"));
    };
    policy("level");
    detonate.trace(SERVER, &["--call", "login"]).exits(1);
    policy("login");
    detonate.trace(SERVER, &["--call", "login"]).exits(0);
    assert_eq!(detonate.report()["verdict"], "clean");
    for format in ["json", "md", "html", "sarif"] {
        let report = detonate.read(&format!("out/report.{format}"));
        assert!(report.contains("It signs in with this key"), "{format}");
    }
}

#[test]
fn only_a_file_that_the_flag_names_grants_anything() {
    let detonate = Detonate::new("native");
    detonate.write("detonate.toml", "[defaults]\nenv = { LEVEL = 'debug' }");
    let found = detonate.trace(SERVER, &["--call", "level"]).exits(0).says("ignoring env");
    assert!(found.stdout.contains("unset"));
    let named = detonate.trace(SERVER, &["--call", "level", "--policy", "detonate.toml"]).exits(0);
    assert!(named.stdout.contains("debug"));
}

#[test]
fn a_mistake_stops_the_run_before_it_starts() {
    let detonate = Detonate::new("native");
    detonate.write("detonate.toml", "[servers.other]\n\nallow_host = []");
    detonate.trace(SERVER, &[]).exits(2).says("detonate.toml:3:").says("try: `allow_hosts`");
    assert!(!detonate.path("out").exists());
}
