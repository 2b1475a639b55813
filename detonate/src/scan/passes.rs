//! Decides where and when the passes are made that need a new server: the one for a client with features, and
//! the extra passes.
//!
//! Each is made beside the long-lived server, in a side server, if the run can have those. Otherwise, and if
//! the side server turns out to be of no use, it is made afterwards in the long-lived one's place.

use std::collections::BTreeSet;

use futures_util::{StreamExt as _, TryStreamExt as _, stream};

use super::agenda::{Agenda, Step};
use super::exercise::Exercise;
use super::extra_passes::{ExtraPass, Planner};
use super::progress::Progress;
use super::requester::Requester;
use crate::analysis::Report;
use crate::error::{Error, Result};
use crate::evidence::Log;
use crate::mcp::{Client, Handshake};
use crate::session::Session;

/// How many new names and markers each side server has.
const SERIALS_PER_SERVER: usize = 10_000;

enum Pass {
    /// With the tools that wanted one.
    Features(BTreeSet<String>),
    Extra(ExtraPass),
}

impl Pass {
    fn step(&self) -> Step {
        match self {
            Self::Features(_) => Step::Features,
            Self::Extra(pass) => Step::Pass(pass.condition),
        }
    }
}

/// What has been planned so far.
#[derive(Default)]
pub struct Passes {
    planner: Planner,
    has_offered_features: bool,
    side_servers: u64,
}

/// The passes that are due at one time.
pub struct Round<'a> {
    beside: Vec<(Pass, SideServer<'a>)>,
    afterwards: Vec<Pass>,
    /// How many side servers may run at once.
    width: usize,
}

struct SideServer<'a> {
    session: Session,
    client: Client,
    progress: Progress<'a>,
    agenda: &'a Agenda,
    intents: Log,
}

/// What is left of a round once its side servers have ended.
pub struct Rest {
    passes: Vec<Pass>,
    /// The tools that only a client with features could exercise.
    with_features: Vec<Exercise>,
}

impl Passes {
    /// The passes that can show something new, given what the scan has `seen`. The side servers get the data as
    /// it is now.
    pub async fn due<'a, 'r: 'a>(
        &mut self,
        requester: &Requester<'r>,
        progress: &mut Progress<'a>,
        seen: &Report,
    ) -> Round<'a> {
        let mut passes: Vec<_> =
            self.planner.due(progress, seen).into_iter().map(Pass::Extra).collect();
        let wanting = std::mem::take(&mut progress.wanting_features);
        if !std::mem::replace(&mut self.has_offered_features, true) || !wanting.is_empty() {
            passes.insert(passes.len().min(1), Pass::Features(wanting));
        }
        let (Requester { client, session, agenda, intents, .. }, scan) = (requester, progress.scan);
        passes.iter().for_each(|pass| agenda.add(pass.step()));
        let mut round = Round {
            beside: Vec::new(),
            afterwards: Vec::new(),
            width: scan.max_servers.saturating_sub(1),
        };
        for pass in passes {
            self.side_servers += 1;
            let side = match round.width > 0 && round.afterwards.is_empty() {
                true => session.side(&scan.plan, client, self.side_servers).await,
                false => None,
            };
            let Some((session, client)) = side else {
                round.afterwards.push(pass);
                continue;
            };
            let mut progress = progress.clone();
            progress.history.serial += SERIALS_PER_SERVER * self.side_servers as usize;
            round.beside.push((
                pass,
                SideServer { session, client, progress, agenda, intents: intents.clone() },
            ));
        }
        round
    }
}

impl Round<'_> {
    pub async fn run_beside(self) -> Result<Rest> {
        let runs = stream::iter(self.beside).map(async |(pass, server)| server.make(pass).await);
        let rests: Vec<Rest> = runs.buffer_unordered(self.width.max(1)).try_collect().await?;
        let mut all = Rest { passes: self.afterwards, with_features: Vec::new() };
        for Rest { passes, with_features } in rests {
            all.passes.extend(passes);
            all.with_features.extend(with_features);
        }
        Ok(all)
    }
}

impl SideServer<'_> {
    async fn make(mut self, pass: Pass) -> Result<Rest> {
        let mut requester =
            Requester::with_log(&mut self.client, &self.session, self.agenda, self.intents);
        requester.pass = Some(pass.step());
        let mut with_features = Vec::new();
        let is_made = match &pass {
            Pass::Features(wanting) => {
                let (requester, progress) = (&mut requester, &mut self.progress);
                let started = start_with_features(requester, progress).await.ok();
                progress.exercised.clear();
                if let Some(handshake) = &started
                    && try_with_features(requester, progress, handshake, wanting).await?
                {
                    // Only this server has the data that the calls of its tools need.
                    let seen = progress.reports.current().await?;
                    for pass in Planner::for_further_tools().due(progress, &seen) {
                        make_in_place(requester, progress, &pass).await;
                    }
                    with_features = self.progress.exercised;
                }
                started.is_some()
            }
            Pass::Extra(pass) => match pass.make(&mut requester, &mut self.progress).await {
                Some(shortfall) if shortfall.never_worked => false,
                shortfall => {
                    shortfall.into_iter().for_each(|it| self.session.left_untried(it.line));
                    true
                }
            },
        };
        self.session.end_side(self.client).await;
        if is_made {
            self.agenda.done(pass.step());
        }
        Ok(Rest { passes: Vec::from_iter((!is_made).then_some(pass)), with_features })
    }
}

impl Rest {
    /// Makes the passes one after the other. If any tool needs features, all later servers are offered them.
    pub async fn finish(
        mut self,
        requester: &mut Requester<'_>,
        progress: &mut Progress<'_>,
    ) -> Result<()> {
        if !self.with_features.is_empty() {
            requester.client.offer(Some(requester.session.client_features(&progress.scan.plan)));
            progress.add_exercised(self.with_features);
        }
        self.passes.sort_by_key(|pass| (pass.step() != Step::Features, pass.step().to_string()));
        for pass in self.passes {
            requester.pass = Some(pass.step());
            match &pass {
                Pass::Features(wanting) => {
                    let had_features = requester.client.offers_features();
                    let handshake = start_with_features(requester, progress).await?;
                    if !try_with_features(requester, progress, &handshake, wanting).await?
                        && !had_features
                    {
                        requester.client.offer(None);
                    }
                }
                Pass::Extra(pass) => make_in_place(requester, progress, pass).await,
            }
            requester.pass = None;
            requester.agenda.done(pass.step());
        }
        Ok(())
    }
}

/// Makes `pass` in the place of the server that `requester` speaks to.
async fn make_in_place(
    requester: &mut Requester<'_>,
    progress: &mut Progress<'_>,
    pass: &ExtraPass,
) {
    requester.pass = Some(Step::Pass(pass.condition));
    if let Some(shortfall) = pass.make(requester, progress).await {
        requester.session.left_untried(shortfall.line);
    }
}

async fn start_with_features(
    requester: &mut Requester<'_>,
    progress: &Progress<'_>,
) -> Result<Handshake> {
    requester.client.offer(Some(requester.session.client_features(&progress.scan.plan)));
    requester.restart().await.map_err(|error| Error {
        message: format!(
            "on a second start, for a client with roots, sampling and elicitation, {}",
            error.message
        ),
        ..error
    })
}

/// Tries what is new, and the tools that were `wanting` a feature. Tells whether there was any tool.
async fn try_with_features(
    requester: &mut Requester<'_>,
    progress: &mut Progress<'_>,
    handshake: &Handshake,
    wanting: &BTreeSet<String>,
) -> Result<bool> {
    progress.forget(wanting);
    let tools = progress.new_tools(requester, true).await?;
    let still_wanting = progress.wanting_features.clone();
    let is_any = progress.try_all(requester, handshake, tools).await?;
    progress.wanting_features = still_wanting;
    Ok(is_any)
}
