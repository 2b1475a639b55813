//! Translates `docker run`, and the same for podman and nerdctl, into an `image:` server. Its
//! variables and bind mounts carry over; its network and privileges do not.

use std::path::Path;

use super::options::{Options, is_among};
use super::{Launch, local};
use crate::clients::entry::names_in_env_file;
use crate::clients::paths::on_host;
use crate::error::{Error, Result};

/// The long options of `docker run` that take no value. Some ninety others take one.
const SWITCHES: &[&str] = &[
    "--rm",
    "--interactive",
    "--tty",
    "--init",
    "--detach",
    "--privileged",
    "--read-only",
    "--quiet",
    "--publish-all",
    "--no-healthcheck",
    "--oom-kill-disable",
    "--sig-proxy",
    "--disable-content-trust",
    "--use-api-socket",
    "--replace",
    "--debug",
    "--tls",
    "--tlsverify",
];

/// The options that are translated, and those that only give or take rights and resources.
const KNOWN: &str = "-e --env --env-file -v --volume --mount --rm --interactive --tty --init --quiet \
    --name -l --label -h --hostname --pull --platform --network --net --add-host --dns* -p --publish* \
    --expose -u --user --userns --group-add --privileged --cap-* --security-opt --read-only --tmpfs \
    --gpus --device --ipc -m --memory* --cpu* --pids-limit --ulimit --shm-size --log-* --stop-* \
    --sig-proxy --no-healthcheck --replace --debug";

fn is_known(flag: &str) -> bool {
    is_among(flag, KNOWN) || !flag.starts_with("--") && !takes_value(flag)
}

fn takes_value(flag: &str) -> bool {
    match flag.strip_prefix("--") {
        Some(_) => !SWITCHES.contains(&flag),
        None => !flag[1..].chars().all(|letter| "itdqPD".contains(letter)),
    }
}

pub(super) fn parse(words: &[String], cwd: &Path) -> Result<Launch> {
    let global = Options::parse(words, takes_value);
    let words = global.rest.strip_prefix(&["container".to_owned()]).unwrap_or(global.rest);
    let Some(words) = words.strip_prefix(&["run".to_owned()]) else {
        return Err(Error::usage("of docker's commands, only `docker run` is understood")
            .remedy("name the server's image as image:REF"));
    };
    let options = Options::parse(words, takes_value);
    let [image, args @ ..] = options.rest else {
        return Err(Error::usage("`docker run` names no image"));
    };
    if !options.values(&["--entrypoint"]).is_empty() {
        return Err(Error::usage("`--entrypoint` replaces the image's own command")
            .remedy("build an image with that entrypoint"));
    }
    let files = options.values(&["--env-file"]).into_iter();
    let env = files.flat_map(|file| names_in_env_file(&on_host(file, cwd)));
    let volumes = options.values(&["-v", "--volume"]).into_iter().filter_map(volume);
    let binds = options.values(&["--mount"]).into_iter().filter_map(bind);
    let mount = |(host, guest, is_read_only): (&str, &str, bool)| {
        format!("{}:{guest}{}", on_host(host, cwd).display(), if is_read_only { "" } else { ":rw" })
    };
    let mounts: Vec<_> = volumes.chain(binds).collect();
    let scripts = mounts.iter().filter(|(host, ..)| local::is_script(host, cwd));
    let scripts = scripts.map(|(_, guest, _)| format!("the script that is mounted at {guest}"));
    Ok(Launch {
        omitted: [global.unknown(is_known), options.unknown(is_known), scripts.collect()].concat(),
        source: format!("image:{image}"),
        args: args.to_vec(),
        env: env.chain(options.values(&["-e", "--env"]).into_iter().map(String::from)).collect(),
        mounts: mounts.into_iter().map(mount).collect(),
        ..Launch::default()
    })
}

/// `HOST:GUEST[:OPTIONS]` as its host, its guest and whether it is read-only. A named volume has no host.
fn volume(text: &str) -> Option<(&str, &str, bool)> {
    let mut parts = text.split(':');
    let host = parts.next().filter(|host| host.starts_with(['/', '.', '~']))?;
    let guest = parts.next()?;
    Some((host, guest, parts.any(|options| options.split(',').any(|option| option == "ro"))))
}

/// The same from `type=bind,src=HOST,dst=GUEST[,ro]`.
fn bind(text: &str) -> Option<(&str, &str, bool)> {
    let field = |keys: &[&str]| {
        let fields = text.split(',').map(|field| field.split_once('=').unwrap_or((field, "true")));
        fields.into_iter().find(|(key, _)| keys.contains(key)).map(|(_, value)| value)
    };
    field(&["type"]).filter(|kind| *kind == "bind")?;
    let is_read_only = field(&["ro", "readonly"]).is_some_and(|on| on != "false" && on != "0");
    Some((field(&["src", "source"])?, field(&["dst", "destination", "target"])?, is_read_only))
}
