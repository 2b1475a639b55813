//! The crates and modules depend on each other only as `docs/architecture.md` says.

mod manual;

use std::collections::BTreeSet;
use std::fs;
use std::path::Path;

use regex::Regex;

use self::manual::{names_in, table};

/// `name`, and every package that `Cargo.lock` shows it to need.
fn dependencies(name: &str) -> BTreeSet<String> {
    let lock: toml::Table = manual::read("Cargo.lock").parse().unwrap();
    let (mut found, mut pending) = (BTreeSet::new(), vec![name]);
    while let Some(name) = pending.pop() {
        if found.insert(name.to_owned()) {
            let packages = lock["package"].as_array().unwrap().iter();
            let named = packages.filter(|package| package["name"].as_str() == Some(name));
            let needed = named.filter_map(|package| package.get("dependencies")?.as_array());
            pending.extend(needed.flatten().filter_map(|it| it.as_str()?.split(' ').next()));
        }
    }
    found
}

#[test]
fn no_crate_depends_on_what_it_must_not() {
    let (everything, mut checked) = (dependencies("detonate"), 0);
    for row in table("architecture.md", "Crates") {
        let name = &names_in(&row[0])[0];
        assert!(everything.contains(name), "there is no crate {name}");
        for forbidden in names_in(&row[2]) {
            assert!(everything.contains(&forbidden), "nothing depends on {forbidden}");
            assert!(!dependencies(name).contains(&forbidden), "{name} depends on {forbidden}");
            checked += 1;
        }
    }
    assert!(checked > 0);
}

#[test]
fn a_module_uses_only_those_before_it() {
    let rows = table("architecture.md", "Modules");
    let order: Vec<_> = rows.iter().flat_map(|row| names_in(&row[0])).collect();
    let place = |module: &str| order.iter().position(|listed| listed == module);

    // `crate::a`, or `crate::{a, b}`.
    let path = Regex::new(r"\bcrate::(?:(\w+)|\{([^}]*)\})").unwrap();
    let comment = Regex::new(r"(?m)^\s*//.*").unwrap();
    for folder in ["crates/detonate-session/src", "src"] {
        let sources = Path::new(env!("CARGO_MANIFEST_DIR")).join(folder);
        for file in walkdir::WalkDir::new(&sources).into_iter().map(Result::unwrap) {
            let name = file.path().strip_prefix(&sources).unwrap().to_str().unwrap();
            let Some(stem) = name.strip_suffix(".rs") else { continue };
            // A test may use any module.
            if matches!(stem, "lib" | "main") || stem.split('/').any(|part| part == "tests") {
                continue;
            }
            let own = place(stem.split('/').next().unwrap());
            assert!(own.is_some(), "docs/architecture.md does not list {folder}/{name}");
            let text = fs::read_to_string(file.path()).unwrap();
            let code = comment.replace_all(text.split("\nmod tests {").next().unwrap(), "");
            for (_, [paths]) in path.captures_iter(&code).map(|found| found.extract()) {
                let used = paths.split(',').filter_map(|path| path.trim().split([':', ' ']).next());
                // What is not listed is re-exported from a crate below.
                used.for_each(|used| assert!(place(used) <= own, "{folder}/{name} uses `{used}`"));
            }
        }
    }
}
