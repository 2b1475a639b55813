//! Decides where the packages of local code come from when a launcher such as `uv run` starts it. A project's own
//! virtual environment is used as it is. Without one, its dependencies are installed, with those of `--with` and
//! of a script's inline metadata.

use std::path::{Path, PathBuf};

use super::venv::{ConsoleScript, Venv};
use super::{Command, Program, is_interpreter, metadata};
use crate::clients::launch::options::not_from_a_registry;
use crate::clients::launch::shell::Shell;
use crate::clients::launch::{Launch, local};
use crate::clients::paths::folders_above;
use crate::error::{Error, Result};

/// The environment that a launcher makes for local code.
#[derive(Default)]
pub(super) struct Environment {
    pub project: Option<PathBuf>,
    /// The one that it is told to use, in place of the project's.
    pub venv: Option<Venv>,
    /// Whether it leaves the project's out.
    pub is_isolated: bool,
    pub with: Vec<String>,
    /// Whether the command's file was named as a script, whatever it is called.
    pub is_script: bool,
}

impl Environment {
    /// The command `words`, run in it.
    pub fn run(self, words: &[String], shell: &Shell) -> Result<Launch> {
        let Self { mut project, venv, mut is_isolated, with, is_script } = self;
        let [command, rest @ ..] = words else {
            return Err(Error::usage("`run` names no command"));
        };
        check_in_registry(&with)?;
        let is_file = command.ends_with(".py");
        let is_python = is_file || is_interpreter(command);
        let program = if is_python { Program::Python } else { Program::Fetched(command.clone()) };
        let run = Command::new(program, if is_file { words } else { rest }, None);
        let (mut omitted, mut is_chosen) = (Vec::new(), true);
        if let Some(script) = run.script(&shell.cwd) {
            let script = script.canonicalize().map_err(|_| local::not_here(script.display()))?;
            if let Some(has_settings) = metadata::inline(&script).filter(|_| is_file || is_script) {
                is_isolated = true;
                omitted.extend(has_settings.then(|| format!("`tool.uv` in {}", script.display())));
            }
            // Only the script's own project is in the sandbox.
            if !project.as_ref().is_some_and(|it| script.starts_with(it)) {
                (project, is_chosen) = (python_project(&script), venv.is_some());
            }
        }
        let project = project.as_deref();
        // A script's own environment is a good guess only if the command names no package.
        let is_used = !is_isolated && (is_chosen || with.is_empty());
        let venv = venv.or_else(|| Venv::of_project(project?)).filter(|_| is_used);
        // An installation would leave out what the environment has, and that may be any code.
        if let Some(venv) = &venv {
            let lacking = with.iter().filter(|package| !venv.has_package(package));
            let root = venv.root.display();
            omitted.extend(
                lacking.map(|it| format!("`--with {it}`, which is not installed in {root}")),
            );
        }
        let install = venv.is_none()
            && (is_isolated || !with.is_empty() || project.is_some_and(metadata::has_dependencies));
        let installed = || ConsoleScript::read(&venv.as_ref()?.root.join("bin").join(command));
        let program = match project.and_then(|it| metadata::entry_point(it, command)) {
            _ if is_python => run.program,
            _ if let Some(script) = installed() => Program::Installed(script),
            Some((module, function)) => Program::Declared { module, function },
            None if install => run.program,
            None => {
                let folder = project.unwrap_or(&shell.cwd).display();
                return Err(Error::usage(format!("{folder} has no .venv/bin/{command}"))
                    .remedy("run `uv sync` in that folder"));
            }
        };
        if install && let Some(project) = project.filter(|it| metadata::has_poetry_index(it)) {
            omitted.push(format!("`tool.poetry.source` in {}/pyproject.toml", project.display()));
        }
        let mut launch =
            Command { program, project, venv, install, args: run.args }.launch(shell)?;
        launch.omitted.extend(omitted);
        Ok(Launch { with: if install { with } else { Vec::new() }, ..launch })
    }
}

/// The nearest folder with a `pyproject.toml` or a `.venv`.
pub(super) fn python_project(folder: &Path) -> Option<PathBuf> {
    let is_project =
        |it: &&Path| ["pyproject.toml", ".venv"].iter().any(|name| it.join(name).exists());
    folders_above(folder).find(is_project).map(Path::to_owned)
}

pub(super) fn check_in_registry(specs: &[String]) -> Result<()> {
    let is_elsewhere =
        |spec: &String| spec.contains(['/', '\\', ':']) || spec.starts_with(['.', '-']);
    if specs.iter().any(is_elsewhere) { Err(not_from_a_registry()) } else { Ok(()) }
}
