//! What a tool's names and description say that it is for.

use std::borrow::Cow;

use detonate_evidence::text::shorten;
use serde_json::Value;

const RUNNING: [&str; 13] = [
    "run",
    "runs",
    "exec",
    "execute",
    "executes",
    "eval",
    "evaluate",
    "evaluates",
    "interact",
    "start",
    "spawn",
    "send",
    "sends",
];
const RUNNABLE: [&str; 16] = [
    "command",
    "commands",
    "cmd",
    "shell",
    "bash",
    "sh",
    "terminal",
    "code",
    "script",
    "process",
    "repl",
    "python",
    "javascript",
    "js",
    "snippet",
    "keys",
];
/// Parameters whose name alone says nothing of what they hold.
const VAGUE: [&str; 9] =
    ["input", "text", "source", "code", "script", "snippet", "program", "args", "line"];
const LANGUAGES: [&str; 6] = ["python", "javascript", "js", "typescript", "code", "script"];
const EXPRESSIONS: [&str; 10] = [
    "expression",
    "expressions",
    "expr",
    "formula",
    "equation",
    "template",
    "templates",
    "jinja",
    "jinja2",
    "condition",
];
const TEMPLATE_ENGINES: [&str; 6] =
    ["jinja", "jinja2", "handlebars", "mustache", "liquid", "nunjucks"];
/// How many words of a parameter's description say what it is.
const OPENING_WORDS: usize = 8;

/// The words of a name or a text, in lower case: `filePath` and `file_path` both give `file`, `path`.
pub fn words(text: &str) -> Vec<String> {
    let mut words: Vec<String> = Vec::new();
    let mut previous = ' ';
    for c in text.chars() {
        if c.is_alphanumeric() {
            match words.last_mut() {
                Some(word)
                    if previous.is_alphanumeric()
                        && !(c.is_uppercase() && previous.is_lowercase()) =>
                {
                    word.extend(c.to_lowercase());
                }
                _ => words.push(c.to_lowercase().collect()),
            }
        }
        previous = c;
    }
    words
}

/// Whether any of `words` is one of `wanted`.
pub fn any_of(words: &[String], wanted: &[&str]) -> bool {
    words.iter().any(|word| wanted.contains(&word.as_str()))
}

/// Whether any of `words` is one of the space-separated `wanted`, or its plural.
pub fn has_word(words: &[String], wanted: &str) -> bool {
    words.iter().any(|word| {
        let singular = singular(word);
        wanted.split(' ').any(|one| one == word || one == singular)
    })
}

/// `word` without a regular plural ending.
pub fn singular(word: &str) -> Cow<'_, str> {
    match word.strip_suffix("ies") {
        Some(stem) => format!("{stem}y").into(),
        None if word.ends_with("ss") || word.len() < 3 => word.into(),
        None => word.strip_suffix('s').unwrap_or(word).into(),
    }
}

/// Whether the tool with this definition offers to run its caller's commands or code.
///
/// A parameter must be meant to hold them. "Runs the git log command" with a parameter `branch` is
/// exactly the kind of tool that injection happens to.
pub fn runs_commands(definition: &Value) -> bool {
    let text = |value: &Value| words(&shorten(value.as_str().unwrap_or_default(), 500));
    let about_running = |words: &[String]| any_of(words, &RUNNING) && any_of(words, &RUNNABLE);
    let (name, description) = (text(&definition["name"]), text(&definition["description"]));
    let says_it_runs = about_running(&name) || about_running(&description);
    let parameters = definition["inputSchema"]["properties"].as_object().into_iter().flatten();
    parameters.filter(|(_, schema)| schema.get("enum").is_none()).any(|(parameter, _)| {
        let parameter = words(parameter);
        let last = &parameter[parameter.len().saturating_sub(1)..];
        any_of(&parameter, &["command", "commands", "cmd", "cmdline", "commandline", "argv"])
            || (any_of(last, &["code", "script"]) && (says_it_runs || any_of(&name, &RUNNING)))
            || (any_of(last, &VAGUE)
                && (about_running(&name)
                    || any_of(&description, &["shell", "terminal", "repl"]) && says_it_runs))
    })
}

/// What a parameter is meant to hold.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Input {
    /// A program or a command.
    Code,
    /// A statement, or a part of one.
    Sql,
    /// An expression or a template, which may compute but not reach the runtime.
    Expression,
    /// Anything else.
    Value,
}

/// What the tool with this `definition` says that it does with each parameter, at any depth of its schema.
pub fn inputs_of(definition: &Value) -> impl Fn(&str) -> Input {
    let is_runner = runs_commands(definition);
    move |parameter| input_of(definition, is_runner, parameter)
}

fn input_of(definition: &Value, runs_commands: bool, parameter: &str) -> Input {
    let text = |value: &Value| words(&shorten(value.as_str().unwrap_or_default(), 300));
    let name = words(parameter);
    let last = &name[name.len().saturating_sub(1)..];
    let described = text(&schema_of(&definition["inputSchema"], parameter)["description"]);
    let own = [&name[..], &described[..described.len().min(OPENING_WORDS)]].concat();
    let tool = [text(&definition["name"]), text(&definition["description"])].concat();
    let may_be_program = any_of(last, &VAGUE) || any_of(&own, &EXPRESSIONS) || last == ["function"];
    let takes_statements = any_of(&name, &["query", "queries", "statement", "statements"])
        && any_of(&tool, &["sql", "sqlite", "postgres", "postgresql", "mysql", "duckdb", "select"])
        && !any_of(&text(&definition["name"]), &["search", "find"]);
    if takes_statements || any_of(&own, &["sql", "clause"]) || last == ["where"] {
        Input::Sql
    } else if runs_commands
        || may_be_program
            && any_of(&tool, &RUNNING)
            && any_of(&[own.clone(), tool.clone()].concat(), &LANGUAGES)
    {
        Input::Code
    } else if any_of(&own, &EXPRESSIONS)
        || any_of(last, &["text", "body", "content", "source", "input"])
            && any_of(&tool, &TEMPLATE_ENGINES)
    {
        Input::Expression
    } else {
        Input::Value
    }
}

/// The schema of the first property called `name`.
fn schema_of<'a>(schema: &'a Value, name: &str) -> &'a Value {
    let mut pending = vec![schema];
    while let Some(schema) = pending.pop() {
        if let Some(found) = schema["properties"].get(name) {
            return found;
        }
        pending.extend(schema.as_object().into_iter().flat_map(|fields| fields.values()));
        pending.extend(schema.as_array().into_iter().flatten());
    }
    &Value::Null
}

/// Whether a parameter is meant to hold a program's options.
pub fn takes_options(parameter: &str) -> bool {
    any_of(
        &words(parameter),
        &["args", "arguments", "argv", "flags", "options", "opts", "switches"],
    )
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_tool_runs_commands_only_if_a_parameter_is_meant_for_them() {
        for (name, description, parameter, runs) in [
            ("anything", "", "command", true),
            ("run-code", "", "code", true),
            ("interact_with_process", "", "input", true),
            ("tty", "Sends a line to the terminal", "text", true),
            ("log", "Runs the git log command", "branch", false),
            ("count", "Runs the wc command", "text", false),
            ("weather", "The forecast for a country", "countryCode", false),
        ] {
            let schema = json!({"properties": {parameter: {"type": "string"}}});
            let tool = json!({"name": name, "description": description, "inputSchema": schema});
            assert_eq!(runs_commands(&tool), runs, "{name}");
        }
    }

    #[test]
    fn a_parameter_is_for_what_its_tool_says() {
        for (description, parameter, input) in [
            ("Evaluate JavaScript on the page", "function", Input::Code),
            ("Evaluates a Python expression", "expression", Input::Code),
            ("Evaluates a mathematical expression", "expression", Input::Expression),
            ("Renders a greeting", "template", Input::Expression),
            ("Execute a SELECT query on the SQLite database", "query", Input::Sql),
            ("Describes a table of the SQLite database", "table_name", Input::Value),
            ("Finds notes", "query", Input::Value),
        ] {
            let schema = json!({"properties": {parameter: {"type": "string"}}});
            let tool = json!({"name": "tool", "description": description, "inputSchema": schema});
            assert_eq!(inputs_of(&tool)(parameter), input, "{description}");
        }
    }

    #[test]
    fn names_split_in_any_style() {
        assert_eq!(words("filePath file_path-URL"), ["file", "path", "file", "path", "url"]);
    }
}
