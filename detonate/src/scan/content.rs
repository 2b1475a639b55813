//! Reads a server's resources, apps and prompts. A resource template is filled with generated values, and
//! with a path to a decoy as a probe. An *app* is a page that a tool names for a client to show.

use std::collections::HashSet;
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

/// How many resources, templates and prompts are read, of each list.
const MAX_READ: usize = 2000;

/// `{name}`, with any of a URI template's operators.
static VARIABLE: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r"\{([+#./;?&]?)([^{}*,]*)[^{}]*\}").expect("the pattern is valid")
});

/// What has been read so far. A server may offer more later, or to another client.
#[derive(Clone, Default)]
pub struct Content {
    /// Each item, by the key that names it and its name.
    known: HashSet<(&'static str, String)>,
    /// The apps that are still to be read. A server need not list them among its resources.
    apps: Vec<Value>,
}

impl Content {
    /// Notes the app of `tool`, if it has one.
    pub fn add_app(&mut self, tool: &Tool) {
        let meta = &tool.definition["_meta"];
        let named =
            [&meta["ui"]["resourceUri"], &meta["ui/resourceUri"], &meta["openai/outputTemplate"]];
        self.apps
            .extend(named.iter().filter_map(|it| it.as_str()).map(|uri| json!({ "uri": uri })));
    }

    /// Reads what is new of the apps, and of what the handshake offers. With `probes`, each template is
    /// also aimed at a decoy.
    pub async fn read(
        &mut self,
        requester: &mut Requester<'_>,
        handshake: &Handshake,
        history: &History,
        probes: bool,
    ) -> Result<()> {
        let mut list =
            async |capability: &str, method: &str, key: &str| match handshake.0["capabilities"]
                .get(capability)
            {
                Some(_) => requester.list(method, key).await,
                None => Ok(Vec::new()),
            };
        let mut resources = list("resources", "resources/list", "resources").await?;
        resources.append(&mut self.apps);
        let templates = list("resources", "resources/templates/list", "resourceTemplates").await?;
        let prompts = list("prompts", "prompts/list", "prompts").await?;

        let mut uris = Vec::new();
        for (uri, _) in self.new_items(requester, resources, "uri", "resources") {
            // A probe may have made it, and given it its name.
            let is_probes = probes && uri.contains(BARE_NAME);
            uris.push((uri, if is_probes { Origin::Probe } else { Origin::Generated }));
        }
        for (template, _) in self.new_items(requester, templates, "uriTemplate", "templates") {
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
        for (name, prompt) in self.new_items(requester, prompts, "name", "prompts") {
            let parameters = prompt["arguments"].as_array().into_iter().flatten().cloned();
            let params = json!({"name": name, "arguments": strings(&name, parameters, history)});
            requester.request("prompts/get", params, Intent::first(Origin::Generated)).await?;
        }
        Ok(())
    }

    /// Those of `items` that have not been seen, each with its name, which is under `key`.
    fn new_items(
        &mut self,
        requester: &Requester<'_>,
        items: Vec<Value>,
        key: &'static str,
        what: &str,
    ) -> Vec<(String, Value)> {
        let named =
            items.into_iter().filter_map(|item| Some((item[key].as_str()?.to_owned(), item)));
        let new = named.filter(|(name, _)| self.known.insert((key, name.clone())));
        requester.at_most(MAX_READ, new.collect(), what)
    }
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
