//! A trace shows where each socket really sent or connected, and how a connection came out.

use super::harness::trace;

#[test]
fn every_way_to_send_names_its_destination() {
    let destination =
        |to: &str| format!(r#"--- detonate: destination protocol="udp" remote="{to}" ---"#);
    trace(&["sends"]).has(&[
        &destination("127.0.0.1:5001"),
        r#"sendto(#<socket:[#]>, "one", 3, 0, {sa_family=AF_INET, sin_port=htons(5001), sin_addr=inet_addr("127.0.0.1")}, 16) = 3"#,
        &destination("127.0.0.1:5002"),
        r#"sendmsg(#<*>, {msg_name={*htons(5002)*}, *iov_base="two"*}, MSG_DONTWAIT) = 3"#,
        &destination("127.0.0.1:5002"),
        &destination("127.0.0.1:5003"),
        "sendmmsg(#<*>, [{*htons(5002)*, msg_len=3}, {*htons(5003)*, msg_len=3}], 2, 0) = 2",
        &destination("[::1]:5005"),
        r#"sendto(#<*>, "six", 3, 0, {sa_family=AF_INET6, *inet_pton(AF_INET6, "::1", *}, 28) = 3"#,
        &destination("127.0.0.1:5006"),
        r#"sendto(#<*>, "map", 3, 0, {*"::ffff:127.0.0.1"*}, 28) = 3"#,
        "bind(#<*>, {*htons(5004)*}, 16) = 0",
        "listen(#<*>, 8) = 0",
        r#"--- detonate: connection socket=# * remote="127.0.0.1:5004" established=true ---"#,
        r#"sendto(#<*>, "fast", 4, MSG_FASTOPEN, {*htons(5004)*}, 16) = 4"#,
        r#"--- detonate: socket socket=# protocol="tcp" local="127.0.0.1:#" remote="127.0.0.1:5004" ---"#,
        r#"write(#<socket:[#]>, "more", 4) = 4"#,
        r#"connect(#<*>, {sa_family=AF_UNIX, sun_path="/no/such.sock"}, 110) = -1 ENOENT (*)"#,
        r#"connect(#<*>, {sa_family=AF_UNIX, sun_path=@"hidden"}, 9) = -1 ECONNREFUSED (*)"#,
    ]);
}

#[test]
fn a_connect_in_progress_gets_its_outcome() {
    let trace = trace(&["handshakes"]);
    for (port, established) in [(6001, true), (6002, false)] {
        let connect = trace.lines(&format!("connect(*htons({port})*) = -1 EINPROGRESS (*)"));
        let socket = connect[0].split(['[', ']']).nth(1).unwrap();
        trace.has(&[&format!(
            r#"--- detonate: connection socket={socket} * remote="127.0.0.1:{port}" established={established} ---"#
        )]);
    }
}
