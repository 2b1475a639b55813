//! Merges shards of the first release, which have no manifest. Such a folder tells only how long its list
//! is, so the shards count as whole if each server is there once and the numbers add up.

use std::collections::{BTreeSet, HashSet};
use std::fs;
use std::path::Path;

use super::{Problems, damaged};
use crate::error::Error;
use crate::evidence::{RUN, Run};
use crate::report::sarif;
use crate::scan::batch::Row;
use crate::scan::batch::summary::{INDEX, LEFT, MARKDOWN, SARIF, read_rows};

/// Adds the rows in `folders`. Beside shards that have a manifest, nothing shows where they belong.
pub fn add<'a>(
    rows: &mut Vec<Row>,
    folders: impl Iterator<Item = &'a Path>,
    beside_manifests: bool,
    problems: &mut Problems,
) {
    let mut names: HashSet<String> = rows.iter().map(|row| row.name.clone()).collect();
    let (mut added, mut list_lengths) = (Vec::new(), BTreeSet::new());
    for folder in folders {
        let mut report =
            |what: String| problems.add(format_args!("the shard in {}", folder.display()), what);
        let mut is_damaged = |cause: &Error| report(format!("is damaged: {}", cause.message));
        let Ok(own) = read_rows(folder).inspect_err(&mut is_damaged) else { continue };
        list_lengths.extend(left_to_others(folder).map(|left| own.len() + left));
        let check = |row: Row| {
            let checked =
                row.evidence.iter().try_for_each(|run| sarif::Merged::check(&run.join(SARIF)));
            checked
                .inspect_err(&mut is_damaged)
                .map_or_else(|cause| damaged(row.clone(), &cause), |()| row.clone())
        };
        let own: Vec<Row> = own.into_iter().map(|row| row.moved_to(folder)).map(check).collect();

        if beside_manifests || folder.join(INDEX).exists() || left_to_others(folder).is_none() {
            report("does not say which shard of which list it is; scan it again".to_owned());
        }
        if let Some(row) = own.iter().find(|row| names.contains(&row.name)) {
            report(format!("is repeated: another has {} too; give only one", row.name));
        }
        let mut line = 0;
        for row in own {
            line = line_in_list(&row).unwrap_or(line);
            // A repeat must not hide a finding.
            if names.insert(row.name.clone()) || row.failing > 0 {
                added.push((line, row));
            }
        }
    }
    match Vec::from_iter(list_lengths)[..] {
        [] => {}
        [_] if beside_manifests => {}
        [length] if names.len() < length => {
            let missing = length - names.len();
            problems.add("a shard", format!("is missing, with {missing} of the {length} servers"));
        }
        [length] if names.len() == length => {
            log::warn!(
                "the shards are of an earlier release: only their numbers show that they are of one list"
            );
        }
        _ => problems.add("a shard", "is of another list: the numbers of servers do not agree"),
    }
    added.sort_by_key(|(line, _)| *line);
    rows.extend(added.into_iter().map(|(_, row)| row));
}

/// How many servers of its list the folder lacks, by the first line of `summary.md`.
fn left_to_others(folder: &Path) -> Option<usize> {
    let text = fs::read_to_string(folder.join(MARKDOWN)).ok()?;
    let heading = text.lines().next().filter(|line| line.starts_with("# detonate: "))?;
    heading.strip_suffix(LEFT).map_or(Some(0), |start| start.rsplit(' ').next()?.parse().ok())
}

fn line_in_list(row: &Row) -> Option<usize> {
    let run: Run =
        serde_json::from_slice(&fs::read(row.evidence.as_ref()?.join(RUN)).ok()?).ok()?;
    run.server.declared_at?.rsplit(':').next()?.parse().ok()
}
