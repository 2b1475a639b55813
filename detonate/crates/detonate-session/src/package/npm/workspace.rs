//! Installs a Node project's dependencies, and lists the scripts that build it.
//!
//! A *workspace* is a project of several packages, its *members*. npm installs those of pnpm, Yarn
//! and Bun too, once their ways to name a member are put in npm's.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use globset::GlobBuilder;
use serde_json::Value;

use super::lock::Lock;
use super::scripts::{INSTALL_EVENTS, bins};
use super::{Manifest, Npm, settings};
use crate::package::fetched::{Fetched, PACKAGES, PROJECT, Script};
use crate::package::project::{self, guest};
use crate::package::tree;
use detonate_evidence::error::Result;
use detonate_evidence::paths::PACKAGE_DIR;

/// Takes the place of pnpm and Yarn in a project's scripts.
const RUN_SCRIPT: &str = include_str!("run-script.sh");

/// The packages of a project. Paths are counted from the top of its repository.
struct Workspace {
    top: PathBuf,
    /// With the top's own, if it has a `package.json`.
    members: BTreeMap<PathBuf, Manifest>,
}

impl Workspace {
    /// The nearest that holds `folder`, or else `folder` by itself.
    fn around(root: &Path, folder: &Path) -> Result<Self> {
        for top in folder.ancestors() {
            let own = Manifest::of_project(root, top)?.unwrap_or_default();
            let pnpm = tree::read(root, top.join("pnpm-workspace.yaml")).unwrap_or_default();
            let patterns = [own.workspaces.clone(), pnpm_patterns(&pnpm)].concat();
            let mut members = BTreeMap::from([(top.to_owned(), own)]);
            for member in project::folders(root, top, patterns.is_empty().then_some(0)) {
                let matches = |pattern: &str| {
                    let pattern = pattern.trim_start_matches("./").trim_end_matches('/');
                    let glob = GlobBuilder::new(pattern).literal_separator(true).build();
                    glob.is_ok_and(|it| {
                        it.compile_matcher().is_match(member.strip_prefix(top).unwrap_or(top))
                    })
                };
                let is_member = || {
                    patterns.iter().any(|it| matches(it))
                        && !patterns.iter().filter_map(|it| it.strip_prefix('!')).any(matches)
                };
                if tree::is_file(root, member.join("package.json")) && is_member() {
                    members.extend(
                        Manifest::of_project(root, &member)?.map(|it| (member.clone(), it)),
                    );
                }
            }
            if members.contains_key(folder) && (members.len() > 1 || top == Path::new("")) {
                return Ok(Self { top: top.to_owned(), members });
            }
        }
        let own = Manifest::of_project(root, folder)?.unwrap_or_default();
        Ok(Self { top: folder.to_owned(), members: [(folder.to_owned(), own)].into() })
    }

    /// `folder`, after the members that it needs.
    fn build_order<'a>(&'a self, folder: &'a Path) -> Vec<&'a Path> {
        let (mut order, mut seen, mut stack) = (Vec::new(), Vec::new(), vec![(folder, false)]);
        while let Some((folder, is_expanded)) = stack.pop() {
            if is_expanded {
                order.push(folder);
            } else if !seen.contains(&folder) {
                seen.push(folder);
                stack.push((folder, true));
                let needs = &self.members[folder].dependencies;
                let needed = self.members.iter().filter(|(_, it)| needs.contains(&it.name));
                stack.extend(needed.map(|(folder, _)| (folder.as_path(), false)));
            }
        }
        order
    }

    /// Rewrites each `package.json` that npm would not understand. A lock file gives the versions
    /// that a catalog stands for.
    fn translate(&self, root: &Path) -> Result<()> {
        for folder in self.members.keys() {
            let file = folder.join("package.json");
            let text = tree::read(root, &file).unwrap_or_else(|| "{}".to_owned());
            let Ok(before @ Value::Object(_)) = text.parse() else { continue };
            let mut after = before.clone();
            for kind in Manifest::DEPENDENCIES {
                let ranges = after.get_mut(kind).and_then(Value::as_object_mut).into_iter();
                for range in ranges.flat_map(|ranges| ranges.values_mut()) {
                    match range.as_str().and_then(|range| range.split_once(':')) {
                        Some(("workspace" | "catalog", _)) => *range = "*".into(),
                        Some(("link" | "portal", path)) => *range = format!("file:{path}").into(),
                        _ => {}
                    }
                }
            }
            if *folder == self.top && self.members.len() > 1 && before.get("workspaces").is_none() {
                let inner = self.members.keys().filter(|member| **member != self.top);
                let inner = inner.filter_map(|it| it.strip_prefix(&self.top).ok()?.to_str());
                after["workspaces"] = inner.collect();
            }
            if after != before || !tree::is_file(root, &file) {
                tree::write(&root.join(file), format!("{after:#}\n"))?;
            }
        }
        Ok(())
    }

    /// The scripts that `npm install` and `npm run build` would run for `folder`.
    fn scripts(&self, folder: &Path) -> Vec<Script> {
        let script = |folder: &Path, event: &str| {
            self.members[folder].script(event, &guest(&self.top), &guest(folder))
        };
        let mut order = self.build_order(folder);
        let top = (!order.contains(&&*self.top)).then_some(&*self.top);
        let installed = order.iter().copied().chain(top);
        let mut scripts: Vec<_> = installed
            .flat_map(|it| INSTALL_EVENTS.map(|event| script(it, event)))
            .flatten()
            .collect();
        if order.iter().all(|folder| script(folder, "build").is_none()) {
            order.extend(top);
        }
        for folder in order {
            let events = &self.members[folder].scripts;
            let prepare = events.get("prepare").map_or("", String::as_str);
            let only_builds = prepare.ends_with(" build") && prepare.split(' ').count() <= 3;
            if !(only_builds && events.contains_key("build")) {
                scripts.extend(script(folder, "prepare"));
            }
            if events.contains_key("build") {
                let build = ["prebuild", "build", "postbuild"].map(|event| script(folder, event));
                scripts
                    .extend(build.into_iter().flatten().map(|it| Script { required: true, ..it }));
            }
        }
        scripts
    }
}

/// The items of the list `packages` in a `pnpm-workspace.yaml`.
fn pnpm_patterns(text: &str) -> Vec<String> {
    let mut lines = text.lines().skip_while(|line| !line.starts_with("packages:"));
    let inline = lines.next().unwrap_or_default().trim_start_matches("packages:");
    let block = lines.take_while(|line| line.is_empty() || line.starts_with([' ', '-', '#']));
    let items = [inline].into_iter().chain(block).filter_map(|line| line.split('#').next());
    let items = items.flat_map(|line| line.split(','));
    let bare = items.map(|item| item.trim_matches([' ', '-', '[', ']', '"', '\'']));
    bare.filter(|item| !item.is_empty()).map(str::to_owned).collect()
}

/// Installs what the package in `folder` needs, in the copy of its repository that `tree` has.
pub(in crate::package) fn fetch_project(
    npm: &Npm,
    folder: &Path,
    with: &[String],
    tree: &Path,
) -> Result<Fetched> {
    let root = tree.join(PROJECT);
    let workspace = Workspace::around(&root, folder)?;
    let (top, own) = (&workspace.top, &workspace.members[folder]);
    let guest_top = guest(top);
    let mut fetched = Fetched {
        homepage: own.homepage.clone(),
        // A script that starts it may call npm, whose banner would land among its messages.
        env: [("npm_config_loglevel", "silent"), ("npm_config_update_notifier", "false")]
            .map(|(name, value)| (name.to_owned(), value.to_owned()))
            .into(),
        bins: bins(&guest_top, &guest(folder)),
        ..Fetched::default()
    };
    if !with.is_empty() || workspace.members.values().any(|it| !it.dependencies.is_empty()) {
        workspace.translate(&root)?;
        fetched.notes.extend(remove_npmrc(npm, &root, top));
        // npm and the others differ on peers, and whichever made the lock file was content with them.
        let mut arguments = vec!["install", "--force", "--include=dev"];
        let member = folder.strip_prefix(top).ok().filter(|it| *it != Path::new(""));
        let member = member.map(|member| format!("--workspace=./{}", member.display()));
        arguments.extend(member.iter().flat_map(|it| [it, "--include-workspace-root"]));
        arguments.extend(["--"].into_iter().chain(with.iter().map(String::as_str)));
        npm.run(tree, &guest_top.to_string_lossy(), "the project's dependencies", &arguments)?;
        let lock = Lock::read(&root, top, true)?;
        fetched.packages = lock.packages();
        fetched.scripts = npm.install_scripts(&lock, &root.join(top), &guest_top)?;
    }
    let stand_ins = tree.join(PACKAGES).join("bin");
    for program in ["pnpm", "yarn"].map(|name| stand_ins.join(name)) {
        tree::write(&program, RUN_SCRIPT)?;
        tree::make_executable(&program)?;
    }
    for mut script in workspace.scripts(folder) {
        script.bins.push(format!("{PACKAGE_DIR}/bin"));
        fetched.scripts.push(script);
    }
    Ok(fetched)
}

/// Removes the project's own settings, and gives a note if they name a registry that is not used.
fn remove_npmrc(npm: &Npm, root: &Path, top: &Path) -> Option<String> {
    let text = tree::read(root, top.join(".npmrc")).unwrap_or_default();
    _ = std::fs::remove_file(root.join(top).join(".npmrc"));
    let (key, _) = settings::parse(&text).find(|(key, address)| {
        let scope = key.strip_suffix("registry").map(|scope| scope.replace(':', "/"));
        scope.is_some_and(|scope| !npm.mirror.settings.takes(&scope, address))
    })?;
    Some(format!("packages from your registry, and not from the `{key}` of its .npmrc"))
}

#[cfg(test)]
mod tests {
    #[test]
    fn both_forms_of_a_yaml_list_give_the_members() {
        for text in [
            "packages:\r\n  # ours\r\n  - 'apps/*'\r\n  - \"!**/test\" # not these\r\ncatalog:\r\n  a: 1",
            "packages: [apps/*, '!**/test']\nonly:\n  - b",
            "packages:\n- apps/*\n\n- '!**/test'",
        ] {
            assert_eq!(super::pnpm_patterns(text), ["apps/*", "!**/test"], "{text}");
        }
    }
}
