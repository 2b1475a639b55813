//! Parses what follows `git:`, which is `URL[#REF[:FOLDER]]`.
//!
//! It may come from a stranger's list, and goes on the command lines of git and ssh. So only plain
//! transports are accepted, and nothing that could be read as an option.

use std::fmt;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use regex::Regex;
use url::Url;

use crate::package::project;
use detonate_evidence::error::{Error, Result};

static REVISION: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r"^\w[\w./+@-]*$").expect("the pattern is valid"));
/// `[USER@]HOST:PATH`, as scp has it.
static SCP: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r"^((?:\w[\w.-]*@)?\w[\w.-]*):([\w~/][^:]*)$").expect("the pattern is valid")
});
/// The page of a branch or a folder on a forge.
static PAGE: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r"^(https://[^/]+(?:/[^/]+){2,}?)(?:/-)?/(?:tree|commit)/([^/]+)/?(.*)$")
        .expect("the pattern is valid")
});

/// A revision of a git repository.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Repository {
    pub(super) location: Location,
    /// A branch, a tag or a commit. Without it, the default branch.
    pub(super) revision: Option<String>,
    /// The server's folder in it.
    pub(super) folder: Option<PathBuf>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) enum Location {
    Local(PathBuf),
    /// With the scheme `http`, `https`, `ssh` or `git`.
    Url(Url),
    Scp {
        host: String,
        path: String,
    },
}

impl Location {
    pub fn parse(text: &str) -> Option<Self> {
        if !text.contains("://") {
            let is_host = |host: &str| host.contains('.') && !host.starts_with('.');
            return match SCP.captures(text) {
                _ if Path::new(text).exists() => Some(Self::Local(text.into())),
                Some(parts) => Some(Self::Scp { host: parts[1].into(), path: parts[2].into() }),
                None if text.is_empty() || text.contains("::") || text.starts_with('-') => None,
                // `forge.example/owner/name`.
                None if text.matches('/').count() >= 2
                    && text.split('/').next().is_some_and(is_host) =>
                {
                    Self::parse(&format!("https://{text}"))
                }
                None => Some(Self::Local(text.into())),
            };
        }
        let url = Url::parse(text.strip_prefix("git+").unwrap_or(text)).ok()?;
        let is_option = [url.username(), url.host_str().unwrap_or("-")]
            .iter()
            .any(|it| it.starts_with(['-', '%']));
        match url.scheme() {
            "file" => url.to_file_path().ok().map(Self::Local),
            "http" | "https" => Some(Self::Url(url)),
            "ssh" | "git" if !is_option => Some(Self::Url(url)),
            _ => None,
        }
    }
}

/// Without a login.
impl fmt::Display for Location {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Local(path) => write!(f, "{}", path.display()),
            Self::Scp { host, path } => write!(f, "{host}:{path}"),
            Self::Url(url) => {
                let mut url = url.clone();
                _ = url.set_password(None);
                if url.scheme() != "ssh" {
                    _ = url.set_username("");
                }
                write!(f, "{url}")
            }
        }
    }
}

impl Repository {
    /// pip's `#subdirectory=FOLDER`, and the address of a folder's page on a forge, do too.
    pub(in crate::package) fn parse(text: &str) -> Result<Self> {
        let wrong = |what: String| {
            Error::usage(what)
                .remedy("git:URL[#REF[:FOLDER]], with an https, ssh or file URL, or a path")
        };
        let (address, fragment) = text.split_once('#').unwrap_or((text, ""));
        let fragment = fragment
            .replace("&subdirectory=", ":")
            .replace("subdirectory=", ":")
            .replace("::path:", ":");
        let page = PAGE.captures(address).filter(|_| fragment.is_empty()).map(|it| it.extract().1);
        let (revision, folder) = fragment.split_once(':').unwrap_or((&fragment, ""));
        let [address, revision, folder] = page.unwrap_or([address, revision, folder]);
        let location = Location::parse(address);
        let location = location
            .ok_or_else(|| wrong("what follows git: is not the address of a repository".into()))?;
        if !revision.is_empty() && (!REVISION.is_match(revision) || revision.contains("..")) {
            return Err(wrong(format!(
                "`{revision}` is not the name of a branch, a tag or a commit"
            )));
        }
        let inside = project::resolve(Path::new(""), folder.trim_start_matches('/'));
        let inside =
            inside.ok_or_else(|| wrong(format!("`{folder}` is not a folder in the repository")))?;
        Ok(Self {
            location,
            revision: (!revision.is_empty()).then(|| revision.to_owned()),
            folder: (!folder.is_empty()).then_some(inside),
        })
    }

    /// The last part of its address.
    pub(super) fn short_name(&self) -> String {
        let address = match &self.location {
            Location::Local(path) => {
                path.canonicalize().unwrap_or(path.clone()).display().to_string()
            }
            other => other.to_string(),
        };
        let address = address.trim_end_matches('/').trim_end_matches(".git").trim_end_matches('/');
        address.rsplit(['/', ':']).next().unwrap_or_default().to_owned()
    }

    /// That, and the last part of its folder.
    pub(in crate::package) fn name(&self) -> String {
        match self.folder.as_ref().and_then(|folder| folder.file_name()) {
            Some(folder) => format!("{}-{}", self.short_name(), folder.display()),
            None => self.short_name(),
        }
    }
}

impl fmt::Display for Repository {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let revision = self.revision.as_deref().unwrap_or_default();
        match &self.folder {
            Some(folder) if folder.as_os_str().is_empty() => {
                write!(f, "{}#{revision}:.", self.location)
            }
            Some(folder) => write!(f, "{}#{revision}:{}", self.location, folder.display()),
            None if revision.is_empty() => write!(f, "{}", self.location),
            None => write!(f, "{}#{revision}", self.location),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn spellings_of_a_repository_are_one() {
        for (text, shown, name) in [
            ("https://me:pw@a.test/o/r.git#v1.2", "https://a.test/o/r.git#v1.2", "r"),
            ("git+https://a.test/o/r#subdirectory=src/x", "https://a.test/o/r#:src/x", "r-x"),
            ("https://a.test/o/r/tree/main/src/x/", "https://a.test/o/r#main:src/x", "r-x"),
            ("https://a.test/o/p/r/-/tree/v1", "https://a.test/o/p/r#v1", "r"),
            ("a.test/o/r#fix/it:./x", "https://a.test/o/r#fix/it:x", "r-x"),
            ("git@a.test:r.git", "git@a.test:r.git", "r"),
            ("ssh://git@a.test:22/o/r", "ssh://git@a.test:22/o/r", "r"),
            ("file:///no/such%20one/.git#abc1234", "/no/such one/.git#abc1234", "such one"),
        ] {
            let repository = Repository::parse(text).unwrap();
            assert_eq!((&*repository.to_string(), &*repository.name()), (shown, name));
            assert_eq!(Repository::parse(shown).unwrap().to_string(), shown);
        }
    }

    #[test]
    fn no_option_helper_or_way_out_reaches_git() {
        for text in [
            "",
            "ext::sh -c true",
            "fd::3",
            "--upload-pack=x",
            "ssh://-oProxyCommand=x/r",
            "ssh://-x@a.test/r",
            "ftp://a.test/r",
            "https://a.test/r#--upload-pack=x",
            "https://a.test/r#+a",
            "https://a.test/r#a b",
            "https://a.test/r#a..b",
            "https://a.test/r#main:../x",
        ] {
            assert!(Repository::parse(text).is_err(), "{text}");
        }
    }
}
