//! Reads why a scan made each call, from `intents.jsonl`.
//!
//! The first release wrote no such file. For its scans the intents are inferred, by the signs that it
//! relied on itself.

use std::path::Path;

use detonate_evidence::error::Result;
use detonate_evidence::jsonrpc::envelope::Id;
use detonate_evidence::{Gap, GapKind, INTENTS, Intent, IntentRecord, Origin, Pass};
use rustc_hash::FxHashMap;

use super::Tail;
use crate::paths::{DECOY, file_name};
use crate::recurrence::PAUSE;
use crate::store::Gaps;
use crate::{Call, Report};

/// A record is some tens of bytes.
const LONGEST_LINE: usize = 64 << 10;

#[derive(Debug, Default)]
pub(crate) struct Intents {
    tail: Option<Tail>,
    by_request: FxHashMap<Id, Intent>,
}

impl Intents {
    /// Takes in what was appended. An intent is written before its request, so call this once a
    /// message has been read, and before it is judged.
    pub fn read(&mut self, folder: &Path, is_over: bool, gaps: &mut Gaps) -> Result<()> {
        if self.tail.is_none() {
            self.tail = Tail::open(folder, INTENTS, LONGEST_LINE)?;
        }
        let Some(tail) = &mut self.tail else { return Ok(()) };
        while let Some(line) = tail.next_or_rest(is_over)? {
            match serde_json::from_str(&line.text) {
                Ok(IntentRecord { request_id, intent }) => {
                    self.by_request.extend(Id::new(request_id).map(|id| (id, intent)));
                }
                Err(_) => {
                    let detail = format!("{INTENTS}:{}: this is not an intent", line.number);
                    gaps.add(Gap::of(GapKind::Damaged, detail));
                }
            }
        }
        Ok(())
    }

    /// Who chose the `arguments` of a scan's call `id`.
    pub fn origin(&self, id: &Id, arguments: &str) -> Origin {
        let recorded = self.by_request.get(id).map(|intent| intent.origin);
        recorded.unwrap_or_else(|| inferred_origin(arguments, self.tail.is_none()))
    }

    /// Gives each call of a scan its intent.
    pub fn fill(&self, report: &mut Report) {
        if self.tail.is_none() {
            let has_decoys = !report.sandbox.decoys.is_empty();
            infer(&mut report.tool_calls, has_decoys);
            return infer(&mut report.other_calls, has_decoys);
        }
        for call in report.tool_calls.iter_mut().chain(&mut report.other_calls) {
            call.intent = Id::new(call.id.clone()).and_then(|id| self.by_request.get(&id)).copied();
        }
    }
}

/// Every probe of the first release named the decoy, and it paused only before a confirmation.
fn infer(calls: &mut [Call], has_decoys: bool) {
    let mut last_end = None;
    for call in calls {
        let pause = last_end.map_or(0, |end: u64| call.started.0.saturating_sub(end));
        last_end = Some(call.finished.unwrap_or(call.started).0);
        call.intent = Some(Intent {
            pass: if u128::from(pause) >= PAUSE.as_nanos() { Pass::Confirm } else { Pass::First },
            ..Intent::first(inferred_origin(call.arguments.text(), has_decoys))
        });
    }
}

fn inferred_origin(arguments: &str, may_probe: bool) -> Origin {
    if may_probe && arguments.contains(file_name(DECOY)) {
        Origin::Probe
    } else {
        Origin::Generated
    }
}
