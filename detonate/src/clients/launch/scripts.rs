//! Translates `npm run`, `npm start` and the same with pnpm, Yarn and Bun into the script that the project's
//! `package.json` names. A script that starts one program is translated like any other command. A longer one
//! is run by a shell in the sandbox, with the scripts before and after it.

use std::path::{Path, PathBuf};

use serde_json::Value;

use super::options::{Options, is_among};
use super::shell::Shell;
use super::{Launch, Step, local, node, settings};
use crate::clients::paths::{folders_above, on_host};
use crate::error::{Error, Result};
use crate::sandbox::PATH;

/// The options that choose the folder, and those that choose a package of its workspace.
const FOLDER_OPTIONS: [&str; 4] = ["--prefix", "-C", "--dir", "--cwd"];
const MEMBER_OPTIONS: [&str; 4] = ["--workspace", "-w", "--filter", "-F"];
const OTHER_OPTIONS_WITH_VALUE: &str =
    "--loglevel --reporter --script-shell --node-options --registry";
/// How far below a workspace's root a package is looked for.
const MEMBER_DEPTH: usize = 3;

/// `words` follow `manager`.
pub(super) fn parse(manager: &str, words: &[String], shell: &mut Shell) -> Result<Step> {
    let (operands, options) = split(manager, words);
    let options = Options::parse(&options, takes_value);
    let operands: Vec<&str> = operands.iter().map(String::as_str).collect();
    let (mut member, mut operands) = (options.values(&MEMBER_OPTIONS).pop(), &operands[..]);
    if let ("yarn", ["workspace", name, rest @ ..]) = (manager, operands) {
        (member, operands) = (Some(*name), rest);
    }
    let (name, args, may_be_script) = match operands {
        ["run" | "run-script", name, args @ ..] => (*name, args, true),
        ["exec", name, args @ ..] if manager != "npm" => (*name, args, false),
        [name, args @ ..] if manager != "npm" || *name == "start" => (*name, args, true),
        ["exec" | "x", ..] => {
            // Its options came before the subcommand.
            let at = words.iter().position(|word| word == operands[0]).unwrap_or_default();
            let words = [&words[..at], &words[at + 1..]].concat();
            return Ok(node::parse(manager, &words, &shell.cwd)?.into());
        }
        _ => {
            return Err(Error::usage(format!(
                "of {manager}'s commands, only those that run a script or a package are understood"
            )));
        }
    };
    let args: Vec<String> = args.iter().map(|&arg| arg.to_owned()).collect();
    options.values(&FOLDER_OPTIONS).pop().into_iter().for_each(|it| shell.change_folder(it));
    let nearest = folders_above(&shell.cwd).find(|folder| folder.join("package.json").is_file());
    let folder = match (member, nearest) {
        (Some(name), Some(root)) => Some(find_member(root, name)?),
        (_, nearest) => nearest.map(Path::to_owned),
    };
    let manifest = folder.as_deref().and_then(node::manifest).unwrap_or_default();
    let script = |name: &str| manifest["scripts"][name].as_str().filter(|_| may_be_script);
    if manager == "bun" && script(name).is_none() && on_host(name, &shell.cwd).exists() {
        return Ok(local::parse(manager, words, shell)?.into());
    }
    let folder = folder.ok_or_else(|| {
        Error::usage(format!("{} has no package.json", shell.cwd.display()))
            .remedy("give the entry its project's folder as `cwd`")
    })?;
    let is_known = |flag: &str| {
        FOLDER_OPTIONS.contains(&flag)
            || MEMBER_OPTIONS.contains(&flag)
            || is_among(flag, "--if-present --reporter")
            || settings::is_harmless_to_npm(flag)
    };
    shell.omitted.extend(options.unknown(is_known));
    shell.omitted.extend(settings::of_node_scripts(&folder, manager == "npm", &shell.variables));
    (shell.cwd, shell.package) = (folder.clone(), Some(folder.clone()));

    let has_default = name == "start" && folder.join("server.js").is_file();
    let Some(main) = script(name).or(has_default.then_some("node server.js")) else {
        if !may_be_script || manager != "npm" && installed_program(name, shell).is_some() {
            return Ok(Step::Wrapper([vec![name.to_owned()], args].concat()));
        }
        return Err(Error::usage(format!(
            "{}/package.json has no script `{name}`",
            folder.display()
        )));
    };
    let (before, after) = (script(&format!("pre{name}")), script(&format!("post{name}")));
    let mut inner = shell.clone();
    if before.or(after).is_none()
        && !main.contains(['$', '*'])
        && let Ok(words) = inner.run(main)
    {
        *shell = inner;
        return Ok(Step::Wrapper([words, args].concat()));
    }
    in_a_shell(&folder, [before, Some(&format!("{main} \"$@\"")), after], &args).map(Step::from)
}

fn takes_value(flag: &str) -> bool {
    FOLDER_OPTIONS.contains(&flag)
        || MEMBER_OPTIONS.contains(&flag)
        || is_among(flag, OTHER_OPTIONS_WITH_VALUE)
}

/// The operands, and the manager's own options. npm takes those up to a `--`, and the others up to the script's name.
fn split(manager: &str, mut words: &[String]) -> (Vec<String>, Vec<String>) {
    let (mut operands, mut options) = (Vec::<String>::new(), Vec::new());
    loop {
        let rest = Options::parse(words, takes_value).rest;
        let own = &words[..words.len() - rest.len()];
        options.extend(own.iter().filter(|word| *word != "--").cloned());
        let Some((operand, rest)) = rest.split_first() else { break };
        operands.push(operand.clone());
        words = rest;
        let is_name = manager != "npm" && !is_among(operand, "run run-script exec");
        if is_name || own.last().is_some_and(|word| word == "--") {
            let dashes = usize::from(is_name && rest.first().is_some_and(|word| word == "--"));
            operands.extend_from_slice(&rest[dashes..]);
            break;
        }
    }
    (operands, options)
}

/// The package below `root` that has this name, or this path.
fn find_member(root: &Path, name: &str) -> Result<PathBuf> {
    let (mut level, mut found) = (vec![root.to_owned()], Vec::new());
    for _ in 0..MEMBER_DEPTH {
        let entries = level.iter().flat_map(|folder| folder.read_dir()).flatten().flatten();
        let folders = entries.filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_dir()));
        let is_own = |path: &PathBuf| !path.ends_with("node_modules") && !path.ends_with(".git");
        level = folders.map(|entry| entry.path()).filter(is_own).collect();
        let is_it = |folder: &&PathBuf| {
            node::manifest(folder)
                .is_some_and(|it| it["name"] == name || **folder == on_host(name, root))
        };
        found.extend(level.iter().filter(is_it).cloned());
    }
    <[PathBuf; 1]>::try_from(found).map(|[folder]| folder).map_err(|found| {
        Error::usage(format!("{} has {} packages called {name}", root.display(), found.len()))
            .remedy("give the entry the package's own folder as `cwd`")
    })
}

/// Each of `scripts` in turn, in a shell of its own.
fn in_a_shell(package: &Path, scripts: [Option<&str>; 3], args: &[String]) -> Result<Launch> {
    let folder = local::project_of(package)?;
    let inside = local::in_sandbox(package, &folder).unwrap_or_default();
    let enter = format!("cd {}", shlex::try_quote(&inside).unwrap_or_default());
    // The line break ends a comment.
    let scripts = scripts.into_iter().flatten().map(|script| format!("({script}\n)"));
    let line = [enter].into_iter().chain(scripts).collect::<Vec<_>>().join(" && ");
    Ok(local::in_folder(&folder, &["sh", "-c", &line, "sh"].map(String::from), args, package))
}

/// The folders that a package manager puts first in `PATH` for a script of `package`.
fn program_folders(package: &Path) -> impl Iterator<Item = PathBuf> {
    folders_above(package).map(|folder| folder.join("node_modules/.bin"))
}

/// The file that `command` means in a package's script, if one of its dependencies has that program.
pub(super) fn installed_program(command: &str, shell: &Shell) -> Option<String> {
    let package = shell.package.as_deref().filter(|_| !command.contains('/'))?;
    let file = program_folders(package).map(|it| it.join(command)).find(|it| it.is_file())?;
    Some(file.display().to_string())
}

/// Adds the variables that a script of `package` can rely on.
pub(super) fn add_environment(launch: &mut Launch, package: &Path) {
    let Some(folder) = launch.folder() else { return };
    let programs = program_folders(package).filter_map(|it| local::in_sandbox(&it, folder));
    let programs = programs.collect::<Vec<_>>().join(":");
    launch.env.extend((!programs.is_empty()).then(|| format!("PATH={programs}:{PATH}")));
    let manifest = node::manifest(package).unwrap_or(Value::Null);
    let field = |key| Some(format!("npm_package_{key}={}", manifest[key].as_str()?));
    launch.env.extend(["name", "version"].into_iter().filter_map(field));
}
