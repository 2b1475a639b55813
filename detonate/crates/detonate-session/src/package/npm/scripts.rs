//! Lists the install scripts that npm would have run, as commands for a sandbox that may have no
//! npm. An *event* is npm's name for when a script runs: `preinstall`, `install` or `postinstall`.

use std::collections::BTreeMap;
use std::path::Path;

use serde_json::Value;
use serde_json::value::RawValue;

use super::lock::Lock;
use crate::mcp::envelope::without_lone_surrogates;
use crate::package::fetched::Script;
use crate::package::manager::argv;
use detonate_evidence::error::{Context, Remedy, Result};
use detonate_evidence::paths::PACKAGE_DIR;

/// Gives a script the `node-gyp` that comes with the sandbox's Node, and that Node's own headers,
/// since they cannot be downloaded there.
const NODE_GYP_PRELUDE: &str = concat!(
    r#"prefix=$(node -p 'path.resolve(process.execPath, "../..")'); "#,
    r#"export npm_config_nodedir="$prefix" "#,
    r#"PATH="$PATH:$prefix/lib/node_modules/npm/node_modules/@npmcli/run-script/lib/node-gyp-bin"; "#,
);

/// A package's scripts, by their events.
type Events = BTreeMap<String, String>;

/// Every script of every package, in npm's order. `listed` gives the `scripts` that the registry has
/// for `NAME@VERSION`.
///
/// A publisher writes those apart from the archive's. npm runs the one or the other, depending on
/// its version and on whether it has a lock file, so both are run here.
pub(super) fn in_order(
    lock: &Lock,
    tree: &Path,
    listed: impl Fn(&str) -> Result<Value>,
) -> Result<Vec<Script>> {
    let mut declared = Vec::new();
    for folder in lock.dependencies_first() {
        let (locked, own) = (&lock.packages[folder], in_archive(&tree.join(folder))?);
        if locked.has_install_script && !locked.in_bundle {
            let mut others =
                events(&listed(&format!("{}@{}", locked.name(folder), locked.version))?);
            others.retain(|event, text| own.get(event) != Some(text));
            declared.push((folder, others));
        }
        declared.push((folder, own));
    }
    let mut scripts = Vec::new();
    for event in ["preinstall", "install", "postinstall"] {
        for (folder, events) in &declared {
            if let Some(text) = events.get(event) {
                scripts.push(script(lock, folder, event, text));
            }
        }
    }
    Ok(scripts)
}

fn events(scripts: &Value) -> Events {
    // Some versions of `npm view` answer with a list, even for one version.
    (scripts.get(0).unwrap_or(scripts).as_object().into_iter().flatten())
        .filter_map(|(event, text)| Some((event.clone(), text.as_str()?.to_owned())))
        .filter(|(_, text)| !text.trim().is_empty())
        .collect()
}

/// Reads as leniently as Node does, since a script that only npm could read would go unseen.
fn in_archive(folder: &Path) -> Result<Events> {
    let path = folder.join("package.json");
    let bytes = std::fs::read(&path).unwrap_or_else(|_| b"{}".into());
    let (text, ..) = encoding_rs::UTF_8.decode(&bytes);
    let text = without_lone_surrogates(&text);
    let manifest: BTreeMap<String, &RawValue> = serde_json::from_str(&text)
        .context(format_args!("cannot read {}", path.display()))
        .remedy(
            "name another version, or install the server yourself and use dir:PATH -- COMMAND",
        )?;
    let field = |name: &str| manifest.get(name).map_or("", |raw| raw.get());
    let scripts: BTreeMap<String, &RawValue> =
        serde_json::from_str(field("scripts")).unwrap_or_default();
    let value =
        |(event, raw): (String, &RawValue)| (event, raw.get().parse::<Value>().unwrap_or_default());
    let mut events = events(&scripts.into_iter().map(value).collect());
    let has_own = events.contains_key("preinstall") || events.contains_key("install");
    if !has_own && field("gypfile") != "false" && folder.join("binding.gyp").is_file() {
        events.insert("install".to_owned(), "node-gyp rebuild".to_owned());
    }
    Ok(events)
}

fn script(lock: &Lock, folder: &str, event: &str, text: &str) -> Script {
    let locked = &lock.packages[folder];
    let (name, workdir) = (locked.name(folder), format!("{PACKAGE_DIR}/{folder}"));
    let env = [
        ("INIT_CWD", PACKAGE_DIR),
        ("npm_lifecycle_event", event),
        ("npm_lifecycle_script", text),
        ("npm_package_json", &format!("{workdir}/package.json")),
        ("npm_package_name", name),
        ("npm_package_version", &locked.version),
    ];
    let gyp = if text.contains("gyp") { NODE_GYP_PRELUDE } else { "" };
    let text = format!(r#"PATH="$PWD/node_modules/.bin:$PATH"; {gyp}{text}"#);
    Script {
        label: format!("the {event} script of {name}@{}", locked.version),
        command: argv(["sh", "-c", &text]),
        env: env.map(|(key, value)| (key.to_owned(), value.to_owned())).into(),
        workdir,
        untrusted: true,
        // Many scripts only download an optional part, which the sandbox never lets them do.
        required: false,
    }
}
