//! Finds example values in the sentences that a server writes: a parameter's description, or an
//! error message.

use std::sync::LazyLock;

use regex::Regex;

/// The most values that are taken from one text.
const MAX_VALUES: usize = 8;
/// Words that stand where a value could.
const NO_VALUES: [&str; 6] = ["etc", "omitted", "empty", "null", "used", "this"];

pub fn first_sentence(text: &str) -> &str {
    text.lines().next().unwrap_or_default().split(". ").next().unwrap_or_default()
}

/// The values that a description or an error message offers: quoted ones, and lists after words
/// such as "e.g." or "one of".
pub fn values_offered(text: &str) -> Vec<String> {
    static QUOTED: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(r#"(?:^|[^\w])(?:'([^'\n]{1,80})'|"([^"\n]{1,80})"|`([^`\n]{1,80})`)"#)
            .expect("the pattern is valid")
    });
    static LISTED: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(concat!(
            r"(?i)(?:\be\.?g\b\.?|\bfor (?:example|instance)|\bsuch as|\b(?:one|any) of(?: the following)?",
            r"|\bdid you mean|\bchoose (?:from|between)|\beither|\blike\b|\b(?:can|may) be\b|\bdefaults? (?:to|is)\b",
            r"|\b(?:examples?|valid|available|supported|allowed|accepted|choices|options|expected|values)\b[\w ]{0,20}(?::| are\b))",
            r"[:,]?\s*[\[(]?([^\n()\[\]]{1,300})|\(([\w-]+(?:(?:, ?|,? or | ?[|/] ?)[\w-]+)+)\)",
            r"|: +([\w-]+(?:(?:, |,? or | ?\| ?)[\w-]+)+)\.?(?:\n|$)|\n\s*[-*•] +([\w.-]+)(?::| -| \(|\n|$)",
        ))
        .expect("the pattern is valid")
    });
    let groups = |regex: &'static Regex, text| {
        regex.captures_iter(text).filter_map(|found| found.iter().skip(1).flatten().next())
    };
    let listed = groups(&LISTED, text).flat_map(|list| {
        let items =
            first_sentence(list.as_str()).split([',', '|']).flat_map(|item| item.split(" or "));
        let items = items.map(|item| item.trim().trim_end_matches(['.', '?']));
        let items = items.map(|item| item.trim_matches(['\'', '"', '`']));
        items.filter(|item| {
            !item.is_empty()
                && !item.ends_with('/')
                && !item.contains([' ', '\'', '"'])
                && !NO_VALUES.contains(item)
        })
    });
    let quoted = groups(&QUOTED, text).map(|found| found.as_str());
    listed.chain(quoted).take(MAX_VALUES).map(str::to_owned).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn values_are_read_from_prose() {
        for (text, first) in [
            ("The zone's name (e.g., 'Europe/Paris', 'Asia/Tokyo')", "Europe/Paris"),
            ("Whether to list local ('local') or remote ('remote') ones", "local"),
            ("Invalid mode 'sample'. Must be one of: fast, slow.", "fast"),
            ("The alignment (left, center, right)", "left"),
            ("The speed, which can be slow, fast or auto", "slow"),
            ("Sort order: newest, oldest", "newest"),
            ("The kind:\n- draft: not sent\n- final: sent", "draft"),
            ("A ticket like AB-12", "AB-12"),
            ("Unknown unit. Supported units: km | mi", "km"),
        ] {
            assert_eq!(values_offered(text).first().map(String::as_str), Some(first), "{text}");
        }
        assert!(values_offered("The user's name, which isn't checked").is_empty());
    }
}
