//! Rootful Podman, through the socket on which it speaks Docker's API. Each test has a service of its own.

use super::engine::Engine;
use super::{Inside, answer, call, inside, run};
use crate::support::Outcome;

#[test]
fn it_builds_our_image_and_confines_and_traces_a_server() {
    let engine = Engine::podman();
    let detonate = &engine.detonate;
    // Most of the base image is for compiling, and copying it would take most of the test's time.
    let copy = r#"docker run --rm --network none --log-driver none "$DETONATE_BASE_IMAGE" tar -c -C / \
            --exclude '*.a' --exclude usr/lib/gcc --exclude include --exclude usr/share \
            --exclude node_modules --exclude 'lib*san.so*' --exclude perl --exclude git-core \
            --exclude '*lto-dump*' --ignore-failed-read bin etc lib lib64 root run tmp usr var/tmp |
        docker --host "$0" import - "$DETONATE_BASE_IMAGE""#;
    run(detonate.program("sh").args(["-c", copy, &engine.host()]));

    let code = call("open('/host-' 'secrets/api' '-key').close()");
    let mut stealing =
        engine.with(inside(detonate, "trace", &["--sandbox", "auto", "--call", &code]));
    Outcome::of(&mut stealing).exits(1).says("building the image").says("using the docker sandbox");
    assert_eq!(detonate.report()["findings"][0]["rule"], "canary-access");
    assert_eq!(detonate.report()["capture"]["gaps"], serde_json::json!([]));

    let mut server = Inside::behind(engine.with(inside(detonate, "proxy", &[])));
    server.expect(&[
        ("os.getuid(), status('CapBnd'), status('NoNewPrivs')", "(10001, '0000000000000000', '1')"),
        // Podman's own profile allows this one.
        (&format!("syscall({}, 0, 0, 0, 0, 0, 0)", libc::SYS_unshare), "EPERM"),
        ("write('/run/new')", "EROFS"),
        ("write('/var/tmp/new')", "EROFS"),
        ("write('/etc/new')", "EROFS"),
        ("write('/tmp/new'), write('/sandbox-data/new')", "('ok', 'ok')"),
        ("[name for _, name in socket.if_nameindex()][0]", "lo"),
    ]);
    server.proxy.finish().exits(0);
    assert_eq!(engine.docker(&["ps", "--all", "--quiet"]).exits(0).stdout, "");

    run(engine.with(detonate.command(&["clean"])).env("DETONATE_CACHE_DIR", "cache"));
    assert!(!engine.docker(&["images"]).exits(0).stdout.contains("detonate-sandbox"));
}

#[test]
fn none_of_an_images_code_runs_as_init() {
    let engine = Engine::podman();
    let source = "#include <unistd.h>
        __attribute__((constructor)) static void end_init(void) { if (getpid() == 1) _exit(9); }";
    engine.detonate.write("ender.c", source);
    run(engine.detonate.program("gcc").args(["-shared", "-fPIC", "-o", "ender.so", "ender.c"]));
    let files =
        "cp ../ender.so .; mkdir etc; echo /ender.so >etc/ld.so.preload; echo kept >etc/own";
    engine.import(files, &["ENV LD_PRELOAD=/ender.so"]);
    let code = call("open('/etc/own').read(), os.environ['LD_PRELOAD'], write('/state/new')");
    let outcome = Outcome::of(&mut engine.inside("trace", &["--call", &code])).exits(0);
    assert_eq!(answer(&outcome), r"('kept\n', '/ender.so', 'ok')");
    assert_eq!(engine.docker(&["volume", "ls", "--quiet"]).exits(0).stdout, "");

    engine.import(":", &["VOLUME /a:exec"]);
    Outcome::of(&mut engine.inside("trace", &[])).exits(4).says("no colon, comma or quote");
}
