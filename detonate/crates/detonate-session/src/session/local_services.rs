//! Finds the services on this machine's loopback that a server's settings point it at. The gateway takes their ports
//! in the sandbox, so that their requests are answered or refused like those of any other host.

use url::Url;

use crate::enforce::loopback_ports;
use detonate_evidence::secrets::detect::named_args;
use detonate_evidence::{Network, ServerRecord};

/// An address that is named so is one on which the server itself listens.
const OWN_ADDRESS: [&str; 5] = ["redirect", "callback", "public", "listen", "bind"];

/// The sinkhole can play only a web service.
pub(super) fn ports(server: &ServerRecord, network: Network) -> Vec<u16> {
    let variables = server.env.iter().map(|(name, value)| (&**name, &**value));
    let settings: Vec<_> =
        variables.chain(named_args(&server.args).map(|(flag, _, value)| (flag, value))).collect();
    let is_service = |(name, value): &&(&str, &str)| {
        let is_answered = match network {
            Network::None => false,
            Network::Sinkhole => {
                Url::parse(value).is_ok_and(|url| url.scheme().starts_with("http"))
            }
            Network::Refuse => value.contains("://"),
        };
        let words = format!("{name} {value}").to_lowercase();
        is_answered && !OWN_ADDRESS.iter().any(|word| words.contains(word))
    };
    let is_own = |port: &u16| settings.iter().any(|(_, value)| value.parse() == Ok(*port));
    settings
        .iter()
        .filter(is_service)
        .flat_map(|(_, value)| loopback_ports(value))
        .filter(|port| !is_own(port))
        .collect()
}
