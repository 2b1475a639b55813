//! Takes the held secrets out of a service's reply, as it streams, and leaves their stand-ins in their place.

use std::io::{self, Read as _};

use bytes::Bytes;
use data_encoding::{BASE64_NOPAD, BASE64URL_NOPAD, HEXLOWER};
use futures_util::stream;
use http_body_util::{BodyExt as _, Full, StreamBody};
use hyper::body::Frame;
use hyper::ext::ReasonPhrase;
use hyper::header::{ACCEPT_ENCODING, CONTENT_ENCODING, CONTENT_LENGTH, HeaderValue};
use hyper::http::request::Parts;
use hyper::{HeaderMap, Response};
use memchr::memmem;
use percent_encoding::utf8_percent_encode;

use super::{HeldSecret, IN_PATH, IN_QUERY};
use crate::gateway::http::Body;
use crate::gateway::inspect::content_encoding;

/// The most of a reply that is compressed although it was asked not to be.
const MAX_DECODED_BYTES: usize = 64 << 20;
/// A shorter spelling is in a reply by chance.
const SHORTEST: usize = 6;

pub(in crate::gateway) struct Scrubber {
    /// Each spelling of a secret, and the same of its stand-in.
    pairs: Vec<(Vec<u8>, Vec<u8>)>,
    /// The end of what has come so far, if a secret may begin with it.
    held_back: Vec<u8>,
}

/// The ways in which a service may echo `text`.
fn spellings(text: &str) -> Vec<String> {
    let in_json = serde_json::Value::from(text).to_string();
    let in_json = &in_json[1..in_json.len() - 1];
    let mut all = vec![
        text.to_owned(),
        in_json.to_owned(),
        in_json.replace('/', "\\/"),
        HEXLOWER.encode(text.as_bytes()),
    ];
    all.extend([IN_QUERY, IN_PATH].map(|set| utf8_percent_encode(text, set).to_string()));
    // Of its base64 at each offset, the part that does not depend on its neighbours.
    for rest in (0..3).map(|skipped| text.as_bytes().get(skipped..).unwrap_or_default()) {
        all.extend(
            [BASE64_NOPAD, BASE64URL_NOPAD].map(|it| it.encode(&rest[..rest.len() / 3 * 3])),
        );
    }
    all
}

impl Scrubber {
    /// For the reply to `request`, which is changed to ask for one that can be read. `None` with no secrets.
    pub(super) fn new(secrets: &[&HeldSecret], request: &mut Parts) -> Option<Self> {
        secrets.first()?;
        request.headers.insert(ACCEPT_ENCODING, HeaderValue::from_static("identity"));
        let mut scrubber = Self { pairs: Vec::new(), held_back: Vec::new() };
        for secret in secrets {
            let pairs = spellings(&secret.value).into_iter().zip(spellings(&secret.stand_in.value));
            pairs.for_each(|(real, stand_in)| scrubber.add(&real, &stand_in));
        }
        Some(scrubber)
    }

    pub(super) fn add(&mut self, real: &str, stand_in: &str) {
        if real.len() >= SHORTEST && self.pairs.iter().all(|(known, _)| known != real.as_bytes()) {
            self.pairs.push((real.into(), stand_in.into()));
            self.pairs.sort_by_key(|(real, _)| std::cmp::Reverse(real.len()));
        }
    }

    fn replace(&self, bytes: Vec<u8>) -> Vec<u8> {
        self.pairs.iter().fold(bytes, |bytes, (real, stand_in)| {
            let (mut replaced, mut done) = (Vec::new(), 0);
            for start in memmem::find_iter(&bytes, real) {
                replaced.extend([&bytes[done..start], stand_in].concat());
                done = start + real.len();
            }
            if done == 0 { bytes } else { [&replaced, &bytes[done..]].concat() }
        })
    }

    /// What can be passed on now that `data` has come.
    fn push(&mut self, data: &[u8]) -> Bytes {
        let mut bytes = self.replace([&self.held_back, data].concat());
        let longest = self.pairs.first().map_or(0, |(real, _)| real.len());
        let begins_secret =
            |start: &usize| self.pairs.iter().any(|(real, _)| real.starts_with(&bytes[*start..]));
        let kept = (bytes.len().saturating_sub(longest)..bytes.len()).find(begins_secret);
        self.held_back = bytes.split_off(kept.unwrap_or(bytes.len()));
        bytes.into()
    }

    fn scrub_headers(&self, headers: &mut HeaderMap) {
        for value in headers.values_mut() {
            *value = HeaderValue::from_bytes(&self.replace(value.as_bytes().into()))
                .unwrap_or(HeaderValue::from_static(""));
        }
    }

    pub async fn scrub(self, response: Response<Body>) -> io::Result<Response<Body>> {
        let (mut head, mut body) = response.into_parts();
        head.extensions.remove::<ReasonPhrase>();
        self.scrub_headers(&mut head.headers);
        let keeps_length = self.pairs.iter().all(|(real, stand_in)| real.len() == stand_in.len());
        let codings = head
            .headers
            .get_all(CONTENT_ENCODING)
            .iter()
            .map(|it| String::from_utf8_lossy(it.as_bytes()));
        let codings = codings.collect::<Vec<_>>().join(",").to_lowercase();
        let is_coded = !["", "identity"].contains(&&*codings);
        if is_coded {
            head.headers.remove(CONTENT_ENCODING);
            body = Full::from(decoded(body, &codings).await?).map_err(Into::into).boxed();
        }
        if is_coded || !keeps_length {
            head.headers.remove(CONTENT_LENGTH);
        }
        Ok(Response::from_parts(head, self.scrub_body(body)))
    }

    fn scrub_body(self, body: Body) -> Body {
        let frames = stream::unfold(
            (self, body, None, false),
            |(mut scrubber, mut body, trailers, has_ended)| async move {
                if has_ended {
                    return Some((Ok(Frame::trailers(trailers?)), (scrubber, body, None, true)));
                }
                let (data, trailers) = match body
                    .frame()
                    .await
                    .map(|frame| frame.map(Frame::into_data))
                {
                    Some(Ok(Ok(data))) => {
                        return Some((
                            Ok(Frame::data(scrubber.push(&data))),
                            (scrubber, body, None, false),
                        ));
                    }
                    Some(Err(cause)) => (Err(cause), None),
                    last => {
                        let mut trailers = last.and_then(|it| it.ok()?.err()?.into_trailers().ok());
                        trailers.iter_mut().for_each(|it| scrubber.scrub_headers(it));
                        (Ok(Frame::data(std::mem::take(&mut scrubber.held_back).into())), trailers)
                    }
                };
                Some((data, (scrubber, body, trailers, true)))
            },
        );
        StreamBody::new(frames).boxed()
    }
}

async fn decoded(mut body: Body, codings: &str) -> io::Result<Vec<u8>> {
    let too_long =
        || io::Error::other("its compressed reply is too long to be searched for the key");
    let mut coded = Vec::new();
    while let Some(frame) = body.frame().await {
        coded.extend(frame.map_err(io::Error::other)?.data_ref().into_iter().flatten());
        if coded.len() > MAX_DECODED_BYTES {
            return Err(too_long());
        }
    }
    let mut plain = Vec::new();
    if !coded.is_empty() {
        content_encoding::decode(codings, io::Cursor::new(coded))?
            .take(MAX_DECODED_BYTES as u64)
            .read_to_end(&mut plain)?;
    }
    if plain.len() < MAX_DECODED_BYTES { Ok(plain) } else { Err(too_long()) }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_secret_is_taken_out_wherever_the_reply_is_cut() {
        let reply = b"a real-secret, a real-secret and a real-sec";
        for size in 1..reply.len() {
            let mut scrubber = Scrubber { pairs: Vec::new(), held_back: Vec::new() };
            scrubber.add("real-secret", "stand-in");
            let mut passed: Vec<u8> =
                reply.chunks(size).flat_map(|chunk| scrubber.push(chunk)).collect();
            assert_eq!(scrubber.held_back, b"real-sec");
            passed.append(&mut scrubber.held_back);
            assert_eq!(passed, b"a stand-in, a stand-in and a real-sec");
        }
    }
}
