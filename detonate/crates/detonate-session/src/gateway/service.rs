//! Connects to an allowed host's real service. No other code of the gateway reaches the network.

use std::io;
use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use rustls::{ClientConfig, RootCertStore};
use rustls_pki_types::ServerName;
use tokio::net::{TcpStream, lookup_host};
use tokio::time::timeout;
use tokio_rustls::TlsConnector;

use super::flow::{Disposition, Flow};
use super::stream::Stream;
use super::tls;

/// How long each of the look-up, one address and the TLS handshake may take.
const STEP_TIMEOUT: Duration = Duration::from_secs(10);

/// This machine's trusted certificates, which are read when first needed.
#[derive(Default)]
pub(crate) struct TrustStore(OnceLock<Result<ClientConfig, rustls::Error>>);

impl TrustStore {
    pub fn config(&self) -> io::Result<ClientConfig> {
        let load = || {
            let mut roots = RootCertStore::empty();
            roots.add_parsable_certificates(rustls_native_certs::load_native_certs().certs);
            let builder = ClientConfig::builder_with_provider(tls::provider());
            let builder = builder.with_safe_default_protocol_versions()?;
            Ok(builder.with_root_certificates(roots).with_no_client_auth())
        };
        self.0.get_or_init(load).clone().map_err(io::Error::other)
    }
}

/// Connects as the peer did, with or without TLS. Also gives the one of `protocols` agreed on.
pub(super) async fn connect(
    flow: &Flow,
    protocols: &[&[u8]],
) -> Result<(Stream, Option<Vec<u8>>), Disposition> {
    let port = flow.destination.port();
    flow.check_host()?;
    let resolved = with_timeout(flow, lookup_host((flow.host.as_str(), port))).await;
    let resolved = resolved
        .map_err(|cause| Disposition::Failed(format!("cannot resolve the name: {cause}")))?;
    // The sandbox's `localhost` answers in both families, while the service may listen in one.
    let local = [Ipv4Addr::LOCALHOST.into(), Ipv6Addr::LOCALHOST.into()];
    let local = local.into_iter().filter(|_| flow.destination.ip().is_loopback());
    let resolved = resolved.chain(local.map(|address| SocketAddr::new(address, port)));
    // The very addresses that are checked are used, so a second answer cannot differ from the first.
    let (addresses, private): (Vec<SocketAddr>, Vec<_>) =
        resolved.partition(|&address| flow.shared().allowed.may_reach(address));
    let mut disposition = match private.first() {
        Some(address) => Disposition::Blocked(format!(
            "the name leads to {}, which is not public; allow that with --allow-host {address}",
            address.ip()
        )),
        None => Disposition::Failed("the name has no address".into()),
    };
    for address in addresses {
        match with_timeout(flow, TcpStream::connect(address)).await {
            Ok(socket) => {
                _ = socket.set_nodelay(true);
                let service = Stream::new(socket);
                return if flow.tls {
                    start_tls(flow, service, protocols).await
                } else {
                    Ok((service, None))
                };
            }
            Err(cause) => {
                disposition = Disposition::Failed(format!("cannot connect to {address}: {cause}"))
            }
        }
    }
    Err(disposition)
}

/// Starts TLS on `service`, and verifies its certificate for the allowed host.
pub(super) async fn start_tls(
    flow: &Flow,
    service: Stream,
    protocols: &[&[u8]],
) -> Result<(Stream, Option<Vec<u8>>), Disposition> {
    let handshake = async {
        let mut config = flow.shared().trust_store.config()?;
        config.alpn_protocols = protocols.iter().map(|protocol| protocol.to_vec()).collect();
        // A peer reaches this machine's loopback by address, but checks for the name.
        let is_local =
            flow.server_name.as_deref() == Some("localhost") && flow.destination.ip().is_loopback();
        let name = if is_local { "localhost".to_owned() } else { flow.host.clone() };
        let name = ServerName::try_from(name).map_err(io::Error::other)?;
        TlsConnector::from(Arc::new(config)).connect(name, service).await
    };
    let service = with_timeout(flow, handshake).await;
    let service = service
        .map_err(|cause| Disposition::Failed(format!("cannot verify the service: {cause}")))?;
    let protocol = service.get_ref().1.alpn_protocol().map(<[u8]>::to_vec);
    Ok((Stream::new(service), protocol))
}

async fn with_timeout<T>(flow: &Flow, step: impl Future<Output = io::Result<T>>) -> io::Result<T> {
    flow.listener.unless_stopped(async { timeout(STEP_TIMEOUT, step).await? }).await
}
