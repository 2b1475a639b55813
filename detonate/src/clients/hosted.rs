//! Turns a hosted server's entry into a URL and headers, and decides which of the user's variables they may carry.
//!
//! A config may be a stranger's, and could name any secret beside any host. So a variable is sent only if the
//! config is the user's own, the user *allows* it for that host, or it goes in a header to this machine.

use std::collections::BTreeSet;
use std::fmt;
use std::str::FromStr;
use std::sync::LazyLock;

use clap::ValueEnum as _;
use regex::{Captures, Regex};
use url::{Host, Url};

use super::entry::{RawEntry, pairs};
use super::expand::{Reference, Variables};
use super::launch::{proxy_flags, server_among, values_of};
use crate::evidence::Transport;
use crate::transport::Header;

/// The tables of headers: the usual one, and Codex's.
pub(super) const HEADER_KEYS: [&str; 2] = ["headers", "http_headers"];
/// Codex's key for the variable that holds a token.
pub(super) const BEARER_KEY: &str = "bearer_token_env_var";
/// Codex's table of the headers whose values are in variables.
pub(super) const VARIABLE_HEADERS_KEY: &str = "env_http_headers";

/// What `--header` and a URL take from our environment.
static VARIABLE: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r"\$\{(\w+)\}").expect("the pattern is valid"));

/// A hosted server, as its entry is written. It may hold secrets, so it shows nothing of itself.
#[derive(Clone)]
pub struct Hosted {
    url: String,
    headers: Vec<(String, String)>,
    /// Headers that are left out unless their variable is set.
    optional: Vec<(String, String)>,
    transport: Option<Transport>,
    variables: Variables,
    /// Whether the client would contact it.
    is_enabled: bool,
}

/// The flags that reach a hosted server. `${NAME}` in them is a variable that may be sent.
#[derive(Clone, PartialEq, Eq)]
pub(crate) struct Request {
    pub url: String,
    pub headers: Vec<String>,
    pub transport: Option<Transport>,
    /// What goes where, if a variable does.
    pub note: Option<String>,
}

/// `NAME@HOST`: a variable that may be sent to a host.
#[derive(Clone, Debug)]
pub(crate) struct Allowed {
    name: String,
    host: Host,
}

impl FromStr for Allowed {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let parts = text.split_once('@').filter(|(name, _)| *name == variable_name(name));
        let allowed = parts.and_then(|(name, host)| Some((name.into(), Host::parse(host).ok()?)));
        let (name, host) = allowed.ok_or("give a variable's name and a host, with no port")?;
        Ok(Self { name, host })
    }
}

impl fmt::Debug for Hosted {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Hosted").finish_non_exhaustive()
    }
}

pub(super) fn is_url(text: &str) -> bool {
    text.split_once("://")
        .is_some_and(|(scheme, _)| ["http", "https"].contains(&&*scheme.to_lowercase()))
}

/// The transport that an entry names, in any client's spelling.
pub(super) fn transport_of(raw: &RawEntry) -> Option<Transport> {
    let named = ["type", "transportType", "transport"].iter().find_map(|key| raw.body.string(key));
    match named.unwrap_or(&raw.url()?.key).to_lowercase() {
        name if name == "sse" => Some(Transport::Sse),
        name => name.contains("http").then_some(Transport::Http),
    }
}

/// `github-token` as `GITHUB_TOKEN`. The name of a variable stays as it is.
fn variable_name(name: &str) -> String {
    let is_plain = |c: char| c.is_ascii_alphanumeric() || c == '_';
    if name.chars().all(is_plain) {
        return name.to_owned();
    }
    let name = name.trim_start_matches(|c: char| !c.is_ascii_alphabetic());
    name.replace(|c| !is_plain(c), "_").to_uppercase()
}

impl Hosted {
    /// The hosted server that `raw` names, itself or behind the proxy.
    pub(super) fn of(raw: &RawEntry) -> Option<Result<Self, String>> {
        let command = raw.command().unwrap_or_default();
        let flags = proxy_flags(&command).unwrap_or_default();
        let wrapped = server_among(flags)
            .map(String::as_str)
            .filter(|it| is_url(it) || it.starts_with(['$', '{']));
        let url = raw.url().and_then(|url| url.node.text()).or(wrapped)?;
        Some(Self::read(raw, url.trim(), flags))
    }

    fn read(raw: &RawEntry, url: &str, flags: &[String]) -> Result<Self, String> {
        let owned = |(name, value): (&str, &str)| (name.trim().to_owned(), value.trim().to_owned());
        let from_variable =
            |(name, variable): (&str, &str)| owned((name, &format!("${{{variable}}}")));
        let mut headers = Vec::new();
        for key in HEADER_KEYS {
            headers.extend(pairs(raw.body, key)?.into_iter().map(owned));
        }
        let bearer = raw.body.string(BEARER_KEY).map(|variable| format!("Bearer ${{{variable}}}"));
        headers.extend(bearer.map(|value| ("Authorization".to_owned(), value)));
        headers.extend(values_of(flags, "--header").filter_map(|it| it.split_once(':')).map(owned));
        let passed = values_of(flags, "--header-env").filter_map(|it| it.split_once('='));
        headers.extend(passed.map(from_variable));
        // The transport sets some itself, such as `Accept`.
        headers.retain(|(name, _)| Header::parse(&format!("{name}: x")).is_ok());

        // Goose and the proxy take a variable from the entry before they look in the environment.
        let env = raw.env()?;
        let from_entry = |text: &str| {
            let value = |found: &Captures| {
                let set = env.iter().rfind(|(name, _)| *name == found[1]);
                set.and_then(|(_, value)| value.clone()).unwrap_or_else(|| found[0].to_owned())
            };
            VARIABLE.replace_all(text, value).into_owned()
        };
        let flag =
            values_of(flags, "--transport").find_map(|it| Transport::from_str(it, true).ok());
        Ok(Self {
            url: from_entry(url),
            headers: headers.into_iter().map(|(name, value)| (name, from_entry(&value))).collect(),
            optional: pairs(raw.body, VARIABLE_HEADERS_KEY)?
                .into_iter()
                .map(from_variable)
                .collect(),
            transport: flag.or(transport_of(raw)),
            variables: Variables::of(raw),
            is_enabled: !raw.is_marked_disabled(),
        })
    }

    /// What to send, or why nothing is. `lookup` reads the user's environment.
    pub(crate) fn request(
        &self,
        is_users_own: bool,
        allowed: &[Allowed],
        lookup: impl Fn(&str) -> Option<String>,
    ) -> Result<Request, String> {
        let lookup = |name: &str| lookup(name).filter(|value| !value.trim().is_empty());
        // The client would ask for these, or read them from a file.
        let mut not_variables = BTreeSet::new();
        let mut normalise = |text: &str| {
            self.variables.replace(text, |Reference { name, is_variable, default }| {
                let variable = variable_name(name);
                not_variables.extend((!is_variable).then(|| variable.clone()));
                let default = default.filter(|_| lookup(&variable).is_none()).map(String::from);
                self.variables.known(name).or(default).unwrap_or(format!("${{{variable}}}"))
            })
        };
        let names_in = |text: &str| {
            BTreeSet::from_iter(VARIABLE.captures_iter(text).map(|found| found[1].to_owned()))
        };
        let is_set =
            |(_, value): &&(_, String)| names_in(value).iter().all(|it| lookup(it).is_some());
        let headers = self.headers.iter().chain(self.optional.iter().filter(is_set));
        let headers: Vec<_> =
            headers.map(|(name, value)| format!("{name}: {}", normalise(value))).collect();
        let mut url = normalise(&self.url);
        let (in_url, all) = (names_in(&url), names_in(&format!("{url}\n{}", headers.join("\n"))));

        let parse = |value: &dyn Fn(&str) -> Option<String>| {
            let url =
                VARIABLE.replace_all(&url, |found: &Captures| value(&found[1]).unwrap_or_default());
            Some(Url::parse(&url).ok().filter(|_| is_url(&url))?.host()?.to_owned())
        };
        let host = parse(&lookup);
        // A host that a variable chooses may be made of a secret.
        let shown = host
            .as_ref()
            .filter(|_| host == parse(&|_| None))
            .map_or("HOST".into(), Host::to_string);
        let is_here = match &host {
            Some(Host::Ipv4(address)) => address.is_loopback(),
            Some(Host::Ipv6(address)) => address.is_loopback(),
            host => *host == Some(Host::Domain("localhost".to_owned())),
        };
        let may_send = |name: &&String| {
            allowed.iter().any(|it| it.name == **name && Some(&it.host) == host.as_ref())
                || !not_variables.contains(*name)
                    && (is_users_own && self.is_enabled || is_here && in_url.is_empty())
        };
        let refused: Vec<&str> =
            all.iter().filter(|it| !may_send(it)).map(String::as_str).collect();
        let unset: Vec<&str> =
            all.iter().map(String::as_str).filter(|it| lookup(it).is_none()).collect();
        let flags = refused
            .iter()
            .map(|name| format!("--send {name}@{shown}"))
            .collect::<Vec<_>>()
            .join(" ");
        if !unset.is_empty() {
            let more = if flags.is_empty() { flags } else { format!(", and {flags}") };
            let (names, list) = (unset.join(" and "), unset.join(","));
            return Err(format!(
                "it needs {names}, which is not set; try: sudo --preserve-env={list}{more}"
            ));
        } else if host.is_none() {
            return Err("its URL is not http:// or https://".to_owned());
        } else if !refused.is_empty() {
            let names = refused.join(" and ");
            return Err(format!(
                "it would send your {names} to {shown}; try: {flags}, if you trust that host"
            ));
        }
        // A server's URL is known by its scheme, which a variable may hold.
        if let Some(first) = VARIABLE.captures(&url).filter(|_| !is_url(&url)) {
            url = url.replacen(&first[0], &lookup(&first[1]).unwrap_or_default(), 1);
        }
        let names = Vec::from_iter(all).join(" and ");
        let note = (!names.is_empty()).then(|| format!("sending your {names} to {shown}"));
        Ok(Request { url, headers, transport: self.transport, note })
    }
}
