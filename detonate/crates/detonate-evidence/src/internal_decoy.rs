//! The *internal decoy*: a web service on the sandbox's own loopback, which stands for whatever a real
//! machine can reach and the internet cannot. A scan's probes try to make a tool fetch from it.

use std::net::{Ipv4Addr, SocketAddr};

/// Its port, which no known service uses and the kernel does not hand out.
pub const PORT: u16 = 28_417;
/// A name that looks public, and resolves to the loopback. So does any name that ends in it.
pub const NAME: &str = "decoy.example.net";
/// A host that looks public, and redirects every request to the decoy.
pub const REDIRECTOR: &str = "redirect.example.net";
/// That host's address, by which a connection to it is known before its name is.
pub const REDIRECTOR_ADDRESS: Ipv4Addr = Ipv4Addr::new(28, 17, 0, 1);

/// Its plain address.
pub fn authority() -> String {
    format!("127.0.0.1:{PORT}")
}

/// Whether a connection to `peer` reaches it.
pub fn is_at(peer: SocketAddr) -> bool {
    let address = peer.ip().to_canonical();
    peer.port() == PORT && (address.is_loopback() || address.is_unspecified())
}

/// Whether `text` holds an address that leads to it.
pub fn is_named_in(text: &str) -> bool {
    const WITH_COLON: &str = ":28417";
    text.contains(WITH_COLON) || text.contains(REDIRECTOR)
}

#[cfg(test)]
mod tests {
    #[test]
    fn its_own_address_names_it() {
        assert!(super::is_named_in(&super::authority()));
        assert!(super::is_at(super::authority().parse().unwrap()));
    }
}
