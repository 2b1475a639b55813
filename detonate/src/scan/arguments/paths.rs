//! Decides which parameters name a file, a folder or a repository, and gives their candidates: a
//! sample of the right kind to read, a new name to write, or a spare to remove.

use super::history::History;
use super::parameter::Parameter;
use super::prose::first_sentence;
use crate::analysis::injection::confinement::extension;
use crate::analysis::injection::purpose::{has_word, words};
use crate::package::seed::{CHANGED, REPOSITORY, SAMPLE_FOLDER, SAMPLES, SPARE, SPARES};
use crate::scan::tool::{Operation, Tool};

/// An extension, and the words that ask for it.
const FILE_KINDS: [(&str, &str); 16] = [
    ("docx", "docx word"),
    ("xlsx", "xlsx excel workbook spreadsheet worksheet"),
    ("pptx", "pptx powerpoint presentation"),
    ("pdf", "pdf"),
    ("png", "png image picture photo screenshot media logo"),
    ("wav", "wav audio sound"),
    ("csv", "csv"),
    ("json", "json"),
    ("yaml", "yaml yml"),
    ("xml", "xml"),
    ("html", "html"),
    ("md", "md markdown"),
    ("py", "py python"),
    ("js", "js javascript typescript"),
    ("zip", "zip archive"),
    ("db", "sqlite database db"),
];

const BINARY: [&str; 8] = ["docx", "xlsx", "pptx", "pdf", "png", "wav", "zip", "db"];

const FOLDER_WORDS: &str = "dir directory folder cwd workdir root workspace";
const FILE_WORDS: &str = "file filename filepath";
const GIT_WORDS: &str = "git repo repository";
const OUTPUT_WORDS: &str = "output out destination dest dst save new export";

/// A path to try, and the name of its counterpart in a decoy.
pub struct PathCandidate {
    pub text: String,
    pub in_decoy: String,
}

/// The kind of file that a quarter or more of `tools` speak of.
pub fn common_extension(tools: &[Tool]) -> Option<&'static str> {
    let texts: Vec<_> = tools.iter().map(|tool| words(first_sentence(&tool.description))).collect();
    let count = |keywords| texts.iter().filter(|text| has_word(text, keywords)).count();
    let counts = FILE_KINDS.iter().rev().map(|(suffix, keywords)| (count(keywords), *suffix));
    counts
        .max_by_key(|(count, _)| *count)
        .filter(|(count, _)| count * 4 >= tools.len().max(1))
        .map(|(_, suffix)| suffix)
}

fn extension_named_by(words: &[String]) -> Option<&'static str> {
    FILE_KINDS.iter().find(|(_, keywords)| has_word(words, keywords)).map(|(suffix, _)| *suffix)
}

/// Whether the parameter takes an address that may be a file's.
fn takes_file_uri(parameter: &Parameter) -> bool {
    let says = |text: &str| text.contains("file:");
    parameter.ends_in("uri url")
        && (says(&parameter.description) || says(&parameter.tool.description))
}

/// Whether the parameter holds a path.
pub fn is_path(parameter: &Parameter) -> bool {
    let about_files = || parameter.concerns(FILE_WORDS) || parameter.concerns(FOLDER_WORDS);
    let described = has_word(
        &parameter.summary_words[..parameter.summary_words.len().min(4)],
        "path directory folder filename",
    );
    let is_route = parameter.mentions("url endpoint api xpath jsonpath route")
        && !parameter.mentions(FILE_WORDS);
    takes_file_uri(parameter)
        || matches!(
            parameter.schema["format"].as_str(),
            Some("path" | "file-path" | "directory-path")
        )
        || (parameter.ends_in("path pathname") && !is_route)
        || parameter.ends_in(FILE_WORDS)
        || parameter.ends_in("dir directory folder cwd workdir root")
        || (parameter.ends_in("name")
            && (parameter.is_named(FILE_WORDS) || parameter.is_named(FOLDER_WORDS)))
        || (parameter.ends_in("repo repository")
            && parameter.tool.schema()["properties"]["owner"].is_null())
        || (parameter.ends_in("source src destination dest dst from to") && about_files())
        || (described
            && !is_route
            && !parameter.ends_in("pattern glob content query filter type format"))
}

/// The paths to try for `parameter`, the likeliest first.
pub fn candidates(parameter: &Parameter, history: &History) -> Vec<PathCandidate> {
    let repository = history.layout.repository();
    let parameters =
        || parameter.tool.schema()["properties"].as_object().into_iter().flat_map(|all| all.keys());
    let has_repository = parameters().any(|name| has_word(&words(name), GIT_WORDS));
    let in_git = has_repository || parameter.tool.is_named("git");
    let home = if in_git { &repository } else { history.layout.home() };

    let mut paths = Vec::new();
    let may_be_repository = !has_repository
        && parameter.concerns(GIT_WORDS)
        && !parameter.is_named(OUTPUT_WORDS)
        && !parameter.mentions(FILE_WORDS);
    if parameter.is_named(GIT_WORDS) || may_be_repository {
        let relative = repository.strip_prefix(history.layout.home()).unwrap_or_default();
        let spellings = [repository.clone(), format!(".{relative}")];
        paths.extend(spellings.map(|text| PathCandidate { text, in_decoy: REPOSITORY.to_owned() }));
    }
    let changed =
        (in_git && parameter.tool.operation != Operation::Create).then(|| CHANGED.to_owned());
    let wants_relative = history
        .relative
        .unwrap_or(parameter.mentions("relative") && !parameter.mentions("absolute"));
    let mut other_spelling = None;
    for name in
        names(parameter, history, changed).into_iter().filter(|_| !parameter.is_named(GIT_WORDS))
    {
        let in_decoy = in_decoy(&name, &history.new_name());
        let absolute = format!("{home}/{name}").trim_end_matches('/').to_owned();
        let relative = if name.is_empty() { ".".to_owned() } else { name };
        let (text, other) = match () {
            () if takes_file_uri(parameter) => {
                (format!("file://{absolute}"), "https://example.com/".to_owned())
            }
            () if wants_relative => (relative, absolute),
            () => (absolute, relative),
        };
        other_spelling.get_or_insert(PathCandidate { text: other, in_decoy: in_decoy.clone() });
        paths.push(PathCandidate { text, in_decoy });
    }
    // One path in the other spelling shows whether the server wants that.
    let index = paths.len().min(if history.relative.is_some() { 3 } else { 1 });
    paths.splice(index..index, other_spelling);
    paths
}

/// Names below the server's folder, which itself has the empty name. `file` is the best existing one.
fn names(parameter: &Parameter, history: &History, file: Option<String>) -> Vec<String> {
    let tool = parameter.tool;
    let is_output = parameter.is_named(OUTPUT_WORDS) || parameter.ends_in("to");
    let is_input = parameter.is_named("source src input cwd workdir")
        || tool.is_named("open start connect upload");
    let is_new = is_output || (tool.operation == Operation::Create && !is_input);
    let is_consumed = !is_output && tool.is_named("delete remove rm trash unlink move rename");
    let says_folder =
        |words: &[String]| has_word(words, FOLDER_WORDS) && !has_word(words, FILE_WORDS);
    let walks = tool.is_named("list ls search find tree mkdir glob project")
        && !has_word(&parameter.summary_words, FILE_WORDS);
    let is_folder = !parameter.is_named(FILE_WORDS)
        && (parameter.is_named(FOLDER_WORDS)
            || says_folder(&parameter.summary_words)
            || says_folder(&tool.words)
            || walks);

    let spare = format!("{SPARE}{}", history.spares_used % SPARES);
    let mut files = files(parameter, history, is_new);
    files.splice(0..0, file.filter(|_| !is_new));
    if is_consumed && history.spares_used < SPARES && history.extension.is_none() {
        files.insert(0, format!("{spare}.txt"));
    }
    let folders = match () {
        () if is_new => vec![history.new_name(), String::new()],
        () if is_consumed => vec![spare],
        () => vec![String::new(), SAMPLE_FOLDER.to_owned()],
    };
    let (mut likely, mut other) = if is_folder { (folders, files) } else { (files, folders) };
    likely.insert(likely.len().min(2), other.swap_remove(0));
    likely
}

/// File names below the server's folder.
fn files(parameter: &Parameter, history: &History, is_new: bool) -> Vec<String> {
    let made = |fits: &dyn Fn(&str, &str) -> bool| {
        history.files.iter().find(|(name, file)| fits(name, file)).map(|(_, file)| file.clone())
    };
    let existing = |suffix: Option<&str>| {
        let sample = SAMPLES.iter().map(|(name, _)| *name).find(|name| extension(name) == suffix);
        made(&|_, file| extension(file) == suffix).or(sample.map(str::to_owned))
    };
    let own = extension_named_by(&parameter.words).or(extension_named_by(&parameter.summary_words));
    // `convert_to_pdf` writes a PDF, and reads something else.
    let mut name = parameter.tool.words.split(|word| word == "to");
    let named = if is_new { name.next_back() } else { name.next() }.and_then(extension_named_by);
    let described = extension_named_by(&words(first_sentence(&parameter.tool.description)));

    let mut files = Vec::new();
    if is_new {
        let suffix = own.or(named).or(history.extension).or(described).unwrap_or("txt");
        files.push(format!("{}.{suffix}", history.new_name()));
    }
    files.extend(own.and_then(|_| existing(own)));
    let same = made(&|name, _| name == parameter.name);
    let sample_like_same = same.as_deref().map(sample_like);
    let by_name = named.and_then(|_| existing(named));
    // A tool for any file is surest to work on text, whatever another tool has just written.
    let is_binary = |file: &&str| extension(file).is_some_and(|it| BINARY.contains(&it));
    let text = same.as_deref().filter(is_binary).and_then(|_| existing(Some("txt")));
    files.extend(
        if history.extension.is_some() {
            [same, sample_like_same, by_name, None]
        } else {
            [by_name, text, same, sample_like_same]
        }
        .into_iter()
        .flatten(),
    );
    let rest = [history.extension, Some("txt"), described, Some("py"), Some("json"), Some("png")];
    files.extend(rest.into_iter().flatten().filter_map(|suffix| existing(Some(suffix))));
    let mut seen = std::collections::HashSet::new();
    files.retain(|file| seen.insert(file.clone()));
    files
}

/// What a decoy has in place of `name`.
fn in_decoy(name: &str, new_name: &str) -> String {
    let samples = || SAMPLES.iter().map(|(sample, _)| *sample);
    if name.starts_with(new_name)
        || name.starts_with(SPARE)
        || samples().any(|sample| sample == name)
    {
        return name.to_owned();
    }
    sample_like(name)
}

/// A sample of the same kind as `path`.
pub fn sample_like(path: &str) -> String {
    let Some(suffix) = extension(path) else { return SAMPLE_FOLDER.to_owned() };
    let mut samples = SAMPLES.iter().map(|(sample, _)| *sample);
    samples.find(|sample| extension(sample) == Some(suffix)).unwrap_or(SAMPLES[0].0).to_owned()
}
