//! Turns the command that starts a server, such as `npx -y NAME`, into detonate's SERVER forms.

mod container;
mod local;
mod node;
mod options;
mod python;
#[cfg(test)]
mod tests;

use std::path::Path;
use std::sync::LazyLock;

use regex::Regex;

use self::options::Options;
use crate::error::{Error, Result};

/// Where a `dir:` folder is in the sandbox.
pub(super) const SERVER_FOLDER: &str = "/srv/server";
/// The most shells and `env`s that may stand before the real command.
const MAX_WRAPPERS: usize = 8;
/// The options of `env` and `wsl` that take a value.
const WRAPPER_VALUES: [&str; 5] = ["-u", "--unset", "--user", "-d", "--distribution"];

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
                    return Ok(local::program(first, rest, &cwd)?.after(env));
                }
                ("env" | "exec" | "wsl", _) => {
                    Options::parse(rest, |flag| WRAPPER_VALUES.contains(&flag)).rest.to_vec()
                }
                ("cmd", _) => {
                    let is_switch = |word: &&String| word.len() == 2 && word.starts_with('/');
                    let line: Vec<String> = rest.iter().skip_while(is_switch).cloned().collect();
                    let after_cd = match &line[..] {
                        [cd, _, and, after @ ..] if cd == "cd" && and == "&&" => after,
                        all => all,
                    };
                    if after_cd.iter().any(|word| word.contains(['&', '|']) && !word.contains(' '))
                    {
                        return Err(not_one_program());
                    }
                    line
                }
                ("cd", [folder, "&&"]) => {
                    cwd = super::paths::on_host(folder, &cwd);
                    rest[2..].to_vec()
                }
                ("sh" | "bash" | "zsh", ["-c" | "-lc" | "-ic", script]) => split(script)?,
                ("detonate", ["proxy", ..]) => match proxied(&rest[1..], &cwd)? {
                    Proxied::Command(command) => command,
                    Proxied::Server(launch) => return Ok(launch),
                },
                _ => return Ok(Self::of_program(&program, &words, &cwd)?.after(env)),
            };
        }
        Err(Error::usage("the command names no program"))
    }

    /// With the variables that its wrappers set.
    fn after(self, env: Vec<String>) -> Self {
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

/// What an entry that already runs `detonate proxy` stands in front of.
enum Proxied {
    Command(Vec<String>),
    Server(Launch),
}

fn proxied(words: &[String], cwd: &Path) -> Result<Proxied> {
    let mut halves = words.splitn(2, |word| word == "--");
    let (flags, args) = (halves.next().unwrap_or_default(), halves.next().unwrap_or_default());
    let values = |flag: &'static str| {
        let named = super::paths::named_args(flags);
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

fn is_assignment(word: &str) -> bool {
    let is_name = |name: &str| name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_');
    word.split_once('=').is_some_and(|(name, _)| !name.is_empty() && is_name(name))
}

/// The words of a shell command that runs one program, perhaps after `cd FOLDER &&`.
fn split(script: &str) -> Result<Vec<String>> {
    static QUOTED: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(r#"\\.|'[^']*'|"(?:[^"\\]|\\.)*""#).expect("the pattern is valid")
    });
    // An operator needs no space around it.
    let bare = QUOTED.replace_all(script.trim(), "x");
    let bare = if bare.starts_with("cd ") { bare.replacen(" && ", " ", 1) } else { bare.into() };
    let substitutes = ["$(", "`", "\n"].iter().any(|mark| script.trim().contains(mark));
    let is_simple = !substitutes && !bare.contains([';', '&', '|', '<', '>']);
    shlex::split(script).filter(|_| is_simple).ok_or_else(not_one_program)
}

fn not_one_program() -> Error {
    Error::usage("the command is a shell script that does more than start one program")
        .remedy("put it in a file in the server's folder, and use dir:FOLDER -- sh FILE")
}
