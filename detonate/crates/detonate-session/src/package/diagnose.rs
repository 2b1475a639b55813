//! Suggests a remedy for a server that did not start. Its stderr is matched against a table of
//! known failures, and failing that its exit status is used.

use std::sync::LazyLock;

use regex::Regex;

use detonate_broker::sandbox::Exit;

const NEWER_NODE: &str = "it needs a newer Node.js: name one, such as --node 24";

/// A pattern in stderr, and what to try. The first that matches wins. `$name` is its group of that name.
const KNOWN_FAILURES: &[(&str, &str)] = &[
    (
        r"(?s)No module named 'mcp\.|cannot import name '\w+' from 'mcp[.']|'(?:Server|FastMCP|MCPServer)' object has no attribute|(?:Server|FastMCP)\.__init__\(\) got an unexpected",
        "it seems written for version 1 of the Python SDK: add --with 'mcp<2'",
    ),
    (
        r"Bad git executable|spawn(?:Sync)? git ENOENT",
        "it needs git: install it, or use --sandbox docker, whose image has it",
    ),
    (
        r"ERR_UNKNOWN_BUILTIN_MODULE|ERR_REQUIRE_ESM|EBADENGINE|(?i:(?:requires|needs) node)|(?i:unsupported node)|Cannot find module 'node:|(?:withResolvers|fromAsync|groupBy|markAsUncloneable) is not a function|(?:WebSocket|File|crypto|fetch) is not defined|The requested module '(?:node:\w+|fs|util)' does not provide",
        NEWER_NODE,
    ),
    (
        r"Could not locate the bindings file|NODE_MODULE_VERSION|Cannot find module '[^']*\.node'|No native build was found",
        "it needs a native addon, which the sandbox cannot download and did not compile: \
         install make and a C++ compiler, and use --sandbox native",
    ),
    (
        r"No module named '(?<name>\w+)",
        "it imports $name, which is not installed: add --with and the package that has $name, or --install for a folder or a bundle",
    ),
    (
        r"Cannot find (?:module|package) '(?<name>(?:@[\w.-]+/)?\w[\w.-]*)",
        "it imports $name, which is not installed: add --with $name, or --install for a folder or a bundle",
    ),
    (
        r"(?:Cannot find module|can't open file) '(?<name>/[^']+)'",
        "$name is not in the sandbox: a dir: server's folder is /srv/server, and may need building with --install",
    ),
    (
        r"(?<name>[\w.+-]+\.so[\d.]*): cannot open shared object file",
        "it needs the system library $name: install it and use --sandbox native, or use image:",
    ),
    (
        r"(?m)spawn(?:Sync)? (?<name>[\w.-]+) ENOENT",
        "it needs the program $name: install it and use --sandbox native, or try --stand-in $name",
    ),
    (
        r"(?m)[ '‘](?<name>[\w.-]+)['’]?: (?:command )?not found$|env: ['‘]?(?<name2>[\w.-]+)['’]?: No such file",
        "it needs the program $name$name2: install it and use --sandbox native, or try --stand-in $name$name2",
    ),
    (
        r"(?i:missing|required|requires|set|provide|need|needs|no|variables?|KeyError)\b[^\n]{0,60}?\b(?<name>[A-Z][A-Z0-9]*(?:_[A-Z0-9]+)+)\b|\b(?<name2>[A-Z][A-Z0-9]*(?:_[A-Z0-9]+)+)\b[^\n]{0,60}?\b(?i:required|not set|missing|must be|not found|not defined|not provided|not configured)",
        "it needs a variable: --env $name$name2=VALUE (a made-up value will do for a scan)",
    ),
    (
        r"(?:EROFS|Read-only file system)[^\n/]*(?<name>/[^\s']*)?",
        "it writes to a read-only place $name: point it at /sandbox-data with its own option or variable",
    ),
    (
        r"the following arguments are required: (?<name>[^\n]+)|(?i:missing (?:required )?(?:option|argument)):? '?(?<name2>[\w<>-]+)",
        "it needs arguments: put $name$name2 after --",
    ),
    (
        r"(?im)^\s*usage:|please provide|unrecognized arguments|unknown (?:option|argument)",
        "it needs other arguments after --, or another --bin; its data folder is /sandbox-data",
    ),
    (
        r"ENOENT|No such file or directory|does not exist|(?i:directories are accessible)",
        "a path is not in the sandbox: use /sandbox-data with --data DIR, or --mount HOST:GUEST",
    ),
    (
        r"ENOTFOUND|EAI_AGAIN|ENETUNREACH|ECONNREFUSED|name resolution|Connection refused",
        "it needs a service in order to start: --allow-host HOST",
    ),
];

/// What to try, given the end of a server's stderr and how it ended, if it has.
pub fn diagnose(stderr: &str, exit: Option<&Exit>) -> Option<String> {
    static PATTERNS: LazyLock<Vec<Regex>> = LazyLock::new(|| {
        KNOWN_FAILURES
            .iter()
            .map(|(pattern, _)| Regex::new(pattern).expect("the pattern is valid"))
            .collect()
    });
    if exit.is_some_and(|exit| exit.oom) {
        return Some("it needs more memory than the sandbox gives".to_owned());
    }
    let matched = PATTERNS.iter().zip(KNOWN_FAILURES).find_map(|(pattern, (_, template))| {
        let mut remedy = String::new();
        pattern.captures(stderr)?.expand(template, &mut remedy);
        Some(remedy)
    });
    matched.or_else(|| {
        let remedy = match exit {
            Some(exit) if exit.success() => {
                "it may not be the server: pick another --bin, or give a subcommand after --"
            }
            Some(exit) if exit.signal == Some(libc::SIGSEGV) => {
                "a native addon may not fit the sandbox's interpreter: name another version"
            }
            _ => return None,
        };
        Some(remedy.to_owned())
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn common_failures_name_their_remedy() {
        let exit = Exit { code: Some(1), ..Exit::default() };
        for (stderr, remedy) in [
            ("AttributeError: 'Server' object has no attribute 'list_tools'", "--with 'mcp<2'"),
            ("ModuleNotFoundError: No module named 'mcp.server.fastmcp'", "--with 'mcp<2'"),
            ("ModuleNotFoundError: No module named 'yaml'", "that has yaml"),
            ("Error [ERR_MODULE_NOT_FOUND]: Cannot find package 'zod' imported", "--with zod"),
            ("ImportError: Bad git executable.", "needs git"),
            ("sh: 1: ffmpeg: not found", "the program ffmpeg:"),
            ("Error [ERR_UNKNOWN_BUILTIN_MODULE]: node:sqlite", "newer Node"),
            ("Error: ACME_API_KEY environment variable is required", "--env ACME_API_KEY="),
            ("Please set ACME_TOKEN and ACME_TEAM", "--env ACME_TOKEN="),
            ("KeyError: 'DB_URL'", "--env DB_URL="),
            ("usage: x\nx: error: the following arguments are required: --db", "put --db after"),
        ] {
            let found = diagnose(stderr, Some(&exit)).unwrap_or_default();
            assert!(found.contains(remedy), "{stderr}: {found}");
        }
        assert_eq!(diagnose("ZeroDivisionError: division by zero", Some(&exit)), None);
    }
}
