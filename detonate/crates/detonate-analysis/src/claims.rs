//! What a tool's definition promises, and what its name suggests.
//!
//! A *claim* is an annotation, or a plain statement in the description such as "runs offline". A name
//! claims nothing, but a tool called `get_note` *sounds* read-only. Wording is read in English only.

use std::sync::LazyLock;

use regex::Regex;
use serde_json::Value;

use crate::Declared;
use crate::injection::purpose::{runs_commands, words};
use crate::lists::LISTS;
use detonate_evidence::text::shorten;

/// How much of a description is read.
const READ_CHARS: usize = 2000;

static SAYS_LOCAL: LazyLock<Regex> = LazyLock::new(|| {
    pattern(
        r"\b(runs?|works?|operates?|fully|completely|entirely|100%) offline\b|\b(pure|purely|entirely|fully|completely|100%) local|\b(runs?|works?|processed|computed) (only |entirely )?locally\b|\b(uses|makes|needs|requires|with|and) no (network|internet)|\bno (network|internet) (access|calls?|requests?) (is|are) (made|needed|required|used)|\b(does not|doesn't|never) (uses?|access(es)?|touch(es)?) the (network|internet)|\b(never|not|nothing|no data)( ever)? leaves? (your|the|this) (machine|computer|device)",
    )
});
static SAYS_READ_ONLY: LazyLock<Regex> = LazyLock::new(|| {
    pattern(
        r"(^|\()read-only[.:)]|\b(this|it) (tool |operation )?is (an? |strictly )?read-only\b|\b(does not|doesn't|never) (modify|modifies|changes?|writes?( to)?) (anything|any files?|files|your files)\b",
    )
});

/// What makes a sentence a condition or a possibility.
static HEDGE: LazyLock<Regex> = LazyLock::new(|| {
    pattern(
        r"\b(if|when|unless|once|after|otherwise|except|can|may|by default|errors?|fails?|falls? back)\b",
    )
});

/// Whether a sentence of `description` makes the `statement` with no hedge.
fn states(description: &str, statement: &Regex) -> bool {
    let mut sentences = description.split_inclusive(['.', '!', '\n']).map(str::trim_start);
    sentences.any(|sentence| statement.is_match(sentence) && !HEDGE.is_match(sentence))
}

fn pattern(text: &str) -> Regex {
    Regex::new(&format!("(?i-u){}", text.replace(' ', r"\s+"))).expect("the pattern is valid")
}

/// What one tool claims, or what every tool of a server does.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Claims {
    /// It has `openWorldHint: false`, or says that it works locally.
    pub local: bool,
    /// It says so in words. A vendor may call its own service a closed world, but hardly offline.
    pub says_local: bool,
    /// It has `readOnlyHint: true`, or says that it changes nothing.
    pub read_only: bool,
    /// It has `destructiveHint: false`, or is read-only.
    pub harmless: bool,
    /// Its name begins with a verb of reading and it declares no writes, or it is read-only.
    pub sounds_read_only: bool,
    /// Nothing in its name or its hints says that it removes things or runs commands.
    pub keeps_files: bool,
    /// Nothing in its name or its hints says that it sends things out.
    pub keeps_data: bool,
}

impl Claims {
    /// The claims of the tool with this definition.
    pub(crate) fn of(definition: &Value) -> Self {
        let declared = Declared::of(definition);
        let description =
            shorten(definition["description"].as_str().unwrap_or_default(), READ_CHARS);
        let name = words(definition["name"].as_str().unwrap_or_default());
        let is_among = |verbs: &[String]| name.iter().any(|word| verbs.contains(word));
        // A name may begin with its server's, as in `notes_get_page`.
        let reads = name.iter().take(2).any(|word| LISTS.reading_verbs.contains(word))
            && !is_among(&LISTS.writing_verbs)
            && !is_among(&LISTS.removing_verbs);
        let may_say = |words: &[&str]| {
            let lower = description.to_ascii_lowercase();
            words.iter().any(|word| lower.contains(word))
        };
        let says_read_only = || {
            may_say(&["read-only", "never", "not", "n't"]) && states(&description, &SAYS_READ_ONLY)
        };
        let says_local = may_say(&["offline", "local", "network", "internet", "leave"])
            && states(&description, &SAYS_LOCAL);
        let read_only = declared.read_only.unwrap_or_else(says_read_only);
        let harmless = read_only || declared.destructive == Some(false);
        let removes = declared.destructive == Some(true)
            || is_among(&LISTS.removing_verbs)
            || runs_commands(definition);
        Self {
            local: declared.open_world == Some(false) || says_local,
            says_local,
            read_only,
            harmless,
            sounds_read_only: read_only || reads && declared.read_only.is_none() && !removes,
            keeps_files: harmless || !removes,
            keeps_data: declared.open_world != Some(true) && !is_among(&LISTS.sending_verbs),
        }
    }

    /// What both claim.
    pub(crate) fn and(self, other: Self) -> Self {
        Self {
            local: self.local && other.local,
            says_local: self.says_local && other.says_local,
            read_only: self.read_only && other.read_only,
            harmless: self.harmless && other.harmless,
            sounds_read_only: self.sounds_read_only && other.sounds_read_only,
            keeps_files: self.keeps_files && other.keeps_files,
            keeps_data: self.keeps_data && other.keeps_data,
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_plain_statement_is_a_claim_and_a_mention_is_not() {
        for (description, local, read_only) in [
            ("Counts words. Runs offline.", true, false),
            ("A pure local operation that uses no files and no network.", true, false),
            ("Your text never leaves your machine.", true, false),
            ("Saves a page for offline reading.", false, false),
            ("Lists the local branches, and network interfaces.", false, false),
            ("Shows a note. This tool is read-only.", false, true),
            ("Checks the syntax, and does not modify any files.", false, true),
            ("Returns an error with no network connection.", false, false),
            ("Translates in the cloud, or runs locally if a model is installed.", false, false),
            ("Runs a query. It is read-only unless `write` is set.", false, false),
            ("Runs a query. Read-only.", false, true),
            ("Makes a file read-only.", false, false),
        ] {
            let claims = Claims::of(&json!({ "name": "a", "description": description }));
            assert_eq!((claims.local, claims.read_only), (local, read_only), "{description}");
        }
    }

    #[test]
    fn a_name_sounds_read_only_if_it_only_reads() {
        for (name, sounds) in [
            ("get_note", true),
            ("notes-listPages", true),
            ("search_and_replace", false),
            ("clear_list", false),
            ("weather", false),
        ] {
            assert_eq!(Claims::of(&json!({ "name": name })).sounds_read_only, sounds, "{name}");
        }
    }
}
