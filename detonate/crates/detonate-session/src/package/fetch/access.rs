//! What the user's settings say of how to reach a registry or a repository.

use std::path::{Path, PathBuf};

use data_encoding::BASE64;
use percent_encoding::percent_decode_str;
use url::Url;

/// Logins, certificates and the proxy. Without a proxy here, `HTTPS_PROXY` and its kin apply.
#[derive(Clone, Default)]
pub(in crate::package) struct Access {
    /// Where these are set, for a remedy.
    pub settings: &'static str,
    pub proxy: Option<String>,
    pub no_proxy: Option<String>,
    /// Files, or folders of them, with certificates to trust besides the system's.
    pub authority_files: Vec<PathBuf>,
    /// More such certificates, as PEM.
    pub authorities: String,
    /// The files of a client's certificate and key.
    pub identity_files: Vec<PathBuf>,
    /// The hosts whose certificates are not checked, as `HOST[:PORT]` or `*`.
    pub unverified: Vec<String>,
    /// Each `Authorization`, with the start of the addresses that it is for: `//HOST[:PORT]/PATH`, or
    /// `HOST` for any of that host's.
    logins: Vec<(String, String)>,
}

/// A variable of our environment, unless it is empty.
pub(in crate::package) fn variable(name: &str) -> Option<String> {
    std::env::var(name).ok().filter(|value| !value.is_empty())
}

/// `//HOST[:PORT]/`.
fn top(url: &Url) -> String {
    format!("//{}/", &url[url::Position::BeforeHost..url::Position::AfterPort])
}

impl Access {
    pub fn new(settings: &'static str) -> Self {
        Self { settings, ..Self::default() }
    }

    /// The `Authorization` for a user's name and password.
    pub fn basic(user: &str, password: &str) -> String {
        format!("Basic {}", BASE64.encode(format!("{user}:{password}").as_bytes()))
    }

    pub fn add_login(&mut self, start: String, authorization: String) {
        self.logins.push((start, authorization));
    }

    /// Makes `authorization` the login for all of `url`'s origin.
    pub fn log_in_at(&mut self, url: &Url, authorization: String) {
        self.add_login(top(url), authorization);
    }

    /// Moves the login out of the address of a service. Whichever login that service has then
    /// serves its whole origin, since its files may be at other paths.
    pub fn adopt(&mut self, url: &mut Url) {
        let decode = |text| percent_decode_str(text).decode_utf8_lossy().into_owned();
        let (user, password) = (decode(url.username()), url.password().map(decode));
        if !user.is_empty() || password.is_some() {
            _ = (url.set_username(""), url.set_password(None));
            let login = Self::basic(&user, &password.unwrap_or_default());
            self.add_login(top(url) + &url.path()[1..], login);
        }
        if let Some(login) = self.login(url).map(str::to_owned) {
            self.log_in_at(url, login);
        }
    }

    /// Adds the logins of the user's netrc file.
    pub fn read_netrc(&mut self) {
        let file = variable("NETRC").map(PathBuf::from);
        let file = file.or_else(|| Some(std::env::home_dir()?.join(".netrc")));
        self.add_netrc(&file.as_deref().map(Self::read_settings).unwrap_or_default());
    }

    /// The `default` entry is left out: an index may link to any host.
    fn add_netrc(&mut self, text: &str) {
        let lines = text.lines().filter(|line| !line.trim_start().starts_with('#'));
        let mut words = lines.flat_map(str::split_whitespace).map(|word| word.trim_matches('"'));
        let mut entries: Vec<[&str; 3]> = Vec::new();
        while let Some(word) = words.next() {
            let field = ["machine", "login", "password"].iter().position(|name| *name == word);
            entries.extend(matches!(word, "machine" | "default").then_some([""; 3]));
            if let Some((field, entry)) = field.zip(entries.last_mut()) {
                entry[field] = words.next().unwrap_or_default();
            }
        }
        for [host, user, password] in entries.into_iter().filter(|[host, ..]| !host.is_empty()) {
            self.add_login(host.to_lowercase(), Self::basic(user, password));
        }
    }

    /// The text of a settings file, or nothing if it is missing.
    pub fn read_settings(file: &Path) -> String {
        encoding_rs::UTF_8.decode(&std::fs::read(file).unwrap_or_default()).0.into_owned()
    }

    /// The login whose start is the longest that fits, and of those the first.
    pub fn login(&self, url: &Url) -> Option<&str> {
        let address = top(url) + url.path().trim_start_matches('/');
        let fits = |start: &str| address.starts_with(start) || Some(start) == url.host_str();
        let fitting = self.logins.iter().rev().filter(|(start, _)| fits(start));
        fitting.max_by_key(|(start, _)| start.len()).map(|(_, login)| login.as_str())
    }

    pub(super) fn verifies(&self, url: &Url) -> bool {
        let names =
            ["*", url.host_str().unwrap_or_default(), top(url).trim_matches('/')].map(String::from);
        !self.unverified.iter().any(|host| names.contains(host))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_login_goes_only_to_its_own_service() {
        let mut access = Access::default();
        access.add_netrc("# x\nmachine b.test\n login me password pw\ndefault login a password b");
        access.add_login("//a.test/team/".into(), "Bearer team".into());
        let mut index = Url::parse("https://u:p%40ss@c.test:8443/simple/").unwrap();
        access.adopt(&mut index);
        assert_eq!(index.as_str(), "https://c.test:8443/simple/");
        let login = |url| access.login(&Url::parse(url).unwrap());
        assert_eq!(login("https://a.test/team/x"), Some("Bearer team"));
        assert_eq!(login("https://b.test:444/x"), Some(&*Access::basic("me", "pw")));
        assert_eq!(login("https://c.test:8443/files/x"), Some(&*Access::basic("u", "p@ss")));
        for other in ["https://a.test/x", "https://a.test.example/team/", "https://c.test/simple/"]
        {
            assert_eq!(login(other), None, "{other}");
        }
    }
}
