//! Measures the gateway's speed and memory during a 100 MB upload, and its memory with many
//! unfinished uploads at once.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};

use anyhow::{Result, ensure};
use serde_json::{Value, json};

use super::{Bench, Measurement, print_figure, print_with_target};

const MEGABYTES: u64 = 100;

pub fn run(bench: &Bench) -> Result<()> {
    bench.write(
        "server/mini.py",
        include_str!("../../../detonate/tests/fixtures/session/mini.py"),
    )?;
    bench.write("server/upload.py", include_str!("upload.py"))?;
    let service = TcpListener::bind("127.0.0.1:0")?;
    let host = format!("localhost:{}", service.local_addr()?.port());
    std::thread::spawn(move || service.incoming().try_for_each(|client| count_body(&client?)));

    let call = |tool: &str, arguments: Value, flags: &[&str]| -> Result<Measurement> {
        let call = format!("{tool}={arguments}");
        let mut command = bench.detonate(&["trace", "--sandbox=native", "--timeout=10min"]);
        command.args(["--allow-host", &host, "--call", &call]).args(flags);
        bench.measure(command.args(["dir:server", "--", "python3", "-B", "upload.py"]), &[0, 3])
    };
    let upload = |url: &str, megabytes: u64, kind: &str| {
        call("upload", json!({ "url": url, "megabytes": megabytes, "kind": kind }), &[])
    };
    let idle = upload("https://upload.test", 0, "binary")?;
    print_figure("peak memory, with an empty upload", idle.peak_megabytes, "MB");
    let passed = format!("http://{host}");
    for (label, url, kind, reply) in [
        ("binary, passed through", &*passed, "binary", format!("got {MEGABYTES}000000")),
        ("base64, over TLS to the sinkhole", "https://upload.test", "base64", "{}".into()),
    ] {
        let run = upload(url, MEGABYTES, kind)?;
        ensure!(run.stdout.contains(&format!("\"{reply}\"")), "the upload failed: {}", run.stdout);
        print_with_target(&format!("peak memory, {label}"), run.peak_megabytes, "MB", 64.0);
        print_figure(
            &format!("speed, {label}"),
            MEGABYTES as f64 / (run.seconds - idle.seconds),
            "MB/s",
        );
    }
    let flood = call("flood", json!({ "connections": 900 }), &[])?;
    print_figure("peak memory, 900 unfinished uploads at once", flood.peak_megabytes, "MB");
    Ok(())
}

/// Answers one request with the length of its body.
fn count_body(mut client: &TcpStream) -> io::Result<()> {
    let (mut reader, mut length) = (BufReader::new(client), 0);
    for line in reader.by_ref().lines().map_while(Result::ok).take_while(|line| !line.is_empty()) {
        if let Some(value) = line.to_ascii_lowercase().strip_prefix("content-length: ") {
            length = value.parse().map_err(io::Error::other)?;
        }
    }
    let count = io::copy(&mut reader.take(length), &mut io::sink())?;
    write!(client, "HTTP/1.1 200 OK\r\nConnection: close\r\n\r\ngot {count}")
}
