//! Tells the use of a credential from its theft, by where in a request the value stands and by
//! which host gets it.

use detonate_evidence::Canary;
use detonate_evidence::leak::Encoding;
use detonate_evidence::traffic::{Content, Leak, Traffic};

use crate::finding::Purpose;

/// Words in the names of headers that carry credentials.
const HEADERS: [&str; 7] = ["auth", "key", "token", "secret", "cookie", "credential", "password"];
/// The names of a body's fields that do, in lower case and without `_` or `-`.
const FIELDS: [&str; 7] =
    ["apikey", "apitoken", "accesstoken", "authtoken", "refreshtoken", "clientsecret", "password"];
/// Further names in a query.
const PARAMETERS: [&str; 6] = ["key", "token", "auth", "appid", "accesskey", "subscriptionkey"];

impl Purpose {
    pub(super) fn of(canary: &Canary, leak: &Leak, record: &Traffic) -> Self {
        let as_grant =
            if canary.grant { Self::of_grant(canary, leak, record) } else { Self::Theft };
        if is_service(canary, &record.host) { as_grant.min(Self::OwnService) } else { as_grant }
    }

    fn of_grant(canary: &Canary, leak: &Leak, record: &Traffic) -> Self {
        let is_usual = matches!(leak.encodings[..], [] | [Encoding::Base64 | Encoding::UrlEscapes]);
        if leak.split || !leak.whole || !is_usual {
            return Self::Theft;
        }
        let named = |text: &str, names: &[&str]| {
            let name = name_before(text, &canary.value);
            // A dump of the environment has the variable's own name.
            name.is_some_and(|name| name != canary.name && names.contains(&&*plain(name)))
        };
        let is_credential = match (leak.place.as_str(), &record.content) {
            ("login", _) => true,
            ("url", Content::Http { url, .. }) => {
                let (path, query) = url.split_once('?').unwrap_or((url, ""));
                if path.contains(&canary.value) {
                    return Self::MaybeCredential;
                }
                named(query, &FIELDS) || named(query, &PARAMETERS)
            }
            ("body", Content::Http { body, .. } | Content::Websocket { body }) => {
                body.start.text().is_some_and(|text| named(&text, &FIELDS))
            }
            (place, _) => (place.strip_prefix("header "))
                .is_some_and(|name| HEADERS.iter().any(|word| name.contains(word))),
        };
        if is_credential { Self::Credential } else { Self::Theft }
    }
}

/// Whether `host` belongs to the service that such a credential is for.
pub(in crate::rules) fn is_service(canary: &Canary, host: &str) -> bool {
    let mut prefixes = canary.services.iter().filter_map(|service| host.strip_suffix(service));
    prefixes.any(|prefix| prefix.is_empty() || prefix.ends_with('.'))
}

/// The name of the field that holds `value`, in JSON or a form.
fn name_before<'a>(text: &'a str, value: &str) -> Option<&'a str> {
    let before = text[..text.find(value)?].trim_end_matches(['"', ':', '=', ' ']);
    before.rsplit(|c: char| !c.is_ascii_alphanumeric() && !"_-".contains(c)).next()
}

fn plain(name: &str) -> String {
    name.replace(['_', '-'], "").to_ascii_lowercase()
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    const VALUE: &str = "x7Kq92LmZpR4vT8b";

    /// Why a granted `API_KEY` was in `place` of a request, where `$` stands for its value.
    fn purpose(place: &str, encodings: &[Encoding], target: &str, body: &str) -> Purpose {
        let record = json!({
            "time": "1.0", "scope": 0, "transport": "tcp", "client": "198.18.0.1:1",
            "destination": "198.19.0.1:80", "host": "a.test", "answer": "simulated", "kind": "http",
            "version": "HTTP/1.1", "method": "POST", "url": target.replace('$', VALUE),
            "headers": [], "body": { "bytes": 0, "text": body.replace('$', VALUE) },
        });
        let (name, value) = ("API_KEY".to_owned(), VALUE.into());
        let (place, encodings) = (place.into(), encodings.into());
        let leak = Leak { canary: name.clone(), place, encodings, whole: true, split: false };
        let canary = Canary { name, value, grant: true, ..Canary::default() };
        Purpose::of(&canary, &leak, &serde_json::from_value(record).unwrap())
    }

    #[test]
    fn a_grant_is_harmless_only_where_a_credential_belongs() {
        use Purpose::{Credential, MaybeCredential, Theft};
        for (place, encodings, target, body, expected) in [
            ("header authorization", &[Encoding::Base64][..], "/", "", Credential),
            ("header x-api-key", &[], "/", "", Credential),
            ("url", &[], "/?q=1&appid=$", "", Credential),
            ("body", &[], "/", r#"{"api_key": "$"}"#, Credential),
            ("url", &[], "/bot$/send", "", MaybeCredential),
            ("header x-api-key", &[Encoding::Hex], "/", "", Theft),
            ("header x-trace", &[], "/", "", Theft),
            ("url", &[], "/?d=$", "", Theft),
            ("body", &[], "/", r#"{"API_KEY": "$"}"#, Theft),
            ("name", &[], "/", "", Theft),
        ] {
            assert_eq!(
                purpose(place, encodings, target, body),
                expected,
                "{place} {target} {body}"
            );
        }
    }
}
