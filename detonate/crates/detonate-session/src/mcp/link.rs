//! The pair of channels between an MCP client and the router, which stands for the server.
//!
//! [`Upstream`] messages go towards the server, and a [`Delivery`] comes back.

use tokio::sync::mpsc::{UnboundedReceiver, UnboundedSender};
use tokio::sync::oneshot;

use super::envelope::Id;
use super::frame::Frame;
use detonate_evidence::Gap;
use detonate_evidence::error::Error;

/// From the client's side.
#[derive(Debug)]
pub enum Upstream {
    /// Bytes for the server.
    Frame(Frame),
    /// The next message goes to a new server, which has seen no handshake.
    Restart,
    /// The client gave up on something.
    Gap(Gap),
    /// Asks how far the client's messages have come.
    Progress(oneshot::Sender<Progress>),
    /// The client has nothing more to send.
    End,
}

/// How far the client's messages have come.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Progress {
    /// One waits for a sandbox to be built, which is not the server's time.
    Building,
    /// One waits for the server to read it.
    Unread,
    /// The server has read them all.
    Read,
}

/// To the client's side.
#[derive(Debug)]
pub struct Delivery {
    /// Bytes for the client.
    pub frame: Frame,
    /// For each result of a call in the frame: the ID that it bears, and the ID of the call. They
    /// differ when a task's result is fetched.
    pub results: Vec<(Id, Id)>,
    /// Why the server cannot answer, if the frame is an error made in its place.
    pub fault: Option<Error>,
    /// Whether the frame ends a line that is not JSON-RPC, or that answers no open request.
    pub is_stray: bool,
}

impl From<Frame> for Delivery {
    fn from(frame: Frame) -> Self {
        Self { frame, results: Vec::new(), fault: None, is_stray: false }
    }
}

/// The client's end. Memory is bounded by the frames' own credit, not by the channels.
#[derive(Debug)]
pub struct Link {
    /// Towards the server.
    pub up: UnboundedSender<Upstream>,
    /// From the server. It closes when no server is left to talk to.
    pub down: UnboundedReceiver<Delivery>,
}
