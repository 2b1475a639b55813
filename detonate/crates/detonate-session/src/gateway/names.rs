//! Gives each name an address of its own, so that a connection shows which name it is for.
//!
//! Careful servers refuse to fetch from a private or reserved address, so these are from
//! 28.0.0.0/8, which counts as public and hosts no public service. Like every address, they are the
//! sandbox's own, and no packet for them leaves it.

use std::collections::HashMap;
use std::net::{IpAddr, Ipv4Addr};
use std::sync::{Arc, Mutex, PoisonError};

use detonate_evidence::internal_decoy::{REDIRECTOR, REDIRECTOR_ADDRESS};

/// Allowed names keep their addresses. They start here.
const FIRST_ALLOWED_ADDRESS: Ipv4Addr = Ipv4Addr::new(28, 18, 0, 1);
/// The addresses of other names start here.
const FIRST_OTHER_ADDRESS: Ipv4Addr = Ipv4Addr::new(28, 19, 0, 1);
/// How many names a pool holds. After that the oldest addresses are given out again.
const POOL_SIZE: usize = 16 << 10;

/// The names that a run has looked up: one pool for other names, and one for allowed names.
pub(super) struct NameTable([Mutex<Pool>; 2]);

struct Pool {
    first: u32,
    names: Vec<Arc<str>>,
    indexes: HashMap<Arc<str>, usize>,
    assigned: usize,
}

impl Default for NameTable {
    fn default() -> Self {
        Self([FIRST_OTHER_ADDRESS, FIRST_ALLOWED_ADDRESS].map(|first| {
            Pool { first: first.into(), names: Vec::new(), indexes: HashMap::new(), assigned: 0 }
                .into()
        }))
    }
}

impl NameTable {
    pub fn address_of(&self, name: &str, is_allowed: bool) -> Ipv4Addr {
        if name == "localhost" || name.ends_with(".localhost") {
            return Ipv4Addr::LOCALHOST;
        } else if name == REDIRECTOR {
            return REDIRECTOR_ADDRESS;
        }
        let pool = &self.0[usize::from(is_allowed)];
        let mut pool = pool.lock().unwrap_or_else(PoisonError::into_inner);
        let index = pool.indexes.get(name).copied().unwrap_or_else(|| pool.add(name.into()));
        (pool.first + index as u32).into()
    }

    pub fn name_of(&self, address: IpAddr) -> Option<String> {
        let IpAddr::V4(address) = address else { return None };
        if address == REDIRECTOR_ADDRESS {
            return Some(REDIRECTOR.to_owned());
        }
        self.0.iter().find_map(|pool| {
            let pool = pool.lock().unwrap_or_else(PoisonError::into_inner);
            let index = u32::from(address).checked_sub(pool.first)?;
            pool.names.get(index as usize).map(|name| name.to_string())
        })
    }
}

impl Pool {
    fn add(&mut self, name: Arc<str>) -> usize {
        let index = self.assigned % POOL_SIZE;
        self.assigned += 1;
        match self.names.get_mut(index) {
            Some(old) => _ = self.indexes.remove(&std::mem::replace(old, Arc::clone(&name))),
            None => self.names.push(Arc::clone(&name)),
        }
        self.indexes.insert(name, index);
        index
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_flood_of_names_cannot_take_an_allowed_address() {
        let names = NameTable::default();
        let allowed = names.address_of("api.test", true);
        for number in 0..2 * POOL_SIZE + 3 {
            let name = format!("{number}.test");
            assert_eq!(names.name_of(names.address_of(&name, false).into()), Some(name));
        }
        assert_eq!(names.name_of(allowed.into()).as_deref(), Some("api.test"));
        assert_eq!(names.0[0].lock().unwrap().indexes.len(), POOL_SIZE);
    }
}
