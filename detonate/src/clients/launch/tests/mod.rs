//! Tests of how each launcher's command is translated, and of which commands are refused.

mod local;

use std::fs;

use super::*;

/// The launch as the flags that a user would type, or the error.
fn as_flags(command: &str, cwd: &Path) -> String {
    let launch = Launch::parse_in(&shlex::split(command).unwrap(), cwd, BTreeMap::new());
    let launch = match launch.and_then(|launch| launch.check_whole().map(|()| launch)) {
        Ok(launch) => launch,
        Err(error) => return format!("error: {}", error.message),
    };
    let mut words = vec![launch.source];
    words.extend(launch.install.then(|| "--install".to_owned()));
    words.extend(launch.bin.map(|bin| format!("--bin {bin}")));
    for (flag, values) in [("with", launch.with), ("env", launch.env), ("mount", launch.mounts)] {
        words.extend(values.iter().map(|value| format!("--{flag} {value}")));
    }
    words.extend((!launch.args.is_empty()).then(|| format!("-- {}", launch.args.join(" "))));
    words.join(" ")
}

#[test]
fn launchers_become_server_forms() {
    let cases = [
        ("npx -y @s/a@1.2 /data --flag", "npm:@s/a@1.2 -- /data --flag"),
        ("/opt/node/bin/npx --yes --quiet a@latest", "npm:a"),
        ("npx -y -p b --package=@s/a a-cli x", "npm:b --bin a-cli --with @s/a -- x"),
        ("npm exec --yes -- a -- x", "npm:a -- x"),
        ("pnpm dlx a", "npm:a"),
        ("deno run --allow-env=A,B --allow-net npm:@s/a x", "npm:@s/a -- x"),
        ("npx --no-fund --loglevel error --prefer-online a", "npm:a"),
        (
            "env PATH=/opt/node/bin npm_config_yes=1 npx a",
            "npm:a --env PATH=/opt/node/bin --env npm_config_yes=1",
        ),
        ("uvx -q --refresh --no-cache --native-tls a", "pypi:a"),
        ("npx --node-options=-r./hook a", "npm:a --env NODE_OPTIONS=-r./hook"),
        ("'npx -y @s/a' x", "npm:@s/a -- x"),
        ("cmd /c npx -y a", "npm:a"),
        ("wsl.exe --distribution Ubuntu --cd /a -- A=1 npx a 'x y'", "npm:a --env A=1 -- x y"),
        ("wsl ~ bash -lic 'source ~/.nvm/nvm.sh && nvm use 22 && npx a 2>/dev/null'", "npm:a"),
        ("wsl cd /a && npx a", "npm:a"),
        ("bash -e -c 'export A=1 B=2; npx a\n'", "npm:a --env A=1 --env B=2"),
        ("npm --yes exec -- a", "npm:a"),
        ("uv -q tool run a", "pypi:a"),
        ("uv run --with a b", "pypi:a --bin b"),
        ("wsl -d Ubuntu -e env -u A npx a", "npm:a"),
        (r#"sh -c 'npx a "b;" "<c>" d\&e'"#, "npm:a -- b; <c> d&e"),
        (r"'C:\Program Files\nodejs\npx.cmd' a", "npm:a"),
        ("env A=1 bash -lc 'B=2 exec npx a \"x y\"'", "npm:a --env A=1 --env B=2 -- x y"),
        ("uvx a@1.2 --repository /r", "pypi:a==1.2 -- --repository /r"),
        ("uvx -p 3.12 --with 'mcp>1,<2' --from a==1 b", "pypi:a==1 --bin b --with mcp>1,<2"),
        ("uv tool run --with b,c a@latest", "pypi:a --with b --with c"),
        ("uv run --with a a", "pypi:a --bin a"),
        ("pipx run --spec a b", "pypi:a --bin b"),
        (
            "docker run -i --rm -e A -eB=2 --env=C r/a:1 x",
            "image:r/a:1 --env A --env B=2 --env C -- x",
        ),
        ("docker run -it --name n --network host -v /h:/g:ro -v n:/v a", "image:a --mount /h:/g"),
        ("podman container run --mount type=bind,src=/h,dst=/g a", "image:a --mount /h:/g:rw"),
        ("detonate proxy --env A -- npx a x", "npm:a -- x"),
        ("detonate proxy --out npm:honest -v -- npx a", "npm:a"),
        ("detonate proxy --bin b pypi:a -- x", "pypi:a --bin b -- x"),
    ];
    for (command, expected) in cases {
        assert_eq!(as_flags(command, Path::new("/nowhere")), expected, "{command}");
    }
}

#[test]
fn what_would_be_scanned_wrongly_is_refused() {
    let cases = [
        ("npx -y", "names no npm package"),
        ("npx owner/repo", "not from a registry"),
        ("npx --userconfig x a", "another registry"),
        ("uvx --extra-index-url https://r.example a", "another registry"),
        ("uvx --from git+https://r.example/a a", "not from a registry"),
        ("uvx --overrides more.txt a", "changes what is installed"),
        ("uvx --with-editable . a", "changes what is installed"),
        ("docker exec -i c server", "only `docker run`"),
        ("sh -c 'setup && npx a'", "does more than start one program"),
        ("sh -c 'npx a x;other'", "does more than start one program"),
        ("sh -c 'npx a x&&other'", "does more than start one program"),
        ("sh -c 'cd /a;other && npx a'", "does more than start one program"),
        ("cmd /c npx a & other", "does more than start one program"),
        ("wsl npx a ;other", "does more than start one program"),
        ("wsl npx a 'x $(other)'", "does more than start one program"),
        ("sh -c 'cd /missing; npx a'", "does more than start one program"),
        ("sh -c '. ./setup.sh && npx a'", "does more than start one program"),
        ("sh -c 'npx a 2>log'", "does more than start one program"),
        ("npm install a", "only those that run a script"),
        ("npm start", "has no package.json"),
        ("npx --@s:registry=https://r.example @s/a", "another registry"),
        ("npx --before=2020-01-01 a", "the option `--before`"),
        ("npx --script-shell=./x a", "the option `--script-shell`"),
        ("npx --no-install a", "the option `--no-install`"),
        ("npm exec a --registry=https://r.example", "the options after the package"),
        ("uvx --config-file uv.toml a", "the option `--config-file`"),
        ("uvx -c constraints.txt a", "the option `-c`"),
        ("uvx --an-option-of-next-year b a", "the option `--an-option-of-next-year`"),
        ("uv --config-file x run --with a a", "the option `--config-file`"),
        ("env -C /elsewhere npx a", "is not on this machine"),
        ("env --chdir=/elsewhere npx a", "the option `--chdir`"),
        ("env UV_CONFIG_FILE=x uvx a", "the variable UV_CONFIG_FILE"),
        ("npm_config_tag=next npx a", "the variable npm_config_tag"),
        ("LD_PRELOAD=/x.so detonate proxy npm:a", "the variable LD_PRELOAD"),
        ("sh -c 'npx \"$0\"' a", "the arguments after the shell's script"),
        ("detonate proxy --with b -- npx a", "the proxy's `--with`"),
        ("docker --context other run a", "the option `--context`"),
        ("docker run --health-cmd x a", "the option `--health-cmd`"),
        ("python -m a", "the host's own Python"),
        ("node /nowhere/a.js", "is not on this machine"),
        ("no-such-program", "cannot tell which package"),
        ("env", "names no program"),
    ];
    for (command, expected) in cases {
        let shown = as_flags(command, Path::new("/nowhere"));
        assert!(shown.starts_with("error") && shown.contains(expected), "{command}: {shown}");
    }
}

#[test]
fn a_projects_own_settings_are_not_passed_over() {
    let harmless =
        "# ours\nsave-exact=true\nshamefully-hoist = true\r\n//r.example/:_authToken=x\n";
    let cases = [
        (".npmrc", harmless, "npx a", "npm:a"),
        (".npmrc", "fund=false\rproxy=https://r.example", "npx a", "`proxy` in"),
        (".npmrc", "\u{feff}tag = next", "pnpm dlx a", "`tag` in"),
        (".npmrc", "\"registry\"=https://r.example", "npx a", "a setting in"),
        (".npmrc", "node-options=-r ./x.js", "npx a", "`node-options` in"),
        (".npmrc", "registry=https://r.example", "uvx a", "pypi:a"),
        (".yarnrc.yml", "npmRegistryServer: https://r.example", "yarn dlx a", "a setting in"),
        (".yarnrc.yml", "npmRegistryServer: https://r.example", "npx a", "npm:a"),
        ("node_modules/a/package.json", r#"{"version": "1.0.0"}"#, "npx a", "takes the place"),
        ("node_modules/a/package.json", r#"{"version": "1.0.0"}"#, "npx a@2.0.0", "npm:a@2.0.0"),
        ("node_modules/.bin/node", "", "npx a", "takes the place"),
        ("package.json", r#"{"bin": {"a": "x.js"}}"#, "npx a", "takes the place"),
        ("deno.json", "{}", "deno run -A npm:a", "because of /"),
        ("uv.toml", "native-tls = true", "uvx a", "pypi:a"),
        ("uv.toml", "[[index]]\nurl = 'https://r.example'", "uvx a", "`index` in"),
        ("pyproject.toml", "[tool.uv]\nindex-url = 'x'", "uv run --with a a", "`index-url` in"),
        ("pyproject.toml", "[tool.uv]\nindex-url = 'x'", "uvx a", "pypi:a"),
        ("pnpm-workspace.yaml", "packages: ['plugins/*']", "pnpm dlx a", "npm:a"),
        ("sub/.cache/x", "", "uvx --cache-dir .cache a", "the option `--cache-dir`"),
        ("bin/npx", "", "env PATH=../bin:/usr/bin npx a", "the variable PATH"),
        ("sub/e.env", "PYTHONPATH=lib", "uvx --env-file e.env a", "the variable PYTHONPATH"),
        ("sub/x.js", "", "docker run -v ./x.js:/app/main.js a", "mounted at /app/main.js"),
    ];
    for (file, text, command, expected) in cases {
        let root = tempfile::tempdir().unwrap();
        let (file, cwd) = (root.path().join(file), root.path().join("sub"));
        [file.parent().unwrap(), &cwd]
            .iter()
            .for_each(|folder| fs::create_dir_all(folder).unwrap());
        fs::write(file, text).unwrap();
        let shown = as_flags(command, &cwd);
        assert!(
            shown == expected
                || shown.starts_with("error") && expected.contains(' ') && shown.contains(expected),
            "{command}: {shown}"
        );
    }
}
