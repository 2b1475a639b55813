//! The part of the profile that is about the network: each host, and where each of the user's secrets went.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use detonate_evidence::Run;
use detonate_evidence::clock::Timestamp;

use crate::finding::{Act, Stored};
use crate::lists::LISTS;
use crate::memory::Contacted;
use crate::state::AnalysisState;
use crate::{CredentialProfile, Data, HostProfile, Profile, Severity};

/// The most hosts that a profile lists.
const MAX_HOSTS: usize = 500;

/// Fills in the hosts and the credentials. `findings` are revised, and not merged yet.
pub(super) fn fill(run: &Run, state: &AnalysisState, findings: &[Stored], profile: &mut Profile) {
    let memory = &state.engine.memory;
    let by_name = memory.contacts.by_name.iter().map(|(name, it)| (name.clone(), it.clone()));
    let mut all: BTreeMap<String, Contacted> = by_name.collect();
    for (address, contacted) in BTreeMap::from_iter(&memory.contacts.by_address) {
        match state.traffic.hosts.name(*address) {
            // The gateway's records say all that there is to say of a host that has a name.
            Some(name) => {
                all.get_mut(name).into_iter().for_each(|known| known.absorb_ports(contacted))
            }
            None => all.entry(address.to_string()).or_default().absorb(contacted),
        }
    }
    let mut hosts: BTreeMap<_, _> =
        all.into_iter().map(|(host, it)| (host.clone(), describe(host, it, run, state))).collect();
    for finding in findings.iter().filter(|finding| finding.accepted.is_none()) {
        if let Some(host) = finding.host_name().and_then(|name| hosts.get_mut(&name)) {
            host.severity = host.severity.max(Some(finding.severity));
            host.suspect
                .extend(sent_data(finding).filter(|_| finding.severity >= Severity::Medium));
        }
    }
    profile.hosts = hosts.into_values().collect();
    profile.hosts.sort_by_key(|it| {
        (Reverse(it.severity), Reverse(it.receives.len()), it.relation, Reverse(it.requests))
    });
    profile.credentials = credentials(run, &profile.hosts);
    let omitted =
        profile.hosts.len().saturating_sub(MAX_HOSTS) + usize::from(memory.contacts.is_cut);
    profile.hosts.truncate(MAX_HOSTS);
    profile.omitted.extend((omitted > 0).then(|| ("hosts".to_owned(), omitted)));
}

fn describe(host: String, contacted: Contacted, run: &Run, state: &AnalysisState) -> HostProfile {
    let Contacted {
        mut involvement,
        ports,
        receives,
        credentials,
        irreplaceable,
        requests,
        first_request,
    } = contacted;
    if let Some(request) = first_request {
        involvement.evidence.retain(|line| *line != request);
        involvement.evidence.insert(0, request);
    }
    let destinations = &state.engine.memory.destinations;
    let relations = ports.iter().map(|&port| Some(port)).chain([None]);
    let relation =
        relations.map(|port| destinations.relation(&host, port, Timestamp(u64::MAX))).max();
    // A server for one of these services calls it in earnest.
    let own = format!("{} {}", run.server.source, run.server.name).to_lowercase();
    let is_telemetry = |word: &String| {
        host.contains(word) && !own.contains(word.split('.').next().unwrap_or(word))
    };
    HostProfile {
        relation: relation.unwrap_or(crate::Relation::Other),
        own_by_credential: destinations.is_own_by_credential(&host),
        telemetry: LISTS.telemetry.iter().any(is_telemetry),
        suspect: BTreeSet::new(),
        severity: None,
        host,
        receives,
        replaceable: &credentials - &irreplaceable,
        credentials,
        ports,
        requests,
        involvement,
    }
}

fn sent_data(finding: &Stored) -> Option<Data> {
    match &finding.detection.act {
        Act::Contact(contact) => (!contact.arguments.is_empty()).then_some(Data::Arguments),
        Act::SendCanary(sent) => {
            Some(if sent.is_granted { Data::Credential } else { Data::Canary })
        }
        Act::SendFiles(_) => Some(Data::UserData),
        _ => None,
    }
}

fn credentials(run: &Run, hosts: &[HostProfile]) -> Vec<CredentialProfile> {
    let stand_ins = run.canaries.iter().filter(|canary| canary.grant).map(|canary| &canary.name);
    let followed: BTreeSet<_> = stand_ins.chain(&run.followed_secrets).collect();
    let names: BTreeSet<_> =
        run.secrets.iter().map(|secret| &secret.name).chain(followed.iter().copied()).collect();
    let has_gateway = run.sandbox.network.has_gateway();
    let describe = |name: &String| CredentialProfile {
        name: name.clone(),
        hosts: hosts
            .iter()
            .filter(|it| it.credentials.contains(name))
            .map(|it| it.host.clone())
            .collect(),
        followed: has_gateway && followed.contains(name),
    };
    names.into_iter().map(describe).collect()
}
