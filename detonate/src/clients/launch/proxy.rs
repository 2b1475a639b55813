//! Reads a command that starts `detonate proxy` already, so that a wrapped entry is scanned as what it wraps.

use super::options::{Options, is_among};
use super::shell::Shell;
use super::{Launch, program_name};
use crate::clients::paths::on_host;
use crate::error::{Error, Result};
use crate::evidence::secrets::detect::named_args;

/// The flags of the proxy that take no value.
const SWITCHES: &str = "-v --verbose --skip-build --untraced --warn-only --install";

/// What the proxy stands in front of.
pub(super) enum Proxied {
    Command(Vec<String>),
    Server(Box<Launch>),
}

/// `words` follow `detonate proxy`.
pub(super) fn parse(words: &[String], shell: &mut Shell) -> Result<Proxied> {
    let mut halves = words.splitn(2, |word| word == "--");
    let (flags, args) = (halves.next().unwrap_or_default(), halves.next().unwrap_or_default());
    let values = |flag| values_of(flags, flag).map(String::from);
    let mut omit = |changes: &[&'static str]| {
        let given = changes.iter().filter(|flag| values(flag).next().is_some());
        shell.omitted.extend(given.map(|flag| format!("the proxy's `{flag}`")));
    };
    if let Some(mode) = values("--mode").next() {
        return Err(Error::usage("it is one of detonate's demonstrations")
            .remedy(format!("detonate scan --mode {mode}")));
    }
    omit(&["--policy"]);
    let Some(source) = server_among(flags) else {
        omit(&["--bin", "--with", "--before", "--python", "--node"]);
        // The values of the others come from the entry.
        let variables = values("--env").filter(|setting| setting.contains('='));
        return Ok(Proxied::Command(variables.chain(args.iter().cloned()).collect()));
    };
    let folder = source.strip_prefix("dir:").map(|folder| on_host(folder, &shell.cwd));
    Ok(Proxied::Server(Box::new(Launch {
        source: folder.map_or_else(|| source.clone(), |folder| format!("dir:{}", folder.display())),
        args: args.to_vec(),
        bin: values("--bin").next(),
        with: values("--with").collect(),
        install: flags.iter().any(|flag| flag == "--install"),
        env: values("--env").collect(),
        mounts: values("--mount").collect(),
        ..Launch::default()
    })))
}

/// The words between `proxy` and `--`, if `command` starts the proxy.
pub(in crate::clients) fn proxy_flags(command: &[String]) -> Option<&[String]> {
    let is_detonate = program_name(command.first()?).starts_with("detonate");
    let start = command.iter().position(|word| word == "proxy").filter(|_| is_detonate)?;
    command[start + 1..].split(|word| word == "--").next()
}

/// The values that `flags` give for `flag`.
pub(in crate::clients) fn values_of<'a>(
    flags: &'a [String],
    flag: &'a str,
) -> impl Iterator<Item = &'a str> {
    named_args(flags).filter(move |(name, ..)| *name == flag).map(|(.., value)| value)
}

/// The SERVER argument among the `flags` of `detonate proxy`. A flag's value may look like one.
pub(in crate::clients) fn server_among(flags: &[String]) -> Option<&String> {
    Options::parse(flags, |flag| !is_among(flag, SWITCHES)).rest.first()
}
