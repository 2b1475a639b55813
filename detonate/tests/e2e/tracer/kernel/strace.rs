//! Tests of `detonate strace` that need no other program, and so run on every kernel that we test.

use crate::support::Detonate;
use crate::tracer::subject::{SUBJECT, assert_lines};

#[test]
fn detonate_strace_decodes_what_a_sandbox_leaves_out() {
    let subject = SUBJECT.to_str().unwrap();
    let outcome = Detonate::new("native").run(&["strace", "-y", subject, "descriptors"]).exits(0);
    assert_lines(
        &outcome.stderr,
        &[
            r#"pread64(3</mnt/file>, "b\0001", 3, 1) = 3"#,
            "fcntl(3</mnt/file>, F_GETFD) = 0x1 (flags FD_CLOEXEC)",
            "pipe2([4<pipe:[#]>, 5<pipe:[#]>], O_NONBLOCK|O_CLOEXEC) = 0",
            r#"newfstatat(AT_FDCWD</mnt>, "/dev/null", {st_mode=S_IFCHR|0666, st_rdev=makedev(0x1, 0x3), ...}, 0) = 0"#,
            "close(#</memfd:memory>(deleted)) = 0",
            "+++ exited with 0 +++",
        ],
    );
}

/// A refusal would go unnoticed otherwise, since the slower programs then take over.
#[test]
fn verbose_shows_the_kernel_programs_diagnostics_and_no_refusal_by_the_verifier() {
    let subject = SUBJECT.to_str().unwrap();
    let trace = ["-v", "strace", "-o", "/dev/null", subject, "descriptors"];
    let outcome = Detonate::new("native").run(&trace).exits(0);
    assert!(!outcome.says("of sandbox 1 executed a program").stderr.contains("trying again"));
}
