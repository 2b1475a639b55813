//! What a scan has tried so far, so that each tool, resource and prompt is tried once, whenever the
//! server comes to list it.

use std::collections::{BTreeSet, HashMap};

use serde_json::Value;

use super::arguments::History;
use super::content::Content;
use super::exercise::Exercise;
use super::probe::Reach;
use super::requester::Requester;
use super::tool::Tool;
use super::{Scan, exercise, probe};
use crate::analysis::schema::is_same;
use crate::analysis::{Analyzer, Report};
use crate::error::{Context, Error, Result, Status};
use crate::mcp::Handshake;
use crate::package::seed::Layout;
use crate::session::Session;

/// How often in a row calls may bring further tools to light. The report tells of any that are left.
const MAX_LISTINGS: usize = 8;

pub struct Progress<'a> {
    pub scan: &'a Scan,
    session: &'a Session,
    pub history: History,
    /// Each tool that has been called, with what came of that.
    pub exercised: Vec<Exercise>,
    content: Content,
    /// The definition with which each listed tool was tried, by its name.
    known: HashMap<String, Value>,
    /// The tools that could not do all their work without a client feature.
    wanting_features: BTreeSet<String>,
    /// Absent before the first report, and while one is being made.
    analyzer: Option<Analyzer>,
}

impl<'a> Progress<'a> {
    /// Also gives the tools of the first list.
    pub async fn begin(
        scan: &'a Scan,
        session: &'a Session,
        requester: &mut Requester<'_>,
    ) -> Result<(Self, Vec<Tool>)> {
        let listed = Tool::in_order(requester.list_tools().await?);
        check_names(&scan.calls, &listed)?;
        let mut progress = Self {
            scan,
            session,
            history: History::new(Layout::of(session.server(), &scan.plan.mounts), &listed),
            exercised: Vec::new(),
            content: Content::default(),
            known: HashMap::new(),
            wanting_features: BTreeSet::new(),
            analyzer: None,
        };
        let tools = progress.keep_new(listed);
        Ok((progress, tools))
    }

    /// Exercises and probes `tools` and those that their calls bring to light, and reads the content that
    /// is new. Tells whether there was any tool.
    pub async fn try_all(
        &mut self,
        requester: &mut Requester<'_>,
        handshake: &Handshake,
        mut tools: Vec<Tool>,
    ) -> Result<bool> {
        let (probes, mut exercised) = (self.scan.plan.decoys, Vec::new());
        for _ in 0..MAX_LISTINGS {
            if tools.is_empty() {
                break;
            }
            log::info!("exercising {} tools", tools.len());
            tools.iter().for_each(|tool| self.content.add_app(tool));
            exercised.extend(
                exercise::all(requester, &mut self.history, tools, &self.scan.calls).await?,
            );
            tools = self.new_tools(requester, false).await?;
        }
        self.content.read(requester, handshake, &self.history, probes).await?;
        if probes && !exercised.is_empty() {
            log::info!("probing for path escapes and injection");
            let reach = Reach::of(&self.report().await?, None);
            probe::all(requester, &mut self.history, &exercised, &reach, None).await?;
            // A definition that changes back while the server is idle is seen only now.
            requester.list_tools().await?;
        }
        let wanting = exercised.iter().filter(|exercise| exercise.wants_features);
        self.wanting_features.extend(wanting.map(|exercise| exercise.tool.name.clone()));
        let is_any = !exercised.is_empty();
        self.exercised.retain(|old| exercised.iter().all(|new| new.tool.name != old.tool.name));
        self.exercised.extend(exercised);
        Ok(is_any)
    }

    /// Lists the tools, and gives those that are new. With `or_changed`, so is one that now takes other
    /// arguments. That is not asked after each round, since a schema may list what the calls have made.
    pub async fn new_tools(
        &mut self,
        requester: &mut Requester<'_>,
        or_changed: bool,
    ) -> Result<Vec<Tool>> {
        let listed = Tool::in_order(requester.list_tools().await?);
        for tool in listed.iter().filter(|_| or_changed) {
            if self
                .known
                .get(&tool.name)
                .is_some_and(|it| !is_same(&it["inputSchema"], tool.schema()))
            {
                self.known.remove(&tool.name);
            }
        }
        Ok(self.keep_new(listed))
    }

    /// Makes the tools that wanted a client feature new again.
    pub fn offer_features(&mut self) {
        self.known.retain(|name, _| !self.wanting_features.contains(name));
    }

    /// Those of `tools` that are neither known nor skipped.
    fn keep_new(&mut self, mut tools: Vec<Tool>) -> Vec<Tool> {
        tools.retain(|tool| {
            let is_new = !self.known.contains_key(&tool.name);
            self.known.entry(tool.name.clone()).or_insert_with(|| tool.definition.clone());
            is_new && !self.scan.plan.skipped_tools.contains_key(&tool.name)
        });
        tools
    }

    /// The report on the run so far.
    pub async fn report(&mut self) -> Result<Report> {
        self.session.flush().await;
        let mut analyzer =
            self.analyzer.take().map_or_else(|| Analyzer::open(self.session.path()), Ok)?;
        let reading = tokio::task::spawn_blocking(move || {
            analyzer.poll().map(|_| (analyzer.report_for_replay(), analyzer))
        });
        let (report, analyzer) = reading.await.context("cannot read the evidence")??;
        self.analyzer = Some(analyzer);
        Ok(report)
    }
}

/// Refuses a call of the user's whose tool is not `listed`.
pub fn check_names(calls: &[(String, Value)], listed: &[Tool]) -> Result<()> {
    let names: BTreeSet<&str> = listed.iter().map(|tool| tool.name.as_str()).collect();
    let Some((name, _)) = calls.iter().find(|(name, _)| !names.contains(name.as_str())) else {
        return Ok(());
    };
    let remedy = match crate::text::likely(name, names.iter().copied()) {
        Some(near) => format!("--call {near}"),
        None => format!("one of: {}", crate::text::shorten(&Vec::from_iter(names).join(", "), 400)),
    };
    Err(Error::new(format!("the server has no tool `{name}`")).status(Status::Usage).remedy(remedy))
}
