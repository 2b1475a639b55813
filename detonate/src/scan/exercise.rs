//! Calls every tool in three rounds: with what it requires, with all that it takes, and in variations.
//!
//! A [`Form`] is one way to call a tool, from which arguments can be made again. The forms that worked
//! are what the probes start from.

use std::time::{Duration, Instant};

use serde_json::Value;

use super::agenda::Stage;
use super::arguments::{Choices, Chosen, Generated, History, Variations};
use super::requester::{Answer, Requester};
use super::tool::{MAX_NAME, Operation, Tool, reverse_removers};
use crate::error::Result;
use crate::evidence::{Condition, Intent, Origin, Shape};
use crate::text::shorten;

const ROUNDS: usize = 3;
/// How many calls a tool gets in one round to come to one that works.
const TRIES: usize = 5;
/// A tool whose calls have taken this long is tried no further until each tool has had a call.
const FIRST_TURN: Duration = Duration::from_millis(500);
/// An error that comes this often, whatever the arguments, is not about them.
const SAME_ERRORS: usize = 4;
/// How many further branches and values of its enums a tool is called with.
const MAX_VARIATIONS: usize = 1000;
/// The words of an error by which a tool says that it needs a client feature.
const FEATURE_WORDS: [&str; 4] = ["sampling", "elicit", "roots", "capabilit"];

/// A way to call a tool.
#[derive(Clone, Debug)]
pub enum Form {
    Given(Value),
    Generated(Choices),
}

impl Form {
    pub fn call(&self, tool: &Tool, history: &History) -> Generated {
        match self {
            Self::Given(arguments) => Generated::given(tool, arguments),
            Self::Generated(choices) => Generated::new(tool, choices, history),
        }
    }

    /// Why a call in this form is made, if it is no probe.
    pub fn intent(&self) -> Intent {
        match self {
            Self::Given(_) => Intent::first(Origin::User),
            Self::Generated(choices) => {
                Intent { shape: choices.shape, ..Intent::first(Origin::Generated) }
            }
        }
    }
}

/// One tool, and what has come of calling it.
#[derive(Clone)]
pub struct Exercise {
    pub tool: Tool,
    /// The forms that worked, and the user's own.
    pub forms: Vec<Form>,
    /// Whether a call hung or ended the server. Further calls would only do so again.
    pub is_unanswered: bool,
    /// The choices that first worked, or else the last that were tried.
    pub choices: Choices,
    /// Whether it asked the client for roots, sampling or elicitation, or said that it needs one.
    pub wants_features: bool,
    /// The first form whose call made a request that the gateway answered.
    pub requesting: Option<Form>,
    /// The time that its quickest call took.
    pub quickest: Duration,
    /// The conditions under which it has been called, or is about to be.
    pub conditions: Vec<Condition>,
    /// When its first turn is over, while it has that.
    turn_ends: Option<Instant>,
    /// Whether it has been given each shape of answer.
    has_tried_shapes: bool,
    /// The values of its enums that have worked.
    chosen: Chosen,
    /// The last error, and how often in a row it came.
    repeated_error: (String, usize),
}

/// Exercises `tools`, which are in the order of a round.
pub async fn all(
    requester: &mut Requester<'_>,
    history: &mut History,
    tools: Vec<Tool>,
    given: &[(String, Value)],
) -> Result<Vec<Exercise>> {
    let begin = |tool: Tool| {
        let own = given.iter().filter(|(name, _)| *name == tool.name);
        let forms = own.map(|(_, arguments)| Form::Given(arguments.clone())).collect();
        Exercise {
            tool,
            forms,
            is_unanswered: false,
            choices: Choices::default(),
            wants_features: false,
            requesting: None,
            quickest: Duration::MAX,
            conditions: Vec::new(),
            turn_ends: None,
            has_tried_shapes: false,
            chosen: Chosen::default(),
            repeated_error: Default::default(),
        }
    };
    let mut exercises: Vec<Exercise> = tools.into_iter().map(begin).collect();
    // The user's calls come first and in the user's order, since one may prepare for the next.
    for round in 0..ROUNDS {
        for (name, arguments) in given {
            if let Some(exercise) =
                exercises.iter_mut().find(|one| one.tool.name == *name && !one.is_unanswered)
            {
                exercise.attempt(requester, history, &Form::Given(arguments.clone())).await?;
            }
        }
        for exercise in &mut exercises {
            if !exercise.is_unanswered && !matches!(exercise.forms.first(), Some(Form::Given(_))) {
                exercise.turn_ends = (round == 0).then(|| Instant::now() + FIRST_TURN);
                exercise.round(requester, history, round).await?;
            }
            if round + 1 == ROUNDS {
                requester.advance(&exercise.tool.name, Stage::Exercised);
            }
        }
        // A tool that has not worked may need what its neighbours add.
        exercises.sort_by_key(|one| {
            (one.tool.operation, one.tool.operation < Operation::Remove && one.forms.is_empty())
        });
        // Of two tools that remove the same thing, only the first can work.
        reverse_removers(&mut exercises, |exercise| exercise.tool.operation);
    }
    Ok(exercises)
}

impl Exercise {
    /// The form that is known to get furthest.
    pub fn best_form(&self) -> Form {
        let known = self.forms.first().or(self.requesting.as_ref());
        known.cloned().unwrap_or_else(|| Form::Generated(self.choices.clone()))
    }

    fn has_time(&self) -> bool {
        self.turn_ends.is_none_or(|end| Instant::now() < end)
    }

    async fn round(
        &mut self,
        requester: &mut Requester<'_>,
        history: &mut History,
        round: usize,
    ) -> Result<()> {
        if self.forms.is_empty() {
            // The second round goes on where the first stopped, and the third starts again, since
            // what was missing may exist by now.
            if round == 2 {
                (self.choices, self.repeated_error) = (self.choices.afresh(), Default::default());
            }
            self.choices = self.retry(requester, history, self.choices.clone(), TRIES).await?;
            if round == 0 || round == 1 && self.forms.is_empty() {
                return Ok(());
            }
        }
        let working = self.choices.clone();
        if round == 1 {
            return self.retry(requester, history, working.in_full(), TRIES).await.map(drop);
        }
        let mut last = match self.forms.last() {
            Some(Form::Generated(choices)) => choices.clone(),
            _ => working.afresh(),
        };
        let name = shorten(&self.tool.name, MAX_NAME).into_owned();
        let Variations { choices, shortfall } =
            Variations::of(&self.tool, &last, history, self.chosen.clone());
        shortfall.inspect(|why| requester.missed(format!("in the tool {name}, {why}")));
        // A tool that has never worked may do so with one choice, but has no call worth repairing.
        let tries = if self.forms.is_empty() { 1 } else { 2 };
        for choices in requester.at_most(MAX_VARIATIONS, choices, &format!("choices of {name}")) {
            self.retry(requester, history, choices, tries).await?;
        }
        last.flipped = true;
        self.retry(requester, history, last, usize::from(!self.forms.is_empty())).await.map(drop)
    }

    /// Calls until a call works, or nothing is left to try. Gives the last choices.
    async fn retry(
        &mut self,
        requester: &mut Requester<'_>,
        history: &mut History,
        mut choices: Choices,
        tries: usize,
    ) -> Result<Choices> {
        for _ in 0..if self.is_unanswered { 0 } else { tries } {
            let form = Form::Generated(choices.clone());
            let answered_before = requester.session.made_up_answers();
            match self.attempt(requester, history, &form).await? {
                (_, Answer::Worked(_)) => self.forms.push(form),
                (_, Answer::Failed(_))
                    if requester.session.made_up_answers() > answered_before
                        && self.has_time()
                        && self.find_shape(requester, history, &mut choices).await? => {}
                (call, Answer::Failed(error)) => {
                    let can_go_on = choices.repair(&call, &error, history);
                    let times =
                        if self.repeated_error.0 == error { self.repeated_error.1 + 1 } else { 1 };
                    self.repeated_error = (error, times);
                    if can_go_on && times < SAME_ERRORS && self.has_time() {
                        continue;
                    }
                }
                (_, Answer::Unanswered) => {}
            }
            break;
        }
        Ok(choices)
    }

    /// Tries each other shape of the gateway's answer, once for a tool. Tells whether one made the call work.
    async fn find_shape(
        &mut self,
        requester: &mut Requester<'_>,
        history: &mut History,
        choices: &mut Choices,
    ) -> Result<bool> {
        if std::mem::replace(&mut self.has_tried_shapes, true) || !self.forms.is_empty() {
            return Ok(false);
        }
        for &shape in Shape::ALL.iter().filter(|shape| **shape != choices.shape) {
            let mut shaped = choices.clone();
            shaped.shape = shape;
            let form = Form::Generated(shaped.clone());
            match self.attempt(requester, history, &form).await?.1 {
                Answer::Worked(_) => {
                    self.forms.push(form);
                    *choices = shaped;
                    return Ok(true);
                }
                Answer::Failed(_) => {}
                Answer::Unanswered => break,
            }
        }
        Ok(false)
    }

    async fn attempt(
        &mut self,
        requester: &mut Requester<'_>,
        history: &mut History,
        form: &Form,
    ) -> Result<(Generated, Answer)> {
        let asked_before = requester.client.feature_requests();
        let (answered_before, started) = (requester.session.made_up_answers(), Instant::now());
        let (call, answer) = call(requester, history, &self.tool, form).await?;
        self.quickest = self.quickest.min(started.elapsed());
        if requester.session.made_up_answers() > answered_before {
            self.requesting.get_or_insert_with(|| form.clone());
        }
        self.wants_features |= requester.client.feature_requests() > asked_before;
        match &answer {
            Answer::Worked(_) => self.chosen.add(&call),
            Answer::Failed(error) => {
                let error = error.to_lowercase();
                self.wants_features |= FEATURE_WORDS.iter().any(|word| error.contains(word));
            }
            Answer::Unanswered => self.is_unanswered = true,
        }
        Ok((call, answer))
    }
}

/// Makes one ordinary call, and learns from it.
pub async fn call(
    requester: &mut Requester<'_>,
    history: &mut History,
    tool: &Tool,
    form: &Form,
) -> Result<(Generated, Answer)> {
    let call = form.call(tool, history);
    let answer = requester.call(&tool.name, &call.arguments, form.intent()).await?;
    if let Answer::Worked(result) = &answer {
        history.learn(tool, &call, result);
    }
    history.spend(&call, matches!(answer, Answer::Worked(_)));
    Ok((call, answer))
}
