//! `--secret`: the server has a stand-in, and the gateway *holds* the real secret. It puts that into the requests
//! of the secret's own hosts, once they have been inspected and recorded, and takes it out of their replies.

mod reply;

use std::fmt;

use data_encoding::BASE64;
use hyper::header::HeaderValue;
use hyper::http::request::Parts;
use hyper::http::uri::{PathAndQuery, Uri};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};

pub(super) use self::reply::Scrubber;
use super::AllowedHost;
use super::flow::Flow;
use detonate_analysis::Replacement;
use detonate_evidence::Canary;
use detonate_evidence::traffic::{Content, Leak, Place};

/// What is escaped in a URL's query. A path keeps its colons too, which some keys have.
const IN_QUERY: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.').remove(b'~');
const IN_PATH: &AsciiSet = &IN_QUERY.remove(b':');

/// A secret that stays outside the sandbox.
#[derive(Clone)]
pub struct HeldSecret {
    /// What the server gets.
    pub stand_in: Canary,
    /// The real value.
    pub value: String,
    /// The hosts that may get that.
    pub hosts: Vec<AllowedHost>,
}

impl fmt::Debug for HeldSecret {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("HeldSecret")
            .field("name", &self.stand_in.name)
            .field("hosts", &self.hosts)
            .finish_non_exhaustive()
    }
}

/// The held secrets of one request's host, and where in the request they are to go.
pub(super) struct Credentials<'a> {
    secrets: Vec<&'a HeldSecret>,
    places: Vec<(&'a HeldSecret, Leak)>,
}

impl<'a> Credentials<'a> {
    /// Also marks those of the request's `leaks` that belong there.
    pub fn find(flow: &'a Flow, content: &Content, leaks: &mut [Leak]) -> Self {
        let is_for_host = |secret: &&HeldSecret| {
            secret.hosts.iter().any(|it| it.allows(&flow.host, flow.destination.port()))
        };
        let (secrets, mut places) =
            (Vec::from_iter(flow.shared().held.iter().filter(is_for_host)), Vec::new());
        for &secret in &secrets {
            for leak in leaks.iter_mut().filter(|leak| leak.canary == secret.stand_in.name) {
                let replacement = Replacement::of(&secret.stand_in, leak, content);
                leak.belongs |= replacement != Replacement::Misplaced;
                match replacement {
                    Replacement::Possible => places.push((secret, leak.clone())),
                    Replacement::Unsupported => log::warn!(
                        "{0} cannot be put into a body, a signed request or a WebSocket; give it with --env {0}",
                        leak.canary
                    ),
                    Replacement::Misplaced => {}
                }
            }
        }
        Self { secrets, places }
    }

    /// Why the request must not go out with them.
    pub fn block_reason(&self, flow: &Flow) -> Option<String> {
        let is_private = flow.tls || flow.destination.ip().to_canonical().is_loopback();
        let (secret, _) = self.places.first().filter(|_| !is_private)?;
        Some(format!(
            "{} is sent only over TLS, and this request is plain HTTP",
            secret.stand_in.name
        ))
    }

    /// Puts them into the request. Gives what takes them out of its reply, if its host has any.
    pub fn insert(&self, head: &mut Parts) -> Option<Scrubber> {
        let mut scrubber = Scrubber::new(&self.secrets, head)?;
        for (secret, leak) in &self.places {
            if let Place::Header(name) = leak.place() {
                let values = head.headers.iter_mut().filter(|(own, _)| own.as_str() == name);
                values.for_each(|(_, value)| secret.put_in_header(value, &mut scrubber));
            } else if let Some(uri) = secret.put_in_url(&head.uri) {
                head.uri = uri;
            }
        }
        Some(scrubber)
    }
}

impl HeldSecret {
    fn put_in_header(&self, header: &mut HeaderValue, scrubber: &mut Scrubber) {
        let Ok(text) = header.to_str() else { return };
        let replace = |text: &str| text.replace(&self.stand_in.value, &self.value);
        let basic = text.split_once(' ').filter(|(scheme, _)| scheme.eq_ignore_ascii_case("basic"));
        let login = basic.and_then(|(scheme, coded)| {
            Some((scheme, coded, String::from_utf8(BASE64.decode(coded.as_bytes()).ok()?).ok()?))
        });
        let real = match login {
            Some((scheme, coded, login)) if login.contains(&self.stand_in.value) => {
                let real = BASE64.encode(replace(&login).as_bytes());
                scrubber.add(&real, coded);
                format!("{scheme} {real}")
            }
            _ => replace(text),
        };
        if let Ok(mut real) = HeaderValue::try_from(real) {
            real.set_sensitive(true);
            *header = real;
        }
    }

    fn put_in_url(&self, uri: &Uri) -> Option<Uri> {
        let escaped = if uri.path().contains(&self.stand_in.value) { IN_PATH } else { IN_QUERY };
        let real = utf8_percent_encode(&self.value, escaped).to_string();
        let target = uri.path_and_query()?.as_str().replacen(&self.stand_in.value, &real, 1);
        let mut parts = uri.clone().into_parts();
        parts.path_and_query = Some(PathAndQuery::try_from(target).ok()?);
        Uri::from_parts(parts).ok()
    }
}
