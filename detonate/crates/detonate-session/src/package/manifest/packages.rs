//! Chooses one of a manifest's packages, and says where that comes from.

use std::path::Path;
use std::sync::LazyLock;

use regex::Regex;
use serde_json::Value;
use url::Url;

use super::Manifest;
use super::fields::{items, text};
use crate::package::selection::normalised;
use crate::package::{Bundle, Requirement, Source, npm, public, pypi};
use detonate_evidence::error::{Error, Result, Status};

/// The kinds of package that can run, the one that is preferred first. An image needs an engine.
const KINDS: [&[&str]; 2] = [&["npm", "pypi", "mcpb"], &["oci", "docker"]];

static EXTRAS: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r"([\w.-]+)(\[[\w., -]+\])").expect("the pattern is valid"));

pub(super) fn kind(package: &Value) -> String {
    text(package, &["registryType", "registryName"]).to_lowercase()
}

pub(super) fn identifier(package: &Value) -> &str {
    text(package, &["identifier", "name"])
}

/// The package that the user chose, or else the first that is likeliest to run here.
pub(super) fn choose<'a>(packages: &[&'a Value], choice: Option<&str>) -> Option<&'a Value> {
    let is_chosen = |(number, package): &(usize, &&Value)| {
        choice.is_none_or(|it| {
            [&*kind(package), identifier(package), &number.to_string()].contains(&it)
        })
    };
    let ranked = (1..).zip(packages).filter(is_chosen).filter_map(|(_, &package)| {
        let rank = KINDS.iter().position(|kinds| kinds.contains(&&*kind(package)))?;
        // A bundle of a compiled server is often published once for each platform.
        let other_machines: &[&str] = if cfg!(target_arch = "aarch64") {
            &["x86_64", "amd64", "x64"]
        } else {
            &["arm64", "aarch64"]
        };
        let name = identifier(package).to_lowercase();
        let mut words =
            ["darwin", "macos", "windows", "win32", "win64"].iter().chain(other_machines);
        Some(((kind(package) == "mcpb" && words.any(|it| name.contains(it)), rank), package))
    });
    ranked.min_by_key(|(rank, _)| *rank).map(|(_, package)| package)
}

/// `package` as a source. `manifest` is the file that names it.
pub(super) fn source(package: &Value, manifest: &Path) -> Result<Source> {
    let (name, version) = (identifier(package), text(package, &["version"]));
    let with_version = |name: &str, mark: &str| {
        if version.is_empty() { name.to_owned() } else { format!("{name}{mark}{version}") }
    };
    match kind(package).as_str() {
        "npm" => {
            let named = Requirement::npm(name)?;
            Ok(Source::Npm(if named.versions.is_empty() {
                Requirement::npm(&with_version(&named.name, "@"))?
            } else {
                named
            }))
        }
        "pypi" => {
            let mut named = Requirement::pypi(name)?;
            let words = items(package, "runtimeArguments")
                .flat_map(|it| ["name", "value", "default"].map(|key| text(it, &[key])));
            let mut extras = words.flat_map(|word| EXTRAS.captures_iter(word));
            if let Some(found) =
                extras.find(|found| normalised(&found[1]) == normalised(&named.name))
            {
                named.extras = found[2].to_owned();
            }
            let whole = if named.versions.is_empty() {
                with_version(&named.to_string(), "@")
            } else {
                named.to_string()
            };
            Requirement::pypi(&whole).map(Source::Pypi)
        }
        "mcpb" => {
            let hash = text(package, &["fileSha256"]);
            let place = if name.contains("://") {
                name.into()
            } else {
                manifest.with_file_name(name).display().to_string()
            };
            Bundle::parse(&if hash.is_empty() { place } else { format!("{place}#sha256={hash}") })
                .map(Source::Bundle)
        }
        _ => {
            let base = Url::parse(text(package, &["registryBaseUrl"])).ok();
            let host =
                base.as_ref().map(|it| &it[url::Position::BeforeHost..url::Position::AfterPort]);
            let has_host =
                name.split_once('/').is_some_and(|(first, _)| first.contains(['.', ':']));
            // A name with no host means Docker's own registry, which manifests spell in several ways.
            let host = host.filter(|host| !has_host && host.rsplit('.').nth(1) != Some("docker"));
            let has_tag = name.rsplit('/').next().is_some_and(|last| last.contains([':', '@']));
            let name = if has_tag { name.to_owned() } else { with_version(name, ":") };
            let is_plain = name.starts_with(|c: char| c.is_ascii_alphanumeric())
                && !name.contains(char::is_whitespace);
            let image = host.map_or(name.clone(), |host| format!("{host}/{name}"));
            is_plain
                .then_some(Source::Image(image))
                .ok_or_else(|| Error::usage(format!("`{name}` is not the name of an image")))
        }
    }
}

impl Manifest {
    /// Fails if the package is in a registry that the user does not use. Theirs stands in for the public one.
    pub(super) fn check_registry(&self) -> Result<()> {
        let address = text(&self.package, &["registryBaseUrl"]);
        let is_at = |other: &str| {
            Url::parse(other).ok().map(|it| it.origin())
                == Url::parse(address).ok().map(|it| it.origin())
        };
        let is_users = match &*self.source {
            _ if address.is_empty() => true,
            Source::Npm(package) => {
                npm::Settings::read()?.takes(&package.name, address) || is_at(&public::npm()?)
            }
            Source::Pypi(_) => {
                pypi::Settings::read()?.indexes.iter().any(|it| is_at(it.as_str()))
                    || is_at(&public::pypi()?)
            }
            _ => true,
        };
        let refusal = Error::new(format!(
            "{} takes its package from {address}, which is not your registry",
            self.path.display()
        ));
        let refusal = refusal
            .status(Status::Incomplete)
            .remedy("if you trust that registry, name it in your own npm or pip settings");
        if is_users { Ok(()) } else { Err(refusal) }
    }
}
