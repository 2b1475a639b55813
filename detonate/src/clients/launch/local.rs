//! Translates a command whose code is on this machine into a `dir:` server. The folder that is
//! mounted is the script's *project*: the nearest one above it with a `package.json`,
//! `pyproject.toml` or the like, or the workspace that holds its dependencies.

use std::path::{Path, PathBuf};

use super::shell::Shell;
use super::{Launch, node, program_name};
use crate::clients::paths::{folders_above, on_host};
use crate::error::{Error, Result};
use crate::evidence::paths::SERVER_DIR;
use crate::sandbox::interpreters;

const INTERPRETERS: &[&str] =
    &["node", "bun", "deno", "sh", "bash", "ruby", "perl", "php", "java", "dotnet"];
const SCRIPT_EXTENSIONS: &[&str] = &["js", "mjs", "cjs", "ts", "mts", "py"];
const PROJECT_FILES: &[&str] =
    &["package.json", "pyproject.toml", "setup.py", "requirements.txt", ".venv"];

/// `node /app/server.js` or `/app/server`.
pub(super) fn parse(command: &str, args: &[String], shell: &Shell) -> Result<Launch> {
    let (name, cwd) = (program_name(command), &shell.cwd);
    if INTERPRETERS.contains(&name.as_str()) {
        let is_operand = |arg: &&String| !arg.starts_with('-') && *arg != "run";
        let script = args.iter().filter(is_operand).find(|arg| on_host(arg, cwd).exists());
        let script = script.or(args.iter().find(is_operand)).ok_or_else(no_script)?;
        return Ok(in_folder(&project_of(&on_host(script, cwd))?, &[name], args, cwd));
    } else if command.contains(['/', '\\']) {
        return program(command, args, cwd);
    }
    // A shared `bin` folder holds no server's dependencies, but a package installed by npm does.
    match (in_path(command).filter(|path| is_installed(path)), &shell.package) {
        (Some(file), _) => program(&file.to_string_lossy(), args, cwd),
        (None, Some(package)) => Err(not_installed(package, command)),
        (None, None) => {
            Err(Error::usage(format!("cannot tell which package or folder provides `{command}`"))
                .remedy("name it as npm:NAME, pypi:NAME, image:REF or dir:FOLDER -- COMMAND"))
        }
    }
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

/// The file `command` itself, from the project that holds it.
pub(super) fn program(command: &str, args: &[String], cwd: &Path) -> Result<Launch> {
    let file = on_host(command, cwd);
    let folder = project_of(&file)?;
    Ok(in_folder(&folder, &[in_sandbox(&file, &folder).unwrap_or(command.to_owned())], args, cwd))
}

/// Whether `word` names a source file that exists.
pub(super) fn is_script(word: &str, cwd: &Path) -> bool {
    let path = on_host(word, cwd);
    path.extension().is_some_and(|end| SCRIPT_EXTENSIONS.iter().any(|known| end == *known))
        && path.is_file()
}

/// A `script`, which is among `args`, run by a `tool` from its project's `node_modules`.
pub(super) fn with_project_tool(
    tool: &str,
    script: &str,
    args: &[String],
    cwd: &Path,
) -> Result<Launch> {
    let (script, tool) = (on_host(script, cwd), tool.split('@').next().unwrap_or(tool));
    let folder = project_of(&script)?;
    let tools = folders_above(&script).map(|it| it.join("node_modules/.bin").join(tool));
    let found = tools.filter_map(|tool| in_sandbox(&tool, &folder)).next();
    Ok(in_folder(&folder, &[found.ok_or_else(|| not_installed(&folder, tool))?], args, cwd))
}

/// The variable `name` as the sandbox should have it, if it lists folders of modules that are all in the
/// server's own folder.
pub(super) fn module_path(launch: &Launch, name: &str, list: &str, cwd: &Path) -> Option<String> {
    let folder = launch.folder().filter(|_| ["PYTHONPATH", "NODE_PATH"].contains(&name))?;
    let paths = list.split(':').map(|path| on_host(path, cwd)).filter(|path| path.exists());
    Some(paths.map(|path| in_sandbox(&path, folder)).collect::<Option<Vec<_>>>()?.join(":"))
}

/// `command` in `folder`, with each of `args` that names a file of the folder pointed at it.
pub(super) fn in_folder(folder: &Path, command: &[String], args: &[String], cwd: &Path) -> Launch {
    // A bare word is left alone unless it names a script: `run` or `build` may be a folder by chance.
    let moved = |arg: &String| {
        let path = without_object(arg);
        let inside = in_sandbox(&on_host(path, cwd), folder).filter(|_| arg.contains(['/', '.']));
        inside.map_or_else(|| arg.clone(), |inside| inside + &arg[path.len()..])
    };
    let args = command.iter().cloned().chain(args.iter().map(moved)).collect();
    Launch { source: format!("dir:{}", folder.display()), args, ..Launch::default() }
}

/// `server.py` from `server.py:app`, which is how `mcp run` and `fastmcp run` are told of an object in it.
pub(super) fn without_object(word: &str) -> &str {
    word.rsplit_once(':').map(|(file, _)| file).filter(|it| it.ends_with(".py")).unwrap_or(word)
}

/// The path in the sandbox of a file in `folder`.
pub(super) fn in_sandbox(path: &Path, folder: &Path) -> Option<String> {
    moved_to(SERVER_DIR, path, folder)
}

/// The path of a file in `folder`, when that is mounted at `guest`.
pub(super) fn moved_to(guest: &str, path: &Path, folder: &Path) -> Option<String> {
    let real = path.canonicalize().ok()?;
    let inside: PathBuf =
        Path::new(guest).join(real.strip_prefix(folder).ok()?).components().collect();
    Some(inside.display().to_string())
}

pub(super) fn is_project(folder: &Path) -> bool {
    PROJECT_FILES.iter().any(|name| folder.join(name).exists())
}

/// The folder that the sandbox is given so that `file` can run: its project, or else its own folder.
pub(super) fn project_of(file: &Path) -> Result<PathBuf> {
    let path = (file.canonicalize().or_else(|_| file.with_added_extension("js").canonicalize()))
        .map_err(|_| not_here(file.display()))?;
    let folders = || folders_above(&path).filter(|folder| folder.is_dir());
    let projects = || folders().filter(|folder| is_project(folder));
    // An installed package needs the dependencies that were hoisted beside it.
    let project = projects().find(|folder| !is_installed(folder)).or_else(|| projects().next());
    let package = project.filter(|project| project.join("package.json").exists());
    let workspace = package.and_then(|it| folders_above(it).find(|it| is_node_workspace(it)));
    workspace.or(project).or_else(|| folders().next()).map(Path::to_owned).ok_or_else(|| {
        let file = file.display();
        Error::usage(format!("{file} is directly in a folder that is too wide to show a server"))
            .remedy("move the server to a folder of its own")
    })
}

fn is_installed(path: &Path) -> bool {
    path.iter().any(|part| part == "node_modules")
}

fn is_node_workspace(folder: &Path) -> bool {
    folder.join("node_modules").is_dir()
        && (folder.join("pnpm-workspace.yaml").is_file()
            || node::manifest(folder).is_some_and(|manifest| !manifest["workspaces"].is_null()))
}

/// The real path of the program that a client would find for `command`. sudo's `PATH` lacks `~/.local/bin`.
pub(super) fn in_path(command: &str) -> Option<PathBuf> {
    let search_path = interpreters::search_path();
    let own = std::env::home_dir().map(|home| home.join(".local/bin"));
    let mut folders = std::env::split_paths(&search_path).chain(own);
    folders.find_map(|folder| folder.join(command).canonicalize().ok())
}

pub(super) fn not_here(file: impl std::fmt::Display) -> Error {
    Error::usage(format!("{file} is not on this machine"))
}

fn not_installed(folder: &Path, program: &str) -> Error {
    Error::usage(format!("{} has no node_modules/.bin/{program}", folder.display()))
        .remedy("install it in that folder with npm")
}

fn no_script() -> Error {
    Error::usage("the interpreter is given no script").remedy("use dir:FOLDER -- COMMAND")
}
