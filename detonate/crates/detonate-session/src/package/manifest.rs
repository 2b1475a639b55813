//! Reads a *manifest*: a `server.json` in the format of the MCP registry. It names a package, and says
//! which arguments and variables that gets.
//!
//! Its `runtimeArguments` are the publisher's input to npx, uvx or docker. Only a Python package's
//! extras are read from them.

use std::fmt;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use regex::{Captures, Regex};
use serde_json::Value;
use url::Url;

use super::public;
use super::selection::normalised;
use super::settings::{Setting, Settings, texts};
use super::{Bundle, Job, Request, Requirement, Server, Source, npm, pypi};
use detonate_evidence::Transport;
use detonate_evidence::error::{Error, Result, Status};

const MAX_BYTES: u64 = 16 << 20;
/// The kinds of package that can run, the one that is preferred first. An image needs an engine.
const KINDS: [&[&str]; 2] = [&["npm", "pypi", "mcpb"], &["oci", "docker"]];

static VARIABLE: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r"\{([\w.-]+)\}").expect("the pattern is valid"));
static EXTRAS: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r"([\w.-]+)(\[[\w., -]+\])").expect("the pattern is valid"));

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

/// The member that is `name` in today's spelling, and in snake case in the first one.
fn field<'a>(object: &'a Value, name: &str) -> &'a Value {
    let snake = name
        .chars()
        .flat_map(|c| c.is_uppercase().then_some('_').into_iter().chain(c.to_lowercase()));
    object.get(name).unwrap_or(&object[snake.collect::<String>()])
}

fn text<'a>(object: &'a Value, names: &[&str]) -> &'a str {
    let mut texts = names.iter().filter_map(|name| field(object, name).as_str());
    texts.find(|it| !it.is_empty()).unwrap_or_default()
}

fn items<'a>(object: &'a Value, name: &str) -> impl Iterator<Item = &'a Value> + use<'a> {
    field(object, name).as_array().into_iter().flatten()
}

fn kind(package: &Value) -> String {
    text(package, &["registryType", "registryName"]).to_lowercase()
}

fn identifier(package: &Value) -> &str {
    text(package, &["identifier", "name"])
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

    /// The transport that its package speaks and the address at which it listens, given the user's
    /// `settings` and variables. An address with a part that has no value is left out.
    pub fn transport(&self, settings: &[(String, String)]) -> (Transport, Option<String>) {
        let transport = &self.package["transport"];
        let kind = match text(transport, &["type"]).replace('_', "-").as_str() {
            "streamable-http" | "http" => Transport::Http,
            "sse" => Transport::Sse,
            _ => return (Transport::Auto, None),
        };
        let mut settings = Settings::new(settings);
        self.configure(&mut settings, &[]);
        let url = VARIABLE.replace_all(text(transport, &["url"]), |found: &Captures| {
            let named =
                settings.values.iter().filter(|(name, _)| name.eq_ignore_ascii_case(&found[1]));
            named
                .flat_map(|(_, values)| values.last())
                .next()
                .cloned()
                .unwrap_or(found[0].to_owned())
        });
        (kind, (!url.contains('{')).then(|| url.into_owned()))
    }

    /// Sets the package's variables, and gives its arguments. The user's `own` come last, and take
    /// the place of an option of the same name and of positional ones that would be made up.
    fn configure(&self, settings: &mut Settings, own: &[String]) -> Vec<String> {
        for variable in items(&self.package, "environmentVariables") {
            let name = text(variable, &["name"]);
            if let Some(value) = values(variable, name, settings).pop() {
                settings.set_variable(name, value);
            }
        }
        let mut words = Vec::new();
        for argument in items(&self.package, "packageArguments") {
            let option = text(argument, &["name"]);
            let name = text(argument, &["valueHint", "name"]).trim_start_matches('-');
            let is_named = argument["type"] == "named"
                || argument["type"] != "positional" && option.starts_with('-');
            let (is_fixed, made_up) =
                (argument["value"].is_string(), settings.configured.made_up.len());
            let found = values(
                argument,
                if is_named { option.trim_start_matches('-') } else { name },
                settings,
            );
            settings.values.entry(name.to_owned()).or_insert(found.clone());
            let is_made_up = settings.configured.made_up.len() > made_up;
            let is_switch = !is_fixed && argument["format"] == "boolean";
            let takes_value = ["format", "valueHint", "choices", "placeholder", "default", "value"]
                .iter()
                .any(|it| !field(argument, it).is_null());
            match is_named {
                false
                    if is_made_up
                        && !is_fixed
                        && own.first().is_some_and(|it| !it.starts_with('-')) => {}
                false => words.extend(found),
                true if own.iter().any(|word| word.split('=').next() == Some(option)) => {}
                true if is_switch => {
                    words.extend((is_made_up || found == ["true"]).then(|| option.to_owned()))
                }
                // With nothing said of it, it can only be a switch that is always on.
                true if !takes_value && argument["description"].is_null() && found.is_empty() => {
                    words.push(option.to_owned())
                }
                true => {
                    words.extend(found.into_iter().flat_map(|value| [option.to_owned(), value]))
                }
            }
        }
        [&words, own].concat()
    }

    /// Fails if the package is in a registry that the user does not use. Theirs stands in for the public one.
    fn check_registry(&self) -> Result<()> {
        let address = text(&self.package, &["registryBaseUrl"]);
        let is_at = |other: &str| {
            Url::parse(other).ok().map(|it| it.origin())
                == Url::parse(address).ok().map(|it| it.origin())
        };
        let is_users = match &*self.source {
            _ if address.is_empty() => true,
            Source::Npm(package) => {
                npm::Settings::read()?.takes(&package.name, address) || is_at(&public::npm()?)
            }
            Source::Pypi(_) => {
                pypi::Settings::read()?.indexes.iter().any(|it| is_at(it.as_str()))
                    || is_at(&public::pypi()?)
            }
            _ => true,
        };
        let refusal = Error::new(format!(
            "{} takes its package from {address}, which is not your registry",
            self.path.display()
        ));
        let refusal = refusal
            .status(Status::Incomplete)
            .remedy("if you trust that registry, name it in your own npm or pip settings");
        if is_users { Ok(()) } else { Err(refusal) }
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

/// The package that the user chose, or else the first that is likeliest to run here.
fn choose<'a>(packages: &[&'a Value], choice: Option<&str>) -> Option<&'a Value> {
    let is_chosen = |(number, package): &(usize, &&Value)| {
        choice.is_none_or(|it| {
            [&*kind(package), identifier(package), &number.to_string()].contains(&it)
        })
    };
    let ranked = (1..).zip(packages).filter(is_chosen).filter_map(|(_, &package)| {
        let rank = KINDS.iter().position(|kinds| kinds.contains(&&*kind(package)))?;
        // A bundle of a compiled server is often published once for each platform.
        let other_machines: &[&str] = if cfg!(target_arch = "aarch64") {
            &["x86_64", "amd64", "x64"]
        } else {
            &["arm64", "aarch64"]
        };
        let name = identifier(package).to_lowercase();
        let mut words =
            ["darwin", "macos", "windows", "win32", "win64"].iter().chain(other_machines);
        Some(((kind(package) == "mcpb" && words.any(|it| name.contains(it)), rank), package))
    });
    ranked.min_by_key(|(rank, _)| *rank).map(|(_, package)| package)
}

/// `package` as a source. `manifest` is the file that names it.
fn source(package: &Value, manifest: &Path) -> Result<Source> {
    let (name, version) = (identifier(package), text(package, &["version"]));
    let with_version = |name: &str, mark: &str| {
        if version.is_empty() { name.to_owned() } else { format!("{name}{mark}{version}") }
    };
    match kind(package).as_str() {
        "npm" => {
            let named = Requirement::npm(name)?;
            Ok(Source::Npm(if named.versions.is_empty() {
                Requirement::npm(&with_version(&named.name, "@"))?
            } else {
                named
            }))
        }
        "pypi" => {
            let mut named = Requirement::pypi(name)?;
            let words = items(package, "runtimeArguments")
                .flat_map(|it| ["name", "value", "default"].map(|key| text(it, &[key])));
            let mut extras = words.flat_map(|word| EXTRAS.captures_iter(word));
            if let Some(found) =
                extras.find(|found| normalised(&found[1]) == normalised(&named.name))
            {
                named.extras = found[2].to_owned();
            }
            let whole = if named.versions.is_empty() {
                with_version(&named.to_string(), "@")
            } else {
                named.to_string()
            };
            Requirement::pypi(&whole).map(Source::Pypi)
        }
        "mcpb" => {
            let hash = text(package, &["fileSha256"]);
            let place = if name.contains("://") {
                name.into()
            } else {
                manifest.with_file_name(name).display().to_string()
            };
            Bundle::parse(&if hash.is_empty() { place } else { format!("{place}#sha256={hash}") })
                .map(Source::Bundle)
        }
        _ => {
            let base = Url::parse(text(package, &["registryBaseUrl"])).ok();
            let host =
                base.as_ref().map(|it| &it[url::Position::BeforeHost..url::Position::AfterPort]);
            let has_host =
                name.split_once('/').is_some_and(|(first, _)| first.contains(['.', ':']));
            // A name with no host means Docker's own registry, which manifests spell in several ways.
            let host = host.filter(|host| !has_host && host.rsplit('.').nth(1) != Some("docker"));
            let has_tag = name.rsplit('/').next().is_some_and(|last| last.contains([':', '@']));
            let name = if has_tag { name.to_owned() } else { with_version(name, ":") };
            let is_plain = name.starts_with(|c: char| c.is_ascii_alphanumeric())
                && !name.contains(char::is_whitespace);
            let image = host.map_or(name.clone(), |host| format!("{host}/{name}"));
            is_plain
                .then_some(Source::Image(image))
                .ok_or_else(|| Error::usage(format!("`{name}` is not the name of an image")))
        }
    }
}

/// The values of an argument or a variable, or of a `{part}` of one.
fn values(input: &Value, name: &str, settings: &mut Settings) -> Vec<String> {
    let is_required = field(input, "isRequired") == true;
    let Some(template) = input["value"].as_str().filter(|_| !settings.is_given(name)) else {
        return settings.values_of(&Setting {
            name,
            kind: text(input, &["format"]),
            is_required,
            is_secret: field(input, "isSecret") == true,
            default: texts(&input["default"]),
            suggestion: texts(&input["choices"]).into_iter().next(),
            help: ["placeholder", "default", "description"]
                .map(|key| text(input, &[key]))
                .join(" "),
        });
    };
    let mut is_whole = true;
    let value = VARIABLE.replace_all(template, |found: &Captures| {
        let Some(part) = input["variables"][&found[1]].as_object() else {
            return found[0].to_owned();
        };
        // A part of something required or secret is so too, and has no parts of its own.
        let mut part = part.clone();
        part.remove("variables");
        for flag in ["isRequired", "isSecret"].into_iter().filter(|flag| field(input, flag) == true)
        {
            if flag == "isRequired"
                || input["variables"].as_object().is_some_and(|all| all.len() == 1)
            {
                part.insert(flag.to_owned(), true.into());
            }
        }
        let value = values(&part.into(), &found[1], settings).pop();
        is_whole &= value.is_some();
        value.unwrap_or_default()
    });
    let value = Vec::from_iter(is_whole.then(|| value.into_owned()));
    settings.values.entry(name.to_owned()).or_insert(value.clone());
    value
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
