//! Translates the command that starts a server, such as `npx -y NAME`, into detonate's own SERVER
//! argument and flags.
//!
//! A *launcher* is a program that fetches and starts a server, such as `npx`, `uvx` or `docker
//! run`. A *wrapper* only starts another command, as `env`, `sh -c` and `npm run` do, and is skipped. A
//! command that cannot be translated is refused. One that can be only in part says what is *omitted*, and
//! only the proxy runs it.

mod container;
mod local;
mod node;
mod options;
mod proxy;
mod python;
mod scripts;
mod settings;
mod shell;
#[cfg(test)]
mod tests;
mod windows;

use std::collections::BTreeMap;
use std::path::Path;

use self::options::{Options, is_among};
use self::proxy::Proxied;
pub(super) use self::proxy::{proxy_flags, server_among, values_of};
pub(super) use self::python::{VENV_DIR, Venv};
use self::shell::{Shell, is_assignment};
use crate::error::{Error, Result, Status};
use crate::package::Expected;

/// The most shells, `env`s and assignments that may stand before the real command.
const MAX_WRAPPERS: usize = 64;
/// The variables by which Python finds a server's code.
const PYTHON_VARIABLES: [&str; 3] = ["PYTHONPATH", "VIRTUAL_ENV", "UV_PROJECT_ENVIRONMENT"];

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
    /// `--install`.
    pub install: bool,
    /// `--env`: `KEY` or `KEY=VALUE`.
    pub env: Vec<String>,
    /// `--mount`.
    pub mounts: Vec<String>,
    /// The Python and the registries that the launcher would use.
    pub expected: Expected,
    /// What the launcher would obey and detonate does not, each as a phrase such as ``the option `-c` ``.
    pub omitted: Vec<String>,
}

/// What the first word of a command turned out to be.
enum Step {
    /// A wrapper, around these words.
    Wrapper(Vec<String>),
    Server(Box<Launch>),
}

impl From<Launch> for Step {
    fn from(launch: Launch) -> Self {
        Self::Server(launch.into())
    }
}

impl Launch {
    /// Understands `command`, which would be run in `cwd` and in our own environment. Nothing is run.
    pub fn parse(command: &[String], cwd: &Path) -> Result<Self> {
        let own = |name: &&str| Some(((*name).to_owned(), std::env::var(name).ok()?));
        Self::parse_in(command, cwd, PYTHON_VARIABLES.iter().filter_map(own).collect())
    }

    /// The same, with these `variables` in place of ours.
    pub(super) fn parse_in(
        command: &[String],
        cwd: &Path,
        variables: BTreeMap<String, String>,
    ) -> Result<Self> {
        let (mut words, mut shell) = (command.to_vec(), Shell::new(cwd, variables));
        for _ in 0..MAX_WRAPPERS {
            let [first, rest @ ..] = &words[..] else { break };
            match step(first, rest, &mut shell)? {
                Step::Wrapper(inner) => words = inner,
                Step::Server(launch) => return Ok(shell.apply_to(*launch)),
            }
        }
        Err(Error::usage("the command names no program"))
    }

    /// Accounts for a variable that the launcher is started with.
    pub(super) fn take_variable(&mut self, name: &str, value: Option<&str>, cwd: &Path) {
        // What uv installs for a folder obeys the same settings as a package of its own.
        let source = if self.fetches() { "pypi:" } else { &self.source };
        if let Some(list) = value.and_then(|value| local::module_path(self, name, value, cwd)) {
            if !self.sets(name) {
                self.env.push(format!("{name}={list}"));
            }
        } else if name == "UV_PYTHON"
            && source.starts_with("pypi:")
            && let Some(python) = value
        {
            self.expected.python.get_or_insert(python.to_owned());
        } else if settings::changes_code(source, name, value, cwd) {
            self.omitted.push(format!("the variable {name}"));
        }
    }

    /// Whether any of its code may come from PyPI.
    fn fetches(&self) -> bool {
        self.source.starts_with("pypi:") || self.install
    }

    /// Whether it gives the variable `name` a value of its own.
    fn sets(&self, name: &str) -> bool {
        self.env.iter().any(|setting| setting.split_once('=').is_some_and(|(key, _)| key == name))
    }

    /// Whether the variable `name` is one by which Python finds the code, and is pointed into the sandbox.
    pub(super) fn translates(&self, name: &str) -> bool {
        PYTHON_VARIABLES.contains(&name) && self.folder().is_some() && self.sets(name)
    }

    /// Fails if anything is omitted, since another program than the client's would then be judged.
    pub fn check_whole(&self) -> Result<()> {
        if self.omitted.is_empty() {
            return Ok(());
        }
        let message = format!(
            "the client may run other code than detonate would, because of {}",
            self.omitted.join(", and ")
        );
        Err(Error::new(message)
            .status(Status::Incomplete)
            .remedy(format!("remove that, or review it and name the server as {}", self.source)))
    }

    /// Whether the server is a container image.
    pub fn is_image(&self) -> bool {
        self.source.starts_with("image:")
    }

    /// The folder of a `dir:` server.
    pub(super) fn folder(&self) -> Option<&Path> {
        self.source.strip_prefix("dir:").map(Path::new)
    }
}

/// Skips `first` if it is a wrapper, and else translates the command.
fn step(first: &str, rest: &[String], shell: &mut Shell) -> Result<Step> {
    if is_command_line(first, &shell.cwd) {
        return Ok(Step::Wrapper([shell.run(first)?, rest.to_vec()].concat()));
    } else if is_assignment(first) {
        shell.assign(first);
        return Ok(Step::Wrapper(rest.to_vec()));
    } else if let Some(launch) = python::console_script(first, rest, shell)? {
        return Ok(launch.into());
    } else if let Some(own) = scripts::installed_program(first, shell) {
        return Ok(local::program(&own, rest, &shell.cwd)?.into());
    } else if local::is_projects_own(first, &shell.cwd) {
        return Ok(local::program(first, rest, &shell.cwd)?.into());
    }
    let program = program_name(first);
    let subcommands: Vec<&str> = rest.iter().take(2).map(String::as_str).collect();
    let cwd = &shell.cwd.clone();
    Ok(match (program.as_str(), &subcommands[..]) {
        ("env" | "exec", _) => Step::Wrapper(after_env_options(rest, shell)),
        ("wsl", _) => Step::Wrapper(windows::wsl(rest, shell)?),
        ("cmd", _) => Step::Wrapper(windows::cmd(rest, shell)?),
        ("sh" | "bash" | "zsh" | "dash", _) if let Some(words) = shell.run_option(rest)? => {
            Step::Wrapper(words)
        }
        ("detonate", ["proxy", ..]) => match proxy::parse(&rest[1..], shell)? {
            Proxied::Command(words) => Step::Wrapper(words),
            Proxied::Server(launch) => Step::Server(launch),
        },
        ("npx" | "bunx" | "pnpx", _) => node::parse(&program, rest, cwd)?.into(),
        ("npm", ["exec" | "x", ..]) | ("pnpm" | "yarn", ["dlx", ..]) | ("bun", ["x", ..]) => {
            node::parse(&program, &rest[1..], cwd)?.into()
        }
        ("deno", _) if let Some(launch) = node::deno(rest, cwd)? => launch.into(),
        ("npm" | "pnpm" | "yarn" | "bun", _) => scripts::parse(&program, rest, shell)?,
        ("uvx", _) => python::uvx(rest, shell)?.into(),
        ("pipx", ["run", ..]) => python::tool(&rest[1..], shell)?.into(),
        ("uv", _) => python::uv(rest, shell)?.into(),
        ("poetry", _) => python::poetry(rest, shell)?.into(),
        ("docker" | "podman" | "nerdctl", _) => container::parse(rest, cwd)?.into(),
        _ if python::is_interpreter(first) => python::interpreter(first, rest, shell)?.into(),
        _ => local::parse(first, rest, shell)?.into(),
    })
}

fn after_env_options(words: &[String], shell: &mut Shell) -> Vec<String> {
    let options = Options::parse(words, |flag| is_among(flag, "-u --unset"));
    let is_harmless = |flag: &str| is_among(flag, "-u --unset -i --ignore-environment");
    shell.omitted.extend(options.unknown(is_harmless));
    options.rest.to_vec()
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
