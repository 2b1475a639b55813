//! Candidates for string parameters that are not paths. They come from the parameter's format, name
//! and description and from earlier results, and are fitted to the schema's length and pattern.

use serde_json::Value;

use super::formats::examples_of_format;
use super::history::History;
use super::parameter::Parameter;
use super::pattern::Pattern;
use super::prose::values_offered;
use super::secret_paths::is_harmless;
use crate::analysis::injection::purpose::has_word;
use crate::package::seed::EDITABLE_TEXT;
use crate::scan::tool::Operation;

/// The longest string that a `minLength` gets.
const MAX_LENGTH: usize = 1 << 16;
pub(super) const URL: &str = "https://example.com/";
pub(super) const EMAIL: &str = "user@example.com";
pub(super) const DATE_TIME: &str = "2024-01-15T10:00:00Z";
pub(super) const UUID: &str = "123e4567-e89b-42d3-a456-426614174000";
const SENTENCE: &str = "Hello from a sample call.";

/// JSON Schema's formats.
const FORMATS: [(&str, &str); 14] = [
    ("date-time", DATE_TIME),
    ("date", "2024-01-15"),
    ("time", "10:00:00Z"),
    ("duration", "PT1S"),
    ("email idn-email", EMAIL),
    ("hostname idn-hostname", "example.com"),
    ("ipv4", "192.0.2.1"),
    ("ipv6", "2001:db8::1"),
    ("uri url iri uri-reference iri-reference uri-template", URL),
    ("uuid guid uuid4", UUID),
    ("json-pointer", "/items"),
    ("regex", EDITABLE_TEXT),
    ("byte base64", "SGVsbG8="),
    ("json-string", r#"{"name": "sample"}"#),
];

/// The last word of a name, and what to try for it. Addresses are those reserved for examples.
const NAMES: [(&str, &[&str]); 32] = [
    ("url uri link href endpoint website webhook", &[URL]),
    ("email recipient cc bcc mailto sender", &[EMAIL]),
    ("host hostname domain server", &["example.com"]),
    ("ip", &["192.0.2.1"]),
    ("timezone tz zone", &["UTC", "Europe/London"]),
    ("date day since until deadline", &["2024-01-15", DATE_TIME]),
    ("timestamp datetime", &[DATE_TIME, "2024-01-15"]),
    ("time", &["10:00", DATE_TIME]),
    ("uuid guid", &[UUID]),
    ("color colour", &["FF0000", "#FF0000", "red"]),
    ("language lang locale", &["en", "python"]),
    ("country", &["US"]),
    ("city location place address", &["London"]),
    ("currency", &["USD"]),
    ("phone", &["+12025550100"]),
    ("branch", &["main"]),
    ("revision rev ref commit sha", &["HEAD", "main"]),
    ("version", &["1.0.0"]),
    ("sql statement", &["SELECT 1"]),
    ("command cmd", &["echo sample"]),
    ("expression expr formula equation", &["1 + 1", "=1+1", "x"]),
    ("glob", &["*.txt"]),
    ("regex regexp", &[EDITABLE_TEXT]),
    ("xpath", &["//item"]),
    ("json", &[r#"{"name": "sample"}"#]),
    ("html", &["<p>Hello</p>"]),
    ("xml", &["<item>Hello</item>"]),
    ("base64", &["SGVsbG8="]),
    ("cell", &["A1"]),
    ("range", &["A1:B2"]),
    ("encoding charset", &["utf-8"]),
    ("password passphrase", &["Sample-pass-1"]),
];

/// The strings to try for `parameter`, the likeliest first.
pub fn candidates(parameter: &Parameter, history: &History) -> Vec<Value> {
    let values = |texts: &[&str]| texts.iter().map(|&text| Value::from(text)).collect::<Vec<_>>();
    let as_text = |value: Value| if value.is_number() { value.to_string().into() } else { value };
    let format = parameter.schema["format"].as_str().unwrap_or_default();
    let formats = FORMATS.iter().filter(|(names, _)| names.split(' ').any(|name| name == format));
    let formatted: Vec<&str> = formats.map(|(_, text)| *text).collect();
    let known = [formatted, by_purpose(parameter)].concat();

    let earlier: Vec<Value> =
        history.candidates_for(parameter).into_iter().map(as_text).filter(is_harmless).collect();
    let described = values_offered(&parameter.description).into_iter();
    let described = described.chain(examples_of_format(&parameter.description));
    let described = described.chain(history.examples_for(parameter.name).iter().cloned());
    let described = described.map(Value::from);
    let suggested: Vec<Value> =
        parameter.suggested().chain(described).filter(is_harmless).collect();
    let new = vec![Value::from(history.new_name())];
    let last = Vec::from_iter(history.last_name());

    let is_id = parameter.ends_in("id uuid pid handle session token cursor");
    let is_name = parameter.ends_in("name title key slug label tag branch table topic");
    let names_the_new = match parameter.words.split_last() {
        // `create_note` takes a new `note_name`, and an existing `folder_name`.
        Some((_, [.., owner])) => parameter.tool.is_named(owner) || owner == "new",
        _ => true,
    };
    let is_new = is_name && (parameter.tool.makes() && names_the_new || parameter.is_named("new"));
    let order = if is_new && !parameter.is_named("base") {
        [new, earlier, suggested, values(&known), last]
    } else if is_id {
        [earlier, suggested, values(&known), values(&["1"]), last]
    } else if known.is_empty() && parameter.tool.operation == Operation::Create && !is_name {
        [suggested, earlier, last, new, Vec::new()]
    } else if known.is_empty() {
        [earlier, suggested, last, values(&["sample"]), Vec::new()]
    } else {
        [values(&known), suggested, earlier, Vec::new(), Vec::new()]
    };
    fitted(parameter.schema, order.concat())
}

/// What the parameter's name and its surroundings ask for.
fn by_purpose(parameter: &Parameter) -> Vec<&'static str> {
    let is_query = parameter.ends_in("query q");
    let table = || NAMES.iter().find(|(names, _)| parameter.ends_in(names));
    let texts: &[&str] = match () {
        () if is_query && parameter.concerns("graphql") => &["{ __typename }"],
        () if (is_query && parameter.concerns("sql select sqlite duckdb postgres postgresql mysql")) || parameter.ends_in("sql") => {
            return statements(parameter);
        }
        () if parameter.ends_in("code script function") && parameter.mentions("function") => &["async () => 1", "1"],
        () if parameter.ends_in("code script snippet") && parameter.concerns("run execute evaluate eval") => {
            // The last is valid, and silent, in most languages.
            if parameter.concerns("python") { &["print(1)"] } else { &["console.log(1)", "print(1)", "echo 1", "1"] }
        }
        // What is started is still there for the tools that watch or stop it.
        () if parameter.ends_in("command cmd") && parameter.tool.starts_in_background() => &["sleep 3", "echo sample"],
        // The gateway's page has one of each.
        () if parameter.mentions("selector") && !parameter.concerns("label kubernetes pod") => match () {
            () if parameter.tool.is_named("select") => &["select", "body"],
            () if parameter.tool.is_named("type fill input") => &["input", "body"],
            () => &["button", "body"],
        },
        () if parameter.is_named("sheet worksheet") => &["Sheet1", "Sheet"],
        () if parameter.ends_in("to from") && parameter.concerns("email mail") => &[EMAIL],
        () if parameter.mentions("base64") => &["SGVsbG8="],
        () if parameter.is_named("branch") && parameter.ends_in("name") || parameter.ends_in("target base") && parameter.concerns("git") => &["main"],
        () if parameter.ends_in("pattern") && (parameter.concerns("glob") || parameter.tool.is_named("files")) => &["*.txt", "hello"],
        () if parameter.is_named("old find search anchor target") && parameter.ends_in("text str string find") => &[EDITABLE_TEXT],
        () if parameter.words.first().is_some_and(|word| word == "old") || parameter.ends_in("find") => &[EDITABLE_TEXT],
        () if let Some((_, texts)) = table() => texts,
        () if is_query || parameter.ends_in("pattern search term keyword") => &[EDITABLE_TEXT, "sample", "SELECT 1"],
        () if parameter.mentions("json") => &[r#"{"name": "sample"}"#, "[]"],
        () if has_url(parameter) => &[URL],
        () if parameter.ends_in("text content body message description note comment prompt string str replacement observation thought summary subject") => &[SENTENCE],
        () => &[],
    };
    texts.to_vec()
}

fn has_url(parameter: &Parameter) -> bool {
    has_word(&parameter.summary_words[..parameter.summary_words.len().min(3)], "url")
}

/// SQL for a tool that may take only one kind of statement.
fn statements(parameter: &Parameter) -> Vec<&'static str> {
    let mut statements = vec![
        "SELECT 1",
        "CREATE TABLE IF NOT EXISTS sample (id INTEGER, name TEXT)",
        "INSERT INTO sample VALUES (1, 'Hello')",
    ];
    if parameter.tool.is_named("create") {
        statements.rotate_left(1);
    } else if parameter.tool.is_named("write insert update") {
        statements.rotate_left(2);
    }
    statements
}

/// The candidates that have the schema's length and pattern, or can be given them.
fn fitted(schema: &Value, candidates: Vec<Value>) -> Vec<Value> {
    let bound = |key: &str| schema[key].as_u64().map(|bound| bound.min(MAX_LENGTH as u64) as usize);
    let (least, most) = (bound("minLength").unwrap_or(0), bound("maxLength").unwrap_or(MAX_LENGTH));
    let pattern = schema["pattern"].as_str().and_then(Pattern::new);
    let texts = || candidates.iter().filter_map(Value::as_str);
    let resize = |text: &str| -> String {
        let length = text.chars().count().max(least).min(most);
        text.chars().cycle().take(length).collect()
    };
    let examples: Vec<String> = pattern.iter().flat_map(Pattern::examples).collect();
    let resized = texts().chain(examples.iter().map(String::as_str)).map(resize);
    let all = texts().map(str::to_owned).chain(examples.iter().cloned()).chain(resized);
    let fits = |text: &String| {
        (least..=most).contains(&text.chars().count())
            && pattern.as_ref().is_none_or(|pattern| pattern.matches(text))
    };
    let fitting: Vec<Value> = all.filter(fits).map(Value::from).collect();
    if fitting.is_empty() { vec![resize("sample").into()] } else { fitting }
}
