//! Tests of the commands that run code on this machine. In what they expect, `@` is the server's folder in the
//! sandbox, and `%` is the folder that holds the projects.

use std::fs;
use std::os::unix::fs::symlink;
use std::path::Path;

use super::as_flags;
use crate::evidence::paths::SERVER_DIR;
use crate::sandbox::{PATH, interpreters};

const PACKAGES: &str = "lib/python3.11/site-packages";

/// Writes `files`, and checks what each command becomes. `!` starts a part of an error.
#[track_caller]
fn check(files: &[(&str, &str)], cases: &[(&str, &str)]) {
    let root = tempfile::tempdir().unwrap();
    let root = root.path().canonicalize().unwrap();
    let placed = |text: &str| text.replace('%', root.to_str().unwrap());
    for (name, text) in files {
        let file = root.join(name.replace("PACKAGES", PACKAGES));
        fs::create_dir_all(file.parent().unwrap()).unwrap();
        let python = || interpreters::python().expect("this test needs Python").program;
        match *text {
            "a copy of Python" => fs::copy(python(), file).map(drop).unwrap(),
            "a link to Python" => symlink(python(), file).unwrap(),
            text => fs::write(file, placed(text)).unwrap(),
        }
    }
    let differs = |&(command, expected): &(&str, &str)| {
        let shown = as_flags(&placed(command), Path::new(&root));
        let shown = shown.replace(root.to_str().unwrap(), "%").replace(SERVER_DIR, "@");
        let shown = shown.replace(PACKAGES, "PACKAGES").replace(PATH, "$PATH");
        let fits = match expected.strip_prefix('!') {
            Some(part) => shown.starts_with("error") && shown.contains(part),
            None => shown == format!("dir:%/{expected}"),
        };
        (!fits).then(|| format!("{command}\n  gives {shown}\n  not   dir:%/{expected}\n"))
    };
    let wrong: String = cases.iter().filter_map(differs).collect();
    assert!(wrong.is_empty(), "{wrong}");
}

#[test]
fn a_local_server_brings_its_project() {
    let files = [
        "js/package.json",
        "js/dist/index.js",
        "js/node_modules/.bin/tsx",
        "js/node_modules/a/package.json",
        "js/node_modules/a/cli.js",
        "go/server",
        "go/npx",
        "go/env",
    ];
    let cases = [
        ("node --no-warnings js/dist/index.js x", "js -- node --no-warnings @/dist/index.js x"),
        ("node js/node_modules/a/cli.js", "js -- node @/node_modules/a/cli.js"),
        ("npx tsx js/dist/index.js", "js -- @/node_modules/.bin/tsx @/dist/index.js"),
        ("npx tsx watch js/dist/index.js", "js -- @/node_modules/.bin/tsx watch @/dist/index.js"),
        ("bun run js/dist/index.js", "js -- bun run @/dist/index.js"),
        ("sh -c 'cd js && node dist/index.js'", "js -- node @/dist/index.js"),
        ("cmd /c cd /d js && node dist/index.js", "js -- node @/dist/index.js"),
        ("wsl --cd %/js -e node dist/index.js", "js -- node @/dist/index.js"),
        ("node //wsl.localhost/Ubuntu%/js/dist/index.js", "js -- node @/dist/index.js"),
        ("./go/server stdio", "go -- @/server stdio"),
        ("./go/npx -y honest", "go -- @/npx -y honest"),
        ("go/env npx honest", "go -- @/env npx honest"),
    ];
    check(&files.map(|file| (file, "")), &cases);
}

#[test]
fn a_packages_script_is_followed() {
    let scripts = r#"{"scripts": {"start": "node main.js", "dev": "A=1 tsx main.js", "again": "npm start",
        "two": "a && b", "hooked": "a", "prehooked": "b", "lost": "missing main.js"}}"#;
    let files = [
        ("js/package.json", scripts),
        ("js/main.js", ""),
        ("js/node_modules/.bin/tsx", ""),
        ("plain/package.json", r#"{"version": "1.2"}"#),
        ("plain/server.js", ""),
        ("all/package.json", r#"{"workspaces": ["parts/*"]}"#),
        ("all/node_modules/a.js", ""),
        ("all/parts/a/package.json", r#"{"name": "part", "scripts": {"start": "node main.js"}}"#),
        ("all/parts/a/main.js", ""),
        ("shell/package.json", scripts),
        ("shell/main.js", ""),
        ("shell/.npmrc", "script-shell=./other"),
    ];
    let js = |command: &str| format!("js --env PATH=@/node_modules/.bin:$PATH -- {command}");
    let (node, part) =
        (js("node @/main.js"), "all --env npm_package_name=part -- node @/parts/a/main.js");
    let cases = [
        ("npm --prefix js start", &*node),
        ("npm run --prefix %/js --silent again", &node),
        ("npm run start --prefix=js -- --flag", &js("node @/main.js --flag")),
        ("pnpm -s --dir js start --flag", &js("node @/main.js --flag")),
        ("yarn --cwd js run start", &node),
        ("bun run --cwd js start", &node),
        ("sh -c 'cd js && npm start'", &node),
        ("pnpm -C js exec tsx main.js", &js("@/node_modules/.bin/tsx @/main.js")),
        ("yarn --cwd js tsx main.js", &js("@/node_modules/.bin/tsx @/main.js")),
        (
            "npm -C js run dev",
            &js("@/node_modules/.bin/tsx @/main.js").replace("js --env", "js --env A=1 --env"),
        ),
        ("npm -C js run two x", &js("sh -c cd @ && (a && b \"$@\"\n) sh x")),
        ("npm -C js run hooked", &js("sh -c cd @ && (b\n) && (a \"$@\"\n) sh")),
        ("npm -C plain start", "plain --env npm_package_version=1.2 -- node @/server.js"),
        ("npm -C all start -w parts/a", part),
        ("pnpm -C all --filter part start", part),
        ("yarn --cwd all workspace part run start", part),
        ("npm -C js run absent", "!has no script `absent`"),
        ("npm -C js run lost", "!has no node_modules/.bin/missing"),
        ("npm -C all start -w absent", "!0 packages called absent"),
        ("npm -C js start --script-shell ./other", "!the option `--script-shell`"),
        (
            "npm_config_script_shell=./other npm -C js start",
            "!the variable npm_config_script_shell",
        ),
        ("npm -C shell start", "!`script-shell` in"),
    ];
    check(&files, &cases);
}

#[test]
fn a_virtual_environment_is_used_wherever_it_lies() {
    let script = "#!%/py/.venv/bin/python\nimport sys\nfrom notes.cli import main\n";
    let long =
        "#!/bin/sh\n'''exec' '/a b/bin/python' \"$0\" \"$@\"\n' '''\nfrom tool import main\n";
    let files = [
        ("py/pyproject.toml", ""),
        ("py/server.py", ""),
        ("py/code/notes/cli.py", ""),
        ("py/.venv/pyvenv.cfg", ""),
        ("py/.venv/bin/python", "a copy of Python"),
        ("py/.venv/bin/activate", ""),
        ("py/.venv/bin/serve", script),
        ("py/.venv/PACKAGES/notes.pth", "%/py/code\nimport hook\n"),
        ("py/.venv/PACKAGES/my_kit-1.0.dist-info/WHEEL", ""),
        ("other/server.py", ""),
        ("tools/env/pyvenv.cfg", ""),
        ("tools/env/bin/python3", "a link to Python"),
        ("tools/env/bin/tool", long),
        ("tools/env/PACKAGES/tool.py", ""),
        ("own/server.py", ""),
        ("own/.venv/pyvenv.cfg", ""),
        ("own/.venv/bin/python", "#!/bin/sh"),
    ];
    let py = |before: &str, after: &str, command: &str| {
        let path = format!("{before}@/.venv/PACKAGES:@/code{after}");
        format!("py --env PYTHONPATH={path} --env PYTHONUSERBASE=@/.venv -- {command}")
    };
    let (server, serve) =
        (py("", ":@", "python3 @/server.py"), py("", ":@", "python3 @/.venv/bin/serve"));
    let activated = r#"bash -c . "$1" && shift && exec "$@" bash @/.venv/bin/activate python3 @/.venv/bin/serve"#;
    let outside = "other --env PYTHONPATH=/opt/venv/PACKAGES:@ --env PYTHONUSERBASE=/opt/venv \
                   --mount %/tools/env:/opt/venv -- python3 @/server.py";
    let cases = [
        ("python3.12 -u py/server.py", &*py("", ":@", "python3 -u @/server.py")),
        ("py/.venv/bin/python -m a", &py("", ":@", "python3 -m a")),
        ("py/.venv/bin/serve", &serve),
        ("bash -c 'source py/.venv/bin/activate && serve'", &py("", ":@", activated)),
        ("uv --directory py run server.py", &server),
        ("uv run py/server.py", &server),
        ("uv run --directory py -m notes.cli", &py("@:", "", "python3 -m notes.cli")),
        ("sh -c 'cd py && uv run --project ../other server.py'", &server),
        ("uv run --directory py serve", &serve),
        ("uv run --frozen --project py serve", &serve),
        ("uvx --from ./py serve", &serve),
        ("poetry -C py run serve", &serve),
        ("tools/env/bin/python3 other/server.py", outside),
        ("uv run --python tools/env other/server.py", outside),
        (
            "tools/env/bin/tool",
            "tools/env --env PYTHONPATH=@/PACKAGES:@ --env PYTHONUSERBASE=@ -- python3 @/bin/tool",
        ),
        ("uv run --with-editable py py/server.py", &server),
        ("uv run --with-editable other py/server.py", "!changes what is installed"),
        ("uv run --directory py --with My-Kit[cli]==1.0 serve", &serve),
        (
            "uv run --directory py --with my-kit==2 server.py",
            "!`--with my-kit==2`, which is not installed",
        ),
        ("uv run --with a py/server.py", "py --install --with a -- python3 @/server.py"),
        ("PATH=%/py/.venv/bin serve", "!the variable PATH"),
        ("uv run --directory py absent", "!has no .venv/bin/absent"),
        ("uv run --directory absent serve", "!absent is not on this machine"),
        ("uv run own/server.py", "!the Python that %/own/.venv brings"),
        ("bash -c 'source py/.venv/bin/activate && npx a'", "!py/.venv/bin/activate"),
    ];
    check(&files, &cases);
}

#[test]
fn python_code_with_no_environment_gets_what_it_asks_for() {
    let inline = "# /// script\r\n# dependencies = [\r\n#   \"a>=1\",\r\n#\r\n# ]\r\n# ///\r\n";
    let files = [
        ("bare/pyproject.toml", "[project.scripts]\nserve = 'notes.cli:main'"),
        ("bare/src/notes/cli.py", ""),
        ("needs/pyproject.toml", "[project]\ndependencies = ['a']"),
        ("needs/server.py", ""),
        ("needs/inline.py", inline),
        ("one/server.py", ""),
        ("one/more.txt", "# ours\nb==1 # pinned\n"),
        ("one/sources.py", "# /// script\n# [tool.uv.sources]\n# ///\n"),
    ];
    let cases = [
        (
            "uv run --project bare python -m notes.cli",
            "bare --env PYTHONPATH=@:@/src -- python3 -m notes.cli",
        ),
        (
            "uv run --directory bare serve x",
            "bare --env PYTHONPATH=@:@/src -- python3 -c import sys, notes.cli; sys.exit(notes.cli.main()) x",
        ),
        (
            "PYTHONPATH=bare/src python -m notes.cli",
            "bare --env PYTHONPATH=bare/src --env PYTHONPATH=@/src:@ -- python3 -m notes.cli",
        ),
        ("uv run needs/server.py", "needs --install -- python3 @/server.py"),
        ("uv run --directory needs tool", "needs --install -- tool"),
        ("uv run needs/inline.py", "needs --install -- python3 @/inline.py"),
        ("pipx run needs/inline.py", "needs --install -- python3 @/inline.py"),
        (
            "uv run --with a,b one/server.py",
            "one --install --with a --with b -- python3 @/server.py",
        ),
        (
            "uv run --with a[cli] --with-requirements one/more.txt a run %/one/server.py:app",
            "one --install --with a[cli] --with b==1 -- a run @/server.py:app",
        ),
        ("uvx a@2 run one/server.py", "one --install --with a==2 -- a run @/server.py"),
        ("uv run --directory needs --extra x server.py", "!names extras"),
        ("UV_INDEX=x uv run needs/server.py", "!the variable UV_INDEX"),
        ("uv run -i https://r.example needs/server.py", "!the option `-i`"),
        ("uv run one/sources.py", "!`tool.uv` in"),
        ("uv run --with ./one one/server.py", "!not from a registry"),
        ("uv run absent.py", "!absent.py is not on this machine"),
    ];
    check(&files, &cases);
}
