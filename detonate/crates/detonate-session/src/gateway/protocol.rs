//! Tells which protocol a peer speaks from the first bytes that it sends. The port is no guide,
//! since a server may use any.

use super::http::MAX_HEAD_BYTES;
use super::tls::HANDSHAKE_RECORD;

/// Longer than any HTTP method in common use.
const MAX_METHOD_BYTES: usize = 16;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Protocol {
    Tls,
    Http1,
    Http2,
    Smtp,
    Other,
}

/// The protocol that starts with `bytes`, or `None` if it takes more to tell.
pub(super) fn recognise(bytes: &[u8]) -> Option<Protocol> {
    let method =
        bytes.iter().take_while(|byte| byte.is_ascii_alphabetic() || **byte == b'-').count();
    let (word, rest) = bytes.split_at(method);
    match rest {
        [HANDSHAKE_RECORD] if method == 0 => None,
        [HANDSHAKE_RECORD, 3, ..] if method == 0 => Some(Protocol::Tls),
        [b' ' | b'\r', ..]
            if [b"EHLO", b"HELO"].iter().any(|hello| word.eq_ignore_ascii_case(*hello)) =>
        {
            Some(Protocol::Smtp)
        }
        [] if method <= MAX_METHOD_BYTES && !word.iter().any(u8::is_ascii_lowercase) => None,
        [b' ', line @ ..] if (1..=MAX_METHOD_BYTES).contains(&method) => {
            let Some(end) = memchr::memchr(b'\n', line) else {
                // A long URL may come in pieces.
                let may_be_http =
                    line.iter().all(|byte| (b' '..=b'~').contains(byte) || *byte == b'\r')
                        && !word.iter().any(u8::is_ascii_lowercase);
                let too_long = line.len() > MAX_HEAD_BYTES;
                return if may_be_http {
                    too_long.then_some(Protocol::Http1)
                } else {
                    Some(Protocol::Other)
                };
            };
            Some(match line[..end].trim_ascii_end() {
                b"* HTTP/2.0" if word == b"PRI" => Protocol::Http2,
                line if line.ends_with(b" HTTP/1.1") || line.ends_with(b" HTTP/1.0") => {
                    Protocol::Http1
                }
                _ => Protocol::Other,
            })
        }
        _ => Some(Protocol::Other),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_protocol_is_known_by_its_first_bytes_however_they_are_cut() {
        for (start, protocol) in [
            (&b"\x16\x03\x01"[..], Protocol::Tls),
            (b"PROPFIND /a?b HTTP/1.1\r\n", Protocol::Http1),
            (b"GET / HTTP/1.0\n", Protocol::Http1),
            (b"PRI * HTTP/2.0\r\n", Protocol::Http2),
            (b"EHLO me\r\n", Protocol::Smtp),
            (b"SET key value\r\n", Protocol::Other),
            (b"\0\0\0\x08", Protocol::Other),
        ] {
            let first = (1..=start.len()).find_map(|length| recognise(&start[..length]));
            assert_eq!(first, Some(protocol), "{}", start.escape_ascii());
        }
        assert_eq!(recognise(b"ehlo me\r\n"), Some(Protocol::Smtp));
        assert_eq!(recognise(b"some words"), Some(Protocol::Other));
    }
}
