//! What to run, with every flag and setting already checked.
//!
//! The command line makes a [`Plan`] once, and nothing after that looks at a flag.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use super::Mode;
use crate::enforce::Approval;
use crate::gateway::{HeldSecret, Replay};
use crate::package::{self, Fetcher, Job, Request, Server};
use crate::transport::{self, Template};
use detonate_analysis::Severity;
use detonate_broker::sandbox::{self, Choice, Mount, Prepared, Spec};
use detonate_evidence::error::Result;
use detonate_evidence::paths::DATA;
use detonate_evidence::text::word;
use detonate_evidence::{
    Canary, Command, Condition, Exception, Isolation, Limits, MountRecord, Network, SandboxRecord,
    ServerRecord, Shape,
};

/// How long the driver waits for an answer, unless told otherwise.
pub(super) const DEFAULT_TIMEOUT: Duration = Duration::from_secs(30);

/// The server of a run.
#[derive(Clone, Debug)]
#[expect(clippy::large_enum_variant, reason = "a run has one, and the variants are released")]
pub enum Target {
    /// A built-in demonstration.
    Demo(Mode),
    /// The user's own.
    Server(Request),
    /// One that runs elsewhere, at this URL. Nothing of it can be traced.
    Hosted(Template),
}

impl Target {
    /// A short name that is safe as one part of a path.
    pub fn name(&self) -> String {
        match self {
            Self::Demo(mode) => mode.name().to_owned(),
            Self::Server(request) => request.source.name(),
            Self::Hosted(url) => {
                let url = url::Url::parse(&url.value).ok();
                package::folder_name(url.as_ref().and_then(url::Url::host_str).unwrap_or_default())
            }
        }
    }

    /// As the user named it.
    pub fn source(&self) -> String {
        match self {
            Self::Demo(mode) => format!("mode:{}", mode.name()),
            Self::Server(request) => request.source.to_string(),
            Self::Hosted(url) => url.shown.clone(),
        }
    }

    pub(super) fn image(&self) -> Option<&str> {
        match self {
            Self::Demo(_) | Self::Hosted(_) => None,
            Self::Server(request) => request.source.image(),
        }
    }

    /// This blocks.
    pub(super) fn fetch(self, fetcher: &Fetcher, skip_build: bool) -> Result<Server> {
        let sandbox = fetcher.sandbox()?;
        match self {
            Self::Demo(mode) => mode.server(sandbox, fetcher, skip_build),
            Self::Server(request) => {
                let request = &Request { skip_build, ..request };
                Job { request, sandbox, fetcher, attempt: None }.prepare()
            }
            Self::Hosted(_) => Ok(self.hosted()),
        }
    }

    /// A server of which nothing is known but its address.
    pub(super) fn hosted(&self) -> Server {
        let (source, replay) = (self.source(), vec![self.source()]);
        Server::ready(ServerRecord { source, replay, ..ServerRecord::default() }, Spec::default())
    }
}

/// One run.
#[derive(Clone, Debug)]
pub struct Plan {
    /// The command that it serves.
    pub purpose: Command,
    /// The server.
    pub target: Target,
    /// What reports call the server.
    pub name: String,
    /// The evidence folder.
    pub out: PathBuf,
    /// The sandbox.
    pub sandbox: Choice,
    /// Whether to fail rather than build or fetch.
    pub skip_build: bool,
    /// How to speak to the server.
    pub transport: transport::Settings,
    /// How calls are kept apart.
    pub isolation: Isolation,
    /// What answers the server's connections.
    pub network: Network,
    /// The hosts to pass through, as `HOST[:PORT]`.
    pub allowed_hosts: Vec<String>,
    /// Those of them that probes may damage.
    pub disposable_hosts: Vec<String>,
    /// The HAR file that the gateway answers from, and its answers.
    pub replay: Option<(PathBuf, Arc<Replay>)>,
    /// The HAR file to which the allowed hosts' answers are added.
    pub record: Option<PathBuf>,
    /// The form of the answers that the gateway makes up.
    pub shape: Shape,
    /// What is unusual about every sandbox.
    pub condition: Option<Condition>,
    /// The missing programs that get a stand-in.
    pub stand_in_programs: Vec<String>,
    /// The folder to copy to `/sandbox-data`.
    pub data: Option<PathBuf>,
    /// Whether the run has a data folder of its own, rather than the one that persists.
    pub fresh_data: bool,
    /// Whether the data folder gets a scan's sample files.
    pub samples: bool,
    /// Whether the sandbox gets a scan's decoy folders.
    pub decoys: bool,
    /// Whether the driver's first handshake offers roots, sampling and elicitation.
    pub client_features: bool,
    /// The user's mounts.
    pub mounts: Vec<Mount>,
    /// The user's variables.
    pub env: BTreeMap<String, String>,
    /// The canaries that stand in for the user's secrets, in `env` or among the arguments.
    pub stand_ins: Vec<Canary>,
    /// The secrets that only the gateway has. Their stand-ins are among `stand_ins`.
    pub held: Vec<HeldSecret>,
    /// The server's working directory, if not the usual one.
    pub workdir: Option<PathBuf>,
    /// What a lock lets the server do.
    pub approval: Option<Arc<Approval>>,
    /// How long a request may take. Without it the driver waits 30 s, and the proxy for ever.
    pub timeout: Option<Duration>,
    /// The longest that the driver's whole run may take.
    pub budget: Option<Duration>,
    /// The least severity that fails the run.
    pub fail_on: Severity,
    /// The limits on evidence.
    pub limits: Limits,
    /// The limits on the sandbox's resources.
    pub resources: sandbox::Limits,
    /// Whether the sandbox may do without a limit whose cgroup controller cannot be had.
    pub inherit_limits: bool,
    /// The most bytes of one request to the gateway.
    pub max_upload: u64,
    /// The policy's reviewed findings.
    pub exceptions: Vec<Exception>,
    /// The share of tools that must have worked.
    pub min_coverage: Option<f64>,
    /// The tools that are left out, each with the reason.
    pub skipped_tools: BTreeMap<String, String>,
    /// Where the user's files name the server, as `FILE:LINE`.
    pub declared_at: Option<String>,
    /// How many calls will come, if that is known.
    pub calls: Option<usize>,
    /// The size of the tracer's ring buffer, if not the default.
    pub ring_bytes: Option<u32>,
    /// Whether to run without the tracer, as a benchmark's baseline. Such a run is incomplete.
    pub untraced: bool,
}

impl Plan {
    pub(super) fn sandbox_record(
        &self,
        prepared: Option<&Prepared>,
        decoys: Vec<String>,
    ) -> SandboxRecord {
        let kernel = nix::sys::utsname::uname().map(|name| name.release().display().to_string());
        SandboxRecord {
            kind: prepared.map_or(SandboxRecord::HOSTED.to_owned(), |it| it.kind.to_string()),
            image: prepared.and_then(|it| it.image.clone()),
            transport: None,
            endpoint: None,
            kernel: kernel.unwrap_or_default(),
            isolation: self.isolation,
            network: self.network,
            allowed_hosts: self.allowed_hosts.clone(),
            disposable_hosts: self.disposable_hosts.clone(),
            mounts: self.mounts.iter().map(mount_record).collect(),
            decoys,
            stand_ins: self.stand_in_programs.clone(),
            conditions: BTreeMap::new(),
            enforcement: self.approval.as_ref().map(|approval| {
                let writable = self.mounts.iter().filter(|mount| mount.writable);
                approval.record(
                    writable
                        .map(|mount| mount.guest.display().to_string())
                        .chain([DATA.to_owned()]),
                )
            }),
            inherited_limits: Vec::new(),
            limits: serde_json::to_value(self.resources).unwrap_or_default(),
        }
    }

    /// The flags with which `detonate trace` gives the server the same surroundings, but for `--env`.
    pub(super) fn replay_flags(&self) -> Vec<String> {
        if let Target::Hosted(_) = self.target {
            return self
                .transport
                .flags()
                .flat_map(|(flag, value)| [flag.to_owned(), value])
                .collect();
        }
        let is_demo = matches!(self.target, Target::Demo(_));
        let mut flags: Vec<(&str, String)> = Vec::new();
        if is_demo || self.isolation != Isolation::Serial {
            flags.push(("--isolation", word(&self.isolation)));
        }
        if is_demo || self.network != Network::Sinkhole {
            flags.push(("--network", word(&self.network)));
        }
        for host in &self.allowed_hosts {
            let is_disposable = self.disposable_hosts.contains(host);
            flags.push((
                if is_disposable { "--disposable-host" } else { "--allow-host" },
                host.clone(),
            ));
        }
        for HeldSecret { stand_in, hosts, .. } in &self.held {
            flags
                .extend(hosts.iter().map(|host| ("--secret", format!("{}@{host}", stand_in.name))));
        }
        flags.extend(self.transport.flags());
        flags.extend(self.workdir.iter().map(|folder| ("--workdir", folder.display().to_string())));
        flags.extend(self.replay.iter().map(|(file, _)| ("--replay", file.display().to_string())));
        flags.extend((self.shape != Shape::Empty).then(|| ("--answers", self.shape.to_string())));
        flags.extend(self.condition.map(|condition| ("--condition", condition.to_string())));
        flags.extend(self.stand_in_programs.iter().map(|name| ("--stand-in", name.clone())));
        flags.extend(self.data.iter().map(|data| ("--data", data.display().to_string())));
        flags.extend(self.mounts.iter().map(|mount| ("--mount", mount_record(mount))));
        let words = flags.into_iter().flat_map(|(flag, value)| [flag.to_owned(), value]);
        words.chain((self.decoys || self.samples).then(|| "--decoys".to_owned())).collect()
    }
}

/// `mount` as `run.json` stores it and `--mount` takes it.
fn mount_record(mount: &Mount) -> String {
    let (host, guest) = (&mount.host.to_string_lossy(), &mount.guest.to_string_lossy());
    MountRecord { host, guest, writable: mount.writable }.to_string()
}
