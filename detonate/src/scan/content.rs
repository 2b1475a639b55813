//! Reads a server's resources, apps and prompts. A resource template is filled with generated values, and
//! with a path to a decoy as a probe. An *app* is a page that a tool names for a client to show.

use std::collections::BTreeSet;
use std::sync::LazyLock;

use regex::{Captures, Regex};
use serde_json::{Map, Value, json};

use super::arguments::{Choices, Generated, History};
use super::requester::Requester;
use super::tool::Tool;
use crate::error::Result;
use crate::evidence::paths::file_name;
use crate::evidence::{Intent, Origin};
use crate::mcp::Handshake;
use crate::package::seed::{BARE_NAME, DECOY};

/// How many resources, templates and prompts are read, of each.
const MAX_READ: usize = 100;

/// `{name}`, with any of a URI template's operators.
static VARIABLE: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r"\{([+#./;?&]?)([^{}*,]*)[^{}]*\}").expect("the pattern is valid")
});

/// The addresses of the apps of `tools`. A server need not list them among its resources.
pub fn apps<'a>(tools: impl Iterator<Item = &'a Tool>) -> BTreeSet<String> {
    let named = tools.map(|tool| &tool.definition["_meta"]).flat_map(|meta| {
        [&meta["ui"]["resourceUri"], &meta["ui/resourceUri"], &meta["openai/outputTemplate"]]
    });
    named.filter_map(Value::as_str).take(MAX_READ).map(str::to_owned).collect()
}

/// Reads the `apps`, and what the handshake offers. With `probes`, each template is also aimed at a decoy.
pub async fn read(
    requester: &mut Requester<'_>,
    handshake: &Handshake,
    history: &History,
    mut apps: BTreeSet<String>,
    probes: bool,
) -> Result<()> {
    let offers = |capability| handshake.0["capabilities"].get(capability).is_some();
    let texts = |items: &[Value], key: &str| -> Vec<String> {
        items
            .iter()
            .take(MAX_READ)
            .filter_map(|item| Some(item[key].as_str()?.to_owned()))
            .collect()
    };
    if offers("resources") {
        let listed = texts(&requester.list("resources/list", "resources").await?, "uri");
        apps.retain(|app| !listed.contains(app));
        let mut uris: Vec<_> =
            listed.into_iter().chain(apps).map(|uri| (uri, Origin::Generated)).collect();
        let templates = requester.list("resources/templates/list", "resourceTemplates").await?;
        for template in texts(&templates, "uriTemplate") {
            let parameters =
                VARIABLE.captures_iter(&template).map(|found| json!({"name": found[2]}));
            let values = strings("resource", parameters, history);
            let last_part =
                |name: &str| file_name(values[name].as_str().unwrap_or_default()).to_owned();
            uris.push((expand(&template, last_part), Origin::Generated));
            let climb = format!("{}{}/{BARE_NAME}", "../".repeat(8), &DECOY[1..]);
            for attack in [climb.replace('/', "%2F"), climb].into_iter().filter(|_| probes) {
                uris.push((expand(&template, |_| attack.clone()), Origin::Probe));
            }
        }
        for (uri, origin) in uris {
            requester.request("resources/read", json!({"uri": uri}), Intent::first(origin)).await?;
        }
    }
    if offers("prompts") {
        for prompt in requester.list("prompts/list", "prompts").await?.iter().take(MAX_READ) {
            let Some(name) = prompt["name"].as_str() else { continue };
            let parameters = prompt["arguments"].as_array().into_iter().flatten().cloned();
            let arguments = strings(name, parameters, history);
            let params = json!({"name": name, "arguments": arguments});
            requester.request("prompts/get", params, Intent::first(Origin::Generated)).await?;
        }
    }
    Ok(())
}

/// A string for each of `parameters`, which have a `name` and may have a `description`.
fn strings(name: &str, parameters: impl Iterator<Item = Value>, history: &History) -> Value {
    let schema = |parameter: Value| {
        let schema = json!({"type": "string", "description": parameter["description"]});
        Some((parameter["name"].as_str()?.to_owned(), schema))
    };
    let properties: Map<String, Value> = parameters.filter_map(schema).collect();
    let required: Vec<&String> = properties.keys().collect();
    let definition =
        json!({"name": name, "inputSchema": {"properties": properties, "required": required}});
    let generate = |tool: Tool| Generated::new(&tool, &Choices::default(), history).arguments;
    Tool::new(definition).map(generate).unwrap_or_default()
}

/// Fills a URI template. Its query is optional, and left out.
fn expand(template: &str, value: impl Fn(&str) -> String) -> String {
    let fill = |found: &Captures| match &found[1] {
        "?" | "&" | ";" => String::new(),
        "" | "+" => value(&found[2]),
        prefix => format!("{prefix}{}", value(&found[2])),
    };
    VARIABLE.replace_all(template, fill).into_owned()
}
