//! Takes the servers to scan from clients' configs: the one of `--config`, or all that `--discover` finds.

use std::collections::HashMap;
use std::collections::hash_map::Entry::{Occupied, Vacant};
use std::fmt::Write as _;
use std::path::Path;

use super::entry::{Entry, Line};
use super::{Args, print};
use crate::cli::source_flags::SourceFlags;
use crate::cli::transport_flags::TransportFlags;
use crate::clients::{self, discover};
use crate::error::{Context as _, Result};
use crate::scan::batch::{Outcome, Row};
use crate::text::visible;

/// An entry, and how its scan differs from what the client would do.
type Noted = (Entry, Vec<String>);

pub(super) fn read(path: &Path, args: &Args) -> Result<Vec<Entry>> {
    let is_users_own = args.remote && discover::is_users_own(path);
    let entries = clients::read(path)?.into_iter();
    Ok(entries.map(|entry| announce(convert(entry, path, is_users_own, args))).collect())
}

/// Says which configs there are, and gives their servers. One that is in several comes once.
pub(super) fn discover(args: &Args) -> Result<Vec<Entry>> {
    let found = discover::find(&std::env::current_dir().context("cannot find the current folder")?);
    let width = found.iter().map(|config| config.client.len()).max().unwrap_or(0);
    let (mut entries, mut first_names, mut listing) = (Vec::new(), HashMap::new(), String::new());
    for discover::Found { client, path, is_users_own } in &found {
        let mut names = Vec::new();
        let read = clients::read_any(path).unwrap_or_else(|error| {
            names.push("cannot be read".to_owned());
            let row = Row { is_refused: true, ..Row::failed(client, &error) };
            let (name, place) = (format!("{client} config"), format!("{}:1", path.display()));
            entries.push((Entry { name, place, line: Err(row.into()) }, Vec::new()));
            Vec::new()
        });
        for (mut entry, notes) in read.into_iter().map(|it| convert(it, path, *is_users_own, args))
        {
            let own = entry.name.clone();
            let scanned_as = match first_names.entry(identity(&entry)) {
                Occupied(first) => String::clone(first.get()),
                Vacant(first) => {
                    if entries.iter().any(|(other, _): &Noted| other.name == own) {
                        entry.name = format!("{own}-{}", client.to_lowercase().replace(' ', "-"));
                    }
                    let name = first.insert(entry.name.clone()).clone();
                    entries.push((entry, notes));
                    name
                }
            };
            names.push(if scanned_as == own { own } else { format!("{own} (as {scanned_as})") });
        }
        let names = if names.is_empty() { "no server".to_owned() } else { names.join(", ") };
        let line = format!("{client:width$}  {}: {names}", path.display());
        _ = writeln!(listing, "{}", visible(&line));
    }
    print(match found.len() {
        0 => "No client's config was found in your home folder or in this project.\n".to_owned(),
        _ if entries.is_empty() => format!("{listing}\nNo config lists an MCP server.\n"),
        _ => listing + "\n",
    });
    Ok(entries.into_iter().map(announce).collect())
}

/// The same for two entries whose scans would be the same.
fn identity(entry: &Entry) -> String {
    match &entry.line {
        Ok(line) => {
            // Canaries are new for each entry.
            let Line { server, args, bin, with, source, env, transport, mounts, expected, .. } =
                line;
            let all = format!(
                "{:?}",
                (server, args, bin, with, source, env, transport, mounts, expected)
            );
            line.stand_ins.iter().fold(all, |all, canary| all.replace(&canary.value, ""))
        }
        Err(row) => format!("{:?}", (&entry.name, &row.note)),
    }
}

fn announce((entry, notes): Noted) -> Entry {
    notes.iter().for_each(|note| log::info!("{}: {note}", entry.name));
    entry
}

fn convert(entry: clients::Entry, file: &Path, is_users_own: bool, args: &Args) -> Noted {
    let clients::Entry { name, line, is_local, server, hosted } = entry;
    let hosted = hosted.filter(|_| args.remote);
    let outcome =
        if is_local || hosted.is_some() { Outcome::CouldNotRun } else { Outcome::NotScanned };
    let converted = match hosted {
        Some(hosted) => hosted
            .and_then(|it| it.request(is_users_own, &args.send, |name| std::env::var(name).ok()))
            .map(of_hosted),
        None => server.map(of_local),
    };
    let (scan, notes) = match converted {
        Ok((line, notes)) => (Ok(line), notes),
        Err(why) => {
            (Err(Row { is_refused: true, ..Row::new(&name, outcome, why) }.into()), Vec::new())
        }
    };
    (Entry { name, place: format!("{}:{line}", file.display()), line: scan }, notes)
}

fn of_local(server: clients::Server) -> (Line, Vec<String>) {
    let line = Line {
        server: server.source,
        args: server.args,
        bin: server.bin,
        with: server.with,
        source: SourceFlags { install: server.install, ..SourceFlags::default() },
        mounts: server.mounts,
        expected: server.expected,
        env: server.env.iter().map(|(name, value)| format!("{name}={value}")).collect(),
        stand_ins: server.canaries,
        ..Line::default()
    };
    (line, server.notes)
}

fn of_hosted(request: clients::hosted::Request) -> (Line, Vec<String>) {
    let clients::hosted::Request { url, headers, transport, note } = request;
    let transport = TransportFlags { transport, header: headers, ..TransportFlags::default() };
    (Line { server: url, transport, ..Line::default() }, Vec::from_iter(note))
}
