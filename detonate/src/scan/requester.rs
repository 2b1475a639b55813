//! Makes a scan's requests, records why each is made, and carries on when a server hangs or dies.

use std::time::Instant;

use serde_json::Value;

use super::agenda::{Agenda, Stage, Step};
use super::failures::Failures;
use super::gist::Gist;
use super::tool::MAX_NAME;
use crate::analysis::coverage;
use crate::error::{Error, Result, Status};
use crate::evidence::{GapKind, INTENTS, Intent, IntentRecord, Log, Origin, Shape};
use crate::mcp::{Client, Failure, Handshake, Reply};
use crate::session::Session;

/// How many requests in a row may go unanswered before the scan gives up.
const MAX_UNANSWERED: usize = 3;

/// What came of a request.
#[derive(Debug)]
pub enum Answer {
    /// Its result.
    Worked(Value),
    /// What the server said went wrong.
    Failed(String),
    /// The server hung or ended. That is a gap, and another server has taken its place. Or the tool has
    /// been given up, which is a gap too.
    Unanswered,
}

pub struct Requester<'a> {
    pub client: &'a mut Client,
    pub session: &'a Session,
    pub agenda: &'a Agenda,
    /// The pass that it is making. The agenda follows the tools only outside those.
    pub pass: Option<Step>,
    pub intents: Log,
    unanswered: usize,
    failures: Failures,
}

impl<'a> Requester<'a> {
    /// The first of a scan.
    pub fn new(client: &'a mut Client, session: &'a Session, agenda: &'a Agenda) -> Result<Self> {
        Ok(Self::with_log(client, session, agenda, session.log(INTENTS)?))
    }

    /// A further one, which shares the first's log of `intents`.
    pub fn with_log(
        client: &'a mut Client,
        session: &'a Session,
        agenda: &'a Agenda,
        intents: Log,
    ) -> Self {
        Self {
            client,
            session,
            agenda,
            pass: None,
            intents,
            unanswered: 0,
            failures: Failures::default(),
        }
    }

    /// Notes how far `tool` has come.
    pub fn advance(&self, tool: &str, stage: Stage) {
        if self.pass.is_none() {
            self.agenda.advance(tool, stage);
        }
    }

    /// Lets the next server begin with a clean record.
    pub fn forget_unanswered(&mut self) {
        self.unanswered = 0;
    }

    pub async fn call(&mut self, tool: &str, arguments: &Value, intent: Intent) -> Result<Answer> {
        if self.failures.is_hopeless(tool) {
            return Ok(Answer::Unanswered);
        }
        match (self.pass, intent.origin) {
            (Some(pass), _) => self.agenda.count_call(pass, tool),
            (None, Origin::Probe) => self.agenda.count_call("probing", tool),
            (None, Origin::User | Origin::Generated) => self.agenda.count_call("calling", tool),
        }
        self.advance(tool, Stage::Called);
        self.record(intent);
        let started = Instant::now();
        let reply = self.client.call(tool, arguments).await;
        let (took, answer) = (started.elapsed(), self.classify(reply).await?);
        let failure =
            matches!(answer, Answer::Failed(_)).then(|| Gist::of(arguments, &answer)).flatten();
        // An extra pass has a limit of its own, and what it leaves is no gap.
        if !matches!(self.pass, Some(Step::Pass(_)))
            && let Some(why) = self.failures.learn(tool, failure, took)
        {
            let tool = crate::text::shorten(tool, MAX_NAME);
            self.missed(format!("the tool {tool} got no further calls or probes: {why}"));
        }
        Ok(answer)
    }

    pub async fn request(&mut self, method: &str, params: Value, intent: Intent) -> Result<Answer> {
        self.record(intent);
        let reply = self.client.request(method, params).await;
        self.classify(reply).await
    }

    pub async fn list_tools(&mut self) -> Result<Vec<Value>> {
        let listed = self.client.list_tools().await;
        if let Err(failure @ Failure::Refused(_)) = &listed {
            self.client.record_gap(GapKind::ToolsUnlisted, format!("tools/list failed: {failure}"));
        }
        self.items(listed).await
    }

    pub async fn list(&mut self, method: &str, key: &str) -> Result<Vec<Value>> {
        let listed = self.client.list(method, key).await;
        self.items(listed).await
    }

    /// Ends the server and starts another.
    pub async fn restart(&mut self) -> Result<Handshake> {
        self.session.answer_with(Shape::Empty);
        self.failures = Failures::default();
        self.client.restart();
        let shaken = self.client.handshake().await;
        shaken.map_err(|error| error.status(Status::Incomplete))
    }

    /// The first `limit` of `items`, which are the `what` that the scan should try. Every limit on a
    /// scan's calls goes through here, so that reaching one is a gap.
    pub fn at_most<T>(&self, limit: usize, mut items: Vec<T>, what: &str) -> Vec<T> {
        if items.len() > limit {
            self.missed(format!("only {limit} of {} {what} were tried", items.len()));
        }
        items.truncate(limit);
        items
    }

    /// Records something that the scan knows of, and does not try.
    pub fn missed(&self, detail: String) {
        self.client.record_gap(GapKind::CallLimit, detail);
    }

    /// Records why the next request is made, and has the gateway answer as that says.
    fn record(&self, intent: Intent) {
        self.session.answer_with(intent.shape);
        let request_id = self.client.next_id().into();
        self.intents.append_json(&IntentRecord { request_id, intent });
    }

    async fn items(&mut self, listed: Result<Vec<Value>, Failure>) -> Result<Vec<Value>> {
        match listed {
            Ok(items) => Ok(items),
            Err(failure) => self.classify(Err(failure)).await.map(|_| Vec::new()),
        }
    }

    async fn classify(&mut self, reply: Reply) -> Result<Answer> {
        let failed = |text: String| Answer::Failed(crate::text::shorten(&text, 2000).into_owned());
        let answer = match reply {
            Ok(result) => coverage::failure(&result).map_or(Answer::Worked(result), failed),
            Err(Failure::Refused(error)) => failed(format!(
                "{} {}",
                error["message"].as_str().unwrap_or_default(),
                error["data"]
            )),
            Err(Failure::Unreadable) => return Ok(Answer::Unanswered),
            Err(failure) => return self.recover(&failure).await.map(|()| Answer::Unanswered),
        };
        self.unanswered = 0;
        Ok(answer)
    }

    async fn recover(&mut self, failure: &Failure) -> Result<()> {
        self.unanswered += 1;
        if self.unanswered > MAX_UNANSWERED {
            return Err(Error::new(format!("{} requests in a row got no answer: {failure}", self.unanswered))
                .status(Status::Incomplete)
                .remedy("read server.stderr.log, raise --timeout, or leave tools out with `skip` in the policy file"));
        }
        log::warn!("request {}: {failure}", self.client.last_id());
        // A server that is stuck in one call may never read the next.
        if matches!(failure, Failure::Timeout(_)) { self.restart().await.map(drop) } else { Ok(()) }
    }
}
