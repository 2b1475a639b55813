//! Translates `uvx`, `pipx run`, `uv run` and `poetry run` into a `pypi:` server, or into a `dir:` server if
//! they run local code.

use std::path::Path;

use super::environment::{Environment, check_in_registry, python_project};
use super::venv::Venv;
use super::{active_venv, is_interpreter, metadata};
use crate::clients::entry::names_in_env_file;
use crate::clients::launch::options::{Options, is_among};
use crate::clients::launch::shell::Shell;
use crate::clients::launch::{Launch, local, settings};
use crate::clients::paths::on_host;
use crate::error::{Error, Result};

/// The options that name the one index, which must be the user's own, and those that add another.
const INDEX_OPTIONS: &[&str] = &["-i", "--index-url", "--default-index"];
const REGISTRY_OPTIONS: &[&str] = &["--index", "--extra-index-url", "-f", "--find-links"];
const EXTRA_CODE_OPTIONS: &[&str] = &["--with-editable", "--overrides", "--pip-args"];
const OPTIONS_WITH_VALUE: &[&str] = &[
    "--from",
    "--spec",
    "--with",
    "-w",
    "--with-editable",
    "--with-requirements",
    "-p",
    "--python",
    "--directory",
    "--project",
    "--env-file",
    "--extra",
    "--group",
    "--package",
    "--cache-dir",
    "--config-file",
    "-c",
    "--constraints",
    "--overrides",
    "--prerelease",
    "--resolution",
    "--exclude-newer",
    "--refresh-package",
    "--reinstall-package",
    "-P",
    "--upgrade-package",
    "--link-mode",
    "--color",
    "--python-preference",
    "--index-strategy",
    "--pip-args",
];

/// The options of `uv run` that the translation carries over, or that change nothing in an environment as it is.
const RUN_OPTIONS: &str = "--directory --project -m --module --frozen --locked --no-sync --no-project \
    --script -s --no-dev --dev --active --offline --extra --all-extras --group --package --exact \
    --inexact --no-editable --with-editable --no-default-groups --all-packages --no-env-file";

fn options(words: &[String]) -> Result<Options<'_>> {
    let options = Options::parse(words, |flag| {
        [OPTIONS_WITH_VALUE, INDEX_OPTIONS, REGISTRY_OPTIONS].iter().any(|all| all.contains(&flag))
    });
    options.refuse_registry(REGISTRY_OPTIONS, "PIP_INDEX_URL")?;
    Ok(options)
}

/// `launch` with what `options` say besides its package. `translated` are those that it has already.
fn with_options(mut launch: Launch, options: &Options, translated: &str, cwd: &Path) -> Launch {
    let is_known = |flag: &str| match flag {
        "--env-file" | "-p" | "--python" | "--with" | "-w" | "--with-requirements" => true,
        _ if INDEX_OPTIONS.contains(&flag) => launch.folder().is_none(),
        "--cache-dir" => !options.values(&[flag]).into_iter().any(|folder| {
            settings::changes_code(&launch.source, "UV_CACHE_DIR", Some(folder), cwd)
        }),
        _ => is_among(flag, translated) || settings::is_harmless_to_python(flag),
    };
    launch.omitted.extend(options.unknown(is_known));
    launch.expected.index = options.values(INDEX_OPTIONS).pop().map(String::from);
    // A project's own environment is used as it is.
    let python = options.values(&["-p", "--python"]).pop().filter(|_| launch.fetches());
    launch.expected.python = python.map(String::from).or(launch.expected.python);
    let files = options.values(&["--env-file"]).into_iter();
    for name in files.flat_map(|file| names_in_env_file(&on_host(file, cwd))) {
        launch.take_variable(&name, None, cwd);
        launch.env.push(name);
    }
    launch
}

/// [`tool`], which also obeys uv's own settings.
pub(in crate::clients::launch) fn uvx(words: &[String], shell: &Shell) -> Result<Launch> {
    let mut launch = tool(words, shell)?;
    if launch.fetches() {
        launch.omitted.extend(settings::of_uv(&shell.cwd, None));
    }
    Ok(launch)
}

/// `uvx [--from PACKAGE] COMMAND ARGS`, or the same with `pipx run`.
pub(in crate::clients::launch) fn tool(words: &[String], shell: &Shell) -> Result<Launch> {
    let (options, cwd) = (options(words)?, &shell.cwd);
    let [command, args @ ..] = options.rest else {
        return Err(Error::usage("the command names no Python package"));
    };
    options.refuse_extra_code(EXTRA_CODE_OPTIONS)?;
    let (from, mut with) =
        (options.values(&["--from", "--spec"]).pop(), with_packages(&options, cwd)?);
    let runs_script = matches!(args, [run, script, ..]
        if run == "run" && local::is_script(local::without_object(script), cwd));
    let launch = if let Some(folder) = from.filter(|from| from.starts_with(['.', '/', '~'])) {
        let folder = on_host(folder.split('[').next().unwrap_or(folder), cwd);
        let project = Some(folder.canonicalize().map_err(|_| local::not_here(folder.display()))?);
        Environment { project, with, ..Environment::default() }.run(options.rest, shell)?
    } else if runs_script || command.ends_with(".py") && local::is_script(command, cwd) {
        with.extend(runs_script.then(|| requirement(from.unwrap_or(command))));
        let name = command.split(['@', '[', '=', '<', '>']).next().filter(|_| runs_script);
        let words = [&[name.unwrap_or(command).to_owned()], args].concat();
        Environment { with, is_isolated: true, ..Environment::default() }.run(&words, shell)?
    } else {
        from_index(from.unwrap_or(command), from.map(|_| command), with, args)?
    };
    Ok(with_options(launch, &options, "--from --spec --path", cwd))
}

/// `uv [OPTIONS] run [OPTIONS] COMMAND ARGS`, or `uv tool run`.
pub(in crate::clients::launch) fn uv(words: &[String], shell: &Shell) -> Result<Launch> {
    let global = options(words)?.rest;
    // The global options mean the same after the subcommand.
    let with_global = |rest: &[String]| [&words[..words.len() - global.len()], rest].concat();
    match global {
        [tool, run, rest @ ..] if tool == "tool" && is_among(run, "run uvx") => {
            uvx(&with_global(rest), shell)
        }
        [run, rest @ ..] if run == "run" => uv_run(&options(&with_global(rest))?, shell),
        _ => Err(Error::usage("of uv's commands, only `uv run` and `uv tool run` are understood")),
    }
}

fn uv_run(options: &Options, shell: &Shell) -> Result<Launch> {
    let [command, args @ ..] = options.rest else {
        return Err(Error::usage("`uv run` names no command"));
    };
    let mut shell = shell.clone();
    options.values(&["--directory"]).pop().into_iter().for_each(|it| shell.change_folder(it));
    let cwd = &shell.cwd.canonicalize().or_else(|_| match options.has(&["--directory"]) {
        true => Err(local::not_here(shell.cwd.display())),
        false => Ok(shell.cwd.clone()),
    })?;
    // `--project` chooses the environment, but a script is still found from the working folder.
    let named = options.values(&["--project", "--with-editable"]);
    let project = match named.first() {
        Some(folder) => {
            Some(on_host(folder, cwd).canonicalize().map_err(|_| local::not_here(folder))?)
        }
        None if options.has(&["--no-project"]) => None,
        None => python_project(cwd),
    };
    let mut with = with_packages(options, cwd)?;
    let is_local = !named.is_empty()
        || options.has(&["--directory", "-m", "--module", "--script", "-s"])
        || is_interpreter(command)
        || options.rest.iter().any(|word| local::without_object(word).ends_with(".py"));
    let provider = with.iter().position(|package| package.starts_with(command.as_str()));
    let provider = provider.or((project.is_none() && !with.is_empty()).then_some(0));
    let mut launch = if let Some(provider) = provider.filter(|_| !is_local) {
        from_index(&with.remove(provider), Some(command), with, args)?
    } else {
        let python = options.has(&["-m", "--module", "--script", "-s"]).then_some("python");
        let prefix = python.into_iter().chain(options.has(&["-m", "--module"]).then_some("-m"));
        let words: Vec<_> = prefix.map(String::from).chain(options.rest.to_vec()).collect();
        let chosen = shell.variables.get("UV_PROJECT_ENVIRONMENT").zip(project.as_ref());
        let python = options.values(&["-p", "--python"]).pop().map(|it| on_host(it, cwd));
        let venv = (chosen.and_then(|(venv, project)| Venv::at(&on_host(venv, project))))
            .or_else(|| {
                active_venv(&shell).filter(|_| project.is_none() || options.has(&["--active"]))
            })
            .or_else(|| python.and_then(|it| Venv::of_program(&it).or_else(|| Venv::at(&it))));
        let is_isolated = options.has(&["--isolated"]);
        let is_script = options.has(&["--script", "-s"]);
        Environment { project, venv, is_isolated, with, is_script }.run(&words, &shell)?
    };
    let is_outside = |folder: &str| {
        launch.folder().and_then(|it| local::in_sandbox(&on_host(folder, cwd), it)).is_none()
    };
    if options.values(&["--with-editable"]).into_iter().any(is_outside) {
        options.refuse_extra_code(EXTRA_CODE_OPTIONS)?;
    } else if launch.install && options.has(&["--extra", "--all-extras", "--group", "--package"]) {
        return Err(Error::usage(
            "it names extras, groups or a package of a project with no .venv",
        )
        .remedy("run `uv sync` in that folder, with the same options"));
    } else if launch.fetches() {
        // An installation follows these to the other projects in its folder.
        let followed = if launch.install { "sources workspace" } else { "" };
        launch.omitted.extend(settings::of_uv(launch.folder().unwrap_or(cwd), Some(followed)));
    }
    Ok(with_options(launch, options, RUN_OPTIONS, cwd))
}

/// `poetry [--directory FOLDER] run COMMAND ARGS`.
pub(in crate::clients::launch) fn poetry(words: &[String], shell: &Shell) -> Result<Launch> {
    const FOLDER: [&str; 4] = ["-C", "--directory", "-P", "--project"];
    let parse = |words| Options::parse(words, |flag| FOLDER.contains(&flag));
    let global = parse(words).rest;
    let Some(rest) = global.strip_prefix(&["run".to_owned()]) else {
        return Err(Error::usage("of poetry's commands, only `poetry run` is understood"));
    };
    let words = [&words[..words.len() - global.len()], rest].concat();
    let (options, mut shell) = (parse(&words), shell.clone());
    options.values(&FOLDER[..2]).pop().into_iter().for_each(|it| shell.change_folder(it));
    let folder = on_host(options.values(&FOLDER[2..]).pop().unwrap_or("."), &shell.cwd);
    let project = python_project(&folder.canonicalize().unwrap_or_default());
    let project =
        project.ok_or_else(|| local::not_here(folder.join("pyproject.toml").display()))?;
    let mut launch = Environment { project: Some(project), ..Environment::default() }
        .run(options.rest, &shell)?;
    launch.omitted.extend(options.unknown(|it| FOLDER.contains(&it) || is_among(it, "-q --quiet")));
    Ok(launch)
}

/// The values of `--with`, and the lines of `--with-requirements`. A comma parts two packages, or two bounds on
/// the version of one.
fn with_packages(options: &Options, cwd: &Path) -> Result<Vec<String>> {
    let mut packages = Vec::new();
    for list in options.values(&["--with", "-w"]) {
        match list.contains(['<', '>', '!', '[']) {
            true => packages.push(list.to_owned()),
            false => packages.extend(list.split(',').map(String::from)),
        }
    }
    for file in options.values(&["--with-requirements"]) {
        packages.extend(metadata::requirements(&on_host(file, cwd))?);
    }
    Ok(packages)
}

/// uvx's `NAME@VERSION` as pip spells it.
fn requirement(spec: &str) -> String {
    spec.trim_end_matches("@latest").replace('@', "==")
}

fn from_index(
    spec: &str,
    bin: Option<&String>,
    with: Vec<String>,
    args: &[String],
) -> Result<Launch> {
    check_in_registry(&[&with[..], &[spec.to_owned()]].concat())?;
    let source = format!("pypi:{}", requirement(spec));
    Ok(Launch { source, args: args.to_vec(), bin: bin.cloned(), with, ..Launch::default() })
}
