//! The manual's tables of rules and of gaps are those of the code.

mod manual;

use detonate::analysis::rules;
use detonate::evidence::GapKind;

use self::manual::{names_in, table};

#[test]
fn the_table_of_rules_is_the_registry() {
    let row = |rule: &rules::Rule| {
        [format!("[`{0}`](#{0})", rule.id), rule.severity.to_string(), rule.title.to_owned()]
    };
    let documented: Vec<_> =
        table("rules.md", "Rules").iter().map(|row| row[..3].to_vec()).collect();
    assert_eq!(documented, rules::all().map(row).collect::<Vec<_>>());
}

#[test]
fn each_rule_has_a_section() {
    let page = manual::read("docs/rules.md");
    let mut missing: Vec<_> = rules::all().map(|rule| rule.id).collect();
    missing.retain(|id| !page.contains(&format!("\n### {id}\n")));
    assert_eq!(missing, [""; 0]);
}

#[test]
fn the_table_of_gaps_has_every_kind() {
    let rows = table("reports.md", "Gaps");
    let mut documented: Vec<_> = rows.iter().flat_map(|row| names_in(&row[0])).collect();
    let mut kinds: Vec<_> = GapKind::ALL.iter().map(ToString::to_string).collect();
    documented.sort();
    kinds.sort();
    assert_eq!(documented, kinds);
}
