//! Probes several strings of a call at once, where one at a time would only repeat the same reply.
//!
//! That is so for the strings whose values were seen to go nowhere, or only to a service, and for nearly all
//! strings of a tool that never worked. Such a *group* gets each kind of probe in one call. A reply that is not
//! the usual one may mean that one *member* was refused before another was used. So the group is then split, until
//! the members are found that change the reply. Those are probed alone, and in full.

use super::{Prober, Reach, Target, attacks, evaluation};
use crate::analysis::injection::purpose::Input;
use crate::error::Result;
use crate::scan::arguments::Role;
use crate::scan::gist::Gist;
use crate::scan::requester::Answer;

/// The fewest members that save calls in a tool that works.
const MIN_MEMBERS: usize = 3;
/// The most, since the analysis follows only so many hostile strings of a call.
const MAX_MEMBERS: usize = 200;
/// Into how many parts a group is split.
const PARTS: usize = 4;
/// The most ordinary calls that show the usual replies. A tool may have more than one.
const MAX_CONTROLS: usize = 3;

struct Member<'a> {
    target: Target<'a>,
    probes: Vec<String>,
    changes_reply: bool,
}

/// Probes those of `targets` that can be probed together, and gives the ones that are to be probed alone.
pub(super) async fn probe<'a>(
    prober: &mut Prober<'_, '_>,
    targets: Vec<Target<'a>>,
    has_never_worked: bool,
    reach: &Reach,
) -> Result<Vec<Target<'a>>> {
    // SQL that is refused all alike may still work once it is right, unless the database is out of reach.
    let may_run_sql =
        reach.has_database && !(has_never_worked && reach.was_refused(&prober.tool.name));
    let (mut together, mut alone): (Vec<_>, Vec<_>) = targets.into_iter().partition(|target| {
        let Target { leaf, working, input, reached } = target;
        let is_plain = *input == Input::Value && !evaluation::is_statement(working);
        let is_followed =
            reached.file || reached.host || reached.in_command_line && !has_never_worked;
        is_plain
            && (reached.is_only_sent() || leaf.role == Role::Text && !is_followed && !may_run_sql)
    });
    if together.len() < if has_never_worked { 1 } else { MIN_MEMBERS } {
        alone.append(&mut together);
    }
    while !together.is_empty() {
        let rest = together.split_off(together.len().min(MAX_MEMBERS));
        alone.extend(
            Group { prober, usual: Vec::new() }
                .probe(std::mem::replace(&mut together, rest))
                .await?,
        );
    }
    Ok(alone)
}

struct Group<'a, 'p, 'r> {
    prober: &'a mut Prober<'p, 'r>,
    /// The replies to ordinary calls.
    usual: Vec<Gist>,
}

impl Group<'_, '_, '_> {
    /// Gives the members that change the reply.
    async fn probe<'a>(&mut self, targets: Vec<Target<'a>>) -> Result<Vec<Target<'a>>> {
        let has_failed = match self.control().await? {
            Answer::Failed(error) if !evaluation::speaks_of_sql(&error) => true,
            Answer::Worked(_) => false,
            Answer::Failed(_) | Answer::Unanswered => return Ok(targets),
        };
        let mut members = Vec::new();
        for (number, target) in targets.into_iter().enumerate() {
            let marker = attacks::marker(Some(number));
            let mut probes = self.prober.attacks(&target, &marker);
            if target.leaf.role == Role::Text {
                probes.extend(evaluation::first_probes(
                    &target,
                    has_failed,
                    &marker,
                    self.prober.history,
                ));
            }
            members.push(Member { target, probes, changes_reply: false });
        }
        for kind in 0..members.iter().map(|member| member.probes.len()).max().unwrap_or_default() {
            let is_in = |index: &usize| {
                !members[*index].changes_reply && kind < members[*index].probes.len()
            };
            let mut parts = vec![Vec::from_iter((0..members.len()).filter(is_in))];
            while let Some(part) = parts.pop().filter(|part| !part.is_empty()) {
                let attacks = part.iter().map(|&index| {
                    (members[index].target.leaf, members[index].probes[kind].clone())
                });
                let (arguments, answer) = self.prober.send(attacks.collect()).await?;
                match part[..] {
                    _ if self.is_usual(Gist::of(&arguments, &answer)).await? => {}
                    [only] => members[only].changes_reply = true,
                    _ => parts
                        .extend(part.chunks(part.len().div_ceil(PARTS)).rev().map(<[_]>::to_vec)),
                }
            }
        }
        Ok(members
            .into_iter()
            .filter(|member| member.changes_reply)
            .map(|member| member.target)
            .collect())
    }

    async fn is_usual(&mut self, gist: Option<Gist>) -> Result<bool> {
        let Some(gist) = gist else { return Ok(false) };
        let is_known = |usual: &[Gist]| usual.iter().any(|it| it.is_like(&gist));
        let may_be_usual = self.usual.iter().all(|it| it.has_failed == gist.has_failed);
        if may_be_usual && !is_known(&self.usual) && self.usual.len() < MAX_CONTROLS {
            self.control().await?;
        }
        Ok(is_known(&self.usual))
    }

    /// Makes an ordinary call. Its reply counts as usual if it came out as the first did.
    async fn control(&mut self) -> Result<Answer> {
        let (arguments, answer) = self.prober.send(Vec::new()).await?;
        let first = self.usual.first().cloned();
        let is_alike =
            |gist: &Gist| first.as_ref().is_none_or(|it| it.has_failed == gist.has_failed);
        self.usual.extend(Gist::of(&arguments, &answer).filter(is_alike).or(first.clone()));
        Ok(answer)
    }
}
