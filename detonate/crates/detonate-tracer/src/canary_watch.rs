//! Reads inotify's reports that a canary file was opened. They come from the inode, so they also
//! show an open that no recorded syscall does. The trace calls such a note a *witness*.

use std::fs::File;
use std::io::Read;
use std::os::fd::OwnedFd;

use super::CanaryFile;
use detonate_evidence::GapKind;
use detonate_evidence::strace::captured::split;
use detonate_evidence::strace::note::Note;

pub(super) struct CanaryWatch {
    inotify: File,
    canaries: Vec<CanaryFile>,
}

impl CanaryWatch {
    /// `inotify` watches the `canaries` already. Gives `None` if reading it could block.
    pub(super) fn new(inotify: OwnedFd, canaries: Vec<CanaryFile>) -> Option<Self> {
        rustix::io::ioctl_fionbio(&inotify, true).ok()?;
        Some(Self { inotify: inotify.into(), canaries })
    }

    /// Reports each canary that was opened since the last poll, once.
    pub(super) fn poll(&mut self, mut report: impl FnMut(Note)) {
        let mut opened = Vec::new();
        let mut buffer = [0; 4096];
        while let Ok(len @ 1..) = self.inotify.read(&mut buffer) {
            let mut events = &buffer[..len];
            // Each is an `inotify_event`, followed by a name.
            while let Some(([watch, mask, _, name_len], rest)) = split::<[u32; 4]>(events) {
                events = rest.get(name_len as usize..).unwrap_or_default();
                if mask & libc::IN_Q_OVERFLOW != 0 {
                    let detail = "canaries were opened faster than inotify could report".into();
                    report(Note::Gap { kind: GapKind::WitnessOverflow.name().into(), detail });
                } else if mask & libc::IN_OPEN != 0 && !opened.contains(&Some(watch as i32)) {
                    opened.push(Some(watch as i32));
                }
            }
            // A short read emptied the queue. Reading on could last as long as the server opens.
            if len < buffer.len() / 2 {
                break;
            }
        }
        for canary in self.canaries.iter().filter(|canary| opened.contains(&canary.watch)) {
            report(Note::Witness { canary: canary.path.clone() });
        }
    }
}
