//! Finds the messages in a stream of frames.
//!
//! A line that comes in pieces is never held whole. Only its *outline* is kept: the top-level
//! members, which are enough to route it.

use detonate_evidence::jsonrpc::{self, LongLine};

use super::envelope::Envelope;
use super::frame::Frame;

/// The state of the line that is passing, if it comes in pieces.
#[derive(Debug, Default)]
pub struct Outline(LongLine);

impl Outline {
    /// How deeply `line` nests.
    pub fn depth_of(line: &[u8]) -> usize {
        jsonrpc::depth_of(line)
    }

    /// The messages that `frame` completes, whether it is a whole line or the last piece of one.
    pub fn read(&mut self, frame: &Frame) -> Vec<Envelope> {
        if frame.partial {
            self.0.read(&frame.bytes).unwrap_or_default()
        } else {
            Envelope::parse(frame.content())
        }
    }
}
