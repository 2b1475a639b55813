//! Looks for the MCP endpoint among a sandboxed server's listeners: at the URL that the user gave, at those
//! that the server has printed, and at the usual paths.

use std::collections::BTreeMap;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::sync::LazyLock;
use std::time::Duration;

use regex::Regex;
use tokio::time::Instant;
use url::Url;

use super::Outlet;
use crate::transport::{Endpoint, Http};
use detonate_broker::privileged::Control;
use detonate_evidence::error::{Error, Result};
use detonate_evidence::strace::note::Note;

const USUAL_PATHS: [&str; 3] = ["/mcp", "/sse", "/"];
const MAX_PRINTED: usize = 4;
/// How long a server that may speak on stdio is left alone once it listens, and the least time between
/// two tries of one port.
const PAUSE: Duration = Duration::from_millis(300);
/// How long such a server must listen before a refusal counts as the sign of an endpoint.
const DOUBT: Duration = Duration::from_secs(5);
/// How long a server that should speak HTTP may listen with no endpoint.
const PATIENCE: Duration = Duration::from_secs(10);

/// A URL's port and path.
static PRINTED: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r#"http://[^\s/]+:([0-9]+)(/[\w.~%/-]*[\w/])"#).expect("the pattern is valid")
});

pub(super) struct Discovery<'a> {
    outlet: &'a Outlet,
    control: &'a Control,
    /// Whether the server is known to speak HTTP.
    is_expected: bool,
    ports: BTreeMap<u16, Port>,
}

struct Port {
    since: Instant,
    next_try: Instant,
    is_noted: bool,
}

impl<'a> Discovery<'a> {
    pub fn new(outlet: &'a Outlet, control: &'a Control, is_expected: bool) -> Self {
        Self { outlet, control, is_expected, ports: BTreeMap::new() }
    }

    /// Tries the listeners whose turn has come. `printed` is the server's output so far.
    pub async fn look(&mut self, printed: &str) -> Result<Option<Endpoint>> {
        let (transport, limit) = (&self.outlet.context.transport, self.outlet.message_limit());
        let (known, headers) = (transport.known().clone(), &transport.settings.headers);
        let mut listeners = BTreeMap::<u16, Vec<SocketAddr>>::new();
        for listener in self.control.listeners().await {
            listeners.entry(listener.port()).or_default().extend(ways_to(listener));
        }
        if let Some((url, port)) = transport.settings.endpoint.as_ref().zip(transport.own_port()) {
            let Some(addresses) = listeners.get(&port) else {
                return self.keep_looking(&listeners);
            };
            self.outlet.note(Note::Client { port });
            let http = Http::sandboxed(self.control, addresses, headers);
            return Endpoint::at(&http, url, known.kind, limit).await.map(Some);
        }
        let mut likely = None;
        let doubt = match self.is_expected {
            true if known.endpoint.is_some() => Duration::ZERO,
            true => PAUSE,
            false => DOUBT,
        };
        for (&number, addresses) in &listeners {
            let now = Instant::now();
            let next_try = if self.is_expected { now } else { now + PAUSE };
            let port =
                self.ports.entry(number).or_insert(Port { since: now, next_try, is_noted: false });
            if now < port.next_try {
                continue;
            } else if !std::mem::replace(&mut port.is_noted, true) {
                self.outlet.note(Note::Client { port: number });
            }
            let http = Http::sandboxed(self.control, addresses, headers);
            let urls = candidates(addresses[0], known.endpoint.as_ref(), printed);
            match Endpoint::search(&http, &urls, known.kind, limit).await {
                Some(found) if found.is_sure => return Ok(Some(found.endpoint)),
                Some(found) if port.since.elapsed() >= doubt => {
                    likely.get_or_insert(found.endpoint);
                }
                _ => port.next_try = Instant::now() + PAUSE.max(port.since.elapsed() / 2),
            }
        }
        if likely.is_some() { Ok(likely) } else { self.keep_looking(&listeners) }
    }

    /// Leaves a remedy for a handshake that runs out of time, or fails once there is no more hope.
    fn keep_looking(&self, listeners: &BTreeMap<u16, Vec<SocketAddr>>) -> Result<Option<Endpoint>> {
        let transport = &self.outlet.context.transport;
        let ports = listeners.keys().map(u16::to_string).collect::<Vec<_>>().join(", ");
        let named = transport.settings.endpoint.as_ref().and_then(Url::port_or_known_default);
        let remedy = match (listeners.keys().next(), named) {
            (None, _) if !self.is_expected => return Ok(None),
            (None, _) => "it listens on no port: give it its own option for HTTP, or leave out \
                          --transport, --endpoint and --header"
                .to_owned(),
            (Some(_), Some(named)) => {
                format!("it listens on port {ports}, and --endpoint names {named}")
            }
            (Some(first), None) => format!(
                "it listens on port {ports}, with no MCP endpoint at {}: --endpoint http://localhost:{first}/PATH",
                USUAL_PATHS.join(", ")
            ),
        };
        if self.is_expected
            && self.ports.values().map(|port| port.since.elapsed()).min() > Some(PATIENCE)
        {
            return Err(Error::new("cannot find the server's endpoint").remedy(remedy));
        }
        transport.known().remedy = Some(remedy);
        Ok(None)
    }
}

/// The addresses at which `listener` may be reached. One for all of IPv6 mostly takes IPv4 too.
fn ways_to(listener: SocketAddr) -> Vec<SocketAddr> {
    let ways: &[IpAddr] = match listener.ip() {
        IpAddr::V4(Ipv4Addr::UNSPECIFIED) => &[Ipv4Addr::LOCALHOST.into()],
        IpAddr::V6(Ipv6Addr::UNSPECIFIED) => {
            &[Ipv4Addr::LOCALHOST.into(), Ipv6Addr::LOCALHOST.into()]
        }
        own => &[own],
    };
    ways.iter().map(|&address| SocketAddr::new(address, listener.port())).collect()
}

/// The URLs to try at `address`, the likeliest first.
fn candidates(address: SocketAddr, earlier: Option<&Url>, printed: &str) -> Vec<Url> {
    let port = address.port().to_string();
    // Some servers refuse any other name for themselves than the one that they print.
    let local = format!("localhost:{port}");
    let is_local = printed.contains(&local) || earlier.and_then(Url::domain).is_some();
    let host = if is_local { local } else { address.to_string() };
    let printed = PRINTED.captures_iter(printed).map(|found| found.extract().1);
    let printed = printed.filter(|[own, _]| *own == port).map(|[_, path]| path).take(MAX_PRINTED);
    let mut urls = Vec::new();
    for path in earlier.map(Url::path).into_iter().chain(printed).chain(USUAL_PATHS) {
        let url = Url::parse(&format!("http://{host}{path}")).ok();
        urls.extend(url.filter(|url| !urls.contains(url)));
    }
    urls
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_printed_url_of_the_same_port_comes_first() {
        let printed = "Docs: http://a.test:1/docs\nAt \u{1b}[1mhttp://0.0.0.0:81/v1/mcp\u{1b}[0m. \
                       Or (http://[::]:81/sse).";
        let urls = candidates(([127, 0, 0, 1], 81).into(), None, printed);
        assert_eq!(
            urls.iter().map(Url::path).collect::<Vec<_>>(),
            ["/v1/mcp", "/sse", "/mcp", "/"]
        );
    }
}
