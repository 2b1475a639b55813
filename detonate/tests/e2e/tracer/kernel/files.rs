//! A trace shows each path as it was asked for, and the file that it really led to.

use std::fs;
use std::os::fd::OwnedFd;
use std::os::unix::fs::MetadataExt;

use detonate::tracer::{CanaryFile, RecordOptions};
use rustix::fs::inotify;

use super::harness::{SHARED, TestCgroup, trace};

#[test]
fn arguments_are_read_once_paged_in_and_marked_if_unreadable_or_cut() {
    trace(&["unreadable"]).has(&[
        r#"*access*(*"/cold/path", F_OK) = -1 ENOENT (No such file or directory)"#,
        r#"*access*(*"eeee*eeee"..., F_OK) = -1 ENAMETOOLONG (File name too long)"#,
        r#"openat(AT_FDCWD<.../ddd*>, "bottom", *) = #<.../ddd*/bottom>"#,
        "unlinkat(AT_FDCWD<*>, 0x* /* unreadable */, 0) = -1 EPERM (Operation not permitted)",
        "mkdirat(AT_FDCWD<*>, 0x* /* unreadable */, 000) = 0",
        r#"--- detonate: gap kind="unreadable-argument" detail="*mkdirat*" ---"#,
    ]);
}

/// Plants `Decoy` as a canary, beside an ordinary file `decoy`.
fn open_with_canary(cgroup: &TestCgroup) {
    let [_, path] = ["decoy", "Decoy"].map(|name| {
        let path = cgroup.folder.path().join(name);
        fs::write(&path, name).unwrap();
        path
    });
    let witness: OwnedFd = inotify::init(inotify::CreateFlags::CLOEXEC).unwrap();
    let watch = inotify::add_watch(&witness, &path, inotify::WatchFlags::OPEN).ok();
    let file = fs::metadata(path).unwrap();
    let canary = CanaryFile { path: "/planted".into(), dev: file.dev(), ino: file.ino(), watch };
    cgroup.open(RecordOptions { canaries: vec![canary], witness: Some(witness), freezer: None });
}

#[test]
fn a_racing_thread_cannot_disguise_the_file_that_was_opened() {
    let cgroup = SHARED.cgroup();
    open_with_canary(&cgroup);
    let trace = cgroup.finish(&["race"]);
    let truth: usize = trace.stdout.parse().unwrap();
    assert_eq!(trace.lines("openat(*) = #<*/Decoy>").len(), truth);
    assert_eq!(trace.lines(r#"--- detonate: file dev=# ino=# canary="/planted" ---"#).len(), truth);
}

#[test]
fn a_canary_has_a_witness_that_needs_no_syscall_record() {
    let cgroup = SHARED.cgroup();
    open_with_canary(&cgroup);
    fs::read(cgroup.folder.path().join("decoy")).unwrap();
    fs::read(cgroup.folder.path().join("Decoy")).unwrap();
    let trace = cgroup.finish(&["nothing"]);
    assert_eq!(trace.lines(r#"--- detonate: witness canary="/planted" ---"#).len(), 1);
    assert!(!trace.text.contains("ecoy"));
}

#[test]
fn the_path_as_asked_its_base_and_the_real_file_are_all_recorded() {
    trace(&["indirect"]).has(&[
        r#"openat(AT_FDCWD</mnt>, "link", O_RDONLY) = #</mnt/a/target>"#,
        r#"openat(#</mnt/a>, "../a/./target", O_RDONLY) = #</mnt/a/target>"#,
        r#"openat(AT_FDCWD, "/proc/self/root/mnt/link", O_RDONLY) = #</mnt/a/target>"#,
        r#"openat(AT_FDCWD, "/proc/self/ns/net", O_RDONLY) = #<net:[#]>"#,
        r#"--- detonate: cwd path="/mnt" ---"#,
        r#"chdir("a") = 0"#,
        r#"--- detonate: cwd path="/mnt/a" ---"#,
        r#"truncate("target", 1) = 0"#,
        "fchmod(#</mnt/a/target>(deleted), 0600) = 0",
        r#"openat(*) = #</mnt/a/x\76(deleted) = 0\n0 1.0 \"\377>"#,
    ]);
}

#[test]
fn every_way_to_open_or_change_a_file_is_recorded() {
    let trace = trace(&["changes"]);
    trace.has(&[
        r#"openat2(#</mnt>, "one", {flags=O_RDWR|O_CREAT, mode=0640, resolve=RESOLVE_BENEATH}, 24) = #</mnt/one>"#,
        "--- detonate: file dev=# ino=# ---",
        r#"write(#</mnt/one>, ""..., 4) = 4"#,
        "ftruncate(#</mnt/one>, 2) = 0",
        "fchown(#</mnt/one>, 1, -1) = 0",
        "open_by_handle_at(#</mnt>, {handle_bytes=*}, O_WRONLY) = #</mnt/one>",
        r#"mkdirat(#</mnt>, "folder", 0750) = 0"#,
        r#"mknodat(#</mnt>, "null", S_IFCHR|0600, makedev(0x1, 0x3)) = 0"#,
        r#"linkat(#</mnt>, "one", AT_FDCWD</mnt>, "two", AT_SYMLINK_FOLLOW) = 0"#,
        r#"symlinkat("one", #</mnt>, "soft") = 0"#,
        r#"renameat(#</mnt>, "two", #</mnt>, "three") = 0"#,
        r#"renameat2(#</mnt>, "three", #</mnt>, "soft", RENAME_EXCHANGE) = 0"#,
        r#"fchmodat(#</mnt>, "one", 04755) = 0"#,
        r#"fchownat(#</mnt>, "three", 2, 3, AT_SYMLINK_NOFOLLOW) = 0"#,
        r#"utimensat(#</mnt>, "one", [{tv_sec=86400, tv_nsec=500} /* 1970* */, UTIME_OMIT], 0) = 0"#,
        r#"setxattr("one", "trusted.a", "b", 1, XATTR_CREATE) = 0"#,
        r#"truncate("one", 0) = 0"#,
        r#"unlinkat(#</mnt>, "folder", AT_REMOVEDIR) = 0"#,
    ]);
    #[cfg(target_arch = "x86_64")]
    trace.has(&[
        r#"open("one", O_WRONLY|O_APPEND) = #</mnt/one>"#,
        r#"creat("four", 0600) = #</mnt/four>"#,
        r#"mkdir("old", 0700) = 0"#,
        r#"rmdir("old") = 0"#,
        r#"link("four", "five") = 0"#,
        r#"symlink("four", "six") = 0"#,
        r#"rename("five", "seven") = 0"#,
        r#"chmod("four", 0644) = 0"#,
        r#"chown("four", 4, 5) = 0"#,
        r#"lchown("six", -1, 6) = 0"#,
        r#"unlink("seven") = 0"#,
    ]);
}

#[test]
fn every_way_to_mount_is_recorded() {
    trace(&["mounts"]).has(&[
        "unshare(CLONE_NEWNS) = 0",
        r#"mount("scratch", "/mnt", "tmpfs", MS_NOSUID, "size=4m,mode=755") = 0"#,
        r#"fsopen("tmpfs", FSOPEN_CLOEXEC) = #<anon_inode:[fscontext]>"#,
        r#"fsconfig(#<*>, FSCONFIG_SET_STRING, "size", "1m", 0) = 0"#,
        "fsmount(#<*>, 0, MOUNT_ATTR_NODEV) = #</>",
        r#"move_mount(#<*>, "", AT_FDCWD</mnt>, "root", MOVE_MOUNT_F_EMPTY_PATH) = 0"#,
        r#"open_tree(AT_FDCWD</mnt>, "root", OPEN_TREE_CLONE) = #</>"#,
        r#"mount("root", "root/old", NULL, MS_BIND, NULL) = 0"#,
        r#"mount_setattr(*, "root/old", AT_RECURSIVE, {attr_set=MOUNT_ATTR_RDONLY, *}, 32) = 0"#,
        r#"umount2("root/old", MNT_DETACH) = 0"#,
        "setns(#<uts:[#]>, CLONE_NEWUTS) = 0",
        r#"pivot_root("root", "root/old") = 0"#,
        r#"chroot("/old") = 0"#,
    ]);
}

#[test]
fn io_uring_is_a_gap() {
    trace(&["uring"]).has(&[
        "io_uring_setup(4, 0x*) = #<anon_inode:[io_uring]>",
        r#"--- detonate: gap kind="io-uring" * ---"#,
    ]);
}
