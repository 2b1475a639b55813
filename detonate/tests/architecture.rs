//! Each module uses only those that `docs/architecture.md` lists before it.

use std::fs;
use std::path::Path;

use regex::Regex;

#[test]
fn a_module_uses_only_those_before_it() {
    let root = Path::new(env!("CARGO_MANIFEST_DIR"));
    let page = fs::read_to_string(root.join("../docs/architecture.md")).unwrap();
    let table = page.split("\n## ").find(|section| section.starts_with("Modules")).unwrap();
    let cells = table.lines().filter_map(|row| row.split('|').nth(1));
    let order: Vec<_> = cells.flat_map(|cell| cell.split('`').skip(1).step_by(2)).collect();
    let place = |module: &str| {
        let place = order.iter().position(|listed| *listed == module);
        place.unwrap_or_else(|| panic!("docs/architecture.md does not list `{module}`"))
    };

    // `crate::a`, or `crate::{a, b}`.
    let path = Regex::new(r"\bcrate::(?:(\w+)|\{([^}]*)\})").unwrap();
    let comment = Regex::new(r"(?m)^\s*//.*").unwrap();
    let sources = root.join("src");
    for file in walkdir::WalkDir::new(&sources).into_iter().map(Result::unwrap) {
        let name = file.path().strip_prefix(&sources).unwrap().to_str().unwrap();
        let Some(stem) = name.strip_suffix(".rs") else { continue };
        // A test may use any module.
        if matches!(stem, "lib" | "main") || stem.split('/').any(|part| part == "tests") {
            continue;
        }
        let own = place(stem.split('/').next().unwrap());
        let text = fs::read_to_string(file.path()).unwrap();
        let code = comment.replace_all(text.split("\nmod tests {").next().unwrap(), "");
        for (_, [paths]) in path.captures_iter(&code).map(|found| found.extract()) {
            for used in paths.split(',').filter_map(|path| path.trim().split([':', ' ']).next()) {
                assert!(used.is_empty() || place(used) <= own, "src/{name} uses `{used}`");
            }
        }
    }
}
