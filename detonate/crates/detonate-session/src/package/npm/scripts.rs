//! Lists the scripts that npm would have run, as commands that need no npm. An *event* is npm's name
//! for when a script runs, such as `postinstall`.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use serde_json::Value;
use serde_json::value::RawValue;

use super::Npm;
use super::lock::Lock;
use crate::mcp::envelope::without_lone_surrogates;
use crate::package::fetched::{Script, argv};
use crate::package::interpreter::Interpreter;
use crate::package::tree;
use detonate_broker::sandbox::Kind;
use detonate_evidence::error::{Context, Remedy, Result};

pub(super) const INSTALL_EVENTS: [&str; 3] = ["preinstall", "install", "postinstall"];
/// Where Debian keeps the npm that others keep beside Node.
const DEBIAN_NPM: &str = "/usr/share/nodejs/npm";

/// A package's scripts, by their events.
type Events = BTreeMap<String, String>;

/// What we use of a `package.json`.
#[derive(Clone, Debug, Default)]
pub(in crate::package) struct Manifest {
    pub name: String,
    pub version: String,
    pub homepage: Option<String>,
    pub main: Option<String>,
    /// The file of each executable.
    pub bin: BTreeMap<String, String>,
    pub scripts: Events,
    /// The versions of Node that it asks for.
    pub node: Option<String>,
    /// The patterns of its workspaces' folders.
    pub workspaces: Vec<String>,
    /// The names of all that it depends on.
    pub dependencies: Vec<String>,
}

fn strings(object: &Value) -> BTreeMap<String, String> {
    (object.as_object().into_iter().flatten())
        .filter_map(|(key, text)| Some((key.clone(), text.as_str()?.to_owned())))
        .filter(|(_, text)| !text.trim().is_empty())
        .collect()
}

impl Manifest {
    pub(super) const DEPENDENCIES: [&str; 4] =
        ["dependencies", "devDependencies", "optionalDependencies", "peerDependencies"];

    /// That of `folder` in `root`, if it has one. Reads as leniently as Node does, since a script
    /// that only npm could read would go unseen.
    pub fn read(root: &Path, folder: &Path) -> Result<Option<Self>> {
        let path = folder.join("package.json");
        let Some(text) = tree::read(root, &path) else { return Ok(None) };
        let text = without_lone_surrogates(&text);
        let fields: BTreeMap<String, &RawValue> = serde_json::from_str(&text)
            .context(format_args!("cannot read {}", path.display()))
            .remedy(
                "name another version, or install the server yourself and use dir:PATH -- COMMAND",
            )?;
        let raw = |name: &str| fields.get(name).map_or("", |raw| raw.get());
        let field = |name: &str| raw(name).parse::<Value>().unwrap_or_default();
        let text = |name: &str| field(name).as_str().map(str::to_owned);
        let scripts: BTreeMap<String, &RawValue> =
            serde_json::from_str(raw("scripts")).unwrap_or_default();
        let value = |(event, raw): (String, &RawValue)| {
            (event, raw.get().parse::<Value>().unwrap_or_default())
        };
        let mut scripts = strings(&scripts.into_iter().map(value).collect());
        let has_own = scripts.contains_key("preinstall") || scripts.contains_key("install");
        if !has_own && raw("gypfile") != "false" && tree::is_file(root, folder.join("binding.gyp"))
        {
            scripts.insert("install".to_owned(), "node-gyp rebuild".to_owned());
        }
        let name = text("name").unwrap_or_default();
        let short_name = name.rsplit('/').next().unwrap_or_default().to_owned();
        let workspaces = field("workspaces");
        let workspaces = workspaces.get("packages").unwrap_or(&workspaces).clone();
        Ok(Some(Self {
            version: text("version").unwrap_or_default(),
            homepage: text("homepage"),
            main: text("main"),
            bin: text("bin").map_or_else(|| strings(&field("bin")), |it| [(short_name, it)].into()),
            scripts,
            node: field("engines")["node"].as_str().map(str::to_owned),
            workspaces: serde_json::from_value(workspaces).unwrap_or_default(),
            dependencies: Self::DEPENDENCIES
                .iter()
                .flat_map(|it| strings(&field(it)).into_keys())
                .collect(),
            name,
        }))
    }

    /// The same for a project, with all that builds it in its `build` script. Its files are
    /// read-only by the time that it starts.
    pub fn of_project(root: &Path, folder: &Path) -> Result<Option<Self>> {
        let Some(mut manifest) = Self::read(root, folder)? else { return Ok(None) };
        let scripts = &mut manifest.scripts;
        let mut builds = Vec::new();
        if let Some(start) = scripts.get_mut("start") {
            while let Some((first, rest)) = start.split_once("&&")
                && first.split_whitespace().any(|word| matches!(word, "build" | "compile" | "tsc"))
            {
                builds.push(first.trim().to_owned());
                *start = rest.trim().to_owned();
            }
        }
        let other =
            || ["compile", "prestart", "prepack"].iter().find_map(|it| scripts.get(*it).cloned());
        if let Some(build) = builds.into_iter().reduce(|a, b| format!("{a} && {b}")).or_else(other)
        {
            scripts.entry("build".to_owned()).or_insert(build);
        }
        Ok(Some(manifest))
    }

    /// Its script for `event`, to run in the guest folder `workdir` of the project at `top`.
    pub(super) fn script(&self, event: &str, top: &Path, workdir: &Path) -> Option<Script> {
        let (text, Self { name, version, .. }) = (self.scripts.get(event)?, self);
        let folder = workdir.components().collect::<PathBuf>().display().to_string();
        let env = [
            ("INIT_CWD", &*top.to_string_lossy()),
            ("npm_config_local_prefix", &*top.to_string_lossy()),
            ("npm_lifecycle_event", event),
            ("npm_lifecycle_script", text),
            ("npm_package_json", &format!("{folder}/package.json")),
            ("npm_package_name", name),
            ("npm_package_version", version),
        ]
        .map(|(key, value)| (key.to_owned(), value.to_owned()));
        let owner = match (name.is_empty(), version.is_empty()) {
            (true, _) => "the project".to_owned(),
            (false, true) => name.clone(),
            (false, false) => format!("{name}@{version}"),
        };
        Some(Script {
            label: format!("the {event} script of {owner}"),
            command: argv(["sh", "-c", text]),
            env: env.into(),
            bins: bins(top, workdir),
            workdir: folder,
            untrusted: true,
            // Many scripts only download an optional part, which the sandbox never lets them do.
            required: false,
        })
    }
}

/// The folders of the executables that `workdir` can use, up to the project's `top`.
pub(super) fn bins(top: &Path, workdir: &Path) -> Vec<String> {
    let folders = workdir.ancestors().take_while(|folder| folder.starts_with(top));
    folders.map(|folder| folder.join("node_modules/.bin").display().to_string()).collect()
}

impl Npm<'_> {
    /// Every install script of every package of `lock`, in npm's order. `root` is the project's
    /// folder, which a sandbox has at `top`.
    ///
    /// A publisher gives the registry scripts apart from the archive's. npm runs the one or the
    /// other, depending on its version and on whether it has a lock file, so both are run here.
    pub(super) fn install_scripts(
        &self,
        lock: &Lock,
        root: &Path,
        top: &Path,
    ) -> Result<Vec<Script>> {
        let mut declared = Vec::new();
        for folder in lock.dependencies_first() {
            let locked = &lock.packages[folder];
            let (name, version) = (locked.name(folder).to_owned(), locked.version.clone());
            let own = Manifest::read(root, Path::new(folder))?.unwrap_or_default();
            let own = Manifest { name, version, ..own };
            if locked.has_install_script && !locked.in_bundle && locked.is_from_registry(folder) {
                let packument = self.fetcher.block_on(self.mirror.packument(&own.name))?;
                let mut scripts =
                    strings(&packument.unwrap_or_default().field(&own.version, "scripts"));
                scripts.retain(|event, text| own.scripts.get(event) != Some(text));
                declared.push((folder, Manifest { scripts, ..own.clone() }));
            }
            declared.push((folder, own));
        }
        let of_event = |event| {
            declared.iter().filter_map(move |(folder, it)| it.script(event, top, &top.join(folder)))
        };
        Ok(INSTALL_EVENTS.into_iter().flat_map(of_event).collect())
    }
}

/// The variables by which a script finds the Node, npm and node-gyp that run it, and the folder of
/// that node-gyp for `PATH`. Node's headers are its own, since none can be downloaded.
pub(in crate::package) fn step_variables(
    node: &Interpreter,
    kind: Kind,
) -> (Vec<(String, String)>, String) {
    let program = &node.runtime.program;
    let prefix = program.ancestors().nth(2).unwrap_or(program);
    let mut npm = prefix.join("lib/node_modules/npm");
    let mut modules = npm.join("node_modules");
    if node.is_on_host(kind) && !npm.exists() {
        npm = DEBIAN_NPM.into();
        modules = npm.with_file_name("");
    }
    let shown = |path: &Path| path.display().to_string();
    let variables = [
        ("NODE", shown(program)),
        ("npm_node_execpath", shown(program)),
        ("npm_execpath", shown(&npm.join("bin/npm-cli.js"))),
        ("npm_config_node_gyp", shown(&modules.join("node-gyp/bin/node-gyp.js"))),
        ("npm_config_nodedir", shown(prefix)),
        ("npm_config_user_agent", format!("npm/? node/v{} linux", node.runtime.version)),
        ("npm_config_update_notifier", "false".to_owned()),
        ("npm_config_loglevel", "notice".to_owned()),
    ];
    let gyp = shown(&modules.join("@npmcli/run-script/lib/node-gyp-bin"));
    (variables.map(|(name, value)| (name.to_owned(), value)).into(), gyp)
}
