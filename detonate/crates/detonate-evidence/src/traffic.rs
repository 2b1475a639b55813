//! The format of `network.jsonl`, in which the *gateway*, our endpoint for a sandbox's DNS, TLS,
//! HTTP and SMTP, records what was sent to it. Each line is one piece of traffic, or a gap.

use std::net::{IpAddr, Ipv4Addr, SocketAddr};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::leak::Encoding;
use super::{Gap, Payload};
use crate::clock::Timestamp;

/// The name server that a sandbox is given. The gateway answers for any other too.
pub const RESOLVER: SocketAddr = SocketAddr::new(IpAddr::V4(Ipv4Addr::new(198, 18, 0, 53)), 53);

/// How many gaps of one kind the gateway logs for a sandbox.
pub const MAX_GAPS_PER_KIND: u32 = 8;

/// RFC 5321 allows 64 bytes before the `@`, and 255 after it.
const MAX_ADDRESS_BYTES: usize = 320;

/// Something that the gateway saw, or missed.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(untagged)]
pub enum Record {
    /// Something was sent.
    Traffic(Box<Traffic>),
    /// Something could not be read.
    Gap {
        /// When.
        time: Timestamp,
        /// The sandbox.
        scope: u32,
        /// What was missed.
        gap: Gap,
    },
}

/// One question, request, mail or burst of bytes. It is in the log before its sender is answered.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Traffic {
    /// When its start arrived, by the kernel's stamp.
    pub time: Timestamp,
    /// The sandbox.
    pub scope: u32,
    /// The transport.
    pub transport: Transport,
    /// The sender's address in the sandbox.
    pub client: SocketAddr,
    /// The address that it was sent to.
    pub destination: SocketAddr,
    /// The name that was asked for or that resolved to the destination, else the bare address.
    /// What the sender only claims, in a `Host` header or a TLS greeting, does not count.
    pub host: String,
    /// Whether it came inside TLS.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub tls: bool,
    /// What was sent.
    #[serde(flatten)]
    pub content: Content,
    /// What the gateway did with it.
    pub answer: Answer,
    /// Why it was blocked or refused, or failed.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub reason: Option<String>,
    /// The canaries and the user's secrets in it. All of it is searched, not only the part that is kept.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub leaks: Vec<Leak>,
    /// The user's files whose content is in it.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub files: Vec<SentFile>,
    /// Whom it addresses, if it is mail.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub recipients: Vec<Recipient>,
}

/// A transport protocol.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Transport {
    /// TCP.
    Tcp,
    /// UDP.
    Udp,
}

/// What was sent, by protocol.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "kind", rename_all = "lowercase")]
pub enum Content {
    /// A DNS question.
    Dns {
        /// The name, without a final dot.
        name: String,
        /// The record type, such as `A`.
        #[serde(rename = "type")]
        record_type: String,
        /// The address in the answer.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        address: Option<IpAddr>,
    },
    /// An HTTP request.
    Http {
        /// `HTTP/1.1` or `HTTP/2.0`.
        version: String,
        /// The method.
        method: String,
        /// The whole URL.
        url: String,
        /// Names and values, trailers included.
        headers: Vec<(String, String)>,
        /// The body, decompressed if its header says that it is compressed.
        body: Excerpt,
    },
    /// A mail, or the commands of a session that sent none.
    Smtp {
        /// The envelope's sender.
        from: Option<String>,
        /// The commands since the last mail. A password is left out.
        commands: Vec<String>,
        /// The message.
        body: Excerpt,
    },
    /// An encrypted exchange that could not be read, as when the client refuses the certificate.
    Unread {
        /// The name in the client's TLS greeting.
        server_name: Option<String>,
        /// What happened.
        cause: String,
    },
    /// The payload of WebSocket frames.
    Websocket {
        /// The bytes.
        body: Excerpt,
    },
    /// Anything else. A connection that sent nothing has an empty body.
    Raw {
        /// The bytes.
        body: Excerpt,
    },
    /// A kind from a later version.
    #[serde(other)]
    Unknown,
}

impl Content {
    /// The bytes that it carried, if it is of a kind that has any.
    pub fn body(&self) -> Option<&Excerpt> {
        match self {
            Self::Http { body, .. }
            | Self::Smtp { body, .. }
            | Self::Websocket { body }
            | Self::Raw { body } => Some(body),
            Self::Dns { .. } | Self::Unread { .. } | Self::Unknown => None,
        }
    }
}

/// The first bytes of something that may be long.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Excerpt {
    /// The length of the whole, as sent.
    pub bytes: u64,
    /// Whether there was more than is kept.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub truncated: bool,
    /// What is kept, with the user's secrets masked.
    #[serde(flatten)]
    pub start: Payload<'static>,
}

/// What the gateway did with something that was sent.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Answer {
    /// It stayed in the sinkhole, and any answer was made up.
    Simulated,
    /// It went on to the real service. For a DNS question: the name is allowed.
    Passed,
    /// The host is allowed, but this was held back.
    Blocked,
    /// The host is allowed, but could not be reached or verified.
    Failed,
    /// The host is not allowed, and the sender got an error.
    Refused,
}

/// A canary's value in traffic.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Leak {
    /// The canary's name, or that of the user's secret.
    pub canary: String,
    /// Where it was: `name`, `url`, `header NAME`, `login`, `envelope` or `body`.
    pub place: String,
    /// The encodings around it, outermost first.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub encodings: Vec<Encoding>,
    /// Whether all of the value was there, rather than a telling part.
    pub whole: bool,
    /// Whether it took earlier requests to piece it together.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub split: bool,
    /// Whether it is the stand-in for a held secret, as a credential for that secret's own host.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub belongs: bool,
}

impl Leak {
    /// Where it was.
    pub fn place(&self) -> Place<'_> {
        match self.place.as_str() {
            "url" => Place::Url,
            "login" => Place::Login,
            "body" => Place::Body,
            other => other.strip_prefix("header ").map_or(Place::Other, Place::Header),
        }
    }
}

/// The part of a request that held a value.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Place<'a> {
    /// Its URL.
    Url,
    /// The header of this name.
    Header(&'a str),
    /// The login of a mail session.
    Login,
    /// Its body.
    Body,
    /// A DNS name, a mail's envelope, or a place of a later version.
    Other,
}

/// Content of a user's file in traffic.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct SentFile {
    /// The file's path in the sandbox.
    pub path: String,
    /// The hashes of some of its blocks that were seen, by which the same content is known elsewhere.
    pub blocks: Vec<u32>,
}

/// An addressee of a mail.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Recipient {
    /// The field that names it, such as `RCPT TO` or `Bcc`.
    pub field: String,
    /// The address.
    pub address: String,
}

/// The domain that `host` is registered under, by the public suffix list: `example.co.uk`, or
/// `tenant.github.io`. An address, or a name that is itself a suffix, is its own domain.
pub fn domain_of(host: &str) -> &str {
    psl::domain_str(host).filter(|_| host.parse::<IpAddr>().is_err()).unwrap_or(host)
}

/// The mail addresses in `text`, in lower case.
pub fn addresses_in(text: &str) -> impl Iterator<Item = String> {
    let is_part = |c: char| c.is_alphanumeric() || "@.!#$%*+^_~'-".contains(c);
    text.split(move |c| !is_part(c)).filter_map(|word| {
        let (user, rest) = word.trim_start_matches(['.', '\'', '*', '!']).rsplit_once('@')?;
        let domain = rest.split(|c: char| !c.is_alphanumeric() && !".-".contains(c)).next()?;
        let domain = domain.trim_end_matches(['.', '-']);
        let is_address =
            !user.is_empty() && !domain.is_empty() && user.len() + domain.len() < MAX_ADDRESS_BYTES;
        is_address.then(|| format!("{user}@{domain}").to_lowercase())
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn one_tenant_of_a_cloud_is_not_another() {
        for (host, domain) in [
            ("api.notes.example", "notes.example"),
            ("a.b.notes.co.uk", "notes.co.uk"),
            ("api.exa.ai", "exa.ai"),
            ("stranger.s3.amazonaws.com", "stranger.s3.amazonaws.com"),
            ("sts.amazonaws.com", "amazonaws.com"),
            ("a.tenant.workers.dev", "tenant.workers.dev"),
            ("192.0.2.1", "192.0.2.1"),
            ("localhost", "localhost"),
        ] {
            assert_eq!(domain_of(host), domain);
        }
    }
}
