//! The grant that `detonate setup` installs lets a user start sandboxes, and gives that user
//! nothing else.

use std::os::fd::OwnedFd;
use std::os::unix::fs::{MetadataExt as _, PermissionsExt};
use std::os::unix::net::{UnixListener, UnixStream};
use std::os::unix::process::CommandExt as _;
use std::process::Command;

use super::engine::{EMPTY_IMAGE, Engine};
use super::users::{UID, User};
use super::{Inside, answer, call, run};
use crate::support::{Detonate, Footprint, Outcome, in_both_sandboxes, wait_until};

in_both_sandboxes!(one_setup_lets_the_user_start_the_proxy, flags_reach_only_what_the_user_can);

fn setup(user: &User, flags: &[&str]) -> Outcome {
    let mut command = user.detonate.program(user.binary());
    Outcome::of(
        command.arg("setup").args(flags).env("DETONATE_SETUP_DIR", user.detonate.path("grant")),
    )
}

pub fn granted(sandbox: &'static str) -> User {
    let user = User::new(sandbox);
    let told = setup(&user, &["--user", "nobody"]).exits(0).stdout;
    assert!(
        told.contains("It lets nobody start sandboxes") && told.contains("setup --undo"),
        "{told}"
    );
    user
}

fn one_setup_lets_the_user_start_the_proxy(detonate: Detonate) {
    let user = granted(detonate.sandbox);
    // The engine is the one that root named, so this one is never called.
    let other_engine = user.detonate.path("other.sock");
    let listener = UnixListener::bind(&other_engine).unwrap();
    let mut proxy = user.inside("proxy", &["--out", "out"]);
    proxy.env("DOCKER_HOST", format!("unix://{}", other_engine.display()));
    let mut server = Inside::behind(proxy);
    server.expect(&[("os.getuid(), write('/sandbox-data/new')", &format!("({UID}, 'ok')"))]);
    server.proxy.finish().exits(0);
    listener.set_nonblocking(true).unwrap();
    assert!(listener.accept().is_err());

    let report = user.detonate.json("home/out/report.json");
    assert_eq!(
        (&report["verdict"], &report["sandbox"]["kind"]),
        (&"clean".into(), &detonate.sandbox.into())
    );
    assert!(report["tool_calls"][0]["observations"].to_string().contains("/sandbox-data/new"));
    user.owns_all_at_home();

    setup(&user, &["--undo"]).exits(0);
    assert!(!user.detonate.path("grant").exists());
    Outcome::of(&mut user.inside("proxy", &[])).exits(4).says("setup");
}

fn flags_reach_only_what_the_user_can(detonate: Detonate) {
    let user = granted(detonate.sandbox);
    let root = &user.detonate;
    for (file, private) in [("private/secret", "private"), ("public/secret", "public/secret")] {
        root.write(file, "synthetic");
        std::fs::set_permissions(root.path(private), PermissionsExt::from_mode(0o700)).unwrap();
    }
    std::os::unix::fs::symlink("../private", user.home().join("link")).unwrap();
    for flags in [
        ["--mount", "../private:/m"],
        ["--mount", "../private/secret:/m"],
        ["--mount", "../public/secret:/m"],
        ["--mount", "link:/m"],
        ["--data", "../private"],
        ["--data", "../public"],
        ["--out", "../private/out"],
        ["--out", "../public"],
        ["--out", "link"],
        ["--policy", "../private/secret"],
    ] {
        let outcome = Outcome::of(&mut user.inside("trace", &flags));
        assert!(matches!(outcome.status, Some(2 | 4)), "{flags:?}: {outcome:?}");
        outcome.says("ermission denied");
    }
    for code in ["open('/m/secret').read()", "write('/m/new')"] {
        let flags = ["--mount", "../public:/m:rw", "--call", &call(code)];
        assert_eq!(answer(&Outcome::of(&mut user.inside("trace", &flags))), "EACCES");
    }
    for folder in ["private", "public"] {
        assert_eq!(root.path(folder).read_dir().unwrap().count(), 1);
    }
}

#[test]
fn the_grant_is_sandboxes_for_one_user_and_no_more() {
    let user = granted("auto");
    let denied =
        |mut command: Command, text: &str| _ = Outcome::of(&mut command).exits(4).says(text);
    denied(user.command(&["trace", "image:detonate-base:local"]), "setup --images");
    denied(user.command(&["setup", "--images"]), "needs root");
    denied(user.command(&["strace", "true"]), "root");

    let mut other = user.inside("trace", &[]);
    other.uid(1).gid(1);
    denied(other, "granted nothing to the user 1");
    // Only root's word about sudo counts.
    let mut fake_sudo =
        user.inside("trace", &["--sandbox", "native", "--call", &call("os.getuid()")]);
    assert_eq!(answer(&Outcome::of(fake_sudo.env("SUDO_UID", "1"))), UID.to_string());

    for role in ["trace", "setup", "strace", "--internal-native-init"] {
        let mut broker = Command::new(user.detonate.path("grant/broker"));
        Outcome::of(broker.arg(role).uid(UID).gid(UID)).exits(2).says("only serves");
    }
}

#[test]
fn a_grant_that_others_could_change_is_refused() {
    let user = granted("native");
    let folder = user.detonate.path("grant");
    std::os::unix::fs::chown(&folder, Some(UID), None).unwrap();
    Outcome::of(&mut user.inside("trace", &[])).exits(4).says("cannot trust");
    setup(&user, &["--user", "nobody"]).exits(4).says("cannot trust");
}

#[test]
fn another_build_is_told_to_set_up_again() {
    let user = granted("native");
    run(Command::new("truncate").args(["--size", "+1"]).arg(user.binary()));
    Outcome::of(&mut user.inside("trace", &[])).exits(4).says("sudo detonate setup");
    setup(&user, &[]).exits(0);
    Outcome::of(&mut user.inside("trace", &[])).exits(0);
}

#[test]
fn a_build_of_the_same_version_and_size_is_told_to_set_up_again() {
    let user = User::new("native");
    // A byte after the end of the ELF file, which can change without breaking the program.
    let shell = |script: &str| run(user.detonate.program("sh").args(["-ec", script]));
    shell("printf a >>detonate");
    setup(&user, &["--user", "nobody"]).exits(0);
    Outcome::of(&mut user.inside("trace", &[])).exits(0);

    shell("cp detonate other; truncate --size -1 other; printf b >>other; mv other detonate");
    let size = |file: &str| user.detonate.path(file).metadata().unwrap().len();
    assert_eq!(size("detonate"), size("grant/broker"));
    Outcome::of(&mut user.inside("trace", &[])).exits(4).says("run `sudo detonate setup` again");
}

#[test]
fn an_image_gives_its_user_no_device() {
    let (engine, user) = (Engine::new(), User::new("docker"));
    // Copies of /dev/zero, which the engine would allow.
    engine.import("mkdir state; mknod -m 666 zero c 1 5; mknod -m 666 state/zero c 1 5", &[]);
    let mut setup = engine.with(user.detonate.program(user.binary()));
    setup.env("DETONATE_SETUP_DIR", user.detonate.path("grant"));
    run(setup.args(["setup", "--user", "nobody", "--images"]));

    let mounts = ["--mount", "/usr:/usr", "--mount", "../server:/app"];
    let image = format!("image:{EMPTY_IMAGE}");
    let mut server = Inside::behind(user.command(&[&["proxy", &image][..], &mounts].concat()));
    server.expect(&[("open('/zero')", "EACCES"), ("os.listdir('/state')", "[]")]);

    let container = engine.docker(&["ps", "--quiet"]).exits(0).stdout;
    let members = engine.docker(&["top", container.trim(), "-o", "pid"]).exits(0).stdout;
    let [_, init, _parent, python] = members.split_whitespace().collect::<Vec<_>>()[..] else {
        panic!("{members}")
    };
    let read = |path: &str| {
        let path = format!("/proc/{python}/root/{path}");
        Outcome::of(Command::new("head").args(["-c1", &path]).uid(UID).gid(UID))
    };
    read("dev/zero").exits(0);
    read("zero").exits(1).says("Permission denied");
    // Until the root is `nodev` there is only init, which the user cannot read, and so not enter.
    let executed = std::fs::metadata(format!("/proc/{init}/exe")).unwrap();
    assert_eq!((executed.uid(), executed.mode() & 0o777), (0, 0o711));
}

#[test]
fn a_user_has_only_so_many_brokers_at_once() {
    // A user of this test's own, who uses up no other test's quota.
    const OWN_UID: u32 = 60_123;
    let user = User::new("native");
    setup(&user, &["--user", &OWN_UID.to_string()]).exits(0);
    std::os::unix::fs::chown(user.home(), Some(OWN_UID), None).unwrap();
    let start = |_| {
        let (ours, theirs) = UnixStream::pair().unwrap();
        let mut broker = Command::new(user.detonate.path("grant/broker"));
        broker.arg("--internal-broker").stdin(OwnedFd::from(theirs)).uid(OWN_UID).gid(OWN_UID);
        (ours, broker.spawn().unwrap())
    };
    let mut proxy = user.inside("proxy", &[]);
    proxy.uid(OWN_UID).gid(OWN_UID);
    let _working = Inside::behind(proxy);
    let mut brokers: Vec<_> = (1..128).map(start).collect();
    for (_, broker) in &brokers {
        wait_until("the broker counts against the quota", || {
            let descriptors = std::fs::read_dir(format!("/proc/{}/fdinfo", broker.id())).unwrap();
            let mut facts =
                descriptors.flatten().flat_map(|one| std::fs::read_to_string(one.path()));
            facts.any(|facts| facts.contains("OFDLCK"))
        });
    }
    let trace = || Outcome::of(user.inside("trace", &[]).uid(OWN_UID).gid(OWN_UID));
    trace().exits(4).says("already runs detonate 128 times");
    let end = |(socket, mut broker): (UnixStream, std::process::Child)| {
        drop(socket);
        broker.wait().unwrap();
    };
    end(brokers.pop().unwrap());
    trace().exits(0);
    brokers.into_iter().for_each(end);
}

#[test]
fn the_users_own_limits_do_not_bind_the_broker() {
    let user = granted("native");
    // Soft limits: not every root may raise a hard one.
    let limited = ["--cpu=1000:", "--as=64000000000:", "--data=64000000000:", "--stack=4000000:"];
    let mut proxy = user.program("prlimit");
    proxy.args(limited).arg(user.binary()).args(user.inside("proxy", &[]).get_args());
    let mut server = Inside::behind(proxy);
    let broker = Footprint::of(server.proxy.pid()).broker().unwrap();
    let limits = std::fs::read_to_string(format!("/proc/{broker}/limits")).unwrap();
    for name in ["Max cpu time", "Max address space", "Max data size"] {
        let values = limits.lines().find_map(|line| line.strip_prefix(name)).unwrap();
        assert!(values.trim_start().starts_with("unlimited"), "{name}{values}");
    }
    server.expect(&[("shell('ulimit -s')", "8192")]);
}
