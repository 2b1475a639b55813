//! Fetches Python packages into a tree that the sandbox's Python takes as its user site.
//!
//! Unlike `PYTHONPATH`, a user site has its `.pth` files read. Unlike a virtual environment, it
//! names no interpreter, so one tree serves each release of a Python series.

mod mirror;
mod pip;
mod project;
mod settings;
mod site;
mod source;

use std::collections::BTreeMap;
use std::path::Path;

use data_encoding::HEXLOWER;
use serde_json::Value;
use sha2::{Digest as _, Sha256};

use self::mirror::File;
pub(super) use self::pip::Pip;
use self::pip::STAND_INS;
pub(super) use self::project::Project;
pub(super) use self::settings::Settings;
pub(super) use self::source::Learned;
use self::source::Source;
use super::fetched::{Fetched, PACKAGES, Script, argv};
use super::interpreter::Interpreter;
use super::registry::Release;
use super::requirement::specifiers;
use super::selection::{Selection, normalised};
use super::{OUTSIDE, Requirement, tree};
use detonate_evidence::Package;
use detonate_evidence::error::{Context, Error, Result};
use detonate_evidence::paths::PACKAGE_DIR;

const BUILD: &str = include_str!("build.py");
/// Leaves out test suites, and ignores the files that do not compile, such as templates.
const COMPILE: &str = "import compileall, re, sys; \
    compileall.compile_dir(sys.argv[1], quiet=2, rx=re.compile('/tests?/'))";
/// Among the packages, the folder with each source's archive, metadata and build requirements.
const SOURCES: &str = "sources";
const MAX_SOURCE_ARCHIVES: usize = 50;

/// What is learned of each source, by its normalised name.
pub(super) type Lessons = BTreeMap<String, Learned>;

/// What the builds that ran in `tree` have learned.
pub(super) fn lessons(tree: &Path) -> Lessons {
    let root = tree.join(PACKAGES);
    let read = |file: String| {
        let text = tree::read(&root, Path::new(SOURCES).join(&file))?;
        let name = file.strip_suffix(".learned")?.split('-').next()?;
        Some((normalised(name), serde_json::from_str(&text).ok()?))
    };
    tree::list(&root, SOURCES)
        .into_iter()
        .filter(|it| it.ends_with(".learned"))
        .filter_map(read)
        .collect()
}

/// One installation.
pub(super) struct Order<'a> {
    pub python: &'a Interpreter,
    pub selection: &'a Selection,
    pub lessons: &'a Lessons,
    /// The empty tree to fill.
    pub tree: &'a Path,
}

impl Pip<'_> {
    /// The releases that fit `requirement`, the one that uv and pip would take first.
    pub fn releases(
        &self,
        requirement: &Requirement,
        selection: &Selection,
    ) -> Result<Vec<Release>> {
        let mut files =
            self.job.fetcher.block_on(self.mirror.files(&requirement.name, selection))?;
        let wanted = specifiers(&requirement.versions).unwrap_or_default();
        files.retain(|it| {
            wanted.contains(&it.version) && (!it.is_yanked || requirement.is_pinned())
        });
        if files.is_empty() {
            return Err(Error::new(format!("your Python index has no {requirement}")).remedy(
                "check the name and the version, and that `pip config list` shows the right index",
            ));
        }
        let takes_previews = wanted.iter().any(|specifier| specifier.any_prerelease());
        files.sort_by_key(|it| {
            let is_wanted = takes_previews || !it.version.any_prerelease();
            std::cmp::Reverse((is_wanted, it.version.clone(), it.requires_python.is_some()))
        });
        files.dedup_by_key(|file| file.version.clone());
        let release = |file: File| Release {
            versions: format!("=={}", file.version),
            interpreters: file.requires_python,
            published: file.published,
        };
        Ok(files.into_iter().map(release).collect())
    }

    /// Fetches a published package.
    pub fn fetch(&self, order: &Order, main: &Requirement, with: &[String]) -> Result<Fetched> {
        self.fetch_all(order, &main.name, Vec::new(), [&[main.to_string()], with].concat())
    }

    /// Fetches `specs`, and the `sources` that a project has with all that they need. The
    /// executables are those of the package `main`.
    fn fetch_all(
        &self,
        order: &Order,
        main: &str,
        mut sources: Vec<Source>,
        mut specs: Vec<String>,
    ) -> Result<Fetched> {
        let root = order.tree.join(PACKAGES);
        let site = format!("lib/python{}/site-packages", order.python.series());
        tree::create(root.join(&site).parent().unwrap_or(&root))?;
        let stand_ins = order.tree.join("stand-ins");
        tree::create(&stand_ins)?;
        let add_stand_in = |source: &mut Source| {
            let name = normalised(&source.name);
            source.known = order.lessons.get(&name).unwrap_or(&source.known).clone();
            source.is_main = name == normalised(main);
            source.write_stand_in(&stand_ins)
        };
        for source in &mut sources {
            specs.push(format!("{STAND_INS}/{}", add_stand_in(source)?));
        }
        let main = sources.first().map_or(main.to_owned(), |source| source.name.clone());
        let (arguments, local) = ([argv(["--prefer-binary", "--"]), specs].concat(), sources.len());
        let items = loop {
            let Order { python, selection, .. } = order;
            let installed =
                self.install(python, selection, &arguments, &stand_ins, &root.join(&site));
            let Some(archive) = self.mirror.wanted.take() else { break installed? };
            let is_known = |it: &Source| it.location.ends_with(&format!("/{}", archive.name));
            // A stand-in is passed over only for an archive that is named by its address.
            if sources.len() >= local + MAX_SOURCE_ARCHIVES || sources.iter().any(is_known) {
                return Err(Error::new(format!("pip cannot fetch {main}"))
                    .detail(format!("it needs more than {MAX_SOURCE_ARCHIVES} source archives, or one by its address"))
                    .remedy("install the server yourself, then use dir:PATH -- COMMAND"));
            }
            let mut source = self.download(&archive, &root)?;
            add_stand_in(&mut source)?;
            sources.push(source);
        };
        site::move_programs(&root.join(&site), &root).context("cannot install the executables")?;

        let mut fetched = Fetched {
            executables: site::executables(&main, &root, &site),
            bins: vec![format!("{PACKAGE_DIR}/bin")],
            env: [("PYTHONUSERBASE".to_owned(), PACKAGE_DIR.to_owned())].into(),
            ..Fetched::default()
        };
        let site = format!("{PACKAGE_DIR}/{site}");
        for item in &items {
            let mut package = package(item);
            let address = item["download_info"]["url"].as_str().unwrap_or_default();
            let is_stand_in = address.starts_with(&format!("file://{STAND_INS}/"));
            let is_it = |it: &Source| {
                normalised(&it.name) == normalised(&package.name) && it.version == package.version
            };
            let source = sources.iter().find(|it| is_stand_in && is_it(it));
            if normalised(&package.name) == normalised(&main) {
                fetched.homepage = source.map_or_else(|| homepage(item), |it| it.homepage.clone());
            }
            if let Some(source) = source {
                package.hash.clone_from(&source.hash);
                let programs = source.programs().iter().filter(|_| source.is_main);
                fetched.executables.extend(
                    programs.map(|it| (it.clone(), vec![format!("{PACKAGE_DIR}/bin/{it}")])),
                );
                if source.backend.is_some() {
                    fetched.scripts.push(self.prepare_build(order, source, &site, &stand_ins)?);
                }
            } else if item["is_direct"] == true {
                return Err(
                    Error::new(format!("{} is named by its address", package.name)).remedy(OUTSIDE)
                );
            }
            // A project's own parts are not packages: its commit or its hash stands for them.
            fetched
                .packages
                .extend((source.is_none() || package.hash.is_some()).then_some(package));
        }
        fetched.packages.sort();
        // The tree is read-only when the server runs, so otherwise each start would compile it again.
        fetched.scripts.push(Script {
            label: "byte-compilation".to_owned(),
            command: argv(["python3", "-I", "-S", "-W", "ignore", "-c", COMPILE, &site]),
            workdir: "/".to_owned(),
            ..Script::default()
        });
        Ok(fetched)
    }

    /// Saves a source archive among the packages in `root`, and reads its metadata.
    fn download(&self, archive: &File, root: &Path) -> Result<Source> {
        let (max_bytes, mut bytes) = (self.job.request.most_bytes, Vec::new());
        self.job.fetcher.block_on(self.mirror.save(archive, &mut bytes, max_bytes))?;
        let hash = HEXLOWER.encode(&Sha256::digest(&bytes));
        if archive.hashes["sha256"].as_str().is_some_and(|it| !it.eq_ignore_ascii_case(&hash)) {
            return Err(Error::new(format!(
                "{} does not have the hash that the index gives",
                archive.name
            ))
            .remedy("try again, and tell whoever runs your index if it stays so"));
        }
        let path = root.join(SOURCES).join(&archive.name);
        tree::write(&path, bytes)?;
        let source = Source::of_archive(&path, max_bytes);
        let mut source = source.context(format_args!("cannot read {}", archive.name))?;
        if normalised(&source.name) != archive.package {
            source.name.clone_from(&archive.package);
        }
        source.version = archive.version.to_string();
        source.location = format!("{PACKAGE_DIR}/{SOURCES}/{}", archive.name);
        source.hash = Some(format!("sha256:{hash}"));
        Ok(source)
    }

    /// Fetches what the build of `source` needs, and gives the step that builds it into `site`.
    fn prepare_build(
        &self,
        order: &Order,
        source: &Source,
        site: &str,
        stand_ins: &Path,
    ) -> Result<Script> {
        let (stem, folder) = (source.stem(), order.tree.join(PACKAGES).join(SOURCES));
        let recipe = serde_json::to_vec(source).context("cannot describe a build")?;
        tree::write(&folder.join(format!("{stem}.json")), recipe)?;
        if !source.build_requires().is_empty() {
            let (env, none) = (folder.join(format!("{stem}.env")), stand_ins.join("none"));
            let arguments =
                [&argv(["--only-binary=:all:", "--"]), source.build_requires()].concat();
            // What is pinned for the server says nothing of the tools that build it.
            let selection = Selection::new(order.selection.before.clone());
            tree::create(&none)?;
            self.install(order.python, &selection, &arguments, &none, &env)?;
            site::move_programs(&env, &env).context("cannot install the build's executables")?;
        }
        let (stem, bin) = (format!("{PACKAGE_DIR}/{SOURCES}/{stem}"), format!("{PACKAGE_DIR}/bin"));
        let version = Some(&source.version).filter(|it| *it != "0");
        Ok(Script {
            label: format!("the build of {} {}", source.name, version.map_or("", |it| it))
                .trim()
                .to_owned(),
            command: argv(["python3", "-S", "-c", BUILD, &stem, site, &bin]),
            workdir: "/tmp".to_owned(),
            untrusted: true,
            required: true,
            ..Script::default()
        })
    }
}

fn package(item: &Value) -> Package {
    let text = |key: &str| item["metadata"][key].as_str().unwrap_or_default().to_owned();
    let archive = &item["download_info"]["archive_info"];
    let hash = archive["hashes"]["sha256"].as_str().map(|hash| format!("sha256:{hash}"));
    let hash = hash.or_else(|| Some(archive["hash"].as_str()?.replacen('=', ":", 1)));
    Package { name: text("name"), version: text("version"), hash }
}

/// A distribution's home page, from either of the fields that can hold it.
fn homepage(item: &Value) -> Option<String> {
    let metadata = &item["metadata"];
    let mut links = metadata["project_url"].as_array().into_iter().flatten();
    let labelled = links.find_map(|link| {
        let (label, address) = link.as_str()?.split_once(", ")?;
        label.eq_ignore_ascii_case("homepage").then_some(address)
    });
    labelled.or(metadata["home_page"].as_str()).map(str::to_owned)
}
