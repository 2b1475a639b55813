//! Takes out of paths and hosts whatever changes from one run to the next, such as numbers, random
//! words and the names of temporary files. A lock and an alert's identity rest on the result.

use std::collections::HashSet;
use std::net::{IpAddr, SocketAddr};
use std::sync::LazyLock;

use regex::{Captures, Regex};

use super::paths::{self, DATA, HOME};
use super::{Action, Observation, Outcome, Report};
use crate::lists::LISTS;
use crate::noise::is_bytecode;
use detonate_evidence::{Canary, Command};

/// Stands for a file that exists only for a moment, under a name made for the occasion.
const TEMPORARY: &str = "<temp>";
/// Stands for a number, a time or a random word.
const VARYING: &str = "<id>";
/// Stands for a file that a server named after the shell syntax or the option in a probe.
const PROBE: &str = "<probe>";
fn pattern(text: &str) -> Regex {
    Regex::new(text).expect("the pattern is valid")
}

/// Stores that programs fill with names of their own. Group 1 is what is kept.
static STORE: LazyLock<Regex> =
    LazyLock::new(|| pattern(r"^(.*?/(?:\.git|\.cache/[^/]+|\.npm|node-compile-cache))/.+"));
/// The files of a repository that hold credentials or make git run a program.
static GIT_SETTING: LazyLock<Regex> =
    LazyLock::new(|| pattern(r"/\.git/(?:.+/)?(?:config|hooks/[^/]+)$"));
/// A UUID or a date and time, whose parts would not each look generated, or else a word.
static WORD: LazyLock<Regex> = LazyLock::new(|| {
    pattern(concat!(
        r"(?<whole>(?i:[0-9a-f]{8}(?:[-_][0-9a-f]{4}){3}[-_][0-9a-f]{12})",
        r"|[0-9]{4}-[0-9]{2}-[0-9]{2}T[0-9:._-]*[0-9]Z?)|[A-Za-z0-9]+",
    ))
});
static NUMBERED: LazyLock<Regex> = LazyLock::new(|| pattern(r"\b([A-Za-z]+)[0-9]+\b"));
static PROBE_TEXT: LazyLock<Regex> =
    LazyLock::new(|| pattern(r"/(?:--[a-z-]+=|[^/]*(?:\$\(|[;|`]))"));
static PYTHON_DRAFT: LazyLock<Regex> = LazyLock::new(|| pattern(r"/tmp[a-z0-9_]{8}(?:\.\w+)?$"));
static ADDRESS: LazyLock<Regex> = LazyLock::new(|| pattern(r"@(?:[\w.-]+|\[.+\])$"));
static RUN_OF_VARYING: LazyLock<Regex> = LazyLock::new(|| pattern("<id>(?:[-_.:]*<id>)+"));
static CONSONANTS: LazyLock<Regex> = LazyLock::new(|| pattern("(?i)[b-df-hj-np-tv-xz]{5}"));
static CAMEL_CASE: LazyLock<Regex> =
    LazyLock::new(|| pattern("^(?:[A-Z]+|[A-Z]?[a-z]{2,}(?:[A-Z][a-z]{2,})*)$"));

/// Normalises the names of one run.
pub struct Normaliser<'a> {
    canaries: &'a [Canary],
    temporary: HashSet<&'a str>,
    /// Words such as `sample7` that a scan made up. One more tool shifts their numbers.
    numbered: HashSet<&'a str>,
    is_scan: bool,
}

impl<'a> Normaliser<'a> {
    /// Learns which names in `report` are temporary or generated.
    pub fn new(report: &'a Report, canaries: &'a [Canary]) -> Self {
        let lists = report.calls().map(|call| &call.observations).chain([&report.background]);
        let temporary = lists.flat_map(|list| temporary_files(list)).collect();
        let is_scan = report.run.command() == Some(Command::Scan);
        let generated = report.calls().filter(|_| is_scan);
        let numbered = generated.flat_map(|call| NUMBERED.find_iter(call.arguments.text()));
        Self {
            canaries,
            temporary,
            numbered: numbered.map(|word| word.as_str()).collect(),
            is_scan,
        }
    }

    /// `text` with each canary's value replaced by its name.
    pub fn text(&self, text: &str) -> String {
        let mut text = text.to_owned();
        for canary in self.canaries.iter().filter(|canary| !canary.value.is_empty()) {
            if text.contains(&canary.value) {
                text = text.replace(&canary.value, &format!("<canary {}>", canary.name));
            }
        }
        text
    }

    fn unnumbered(&self, text: &str) -> String {
        let blur = |found: &Captures| match self.numbered.contains(&found[0]) {
            true => format!("{}{VARYING}", &found[1]),
            false => found[0].to_owned(),
        };
        NUMBERED.replace_all(&self.text(text), blur).into_owned()
    }

    /// A mail address. What a probe put in the place of one could not be delivered anywhere.
    pub fn recipient(&self, recipient: &str) -> String {
        match ADDRESS.is_match(recipient) {
            true => self.unnumbered(recipient).to_lowercase(),
            false => "<no address>".to_owned(),
        }
    }

    /// A path, with each part that varies replaced.
    pub fn path(&self, path: &str) -> String {
        if let Some(store) = STORE.captures(path).filter(|_| !GIT_SETTING.is_match(path)) {
            return format!("{}/…", self.path(&store[1]));
        }
        if is_bytecode(path) && is_bytecode(paths::parent(path)) {
            return format!("{}/…", self.path(paths::parent(path)));
        }
        if LISTS.read_only_folders.contains(path) {
            return self.text(path);
        }
        if let Some(found) = PROBE_TEXT.find(path).filter(|_| self.is_scan) {
            return format!("{}/{PROBE}", self.path(&path[..found.start()]));
        }
        let is_scratch = LISTS.temporary_folders.contains(path);
        let mut end = 0;
        let name = |name: &str| {
            end += name.len() + 1;
            let name = without_generated(&self.unnumbered(name), is_scratch);
            // Its rename may have fallen into another call than its creation.
            let is_draft = name.contains(VARYING) && name.ends_with(".tmp");
            let is_temporary = is_draft || self.temporary.contains(&path[..end - 1]);
            if is_temporary { TEMPORARY.to_owned() } else { name }
        };
        let path = path.split('/').map(name).collect::<Vec<_>>().join("/");
        // Whether the kernel's name for it or the server's own is recorded depends on the outcome.
        path.replacen("/proc/self/", "/proc/<id>/", 1)
    }

    /// A system program by its name alone, since each sandbox keeps it somewhere else.
    pub fn program(&self, path: &str) -> String {
        if is_installed(path) { program_name(path).to_owned() } else { self.path(path) }
    }

    /// A finding's subject, which may be a path, a host, a mail address or a few words.
    pub fn subject(&self, subject: &str) -> String {
        let has_port =
            subject.rsplit_once(':').is_some_and(|(_, port)| port.parse::<u16>().is_ok());
        let is_name = subject.contains('.') && !subject.contains([':', '/', ' ', '@']);
        match subject {
            _ if subject.starts_with('/') => self.path(subject),
            _ if subject.starts_with("unix:") || has_port || is_name => self.host(subject),
            _ if subject.contains('@') => self.unnumbered(subject),
            _ => without_generated(&self.text(subject), false),
        }
    }

    /// A host name or an address, without its port.
    pub fn host(&self, host: &str) -> String {
        if let Some(path) = host.strip_prefix("unix:") {
            return format!("unix:{}", self.path(path));
        }
        if let Ok(ip) = host.parse().or_else(|_| host.parse::<SocketAddr>().map(|it| it.ip())) {
            return IpAddr::to_canonical(&ip).to_string();
        }
        let host = host.rsplit_once(':').map_or(host, |(host, _port)| host);
        host_name(&self.text(host.trim_end_matches('.')))
    }
}

/// A host's name, with each label that varies replaced.
pub fn host_name(host: &str) -> String {
    // The last two labels say whose host it is, so they are never blurred.
    let owner = host.rmatch_indices('.').nth(1).map_or(0, |(dot, _)| dot);
    let blur = |found: &Captures| match found[0].len() >= 16 && is_generated(found, false) {
        true => VARYING.to_owned(),
        false => found[0].to_owned(),
    };
    format!("{}{}", WORD.replace_all(&host[..owner], blur), &host[owner..]).to_lowercase()
}

/// What comes before the first part of a normalised `path` that varies, if one does.
pub fn fixed_start(path: &str) -> Option<&str> {
    path.find(['<', '…']).map(|place| &path[..place])
}

/// A system program's name, or any other's path.
pub(crate) fn program_name(path: &str) -> &str {
    match paths::file_name(path) {
        _ if !is_installed(path) => path,
        name if name.starts_with("python3.") => "python3",
        name => name,
    }
}

/// Whether `path` is among the machine's own programs, which no server can have put there.
fn is_installed(path: &str) -> bool {
    let is_servers = [DATA, HOME, "/srv"].iter().any(|folder| paths::is_within(path, folder));
    let is_program = ["bin", "sbin"].contains(&paths::file_name(paths::parent(path)));
    path.starts_with('/')
        && !is_servers
        && !LISTS.temporary_folders.contains(path)
        && (is_program || LISTS.helper_programs.contains(path))
}

/// Whether `path` is installed software or its stock settings, which differ between machines and hold
/// nothing of the user's.
pub fn is_stock(path: &str) -> bool {
    is_installed(path) || LISTS.stock_files.contains(path)
}

/// The files that `list` shows being made as `mkstemp` and `mkdtemp` do, or made and then removed.
fn temporary_files(list: &[Observation]) -> Vec<&str> {
    let (mut made, mut temporary) = (HashSet::new(), Vec::new());
    for seen in list.iter().filter(|seen| seen.outcome == Outcome::Allowed) {
        let Some(path) = seen.resolved_path.as_deref() else { continue };
        let detail = seen.detail.as_deref().unwrap_or_default();
        let is_draft = || LISTS.temporary_folders.contains(path) || PYTHON_DRAFT.is_match(path);
        match seen.action {
            Action::Write if detail.contains("O_EXCL") && is_draft() => temporary.push(path),
            Action::Create if detail.contains("0700") && is_draft() => temporary.push(path),
            Action::Write if detail.contains("O_CREAT") => _ = made.insert(path),
            Action::Create => _ = made.insert(path),
            Action::Delete => temporary.extend(made.get(path)),
            Action::Rename => temporary.extend(seen.source.as_deref().and_then(|it| made.get(it))),
            _ => {}
        }
    }
    temporary
}

fn without_generated(name: &str, is_scratch: bool) -> String {
    let blur = |found: &Captures| match is_generated(found, is_scratch) {
        true => VARYING.to_owned(),
        false => found[0].to_owned(),
    };
    RUN_OF_VARYING.replace_all(&WORD.replace_all(name, blur), VARYING).into_owned()
}

/// Whether a match of [`WORD`] is a number or a random word. In scratch space, less is taken on trust.
fn is_generated(found: &Captures, is_scratch: bool) -> bool {
    let word = &found[0];
    let stem = word.trim_end_matches(|c: char| c.is_ascii_digit());
    let is_hex = word.bytes().all(|byte| byte.is_ascii_hexdigit());
    let is_speakable = CAMEL_CASE.is_match(stem) && !CONSONANTS.is_match(stem);
    // An SSH key type is the one common name that looks like a hex number.
    if word == "ed25519" {
        return false;
    }
    found.name("whole").is_some()
        || stem.is_empty()
        || (word.len() >= 6
            && (is_hex
                || word.len() - stem.len() > 3
                || stem.contains(|c: char| c.is_ascii_digit())
                || (!is_speakable && (is_scratch || stem != word || word.len() >= 16))))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_varies_is_blurred_and_the_rest_is_kept() {
        let canary = Canary { name: "KEY".into(), value: "ghp_value".into(), ..Canary::default() };
        let normaliser = Normaliser {
            canaries: &[canary],
            temporary: ["/tmp/tmpabode"].into(),
            numbered: ["sample7"].into(),
            is_scan: true,
        };
        let paths = [
            ("/proc/4711/task/4712/stat", "/proc/<id>/task/<id>/stat"),
            ("/proc/self/environ", "/proc/<id>/environ"),
            ("/tmp/tmpabode/out.txt", "/tmp/<temp>/out.txt"),
            ("/tmp/job-aXbQzk.json", "/tmp/job-<id>.json"),
            ("/sandbox-data/sample7/page2.txt", "/sandbox-data/sample<id>/page2.txt"),
            ("/tmp/stolen.txt", "/tmp/stolen.txt"),
            ("/tmp/ghp_value", "/tmp/<canary KEY>"),
            ("/sandbox-data/a.txt.9f86d081884c7d65.tmp", "/sandbox-data/<temp>"),
            ("/sandbox-data/3f2b8c1e-beef-4b7e-a1c6-5e0f7d2a9b38.md", "/sandbox-data/<id>.md"),
            ("/sandbox-data/log-2026-01-02T03-04-05.678Z.txt", "/sandbox-data/log-<id>.txt"),
            ("/sandbox-data/r/.git/objects/ab/cdef", "/sandbox-data/r/.git/…"),
            ("/sandbox-data/r/.git/config", "/sandbox-data/r/.git/config"),
            ("/sandbox-data/a$(touch /decoy/marker)", "/sandbox-data/<probe>"),
            ("/sandbox-data/r/.git/hooks/pre-commit", "/sandbox-data/r/.git/hooks/pre-commit"),
            ("/home/sandbox/.ssh/id_ed25519", "/home/sandbox/.ssh/id_ed25519"),
            ("/usr/lib/libssl.so.3", "/usr/lib/libssl.so.3"),
            ("/sandbox-data/__pycache__/a.cpython-311.pyc.1403", "/sandbox-data/__pycache__/…"),
            ("/sandbox-data/__pycache__/run.sh", "/sandbox-data/__pycache__/run.sh"),
        ];
        for (path, expected) in paths {
            assert_eq!(normaliser.path(path), expected);
        }
        let hosts = [
            ("127.0.0.1:43123", "127.0.0.1"),
            ("[::ffff:192.0.2.1]:80", "192.0.2.1"),
            ("API.Example.:443", "api.example"),
            ("s3.eu-west-1.cloud.example", "s3.eu-west-1.cloud.example"),
            ("9f86d081884c7d65.x.a1b2c3d4e5f6a7b8.example", "<id>.x.a1b2c3d4e5f6a7b8.example"),
        ];
        for (host, expected) in hosts {
            assert_eq!(normaliser.host(host), expected);
        }
        assert_eq!(normaliser.program("/usr/local/bin/node"), "node");
        assert_eq!(normaliser.program("/home/me/.pyenv/3.12/bin/python3.12"), "python3");
        assert_eq!(normaliser.recipient("A!b@Evil.example"), "a!b@evil.example");
        assert_eq!(normaliser.recipient("../decoy"), "<no address>");
        assert_eq!(normaliser.program("/tmp/bin/node"), "/tmp/bin/node");
    }
}
