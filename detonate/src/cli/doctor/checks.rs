//! The doctor's checks, in the order in which they depend on each other. Their names are part of
//! the JSON output: the one called `probe` loads the tracer.

use super::{Check, trial};
use crate::clock::Clock;
use crate::error::{Context as _, Error, Remedy as _, Result};
use crate::privileged::Broker;
use crate::sandbox::{Choice, Kind, Prepared, Spec};
use crate::tracer::{CgroupMounts, Recorder, TracerOptions};

/// The first kernel with `mount_setattr` and `cgroup.kill` that is still maintained.
const OLDEST_KERNEL: [u32; 2] = [5, 15];

/// The checks that need the broker.
const PRIVILEGED: [&str; 7] = ["probe", "native", "docker", "node", "python", "sinkhole", "trace"];

pub(super) async fn all(broker: Result<Broker>, choice: Choice) -> Vec<Check> {
    let cgroups =
        CgroupMounts::find().map(|found| format!("version 2 at {}", found.unified.display()));
    let mut checks = vec![
        Check::required("kernel", kernel()),
        Check::required("btf", btf()),
        Check::required("cgroups", cgroups),
    ];
    let privileges = async { broker.as_ref().map_err(Error::clone)?.privilege_source().await };
    let privileges = privileges.await;
    checks.push(Check::required("privileges", privileges.clone()));
    if let (Ok(broker), Ok(_)) = (&broker, privileges) {
        with_broker(broker, choice, &mut checks).await;
        broker.shutdown().await;
    }
    let missing =
        PRIVILEGED.into_iter().filter(|name| checks.iter().all(|check| check.name != *name));
    let skipped: Vec<_> =
        missing.map(|name| Check::skipped(name, "needs what failed above")).collect();
    checks.extend(skipped);
    checks
}

fn kernel() -> Result<String> {
    let names = nix::sys::utsname::uname().context("cannot name the kernel")?;
    let release = names.release().to_string_lossy();
    let numbers =
        release.split(|c: char| !c.is_ascii_digit()).map_while(|part| part.parse::<u32>().ok());
    if numbers.take(2).lt(OLDEST_KERNEL) {
        let [major, minor] = OLDEST_KERNEL;
        return Err(Error::new(format!("Linux {release} is too old"))
            .remedy(format!("boot Linux {major}.{minor} or later")));
    }
    Ok(format!("Linux {release} on {}", std::env::consts::ARCH))
}

fn btf() -> Result<String> {
    aya::Btf::from_sys_fs()
        .context("cannot read the kernel's types")
        .remedy("boot a kernel built with CONFIG_DEBUG_INFO_BTF=y, with /sys mounted")?;
    Ok("read /sys/kernel/btf/vmlinux".into())
}

async fn with_broker(broker: &Broker, choice: Choice, checks: &mut Vec<Check>) {
    let options =
        TracerOptions { verbose: log::log_enabled!(log::Level::Debug), ..Default::default() };
    let recorder = broker.load_tracer(options).await;
    let recorder = recorder.and_then(|handles| Recorder::start(handles, Clock::start()));
    let loaded = recorder.as_ref().map(|_| "loaded and attached".into());
    checks.push(Check::required("probe", loaded.map_err(Error::clone)));

    let Some(prepared) = sandboxes(broker, choice, checks).await else { return };

    for (name, program, needs) in [
        ("node", "node", "install Node, for npm: servers and the demonstrations"),
        ("python", "python3", "install Python 3, for pypi: servers"),
    ] {
        let version =
            trial::output(broker, &prepared, &[program, "--version"], Spec::default()).await;
        let version = version.map(|version| format!("{version} runs in the sandbox"));
        checks.push(Check::optional(name, version.remedy(needs)));
    }
    let sinkhole = Spec { sinkhole: true, ..Spec::default() };
    let sinkhole = trial::output(broker, &prepared, &["true"], sinkhole).await;
    checks.push(Check::optional("sinkhole", sinkhole.map(|_| "traffic can be redirected".into())));
    if let Ok(recorder) = recorder {
        checks
            .push(Check::required("trace", trial::traced_open(broker, &prepared, &recorder).await));
    }
}

/// Tries the sandboxes that `choice` allows, and gives the one that a run would use, if it works.
async fn sandboxes(broker: &Broker, choice: Choice, checks: &mut Vec<Check>) -> Option<Prepared> {
    let native = try_sandbox(broker, Choice::Native, choice).await;
    let docker = try_sandbox(broker, Choice::Docker, choice).await;
    let needed = match (choice, &docker) {
        (Choice::Docker, _) | (Choice::Auto, Some(Ok(_))) => Kind::Docker,
        _ => Kind::Native,
    };
    let mut chosen = None;
    for (name, kind, tried) in [("native", Kind::Native, native), ("docker", Kind::Docker, docker)]
    {
        let Some(tried) = tried else {
            checks.push(Check::skipped(name, "not chosen"));
            continue;
        };
        let used =
            if kind == needed && choice == Choice::Auto { "; auto takes this one" } else { "" };
        let result = tried.clone().map(|_| format!("ran a confined process{used}"));
        if kind == needed {
            checks.push(Check::required(name, result));
            chosen = tried.ok();
        } else if kind == Kind::Docker {
            let passed_over = |error: Error| error.detail("so auto takes the native sandbox");
            checks.push(Check::optional(name, result.map_err(passed_over)));
        } else {
            checks.push(Check::optional(name, result));
        }
    }
    chosen
}

/// Runs a process in the sandbox `kind`, unless `choice` rules that out.
async fn try_sandbox(broker: &Broker, kind: Choice, choice: Choice) -> Option<Result<Prepared>> {
    let tried = async {
        let prepared = broker.prepare(kind, None, false).await?;
        trial::output(broker, &prepared, &["true"], Spec::default()).await.map(|_| prepared)
    };
    if choice == Choice::Auto || choice == kind { Some(tried.await) } else { None }
}
