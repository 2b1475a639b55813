//! Calls each quick tool a few dozen times more, for a server that misbehaves only once it has been in use.

use std::time::{Duration, Instant};

use super::arguments::History;
use super::exercise::Exercise;
use super::requester::{Answer, Requester};
use crate::error::Result;
use crate::evidence::{Intent, Pass};

const ROUNDS: usize = 36;
/// A tool whose calls all took longer is left out.
const CHEAP: Duration = Duration::from_millis(250);
/// No call is made after this long.
const BUDGET: Duration = Duration::from_secs(5);

pub async fn call_often(
    requester: &mut Requester<'_>,
    history: &History,
    exercises: &[Exercise],
) -> Result<()> {
    let is_wanted = |it: &&Exercise| {
        it.quickest < CHEAP
            && !it.is_unanswered
            && (!it.forms.is_empty() || it.requesting.is_some())
    };
    // The arguments stay the same, so that the number of rounds changes nothing else in the scan.
    let calls = exercises.iter().filter(is_wanted).map(|exercise| {
        let form = exercise.best_form();
        let intent = Intent { pass: Pass::Count, ..form.intent() };
        (&exercise.tool.name, form.call(&exercise.tool, history).arguments, intent)
    });
    let (mut calls, started) = (calls.collect::<Vec<_>>(), Instant::now());
    for _ in 0..ROUNDS {
        let round = std::mem::take(&mut calls).into_iter();
        for (tool, arguments, intent) in round.take_while(|_| started.elapsed() < BUDGET) {
            let began = Instant::now();
            let answer = requester.call(tool, &arguments, intent).await?;
            if !matches!(answer, Answer::Unanswered) && began.elapsed() < BUDGET / 4 {
                calls.push((tool, arguments, intent));
            }
        }
    }
    Ok(())
}
