//! Takes the user's distinctive secrets out of a line of a trace, before any rule can quote it.

use std::borrow::Cow;

use detonate_evidence::secrets::Masker;

/// How a string ends that the tracer has cut.
const CUT: &str = "\"...";

/// `line` without the secrets. Half of one has no fingerprint, so a string that was cut also loses
/// its last word.
pub(super) fn without_secrets<'a>(line: &'a str, masker: &Masker) -> Cow<'a, str> {
    let masked = masker.mask_distinctive(line);
    if masker.is_empty() || !masked.contains(CUT) {
        return masked;
    }
    let mut pieces: Vec<&str> = masked.split(CUT).collect();
    let whole = pieces.len() - 1;
    for piece in &mut pieces[..whole] {
        let is_part = |byte: &u8| byte.is_ascii_graphic() && !b"\"\\".contains(byte);
        let word = piece.bytes().rev().take(masker.longest()).take_while(is_part).count();
        let start = piece.len() - word;
        // An escape such as `\n` or `\303` stays whole.
        let escape = piece.as_bytes()[..start].iter().rev().take(3).position(|byte| *byte == b'\\');
        let kept = escape.map_or(0, |read| (3 - read).min(word));
        *piece = &piece[..start + kept];
    }
    Cow::Owned(pieces.join(CUT))
}

#[cfg(test)]
mod tests {
    use detonate_evidence::SecretPrint;

    use super::*;

    #[test]
    fn a_string_that_was_cut_keeps_no_part_of_a_secret() {
        let masker = Masker::new(&SecretPrint::all("KEY", "Zq7xKv2Lm9Zr4Tn8Vb1Wc5Hy3Jd6"));
        for (line, expected) in [
            (r#"sendto(3, "GET /Zq7xKv2Lm9Z"..., 90)"#, r#"sendto(3, "GET "..., 90)"#),
            (r#"write(2, "a\303Zq7xKv2Lm9Z"..., 90)"#, r#"write(2, "a\303"..., 90)"#),
            (r#"write(2, "whole", 5)"#, r#"write(2, "whole", 5)"#),
        ] {
            assert_eq!(without_secrets(line, &masker), expected);
        }
    }
}
