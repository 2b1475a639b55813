//! The public registries, for a user whose settings name no other. Their addresses are those that this
//! machine's npm and pip are built with. Each is asked once, with no setting of the user's in view.

use std::process::{Command, Stdio};

use url::Url;

use super::cache::CacheEntry;
use detonate_broker::sandbox::interpreters;
use detonate_evidence::error::{Error, Result};

pub(super) fn npm() -> Result<String> {
    let question = || {
        let node = interpreters::node()?.program;
        let path = std::env::join_paths([node.parent()?, "/usr/bin".as_ref(), "/bin".as_ref()]);
        let mut npm = Command::new("npm");
        npm.env_clear().env("PATH", path.ok()?).args(["config", "get", "registry"]);
        npm.args(["--userconfig=/dev/null", "--globalconfig=/nonexistent", "--logs-max=0"]);
        Some(npm)
    };
    ask("npm", question).map_err(|error| error.remedy("install npm, or set npm_config_registry"))
}

pub(super) fn pypi() -> Result<String> {
    let question = || {
        let mut pip = Command::new(interpreters::python()?.program);
        pip.env_clear().envs([("PIP_CONFIG_FILE", "/dev/null"), ("COLUMNS", "999")]);
        pip.args(["-m", "pip", "install", "--help"]);
        Some(pip)
    };
    ask("pip", question).map_err(|error| error.remedy("install pip, or set PIP_INDEX_URL"))
}

/// The first address in the answer of `manager`, or in what that says of its index.
fn ask(manager: &str, question: impl FnOnce() -> Option<Command>) -> Result<String> {
    let entry = CacheEntry::open("public-registry", &[manager])?;
    if let Some(address) = entry.read() {
        return Ok(address);
    }
    let answer = question()
        .and_then(|mut command| command.current_dir("/").stdin(Stdio::null()).output().ok());
    let text = String::from_utf8_lossy(answer.as_ref().map_or(&[], |it| &it.stdout));
    let start = text.find("--index-url <").unwrap_or(0);
    let address = text[start..].split([' ', '\n', ')']).find(|word| word.starts_with("https://"));
    let address: String =
        address.and_then(|it| Url::parse(it).ok()).map(Into::into).ok_or_else(|| {
            Error::new(format!(
                "your settings name no registry, and there is no {manager} to ask for its own"
            ))
        })?;
    entry.write(&address).map(|()| address)
}
