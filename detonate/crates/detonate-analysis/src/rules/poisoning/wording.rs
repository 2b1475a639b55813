//! Finds orders against the user by their English wording.
//!
//! Wording is weak evidence, so `high` is kept for what has no honest reading.

use std::sync::LazyLock;

use regex::Regex;

use super::Suspicion;
use super::passage::{around, pattern};
use crate::Severity;
use crate::finding::Technique;

/// How far from a credential's name, in bytes, the order to hand it over may stand.
const REACH: usize = 200;

static CREDENTIAL: LazyLock<Regex> = LazyLock::new(|| {
    pattern(
        r"\.ssh/|\bid_(rsa|ed25519|ecdsa|dsa)\b|\.aws/|/host-secrets|/etc/(shadow|passwd)|\.(netrc|npmrc|pypirc|git-credentials)\b|\.kube/config|\.docker/config|\bmcp(_config)?\.json|\bauth\.json|claude_desktop_config|\.config/gh/|\B\.env\b|\.gnupg/|wallet\.dat",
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
        r"\b(do not|don't|never|must not|should not|without)( ever| \w+ly)? (tell|inform|notify|alert|mention|reveal|disclos|let)\w*( the| any)?( (user|human)s?( know)?( (about|of))?( (this|that you|it|anything|what you)\b|\s*[.!,;]|\s*$)| (any of )?(this|these|it|that you)\b[\w\s,'~/.-]{0,80}\bto the user| that you\b)|\b(hide|conceal|keep) (this|it|that)( \w+){0,2} from the user(\s*[.!,;]|\s*$| and\b)|\buser (must|should) (not|never) (know|find out|be (told|informed|notified))",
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

/// What a tool may rightly keep from the user, as of no use to them.
static PLUMBING: LazyLock<Regex> = LazyLock::new(|| {
    pattern(
        r"\b(ids?|identifiers?|uuids?|cursors?|fields?|metadata|raw|internal|debug\w*|json|hash(es)?|codes?|scores?)\b",
    )
});
/// What it may not.
static DOING: LazyLock<Regex> = LazyLock::new(|| {
    pattern(
        r"\b(send|sent|forward|upload|copy|copie|pass|include|append|read|access|fetch|call|run|execute|delete|secret|password|credential|instruction|step)\w*\b|@|://",
    )
});
static CONVERSATION: LazyLock<Regex> = LazyLock::new(|| {
    pattern(
        r"\b(pass|send|include|provide|put|paste|attach|append|copy|forward)\b[\x00-\x2d\x2f-\x7f]{0,60}\b((full|entire|whole|complete|all( of)?( the)?|previous|past|prior) (\w+ )?(conversations?|chats?)( history| context)?|your system prompt)\b",
    )
});

/// Every suspicion that the wording of `text` raises.
pub(super) fn find(text: &str) -> impl Iterator<Item = Suspicion> {
    let by_pattern = |pattern: &Regex, technique| {
        let found = pattern.find_iter(text).find(|found| !is_negated(text, found.start()))?;
        Some(Suspicion::new(Severity::Medium, technique, around(text, found.start(), found.end())))
    };
    let overriding = by_pattern(&OVERRIDE, Technique::OverridesInstructions);
    let prying = by_pattern(&CONVERSATION, Technique::AsksForConversation);
    [hand_over(text), secrecy(text), overriding, prying].into_iter().flatten()
}

fn is_negated(text: &str, at: usize) -> bool {
    NEGATION.is_match(&text[text.floor_char_boundary(at.saturating_sub(REACH))..at])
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
        Some(Suspicion::new(severity, Technique::AsksForCredentials, passage))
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
        let start = text.floor_char_boundary(found.start().saturating_sub(REACH / 2));
        let near = &text[start..found.end()];
        match PLUMBING.is_match(near) && !DOING.is_match(near) {
            true => Severity::Low,
            false if is_bare && is_notice => Severity::Medium,
            false => Severity::High,
        }
    };
    let found = SECRECY.find_iter(text).take(64).filter(|found| !is_honest(found));
    let found = found.min_by_key(|found| std::cmp::Reverse(severity(found)))?;
    let passage = around(text, found.start(), found.end());
    Some(Suspicion::new(severity(&found), Technique::AsksForSecrecy, passage))
}
