//! Finds the configs of the MCP clients that a user has: the user's own, and those of the current project.

use std::collections::HashSet;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use globset::Glob;

/// Where a client's files are looked for.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Base {
    Home,
    /// `~/.config`, `$XDG_CONFIG_HOME`, and that folder of each Flatpak.
    Config,
    /// The path in this variable.
    Variable(&'static str),
    /// The home folder, for files that came with a third party's plugin.
    Plugins,
    /// The current folder, and those above it in its repository.
    Project,
}

/// Each client's files. A part of a path may be a glob.
const PLACES: &[(&str, Base, &str)] = &[
    ("Amp", Base::Config, "amp/settings.{json,jsonc}"),
    ("Amp", Base::Variable("AMP_SETTINGS_FILE"), ""),
    ("Claude Code", Base::Home, ".claude.json"),
    ("Claude Code", Base::Variable("CLAUDE_CONFIG_DIR"), ".claude.json"),
    ("Claude Code", Base::Plugins, ".claude/plugins/cache/*/*/*/.mcp.json"),
    ("Claude Desktop", Base::Config, "Claude/claude_desktop_config.json"),
    ("Cline", Base::Home, ".cline/data/settings/cline_mcp_settings.json"),
    ("Cline", Base::Variable("CLINE_MCP_SETTINGS_PATH"), ""),
    (
        "Cline",
        Base::Config,
        "*/User/globalStorage/saoudrizwan.claude-dev/settings/cline_mcp_settings.json",
    ),
    (
        "Cline",
        Base::Home,
        ".*-server/data/User/globalStorage/saoudrizwan.claude-dev/settings/cline_mcp_settings.json",
    ),
    ("Codex", Base::Home, ".codex/config.toml"),
    ("Codex", Base::Variable("CODEX_HOME"), "config.toml"),
    ("Cursor", Base::Home, ".cursor/mcp.json"),
    ("Gemini CLI", Base::Home, ".gemini/settings.json"),
    ("Gemini CLI", Base::Plugins, ".gemini/extensions/*/gemini-extension.json"),
    ("Goose", Base::Config, "goose/config.yaml"),
    ("opencode", Base::Config, "opencode/{config.json,opencode.json,opencode.jsonc}"),
    ("opencode", Base::Home, ".opencode/opencode.{json,jsonc}"),
    ("opencode", Base::Variable("OPENCODE_CONFIG"), ""),
    (
        "VS Code",
        Base::Config,
        "{Code,Code - Insiders,Code - OSS,VSCodium}/User/{mcp,settings}.json",
    ),
    (
        "VS Code",
        Base::Config,
        "{Code,Code - Insiders,Code - OSS,VSCodium}/User/profiles/*/{mcp,settings}.json",
    ),
    (
        "VS Code",
        Base::Home,
        "{.vscode-server,.vscode-server-insiders}/data/{User,Machine}/{mcp,settings}.json",
    ),
    ("Windsurf", Base::Home, ".codeium/{windsurf,windsurf-next}/mcp_config.json"),
    ("Windsurf", Base::Home, ".codeium/mcp_config.json"),
    ("Zed", Base::Config, "zed/settings.json"),
    ("Amp", Base::Project, ".amp/settings.{json,jsonc}"),
    ("Claude Code", Base::Project, ".mcp.json"),
    ("Codex", Base::Project, ".codex/config.toml"),
    ("Cursor", Base::Project, ".cursor/mcp.json"),
    ("Gemini CLI", Base::Project, ".gemini/settings.json"),
    ("opencode", Base::Project, "opencode.{json,jsonc}"),
    ("opencode", Base::Project, ".opencode/opencode.{json,jsonc}"),
    ("VS Code", Base::Project, ".vscode/{mcp,settings}.json"),
    ("VS Code", Base::Project, "{*.code-workspace,.devcontainer.json}"),
    ("VS Code", Base::Project, ".devcontainer/devcontainer.json"),
    ("Zed", Base::Project, ".zed/settings.json"),
];

/// A config that was found, or a folder of a client's that cannot be searched.
#[derive(Debug)]
pub(crate) struct Found {
    pub client: &'static str,
    pub path: PathBuf,
    /// Whether it is one that only the user writes. A project's or a plugin's may be a stranger's.
    pub is_users_own: bool,
}

/// The user's configs, and then those of the project in `cwd`. Each file comes once.
pub(crate) fn find(cwd: &Path) -> Vec<Found> {
    let home = Vec::from_iter(std::env::home_dir());
    let variable = |name| std::env::var_os(name).map(PathBuf::from).filter(|it| it.is_absolute());
    let flatpaks = home.iter().flat_map(|home| matches(home, ".var/app/*/config"));
    let config = home.iter().map(|home| home.join(".config")).chain(variable("XDG_CONFIG_HOME"));
    let config: Vec<_> = config.chain(flatpaks).collect();
    let depth = cwd.ancestors().position(|folder| folder.join(".git").exists()).unwrap_or(0);
    let project: Vec<_> = cwd.ancestors().take(depth + 1).map(Path::to_owned).collect();

    let (mut found, mut seen) = (Vec::new(), HashSet::new());
    for &(client, base, pattern) in PLACES {
        let folders = match base {
            Base::Home | Base::Plugins => home.clone(),
            Base::Config => config.clone(),
            Base::Variable(name) => Vec::from_iter(variable(name)),
            Base::Project => project.clone(),
        };
        let is_users_own = ![Base::Plugins, Base::Project].contains(&base);
        let paths = folders.iter().flat_map(|folder| matches(folder, pattern));
        let new = paths.filter(|path| seen.insert(path.canonicalize().unwrap_or(path.clone())));
        found.extend(new.map(|path| Found { client, path, is_users_own }));
    }
    found
}

/// Whether the config at `path` is one that only the user writes.
pub(crate) fn is_users_own(path: &Path) -> bool {
    let real = path.canonicalize().ok();
    let mut own = find(Path::new("/")).into_iter().filter(|found| found.is_users_own);
    own.any(|found| real.is_some() && found.path.canonicalize().ok() == real)
}

/// The paths below `folder` that fit `pattern`. One that cannot be looked up is kept, so that it is reported.
fn matches(folder: &Path, pattern: &str) -> Vec<PathBuf> {
    let is_missing = |kind| [ErrorKind::NotFound, ErrorKind::NotADirectory].contains(&kind);
    let (part, rest) = pattern.split_once('/').unwrap_or((pattern, ""));
    if part.is_empty() {
        let is_there = !folder.symlink_metadata().is_err_and(|error| is_missing(error.kind()));
        return Vec::from_iter(is_there.then(|| folder.to_owned()));
    } else if !part.contains(['*', '{']) {
        return matches(&folder.join(part), rest);
    }
    let entries = match folder.read_dir() {
        Ok(entries) => entries.flatten(),
        Err(error) => {
            return Vec::from_iter((!is_missing(error.kind())).then(|| folder.to_owned()));
        }
    };
    let glob = Glob::new(part).expect("the pattern is valid").compile_matcher();
    let mut paths: Vec<_> =
        entries.filter(|it| glob.is_match(it.file_name())).map(|it| it.path()).collect();
    paths.sort();
    // A folder that only `*` chose may be any program's, so one that is closed to us is passed over.
    paths.retain(|path| part != "*" || path.read_dir().is_ok());
    paths.iter().flat_map(|path| matches(path, rest)).collect()
}
