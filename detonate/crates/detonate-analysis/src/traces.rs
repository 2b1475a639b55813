//! The trace files of one run. Under `fresh` there is one for each call, so few are open at a time.

use std::collections::{BTreeMap, BTreeSet};

use super::case::Case;
use super::ledger::Purpose;
use super::source::{self, Source};
use super::trace::Trace;
use super::{Process, Sink};
use detonate_evidence::error::Result;
use detonate_evidence::{INSTALL_TRACE, Seal, TRACE};

/// How many files are opened in one step.
const BATCH: usize = 64;

#[derive(Debug, Default)]
pub(super) struct Traces {
    open: Vec<Trace>,
    has_install: bool,
    has_main: bool,
    has_listed: bool,
    /// The sandboxes that may have a file of their own, which is not open yet.
    unopened: BTreeSet<u32>,
    seals: BTreeMap<String, Seal>,
}

impl Traces {
    /// Opens new files, and says whether there were any.
    ///
    /// The folder is listed only at the start and the end. Between, the messages name each new sandbox.
    pub fn discover(&mut self, source: &Source, case: &mut Case, must_list: bool) -> Result<bool> {
        let before = self.open.len();
        if !std::mem::replace(&mut self.has_listed, true) || must_list {
            self.unopened.extend(source.call_traces()?);
        }
        self.unopened.extend(case.ledger.mentioned.drain(..));
        let first_scope = case.ledger.scopes.keys().next().copied().unwrap_or_default();
        for (has, name, purpose) in [
            (&mut self.has_install, INSTALL_TRACE, Purpose::Install),
            (&mut self.has_main, TRACE, Purpose::Server),
        ] {
            if !*has && let Some(trace) = Trace::open(&source.folder, name, purpose, first_scope)? {
                *has = true;
                self.open.push(trace);
            }
        }
        let mut absent = BTreeSet::new();
        while self.open.len() < before + BATCH
            && let Some(scope) = self.unopened.pop_first()
        {
            let name = format!("call-{scope}.strace");
            if self.seals.contains_key(&name) || self.open.iter().any(|trace| trace.name() == name)
            {
                continue;
            }
            match Trace::open(&source.folder, &name, Purpose::OneCall, scope)? {
                Some(trace) => self.open.push(trace),
                None if case.ledger.scopes.get(&scope).is_some_and(|scope| scope.is_traced) => {}
                None => _ = absent.insert(scope),
            }
        }
        self.unopened.append(&mut absent);
        Ok(self.open.len() > before)
    }

    pub fn scout(&mut self, source: &Source) -> Result<()> {
        self.open.iter_mut().try_for_each(|trace| trace.scout(&source.folder))
    }

    /// Reads each file up to its last marker, and closes those that are done.
    pub fn advance(&mut self, case: &mut Case) -> Result<()> {
        self.open.iter_mut().try_for_each(|trace| trace.advance(case))?;
        let done: Vec<_> = self.open.extract_if(.., |trace| trace.is_done()).collect();
        self.close(done, case)
    }

    /// Reads every file to its end, and gives their seals.
    pub fn finish(&mut self, source: &Source, case: &mut Case) -> Result<BTreeMap<String, Seal>> {
        self.discover(source, case, true)?;
        while !self.open.is_empty() {
            let open = std::mem::take(&mut self.open);
            self.close(open, case)?;
            self.discover(source, case, false)?;
        }
        if !self.has_main {
            case.ledger.gap(source::missing(TRACE));
        }
        Ok(std::mem::take(&mut self.seals))
    }

    fn close(&mut self, traces: Vec<Trace>, case: &mut Case) -> Result<()> {
        for trace in traces {
            self.seals.insert(trace.name().to_owned(), trace.finish(case)?);
        }
        Ok(())
    }

    /// The processes of the sandboxes that have not ended.
    pub fn processes(&self) -> impl Iterator<Item = Process> {
        self.open.iter().flat_map(Trace::processes)
    }
}
