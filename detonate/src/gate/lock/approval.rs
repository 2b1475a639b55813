//! Reads a lock as what a proxy may allow, and adds to it what a user has approved since.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;

use super::behaviour::Sighting;
use super::{Behaviour, Definition, Host, Kind, Lock, Part, TRIED, content};
use crate::analysis::normalise::host_name;
use crate::analysis::paths::{DATA, SERVER_DIR, extension, is_within};
use crate::analysis::{CoverageStatus, Phase, Relation};
use crate::enforce::{ARGUMENT, Approval, ApprovedTool, canonical_host};
use crate::evidence::{Refusal, RefusalKind};

/// The host in the addresses that a scan makes up.
const SAMPLE_HOST: &str = "example.com";

/// What a `dir:` server reads of its own folder as code, and not as its working directory.
const CODE: [&str; 6] = ["py", "js", "mjs", "cjs", "ts", "so"];
const CODE_FOLDERS: [&str; 3] = ["/node_modules", "/site-packages", "/__pycache__"];

/// The items of one `kind`, attempts included.
fn items(behaviour: &Behaviour, kind: Kind) -> impl Iterator<Item = &str> {
    let of_kind = behaviour.items().filter(move |(own, ..)| *own == kind);
    of_kind.map(|(_, item, _)| item.strip_suffix(TRIED).unwrap_or(item))
}

impl Lock {
    /// What it approves. `mounts` are the user's folders, by their paths in the sandbox.
    pub(crate) fn approval(&self, mounts: &[String]) -> Approval {
        let outside_tools = self.server.iter().filter(|(part, _)| **part != Part::Install);
        let own = self
            .hosts
            .iter()
            .filter(|(_, host)| host.relation == Relation::Own)
            .map(|(name, _)| name);
        let tools =
            self.tools.iter().filter(|(_, tool)| !tool.declared.is_empty()).map(|(name, tool)| {
                let mut hosts = self.hosts_of(&tool.observed);
                // The scan never saw this tool at work, so all that is known is whose server it is.
                if hosts.is_empty() && tool.coverage > CoverageStatus::Simulated {
                    hosts.extend(own.clone().cloned());
                }
                (name.clone(), ApprovedTool { declared: tool.declared.clone(), hosts })
            });
        Approval {
            instructions: self.instructions.clone(),
            tools: tools.collect(),
            hosts: outside_tools.flat_map(|(_, behaviour)| self.hosts_of(behaviour)).collect(),
            install_hosts: self
                .server
                .get(&Part::Install)
                .map(|it| self.hosts_of(it))
                .unwrap_or_default(),
            programs: self.items_at_run(Kind::Programs).map(str::to_owned).collect(),
            may_change_files: self.changes_files(mounts),
            packages: self.packages.clone(),
            ..Approval::default()
        }
    }

    /// Its `content` as the server lists it, without what reading each item gave.
    pub(crate) fn listed_content(&self) -> BTreeMap<String, Definition> {
        let mut content = self.content.clone();
        content.values_mut().for_each(|it| it.retain(|key, _| !key.starts_with(content::READ)));
        content
    }

    fn items_at_run(&self, kind: Kind) -> impl Iterator<Item = &str> {
        let parts =
            self.server.iter().filter(|(part, _)| **part != Part::Install).map(|(_, it)| it);
        parts
            .chain(self.tools.values().map(|tool| &tool.observed))
            .flat_map(move |it| items(it, kind))
    }

    /// A host must be among `hosts` too, so that taking it out of either place blocks it.
    fn hosts_of(&self, behaviour: &Behaviour) -> BTreeSet<String> {
        let known: BTreeSet<_> = self.hosts.keys().map(|host| canonical_host(host)).collect();
        let fetches_any = behaviour.covers(Kind::Hosts, ARGUMENT);
        let is_approved = |host: &&str| match *host {
            SAMPLE_HOST if fetches_any => false,
            _ => host.starts_with(ARGUMENT) || self.is_first_format() || known.contains(host),
        };
        items(behaviour, Kind::Hosts)
            .map(canonical_host)
            .filter(is_approved)
            .map(str::to_owned)
            .collect()
    }

    /// A scan runs a `dir:` server in its own folder, so a write there is one to the working directory.
    fn changes_files(&self, mounts: &[String]) -> bool {
        let folders = || [DATA, SERVER_DIR].into_iter().chain(mounts.iter().map(String::as_str));
        let is_users = |path: &str| {
            folders().any(|folder| is_within(path, folder)) && !path.contains("/__pycache__")
        };
        self.items_at_run(Kind::Writes).any(is_users)
    }

    /// Whether the server was seen to use a file of the user's.
    pub(crate) fn uses_files(&self) -> bool {
        let is_code = |path: &str| {
            CODE_FOLDERS.iter().any(|it| path.contains(it)) || CODE.contains(&extension(path))
        };
        let mut in_calls = self.tools.values().flat_map(|tool| items(&tool.observed, Kind::Reads));
        in_calls.any(|path| is_within(path, SERVER_DIR) && !is_code(path))
            || self.changes_files(&[])
            || self.items_at_run(Kind::Reads).any(|path| is_within(path, DATA))
    }

    /// The hosts that are bare addresses.
    pub(crate) fn addresses(&self) -> impl Iterator<Item = IpAddr> {
        self.hosts.keys().filter_map(|host| canonical_host(host).parse().ok())
    }

    /// Adds what `refusal` was of. `run` is the lock of the run that had it. Tells whether that can be done.
    pub(crate) fn approve(&mut self, refusal: &Refusal, run: &Self) -> bool {
        let Refusal { kind, subject, tool, .. } = refusal;
        if tool.as_ref().is_some_and(|tool| !self.tools.contains_key(tool)) {
            return false;
        }
        let (kind, item) = match kind {
            RefusalKind::Host => {
                let name = host_name(canonical_host(subject));
                let unseen = Host::new(Relation::Other);
                if !self.is_first_format() {
                    self.hosts
                        .entry(name.clone())
                        .or_insert_with(|| run.hosts.get(&name).cloned().unwrap_or(unseen));
                }
                (Kind::Hosts, name)
            }
            RefusalKind::Program => (Kind::Programs, subject.clone()),
            // The user's folder has another path in each checkout.
            RefusalKind::Change => (Kind::Writes, format!("{DATA}/…")),
            RefusalKind::NewTool | RefusalKind::ChangedTool => {
                let Some(seen) = run.tools.get(subject).filter(|it| !it.declared.is_empty()) else {
                    return false;
                };
                let is_new = !self.tools.contains_key(subject);
                let tool = self.tool(subject);
                tool.declared.clone_from(&seen.declared);
                // Its description has been reviewed, and no host has.
                tool.coverage = if is_new { CoverageStatus::Worked } else { tool.coverage };
                return true;
            }
            RefusalKind::Instructions => {
                self.instructions.clone_from(&run.instructions);
                return true;
            }
            RefusalKind::Content => {
                let Some(seen) = run.content.get(subject) else { return false };
                self.content.insert(subject.clone(), seen.clone());
                return true;
            }
            RefusalKind::Package => return false,
        };
        let tool = tool.as_deref();
        self.behaviour(Phase::Execution, tool, Part::Idle).add(
            kind,
            item,
            true,
            Sighting::default(),
        );
        true
    }
}
