//! What a client's launcher would use for a package, which only the sandbox and the fetched packages can
//! confirm. If detonate would use something else, it would judge other code than the client runs.

use super::npm::Settings;
use detonate_evidence::error::{Error, Result, Status};

/// What a launcher was told to use.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Expected {
    /// The value of uv's `--python`.
    pub python: Option<String>,
    /// Each `registry` and `@SCOPE:registry` of the project's `.npmrc`, with its address.
    pub registries: Vec<(String, String)>,
}

impl Expected {
    /// Fails unless the `packages` of these names come as the launcher would get them.
    pub(super) fn check<'a>(&self, packages: impl IntoIterator<Item = &'a String>) -> Result<()> {
        let packages = Vec::from_iter(packages);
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
