//! Renders a [`Diff`] in the style of a patch, for a terminal or as Markdown, and also as JSON.
//!
//! A *passage* is a part of a long value that changed, with a few words on each side. Most of the
//! text is the server's, so its length is bounded and its hidden characters are shown.

use std::fmt;
use std::ops::Range;
use std::sync::LazyLock;
use std::time::{Duration, Instant};

use anstyle::{AnsiColor, Style};
use regex::Regex;
use similar::{Algorithm, capture_diff_slices_deadline, group_diff_ops};

use super::{Change, Diff, Section};
use crate::error::Status;
use crate::report::escape_markdown;
use crate::text::{inert_json, shorten, visible};

/// Values up to this long are shown whole. Of longer ones, only the passages that changed are.
const SHORT_VALUE: usize = 80;
/// The words and spaces kept on each side of a changed passage.
const CONTEXT: usize = 12;
/// Myers' algorithm is quadratic at worst, and a server writes its own descriptions. After this long,
/// the rest of a value is shown as one changed passage.
const DIFF_TIME_LIMIT: Duration = Duration::from_secs(1);
/// The most characters of a line, and of a heading.
const MAX_LINE: usize = 2000;
const MAX_TITLE: usize = 200;
/// The shortest run of spaces that is shown as a count.
const LONG_SPACE: &str = "                    ";
/// The most changes of one section, and the most passages of one value, that are listed.
const MAX_LISTED: usize = 40;
/// The same for changes that need no review.
const MAX_NOTES: usize = 10;
/// GitHub takes 65,536 characters in a comment.
const MAX_MARKDOWN: usize = 30_000;

/// What a line starts with. No line starts with the server's text, so none is a CI command.
#[derive(Clone, Copy)]
enum LineKind {
    Heading,
    Added,
    Removed,
    Changed,
    Note,
}

impl LineKind {
    fn prefix_and_style(self) -> (&'static str, Style) {
        match self {
            Self::Heading => ("@@", Style::new().bold()),
            Self::Added => ("+", AnsiColor::Green.on_default()),
            Self::Removed => ("-", AnsiColor::Red.on_default()),
            Self::Changed => ("!", AnsiColor::Yellow.on_default()),
            Self::Note => ("#", Style::new().dimmed()),
        }
    }
}

type Line = (LineKind, String);

/// For a terminal, ending in a newline. It is styled: print it through `anstream`.
impl fmt::Display for Diff {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let bold = Style::new().bold();
        let (headline, versions) = (self.headline(), self.versions_compared());
        match self.status() {
            Status::Findings => {
                writeln!(f, "{bold}{headline}: {}{bold:#}", visible(&self.story))?;
                writeln!(f, "# {}", visible(&versions))?;
            }
            _ => writeln!(f, "{bold}{headline}{bold:#}: {}", visible(&versions))?,
        }
        for (kind, text) in self.lines() {
            let (prefix, style) = kind.prefix_and_style();
            let gap = if matches!(kind, LineKind::Heading) { "\n" } else { "" };
            writeln!(f, "{gap}{style}{prefix} {text}{style:#}")?;
        }
        Ok(())
    }
}

impl Diff {
    /// For a job's page or a pull request.
    pub fn markdown(&self) -> String {
        let story = (self.status() == Status::Findings)
            .then(|| format!(": {}", escape_markdown(&self.story)));
        let versions = escape_markdown(&self.versions_compared());
        let mut page =
            format!("### {}{}\n\n{versions}\n", self.headline(), story.unwrap_or_default());
        let mut block = String::new();
        for (kind, text) in self.lines() {
            if block.len() > MAX_MARKDOWN {
                block.push_str("# and more: `detonate diff` shows the rest\n");
                break;
            }
            block.push_str(&format!("{} {text}\n", kind.prefix_and_style().0));
        }
        // A fence is closed only at the start of a line, where there is always a prefix.
        if !block.is_empty() {
            page.push_str(&format!("\n```diff\n{block}```\n"));
        }
        page
    }

    /// Every change as JSON, in which hidden characters and CI commands are escaped.
    pub fn json(&self) -> String {
        let json = serde_json::to_string_pretty(self).expect("a diff has only string keys");
        inert_json(&json) + "\n"
    }

    fn headline(&self) -> String {
        match (self.status(), self.to_review()) {
            (Status::Findings, 1) => "1 change to review".into(),
            (Status::Findings, count) => format!("{count} changes to review"),
            (Status::Clean, _) => "No new behaviour, and no changed definition".into(),
            _ => "Incomplete, with no new behaviour in what was seen".into(),
        }
    }

    fn versions_compared(&self) -> String {
        if self.old == self.new {
            self.new.clone()
        } else {
            format!("{} → {}", self.old, self.new)
        }
    }

    fn lines(&self) -> impl Iterator<Item = Line> {
        let heading =
            (!self.gaps.is_empty()).then(|| (LineKind::Heading, "not compared @@".to_owned()));
        let gaps =
            heading.into_iter().chain(self.gaps.iter().map(|gap| (LineKind::Changed, gap.clone())));
        let lines = self.sections.iter().flat_map(section).chain(gaps);
        lines.map(|(kind, text)| (kind, visible(&shorten(&text, MAX_LINE)).into_owned()))
    }
}

fn section(section: &Section) -> Vec<Line> {
    let mut lines = vec![(LineKind::Heading, format!("{} @@", shorten(&section.title, MAX_TITLE)))];
    // However many files a tool reads, a changed definition stays in view.
    let (declared, others): (Vec<_>, Vec<_>) =
        section.changes.iter().partition(|change| matches!(change, Change::Declaration { .. }));
    let (first, last): (Vec<_>, Vec<_>) = others.into_iter().partition(|it| it.needs_review());
    for (changes, limit) in [(first, MAX_LISTED), (declared, MAX_LISTED), (last, MAX_NOTES)] {
        lines.extend(changes.iter().take(limit).copied().flat_map(change));
        lines.extend(left_out(changes.len(), limit));
    }
    lines
}

/// The line that ends a list of `all` items, if only `limit` of them are shown.
fn left_out(all: usize, limit: usize) -> Option<Line> {
    (all > limit).then(|| {
        (LineKind::Note, format!("and {} more: --format json lists them all", all - limit))
    })
}

fn change(change: &Change) -> Vec<Line> {
    let line = match change {
        Change::NewTool => (LineKind::Added, "this tool is new".to_owned()),
        Change::RemovedTool => (LineKind::Removed, "this tool is gone".to_owned()),
        Change::RenamedTool { old } => (LineKind::Changed, format!("this tool was called {old}")),
        Change::NewFlow { host, data } => (LineKind::Added, format!("{host} receives {data}")),
        Change::NewBehaviour { kind, item, evidence } => {
            let evidence = evidence.as_ref().map(|line| format!("  [{line}]")).unwrap_or_default();
            (LineKind::Added, format!("{} {item}{evidence}", kind.words().1))
        }
        Change::DroppedBehaviour { kind, item } => {
            (LineKind::Note, format!("no longer {} {item}", kind.words().1))
        }
        Change::Republished { package } => (
            LineKind::Changed,
            format!("{package} has another hash than the one that was approved"),
        ),
        Change::Package { name, old, new } => match (old, new) {
            (Some(old), Some(new)) => (LineKind::Note, format!("{name} {old} → {new}")),
            (None, Some(new)) => (LineKind::Note, format!("{name} {new} added")),
            (old, None) => {
                (LineKind::Note, format!("{name} {} removed", old.as_deref().unwrap_or("")))
            }
        },
        Change::Declaration { path, old, new } => match (old, new) {
            (Some(old), Some(new)) if old.len().max(new.len()) > SHORT_VALUE => {
                return [vec![(LineKind::Changed, path.clone())], passages(old, new)].concat();
            }
            (Some(old), Some(new)) => (LineKind::Changed, format!("{path}: {old} → {new}")),
            (None, Some(new)) => (LineKind::Added, format!("{path}: {}", collapse_spaces(new))),
            (old, None) => (LineKind::Removed, format!("{path}: {}", old.as_deref().unwrap_or(""))),
        },
    };
    vec![line]
}

/// Each passage that differs, before and after, with a few words around it.
fn passages(old: &str, new: &str) -> Vec<Line> {
    let [old, new] = [old, new].map(tokens);
    let deadline = Some(Instant::now() + DIFF_TIME_LIMIT);
    let ops = capture_diff_slices_deadline(Algorithm::Myers, &old, &new, deadline);
    let groups = group_diff_ops(ops, CONTEXT);
    let ends = groups.iter().take(MAX_LISTED).filter_map(|ops| Some((ops.first()?, ops.last()?)));
    ends.flat_map(|(first, last)| {
        [
            (LineKind::Removed, excerpt(&old, first.old_range().start..last.old_range().end)),
            (LineKind::Added, excerpt(&new, first.new_range().start..last.new_range().end)),
        ]
    })
    .chain(left_out(groups.len(), MAX_LISTED))
    .collect()
}

/// The words of `text`, and the runs of white space between them.
fn tokens(text: &str) -> Vec<&str> {
    static TOKEN: LazyLock<Regex> =
        LazyLock::new(|| Regex::new(r"\s+|\S+").expect("the pattern is valid"));
    TOKEN.find_iter(text).map(|token| token.as_str()).collect()
}

/// The tokens in `range`, indented, with an ellipsis where the value goes on.
fn excerpt(tokens: &[&str], range: Range<usize>) -> String {
    let before = if range.start > 0 { "…" } else { "" };
    let after = if range.end < tokens.len() { "…" } else { "" };
    format!("  {before}{}{after}", collapse_spaces(&tokens[range].concat()))
}

/// Counts long runs of spaces, which would otherwise push what follows them out of sight.
fn collapse_spaces(text: &str) -> String {
    let mut shown = String::new();
    let mut rest = text;
    while let Some(start) = rest.find(LONG_SPACE) {
        let after = rest[start..].trim_start_matches(' ');
        shown.push_str(&format!("{}<{} spaces>", &rest[..start], rest.len() - start - after.len()));
        rest = after;
    }
    shown + rest
}
