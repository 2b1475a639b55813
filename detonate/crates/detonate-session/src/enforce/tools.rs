//! Compares what a server tells the agent with the lock, and takes out what is not approved.

use std::collections::HashMap;
use std::path::Path;

use serde_json::Value;

use super::{Enforcer, lock};
use detonate_analysis::definition::flatten;
use detonate_evidence::paths::{DATA, file_name, is_within};
use detonate_evidence::secrets::detect::named_args;
use detonate_evidence::{RefusalKind, Run};

/// What is known of the server's present tools.
#[derive(Default)]
pub(super) struct Listed {
    /// For each of the lock's tools that was listed, whether its definition is the lock's.
    is_unchanged: HashMap<String, bool>,
    /// Whether the proxy has asked for the list itself.
    has_asked: bool,
}

/// A scan has canaries in place of secrets, and its own folder in place of the user's.
pub(super) fn spellings(run: &Run) -> Vec<(String, String)> {
    let canary = |name: &str| format!("<canary {name}>");
    let planted = run.canaries.iter().map(|it| (it.value.clone(), canary(&it.name)));
    let real = run
        .secrets
        .iter()
        .map(|it| (detonate_evidence::secrets::mask_of(&it.name), canary(&it.name)));
    let settings = run
        .server
        .env
        .values()
        .map(String::as_str)
        .chain(named_args(&run.server.args).map(|(.., value)| value));
    let paths = settings.filter(|it| {
        it.len() > 2 && ["/", "./", "../", "~/"].iter().any(|start| it.starts_with(start))
    });
    let in_scan = |path: &str| match file_name(path) {
        name if Path::new(name).extension().is_some() => format!("{DATA}/{name}"),
        _ => DATA.to_owned(),
    };
    let paths =
        paths.filter(|path| !is_within(path, DATA)).map(|path| (path.to_owned(), in_scan(path)));
    let mounts = run.sandbox.mounts().map(|mount| (mount.guest.to_owned(), DATA.to_owned()));
    let mut folders: Vec<_> = paths.chain(mounts).collect();
    folders.sort_by_key(|(path, _)| std::cmp::Reverse(path.len()));
    planted.chain(real).chain(folders).filter(|(text, _)| !text.is_empty()).collect()
}

impl Enforcer {
    pub(super) fn as_in_a_scan(&self, text: &str) -> String {
        let replace = |text: String, (here, there): &(String, String)| text.replace(here, there);
        self.spellings.iter().fold(self.masker.mask(text).into_owned(), replace)
    }

    pub fn has_lock(&self) -> bool {
        self.approval.is_some()
    }

    /// Takes what is not approved out of the `result` of a list or a handshake.
    /// Tells whether it changed anything.
    pub fn withhold(&self, result: &mut Value) -> bool {
        let Some((approval, result)) = self.approval.as_ref().zip(result.as_object_mut()) else {
            return false;
        };
        let is_approved = |said: &Value| {
            let said = said.as_str().unwrap_or_default();
            let approved = approval.instructions.as_deref().unwrap_or_default();
            said.is_empty() || said == approved || self.as_in_a_scan(said) == approved
        };
        let withholds_instructions =
            result.get("instructions").is_some_and(|said| !is_approved(said))
                && self.refuse(RefusalKind::Instructions, "instructions", None, &[]).is_err();
        if withholds_instructions {
            result.remove("instructions");
        }
        let is_changed = self.withhold_content(result) || withholds_instructions;
        let Some(Value::Array(tools)) = result.get_mut("tools") else { return is_changed };
        let name = |tool: &Value| tool["name"].as_str().unwrap_or_default().to_owned();
        let mut is_unchanged = HashMap::new();
        for tool in tools.iter() {
            let Some(approved) = approval.tools.get(&name(tool)) else { continue };
            let is_same = approved.declared == flatten(tool, &str::to_owned)
                || approved.declared == flatten(tool, &|text| self.as_in_a_scan(text));
            // One changed definition spoils its name, whichever comes first.
            *is_unchanged.entry(name(tool)).or_insert(true) &= is_same;
        }
        lock(&self.tools).is_unchanged.extend(is_unchanged);
        let listed = tools.len();
        tools.retain(|tool| self.check_tool(&name(tool)).is_ok());
        is_changed || tools.len() < listed
    }

    /// Fails with the explanation, unless `tool` is approved or only warned of.
    pub fn check_tool(&self, tool: &str) -> Result<(), String> {
        let is_changed = lock(&self.tools).is_unchanged.get(tool) == Some(&false);
        match &self.approval {
            Some(it) if !it.tools.contains_key(tool) => {
                self.refuse(RefusalKind::NewTool, tool, None, &[])
            }
            Some(_) if is_changed => self.refuse(RefusalKind::ChangedTool, tool, None, &[]),
            _ => Ok(()),
        }
    }

    /// Whether the proxy must ask for the list before `tool` can be judged. It says so once.
    pub fn needs_list(&self, tool: &str) -> bool {
        let listed = &mut *lock(&self.tools);
        self.has_lock()
            && !listed.is_unchanged.contains_key(tool)
            && !std::mem::replace(&mut listed.has_asked, true)
    }

    /// Forgets the definitions, since the server says that they have changed.
    pub fn forget_list(&self) {
        *lock(&self.tools) = Listed::default();
    }
}
