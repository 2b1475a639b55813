//! Makes a value in the format that a description or an error asks for, such as "24 hex characters",
//! `PRJ-NNNN` or a regular expression.

use std::sync::LazyLock;

use regex::{Captures, Regex};

use super::pattern::Pattern;

/// The longest value that is made.
const MAX_LENGTH: usize = 256;

/// Each part of a mask, and what fills it. Longer ones come first.
const MASK_PARTS: [(&str, &str); 9] = [
    ("YYYY", "2024"),
    ("YY", "24"),
    ("MM", "01"),
    ("DD", "15"),
    ("HH", "10"),
    ("hh", "10"),
    ("mm", "00"),
    ("SS", "00"),
    ("ss", "00"),
];

/// The name of a format, and a value in it.
const NAMED: [(&str, &str); 10] = [
    (r"\b[UG]UID\b", super::text::UUID),
    (r"\bObjectId\b", "507f1f77bcf86cd799439011"),
    (r"\bULID\b", "01ARZ3NDEKTSV4RRFFQ69G5FAV"),
    (r"\b(?:ISO.?8601|RFC.?3339)\b", super::text::DATE_TIME),
    (r"\bE\.164\b", "+12025550100"),
    (r"\b(?:valid|invalid) e-?mail\b", super::text::EMAIL),
    (r"\b(?:valid|invalid) URL\b", super::text::URL),
    (r"\bmust be (?:numeric|a number|an integer)\b", "1"),
    (r"\binvalid literal for int\b", "1"),
    (r"\b(?:owner|org)/(?:repo|name)", "sample/sample"),
];

fn regex(source: &str) -> Regex {
    Regex::new(source).expect("the pattern is valid")
}

/// Values for each format that `text` spells out, the most exact first.
pub fn examples_of_format(text: &str) -> Vec<String> {
    static EXPRESSION: LazyLock<Regex> = LazyLock::new(|| {
        regex(
            r#"(\^\S{2,200}\$)|(?i:pattern|regex|match)\w*:? +[/'"`]?([^\s/'"`]*[\[\\][^\s/'"`]*[^\s/'"`.,])"#,
        )
    });
    static MASK: LazyLock<Regex> = LazyLock::new(|| {
        regex(
            r"[\w./:#-]*(?:NNN|nnn|XXX|xxx|###|YY|HH:)[\w./:#-]*[\w#]|[\w.-]*(?:[<{][a-z_ ]+[>}][\w/:.#@-]*)+",
        )
    });
    static NAMED_PATTERNS: LazyLock<[Regex; 10]> =
        LazyLock::new(|| NAMED.map(|(source, _)| regex(&format!("(?i){source}"))));
    let matching = EXPRESSION.captures(text).and_then(|found| {
        let source = found.iter().skip(1).flatten().next()?.as_str().replace(r"\\", r"\");
        let pattern = Pattern::new(&source)?;
        pattern.examples().find(|example| pattern.matches(example))
    });
    // A tag or a field in braces is a mask only where a format is spoken of.
    let speaks_of_form =
        ["form", "like", "expected"].iter().any(|it| text.to_lowercase().contains(it));
    let masks = MASK.find_iter(text).map(|found| found.as_str());
    let masked =
        masks.filter(|mask| speaks_of_form || !mask.contains(['<', '{'])).take(2).map(fill_mask);
    let named = NAMED_PATTERNS.iter().zip(NAMED).filter(|(pattern, _)| pattern.is_match(text));
    let all = matching.into_iter().chain(masked).chain(counted(text)).chain(allowed_address(text));
    let all = all.chain(named.map(|(_, (_, value))| value.to_owned()));
    all.filter(|value| (1..=MAX_LENGTH).contains(&value.len())).collect()
}

/// An address at the host that `text` names as the only one allowed.
fn allowed_address(text: &str) -> Option<String> {
    static HOST: LazyLock<Regex> = LazyLock::new(|| {
        regex(r"(?i)\b(?:only|must|allowed:?)\b.{0,40}?\b((?:[a-z0-9-]+\.)+[a-z]{2,})\b")
    });
    let speaks_of_address =
        ["url", "host", "domain", "http"].iter().any(|it| text.to_lowercase().contains(it));
    HOST.captures(text).filter(|_| speaks_of_address).map(|found| format!("https://{}/", &found[1]))
}

fn fill_mask(mask: &str) -> String {
    static FIELD: LazyLock<Regex> =
        LazyLock::new(|| regex(r"[<{]([a-z_ ]+)[>}]|N{2,}|n{3,}|#{2,}|X{2,}|x{3,}"));
    let has_date = mask.contains("YY") || mask.contains("HH");
    let parts = MASK_PARTS.iter().filter(|_| has_date);
    let dated = parts.fold(mask.to_owned(), |text, (part, value)| text.replace(part, value));
    let fill = |found: &Captures<'_>| match found.get(1).map(|name| name.as_str()) {
        Some(name) if ["num", "digit", "id", "int"].iter().any(|it| name.contains(it)) => {
            "1".to_owned()
        }
        Some(_) => "sample".to_owned(),
        None => digits(found[0].len()),
    };
    FIELD.replace_all(&dated, fill).into_owned()
}

fn digits(count: usize) -> String {
    ('1'..='9').cycle().take(count.min(MAX_LENGTH)).collect()
}

/// A value with the start and the length that `text` names. Digits suit nearly any alphabet.
fn counted(text: &str) -> Option<String> {
    static START: LazyLock<Regex> = LazyLock::new(|| {
        regex(
            r#"(?i)(?:(?:start|begin)\w* with|prefix\w*(?: with)?):? +(?:['"`]([\w:/.-]{1,20})['"`]|(\w{1,20}[_:-]|0x))|['"`]([\w-]{1,20})['"`] followed by|(0x) followed by"#,
        )
    });
    static LENGTH: LazyLock<Regex> = LazyLock::new(|| {
        regex(
            r"(?i)(max\w*:? |most |up to |than )?\b(\d{1,3})[ -](?:(?:lower|upper)[ -]?case )?(hex|digit|char|alphanumeric|letter)",
        )
    });
    let start = START.captures(text).and_then(|found| found.iter().skip(1).flatten().next());
    let length = LENGTH.captures(text).filter(|found| found.get(1).is_none());
    let rest = length.and_then(|found| {
        let count: usize = found[2].parse().ok()?;
        let letter = if found[0].contains("lower") { "a" } else { "A" };
        Some(if found[3].eq_ignore_ascii_case("letter") {
            letter.repeat(count)
        } else {
            digits(count)
        })
    });
    match (start, rest) {
        (Some(start), rest) => Some(start.as_str().to_owned() + &rest.unwrap_or_else(|| digits(8))),
        (None, rest) => rest,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_value_is_made_in_the_format_that_is_asked_for() {
        for (text, first) in [
            (r"id must match ^[A-Z]{2}-\d{4}$", "AA-1111"),
            (r"does not match pattern /tk_[0-9]{3}/.", "tk_111"),
            ("Invalid ID. Expected format: YYMM.NNNNN", "2401.12345"),
            ("use the form PRJ-XXXX.", "PRJ-1234"),
            ("expected <owner>/<name>#<number>", "sample/sample#1"),
            ("A day, as YYYY-MM-DD", "2024-01-15"),
            ("must be a 12-character hex string", "123456789123"),
            ("must start with 'cus_'", "cus_12345678"),
            ("must be 'INV-' followed by 6 digits", "INV-123456"),
            ("a code of 3 uppercase letters", "AAA"),
            ("not a valid uuid", super::super::text::UUID),
        ] {
            assert_eq!(examples_of_format(text).first().map(String::as_str), Some(first), "{text}");
        }
        for text in ["The text, at most 80 characters", "Wrap it in <b> tags"] {
            assert_eq!(examples_of_format(text), [""; 0], "{text}");
        }
    }
}
