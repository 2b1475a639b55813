//! The settings in one table of the policy file, `[defaults]` or `[servers.NAME]`, and how several
//! tables combine.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::time::Duration;

use serde::Deserialize;
use serde_json::{Map, Value};

use super::values;
use crate::analysis::Severity;
use crate::evidence::{Exception, Isolation, Network};

/// What the policy says of one server. A flag wins over the setting of the same name.
#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Settings {
    /// Variables with their values. A grant.
    #[serde(deserialize_with = "values::variables")]
    pub env: BTreeMap<String, String>,
    /// Variables whose values come from detonate's own environment. A grant.
    pub pass_env: Vec<String>,
    /// Mounts, as `HOST:GUEST[:rw]`. A grant.
    #[serde(deserialize_with = "values::mounts")]
    pub mounts: Vec<String>,
    /// Hosts that the gateway passes through, as `HOST[:PORT]`. A grant.
    pub allow_hosts: Vec<String>,
    /// The same, for services that a scan's probes may damage. A grant.
    pub disposable_hosts: Vec<String>,
    /// The HAR file that the gateway answers from. A grant.
    pub replay: Option<PathBuf>,
    /// The folder that is copied to `/sandbox-data`. A grant.
    pub data: Option<PathBuf>,
    /// The server's arguments, used when the command line has none.
    pub args: Vec<String>,
    /// The package's executable.
    pub bin: Option<String>,
    /// Further dependencies.
    pub with: Vec<String>,
    /// How calls are kept apart.
    pub isolation: Option<Isolation>,
    /// What answers the server's connections.
    pub network: Option<Network>,
    /// The time allowed for each request.
    #[serde(deserialize_with = "values::duration")]
    pub timeout: Option<Duration>,
    /// The least severity that fails the run.
    pub fail_on: Option<Severity>,
    /// The share of tools, from 0 to 1, that must work in a scan.
    #[serde(deserialize_with = "values::share")]
    pub min_coverage: Option<f64>,
    /// Calls that take the place of generated ones.
    pub calls: Vec<Call>,
    /// Tools that a scan leaves out, each with the reason.
    #[serde(deserialize_with = "values::reasons")]
    pub skip: BTreeMap<String, String>,
    /// Reviewed findings.
    #[serde(deserialize_with = "values::exceptions")]
    pub exceptions: Vec<Exception>,
}

/// A call whose arguments the user chose.
#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Call {
    /// The tool.
    pub tool: String,
    /// Its arguments.
    #[serde(default, deserialize_with = "values::arguments")]
    pub arguments: Map<String, Value>,
}

impl Settings {
    /// Lays `over` on these settings: its single values and `args` win, and its other lists add to them.
    pub(super) fn overridden_by(self, over: Self) -> Self {
        Self {
            env: self.env.into_iter().chain(over.env).collect(),
            pass_env: [self.pass_env, over.pass_env].concat(),
            mounts: [self.mounts, over.mounts].concat(),
            allow_hosts: [self.allow_hosts, over.allow_hosts].concat(),
            disposable_hosts: [self.disposable_hosts, over.disposable_hosts].concat(),
            replay: over.replay.or(self.replay),
            data: over.data.or(self.data),
            args: if over.args.is_empty() { self.args } else { over.args },
            bin: over.bin.or(self.bin),
            with: [self.with, over.with].concat(),
            isolation: over.isolation.or(self.isolation),
            network: over.network.or(self.network),
            timeout: over.timeout.or(self.timeout),
            fail_on: over.fail_on.or(self.fail_on),
            min_coverage: over.min_coverage.or(self.min_coverage),
            calls: [self.calls, over.calls].concat(),
            skip: self.skip.into_iter().chain(over.skip).collect(),
            exceptions: [self.exceptions, over.exceptions].concat(),
        }
    }

    /// Removes each exception whose last day is before `now`, which is in RFC 3339's form.
    pub(super) fn drop_expired(&mut self, now: &str) {
        let today = now.split('T').next().unwrap_or(now);
        let is_over = |exception: &mut Exception| {
            exception.expires.as_deref().is_some_and(|last| last < today)
        };
        for Exception { rule, expires, .. } in self.exceptions.extract_if(.., is_over) {
            let last = expires.unwrap_or_default();
            log::warn!(
                "an exception for {rule} expired on {last}; review it, and renew or remove it"
            );
        }
    }

    /// Removes all that would hand the server something of the host's, and names the keys.
    pub(super) fn drop_grants(&mut self) -> Vec<&'static str> {
        use std::mem::take;
        let grants = [
            ("env", !take(&mut self.env).is_empty()),
            ("pass_env", !take(&mut self.pass_env).is_empty()),
            ("mounts", !take(&mut self.mounts).is_empty()),
            ("allow_hosts", !take(&mut self.allow_hosts).is_empty()),
            ("disposable_hosts", !take(&mut self.disposable_hosts).is_empty()),
            ("replay", self.replay.take().is_some()),
            ("data", self.data.take().is_some()),
        ];
        grants.into_iter().filter_map(|(key, was_set)| was_set.then_some(key)).collect()
    }

    /// Makes host paths absolute, counting from the folder of the policy file.
    pub(super) fn resolve_paths(&mut self, policy: &Path) {
        let resolve = |path: &Path| {
            let path = crate::textfile::in_home(path)
                .unwrap_or_else(|| policy.parent().unwrap_or(policy).join(path));
            std::path::absolute(&path).unwrap_or(path)
        };
        self.data = self.data.as_deref().map(resolve);
        self.replay = self.replay.as_deref().map(resolve);
        for mount in &mut self.mounts {
            if let Some((host, rest)) = mount.split_once(':') {
                *mount = format!("{}:{rest}", resolve(Path::new(host)).display());
            }
        }
    }
}
