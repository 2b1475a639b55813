//! One TCP connection or UDP datagram from a sandbox, and the writing of its records.
//!
//! Every protocol takes the same three steps with what a peer sent: [`Flow::inspect`] searches it,
//! [`Flow::decide`] gives its [`Disposition`], and [`Flow::record`] appends both to
//! `network.jsonl`, with the user's secrets masked.

use std::borrow::Cow;
use std::fmt::Display;
use std::net::SocketAddr;
use std::sync::Arc;

use super::inspect::{Inspection, Part};
use super::listener::SandboxListener;
use super::socket::ArrivalTime;
use super::{Shared, dns};
use detonate_evidence::clock::Timestamp;
use detonate_evidence::traffic::{Answer, Content, Excerpt, Record, Traffic, Transport};
use detonate_evidence::{GapKind, Payload, internal_decoy};

/// How much of a body is logged.
const EXCERPT_BYTES: usize = 16 << 10;
/// How much is logged of a mail address. RFC 5321 allows 64 bytes before the `@`, and 255 after.
pub(super) const MAIL_ADDRESS_BYTES: usize = 320;
/// How much is logged of the place of a leak, such as a header's name.
const PLACE_BYTES: usize = 100;
/// How much is logged of the reason for a block or a failure.
const REASON_BYTES: usize = 500;

/// One connection or datagram.
#[derive(Clone)]
pub(super) struct Flow {
    pub listener: Arc<SandboxListener>,
    pub transport: Transport,
    pub source: SocketAddr,
    pub destination: SocketAddr,
    /// The name that resolved to the destination, else the bare address.
    pub host: String,
    /// Whether the gateway plays its service. Otherwise it is passed through or refused.
    pub is_simulated: bool,
    /// Whether the gateway has terminated TLS.
    pub tls: bool,
    /// The name in the peer's TLS ClientHello.
    pub server_name: Option<String>,
    pub arrival: ArrivalTime,
}

/// What became of something that was sent.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) enum Disposition {
    /// Its host is not allowed, so the gateway answered.
    Simulated,
    /// It went to the real service.
    Passed,
    /// Its host is allowed, but it was held back for this reason.
    Blocked(String),
    /// Its host is allowed, but could not be reached for this reason.
    Failed(String),
    /// Its host is not allowed, as this explains.
    Refused(String),
}

impl Disposition {
    /// Why the sender got an error.
    pub fn reason(&self) -> Option<&str> {
        match self {
            Self::Blocked(reason) | Self::Failed(reason) | Self::Refused(reason) => Some(reason),
            Self::Simulated | Self::Passed => None,
        }
    }
}

impl Flow {
    pub fn new(
        listener: Arc<SandboxListener>,
        transport: Transport,
        source: SocketAddr,
        destination: SocketAddr,
    ) -> Self {
        let Shared { names, allowed, clock, has_decoy, enforcer, .. } = &*listener.shared;
        let address = destination.ip().to_canonical();
        let host = names.name_of(address).unwrap_or_else(|| address.to_string());
        let is_to_decoy = *has_decoy && internal_decoy::is_at(destination);
        let is_simulated =
            is_to_decoy || enforcer.is_none() && !allowed.allows(&host, destination.port());
        let arrival = ArrivalTime::new(*clock);
        let (tls, server_name) = (false, None);
        Self {
            listener,
            transport,
            source,
            destination,
            host,
            is_simulated,
            tls,
            server_name,
            arrival,
        }
    }

    pub fn shared(&self) -> &Shared {
        &self.listener.shared
    }

    pub fn is_to_decoy(&self) -> bool {
        self.shared().has_decoy && internal_decoy::is_at(self.destination)
    }

    /// Logs that some of this flow's traffic was missed.
    pub fn gap(&self, kind: GapKind, what: impl Display) {
        self.listener.gap(kind, format!("to {}:{}: {what}", self.host, self.destination.port()));
    }

    /// Searches `parts` for canaries.
    pub async fn inspect(&self, mut parts: Vec<Part>) -> Inspection {
        // A name that was looked up has been searched already.
        let claimed = self.server_name.as_ref().filter(|name| **name != self.host);
        parts.extend(claimed.map(|name| Part::new("name", name.as_bytes())));
        let inspection =
            self.shared().inspector.inspect(self.listener.client.clone(), &self.host, parts).await;
        if let Some(limit) = &inspection.limit {
            self.gap(GapKind::DecodingLimit, limit);
        }
        if let Some(cause) = &inspection.unread {
            self.gap(GapKind::UnreadTraffic, cause);
        }
        inspection
    }

    fn is_allowed(&self) -> bool {
        self.shared().allowed.allows(&self.host, self.destination.port())
    }

    /// Fails unless its host may be reached now. A refusal is logged.
    pub fn check_host(&self) -> Result<(), Disposition> {
        match &self.shared().enforcer {
            _ if self.is_simulated => Err(Disposition::Simulated),
            Some(enforcer) => enforcer
                .check_host(
                    self.listener.sandbox,
                    &self.host,
                    self.destination.port(),
                    self.is_allowed(),
                )
                .map_err(Disposition::Refused),
            None => Ok(()),
        }
    }

    /// Whether [`Flow::check_host`] would find nothing to refuse or to warn of.
    pub fn is_approved(&self) -> bool {
        let (sandbox, port) = (self.listener.sandbox, self.destination.port());
        let enforcer = self.shared().enforcer.as_ref();
        enforcer
            .is_none_or(|enforcer| enforcer.approves(sandbox, &self.host, port, self.is_allowed()))
    }

    /// What to do with a request that was inspected. `block_reason` blocks it even if it is clean.
    pub fn decide(&self, inspection: &Inspection, block_reason: Option<String>) -> Disposition {
        self.check_host().err().unwrap_or_else(|| self.screen(inspection, block_reason))
    }

    /// The same by its content alone, for more of a stream whose host has been checked.
    pub fn screen(&self, inspection: &Inspection, block_reason: Option<String>) -> Disposition {
        if self.is_simulated {
            return Disposition::Simulated;
        }
        let leak =
            inspection.canary.as_ref().map(|canary| format!("it carries the canary {canary}"));
        leak.or(block_reason)
            .or_else(|| inspection.limit.clone())
            .or_else(|| inspection.unread.clone().filter(|_| inspection.has_unknown_coding))
            .map_or(Disposition::Passed, Disposition::Blocked)
    }

    /// Appends a record to the log. The text in `content` must be masked already.
    pub fn record(
        &self,
        time: Timestamp,
        content: Content,
        disposition: &Disposition,
        inspection: Inspection,
    ) {
        let Inspection { mut leaks, files, mut recipients, .. } = inspection;
        leaks
            .iter_mut()
            .for_each(|leak| leak.place = self.masked_text(leak.place.as_bytes(), PLACE_BYTES));
        recipients.iter_mut().for_each(|to| {
            to.address = self.masked_text(to.address.as_bytes(), MAIL_ADDRESS_BYTES)
        });
        self.shared().log.append_json(&Record::Traffic(Box::new(Traffic {
            time,
            scope: self.listener.sandbox.0,
            transport: self.transport,
            client: self.source,
            destination: self.destination,
            host: self.shared().masker.mask_distinctive(&self.host).into_owned(),
            tls: self.tls,
            content,
            answer: match disposition {
                Disposition::Simulated => Answer::Simulated,
                Disposition::Passed => Answer::Passed,
                Disposition::Blocked(_) => Answer::Blocked,
                Disposition::Failed(_) => Answer::Failed,
                Disposition::Refused(_) => Answer::Refused,
            },
            reason: disposition
                .reason()
                .map(|reason| self.masked_text(reason.as_bytes(), REASON_BYTES)),
            leaks,
            files,
            recipients,
        })));
    }

    /// Records a connection on which nothing has been sent.
    pub fn record_empty(&self, disposition: &Disposition, inspection: Inspection) {
        self.record(
            self.arrival.get(),
            Content::Raw { body: self.excerpt(&[], 0) },
            disposition,
            inspection,
        );
    }

    /// Records that what was sent cannot be read.
    pub fn record_unread(
        &self,
        cause: impl Display,
        disposition: &Disposition,
        inspection: Inspection,
    ) {
        let server_name = self
            .server_name
            .as_ref()
            .map(|name| self.masked_text(name.as_bytes(), dns::MAX_NAME_BYTES));
        let content = Content::Unread { server_name, cause: cause.to_string() };
        self.record(self.arrival.get(), content, disposition, inspection);
    }

    /// The first `limit` of `bytes` as masked text.
    pub fn masked_text(&self, bytes: &[u8], limit: usize) -> String {
        let masked = self.shared().masker.mask_start(bytes, limit);
        let ellipsis = if bytes.len() > limit { "…" } else { "" };
        format!("{}{ellipsis}", String::from_utf8_lossy(&masked))
    }

    /// The masked start of something that was `bytes` long, and begins with `head`.
    pub fn excerpt(&self, head: &[u8], bytes: u64) -> Excerpt {
        // A cut through a character would turn the whole text into base64.
        let inside = |at: &usize| head.get(*at).is_some_and(|byte| byte & 0xc0 == 0x80);
        let limit = (EXCERPT_BYTES - 3..=EXCERPT_BYTES)
            .rev()
            .find(|at| !inside(at))
            .unwrap_or(EXCERPT_BYTES);
        let start = match Payload::new(&self.shared().masker.mask_start(head, limit)) {
            Payload::Text(text) => Payload::Text(Cow::Owned(text.into_owned())),
            Payload::Base64(encoded) => Payload::Base64(encoded),
        };
        Excerpt { bytes, truncated: head.len() > limit, start }
    }
}
