//! Vets a server with no hints from the user.
//!
//! A scan first *exercises* each tool, with generated arguments that are meant to work. It then *probes*
//! each with hostile ones that aim at a decoy, and watches the server at rest. It does the same for what
//! the server has added meanwhile. Beside that, new servers each get a *pass*: one meets a client with roots,
//! sampling and elicitation, and the *extra passes* show unusual conditions, such as a failing network or a later
//! date. Last, it repeats the calls whose findings a timer could explain, and those that found a loopback port
//! closed. It records why it makes each call.

mod agenda;
mod arguments;
pub mod batch;
mod content;
mod count;
mod exercise;
mod extra_passes;
mod failures;
mod gist;
mod hosted;
mod locks;
mod loopback;
mod passes;
mod probe;
mod progress;
mod repeat;
mod reports;
mod requester;
mod tool;

use std::time::Duration;

use serde_json::Value;

use self::agenda::{Agenda, Step};
pub use self::locks::Locks;
use self::passes::Passes;
use self::progress::Progress;
use self::reports::Reports;
use self::requester::Requester;
use crate::error::Result;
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
    /// How many copies of the server may run at once.
    pub max_servers: usize,
}

impl Scan {
    /// Scans the server, and writes its report.
    pub async fn run(&self, host: &Host) -> Result<Finished> {
        let agenda = &Agenda::new(self.plan.decoys);
        let work = async |session: &Session, client: &mut Client, handshake: Handshake| {
            let requester = &mut Requester::new(client, session, agenda)?;
            match self.plan.target {
                Target::Hosted(_) => hosted::scan(self, requester, &handshake).await,
                Target::Demo(_) | Target::Server(_) => self.scan(requester, &handshake).await,
            }
        };
        session::drive_with_agenda(host, &self.plan, work, || agenda.left()).await
    }

    async fn scan(&self, requester: &mut Requester<'_>, handshake: &Handshake) -> Result<()> {
        let (reports, agenda) = (&Reports::new(requester.session), requester.agenda);
        [Step::Content, Step::Count, Step::Idle, Step::ExtraPasses, Step::Features, Step::Repeats]
            .into_iter()
            .for_each(|step| agenda.add(step));
        let (mut progress, tools) = Progress::begin(self, reports, requester).await?;
        let exercised = progress.exercise(requester, handshake, tools).await?;
        agenda.done(Step::Content);

        let (seen, mut passes) = (reports.current().await?, Passes::default());
        let round = passes.due(requester, &mut progress, &seen).await;
        agenda.done(Step::ExtraPasses);
        let rest = async {
            progress.probe(requester, &exercised, &seen).await?;
            count::call_often(requester, &progress.history, &progress.exercised).await?;
            agenda.done(Step::Count);
            tokio::join!(self.watch_idle(requester), reports.catch_up()).1?;
            let tools = progress.new_tools(requester, true).await?;
            progress.try_all(requester, handshake, tools).await
        };
        let (_, made) = tokio::try_join!(rest, round.run_beside())?;
        made.finish(requester, &mut progress).await?;

        // The idle watch and the client with features may have brought more to light.
        let seen = reports.current().await?;
        let round = passes.due(requester, &mut progress, &seen).await;
        let ((), made) =
            tokio::try_join!(repeat::doubtful_calls(requester, &seen), round.run_beside())?;
        made.finish(requester, &mut progress).await?;
        loopback::answer_closed_ports(requester, &seen).await
    }

    async fn watch_idle(&self, requester: &mut Requester<'_>) {
        log::info!("watching {} of idle time", humantime::format_duration(self.idle));
        requester.agenda.show("the idle watch");
        requester.client.idle(self.idle).await;
        requester.agenda.done(Step::Idle);
    }
}
