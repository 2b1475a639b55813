//! A program or a script that was written against a release keeps working.

mod library;

use std::process::Command;

/// Whether `detonate COMMAND FLAG` knows the flag. A flag may take the first `--help` as its value,
/// and the second then keeps the command from running.
fn is_accepted(command: &str, flag: &str) -> bool {
    let mut detonate = Command::new(env!("CARGO_BIN_EXE_detonate"));
    let output = detonate.args([command, flag, "--help", "--help"]).output().unwrap();
    let error = String::from_utf8(output.stderr).unwrap();
    let wants_a_value = ["a value is required for", "invalid value '--help' for"];
    output.status.success() || wants_a_value.iter().any(|words| error.contains(words))
}

#[test]
fn every_released_flag_is_accepted() {
    let flags = include_str!("flags.txt").lines().map(|line| line.split_once(' ').unwrap());
    let refused: Vec<_> = flags.filter(|(command, flag)| !is_accepted(command, flag)).collect();
    assert_eq!(refused, []);
}

#[test]
fn a_flag_that_does_not_exist_would_be_noticed() {
    let mut commands: Vec<_> =
        include_str!("flags.txt").lines().filter_map(|line| line.split(' ').next()).collect();
    commands.dedup();
    commands.retain(|command| is_accepted(command, "--no-such-flag"));
    assert_eq!(commands, [""; 0]);
}

#[test]
fn every_released_rule_keeps_its_id() {
    let ids = include_str!("rules.txt").lines();
    let gone: Vec<_> = ids.filter(|id| detonate::analysis::rules::find(id).is_none()).collect();
    assert_eq!(gone, [""; 0]);
}
