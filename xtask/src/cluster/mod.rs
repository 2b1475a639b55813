//! `cargo xtask cluster`: runs the Job of `detonate job` on a real one-node Kubernetes cluster.
//!
//! A dozen servers are scanned in three shards, and one Pod is deleted midway. The merged verdicts must be
//! those of one scan on this machine.

mod node;
mod servers;

use std::path::Path;
use std::time::Instant;

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};
use xshell::{Shell, cmd};

use self::node::Node;
use crate::{dist, engine, host, image};

const IMAGE: &str = "localhost/detonate:cluster";
/// The cluster sets no limits, and may have no controller to pass on.
const SCAN_FLAGS: [&str; 3] = ["--idle", "1s", "--inherit-limits"];
const FIRST_SHARD: &str = "batch.kubernetes.io/job-completion-index=0";

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    dist: dist::Args,
}

pub fn run(args: &Args) -> Result<()> {
    ensure!(host::is_root(), "this task needs root");
    let (shell, detonate) = (host::shell()?, dist::build(&args.dist)?);
    let folder = host::cache("cluster")?.join("run");
    shell.remove_path(&folder)?;
    let volume = shell.create_dir(folder.join("volume"))?;
    save_image(&shell, &detonate, &folder)?;
    let (list, expected) = servers::write(&shell, &volume)?;
    shell.write_file(volume.join("servers.txt"), list)?;
    shell.change_dir(&volume);

    let mut node = Node::start(&folder, IMAGE)?;
    node.apply(&claim(&volume))?;
    let job = |more: &[&str]| -> Result<Value> {
        let printed = cmd!(
            shell,
            "{detonate} job --image {IMAGE} --claim results --cpus 0.2 --memory 1GiB --disk 1GiB {more...}"
        );
        Ok(on_the_nodes_network(serde_json::from_str(&printed.read()?)?))
    };
    let started = Instant::now();
    node.apply(&job(
        &[&["--list", "servers.txt", "--shards", "3", "--"][..], &SCAN_FLAGS].concat()
    )?)?;
    let logs = |node: &Node| {
        node.kubectl()
            .args(["logs", "--tail=-1", "--selector", FIRST_SHARD])
            .ignore_stderr()
            .read()
            .unwrap_or_default()
    };
    node.wait_until("the first shard has scanned a server", |node| {
        Ok(has_ended(node, "detonate")? || logs(node).contains("[1/4]"))
    })?;
    node.kubectl().args(["delete", "pod", "--selector", FIRST_SHARD]).run()?;
    node.wait_until("the Job has ended", |node| has_ended(node, "detonate"))?;
    let (status, resumed) = (node.get("job/detonate")?["status"].take(), logs(&node));
    eprintln!(
        "the Job took {:.0?}; the first shard's second Pod said:\n{resumed}",
        started.elapsed()
    );
    ensure!(
        status["succeeded"] == 3 && status["failed"] == 1,
        "the Job did not end well: {status}"
    );
    ensure!(resumed.contains("resuming: "), "the shard did not resume");
    node.apply(&job(&["--merge"])?)?;
    node.wait_until("the results are merged", |node| has_ended(node, "detonate-merge"))?;
    node.kubectl().args(["logs", "job/detonate-merge"]).run()?;
    drop(node);

    let alone = cmd!(
        shell,
        "{detonate} scan --sandbox native --list servers.txt --jobs 2 --out alone {SCAN_FLAGS...}"
    );
    alone.env_remove("SUDO_UID").ignore_status().ignore_stdout().run()?;
    let [merged, alone] = ["detonate/merged", "alone"].map(|folder| verdicts(&shell, folder));
    let (merged, alone) = (merged?, alone?);
    ensure!(merged == alone, "the cluster gave {merged:?}, and this machine {alone:?}");
    let outcomes: Vec<_> = merged.into_iter().map(|(name, outcome, _)| (name, outcome)).collect();
    ensure!(outcomes == expected, "the outcomes are {outcomes:?}, and should be {expected:?}");
    println!("the cluster and this machine agree on all {} servers", expected.len());
    Ok(())
}

/// Writes `image.tar`, with detonate's image and one for the idle first container of each Pod.
fn save_image(shell: &Shell, detonate: &Path, folder: &Path) -> Result<()> {
    for (name, value) in engine::ensure()? {
        shell.set_var(name, value);
    }
    // The private engine has no network, so it can install nothing.
    image::build(shell, detonate, IMAGE, Some(engine::BASE_IMAGE), Some(""))?;
    let pause = format!("FROM {IMAGE}\nENTRYPOINT [\"sleep\", \"infinity\"]\n");
    cmd!(shell, "docker build --quiet --tag {IMAGE}-pause -").stdin(pause).run()?;
    cmd!(shell, "docker save --output {folder}/image.tar {IMAGE} {IMAGE}-pause").run()?;
    Ok(cmd!(shell, "docker rmi {IMAGE}-pause {IMAGE}").quiet().ignore_stdout().run()?)
}

/// The claim `results`, on the folder `volume`.
fn claim(volume: &Path) -> Value {
    let (modes, size) = (["ReadWriteMany"], json!({ "storage": "1Gi" }));
    let object = |kind, spec| json!({ "apiVersion": "v1", "kind": kind, "metadata": { "name": "results" }, "spec": spec });
    json!({ "apiVersion": "v1", "kind": "List", "items": [
        object("PersistentVolume", json!({ "accessModes": modes, "capacity": size, "hostPath": { "path": volume } })),
        object("PersistentVolumeClaim", json!({ "accessModes": modes, "resources": { "requests": size } })),
    ] })
}

/// This cluster has no network for Pods, and its node has nothing but loopback.
fn on_the_nodes_network(mut objects: Value) -> Value {
    for job in
        objects["items"].as_array_mut().into_iter().flatten().filter(|it| it["kind"] == "Job")
    {
        job["spec"]["template"]["spec"]["hostNetwork"] = true.into();
    }
    objects
}

fn has_ended(node: &Node, job: &str) -> Result<bool> {
    let job = node.get(&format!("job/{job}"))?;
    let mut conditions = job["status"]["conditions"].as_array().into_iter().flatten();
    Ok(conditions.any(|it| it["type"] == "Complete" || it["type"] == "Failed"))
}

/// Each server's name, its outcome and its count of failing findings.
fn verdicts(shell: &Shell, folder: &str) -> Result<Vec<(String, String, u64)>> {
    let rows: Vec<Value> =
        serde_json::from_str(&shell.read_file(Path::new(folder).join("summary.json"))?)?;
    let verdict = |row: &Value| {
        Some((
            row["name"].as_str()?.to_owned(),
            row["outcome"].as_str()?.to_owned(),
            row["failing"].as_u64()?,
        ))
    };
    rows.iter()
        .map(verdict)
        .collect::<Option<_>>()
        .context("summary.json has a row with no outcome")
}
