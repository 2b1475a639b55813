//! Our own image is built only when its base changes. A user's image brings its settings, but
//! cannot run code as init.

use std::process::Command;

use super::engine::Engine;
use super::{answer, call, inside, run};
use crate::support::{Detonate, Outcome};

#[test]
fn our_image_is_built_once_for_each_base() {
    let detonate = Detonate::new("docker");
    let base = format!("detonate-test-base:{}", std::process::id());
    let derive = |version: &str| {
        let from = std::env::var("DETONATE_BASE_IMAGE").expect("run `cargo xtask test`");
        detonate.write("base/Dockerfile", format!("FROM {from}\nLABEL test={base}-{version}\n"));
        run(detonate
            .program("docker")
            .env("DOCKER_BUILDKIT", "0")
            .args(["build", "--tag", &base, "base"]));
    };
    let trace = |flags: &[&str]| {
        Outcome::of(inside(&detonate, "trace", flags).env("DETONATE_BASE_IMAGE", &base))
    };
    let image = || detonate.report()["sandbox"]["image"].as_str().unwrap().to_owned();

    derive("first");
    trace(&["--skip-build"]).exits(4).says("has no image").says("without --skip-build");
    trace(&[]).exits(0).says("building the image").says("Step 1/");
    let first = image();
    assert!(!trace(&[]).exits(0).stderr.contains("building"));
    assert_eq!(image(), first);

    derive("second");
    trace(&["--skip-build"]).exits(0);
    assert_eq!(image(), first);
    trace(&[]).exits(0).says("building the image");
    assert_ne!(image(), first);
    Command::new("docker").args(["rmi", &base, &first, &image()]).output().unwrap();
}

#[test]
fn an_image_brings_its_settings_but_not_its_user() {
    let engine = Engine::new();
    let code = call("os.getcwd(), os.getuid(), os.environ['GREETING'], write('/state/new')");
    let outcome = Outcome::of(&mut engine.inside("trace", &["--call", &code])).exits(0);
    assert_eq!(answer(&outcome), "('/app', 10001, 'hello', 'ok')");
    assert_eq!(engine.docker(&["volume", "ls", "--quiet"]).exits(0).stdout, "");

    let replaced = Outcome::of(&mut engine.inside("trace", &["--", "absent.py"]));
    replaced.exits(4).says("absent.py");
    let mut native = engine.inside("trace", &["--sandbox", "native"]);
    Outcome::of(&mut native).exits(2).says("cannot run an image");
    let mut missing =
        engine.with(engine.detonate.command(&["trace", "--skip-build", "image:absent"]));
    Outcome::of(&mut missing).exits(4).says("has no image absent");
}

#[test]
fn none_of_an_images_code_runs_as_init() {
    let engine = Engine::new();
    let source = "#include <unistd.h>
        __attribute__((constructor)) static void end_init(void) { if (getpid() == 1) _exit(9); }";
    engine.detonate.write("ender.c", source);
    run(engine.detonate.program("gcc").args(["-shared", "-fPIC", "-o", "ender.so", "ender.c"]));

    // The link leads elsewhere once the volumes are mounted, so covering its first target is no
    // use.
    let preload = "cp ../ender.so .; mkdir -p etc a/b/c p/q/r; echo /ender.so >a/b/list
        ln -s /p/q/r a/b/c/link; ln -s /a/b/c/link/../../list etc/ld.so.preload; echo kept >etc/own";
    engine.import(preload, &["VOLUME /a/b/c", "VOLUME /a/b/c/link/x"]);
    let code = call("open('/etc/own').read()");
    assert_eq!(answer(&Outcome::of(&mut engine.inside("trace", &["--call", &code]))), "kept\n");

    // The loader looks for libraries below our own folder, and then in the image's. Among many
    // volumes, the engine may mount one between any two of our files.
    let below = "mkdir -p a/b; for n in $(seq 20); do ln -s /dev/.detonate a/b/$n; done
        for folder in dev/.detonate/glibc-hwcaps/x86-64-v2 dev/.detonate/tls usr/lib; do
            install -D ../ender.so $folder/libgcc_s.so.1; done";
    let links: Vec<_> = (1..=20).map(|number| format!("VOLUME /a/b/{number}")).collect();
    let folders = ["VOLUME /dev/.detonate/glibc-hwcaps", "VOLUME /dev/.detonate/tls"];
    for volumes in [links.iter().map(String::as_str).collect(), folders.to_vec()] {
        engine.import(below, &volumes);
        let outcome = Outcome::of(&mut engine.inside("trace", &[]));
        assert!(matches!(outcome.status, Some(0 | 4)), "{outcome:?}");
    }
    let ends = ["events", "--since", "1h", "--until", "0s", "--format", "{{.Actor.Attributes}}"];
    let ends = engine.docker(&ends).exits(0).stdout;
    assert!(ends.contains("exitCode:") && !ends.contains("exitCode:9 "), "{ends}");

    engine.import(":", &["VOLUME relative"]);
    Outcome::of(&mut engine.inside("trace", &[])).exits(4).says("an absolute path");
}
