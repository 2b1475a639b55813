//! Plays the index for pip in a fetch sandbox, and reads the user's real ones.
//!
//! It hands out only wheels. pip would run the code of a source archive just to learn its
//! dependencies, so a request for one is refused and noted.

use std::cell::RefCell;
use std::io::Write;
use std::sync::LazyLock;

use hyper::body::Incoming;
use hyper::{Request, StatusCode};
use pep440_rs::Version;
use percent_encoding::percent_decode_str;
use regex::Regex;
use serde_json::{Value, json};
use url::Url;

use super::Settings;
use crate::package::fetch::{self, Access, Client, Page, Response};
use crate::package::selection::{Selection, normalised};
use detonate_evidence::error::{Context, Error, Result};

/// PEP 691's form of a page. Only it has dates.
const JSON: &str = "application/vnd.pypi.simple.v1+json";
const ACCEPTED: &str = "application/vnd.pypi.simple.v1+json, text/html;q=0.1";

/// The attributes of a link, and one of them.
static ANCHOR: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r#"(?i)<a\s((?:"[^"]*"|'[^']*'|[^'">])*)>"#).expect("the pattern is valid")
});
static ATTRIBUTE: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r#"([\w-]+)(?:\s*=\s*("[^"]*"|'[^']*'|\S+))?"#).expect("the pattern is valid")
});

/// A wheel or a source archive.
#[derive(Clone, Debug)]
pub(super) struct File {
    pub name: String,
    pub package: String,
    pub version: Version,
    pub url: Url,
    /// By algorithm.
    pub hashes: Value,
    pub requires_python: Option<String>,
    pub is_yanked: bool,
    pub published: Option<String>,
}

impl File {
    /// The file that an entry in PEP 691's form describes, on the page at `base`.
    fn of(entry: &Value, base: &Url) -> Option<Self> {
        let text = |key: &str| entry[key].as_str().map(str::to_owned);
        let mut url = base.join(entry["url"].as_str()?).ok()?;
        let in_fragment = url.fragment().and_then(|it| it.split_once('='));
        let in_fragment = in_fragment.map_or(json!({}), |(kind, hash)| json!({ kind: hash }));
        url.set_fragment(None);
        let last = percent_decode_str(url.path_segments()?.next_back()?).decode_utf8_lossy();
        let name = text("filename").unwrap_or(last.into_owned());
        let (package, version) = match name.strip_suffix(".whl") {
            Some(stem) => (stem.split('-').next()?, stem.split('-').nth(1)?),
            None => name.strip_suffix(".tar.gz").or(name.strip_suffix(".zip"))?.rsplit_once('-')?,
        };
        let is_plain = name.chars().all(|c| c.is_ascii_alphanumeric() || "._-+!".contains(c));
        // An index on the web has no say over this machine's files.
        let is_reachable =
            matches!(url.scheme(), "http" | "https") || url.scheme() == base.scheme();
        (is_plain && is_reachable).then_some(())?;
        Some(Self {
            package: normalised(package),
            version: version.parse().ok()?,
            hashes: entry.get("hashes").filter(|it| it.is_object()).cloned().unwrap_or(in_fragment),
            requires_python: text("requires-python").filter(|it| !it.is_empty()),
            is_yanked: !matches!(entry["yanked"], Value::Null | Value::Bool(false)),
            published: text("upload-time"),
            name,
            url,
        })
    }
}

/// The entries of a page in either form, in PEP 691's.
fn entries(page: &Page) -> Vec<Value> {
    if page.is_json {
        let mut document: Value = page.text.parse().unwrap_or_default();
        let files = document.get_mut("files").map(Value::take).unwrap_or_default();
        return serde_json::from_value(files).unwrap_or_default();
    }
    let entry = |attributes: &str| {
        let pairs = ATTRIBUTE.captures_iter(attributes).map(|found| {
            let key = found[1].to_lowercase().replace("href", "url").replace("data-", "");
            let value = found.get(2).map_or("", |it| it.as_str()).trim_matches(['"', '\'']);
            let entities = [("&lt;", "<"), ("&gt;", ">"), ("&#61;", "="), ("&amp;", "&")];
            (key, entities.iter().fold(value.to_owned(), |it, (from, to)| it.replace(from, to)))
        });
        pairs.collect::<Value>()
    };
    ANCHOR.captures_iter(&page.text).map(|found| entry(&found[1])).collect()
}

pub(super) struct Mirror {
    indexes: Vec<Url>,
    links: Vec<Url>,
    pub client: Client,
    /// The files that pip has been told of. It asks for each by its place here.
    listed: RefCell<Vec<File>>,
    /// The source archive that it last asked for.
    pub wanted: RefCell<Option<File>>,
}

impl Mirror {
    pub fn new() -> Result<Self> {
        let Settings { indexes, links, access } = Settings::read()?;
        let (listed, wanted) = <_>::default();
        Ok(Self { indexes, links, client: Client::new(access), listed, wanted })
    }

    /// The selected files of the package `name`, from every index.
    pub async fn files(&self, name: &str, selection: &Selection) -> Result<Vec<File>> {
        let (name, mut files, mut failure) = (normalised(name), Vec::new(), None);
        let pages = self.indexes.iter().filter_map(|index| index.join(&format!("./{name}/")).ok());
        for url in pages.chain(self.links.iter().cloned()) {
            match self.page(&url).await {
                Ok(None) => {}
                Ok(Some(page)) => {
                    files.extend(entries(&page).iter().filter_map(|it| File::of(it, &page.url)))
                }
                Err(error) => failure = Some(error),
            }
        }
        files.retain(|file| file.package == name);
        // As for pip, an index that fails does not matter if another has the package.
        if let Some(failure) = failure.filter(|_| files.is_empty()) {
            return Err(failure);
        }
        // A release's wheels for a new Python may come long after it.
        let mut dates = std::collections::BTreeMap::new();
        files.sort_by(|a, b| a.published.cmp(&b.published));
        for file in &mut files {
            if let Some(published) = file.published.take() {
                file.published =
                    Some(String::clone(dates.entry(file.version.clone()).or_insert(published)));
            }
        }
        files
            .retain(|it| selection.admits(&name, &it.version.to_string(), it.published.as_deref()));
        Ok(files)
    }

    /// A folder of this machine counts as a page that links to its files.
    async fn page(&self, url: &Url) -> Result<Option<Page>> {
        if url.scheme() != "file" {
            return self.client.page(url, ACCEPTED).await;
        }
        let path = url.to_file_path().unwrap_or_default();
        let (mut url, index) = (url.clone(), path.join("index.html"));
        if path.is_dir() {
            url = Url::from_directory_path(&path).unwrap_or(url);
        }
        if let Some(file) = [&path, &index].into_iter().find(|file| file.is_file()) {
            return Ok(Some(Page { url, is_json: false, text: Access::read_settings(file) }));
        }
        let files = path.read_dir().into_iter().flatten().flatten();
        let files = files.filter_map(|file| Url::from_file_path(file.path()).ok());
        let files: Value = files.map(|url| json!({ "url": url.as_str() })).collect();
        Ok(Some(Page { url, is_json: true, text: json!({ "files": files }).to_string() }))
    }

    pub async fn answer(
        &self,
        request: Request<Incoming>,
        selection: &Selection,
    ) -> Result<Response> {
        let path = percent_decode_str(request.uri().path()).decode_utf8_lossy();
        match Vec::from_iter(path.split('/'))[..] {
            ["", "simple", name, ""] => {
                let files = self.files(name, selection).await?;
                let files: Value = files.into_iter().map(|file| self.list(file)).collect();
                let page =
                    json!({ "meta": { "api-version": "1.0" }, "name": name, "files": files });
                Ok(fetch::document(JSON, page.to_string()))
            }
            ["", "files", number, name] => {
                let file =
                    number.parse().ok().and_then(|it: usize| self.listed.borrow().get(it).cloned());
                // Under another name, pip would take a wheel for a source archive.
                match file.filter(|file| file.name == name) {
                    Some(file) if name.ends_with(".whl") => self.open(&file).await,
                    file => {
                        self.wanted.replace(file);
                        Ok(fetch::status(StatusCode::FORBIDDEN))
                    }
                }
            }
            _ => Ok(fetch::status(StatusCode::NOT_FOUND)),
        }
    }

    fn list(&self, file: File) -> Value {
        let mut listed = self.listed.borrow_mut();
        let entry = json!({
            "filename": file.name,
            "url": format!("/files/{}/{}", listed.len(), file.name),
            "hashes": file.hashes,
            "requires-python": file.requires_python,
            "yanked": file.is_yanked,
        });
        listed.push(file);
        entry
    }

    async fn open(&self, file: &File) -> Result<Response> {
        match Self::read_local(file) {
            Some(bytes) => Ok(Response::new(bytes?.into())),
            None => self.download(file).await.map(fetch::relay),
        }
    }

    /// Writes `file`, which may be `max_bytes` long.
    pub async fn save(&self, file: &File, out: &mut impl Write, max_bytes: u64) -> Result<()> {
        match Self::read_local(file) {
            Some(bytes) => out.write_all(&bytes?).context("cannot write to the cache"),
            None => self.client.save(self.download(file).await?, out, max_bytes).await,
        }
    }

    fn read_local(file: &File) -> Option<Result<Vec<u8>>> {
        let path = file.url.to_file_path().ok().filter(|_| file.url.scheme() == "file")?;
        Some(std::fs::read(&path).context(format_args!("cannot read {}", path.display())))
    }

    async fn download(&self, file: &File) -> Result<reqwest::Response> {
        self.client.file(&file.url).await?.ok_or_else(|| {
            Error::new(format!("the index lists {}, and does not have it", file.name))
                .remedy("name another version")
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_page_in_html_gives_what_one_in_json_would() {
        let text = r#"<A data-requires-python=">=3.9,&lt;4" HREF='../../f/My.Tool-1.0.tar.gz#sha256=ab'>x</A>
            <a href="my_tool-2.0%2Bcpu-py3-none-any.whl" data-yanked>y</a>
            <a href="file:///etc/my_tool-3.0.zip">z</a> <a href="/about">about</a>"#;
        let url = Url::parse("https://a.test/simple/my-tool/").unwrap();
        let page = Page { url, is_json: false, text: text.to_owned() };
        let files: Vec<_> =
            entries(&page).iter().filter_map(|it| File::of(it, &page.url)).collect();
        let [source, wheel] = &files[..] else { panic!("{files:?}") };
        assert_eq!(source.url.as_str(), "https://a.test/f/My.Tool-1.0.tar.gz");
        assert_eq!((&*source.package, &source.hashes), ("my-tool", &json!({"sha256": "ab"})));
        assert_eq!(
            (source.requires_python.as_deref(), source.is_yanked),
            (Some(">=3.9,<4"), false)
        );
        assert_eq!((&*wheel.version.to_string(), wheel.is_yanked), ("2.0+cpu", true));
    }
}
