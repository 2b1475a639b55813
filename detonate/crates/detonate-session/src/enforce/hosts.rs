//! Judges each request by the calls that are in flight in its sandbox.

use std::collections::BTreeSet;
use std::net::IpAddr;
use std::sync::{Arc, Mutex, OnceLock};
use std::time::{Duration, Instant};

use bytes::Bytes;
use serde_json::Value;

use super::{ARGUMENT, Approval, Enforcer, argument_pattern, canonical_host, lock};
use crate::mcp::envelope::{Id, without_lone_surrogates};
use detonate_analysis::normalise::host_name;
use detonate_evidence::traffic::domain_of;
use detonate_evidence::{RefusalKind, SandboxId};

/// How long a call's rights outlast it while no other is in flight, for a request that it did not wait for.
const GRACE: Duration = Duration::from_millis(250);
const MAX_REDIRECTS: usize = 32;

struct Call {
    sandbox: SandboxId,
    id: Id,
    tool: String,
    /// The line that holds the request. Few calls need it parsed.
    line: Bytes,
    arguments: OnceLock<Value>,
    /// The hosts to which one that it names has sent it on.
    redirects: Mutex<BTreeSet<String>>,
}

#[derive(Default)]
pub(super) struct Calls {
    in_flight: Vec<Arc<Call>>,
    last_ended: Option<(Arc<Call>, Instant)>,
    is_installed: bool,
}

/// Gives a call its rights until it is dropped.
pub(crate) struct CallInFlight(Arc<Enforcer>, Arc<Call>);

impl Drop for CallInFlight {
    fn drop(&mut self) {
        let mut calls = lock(&self.0.calls);
        calls.in_flight.retain(|call| !Arc::ptr_eq(call, &self.1));
        calls.last_ended = Some((Arc::clone(&self.1), Instant::now()));
    }
}

impl Call {
    fn pattern(&self, host: &str, port: Option<u16>) -> Option<String> {
        let parse = || {
            let line = String::from_utf8_lossy(&self.line);
            let line: Value =
                serde_json::from_str(&without_lone_surrogates(&line)).unwrap_or_default();
            let messages = line.as_array().map_or(std::slice::from_ref(&line), Vec::as_slice);
            let own =
                messages.iter().find(|it| Id::new(it["id"].clone()).as_ref() == Some(&self.id));
            own.map(|message| message["params"]["arguments"].clone()).unwrap_or_default()
        };
        let is_redirect = lock(&self.redirects).contains(host);
        argument_pattern(self.arguments.get_or_init(parse), host, port)
            .or(is_redirect.then(|| ARGUMENT.to_owned()))
    }

    fn may_reach(&self, approval: &Approval, listed_as: &str, host: &str, port: u16) -> bool {
        approval.tools.get(&self.tool).is_some_and(|tool| {
            tool.hosts.contains(listed_as)
                || self.pattern(host, Some(port)).is_some_and(|it| tool.hosts.contains(&it))
        })
    }
}

impl Enforcer {
    /// `line` holds the request.
    pub fn begin_call(
        self: &Arc<Self>,
        sandbox: SandboxId,
        id: &Id,
        tool: &str,
        line: Bytes,
    ) -> CallInFlight {
        let (id, tool, (arguments, redirects)) = (id.clone(), tool.to_owned(), <_>::default());
        let call = Arc::new(Call { sandbox, id, tool, line, arguments, redirects });
        lock(&self.calls).in_flight.push(Arc::clone(&call));
        CallInFlight(Arc::clone(self), call)
    }

    pub fn has_calls_in_flight(&self) -> bool {
        !lock(&self.calls).in_flight.is_empty()
    }

    /// Ends the rights of the install steps.
    pub fn installed(&self) {
        lock(&self.calls).is_installed = true;
    }

    /// The calls whose rights `sandbox` has now.
    fn calls_in(&self, sandbox: SandboxId) -> Vec<Arc<Call>> {
        let Calls { in_flight, last_ended, .. } = &*lock(&self.calls);
        let is_here = |call: &&Arc<Call>| call.sandbox == sandbox;
        let mut calls: Vec<_> = in_flight.iter().filter(is_here).cloned().collect();
        let just_ended =
            last_ended.as_ref().filter(|(_, at)| calls.is_empty() && at.elapsed() < GRACE);
        calls.extend(just_ended.map(|(call, _)| call).filter(is_here).cloned());
        calls
    }

    /// Whether `sandbox` may reach `host` now. With no lock, that is whether it `is_allowed`.
    pub fn approves(&self, sandbox: SandboxId, host: &str, port: u16, is_allowed: bool) -> bool {
        let Some(approval) = &self.approval else { return is_allowed };
        let (listed_as, calls) = (host_name(canonical_host(host)), self.calls_in(sandbox));
        let is_installed = lock(&self.calls).is_installed;
        approval.hosts.contains(&listed_as)
            || !is_installed && approval.install_hosts.contains(&listed_as)
            || calls.iter().any(|call| call.may_reach(approval, &listed_as, host, port))
    }

    /// Fails with the explanation, unless `sandbox` may reach `host` now or is only warned of.
    pub fn check_host(
        &self,
        sandbox: SandboxId,
        host: &str,
        port: u16,
        is_allowed: bool,
    ) -> Result<(), String> {
        if self.approves(sandbox, host, port, is_allowed) {
            return Ok(());
        }
        let calls = self.calls_in(sandbox);
        let tool = calls
            .first()
            .map(|call| &*call.tool)
            .filter(|tool| calls.iter().all(|call| call.tool == *tool));
        // One that has ended has had its result.
        let is_in_flight =
            |call: &&Arc<Call>| lock(&self.calls).in_flight.iter().any(|it| Arc::ptr_eq(it, call));
        let ids: Vec<Id> = calls.iter().filter(is_in_flight).map(|call| call.id.clone()).collect();
        // `--allow-host` takes the loopback only with a port.
        let needs_port =
            self.approval.is_none() && host.parse::<IpAddr>().is_ok_and(|it| it.is_loopback());
        let subject = if needs_port { &format!("localhost:{port}") } else { host };
        self.refuse(RefusalKind::Host, subject, tool, &ids)
    }

    /// Lets each call that names `from` follow it to `location`, within the same domain.
    pub fn note_redirect(&self, sandbox: SandboxId, from: &str, location: &str) {
        let to = url::Url::parse(location).ok().and_then(|url| url.domain().map(str::to_owned));
        let Some(to) = to.filter(|to| domain_of(to) == domain_of(from)) else { return };
        for call in self.calls_in(sandbox) {
            if call.pattern(from, None).as_deref() == Some(ARGUMENT) {
                let redirects = &mut lock(&call.redirects);
                let has_room = redirects.len() < MAX_REDIRECTS;
                redirects.extend(has_room.then(|| to.clone()));
            }
        }
    }
}
