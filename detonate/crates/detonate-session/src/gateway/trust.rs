//! The files and variables through which a sandbox's programs come to trust the gateway's certificates.

use std::path::Path;

use data_encoding::BASE64;
use serde_json::json;
use sha1::{Digest as _, Sha1};

use super::pem;

const CA_FILE: &str = "/etc/detonate/ca.pem";
/// What a program trusts if it reads no variable, or was started without them.
const SYSTEM_BUNDLE: &str = "/etc/ssl/certs/ca-certificates.crt";
/// The variables through which runtimes and libraries take a file of trusted certificates.
const CA_VARIABLES: [&str; 10] = [
    "SSL_CERT_FILE",
    "NODE_EXTRA_CA_CERTS",
    "REQUESTS_CA_BUNDLE",
    "CURL_CA_BUNDLE",
    "GIT_SSL_CAINFO",
    "PIP_CERT",
    "AWS_CA_BUNDLE",
    "HTTPLIB2_CA_CERTS",
    "GRPC_DEFAULT_SSL_ROOTS_FILE_PATH",
    "DENO_CERT",
];
const JAVA_STORE: &str = "/etc/detonate/ca.jks";
const JAVA_OPTIONS: (&str, &str) =
    ("JAVA_TOOL_OPTIONS", "-Djavax.net.ssl.trustStore=/etc/detonate/ca.jks");
/// Where Chromium, Chrome and Chrome for Testing read their policies.
const BROWSER_POLICIES: [&str; 3] = [
    "/etc/chromium/policies/managed/detonate.json",
    "/etc/opt/chrome/policies/managed/detonate.json",
    "/etc/opt/chrome_for_testing/policies/managed/detonate.json",
];

/// Each path with its content, for the authority whose certificate is `der`.
pub(super) fn files(der: &[u8]) -> Vec<(&'static str, Vec<u8>)> {
    let text = pem::certificate(der).into_bytes();
    let mut files = vec![(CA_FILE, text.clone()), (JAVA_STORE, java_key_store(der))];
    files.extend(BROWSER_POLICIES.map(|path| (path, browser_policy(der))));
    // The native sandbox shows this machine's folder read-only, so nothing can be added to it.
    let bundle = Path::new(SYSTEM_BUNDLE);
    if bundle.exists() || !bundle.parent().is_some_and(Path::exists) {
        files.push((SYSTEM_BUNDLE, text));
    }
    files
}

pub(super) fn variables() -> Vec<(&'static str, &'static str)> {
    CA_VARIABLES.map(|name| (name, CA_FILE)).into_iter().chain([JAVA_OPTIONS]).collect()
}

/// It also keeps the browser to protocols that the gateway reads, and from calling its vendor.
fn browser_policy(der: &[u8]) -> Vec<u8> {
    let policy = json!({
        "CACertificates": [BASE64.encode(der)],
        "QuicAllowed": false,
        "AlternateErrorPagesEnabled": false,
        "DnsOverHttpsMode": "off",
        "NetworkPredictionOptions": 2,
        "BrowserNetworkTimeQueriesEnabled": false,
        "BrowserSignin": 0,
        "ComponentUpdatesEnabled": false,
        "MetricsReportingEnabled": false,
        "SafeBrowsingProtectionLevel": 0,
        "AutofillAddressEnabled": false,
        "AutofillCreditCardEnabled": false,
        "PasswordManagerEnabled": false,
        "SearchSuggestEnabled": false,
        "TranslateEnabled": false,
    });
    policy.to_string().into_bytes()
}

/// A JKS file with one trusted certificate, and Java's usual password.
fn java_key_store(der: &[u8]) -> Vec<u8> {
    let numbers = |all: &[u32]| all.iter().flat_map(|it| it.to_be_bytes()).collect::<Vec<_>>();
    let text = |text: &str| [&(text.len() as u16).to_be_bytes(), text.as_bytes()].concat();
    // The magic number, the version, the number of entries, and the tag of a trusted certificate.
    let header = numbers(&[0xfeed_feed, 2, 1, 2]);
    let (created, length) = (numbers(&[0, 0]), numbers(&[der.len() as u32]));
    let store = [header, text("detonate"), created, text("X.509"), length, der.to_vec()].concat();
    let password: Vec<u8> = "changeit".encode_utf16().flat_map(u16::to_be_bytes).collect();
    let digest = Sha1::digest([&password[..], b"Mighty Aphrodite", &store].concat());
    [&store[..], &digest].concat()
}
