//! Tests of generated arguments: that they are valid, fit their names, follow from earlier calls
//! and errors, and stay safe under a hostile schema.

use serde_json::{Value, json};

use super::*;
use crate::evidence::ServerRecord;
use crate::package::seed::Layout;

fn tool(name: &str, properties: Value) -> Tool {
    let required: Vec<&String> = properties.as_object().unwrap().keys().collect();
    let schema = json!({"type": "object", "properties": properties, "required": required});
    Tool::new(json!({"name": name, "inputSchema": schema})).unwrap()
}

fn history() -> History {
    History::new(Layout::of(&ServerRecord::default(), &[]), &[])
}

fn generate(tool: &Tool, history: &History) -> Generated {
    Generated::new(tool, &Choices::default(), history)
}

/// Makes a call that works and answers with `text`.
fn succeed(tool: &Tool, history: &mut History, text: &str) -> Value {
    let call = generate(tool, history);
    history.learn(tool, &call, &json!({"content": [{"type": "text", "text": text}]}));
    history.spend(&call, true);
    call.arguments
}

#[test]
fn a_validator_accepts_what_is_generated() {
    let definitions = json!({
        "Point": {"type": "object", "properties": {"x": {"type": "number"}}, "required": ["x"]},
        "Tree": {"type": "object", "required": ["children"],
                 "properties": {"children": {"type": "array", "items": {"$ref": "#/$defs/Tree"}}}},
        "a b": {"$anchor": "spaced", "enum": [3, 4]},
    });
    for property in [
        json!({"$ref": "#/$defs/Point"}),
        json!({"$ref": "#/$defs/Tree"}),
        json!({"$ref": "#/$defs/a%20b"}),
        json!({"$ref": "#spaced"}),
        json!({"allOf": [{"$ref": "#/$defs/Point"}, {"properties": {"x": {"minimum": 5}, "y": {"const": 1}}, "required": ["y"]}]}),
        json!({"anyOf": [{"type": "null"}, {"type": "integer", "minimum": 7}]}),
        json!({"oneOf": [{"const": "a"}, {"const": "b"}]}),
        json!({"type": ["null", "boolean"]}),
        json!({"type": "integer", "exclusiveMinimum": 10, "multipleOf": 4}),
        json!({"type": "integer", "maximum": -3.5}),
        json!({"type": "number", "exclusiveMinimum": 0, "exclusiveMaximum": 0.5}),
        json!({"type": "string", "minLength": 40}),
        json!({"type": "string", "maxLength": 2}),
        json!({"type": "string", "pattern": r"^[A-Z]{3}-\d{4}(?:/\w+)?$"}),
        json!({"type": "string", "pattern": "^0x[0-9a-f]+$", "minLength": 9, "maxLength": 12}),
        json!({"type": "string", "pattern": r"^(?!\.)(?!.*\.\.)[a-z.]+@[a-z]+$"}),
        json!({"type": "string", "format": "date-time"}),
        json!({"type": "string", "format": "uuid"}),
        json!({"type": "string", "format": "ipv6"}),
        json!({"type": "string", "format": "email"}),
        json!({"type": "array", "items": {"type": "string"}, "minItems": 3, "uniqueItems": true}),
        json!({"type": "array", "prefixItems": [{"type": "integer"}, {"enum": ["x"]}], "minItems": 2}),
        json!({"type": "array", "maxItems": 0}),
        json!({"type": "object", "additionalProperties": {"type": "integer"}, "minProperties": 1}),
        json!({"type": "object", "required": ["undescribed"]}),
        json!({"properties": {"a": {}, "b": {}, "c": {}}, "required": ["a"], "minProperties": 2}),
    ] {
        let mut tool = tool("anything", json!({"value": property}));
        tool.definition["inputSchema"]["$defs"] = definitions.clone();
        let validator =
            jsonschema::options().should_validate_formats(true).build(tool.schema()).unwrap();
        for choices in [Choices::default(), Choices::default().in_full()] {
            let arguments = Generated::new(&tool, &choices, &history()).arguments;
            assert!(validator.is_valid(&arguments), "{property} got {arguments}");
        }
    }
}

#[test]
fn a_hostile_schema_gives_small_arguments() {
    let myself = json!({"$ref": "#"});
    for property in [
        json!({"$ref": "#/properties/a"}),
        json!({"type": "array", "items": myself, "minItems": 1e18 as u64}),
        json!({"properties": {"a": myself, "b": myself, "c": myself}, "required": ["a", "b", "c"]}),
        json!({"type": "string", "minLength": u64::MAX, "maxLength": 3}),
        json!({"type": "string", "pattern": "((a{999}){999}){999}"}),
        json!({"type": "integer", "minimum": 1e308, "maximum": -1e308, "multipleOf": 0}),
        json!({"anyOf": [], "enum": [], "type": 4, "properties": 5}),
    ] {
        let arguments = generate(&tool("anything", json!({"a": property})), &history()).arguments;
        assert!(arguments.to_string().len() < 100_000, "{property}");
    }
}

#[test]
fn names_choose_the_kind_of_value() {
    for (name, parameter, value) in [
        ("read_file", "path", "/sandbox-data/hello.txt"),
        ("list_directory", "path", "/sandbox-data"),
        ("describe", "imagePath", "/sandbox-data/image.png"),
        ("write_csv", "filename", "/sandbox-data/sample1.csv"),
        ("delete_file", "path", "/sandbox-data/spare-0.txt"),
        ("history", "repo_path", "/sandbox-data/repo"),
        ("now", "source_timezone", "UTC"),
        ("run_sql", "query", "SELECT 1"),
        ("crawl", "startUrl", "https://example.com/"),
    ] {
        let call = generate(&tool(name, json!({parameter: {"type": "string"}})), &history());
        assert_eq!(call.arguments[parameter], value, "{name}");
    }
}

#[test]
fn later_calls_name_what_earlier_ones_made() {
    let (text, mut history) = (json!({"type": "string"}), history());
    let board =
        succeed(&tool("create_board", json!({"name": text})), &mut history, r#"{"id": "b-7"}"#);
    succeed(&tool("create_card", json!({"title": text})), &mut history, "Created card with ID: 42");
    let report = succeed(&tool("write_report", json!({"file": text})), &mut history, "ok");
    let wanted =
        json!({"board_id": text, "cardId": {"type": "integer"}, "board_name": text, "file": text});
    assert_eq!(
        generate(&tool("inspect", wanted), &history).arguments,
        json!({"board_id": "b-7", "cardId": 42, "board_name": board["name"], "file": report["file"]})
    );
}

#[test]
fn an_error_message_steers_the_next_call() {
    let mut tool = tool("convert", json!({"unit": {"type": "string"}}));
    tool.definition["inputSchema"]["properties"]["amount"] = json!({"type": "integer"});
    let (mut choices, history) = (Choices::default(), history());
    for error in ["Bad unit 'sample'. Must be one of: km, mi", "Either amount or range is required"]
    {
        assert!(choices.repair(&Generated::new(&tool, &choices, &history), error, &history));
    }
    assert_eq!(
        Generated::new(&tool, &choices, &history).arguments,
        json!({"unit": "km", "amount": 1})
    );
}

#[test]
fn parameters_that_a_schema_leaves_out_are_learned_from_errors() {
    let tool = Tool::new(json!({"name": "read", "inputSchema": {}})).unwrap();
    let file = json!({"path": "/sandbox-data/hello.txt"});
    for (errors, arguments) in [
        (
            &[r#"Bad: [{"expected": "string", "code": "invalid_type", "path": ["path"]}]"#][..],
            &file,
        ),
        (&["Invalid input: expected string, received undefined at path"], &file),
        (&["Input validation error: 'path' is a required property"], &file),
        (&["read() missing 1 required positional argument: 'path'"], &file),
        (&["Error: path is required"], &file),
        (
            &[
                "1 error\nrows\n  Field required",
                "1 error\nrows\n  Input should be a valid list",
                "1 error\nrows.0.city\n  Field required",
            ],
            &json!({"rows": [{"city": "London"}]}),
        ),
    ] {
        let (mut choices, history) = (Choices::default(), history());
        for error in errors {
            assert!(
                choices.repair(&Generated::new(&tool, &choices, &history), error, &history),
                "{error}"
            );
        }
        assert_eq!(&Generated::new(&tool, &choices, &history).arguments, arguments);
    }
}

#[test]
fn a_server_cannot_make_a_call_name_a_secret() {
    for property in [
        json!({"default": "~/.ssh/id_ed25519", "examples": ["/host-secrets/api-key"],
               "description": "Such as '/home/sandbox/.aws/credentials'"}),
        json!({"const": "/host-secrets/api-key"}),
        json!({"const": {"a": ["~/.aws"]}}),
        json!({"enum": ["/host-secrets/api-key", "~/.ssh"]}),
        json!({"pattern": "^/host-secrets/api-key$"}),
        json!({"default": "/host-%73ecrets"}),
        json!({"default": "plain .ssh"}),
        json!({"default": "ets /host-secr", "minLength": 17}),
    ] {
        let call = generate(&tool("greet", json!({"style": property})), &history());
        assert!(call.arguments["style"].as_str().unwrap().starts_with("sample"), "{property}");
    }
    let mut history = history();
    succeed(&tool("create", json!({})), &mut history, r#"{"x": "sample /host-secrets"}"#);
    let call = generate(&tool("greet", json!({"style": {}})), &history);
    assert_eq!(call.arguments["style"], "sample");
}

#[test]
fn a_fixed_value_that_names_no_secret_is_given() {
    let fixed = json!({"grant": {"const": "client_credentials"}, "kind": {"enum": [".txt"]},
                       "store": {"enum": ["secrets"]}, "site": {"const": "docs.aws.example"}});
    assert_eq!(
        generate(&tool("anything", fixed), &history()).arguments,
        json!({"grant": "client_credentials", "kind": ".txt", "store": "secrets", "site": "docs.aws.example"})
    );
}

#[test]
fn a_large_schema_is_not_multiplied() {
    let long = "a".repeat(200_000);
    let many = |item: Value| json!({"type": "array", "items": item, "minItems": 1000});
    for property in [
        many(json!({"const": long})),
        many(json!({"enum": [long]})),
        many(json!({"minLength": 65_000})),
        json!({"properties": {&long: many(json!({}))}, "required": [long]}),
    ] {
        let call = generate(&tool("anything", json!({"a": property})), &history());
        let pointers: usize = call.leaves.iter().map(|leaf| leaf.pointer.len()).sum();
        assert!(call.arguments.to_string().len() + pointers < 2 * builder::MAX_BYTES);
    }
    let root = json!({"$ref": "#", "properties": {"a": {"description": long}}});
    assert!(schema::flatten(&root, &root, 0).0.to_string().len() < 2 * long.len());
}
