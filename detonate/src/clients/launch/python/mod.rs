//! Translates a command that runs Python code on this machine into a `dir:` server: an interpreter with a
//! script or a module, or a console script. [`uv`] adds the launchers that first make an environment.

mod environment;
mod metadata;
mod uv;
mod venv;

use std::path::{Path, PathBuf};

pub(super) use self::uv::{poetry, tool, uv, uvx};
use self::venv::ConsoleScript;
pub(in crate::clients) use self::venv::Venv;
use super::options::Options;
use super::shell::Shell;
use super::{Launch, local, program_name};
use crate::clients::paths::{folders_above, on_host};
use crate::error::{Error, Result};
use crate::evidence::paths::SERVER_DIR;

/// Where a virtual environment is mounted, if it lies outside the server's folder.
pub(in crate::clients) const VENV_DIR: &str = "/opt/venv";
const PYTHON: &str = "python3";

/// What a command starts, before its arguments.
enum Program {
    Python,
    Installed(ConsoleScript),
    /// A console script that the project declares and has not installed.
    Declared {
        module: String,
        function: String,
    },
    /// A program of a package that detonate installs.
    Fetched(String),
}

/// A command, and the environment that it runs in.
struct Command<'a> {
    program: Program,
    args: &'a [String],
    /// The project that its launcher chose.
    project: Option<&'a Path>,
    venv: Option<Venv>,
    /// Whether its packages are installed anew, in place of any virtual environment.
    install: bool,
}

pub(super) fn is_interpreter(command: &str) -> bool {
    let name = program_name(command);
    ["python", "py"].contains(&name.trim_end_matches(|c: char| c.is_ascii_digit() || c == '.'))
}

fn active_venv(shell: &Shell) -> Option<Venv> {
    let first = |name| Some(on_host(shell.variables.get(name)?.split(':').next()?, &shell.cwd));
    let in_path = first("PATH").and_then(|folder| Venv::of_program(&folder.join(PYTHON)));
    in_path.or_else(|| Venv::at(&first("VIRTUAL_ENV")?))
}

/// `python server.py`, or `/app/.venv/bin/python -m server`.
pub(super) fn interpreter(command: &str, args: &[String], shell: &Shell) -> Result<Launch> {
    let venv = match command.contains('/') {
        true => Venv::of_program(&on_host(command, &shell.cwd)),
        false => active_venv(shell),
    };
    Command::new(Program::Python, args, venv).launch(shell)
}

/// `command`, if it is a console script of a virtual environment, such as one of pipx or `uv tool`.
pub(super) fn console_script(
    command: &str,
    args: &[String],
    shell: &Shell,
) -> Result<Option<Launch>> {
    let is_launcher = ["poetry", "pipx", "uv", "uvx"].contains(&program_name(command).as_str());
    let file = match command.contains('/') {
        _ if is_launcher => None,
        true => on_host(command, &shell.cwd).canonicalize().ok(),
        false => (active_venv(shell).map(|venv| venv.root.join("bin").join(command)))
            .filter(|file| file.is_file())
            .or_else(|| local::in_path(command)),
    };
    let venv = file.as_deref().and_then(Venv::of_program);
    let Some(script) = file.filter(|_| venv.is_some()).as_deref().and_then(ConsoleScript::read)
    else {
        return Ok(None);
    };
    let program = Program::Installed(script);
    Command::new(program, args, venv).launch(shell).map(Some)
}

/// Whether `folder` has the top package of `module`.
fn has_module(folder: &Path, module: &str) -> bool {
    let top = folder.join(module.split('.').next().unwrap_or(module));
    top.is_dir() || top.with_extension("py").is_file()
}

impl<'a> Command<'a> {
    fn new(program: Program, args: &'a [String], venv: Option<Venv>) -> Self {
        Self { program, args, project: None, venv, install: false }
    }

    fn python_options(&self) -> Option<Options<'_>> {
        let takes_value = |flag: &str| ["-m", "-c", "-W", "-X"].contains(&flag);
        matches!(self.program, Program::Python).then(|| Options::parse(self.args, takes_value))
    }

    /// The module that it starts.
    fn module(&self) -> Option<&str> {
        match &self.program {
            Program::Python => self.python_options()?.values(&["-m"]).first().copied(),
            Program::Installed(script) => script.module.as_deref(),
            Program::Declared { module, .. } => Some(module),
            Program::Fetched(_) => None,
        }
    }

    /// The file that it starts, itself or through a runner such as `mcp run`.
    fn script(&self, cwd: &Path) -> Option<PathBuf> {
        let own = self.python_options().filter(|options| !options.has(&["-m", "-c"]));
        let after_run = || {
            self.args
                .iter()
                .skip_while(|word| *word != "run")
                .find(|word| local::without_object(word).ends_with(".py"))
        };
        let word = own.map_or_else(after_run, |options| options.rest.first())?;
        Some(on_host(local::without_object(word), cwd))
    }

    /// The server's folder.
    fn folder(&self, search_path: &[PathBuf], cwd: &Path) -> Result<PathBuf> {
        let editable = self.venv.iter().flat_map(Venv::editable_folders);
        let mut places = search_path.iter().cloned().chain(editable);
        let home = self.module().and_then(|module| places.find(|it| has_module(it, module)));
        let code = self.script(cwd).or(self.project.map(Path::to_owned)).or(home);
        let Some(code) = code else {
            return match &self.venv {
                Some(venv) => Ok(venv.project().unwrap_or(&venv.root).to_owned()),
                None if local::is_project(cwd) => local::project_of(cwd),
                None => Err(Error::usage("it runs a module from the host's own Python").remedy(
                    "name its package as pypi:NAME, or its folder as dir:FOLDER -- COMMAND",
                )),
            };
        };
        let folder = local::project_of(&code)?;
        let venv = self.venv.clone().or_else(|| Venv::of_project(&folder));
        let mut around = venv.as_ref().and_then(Venv::project).into_iter().chain(self.project);
        let around = around.find(|it| folder.starts_with(it) && local::is_project(it));
        Ok(around.map_or(folder.clone(), Path::to_owned))
    }

    fn launch(&self, shell: &Shell) -> Result<Launch> {
        let cwd = &shell.cwd;
        let listed = shell.variables.get("PYTHONPATH").into_iter().flat_map(|it| it.split(':'));
        // `-m` looks in the working folder first.
        let own = self.python_options().is_some_and(|it| it.has(&["-m", "-c"])).then_some(".");
        let mut search_path: Vec<_> =
            own.into_iter().chain(listed).map(|it| on_host(it, cwd)).collect();
        let folder = self.folder(&search_path, cwd)?;
        let venv = self.venv.clone().or_else(|| Venv::of_project(&folder));
        let venv = venv.filter(|_| !self.install);
        let outside = venv.as_ref().map(|venv| &venv.root).filter(|it| !it.starts_with(&folder));
        let inside = |path: &Path| {
            local::in_sandbox(path, &folder).or_else(|| local::moved_to(VENV_DIR, path, outside?))
        };

        let command = match &self.program {
            Program::Python => vec![PYTHON.to_owned()],
            Program::Installed(script) => {
                let file =
                    inside(&script.file).ok_or_else(|| local::not_here(script.file.display()))?;
                vec![PYTHON.to_owned(), file]
            }
            Program::Declared { module, function } => {
                let code = format!("import sys, {module}; sys.exit({module}.{function}())");
                vec![PYTHON.to_owned(), "-c".to_owned(), code]
            }
            Program::Fetched(name) => vec![name.clone()],
        };
        let mut launch =
            Launch { install: self.install, ..local::in_folder(&folder, &command, self.args, cwd) };
        // An installation has a search path of its own.
        if self.install && search_path.iter().filter_map(|it| inside(it)).all(|it| it == SERVER_DIR)
        {
            return Ok(launch);
        }
        search_path.extend(
            venv.iter().flat_map(|it| [it.site_packages(), it.editable_folders()]).flatten(),
        );
        let project = self.project.filter(|it| folders_above(it).any(|it| it == folder));
        search_path.extend(
            project.into_iter().chain([&*folder]).flat_map(|it| [it.to_owned(), it.join("src")]),
        );
        let mut paths: Vec<String> = Vec::new();
        for path in search_path.iter().filter_map(|path| inside(path)) {
            if !paths.contains(&path) {
                paths.push(path);
            }
        }
        launch.env.push(format!("PYTHONPATH={}", paths.join(":")));
        if let Some(venv) = &venv {
            launch.expected.python = venv.python();
            // Python runs the `.pth` files of a user's own packages, and not those on `PYTHONPATH`.
            launch.env.extend(inside(&venv.root).map(|root| format!("PYTHONUSERBASE={root}")));
            launch.mounts.extend(outside.map(|root| format!("{}:{VENV_DIR}", root.display())));
            let has_own_shebang = matches!(&self.program, Program::Installed(script)
                if local::is_projects_own(&script.interpreter, &folder));
            if has_own_shebang || venv.has_own_python(&folder) {
                launch.omitted.push(format!("the Python that {} brings", venv.root.display()));
            }
        }
        Ok(launch)
    }
}
