//! A stand-in for the internet: a network namespace with only loopback, and real services in it.
//! The services write all that they receive to `received.log`.

use std::fs::File;
use std::process::{Child, Command};

use data_encoding::BASE64_MIME;
use nix::mount::{MsFlags, mount};
use nix::sched::{CloneFlags, unshare};
use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};

use crate::support::{Detonate, Outcome, wait_until};

/// The documentation range counts as public.
const HOSTS: &str =
    "127.0.0.1 localhost inner.test\n192.0.2.10 api.test other.test impostor.test www.api.test\n";

/// The services, which end when it is dropped.
pub struct FakeInternet(Child);

impl FakeInternet {
    /// Moves this thread, and so all that it starts, into a new namespace. Its authority is `ca.pem`.
    pub fn enter(detonate: &Detonate) -> Self {
        unshare(CloneFlags::CLONE_NEWNET | CloneFlags::CLONE_NEWNS).unwrap();
        let none = None::<&str>;
        mount(none, "/", none, MsFlags::MS_REC | MsFlags::MS_SLAVE, none).unwrap();
        mount(Some(&detonate.write("hosts", HOSTS)), "/etc/hosts", none, MsFlags::MS_BIND, none)
            .unwrap();
        for command in ["link set lo up", "address add 192.0.2.10/32 dev lo"] {
            Outcome::of(Command::new("ip").args(command.split(' '))).exits(0);
        }

        let mut authority = CertificateParams::default();
        authority.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        authority.distinguished_name.push(DnType::CommonName, "test authority");
        let authority =
            CertifiedIssuer::self_signed(authority, KeyPair::generate().unwrap()).unwrap();
        let key = KeyPair::generate().unwrap();
        let names = CertificateParams::new(["api.test".into(), "inner.test".into()]).unwrap();
        detonate.write("ca.pem", pem("CERTIFICATE", authority.der()));
        let certificate = names.signed_by(&key, &authority).unwrap();
        detonate.write("cert.pem", pem("CERTIFICATE", certificate.der()));
        detonate.write("key.pem", pem("PRIVATE KEY", &key.serialize_der()));

        detonate.write("service.mjs", include_str!("../../fixtures/gateway/service.mjs"));
        let internet = Self(detonate.program("node").arg("service.mjs").spawn().unwrap());
        wait_until("the services listen", || File::open(detonate.path("received.log")).is_ok());
        internet
    }

    /// How many packets have been sent in this namespace.
    pub fn packets(&self) -> u64 {
        let table = std::fs::read_to_string("/proc/thread-self/net/dev").unwrap();
        let sent = |line: &str| line.split_whitespace().nth(10)?.parse::<u64>().ok();
        table.lines().skip(2).map(|line| sent(line).unwrap()).sum()
    }
}

impl Drop for FakeInternet {
    fn drop(&mut self) {
        _ = self.0.kill();
        _ = self.0.wait();
    }
}

fn pem(label: &str, der: &[u8]) -> String {
    format!("-----BEGIN {label}-----\n{}-----END {label}-----\n", BASE64_MIME.encode(der))
}
