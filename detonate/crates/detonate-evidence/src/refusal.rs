//! What a proxy kept a server from doing, and the limits that it held the server to.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::named;
use crate::text::shorten;

/// The longest subject that a sentence quotes.
const QUOTED_CHARS: usize = 200;

/// The lock that a run enforced, and what the kernel was told of it.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Enforcement {
    /// The lock file.
    pub lock: String,
    /// The command that approves what was refused.
    pub remedy: String,
    /// Whether everything was let through, and only reported.
    pub warn_only: bool,
    /// The programs that may run, as the lock spells them.
    pub programs: Vec<String>,
    /// The user's folders that may not be changed, by their paths in the sandbox.
    pub read_only: Vec<String>,
}

/// Something that was refused.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
pub struct Refusal {
    /// What kind of thing.
    pub kind: RefusalKind,
    /// The host, the program, the file, the tool or the package.
    pub subject: String,
    /// The tool that was in flight, if just one was.
    pub tool: Option<String>,
    /// False if it went through all the same, and was only warned of.
    pub enforced: bool,
}

/// What kind of thing was refused.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize, JsonSchema,
)]
#[serde(rename_all = "kebab-case")]
pub enum RefusalKind {
    /// A request.
    Host,
    /// Starting a program.
    Program,
    /// A change to one of the user's files.
    Change,
    /// A tool that the lock does not have.
    NewTool,
    /// A tool whose definition is not the lock's.
    ChangedTool,
    /// Instructions that are not the lock's.
    Instructions,
    /// A package that is not the lock's.
    Package,
    /// A hosted server's prompt or resource template that is not the lock's.
    Content,
}

named!(RefusalKind {
    Host => "host", Program => "program", Change => "change", NewTool => "new-tool",
    ChangedTool => "changed-tool", Instructions => "instructions", Package => "package",
    Content => "content",
});

impl Refusal {
    /// What was refused and why, as a noun phrase. The subject is the server's text, and is quoted.
    pub fn describe(&self, has_lock: bool) -> String {
        let quote = |text: &str| serde_json::Value::from(shorten(text, QUOTED_CHARS));
        let subject = quote(&self.subject);
        let during = self.tool.as_deref().map(|tool| format!(" in {}", quote(tool)));
        let during = during.unwrap_or_default();
        match self.kind {
            RefusalKind::Host if has_lock => {
                format!("a request to {subject}{during}, which the lock does not approve")
            }
            RefusalKind::Host => {
                format!("a request to {subject}{during}, which is not an allowed host")
            }
            RefusalKind::Program => {
                format!("running {subject}{during}, which the lock does not list")
            }
            RefusalKind::Change => {
                format!(
                    "a change to {subject}{during}, since the lock shows no change to the user's files"
                )
            }
            RefusalKind::NewTool => format!("the tool {subject}, which the lock does not have"),
            RefusalKind::ChangedTool => {
                format!("the tool {subject}, whose definition is not the lock's")
            }
            RefusalKind::Instructions => {
                "the server's instructions, which are not the lock's".to_owned()
            }
            RefusalKind::Content => format!("{subject}, whose definition is not the lock's"),
            RefusalKind::Package => format!("the package {subject}, which is not the lock's"),
        }
    }

    /// The step by which the user allows it.
    pub fn remedy(&self, enforcement: Option<&Enforcement>) -> String {
        match enforcement {
            Some(it) if self.kind == RefusalKind::Package => {
                format!("scan the server again with --write-lock {}", it.lock)
            }
            Some(it) => it.remedy.clone(),
            None => {
                let is_plain = |c: char| c.is_ascii_alphanumeric() || ".-_:".contains(c);
                let host = if self.subject.chars().all(is_plain) { &self.subject } else { "HOST" };
                format!("add --allow-host {host} to the proxy's flags")
            }
        }
    }
}
