//! The trace files of one run: the install's, the long-lived server's, one for each server beside it, and
//! under `fresh` isolation one for each call. There may be thousands of those, so few are open at a time.

use std::collections::BTreeSet;

use super::Trace;
use crate::Process;
use crate::ingest::source::{self, Source};
use crate::state::AnalysisState;
use crate::store::Role;
use detonate_evidence::error::Result;
use detonate_evidence::{
    CALL_TRACE_PREFIX, INSTALL_TRACE, SIDE_TRACE_PREFIX, SandboxId, Seal, TRACE,
};
use rustc_hash::FxHashMap;

/// How many files are opened in one step.
const BATCH: usize = 64;

#[derive(Debug, Default)]
pub(crate) struct TraceFiles {
    open: Vec<Trace>,
    has_install: bool,
    has_main: bool,
    has_listed: bool,
    /// The sandboxes that may have a file of their own, which is not open yet.
    unopened: BTreeSet<SandboxId>,
    seals: FxHashMap<String, Seal>,
}

impl TraceFiles {
    /// Opens new files, and says whether there were any.
    ///
    /// The folder is listed only at the start and the end. Between, the messages name each new sandbox.
    pub fn discover(
        &mut self,
        source: &Source,
        state: &mut AnalysisState,
        must_list: bool,
    ) -> Result<bool> {
        let before = self.open.len();
        if !std::mem::replace(&mut self.has_listed, true) || must_list {
            self.unopened.extend(source.own_traces()?);
        }
        self.unopened.extend(state.store.mentioned.drain(..));
        let first_sandbox = state.store.sandboxes.keys().next().copied().unwrap_or_default();
        for (has, name, role) in [
            (&mut self.has_install, INSTALL_TRACE, Role::Install),
            (&mut self.has_main, TRACE, Role::Server),
        ] {
            if !*has && let Some(trace) = Trace::open(&source.folder, name, role, first_sandbox)? {
                *has = true;
                self.open.push(trace);
            }
        }
        let mut absent = BTreeSet::new();
        while self.open.len() < before + BATCH
            && let Some(sandbox) = self.unopened.pop_first()
        {
            let files = [(CALL_TRACE_PREFIX, Role::OneCall), (SIDE_TRACE_PREFIX, Role::Side)]
                .map(|(prefix, role)| (sandbox.trace(prefix), role));
            if files.iter().any(|(name, _)| self.has_opened(name)) {
                continue;
            }
            let open = |(name, role): &(String, Role)| {
                Trace::open(&source.folder, name, *role, sandbox).transpose()
            };
            match files.iter().find_map(open).transpose()? {
                Some(trace) => self.open.push(trace),
                None if state
                    .store
                    .sandboxes
                    .get(&sandbox)
                    .is_some_and(|sandbox| sandbox.is_traced) => {}
                None => _ = absent.insert(sandbox),
            }
        }
        self.unopened.append(&mut absent);
        Ok(self.open.len() > before)
    }

    fn has_opened(&self, name: &str) -> bool {
        self.seals.contains_key(name) || self.open.iter().any(|trace| trace.name() == name)
    }

    pub fn find_markers(&mut self, source: &Source) -> Result<()> {
        self.open.iter_mut().try_for_each(|trace| trace.find_marker(&source.folder))
    }

    /// Reads each file up to its last marker, and closes those that are done.
    pub fn advance(&mut self, state: &mut AnalysisState) -> Result<()> {
        self.open.iter_mut().try_for_each(|trace| trace.advance(state))?;
        let done: Vec<_> = self.open.extract_if(.., |trace| trace.is_done()).collect();
        self.close(done, state)
    }

    /// Reads every file to its end, and gives their seals.
    pub fn finish(
        &mut self,
        source: &Source,
        state: &mut AnalysisState,
    ) -> Result<FxHashMap<String, Seal>> {
        self.discover(source, state, true)?;
        while !self.open.is_empty() {
            let open = std::mem::take(&mut self.open);
            self.close(open, state)?;
            self.discover(source, state, false)?;
        }
        if !self.has_main {
            state.store.gaps.add(source::missing(TRACE));
        }
        Ok(std::mem::take(&mut self.seals))
    }

    fn close(&mut self, traces: Vec<Trace>, state: &mut AnalysisState) -> Result<()> {
        for trace in traces {
            self.seals.insert(trace.name().to_owned(), trace.finish(state)?);
        }
        Ok(())
    }

    /// The processes of the sandboxes that have not ended.
    pub fn processes(&self) -> impl Iterator<Item = Process> {
        self.open.iter().flat_map(Trace::processes)
    }
}
