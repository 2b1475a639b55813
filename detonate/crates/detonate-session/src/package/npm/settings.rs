//! Reads the user's own npm settings: which registry has which packages, and how to reach it.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::LazyLock;

use data_encoding::BASE64;
use regex::{Captures, Regex};
use url::Url;

use crate::package::fetch::{Access, variable};
use crate::package::public;
use detonate_broker::sandbox::interpreters;
use detonate_evidence::error::{Error, Result};

/// The settings that change what npm installs, and that it gets as they are.
const PASSED_ON: [&str; 3] = ["before", "legacy-peer-deps", "min-release-age"];

static VARIABLE: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r"\$\{(\w+)\??\}").expect("the pattern is valid"));

pub(in crate::package) struct Settings {
    /// By scope, such as `@a/`. The default's is empty.
    registries: BTreeMap<String, Url>,
    pub(super) access: Access,
    /// As variables.
    pub(super) passed_on: Vec<(String, String)>,
}

/// The settings of an `.npmrc`, in order. No variable is expanded.
pub(super) fn parse(text: &str) -> impl Iterator<Item = (&str, String)> {
    let lines = text.lines().map(str::trim).filter(|line| !line.starts_with([';', '#']));
    lines.filter_map(|line| line.split_once('=')).map(|(key, value)| {
        let value = value.trim();
        let bare = || value.split([';', '#']).next().unwrap_or(value).trim().trim_matches('\'');
        (key.trim(), serde_json::from_str(value).unwrap_or_else(|_| bare().to_owned()))
    })
}

impl Settings {
    /// Reads the global file, the user's and the environment. A project's file is not the user's word.
    pub fn read() -> Result<Self> {
        let from_environment = std::env::vars_os().filter_map(|(name, value)| {
            let (start, key) = name.to_str()?.split_at_checked("npm_config_".len())?;
            let key = match key.split_at_checked(1)? {
                ("/", _) => key.to_owned(),
                (first, rest) => format!("{first}{}", rest.replace('_', "-")).to_lowercase(),
            };
            let is_set = start.eq_ignore_ascii_case("npm_config_") && !value.is_empty();
            is_set.then_some((key, value.into_string().ok()?))
        });
        let from_environment: BTreeMap<_, _> = from_environment.collect();
        let named = |key: &str| from_environment.get(key).map(PathBuf::from);
        let prefix = named("prefix")
            .or_else(|| Some(interpreters::node()?.program.ancestors().nth(2)?.to_owned()));
        let files = [
            named("globalconfig").is_none().then(|| "/etc/npmrc".into()),
            named("globalconfig").or(prefix.map(|prefix| prefix.join("etc/npmrc"))),
            named("userconfig").or(std::env::home_dir().map(|home| home.join(".npmrc"))),
        ];
        let texts = files.iter().flatten().map(|file| Access::read_settings(file));
        Self::of(&texts.collect::<Vec<_>>().join("\n"), from_environment)
    }

    fn of(text: &str, from_environment: BTreeMap<String, String>) -> Result<Self> {
        let expand = |text: &str| {
            let value = |found: &Captures| variable(&found[1]).unwrap_or_default();
            VARIABLE.replace_all(text, value).into_owned()
        };
        let mut access = Access::new("your npm settings, which `npm config list` shows");
        let mut all = BTreeMap::new();
        for (key, value) in parse(text).map(|(key, value)| (expand(key), expand(&value))) {
            if key == "ca[]" {
                access.authorities += &format!("{value}\n");
            }
            all.insert(key, value);
        }
        all.extend(from_environment);
        all.retain(|key, value| !["", "null", "false"].contains(&&**value) || key == "strict-ssl");
        if !all.contains_key("registry") {
            all.insert("registry".to_owned(), public::npm()?);
        }
        let get = |key: &str| all.get(key).cloned();
        access.proxy = get("https-proxy").or(get("proxy"));
        access.no_proxy = get("noproxy");
        access.authorities += &get("ca").unwrap_or_default();
        let files = get("cafile").into_iter().chain(variable("NODE_EXTRA_CA_CERTS"));
        access.authority_files.extend(files.map(PathBuf::from));
        access.unverified.extend(get("strict-ssl").filter(|it| it == "false").map(|_| "*".into()));
        for (start, key) in all.keys().filter_map(|key| key.rsplit_once(':')) {
            let field = |name: &str| get(&format!("{start}:{name}")).unwrap_or_default();
            let login = match key {
                "_authToken" => format!("Bearer {}", field(key)),
                "_auth" => format!("Basic {}", field(key)),
                "_password" => {
                    let password = BASE64.decode(field(key).as_bytes()).unwrap_or_default();
                    Access::basic(&field("username"), &String::from_utf8_lossy(&password))
                }
                "certfile" => {
                    access.identity_files = vec![field(key).into(), field("keyfile").into()];
                    continue;
                }
                _ => continue,
            };
            access.add_login(format!("{}/", start.trim_end_matches('/')), login);
        }
        let mut registries = BTreeMap::new();
        for (key, address) in &all {
            let scope = key.strip_suffix(":registry").map(|scope| format!("{scope}/"));
            let Some(scope) = scope.or((key == "registry").then(String::new)) else { continue };
            let mut url = as_registry(address).ok_or_else(|| {
                Error::new(format!("`{key}` in your npm settings is not a web address"))
                    .remedy(format!("npm config set {key} URL"))
            })?;
            access.adopt(&mut url);
            registries.insert(scope, url);
        }
        let as_variable =
            |key: &&str| Some((format!("npm_config_{}", key.replace('-', "_")), get(key)?));
        Ok(Self {
            registries,
            passed_on: PASSED_ON.iter().filter_map(as_variable).collect(),
            access,
        })
    }

    /// The registry for a name, or for the scope `@a/`. Its path ends in a slash.
    pub(super) fn registry(&self, name: &str) -> Url {
        let fitting = self.registries.iter().rev().find(|(scope, _)| name.starts_with(*scope));
        fitting.expect("the empty scope fits every name").1.clone()
    }

    /// Whether the user takes that name or scope from the registry at `address`.
    pub fn takes(&self, name: &str, address: &str) -> bool {
        as_registry(address) == Some(self.registry(name))
    }
}

fn as_registry(address: &str) -> Option<Url> {
    let url = Url::parse(&format!("{}/", address.trim_end_matches('/'))).ok();
    url.filter(|url| matches!(url.scheme(), "http" | "https"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_scope_has_its_registry_and_each_registry_its_login() {
        let text = "; a comment\r\nregistry = \"https://old.test\"\r\n\
            @ours:registry=https://b.test/npm # ours\r\n\
            //b.test/npm/:_authToken=${CARGO_PKG_NAME}\r\n\
            //a.test/:username=me\r\n//a.test/:_password=cHc=\r\n";
        let environment = [("registry".to_owned(), "https://a.test".to_owned())];
        let settings = Settings::of(text, environment.into()).unwrap();
        let login = |name| settings.access.login(&settings.registry(name)).unwrap();
        assert!(settings.takes("@ours/x", "https://b.test/npm/"));
        assert!(settings.takes("@ours-too/x", "https://a.test"));
        assert_eq!(login("@ours/x"), "Bearer detonate-session");
        assert_eq!(login("x"), Access::basic("me", "pw"));
    }
}
