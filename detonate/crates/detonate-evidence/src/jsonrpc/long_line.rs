//! Reads the envelope of a line that is too long to hold in memory. The line streams by in pieces,
//! and only its top level is kept.

use super::envelope::Envelope;

/// More than this at the top level is no JSON-RPC message.
const MAX_KEPT_BYTES: usize = 4096;

/// Keeps a line's top-level members, with each nested value emptied. That is enough to tell which
/// request an overlong line answers, wherever its `id` stands.
#[derive(Debug, Default)]
pub struct LongLine {
    kept: Vec<u8>,
    depth: usize,
    deepest: usize,
    in_string: bool,
    escaped: bool,
}

/// How deeply the JSON in `line` nests.
pub fn depth_of(line: &[u8]) -> usize {
    let mut long_line = LongLine::default();
    long_line.push(line);
    long_line.deepest
}

impl LongLine {
    fn push(&mut self, piece: &[u8]) {
        for &byte in piece {
            let before = self.depth;
            match byte {
                _ if self.escaped => self.escaped = false,
                b'\\' if self.in_string => self.escaped = true,
                b'"' => self.in_string = !self.in_string,
                b'{' | b'[' if !self.in_string => self.depth += 1,
                b'}' | b']' if !self.in_string => self.depth = self.depth.saturating_sub(1),
                _ => {}
            }
            self.deepest = self.deepest.max(self.depth);
            if before.min(self.depth) <= 1 && self.kept.len() < MAX_KEPT_BYTES {
                self.kept.push(byte);
            }
        }
    }

    /// Takes the next piece. If a newline ends it, gives the line's message and starts afresh.
    pub fn read(&mut self, piece: &[u8]) -> Option<Vec<Envelope>> {
        self.push(piece);
        piece.ends_with(b"\n").then(|| Envelope::parse(&std::mem::take(self).kept))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_id_inside_the_result_is_not_the_messages() {
        let mut long_line = LongLine::default();
        long_line.push(br#"{"result":{"id":9,"text":"}\"#);
        long_line.push(br#"" \\"},"id":3}"#);
        assert_eq!(long_line.kept, br#"{"result":{},"id":3}"#);
    }
}
