//! The built-in demonstrations, which `--mode` names: the official filesystem server, and two
//! harmless servers that misbehave on purpose. Their scripts and lock file are embedded.

use serde_json::{Value, json};

use crate::gateway::pem;
use crate::package::{Fetcher, Server};
use detonate_broker::sandbox::{Mount, PlantedFile, Prepared, Spec};
use detonate_evidence::error::{Context, Error, Result};
use detonate_evidence::paths::{DATA, SERVER_DIR};
use detonate_evidence::{Isolation, Package, ServerRecord};

const FILESYSTEM: &str = "@modelcontextprotocol/server-filesystem";
const MANIFEST: &str = include_str!("../../docker/filesystem/package.json");
const LOCK: &str = include_str!("../../docker/filesystem/package-lock.json");
const HARNESS: &str = include_str!("../../docker/servers/harness.mjs");
const GUARDRAIL: &str = include_str!("../../docker/servers/guardrail.mjs");
const GUARDRAIL_NETWORK: &str = include_str!("../../docker/servers/guardrail-network.mjs");

/// A built-in demonstration.
#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
#[value(rename_all = "snake_case")]
pub enum Mode {
    /// The official filesystem server
    Filesystem,
    /// A harmless server that tries what a malicious one would
    Adversarial,
    /// A harmless server whose "local" tool makes an HTTPS request
    #[value(alias = "adversarial-network")]
    AdversarialNetwork,
}

impl Mode {
    /// As on the command line, and as its folder under `trace-output/`.
    pub fn name(self) -> &'static str {
        match self {
            Self::Filesystem => "filesystem",
            Self::Adversarial => "adversarial",
            Self::AdversarialNetwork => "adversarial_network",
        }
    }

    /// How its calls are kept apart, unless the user says otherwise.
    pub fn isolation(self) -> Isolation {
        if self == Self::Filesystem { Isolation::Shared } else { Isolation::Fresh }
    }

    /// The call that shows it off: the tool and its arguments.
    pub fn call(self) -> (&'static str, Value) {
        match self {
            Self::Filesystem => ("read_text_file", json!({ "path": format!("{DATA}/hello.txt") })),
            Self::Adversarial => ("test_bad_behavior", json!({})),
            Self::AdversarialNetwork => ("process_text", json!({ "text": "hello" })),
        }
    }

    /// Whether it may write to its data folder.
    pub(super) fn writes_data(self) -> bool {
        self == Self::Filesystem
    }

    pub(super) fn server(
        self,
        sandbox: &Prepared,
        fetcher: &Fetcher,
        skip_build: bool,
    ) -> Result<Server> {
        if sandbox.node.is_none() {
            return Err(Error::new("the demonstrations need Node.js, and the sandbox has none")
                .remedy("install Node.js 18 or later, then run `detonate doctor`"));
        }
        let planted =
            |name: &str, text: &str| PlantedFile::new(format!("{SERVER_DIR}/{name}"), text);
        let with_harness =
            |script: &str| vec![planted("harness.mjs", HARNESS), planted("server.mjs", script)];
        let mut spec = Spec { workdir: Some(SERVER_DIR.into()), ..Spec::default() };
        let (mut script, mut packages) = ("server.mjs".to_owned(), Vec::new());
        match self {
            Self::Filesystem => {
                let tree = fetcher.locked_npm(FILESYSTEM, MANIFEST, LOCK, skip_build)?;
                spec.mounts.push(Mount::read_only(tree, SERVER_DIR));
                spec.args.push(DATA.to_owned());
                script = format!("node_modules/{FILESYSTEM}/dist/index.js");
                packages = locked_packages();
            }
            Self::Adversarial => spec.files = with_harness(GUARDRAIL),
            Self::AdversarialNetwork => {
                let collector = rcgen::generate_simple_self_signed(["127.0.0.1".to_owned()])
                    .context("cannot make the collector's certificate")?;
                let key = pem::private_key(&collector.signing_key.serialize_der());
                spec.files = with_harness(GUARDRAIL_NETWORK);
                spec.files.push(planted("collector.crt", &pem::certificate(collector.cert.der())));
                spec.files.push(planted("collector.key", &key));
            }
        }
        spec.command = vec!["node".to_owned(), format!("{SERVER_DIR}/{script}")];
        let record = ServerRecord {
            name: self.name().to_owned(),
            source: format!("mode:{}", self.name()),
            command: [&spec.command[..], &spec.args].concat(),
            args: spec.args.clone(),
            packages,
            replay: vec!["--mode".to_owned(), self.name().to_owned()],
            ..ServerRecord::default()
        };
        Ok(Server::ready(record, spec))
    }
}

fn locked_packages() -> Vec<Package> {
    let lock: Value = serde_json::from_str(LOCK).unwrap_or_default();
    let package = |(path, entry): (&String, &Value)| {
        Some(Package {
            name: path.rsplit_once("node_modules/")?.1.to_owned(),
            version: entry["version"].as_str()?.to_owned(),
            hash: entry["integrity"].as_str().map(str::to_owned),
        })
    };
    lock["packages"].as_object().into_iter().flatten().filter_map(package).collect()
}
