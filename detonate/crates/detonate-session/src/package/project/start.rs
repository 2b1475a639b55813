//! Works out from a project's files which of its folders holds the server, and what starts it.

use std::path::{Path, PathBuf};

use super::{folders, guest, resolve};
use crate::package::assemble::Start;
use crate::package::fetched::{Fetched, argv};
use crate::package::npm::{self, Manifest};
use crate::package::{Request, executable, pypi, tree};
use detonate_broker::sandbox::interpreters::Language;
use detonate_evidence::error::{Error, Result};
use detonate_evidence::paths::{SERVER_DIR, extension, file_name};

/// What a server's file is called if nothing names it, the likeliest first.
const NODE_FILES: [&str; 4] = ["server.js", "server.mjs", "index.js", "index.mjs"];
const PYTHON_FILES: [&str; 5] = ["__main__.py", "server.py", "mcp_server.py", "main.py", "app.py"];
const PYTHON_MANIFESTS: [&str; 3] = ["pyproject.toml", "setup.py", "requirements.txt"];
/// Folders whose servers are not the project's own.
const SIDE_FOLDERS: [&str; 8] =
    ["test", "tests", "example", "examples", "docs", "fixtures", "templates", "scripts"];
/// How many folders an error names.
const NAMED: usize = 12;
const NAME_A_START: &str =
    "name its file with --bin FILE, or its whole command after --, such as `-- node dist/index.js`";

/// A server in a project. Paths are counted from the project's top.
#[derive(Debug)]
pub(in crate::package) struct Entry {
    pub folder: PathBuf,
    pub language: Language,
    /// The file that is run, if that is known.
    pub script: Option<PathBuf>,
    start: Option<Start>,
    /// Whether an executable that the installation makes comes before `start`.
    is_guess: bool,
}

/// The language whose program `word` is, if it is one that a command begins with.
pub(in crate::package) fn is_interpreter(word: &str) -> Option<Language> {
    match file_name(word).trim_end_matches(|c: char| c.is_ascii_digit() || c == '.') {
        "node" | "npm" | "npx" | "tsx" | "ts-node" => Some(Language::Node),
        "python" => Some(Language::Python),
        _ => None,
    }
}

impl Entry {
    /// The server in the project at `root`. The user may have named its `folder` or its command.
    pub fn find(
        root: &Path,
        folder: Option<&Path>,
        given: Option<Start>,
        request: &Request,
    ) -> Result<Self> {
        let top = folder.unwrap_or(Path::new(""));
        if !tree::is_folder(root, top) {
            return Err(Error::new(format!("{} has no folder {}", request.source, top.display()))
                .remedy("check the path, which is counted from the top of the repository"));
        } else if let Some(start) = given {
            return Ok(Self::of_command(root, top, start));
        } else if let Some(entry) = Self::of_folder(root, top, request)? {
            return Ok(entry);
        }
        let is_aside = |folder: &Path| {
            folder
                .strip_prefix(top)
                .unwrap_or(top)
                .iter()
                .any(|part| SIDE_FOLDERS.iter().any(|it| part == *it))
        };
        let manifests = |folder: &Path| {
            let names = PYTHON_MANIFESTS.iter().chain(&["package.json"]);
            names.filter_map(|name| tree::read(root, folder.join(name))).reduce(|a, b| a + &b)
        };
        let mut found = Vec::new();
        for folder in folders(root, top, None).skip(1).filter(|it| !is_aside(it)) {
            let Some(text) = manifests(&folder) else { continue };
            match Self::of_folder(root, &folder, request) {
                Ok(None) => {}
                Err(_) if request.bin.is_some() => {}
                entry => found.push((folder, mentions_mcp(&text), entry)),
            }
        }
        if found.iter().any(|(_, is_mcp, _)| *is_mcp) {
            found.retain(|(_, is_mcp, _)| *is_mcp);
        }
        if found.len() > 1 {
            let names: Vec<_> =
                found.iter().take(NAMED).map(|it| it.0.display().to_string()).collect();
            return Err(Error::new(format!(
                "{} holds several servers: {}",
                request.source,
                names.join(", ")
            ))
            .remedy(format!(
                "name one's folder, as in git:URL#REF:{0} or dir:PATH/{0}",
                names[0]
            )));
        }
        let entry = found.pop().map(|(.., entry)| entry).transpose()?.flatten();
        entry.ok_or_else(|| {
            Error::new(format!("cannot tell how to start {}", request.source))
                .detail("no package.json or pyproject.toml in it names an executable, and it has no file such as server.py")
                .remedy(format!("{NAME_A_START}; build a server in another language yourself, and use dir:"))
        })
    }

    fn of_command(root: &Path, folder: &Path, start: Start) -> Self {
        let has = |name: &&str| tree::is_file(root, folder.join(name));
        let is_python = PYTHON_MANIFESTS.iter().any(has) && !has(&"package.json")
            || pypi::Project::has_scripts(root, folder)
            || start
                .args
                .iter()
                .any(|word| word.split(':').next().is_some_and(|it| it.ends_with(".py")));
        let named = start.command.first().and_then(|word| is_interpreter(word));
        let words = start.command.iter().chain(start.args.first());
        let script = words.filter(|word| word.ends_with(".py")).find_map(|word| {
            match word.strip_prefix(SERVER_DIR) {
                Some(rest) => resolve(Path::new(""), rest.trim_start_matches('/')),
                None => resolve(folder, word),
            }
        });
        let language = named.unwrap_or(if is_python || script.is_some() {
            Language::Python
        } else {
            Language::Node
        });
        Self { folder: folder.to_owned(), language, script, start: Some(start), is_guess: false }
    }

    /// The server in `folder` itself, if it has one.
    fn of_folder(root: &Path, folder: &Path, request: &Request) -> Result<Option<Self>> {
        let entry = |language, script, command: Option<Vec<String>>, is_guess| {
            let start = command.map(|command| Start { command, args: request.args.clone() });
            Ok(Some(Self { folder: folder.to_owned(), language, script, start, is_guess }))
        };
        let python = |file: PathBuf, is_guess| {
            entry(
                Language::Python,
                Some(file.clone()),
                Some(python_command(root, folder, &file)),
                is_guess,
            )
        };
        let manifest = Manifest::of_project(root, folder)?;
        // A file of a Node project may be there only after its build.
        if let Some(bin) = request.bin.as_deref()
            && let Some(file) = resolve(folder, bin)
        {
            match extension(bin) {
                "py" if tree::is_file(root, &file) => return python(file, false),
                "js" | "mjs" | "cjs" | "ts" if manifest.is_some() || tree::is_file(root, &file) => {
                    return entry(
                        Language::Node,
                        None,
                        Some(node_command(root, &file, manifest.as_ref())),
                        false,
                    );
                }
                _ => {}
            }
        }
        if pypi::Project::has_scripts(root, folder)
            && manifest.as_ref().is_none_or(|it| it.bin.is_empty())
        {
            return entry(Language::Python, None, None, true);
        }
        if let Some(command) =
            manifest.as_ref().map(|it| declared(root, folder, it, request)).transpose()?.flatten()
        {
            return entry(Language::Node, None, Some(command), false);
        }
        if let Some(file) = python_file(root, folder) {
            return python(file, true);
        } else if ["setup.py", "setup.cfg"]
            .iter()
            .any(|name| tree::is_file(root, folder.join(name)))
        {
            return entry(Language::Python, None, None, true);
        }
        let mut files = NODE_FILES.iter().map(|name| folder.join(name));
        let file = files.find(|file| tree::is_file(root, file)).filter(|_| request.bin.is_none());
        file.map_or(Ok(None), |file| {
            entry(Language::Node, None, Some(node_command(root, &file, manifest.as_ref())), false)
        })
    }

    /// What starts it, now that it is `fetched`. `package` is its name.
    pub fn start(&self, package: &str, fetched: &Fetched, request: &Request) -> Result<Start> {
        let has_executables = !fetched.executables.is_empty();
        match &self.start {
            Some(start) if !(self.is_guess && (has_executables || request.bin.is_some())) => {
                Ok(start.clone())
            }
            None if !has_executables => {
                Err(Error::new(format!("{} has no executable", request.source))
                    .remedy(NAME_A_START))
            }
            _ => {
                let command = executable::choose(package, &fetched.executables, None, request)?;
                Ok(Start { command, args: request.args.clone() })
            }
        }
    }
}

fn mentions_mcp(text: &str) -> bool {
    let text = text.to_lowercase();
    text.contains("mcp") || text.contains("modelcontextprotocol")
}

/// The command that a `package.json` gives: its executable, its `start` script or its main file.
fn declared(
    root: &Path,
    folder: &Path,
    manifest: &Manifest,
    request: &Request,
) -> Result<Option<Vec<String>>> {
    let of_file = |file: &str| Some(node_command(root, &resolve(folder, file)?, Some(manifest)));
    let script = |name: &str| manifest.scripts.get(name).map(|text| script_command(text));
    let named = request.bin.as_deref().filter(|name| !manifest.bin.contains_key(*name));
    if let Some(command) = named.and_then(script) {
        return Ok(Some(command));
    }
    let executables: std::collections::BTreeMap<_, _> = manifest
        .bin
        .iter()
        .filter_map(|(name, file)| Some((name.clone(), of_file(file)?)))
        .collect();
    if let Some((first, command)) = executables.first_key_value() {
        let default = executables.values().all(|it| it == command).then_some(first.as_str());
        let chosen = executable::choose(&manifest.name, &executables, default, request);
        return chosen
            .or_else(|error| script("start").filter(|_| request.bin.is_none()).ok_or(error))
            .map(Some);
    }
    let is_workspace =
        !manifest.workspaces.is_empty() || tree::is_file(root, folder.join("pnpm-workspace.yaml"));
    // `npm init` names index.js as the main file, whether or not there will be one.
    let may_exist = |file: &&str| {
        manifest.scripts.contains_key("build") || tree::is_file(root, folder.join(file))
    };
    let main = || of_file(manifest.main.as_deref().filter(may_exist)?);
    Ok(script("start").or_else(main).filter(|_| !is_workspace && request.bin.is_none()))
}

/// A script of a `package.json` as a command, with no shell if it needs none.
fn script_command(text: &str) -> Vec<String> {
    let is_plain = !text.contains(|c| "$&|;<>()`*?~#\n".contains(c));
    let words = shlex::split(text)
        .filter(|words| is_plain && words.first().is_some_and(|it| !it.contains('=')));
    words.unwrap_or_else(|| argv(["sh", "-c", &format!("{text} \"$@\""), "sh"]))
}

fn node_command(root: &Path, file: &Path, manifest: Option<&Manifest>) -> Vec<String> {
    let (line, path) =
        (tree::first_line(root, file).unwrap_or_default(), guest(file).display().to_string());
    let mut dependencies = manifest.iter().flat_map(|it| &it.dependencies);
    if let Some(runner) = dependencies.rfind(|it| ["ts-node", "tsx"].contains(&it.as_str()))
        && path.ends_with(".ts")
    {
        return argv([runner, &path]);
    }
    // A repository's file may lack the mode that npm would give it, so its `#!` line is followed here.
    match line.strip_prefix("#!/usr/bin/env ").map(|it| it.trim_start_matches("-S ")) {
        Some(program) => program.split_whitespace().map(str::to_owned).chain([path]).collect(),
        None => npm::command(&line, &path),
    }
}

/// The file that most likely starts the Python server in `folder`.
fn python_file(root: &Path, folder: &Path) -> Option<PathBuf> {
    let inside = |folder: PathBuf| {
        let names =
            tree::list(root, &folder).into_iter().filter(|name| !SIDE_FOLDERS.contains(&&**name));
        let inner: Vec<_> = names.map(|name| folder.join(name)).collect();
        // A folder with a manifest of its own is another project.
        let is_part = |it: &PathBuf| {
            tree::is_folder(root, it)
                && !PYTHON_MANIFESTS.iter().any(|name| tree::is_file(root, it.join(name)))
        };
        [folder].into_iter().chain(inner.into_iter().filter(is_part))
    };
    let is_project = PYTHON_MANIFESTS.iter().any(|name| tree::is_file(root, folder.join(name)));
    let mut places: Vec<_> =
        inside(folder.to_owned()).chain(inside(folder.join("src")).skip(1)).collect();
    places.retain(|place| is_project || place.starts_with(folder.join("src")) || place == folder);
    let usual = places.iter().flat_map(|place| PYTHON_FILES.map(|name| place.join(name)));
    let usual: Vec<_> = usual.filter(|file| tree::is_file(root, file)).collect();
    let is_server = |file: &&PathBuf| {
        file.ends_with("__main__.py") || tree::read(root, file).is_some_and(|it| mentions_mcp(&it))
    };
    let is_script =
        |name: &String| name.ends_with(".py") && !name.starts_with("test") && name != "setup.py";
    let others: Vec<_> =
        tree::list(root, folder).into_iter().filter(is_script).map(|it| folder.join(it)).collect();
    let servers: Vec<_> = others.iter().filter(is_server).collect();
    let only = servers.first().copied().filter(|_| servers.len() == 1);
    usual
        .iter()
        .find(is_server)
        .or(only)
        .or(usual.first())
        .or(others.first().filter(|_| others.len() == 1))
        .cloned()
}

/// A package's file is run as a module, since it may import the others by relative names.
fn python_command(root: &Path, folder: &Path, file: &Path) -> Vec<String> {
    let relative =
        file.strip_prefix(folder.join("src")).or(file.strip_prefix(folder)).unwrap_or(file);
    let is_in_package =
        tree::is_file(root, file.with_file_name("__init__.py")) || file.ends_with("__main__.py");
    let module = relative.with_extension("").display().to_string().replace('/', ".");
    match is_in_package && module.contains('.') {
        true => argv(["python3", "-m", module.trim_end_matches(".__main__")]),
        false => argv(["python3", &guest(file).to_string_lossy()]),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::package::Source;

    /// The folder and the command for a project of these `NAME=CONTENT` files, or the error.
    fn start_of(files: &[&str]) -> String {
        let root = tempfile::tempdir().unwrap();
        for (name, text) in files.iter().map(|it| it.split_once('=').unwrap_or((it, ""))) {
            tree::write(&root.path().join(name), text).unwrap();
        }
        let request = Request::new(Source::Dir("x".into()), Vec::new());
        Entry::find(root.path(), None, None, &request).map_or_else(
            |error| error.message,
            |it| {
                format!(
                    "{}: {}",
                    it.folder.display(),
                    it.start.unwrap_or_default().command.join(" ")
                )
                .replace(SERVER_DIR, "@")
            },
        )
    }

    #[test]
    fn ordinary_projects_tell_how_they_start() {
        let cases: [(&[&str], &str); 14] = [
            (
                &[r#"package.json={"scripts": {"start": "npm run build && tsc && node x.js"}}"#],
                ": node x.js",
            ),
            (&[r#"package.json={"bin": "x.ts", "devDependencies": {"tsx": "4"}}"#], ": tsx @/x.ts"),
            (
                &[r#"package.json={"name": "@a/b", "bin": "./dist/x.js", "main": "y.js"}"#],
                ": node @/dist/x.js",
            ),
            (&[r#"package.json={"bin": {"a": "x.js", "b": "x.js"}}"#], ": node @/x.js"),
            (&[r#"package.json={"scripts": {"start": "tsx 'src/a b.ts'"}}"#], ": tsx src/a b.ts"),
            (
                &[r#"package.json={"scripts": {"start": "A=1 node x"}}"#],
                r#": sh -c A=1 node x "$@" sh"#,
            ),
            (&[r#"package.json={"main": "index.js"}"#, "server.mjs"], ": node @/server.mjs"),
            (&["main.py=print('hello')", "weather.py=import mcp"], ": python3 @/weather.py"),
            (
                &["requirements.txt", "src/a/__init__.py", "src/a/server.py"],
                ": python3 -m a.server",
            ),
            (&["pyproject.toml", "a/__main__.py", "a/server.py=import mcp"], ": python3 -m a"),
            (
                &[
                    r#"package.json={"workspaces": ["p/*"], "scripts": {"start": "x"}}"#,
                    r#"p/a/package.json={"bin": "a.js"}"#,
                    r#"p/b/package.json={"name": "b-mcp", "bin": "b.js"}"#,
                    r#"examples/c/package.json={"name": "c-mcp", "bin": "c.js"}"#,
                ],
                "p/b: node @/p/b/b.js",
            ),
            (
                &["a/requirements.txt", "a/app.py", "b/requirements.txt", "b/app.py"],
                "dir:x holds several servers: a, b",
            ),
            (&[r#"package.json={"bin": "../x.js"}"#], "cannot tell how to start dir:x"),
            (&["go.mod", "main.go"], "cannot tell how to start dir:x"),
        ];
        for (files, expected) in cases {
            assert_eq!(start_of(files), expected, "{files:?}");
        }
    }
}
