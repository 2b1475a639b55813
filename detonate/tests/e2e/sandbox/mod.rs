//! Tests of the two sandboxes, the broker, and the commands around them. Most use the server in
//! `fixtures/sandbox/inside.py`, whose one tool evaluates a Python expression inside the sandbox.

mod choice;
mod clean;
mod containment;
mod doctor;
mod engine;
mod faults;
pub mod grant;
mod images;
mod podman;
mod privileges;
mod resources;
pub mod users;

use std::process::Command;

use serde_json::json;

use crate::support::{Detonate, Outcome, Proxy};

/// `detonate SUBCOMMAND` on the server of `fixtures/sandbox/inside.py`.
fn inside(detonate: &Detonate, subcommand: &str, flags: &[&str]) -> Command {
    detonate.write("server/inside.py", include_str!("../../fixtures/sandbox/inside.py"));
    detonate.scripted(subcommand, "import inside", flags)
}

/// The value of `--call` that evaluates `code` in that server.
fn call(code: &str) -> String {
    format!("attempt={}", json!({ "code": code }))
}

/// Evaluates `code` under `trace`.
fn trace(detonate: &Detonate, code: &str, flags: &[&str]) -> Outcome {
    Outcome::of(&mut inside(detonate, "trace", &[flags, &["--call", &call(code)]].concat()))
}

/// The text of the first result that `trace` printed.
#[track_caller]
fn answer(outcome: &Outcome) -> String {
    let text = &outcome.json()["results"][0]["result"]["content"][0]["text"];
    text.as_str().unwrap_or_else(|| panic!("{outcome:?}")).to_owned()
}

/// That server, behind a live proxy.
struct Inside {
    proxy: Proxy,
    calls: u32,
}

impl Inside {
    fn start(detonate: &Detonate, flags: &[&str]) -> Self {
        Self::behind(inside(detonate, "proxy", flags))
    }

    fn behind(command: Command) -> Self {
        let mut proxy = Proxy::start(command);
        proxy.initialize();
        Self { proxy, calls: 0 }
    }

    #[track_caller]
    fn attempt(&mut self, code: &str) -> String {
        self.calls += 1;
        self.proxy.call(self.calls, "attempt", json!({ "code": code }))
    }

    /// Checks each expression's value, or the name of its errno.
    #[track_caller]
    fn expect(&mut self, cases: &[(&str, &str)]) {
        let tried = cases.iter().map(|&(code, expected)| (code, expected, self.attempt(code)));
        let wrong: Vec<_> = tried.filter(|(_, expected, found)| expected != found).collect();
        assert!(wrong.is_empty(), "code, expected, found: {wrong:#?}");
    }
}

/// Runs a program that must succeed, and gives what it printed.
#[track_caller]
fn run(command: &mut Command) -> String {
    Outcome::of(command).exits(0).stdout
}
