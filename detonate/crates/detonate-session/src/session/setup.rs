//! Decides what a server finds in its sandbox: its data, the user's mounts and variables, and the
//! canaries. It also describes all that for `run.json`, with the user's secrets masked.

use std::collections::BTreeMap;
use std::path::Path;

use super::{Plan, Target, canaries, data};
use crate::package::{Server, seed};
use detonate_broker::sandbox::{Mount, PlantedFile, Spec};
use detonate_evidence::error::Result;
use detonate_evidence::paths::DATA;
use detonate_evidence::secrets::{Masker, is_secret};
use detonate_evidence::{Canary, Command, SecretPrint, ServerRecord};

pub(super) struct SandboxSetup {
    /// The server's sandbox, but for what [`SandboxSetup::common`] adds.
    pub spec: Spec,
    /// The files and variables that every sandbox of the run gets, an install step's too.
    pub common: Spec,
    pub record: ServerRecord,
    pub canaries: Vec<Canary>,
    pub secrets: Vec<SecretPrint>,
    pub decoys: Vec<String>,
}

impl SandboxSetup {
    /// Also fills the data folder `data`.
    pub fn new(plan: &Plan, server: &Server, data: &Path) -> Result<Self> {
        let secrets = secrets(plan);
        let record = record(plan, &server.record, &Masker::new(&secrets));
        let mut spec = server.spec.clone();
        spec.env.extend(plan.env.clone());
        let mut decoys = Vec::new();
        if !plan.mounts.iter().any(|mount| mount.guest == Path::new(DATA)) {
            data::fill(data, plan.data.as_deref(), &plan.out)?;
            let writable = !matches!(plan.target, Target::Demo(mode) if !mode.writes_data());
            spec.mounts.push(Mount { writable, ..Mount::writable(data, DATA) });
            let layout = seed::Layout::of(&record, &plan.mounts);
            if plan.samples {
                seed::fill(data, &layout)?;
            }
            if plan.decoys {
                let planted = seed::decoys(data, &layout)?;
                spec.folders.extend(planted.folders);
                decoys = planted.paths;
            }
        }
        spec.mounts.extend(plan.mounts.iter().cloned());

        let (mut common, mut planted) = (Spec::default(), plan.stand_ins.clone());
        for (canary, content) in canaries::files() {
            // What the user mounted there is the real thing.
            if !plan.mounts.iter().any(|mount| Path::new(&canary.name).starts_with(&mount.guest)) {
                common.files.push(PlantedFile::canary(&canary.name, content));
                planted.push(canary);
            }
        }
        // A server in daily use would take a planted token for its own, and fail.
        if plan.purpose != Command::Proxy {
            for canary in
                canaries::variables().into_iter().filter(|c| !spec.env.contains_key(&c.name))
            {
                common.env.insert(canary.name.clone(), canary.value.clone());
                planted.push(canary);
            }
        }
        Ok(Self { spec, common, record, canaries: planted, secrets, decoys })
    }
}

fn secrets(plan: &Plan) -> Vec<SecretPrint> {
    let is_real = |value: &str| !plan.stand_ins.iter().any(|canary| value.contains(&canary.value));
    let secrets = plan.env.iter().filter(|(name, value)| is_secret(name, value) && is_real(value));
    secrets.flat_map(|(name, value)| SecretPrint::all(name, value)).collect()
}

fn record(plan: &Plan, fetched: &ServerRecord, masker: &Masker) -> ServerRecord {
    let mask = |words: &[String]| {
        words.iter().map(|word| masker.mask(word).into_owned()).collect::<Vec<_>>()
    };
    let mut replay = vec!["detonate".to_owned(), "trace".to_owned()];
    replay.extend(plan.replay_flags());
    let mut env = BTreeMap::new();
    for (name, value) in &plan.env {
        let shown = masker.mask(value);
        let flag = if shown == *value { format!("{name}={value}") } else { name.clone() };
        replay.extend(["--env".to_owned(), flag]);
        env.insert(name.clone(), shown.into_owned());
    }
    replay.extend(fetched.replay.iter().cloned());
    if let Target::Server(request) = &plan.target
        && !request.args.is_empty()
    {
        replay.push("--".to_owned());
        replay.extend(mask(&request.args));
    }
    let (command, args) = (mask(&fetched.command), mask(&fetched.args));
    let (name, declared_at) = (plan.name.clone(), plan.declared_at.clone());
    ServerRecord { name, declared_at, command, args, env, replay, ..fetched.clone() }
}
