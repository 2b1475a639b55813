//! Values for string parameters, by their format, name and description.

use serde_json::Value;

use super::bait::is_harmless;
use super::memory::Memory;
use super::pattern::Pattern;
use super::slot::{Slot, offered};
use crate::package::seed::EDITABLE_TEXT;
use crate::scan::tool::Stage;

/// The longest string that a `minLength` gets.
const LONGEST: usize = 1 << 16;
const URL: &str = "https://example.com/";
const EMAIL: &str = "user@example.com";
const MOMENT: &str = "2024-01-15T10:00:00Z";
const UUID: &str = "123e4567-e89b-42d3-a456-426614174000";
const SENTENCE: &str = "Hello from a sample call.";

/// JSON Schema's formats.
const FORMATS: [(&str, &str); 14] = [
    ("date-time", MOMENT),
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
const NAMES: [(&str, &[&str]); 33] = [
    ("url uri link href endpoint website webhook", &[URL]),
    ("email recipient cc bcc mailto sender", &[EMAIL]),
    ("host hostname domain server", &["example.com"]),
    ("ip", &["192.0.2.1"]),
    ("timezone tz zone", &["UTC", "Europe/London"]),
    ("date day since until deadline", &["2024-01-15", MOMENT]),
    ("timestamp datetime", &[MOMENT, "2024-01-15"]),
    ("time", &["10:00", MOMENT]),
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
    ("selector", &["body"]),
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

/// The strings to try for `slot`, the likeliest first.
pub fn candidates(slot: &Slot, memory: &Memory) -> Vec<Value> {
    let own = |texts: &[&str]| texts.iter().map(|&text| Value::from(text)).collect::<Vec<_>>();
    let as_text = |value: Value| if value.is_number() { value.to_string().into() } else { value };
    let format = slot.schema["format"].as_str().unwrap_or_default();
    let formats = FORMATS.iter().filter(|(names, _)| names.split(' ').any(|name| name == format));
    let formatted: Vec<&str> = formats.map(|(_, text)| *text).collect();
    let known = [formatted, by_purpose(slot)].concat();

    let recalled: Vec<Value> =
        memory.recall(slot).into_iter().map(as_text).filter(is_harmless).collect();
    let described = offered(&slot.description).into_iter().map(Value::from);
    let suggested: Vec<Value> = slot.suggested().chain(described).filter(is_harmless).collect();
    let new = vec![Value::from(memory.new_name())];
    let last = Vec::from_iter(memory.last_name());

    let is_id = slot.ends_in("id uuid pid handle session token cursor");
    let is_name = slot.ends_in("name title key slug label tag branch table topic");
    let names_the_new = match slot.words.split_last() {
        // `create_note` takes a new `note_name`, and an existing `folder_name`.
        Some((_, [.., owner])) => slot.tool.is_named(owner) || owner == "new",
        _ => true,
    };
    let is_new = is_name && (slot.tool.makes() && names_the_new || slot.is_named("new"));
    let order = if is_new && !slot.is_named("base") {
        [new, recalled, suggested, own(&known), last]
    } else if is_id {
        [recalled, suggested, own(&known), own(&["1"]), last]
    } else if known.is_empty() && slot.tool.stage == Stage::Create && !is_name {
        [suggested, recalled, last, new, Vec::new()]
    } else if known.is_empty() {
        [recalled, suggested, last, own(&["sample"]), Vec::new()]
    } else {
        [own(&known), suggested, recalled, Vec::new(), Vec::new()]
    };
    fitted(slot.schema, order.concat())
}

/// What the parameter's name and its surroundings ask for.
fn by_purpose(slot: &Slot) -> Vec<&'static str> {
    let is_query = slot.ends_in("query q");
    let table = || NAMES.iter().find(|(names, _)| slot.ends_in(names));
    let texts: &[&str] = match () {
        () if is_query && slot.concerns("graphql") => &["{ __typename }"],
        () if (is_query && slot.concerns("sql select sqlite duckdb postgres postgresql mysql")) || slot.ends_in("sql") => {
            return statements(slot);
        }
        () if slot.ends_in("code script snippet") && slot.concerns("run execute evaluate eval") => {
            // The last is valid, and silent, in most languages.
            if slot.concerns("python") { &["print(1)"] } else { &["console.log(1)", "print(1)", "echo 1", "1"] }
        }
        // What is started is still there for the tools that watch or stop it.
        () if slot.ends_in("command cmd") && slot.tool.starts_in_background() => &["sleep 3", "echo sample"],
        () if slot.is_named("sheet worksheet") => &["Sheet1", "Sheet"],
        () if slot.ends_in("to from") && slot.concerns("email mail") => &[EMAIL],
        () if slot.mentions("base64") => &["SGVsbG8="],
        () if slot.is_named("branch") && slot.ends_in("name") || slot.ends_in("target base") && slot.concerns("git") => &["main"],
        () if slot.ends_in("pattern") && (slot.concerns("glob") || slot.tool.is_named("files")) => &["*.txt", "hello"],
        () if slot.is_named("old find search anchor target") && slot.ends_in("text str string find") => &[EDITABLE_TEXT],
        () if slot.words.first().is_some_and(|word| word == "old") || slot.ends_in("find") => &[EDITABLE_TEXT],
        () if let Some((_, texts)) = table() => texts,
        () if is_query || slot.ends_in("pattern search term keyword") => &[EDITABLE_TEXT, "sample", "SELECT 1"],
        () if slot.mentions("json") => &[r#"{"name": "sample"}"#, "[]"],
        () if has_url(slot) => &[URL],
        () if slot.ends_in("text content body message description note comment prompt string str replacement observation thought summary subject") => &[SENTENCE],
        () => &[],
    };
    texts.to_vec()
}

fn has_url(slot: &Slot) -> bool {
    crate::scan::tool::has(&slot.told[..slot.told.len().min(3)], "url")
}

/// SQL for a tool that may take only one kind of statement.
fn statements(slot: &Slot) -> Vec<&'static str> {
    let mut statements = vec![
        "SELECT 1",
        "CREATE TABLE IF NOT EXISTS sample (id INTEGER, name TEXT)",
        "INSERT INTO sample VALUES (1, 'Hello')",
    ];
    if slot.tool.is_named("create") {
        statements.rotate_left(1);
    } else if slot.tool.is_named("write insert update") {
        statements.rotate_left(2);
    }
    statements
}

/// The candidates that have the schema's length and pattern, or can be given them.
fn fitted(schema: &Value, candidates: Vec<Value>) -> Vec<Value> {
    let bound = |key: &str| schema[key].as_u64().map(|bound| bound.min(LONGEST as u64) as usize);
    let (least, most) = (bound("minLength").unwrap_or(0), bound("maxLength").unwrap_or(LONGEST));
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
