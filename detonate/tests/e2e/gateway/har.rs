//! A proxy session records a HAR file, and the gateway answers from one.

use serde_json::json;

use super::fake_internet::FakeInternet;
use super::{list, reply, trace};
use crate::support::{Detonate, Proxy};

const SECRET: &str = "synthetic-7d1e5b9c3a";
const SERVER: &str = r#"
import gzip, urllib.request
@tool()
def account(path="account"):
    key = os.environ["API_KEY"]
    answer = urllib.request.urlopen(urllib.request.Request(f"https://api.test/{path}?key={key}", headers={"X-Key": key}))
    body = answer.read()
    return f"{answer.status} {json.loads(gzip.decompress(body) if answer.headers['content-encoding'] else body).get('plan')}"
"#;

#[test]
fn what_a_proxy_records_is_masked_and_answers_a_later_run() {
    let detonate = Detonate::new("native");
    let internet = FakeInternet::enter(&detonate);
    let key = format!("--env=API_KEY={SECRET}");
    for _ in 0..2 {
        let mut command = detonate.scripted(
            "proxy",
            SERVER,
            &["--allow-host=api.test", "--record=api.har", &key],
        );
        command.env("SSL_CERT_FILE", detonate.path("ca.pem"));
        let mut proxy = Proxy::start(command);
        proxy.initialize();
        assert_eq!(proxy.call(1, "account", json!({})), "201 gold");
        proxy.finish().exits(0);
    }
    assert_eq!(list(&detonate.json("api.har")["log"]["entries"]).len(), 2);
    let text = detonate.read("api.har");
    for hidden in [SECRET, "issued-", "cookie-value"] {
        assert!(!text.contains(hidden), "{hidden}: {text}");
    }

    // As an editor on Windows saves it.
    detonate.write(
        "saved.har",
        format!("\u{feff}{:#}", detonate.json("api.har")).replace('\n', "\r\n"),
    );
    let (before, calls) =
        (internet.packets(), [("account", json!({})), ("account", json!({"path": "other"}))]);
    trace(&detonate, SERVER, &["--replay=saved.har", "--env=API_KEY=another-4c8f2a6e1d"], &calls)
        .exits(0);
    let report = detonate.report();
    assert_eq!(
        list(&report["tool_calls"]).iter().map(reply).collect::<Vec<_>>(),
        ["201 gold", "200 None"]
    );
    assert_eq!(
        (internet.packets(), &report["coverage"][0]["status"]),
        (before, &json!("simulated"))
    );
}

#[test]
fn a_wrong_file_is_refused_and_left_as_it_is() {
    let detonate = Detonate::new("native");
    detonate.write("notes.txt", "my notes, which are not JSON");
    for (flags, cause) in [
        (&["--replay=notes.txt"][..], "notes.txt is not a HAR file"),
        (&["--replay=missing.har"], "cannot read missing.har"),
        (&["--record=new.har"], "--allow-host HOST"),
        (&["--record=notes.txt", "--allow-host=localhost:9"], "it holds something else"),
    ] {
        detonate.trace(SERVER, flags).exits(2).says(cause);
    }
    assert_eq!(detonate.read("notes.txt"), "my notes, which are not JSON");
}
