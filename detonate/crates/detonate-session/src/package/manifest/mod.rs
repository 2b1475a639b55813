//! Reads a *manifest*: a `server.json` in the format of the MCP registry. It names a package, and says
//! which arguments and variables that gets.
//!
//! Its `runtimeArguments` are the publisher's input to npx, uvx or docker. Only a Python package's
//! extras are read from them.

mod fields;
mod inputs;
mod packages;

use std::fmt;
use std::path::{Path, PathBuf};

use serde_json::Value;

use self::fields::{field, items, text};
use self::packages::{choose, identifier, kind, source};
use super::settings::Settings;
use super::{Job, Request, Server, Source};
use detonate_evidence::error::{Error, Result};

const MAX_BYTES: u64 = 16 << 20;

/// An entry of the MCP registry, and the one of its packages that is to run.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Manifest {
    path: PathBuf,
    /// What the user put after `#`.
    choice: Option<String>,
    name: String,
    homepage: Option<String>,
    package: Value,
    /// How many packages it lists.
    count: usize,
    source: Box<Source>,
}

impl Manifest {
    /// Reads `FILE[#PACKAGE]`, where PACKAGE is a kind, an identifier or a number.
    pub(super) fn read(named: &str) -> Result<Self> {
        let split = named.rsplit_once('#').filter(|_| !Path::new(named).exists());
        let (path, choice) = split.map_or((named, None), |(path, choice)| (path, Some(choice)));
        let wrong = |why: String| {
            Error::usage(format!("{path} {why}"))
                .remedy("manifest:FILE, with a server.json in the MCP registry's format")
        };
        let mut bytes = Vec::new();
        let file = std::fs::File::open(path).map(|file| std::io::Read::take(file, MAX_BYTES));
        let read = file.and_then(|mut file| std::io::Read::read_to_end(&mut file, &mut bytes));
        read.map_err(|cause| wrong(format!("cannot be read: {cause}")))?;
        let document = encoding_rs::UTF_8.decode(&bytes).0.parse::<Value>();
        let document = document.map_err(|cause| wrong(format!("is not JSON: {cause}")))?;
        // The registry's API wraps an entry, and a search gives a list of them.
        let entry = match document["servers"].as_array().map(Vec::as_slice) {
            Some([only]) => only,
            Some(all) => {
                return Err(wrong(format!("lists {} servers, and must have one", all.len())));
            }
            None => &document,
        };
        if entry["server"].get("mcp_config").or(entry["server"].get("entry_point")).is_some() {
            return Err(wrong("is the manifest of a bundle".to_owned())
                .remedy("mcpb:FILE, with the whole bundle"));
        }
        let entry = entry.get("server").unwrap_or(entry);
        let packages: Vec<_> = items(entry, "packages").collect();
        let package = match (choose(&packages, choice), items(entry, "remotes").next()) {
            (Some(package), _) => package,
            (None, Some(remote)) if choice.is_none() => {
                let url = text(remote, &["url"]);
                return Err(Error::usage(format!(
                    "{path} has no package that can run here, only a server hosted at {url}"
                ))
                .remedy(format!("detonate scan {}", shlex::try_quote(url).unwrap_or_default())));
            }
            (None, _) if packages.is_empty() => {
                return Err(wrong("lists no package and no hosted server".into()));
            }
            (None, _) => {
                let listed: Vec<_> =
                    packages.iter().map(|it| format!("{} {}", kind(it), identifier(it))).collect();
                return Err(wrong(format!(
                    "has no such package that can run here, among: {}",
                    listed.join(", ")
                ))
                .remedy(
                    "FILE#npm, #pypi, #mcpb or #oci; install any other kind yourself, and use dir:",
                ));
            }
        };
        let source = source(package, Path::new(path))
            .map_err(|error| Error { message: format!("{path}: {}", error.message), ..error })?;
        Ok(Self {
            path: path.into(),
            choice: choice.map(str::to_owned),
            name: text(entry, &["name"]).to_owned(),
            homepage: field(entry, "websiteUrl").as_str().map(str::to_owned),
            package: package.clone(),
            count: packages.len(),
            source: source.into(),
        })
    }

    /// Its package.
    pub fn source(&self) -> &Source {
        &self.source
    }

    /// The last part of its name, unless that says nothing.
    pub(super) fn name(&self) -> String {
        let last = self.name.rsplit('/').next().unwrap_or_default();
        let is_generic = last.split(['-', '_']).all(|word| matches!(word, "" | "mcp" | "server"));
        if is_generic { self.source.name() } else { last.to_owned() }
    }

    pub(super) fn prepare(&self, job: &Job) -> Result<Server> {
        self.check_registry()?;
        let mut settings = Settings::new(&job.request.settings);
        let args = self.configure(&mut settings, &job.request.args);
        let mut request =
            Request { source: self.source().clone(), args: args.clone(), ..job.request.clone() };
        // What is left is for the bundle's own settings.
        request
            .settings
            .retain(|(key, _)| !settings.values.contains_key(key.trim_start_matches('-')));
        if !matches!(request.source, Source::Bundle(_)) {
            settings.check_given()?;
        }
        let mut server = Job { request: &request, ..*job }.prepare()?;
        settings.apply(&mut server);
        server.configured.args = Some(args);
        let record = &mut server.record;
        (record.name, record.source) = (job.request.source.name(), job.request.source.to_string());
        record.homepage = record.homepage.take().or(self.homepage.clone());
        let of_several = if self.count > 1 {
            format!(", one of its {} packages", self.count)
        } else {
            String::new()
        };
        record
            .notes
            .insert(0, format!("{}{of_several}", record.pinned.as_deref().unwrap_or_default()));
        Ok(server)
    }
}

impl fmt::Display for Manifest {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}", self.path.display())?;
        self.choice.iter().try_for_each(|choice| write!(f, "#{choice}"))
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use detonate_evidence::Transport;

    fn read(document: &Value, choice: &str) -> Result<Manifest> {
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&file, format!("\u{feff}{document:#}").replace('\n', "\r\n")).unwrap();
        Manifest::read(&format!("{}{choice}", file.path().display()))
    }

    #[test]
    fn each_kind_of_package_gives_its_source() {
        let from = json!([{"type": "named", "name": "--from", "value": "My_Tool[mcp]==9"}, {"value": "other[x]"}]);
        for (package, source) in [
            (
                json!({"registryType": "npm", "identifier": "@a/b", "version": "1.2.3"}),
                "npm:@a/b@1.2.3",
            ),
            (json!({"registry_type": "npm", "identifier": "b", "version": "latest"}), "npm:b"),
            (json!({"registry_name": "pypi", "name": "b", "version": ""}), "pypi:b"),
            (
                json!({"registryType": "pypi", "identifier": "my-tool", "version": "1", "runtimeArguments": from}),
                "pypi:my-tool[mcp]==1",
            ),
            (
                json!({"registryType": "oci", "identifier": "a/b", "version": "1", "registryBaseUrl": "https://r.test"}),
                "image:r.test/a/b:1",
            ),
            (
                json!({"registryType": "oci", "identifier": "r.test/a/b:2", "version": "1"}),
                "image:r.test/a/b:2",
            ),
            (
                json!({"registryType": "mcpb", "identifier": "https://a.test/b.mcpb"}),
                "mcpb:https://a.test/b.mcpb",
            ),
        ] {
            let entry =
                json!({"packages": [{"registryType": "nuget", "identifier": "x"}, package]});
            for document in
                [&entry, &json!({"server": entry}), &json!({"servers": [{"server": entry}]})]
            {
                assert_eq!(read(document, "").unwrap().source.to_string(), source);
            }
            assert!(read(&entry, "#2").is_ok() && read(&entry, "#nuget").is_err());
        }
        for name in ["--global", "git+https://a.test/x", "../x"] {
            assert!(
                read(&json!({"packages": [{"registryType": "npm", "identifier": name}]}), "")
                    .is_err()
            );
        }
    }

    #[test]
    fn arguments_and_variables_get_values_that_fit() {
        let manifest = json!({"packages": [{
            "registryType": "npm",
            "identifier": "a",
            "transport": {"type": "sse", "url": "http://localhost:{port}/sse"},
            "packageArguments": [
                {"type": "positional", "value": "serve"},
                {"type": "named", "name": "--port", "default": 3000},
                {"type": "named", "name": "--mode", "isRequired": true, "choices": ["fast", "slow"]},
                {"type": "named", "name": "--verbose", "format": "boolean", "default": "false"},
                {"type": "named", "name": "--limit", "description": "optional"},
                {"type": "named", "name": "--stdio"},
                {"type": "positional", "valueHint": "target_dir", "default": "/Users/me", "isRequired": true},
            ],
            "environment_variables": [
                {"name": "AUTH", "value": "Bearer {key} {x}", "is_required": true, "variables": {"key": {"is_secret": true}}},
                {"name": "OPTIONAL_KEY", "isSecret": true},
                {"name": "LEVEL", "default": "info"},
            ],
        }]});
        let manifest = read(&manifest, "").unwrap();
        let mut settings = Settings::new(&[]);
        let args = manifest.configure(&mut settings, &[]).join(" ");
        assert_eq!(args, "serve --port 3000 --mode fast --stdio /sandbox-data");
        let auth = format!("Bearer {} {{x}}", settings.configured.stand_ins[0].value);
        assert_eq!(json!(settings.configured.env), json!({"AUTH": auth, "LEVEL": "info"}));

        let given = [("port".to_owned(), "81".to_owned())];
        let own = ["/data".to_owned(), "--mode=slow".to_owned()];
        assert_eq!(
            manifest.configure(&mut Settings::new(&given), &own).join(" "),
            "serve --port 81 --stdio /data --mode=slow"
        );
        assert_eq!(
            manifest.transport(&given),
            (Transport::Sse, Some("http://localhost:81/sse".to_owned()))
        );
    }
}
