//! MCP's HTTP transports: Streamable HTTP, with a session or stateless, and the older SSE.
//!
//! They take and give the same frames as stdio, one message on each line, so nothing above this module
//! knows the transport. An [`Endpoint`] is a URL at which a server has been found, in a sandbox or on the
//! network. A *conversation* carries the messages of one client to it and back.

mod connector;
mod conversation;
mod endpoint;
mod events;
mod http;
mod metadata;
mod origin;
mod refusal;
mod settings;
mod sink;

pub(crate) use self::conversation::{End, converse};
pub(crate) use self::endpoint::{Endpoint, PROBE_ID};
pub(crate) use self::http::Http;
pub use self::settings::{Header, Settings, Template};
pub(crate) use self::sink::{Memory, Output, Sink};
