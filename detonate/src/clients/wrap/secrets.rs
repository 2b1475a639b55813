//! Passes on an entry's variables. A secret stays with the gateway wherever the lock shows that this will work.

use std::collections::BTreeMap;

use super::flags::Flags;
use crate::analysis::Relation;
use crate::clients::entry::RawEntry;
use crate::clients::expand::Variables;
use crate::clients::launch::Launch;
use crate::clients::paths;
use crate::enforce::{canonical_host, loopback_ports};
use crate::evidence::secrets::detect::{argument_name, named_args};
use crate::evidence::secrets::is_secret;
use crate::gate::lock::Lock;

pub(super) fn pass_variables(
    flags: &mut Flags,
    server: &RawEntry,
    launch: &Launch,
    lock: Option<&Lock>,
) -> Result<(), String> {
    let mut env = BTreeMap::from_iter(server.env()?);
    // The proxy reads `PYTHONPATH` itself, and points it into the sandbox.
    env.retain(|name, _| !paths::is_host_variable(name) && !launch.translates(name));
    // `docker run` names its own variables, which the proxy reads from it.
    if launch.is_image() {
        env = launch
            .env
            .iter()
            .filter(|it| !it.contains('='))
            .map(|name| (name.clone(), env.remove(name).flatten()))
            .collect();
    }
    let variables = Variables::of(server);
    let settings = env
        .values()
        .flatten()
        .chain(&launch.args)
        .map(|text| variables.expand(text, &mut |_| String::new()));
    let ports: Vec<u16> =
        settings.flat_map(|text| loopback_ports(&text).collect::<Vec<_>>()).collect();
    for (name, value) in &env {
        // A scan names a canary after the variable that a value refers to.
        let mut names = vec![name.clone()];
        let literal = value.as_deref().map(|text| {
            variables.expand(text, &mut |referred| {
                names.push(referred.to_owned());
                String::new()
            })
        });
        let is_unknown = value.is_none() || names.len() > 1;
        let is_known = lock.is_some_and(|lock| {
            lock.hosts.values().any(|host| names.iter().any(|it| host.credentials.contains(it)))
        });
        let is_key = is_known
            || literal.is_some_and(|text| is_secret(name, &text))
            || is_unknown && is_secret(name, "unknown-value");
        let prefix = format!("{name}@");
        let hosts = match flags.values("--env").any(|given| given == name) {
            true => Err("--env names it".to_owned()),
            false => hosts_for(&names, lock, &ports),
        };
        hosts
            .iter()
            .flatten()
            .for_each(|host| _ = flags.add("--secret", &format!("{prefix}{host}")));
        let held: Vec<_> =
            flags.values("--secret").filter_map(|value| value.strip_prefix(&prefix)).collect();
        let held = held.join(" and ");
        if !held.is_empty() {
            flags.notes.push(format!("{name} stays outside, and goes only to {held}"));
            let exposed =
                "is written in this config, where another server that sees the folder can read it";
            flags.notes.extend(
                (!is_unknown)
                    .then(|| format!("{name} {exposed}; have the client pass it on instead")),
            );
        } else if let Err(why) = hosts {
            flags.notes.extend(is_key.then(|| format!("{name} must go inside, since {why}")));
            if !launch.is_image() {
                flags.add("--env", name);
            }
        }
    }
    let literals = launch.env.iter().filter_map(|setting| setting.split_once('='));
    for (name, _) in literals.filter(|(name, value)| is_secret(name, value)) {
        flags.notes.push(format!("{name} must go inside, since it is written in the command"));
    }
    let in_args =
        named_args(&launch.args).filter(|(flag, _, value)| is_secret(argument_name(flag), value));
    let place =
        |flag: &str| if flag.is_empty() { "an argument".to_owned() } else { flag.to_owned() };
    flags.notes.extend(in_args.map(|(flag, ..)| {
        format!("the secret in {} must go inside, since only a variable can be held", place(flag))
    }));
    Ok(())
}

/// The hosts for `--secret`, or why that would not work. `ports` are those of the loopback that the entry names.
fn hosts_for(names: &[String], lock: Option<&Lock>, ports: &[u16]) -> Result<Vec<String>, String> {
    let lock = lock.ok_or("no lock shows where it goes")?;
    let mut hosts = Vec::new();
    for (host, seen) in &lock.hosts {
        let mut received = names.iter().filter(|name| seen.credentials.contains(*name)).peekable();
        // A stranger gets only the stand-in, which is the point.
        if received.peek().is_none() || seen.relation == Relation::Other {
            continue;
        } else if !received.all(|name| seen.replaceable.contains(name)) {
            return Err(format!(
                "{host} gets it in a body, a signature, or something other than HTTPS"
            ));
        }
        match (canonical_host(host), ports) {
            ("127.0.0.1", [port, rest @ ..]) if rest.iter().all(|it| it == port) => {
                hosts.push(format!("localhost:{port}"))
            }
            ("127.0.0.1", _) => {
                return Err("the entry does not tell which port of this machine gets it".into());
            }
            _ if host.contains('<') => {
                return Err(format!("its host, {host}, changes from run to run"));
            }
            _ => hosts.push(host.clone()),
        }
    }
    let unsent = "the scan saw no request carry it; it may sign them, or be for a database";
    Some(hosts).filter(|hosts| !hosts.is_empty()).ok_or_else(|| unsent.into())
}
