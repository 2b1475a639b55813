//! Translates the command that starts a server, such as `npx -y NAME`, into detonate's own SERVER
//! argument and flags.
//!
//! A *launcher* is a program that fetches and starts a server, such as `npx`, `uvx` or `docker
//! run`. A *wrapper* only starts another command, as `env` and `sh -c` do, and is skipped. A
//! command that would run other code than the translation does is refused.

mod container;
mod local;
mod node;
mod options;
mod python;
mod shell;
#[cfg(test)]
mod tests;

use std::path::Path;

use self::options::Options;
use self::shell::{is_assignment, not_one_program, split};
use crate::error::{Error, Result};

/// The most shells and `env`s that may stand before the real command.
const MAX_WRAPPERS: usize = 8;
/// The options of `env` and `wsl` that take a value.
const WRAPPER_OPTIONS_WITH_VALUE: [&str; 5] = ["-u", "--unset", "--user", "-d", "--distribution"];

/// A server, in the terms of detonate's command line.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Launch {
    /// `npm:`, `pypi:`, `image:` or `dir:`.
    pub source: String,
    /// What follows `--`.
    pub args: Vec<String>,
    /// `--bin`.
    pub bin: Option<String>,
    /// `--with`.
    pub with: Vec<String>,
    /// `--env`: `KEY` or `KEY=VALUE`.
    pub env: Vec<String>,
    /// `--mount`.
    pub mounts: Vec<String>,
}

impl Launch {
    /// Understands `command`, which would be run in `cwd`. Nothing is run.
    pub fn parse(command: &[String], cwd: &Path) -> Result<Self> {
        let (mut words, mut cwd, mut env) = (command.to_vec(), cwd.to_owned(), Vec::new());
        for _ in 0..MAX_WRAPPERS {
            let [first, rest @ ..] = &words[..] else { break };
            let program = program_name(first);
            let subcommands: Vec<&str> = rest.iter().take(2).map(String::as_str).collect();
            words = match (program.as_str(), &subcommands[..]) {
                _ if is_command_line(first, &cwd) => [split(first)?, rest.to_vec()].concat(),
                _ if is_assignment(first) => {
                    env.push(first.clone());
                    rest.to_vec()
                }
                _ if local::is_projects_own(first, &cwd) => {
                    return Ok(local::program(first, rest, &cwd)?.with_wrapper_env(env));
                }
                ("env" | "exec" | "wsl", _) => {
                    Options::parse(rest, |flag| WRAPPER_OPTIONS_WITH_VALUE.contains(&flag))
                        .rest
                        .to_vec()
                }
                ("cmd", _) => after_cmd_switches(rest)?,
                ("cd", [folder, "&&"]) => {
                    cwd = super::paths::on_host(folder, &cwd);
                    rest[2..].to_vec()
                }
                ("sh" | "bash" | "zsh", ["-c" | "-lc" | "-ic", script]) => split(script)?,
                ("detonate", ["proxy", ..]) => match proxied(&rest[1..], &cwd)? {
                    Proxied::Command(command) => command,
                    Proxied::Server(launch) => return Ok(launch),
                },
                _ => return Ok(Self::of_program(&program, &words, &cwd)?.with_wrapper_env(env)),
            };
        }
        Err(Error::usage("the command names no program"))
    }

    /// With the variables that its wrappers set.
    fn with_wrapper_env(self, env: Vec<String>) -> Self {
        Self { env: [env, self.env].concat(), ..self }
    }

    fn of_program(program: &str, words: &[String], cwd: &Path) -> Result<Self> {
        let rest = &words[1..];
        let subcommands: Vec<&str> = rest.iter().take(2).map(String::as_str).collect();
        match (program, &subcommands[..]) {
            ("npx" | "bunx" | "pnpx", _) => node::parse(rest, cwd),
            ("npm", ["exec" | "x", ..]) | ("pnpm" | "yarn", ["dlx", ..]) | ("bun", ["x", ..]) => {
                node::parse(&rest[1..], cwd)
            }
            ("uvx", _) => python::tool(rest, cwd),
            ("pipx", ["run", ..]) => python::tool(&rest[1..], cwd),
            ("uv", ["tool", "run" | "uvx"]) => python::tool(&rest[2..], cwd),
            ("uv", _) => python::uv_run(rest, cwd),
            ("docker" | "podman" | "nerdctl", _) => container::parse(rest, cwd),
            _ => local::parse(words, cwd),
        }
    }

    /// The variable among `names` that points this server's launcher at another registry.
    pub(super) fn registry_variable<'a>(
        &self,
        mut names: impl Iterator<Item = &'a String>,
    ) -> Option<&'a String> {
        names.find(|name| {
            let name = name.to_lowercase();
            match self.source.split(':').next() {
                Some("npm") => {
                    name.starts_with("npm_config_")
                        && (name.ends_with("registry") || name.ends_with("userconfig"))
                }
                Some("pypi") => {
                    (name.starts_with("uv_") || name.starts_with("pip_"))
                        && ["_index", "_index_url", "_find_links"]
                            .iter()
                            .any(|end| name.ends_with(end))
                }
                _ => false,
            }
        })
    }

    /// Whether the server is a container image.
    pub fn is_image(&self) -> bool {
        self.source.starts_with("image:")
    }
}

/// The command that Windows' `cmd /c` is given, if it starts one program, perhaps after `cd FOLDER &&`.
fn after_cmd_switches(words: &[String]) -> Result<Vec<String>> {
    let is_switch = |word: &&String| word.len() == 2 && word.starts_with('/');
    let line: Vec<String> = words.iter().skip_while(is_switch).cloned().collect();
    let after_cd = match &line[..] {
        [cd, _, and, after @ ..] if cd == "cd" && and == "&&" => after,
        all => all,
    };
    if after_cd.iter().any(|word| word.contains(['&', '|']) && !word.contains(' ')) {
        return Err(not_one_program());
    }
    Ok(line)
}

/// What an entry that already runs `detonate proxy` stands in front of.
enum Proxied {
    Command(Vec<String>),
    Server(Launch),
}

fn proxied(words: &[String], cwd: &Path) -> Result<Proxied> {
    let mut halves = words.splitn(2, |word| word == "--");
    let (flags, args) = (halves.next().unwrap_or_default(), halves.next().unwrap_or_default());
    let values = |flag: &'static str| {
        let named = crate::evidence::secrets::detect::named_args(flags);
        named.filter(move |(name, ..)| *name == flag).map(|(.., value)| value.to_owned())
    };
    if let Some(mode) = values("--mode").next() {
        return Err(Error::usage("it is one of detonate's demonstrations")
            .remedy(format!("detonate scan --mode {mode}")));
    }
    let Some(source) = flags.iter().find(|word| names_a_server(word)) else {
        return Ok(Proxied::Command(args.to_vec()));
    };
    let folder = source.strip_prefix("dir:").map(|folder| super::paths::on_host(folder, cwd));
    Ok(Proxied::Server(Launch {
        source: folder.map_or_else(|| source.clone(), |folder| format!("dir:{}", folder.display())),
        args: args.to_vec(),
        bin: values("--bin").next(),
        with: values("--with").collect(),
        env: values("--env").collect(),
        mounts: values("--mount").collect(),
    }))
}

/// Whether `word`, on detonate's command line, is one of the SERVER forms.
pub(super) fn names_a_server(word: &str) -> bool {
    ["npm:", "pypi:", "image:", "dir:", "--mode"].iter().any(|start| word.starts_with(start))
}

/// Whether `command` holds arguments too, as some clients allow, and is not a path with a space in it.
fn is_command_line(command: &str, cwd: &Path) -> bool {
    let Some((program, rest)) = command.split_once(' ') else { return false };
    let is_path = program.contains(['/', '\\']);
    !is_assignment(command)
        && !cwd.join(command).exists()
        && (!is_path || cwd.join(program).is_file() || rest.starts_with(['-', '/', '.']))
}

/// `C:\nodejs\NPX.cmd` and `/usr/bin/npx` alike as `npx`.
pub(super) fn program_name(command: &str) -> String {
    let name = command.rsplit(['/', '\\']).next().unwrap_or(command).to_lowercase();
    let stem = [".exe", ".cmd", ".bat", ".ps1"].iter().find_map(|end| name.strip_suffix(end));
    stem.unwrap_or(&name).to_owned()
}
