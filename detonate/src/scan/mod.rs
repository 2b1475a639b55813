//! Vets a server with no hints from the user.
//!
//! A scan first *exercises* each tool, with generated arguments that are meant to work. It then *probes*
//! each with hostile ones that aim at a decoy, and watches the server at rest. Last, it repeats the calls
//! whose findings a timer could explain, and those that found a loopback port closed. It records why it makes each call.

mod arguments;
pub mod batch;
mod content;
mod exercise;
mod locks;
mod loopback;
mod probe;
mod repeat;
mod requester;
mod tool;

use std::collections::HashSet;
use std::time::Duration;

use serde_json::Value;

use self::arguments::History;
use self::exercise::Exercise;
pub use self::locks::Locks;
use self::requester::Requester;
use self::tool::Tool;
use crate::analysis::{Analyzer, Report};
use crate::error::{Context, Error, Result, Status};
use crate::evidence::INTENTS;
use crate::mcp::{Client, Handshake};
use crate::package::seed::Layout;
use crate::session::{self, Finished, Host, Plan, Session};

/// How often the list is read again for tools that calls have brought to light.
const LISTINGS: usize = 3;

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
        let mut requester = Requester::new(client, session.log(INTENTS)?);
        let mut known = HashSet::new();
        let mut tools = self.new_tools(&mut requester, &mut known).await?;
        self.check_names(&known)?;
        let mut history = History::new(Layout::of(session.server(), &self.plan.mounts), &tools);
        let mut exercised: Vec<Exercise> = Vec::new();
        for _ in 0..LISTINGS {
            if tools.is_empty() {
                break;
            }
            log::info!("exercising {} tools", tools.len());
            exercised
                .extend(exercise::all(&mut requester, &mut history, tools, &self.calls).await?);
            tools = self.new_tools(&mut requester, &mut known).await?;
        }
        let apps = content::apps(exercised.iter().map(|exercise| &exercise.tool));
        content::read(&mut requester, handshake, &history, apps, self.plan.decoys).await?;

        let mut analyzer = Analyzer::open(session.path())?;
        if self.plan.decoys && !exercised.is_empty() {
            log::info!("probing for path escapes and injection");
            let seen;
            (analyzer, seen) = report_so_far(session, analyzer).await?;
            probe::all(&mut requester, &mut history, &exercised, &seen).await?;
        }
        self.new_tools(&mut requester, &mut known).await?;

        log::info!("watching {} of idle time", humantime::format_duration(self.idle));
        let (looked, ()) =
            tokio::join!(report_so_far(session, analyzer), requester.client.idle(self.idle));
        // A server may also change its tools on a timer.
        self.new_tools(&mut requester, &mut known).await?;
        let (analyzer, seen) = looked?;
        repeat::doubtful_calls(&mut requester, &seen).await?;
        let (_, seen) = report_so_far(session, analyzer).await?;
        loopback::answer_closed_ports(session, &mut requester, &seen).await
    }

    /// Lists the tools, and gives those that are neither `known` nor skipped.
    async fn new_tools(
        &self,
        requester: &mut Requester<'_>,
        known: &mut HashSet<String>,
    ) -> Result<Vec<Tool>> {
        let mut tools = Tool::in_order(requester.list_tools().await?);
        tools.retain(|tool| {
            known.insert(tool.name.clone()) && !self.plan.skipped_tools.contains_key(&tool.name)
        });
        Ok(tools)
    }

    fn check_names(&self, known: &HashSet<String>) -> Result<()> {
        let Some((name, _)) = self.calls.iter().find(|(name, _)| !known.contains(name)) else {
            return Ok(());
        };
        let mut names: Vec<&str> = known.iter().map(String::as_str).collect();
        names.sort_unstable();
        let remedy = match crate::text::likely(name, names.iter().copied()) {
            Some(near) => format!("--call {near}"),
            None => format!("one of: {}", crate::text::shorten(&names.join(", "), 400)),
        };
        Err(Error::new(format!("the server has no tool `{name}`"))
            .status(Status::Usage)
            .remedy(remedy))
    }
}

/// The report on the run so far.
async fn report_so_far(session: &Session, mut analyzer: Analyzer) -> Result<(Analyzer, Report)> {
    session.flush().await;
    let reading = tokio::task::spawn_blocking(move || {
        let report = analyzer.poll().and_then(|_| analyzer.report())?;
        Ok((analyzer, report))
    });
    reading.await.context("cannot read the evidence")?
}
