//! The HTTP client through which a mirror, or a download of ours, reaches the real service.

use std::cell::{OnceCell, RefCell};
use std::io::{Read as _, Write};
use std::path::Path;
use std::time::Duration;

use hyper::header::{ACCEPT, ACCEPT_ENCODING, AUTHORIZATION, CONTENT_ENCODING, CONTENT_TYPE};
use reqwest::{
    Certificate, Identity, Method, NoProxy, Proxy, RequestBuilder, Response, StatusCode,
};
use url::Url;

use super::Access;
use crate::package::tree;
use detonate_evidence::error::{Context, Error, Remedy, Result};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(30);
/// A registry that is a cache may be silent while it fetches a large file itself.
const READ_TIMEOUT: Duration = Duration::from_secs(180);
/// The longest lists of versions in the public registries are a quarter of this.
const MAX_PAGE_BYTES: u64 = 512 << 20;

pub(in crate::package) struct Client {
    pub access: Access,
    /// The one that checks certificates, and the one that does not.
    clients: [OnceCell<Result<reqwest::Client>>; 2],
    failure: RefCell<Option<Error>>,
}

/// A document of a registry's.
pub(in crate::package) struct Page {
    /// Where it was, after any redirects.
    pub url: Url,
    pub is_json: bool,
    pub text: String,
}

/// `url` without its query, which may hold a signature.
fn shown(url: &Url) -> String {
    url.origin().ascii_serialization() + url.path()
}

impl Client {
    pub fn new(access: Access) -> Self {
        Self { access, clients: <_>::default(), failure: RefCell::default() }
    }

    /// A request with the login that `url` has. A redirect to another origin drops that.
    pub fn request(&self, method: Method, url: &Url) -> Result<RequestBuilder> {
        let verifies = self.access.verifies(url);
        let client = self.clients[usize::from(verifies)].get_or_init(|| self.build(verifies));
        let request = client.clone()?.request(method, url.clone());
        Ok(self.access.login(url).into_iter().fold(request, |it, to| it.header(AUTHORIZATION, to)))
    }

    fn build(&self, verifies: bool) -> Result<reqwest::Client> {
        let Access { proxy, no_proxy, authorities, authority_files, identity_files, .. } =
            &self.access;
        let read = |file: &Path| {
            std::fs::read(file).context(format_args!("cannot read {}", file.display()))
        };
        let build = || {
            let mut builder = reqwest::Client::builder()
                .user_agent(concat!("detonate/", env!("CARGO_PKG_VERSION")))
                .connect_timeout(CONNECT_TIMEOUT)
                .read_timeout(READ_TIMEOUT)
                .danger_accept_invalid_certs(!verifies);
            if let Some(proxy) = proxy {
                let spared =
                    no_proxy.as_deref().map_or_else(NoProxy::from_env, NoProxy::from_string);
                let proxy = Proxy::all(proxy).map_err(|_| Error::new("the proxy is not a URL"))?;
                builder = builder.proxy(proxy.no_proxy(spared));
            }
            let mut pem = authorities.clone().into_bytes();
            let files =
                authority_files.iter().flat_map(|it| walkdir::WalkDir::new(it).max_depth(1));
            for file in files.flatten().filter(|file| file.path().is_file()) {
                pem.extend([b"\n".into(), read(file.path())?].concat());
            }
            for authority in Certificate::from_pem_bundle(&pem).context("cannot read a CA")? {
                builder = builder.add_root_certificate(authority);
            }
            if !identity_files.is_empty() {
                let parts = identity_files.iter().map(|file| read(file));
                let pem = parts.collect::<Result<Vec<_>>>()?.join(&b'\n');
                let identity = Identity::from_pem(&pem);
                builder = builder.identity(identity.context("cannot read the client certificate")?);
            }
            builder.build().context("cannot use the network settings")
        };
        build().remedy(format!("check {}", self.access.settings))
    }

    /// Sends `request`. Any answer is a success.
    pub async fn send(&self, request: RequestBuilder) -> Result<Response> {
        request.send().await.map_err(|error| self.unreachable(&error))
    }

    fn unreachable(&self, error: &reqwest::Error) -> Error {
        let causes = std::iter::successors(std::error::Error::source(error), |it| it.source());
        let cause = causes.last().map_or("it failed".to_owned(), ToString::to_string);
        Error::new(format!("cannot get {}: {cause}", error.url().map_or("a file".into(), shown)))
            .remedy(format!("check the network, and {}", self.access.settings))
    }

    /// `response`, unless it is a refusal. Nothing if the service has no such thing.
    pub fn accept(&self, response: Response) -> Result<Option<Response>> {
        let remedy = match response.status() {
            status if status.is_success() => return Ok(Some(response)),
            StatusCode::NOT_FOUND | StatusCode::GONE => return Ok(None),
            StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN => {
                format!("check the name, and your login in {}", self.access.settings)
            }
            _ => format!("try again later, or check {}", self.access.settings),
        };
        let (url, status) = (shown(response.url()), response.status());
        Err(Error::new(format!("cannot get {url}: the answer is {status}")).remedy(remedy))
    }

    /// The file at `url`, if there is one.
    pub async fn file(&self, url: &Url) -> Result<Option<Response>> {
        self.accept(self.send(self.request(Method::GET, url)?).await?)
    }

    /// The document at `url`, if there is one.
    pub async fn page(&self, url: &Url, accept: &str) -> Result<Option<Page>> {
        let request = self.request(Method::GET, url)?;
        let request = request.header(ACCEPT, accept).header(ACCEPT_ENCODING, "gzip");
        let Some(response) = self.accept(self.send(request).await?)? else { return Ok(None) };
        let says = |header, word| {
            let value = response.headers().get(header).and_then(|value| value.to_str().ok());
            value.is_some_and(|value| value.contains(word))
        };
        let (is_json, is_packed) = (says(CONTENT_TYPE, "json"), says(CONTENT_ENCODING, "gzip"));
        let (url, mut bytes) = (response.url().clone(), Vec::new());
        self.save(response, &mut bytes, MAX_PAGE_BYTES).await?;
        if is_packed {
            let packed = std::mem::take(&mut bytes);
            let mut unpacked = flate2::read::GzDecoder::new(&packed[..]).take(MAX_PAGE_BYTES);
            unpacked
                .read_to_end(&mut bytes)
                .context(format_args!("cannot read {}", shown(&url)))?;
        }
        Ok(Some(Page { url, is_json, text: encoding_rs::UTF_8.decode(&bytes).0.into_owned() }))
    }

    /// Writes the body of `response`, which may be `max_bytes` long.
    pub async fn save(
        &self,
        mut response: Response,
        out: &mut impl Write,
        max_bytes: u64,
    ) -> Result<()> {
        let mut length = 0;
        while let Some(chunk) = response.chunk().await.map_err(|it| self.unreachable(&it))? {
            length += chunk.len() as u64;
            if length > max_bytes {
                return Err(tree::too_large(max_bytes));
            }
            out.write_all(&chunk).context("cannot write to the cache")?;
        }
        Ok(())
    }

    /// Keeps the first failure, which a package manager would only tell of as a bad gateway.
    pub fn keep_failure(&self, error: Error) {
        log::debug!("{}", error.message);
        self.failure.borrow_mut().get_or_insert(error);
    }

    pub fn take_failure(&self) -> Option<Error> {
        self.failure.take()
    }
}
