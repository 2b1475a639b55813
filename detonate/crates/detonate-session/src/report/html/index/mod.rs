//! `index.html`: the servers of a catalogue in a table that can be sorted and filtered. It is made as
//! a report's page is, and has its style.

use std::borrow::Cow;
use std::io::{self, Write};

use serde::Serialize;

use super::{MAX_FALLBACK_ITEMS, Page, escape};

const PAGE: Page = Page {
    markup: include_str!("page.html"),
    style: concat!(include_str!("../page.css"), include_str!("page.css")),
    modules: &[
        include_str!("../dom.js"),
        include_str!("../theme.js"),
        include_str!("data.js"),
        include_str!("filters.js"),
        include_str!("table.js"),
        include_str!("main.js"),
    ],
};

/// What the page shows.
#[derive(Debug, Serialize)]
pub struct Index<'a> {
    /// The result of the whole, in the words of a server's.
    pub verdict: &'a str,
    /// How many servers have each result, in words.
    pub totals: &'a str,
    /// What keeps the catalogue from being whole, in sentences.
    pub problems: Vec<String>,
    /// In the order of the list.
    pub servers: Vec<Server<'a>>,
}

/// One row of the page.
#[derive(Debug, Default, Serialize)]
pub struct Server<'a> {
    /// Its name in the list.
    pub name: &'a str,
    /// Its result in a word or two.
    pub verdict: String,
    /// How pressing that result is, from 0.
    pub rank: u8,
    /// How many tools worked or were simulated, and how many there are.
    pub tools: Option<(usize, usize)>,
    /// How many findings fail the scan.
    pub failing: usize,
    /// How many do not.
    pub lesser: usize,
    /// The hosts that it contacted, the most suspect first.
    pub hosts: Vec<Cow<'a, str>>,
    /// The programs that it ran.
    pub programs: Vec<Cow<'a, str>>,
    /// The worst finding, the first gap, or why it did not run.
    pub note: Cow<'a, str>,
    /// The folders that lead from the page to its `report.html`. There are none if it has no report.
    pub folders: Vec<String>,
}

/// Writes the page.
pub fn write(index: &Index, out: &mut dyn Write) -> io::Result<()> {
    let fallback = |out: &mut dyn Write| {
        let mut problems = index.problems.iter().take(MAX_FALLBACK_ITEMS);
        problems.try_for_each(|problem| writeln!(out, "<li>{}</li>", escape(problem)))
    };
    PAGE.write(out, &escape(index.totals), fallback, index)
}
