//! Tests of the parser, on lines as real strace writes them and on names that imitate its syntax.

use super::args::{self, Descriptor, Quoted};
use super::*;

fn syscall(text: &str) -> Syscall<'_> {
    match line(text) {
        Some(Line { body: Body::Syscall(call), .. }) => call,
        other => panic!("{text} gave {other:?}"),
    }
}

/// The lines that a reader gets, or `damaged`.
fn joined(log: &str) -> Vec<String> {
    let mut joiner = Joiner::default();
    let mut lines = Vec::new();
    for (text, number) in log.lines().zip(1..) {
        match joiner.push(number, text) {
            Joined::Whole if line(text).is_some() => lines.push(format!("{number}: {text}")),
            Joined::Whole if !joiner.is_stderr(text) => lines.push(format!("{number}: damaged")),
            Joined::Completed { number, text } => lines.push(format!("{number}: {text}")),
            Joined::Whole | Joined::Nothing => {}
        }
    }
    lines.extend(joiner.finish().into_iter().map(|(number, text)| format!("{number}: {text}")));
    lines
}

#[test]
fn every_prefix_gives_the_same_syscall() {
    for (prefix, pid) in [
        ("12    5.000001", Some(12)),
        ("[pid    12] 5.000001", Some(12)),
        ("12<node> 5.000001000 [ 257] [00007f00]", Some(12)),
        ("12<python3.11> 5.000001", Some(12)),
        ("5.000001", None),
    ] {
        let text = format!("{prefix} close(3)      = 0");
        let call = Syscall { name: "close", args: "3", result: "0", duration: None };
        let time = Timestamp(5_000_001_000);
        assert_eq!(line(&text), Some(Line { pid, time, body: Body::Syscall(call) }));
    }
}

#[test]
fn results_are_told_apart() {
    let results = |text| {
        let call = Syscall::parse(text).unwrap();
        (call.value(), call.errno(), call.duration)
    };
    assert_eq!(results("f() = 3</a b> <0.000002>"), (Some(3), None, Some(2000)));
    assert_eq!(results("f() = 3</1.5>"), (Some(3), None, None));
    assert_eq!(results("f() = -1 EROFS (Read-only file system)"), (None, Some("EROFS"), None));
    assert_eq!(results("f() = ? ERESTARTSYS (To be restarted)"), (None, Some("ERESTARTSYS"), None));
    assert_eq!(results("umask(077) = 022"), (Some(0o22), None, None));
    assert_eq!(results("f() = 0x7f00 (flags O_RDONLY)"), (Some(0x7f00), None, None));
    assert_eq!(results("f( <unfinished ...>) = ? <unavailable>"), (None, None, None));
}

#[test]
fn names_that_imitate_syntax_stay_arguments() {
    let call = syscall(
        r#"1 1.0 openat(4</x) = 0, \"y\76>, "a\") = 0, \303\251\n", O_RDONLY) = 5</x) = 1 \74>"#,
    );
    assert_eq!(Descriptor::parse(call.arg(0).unwrap()).unwrap().path().unwrap(), "/x) = 0, \"y>");
    assert_eq!(Quoted::parse(call.arg(1).unwrap()).unwrap().text(), "a\") = 0, é\n");
    assert_eq!((call.arg(2), call.arg(3)), (Some("O_RDONLY"), None));
    assert_eq!(Descriptor::parse(call.result).unwrap().path().unwrap(), "/x) = 1 <");
}

#[test]
fn the_decorations_of_double_y_are_skipped() {
    let call = syscall(
        r#"1 1.0 f(3<TCP:[1.1.1.1:1->2.2.2.2:2]>, 4<UNIX-STREAM:[1->2,"/a>,"]>, 0</dev/null<char 1:3>>, 1<<CAP_KILL, 9) = 0"#,
    );
    assert_eq!(Descriptor::parse(call.arg(2).unwrap()).unwrap().path().unwrap(), "/dev/null");
    assert_eq!(call.arg(4), Some("9"));
}

#[test]
fn groups_give_their_items() {
    let group = r#"{a=[1, 2], name="x, y"..., b=f(1, 2)} => {c=1}"#;
    assert_eq!(args::items(group).count(), 3);
    assert!(Quoted::parse(args::field(group, "name").unwrap()).unwrap().cut);
    assert_eq!(Quoted::parse(r#""\x41\0011\\""#).unwrap().bytes(), b"A\x011\\");
}

#[test]
fn cut_lines_are_refused() {
    let whole = r#"7 1.5 openat(AT_FDCWD, "/a", O_RDONLY) = 3"#;
    for end in 0..whole.len() {
        assert_eq!(line(&whole[..end]), None, "{}", &whole[..end]);
    }
}

#[test]
fn halves_are_joined_at_the_line_of_the_first() {
    let log = "\
1 1.000000 read(0,  <unfinished ...>
2 1.100000 connect(3, {sa_family=AF_UNIX}, 2 <unfinished ...>
1 1.500000 <... read resumed>\"x\", 9) = 1";
    let expected = [
        "1: 1 1.000000000 read(0, \"x\", 9) = 1 <0.500000000>",
        "2: 2 1.100000000 connect(3, {sa_family=AF_UNIX}, 2) = ?",
    ];
    assert_eq!(joined(log), expected);
}

#[test]
fn what_shares_stderr_with_the_log_is_taken_out() {
    let log = "\
1.000000 clone(flags=SIGCHLD/usr/bin/strace: Process 9 attached
, tls=0) = 9
[pid 9] 1.100000 write(2, \"a\\nb\\n\", 4a
b
) = 4
stray";
    assert_eq!(joined(log), ["1: 1.000000 clone(flags=SIGCHLD, tls=0) = 9", "6: damaged"]);
}

#[test]
fn a_path_that_was_cut_ends_where_a_whole_one_does() {
    for (shown, path) in [(".../a-", ".../a-"), (r#".../a\"b"#, ".../a\"b")] {
        let text = format!(r#"1 1.0 renameat(3<{shown}>, "a", 4</b>, "c") = 0"#);
        let call = syscall(&text);
        assert_eq!(Descriptor::parse(call.arg(0).unwrap()).unwrap().path().unwrap(), path);
        assert_eq!(call.arg(3), Some(r#""c""#));
    }
}

#[test]
fn a_files_name_cannot_make_a_syscall_look_unfinished() {
    assert_eq!(syscall(r#"1 1.0 creat("a <b ...", 0666) = 3</a \74b ...>"#).value(), Some(3));
}

#[test]
fn an_error_with_no_name_is_no_success() {
    assert_eq!(syscall("1 1.0 unshare(CLONE_NEWNS) = -1 (errno 600)").value(), None);
}

proptest::proptest! {
    #[test]
    fn no_text_makes_the_parser_panic(rest in r#"[a-c0-9D"\\<>()\[\]{}, =/é.?+-]{0,40}"#) {
        for text in [format!("1 1.0 f({rest}"), format!("1 1.0 f({rest}) = 3<{rest}"), rest] {
            joined(&text);
            if let Some(Line { body: Body::Syscall(call), .. }) = line(&text) {
                for arg in args::split(call.args).chain([call.result]) {
                    Quoted::find(arg).map(|quoted| quoted.text());
                    Descriptor::parse(arg).map(|descriptor| descriptor.path());
                    args::field(arg, "a");
                }
            }
        }
    }
}
