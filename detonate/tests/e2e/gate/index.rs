//! A catalogue's `index.html` in a real browser.

use detonate::report::html::index::{self, Index, Server};

use super::formats::{HOSTILE, browse};
use crate::support::Detonate;

fn browse_index(checks: &str, index: &Index) {
    let mut page = Vec::new();
    index::write(index, &mut page).unwrap();
    let detonate = Detonate::new("native");
    browse(checks, &detonate.write("index.html", page));
}

#[test]
fn hostile_text_stays_text_in_the_index() {
    let server = Server {
        name: HOSTILE,
        verdict: "findings".into(),
        hosts: vec![HOSTILE.into()],
        programs: vec![HOSTILE.into()],
        note: HOSTILE.into(),
        folders: vec!["javascript:alert(1)//?#".into()],
        ..Server::default()
    };
    let (problems, servers) = (vec![HOSTILE.into()], vec![server]);
    browse_index(
        "hostileIndex",
        &Index { verdict: "findings", totals: HOSTILE, problems, servers },
    );
}

#[test]
fn ten_thousand_servers_are_sorted_and_filtered_and_few_are_built() {
    let names: Vec<_> = (0..10_000).map(|number| format!("server-{number}")).collect();
    let server = |number: usize| Server {
        name: &names[number],
        verdict: if number % 100 == 7 { "findings" } else { "clean" }.into(),
        rank: u8::from(number % 100 == 7),
        tools: Some((number % 5, 4)),
        hosts: (0..number % 7).map(|nth| format!("h{nth}.of-{number}.example").into()).collect(),
        programs: if number % 1000 == 7 { vec!["curl".into()] } else { Vec::new() },
        folders: vec![names[number].clone()],
        ..Server::default()
    };
    let servers = (0..names.len()).map(server).collect();
    browse_index(
        "largeIndex",
        &Index { verdict: "findings", totals: "", problems: Vec::new(), servers },
    );
}
