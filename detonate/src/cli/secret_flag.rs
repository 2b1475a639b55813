//! `--secret NAME@HOST`: takes a secret out of what the server is given, and leaves a stand-in.

use std::collections::BTreeMap;

use super::values;
use crate::clients::SecretReplacer;
use crate::error::{Error, Result};
use crate::evidence::Canary;
use crate::gateway::{AllowedHost, HeldSecret};
use crate::session::{Plan, Target};

/// A shorter value would be found in replies by chance.
const SHORTEST: usize = 6;

#[derive(Clone, Debug)]
pub(super) struct SecretFlag {
    name: String,
    pub host: AllowedHost,
}

/// No error shows the text, which may be a secret that was given by mistake.
pub(super) fn parse(text: &str) -> Result<SecretFlag> {
    let usage = |cause: &str| {
        Error::usage(format!("--secret {cause}")).remedy("--secret API_KEY@api.example.com")
    };
    let is_name = |name: &str| {
        !name.is_empty() && name.chars().all(|c| c.is_ascii_alphanumeric() || "_-.".contains(c))
    };
    let parts = text.split_once('@').filter(|(name, _)| is_name(name));
    let (name, host) = parts.ok_or_else(|| usage("takes a variable's name, then @ and a host"))?;
    let host: AllowedHost = host.parse().map_err(|cause| usage(&format!("{name}: {cause}")))?;
    if host.is_loopback_without_port() {
        return Err(usage(&format!("{name}: this machine's loopback needs a port"))
            .remedy(format!("--secret {name}@localhost:PORT")));
    }
    Ok(SecretFlag { name: name.to_owned(), host })
}

pub(super) fn apply(flags: Vec<SecretFlag>, plan: &mut Plan) -> Result<()> {
    let mut hosts_by_name = BTreeMap::<_, Vec<_>>::new();
    flags.into_iter().for_each(|flag| hosts_by_name.entry(flag.name).or_default().push(flag.host));
    for name in
        hosts_by_name.keys().filter(|name| !plan.env.contains_key(*name)).collect::<Vec<_>>()
    {
        let unset = |error: Error| Error {
            message: format!("--secret {name}: the variable is not set"),
            ..error
        };
        plan.env.extend([values::variable(name).map_err(unset)?]);
    }
    let given = plan.env.clone();
    for (name, hosts) in hosts_by_name {
        if given[&name].trim().is_empty() {
            return Err(Error::usage(format!("--secret {name}: the variable is empty"))
                .remedy("set it where your client starts"));
        }
        for (stand_in, value) in SecretReplacer::stand_ins(&name, given[&name].trim()) {
            if value.len() < SHORTEST || value.contains(char::is_control) {
                return Err(Error::usage(format!(
                    "--secret {name}: a key has one line of at least {SHORTEST} characters"
                ))
                .remedy(format!("check its value, or give it to the server with --env {name}")));
            } else if let Some(same) = plan.held.iter_mut().find(|held| held.value == value) {
                same.hosts.extend_from_slice(&hosts);
                continue;
            }
            let args = match &mut plan.target {
                Target::Server(request) => &mut request.args[..],
                Target::Demo(_) | Target::Hosted(_) => &mut [],
            };
            plan.env
                .values_mut()
                .chain(args)
                .for_each(|text| *text = text.replace(&value, &stand_in.value));
            let stand_in = Canary { held: true, ..stand_in };
            plan.stand_ins.push(stand_in.clone());
            plan.held.push(HeldSecret { stand_in, value, hosts: hosts.clone() });
        }
    }
    Ok(())
}
