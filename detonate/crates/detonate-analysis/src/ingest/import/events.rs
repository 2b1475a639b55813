//! Reads an `events.json` that stands beside a log of strace's: a list of requests and responses, with
//! the times at which the client sent and got them.

use std::io::Read;
use std::path::Path;
use std::sync::Arc;

use serde::Deserialize;
use serde_json::value::RawValue;
use serde_json::{Value, json};

use super::ImportedMessage;
use crate::Evidence;
use crate::ingest::tail::open_regular;
use detonate_evidence::clock::Timestamp;
use detonate_evidence::error::{Context, Error, Result, Status};
use detonate_evidence::jsonrpc::envelope::Id;
use detonate_evidence::{EVENTS, Party};

#[derive(Deserialize)]
struct Entry<'a> {
    #[serde(default)]
    phase: String,
    #[serde(default)]
    id: Value,
    #[serde(borrow)]
    request: Option<&'a RawValue>,
    response: Option<&'a RawValue>,
    request_started: &'a RawValue,
    request_finished: Option<&'a RawValue>,
}

/// The requests and responses in `folder/events.json`, or `None` if there is no such file.
pub(super) fn read(folder: &Path) -> Result<Option<Vec<ImportedMessage>>> {
    let path = folder.join(EVENTS);
    let Some(mut file) = open_regular(&path)? else { return Ok(None) };
    let mut bytes = Vec::new();
    file.read_to_end(&mut bytes).context(format_args!("cannot read {}", path.display()))?;
    let (text, ..) = &encoding_rs::UTF_8.decode(&bytes);
    let damaged = |cause: String| {
        Error::new(format!("{} is damaged: {cause}", path.display()))
            .status(Status::Incomplete)
            .remedy("restore it, or move it away to use the messages in the log alone")
    };
    let entries: Vec<&RawValue> =
        serde_json::from_str(text).map_err(|cause| damaged(cause.to_string()))?;
    let (name, mut messages) = (Arc::from(EVENTS), Vec::new());
    let (mut line, mut counted) = (1, 0);
    for raw in entries {
        let offset = raw.get().as_ptr().addr() - text.as_ptr().addr();
        line += text[counted..offset].matches('\n').count() as u64;
        counted = offset;
        let entry = serde_json::from_str::<Entry<'_>>(raw.get()).ok();
        let pair = entry.and_then(|entry| entry.messages(&Evidence::at(&name, line)));
        let wanted = "`request_started` and `request_finished` in epoch seconds";
        messages.extend(
            pair.ok_or_else(|| damaged(format!("the entry at line {line} needs {wanted}")))?,
        );
    }
    Ok(Some(messages))
}

impl Entry<'_> {
    fn messages(self, at: &Evidence) -> Option<Vec<ImportedMessage>> {
        let own_id = || serde_json::from_str::<Value>(self.request?.get()).ok()?.get("id").cloned();
        let id = own_id().and_then(Id::new).or(Id::new(self.id.clone()));
        let message = |from, time, text: String| ImportedMessage {
            time,
            from,
            id: id.clone(),
            text: Some(text),
            at: at.clone(),
            is_traced: false,
        };
        let bare = || json!({ "id": self.id, "method": self.phase }).to_string();
        let request = self.request.map_or_else(bare, |raw| raw.get().to_owned());
        let mut messages = vec![message(Party::Client, seconds(self.request_started)?, request)];
        if let Some(response) = self.response {
            messages.push(message(
                Party::Server,
                seconds(self.request_finished?)?,
                response.get().to_owned(),
            ));
        }
        Some(messages)
    }
}

/// A float cannot hold nanoseconds since the epoch, so it is only the fallback.
fn seconds(raw: &RawValue) -> Option<Timestamp> {
    let text = raw.get().trim_matches('"');
    let rough = || std::time::Duration::try_from_secs_f64(text.parse().ok()?).ok();
    text.parse().ok().or_else(|| rough()?.as_nanos().try_into().ok().map(Timestamp))
}
