//! Writes `events.json`: each request of the client's with its response and their times. Beside a
//! log of strace's, it is enough to attribute syscalls to requests.

use std::io::{self, Write};

use serde::Serialize;
use serde_json::Value;
use serde_json::value::RawValue;

use super::json::LazyList;
use detonate_analysis::{Exchange, Json, Report};
use detonate_evidence::clock::Timestamp;

#[derive(Serialize)]
struct Entry<'a> {
    phase: &'a str,
    id: &'a Value,
    request: &'a Json,
    response: &'a Option<Json>,
    request_started: Box<RawValue>,
    request_finished: Option<Box<RawValue>>,
}

impl<'a> From<&'a Exchange> for Entry<'a> {
    fn from(exchange: &'a Exchange) -> Self {
        // Written as a number with all nine decimals, which a float would round.
        let seconds =
            |time: Timestamp| RawValue::from_string(time.to_string()).expect("a time is a number");
        Self {
            phase: &exchange.method,
            id: &exchange.id,
            request: &exchange.request,
            response: &exchange.response,
            request_started: seconds(exchange.started),
            request_finished: exchange.finished.map(seconds),
        }
    }
}

pub(super) fn write(report: &Report, out: &mut dyn Write) -> io::Result<()> {
    super::json::pretty(&LazyList(|| report.exchanges.iter().flatten().map(Entry::from)), out)
}
