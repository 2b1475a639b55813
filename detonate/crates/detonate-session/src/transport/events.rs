//! Reads a stream of server-sent events, in bounded memory.

use std::time::Duration;

use http_body_util::BodyExt as _;
use hyper::body::Incoming;
use hyper::header::HeaderValue;

use crate::mcp::frame::Framer;

/// Room for a field's name on a line that is as long as a message may be.
const FIELD_BYTES: usize = 16;

/// An event that has data.
#[derive(Debug, Default, PartialEq)]
pub(super) struct Event {
    /// Empty if it has none.
    pub name: Vec<u8>,
    pub data: Vec<u8>,
}

impl Event {
    pub fn is_message(&self) -> bool {
        matches!(&self.name[..], b"" | b"message")
    }

    /// Whether it is the first event of the older transport, which says where to post.
    pub fn is_endpoint(&self) -> bool {
        self.name == b"endpoint"
    }
}

/// An event is over the limit.
#[derive(Debug, PartialEq)]
pub(super) struct TooLong;

/// What a server has said of how to go on once a stream has ended.
#[derive(Clone, Debug, Default)]
pub(super) struct Resumption {
    pub last_id: Option<HeaderValue>,
    pub delay: Option<Duration>,
}

pub(super) struct Events {
    body: Incoming,
    parser: Parser,
}

impl Events {
    /// `limit` is the most data of one event.
    pub fn new(body: Incoming, limit: usize, resumption: Resumption) -> Self {
        Self { body, parser: Parser { resumption, ..Parser::new(limit) } }
    }

    /// The next event, or `None` once the stream has ended or broken.
    pub async fn next(&mut self) -> Result<Option<Event>, TooLong> {
        loop {
            if let Some(event) = self.parser.pop()? {
                return Ok(Some(event));
            }
            let Some(Ok(frame)) = self.body.frame().await else { return Ok(None) };
            self.parser.lines.push(&frame.into_data().unwrap_or_default());
        }
    }

    pub fn resumption(self) -> Resumption {
        self.parser.resumption
    }
}

struct Parser {
    lines: Framer,
    limit: usize,
    event: Event,
    /// The event's ID, which counts only once the event is whole.
    id: Option<HeaderValue>,
    resumption: Resumption,
}

impl Parser {
    fn new(limit: usize) -> Self {
        let (event, id, resumption) = Default::default();
        Self { lines: Framer::new(limit.saturating_add(FIELD_BYTES)), limit, event, id, resumption }
    }

    fn pop(&mut self) -> Result<Option<Event>, TooLong> {
        while let Some(line) = self.lines.pop() {
            let text = line.content();
            let text = text.strip_suffix(b"\r").unwrap_or(text);
            let text = text.strip_prefix("\u{feff}".as_bytes()).unwrap_or(text);
            let (field, value) = text.split_at(memchr::memchr(b':', text).unwrap_or(text.len()));
            let value = value.strip_prefix(b": ").or(value.get(1..)).unwrap_or_default();
            match field {
                _ if line.partial => return Err(TooLong),
                _ if text.is_empty() => {
                    self.resumption.last_id = self.id.take().or(self.resumption.last_id.take());
                    let mut event = std::mem::take(&mut self.event);
                    event.data.pop();
                    if !event.data.trim_ascii().is_empty() {
                        return Ok(Some(event));
                    }
                }
                b"data" if self.event.data.len() + value.len() > self.limit => return Err(TooLong),
                b"data" => self.event.data.extend(value.iter().chain(b"\n")),
                b"event" => self.event.name = value.to_vec(),
                b"id" => self.id = HeaderValue::from_bytes(value).ok().filter(|it| !it.is_empty()),
                b"retry" => {
                    let delay = String::from_utf8_lossy(value).parse().ok();
                    self.resumption.delay = delay.map(Duration::from_millis);
                }
                _ => {}
            }
        }
        Ok(None)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn events_are_the_same_wherever_the_chunks_end() {
        let stream = "\u{feff}: hi\r\n\r\nid: 1\nretry: 20\ndata:\n\nevent:endpoint\r\ndata:/a\r\n\r\n\
                      data: {\ndata:  }\nother\n\nid: 2\ndata: cut";
        for size in [1, 2, 7, 1000] {
            let (mut parser, mut events) = (Parser::new(10), Vec::new());
            for chunk in stream.as_bytes().chunks(size) {
                parser.lines.push(chunk);
                events.extend(std::iter::from_fn(|| parser.pop().unwrap()));
            }
            let event = |name: &str, data: &str| Event { name: name.into(), data: data.into() };
            assert_eq!(events, [event("endpoint", "/a"), event("", "{\n }")]);
            assert_eq!(parser.resumption.last_id.unwrap(), "1");
            assert_eq!(parser.resumption.delay, Some(Duration::from_millis(20)));
        }
    }

    #[test]
    fn an_event_over_the_limit_is_refused_before_its_end() {
        for stream in ["data: 123456\ndata: 123456\n".to_owned(), "x".repeat(99)] {
            let mut parser = Parser::new(10);
            parser.lines.push(stream.as_bytes());
            assert_eq!(parser.pop(), Err(TooLong));
        }
    }
}
