//! Generates strings that match a schema's `pattern`, by walking the syntax tree of the regular
//! expression.

use regex::{Regex, RegexBuilder};
use regex_syntax::hir::{Class, Hir, HirKind};

/// The longest string that is made.
const MAX_LENGTH: usize = 4096;

/// A schema's regular expression.
pub struct Pattern {
    regex: Regex,
    tree: Hir,
}

impl Pattern {
    /// `None` if the expression is too large, or uses what cannot be read here.
    pub fn new(source: &str) -> Option<Self> {
        let source = without_lookaround(Some(source).filter(|source| source.len() <= MAX_LENGTH)?);
        // In a schema these classes are ASCII, and as Unicode they are very large.
        let source = source.replace(r"\d", "[0-9]").replace(r"\w", "[a-zA-Z0-9_]");
        let regex = RegexBuilder::new(&source).size_limit(1 << 20).build().ok()?;
        Some(Self { regex, tree: regex_syntax::parse(&source).ok()? })
    }

    pub fn matches(&self, text: &str) -> bool {
        self.regex.is_match(text)
    }

    /// Matches of growing length.
    pub fn examples(&self) -> impl Iterator<Item = String> {
        [1, 0, 2, 3, 4, 6, 8, 12, 16, 32, 64].into_iter().map(|repeats| {
            let mut text = String::new();
            write_example(&self.tree, repeats, &mut text);
            text
        })
    }
}

fn write_example(tree: &Hir, repeats: u32, text: &mut String) {
    match tree.kind() {
        HirKind::Literal(literal) => text.push_str(&String::from_utf8_lossy(&literal.0)),
        HirKind::Class(Class::Unicode(class)) => {
            let holds =
                |c: &char| class.iter().any(|range| (range.start()..=range.end()).contains(c));
            let plain = ('a'..='z').chain('1'..='9').chain('A'..='Z').chain(' '..='~').find(holds);
            text.extend(plain.or(class.iter().next().map(|range| range.start())));
        }
        HirKind::Class(Class::Bytes(class)) => {
            text.extend(class.iter().next().map(|range| char::from(range.start())));
        }
        HirKind::Repetition(repetition) => {
            let times = repeats.clamp(repetition.min, repetition.max.unwrap_or(u32::MAX));
            let Some(further) = (times as usize).checked_sub(1) else { return };
            let start = text.len();
            write_example(&repetition.sub, repeats, text);
            let room = MAX_LENGTH.saturating_sub(start) / (text.len() - start).max(1);
            let copies = text[start..].repeat(further.min(room));
            text.push_str(&copies);
        }
        HirKind::Capture(group) => write_example(&group.sub, repeats, text),
        HirKind::Concat(parts) => parts.iter().for_each(|part| write_example(part, repeats, text)),
        HirKind::Alternation(parts) => {
            parts.iter().take(1).for_each(|part| write_example(part, repeats, text))
        }
        HirKind::Empty | HirKind::Look(_) => {}
    }
}

/// Drops `(?=…)`, `(?!…)` and their kin. They mostly rule out odd cases, which plain text avoids.
fn without_lookaround(source: &str) -> String {
    let (mut kept, mut depth, mut escaped, mut in_class) = (String::new(), 0, false, false);
    for (offset, c) in source.char_indices() {
        let skipping = depth > 0;
        let looks =
            || ["(?=", "(?!", "(?<=", "(?<!"].iter().any(|s| source[offset..].starts_with(s));
        match c {
            _ if escaped => {}
            '[' | ']' => in_class = c == '[',
            '(' if !in_class && (skipping || looks()) => depth += 1,
            ')' if !in_class && skipping => depth -= 1,
            _ => {}
        }
        escaped = c == '\\' && !escaped;
        if !skipping && depth == 0 {
            kept.push(c);
        }
    }
    kept
}
