//! The flags that `trace`, `proxy` and `scan` share, and the checked [`Plan`] that they make.
//!
//! The *policy* file may hold settings for the same server. A flag replaces a single value, and
//! adds to a list.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use clap::ValueEnum as _;
use data_encoding::HEXLOWER;
use sha2::{Digest as _, Sha256};

use super::limit_flags::LimitFlags;
use super::source_flags::{self, SourceFlags};
use super::transport_flags::{self, TransportFlags};
use super::{secret_flag, values, workdir_flag};
use crate::analysis::Severity;
use crate::clients::Launch;
use crate::error::{Error, Result};
use crate::evidence::{Command, DATA, Isolation, Network, RUN, Run, Shape};
use crate::gate::policy::{Policy, Settings, without_version};
use crate::gateway::{AllowedHost, Replay};
use crate::package::{Expected, Request, Source};
use crate::sandbox::Choice;
use crate::session::{Mode, Plan, Target};
use crate::textfile::TextFile;
use crate::transport::Template;

/// The default parent of evidence folders.
pub(super) const DEFAULT_OUT: &str = "trace-output";
/// How much of a hash tells apart the folders of servers with one short name.
const HASH_BYTES: usize = 4;

#[derive(Clone, Debug, Default, clap::Args)]
pub(super) struct RunFlags {
    /// npm:NAME[@VERSION], pypi:NAME[==VERSION], git:URL[#REF], mcpb:FILE, manifest:FILE, dir:PATH, image:REF or https://HOST/PATH
    #[arg(value_name = "SERVER")]
    pub server: Option<String>,
    /// The server's arguments. For dir:, or with no SERVER, its whole command
    #[arg(last = true, value_name = "ARGS")]
    pub args: Vec<String>,
    /// Run a built-in demonstration as the server
    #[arg(long, conflicts_with_all = ["server", "args", "bin", "with"])]
    pub mode: Option<Mode>,
    /// Which of the package's executables to start
    #[arg(long, value_name = "NAME")]
    pub bin: Option<String>,
    /// A further dependency of the package
    #[arg(long, value_name = "SPEC")]
    pub with: Vec<String>,
    /// What the server's launcher would use
    #[arg(skip)]
    pub expected: Expected,
    /// The evidence folder [default: trace-output/NAME]
    #[arg(long, value_name = "DIR")]
    pub out: Option<PathBuf>,
    /// The least severity that fails the run [default: high]
    #[arg(long, value_name = "SEVERITY")]
    pub fail_on: Option<Severity>,
    /// Settings and exceptions. Only a file named here may grant anything [default: detonate.toml]
    #[arg(long, value_name = "FILE")]
    pub policy: Option<PathBuf>,
    /// How long a request may take [default: 30s, and no limit in proxy]
    #[arg(long, value_name = "DURATION", value_parser = values::duration)]
    pub timeout: Option<Duration>,
    /// Use what is already built and fetched, and fail if it is missing
    #[arg(long)]
    pub skip_build: bool,

    /// Where the server runs
    #[arg(long, env = "DETONATE_SANDBOX", default_value = "auto", help_heading = "Sandbox")]
    pub sandbox: Choice,
    /// How calls are kept apart [default: serial; shared in proxy]
    #[arg(long, help_heading = "Sandbox")]
    pub isolation: Option<Isolation>,
    /// What answers the server's connections [default: sinkhole; refuse in proxy; none in demonstrations]
    #[arg(long, help_heading = "Sandbox")]
    pub network: Option<Network>,
    /// Pass this host through to the real service, still recorded
    #[arg(long, value_name = "HOST[:PORT]", help_heading = "Sandbox")]
    pub allow_host: Vec<String>,
    /// Give the server a stand-in for this variable, and put the real value in its requests to this host
    #[arg(long, value_name = "NAME@HOST[:PORT]", help_heading = "Sandbox")]
    pub secret: Vec<String>,
    /// As --allow-host, for a service that a scan's probes may damage
    #[arg(long, value_name = "HOST[:PORT]", help_heading = "Sandbox")]
    pub disposable_host: Vec<String>,
    /// Answer requests from this HAR file, where it has an answer
    #[arg(long, value_name = "FILE", help_heading = "Sandbox")]
    pub replay: Option<PathBuf>,
    /// Add what the allowed hosts answer to this HAR file, with secrets masked
    #[arg(long, value_name = "FILE", help_heading = "Sandbox")]
    pub record: Option<PathBuf>,
    /// Put a program that does nothing in the place of this missing one
    #[arg(long, value_name = "PROGRAM", value_parser = values::program, help_heading = "Sandbox")]
    pub stand_in: Vec<String>,
    /// Copy this folder to /sandbox-data
    #[arg(long, value_name = "DIR", help_heading = "Sandbox")]
    pub data: Option<PathBuf>,
    /// Show the server a file or folder of the host, read-only unless :rw. PATH:ro and PATH:rw keep its path
    #[arg(long, value_name = "HOST:GUEST[:rw]", help_heading = "Sandbox")]
    pub mount: Vec<String>,
    /// Run the server in this folder of the host, which it may change
    #[arg(long, value_name = "DIR", help_heading = "Sandbox")]
    pub workdir: Option<PathBuf>,
    /// Set a variable, or pass on ours
    #[arg(long, value_name = "KEY[=VALUE]", help_heading = "Sandbox")]
    pub env: Vec<String>,
    #[command(flatten)]
    pub source: SourceFlags,
    #[command(flatten)]
    pub transport: TransportFlags,
    #[command(flatten)]
    pub limits: LimitFlags,
}

impl RunFlags {
    /// Whether any of the SERVER forms was given.
    pub fn names_a_server(&self) -> bool {
        self.server.is_some() || self.mode.is_some() || !self.args.is_empty()
    }

    /// Checks the flags and lays them over the policy, whose settings for the server it gives too.
    /// It reads files, so root must have been given up. `name` replaces the server's own.
    pub fn plan(mut self, command: Command, name: Option<&str>) -> Result<(Plan, Settings)> {
        let mut target = self.target(command)?;
        let name = name.map_or_else(|| target.name(), str::to_owned);
        let settings = Policy::load(self.policy.as_deref())?.server(&name, &target.source());
        if let Target::Server(request) = &mut target {
            if request.args.is_empty() {
                request.args.clone_from(&settings.args);
            }
            request.bin = self.bin.or(settings.bin.clone());
            request.with = [settings.with.clone(), self.with].concat();
            request.expected = self.expected;
            request.vet = command == Command::Scan;
            request.most_bytes = self.limits.resources().disk_bytes;
            self.source.apply(request);
            request.check()?;
        }
        let mut disposable_hosts =
            [settings.disposable_hosts.clone(), self.disposable_host].concat();
        let mut allowed_hosts = [settings.allow_hosts.clone(), self.allow_host].concat();
        let secrets =
            self.secret.iter().map(|text| secret_flag::parse(text)).collect::<Result<Vec<_>>>()?;
        allowed_hosts
            .extend(BTreeSet::from_iter(secrets.iter().map(|secret| secret.host.to_string())));
        allowed_hosts.retain(|host| !disposable_hosts.contains(host));
        disposable_hosts.dedup();
        allowed_hosts.extend_from_slice(&disposable_hosts);
        let replay = self.replay.or(settings.replay.clone()).map(read_replay).transpose()?;
        let needs_gateway = self.mode.is_none() || !allowed_hosts.is_empty() || replay.is_some();
        let network = self.network.or(settings.network);
        let network = network.unwrap_or(match (command, self.mode, &replay) {
            (Command::Proxy, None, None) => Network::Refuse,
            _ if needs_gateway => Network::Sinkhole,
            _ => Network::None,
        });
        check_hosts(&allowed_hosts, network)?;
        if replay.is_some() && network != Network::Sinkhole {
            return Err(needs_the_sinkhole("--replay"));
        } else if self.record.is_some() && allowed_hosts.is_empty() {
            return Err(Error::usage(
                "--record keeps the answers of allowed hosts, and none is allowed",
            )
            .remedy("--allow-host HOST"));
        }
        let default_isolation = match (self.mode, command) {
            (_, Command::Scan) | (None, Command::Trace) => Isolation::Serial,
            (Some(mode), _) => mode.isolation(),
            (None, Command::Proxy) => Isolation::Shared,
        };
        let mut env: BTreeMap<String, String> = settings.env.clone();
        for variable in settings.pass_env.iter().chain(&self.env) {
            env.extend([values::variable(variable)?]);
        }
        let mounts = settings.mounts.iter().chain(&self.mount).map(|mount| values::mount(mount));
        let mut plan = Plan {
            purpose: command,
            out: self.out.unwrap_or_else(|| default_out(&name, &target)),
            transport: self.transport.settings(&target)?,
            target,
            name,
            sandbox: self.sandbox,
            skip_build: self.skip_build,
            isolation: self.isolation.or(settings.isolation).unwrap_or(default_isolation),
            network,
            allowed_hosts,
            disposable_hosts,
            replay,
            record: self.record,
            shape: Shape::Empty,
            condition: None,
            stand_in_programs: self.stand_in,
            data: self
                .data
                .or(settings.data.clone())
                .as_deref()
                .map(|folder| values::folder(folder, "--data"))
                .transpose()?,
            fresh_data: command == Command::Scan,
            samples: false,
            decoys: false,
            client_features: false,
            mounts: mounts.collect::<Result<_>>()?,
            env,
            stand_ins: Vec::new(),
            held: Vec::new(),
            workdir: None,
            approval: None,
            timeout: self.timeout.or(settings.timeout),
            budget: None,
            fail_on: self.fail_on.or(settings.fail_on).unwrap_or(Severity::High),
            limits: self.limits.evidence(),
            resources: self.limits.resources(),
            inherit_limits: self.limits.inherit_limits,
            max_upload: self.limits.max_upload(),
            exceptions: settings.exceptions.clone(),
            min_coverage: None,
            skipped_tools: BTreeMap::new(),
            declared_at: None,
            calls: None,
            ring_bytes: self.limits.ring_bytes,
            untraced: self.limits.untraced,
        };
        source_flags::adopt_transport(&mut plan);
        secret_flag::apply(secrets, &mut plan)?;
        self.workdir.iter().try_for_each(|folder| workdir_flag::apply(folder, &mut plan))?;
        transport_flags::fit_to_hosted(&mut plan);
        Ok((plan, settings))
    }

    /// A bare command, such as `npx -y NAME`, is read as a client's config would be.
    fn target(&mut self, command: Command) -> Result<Target> {
        if let Some(mode) = self.mode {
            return Ok(Target::Demo(mode));
        } else if !self.names_a_server() {
            return Err(Error::usage("no server is named").remedy(
                "npm:NAME, pypi:NAME, git:URL, dir:PATH -- COMMAND, image:REF or --mode filesystem",
            ));
        }
        if self.server.is_none() {
            let launch = Launch::parse(&self.args, &std::env::current_dir().unwrap_or_default())?;
            // A client that starts the proxy runs just what detonate does.
            if command == Command::Proxy {
                launch.omitted.iter().for_each(|omitted| log::warn!("ignoring {omitted}"));
                self.expected = launch.expected.for_proxy();
            } else {
                launch.check_whole()?;
                self.expected = launch.expected;
            }
            (self.server, self.args) = (Some(launch.source), launch.args);
            self.bin = self.bin.take().or(launch.bin);
            self.with.splice(0..0, launch.with);
            self.source.install |= launch.install;
            self.env.splice(0..0, launch.env);
            self.mount.splice(0..0, launch.mounts);
        }
        let server = self.server.as_deref().unwrap_or_default();
        let scheme = server.split_once("://").map(|(scheme, _)| scheme.to_lowercase());
        if matches!(scheme.as_deref(), Some("http" | "https")) {
            if !self.args.is_empty() {
                return Err(Error::usage("a hosted server takes no arguments")
                    .remedy("--header, for its key"));
            }
            return Template::url(server).map(Target::Hosted);
        }
        let source: Source = server.parse()?;
        Ok(Target::Server(Request::new(source, self.args.clone())))
    }
}

fn read_replay(path: PathBuf) -> Result<(PathBuf, Arc<Replay>)> {
    let answers = Replay::parse(&TextFile::read(&path)?.text).map_err(|cause| {
        Error::usage(format!("{} is not a HAR file: {cause}", path.display()))
            .remedy("record one with `detonate proxy --allow-host HOST --record FILE`, or save one from a browser")
    })?;
    Ok((path, answers.into()))
}

pub(super) fn needs_the_sinkhole(flag: &str) -> Error {
    Error::usage(format!("{flag} needs the gateway to make up answers"))
        .remedy("--network sinkhole")
}

fn check_hosts(hosts: &[String], network: Network) -> Result<()> {
    if network == Network::None && !hosts.is_empty() {
        return Err(Error::usage("--allow-host needs the gateway, and --network none has none")
            .remedy("--network sinkhole or --network refuse"));
    }
    hosts.iter().try_for_each(|host| {
        let refusal = |cause| Error::usage(format!("cannot allow the host `{host}`: {cause}"));
        host.parse::<AllowedHost>().map(drop).map_err(refusal)
    })
}

/// A server's data persists in its folder, so no other server with the same short name may get it.
fn default_out(name: &str, target: &Target) -> PathBuf {
    let (name, source) = (crate::package::folder_name(name), target.source());
    let default = Path::new(DEFAULT_OUT).join(&name);
    let is_reserved =
        ["runs", "latest", DATA].contains(&name.as_str()) || Mode::from_str(&name, false).is_ok();
    let last_run = std::fs::read(default.join(RUN))
        .ok()
        .and_then(|json| serde_json::from_slice::<Run>(&json).ok());
    let is_taken = last_run.is_some_and(|run| origin(&run.server.source) != origin(&source));
    if matches!(target, Target::Demo(_)) || !is_reserved && !is_taken {
        return default;
    }
    let hash = HEXLOWER.encode(&Sha256::digest(origin(&source))[..HASH_BYTES]);
    Path::new(DEFAULT_OUT).join(format!("{name}-{hash}"))
}

/// What stays the same across a server's versions, and across the spellings of a folder's path.
fn origin(source: &str) -> &str {
    if source.starts_with("dir:") { "dir:" } else { without_version(source) }
}
