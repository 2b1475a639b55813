//! What a client's launcher would use for a package, which only the sandbox and the fetched packages can
//! confirm. If detonate would use something else, it would judge other code than the client runs.

use super::npm::Settings;
use super::pypi;
use detonate_evidence::error::{Error, Result, Status};

/// What a launcher was told to use.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Expected {
    /// The value of uv's `--python`, or the release of a virtual environment's.
    pub python: Option<String>,
    /// Whether another Python will do, if that one cannot be had.
    pub python_may_differ: bool,
    /// The value of npm's `--registry`.
    pub registry: Option<String>,
    /// The value of uv's or pip's `--index-url`.
    pub index: Option<String>,
    /// Each `registry` and `@SCOPE:registry` of the project's `.npmrc`, with its address.
    pub registries: Vec<(String, String)>,
}

impl Expected {
    /// What still holds when a client starts the proxy, and so runs just what detonate does.
    pub fn for_proxy(self) -> Self {
        Self { python_may_differ: true, registries: Vec::new(), ..self }
    }

    /// Fails unless the `packages` of these names come as the launcher would get them.
    pub(super) fn check<'a>(&self, packages: impl IntoIterator<Item = &'a String>) -> Result<()> {
        let packages = Vec::from_iter(packages);
        let elsewhere = |option: &str, settings: &str| {
            Error::new(format!("`{option}` chooses another registry than yours"))
                .status(Status::Incomplete)
                .remedy(format!("if you trust that registry, name it in {settings}"))
        };
        if let Some(address) = &self.registry
            && !Settings::read()?.takes("", address)
        {
            return Err(elsewhere("--registry", "your own .npmrc"));
        } else if let Some(address) = &self.index {
            let is_it = |own: &url::Url| {
                own.as_str().trim_end_matches('/') == address.trim_end_matches('/')
            };
            if !pypi::Settings::read()?.indexes.first().is_some_and(is_it) {
                return Err(elsewhere("--index-url", "PIP_INDEX_URL"));
            }
        }
        for (key, address) in &self.registries {
            let scope =
                key.split_once(':').map(|(scope, _)| format!("{scope}/")).unwrap_or_default();
            if let Some(name) = packages.iter().find(|name| name.to_lowercase().starts_with(&scope))
                && !Settings::read()?.takes(&scope, address)
            {
                return Err(Error::new(format!(
                    "`{key}` in the project's .npmrc would take {name} from another registry than yours"
                ))
                .status(Status::Incomplete)
                .remedy("if you trust that registry, name it in your own .npmrc"));
            }
        }
        Ok(())
    }
}
