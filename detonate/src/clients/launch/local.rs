//! Translates a command whose code is on this machine into a `dir:` server. The folder that is
//! mounted is the script's *project*: the nearest one above it with a `package.json`,
//! `pyproject.toml` or the like.

use std::path::{Path, PathBuf};

use super::{Launch, program_name};
use crate::clients::paths::{is_too_wide, on_host};
use crate::error::{Error, Result};
use crate::evidence::paths::SERVER_DIR;
use crate::sandbox::interpreters;

const INTERPRETERS: &[&str] =
    &["node", "bun", "deno", "sh", "bash", "ruby", "perl", "php", "java", "dotnet"];
const SCRIPT_EXTENSIONS: &[&str] = &["js", "mjs", "cjs", "ts", "mts", "py"];
const PROJECT_FILES: &[&str] = &["package.json", "pyproject.toml", "requirements.txt", ".venv"];

/// `node /app/server.js`, `python server.py` or `/app/server`.
pub(super) fn parse(words: &[String], cwd: &Path) -> Result<Launch> {
    let (command, args) = (&words[0], &words[1..]);
    let program = program_name(command);
    if program.trim_end_matches(|c: char| c.is_ascii_digit() || c == '.') == "python" {
        // `/app/.venv/bin/python -m server` names its project only by the interpreter's place.
        let environment = on_host(command, cwd).ancestors().nth(2).map(Path::to_owned);
        let environment = environment.filter(|folder| folder.join("pyvenv.cfg").is_file());
        let project = environment.as_deref().and_then(Path::parent);
        let project = project.filter(|_| !args.iter().any(|arg| is_script(arg, cwd)));
        return python_project(project.unwrap_or(cwd), &[&["python".to_owned()], args].concat());
    }
    if INTERPRETERS.contains(&program.as_str()) {
        let is_operand = |arg: &&String| !arg.starts_with('-') && *arg != "run";
        let script = args.iter().filter(is_operand).find(|arg| on_host(arg, cwd).exists());
        let script = script.or(args.iter().find(is_operand)).ok_or_else(no_script)?;
        return in_folder(&project_of(script, cwd)?, &[program], args, cwd);
    }
    self::program(command, args, cwd)
}

/// Whether `command` is a file of the project in `cwd`. Whatever it is called, it may do anything.
pub(super) fn is_projects_own(command: &str, cwd: &Path) -> bool {
    let (Ok(file), Ok(project)) = (on_host(command, cwd).canonicalize(), cwd.canonicalize()) else {
        return false;
    };
    // Version managers keep the real launchers under the home folder.
    let is_project = !std::env::home_dir().unwrap_or("/".into()).starts_with(&project);
    let is_us = std::env::current_exe().is_ok_and(|us| us == file);
    command.contains('/')
        && file.starts_with(project)
        && file.is_file()
        && is_project
        && !is_us
        && !is_copy_of_python(&file)
}

/// As `venv --copies` makes one.
fn is_copy_of_python(file: &Path) -> bool {
    let content = |path: &Path| std::fs::read(path).ok();
    program_name(&file.to_string_lossy()).starts_with("python")
        && interpreters::python().is_some_and(|host| content(&host.program) == content(file))
}

/// `command` itself, from the project that holds it.
pub(super) fn program(command: &str, args: &[String], cwd: &Path) -> Result<Launch> {
    let executable =
        if command.contains(['/', '\\']) { command.to_owned() } else { in_path(command)? };
    let folder = project_of(&executable, cwd)?;
    in_folder(&folder, &[in_sandbox(&executable, &folder, cwd).unwrap_or(executable)], args, cwd)
}

/// Whether `word` names a source file that exists.
pub(super) fn is_script(word: &str, cwd: &Path) -> bool {
    let path = on_host(word, cwd);
    path.extension().is_some_and(|end| SCRIPT_EXTENSIONS.iter().any(|known| end == *known))
        && path.is_file()
}

/// A script, which is `args[0]`, run by a `tool` from its project's `node_modules`.
pub(super) fn with_project_tool(tool: &str, args: &[String], cwd: &Path) -> Result<Launch> {
    let folder = project_of(&args[0], cwd)?;
    let tool = format!("node_modules/.bin/{}", tool.split('@').next().unwrap_or(tool));
    if !folder.join(&tool).exists() {
        return Err(Error::usage(format!("{} has no {tool}", folder.display()))
            .remedy("install it in that folder with npm"));
    }
    in_folder(&folder, &[format!("{SERVER_DIR}/{tool}")], args, cwd)
}

/// A command run in a Python project. The sandbox's Python is given the project's own packages.
pub(super) fn python_project(cwd: &Path, words: &[String]) -> Result<Launch> {
    let script = words.iter().take(3).find(|word| word.ends_with(".py"));
    let folder = match script {
        Some(script) => project_of(script, cwd)?,
        None if PROJECT_FILES.iter().any(|file| cwd.join(file).exists()) => project_of(".", cwd)?,
        None => {
            return Err(Error::usage("it runs a module from the host's own Python")
                .remedy("name its package as pypi:NAME, or its folder as dir:FOLDER -- COMMAND"));
        }
    };
    let environment = [".venv", "venv"].into_iter().find(|name| folder.join(name).is_dir());
    let mut command = vec!["python3".to_owned()];
    let mut args = words;
    if Some(&words[0]) != script {
        args = &words[1..];
        if !program_name(&words[0]).starts_with("python") {
            let entry_point = format!("{}/bin/{}", environment.unwrap_or(".venv"), words[0]);
            if !folder.join(&entry_point).is_file() {
                return Err(Error::usage(format!("{} has no {entry_point}", folder.display()))
                    .remedy("run `uv sync` in that folder"));
            }
            command.push(format!("{SERVER_DIR}/{entry_point}"));
        }
    }
    let versions = environment.and_then(|name| folder.join(name).join("lib").read_dir().ok());
    let packages =
        versions.into_iter().flatten().flatten().map(|it| it.path().join("site-packages"));
    let search_path: Vec<String> =
        ([folder.clone(), folder.join("src")].into_iter().chain(packages))
            .filter_map(|path| in_sandbox(path.to_str()?, &folder, cwd))
            .collect();
    let env = vec![format!("PYTHONPATH={}", search_path.join(":"))];
    Ok(Launch { env, ..in_folder(&folder, &command, args, cwd)? })
}

/// The variable `name` as the sandbox should have it, if it lists folders of modules that are all in the
/// server's own folder.
pub(super) fn module_path(launch: &Launch, name: &str, list: &str, cwd: &Path) -> Option<String> {
    let folder = launch
        .source
        .strip_prefix("dir:")
        .filter(|_| ["PYTHONPATH", "NODE_PATH"].contains(&name))?;
    let inside = list
        .split(':')
        .filter(|path| on_host(path, cwd).exists())
        .map(|path| in_sandbox(path, Path::new(folder), cwd));
    let mut paths: Vec<String> = inside.collect::<Option<_>>()?;
    let prefix = format!("{name}=");
    paths.extend(
        launch.env.iter().filter_map(|setting| setting.strip_prefix(&prefix)).map(String::from),
    );
    Some(prefix + &paths.join(":"))
}

fn in_folder(folder: &Path, command: &[String], args: &[String], cwd: &Path) -> Result<Launch> {
    // A bare word is left alone unless it names a script: `run` or `build` may be a folder by chance.
    let moved = |arg: &String| {
        let is_path = arg.contains(['/', '.']);
        is_path.then(|| in_sandbox(arg, folder, cwd)).flatten().unwrap_or_else(|| arg.clone())
    };
    let args = command.iter().cloned().chain(args.iter().map(moved)).collect();
    Ok(Launch { source: format!("dir:{}", folder.display()), args, ..Launch::default() })
}

/// The path in the sandbox of a file in `folder`.
fn in_sandbox(path: &str, folder: &Path, cwd: &Path) -> Option<String> {
    let real = on_host(path, cwd).canonicalize().ok()?;
    let inside: PathBuf =
        Path::new(SERVER_DIR).join(real.strip_prefix(folder).ok()?).components().collect();
    Some(inside.display().to_string())
}

/// The folder that the sandbox is given so that `file` can run: its project, or else its own folder.
fn project_of(file: &str, cwd: &Path) -> Result<PathBuf> {
    let path = on_host(file, cwd);
    let path = (path.canonicalize().or_else(|_| path.with_added_extension("js").canonicalize()))
        .map_err(|_| Error::usage(format!("{file} is not on this machine")))?;
    let is_safe_to_mount = |folder: &&Path| !is_too_wide(folder);
    let mut folders =
        path.ancestors().skip(usize::from(!path.is_dir())).take_while(is_safe_to_mount);
    let is_project = |folder: &&Path| PROJECT_FILES.iter().any(|name| folder.join(name).exists());
    // An installed package needs the dependencies that were hoisted beside it.
    let is_installed = |folder: &&Path| folder.iter().any(|part| part == "node_modules");
    let mut projects = folders.clone().filter(is_project);
    let project = projects.clone().find(|folder| !is_installed(folder)).or_else(|| projects.next());
    project.or_else(|| folders.next()).map(Path::to_owned).ok_or_else(|| {
        Error::usage(format!("{file} is directly in a folder that is too wide to show a server"))
            .remedy("move the server to a folder of its own")
    })
}

fn in_path(command: &str) -> Result<String> {
    let folders = std::env::var_os("PATH").unwrap_or_default();
    let found = std::env::split_paths(&folders).find_map(|it| it.join(command).canonicalize().ok());
    // A shared `bin` folder holds no server's dependencies, but a package installed by npm does.
    let package = found.filter(|path| path.iter().any(|part| part == "node_modules"));
    package.map(|path| path.display().to_string()).ok_or_else(|| {
        Error::usage(format!("cannot tell which package or folder provides `{command}`"))
            .remedy("name it as npm:NAME, pypi:NAME, image:REF or dir:FOLDER -- COMMAND")
    })
}

fn no_script() -> Error {
    Error::usage("the interpreter is given no script").remedy("use dir:FOLDER -- COMMAND")
}
