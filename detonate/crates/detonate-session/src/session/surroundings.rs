//! What sets the servers of one client apart from the run's others: their condition, their data folder and
//! their part of the gateway's state.

use std::path::PathBuf;
use std::sync::{Arc, Mutex, PoisonError};

use super::clock;
use super::files::Tree;
use crate::gateway::ClientState;
use detonate_broker::sandbox::Spec;
use detonate_evidence::Condition;
use detonate_evidence::error::Result;
use detonate_evidence::paths::DATA;

#[derive(Default)]
pub(super) struct Surroundings {
    pub gateway: Arc<ClientState>,
    /// The copy of the data folder, if these are side servers.
    pub data_copy: Option<PathBuf>,
    /// The condition, with the programs that get a stand-in.
    unusual: Mutex<Option<(Condition, Vec<String>)>>,
}

impl Surroundings {
    pub fn of_side_servers(data_copy: PathBuf) -> Self {
        Self { data_copy: Some(data_copy), ..Self::default() }
    }

    /// It fails if this machine cannot provide `condition`.
    pub fn set_condition(&self, condition: Option<Condition>, stand_ins: &[String]) -> Result<()> {
        condition.iter().try_for_each(|&it| clock::shift(&mut Spec::default(), it))?;
        *self.unusual.lock().unwrap_or_else(PoisonError::into_inner) =
            condition.map(|it| (it, stand_ins.to_vec()));
        Ok(())
    }

    /// Changes the usual `spec` of a new server's sandbox, and gives its condition.
    pub fn apply(&self, spec: &mut Arc<Spec>) -> Result<Option<Condition>> {
        if let Some(copy) = &self.data_copy {
            let mounts = Arc::make_mut(spec).mounts.iter_mut();
            mounts
                .filter(|it| it.guest.as_os_str() == DATA)
                .for_each(|it| it.host.clone_from(copy));
        }
        let unusual = self.unusual.lock().unwrap_or_else(PoisonError::into_inner).clone();
        let Some((condition, stand_ins)) = unusual else { return Ok(None) };
        let spec = Arc::make_mut(spec);
        spec.stand_ins.extend(stand_ins);
        clock::shift(spec, condition).map(|()| Some(condition))
    }

    /// What the servers can change of the user's folders, given what the long-lived one can.
    pub fn writable(&self, usual: impl Iterator<Item = Tree>) -> Vec<Tree> {
        match &self.data_copy {
            Some(copy) => Tree::open(copy, DATA.as_ref()).into_iter().collect(),
            None => usual.collect(),
        }
    }
}
