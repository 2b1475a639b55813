//! The Kubernetes objects: an Indexed Job with one Pod for each shard, its list, and the Job that merges.
//!
//! On the volume, `NAME/shards/I` is the result of shard I, and `NAME/merged` that of all.

use data_encoding::HEXLOWER;
use serde_json::{Value, json};
use sha2::{Digest as _, Sha256};

use super::Args;
use super::list::List;
use crate::error::Status;

const RESULTS: &str = "/results";
const LIST: &str = "/list";
/// How long an evicted Pod gets to end its sandboxes, and to record how far it came.
const GRACE_SECONDS: u32 = 60;

/// `list` is absent if it is in a Secret.
pub(super) fn scan(args: &Args, list: Option<&List>, shards: usize) -> Vec<Value> {
    let parts = list.iter().flat_map(|list| &list.parts).enumerate();
    let mut objects: Vec<Value> =
        parts.map(|(index, part)| config_map(args, index, part)).collect();
    let maps =
        objects.iter().map(|map| json!({ "configMap": { "name": map["metadata"]["name"] } }));
    let secret = args.list_secret.iter().map(|name| json!({ "secret": { "name": name } }));
    let sources: Vec<Value> = maps.chain(secret).collect();
    let script = format!(
        "shard=$((JOB_COMPLETION_INDEX + 1)); cat {LIST}/* >/tmp/servers.txt; exec detonate scan \
         --list /tmp/servers.txt --shard $shard/{shards} --out {}/shards/$shard --exit-zero \"$@\"",
        args.name
    );
    let command =
        ["sh", "-ec", &script, "sh"].into_iter().chain(args.flags.iter().map(String::as_str));
    let mut job = job(args, &args.name, command);
    let (spec, failures) = (&mut job["spec"], failure_policy(&[Status::Usage]));
    spec["completionMode"] = "Indexed".into();
    spec["completions"] = shards.into();
    spec["parallelism"] = shards.min(args.parallel as usize).into();
    spec["backoffLimitPerIndex"] = args.retries.into();
    spec["podFailurePolicy"] = failures;
    // Two Pods must not write one shard's folder.
    spec["podReplacementPolicy"] = "Failed".into();

    let pod = &mut spec["template"]["spec"];
    push(&mut pod["volumes"], json!({ "name": "list", "projected": { "sources": sources } }));
    if let Some((key, value)) = &args.node_label {
        pod["nodeSelector"] = json!({ key: value });
        pod["tolerations"] = json!([{ "key": key, "operator": "Exists" }]);
    }
    let container = &mut pod["containers"][0];
    push(
        &mut container["volumeMounts"],
        json!({ "name": "list", "mountPath": LIST, "readOnly": true }),
    );
    container["securityContext"] = json!({ "privileged": true, "runAsUser": 0 });
    container["resources"]["requests"]["ephemeral-storage"] = quantity(args.disk).into();
    container["env"] = json!([{ "name": "DETONATE_SANDBOX", "value": "native" }]);
    container["envFrom"] =
        args.env_secret.iter().map(|name| json!({ "secretRef": { "name": name } })).collect();
    objects.push(job);
    objects
}

/// It fails unless the verdict is clean, and is then not tried again.
pub(super) fn merge(args: &Args) -> Value {
    let (shards, merged) = (format!("{}/shards", args.name), format!("{}/merged", args.name));
    let command = ["detonate", "merge", &shards, "--out", &merged];
    let mut job = job(args, &format!("{}-merge", args.name), command.into_iter());
    job["spec"]["backoffLimit"] = args.retries.into();
    job["spec"]["podFailurePolicy"] =
        failure_policy(&[Status::Findings, Status::Usage, Status::Incomplete, Status::CouldNotRun]);
    job
}

/// A Job of one container that runs `command` on the volume.
fn job<'a>(args: &Args, name: &str, command: impl Iterator<Item = &'a str>) -> Value {
    // Kubernetes would expand `$(NAME)`, and reads `$$` as `$`.
    let command: Vec<String> = command.map(|word| word.replace('$', "$$")).collect();
    let memory = quantity(args.memory);
    let container = json!({
        "name": "detonate",
        "image": args.image,
        "command": command,
        "workingDir": RESULTS,
        "resources": {
            "requests": { "cpu": format!("{}m", args.cpus), "memory": memory },
            "limits": { "memory": memory },
        },
        "volumeMounts": [{ "name": "results", "mountPath": RESULTS }],
    });
    let pod = json!({
        "restartPolicy": "Never",
        "automountServiceAccountToken": false,
        "enableServiceLinks": false,
        "terminationGracePeriodSeconds": GRACE_SECONDS,
        "containers": [container],
        "volumes": [{ "name": "results", "persistentVolumeClaim": { "claimName": args.claim } }],
    });
    json!({
        "apiVersion": "batch/v1",
        "kind": "Job",
        "metadata": { "name": name, "labels": labels(args) },
        "spec": { "template": { "metadata": { "labels": labels(args) }, "spec": pod } },
    })
}

/// An eviction costs no retry, and one of the `final_statuses` would only come again.
fn failure_policy(final_statuses: &[Status]) -> Value {
    let codes: Vec<u8> = final_statuses.iter().map(|&status| status as u8).collect();
    json!({ "rules": [
        { "action": "Ignore", "onPodConditions": [{ "type": "DisruptionTarget", "status": "True" }] },
        { "action": "FailJob", "onExitCodes": { "operator": "In", "values": codes } },
    ] })
}

/// It is named by its content, so that a running Job keeps its list when the next is applied.
fn config_map(args: &Args, index: usize, part: &str) -> Value {
    let hash = HEXLOWER.encode(&Sha256::digest(part)[..5]);
    json!({
        "apiVersion": "v1",
        "kind": "ConfigMap",
        "metadata": { "name": format!("{}-{index}-{hash}", args.name), "labels": labels(args) },
        "immutable": true,
        "data": { format!("{index:05}"): part },
    })
}

fn labels(args: &Args) -> Value {
    json!({ "app.kubernetes.io/name": "detonate", "app.kubernetes.io/instance": args.name })
}

fn quantity(bytes: u64) -> String {
    format!("{}Mi", bytes.div_ceil(1 << 20))
}

fn push(list: &mut Value, item: Value) {
    list.as_array_mut().into_iter().for_each(|items| items.push(item.clone()));
}
