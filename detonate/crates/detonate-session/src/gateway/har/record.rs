//! Adds each exchange with an allowed host to a HAR file, with the secrets masked.
//!
//! An entry overwrites the file's fixed ending and writes it again. So the file is whole whenever detonate is
//! killed, and later sessions can add to it.

use std::fs::File;
use std::io::{self, Read as _};
use std::os::unix::fs::{FileExt as _, OpenOptionsExt as _};
use std::path::Path;
use std::sync::{Arc, LazyLock, Mutex, PoisonError};
use std::time::SystemTime;

use data_encoding::BASE64;
use detonate_evidence::error::{Context as _, Error, Result, Status};
use detonate_evidence::secrets::{Masker, is_secret, mask_of};
use hyper::{HeaderMap, Response};
use regex::{Captures, Regex};
use serde_json::{Value, json};

use super::is_framing;
use crate::gateway::inspect::content_encoding;

const ENDING: &str = "\n]}}\n";
/// The most of one answer that is recorded. A longer one is left out.
const MAX_BODY_BYTES: usize = 8 << 20;
/// The headers that hold a credential whatever it looks like.
const CREDENTIAL_HEADERS: [&str; 4] =
    ["authorization", "proxy-authorization", "cookie", "set-cookie"];

/// A name with its value, in JSON or in a query.
static FIELD: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r#"("([\w.-]+)"\s*:\s*")([^"\\]+)|((?:^|[?&])([\w.-]+)=)([^&"\s\\]+)"#)
        .expect("the pattern is valid")
});

pub(in crate::gateway) struct Recorder {
    file: Mutex<File>,
    masker: Masker,
}

/// A request that was passed on, and as much of its answer as has come. It is recorded when it is dropped.
pub(in crate::gateway) struct Exchange {
    recorder: Arc<Recorder>,
    started: SystemTime,
    request: Value,
    status: u16,
    headers: HeaderMap,
    body: Vec<u8>,
}

impl Recorder {
    /// Makes the file, unless it is one that detonate recorded before.
    pub fn open(path: &Path, masker: Masker) -> Result<Self> {
        let what = format!("cannot record to {}", path.display());
        let open = || -> io::Result<_> {
            let mut options = File::options();
            let file = options.read(true).write(true).create(true).mode(0o600).open(path)?;
            file.lock()?;
            if file.metadata()?.len() == 0 {
                let creator = json!({"name": "detonate", "version": env!("CARGO_PKG_VERSION")});
                let start =
                    format!(r#"{{"log":{{"version":"1.2","creator":{creator},"entries":[{ENDING}"#);
                file.write_all_at(start.as_bytes(), 0)?;
            }
            let end = end_of_entries(&file)?;
            file.unlock().map(|()| end.map(|_| file))
        };
        let file = open().context(&what).map_err(|error| error.status(Status::Usage))?;
        let refusal =
            || Error::usage(format!("{what}: it holds something else")).remedy("name a new file");
        Ok(Self { file: file.ok_or_else(refusal)?.into(), masker })
    }

    /// Begins the entry for a request, once the head of its `response` has come.
    pub fn begin<B>(
        self: &Arc<Self>,
        request: Value,
        started: SystemTime,
        response: &Response<B>,
    ) -> Exchange {
        let (status, headers) = (response.status().as_u16(), response.headers().clone());
        Exchange { recorder: Arc::clone(self), started, request, status, headers, body: Vec::new() }
    }

    /// The `request` of an entry.
    pub fn request(&self, method: &str, url: &str, headers: &HeaderMap, body: &str) -> Value {
        let mut request = json!({
            "method": method, "url": self.mask(url), "httpVersion": "HTTP/1.1", "cookies": [], "queryString": [],
            "headers": self.headers(headers), "headersSize": -1, "bodySize": -1,
        });
        if !body.is_empty() {
            request["postData"] =
                json!({"mimeType": header(headers, "content-type"), "text": self.mask(body)});
        }
        request
    }

    /// Masks the user's secrets, and whatever is named like one, such as a token that the service hands out.
    fn mask(&self, text: &str) -> String {
        let by_name = |found: &Captures<'_>| {
            let (whole, [start, name, value]) = found.extract();
            if is_secret(name, value) {
                format!("{start}{}", mask_of(name))
            } else {
                whole.to_owned()
            }
        };
        FIELD.replace_all(&self.masker.mask_distinctive(text), by_name).into_owned()
    }

    fn headers(&self, headers: &HeaderMap) -> Value {
        let kept = headers.iter().filter(|(name, _)| !is_framing(name.as_str()));
        let masked = kept.map(|(name, value)| {
            let (name, value) = (name.as_str(), String::from_utf8_lossy(value.as_bytes()));
            let is_hidden = CREDENTIAL_HEADERS.contains(&name) || is_secret(name, &value);
            json!({"name": name, "value": if is_hidden { mask_of(name) } else { self.mask(&value) }})
        });
        masked.collect()
    }

    fn append(&self, entry: &Value) -> io::Result<()> {
        let file = self.file.lock().unwrap_or_else(PoisonError::into_inner);
        file.lock()?;
        let written = end_of_entries(&file).and_then(|end| {
            let (end, is_first) = end.ok_or_else(|| io::Error::other("it has been changed"))?;
            let separator = if is_first { "" } else { "," };
            file.write_all_at(format!("{separator}\n{entry}{ENDING}").as_bytes(), end)
        });
        file.unlock().and(written)
    }
}

/// Where the fixed ending begins, and whether no entry is before it.
fn end_of_entries(file: &File) -> io::Result<Option<(u64, bool)>> {
    let mut last = [0; ENDING.len() + 1];
    let Some(start) = file.metadata()?.len().checked_sub(last.len() as u64) else {
        return Ok(None);
    };
    file.read_exact_at(&mut last, start)?;
    Ok((&last[1..] == ENDING.as_bytes()).then_some((start + 1, last[0] == b'[')))
}

fn header(headers: &HeaderMap, name: &str) -> String {
    headers.get(name).map(|it| String::from_utf8_lossy(it.as_bytes()).into()).unwrap_or_default()
}

impl Exchange {
    pub fn push(&mut self, bytes: &[u8]) {
        if self.body.len() <= MAX_BODY_BYTES {
            self.body.extend_from_slice(bytes);
        }
    }

    fn entry(&mut self) -> io::Result<Value> {
        let (recorder, coding) =
            (&self.recorder, header(&self.headers, "content-encoding").to_lowercase());
        let (coded, mut body) = (std::mem::take(&mut self.body), Vec::new());
        let is_long = coded.len() > MAX_BODY_BYTES;
        if !coded.is_empty() {
            let plain = content_encoding::decode(&coding, io::Cursor::new(coded))?;
            plain.take(MAX_BODY_BYTES as u64 + 1).read_to_end(&mut body)?;
        }
        if is_long || body.len() > MAX_BODY_BYTES {
            return Err(io::Error::other(format!("it is over {} MiB", MAX_BODY_BYTES >> 20)));
        }
        let mut content =
            json!({"size": body.len(), "mimeType": header(&self.headers, "content-type")});
        content["text"] = match str::from_utf8(&body) {
            Ok(text) => recorder.mask(text),
            Err(_) => {
                content["encoding"] = "base64".into();
                BASE64.encode(&recorder.masker.mask_bytes(&body))
            }
        }
        .into();
        let took = self.started.elapsed().unwrap_or_default().as_millis() as u64;
        Ok(json!({
            "startedDateTime": humantime::format_rfc3339_millis(self.started).to_string(),
            "time": took, "cache": {}, "timings": {"send": 0, "wait": took, "receive": 0},
            "request": self.request.take(),
            "response": {
                "status": self.status, "statusText": "", "httpVersion": "HTTP/1.1", "cookies": [],
                "headers": recorder.headers(&self.headers), "content": content,
                "redirectURL": recorder.mask(&header(&self.headers, "location")),
                "headersSize": -1, "bodySize": -1,
            },
        }))
    }
}

impl Drop for Exchange {
    fn drop(&mut self) {
        if let Err(cause) = self.entry().and_then(|entry| self.recorder.append(&entry)) {
            log::warn!("an answer was not recorded: {cause}");
        }
    }
}
