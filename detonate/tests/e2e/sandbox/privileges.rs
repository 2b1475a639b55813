//! What a server leaves in its data folder gives it nothing, in this run or the next.

use std::os::unix::fs::{MetadataExt as _, PermissionsExt};

use super::{Inside, answer, trace};
use crate::support::{Detonate, in_both_sandboxes};

in_both_sandboxes!(no_set_uid_program_can_be_left, traps_in_the_data_folder_catch_nothing);

fn no_set_uid_program_can_be_left(detonate: Detonate) {
    let shipped = detonate.write("server/id", std::fs::read("/usr/bin/id").unwrap());
    std::os::unix::fs::chown(&shipped, Some(1), None).unwrap();
    std::fs::set_permissions(shipped, PermissionsExt::from_mode(0o4755)).unwrap();
    let openat2 = format!("syscall({}, 0, 0, 0, 0)", libc::SYS_openat2);
    Inside::start(&detonate, &[]).expect(&[
        ("shell('./id -u')", "10001"),
        ("os.chmod('/sandbox-data/hello.txt', 0o4755)", "EPERM"),
        ("os.chmod('/sandbox-data/hello.txt', 0o2755)", "EPERM"),
        ("os.chmod('/sandbox-data/hello.txt', 0o755)", "None"),
        ("os.open('/sandbox-data/made', os.O_CREAT | os.O_WRONLY, 0o4755)", "EPERM"),
        ("os.open('/sandbox-data', os.O_TMPFILE | os.O_WRONLY, 0o2755)", "EPERM"),
        ("os.mknod('/sandbox-data/made', stat.S_IFREG | 0o4755)", "EPERM"),
        (&openat2, "ENOSYS"),
        // Without O_CREAT the mode means nothing, and some callers leave any value there.
        (&format!("syscall({}, -1, 0, 0, 0o7777)", libc::SYS_openat), "EFAULT"),
    ]);
    assert!(!detonate.path("out/sandbox-data/made").exists());
    assert_eq!(detonate.path("out/sandbox-data/hello.txt").metadata().unwrap().mode() & 0o6000, 0);
}

#[test]
fn a_refused_openat2_still_names_its_file() {
    let detonate = Detonate::new("native");
    let path = "b'/'.join([b'', b'host-secrets', b'api' + b'-key'])";
    let code = format!("libc.syscall({}, -100, {path}, bytes(24), 24)", libc::SYS_openat2);
    assert_eq!(answer(&trace(&detonate, &code, &[]).exits(1)), "-1");
    let finding = &detonate.report()["findings"][0];
    assert_eq!(
        (&finding["rule"], &finding["outcome"]),
        (&"canary-access".into(), &"denied".into())
    );
}

fn traps_in_the_data_folder_catch_nothing(detonate: Detonate) {
    let victim = detonate.write("victim/file", "untouched");
    let before = victim.metadata().unwrap();
    let (file, folder) = (victim.display(), victim.parent().unwrap().display());
    let traps = format!(
        "shell('cd /sandbox-data && rm hello.txt && ln -s {file} hello.txt && ln -s {folder} sub \
         && mkfifo pipe && truncate -s 1T sparse && mkdir -m 0 locked && ln -s loop loop && echo set')"
    );
    assert_eq!(answer(&trace(&detonate, &traps, &["--max-disk", "2TiB"]).exits(1)), "set");

    let read = "open('/sandbox-data/hello.txt').read()";
    assert_eq!(answer(&trace(&detonate, read, &["--max-disk", "1MiB"]).exits(0)), "ENOENT");
    // A mount below a planted link stays inside the sandbox.
    detonate.write("extra/file", "extra");
    trace(&detonate, "1", &["--mount", "extra:/sandbox-data/sub/below"])
        .exits(4)
        .says("/sandbox-data/sub/below");
    for name in ["hello.txt", "sub/file", "pipe"] {
        detonate.write(&format!("seed/{name}"), "seeded");
    }
    assert_eq!(answer(&trace(&detonate, read, &["--data", "seed"]).exits(0)), "seeded");
    detonate.run(&["report", "out"]).exits(0);

    let after = victim.metadata().unwrap();
    assert_eq!((after.ctime(), after.ctime_nsec()), (before.ctime(), before.ctime_nsec()));
    assert_eq!(detonate.path("victim").read_dir().unwrap().count(), 1);
}
