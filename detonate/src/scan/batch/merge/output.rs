//! Writes a merge's folder. It gets each server's reports, so that its index works without the shards.

use std::fs::{self, DirBuilder};
use std::io;
use std::os::unix::fs::DirBuilderExt as _;
use std::path::Path;

use super::find::ShardFolder;
use crate::error::{Context, Remedy, Result};
use crate::scan::batch::summary::{MERGED, REPORTS, Summary, read_rows};
use crate::textfile::replace;

/// It lies beside a server's runs.
const DIFF: &str = "diff.md";

pub fn write(summary: &Summary, shards: &[ShardFolder], out: &Path) -> Result<()> {
    create_folder(out)
        .context(format_args!("cannot write to {}", out.display()))
        .remedy("--out with a folder of your own")?;
    let folders = Vec::from_iter(shards.iter().map(|folder| folder.path.to_string_lossy()));
    let marker = format!("{:#}\n", serde_json::json!({ "folders": folders }));
    replace(&out.join(MERGED), marker.as_bytes(), 0o600)?;

    // An earlier merge's report must not stay on view for a server that now has none.
    let earlier = read_rows(out).unwrap_or_default();
    for folder in
        earlier.iter().chain(&summary.table.0).filter_map(|row| summary.report_folder(row))
    {
        let folder = out.join(folder);
        REPORTS.iter().chain([&DIFF]).for_each(|name| _ = fs::remove_file(folder.join(name)));
        _ = fs::remove_dir(folder);
    }
    for row in &summary.table.0 {
        if let (Some(run), Some(folder)) = (&row.evidence, summary.report_folder(row)) {
            let folder = out.join(folder);
            copy_reports(run, &folder)
                .context(format_args!("cannot copy the reports to {}", folder.display()))?;
        }
    }
    summary.write(out)
}

fn copy_reports(run: &Path, folder: &Path) -> io::Result<()> {
    create_folder(folder)?;
    let diff = run.ancestors().nth(2).map(|server| server.join(DIFF));
    let reports = REPORTS.map(|name| run.join(name)).into_iter().chain(diff);
    // A symlink could lead to any file of this machine.
    for from in reports.filter(|it| it.symlink_metadata().is_ok_and(|status| status.is_file())) {
        let to = folder.join(from.file_name().unwrap_or_default());
        // A report is replaced and never changed, so two folders can share it.
        fs::hard_link(&from, &to).or_else(|_| fs::copy(&from, &to).map(drop))?;
    }
    Ok(())
}

fn create_folder(path: &Path) -> io::Result<()> {
    DirBuilder::new().recursive(true).mode(0o700).create(path)
}
