//! *Side servers* run beside the long-lived one, so that a scan's independent passes share the time.
//!
//! Each has a client, a trace and a copy of the data folder of its own, so none can disturb another. A run whose
//! servers share anything else, such as a writable mount or a real service, has none.

use std::fs;
use std::sync::Arc;

use super::files::Tree;
use super::surroundings::Surroundings;
use super::{Plan, Session, router};
use crate::mcp::Client;
use detonate_evidence::paths::DATA;
use detonate_evidence::{IntentRecord, Isolation};

/// The folder of the copies, in the run's own. It is removed when the run ends.
pub(super) const COPIES: &str = ".side-data";
/// The most entries and bytes of a data folder that is copied.
const MAX_ENTRIES: usize = 5000;
const MAX_BYTES: u64 = 32 << 20;

impl Plan {
    /// Whether its servers have nothing in common but the data folder.
    fn allows_side_servers(&self) -> bool {
        self.isolation != Isolation::Fresh
            && self.allowed_hosts.is_empty()
            && self.replay.is_none()
            && self.mounts.iter().all(|it| !it.writable && !it.guest.starts_with(DATA))
    }
}

impl Session {
    /// A session for side servers with the data as it is now, and a client like `client`. The first request
    /// starts a server. `number` counts the run's side sessions from 1.
    pub async fn side(&self, plan: &Plan, client: &Client, number: u64) -> Option<(Self, Client)> {
        if !plan.allows_side_servers() {
            return None;
        }
        let (source, data) = (self.data.clone(), self.path().join(COPIES).join(number.to_string()));
        let copy = data.clone();
        let copied = tokio::task::spawn_blocking(move || {
            fs::create_dir_all(&copy)?;
            Tree::open(&source, DATA.as_ref())?.copy_to(&copy, MAX_ENTRIES, MAX_BYTES)
        });
        copied.await.ok()?.inspect_err(|cause| log::debug!("no side server: {cause}")).ok()?;
        let surroundings = Arc::new(Surroundings::of_side_servers(data.clone()));
        let options = router::Options {
            isolation: plan.isolation,
            proxy: false,
            timeout: None,
            calls: None,
            call_scopes: None,
            surroundings: surroundings.clone(),
        };
        let (link, router) = router::start(self.context.clone(), options);
        let (context, server) = (self.context.clone(), self.server.clone());
        let session = Self { context, surroundings, server, data, router: Some(router) };
        Some((session, client.sibling(link, number * IntentRecord::IDS_PER_CLIENT)))
    }

    /// Ends the server of a session from [`Session::side`], and waits for that.
    pub async fn end_side(self, mut client: Client) {
        client.restart();
        drop(client);
        if let Some(router) = self.router {
            _ = router.await;
        }
    }
}
