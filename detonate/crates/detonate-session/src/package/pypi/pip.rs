//! Runs pip in a fetch sandbox, on the Python that will run the server. All that it sees of any
//! package is wheels, so it has nothing to build.

use std::path::Path;

use serde_json::Value;

use super::mirror::Mirror;
use crate::package::fetch::{self, MIRROR, Output};
use crate::package::fetched::argv;
use crate::package::interpreter::Interpreter;
use crate::package::selection::Selection;
use crate::package::{Job, OUTSIDE, tree};
use detonate_broker::sandbox::{Mount, Spec};
use detonate_evidence::error::{Context, Error, Result};

/// In the sandbox, the stand-in wheels, and where pip installs and reports.
pub(super) const STAND_INS: &str = "/srv/stand-ins";
const OUT: &str = "/srv/out";

/// Starts pip, or else the copy of it that the standard library or Debian carries.
const PIP: &str = "import glob, runpy, sys, sysconfig; \
    sys.path += glob.glob(sysconfig.get_path('stdlib') + '/ensurepip/_bundled/pip-*.whl'); \
    sys.path += glob.glob('/usr/share/python-wheels/pip-*.whl'); \
    runpy.run_module('pip', run_name='__main__')";

const OPTIONS: [&str; 10] = [
    "--isolated",
    "--no-cache-dir",
    "--no-compile",
    "--no-input",
    "--no-color",
    "--no-warn-conflicts",
    "--disable-pip-version-check",
    "--progress-bar=off",
    "--retries=1",
    "--timeout=600",
];

/// pip, with the index that it will see.
pub(in crate::package) struct Pip<'a> {
    pub(super) job: &'a Job<'a>,
    pub(super) mirror: Mirror,
}

impl<'a> Pip<'a> {
    pub fn new(job: &'a Job<'a>) -> Result<Self> {
        Ok(Self { job, mirror: Mirror::new()? })
    }

    /// Installs in the new folder `target`, and gives pip's record of each package. The last of the
    /// `arguments` are what to install.
    pub(super) fn install(
        &self,
        python: &Interpreter,
        selection: &Selection,
        arguments: &[String],
        stand_ins: &Path,
        target: &Path,
    ) -> Result<Vec<Value>> {
        let named = arguments.iter().filter(|it| !it.starts_with('-'));
        let named: Vec<_> =
            named.map(|it| it.trim_start_matches(STAND_INS).trim_start_matches('/')).collect();
        let what =
            format!("pip cannot fetch {}", named.join(", ").replace("-py3-none-any.whl", ""));
        let out = tempfile::tempdir_in(target.parent().unwrap_or(target)).context(&what)?;
        let places = [
            format!("--index-url=http://{MIRROR}/simple/"),
            format!("--find-links={STAND_INS}"),
            format!("--target={OUT}/site"),
            format!("--report={OUT}/report.json"),
        ];
        let spec = Spec {
            command: argv(["python3", "-I", "-c", PIP, "install"]),
            args: [&argv(OPTIONS), &places[..], arguments].concat(),
            mounts: vec![Mount::writable(out.path(), OUT), Mount::read_only(stand_ins, STAND_INS)],
            ..python.spec()
        };
        let (mirror, client) = (&self.mirror, &self.mirror.client);
        let serve = async |stream| {
            fetch::serve_http(stream, client, async |it| mirror.answer(it, selection).await).await;
        };
        let output = self.job.fetcher.run(spec, self.job.request.most_bytes, serve)?;
        match client.take_failure() {
            _ if output.exit.success() => {}
            Some(failure) => {
                return Err(Error { message: format!("{what}: {}", failure.message), ..failure });
            }
            None => return Err(explain(what, output, python)),
        }
        let report = tree::read(out.path(), "report.json").unwrap_or_default();
        let report: Value = serde_json::from_str(&report).context(&what)?;
        tree::create(&out.path().join("site"))?;
        std::fs::rename(out.path().join("site"), target).context(&what)?;
        serde_json::from_value(report["install"].clone()).context(&what)
    }
}

fn explain(what: String, mut output: Output, python: &Interpreter) -> Error {
    if let Some((_, conflict)) = output.stdout.split_once("The conflict is caused by:") {
        output.stderr += conflict.split("To fix this").next().unwrap_or_default();
    }
    let has_address = output
        .stdout
        .lines()
        .rfind(|it| it.starts_with("Collecting"))
        .is_some_and(|it| it.contains('@'));
    let remedy = if output.mentions(&["No module named pip", "no such option"]) {
        format!("install pip 22.2 or later for {}", python.runtime.program.display())
    } else if has_address {
        OUTSIDE.to_owned()
    } else if output.mentions(&["error while loading shared libraries", "GLIBC_"]) {
        "this machine's Python does not run in the image: --sandbox native".to_owned()
    } else if output.mentions(&["ResolutionImpossible"]) {
        "change --with, or name another version".to_owned()
    } else if output.mentions(&["Requires-Python", "requires a different Python"]) {
        let version = &python.runtime.version;
        format!("check that your index has it for Python {version}, or name another with --python")
    } else {
        "check the name and the version, and that your index has them".to_owned()
    };
    output.failure(what).remedy(remedy)
}
