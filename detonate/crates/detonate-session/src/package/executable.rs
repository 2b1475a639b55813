//! Picks which of a package's executables starts its server: the one that `--bin` names, or else
//! the only one that stands out by its name.

use std::collections::BTreeMap;

use super::Request;
use detonate_evidence::error::{Error, Result};

/// The command for `--bin`, or else for the executable that the package's name suggests, or
/// else for `default`.
pub(super) fn choose(
    package: &str,
    executables: &BTreeMap<String, Vec<String>>,
    default: Option<&str>,
    request: &Request,
) -> Result<Vec<String>> {
    let names: Vec<&str> = executables.keys().map(String::as_str).collect();
    let chosen = request.bin.as_deref().or_else(|| guess(package, &names)).or(default);
    if let Some(command) = chosen.and_then(|name| executables.get(name)) {
        return Ok(command.clone());
    }
    let remedy = format!("--bin NAME, with one of: {}", names.join(", "));
    Err(match chosen {
        _ if names.is_empty() => Error::new(format!("{package} has no executable"))
            .remedy("it may be a library: name the package of the server itself, or use dir:"),
        Some(name) => Error::usage(format!("{package} has no executable `{name}`")).remedy(remedy),
        None => Error::new(format!("{package} has several executables")).remedy(remedy),
    })
}

fn guess<'a>(package: &str, names: &[&'a str]) -> Option<&'a str> {
    let normalised = |name: &str| name.to_lowercase().replace(['_', '.'], "-");
    let own = package.rsplit('/').next().unwrap_or(package);
    let tests: [&dyn Fn(&str) -> bool; 5] = [
        &|_| true,
        &|name| name == own,
        &|name| normalised(name) == normalised(own),
        &|name| name.contains("mcp"),
        &|name| name.contains("stdio"),
    ];
    tests.iter().find_map(|test| {
        let mut fitting = names.iter().copied().filter(|name| test(name));
        fitting.next().filter(|_| fitting.next().is_none())
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_server_is_guessed_only_when_one_name_stands_out() {
        assert_eq!(guess("x", &["anything"]), Some("anything"));
        assert_eq!(guess("@a/my-tool", &["my_tool", "setup"]), Some("my_tool"));
        assert_eq!(guess("a-mcp", &["a-mcp", "a_mcp"]), Some("a-mcp"));
        assert_eq!(guess("x", &["x-mcp", "x-setup"]), Some("x-mcp"));
        assert_eq!(guess("x", &["a-mcp", "b-mcp"]), None);
    }
}
