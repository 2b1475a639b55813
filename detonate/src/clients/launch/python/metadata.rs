//! Reads what Python code says that it needs: a project's `pyproject.toml`, a script's inline metadata, and
//! a file of requirements.

use std::path::Path;
use std::sync::LazyLock;

use regex::Regex;
use toml::{Table, Value};

use crate::clients::launch::{local, settings};
use crate::error::Result;

/// The block of comments that PEP 723 describes.
static INLINE: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r"(?mR)^# /// script\r?\n((?:^#(?: .*)?\r?\n)*)^# ///$")
        .expect("the pattern is valid")
});
/// `MODULE:FUNCTION`, perhaps with extras.
static ENTRY_POINT: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r"^\s*([\w.]+)\s*:\s*([\w.]+)\s*(?:\[.*\])?\s*$").expect("the pattern is valid")
});

fn at<'a>(table: &'a Table, keys: &[&str]) -> Option<&'a Value> {
    keys[1..].iter().try_fold(table.get(keys[0])?, |value, key| value.get(key))
}

fn pyproject(folder: &Path) -> Option<Table> {
    settings::read(&folder.join("pyproject.toml"))??.parse().ok()
}

pub(super) fn is_workspace(folder: &Path) -> bool {
    pyproject(folder).is_some_and(|it| at(&it, &["tool", "uv", "workspace"]).is_some())
}

/// Whether the project in `folder` needs any package.
pub(super) fn has_dependencies(folder: &Path) -> bool {
    let places: [&[&str]; 4] = [
        &["project", "dependencies"],
        &["project", "dynamic"],
        &["project", "optional-dependencies"],
        &["tool", "poetry", "dependencies"],
    ];
    let is_filled = |value: &Value| value.as_array().is_none_or(|items| !items.is_empty());
    pyproject(folder)
        .is_some_and(|it| places.iter().filter_map(|keys| at(&it, keys)).any(is_filled))
}

/// The module and the function of the console script `name` that the project in `folder` declares.
pub(super) fn entry_point(folder: &Path, name: &str) -> Option<(String, String)> {
    let table = pyproject(folder)?;
    let declared = at(&table, &["project", "scripts", name]);
    let declared = declared.or_else(|| at(&table, &["tool", "poetry", "scripts", name]))?;
    let (_, [module, function]) = ENTRY_POINT.captures(declared.as_str()?)?.extract();
    Some((module.to_owned(), function.to_owned()))
}

/// Whether Poetry would take packages for the project in `folder` from an index of its own.
pub(super) fn has_poetry_index(folder: &Path) -> bool {
    pyproject(folder).is_some_and(|it| at(&it, &["tool", "poetry", "source"]).is_some())
}

/// If `script` has inline metadata: whether that may have settings for uv, such as another source for a package.
pub(super) fn inline(script: &Path) -> Option<bool> {
    let text = settings::read(script)??;
    let block = INLINE.captures(&text)?;
    let lines: Vec<&str> = block[1].lines().map(|line| &line[1..]).collect();
    Some(lines.join("\n").parse().ok().is_none_or(|table| at(&table, &["tool", "uv"]).is_some()))
}

/// The lines of a `requirements.txt`, without its comments.
pub(super) fn requirements(file: &Path) -> Result<Vec<String>> {
    let text = settings::read(file).flatten().ok_or_else(|| local::not_here(file.display()))?;
    let lines = text.lines().map(|line| line.split('#').next().unwrap_or(line).trim());
    Ok(lines.filter(|line| !line.is_empty()).map(String::from).collect())
}
