//! Writes certificates and keys as PEM (RFC 7468): base64 between two labelled lines.
//!
//! rcgen can do so too, but only by building two more crates.

use data_encoding::BASE64;

/// This many bytes make the 64 characters of a line.
const BYTES_PER_LINE: usize = 48;

/// An X.509 certificate.
pub(crate) fn certificate(der: &[u8]) -> String {
    encode("CERTIFICATE", der)
}

/// A private key in PKCS #8.
pub(crate) fn private_key(der: &[u8]) -> String {
    encode("PRIVATE KEY", der)
}

fn encode(label: &str, der: &[u8]) -> String {
    let lines: String = der.chunks(BYTES_PER_LINE).map(|line| BASE64.encode(line) + "\n").collect();
    format!("-----BEGIN {label}-----\n{lines}-----END {label}-----\n")
}

#[cfg(test)]
mod tests {
    use rustls_pki_types::pem::PemObject as _;
    use rustls_pki_types::{CertificateDer, PrivatePkcs8KeyDer};

    use super::*;

    #[test]
    fn what_is_written_reads_back() {
        for length in [1, BYTES_PER_LINE, 2 * BYTES_PER_LINE + 1] {
            let der = vec![7; length];
            let read = CertificateDer::from_pem_slice(certificate(&der).as_bytes()).unwrap();
            assert_eq!(*read, der);
            let read = PrivatePkcs8KeyDer::from_pem_slice(private_key(&der).as_bytes()).unwrap();
            assert_eq!(read.secret_pkcs8_der(), der);
        }
    }
}
