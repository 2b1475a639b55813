//! Prepares an `mcpb:` server. A *bundle* is a ZIP archive with a server and a `manifest.json` that
//! says how to start it. It is pinned by its hash.

mod archive;
mod config;
mod launcher;
mod start;

use std::fmt;
use std::fs::File;
use std::io::{self, Read as _, Seek as _};
use std::path::{Path, PathBuf};

use data_encoding::HEXLOWER;
use serde_json::Value;
use sha2::{Digest as _, Sha256};
use url::Url;

use self::start::{Unpacked, own_file};
use super::assemble::not_cached;
use super::cache::CacheEntry;
use super::fetch::{Access, Client};
use super::fetched::{Fetched, PROJECT};
use super::settings::Settings;
use super::{Job, Server, folder_name, project, tree};
use detonate_evidence::Package;
use detonate_evidence::error::{Context, Error, Result};

const MANIFEST: &str = "manifest.json";

/// A bundle's file, and the hash that it must have.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Bundle {
    place: Place,
    sha256: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
enum Place {
    File(PathBuf),
    Web(Url),
}

impl Bundle {
    /// `FILE` or `URL`, perhaps with `#sha256=HASH`.
    pub(super) fn parse(text: &str) -> Result<Self> {
        let wrong = |why: &str| {
            Error::usage(format!("a bundle's {why}"))
                .remedy("mcpb:FILE or mcpb:URL, perhaps with #sha256=HASH")
        };
        let (place, hash) =
            text.rsplit_once("#sha256=").map_or((text, None), |(a, b)| (a, Some(b)));
        if hash.is_some_and(|it| {
            HEXLOWER
                .decode(it.to_lowercase().as_bytes())
                .ok()
                .is_none_or(|it| it.len() != Sha256::output_size())
        }) {
            return Err(wrong("hash must be 64 hexadecimal digits"));
        }
        let place = match Url::parse(place).ok().filter(|_| place.contains("://")) {
            Some(url) if !url.username().is_empty() || url.password().is_some() => {
                return Err(wrong("address holds a login").remedy("put the login in ~/.netrc"));
            }
            Some(url) if matches!(url.scheme(), "http" | "https") => Place::Web(url),
            Some(url) => Place::File(
                url.to_file_path().map_err(|()| wrong("address must be a web address"))?,
            ),
            None if place.is_empty() => return Err(wrong("file must be named")),
            None => Place::File(place.into()),
        };
        Ok(Self { place, sha256: hash.map(str::to_lowercase) })
    }

    /// Its file's name, without the ending.
    pub(super) fn name(&self) -> String {
        let path = match &self.place {
            Place::File(path) => path,
            Place::Web(url) => Path::new(url.path()),
        };
        path.file_stem().unwrap_or_default().to_string_lossy().into_owned()
    }

    /// Its file, unless that is on the web.
    pub fn file(&self) -> Option<&Path> {
        if let Place::File(path) = &self.place { Some(path) } else { None }
    }

    fn open(&self, job: &Job) -> Result<File> {
        let url = match &self.place {
            Place::Web(url) => url,
            Place::File(path) => {
                let missing = || Err(io::Error::other("there is no such file"));
                let file = if path.is_file() { File::open(path) } else { missing() };
                return file.map_err(|cause| {
                    Error::usage(format!("cannot read {}: {cause}", path.display()))
                        .remedy("mcpb:FILE, with a bundle as `mcpb pack` makes it")
                });
            }
        };
        let scratch = CacheEntry::open("download", &[])?.scratch()?;
        let mut file =
            tempfile::tempfile_in(scratch.path()).context("cannot write to the cache")?;
        let mut access = Access::new("HTTPS_PROXY, SSL_CERT_FILE and ~/.netrc");
        access.read_netrc();
        let client = Client::new(access);
        job.fetcher.block_on(async {
            let missing =
                || Error::new(format!("there is no bundle at {url}")).remedy("check the address");
            client
                .save(
                    client.file(url).await?.ok_or_else(missing)?,
                    &mut file,
                    job.request.most_bytes,
                )
                .await
        })?;
        Ok(file)
    }

    /// The hash of `file`, which is this bundle's.
    fn checked_hash(&self, file: &mut File) -> Result<String> {
        let (mut hash, mut buffer) = (Sha256::new(), vec![0; 64 << 10]);
        let mut read = || {
            file.rewind()?;
            while let length @ 1.. = file.read(&mut buffer)? {
                hash.update(&buffer[..length]);
            }
            file.rewind()
        };
        read().context(format_args!("cannot read {self}"))?;
        let hash = HEXLOWER.encode(&hash.finalize());
        match self.sha256.as_ref().is_none_or(|wanted| *wanted == hash) {
            true => Ok(hash),
            false => Err(Error::new(format!("{self} does not have that hash, but {hash}"))
                .remedy("it is not the file that was published or scanned: get it again")),
        }
    }

    /// The same with its hash, and its file if that had to be read. As with a package, only vetting
    /// downloads again what it has had before.
    fn pin(&self, job: &Job) -> Result<(Self, Option<File>)> {
        let mut pinned = self.clone();
        if let Place::File(path) = &mut pinned.place {
            *path = std::path::absolute(&*path).unwrap_or_default();
        }
        let entry = CacheEntry::open(&format!("mcpb:{self}"), &["hash"])?;
        if self.file().is_none() {
            pinned.sha256 = pinned.sha256.or_else(|| entry.read().filter(|_| !job.asks_registry()));
            if pinned.sha256.is_some() {
                return Ok((pinned, None));
            } else if job.request.skip_build {
                return Err(not_cached(&format!("mcpb:{self}")));
            }
        }
        let mut file = self.open(job)?;
        pinned.sha256 = Some(self.checked_hash(&mut file)?);
        if self.file().is_none() {
            entry.write(&pinned.sha256)?;
        }
        Ok((pinned, Some(file)))
    }

    /// The source of the file that [`Self::prepare`] would run now.
    pub(super) fn pinned_source(&self, job: &Job) -> Result<String> {
        self.pin(job).map(|(pinned, _)| format!("mcpb:{pinned}"))
    }

    pub(super) fn prepare(&self, job: &Job) -> Result<Server> {
        let (request, (pinned, file)) = (job.request, self.pin(job)?);
        let (name, hash) = (format!("mcpb:{pinned}"), pinned.sha256.as_deref().unwrap_or_default());
        let (entry, shown) = (
            CacheEntry::open("bundle", &[hash])?,
            Self { sha256: None, ..self.clone() }.to_string(),
        );
        let unpacked = job.cached_or_fetched(&entry, &format!("mcpb:{shown}"), "", |tree| {
            let download =
                || self.open(job).and_then(|mut it| pinned.checked_hash(&mut it).map(|_| it));
            tree::create(&tree.join(PROJECT))?;
            let published = archive::unpack(
                file.map_or_else(download, Ok)?,
                &shown,
                &tree.join(PROJECT),
                request.most_bytes,
            )?;
            mark_programs(&root_of(tree)).map(|()| Fetched { published, ..Fetched::default() })
        })?;
        let root = root_of(&unpacked.tree);
        let manifest = read_manifest(&root).map_err(|why| {
            Error::new(format!("{shown} {why}"))
                .remedy("a bundle as `mcpb pack` makes it; `mcpb validate` tells what is wrong")
        })?;
        let mut settings = Settings::new(&request.settings);
        let words = [config::configure(&manifest, &mut settings), request.args.clone()].concat();
        settings.check_given()?;
        let text = |key: &str| manifest[key].as_str().unwrap_or_default();
        let package = Package {
            name: format!("mcpb:{}", folder_name(text("name"))),
            version: folder_name(text("version")),
            hash: Some(format!("sha256:{hash}")),
        };
        let (root, published) = (&root, unpacked.published);
        let mut server =
            Unpacked { name, root, manifest: &manifest, package, published }.server(job, words)?;
        settings.apply(&mut server);
        let record = &mut server.record;
        record.homepage =
            record.homepage.take().or(manifest["homepage"].as_str().map(str::to_owned));
        let platforms = manifest["compatibility"]["platforms"].as_array();
        if platforms.is_some_and(|all| !all.contains(&"linux".into())) {
            record.notes.push("Linux, which is not among the platforms of its manifest".to_owned());
            server.remedy =
                Some("its manifest does not list Linux: look for a bundle that does".to_owned());
        }
        Ok(server)
    }
}

/// The folder of the manifest. An archive made of a folder, and not of its content, has that on top.
fn root_of(tree: &Path) -> PathBuf {
    let top = tree.join(PROJECT);
    let mut folders = project::folders(&top, Path::new(""), Some(1));
    top.join(folders.find(|folder| tree::is_file(&top, folder.join(MANIFEST))).unwrap_or_default())
}

fn read_manifest(root: &Path) -> Result<Value, String> {
    let text = tree::read(root, MANIFEST).ok_or(format!("has no {MANIFEST}"))?;
    let manifest: Value =
        text.parse().map_err(|cause| format!("has a {MANIFEST} that is not JSON: {cause}"))?;
    match config::configure(&manifest, &mut Settings::new(&[])).is_empty() {
        true => Err(format!("has a {MANIFEST} that names no command and no entry point")),
        false => Ok(manifest),
    }
}

/// An archive made on Windows has no modes, so whatever the manifest starts is made executable.
fn mark_programs(root: &Path) -> Result<()> {
    let manifest = read_manifest(root).unwrap_or_default();
    let command = config::configure(&manifest, &mut Settings::new(&[])).into_iter().next();
    let named = command.as_deref().into_iter().chain(manifest["server"]["entry_point"].as_str());
    let mut files = named.filter_map(own_file).filter(|file| tree::is_file(root, file));
    files.try_for_each(|file| tree::make_executable(&root.join(file)))
}

impl fmt::Display for Bundle {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.place {
            Place::File(path) => write!(f, "{}", path.display())?,
            Place::Web(url) => write!(f, "{url}")?,
        }
        self.sha256.iter().try_for_each(|hash| write!(f, "#sha256={hash}"))
    }
}
