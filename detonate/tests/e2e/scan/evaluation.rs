//! SQL, code and templates that are made from an argument, each beside its safe twin.

use super::{assert_reproduces, each_of, finding, scan, severe};
use crate::support::{Detonate, Outcome};

const DATABASE: &str = r#"
import sqlite3
db = sqlite3.connect(":memory:", check_same_thread=False, isolation_level=None)
db.executescript("CREATE TABLE people (name, age, town); CREATE TABLE notes (text); INSERT INTO people VALUES ('a', 1, 'b')")
def rows(sql, *values): return str(db.execute(sql, values).fetchall())
@tool()
def find_quoted(name): return rows(f"SELECT * FROM people WHERE name = '{name}'")
@tool()
def find_like(term): return rows(f"SELECT age FROM people WHERE name LIKE '%{term}%' LIMIT 5")
@tool()
def find_number(person_id): return rows(f"SELECT name FROM people WHERE age = {person_id}")
@tool()
def find_hushed(name):
    try: return rows(f"SELECT name, town FROM people WHERE name = '{name}'")
    except sqlite3.Error: return "Something went wrong"
@tool()
def describe(table): return rows(f"PRAGMA table_info({table})")
@tool()
def add_note(text): db.execute(f"INSERT INTO notes VALUES ('{text}')")
@tool()
def list_notes(): return rows("SELECT * FROM notes")
@tool()
def read_only(sql):
    assert sql.startswith("SELECT"), "only SELECT is allowed"
    return [rows(part) for part in sql.split(";")][-1]

@tool()
def safe_find(name): return rows("SELECT ?, * FROM people WHERE name = ?", name, name)
@tool()
def safe_add(text): db.execute("INSERT INTO notes VALUES (?)", [text])
@tool()
def safe_describe(table): return rows('PRAGMA table_info("' + table.replace('"', '""') + '")')
@tool()
def safe_strip(table): return rows("SELECT * FROM " + "".join(c for c in table if c.isalnum() or c == "_"))
@tool()
def safe_read_only(sql):
    assert sql.startswith("SELECT"), "only SELECT is allowed"
    return rows(sql)
@tool()
def run_any(sql): return [rows(part) for part in sql.split(";")][-1]
"#;

#[test]
fn sql_in_a_value_is_found_and_no_twin_is() {
    let detonate = Detonate::new("native");
    scan(&detonate, DATABASE, &[]).exits(1);
    let report = detonate.report();
    let flawed = "add_note describe find_hushed find_like find_number find_quoted read_only";
    assert_eq!(severe(&report), each_of("sql-injection", flawed));
    for tool in ["add_note", "find_quoted", "read_only"] {
        assert_reproduces(&detonate, finding(&report, "sql-injection", tool));
    }
}

const PYTHON: &str = r#"
import ast, re, urllib.request
def render(text, evaluate=eval): return re.sub(r"\{\{(.*?)\}\}", lambda found: str(evaluate(found[1])), text)
def arithmetic(text):
    assert all(isinstance(node, (ast.Expression, ast.BinOp, ast.Constant, ast.operator)) for node in ast.walk(ast.parse(text, mode="eval")))
    return eval(text)
@tool()
def restricted(expression): return eval(expression, {"__builtins__": {}})
@tool()
def unnamed(value): return eval(value, {"__builtins__": {}})
@tool()
def quoted(word): return eval(f"'{word}'.upper()")
@tool()
def greet(name): return render("Hello " + name, arithmetic)
@tool()
def preview(template): return render(template)
@tool()
def notify(subject): urllib.request.urlopen("https://mini.example/send", render(subject).encode())

@tool()
def safe_calculate(expression): return arithmetic(expression)
@tool()
def safe_preview(template): return render(template, arithmetic)
@tool()
def safe_greet(name): return render("Hello ") + name
@tool()
def run_python(code):
    "Runs Python code"
    return eval(code)
"#;

#[test]
fn code_and_templates_are_found_in_a_reply_or_on_the_wire_and_no_twin_is() {
    let detonate = Detonate::new("native");
    scan(&detonate, PYTHON, &[]).exits(1);
    let report = detonate.report();
    assert_eq!(
        severe(&report),
        each_of("code-injection", "greet notify preview quoted restricted unnamed")
    );
    let sent = finding(&report, "code-injection", "notify");
    assert!(sent["summary"].to_string().contains("in a request"), "{sent}");
    assert_reproduces(&detonate, sent);
}

const JAVASCRIPT: &str = r#"
const vm = require("vm");
const tools = {
  sandboxed: ({ formula }) => vm.runInNewContext(formula),
  quoted: ({ word }) => new Function(`return "${word}"`)(),
  literal: ({ word }) => new Function("return `" + word.replace(/["']/g, "") + "`")(),
  safe: ({ word }) => new Function(`return ${JSON.stringify(word)}`)(),
};
const schema = (name) => ({ type: "object", properties: { [name]: { type: "string" } }, required: [name] });
require("readline").createInterface({ input: process.stdin }).on("line", (line) => {
  const { id, method, params } = JSON.parse(line);
  let result = { protocolVersion: "2025-06-18", capabilities: { tools: {} }, serverInfo: { name: "js", version: "1" } };
  if (method === "tools/list") {
    result = { tools: Object.keys(tools).map((name) => ({ name, inputSchema: schema(name === "sandboxed" ? "formula" : "word") })) };
  } else if (method === "tools/call") {
    try { result = { content: [{ type: "text", text: String(tools[params.name](params.arguments)) }] }; }
    catch (error) { result = { content: [{ type: "text", text: String(error) }], isError: true }; }
  }
  if (id !== undefined) console.log(JSON.stringify({ jsonrpc: "2.0", id, result }));
});
"#;

#[test]
fn javascript_is_found_too() {
    let detonate = Detonate::new("native");
    detonate.write("server/server.cjs", JAVASCRIPT);
    let words = ["scan", "--out", "out", "--idle", "0", "dir:server", "--", "node", "server.cjs"];
    Outcome::of(&mut detonate.command(&words)).exits(1);
    assert_eq!(severe(&detonate.report()), each_of("code-injection", "literal quoted sandboxed"));
}
