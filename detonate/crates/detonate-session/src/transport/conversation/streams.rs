//! The event streams that a GET opens: that of the server's own messages, the only one of the older
//! transport, and the rest of an answer's stream that the server has closed early.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use hyper::{Method, StatusCode};
use tokio::sync::oneshot;
use tokio::time::sleep;
use url::Url;

use super::{Conversation, End};
use crate::transport::Output;
use crate::transport::events::{Events, Resumption, TooLong};
use crate::transport::http::{is_event_stream, place};
use crate::transport::refusal::Refusal;
use detonate_evidence::GapKind;
use detonate_evidence::error::Error;

/// How long to wait before a stream is opened again, unless the server says, and the bounds on what it says.
const DELAY: Duration = Duration::from_secs(1);
const DELAY_BOUNDS: [Duration; 2] = [Duration::from_millis(50), Duration::from_secs(60)];
/// How often in a row a stream may fail to open.
const MAX_TRIES: usize = 3;

impl End {
    pub(super) fn expired(url: &Url) -> Self {
        let error = Error::new(format!("{} has ended the session", place(url)));
        Self::Expired(error.remedy("the same request again, which begins a new one"))
    }
}

/// Why a stream did not open.
enum Unopened {
    NotOffered,
    SessionEnded,
    Failed,
}

impl Conversation {
    /// Passes on each message until the stream ends.
    pub(super) async fn pass_on(&self, events: &mut Events) {
        loop {
            match events.next().await {
                Ok(Some(event)) if event.is_message() => _ = self.sink.message(event.data).await,
                Ok(Some(_)) => {}
                Ok(None) => return,
                Err(TooLong) => {
                    let detail = "a message of the server's is over --max-message".to_owned();
                    return self.sink.gap(GapKind::MessageLimit, detail);
                }
            }
        }
    }

    /// In the older transport, the session ends with its stream.
    pub(super) async fn follow_only_stream(self: Arc<Self>, mut events: Events) -> Result<(), End> {
        self.pass_on(&mut events).await;
        Err(End::expired(&self.state().url))
    }

    /// Drops `opened` after the first try. A server need not offer this stream.
    pub(super) async fn follow_own_messages(
        self: Arc<Self>,
        opened: oneshot::Sender<()>,
    ) -> Result<(), End> {
        let (mut opened, mut resumption) = (Some(opened), Resumption::default());
        let (mut was_open, mut failures) = (false, 0);
        while failures < MAX_TRIES {
            let stream = self.open(&resumption).await;
            opened.take();
            match stream {
                Ok(mut events) => {
                    self.pass_on(&mut events).await;
                    (resumption, was_open, failures) = (events.resumption(), true, 0);
                }
                Err(Unopened::SessionEnded) if was_open => {
                    (self.sink.emit)(Output::Expired(None));
                    return Err(End::expired(&self.state().url));
                }
                Err(Unopened::NotOffered) => break,
                Err(_) => failures += 1,
            }
            sleep(delay(&resumption)).await;
        }
        Ok(())
    }

    /// The rest of a stream that has ended, if the server numbers its events.
    pub(super) async fn resume(&self, resumption: Resumption) -> Option<Events> {
        let is_possible = resumption.last_id.is_some() && !self.state().is_stateless;
        for _ in (0..MAX_TRIES).filter(|_| is_possible) {
            sleep(delay(&resumption)).await;
            match self.open(&resumption).await {
                Ok(events) => return Some(events),
                Err(Unopened::NotOffered | Unopened::SessionEnded) => break,
                Err(Unopened::Failed) => {}
            }
        }
        None
    }

    async fn open(&self, resumption: &Resumption) -> Result<Events, Unopened> {
        let (mut url, mut headers) = self.target();
        resumption.last_id.iter().for_each(|id| _ = headers.insert("last-event-id", id.clone()));
        let response = self.http.send(Method::GET, &mut url, headers, Bytes::new()).await;
        let response = response.map_err(|_| Unopened::Failed)?;
        if is_event_stream(&response) {
            Ok(Events::new(response.into_body(), self.sink.limit, resumption.clone()))
        } else if response.status() == StatusCode::METHOD_NOT_ALLOWED {
            Err(Unopened::NotOffered)
        } else if Refusal::read(response).await.ends_session(None) {
            Err(Unopened::SessionEnded)
        } else {
            Err(Unopened::Failed)
        }
    }
}

fn delay(resumption: &Resumption) -> Duration {
    let [least, most] = DELAY_BOUNDS;
    resumption.delay.unwrap_or(DELAY).clamp(least, most)
}
