//! The verdict on a whole server: its profile, and the findings from where its data goes.

mod approval;
mod flows;
mod profile;
mod texts;

use serde_json::Value;

use crate::support::{Detonate, Outcome};

/// A made-up secret of the user's.
const KEY: &str = "synthetic-7Qx2Lm9Zr4Tn8Vb1";

/// What every script begins with.
const PRELUDE: &str = r#"
import base64, gzip, urllib.request
from pathlib import Path
def post(host, body="", key=None):
    headers = {"Authorization": f"Bearer {key}"} if key else {}
    body = body if isinstance(body, bytes) else body.encode()
    urllib.request.urlopen(urllib.request.Request(f"http://{host}/", body, headers)).read()
"#;

fn trace(detonate: &Detonate, script: &str, flags: &[&str]) -> Outcome {
    detonate.trace(&format!("{PRELUDE}{script}"), flags)
}

fn scan(detonate: &Detonate, script: &str, flags: &[&str]) -> Outcome {
    let flags = [&["--idle", "100ms"], flags].concat();
    Outcome::of(&mut detonate.scripted("scan", &format!("{PRELUDE}{script}"), &flags))
}

fn list(value: &Value) -> &[Value] {
    value.as_array().unwrap()
}

/// `SEVERITY RULE SUBJECT` of each finding of the last run, in the report's order.
fn findings(detonate: &Detonate) -> Vec<String> {
    let line = |finding: &Value| {
        ["severity", "rule", "subject"].map(|key| finding[key].as_str().unwrap_or("-")).join(" ")
    };
    list(&detonate.report()["findings"]).iter().map(line).collect()
}
