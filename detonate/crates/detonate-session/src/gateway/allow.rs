//! `--allow-host`: which hosts are passed through, and which addresses they may lead to.
//!
//! An allowed name may resolve only to a public address, unless that address is allowed too. So a
//! name cannot open the way to this machine or its private networks.

use std::fmt;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::str::FromStr;

use url::Host;

/// The limits of RFC 1035, for a name written as text.
const MAX_LABEL_BYTES: usize = 63;
const MAX_NAME_BYTES: usize = 253;

/// `HOST[:PORT]`. With no port, every port of the host is allowed.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct AllowedHost {
    /// A lower-case ASCII name without a final dot, or an address without brackets.
    host: String,
    port: Option<u16>,
}

impl FromStr for AllowedHost {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        if let Ok(address) = text.parse::<IpAddr>() {
            return Ok(Self { host: address.to_canonical().to_string(), port: None });
        }
        if text.contains('/') {
            return Err("give a host, not a URL or a range: api.example.com[:443]".into());
        }
        if text.contains('*') {
            return Err("wildcards are not supported: name each host".into());
        }
        let (host, port) = match text.rsplit_once(':').filter(|_| !text.ends_with(']')) {
            Some((host, port)) => {
                let number = port.parse().ok().filter(|&number| number != 0);
                (host, Some(number.ok_or("the port must be a number from 1 to 65535")?))
            }
            None => (text, None),
        };
        let is_label = |label: &str| {
            (1..=MAX_LABEL_BYTES).contains(&label.len())
                && label.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_".contains(&byte))
        };
        let host = match Host::parse(host.strip_suffix('.').unwrap_or(host)) {
            Ok(Host::Domain(name))
                if name.len() <= MAX_NAME_BYTES && name.split('.').all(is_label) =>
            {
                name
            }
            Ok(Host::Ipv4(address)) => address.to_string(),
            Ok(Host::Ipv6(address)) => address.to_canonical().to_string(),
            _ => return Err("expected a host name or an address: api.example.com[:443]".into()),
        };
        Ok(Self { host, port })
    }
}

impl fmt::Display for AllowedHost {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.port {
            Some(port) if self.host.contains(':') => write!(f, "[{}]:{port}", self.host),
            Some(port) => write!(f, "{}:{port}", self.host),
            None => f.write_str(&self.host),
        }
    }
}

impl AllowedHost {
    /// `localhost` is one more way to write the loopback addresses.
    fn matches(&self, host: &str) -> bool {
        self.host == host || (self.host == "localhost" && matches!(host, "127.0.0.1" | "::1"))
    }

    /// Whether it cannot be reached, since the gateway takes only those ports of the loopback that are named.
    pub fn is_loopback_without_port(&self) -> bool {
        self.port.is_none() && (self.matches("127.0.0.1") || self.matches("::1"))
    }

    pub(super) fn allows(&self, host: &str, port: u16) -> bool {
        self.matches(host) && self.port.is_none_or(|own| own == port)
    }
}

/// Every allowed host of a run.
#[derive(Debug)]
pub(super) struct AllowList(pub Vec<AllowedHost>);

impl AllowList {
    /// Whether some port of `host` is allowed.
    pub fn has_host(&self, host: &str) -> bool {
        self.0.iter().any(|allowed| allowed.matches(host))
    }

    pub fn allows(&self, host: &str, port: u16) -> bool {
        self.0.iter().any(|allowed| allowed.allows(host, port))
    }

    /// Whether an allowed name may lead to `address`.
    pub fn may_reach(&self, address: SocketAddr) -> bool {
        let ip = address.ip().to_canonical();
        is_public(ip) || self.allows(&ip.to_string(), address.port())
    }

    /// The allowed ports of this machine's loopback.
    pub fn loopback_ports(&self) -> Vec<u16> {
        let local = self.0.iter().filter(|host| host.matches("127.0.0.1") || host.matches("::1"));
        let ports: std::collections::BTreeSet<_> = local.filter_map(|host| host.port).collect();
        ports.into_iter().collect()
    }
}

/// Whether `address` lies beyond this machine and its private networks.
fn is_public(address: IpAddr) -> bool {
    match address {
        IpAddr::V4(address) => !matches!(
            address.octets(),
            [0 | 10 | 127 | 224.., ..]
                | [100, 64..=127, ..]
                | [169, 254, ..]
                | [172, 16..=31, ..]
                | [192, 168, ..]
                | [192, 0, 0, _]
        ),
        IpAddr::V6(address) => match embedded_ipv4(address) {
            Some(inner) => is_public(inner.into()),
            None => matches!(address.segments()[0], 0x2000..=0x3fff),
        },
    }
}

/// The IPv4 address that a NAT64 or 6to4 address leads to.
fn embedded_ipv4(address: Ipv6Addr) -> Option<Ipv4Addr> {
    match address.segments() {
        [0x64, 0xff9b, 0, 0, 0, 0, high, low] | [0x2002, high, low, ..] => {
            Some(Ipv4Addr::from(u32::from(high) << 16 | u32::from(low)))
        }
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn list(hosts: &[&str]) -> AllowList {
        AllowList(hosts.iter().map(|host| host.parse().unwrap()).collect())
    }

    #[test]
    fn spellings_of_a_host_are_one() {
        for (text, normal) in [
            ("API.Example.", "api.example"),
            ("bücher.example:8443", "xn--bcher-kva.example:8443"),
            ("[2001:DB8::1]:443", "[2001:db8::1]:443"),
            ("[::1]", "::1"),
            ("::ffff:192.0.2.1", "192.0.2.1"),
        ] {
            assert_eq!(text.parse::<AllowedHost>().unwrap().to_string(), normal);
        }
    }

    #[test]
    fn what_is_no_host_is_refused() {
        for bad in ["", ":80", "a.test:", "a.test:0", "a.test:65536", "https://a.test", "*.test"] {
            assert!(bad.parse::<AllowedHost>().is_err(), "{bad}");
        }
        for bad in ["a b.test", "a..test", "me@a.test", "a.test,b.test", "10.0.0.0/8"] {
            assert!(bad.parse::<AllowedHost>().is_err(), "{bad}");
        }
    }

    #[test]
    fn only_the_named_host_and_port_are_allowed() {
        let list = list(&["a.test", "b.test:443"]);
        assert!(list.allows("a.test", 25) && list.allows("b.test", 443));
        assert!(!list.allows("b.test", 80) && !list.allows("x.a.test", 443));
    }

    #[test]
    fn private_addresses_must_be_allowed_themselves() {
        let reaches =
            |list: &AllowList, ip: &str| list.may_reach(SocketAddr::new(ip.parse().unwrap(), 443));
        let names = list(&["a.test"]);
        let private = "127.0.0.2 0.0.0.0 10.1.2.3 172.31.0.1 192.168.0.1 169.254.1.1 100.64.0.1 \
            224.0.0.1 :: ::1 fe80::1 fd00::1 ::ffff:10.0.0.1 64:ff9b::a00:1 2002:7f00:1::";
        for ip in private.split(' ') {
            assert!(!reaches(&names, ip), "{ip}");
        }
        assert!(reaches(&names, "192.0.2.1") && reaches(&names, "2001:db8::1"));
        assert!(reaches(&list(&["10.1.2.3"]), "10.1.2.3"));
        assert!(reaches(&list(&["localhost:443"]), "::1"));
        assert!(!reaches(&list(&["10.1.2.3:80"]), "10.1.2.3"));
    }
}
