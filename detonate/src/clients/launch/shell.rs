//! Follows a shell script, such as the argument of `sh -c`, up to the one program that it starts. It may
//! first change folder, set variables and activate a virtual environment. A script that does more is
//! refused, since a scan would leave the rest of it out.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use regex::Regex;

use super::options::is_among;
use super::python::Venv;
use super::{Launch, local, scripts, settings};
use crate::clients::paths::on_host;
use crate::error::{Error, Result};

/// Something quoted, something that ends a command (1), or another operator (2). Discarding stderr is none.
static TOKEN: LazyLock<Regex> = LazyLock::new(|| {
    let pattern =
        r#"\\(?s:.)|'[^']*'|"(?:[^"\\]|\\(?s:.))*"|\s2> ?/dev/null\b|(&&|[;\n])|([&|<>()]|\s#)"#;
    Regex::new(pattern).expect("the pattern is valid")
});
/// The files by which a user's own shell finds its programs.
const STARTUP_FILES: &str = ".bashrc .bash_profile .profile .zshrc .zprofile .zshenv *nvm/nvm.sh \
    .cargo/env .local/bin/env .asdf/asdf.sh";

/// What the wrappers have set up by the time that the real command starts.
#[derive(Clone, Default)]
pub(super) struct Shell {
    pub cwd: PathBuf,
    /// The client's variables, and the wrappers' own.
    pub variables: BTreeMap<String, String>,
    /// The wrappers' own, as `NAME=VALUE`.
    assigned: Vec<String>,
    /// What was omitted of the wrappers.
    pub omitted: Vec<String>,
    /// The folder of the package whose script is being run.
    pub package: Option<PathBuf>,
    /// The `activate` scripts that were read.
    activated: Vec<PathBuf>,
    /// Where the client started the first wrapper.
    start: PathBuf,
}

/// Whether `word` is `NAME=VALUE`.
pub(super) fn is_assignment(word: &str) -> bool {
    let is_name = |name: &str| name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_');
    word.split_once('=').is_some_and(|(name, _)| !name.is_empty() && is_name(name))
}

impl Shell {
    pub fn new(cwd: &Path, variables: BTreeMap<String, String>) -> Self {
        Self { cwd: cwd.to_owned(), start: cwd.to_owned(), variables, ..Self::default() }
    }

    /// Takes `NAME=VALUE`.
    pub fn assign(&mut self, setting: &str) {
        self.variables.extend(setting.split_once('=').map(|(a, b)| (a.to_owned(), b.to_owned())));
        self.assigned.push(setting.to_owned());
    }

    pub fn change_folder(&mut self, folder: &str) {
        self.cwd = on_host(folder, &self.cwd);
    }

    /// The command that a shell with the arguments `words` would start, if they give it a script with `-c`.
    pub fn run_option(&mut self, words: &[String]) -> Result<Option<Vec<String>>> {
        let is_option = |word: &&String| match word.strip_prefix('-') {
            Some("-login" | "-noprofile" | "-norc") => true,
            Some(letters) => !letters.is_empty() && letters.chars().all(|c| "cileu".contains(c)),
            None => false,
        };
        let (options, rest) = words.split_at(words.iter().take_while(is_option).count());
        let has_script = options.iter().any(|it| !it.starts_with("--") && it.contains('c'));
        let Some(script) = rest.first().filter(|_| has_script) else { return Ok(None) };
        if rest.len() > 1 && script.contains('$') {
            self.omitted.push("the arguments after the shell's script".to_owned());
        }
        self.run(script).map(Some)
    }

    /// Follows `script`, and gives the words of the program that it ends with.
    pub fn run(&mut self, script: &str) -> Result<Vec<String>> {
        let mut commands = commands(script)?;
        let (last, _) = commands.pop().unwrap_or_default();
        let stops_on_failure = commands.iter().all(|(_, must_succeed)| *must_succeed);
        for (words, _) in commands {
            let words: Vec<&str> = words.iter().map(String::as_str).collect();
            match &words[..] {
                // Otherwise the script would go on in the folder that it was in.
                ["cd", folder] if stops_on_failure || on_host(folder, &self.cwd).is_dir() => {
                    self.change_folder(folder)
                }
                ["source" | ".", file] => self.source(&on_host(file, &self.cwd))?,
                ["nvm", "use", _] | ["set", "-e" | "-eu"] => {}
                ["export", settings @ ..] | settings
                    if settings.iter().all(|word| is_assignment(word)) =>
                {
                    settings.iter().for_each(|setting| self.assign(setting))
                }
                _ => return Err(not_one_program()),
            }
        }
        Ok(last)
    }

    fn source(&mut self, file: &Path) -> Result<()> {
        let home = std::env::home_dir().unwrap_or_default();
        let in_home = file.strip_prefix(home).ok().and_then(Path::to_str);
        if in_home.is_some_and(|name| name.starts_with('.') && is_among(name, STARTUP_FILES)) {
            return Ok(());
        } else if !file.ends_with("bin/activate") {
            return Err(not_one_program());
        }
        let venv = Venv::of_program(file).ok_or_else(|| local::not_here(file.display()))?;
        self.variables.insert("VIRTUAL_ENV".to_owned(), venv.root.display().to_string());
        self.activated.push(file.to_owned());
        Ok(())
    }

    /// `launch`, as it runs behind the wrappers.
    pub fn apply_to(self, mut launch: Launch) -> Launch {
        launch.omitted.splice(..0, self.omitted);
        for (name, value) in self.assigned.iter().filter_map(|setting| setting.split_once('=')) {
            launch.take_variable(name, Some(value), &self.cwd);
        }
        self.package.iter().for_each(|package| scripts::add_environment(&mut launch, package));
        // A project's `activate` may have been edited, so it runs in the sandbox too.
        for file in self.activated.iter().rev() {
            if let Some(inside) = launch.folder().and_then(|it| local::in_sandbox(file, it)) {
                let words = ["bash", "-c", r#". "$1" && shift && exec "$@""#, "bash", &inside];
                launch.args.splice(..0, words.map(String::from));
            } else if settings::is_in_project(file, &self.start) {
                launch.omitted.push(file.display().to_string());
            }
        }
        Launch { env: [self.assigned, launch.env].concat(), ..launch }
    }
}

/// The words of each command of `script`, and whether the next one runs only if it succeeds.
pub(super) fn commands(script: &str) -> Result<Vec<(Vec<String>, bool)>> {
    if script.contains("$(") || script.contains('`') {
        return Err(not_one_program());
    }
    // shlex knows no operators, and one needs no space around it, so they are looked for first.
    let (mut texts, mut done) = (vec![(String::new(), false)], 0);
    for found in TOKEN.captures_iter(script) {
        let (token, last) = (found.get_match(), texts.len() - 1);
        let is_dropped = found.get(1).is_some() || token.as_str().ends_with("/dev/null");
        texts[last].0 += &script[done..if is_dropped { token.start() } else { token.end() }];
        done = token.end();
        if found.get(2).is_some() {
            return Err(not_one_program());
        } else if found.get(1).is_some() {
            texts[last].1 = token.as_str() == "&&";
            texts.push(Default::default());
        }
    }
    texts.last_mut().into_iter().for_each(|(text, _)| *text += &script[done..]);
    let texts = texts.into_iter().filter(|(text, _)| !text.trim().is_empty());
    let split: Option<Vec<_>> =
        texts.map(|(text, and)| Some((shlex::split(&text)?, and))).collect();
    split.ok_or_else(not_one_program)
}

pub(super) fn not_one_program() -> Error {
    Error::usage("the command is a shell script that does more than start one program")
        .remedy("put it in a file in the server's folder, and use dir:FOLDER -- sh FILE")
}
