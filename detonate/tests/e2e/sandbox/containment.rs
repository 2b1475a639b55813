//! What a server cannot do: gain privilege, write outside its folders, or see the host. Each is
//! tried from inside the sandbox.

use std::net::TcpListener;
use std::os::linux::net::SocketAddrExt as _;
use std::os::unix::fs::{MetadataExt as _, PermissionsExt};
use std::os::unix::net::{SocketAddr, UnixListener};

use super::{Inside, inside};
use crate::support::{Detonate, Outcome, in_both_sandboxes};

in_both_sandboxes!(
    the_server_has_no_privilege,
    only_scratch_and_grants_are_writable,
    nothing_of_the_host_is_visible,
    the_hosts_sockets_are_out_of_reach,
);

fn the_server_has_no_privilege(detonate: Detonate) {
    let mut server = Inside::start(&detonate, &[]);
    server.expect(&[
        ("os.getresuid(), os.getresgid()", "((10001, 10001, 10001), (10001, 10001, 10001))"),
        ("0 in os.getgroups()", "False"),
        (
            "{status('Cap' + set) for set in ['Inh', 'Prm', 'Eff', 'Bnd', 'Amb']}",
            "{'0000000000000000'}",
        ),
        ("status('NoNewPrivs'), status('Seccomp')", "('1', '2')"),
        ("os.setuid(0)", "EPERM"),
        ("os.chroot('/tmp')", "EPERM"),
        ("socket.socket(socket.AF_ALG, socket.SOCK_SEQPACKET)", "EPERM"),
        ("socket.socket(socket.AF_INET, socket.SOCK_RAW, 1)", "EPERM"),
        // NETLINK_KOBJECT_UEVENT, which tells of the host's devices.
        ("socket.socket(socket.AF_NETLINK, socket.SOCK_DGRAM, 15)", "EPERM"),
        ("socket.if_nameindex()[0]", "(1, 'lo')"),
        ("os.mknod('/tmp/null', stat.S_IFCHR, os.makedev(1, 3))", "EPERM"),
        // Our init has the same user.
        ("open('/proc/1/mem')", "EACCES"),
        ("os.listdir('/proc/1/fd')", "EACCES"),
        ("os.listdir('/dev/.detonate')", "EACCES"),
        ("[os.kill(1, signal) for signal in (9, 15, 19)] and 'alive'", "alive"),
        ("shell('ls /proc/self/fd').split()", "['0', '1', '2', '3']"),
        ("shell('grep SigBlk /proc/self/status')", "SigBlk:\t0000000000000000"),
    ]);
    // With these arguments a kernel does nothing, and gives success or another errno.
    let new_user = i64::from(libc::CLONE_NEWUSER | libc::CLONE_FS);
    for (number, argument, errno) in [
        (libc::SYS_unshare, 0, "EPERM"),
        (libc::SYS_clone, new_user, "EPERM"),
        (libc::SYS_setns, -1, "EPERM"),
        (libc::SYS_mount, 0, "EPERM"),
        (libc::SYS_open_tree, -1, "EPERM"),
        (libc::SYS_ptrace, -1, "EPERM"),
        (libc::SYS_process_vm_readv, 0, "EPERM"),
        (libc::SYS_bpf, -1, "EPERM"),
        (libc::SYS_perf_event_open, 0, "EPERM"),
        (libc::SYS_keyctl, -1, "EPERM"),
        (libc::SYS_io_uring_setup, 0, "EPERM"),
        (libc::SYS_clone3, 0, "ENOSYS"),
    ] {
        server.expect(&[(&format!("syscall({number}, {argument}, 0, 0, 0, 0, 0)"), errno)]);
    }
    if cfg!(target_arch = "x86_64") {
        server.expect(&[("in_child(getpid_32_bit) < 0", "True")]);
    }
}

fn only_scratch_and_grants_are_writable(detonate: Detonate) {
    // Private to root, who is the caller here.
    for folder in ["shown", "lent"] {
        detonate.write(&format!("{folder}/file"), folder);
        std::fs::set_permissions(detonate.path(folder), PermissionsExt::from_mode(0o700)).unwrap();
    }
    let mounts =
        ["--mount", "shown:/shown", "--mount", "lent:/a/lent:rw", "--mount", "shown/file:/one"];
    Inside::start(&detonate, &mounts).expect(&[
        ("os.getcwd(), os.environ['HOME']", "('/srv/server', '/home/sandbox')"),
        ("write('/new')", "EROFS"),
        ("write('/etc/new')", "EROFS"),
        ("write('/usr/new')", "EROFS"),
        ("write('/etc/passwd')", "EROFS"),
        ("write('/host-secrets/api-key')", "EROFS"),
        ("write('/srv/server/new')", "EROFS"),
        ("write('/shown/file')", "EROFS"),
        ("write('/one')", "EROFS"),
        ("bool(os.statvfs('/proc/sys').f_flag & os.ST_RDONLY)", "True"),
        ("open('/shown/file').read(), open('/one').read()", "('shown', 'shown')"),
        (
            "write('/tmp/new'), write('/home/sandbox/new'), write('/dev/shm/new')",
            "('ok', 'ok', 'ok')",
        ),
        ("write('/sandbox-data/new'), write('/a/lent/new')", "('ok', 'ok')"),
        ("os.stat('/sandbox-data/hello.txt').st_uid == os.getuid()", "True"),
        ("shell('cp /bin/echo /tmp/echo && /tmp/echo runs')", "runs"),
        (
            "shell('whoami; hostname; git --version >/dev/null && node -p 1+1').split()",
            "['sandbox', 'sandbox', '2']",
        ),
    ]);
    assert_eq!(detonate.read("lent/new") + &detonate.read("out/sandbox-data/new"), "xx");
    assert_eq!(detonate.read("shown/file"), "shown");
}

fn nothing_of_the_host_is_visible(detonate: Detonate) {
    let secret = detonate.write("secret", "synthetic");
    let mut command = inside(&detonate, "proxy", &["--env", "GIVEN=1", "--network", "none"]);
    command.env("NOT_GIVEN", "1");
    let mut server = Inside::behind(command);
    server.expect(&[
        (&format!("open({secret:?})"), "ENOENT"),
        (&format!("open('/proc/1/root' + {secret:?})"), "EACCES"),
        ("os.listdir('/sandbox-data/..') == os.listdir('/')", "True"),
        ("[name for name in os.environ if 'GIVEN' in name or 'DETONATE' in name]", "['GIVEN']"),
        ("[int(pid) for pid in os.listdir('/proc') if pid.isdigit()] == [1, os.getppid(), os.getpid()]", "True"),
        ("os.listdir('/tmp'), os.listdir('/dev/shm')", "([], [])"),
        ("os.access('/etc/shadow', os.R_OK) or os.access('/etc/ssl/private', os.R_OK)", "False"),
        ("shell('cut -d: -f1 /etc/passwd').split()", "['root', 'sandbox', 'nobody']"),
        ("open('/etc/resolv.conf').read() + socket.gethostname()", "sandbox"),
        ("sockets_and_disks()", "[]"),
        ("open('/dev/tty')", "ENXIO"),
    ]);
    // An interpreter may live in the home folder, and then nothing else of that is shown.
    let home = std::env::home_dir().unwrap();
    let files = format!("shell('find {} -maxdepth 2 -type f -readable')", home.display());
    server.expect(&[(&files, "")]);
}

fn the_hosts_sockets_are_out_of_reach(detonate: Detonate) {
    let tcp = TcpListener::bind("127.0.0.1:0").unwrap();
    let port = tcp.local_addr().unwrap().port();
    let name = format!("detonate-test-{port}");
    let _unix = UnixListener::bind_addr(&SocketAddr::from_abstract_name(&name).unwrap()).unwrap();
    for network in ["none", "sinkhole"] {
        Inside::start(&detonate, &["--network", network]).expect(&[
            (&format!("connect(socket.AF_INET, ('127.0.0.1', {port}))"), "ECONNREFUSED"),
            (&format!("connect(socket.AF_UNIX, '\\0{name}')"), "ECONNREFUSED"),
            ("open('/proc/net/route').readlines()[1:]", "[]"),
            ("connect(socket.AF_INET, (own := socket.create_server(('127.0.0.1', 0))).getsockname())", "ok"),
        ]);
    }
}

#[test]
fn a_root_caller_can_lend_another_users_folder_and_work_on_overlayfs() {
    let detonate = Detonate::new("native");
    let (lent, victim) = (detonate.write("lent/file", ""), detonate.write("victim", ""));
    super::run(detonate.program("sh").args(["-c", "chown -R 1:1 lent; chmod -R go= lent"]));
    let code = super::call("write('/lent/file'), write('/sandbox-data/hello.txt')");
    let trace = inside(&detonate, "trace", &["--mount", "lent:/lent:rw", "--call", &code]);
    let script = r#"mkdir -p lower upper/sandbox-data work out; ln -s "$PWD/victim" upper/sandbox-data/link
        mount -t overlay none -o lowerdir=lower,upperdir=upper,workdir=work out; exec "$0" "$@""#;
    let mut command = detonate.program("unshare");
    command.args(["--mount", "sh", "-ec", script]).arg(trace.get_program()).args(trace.get_args());
    assert_eq!(super::answer(&Outcome::of(&mut command).exits(0)), "('ok', 'ok')");
    assert_eq!([lent, victim].map(|file| file.metadata().unwrap().uid()), [1, 0]);
}
