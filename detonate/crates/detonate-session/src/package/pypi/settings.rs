//! Reads the user's own pip settings: where Python packages come from, and how to reach those places.

use std::collections::BTreeMap;
use std::path::PathBuf;

use url::Url;

use crate::package::fetch::{Access, variable};
use crate::package::public;
use detonate_broker::sandbox::interpreters;
use detonate_evidence::error::{Error, Result};

pub(in crate::package) struct Settings {
    /// Each path ends in a slash.
    pub indexes: Vec<Url>,
    /// Pages and folders that list files of any package.
    pub(super) links: Vec<Url>,
    pub(super) access: Access,
}

/// The settings of one file that `pip install` takes. A value goes on in the indented lines after it.
fn parse(text: &str) -> BTreeMap<String, String> {
    let (mut section, mut settings) = ("", Vec::<(&str, String, String)>::new());
    for line in text.lines().filter(|line| !line.trim_start().starts_with(['#', ';'])) {
        let is_setting = line.split(['=', ':']).next().is_some_and(|key| key.ends_with(' '));
        if let Some(name) = line.trim().strip_prefix('[').and_then(|it| it.strip_suffix(']')) {
            section = name;
        } else if let Some((_, _, value)) = settings.last_mut().filter(|it| it.0 == section)
            && line.starts_with([' ', '\t'])
            && !is_setting
        {
            value.push_str(line);
        } else if let Some((key, value)) = line.split_once(['=', ':']) {
            settings.push((section, key.trim().to_lowercase().replace('_', "-"), value.to_owned()));
        }
    }
    let of = |name| settings.iter().filter(move |(section, ..)| *section == name);
    let ordered = of("global").chain(of("install"));
    ordered.map(|(_, key, value)| (key.clone(), value.trim().to_owned())).collect()
}

/// pip's files, with the one that wins last.
fn files() -> Vec<PathBuf> {
    let named = variable("PIP_CONFIG_FILE").map(PathBuf::from);
    if named.as_ref().is_some_and(|file| file.as_os_str() == "/dev/null") {
        return Vec::new();
    }
    let shared = variable("XDG_CONFIG_DIRS").unwrap_or("/etc/xdg".to_owned());
    let mut files: Vec<_> =
        std::env::split_paths(&shared).map(|it| it.join("pip/pip.conf")).collect();
    files.push("/etc/pip.conf".into());
    if let Some(home) =
        std::env::home_dir().filter(|_| !named.as_ref().is_some_and(|it| it.exists()))
    {
        let own = variable("XDG_CONFIG_HOME").map_or(home.join(".config"), PathBuf::from);
        files.extend([home.join(".pip/pip.conf"), own.join("pip/pip.conf")]);
    }
    let prefix = || Some(interpreters::python()?.program.ancestors().nth(2)?.to_owned());
    let site = variable("VIRTUAL_ENV").map(PathBuf::from).or_else(prefix);
    files.extend(site.map(|prefix| prefix.join("pip.conf")).into_iter().chain(named));
    files
}

impl Settings {
    pub fn read() -> Result<Self> {
        let texts = files().into_iter().map(|file| Access::read_settings(&file));
        let from_files: BTreeMap<_, _> = texts.flat_map(|text| parse(&text)).collect();
        let from_variable =
            |key: &str| variable(&format!("PIP_{}", key.replace('-', "_").to_uppercase()));
        let get = |key: &str| from_variable(key).or_else(|| from_files.get(key).cloned());
        let list = |key: &str| {
            get(key).unwrap_or_default().split_whitespace().map(str::to_owned).collect::<Vec<_>>()
        };
        let mut access = Access::new("your pip settings, which `pip config list` shows");
        access.proxy = get("proxy").filter(|proxy| !proxy.is_empty());
        access.unverified = list("trusted-host");
        access.identity_files.extend(get("client-cert").map(PathBuf::from));
        let bundles = ["REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE"].map(variable).into_iter().flatten();
        access.authority_files.extend(get("cert").into_iter().chain(bundles).map(PathBuf::from));
        access.read_netrc();

        // Someone who starts servers with uvx may have told only uv about their index.
        let main = from_variable("index-url")
            .or_else(|| ["UV_DEFAULT_INDEX", "UV_INDEX_URL"].into_iter().find_map(variable))
            .or_else(|| get("index-url"));
        let is_on = |value: String| ["1", "true", "yes", "on"].contains(&&*value.to_lowercase());
        let indexes = match get("no-index").is_some_and(is_on) {
            true => Vec::new(),
            false => [vec![main.map_or_else(public::pypi, Ok)?], list("extra-index-url")].concat(),
        };
        let mut locate = |address: String| {
            let path = || Url::from_file_path(std::path::absolute(&address).ok()?).ok();
            let url = if address.contains("://") { Url::parse(&address).ok() } else { path() };
            let mut url = url.ok_or_else(|| {
                Error::new("an index in your pip settings is not an address")
                    .remedy("pip config list")
            })?;
            access.adopt(&mut url);
            Ok(url)
        };
        let indexes = indexes.iter().map(|it| locate(format!("{}/", it.trim_end_matches('/'))));
        let indexes = indexes.collect::<Result<_>>()?;
        let links = list("find-links").into_iter().map(locate).collect::<Result<_>>()?;
        Ok(Self { indexes, links, access })
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_commands_section_wins_and_a_value_may_span_lines() {
        let text = "[install]\r\nindex_url: https://b.test\r\n[global]\r\nindex-url = https://a.test\r\n\
            # a comment\r\nextra-index-url =\r\n  https://c.test/?a=b\r\n  https://d.test\r\n[list]\r\ncert = x";
        let settings = super::parse(text);
        assert_eq!(Vec::from_iter(settings.keys()), ["extra-index-url", "index-url"]);
        assert_eq!(settings["index-url"], "https://b.test");
        assert_eq!(settings["extra-index-url"], "https://c.test/?a=b  https://d.test");
    }
}
