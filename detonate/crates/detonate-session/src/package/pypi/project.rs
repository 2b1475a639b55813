//! Reads what a Python project needs: from its `pyproject.toml`, its `requirements.txt`, or the
//! table at the top of its script (PEP 723).

use std::path::{Path, PathBuf};

use toml::{Table, Value};

use super::source::{Source, lookup};
use super::{Order, Pip};
use crate::package::fetched::Fetched;
use crate::package::selection::normalised;
use crate::package::{OUTSIDE, project, tree};
use detonate_evidence::error::{Error, Result};

const REQUIREMENTS: &str = "requirements.txt";
/// How deep requirement files may include each other.
const MAX_INCLUDES: usize = 8;

/// A project, and the others in its repository that it needs.
pub(in crate::package) struct Project {
    /// Its own is the first.
    sources: Vec<Source>,
    /// The guest folders from which those that are not built are imported.
    paths: Vec<String>,
    notes: Vec<String>,
}

fn parse(text: &str, file: &Path) -> Result<Table> {
    text.parse().map_err(|cause: toml::de::Error| {
        Error::new(format!("cannot read {}: {}", file.display(), cause.message()))
            .remedy("mend that file, or name another version")
    })
}

fn pyproject(root: &Path, folder: &Path) -> Result<Table> {
    let file = folder.join("pyproject.toml");
    parse(&tree::read(root, &file).unwrap_or_default(), &file)
}

/// The table in a script's opening comment.
fn inline_table(script: &str) -> Option<String> {
    let lines = script.lines().skip_while(|line| line.trim_end() != "# /// script").skip(1);
    let lines =
        lines.take_while(|line| line.trim_end() != "# ///").map_while(|it| it.strip_prefix('#'));
    Some(lines.collect::<Vec<_>>().join("\n")).filter(|text| !text.is_empty())
}

impl Project {
    /// The one in `folder` of the repository at `root`. `script` is the file that starts it, if known.
    pub fn read(root: &Path, folder: &Path, script: Option<&Path>) -> Result<Self> {
        let mut project = Self { sources: Vec::new(), paths: Vec::new(), notes: Vec::new() };
        // As for uv, a script that lists what it needs is no part of the project around it.
        if let Some(script) = script
            && let Some(table) = tree::read(root, script).as_deref().and_then(inline_table)
        {
            let mut source = Source::of_project(&parse(&table, script)?);
            (source.name, source.backend) = ("script".to_owned(), None);
            project.sources.push(source);
            return Ok(project);
        }
        let (mut pending, mut seen) = (vec![folder.to_owned()], Vec::new());
        while let Some(folder) = pending.pop() {
            if !seen.contains(&folder) {
                pending.extend(project.add(root, &folder)?);
                seen.push(folder);
            }
        }
        Ok(project)
    }

    /// Adds the project in `folder`, and gives the folders of those that it needs.
    fn add(&mut self, root: &Path, folder: &Path) -> Result<Vec<PathBuf>> {
        let toml = pyproject(root, folder)?;
        let (mut source, mut needed) = (Source::of_project(&toml), Vec::new());
        if source.name.is_empty() {
            source.name = format!("server{}", self.sources.len());
        }
        source.location = project::guest(folder).display().to_string();
        let has = |file: &str| tree::is_file(root, folder.join(file));
        let is_package = ["tool.uv.package", "tool.poetry.package-mode"]
            .iter()
            .find_map(|it| lookup(&toml, it)?.as_bool());
        let is_built = toml.contains_key("build-system")
            || has("setup.py")
            || lookup(&toml, "tool.poetry").is_some();
        if !is_package.unwrap_or(is_built) {
            source.backend = None;
            self.paths.push(source.location.clone());
            self.paths.extend(
                tree::is_folder(root, folder.join("src"))
                    .then(|| format!("{}/src", source.location)),
            );
        }
        if lookup(&toml, "project.dependencies").is_none() || source.requires().is_empty() {
            let mut lines = Vec::new();
            self.read_requirements(root, &folder.join(REQUIREMENTS), 0, &mut lines, &mut needed)?;
            // Poetry's own ranges are left to its lock file, or to its build.
            let poetry = lookup(&toml, "tool.poetry.dependencies").and_then(Value::as_table);
            let poetry = poetry.into_iter().flatten().filter(|_| source.backend.is_none());
            lines.extend(poetry.map(|(name, _)| name.clone()).filter(|name| name != "python"));
            source.require(lines);
        }
        needed.extend(siblings(root, folder, &source)?);
        self.sources.push(source);
        Ok(needed)
    }

    /// Adds each requirement of `file` to `lines`, and each folder that it names to `folders`.
    fn read_requirements(
        &mut self,
        root: &Path,
        file: &Path,
        depth: usize,
        lines: &mut Vec<String>,
        folders: &mut Vec<PathBuf>,
    ) -> Result<()> {
        let text =
            tree::read(root, file).unwrap_or_default().replace("\r\n", "\n").replace("\\\n", " ");
        let folder = file.parent().unwrap_or(Path::new(""));
        for line in text.lines().map(|line| format!(" {}", line.replace('\t', " "))) {
            let line = line.split(" #").next().unwrap_or_default().trim();
            let (option, value) = line.split_once([' ', '=']).unwrap_or((line, ""));
            let local = |path: &str| {
                let path = project::resolve(folder, path.trim().split('[').next()?)?;
                (tree::is_folder(root, &path) || tree::is_file(root, &path)).then_some(path)
            };
            let outside =
                || Error::new(format!("{} needs `{line}`", file.display())).remedy(OUTSIDE);
            match option {
                "" => {}
                "-r" | "--requirement" => {
                    let included =
                        local(value).filter(|_| depth < MAX_INCLUDES && lines.len() < 10_000);
                    let included = included.ok_or_else(|| {
                        Error::new(format!("cannot follow `{line}` in {}", file.display()))
                            .remedy("it must name a file of the project, and not lead in a circle")
                    })?;
                    self.read_requirements(root, &included, depth + 1, lines, folders)?;
                }
                "-e" | "--editable" => folders.push(local(value).ok_or_else(outside)?),
                _ if line.starts_with('.') => folders.push(local(line).ok_or_else(outside)?),
                _ if line.starts_with('-') => {
                    let note = format!("no regard for `{option}` in its {REQUIREMENTS}");
                    self.notes.extend((!self.notes.contains(&note)).then_some(note));
                }
                _ => lines.push(line.split(" --").next().unwrap_or(line).trim().to_owned()),
            }
        }
        Ok(())
    }

    pub fn name(&self) -> &str {
        &self.sources[0].name
    }

    /// The versions of Python that it asks for.
    pub fn requires_python(&self) -> Option<&str> {
        self.sources[0].requires_python.as_deref()
    }

    /// Whether `pyproject.toml` in `folder` names an executable.
    pub fn has_scripts(root: &Path, folder: &Path) -> bool {
        pyproject(root, folder).is_ok_and(|toml| Source::of_project(&toml).has_scripts())
    }

    /// Fetches what it needs, and lists the builds of its parts.
    pub fn fetch(&self, pip: &Pip, order: &Order, with: &[String]) -> Result<Fetched> {
        let is_bare =
            |it: &Source| it.backend.is_none() && it.requires().is_empty() && !it.has_scripts();
        let mut fetched = match with.is_empty() && self.sources.iter().all(is_bare) {
            true => Fetched::default(),
            false => pip.fetch_all(order, self.name(), self.sources.clone(), with.to_vec())?,
        };
        fetched.notes.extend_from_slice(&self.notes);
        fetched.env.extend(
            (!self.paths.is_empty()).then(|| ("PYTHONPATH".to_owned(), self.paths.join(":"))),
        );
        Ok(fetched)
    }
}

/// The folders of the dependencies of `source` that uv is told to take from the repository.
fn siblings(root: &Path, folder: &Path, source: &Source) -> Result<Vec<PathBuf>> {
    let name_of = |line: &String| {
        normalised(
            line.split(|c: char| !c.is_alphanumeric() && !"._-".contains(c)).next().unwrap_or(line),
        )
    };
    let mut wanted: Vec<String> =
        source.requires().iter().filter(|it| !it.contains("extra ==")).map(name_of).collect();
    let mut folders = Vec::new();
    // A member of a workspace inherits the top's sources.
    for holder in folder.ancestors() {
        let toml = pyproject(root, holder)?;
        for (name, place) in
            lookup(&toml, "tool.uv.sources").and_then(Value::as_table).into_iter().flatten()
        {
            let name = normalised(name);
            if wanted.extract_if(.., |it| *it == name).count() == 0 {
                continue;
            }
            let is_it = |it: &PathBuf| {
                pyproject(root, it)
                    .is_ok_and(|it| normalised(&Source::of_project(&it).name) == name)
            };
            let found = match place.get("path").and_then(Value::as_str) {
                Some(path) => project::resolve(holder, path).filter(|it| tree::is_folder(root, it)),
                None if place.get("workspace").is_some() => {
                    project::folders(root, Path::new(""), None).find(is_it)
                }
                None if place.get("git").or(place.get("url")).is_some() => None,
                None => continue,
            };
            folders.push(found.ok_or_else(|| {
                Error::new(format!("the project takes {name} from outside itself")).remedy(OUTSIDE)
            })?);
        }
    }
    Ok(folders)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_requirements_file_gives_only_requirements() {
        let root = tempfile::tempdir().unwrap();
        let write = |name: &str, text: &str| tree::write(&root.path().join(name), text).unwrap();
        write("more/base.txt", "b>=2 ; python_version < '4'  # why\n-r ../empty.txt");
        write("empty.txt", "");
        write(
            REQUIREMENTS,
            "\u{feff}# all\r\n-i https://a.test\r\na==1 \\\r\n  --hash=sha256:00\r\n-r more/base.txt\r\n-e .\r\n",
        );
        let project = Project::read(root.path(), Path::new(""), None).unwrap();
        assert_eq!(project.sources[0].requires(), ["a==1", "b>=2 ; python_version < '4'"]);
        assert_eq!((project.sources.len(), project.notes.len()), (1, 1));
        for bad in ["-r requirements.txt", "-r /etc/passwd", "-e ../x", "-e git+https://a.test/x"] {
            write(REQUIREMENTS, bad);
            assert!(Project::read(root.path(), Path::new(""), None).is_err(), "{bad}");
        }
    }
}
