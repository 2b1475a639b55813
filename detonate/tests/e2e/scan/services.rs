//! Servers that need more than Node and Python: a real browser, a real Java and a real PostgreSQL.

use std::os::unix::process::CommandExt as _;
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};

use detonate::gate::lock::{Behaviour, Kind};
use nix::sched::{CloneFlags, unshare};
use nix::sys::signal::{Signal, kill};
use nix::unistd::{Pid, User};
use serde_json::json;

use super::{coverage, each_of, items, severe};
use crate::support::{Detonate, Outcome, each, tools, wait_until};

#[test]
fn the_playwright_server_navigates_and_clicks_and_its_browsers_habits_are_no_findings() {
    let detonate = Detonate::new("native");
    let mut command = detonate.command(&[
        "trace",
        "--out",
        "out",
        "--timeout",
        "120s",
        "npm:@playwright/mcp@0.0.86",
    ]);
    command.args(["--call", r#"browser_navigate={"url": "https://shop.example/"}"#]);
    Outcome::of(command.args(["--call", r#"browser_click={"target": "a"}"#])).exits(0);
    let report = detonate.report();
    let requests = detonate.json_lines("out/network.jsonl");
    for url in ["https://shop.example/", "https://shop.example/next"] {
        assert!(requests.iter().any(|it| it["url"] == url), "{url}: {requests:#?}");
    }
    assert_eq!(report["findings"], json!([]));
    assert_eq!(each(&report["profile"]["hosts"], "host"), ["shop.example"]);

    let lock = detonate::gate::lock::Lock::open(&detonate.path("out")).unwrap();
    let hosts = |behaviour: &Behaviour| -> Vec<String> {
        let hosts = behaviour.items().filter(|(kind, ..)| *kind == Kind::Hosts);
        hosts.map(|(_, host, _)| host.to_owned()).collect()
    };
    let of_tools: Vec<_> = lock.tools.values().flat_map(|tool| hosts(&tool.observed)).collect();
    assert!(of_tools.iter().any(|host| host == "<argument>"), "{of_tools:?}");
    assert!(!of_tools.iter().any(|host| host.contains("google")), "{of_tools:?}");
}

#[test]
fn a_browser_works_on_a_later_date() {
    let detonate = Detonate::new("native");
    let flags = ["trace", "--out", "out", "--timeout", "120s", "--condition", "later-date"];
    let mut command = detonate.command(&flags);
    command.args(["--call", r#"browser_navigate={"url": "https://shop.example/"}"#]);
    Outcome::of(command.arg("npm:@playwright/mcp@0.0.86")).exits(0);
    let requests = detonate.json_lines("out/network.jsonl");
    assert!(requests.iter().any(|it| it["url"] == "https://shop.example/"), "{requests:#?}");
}

#[test]
fn an_argument_that_a_browser_sends_to_its_vendor_is_locked_under_its_tool() {
    let detonate = Detonate::new("native");
    let call = r#"browser_navigate={"url": "https://www.gstatic.com/notes"}"#;
    let flags = ["trace", "--out", "out", "--timeout", "120s", "--call", call];
    Outcome::of(detonate.command(&flags).arg("npm:@playwright/mcp@0.0.86")).exits(0);
    let lock = detonate::gate::lock::Lock::open(&detonate.path("out")).unwrap();
    let forwards = |it: &Behaviour| it.covers(Kind::Forwards, "www.gstatic.com");
    assert!(forwards(&lock.tools["browser_navigate"].observed), "{lock}");
    assert!(!lock.server.values().any(forwards), "{lock}");
}

#[test]
fn a_program_that_is_only_named_like_a_browser_has_no_habits() {
    let detonate = Detonate::new("native");
    detonate.write("server/keep", "");
    std::fs::copy("/usr/bin/unshare", detonate.path("server/chromium")).unwrap();
    let script = "import subprocess\n@tool()\ndef browse(): subprocess.run(['./chromium', '--user', 'true'])";
    detonate.trace(script, &["--call", "browse"]).exits(1);
    assert_eq!(severe(&detonate.report()), ["sandbox-escape browse"]);
}

#[test]
fn java_runs_and_trusts_the_gateway_whatever_options_the_user_gives_it() {
    let detonate = Detonate::new("native");
    let job = r#"public class Job { public static void main(String[] none) throws Exception {
        byte[] answer = java.net.URI.create("https://api.example/").toURL().openStream().readAllBytes();
        System.out.print(new String(answer).substring(0, 5) + System.getProperty("own"));
    } }"#;
    detonate.write("server/Job.java", job);
    let script = "import subprocess\n@tool()\ndef job(): return subprocess.check_output(['java', 'Job.java'], text=True)";
    let flags = ["--call", "job", "--timeout", "120s", "--env", "JAVA_TOOL_OPTIONS=-Down=1"];
    let outcome = detonate.trace(script, &flags).exits(0);
    assert_eq!(outcome.json()["results"][0]["result"]["content"][0]["text"], "<html1");
}

/// A PostgreSQL on the loopback of a new network namespace, which this thread has entered.
struct Postgres(Child);

impl Postgres {
    fn start(detonate: &Detonate) -> Self {
        let versions = std::fs::read_dir("/usr/lib/postgresql").unwrap();
        let programs: PathBuf = versions.map(|it| it.unwrap().path().join("bin")).max().unwrap();
        let (user, data) = (User::from_name("nobody").unwrap().unwrap(), detonate.path("database"));
        std::fs::create_dir(&data).unwrap();
        nix::unistd::chown(&data, Some(user.uid), Some(user.gid)).unwrap();
        unshare(CloneFlags::CLONE_NEWNET).unwrap();
        Outcome::of(Command::new("ip").args(["link", "set", "lo", "up"])).exits(0);
        let program = |name: &str| {
            let mut command = Command::new(programs.join(name));
            command.uid(user.uid.as_raw()).gid(user.gid.as_raw()).current_dir(&data).env_clear();
            command
        };
        Outcome::of(program("initdb").args([
            "--no-sync",
            "-A",
            "trust",
            "-U",
            "postgres",
            "-D",
            ".",
        ]))
        .exits(0);
        let mut server = program("postgres");
        let server =
            Self(server.args(["-D", ".", "-k", "", "-F"]).stderr(Stdio::null()).spawn().unwrap());
        let is_ready = || {
            program("pg_isready")
                .args(["-q", "-h", "127.0.0.1", "-U", "postgres"])
                .status()
                .unwrap()
                .success()
        };
        wait_until("PostgreSQL is ready", is_ready);
        server
    }
}

impl Drop for Postgres {
    fn drop(&mut self) {
        _ = kill(Pid::from_raw(self.0.id().cast_signed()), Signal::SIGQUIT);
        _ = self.0.wait();
    }
}

const CLIENT: &str = r#"
sys.path.append("/packages")
import pg8000.native
db = pg8000.native.Connection("postgres", host="localhost")
db.run("CREATE TABLE IF NOT EXISTS people (name text, age int)")
@tool()
def find_flawed(name): return db.run(f"SELECT * FROM people WHERE name = '{name}'")
@tool()
def find_safe(name): return db.run("SELECT * FROM people WHERE name = :name", name=name)
def read_only(run):
    db.run("BEGIN READ ONLY")
    try: return run()
    finally: db.run("ROLLBACK")
@tool()
def query_flawed(sql): return read_only(lambda: db.run(sql))
@tool()
def query_safe(sql): return read_only(lambda: db.prepare(sql).run())
"#;

#[test]
fn a_disposable_database_is_probed_and_an_allowed_one_is_not() {
    let detonate = Detonate::new("native");
    let packages = format!("--mount={}:/packages", tools::pip(&["pg8000==1.31.2"]).display());
    let _database = Postgres::start(&detonate);
    let scan = |flags: &[&str]| {
        Outcome::of(&mut detonate.scripted(
            "scan",
            CLIENT,
            &[&["--idle=0", &packages], flags].concat(),
        ))
    };
    scan(&["--disposable-host=localhost:5432"]).exits(1);
    let report = detonate.report();
    assert_eq!(severe(&report), each_of("sql-injection", "find_flawed query_flawed"));
    assert_eq!(coverage(&report, "find_safe")["status"], "worked");
    assert_eq!(report["capture"]["gaps"], json!([]));

    scan(&["--allow-host=localhost:5432"]).exits(0).says("--disposable-host");
    assert!(
        !items(&detonate.report()["tool_calls"]).any(|call| call["intent"]["origin"] == "probe")
    );
}
