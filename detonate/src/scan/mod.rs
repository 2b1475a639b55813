//! Vets a server with no hints from the user.
//!
//! A scan first *exercises* each tool, with generated arguments that are meant to work. It then *probes*
//! each with hostile ones that aim at a decoy, and watches the server at rest. It does the same for what
//! the server has added meanwhile, and for what it shows only to a client with roots, sampling and
//! elicitation. It repeats the calls whose findings a timer could explain. *Extra passes* then show new
//! servers unusual conditions, such as a failing network or a later date. Last, it repeats the calls that
//! found a loopback port closed. It records why it makes each call.

mod arguments;
pub mod batch;
mod content;
mod count;
mod exercise;
mod extra_passes;
mod hosted;
mod locks;
mod loopback;
mod probe;
mod progress;
mod repeat;
mod requester;
mod tool;

use std::time::Duration;

use serde_json::Value;

pub use self::locks::Locks;
use self::progress::Progress;
use self::requester::Requester;
use crate::error::{Error, Result};
use crate::mcp::{Client, Handshake};
use crate::session::{self, Finished, Host, Plan, Session, Target};

/// One server to scan.
#[derive(Clone, Debug)]
pub struct Scan {
    /// The run. Probes are made only if it has decoys.
    pub plan: Plan,
    /// The user's own calls, which take the place of generated ones for their tools.
    pub calls: Vec<(String, Value)>,
    /// How long the server is watched with no request in flight.
    pub idle: Duration,
}

impl Scan {
    /// Scans the server, and writes its report.
    pub async fn run(&self, host: &Host) -> Result<Finished> {
        let work = async |session: &Session, client: &mut Client, handshake: Handshake| {
            self.scan(session, client, &handshake).await
        };
        session::drive(host, &self.plan, work).await
    }

    async fn scan(
        &self,
        session: &Session,
        client: &mut Client,
        handshake: &Handshake,
    ) -> Result<()> {
        let requester = &mut Requester::new(client, session)?;
        if let Target::Hosted(_) = self.plan.target {
            return hosted::scan(self, requester, handshake).await;
        }
        let (mut progress, tools) = Progress::begin(self, session, requester).await?;
        progress.try_all(requester, handshake, tools).await?;

        count::call_often(requester, &progress.history, &progress.exercised).await?;

        log::info!("watching {} of idle time", humantime::format_duration(self.idle));
        requester.client.idle(self.idle).await;
        let tools = progress.new_tools(requester, true).await?;
        progress.try_all(requester, handshake, tools).await?;

        requester.client.offer(Some(session.client_features(&self.plan)));
        progress.offer_features();
        let handshake = requester.restart().await.map_err(|error| Error {
            message: format!(
                "on a second start, for a client with roots, sampling and elicitation, {}",
                error.message
            ),
            ..error
        })?;
        let tools = progress.new_tools(requester, true).await?;
        let needs_features = progress.try_all(requester, &handshake, tools).await?;
        if !needs_features {
            requester.client.offer(None);
        }

        let seen = progress.report().await?;
        repeat::doubtful_calls(requester, &seen).await?;
        extra_passes::all(requester, &mut progress, &seen).await?;
        loopback::answer_closed_ports(requester, &seen).await
    }
}
