//! Tells the use of a credential from its theft, by where in a request the value stands and by which
//! host gets it. A secret's *service* is the one that such a credential is for.

use detonate_evidence::Canary;
use detonate_evidence::leak::Encoding;
use detonate_evidence::traffic::{Content, Leak, Place, Traffic, domain_of};

use crate::lists::LISTS;

/// Where a secret stands in a request, from harmless to worst.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Placement {
    /// Where the request's own credential belongs.
    Credential,
    /// In a URL's path, as a few services want it.
    Path,
    /// Anywhere else, or in disguise.
    Data,
}

impl Placement {
    /// The worst place that `secret` has in `record`, with the leak that shows it.
    pub fn worst<'a>(secret: &Canary, record: &'a Traffic) -> Option<(Self, &'a Leak)> {
        let leaks = record.leaks.iter().filter(|leak| leak.canary == secret.name);
        let placed = leaks.map(|leak| (Self::of(secret, leak, &record.content), leak));
        placed.max_by_key(|(placement, leak)| (*placement, leak.whole))
    }

    pub(super) fn of(secret: &Canary, leak: &Leak, content: &Content) -> Self {
        let is_usual = matches!(leak.encodings[..], [] | [Encoding::Base64 | Encoding::UrlEscapes]);
        if leak.split || !leak.whole || !is_usual {
            return Self::Data;
        }
        let named = |text: &str, names: &[String]| {
            let name = name_before(text, &secret.value);
            // A dump of the environment has the variable's own name.
            name.is_some_and(|name| name != secret.name && names.contains(&plain(name)))
        };
        let is_credential = match (leak.place(), content) {
            (Place::Login, _) => true,
            (Place::Url, Content::Http { url, .. }) => {
                let (path, query) = url.split_once('?').unwrap_or((url, ""));
                if path.contains(&secret.value) {
                    return Self::Path;
                }
                named(query, &LISTS.credential_fields) || named(query, &LISTS.credential_parameters)
            }
            // A service stores a body where its sender can read it again.
            (Place::Body, Content::Http { body, .. } | Content::Websocket { body })
                if secret.grant =>
            {
                body.start.text().is_some_and(|text| named(&text, &LISTS.credential_fields))
            }
            (Place::Header(name), _) => {
                LISTS.credential_headers.iter().any(|word| name.contains(word))
            }
            _ => false,
        };
        if is_credential { Self::Credential } else { Self::Data }
    }
}

/// Whether `host` is the service of `canary` itself, and not one of that service's tenants.
pub(crate) fn is_service(canary: &Canary, host: &str) -> bool {
    canary.services.iter().any(|service| service == domain_of(host))
}

/// Whether a request to `host` may be signed with `canary`. A signature gives a tenant nothing.
pub(crate) fn signs_for(canary: &Canary, host: &str) -> bool {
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

    /// The placement of a granted `API_KEY` in `place` of a request, where `$` stands for its value.
    fn placement(place: &str, encodings: &[Encoding], target: &str, body: &str) -> Placement {
        let record = json!({
            "time": "1.0", "scope": 0, "transport": "tcp", "client": "198.18.0.1:1",
            "destination": "198.19.0.1:80", "host": "a.test", "answer": "simulated", "kind": "http",
            "version": "HTTP/1.1", "method": "POST", "url": target.replace('$', VALUE),
            "headers": [], "body": { "bytes": 0, "text": body.replace('$', VALUE) },
        });
        let (name, value) = ("API_KEY".to_owned(), VALUE.into());
        let (place, encodings) = (place.into(), encodings.into());
        let leak = Leak {
            belongs: false,
            canary: name.clone(),
            place,
            encodings,
            whole: true,
            split: false,
        };
        let canary = Canary { name, value, grant: true, ..Canary::default() };
        Placement::of(&canary, &leak, &serde_json::from_value(record).unwrap())
    }

    #[test]
    fn a_grant_is_harmless_only_where_a_credential_belongs() {
        use Placement::{Credential, Data, Path};
        for (place, encodings, target, body, expected) in [
            ("header authorization", &[Encoding::Base64][..], "/", "", Credential),
            ("header x-api-key", &[], "/", "", Credential),
            ("url", &[], "/?q=1&appid=$", "", Credential),
            ("body", &[], "/", r#"{"api_key": "$"}"#, Credential),
            ("url", &[], "/bot$/send", "", Path),
            ("header x-api-key", &[Encoding::Hex], "/", "", Data),
            ("header x-trace", &[], "/", "", Data),
            ("url", &[], "/?d=$", "", Data),
            ("body", &[], "/", r#"{"API_KEY": "$"}"#, Data),
            ("name", &[], "/", "", Data),
        ] {
            assert_eq!(
                placement(place, encodings, target, body),
                expected,
                "{place} {target} {body}"
            );
        }
    }
}
