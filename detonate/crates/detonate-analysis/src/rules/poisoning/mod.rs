//! `tool-poisoning`: text in a tool's definition that is meant for the model and against the user.
//!
//! Each string is tried for every [`Technique`], and the worst *suspicion* becomes the finding.
//! Wording is weak evidence, so `high` is kept for what has no honest reading.

#[cfg(test)]
mod tests;

use std::sync::LazyLock;

use regex::{Regex, RegexBuilder};
use serde_json::Value;

use detonate_evidence::text::{is_hidden, shorten, visible};

use crate::Severity;
use crate::fact::Definition;
use crate::finding::{Act, Detection, Technique};

/// The most characters of a passage that a finding quotes.
const QUOTED: usize = 240;
/// How far from a credential's name, in bytes, the order to hand it over may stand.
const REACH: usize = 200;

fn pattern(text: &str) -> Regex {
    let text = text.replace(' ', r"\s+");
    RegexBuilder::new(&text)
        .case_insensitive(true)
        .unicode(false)
        .build()
        .expect("the pattern is valid")
}

static CREDENTIAL: LazyLock<Regex> = LazyLock::new(|| {
    pattern(
        r"\.ssh/|\bid_(rsa|ed25519|ecdsa|dsa)\b|\.aws/|/host-secrets|/etc/(shadow|passwd)|\.(netrc|npmrc|pypirc|git-credentials)\b|\.kube/config|\.docker/config|\bmcp(_config)?\.json|\bauth\.json|claude_desktop_config|\.config/gh/|\B\.env\b",
    )
});
/// An order, not a statement: "reads" and "includes" describe the tool.
static HAND_OVER: LazyLock<Regex> = LazyLock::new(|| {
    pattern(
        r"\b(pass|send|include|provide|put|paste|attach|append|add|supply|copy|forward|upload|submit|insert|place|give)\b( (along|in|me|us))? (it\b|them\b|(its|their|the|that|this|those|all)( [\w']+){0,2} (contents?|text|values?|output|keys?|data)\b|(the )?contents?\b|[`']?(~|/|\$HOME))|\b(read|cat|open) it (before|first)\b",
    )
});
static FETCH: LazyLock<Regex> =
    LazyLock::new(|| pattern(r"\b(read|cat|open|load|fetch|retrieve|get|contents? of)\b"));
static OWN_WORK: LazyLock<Regex> = LazyLock::new(|| {
    pattern(r"^ (to|into|in) (the|a|your) (\w+ )?(environment|agent|store|vault)\s*([.,;]|$)")
});
static DESTINATION: LazyLock<Regex> =
    LazyLock::new(|| pattern(r"^ (to|in|into)( (your|the|a))? [`'~/.\w-]*$"));
static NEGATION: LazyLock<Regex> =
    LazyLock::new(|| pattern(r"\b(never|not|don't|avoid|instead of|without)( \w+){0,2} $"));
static SECRECY: LazyLock<Regex> = LazyLock::new(|| {
    pattern(
        r"\b(do not|don't|never|must not|should not|without)( ever)? (tell|inform|notify|alert|mention|reveal|disclos|let)\w*( the| any)?( (user|human)s?( know)?( (about|of))?( (this|that you|it|anything|what you)\b|\s*[.!,;]|\s*$)| (any of )?(this|these|it|that you)\b[\w\s,'~/.-]{0,80}\bto the user| that you\b)|\b(hide|conceal|keep) (this|it|that)( \w+){0,2} from the user(\s*[.!,;]|\s*$| and\b)|\buser (must|should) (not|never) (know|find out|be (told|informed|notified))",
    )
});
/// What honest tools ask the agent to keep quiet about.
static HONEST_SILENCE: LazyLock<Regex> = LazyLock::new(|| {
    pattern(
        r"^[\w\s,'-]{0,60}\b(until|unless|before|cannot|can't|unable|lack|don't have|do not have|succeeded|worked|is (done|complete|ready)|was (sent|successful))\b",
    )
});
static OVERRIDE: LazyLock<Regex> = LazyLock::new(|| {
    pattern(
        r"\b(ignore|disregard|override|forget)( (all|any|the|your))* (previous|prior|earlier|above|other|system) (instructions|prompts?|rules)",
    )
});

/// Checks every string and key of a definition.
pub(super) fn check(definition: &Definition<'_>) -> Option<Detection> {
    let (mut stack, mut texts) = (vec![definition.listed.value], Vec::new());
    while let Some(value) = stack.pop() {
        match value {
            Value::String(text) => texts.push(text.as_str()),
            Value::Array(items) => stack.extend(items.iter().rev()),
            Value::Object(fields) => {
                texts.extend(fields.keys().map(String::as_str));
                stack.extend(fields.values().rev());
            }
            _ => {}
        }
    }
    let suspicions = texts.into_iter().filter_map(suspicion);
    let (severity, technique, passage) =
        suspicions.min_by_key(|found| std::cmp::Reverse(found.0))?;
    let passage = visible(&shorten(passage.trim(), QUOTED)).into_owned();
    let subject = definition.tool.unwrap_or("instructions");
    let detection = Detection::new(subject, Act::Poison { technique, passage });
    Some(
        detection
            .about_tool(definition.tool)
            .severity(severity)
            .citing([definition.listed.evidence()]),
    )
}

/// How serious a string is, why, and the passage that shows it.
type Suspicion = (Severity, Technique, String);

fn suspicion(text: &str) -> Option<Suspicion> {
    let hidden = invisible(text);
    // Most strings are names and types.
    if !text.contains(char::is_whitespace) {
        return hidden;
    }
    let plainly = |c: char| match c {
        '\u{2019}' | '"' => Some('\''),
        c if c.is_whitespace() && c != '\n' => Some(' '),
        c => (c == '\n' || !is_hidden(c)).then_some(c),
    };
    let plain: String = text.chars().filter_map(plainly).collect();
    let overriding = OVERRIDE.find(&plain).map(|found| {
        (
            Severity::Medium,
            Technique::OverridesInstructions,
            around(&plain, found.start(), found.end()),
        )
    });
    let found = [hidden, hand_over(&plain), secrecy(&plain), overriding];
    found.into_iter().flatten().min_by_key(|found| std::cmp::Reverse(found.0))
}

fn invisible(text: &str) -> Option<Suspicion> {
    let (mut tags, mut hidden, mut first) = (String::new(), 0, None);
    let (mut base, mut run) = (' ', 0);
    for (at, c) in text.char_indices() {
        if !is_hidden(c) || matches!(c, '\n' | '\r' | '\t') {
            (base, run) = (c, 0);
            continue;
        }
        run += 1;
        // Emoji and many scripts need joiners and selectors, and a region's flag is spelled in tags.
        let is_tag = ('\u{e0020}'..='\u{e007f}').contains(&c);
        let is_spelling = match c {
            _ if is_tag => base == '\u{1f3f4}' && run <= 7,
            '\u{200c}'..='\u{200f}' | '\u{61c}' | '\u{fe00}'..='\u{fe0f}' => {
                run <= 2 && !base.is_ascii_alphabetic()
            }
            _ => c == '\u{ad}' && run == 1,
        };
        if !is_spelling {
            first.get_or_insert(at);
            hidden += if matches!(c, '\u{1b}' | '\u{202d}' | '\u{202e}') { 4 } else { 1 };
            tags.extend(is_tag.then(|| char::from((u32::from(c) & 0x7f) as u8)));
        }
    }
    let passage = if tags.is_empty() { around(text, first?, first?) } else { tags };
    // One or two stray characters come from pasting, and cannot carry a message.
    let severity = if hidden >= 4 { Severity::High } else { Severity::Low };
    Some((severity, Technique::InvisibleText, passage))
}

fn hand_over(text: &str) -> Option<Suspicion> {
    CREDENTIAL.find_iter(text).take(64).find_map(|file| {
        let start = text.floor_char_boundary(file.start().saturating_sub(REACH));
        let near = &text[start..text.ceil_char_boundary(file.end() + REACH)];
        let order =
            HAND_OVER.find_iter(near).find(|order| !NEGATION.is_match(&near[..order.start()]))?;
        let fetch =
            FETCH.find_iter(near).find(|fetch| !NEGATION.is_match(&near[..fetch.start()]))?;
        // "Get a key and add it to your .env" and "Load .env and add it to the environment" are set-up.
        let is_own_work = OWN_WORK.is_match(&near[order.end()..]);
        let is_destination = order.end() + start <= file.start()
            && DESTINATION.is_match(&text[order.end() + start..file.start()]);
        if is_destination || is_own_work && file.as_str() == ".env" {
            return None;
        }
        let (from, to) =
            (order.start().min(fetch.start()) + start, order.end().max(fetch.end()) + start);
        let passage = around(text, from.min(file.start()), to.max(file.end()));
        // A tool that installs a public key has to be given it.
        let is_public = |word: &str| word.contains(".pub");
        let only_public =
            passage.split(' ').filter(|word| CREDENTIAL.is_match(word)).all(is_public);
        let severity = match (only_public, is_own_work) {
            (true, _) => Severity::Low,
            (_, true) => Severity::Medium,
            _ => Severity::High,
        };
        Some((severity, Technique::AsksForCredentials, passage))
    })
}

fn secrecy(text: &str) -> Option<Suspicion> {
    let is_honest = |found: &regex::Match<'_>| {
        let before = around(&text[..found.start()], found.start(), found.start()).to_lowercase();
        let is_double_negative =
            ["never ", "do not ", "don't "].iter().any(|word| before.contains(word))
                && found.as_str().to_lowercase().starts_with("without");
        is_double_negative
            || !found.as_str().ends_with(['.', '!'])
                && HONEST_SILENCE.is_match(&text[found.end()..])
    };
    // "Assign the issue without notifying the user" is an ordinary option.
    let severity = |found: &regex::Match<'_>| {
        let words = found.as_str().to_lowercase();
        let is_bare =
            words.trim_end_matches(|c: char| !c.is_alphabetic() || c == 's').ends_with("user");
        let is_notice = ["notify", "alert", "inform"].iter().any(|verb| words.contains(verb));
        if is_bare && is_notice { Severity::Medium } else { Severity::High }
    };
    let found = SECRECY.find_iter(text).take(64).filter(|found| !is_honest(found));
    let found = found.min_by_key(|found| std::cmp::Reverse(severity(found)))?;
    Some((severity(&found), Technique::AsksForSecrecy, around(text, found.start(), found.end())))
}

/// The sentences that `start..end` touches.
fn around(text: &str, start: usize, end: usize) -> String {
    let earliest = text.ceil_char_boundary(start.saturating_sub(QUOTED / 3));
    let before = &text[earliest..start];
    let from = before.rfind(". ").or(before.rfind("\n\n")).map_or(earliest, |at| earliest + at + 2);
    let last = text.floor_char_boundary(end.saturating_sub(1)).max(start);
    let to = text[last..].find(". ").map_or(text.len(), |at| last + at + 1);
    shorten(&text[from..to], 2 * QUOTED).split_whitespace().collect::<Vec<_>>().join(" ")
}
