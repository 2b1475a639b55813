//! Compares a hosted server's prompts and resource templates with the lock. No package pins them, and their
//! owner can change them at any time.

use serde_json::{Map, Value};

use super::Enforcer;
use detonate_analysis::definition::flatten;
use detonate_evidence::RefusalKind;

/// What a lock calls each kind, the key of its list, and the key that names an item.
const KINDS: [[&str; 3]; 2] =
    [["prompt", "prompts", "name"], ["template", "resourceTemplates", "uriTemplate"]];

impl Enforcer {
    /// Takes the items that are not approved out of the `result` of a list. Tells whether there were any.
    pub(super) fn withhold_content(&self, result: &mut Map<String, Value>) -> bool {
        let Some(approved) = self.approval.as_ref().and_then(|it| it.content.as_ref()) else {
            return false;
        };
        let mut is_changed = false;
        for [kind, list, key] in KINDS {
            let Some(Value::Array(items)) = result.get_mut(list) else { continue };
            let listed = items.len();
            items.retain(|item| {
                let name =
                    format!("{kind} {}", self.as_in_a_scan(item[key].as_str().unwrap_or_default()));
                approved.get(&name) == Some(&flatten(item, &|text| self.as_in_a_scan(text)))
                    || self.refuse(RefusalKind::Content, &name, None, &[]).is_ok()
            });
            is_changed |= items.len() < listed;
        }
        is_changed
    }
}
