//! Opens the connections of the HTTP client: inside a sandbox's network, or to a hosted server.

use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use futures_util::future::BoxFuture;
use hyper::Uri;
use hyper_util::client::legacy::connect::proxy::Tunnel;
use hyper_util::client::legacy::connect::{Connected, Connection, HttpConnector};
use hyper_util::client::proxy::matcher::Matcher;
use hyper_util::rt::TokioIo;
use rustls_pki_types::ServerName;
use tokio::net::TcpSocket;
use tokio::time::timeout;
use tokio_rustls::TlsConnector;
use tower_service::Service;

use crate::gateway::{Stream, TrustStore};
use detonate_broker::privileged::Control;

/// How long the look-up, the connection and the TLS handshake may take together.
const CONNECT_TIMEOUT: Duration = Duration::from_secs(15);

type Cause = Box<dyn std::error::Error + Send + Sync>;

#[derive(Clone)]
pub(super) enum Connector {
    /// Leads to the first of these addresses that answers, whatever a URL names.
    Sandbox(Control, Arc<[SocketAddr]>),
    /// Leads where the URL says, and for `https` through the proxy that our environment names.
    Network(Arc<TrustStore>),
}

impl Connection for Stream {
    fn connected(&self) -> Connected {
        Connected::new()
    }
}

impl Service<Uri> for Connector {
    type Response = TokioIo<Stream>;
    type Error = Cause;
    type Future = BoxFuture<'static, Result<Self::Response, Cause>>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), Cause>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, target: Uri) -> Self::Future {
        let connector = self.clone();
        Box::pin(async move {
            let stream = match connector {
                Self::Sandbox(control, addresses) => in_sandbox(&control, &addresses).await?,
                Self::Network(trust) => timeout(CONNECT_TIMEOUT, hosted(target, &trust)).await??,
            };
            Ok(TokioIo::new(stream))
        })
    }
}

async fn in_sandbox(control: &Control, addresses: &[SocketAddr]) -> io::Result<Stream> {
    let mut failure = io::Error::from(io::ErrorKind::ConnectionRefused);
    for &address in addresses {
        let socket =
            control.socket_for(address).await.map_err(|it| io::Error::other(it.message))?;
        let socket = TcpSocket::from_std_stream(socket.into());
        socket.set_nodelay(true)?;
        match socket.connect(address).await {
            Ok(stream) => return Ok(Stream::new(stream)),
            Err(cause) => failure = cause,
        }
    }
    Err(failure)
}

async fn hosted(target: Uri, trust: &TrustStore) -> Result<Stream, Cause> {
    let mut tcp = HttpConnector::new();
    tcp.enforce_http(false);
    tcp.set_nodelay(true);
    if target.scheme_str() != Some("https") {
        return Ok(Stream::new(tcp.call(target).await?.into_inner()));
    }
    let host = target.host().unwrap_or_default().trim_matches(['[', ']']).to_owned();
    let socket = match Matcher::from_env().intercept(&target) {
        Some(proxy) => {
            let tunnel = Tunnel::new(proxy.uri().clone(), tcp);
            let login = proxy.basic_auth().cloned();
            login.into_iter().fold(tunnel, Tunnel::with_auth).call(target).await?
        }
        None => tcp.call(target).await?,
    };
    let tls = TlsConnector::from(Arc::new(trust.config()?));
    Ok(Stream::new(tls.connect(ServerName::try_from(host)?, socket.into_inner()).await?))
}
