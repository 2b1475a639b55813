//! Translates the command that starts a server, such as `npx -y NAME`, into detonate's own SERVER
//! argument and flags.
//!
//! A *launcher* is a program that fetches and starts a server, such as `npx`, `uvx` or `docker
//! run`. A *wrapper* only starts another command, as `env` and `sh -c` do, and is skipped. A
//! command that cannot be translated is refused. One that can be only in part says what is *omitted*, and
//! only the proxy runs it.

mod container;
mod local;
mod node;
mod options;
mod python;
mod settings;
mod shell;
#[cfg(test)]
mod tests;

use std::path::Path;

use self::options::{Options, is_among};
use self::shell::{is_assignment, not_one_program, split};
use crate::error::{Error, Result, Status};
use crate::package::Expected;

/// The most shells, `env`s and assignments that may stand before the real command.
const MAX_WRAPPERS: usize = 64;
/// The options of `env` and `wsl` that take a value.
const WRAPPER_OPTIONS_WITH_VALUE: [&str; 5] = ["-u", "--unset", "--user", "-d", "--distribution"];
/// Those that change nothing about what runs.
const HARMLESS_WRAPPER_OPTIONS: &str =
    "-u --unset --user -d --distribution -e --exec -i --ignore-environment";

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
    /// The Python and the registries that the launcher would use.
    pub expected: Expected,
    /// What the launcher would obey and detonate does not, each as a phrase such as ``the option `-c` ``.
    pub omitted: Vec<String>,
}

impl Launch {
    /// Understands `command`, which would be run in `cwd`. Nothing is run.
    pub fn parse(command: &[String], cwd: &Path) -> Result<Self> {
        let (mut words, mut cwd, mut env) = (command.to_vec(), cwd.to_owned(), Vec::new());
        let mut omitted = Vec::new();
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
                    return Ok(local::program(first, rest, &cwd)?.behind(env, omitted, &cwd));
                }
                ("env" | "exec" | "wsl", _) => {
                    let options =
                        Options::parse(rest, |flag| WRAPPER_OPTIONS_WITH_VALUE.contains(&flag));
                    omitted
                        .extend(options.unknown(|flag| is_among(flag, HARMLESS_WRAPPER_OPTIONS)));
                    options.rest.to_vec()
                }
                ("cmd", _) => after_cmd_switches(rest)?,
                ("cd", [folder, "&&"]) => {
                    cwd = super::paths::on_host(folder, &cwd);
                    rest[2..].to_vec()
                }
                ("sh" | "bash" | "zsh", ["-c" | "-lc" | "-ic", script]) => {
                    let uses_arguments = rest.len() > 2 && script.contains('$');
                    omitted.extend(
                        uses_arguments.then(|| "the arguments after the shell's script".to_owned()),
                    );
                    split(script)?
                }
                ("detonate", ["proxy", ..]) => {
                    let flags = rest.iter().take_while(|word| *word != "--");
                    let policies = flags.filter(|flag| flag.split('=').next() == Some("--policy"));
                    omitted.extend(policies.map(|_| "the proxy's `--policy`".to_owned()));
                    match proxied(&rest[1..], &cwd)? {
                        Proxied::Command(command, flags) => {
                            omitted.extend(flags);
                            command
                        }
                        Proxied::Server(launch) => return Ok(launch.behind(env, omitted, &cwd)),
                    }
                }
                _ => {
                    return Ok(Self::of_program(&program, &words, &cwd)?.behind(env, omitted, &cwd));
                }
            };
        }
        Err(Error::usage("the command names no program"))
    }

    /// With the variables that its wrappers set, and what was omitted of those wrappers.
    fn behind(mut self, env: Vec<String>, omitted: Vec<String>, cwd: &Path) -> Self {
        self.omitted.splice(..0, omitted);
        for (name, value) in env.iter().filter_map(|setting| setting.split_once('=')) {
            self.take_variable(name, Some(value), cwd);
        }
        Self { env: [env, self.env].concat(), ..self }
    }

    /// Accounts for a variable that the launcher is started with.
    pub(super) fn take_variable(&mut self, name: &str, value: Option<&str>, cwd: &Path) {
        if let Some(setting) = value.and_then(|value| local::module_path(self, name, value, cwd)) {
            self.env.push(setting);
        } else if name == "UV_PYTHON"
            && self.source.starts_with("pypi:")
            && let Some(python) = value
        {
            self.expected.python.get_or_insert(python.to_owned());
        } else if settings::changes_code(&self.source, name, value, cwd) {
            self.omitted.push(format!("the variable {name}"));
        }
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

    fn of_program(program: &str, words: &[String], cwd: &Path) -> Result<Self> {
        let rest = &words[1..];
        let subcommands: Vec<&str> = rest.iter().take(2).map(String::as_str).collect();
        match (program, &subcommands[..]) {
            ("npx" | "bunx" | "pnpx", _) => node::parse(program, rest, cwd),
            ("npm", ["exec" | "x", ..]) | ("pnpm" | "yarn", ["dlx", ..]) | ("bun", ["x", ..]) => {
                node::parse(program, &rest[1..], cwd)
            }
            ("uvx", _) => python::uvx(rest, cwd),
            ("pipx", ["run", ..]) => python::tool(&rest[1..], cwd),
            ("uv", ["tool", "run" | "uvx"]) => python::uvx(&rest[2..], cwd),
            ("uv", _) => python::uv_run(rest, cwd),
            ("docker" | "podman" | "nerdctl", _) => container::parse(rest, cwd),
            _ => local::parse(words, cwd),
        }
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
    /// With a phrase for each of the proxy's own flags that changes it.
    Command(Vec<String>, Vec<String>),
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
    let Some(source) = server_among(flags) else {
        let changes = ["--bin", "--with"].into_iter().filter(|flag| values(flag).next().is_some());
        let omitted = changes.map(|flag| format!("the proxy's `{flag}`"));
        // The values of the others come from the entry.
        let variables = values("--env").filter(|setting| setting.contains('='));
        let command = variables.chain(args.iter().cloned()).collect();
        return Ok(Proxied::Command(command, omitted.collect()));
    };
    let folder = source.strip_prefix("dir:").map(|folder| super::paths::on_host(folder, cwd));
    Ok(Proxied::Server(Launch {
        source: folder.map_or_else(|| source.clone(), |folder| format!("dir:{}", folder.display())),
        args: args.to_vec(),
        bin: values("--bin").next(),
        with: values("--with").collect(),
        env: values("--env").collect(),
        mounts: values("--mount").collect(),
        ..Launch::default()
    }))
}

/// The SERVER argument among the `flags` of `detonate proxy`. A flag's value may look like one.
pub(super) fn server_among(flags: &[String]) -> Option<&String> {
    let takes_value =
        |flag: &str| !is_among(flag, "-v --verbose --skip-build --untraced --warn-only");
    Options::parse(flags, takes_value).rest.first()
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
