//! Accepts a WebSocket handshake, and takes the payload out of a peer's frames.
//!
//! RFC 6455 has each frame XORed with a random mask, which would hide a canary from the search.

use data_encoding::BASE64;
use hyper::header::{
    CONNECTION, HeaderValue, SEC_WEBSOCKET_ACCEPT, SEC_WEBSOCKET_KEY, SEC_WEBSOCKET_PROTOCOL,
    UPGRADE,
};
use hyper::http::request::Parts;
use hyper::{Response, StatusCode};
use sha1::{Digest, Sha1};

/// What RFC 6455 appends to the peer's key.
const KEY_SUFFIX: &str = "258EAFA5-E914-47DA-95CA-C5AB0DC85B11";

pub(super) fn is_requested(head: &Parts) -> bool {
    head.headers.get(UPGRADE).is_some_and(|to| to.as_bytes().eq_ignore_ascii_case(b"websocket"))
}

/// Agrees to a WebSocket with the first protocol offered, and with no extension.
pub(super) fn accept(head: &Parts) -> Response<()> {
    let value = |name| head.headers.get(name).map(HeaderValue::as_bytes);
    let key = value(SEC_WEBSOCKET_KEY).unwrap_or_default();
    let proof = BASE64.encode(&Sha1::new().chain_update(key).chain_update(KEY_SUFFIX).finalize());
    let mut response = Response::builder()
        .status(StatusCode::SWITCHING_PROTOCOLS)
        .header(UPGRADE, "websocket")
        .header(CONNECTION, "Upgrade")
        .header(SEC_WEBSOCKET_ACCEPT, proof);
    if let Some(first) =
        value(SEC_WEBSOCKET_PROTOCOL).and_then(|all| all.split(|&c| c == b',').next())
    {
        response = response.header(SEC_WEBSOCKET_PROTOCOL, first);
    }
    response.body(()).unwrap_or_default()
}

/// Takes the payload out of a stream of frames.
#[derive(Default)]
pub(in crate::gateway) struct Unmasker {
    header: Vec<u8>,
    /// Turned so that its first byte is for the next byte of payload.
    mask: [u8; 4],
    /// How much of the current frame's payload is still to come.
    left: u64,
}

impl Unmasker {
    /// The payload in the next `bytes` of the stream.
    pub fn payload(&mut self, bytes: &[u8]) -> Vec<u8> {
        let mut payload = Vec::with_capacity(bytes.len());
        for &byte in bytes {
            if self.left > 0 {
                payload.push(byte ^ self.mask[0]);
                self.mask.rotate_left(1);
                self.left -= 1;
            } else {
                self.header.push(byte);
                if let Some(frame) = parse_header(&self.header) {
                    (self.left, self.mask) = frame;
                    self.header.clear();
                }
            }
        }
        payload
    }
}

/// The length and mask in a frame's header, once that is whole.
fn parse_header(header: &[u8]) -> Option<(u64, [u8; 4])> {
    let [_, second, rest @ ..] = header else { return None };
    let (length, rest) = match second & 0x7f {
        126 => rest.split_first_chunk().map(|(n, rest)| (u16::from_be_bytes(*n).into(), rest))?,
        127 => rest.split_first_chunk().map(|(n, rest)| (u64::from_be_bytes(*n), rest))?,
        short => (short.into(), rest),
    };
    Some((length, if second & 0x80 == 0 { [0; 4] } else { *rest.first_chunk()? }))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn frames_are_unmasked_however_they_are_cut() {
        let mut stream =
            b"\x81\x85\x37\xfa\x21\x3d\x7f\x9f\x4d\x51\x58\x89\x00\x82\x7e\x01\x00".to_vec();
        stream.extend([b'!'; 256]);
        for size in [1, 3, 500] {
            let mut unmasker = Unmasker::default();
            let payload: Vec<_> =
                stream.chunks(size).flat_map(|piece| unmasker.payload(piece)).collect();
            assert_eq!(payload, [&b"Hello"[..], &[b'!'; 256]].concat());
        }
    }
}
