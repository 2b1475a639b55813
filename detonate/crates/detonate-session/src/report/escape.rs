//! Escapes JSON as it is written, so that it is harmless inside a page's `<script>`, on a terminal
//! and in a CI log. It still parses to the same value.

use std::io::{self, Write};

use detonate_evidence::text::inert_json;

/// Applies [`inert_json`] to `serde_json`'s output as it comes, and escapes `<` too.
pub struct EscapingWriter<W>(pub W);

impl<W: Write> Write for EscapingWriter<W> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        if !bytes.iter().fold(false, |is_any, byte| is_any | matches!(byte, b'<' | b'#' | 0x7f..)) {
            self.0.write_all(bytes)?;
            return Ok(bytes.len());
        }
        // serde_json splits a string only where it writes an escape of its own.
        let text = std::str::from_utf8(bytes).map_err(io::Error::other)?;
        self.0.write_all(inert_json(text).replace('<', "\\u003c").as_bytes())?;
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        self.0.flush()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn escaped_json_parses_to_the_same_text() {
        let text = "é</script>\n##[error]\u{9b}\u{e0041}";
        let mut json = Vec::new();
        serde_json::to_writer(EscapingWriter(&mut json), text).unwrap();
        assert_eq!(serde_json::from_slice::<String>(&json).unwrap(), text);
        let expected = r#""é\u003c/script>\n##\u005berror]\u009b\udb40\udc41""#;
        assert_eq!(String::from_utf8(json).unwrap(), expected);
    }
}
