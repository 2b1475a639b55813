//! Plays the registry for npm in a fetch sandbox, and reads the user's real one.
//!
//! A *packument* is a registry's document on one package, with the manifest of each version.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::sync::LazyLock;

use hyper::body::Incoming;
use hyper::header::ACCEPT;
use hyper::{Method, Request, StatusCode};
use percent_encoding::percent_decode_str;
use regex::Regex;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use serde_json::value::RawValue;
use url::Url;

use super::{OUTSIDE, Settings};
use crate::mcp::envelope::without_lone_surrogates;
use crate::package::Requirement;
use crate::package::fetch::{self, Client, MIRROR, Response};
use crate::package::selection::Selection;
use detonate_evidence::error::{Context, Error, Result};

const JSON: &str = "application/json";
/// Followed by a number, the path of an archive that a packument names.
const LISTED: &str = "-/listed/";

/// The usual end of an archive's address, as lock files have it, and the scope in any other.
static ARCHIVE: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r"((?:@[\w.~-]+/)?[\w~-][\w.~-]*)/-/[\w@][\w@/.+~-]*\.tgz$|@[\w.~-]+/")
        .expect("the pattern is valid")
});

#[derive(Default, Deserialize, Serialize)]
#[serde(default)]
pub(super) struct Packument {
    name: String,
    #[serde(rename = "dist-tags")]
    pub tags: BTreeMap<String, Value>,
    pub versions: BTreeMap<String, Box<RawValue>>,
    pub time: Value,
}

impl Packument {
    /// One field of a version's manifest.
    pub fn field(&self, version: &str, name: &str) -> Value {
        let fields = self.versions.get(version).map_or("", |manifest| manifest.get());
        let fields: BTreeMap<String, &RawValue> = serde_json::from_str(fields).unwrap_or_default();
        fields.get(name).and_then(|raw| raw.get().parse().ok()).unwrap_or_default()
    }

    pub fn highest(&self, fits: impl Fn(&nodejs_semver::Version) -> bool) -> Option<&str> {
        let parse = |text: &'_ String| nodejs_semver::Version::parse(text).ok().filter(&fits);
        let parsed = self.versions.keys().filter_map(|text| Some((parse(text)?, text.as_str())));
        parsed.max().map(|(_, text)| text)
    }
}

pub(super) struct Mirror {
    pub settings: Settings,
    pub client: Client,
    selection: Selection,
    archives: RefCell<Vec<Url>>,
}

impl Mirror {
    pub fn new(selection: Selection) -> Result<Self> {
        let settings = Settings::read()?;
        let client = Client::new(settings.access.clone());
        Ok(Self { settings, client, selection, archives: RefCell::default() })
    }

    /// The selected versions of `name`, with every field.
    pub async fn packument(&self, name: &str) -> Result<Option<Packument>> {
        self.read(name, JSON).await
    }

    async fn read(&self, name: &str, accept: &str) -> Result<Option<Packument>> {
        let url = self.settings.registry(name).join(&name.replace('/', "%2f"));
        let url = url.context(format_args!("cannot ask for {name}"))?;
        let Some(page) = self.client.page(&url, accept).await? else { return Ok(None) };
        let mut packument: Packument =
            serde_json::from_str(&without_lone_surrogates(&page.text))
                .context(format_args!("cannot read what the registry says of {name}"))?;
        let Packument { versions, time, .. } = &mut packument;
        let count = versions.len();
        versions.retain(|version, _| self.selection.admits(name, version, time[version].as_str()));
        // A tag whose version is left out moves to the highest that is left.
        if versions.len() < count {
            let stable = packument.highest(|version| !version.is_prerelease());
            let highest = Value::from(stable.or(packument.highest(|_| true)));
            let is_left =
                |tag: &Value| tag.as_str().is_some_and(|it| packument.versions.contains_key(it));
            packument
                .tags
                .values_mut()
                .filter(|it| !is_left(it))
                .for_each(|it| *it = highest.clone());
            packument.tags.retain(|_, version| version.is_string());
        }
        Ok(Some(packument))
    }

    pub async fn answer(&self, request: Request<Incoming>) -> Result<Response> {
        let path = percent_decode_str(request.uri().path()).decode_utf8_lossy();
        let path = path.trim_start_matches('/');
        if request.method() != Method::GET {
            return Ok(fetch::status(StatusCode::METHOD_NOT_ALLOWED));
        } else if !Requirement::npm(path).is_ok_and(|it| it.name == path) {
            return self.archive(path).await;
        }
        // The short form that npm may ask for has no dates.
        let accept = request.headers().get(ACCEPT).and_then(|value| value.to_str().ok());
        let accept = accept.filter(|_| self.selection.before.is_none()).unwrap_or(JSON);
        let Some(mut packument) = self.read(path, accept).await? else {
            return Ok(fetch::status(StatusCode::NOT_FOUND));
        };
        for manifest in packument.versions.values_mut() {
            if let Some(redirected) = self.redirect_archive(manifest.get()) {
                *manifest = redirected;
            }
        }
        Ok(fetch::document(JSON, serde_json::to_string(&packument).unwrap_or_default()))
    }

    /// `manifest` with an address of ours for its archive, which the registry may keep on any host.
    fn redirect_archive(&self, manifest: &str) -> Option<Box<RawValue>> {
        #[derive(Deserialize)]
        struct Manifest<'a> {
            #[serde(borrow)]
            dist: Dist<'a>,
        }
        #[derive(Deserialize)]
        struct Dist<'a> {
            #[serde(borrow)]
            tarball: &'a RawValue,
        }
        let written = serde_json::from_str::<Manifest>(manifest).ok()?.dist.tarball.get();
        let mut archives = self.archives.borrow_mut();
        let ours = format!("\"http://{MIRROR}/{LISTED}{}.tgz\"", archives.len());
        archives.push(Url::parse(&serde_json::from_str::<String>(written).ok()?).ok()?);
        RawValue::from_string(manifest.replace(written, &ours)).ok()
    }

    /// What a lock file names is looked for in the user's registry, whichever host that file has.
    async fn archive(&self, path: &str) -> Result<Response> {
        let number = path.strip_prefix(LISTED).and_then(|it| it.strip_suffix(".tgz")?.parse().ok());
        let listed = number.and_then(|number: usize| self.archives.borrow().get(number).cloned());
        let found = ARCHIVE.captures(path);
        let mut url = self.settings.registry(found.as_ref().map_or("", |found| &found[0]));
        match found.filter(|found| found.get(1).is_some()) {
            Some(found) => url.set_path(&format!("{}{}", url.path(), &found[0])),
            None => url.set_path(path),
        }
        let missing = || match listed {
            Some(_) => Error::new("the registry lists an archive that it does not have")
                .remedy("name another version"),
            None => Error::new(format!("{path} is not in your registry")).remedy(OUTSIDE),
        };
        let file = self.client.file(listed.as_ref().unwrap_or(&url)).await?;
        Ok(file.map(fetch::relay).unwrap_or_else(|| {
            self.client.keep_failure(missing());
            fetch::status(StatusCode::NOT_FOUND)
        }))
    }
}
