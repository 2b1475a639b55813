//! `cargo xtask lint`: checks every script and workflow in the checkout, with the tools that are
//! pinned in `xtask/lint/`.
//!
//! A *shipped* script is one that users run, as opposed to a test's or a benchmark's. Shipped
//! Python and JavaScript are also type-checked.

use std::hash::{DefaultHasher, Hash as _, Hasher as _};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use xshell::{Cmd, Shell, cmd};

use crate::host;

const CONDA_PACKAGES: [&str; 2] = ["actionlint=1.7.12", "shellcheck=0.11.0"];
/// Data that a scan hands to servers. Released locks depend on its bytes.
const SAMPLES: &str = "detonate/crates/detonate-session/samples/";
/// The scripts here run in a browser, and all others on Node.
const BROWSER_SCRIPTS: &str = "detonate/crates/detonate-session/src/report/html/";

#[derive(clap::Args)]
pub struct Args {
    /// Check only the files under these paths, counted from the checkout's root
    paths: Vec<String>,
    /// Let ruff and eslint fix what they can
    #[arg(long)]
    fix: bool,
}

pub fn run(args: &Args) -> Result<()> {
    let shell = host::shell()?;
    let tools = install(&shell)?;
    // actionlint finds shellcheck here, for the scripts in workflows.
    let folders = ["python/bin", "node_modules/.bin", "conda/bin"].map(|bin| tools.join(bin));
    let path = std::env::var_os("PATH").unwrap_or_default();
    let path = std::env::join_paths(folders.into_iter().chain(std::env::split_paths(&path)))?;
    shell.set_var("PATH", path);

    let paths = &args.paths;
    let list = cmd!(shell, "git ls-files -z --cached --others --exclude-standard -- {paths...}");
    let list = list.read()?;
    let is_source = |file: &&str| is_regular(file) && !file.starts_with(SAMPLES);
    let files: Vec<&str> = list.split('\0').filter(is_source).collect();
    let pick = |from: &[&str], test: &dyn Fn(&str) -> bool| -> Vec<String> {
        from.iter().filter(|file| test(file)).map(|&file| file.to_owned()).collect()
    };
    let is = |language| move |file: &str| language_of(file) == Some(language);
    let is_shipped = |file: &&str| !file.starts_with("xtask/") && !file.contains("/tests/");
    let shipped: Vec<&str> = files.iter().copied().filter(is_shipped).collect();

    let mut failed = Vec::new();
    let mut check = |name: &'static str, command: Cmd, files: Vec<String>| {
        if !files.is_empty() {
            eprintln!("{name}: {} files", files.len());
            failed.extend(command.args(files).quiet().run().is_err().then_some(name));
        }
    };
    let fix = args.fix.then_some("--fix");
    let ruff = cmd!(shell, "ruff check -q -n --config xtask/lint/ruff.toml {fix...}");
    check("ruff", ruff, pick(&files, &is("python")));
    let mypy = cmd!(shell, "mypy --strict --explicit-package-bases --cache-dir {tools}/mypy");
    check("mypy", mypy, pick(&shipped, &is("python")));
    let eslint = cmd!(shell, "eslint --max-warnings 0 --config {tools}/eslint.config.mjs {fix...}");
    check("eslint", eslint, pick(&files, &is("node")));
    let tsc = || cmd!(shell, "tsc --noEmit --checkJs --strict --skipLibCheck --target es2023");
    let (browser, node): (Vec<_>, Vec<_>) =
        pick(&shipped, &is("node")).into_iter().partition(|file| file.starts_with(BROWSER_SCRIPTS));
    check("tsc (browser)", tsc().args(["--lib", "es2023,dom,dom.iterable"]), browser);
    let tsc = tsc().args(["--lib", "es2023", "--module", "nodenext", "--types", "node"]);
    check("tsc (node)", tsc.arg("--typeRoots").arg(tools.join("node_modules/@types")), node);
    check("shellcheck", cmd!(shell, "shellcheck"), pick(&files, &is("shell")));
    check("actionlint", cmd!(shell, "actionlint"), pick(&files, &is("workflow")));
    ensure!(failed.is_empty(), "these linters failed: {}", failed.join(", "));
    Ok(())
}

fn is_regular(file: &str) -> bool {
    host::root().join(file).symlink_metadata().is_ok_and(|metadata| metadata.is_file())
}

/// The file's language, by its extension or, if it has none, by its `#!` line.
fn language_of(file: &str) -> Option<&'static str> {
    let Some(extension) = Path::new(file).extension() else {
        let text = std::fs::read_to_string(host::root().join(file)).ok()?;
        let line = text.strip_prefix("#!")?.lines().next()?;
        let languages = [("python", "python"), ("node", "node"), ("sh", "shell")];
        return languages.iter().find(|(word, _)| line.contains(word)).map(|found| found.1);
    };
    match extension.to_str()? {
        "py" => Some("python"),
        "js" | "mjs" | "cjs" => Some("node"),
        "sh" | "bash" => Some("shell"),
        "yml" if file.starts_with(".github/") && !file.ends_with("/action.yml") => Some("workflow"),
        _ => None,
    }
}

/// Installs the tools once, and returns their folder. Its name is a hash of the pinned versions.
fn install(shell: &Shell) -> Result<PathBuf> {
    let mut pins = DefaultHasher::new();
    CONDA_PACKAGES.hash(&mut pins);
    for file in ["requirements.txt", "package-lock.json"] {
        shell.read_file(Path::new("xtask/lint").join(file))?.hash(&mut pins);
    }
    let tools = host::cache(&format!("lint-{:016x}", pins.finish()))?;
    let lock = std::fs::File::create(tools.join("lock"))?;
    lock.lock()?;
    // eslint looks for the packages that its config imports beside that config.
    for file in ["package.json", "package-lock.json", "eslint.config.mjs"] {
        shell.copy_file(Path::new("xtask/lint").join(file), &tools)?;
    }
    if tools.join("installed").exists() {
        return Ok(tools);
    }
    let venv = cmd!(shell, "python3 -m venv --clear {tools}/python");
    if venv.run().is_err() {
        host::apt_install(&["python3-venv"])?;
        venv.run()?;
    }
    let requirements = "xtask/lint/requirements.txt";
    cmd!(shell, "{tools}/python/bin/pip -q --disable-pip-version-check install -r {requirements}")
        .run()?;
    cmd!(shell, "npm ci --prefix {tools} --ignore-scripts --no-audit --no-fund").run()?;
    cmd!(shell, "micromamba create -q -y -p {tools}/conda -c conda-forge {CONDA_PACKAGES...}")
        .run()
        .context("cannot install actionlint and shellcheck; micromamba must be on PATH")?;
    shell.write_file(tools.join("installed"), "")?;
    Ok(tools)
}
