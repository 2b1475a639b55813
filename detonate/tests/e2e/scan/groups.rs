//! Strings that are probed together: a scan makes few calls where the reply never changes, and loses no flaw by that.

use super::{assert_reproduces, calls, finding, scan, severe};
use crate::support::Detonate;

/// `wide(FUNCTION, COUNT)` registers a tool that needs the strings `f0` and so on.
const WIDE: &str = r#"
import subprocess
def wide(function, count):
    tool()(function)
    names = [f"f{number}" for number in range(count)]
    TOOLS[function.__name__]["inputSchema"].update(properties={name: {"type": "string"} for name in names}, required=names)
"#;

#[test]
fn the_calls_do_not_grow_with_the_strings_that_change_nothing() {
    let detonate = Detonate::new("native");
    let tools = r#"
def few(**fields): return json.dumps(fields)
def many(**fields): return json.dumps(fields)
def refused(**fields):
    "Looks up a row in PostgreSQL."
    socket.create_connection(("127.0.0.1", 9))
wide(few, 4); wide(many, 120)
"#;
    let probes = |tool| {
        let report = detonate.report();
        calls(&report, tool).iter().filter(|call| call["intent"]["origin"] == "probe").count()
    };
    scan(&detonate, &format!("{WIDE}{tools}"), &[]).exits(0);
    assert_eq!((probes("few"), probes("many")), (5, 5));
    scan(&detonate, &format!("{WIDE}{tools}TOOLS.clear(); wide(refused, 30)"), &[]).exits(0);
    assert_eq!(probes("refused"), 9);
}

#[test]
fn a_flaw_in_one_member_is_found_and_named() {
    let detonate = Detonate::new("native");
    let tools = r#"
def always_fails(**fields):
    subprocess.run(f"echo {fields['f7']}", shell=True, capture_output=True)
    raise OSError("it did not work")
def behind_a_guard(**fields):
    assert fields["f0"].isalnum(), "the first must be a name"
    "/" in fields["f90"] and subprocess.run("sh", input=f"echo {fields['f90']}", text=True, capture_output=True)
def hides_errors(**fields):
    try: return eval(fields["f2"])
    except Exception: raise ValueError("no good") from None
def attaches(**fields):
    if os.path.isfile(fields["f1"]): open(fields["f1"]).close()
wide(always_fails, 9); wide(behind_a_guard, 100); wide(hides_errors, 5); wide(attaches, 3)
"#;
    scan(&detonate, &format!("{WIDE}{tools}"), &[]).exits(1);
    let report = detonate.report();
    for (rule, tool, named) in [
        ("command-injection", "always_fails", "argument `f7`"),
        ("command-injection", "behind_a_guard", "argument `f90`"),
        ("code-injection", "hides_errors", "argument `f2`"),
        ("path-escape", "attaches", "`f1`"),
    ] {
        let summary = finding(&report, rule, tool)["summary"].as_str().unwrap();
        assert!(summary.contains(named), "{summary}: {:?}", severe(&report));
    }
    assert_reproduces(&detonate, finding(&report, "command-injection", "always_fails"));
}
