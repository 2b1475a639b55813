//! `detonate clean` removes our caches, our images and what a crash left, and nothing of the user's
//! or of a live run.

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;

use super::engine::{EMPTY_IMAGE, Engine};
use super::users::User;
use super::{Inside, run};
use crate::support::{Detonate, Footprint, Outcome};

#[test]
fn it_removes_ours_and_nothing_else() {
    let engine = Engine::new();
    let detonate = &engine.detonate;
    for file in ["packages/tree/file", "interpreters.json", "notes.txt"] {
        detonate.write(&format!("cache/{file}"), "");
    }
    let linked = detonate.write("linked/file", "");
    std::os::unix::fs::symlink(detonate.path("linked"), detonate.path("cache/packages/link"))
        .unwrap();
    // As our build leaves an image, and as a user's build on top of it does.
    for (name, from) in [("detonate-sandbox:0123", EMPTY_IMAGE), ("mine", "detonate-sandbox:0123")]
    {
        detonate.write("image/Dockerfile", format!("FROM {from}\nLABEL detonate.base={name}\n"));
        let mut docker = engine.with(detonate.program("docker"));
        run(docker.env("DOCKER_BUILDKIT", "0").args(["build", "--tag", name, "image"]));
    }
    engine.docker(&["create", "--name", "detonate-mine", EMPTY_IMAGE]).exits(0);

    let (elsewhere, crashing) = (Detonate::new("native"), Detonate::new("native"));
    let mut running = Inside::start(&elsewhere, &[]);
    let crashed = Inside::start(&crashing, &[]);
    let footprint = Footprint::of_live(crashed.proxy.pid());
    kill(Pid::from_raw(footprint.broker().unwrap()), Signal::SIGKILL).unwrap();
    drop(crashed);
    crate::support::wait_until("the broker is dead", || footprint.broker().is_none());

    let mut clean = engine.with(detonate.command(&["clean"]));
    let told = run(clean.env("DETONATE_CACHE_DIR", "cache"));
    assert!(told.contains("removed images: 1"), "{told}");
    footprint.vanishes();
    running.expect(&[("1 + 1", "2")]);
    let kept: Vec<_> = detonate
        .path("cache")
        .read_dir()
        .unwrap()
        .map(|entry| entry.unwrap().file_name())
        .collect();
    assert_eq!(kept, ["notes.txt"]);
    assert!(linked.exists());
    let images = engine.docker(&["images", "--format", "{{.Repository}}"]).exits(0).stdout;
    assert_eq!(
        images.lines().collect::<std::collections::BTreeSet<_>>(),
        [EMPTY_IMAGE, "mine"].into()
    );
    engine.docker(&["rm", "detonate-mine"]).exits(0);
}

#[test]
fn without_root_it_removes_the_users_cache() {
    let user = User::new("native");
    user.detonate.write("home/.cache/detonate/packages/locked/file", "");
    run(user
        .detonate
        .program("sh")
        .args(["-c", "chown -R nobody: home; chmod 0 home/.cache/*/*/locked"]));
    Outcome::of(&mut user.command(&["clean"])).exits(0).says("need root");
    assert!(!user.home().join(".cache/detonate").exists());
}
