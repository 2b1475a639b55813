//! Reads the file of `--list`, which has one server on each line.

use std::path::Path;

use clap::Parser as _;
use url::Url;

use super::entry::{Entry, Line};
use crate::error::{Error, Result};
use crate::package::{Source, folder_name};
use crate::scan::batch::{Outcome, Row};
use crate::textfile::TextFile;

const USAGE: &str = "SERVER [--name NAME] [--bin NAME] [--with SPEC] [--env KEY=VALUE] [--call TOOL=JSON] \
                     [--transport KIND] [--endpoint URL] [--header 'NAME: VALUE'] [-- ARGS]";

pub(super) fn read(path: &Path) -> Result<Vec<Entry>> {
    let text = TextFile::read(path)?.text.replace("\r\n", "\n");
    let lines = (1..).zip(text.split(['\n', '\r']));
    let entries: Vec<_> = lines.filter_map(|(number, text)| entry(path, number, text)).collect();
    if entries.is_empty() {
        return Err(Error::usage(format!("{} names no server", path.display()))
            .remedy("a list has one SERVER on each line, such as npm:NAME -- ARGS"));
    }
    Ok(entries)
}

/// A line is split as a shell would split it, so `#` begins a comment.
fn entry(file: &Path, number: usize, text: &str) -> Option<Entry> {
    let line = match shlex::split(text) {
        Some(words) if words.is_empty() => return None,
        Some(words) => {
            Line::try_parse_from(words).map_err(|error| format!("{}; try: {USAGE}", error.kind()))
        }
        None => Err("a quote is not closed".to_owned()),
    };
    let name =
        line.as_ref().ok().and_then(|line| line.name.clone().or_else(|| name_of(&line.server)));
    let name = name.unwrap_or_else(|| format!("line-{number}"));
    let place = format!("{}:{number}", file.display());
    let line =
        line.map_err(|why| Row::new(&name, Outcome::CouldNotRun, format!("{place}: {why}")).into());
    Some(Entry { name, place, line })
}

/// A hosted server is named by its host and port. The rest of a URL may hold a key.
fn name_of(server: &str) -> Option<String> {
    match Url::parse(server).ok().filter(|url| ["http", "https"].contains(&url.scheme())) {
        Some(url) => {
            let port = url.port().map(|port| format!("-{port}")).unwrap_or_default();
            Some(folder_name(&format!("{}{port}", url.host_str()?)))
        }
        None => Some(server.parse::<Source>().ok()?.name()),
    }
}
