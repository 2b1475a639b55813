//! The last `report.json` of a proxy, written while its session goes on.
//!
//! That file holds each message whole, so a session with long replies would end in a long write. The *draft* is a
//! nameless file in which each long message is written once. The text between them is brought up to date, and
//! spaces fill up what has become shorter.

use std::collections::HashMap;
use std::fs::File;
use std::hash::{BuildHasher as _, RandomState};
use std::io::{self, Write};
use std::os::fd::AsRawFd as _;
use std::os::unix::fs::FileExt as _;
use std::path::Path;

use rustix::fs::{Advice, AtFlags, CWD, Mode, OFlags};

use detonate_analysis::{Json, Report};

/// A message counts as long from this many bytes, and a report is worth a draft from this many in all.
const LONG: usize = 4 << 10;
const WORTH_A_DRAFT: usize = 1 << 20;
/// The room that is left for all that precedes the first long message, such as the findings, to grow.
const HEAD_ROOM: u64 = 64 << 10;
/// The most text between two long messages that is held.
const MAX_PENDING: usize = 1 << 20;

pub(super) struct Draft {
    file: File,
    hasher: RandomState,
    /// The long messages in the file, in order.
    placed: Vec<Placed>,
}

struct Placed {
    /// Holding it keeps its address from being used for another.
    message: Json,
    start: u64,
    /// The hash of the text before it, and of where that starts.
    before: u64,
}

/// The long messages of `report`, by the address of their text.
fn long_messages(report: &Report) -> HashMap<*const u8, &Json> {
    let all = report
        .calls()
        .flat_map(|call| [&call.arguments, &call.request].into_iter().chain(&call.response));
    all.filter(|it| it.text().len() >= LONG).map(|it| (it.text().as_ptr(), it)).collect()
}

impl Draft {
    pub fn is_worthwhile(report: &Report) -> bool {
        long_messages(report).values().map(|it| it.text().len()).sum::<usize>() >= WORTH_A_DRAFT
    }

    /// It fails on a file system that has no nameless files.
    pub fn new(folder: &Path) -> io::Result<Self> {
        let flags = OFlags::TMPFILE | OFlags::WRONLY | OFlags::CLOEXEC;
        let file = rustix::fs::open(folder, flags, Mode::RUSR | Mode::WUSR)?.into();
        Ok(Self { file, hasher: RandomState::new(), placed: Vec::new() })
    }

    /// Makes the file hold `report`.
    pub fn update(&mut self, report: &Report) -> io::Result<()> {
        let earlier = std::mem::take(&mut self.placed);
        let (long, pending) = (long_messages(report), Vec::new());
        let mut update = Update { draft: self, earlier, long, pending, position: 0 };
        serde_json::to_writer_pretty(&mut update, report)?;
        update.write_all(b"\n")?;
        update.flush()?;
        update.draft.file.set_len(update.position)
    }

    /// Has the disk catch up in the background. Some file systems do that for a file that replaces another, and
    /// the rename waits.
    pub fn write_back(&self) {
        _ = rustix::fs::fadvise(&self.file, 0, None, Advice::DontNeed);
    }

    /// Puts the file in the place of `path`, in one step.
    pub fn publish(self, path: &Path) -> io::Result<()> {
        let own = format!("/proc/self/fd/{}", self.file.as_raw_fd());
        let link =
            |name: &Path| Ok(rustix::fs::linkat(CWD, &own, CWD, name, AtFlags::SYMLINK_FOLLOW)?);
        let named = tempfile::Builder::new().make_in(path.parent().unwrap_or(path), link)?;
        Ok(named.persist(path)?)
    }
}

/// Takes the serialiser's output, in which a message comes as one piece.
struct Update<'a> {
    draft: &'a mut Draft,
    earlier: Vec<Placed>,
    long: HashMap<*const u8, &'a Json>,
    /// The text since the last long message, and where it starts.
    pending: Vec<u8>,
    position: u64,
}

impl Update<'_> {
    /// The file is only ever written up to the present position, so what lies beyond is as it was.
    fn place(&mut self, message: &Json) -> io::Result<()> {
        let Draft { file, hasher, placed } = &mut *self.draft;
        let (text, end) = (message.text(), self.position + self.pending.len() as u64);
        let kept = self.earlier.get(placed.len());
        let kept = kept.filter(|it| std::ptr::eq(it.message.text(), text) && it.start >= end);
        let room = if placed.is_empty() { HEAD_ROOM } else { 0 };
        let start = kept.map_or(end + room, |it| it.start);
        self.pending.resize((start - self.position) as usize, b' ');
        let before = hasher.hash_one((self.position, &self.pending));
        if kept.is_none_or(|it| it.before != before) {
            file.write_all_at(&self.pending, self.position)?;
        }
        if kept.is_none() {
            file.write_all_at(text.as_bytes(), start)?;
        }
        placed.push(Placed { message: message.clone(), start, before });
        self.pending.clear();
        self.position = start + text.len() as u64;
        Ok(())
    }
}

impl Write for Update<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        if bytes.len() >= LONG
            && let Some(message) =
                self.long.get(&bytes.as_ptr()).filter(|it| it.text().len() == bytes.len())
        {
            self.place(message)?;
        } else {
            self.pending.extend_from_slice(bytes);
            if self.pending.len() >= MAX_PENDING {
                self.flush()?;
            }
        }
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        self.draft.file.write_all_at(&self.pending, self.position)?;
        self.position += self.pending.len() as u64;
        self.pending.clear();
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use serde_json::{Value, json};

    use super::*;
    use detonate_analysis::Call;

    proptest! {
        /// Each change is to one call: its reply's length, its tool's, and whether the calls after it go.
        #[test]
        fn a_draft_holds_the_latest_report_however_that_changed(
            changes in prop::collection::vec((0..6usize, prop::option::of(0..3 * LONG), 0..200_000usize, any::<bool>()), 1..12),
        ) {
            let folder = tempfile::tempdir().unwrap();
            let (mut draft, mut report) = (Draft::new(folder.path()).unwrap(), Report::default());
            for (step, (index, reply, tool, cuts)) in changes.into_iter().enumerate() {
                let count = if cuts { index + 1 } else { report.tool_calls.len().max(index + 1) };
                report.tool_calls.resize_with(count, Call::default);
                let call = &mut report.tool_calls[index];
                call.tool = "t".repeat(tool);
                if let Some(length) = reply {
                    call.response = Some(Json::from(&json!(step.to_string().repeat(length))));
                }
                draft.update(&report).unwrap();
            }
            let path = folder.path().join("report.json");
            draft.publish(&path).unwrap();
            let written: Value = serde_json::from_slice(&std::fs::read(path).unwrap()).unwrap();
            prop_assert!(written == serde_json::to_value(&report).unwrap());
            prop_assert_eq!(folder.path().read_dir().unwrap().count(), 1);
        }
    }

    #[test]
    fn a_long_message_is_written_once() {
        let folder = tempfile::tempdir().unwrap();
        let (mut draft, mut report) = (Draft::new(folder.path()).unwrap(), Report::default());
        let response = Some(Json::from(&json!("x".repeat(LONG))));
        report.tool_calls.push(Call { response, ..Call::default() });
        draft.update(&report).unwrap();
        draft.file.write_all_at(b"mark", draft.placed[0].start + 1).unwrap();
        report.server.name = "a longer head".into();
        draft.update(&report).unwrap();
        draft.publish(&folder.path().join("report.json")).unwrap();
        let text = std::fs::read_to_string(folder.path().join("report.json")).unwrap();
        assert!(text.contains("a longer head") && text.contains("\"markxxx"));
    }
}
