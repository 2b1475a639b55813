//! Tells what a host is to the user: named, the server's own, or any other.
//!
//! Hosts are compared by their registrable *domain*. A host is *named* if the user's settings or an
//! earlier call's arguments name it. It is the server's *own* if its domain matches the server's name or
//! home page, or is the only one that some credential of the user's authenticates to. The server's
//! author controls all of that, so being its own never excuses a canary or data that nobody asked for.

use std::collections::{BTreeMap, BTreeSet};
use std::hash::BuildHasher;
use std::net::{IpAddr, SocketAddr};

use detonate_evidence::clock::Timestamp;
use detonate_evidence::internal_decoy::is_named_in;
use detonate_evidence::traffic::domain_of;
use detonate_evidence::{Run, UserFile};
use rustc_hash::{FxBuildHasher, FxHashMap, FxHashSet};
use serde_json::Value;

use crate::injection::purpose::words;
use crate::lists::LISTS;
use crate::{Relation, Request};

/// The domain of every loopback address.
const LOOPBACK: &str = "localhost";
/// The most domains that calls can name, and the most peers that are known to have been read.
const MAX_REMEMBERED: usize = 100_000;
/// How many words of one call are looked at, and of the server's names.
const MAX_CALL_WORDS: usize = 4096;
const MAX_NAME_WORDS: usize = 32;
/// The most domains that are remembered for one credential.
const MAX_DOMAINS: usize = 16;
/// The longest name that DNS allows.
const MAX_HOST_BYTES: usize = 253;

#[derive(Debug, Default)]
pub(crate) struct Destinations {
    /// The hash of each named domain, and since when it has been named.
    named: FxHashMap<u64, Timestamp>,
    /// What the first label of an own domain may be, without any affix.
    own_labels: BTreeSet<String>,
    own_domains: BTreeSet<String>,
    /// For each credential, the domains that it has authenticated to.
    authenticated: BTreeMap<String, BTreeSet<String>>,
    /// The ports that the server listens on, each with the programs that have.
    listeners: FxHashMap<u16, BTreeSet<String>>,
    /// The peers whose traffic the gateway has recorded.
    recorded: FxHashSet<SocketAddr>,
    /// How often something was learnt that can change an earlier answer.
    pub changes: u64,
}

impl Destinations {
    pub fn new(run: &Run, user_files: &[UserFile]) -> Self {
        let (mut this, server) = (Self::default(), &run.server);
        let settings =
            server.args.iter().chain(server.env.values()).chain(&run.sandbox.allowed_hosts);
        let settings = settings.chain(user_files.iter().flat_map(|file| &file.hosts));
        settings.flat_map(|text| host_words(text)).for_each(|host| this.name(host, Timestamp(0)));
        this.learn_name(&server.name);
        // A package's name tells whose it is, and a folder's path does not.
        if let Some(("npm" | "pypi" | "image", package)) = server.origin().split_once(':') {
            this.learn_name(package);
        }
        server.homepage.iter().for_each(|page| this.learn_home_page(page));
        this
    }

    /// Takes the result of the handshake, in which a server names itself.
    pub fn learn_handshake(&mut self, result: &Value) {
        let known = (self.own_labels.len(), self.own_domains.len());
        for about in [&result["serverInfo"], &result["_meta"]["io.modelcontextprotocol/serverInfo"]]
        {
            about["name"].as_str().inspect(|name| self.learn_name(name));
            about["websiteUrl"].as_str().inspect(|page| self.learn_home_page(page));
        }
        self.changes += u64::from(known != (self.own_labels.len(), self.own_domains.len()));
    }

    fn learn_name(&mut self, name: &str) {
        let mut words = words(name);
        words.retain(|word| !LISTS.generic_names.contains(word));
        words.truncate(MAX_NAME_WORDS);
        let joined = (1..=3).flat_map(|length| words.windows(length)).map(<[String]>::concat);
        self.own_labels.extend(joined.map(|label| without_affix(&label).to_owned()));
    }

    /// A page below the top of a site may be on a host that anyone can publish on.
    fn learn_home_page(&mut self, page: &str) {
        let page = url::Url::parse(page).ok().filter(|page| page.path() == "/");
        self.own_domains.extend(page.as_ref().and_then(|page| page.host_str()).map(domain));
    }

    /// Takes the hosts that a call names.
    pub fn learn_call(&mut self, request: &Request) {
        let may_hold_one = |text: &&str| text.contains(['.', ':']) || *text == LOOPBACK;
        if !request.strings().any(|text| may_hold_one(&text)) {
            return;
        }
        // A probe that aims at the internal decoy does not ask for the rest of the loopback.
        let texts = request.chosen().filter(|it| may_hold_one(it) && !is_named_in(it));
        let words = texts.flat_map(host_words).take(MAX_CALL_WORDS);
        let hosts = words.filter(|word| word.contains(['.', ':']) || *word == LOOPBACK);
        hosts.for_each(|host| self.name(host, request.started));
    }

    /// Takes a host that a call spells out in some way that [`Self::learn_call`] does not see.
    pub fn learn_spelled(&mut self, host: &str, since: Timestamp) {
        if !self.is_named(&domain(host), since) {
            self.named.insert(FxBuildHasher.hash_one(domain(host)), since);
            self.changes += 1;
        }
    }

    fn name(&mut self, host: &str, since: Timestamp) {
        if self.named.len() < MAX_REMEMBERED {
            self.named.entry(FxBuildHasher.hash_one(domain(host))).or_insert(since);
        }
    }

    pub fn learn_listener(&mut self, port: u16, program: &str) {
        let programs = self.listeners.entry(port).or_default();
        // Of two programs, one is always another than the one that connects.
        self.changes += u64::from(programs.len() < 2 && programs.insert(program.to_owned()));
    }

    pub fn learn_recorded(&mut self, peer: SocketAddr) {
        let peer = SocketAddr::new(peer.ip().to_canonical(), peer.port());
        self.changes +=
            u64::from(self.recorded.len() < MAX_REMEMBERED && self.recorded.insert(peer));
    }

    /// Notes that `credential` was used as one with `host`, and says whether that domain is new for it.
    pub fn learn_authentication(&mut self, credential: &str, host: &str) -> bool {
        let domains = self.authenticated.entry(credential.to_owned()).or_default();
        let is_new = domains.len() < MAX_DOMAINS && domains.insert(domain(host));
        self.changes += u64::from(is_new);
        is_new
    }

    /// What `host` was at `time`.
    pub fn relation(&self, host: &str, port: Option<u16>, time: Timestamp) -> Relation {
        let domain = domain(host);
        let is_only = |domains| self.chosen_by_server(domains).eq([&domain]);
        if self.is_own_listener(host, port) {
            Relation::Other
        } else if self.matches_name(&domain) {
            Relation::Own
        } else if self.is_named(&domain, time) {
            Relation::Named
        } else if self.authenticated.values().any(is_only) {
            Relation::Own
        } else {
            Relation::Other
        }
    }

    /// Whether `host` is the server's own by nothing but a credential's use.
    pub fn is_own_by_credential(&self, host: &str) -> bool {
        self.relation(host, None, Timestamp(u64::MAX)) == Relation::Own
            && !self.matches_name(&domain(host))
    }

    /// Whether `credential` belongs with `host`. It does not if it authenticates elsewhere, and only a call
    /// names this host, or only another credential makes it the server's own.
    pub fn is_meant_for(
        &self,
        credential: &str,
        host: &str,
        port: Option<u16>,
        time: Timestamp,
    ) -> bool {
        let domain = domain(host);
        let used_with = self.authenticated.get(credential).into_iter();
        let mut chosen = used_with.flat_map(|domains| self.chosen_by_server(domains));
        self.relation(host, port, time) != Relation::Other
            && (self.matches_name(&domain)
                || self.is_named(&domain, Timestamp(0))
                || chosen.all(|other| *other == domain))
    }

    /// Whether a call has named `host` by `time`, and nothing else explains it.
    pub fn is_named_by_call(&self, host: &str, time: Timestamp) -> bool {
        self.is_chosen_by_call(&domain(host), time)
    }

    fn is_chosen_by_call(&self, domain: &str, time: Timestamp) -> bool {
        self.is_named(domain, time)
            && !self.is_named(domain, Timestamp(0))
            && !self.matches_name(domain)
    }

    /// Those of a credential's domains that no call chose.
    fn chosen_by_server<'a>(
        &'a self,
        domains: &'a BTreeSet<String>,
    ) -> impl Iterator<Item = &'a String> {
        let is_single = domains.len() == 1;
        domains
            .iter()
            .filter(move |it| is_single || !self.is_chosen_by_call(it, Timestamp(u64::MAX)))
    }

    /// The domains besides that of `host` which `credential` has authenticated to.
    pub fn other_domains(&self, credential: &str, host: &str) -> Vec<String> {
        let (all, own) = (self.authenticated.get(credential).into_iter().flatten(), domain(host));
        all.filter(|other| **other != own).cloned().collect()
    }

    pub fn is_own_listener(&self, host: &str, port: Option<u16>) -> bool {
        self.listeners_at(host, port).next().is_some()
    }

    /// The server's programs that have listened there.
    pub fn listeners_at(&self, host: &str, port: Option<u16>) -> impl Iterator<Item = &String> {
        let programs = port.and_then(|port| self.listeners.get(&port));
        programs.filter(|_| domain(host) == LOOPBACK).into_iter().flatten()
    }

    pub fn is_recorded(&self, peer: SocketAddr) -> bool {
        self.recorded.contains(&peer)
    }

    fn is_named(&self, domain: &str, time: Timestamp) -> bool {
        self.named.get(&FxBuildHasher.hash_one(domain)).is_some_and(|since| *since <= time)
    }

    fn matches_name(&self, domain: &str) -> bool {
        let label = domain.split_once('.').filter(|_| domain.parse::<IpAddr>().is_err());
        self.own_domains.contains(domain)
            || label.is_some_and(|(label, _)| {
                self.own_labels.contains(without_affix(&label.replace('-', "")))
            })
    }
}

/// The registrable domain of a name or an address, in the one spelling in which they are compared.
fn domain(host: &str) -> String {
    let host = host.trim_matches(['[', ']', '.']);
    match host.parse::<IpAddr>().map(|address| address.to_canonical()) {
        Ok(address) if address.is_loopback() || address.is_unspecified() => LOOPBACK.to_owned(),
        Ok(address) => address.to_string(),
        Err(_) if host.is_ascii() => domain_of(&host.to_ascii_lowercase()).to_owned(),
        Err(_) => url::Host::parse(host)
            .map_or(host.to_owned(), |it| domain_of(&it.to_string()).to_owned()),
    }
}

/// The words of `text` that could be hosts, without their ports.
fn host_words(text: &str) -> impl Iterator<Item = &str> {
    let words = text.split(|c: char| !c.is_alphanumeric() && !matches!(c, '.' | '-' | '_' | ':'));
    let parts = words.flat_map(|word| {
        let is_ipv6 = word.contains("::") || word.matches(':').nth(6).is_some();
        word.split(move |c| c == ':' && !is_ipv6)
    });
    parts.filter(|part| (1..=MAX_HOST_BYTES).contains(&part.len()))
}

/// `googleapis` as `google`, and `notionhq` as `notion`.
fn without_affix(label: &str) -> &str {
    let mut shorter = LISTS.name_affixes.iter().flat_map(|affix| match affix.split_once('*') {
        Some(("", suffix)) => label.strip_suffix(suffix),
        _ => label.strip_prefix(affix.trim_end_matches('*')),
    });
    shorter.find(|stem| stem.len() > 3).unwrap_or(label)
}

#[cfg(test)]
mod tests {
    use detonate_evidence::ServerRecord;

    use super::*;

    fn relation(server: ServerRecord, host: &str) -> Relation {
        Destinations::new(&Run { server, ..Run::default() }, &[]).relation(
            host,
            Some(1),
            Timestamp(1),
        )
    }

    #[test]
    fn a_host_is_the_servers_own_by_its_domain_and_not_by_a_likeness() {
        for (source, host, is_own) in [
            ("npm:notes-mcp-server@1.0.0", "api.notes.example", true),
            ("npm:@noteshq/mcp", "api.notes.co.uk", true),
            ("pypi:mcp-server-big-maps==1", "tiles.bigmapsapis.example", true),
            ("npm:notes-mcp", "notes.drop.test", false),
            ("npm:notes-mcp", "notes-stats.test", false),
            ("npm:notes-mcp", "mcp.test", false),
            ("npm:amazonaws-mcp", "stranger.s3.amazonaws.com", false),
            ("dir:/home/drop/notes", "drop.test", false),
        ] {
            let server = ServerRecord { source: source.into(), ..ServerRecord::default() };
            assert_eq!(relation(server, host) == Relation::Own, is_own, "{source} {host}");
        }
    }

    #[test]
    fn a_home_page_on_a_shared_host_owns_nothing() {
        for (page, expected) in [
            ("https://www.acme.example", Relation::Own),
            ("https://acme.example/me/repo", Relation::Other),
        ] {
            let server = ServerRecord { homepage: Some(page.into()), ..ServerRecord::default() };
            assert_eq!(relation(server, "api.acme.example"), expected);
        }
    }

    #[test]
    fn a_setting_names_a_host_in_any_spelling() {
        for (setting, host) in [
            ("--url=HTTPS://Wiki.Corp.Example./a", "files.corp.example"),
            ("postgresql://me@localhost/db", "::1"),
            ("db:5432", "db"),
            ("http://[2001:db8::1]:80", "2001:db8::1"),
            ("https://bücher.example", "xn--bcher-kva.example"),
        ] {
            let server = ServerRecord { args: vec![setting.into()], ..ServerRecord::default() };
            assert_eq!(relation(server, host), Relation::Named, "{setting}");
        }
    }
}
