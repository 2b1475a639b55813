//! The settings by which a launcher may run other code than detonate's translation does: its variables,
//! and the files that it reads in a project.
//!
//! Each launcher has a list of the settings that are harmless, and it holds for options, variables and
//! files alike. Any other setting is named as *omitted*, whether or not it matters.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use regex::Regex;

use super::Launch;
use super::node::manifest;
use super::options::is_among;
use crate::clients::paths::on_host;
use crate::textfile::TextFile;

/// What npm, pnpm and Yarn may be told without a change in which code runs.
const NPM: &str = "y yes q quiet s silent verbose loglevel color progress unicode fund audit* \
    update-notifier prefer-online prefer-offline ignore-scripts ignore-existing engine-strict save* \
    package-lock lockfile* shrinkwrap fetch-* maxsockets network-* init-* access provenance message \
    tag-version-prefix git-tag-version sign-git-* always-auth email *_authtoken *_auth *_password \
    *username *-peer-deps *-peer-dependencies *-peers *-peer-dependents *hoist *hoist-pattern \
    *-workspace-packages node-linker shell-emulator enable-pre-post-scripts package-manager-strict \
    resolution-mode strict-dep-builds verify-deps-before-run manage-package-manager-versions \
    cafile strict-ssl";
/// The same for uv, pipx and pip.
const PYTHON: &str = "q qq quiet v vv verbose color progress n cache config refresh* reinstall* u p \
    upgrade* isolated native-tls system-certs link-mode compile-bytecode managed-python python-preference \
    python-downloads preview* http-timeout concurrent-* required-version default-timeout timeout \
    disable-pip-version-check";
/// The keys in uv's files that say how a project is built and developed, or that are for another command.
const UV_PROJECT: &str =
    "pip cache-dir package managed dev-dependencies default-groups build-backend";
/// Variables that load code into any program that the client starts.
const LOADERS: &str = "LD_PRELOAD LD_AUDIT DYLD_INSERT_LIBRARIES BASH_ENV ENV ZDOTDIR BASH_FUNC_*";
/// Variables that say where programs, modules or settings are. One that leads outside the project names
/// the user's own installation.
const SEARCH_PATHS: &str = "PATH HOME USERPROFILE XDG_* NODE_PATH PYTHONPATH PYTHONHOME \
    PYTHONUSERBASE LD_LIBRARY_PATH NPM_CONFIG_CACHE NPM_CONFIG_PREFIX UV_CACHE_DIR UV_TOOL_DIR";
/// The key of npm's registry, or of one scope's.
static REGISTRY_KEY: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r"^(?:@[a-z0-9_.-]+:)?registry$").expect("the pattern is valid"));
/// The files in which npm's rivals take another registry, or code of the project's.
const OTHER_NODE_FILES: [&str; 4] =
    [".yarnrc", ".yarnrc.yml", "bunfig.toml", "pnpm-workspace.yaml"];
/// Such a setting, in YAML, TOML or Yarn's first format.
static OTHER_NODE_SETTING: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r#"(?i)(?:registr\w*|scopes|yarn-?path|plugins|preload|pnpmfile)["']?[\s:=\].]"#)
        .expect("the pattern is valid")
});

/// `--no-fund`, `npm_config_fund` without its prefix, and `fund` alike.
fn plain(setting: &str) -> String {
    let setting = setting.to_lowercase();
    let setting = setting.trim_start_matches('-');
    // An npm credential keeps its underscore: `//HOST/:_authToken`.
    let dashed =
        if setting.contains(":_") { setting.to_owned() } else { setting.replace('_', "-") };
    dashed.strip_prefix("no-").unwrap_or(&dashed).to_owned()
}

pub(super) fn is_harmless_to_npm(setting: &str) -> bool {
    is_among(&plain(setting), NPM) || is_among(&setting.to_lowercase(), NPM)
}

pub(super) fn is_harmless_to_python(setting: &str) -> bool {
    is_among(&plain(setting), PYTHON)
}

/// Whether the variable `name` changes what is run for `source`, a SERVER argument, in the folder `cwd`.
pub(super) fn changes_code(source: &str, name: &str, value: Option<&str>, cwd: &Path) -> bool {
    let name = name.to_uppercase();
    let setting = |prefixes: &str| prefixes.split(' ').find_map(|prefix| name.strip_prefix(prefix));
    if is_among(&name, SEARCH_PATHS) {
        let is_projects = |path: &str| {
            let (real, project) = (on_host(path, cwd), project_folders(cwd).next());
            let is_relative = !path.starts_with(['/', '~']);
            real.exists() && project.is_some_and(|project| is_relative || real.starts_with(project))
        };
        // A value in a dotenv file is never read.
        return value.is_none_or(|list| list.split(':').any(is_projects));
    }
    // `ENV=production` names no file.
    is_among(&name, LOADERS) && (name != "ENV" || value.is_some_and(|it| it.contains('/')))
        || match source.split(':').next() {
            Some("npm") => setting("NPM_CONFIG_ PNPM_CONFIG_ BUN_CONFIG_ YARN_ COREPACK_")
                .is_some_and(|it| !is_harmless_to_npm(it)),
            Some("pypi") => setting("UV_ PIP_ PIPX_").is_some_and(|it| !is_harmless_to_python(it)),
            Some("image") => is_among(
                &name,
                "DOCKER_HOST DOCKER_CONTEXT DOCKER_CONFIG CONTAINER_HOST CONTAINERS_*",
            ),
            _ => false,
        }
}

/// `cwd` and the folders above it, up to the home folder. What lies there is the user's own.
fn project_folders(cwd: &Path) -> impl Iterator<Item = &Path> {
    let home = std::env::home_dir().unwrap_or("/".into());
    cwd.ancestors().take_while(move |folder| !home.starts_with(folder))
}

/// Whether `file` belongs to the project in `cwd`.
pub(super) fn is_in_project(file: &Path, cwd: &Path) -> bool {
    project_folders(cwd).next().is_some_and(|project| file.starts_with(project))
}

/// The text of a file of settings, if there is one. One that cannot be read is `Some(None)`.
pub(super) fn read(path: &Path) -> Option<Option<String>> {
    path.exists().then(|| Some(path.is_file().then(|| TextFile::read(path).ok())??.text))
}

/// A phrase for the file at `path`, if `find` gives a setting in it that is not harmless.
fn omitted_in(path: PathBuf, find: impl FnOnce(&str) -> Option<String>) -> Option<String> {
    let Some(text) = read(&path)? else {
        return Some(format!("{}, which cannot be read", path.display()));
    };
    // A broken line may hold a secret.
    let is_name = |key: &String| {
        key.len() <= 40 && key.chars().all(|c| c.is_ascii_lowercase() || "@:-_.".contains(c))
    };
    let key =
        Some(find(&text)?).filter(is_name).map_or("a setting".to_owned(), |key| format!("`{key}`"));
    Some(format!("{key} in {}", path.display()))
}

/// Adds what a Node launcher would take from the project in `cwd`.
pub(super) fn add_node_project(launch: &mut Launch, cwd: &Path, is_npm: bool) {
    for folder in project_folders(cwd) {
        launch.omitted.extend(omitted_in(folder.join(".npmrc"), |text| {
            let lines = text.split(['\n', '\r']).map(str::trim);
            for line in lines.filter(|line| !line.is_empty() && !line.starts_with([';', '#'])) {
                let (key, value) = line.split_once('=').unwrap_or((line, ""));
                let key = key.trim().trim_end_matches("[]");
                if REGISTRY_KEY.is_match(key) {
                    launch.expected.registries.push((key.to_owned(), value.trim().to_owned()));
                } else if !is_harmless_to_npm(key) {
                    return Some(key.to_owned());
                }
            }
            None
        }));
        let in_other = |text: &str| OTHER_NODE_SETTING.is_match(text).then(|| "?".to_owned());
        let others = OTHER_NODE_FILES.iter().filter(|_| !is_npm);
        launch.omitted.extend(others.filter_map(|name| omitted_in(folder.join(name), in_other)));
    }
}

/// The files of the project in `cwd` in which Deno may be given another package for a name.
pub(super) fn of_deno(cwd: &Path) -> Vec<String> {
    let names = ["deno.json", "deno.jsonc", "deno.lock"];
    let files = project_folders(cwd).flat_map(|folder| names.map(|name| folder.join(name)));
    files.filter(|file| file.exists()).map(|file| file.display().to_string()).collect()
}

/// What would change how a script of the package in `folder` is run, such as `script-shell`.
pub(super) fn of_node_scripts(
    folder: &Path,
    is_npm: bool,
    variables: &BTreeMap<String, String>,
) -> Vec<String> {
    let mut launch = Launch { source: "npm:".to_owned(), ..Launch::default() };
    add_node_project(&mut launch, folder, is_npm);
    let own = variables.iter().filter(|(name, _)| !is_among(name, SEARCH_PATHS));
    own.for_each(|(name, value)| launch.take_variable(name, Some(value), folder));
    launch.omitted
}

/// The file of the project in `cwd` that npx would run in place of the registry's `package`.
pub(super) fn installed_instead(package: &str, command: &str, cwd: &Path) -> Option<String> {
    let (name, version) = match package.rsplit_once('@') {
        Some((name, version)) if !name.is_empty() => (name, Some(version)),
        _ => (package, None),
    };
    let is_exact = |version: &&str| {
        version.starts_with(|c: char| c.is_ascii_digit()) && version.matches('.').count() >= 2
    };
    let found = cwd.ancestors().find_map(|folder| {
        let (modules, own) = (folder.join("node_modules"), manifest(folder).unwrap_or_default());
        let installed = manifest(&modules.join(name));
        let fits = installed.is_some_and(|it| {
            version.filter(is_exact).is_none_or(|wanted| it["version"] == wanted)
        });
        // npx puts that folder first in PATH, so the project can supply `node` too.
        let programs = [command, "node"].map(|program| modules.join(".bin").join(program));
        let is_own =
            own["bin"].get(command).is_some() || own["name"] == name && !own["bin"].is_null();
        let found =
            fits.then(|| modules.join(name)).or(is_own.then(|| folder.join("package.json")));
        found.or_else(|| programs.into_iter().find(|program| program.exists()))
    })?;
    Some(format!("{}, which takes the place of the registry's package", found.display()))
}

/// What uv would take from the project in `cwd`, and from the user's own settings, which pip does not read.
/// `followed` are the keys of `pyproject.toml` that detonate obeys too. It is `None` for `uvx`, which reads none.
pub(super) fn of_uv(cwd: &Path, followed: Option<&str>) -> Vec<String> {
    let known = format!("{UV_PROJECT} {}", followed.unwrap_or_default());
    let find = |text: &str, keys: &[&str]| {
        let Ok(document) = text.parse::<toml::Table>() else { return Some("?".to_owned()) };
        let table = keys.iter().try_fold(&document, |table, key| table.get(*key)?.as_table())?;
        table.keys().find(|key| !is_harmless_to_python(key) && !is_among(key, &known)).cloned()
    };
    let config = std::env::var_os("XDG_CONFIG_HOME").map(PathBuf::from);
    let config = config.or_else(|| Some(std::env::home_dir()?.join(".config")));
    let own = config.into_iter().chain(["/etc".into()]).map(|folder| folder.join("uv"));
    let files =
        project_folders(cwd).map(Path::to_owned).chain(own).map(|folder| folder.join("uv.toml"));
    let projects =
        project_folders(cwd).filter(|_| followed.is_some()).map(|it| it.join("pyproject.toml"));
    // The default index is the one setting of uv's that is passed on to pip.
    let variables = "UV_INDEX UV_EXTRA_INDEX_URL UV_FIND_LINKS UV_CONFIG_FILE UV_CONSTRAINT UV_OVERRIDE \
                     UV_EXCLUDE_NEWER UV_PRERELEASE UV_RESOLUTION UV_PYTHON";
    let variables = variables.split_whitespace().filter(|name| std::env::var_os(name).is_some());
    (files.filter_map(|file| omitted_in(file, |text| find(text, &[]))))
        .chain(projects.filter_map(|file| omitted_in(file, |text| find(text, &["tool", "uv"]))))
        .chain(variables.map(|name| format!("your variable {name}")))
        .collect()
}
