//! Tells whether a call's arguments choose a host. A lock records that as a pattern, since another call will
//! choose another.

use std::net::IpAddr;

use serde_json::Value;

/// In a lock, stands for a host that the call names, or for the first label of one.
pub const ARGUMENT: &str = "<argument>";
const LOOPBACK: [&str; 3] = ["127.0.0.1", "localhost", "::1"];

/// `host` with one spelling for this machine's loopback.
pub fn canonical_host(host: &str) -> &str {
    if LOOPBACK.contains(&host) { LOOPBACK[0] } else { host }
}

/// The pattern by which `arguments` choose `host`, if they do. A port that they name must be `port`.
pub fn argument_pattern(arguments: &Value, host: &str, port: Option<u16>) -> Option<String> {
    let (mut pending, mut pattern) = (vec![arguments], None);
    let spellings = if LOOPBACK.contains(&host) { &LOOPBACK[..] } else { &[host] };
    let labels = host
        .split_once('.')
        .filter(|(_, rest)| rest.contains('.') && host.parse::<IpAddr>().is_err());
    while let Some(value) = pending.pop() {
        match value {
            Value::Object(fields) => pending.extend(fields.values()),
            Value::Array(items) => pending.extend(items),
            Value::String(text) => {
                // A parsed address has its name in ASCII, as the gateway sees it.
                let text = url::Url::parse(text)
                    .map_or_else(|_| text.clone(), String::from)
                    .to_lowercase();
                if spellings.iter().any(|host| names(&text, host, port)) {
                    return Some(ARGUMENT.to_owned());
                } else if let Some((_, rest)) = labels.filter(|(first, _)| *first == text) {
                    pattern = Some(format!("{ARGUMENT}.{rest}"));
                }
            }
            _ => {}
        }
    }
    pattern
}

/// The ports of this machine's loopback that `text` names.
pub fn loopback_ports(text: &str) -> impl Iterator<Item = u16> {
    LOOPBACK.into_iter().flat_map(move |host| endings(text, host)).filter_map(port_at)
}

fn names(text: &str, host: &str, port: Option<u16>) -> bool {
    endings(text, host)
        .any(|rest| port_at(rest).zip(port).is_none_or(|(named, port)| named == port))
}

/// What follows each place where `text` has `host` as a whole name.
fn endings<'a>(text: &'a str, host: &'a str) -> impl Iterator<Item = &'a str> {
    let is_inner = |c: char| c.is_alphanumeric() || "-_".contains(c);
    let places =
        text.match_indices(host).map(|(start, _)| (&text[..start], &text[start + host.len()..]));
    let is_whole = move |(before, after): &(&str, &str)| {
        !before.ends_with(|c| is_inner(c) || c == '.')
            && !after.trim_start_matches('.').starts_with(is_inner)
    };
    places.filter(is_whole).map(|(_, after)| after)
}

fn port_at(rest: &str) -> Option<u16> {
    let digits = rest.trim_start_matches(']').strip_prefix(':')?;
    digits.split(|c: char| !c.is_ascii_digit()).next()?.parse().ok()
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn only_the_whole_name_of_a_host_chooses_it() {
        for (text, host, expected) in [
            ("https://Docs.Example/a", "docs.example", Some(ARGUMENT)),
            ("see docs.example.", "docs.example", Some(ARGUMENT)),
            ("https://bücher.example", "xn--bcher-kva.example", Some(ARGUMENT)),
            ("http://localhost:443/", "::1", Some(ARGUMENT)),
            ("de", "de.wiki.example", Some("<argument>.wiki.example")),
            ("wiki", "wiki.example", None),
            ("https://docs.example.org", "docs.example", None),
            ("https://my.docs.example", "docs.example", None),
            ("https://docs.example", "s.example", None),
            ("https://docs.example:8443", "docs.example", None),
        ] {
            let found = argument_pattern(&json!({ "a": [text] }), host, Some(443));
            assert_eq!(found.as_deref(), expected, "{text}");
        }
        assert!(loopback_ports("http://localhost:80/ [::1]:81 my.localhost:82").eq([80, 81]));
    }
}
