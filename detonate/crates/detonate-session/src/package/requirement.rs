//! Parses a *requirement*: the name of an npm or Python package, and which of its versions will do.
//!
//! A requirement may come from a stranger's config, and goes on a package manager's command line.
//! Only the forms that name a package in a registry are accepted: never an option, a path, a URL, a
//! repository or an environment marker. The spelling is kept, apart from spaces, since cache entries,
//! locks and the policy's tables are keyed by it.

use std::fmt;
use std::sync::LazyLock;

use pep440_rs::{Operator, VersionSpecifier, VersionSpecifiers};
use regex::Regex;

use detonate_evidence::error::{Error, Result};

/// A name, then `@` and a version, range or tag. With a colon or a slash after the `@`, npm would
/// read a URL or a path. A range parser cannot rule that out: npm's skips words that it cannot read.
static NPM: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r"^((?:@[\w.~-]+/[\w~-]|[a-zA-Z0-9~])[\w.~-]*)(?:@([\w^~<>=*][\w.+^~<>=*| -]*))?$")
        .expect("the pattern is valid")
});

/// A name, its extras, and the rest, which is printable ASCII.
static PYPI: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r"^([a-zA-Z0-9][\w.-]*)\s*(\[[\w., -]+\])?\s*([ -~]*)$")
        .expect("the pattern is valid")
});

/// The endings by which each package manager takes a word for a local archive.
const NPM_ARCHIVES: [&str; 3] = [".tgz", ".tar", ".tar.gz"];
const PIP_ARCHIVES: [&str; 4] = [".whl", ".zip", ".tgz", ".tar.gz"];

/// A package, and which of its versions will do.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Requirement {
    /// Its name in the registry.
    pub name: String,
    /// Python's extras with their brackets, or nothing.
    pub extras: String,
    /// As it follows the name: `@1.2.3`, `==1.2.3`, `<2`, or nothing for the newest.
    pub versions: String,
}

impl Requirement {
    /// `NAME` or `@SCOPE/NAME`, perhaps with `@` and a version, range or tag.
    pub(super) fn npm(text: &str) -> Result<Self> {
        let is_archive = NPM_ARCHIVES.iter().any(|ending| text.ends_with(ending));
        let parts = NPM.captures(text).filter(|_| !is_archive).ok_or_else(|| {
            Error::usage(format!("`{text}` is not the name of a package in an npm registry"))
                .remedy("npm:NAME, npm:@SCOPE/NAME@VERSION, or dir:PATH -- COMMAND for local code")
        })?;
        let version = parts.get(2).map(|part| part.as_str()).filter(|tag| *tag != "latest");
        let versions = version.map(|version| format!("@{version}")).unwrap_or_default();
        Ok(Self { name: parts[1].to_owned(), extras: String::new(), versions })
    }

    /// `NAME[EXTRAS]`, perhaps with `@VERSION` as uvx writes it, or PEP 440 specifiers as pip does.
    pub(super) fn pypi(text: &str) -> Result<Self> {
        let refusal = || {
            Error::usage(format!("`{text}` is not the name of a package in a Python index"))
                .remedy("pypi:NAME, pypi:NAME==VERSION, or dir:PATH -- COMMAND for local code")
        };
        let is_archive = PIP_ARCHIVES.iter().any(|ending| text.ends_with(ending));
        let parts = PYPI.captures(text).filter(|_| !is_archive).ok_or_else(refusal)?;
        let part = |index| parts.get(index).map_or("", |part| part.as_str()).replace(' ', "");
        let versions = match part(3).strip_prefix('@') {
            Some("latest") => String::new(),
            Some(version) => format!("=={version}"),
            None => part(3),
        };
        match specifiers(&versions) {
            Some(specifiers) if specifiers.is_empty() == versions.is_empty() => {
                Ok(Self { name: part(1), extras: part(2), versions })
            }
            _ => {
                Err(refusal().detail(format!("`{versions}` is not a version specifier (PEP 440)")))
            }
        }
    }

    /// Whether it spells out one version, so that the registry need not be asked which fits.
    pub(super) fn is_pinned(&self) -> bool {
        match self.versions.strip_prefix('@') {
            // The parser also takes loose spellings such as `v1.2.3`, which npm has to resolve.
            Some(text) => {
                nodejs_semver::Version::parse(text).is_ok_and(|it| it.to_string() == text)
            }
            None => self.versions.parse::<VersionSpecifier>().is_ok_and(|specifier| {
                matches!(specifier.operator(), Operator::Equal | Operator::ExactEqual)
            }),
        }
    }
}

/// Some versions of pip also take `>=1.*` and a trailing comma, which PEP 440 does not.
pub(super) fn specifiers(text: &str) -> Option<VersionSpecifiers> {
    let standard = text.replace(".*,", ",");
    let standard = standard.trim_end_matches(',').trim_end_matches(".*");
    text.parse().or_else(|_| standard.parse()).ok()
}

/// Whether `line` is a dependency in PEP 508's form that an index can meet. It may have a marker.
pub(super) fn is_from_index(line: &str) -> bool {
    let requirement = line.split(';').next().unwrap_or_default().replace(['(', ')'], "");
    !requirement.contains('@')
        && !line.contains(char::is_control)
        && Requirement::pypi(requirement.trim()).is_ok()
}

impl fmt::Display for Requirement {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}{}{}", self.name, self.extras, self.versions)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_npm_requirement_keeps_its_spelling() {
        for (text, is_pinned) in [
            ("x", false),
            ("JSONStream@next", false),
            ("@s/x@1.2.3", true),
            ("x@1.2.3-beta.1", true),
            ("x@1.2.3+build", true),
            ("x@1.2", false),
            ("x@v1.2.3", false),
            ("x@=1.2.3", false),
            ("x@*", false),
            ("x@1.2.3 - 2", false),
            ("x@^1.2.3 || >=2.0.0 <3", false),
        ] {
            let requirement = Requirement::npm(text).unwrap();
            assert_eq!((&*requirement.to_string(), requirement.is_pinned()), (text, is_pinned));
        }
    }

    #[test]
    fn a_python_requirement_keeps_its_spelling_but_for_spaces() {
        for (text, shown, is_pinned) in [
            ("My_Tool.x", "My_Tool.x", false),
            ("x@latest", "x", false),
            ("x [b, a] @1.0", "x[b,a]==1.0", true),
            ("x==0.1a8", "x==0.1a8", true),
            ("x == v1!2.0-RC1+local", "x==v1!2.0-RC1+local", true),
            ("x===1.0", "x===1.0", true),
            ("x==1.*", "x==1.*", false),
            ("x~=1.2", "x~=1.2", false),
            ("x <2, >=1, !=1.5.*", "x<2,>=1,!=1.5.*", false),
            ("x>=1.*,<2,", "x>=1.*,<2,", false),
        ] {
            let requirement = Requirement::pypi(text).unwrap();
            assert_eq!((&*requirement.to_string(), requirement.is_pinned()), (shown, is_pinned));
        }
    }

    #[test]
    fn options_paths_and_urls_never_reach_npm() {
        for text in [
            "--global",
            "../x",
            "/x",
            "user/repo",
            "https://a.test/x",
            "x@github:a/b",
            "x@npm:other",
            "x@1 || a/b",
            "x@..",
            "x@",
            "x.tgz",
            "x@1.tar",
        ] {
            let error = Requirement::npm(text).unwrap_err();
            assert!(error.message.ends_with("in an npm registry"), "{text}");
        }
    }

    #[test]
    fn options_paths_urls_and_markers_never_reach_pip() {
        for text in [
            "-r",
            "./x",
            "x/y",
            "x y",
            "x,",
            "git+https://a.test/x",
            "x @ https://a.test/x",
            "x@file:///x",
            "x@",
            "x===../x",
            "x==1 --pre",
            "x==1\n--pre",
            "x==1\r",
            "x; os_name == 'posix'",
            "x==1; os_name == 'posix'",
            "x[../y]",
            "x.tar.gz",
            "x==1+a.whl",
        ] {
            let error = Requirement::pypi(text).unwrap_err();
            assert!(error.message.ends_with("in a Python index"), "{text}");
        }
    }

    proptest::proptest! {
        #[test]
        fn what_follows_a_python_name_holds_only_versions(
            text in r"x(==|===|>=|~=|@|\.\*|[01a.,*+!;:/ é\-\[\]]){0,8}",
        ) {
            if let Ok(requirement) = Requirement::pypi(&text) {
                assert!(!requirement.versions.contains([';', ':', '/', '@', '[']), "{text}");
                _ = requirement.is_pinned();
            }
        }
    }
}
