//! Reads the versions in the lock files that npm and pip cannot read themselves.

use std::path::Path;

use regex::Regex;

use crate::package::tree;
use detonate_broker::sandbox::interpreters::Language;

const TOML: &str = r#"(?m)^name = "([^"]+)"\r?\nversion = "([^"]+)""#;

/// Each file, with a pattern for one package's name and version in it.
const FILES: [(Language, &str, &str); 7] = [
    (
        Language::Node,
        "pnpm-lock.yaml",
        r#"(?m)^  ['"]?/?((?:@[\w.~-]+/)?[\w.~-]+)[@/](\d[\w.+-]*?)(?:[(_].*)?['"]?:"#,
    ),
    (
        Language::Node,
        "yarn.lock",
        r#"(?m)^"?((?:@[\w.~-]+/)?[\w.~-]+)@.*:\r?\n  version:? "?(\d[\w.+-]*)"#,
    ),
    (Language::Node, "bun.lock", r#"": \["((?:@[\w.~-]+/)?[\w.~-]+)@(\d[\w.+-]*)""#),
    (Language::Python, "uv.lock", TOML),
    (Language::Python, "poetry.lock", TOML),
    (Language::Python, "pdm.lock", TOML),
    (Language::Python, "pylock.toml", TOML),
];

/// The nearest such file for `folder` in `root`, with its names and versions.
pub(super) fn read(
    root: &Path,
    folder: &Path,
    language: Language,
) -> Option<(&'static str, Vec<(String, String)>)> {
    let has_own = |folder: &Path| {
        language == Language::Node && tree::is_file(root, folder.join("package-lock.json"))
    };
    folder.ancestors().take_while(|folder| !has_own(folder)).find_map(|folder| {
        FILES.iter().filter(|(of, ..)| *of == language).find_map(|&(_, file, pattern)| {
            Some((file, versions(pattern, &tree::read(root, folder.join(file))?)))
        })
    })
}

fn versions(pattern: &str, text: &str) -> Vec<(String, String)> {
    let pattern = Regex::new(pattern).expect("the pattern is valid");
    pattern.captures_iter(text).map(|found| (found[1].to_owned(), found[2].to_owned())).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_format_gives_the_same_versions() {
        for (file, text) in [
            (
                "pnpm-lock.yaml",
                "packages:\n\n  '@s/a@1.2.3':\n    x: 1\n  b@2.0.0-rc.1(c@3.0.0):\n",
            ),
            ("pnpm-lock.yaml", "packages:\r\n  /@s/a/1.2.3_c@3.0.0:\r\n  /b@2.0.0-rc.1:\r\n"),
            (
                "yarn.lock",
                "\"@s/a@^1\", \"@s/a@1.x\":\n  version \"1.2.3\"\n\nb@next:\n  version \"2.0.0-rc.1\"\n",
            ),
            (
                "yarn.lock",
                "\"@s/a@npm:^1\":\r\n  version: 1.2.3\r\n\"b@npm:next\":\r\n  version: 2.0.0-rc.1\r\n",
            ),
            (
                "bun.lock",
                r#""@s/a": ["@s/a@1.2.3", ""], "x/b": ["b@2.0.0-rc.1", ""], "w": ["w@workspace:w"]"#,
            ),
            (
                "uv.lock",
                "name = \"@s/a\"\nversion = \"1.2.3\"\n[[package]]\nname = \"b\"\r\nversion = \"2.0.0-rc.1\"",
            ),
        ] {
            let found = versions(FILES.iter().find(|it| it.1 == file).unwrap().2, text);
            let found: Vec<_> =
                found.iter().map(|(name, version)| format!("{name} {version}")).collect();
            assert_eq!(found, ["@s/a 1.2.3", "b 2.0.0-rc.1"], "{text}");
        }
    }
}
