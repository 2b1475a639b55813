//! The certificate authority of one run, which lets the gateway pass for any host.
//!
//! Each sandbox is made to trust its certificate. Its key never leaves this process's memory.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, PoisonError};

use rcgen::{
    BasicConstraints, CertificateParams, CertifiedIssuer, DistinguishedName, DnType,
    ExtendedKeyUsagePurpose, IsCa, KeyPair, KeyUsagePurpose,
};
use rustls::ServerConfig;
use rustls_pki_types::PrivatePkcs8KeyDer;
use time::{Duration, OffsetDateTime};

use super::tls;
use detonate_evidence::error::{Context, Result};

/// How many hosts' certificates are kept.
const MAX_CACHED_HOSTS: usize = 256;
/// A certificate is valid from this long ago, for a peer whose clock or time zone is off.
const BACKDATING: Duration = Duration::days(2);
/// Long enough for a server that is shown a later date.
const VALIDITY: Duration = Duration::days(800);

/// Signs a certificate for any host that is asked for.
pub(super) struct CertificateAuthority {
    issuer: CertifiedIssuer<'static, KeyPair>,
    /// Shared by all hosts' certificates.
    key: KeyPair,
    configs: Mutex<HashMap<Vec<String>, ServerConfig>>,
}

impl CertificateAuthority {
    pub fn new() -> Result<Self> {
        let make = || {
            let mut params = params("detonate sandbox CA", &[])?;
            params.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
            params.key_usages = vec![KeyUsagePurpose::KeyCertSign, KeyUsagePurpose::CrlSign];
            let issuer = CertifiedIssuer::self_signed(params, KeyPair::generate()?)?;
            Ok::<_, rcgen::Error>(Self {
                issuer,
                key: KeyPair::generate()?,
                configs: <_>::default(),
            })
        };
        make().context("cannot make the gateway's certificate authority")
    }

    /// The certificate that a sandbox is to trust.
    pub fn certificate(&self) -> &[u8] {
        self.issuer.der()
    }

    /// What a TLS server needs to pass for `hosts`, which are names or addresses.
    pub fn config(&self, hosts: Vec<String>) -> Result<ServerConfig> {
        let mut configs = self.configs.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(config) = configs.get(&hosts) {
            return Ok(config.clone());
        }
        let certificate = self.sign(&hosts).context("cannot make a certificate")?;
        let key = PrivatePkcs8KeyDer::from(self.key.serialize_der());
        let mut config = ServerConfig::builder_with_provider(tls::provider())
            .with_safe_default_protocol_versions()
            .and_then(|builder| {
                builder.with_no_client_auth().with_single_cert(vec![certificate.into()], key.into())
            })
            .context("cannot use a certificate")?;
        // A peer that closes with a ticket unread resets the connection, and may lose what it sent.
        config.send_tls13_tickets = 0;
        config.session_storage = Arc::new(rustls::server::NoServerSessionStorage {});
        if configs.len() == MAX_CACHED_HOSTS {
            configs.clear();
        }
        configs.insert(hosts, config.clone());
        Ok(config)
    }

    fn sign(&self, hosts: &[String]) -> Result<rcgen::Certificate, rcgen::Error> {
        let mut params = params("detonate gateway", hosts)?;
        // Python verifies strictly since 3.13, and wants all of these.
        params.is_ca = IsCa::ExplicitNoCa;
        params.use_authority_key_identifier_extension = true;
        params.key_usages = vec![KeyUsagePurpose::DigitalSignature];
        params.extended_key_usages = vec![ExtendedKeyUsagePurpose::ServerAuth];
        params.signed_by(&self.key, &self.issuer)
    }
}

fn params(common_name: &str, hosts: &[String]) -> Result<CertificateParams, rcgen::Error> {
    let mut params = CertificateParams::new(hosts)?;
    params.distinguished_name = DistinguishedName::new();
    params.distinguished_name.push(DnType::CommonName, common_name);
    // The default is derived from the key, which all hosts share.
    params.serial_number = Some(fastrand::u64(1..1 << 63).into());
    params.not_before = OffsetDateTime::now_utc() - BACKDATING;
    params.not_after = params.not_before + VALIDITY;
    Ok(params)
}
