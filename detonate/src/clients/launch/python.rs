//! Translates `uvx`, `pipx run` and `uv run` into a `pypi:` server, or into a `dir:` server if they
//! run a local project.

use std::path::Path;

use super::options::{Options, is_among, not_from_a_registry};
use super::{Launch, local, settings};
use crate::clients::config::names_in_env_file;
use crate::clients::paths::on_host;
use crate::error::{Error, Result};

const REGISTRY_OPTIONS: &[&str] =
    &["-i", "--index", "--index-url", "--default-index", "--extra-index-url", "-f", "--find-links"];
const EXTRA_CODE_OPTIONS: &[&str] =
    &["--with-editable", "--with-requirements", "--overrides", "--pip-args"];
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

fn options(words: &[String]) -> Result<Options<'_>> {
    let options = Options::parse(words, |flag| {
        OPTIONS_WITH_VALUE.contains(&flag) || REGISTRY_OPTIONS.contains(&flag)
    });
    options.refuse_registry(REGISTRY_OPTIONS, "PIP_INDEX_URL")?;
    Ok(options)
}

/// `launch` with what `options` say besides its package. `translated` are those that it has already.
fn with_options(mut launch: Launch, options: &Options, translated: &str, cwd: &Path) -> Launch {
    let is_package = launch.source.starts_with("pypi:");
    let is_known = |flag: &str| match flag {
        "--env-file" => true,
        // A project's own environment is used as it is.
        "-p" | "--python" => true,
        "--with" | "-w" => is_package,
        "--cache-dir" => !options.values(&[flag]).into_iter().any(|folder| {
            settings::changes_code(&launch.source, "UV_CACHE_DIR", Some(folder), cwd)
        }),
        _ => is_among(flag, translated) || settings::is_harmless_to_python(flag),
    };
    launch.omitted.extend(options.unknown(is_known));
    let python = options.values(&["-p", "--python"]).pop().filter(|_| is_package);
    launch.expected.python = python.map(String::from).or(launch.expected.python);
    let files = options.values(&["--env-file"]).into_iter();
    for name in files.flat_map(|file| names_in_env_file(&on_host(file, cwd))) {
        launch.take_variable(&name, None, cwd);
        launch.env.push(name);
    }
    launch
}

/// [`tool`], which also obeys uv's own settings.
pub(super) fn uvx(words: &[String], cwd: &Path) -> Result<Launch> {
    let mut launch = tool(words, cwd)?;
    if launch.source.starts_with("pypi:") {
        launch.omitted.extend(settings::of_uv(cwd, false));
    }
    Ok(launch)
}

/// `uvx [--from PACKAGE] COMMAND ARGS`, or the same with `pipx run`.
pub(super) fn tool(words: &[String], cwd: &Path) -> Result<Launch> {
    let options = options(words)?;
    let [command, args @ ..] = options.rest else {
        return Err(Error::usage("the command names no Python package"));
    };
    let from = options.values(&["--from", "--spec"]).pop();
    let launch = if let Some(folder) = from.filter(|from| from.starts_with(['.', '/', '~'])) {
        local::python_project(&on_host(folder, cwd), options.rest)?
    } else {
        options.refuse_extra_code(EXTRA_CODE_OPTIONS)?;
        from_index(from.unwrap_or(command), from.map(|_| command), with_packages(&options), args)?
    };
    Ok(with_options(launch, &options, "--from --spec", cwd))
}

/// `uv [--directory FOLDER] run [OPTIONS] COMMAND ARGS`.
pub(super) fn uv_run(words: &[String], cwd: &Path) -> Result<Launch> {
    let global = options(words)?;
    let Some(words) = global.rest.strip_prefix(&["run".to_owned()]) else {
        return Err(Error::usage(
            "of uv's commands, only `uv run` and `uv tool run` are understood",
        ));
    };
    let run = options(words)?;
    let [command, args @ ..] = run.rest else {
        return Err(Error::usage("`uv run` names no command"));
    };
    let folder = [&run, &global]
        .iter()
        .find_map(|options| options.values(&["--directory", "--project"]).pop());
    let mut with = with_packages(&run);
    let has_script = run.rest.iter().any(|word| word.ends_with(".py"));
    let launch = match with.iter().position(|package| package.starts_with(command.as_str())) {
        Some(provider) if folder.is_none() && !has_script => {
            run.refuse_extra_code(EXTRA_CODE_OPTIONS)?;
            let launch = from_index(with.remove(provider), Some(command), with, args)?;
            Launch { omitted: settings::of_uv(cwd, true), ..launch }
        }
        _ => {
            let module = run.values(&["-m", "--module"]).into_iter().flat_map(|_| ["python", "-m"]);
            // `--project` chooses the environment, but a script is still found from the working folder.
            let directory = [&run, &global].iter().find_map(|it| it.values(&["--directory"]).pop());
            let directory = on_host(directory.unwrap_or("."), cwd);
            let place = |word: &String| match word.ends_with(".py")
                && on_host(word, &directory).is_file()
            {
                true => on_host(word, &directory).display().to_string(),
                false => word.clone(),
            };
            let words: Vec<String> =
                module.map(String::from).chain(run.rest.iter().map(place)).collect();
            local::python_project(&on_host(folder.unwrap_or("."), cwd), &words)?
        }
    };
    let translated = "--directory --project -m --module --frozen --locked --no-sync --no-project --script \
                      --no-dev --active --offline --extra --all-extras --group --package";
    Ok([global, run].iter().fold(launch, |launch, it| with_options(launch, it, translated, cwd)))
}

/// The values of `--with`. A comma parts two packages, or two bounds on the version of one.
fn with_packages<'a>(options: &Options<'a>) -> Vec<&'a str> {
    let split = |list: &'a str| match list.contains(['<', '>', '!', '[']) {
        true => vec![list],
        false => list.split(',').collect(),
    };
    options.values(&["--with", "-w"]).into_iter().flat_map(split).collect()
}

fn from_index(
    spec: &str,
    bin: Option<&String>,
    with: Vec<&str>,
    args: &[String],
) -> Result<Launch> {
    if with.iter().chain([&spec]).any(|spec| spec.contains(['/', '\\', ':'])) {
        return Err(not_from_a_registry());
    }
    Ok(Launch {
        source: format!("pypi:{}", spec.trim_end_matches("@latest").replace('@', "==")),
        args: args.to_vec(),
        bin: bin.cloned(),
        with: with.into_iter().map(String::from).collect(),
        ..Launch::default()
    })
}
