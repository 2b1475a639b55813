//! Which sandbox is used, and the errors when the one asked for cannot be.

use std::io::{Read as _, Write as _};
use std::net::Shutdown;
use std::os::unix::net::{UnixListener, UnixStream};
use std::thread;

use super::inside;
use super::users::User;
use crate::support::{BINARY, Detonate, Outcome};

fn with_engine(detonate: &Detonate, host: &str) -> Outcome {
    Outcome::of(inside(detonate, "trace", &[]).env("DOCKER_HOST", host))
}

fn nowhere(detonate: &Detonate) -> String {
    format!("unix://{}", detonate.path("engine.sock").display())
}

#[test]
fn auto_says_which_it_chose_and_the_report_records_it() {
    let detonate = Detonate::new("auto");
    Outcome::of(&mut inside(&detonate, "trace", &[])).exits(0).says("using the docker sandbox");
    assert_eq!(detonate.report()["sandbox"]["kind"], "docker");
    with_engine(&detonate, &nowhere(&detonate)).exits(0).says("using the native sandbox");
    assert_eq!(detonate.report()["sandbox"]["kind"], "native");
}

/// The address of the tests' engine, behind a relay that changes `from` to `to` in each request.
fn altered_engine(detonate: &Detonate, from: &'static str, to: &'static str) -> String {
    let real = std::env::var("DOCKER_HOST").expect("run `cargo xtask test`");
    let listener = UnixListener::bind(detonate.path("engine.sock")).unwrap();
    let relay = move |mut client: UnixStream| {
        let mut engine = UnixStream::connect(real.trim_start_matches("unix://")).unwrap();
        let (mut answers, mut back) = (engine.try_clone().unwrap(), client.try_clone().unwrap());
        thread::spawn(move || std::io::copy(&mut answers, &mut back));
        thread::spawn(move || {
            let mut buffer = vec![0; 1 << 20];
            while let Ok(length @ 1..) = client.read(&mut buffer) {
                if let Some(at) = memchr::memmem::find(&buffer[..length], from.as_bytes()) {
                    buffer[at..at + from.len()].copy_from_slice(to.as_bytes());
                }
                _ = engine.write_all(&buffer[..length]);
            }
            _ = engine.shutdown(Shutdown::Both);
        });
    };
    thread::spawn(move || listener.incoming().flatten().for_each(relay));
    nowhere(detonate)
}

#[test]
fn auto_passes_over_an_engine_that_cannot_run_our_container() {
    for (from, to, cause) in [
        ("no-new-privileges", "no-such-privilege", "cannot create the container"),
        ("/var/lib/detonate/", "/var/lib/unshared/", "/var/lib/unshared/"),
        ("\"CapDrop\"", "\"Ignored\"", "the sandbox is not confined"),
    ] {
        let detonate = Detonate::new("auto");
        let host = altered_engine(&detonate, from, to);
        let run = |args: &[&str]| Outcome::of(detonate.command(args).env("DOCKER_HOST", &host));
        let passed_over = "using the native sandbox: the engine cannot run our container";
        with_engine(&detonate, &host).exits(0).says(passed_over).says(cause);
        assert_eq!(detonate.report()["sandbox"]["kind"], "native");

        let mut asked = inside(&detonate, "trace", &["--sandbox", "docker"]);
        Outcome::of(asked.env("DOCKER_HOST", &host)).exits(4).says(cause);
        let image = format!("image:{}", std::env::var("DETONATE_BASE_IMAGE").unwrap());
        run(&["trace", &image, "--", "true"]).exits(4).says(cause);
        let doctor = run(&["doctor"]).exits(0).stdout;
        assert!(doctor.contains(cause) && doctor.contains("so auto takes the native"), "{doctor}");
    }
}

#[test]
fn an_engine_that_is_down_or_remote_is_named() {
    let detonate = Detonate::new("docker");
    let down = || with_engine(&detonate, &nowhere(&detonate)).exits(4).says("engine.sock");
    down().says("cannot reach the Docker engine").says("--sandbox native");
    drop(UnixListener::bind(detonate.path("engine.sock")).unwrap());
    down().says("refused");

    let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let host = format!("tcp://{}", listener.local_addr().unwrap());
    with_engine(&detonate, &host).exits(4).says("it is remote").says("--sandbox native");
    listener.set_nonblocking(true).unwrap();
    assert!(listener.accept().is_err());
}

#[test]
fn without_root_the_remedy_is_a_command_that_sudo_can_find() {
    let user = User::new("native");
    let outcome = Outcome::of(&mut user.command(&["trace"])).exits(4).says("needs root");
    outcome.says(&format!("try: sudo {} trace", user.binary().display()));
}

#[test]
fn without_cgroup_v2_nothing_runs() {
    let detonate = Detonate::new("native");
    let script = r#"umount -a -l -t cgroup2 && exec "$0" "$@""#;
    let hidden = |args: &[&str]| {
        Outcome::of(
            detonate.program("unshare").args(["--mount", "sh", "-c", script, BINARY]).args(args),
        )
    };
    let trace = hidden(&["trace", "--mode", "adversarial"]).exits(4);
    trace.says("cgroup v2 is not mounted").says("try: boot with");
    assert!(hidden(&["doctor"]).exits(4).stdout.contains("failed   cgroups"));
}
