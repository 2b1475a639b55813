//! Translates `npx`, `npm exec`, `pnpm dlx` and the like into an `npm:` server. A package from
//! anywhere but the user's own registry is refused.

use std::path::Path;

use super::options::{Options, is_among, not_from_a_registry};
use super::shell::{commands, not_one_program};
use super::{Launch, local, settings};
use crate::error::{Error, Result};

const OPTIONS_WITH_VALUE: &[&str] = &[
    "-p",
    "--package",
    "-c",
    "--call",
    "--registry",
    "--cache",
    "--prefix",
    "--loglevel",
    "--userconfig",
    "--node-options",
    "--shell",
    "-w",
    "--workspace",
];

/// The packages that run a script, which may follow their own options.
const SCRIPT_RUNNERS: &str = "tsx ts-node vite-node nodemon";
/// Those that the translation carries over.
const TRANSLATED: [&str; 6] = ["-p", "--package", "-c", "--call", "--node-options", "--registry"];

pub(super) fn parse(launcher: &str, words: &[String], cwd: &Path) -> Result<Launch> {
    let options = Options::parse(words, |flag| OPTIONS_WITH_VALUE.contains(&flag));
    options.refuse_registry(&["--userconfig"], "your .npmrc")?;
    let called = options.values(&["-c", "--call"]).pop().map(one_command).transpose()?;
    let [command, args @ ..] = called.as_deref().unwrap_or(options.rest) else {
        return Err(Error::usage("the command names no npm package"));
    };
    let is_projects =
        |folder| settings::changes_code("npm:", "NPM_CONFIG_CACHE", Some(folder), cwd);
    let is_known = |flag: &str| match flag {
        "--cache" => !options.values(&[flag]).into_iter().any(is_projects),
        _ => TRANSLATED.contains(&flag) || settings::is_harmless_to_npm(flag),
    };
    let mut omitted = options.unknown(is_known);
    // Unlike npx, `npm exec` takes options after the package for its own, up to a `--`.
    let before = &words[..words.len() - options.rest.len()];
    if launcher == "npm" && before.last().is_none_or(|word| word != "--") && called.is_none() {
        let later = args.iter().take_while(|word| *word != "--").any(|word| word.starts_with('-'));
        omitted.extend(later.then(|| "the options after the package, which are npm's".to_owned()));
    }
    let args = args.strip_prefix(&["--".to_owned()]).unwrap_or(args);
    // In `npx tsx server.ts` the package is only the interpreter.
    let is_runner = is_among(command.split('@').next().unwrap_or(command), SCRIPT_RUNNERS);
    let mut scripts = args.iter().take(if is_runner { args.len() } else { 1 });
    if let Some(script) = scripts.find(|script| local::is_script(script, cwd)) {
        omitted.extend(options.unknown(|flag| !TRANSLATED.contains(&flag)));
        return Ok(Launch { omitted, ..local::with_project_tool(command, script, args, cwd)? });
    }
    let mut packages = options.values(&["-p", "--package"]);
    let bin = (!packages.is_empty()).then(|| command.clone());
    let provider = packages.iter().position(|package| package.contains(command.as_str()));
    let package = if bin.is_some() { packages.remove(provider.unwrap_or(0)) } else { command };
    if !packages.iter().chain([&package]).all(|package| is_in_registry(package)) {
        return Err(not_from_a_registry());
    }
    if matches!(launcher, "npm" | "npx" | "bun" | "bunx") {
        let mut all = packages.iter().chain([&package]);
        omitted.extend(all.find_map(|package| settings::installed_instead(package, command, cwd)));
    }
    let node_options = options.values(&["--node-options"]).pop();
    let mut launch = Launch {
        source: format!("npm:{}", package.strip_suffix("@latest").unwrap_or(package)),
        args: args.to_vec(),
        bin,
        omitted,
        with: packages.into_iter().map(String::from).collect(),
        env: node_options.map(|value| format!("NODE_OPTIONS={value}")).into_iter().collect(),
        ..Launch::default()
    };
    launch.expected.registry = options.values(&["--registry"]).pop().map(String::from);
    settings::add_node_project(&mut launch, cwd, matches!(launcher, "npm" | "npx"));
    Ok(launch)
}

/// `deno run npm:PACKAGE`. Its permissions only narrow what the package may do.
pub(super) fn deno(words: &[String], cwd: &Path) -> Result<Option<Launch>> {
    let options =
        Options::parse(words.strip_prefix(&["run".to_owned()]).unwrap_or(words), |_| false);
    let [command, args @ ..] = options.rest else { return Ok(None) };
    let Some(package) = command.strip_prefix("npm:") else { return Ok(None) };
    let mut launch = parse("npx", &[&["--".to_owned(), package.to_owned()], args].concat(), cwd)?;
    launch.omitted.extend(options.unknown(|it| is_among(it, "-A -q --quiet --allow-* --deny-*")));
    launch.omitted.extend(settings::of_deno(cwd));
    Ok(Some(launch))
}

fn one_command(script: &str) -> Result<Vec<String>> {
    <[_; 1]>::try_from(commands(script)?).map(|[(words, _)]| words).map_err(|_| not_one_program())
}

/// The `package.json` in `folder`.
pub(super) fn manifest(folder: &Path) -> Option<serde_json::Value> {
    settings::read(&folder.join("package.json"))??.parse().ok()
}

/// Whether `spec` is `NAME` or `@SCOPE/NAME`, perhaps with a version. `OWNER/NAME` is a repository.
///
/// This is looser than a scan's own check, since `wrap` leaves a `${VERSION}` for the client to expand.
fn is_in_registry(spec: &str) -> bool {
    spec.matches('/').count() == usize::from(spec.starts_with('@'))
        && !spec.contains([':', '\\'])
        && !spec.starts_with(['.', '~'])
        && !spec.ends_with(".tgz")
}
