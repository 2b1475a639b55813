//! Describes Python code that is not a wheel yet, a source archive or a project's folder, without
//! running any of it.
//!
//! pip is given a *stand-in wheel* with only that metadata, and the real build becomes an install
//! step. If the build shows that the metadata fell short, that is [`Learned`], and the package is
//! fetched again.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, Read, Write as _};
use std::path::Path;

use serde::{Deserialize, Serialize};
use toml::{Table, Value};
use zip::write::SimpleFileOptions;

use crate::package::requirement::is_from_index;
use crate::package::selection::normalised;
use crate::package::{OUTSIDE, tree};
use detonate_evidence::error::{Context, Error, Result};

/// The most that is read of one of an archive's files.
const MAX_METADATA_BYTES: u64 = 8 << 20;
/// What PEP 517 says to use for a project that names no backend.
const DEFAULT_BACKEND: &str = "setuptools.build_meta:__legacy__";

/// What only a build could tell. `build.py` writes it.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(in crate::package) struct Learned {
    build_requires: Vec<String>,
    requires: Vec<String>,
    extras: Vec<String>,
    scripts: BTreeMap<String, String>,
    /// Executables that are files of the wheel.
    programs: Vec<String>,
}

/// The metadata of some source code. `build.py` reads it.
#[derive(Clone, Debug, Default, Serialize)]
pub(super) struct Source {
    pub name: String,
    pub version: String,
    pub requires_python: Option<String>,
    pub homepage: Option<String>,
    #[serde(flatten)]
    pub known: Learned,
    /// Absent for a project that is run in place, and not built.
    pub backend: Option<String>,
    backend_path: Vec<String>,
    /// Its archive or folder, in the sandbox.
    pub location: String,
    /// Whether it is the server itself, so that its executables matter.
    pub is_main: bool,
    #[serde(skip)]
    pub hash: Option<String>,
}

/// The value at a dotted `path`.
pub(super) fn lookup<'a>(table: &'a Table, path: &str) -> Option<&'a Value> {
    let (first, rest) = path.split_once('.').unwrap_or((path, ""));
    rest.split_terminator('.').try_fold(table.get(first)?, |value, key| value.get(key))
}

fn strings(value: Option<&Value>) -> Vec<String> {
    let items = value.and_then(Value::as_array).into_iter().flatten();
    items.filter_map(Value::as_str).map(|it| it.trim().replace('\n', " ")).collect()
}

impl Source {
    /// What a `pyproject.toml` says, or the same table at the top of a script.
    pub fn of_project(toml: &Table) -> Self {
        let text = |path| lookup(toml, path).and_then(Value::as_str).map(str::to_owned);
        let table = |path| lookup(toml, path).and_then(Value::as_table).into_iter().flatten();
        let mut requires =
            strings(lookup(toml, "project.dependencies").or(toml.get("dependencies")));
        for (extra, lines) in table("project.optional-dependencies") {
            let of_extra = |line: String| match line.split_once(';') {
                Some((start, marker)) => format!("{start}; ({marker}) and extra == '{extra}'"),
                None => format!("{line}; extra == '{extra}'"),
            };
            requires.extend(strings(Some(lines)).into_iter().map(of_extra));
        }
        let scripts = table("project.scripts").chain(table("tool.poetry.scripts"));
        let build_requires = lookup(toml, "build-system.requires");
        let mut build_requires =
            build_requires.map_or(vec!["setuptools".to_owned()], |it| strings(Some(it)));
        // Before version 70, setuptools would only go on to ask for it.
        if build_requires.iter().any(|it| it.starts_with("setuptools")) {
            build_requires.push("wheel".to_owned());
        }
        let poetry_python = text("tool.poetry.dependencies.python").map(|it| it.replace('^', ">="));
        let mut links = table("project.urls");
        let homepage = links.find(|(label, _)| label.eq_ignore_ascii_case("homepage"));
        Self {
            name: text("project.name").or(text("tool.poetry.name")).unwrap_or_default(),
            version: text("project.version").or(text("tool.poetry.version")).unwrap_or("0".into()),
            requires_python: text("project.requires-python")
                .or(text("requires-python"))
                .or(poetry_python),
            homepage: homepage.and_then(|(_, page)| page.as_str()).map(str::to_owned),
            known: Learned {
                build_requires,
                requires,
                extras: table("project.optional-dependencies").map(|it| it.0.clone()).collect(),
                scripts: scripts
                    .filter_map(|(name, it)| Some((name.clone(), it.as_str()?.into())))
                    .collect(),
                programs: Vec::new(),
            },
            backend: Some(text("build-system.build-backend").unwrap_or(DEFAULT_BACKEND.to_owned())),
            backend_path: strings(lookup(toml, "build-system.backend-path")),
            ..Self::default()
        }
    }

    /// What the source archive at `path` says. It is read up to `max_bytes`, and not unpacked.
    pub fn of_archive(path: &Path, max_bytes: u64) -> io::Result<Self> {
        let mut files = BTreeMap::new();
        let mut keep = |name: &str, file: &mut dyn Read| {
            if let Some((_, name @ ("PKG-INFO" | "pyproject.toml"))) = name.split_once('/') {
                let mut bytes = Vec::new();
                file.take(MAX_METADATA_BYTES).read_to_end(&mut bytes)?;
                files.insert(name.to_owned(), encoding_rs::UTF_8.decode(&bytes).0.into_owned());
            }
            io::Result::Ok(())
        };
        if path.extension().is_some_and(|it| it == "zip") {
            let mut archive = zip::ZipArchive::new(File::open(path)?)?;
            for index in 0..archive.len() {
                let mut file = archive.by_index(index)?;
                let name = String::from_utf8_lossy(file.name_raw()).into_owned();
                keep(&name, &mut file)?;
            }
        } else {
            let unpacked = flate2::read::MultiGzDecoder::new(File::open(path)?).take(max_bytes);
            for entry in tar::Archive::new(unpacked).entries()? {
                let mut entry = entry?;
                let name = String::from_utf8_lossy(&entry.path_bytes()).into_owned();
                keep(name.trim_start_matches("./"), &mut entry)?;
            }
        }
        let info = files.get("PKG-INFO").ok_or_else(|| io::Error::other("it has no PKG-INFO"))?;
        let toml = files.get("pyproject.toml").map_or("", String::as_str).parse();
        let mut source = Self::of_project(&toml.map_err(io::Error::other)?);
        let field = |name: &str| {
            let headers = info.lines().take_while(|line| !line.is_empty());
            let values = headers.filter_map(|line| line.strip_prefix(name)?.strip_prefix(':'));
            values.map(|value| value.trim().to_owned()).collect::<Vec<_>>()
        };
        if !field("Requires-Dist").is_empty() {
            source.known.requires = field("Requires-Dist");
            source.known.extras = field("Provides-Extra");
        }
        source.name = field("Name").pop().unwrap_or_default();
        source.requires_python = field("Requires-Python").pop().or(source.requires_python);
        source.homepage = source.homepage.or(field("Home-page").pop());
        Ok(source)
    }

    pub fn requires(&self) -> &[String] {
        &self.known.requires
    }

    pub fn require(&mut self, lines: Vec<String>) {
        self.known.requires.extend(lines);
    }

    pub fn build_requires(&self) -> &[String] {
        &self.known.build_requires
    }

    pub fn has_scripts(&self) -> bool {
        !self.known.scripts.is_empty()
    }

    pub fn programs(&self) -> &[String] {
        &self.known.programs
    }

    /// The start of the names of its files.
    pub fn stem(&self) -> String {
        format!("{}-{}", normalised(&self.name).replace('-', "_"), self.version)
    }

    /// Writes the stand-in wheel into `folder`, and gives its name.
    pub fn write_stand_in(&mut self, folder: &Path) -> Result<String> {
        // No extra of its own is asked for without the user's word, so what only an extra needs may go.
        self.known.requires.retain(|line| is_from_index(line) || !line.contains("extra =="));
        let Learned { build_requires, requires, extras, scripts, .. } = &self.known;
        let needed =
            requires.iter().chain(build_requires.iter().filter(|_| self.backend.is_some()));
        if let Some(line) = needed.into_iter().find(|line| !is_from_index(line)) {
            let name = &self.name;
            return Err(Error::new(format!("{name} needs `{line}`, which is not in an index"))
                .remedy(OUTSIDE));
        }
        let version = self.version.parse::<pep440_rs::Version>();
        self.version = version.map_or("0".to_owned(), |version| version.to_string());
        self.name.retain(|c| c.is_ascii_alphanumeric() || "._-".contains(c));
        if !is_from_index(&self.name) {
            "server".clone_into(&mut self.name);
        }
        let mut fields =
            vec![("Metadata-Version", "2.1"), ("Name", &self.name), ("Version", &self.version)];
        fields.extend(requires.iter().map(|line| ("Requires-Dist", line.as_str())));
        fields.extend(extras.iter().map(|extra| ("Provides-Extra", extra.as_str())));
        let one_line = |text: String| text.replace(['\r', '\n'], " ") + "\n";
        let metadata = fields.iter().map(|(name, value)| one_line(format!("{name}: {value}")));
        let scripts = scripts.iter().map(|(name, target)| one_line(format!("{name} = {target}")));
        let files = [
            ("METADATA", metadata.collect()),
            ("WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n".to_owned()),
            ("entry_points.txt", format!("[console_scripts]\n{}", scripts.collect::<String>())),
            ("RECORD", String::new()),
        ];
        let (stem, mut wheel) = (self.stem(), zip::ZipWriter::new(io::Cursor::new(Vec::new())));
        let stored =
            SimpleFileOptions::default().compression_method(zip::CompressionMethod::Stored);
        for (name, text) in files {
            let started = wheel.start_file(format!("{stem}.dist-info/{name}"), stored);
            let written =
                started.map_err(io::Error::from).and_then(|()| wheel.write_all(text.as_bytes()));
            written.context("cannot make a wheel")?;
        }
        let name = format!("{stem}-py3-none-any.whl");
        tree::write(
            &folder.join(&name),
            wheel.finish().context("cannot make a wheel")?.into_inner(),
        )?;
        Ok(name)
    }
}
