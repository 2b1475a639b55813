//! Translates `npx`, `npm exec`, `pnpm dlx` and the like into an `npm:` server. A package from
//! anywhere but the user's own registry is refused.

use std::path::Path;

use super::options::{Options, not_from_a_registry};
use super::{Launch, local};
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

pub(super) fn parse(words: &[String], cwd: &Path) -> Result<Launch> {
    let options = Options::parse(words, |flag| OPTIONS_WITH_VALUE.contains(&flag));
    options.refuse_registry(&["--registry", "--userconfig"], "your .npmrc")?;
    let called = options.values(&["-c", "--call"]).pop().map(super::split).transpose()?;
    let [command, args @ ..] = called.as_deref().unwrap_or(options.rest) else {
        return Err(Error::usage("the command names no npm package"));
    };
    let args = args.strip_prefix(&["--".to_owned()]).unwrap_or(args);
    // In `npx tsx server.ts` the package is only the interpreter.
    if args.first().is_some_and(|script| local::is_script(script, cwd)) {
        return local::with_project_tool(command, args, cwd);
    }
    let mut packages = options.values(&["-p", "--package"]);
    let bin = (!packages.is_empty()).then(|| command.clone());
    let provider = packages.iter().position(|package| package.contains(command.as_str()));
    let package = if bin.is_some() { packages.remove(provider.unwrap_or(0)) } else { command };
    if !packages.iter().chain([&package]).all(|package| is_in_registry(package)) {
        return Err(not_from_a_registry());
    }
    let node_options = options.values(&["--node-options"]).pop();
    Ok(Launch {
        source: format!("npm:{}", package.strip_suffix("@latest").unwrap_or(package)),
        args: args.to_vec(),
        bin,
        with: packages.into_iter().map(String::from).collect(),
        env: node_options.map(|value| format!("NODE_OPTIONS={value}")).into_iter().collect(),
        ..Launch::default()
    })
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
