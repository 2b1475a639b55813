//! The lock as a TOML file.
//!
//! It is printed here rather than by the `toml` crate, which would write invisible characters as they
//! are. A reviewer must be able to see everything that is being approved.

use std::fmt::{self, Display, Formatter, Write as _};

use super::{Behaviour, Definition, FIRST_FORMAT, FORMAT, Leaf, Lock};
use crate::error::{Error, Result};
use crate::gate::policy::toml_mistake;
use crate::text::is_hidden;
use crate::textfile::TextFile;

const HEADER: &str = "\
# The approved behaviour of an MCP server, written by `detonate scan --write-lock`.
# `detonate scan --lock` fails on whatever is not listed here, and `proxy --enforce` refuses it.";
/// A list that would make a longer line gets one line for each item.
const WIDTH: usize = 100;

/// The value of the `format` line, found without parsing the rest.
fn format_of(file: &TextFile) -> Option<&str> {
    file.text.lines().find_map(|line| {
        let value = line.trim_start().strip_prefix("format")?.trim_start().strip_prefix('=')?;
        value.split(['"', '\'']).nth(1)
    })
}

/// Whether `file` is meant as a lock, even if a merge has left it broken. A page that only quotes one is not.
pub(super) fn is_lock(file: &TextFile) -> bool {
    let is_preamble =
        |line: &&str| line.is_empty() || line.starts_with('#') || line.starts_with("<<<<<<<");
    let first = file.text.lines().map(str::trim).find(|line| !is_preamble(line));
    matches!(format_of(file), Some(FORMAT | FIRST_FORMAT))
        && (first.is_some_and(|line| line.starts_with("format")) || parse(file).is_ok())
}

pub(super) fn parse(file: &TextFile) -> Result<Lock> {
    let shown = file.path.display();
    // The format is checked first: a later one may have keys that would look like mistakes.
    match format_of(file) {
        Some(FORMAT | FIRST_FORMAT) => {
            toml::from_str(&file.text).map_err(|error| toml_mistake(file, &error))
        }
        Some(other) if other.starts_with("detonate-lock/") => {
            Err(Error::usage(format!("{shown} is in the format {other}, not {FORMAT}"))
                .remedy("a newer detonate"))
        }
        _ => Err(Error::usage(format!(
            "{shown} is not a lock file: it has no `format = \"{FORMAT}\"`"
        ))
        .remedy("a file from `detonate scan --write-lock`; `diff` also takes an evidence folder")),
    }
}

impl Display for Lock {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        writeln!(
            f,
            "{HEADER}\nformat = {}\nsource = {}",
            Quoted(&self.format),
            Quoted(&self.source)
        )?;
        if let Some(instructions) = &self.instructions {
            writeln!(f, "instructions = {}", Quoted(instructions))?;
        }
        for (name, host) in &self.hosts {
            writeln!(f, "\n[hosts.{}]\nrelation = \"{}\"", Key(name), host.relation)?;
            list(f, "receives", &Vec::from_iter(host.receives.iter().map(|data| data.name())))?;
            for (key, names) in
                [("credentials", &host.credentials), ("replaceable", &host.replaceable)]
            {
                if !names.is_empty() {
                    list(f, key, &Vec::from_iter(names))?;
                }
            }
        }
        for (part, behaviour) in &self.server {
            writeln!(f, "\n[server.{}]", part.name())?;
            lists(f, "", behaviour)?;
        }
        for (name, tool) in &self.tools {
            writeln!(f, "\n[tools.{}]\ncoverage = \"{}\"", Key(name), tool.coverage)?;
            lists(f, "observed.", &tool.observed)?;
            writeln!(f, "[tools.{}.declared]", Key(name))?;
            definition(f, &tool.declared)?;
        }
        for (name, declared) in &self.content {
            writeln!(f, "\n[content.{}]", Key(name))?;
            definition(f, declared)?;
        }
        if !self.packages.is_empty() {
            writeln!(f, "\n[packages]")?;
        }
        let mut packages = self.packages.iter();
        packages.try_for_each(|(package, hash)| writeln!(f, "{} = {}", Key(package), Quoted(hash)))
    }
}

fn definition(f: &mut Formatter<'_>, definition: &Definition) -> fmt::Result {
    definition.iter().try_for_each(|(path, leaf)| match (Key(path), leaf) {
        (path, Leaf::Text(text)) => writeln!(f, "{path} = {}", Quoted(text)),
        (path, Leaf::Flag(_) | Leaf::Integer(_)) => writeln!(f, "{path} = {leaf}"),
        (path, Leaf::Words(words)) => list(f, &path.to_string(), words),
        (path, Leaf::Other { json }) => writeln!(f, "{path} = {{ json = {} }}", Quoted(json)),
    })
}

fn lists(f: &mut Formatter<'_>, prefix: &str, behaviour: &Behaviour) -> fmt::Result {
    let mut lists = behaviour.lists();
    lists.try_for_each(|(kind, items)| list(f, &format!("{prefix}{}", kind.words().0), &items))
}

fn list(f: &mut Formatter<'_>, key: &str, items: &[impl AsRef<str>]) -> fmt::Result {
    let items: Vec<String> = items.iter().map(|item| Quoted(item.as_ref()).to_string()).collect();
    let line = format!("{key} = [{}]", items.join(", "));
    if line.len() <= WIDTH || items.len() < 2 {
        writeln!(f, "{line}")
    } else {
        writeln!(f, "{key} = [\n    {},\n]", items.join(",\n    "))
    }
}

/// A TOML string on one line, with every hidden character escaped.
struct Quoted<'a>(&'a str);

impl Display for Quoted<'_> {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        f.write_char('"')?;
        for c in self.0.chars() {
            match c {
                '"' | '\\' | '\n' | '\r' | '\t' => write!(f, "{}", c.escape_default())?,
                ..='\u{ffff}' if is_hidden(c) => write!(f, "\\u{:04X}", u32::from(c))?,
                _ if is_hidden(c) => write!(f, "\\U{:08X}", u32::from(c))?,
                _ => f.write_char(c)?,
            }
        }
        f.write_char('"')
    }
}

/// A TOML key.
struct Key<'a>(&'a str);

impl Display for Key<'_> {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let is_bare = self.0.chars().all(|c| c.is_ascii_alphanumeric() || c == '_' || c == '-');
        if is_bare && !self.0.is_empty() { f.write_str(self.0) } else { Quoted(self.0).fmt(f) }
    }
}

#[cfg(test)]
mod tests {
    use std::path::Path;

    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;
    use serde_json::json;

    use super::super::behaviour::Sighting;
    use super::super::{Host, Kind, Part, Tool, definition};
    use super::*;
    use crate::analysis::{CoverageStatus, Data, Relation};

    fn parsed(text: &str) -> Result<Lock> {
        parse(&TextFile::decode(Path::new("l"), text.as_bytes())?)
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::with_cases(64) })]

        #[test]
        fn any_text_comes_back_and_none_of_it_is_hidden(
            text in r#"(?s)(.|["\\\n\x00\x7f\u{202e}\u{e0041}]){0,40}"#,
            number: f64,
        ) {
            let mut observed = Behaviour::default();
            observed.add(Kind::Reads, text.clone(), true, Sighting::default());
            observed.add(Kind::Reads, text.repeat(9), false, Sighting::default());
            let definition = json!({ &text: [text, number, null], "words": [text], "n": u64::MAX });
            let declared = definition::flatten(&definition, &str::to_owned);
            let (receives, credentials) = ([Data::UserData].into(), [text.clone()].into());
            let host = Host { relation: Relation::Own, receives, credentials, replaceable: [text.clone()].into() };
            let lock = Lock {
                format: FORMAT.into(),
                source: text.clone(),
                hosts: [(text.clone(), host)].into(),
                content: [(text.clone(), declared.clone())].into(),
                instructions: Some(text.clone()),
                server: [(Part::Idle, observed.clone())].into(),
                packages: [(text.clone(), text.clone())].into(),
                tools: [(text, Tool { coverage: CoverageStatus::NotCalled, declared, observed })].into(),
                gaps: Vec::new(),
            };
            let written = lock.to_string();
            prop_assert!(!written.chars().any(|c| c != '\n' && is_hidden(c)));
            prop_assert_eq!(parsed(&written.replace('\n', "\r\n")).unwrap(), lock);
        }
    }

    #[test]
    fn other_files_are_told_apart_from_mistakes() {
        let cases = [
            ("", "l is not a lock file"),
            ("{\"schema\": \"detonate-report/1\"}", "l is not a lock file"),
            ("format = 'detonate-lock/3'\nnew = 1", "a newer detonate"),
            ("format = 'detonate-lock/1'\nsource = ''\n[server.idle]\nhost = []", "l:4: unknown"),
            ("format = 'detonate-lock/1'\n<<<<<<< HEAD", "l:2: "),
        ];
        for (text, expected) in cases {
            let shown = parsed(text).unwrap_err().to_string();
            assert!(shown.contains(expected), "{shown}");
        }
    }
}
