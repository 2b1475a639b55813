//! Writes `events.json`: each request of the client's with its response and their times. Beside a
//! log of strace's, it is enough to attribute syscalls to requests.
//!
//! A proxy runs all day, so a long result of its calls is only pointed at. `report.json` has it whole.

use std::io::{self, Write};

use serde::Serialize;
use serde_json::value::RawValue;
use serde_json::{Value, json};

use super::json::LazyList;
use detonate_analysis::{Exchange, Json, Report};
use detonate_evidence::Command;
use detonate_evidence::clock::Timestamp;

/// The longest result of a proxy's call that is repeated here.
const MAX_RESULT_BYTES: usize = 4 << 10;

#[derive(Serialize)]
struct Entry<'a> {
    phase: &'a str,
    id: &'a Value,
    request: &'a Json,
    response: Option<Json>,
    request_started: Box<RawValue>,
    request_finished: Option<Box<RawValue>>,
}

impl<'a> Entry<'a> {
    fn of(exchange: &'a Exchange, is_proxy: bool) -> Self {
        let is_call = matches!(&*exchange.method, "tools/call" | "resources/read" | "prompts/get");
        let response = exchange.response.as_ref().map(|response| match response.text().len() {
            bytes if is_proxy && is_call && bytes > MAX_RESULT_BYTES => {
                let omitted = json!({ "bytes": bytes, "see": "report.json" });
                Json::from(&json!({ "jsonrpc": "2.0", "id": exchange.id, "result": { "omitted": omitted } }))
            }
            _ => response.clone(),
        });
        // Written as a number with all nine decimals, which a float would round.
        let seconds =
            |time: Timestamp| RawValue::from_string(time.to_string()).expect("a time is a number");
        Self {
            phase: &exchange.method,
            id: &exchange.id,
            request: &exchange.request,
            response,
            request_started: seconds(exchange.started),
            request_finished: exchange.finished.map(seconds),
        }
    }
}

pub(super) fn write(report: &Report, out: &mut dyn Write) -> io::Result<()> {
    let is_proxy = report.run.command() == Some(Command::Proxy);
    let entries = || report.exchanges.iter().flatten().map(|it| Entry::of(it, is_proxy));
    super::json::pretty(&LazyList(entries), out)
}
