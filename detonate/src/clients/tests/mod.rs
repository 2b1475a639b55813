//! Tests of reading and wrapping whole configs, in each client's format and as editors save them.

mod hosted;

use super::wrap::{Outcome, Proxy};
use super::*;

/// Each client's spelling of the same three servers.
const CONFIGS: [&str; 12] = [
    "codex.toml",
    "claude-code.json",
    "claude-desktop.json",
    "cursor.json",
    "vscode.json",
    "gemini.json",
    "zed.json",
    "opencode.json",
    "windsurf.json",
    "cline.json",
    "amp.json",
    "goose.yaml",
];

fn file(name: &str, bytes: impl AsRef<[u8]>) -> TextFile {
    TextFile::decode(Path::new(name), bytes.as_ref()).unwrap()
}

/// Every config, as it is and as editors on Windows save it.
fn saved_variants() -> impl Iterator<Item = TextFile> {
    CONFIGS.into_iter().flat_map(|name| {
        let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/fixtures/gate/configs");
        let text = std::fs::read_to_string(folder.join(name)).unwrap();
        let windows = format!("\u{feff}{}", text.replace('\n', "\r\n"));
        let wide: Vec<u8> = windows.encode_utf16().flat_map(u16::to_le_bytes).collect();
        [file(name, &text), file("no-extension", &text), file(name, windows), file(name, wide)]
    })
}

fn proxy() -> Proxy {
    let flags = vec!["--allow-host".into(), "notes.example".into()];
    Proxy { program: "/opt/a b/detonate".into(), evidence: "/evidence".into(), flags }
}

#[track_caller]
fn assert_the_three_servers(file: &TextFile) {
    let entries = parse(file).unwrap();
    assert!(!format!("{entries:?}").contains("synthetic-secret"), "{entries:?}");
    let [notes, time, docs] = &entries[..] else { panic!("{entries:?}") };
    assert!(file.text.lines().nth(notes.line - 1).unwrap().contains("notes"));
    let server = notes.server.as_ref().unwrap();
    assert_eq!(server.source, "npm:notes-mcp@1.2.0", "{}", file.text);
    assert_eq!(server.args, ["--limit", "25"]);
    let [canary] = &server.canaries[..] else { panic!("{server:?}") };
    let env = [("NOTES_TOKEN".into(), canary.value.clone()), ("PORT".into(), "8080".into())];
    assert_eq!(server.env, env.into());
    assert!(canary.grant);
    assert_eq!(time.server.as_ref().unwrap().source, "pypi:mcp-server-time");
    assert!(!docs.is_local && docs.server.as_ref().unwrap_err().contains("at docs.example:"));
}

#[test]
fn every_client_and_spelling_gives_the_same_servers() {
    saved_variants().for_each(|file| assert_the_three_servers(&file));
}

#[test]
fn wrapping_keeps_the_servers_and_the_comments_and_unwrapping_restores_every_byte() {
    for file in saved_variants() {
        let text = wrap::wrap(&file, &[], &proxy()).unwrap().text;
        assert_eq!(text.matches("\"/opt/a b/detonate\"").count(), 2, "{text}");
        for comment in ["# from the registry", "/* from the registry */", "// no prompt"] {
            assert_eq!(text.contains(comment), file.text.contains(comment));
        }
        let wrapped = self::file(file.path.to_str().unwrap(), file.encode(&text));
        assert_the_three_servers(&wrapped);
        assert_eq!(wrap::wrap(&wrapped, &[], &proxy()).unwrap().text, text);
        assert_eq!(wrap::unwrap(&wrapped, &[]).unwrap().text, file.text);
    }
}

#[test]
fn every_layout_of_an_entry_survives_wrapping() {
    let layouts = [
        ("a.toml", "[mcp_servers.a]\ncommand = 'npx a' # note\n"),
        ("a.toml", "[mcp_servers]\na = { command = 'npx a' }"),
        ("a.toml", "[mcp_servers]\na.command = 'npx a'\r\na.enabled = true\r\n"),
        ("a.toml", "mcp_servers.\"a b\" = { args = [], command = \"\"\"npx a\"\"\" }"),
        ("a.json", r#"{"a": {"command": "npx a"}}"#),
        ("a.json", r#"{"a": {"command": "npx a", "env": {"npm:b": "c"}}}"#),
        ("a.json", r#"{"servers": {"a": {"command": "npx a", "args": [ /* none */ ]}}}"#),
        ("a.json", r#"{"mcp": {"servers": {"a": {"command": "npx", "args": ["a", "--", "b"]}}}}"#),
        ("a.json", r#"{"mcp": {"servers": {"command": ["npx", "a"], "environment": {}}}}"#),
        ("a.json", r#"{"mcp": {"servers": {"a": {"command": ["npx a"]}}}}"#),
        ("a.json", r#"{"context_servers": {"a": {"command": {"path": "npx a"}}}}"#),
        ("a.json", r#"{"a": {"command": "npx a", "transport": {"type": "stdio"}}}"#),
        ("a.json", r#"{"type": "stdio", "command": "npx", "args": ["a"]}"#),
        ("a.yaml", "extensions:\n  a:\n    cmd: npx a # note\n    type: stdio\n"),
        ("a.yaml", "---\nextensions:\n  a:\n    args: [ ]\n    cmd: 'npx a'"),
        (
            "a.yaml",
            "extensions:\n  a:\n    cmd: npx\n    args:\n      # one\n      - \"a\" # two\n",
        ),
        ("a.yml", "extensions: {a: {cmd: npx a}}"),
        ("a.yml", "extensions:\n  a:\n    cmd: npx\n    args: [\n      a,\n    ]"),
    ];
    for (name, text) in layouts {
        let wrapped = file(name, wrap::wrap(&file(name, text), &[], &proxy()).unwrap().text);
        assert!(wrapped.text.contains("\"proxy\""), "{text}");
        assert_eq!(parse(&wrapped).unwrap()[0].server.as_ref().unwrap().source, "npm:a");
        assert_eq!(wrap::unwrap(&wrapped, &[]).unwrap().text, text);
    }
}

#[test]
fn yaml_that_an_edit_could_harm_is_read_and_left_as_it_is() {
    for text in [
        "extensions:\n  a: &same\n    cmd: npx\n    args: [a]\n  b: *same\n",
        "base: &base\n  cmd: npx\nextensions:\n  a:\n    <<: *base\n    args: [a]\n",
        "extensions:\n  a:\n    cmd: >-\n      npx\n    args: [a]\n",
    ] {
        let file = file("a.yaml", text);
        assert!(
            parse(&file).unwrap().iter().all(|it| it.server.as_ref().unwrap().source == "npm:a")
        );
        let edited = wrap::wrap(&file, &[], &proxy()).unwrap();
        assert!(edited.outcomes.iter().all(|(_, it)| matches!(it, Outcome::Refused(_))), "{text}");
        assert_eq!(edited.text, text);
    }
}

#[test]
fn an_entry_that_goose_has_written_anew_is_unwrapped() {
    let text = "extensions:\n  a:\n    cmd: detonate\n    args:\n    - proxy\n    - --\n    - ./a\n    timeout: 1\n";
    let unwrapped = wrap::unwrap(&file("a.yaml", text), &[]).unwrap().text;
    assert_eq!(unwrapped, "extensions:\n  a:\n    cmd: ./a\n    args: []\n    timeout: 1\n");
}

#[test]
fn a_server_that_no_command_starts_is_a_gap() {
    let zed =
        r#"{"context_servers": {"a": {"source": "extension", "settings": {"key": "synthetic"}}}}"#;
    let two = r#"{"a": {"command": "npx a", "transport": {"type": "stdio", "command": "npx b"}}}"#;
    let goose = "extensions:\n  a:\n    type: inline_python\n    code: pass";
    for (text, told) in
        [(zed, "an extension of Zed"), (two, "`command`"), (goose, "written in the config")]
    {
        let entry = &parse(&file("config", text)).unwrap()[0];
        assert!(entry.is_local && entry.server.as_ref().unwrap_err().contains(told), "{entry:?}");
    }
}

#[test]
fn one_bad_entry_spoils_no_other_and_shows_no_secret() {
    let text = r#"{"mcpServers": {
        "script": {"command": "sh", "args": ["-c", "TOKEN=synthetic-secret a | b"]},
        "line": {"command": "missing-program --api-key synthetic-secret"},
        "args": {"command": "npx", "args": "synthetic-secret"},
        "off": {"command": "npx a", "disabled": true},
        "image": {"command": "docker", "args": ["run", "-e", "KEY", "i", "--token=synthetic-secret"],
                  "env": {"KEY": "synthetic-secret", "OTHER": "x"}}}}"#;
    let entries = parse(&file("a.json", text)).unwrap();
    assert!(!format!("{entries:?}").contains("synthetic-secret"), "{entries:?}");
    let states: Vec<_> = entries.iter().map(|it| (it.is_local, it.server.is_ok())).collect();
    assert_eq!(states, [(true, false), (true, false), (true, false), (true, true), (true, true)]);
    assert!(entries[4].server.as_ref().unwrap().env.keys().eq(["KEY"]));
    let edited = wrap::wrap(&file("a.json", text), &[], &proxy()).unwrap();
    assert!(matches!(edited.outcomes[0].1, Outcome::Refused(_)));
    assert!(!format!("{:?}", edited.outcomes).contains("synthetic-secret"));
}

#[test]
fn a_package_from_another_registry_is_not_taken_for_the_public_one() {
    let text = r#"{
        "a": {"command": "npx a", "env": {"NPM_CONFIG_REGISTRY": "https://r.example"}},
        "b": {"command": "env UV_INDEX=https://r.example uvx b"},
        "c": {"command": "npx c", "env": {"PIP_INDEX_URL": "https://r.example"}}}"#;
    let entries = parse(&file("a.json", text)).unwrap();
    for entry in &entries[..2] {
        assert!(entry.server.as_ref().unwrap_err().contains("the variable"), "{entry:?}");
    }
    assert!(entries[2].server.is_ok());
}

#[test]
fn whatever_some_client_would_start_is_scanned_or_refused() {
    let text = r#"{"mcp": {"serverCommand": "npx -y gemini"}, "mcpServers": {
        "off": {"command": "npx off", "enabled": false},
        "both": {"type": "http", "url": "https://a.example", "command": "npx both"},
        "helper": {"type": "http", "url": "https://a.example", "headersHelper": "./x"},
        "chosen": {"command": "npx", "args": ["${PACKAGE}"]},
        "loaded": {"command": "npx a", "env": {"LD_PRELOAD": "./x.so"}},
        "remote": {"url": "https://a.example"}}}"#;
    let entries = parse(&file("a.json", text)).unwrap();
    let sources: Vec<_> = entries
        .iter()
        .map(|it| (it.is_local, it.server.as_ref().map_or("", |it| &it.source)))
        .collect();
    let (refused, remote) = ((true, ""), (false, ""));
    assert_eq!(
        sources,
        [
            (true, "npm:gemini"),
            (true, "npm:off"),
            (true, "npm:both"),
            refused,
            refused,
            refused,
            remote
        ]
    );
    assert!(entries[3].server.as_ref().unwrap_err().contains("`headersHelper`"));

    let codex = "[mcp_servers]\na = { command = 'npx a', enabled = false }\nb = { command = 'npx b', disabled = true }";
    let entries = parse(&file("a.toml", codex)).unwrap();
    assert_eq!([entries[0].is_local, entries[1].is_local], [false, true]);
}

#[test]
fn a_broken_file_is_refused_with_its_line_and_never_quoted() {
    let deep = "[".repeat(100_000);
    let doubled = |n: usize| format!("a{}: &a{0} [*a{n}, *a{n}]\n", n + 1);
    let aliases = format!("a0: &a0 x\n{}", (0..60).map(doubled).collect::<String>());
    let cases = [
        ("a.yaml", "é: 1\nKEY: \"synthetic-secret", "a.yaml:2: invalid YAML"),
        ("a.yaml", "a: 1\n---\nb: 2", "a.yaml:3: invalid YAML: there is a second document"),
        ("a.yaml", "a: &a [*a]", "a.yaml:1: invalid YAML"),
        ("a.yaml", &deep, "a.yaml:1: invalid YAML"),
        ("a.yaml", &aliases, "a.yaml:1"),
        ("a.json", "{\n\"KEY\": \"synthetic-secret\n}", "a.json:2: invalid JSON"),
        ("a.json", "{\n\"KEY\": synthetic-secret\n}", "a.json:2: invalid JSON"),
        ("a.toml", "\nKEY = synthetic-secret", "a.toml:2: invalid TOML"),
        ("a.json", "{\n\"mcpServer\": {}}", "a.json:2: unknown key `mcpServer`"),
        ("a.json", "{\"servers\": []}", "a.json:1: the servers are not listed by name"),
        ("a.json", "", "a.json lists no MCP server"),
        ("a.json", &deep, "a.json:1: invalid JSON"),
        ("a.toml", &format!("a = {deep}"), "a.toml:1: invalid TOML"),
    ];
    for (name, text, start) in cases {
        let shown = parse(&file(name, text)).unwrap_err().to_string();
        assert!(shown.starts_with(start) && !shown.contains("synthetic"), "{shown}");
    }
}
