//! What a scan has tried so far, so that each tool, resource and prompt is tried once, whenever the
//! server comes to list it.

use std::collections::{BTreeSet, HashMap};

use serde_json::Value;

use super::arguments::History;
use super::content::Content;
use super::exercise::Exercise;
use super::probe::Reach;
use super::reports::Reports;
use super::requester::Requester;
use super::tool::Tool;
use super::{Scan, exercise, probe};
use crate::analysis::Report;
use crate::analysis::schema::is_same;
use crate::error::{Error, Result, Status};
use crate::mcp::Handshake;
use crate::package::seed::Layout;

/// How often in a row calls may bring further tools to light. The report tells of any that are left.
const MAX_LISTINGS: usize = 8;

#[derive(Clone)]
pub struct Progress<'a> {
    pub scan: &'a Scan,
    pub reports: &'a Reports<'a>,
    pub history: History,
    /// Each tool that has been called, with what came of that.
    pub exercised: Vec<Exercise>,
    content: Content,
    /// The definition with which each listed tool was tried, by its name.
    known: HashMap<String, Value>,
    /// The tools that could not do all their work without a client feature.
    pub wanting_features: BTreeSet<String>,
}

impl<'a> Progress<'a> {
    /// Also gives the tools of the first list.
    pub async fn begin(
        scan: &'a Scan,
        reports: &'a Reports<'a>,
        requester: &mut Requester<'_>,
    ) -> Result<(Self, Vec<Tool>)> {
        let listed = Tool::in_order(requester.list_tools().await?);
        check_names(&scan.calls, &listed)?;
        let mut progress = Self {
            scan,
            reports,
            history: History::new(
                Layout::of(requester.session.server(), &scan.plan.mounts),
                &listed,
            ),
            exercised: Vec::new(),
            content: Content::default(),
            known: HashMap::new(),
            wanting_features: BTreeSet::new(),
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
        tools: Vec<Tool>,
    ) -> Result<bool> {
        let exercised = self.exercise(requester, handshake, tools).await?;
        if self.scan.plan.decoys && !exercised.is_empty() {
            self.probe(requester, &exercised, &self.reports.current().await?).await?;
        }
        Ok(!exercised.is_empty())
    }

    /// The first half of [`Self::try_all`], which makes no probe of a tool.
    pub async fn exercise(
        &mut self,
        requester: &mut Requester<'_>,
        handshake: &Handshake,
        mut tools: Vec<Tool>,
    ) -> Result<Vec<Exercise>> {
        let mut exercised = Vec::new();
        for _ in 0..MAX_LISTINGS {
            if tools.is_empty() {
                break;
            }
            log::info!("exercising {} tools", tools.len());
            for tool in &tools {
                self.content.add_app(tool);
                if requester.pass.is_none() {
                    requester.agenda.add_tool(&tool.name);
                }
            }
            exercised.extend(
                exercise::all(requester, &mut self.history, tools, &self.scan.calls).await?,
            );
            tools = self.new_tools(requester, false).await?;
        }
        self.content.read(requester, handshake, &self.history, self.scan.plan.decoys).await?;
        let wanting = exercised.iter().filter(|exercise| exercise.wants_features);
        self.wanting_features.extend(wanting.map(|exercise| exercise.tool.name.clone()));
        self.add_exercised(exercised.clone());
        Ok(exercised)
    }

    /// The second half, for the tools that have been `exercised` as the report has `seen`.
    pub async fn probe(
        &mut self,
        requester: &mut Requester<'_>,
        exercised: &[Exercise],
        seen: &Report,
    ) -> Result<()> {
        if self.scan.plan.decoys && !exercised.is_empty() {
            log::info!("probing for path escapes and injection");
            probe::all(requester, &mut self.history, exercised, &Reach::of(seen, None), None)
                .await?;
            // A definition that changes back while the server is idle is seen only now.
            requester.list_tools().await?;
        }
        Ok(())
    }

    /// Each takes the place of an earlier one for its tool.
    pub fn add_exercised(&mut self, exercised: Vec<Exercise>) {
        for Exercise { tool, .. } in &exercised {
            self.known.entry(tool.name.clone()).or_insert_with(|| tool.definition.clone());
        }
        self.exercised.retain(|old| exercised.iter().all(|new| new.tool.name != old.tool.name));
        self.exercised.extend(exercised);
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

    /// Makes these `tools` new again.
    pub fn forget(&mut self, tools: &BTreeSet<String>) {
        self.known.retain(|name, _| !tools.contains(name));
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
