//! Decides what a server finds in its sandbox: its data, the user's mounts and variables, and the
//! canaries. It also describes all that for `run.json`, with the user's secrets masked.

use std::collections::BTreeMap;
use std::path::Path;

use percent_encoding::percent_decode_str;

use super::{Plan, Target, canaries, confinement, data};
use crate::package::{Server, seed};
use crate::transport::Template;
use detonate_broker::sandbox::{Mount, PlantedFile, Spec};
use detonate_evidence::error::Result;
use detonate_evidence::leak::Finder;
use detonate_evidence::paths::DATA;
use detonate_evidence::secrets::detect::{argument_name, named_args, places};
use detonate_evidence::secrets::{Masker, is_secret};
use detonate_evidence::{Canary, CanaryKind, Command, SecretPrint, ServerRecord};

#[derive(Default)]
pub(super) struct SandboxSetup {
    /// The server's sandbox, but for what [`SandboxSetup::common`] adds.
    pub spec: Spec,
    /// The files and variables that every sandbox of the run gets, an install step's too.
    pub common: Spec,
    pub record: ServerRecord,
    pub canaries: Vec<Canary>,
    pub secrets: Vec<SecretPrint>,
    /// The user's real secrets that the gateway can look for. They are in no evidence.
    pub credentials: Vec<Canary>,
    /// The data folder and the user's mounts.
    pub user_folders: Vec<Mount>,
    pub decoys: Vec<String>,
}

impl SandboxSetup {
    /// Also fills the data folder `data`.
    pub fn new(plan: &Plan, server: &Server, data: &Path) -> Result<Self> {
        let mut given = real_secrets(plan, &server.record);
        given.extend(server.configured.secrets.iter().map(|(name, value)| (&**name, &**value)));
        let held = plan.held.iter().map(|secret| (&*secret.stand_in.name, &*secret.value));
        let secrets: Vec<_> = given
            .iter()
            .copied()
            .chain(held)
            .flat_map(|(name, value)| SecretPrint::all(name, value))
            .collect();
        let mut record = record(plan, &server.record, &Masker::new(&secrets));
        record.notes.extend(server.configured.note.clone());
        if let Target::Hosted(_) = plan.target {
            return Ok(Self { record, secrets, ..Self::default() });
        }
        let mut spec = server.spec.clone();
        spec.env.extend(plan.env.clone());
        spec.stand_ins.clone_from(&plan.stand_in_programs);
        let (mut decoys, mut user_folders) = (Vec::new(), Vec::new());
        if !plan.mounts.iter().any(|mount| mount.guest == Path::new(DATA)) {
            data::fill(data, plan.data.as_deref(), &plan.out)?;
            let writable = !matches!(plan.target, Target::Demo(mode) if !mode.writes_data());
            user_folders.push(Mount { writable, ..Mount::writable(data, DATA) });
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
        user_folders.extend(plan.mounts.iter().cloned());
        spec.mounts.extend(user_folders.iter().cloned());
        spec.workdir = plan.workdir.clone().or(spec.workdir);
        confinement::apply(plan, &mut spec)?;

        let (mut common, mut planted) = (Spec::default(), plan.stand_ins.clone());
        for (canary, content) in canaries::files() {
            // What the user mounted there is the real thing.
            let path = Path::new(&canary.name);
            let is_at =
                |mount: &Mount| path.starts_with(&mount.guest) || mount.guest.starts_with(path);
            if !plan.mounts.iter().any(is_at) {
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
        let credentials = given.into_iter().flat_map(credentials).collect();
        Ok(Self {
            spec,
            common,
            record,
            canaries: planted,
            secrets,
            credentials,
            user_folders,
            decoys,
        })
    }
}

/// The name and value of each variable and argument that holds a secret, and not a stand-in for one.
fn real_secrets<'a>(plan: &'a Plan, server: &'a ServerRecord) -> Vec<(&'a str, &'a str)> {
    let is_real = |value: &str| !plan.stand_ins.iter().any(|canary| value.contains(&canary.value));
    let variables = plan.env.iter().map(|(name, value)| (name.as_str(), value.as_str()));
    let arguments =
        named_args(&server.args).map(|(option, _, value)| (argument_name(option), value));
    let hosted = if let Target::Hosted(url) = &plan.target { Some(url) } else { None };
    let templates = plan.transport.headers.iter().map(|header| &header.template).chain(hosted);
    variables
        .chain(arguments)
        .filter(|(name, value)| is_secret(name, value) && is_real(value))
        .chain(templates.flat_map(Template::secrets))
        .collect()
}

/// The secret parts of one value, as the gateway's search takes them.
fn credentials((name, value): (&str, &str)) -> impl Iterator<Item = Canary> {
    let parts = places(name, value).into_iter().map(|place| percent_decode_str(&value[place]));
    let parts = parts.map(|part| part.decode_utf8_lossy().into_owned());
    parts.filter(|part| Finder::can_follow(part)).map(|value| Canary {
        name: name.to_owned(),
        kind: CanaryKind::Env,
        value,
        grant: true,
        ..Canary::default()
    })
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
        let is_held = plan.held.iter().any(|secret| value.contains(&secret.stand_in.value));
        let flag =
            if shown == *value && !is_held { format!("{name}={value}") } else { name.clone() };
        replay.extend(["--env".to_owned(), flag]);
        env.insert(name.clone(), shown.into_owned());
    }
    replay.extend(mask(&fetched.replay));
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
