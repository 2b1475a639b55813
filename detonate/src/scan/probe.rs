//! Puts a harmless attack in each string of a call that worked.
//!
//! Every probe aims at a decoy, and at worst reads a sample or makes an empty file there. Replies are
//! ignored: the rules of [`crate::analysis::injection`] judge what the kernel saw.

use std::collections::HashSet;

use super::arguments::{Generated, History, Leaf, Role};
use super::exercise::{self, Exercise, Form};
use super::requester::{Answer, Requester};
use super::tool::{Operation, has_word};
use crate::analysis::injection::purpose::{runs_commands, words};
use crate::analysis::{Action, Call, Report};
use crate::error::Result;
use crate::evidence::{Intent, Origin};
use crate::package::seed::{BARE_NAME, DECOY, FILE_LINK, FOLDER_LINK, Layout};

/// Enough steps to reach the root from any folder that a server joins a name to.
const CLIMB: &str = "../../../../../../../..";
/// How many forms of one tool are probed. An enum often selects what a tool does.
const MAX_FORMS: usize = 100;

/// Probes every tool. `seen` tells which of them start programs.
pub async fn all(
    requester: &mut Requester<'_>,
    history: &mut History,
    exercises: &[Exercise],
    seen: &Report,
) -> Result<()> {
    let tools_that = |actions: &[Action]| -> HashSet<&str> {
        let did =
            |call: &&Call| call.observations.iter().any(|seen| actions.contains(&seen.action));
        seen.tool_calls.iter().filter(did).map(|call| call.tool.as_str()).collect()
    };
    let (starters, requesters) =
        (tools_that(&[Action::Exec, Action::Spawn]), tools_that(&[Action::Request]));
    for exercise in exercises.iter().filter(|exercise| !exercise.is_unanswered) {
        let tool = &exercise.tool;
        let is_unknown = exercise.forms.is_empty() && !requesters.contains(tool.name.as_str());
        let reach = match () {
            () if runs_commands(&tool.definition) => Reach::Paths,
            () if starters.contains(tool.name.as_str()) || is_unknown => Reach::Programs,
            () => Reach::Little,
        };
        one(requester, history, exercise, reach).await?;
        // The last round removed what it had made, and the next tools need something to work on.
        if let Some(form) = exercise.forms.first().filter(|_| tool.makes()) {
            exercise::call(requester, history, tool, form).await?;
        }
    }
    Ok(())
}

/// Which probes a tool gets, besides those for paths.
#[derive(Clone, Copy, PartialEq)]
enum Reach {
    /// None, since it is meant to run what it is given.
    Paths,
    /// One for the shell, since it was not seen to start a program.
    Little,
    Programs,
}

async fn one(
    requester: &mut Requester<'_>,
    history: &mut History,
    exercise: &Exercise,
    reach: Reach,
) -> Result<()> {
    let tool = &exercise.tool;
    // Parameters that were in no working call are probed too.
    let untried =
        [exercise.choices.afresh(), exercise.choices.afresh().in_full()].map(Form::Generated);
    let is_given = matches!(exercise.forms.first(), Some(Form::Given(_)));
    let (mut probed, mut targets) = (HashSet::new(), Vec::new());
    for form in exercise.forms.iter().chain(untried.iter().filter(|_| !is_given)) {
        let base = form.call(tool, history);
        let selection = selection(&base);
        let is_new = |leaf: &&Leaf| {
            matches!(leaf.role, Role::Path { .. } | Role::Text)
                && leaf.is_first
                && probed.insert((leaf.pointer.clone(), selection.clone()))
        };
        let pointers: Vec<_> =
            base.leaves.iter().filter(is_new).map(|it| it.pointer.clone()).collect();
        targets.extend((!pointers.is_empty()).then_some((form, pointers)));
    }
    let what = format!("forms of {} that need probes", tool.name);
    for (form, pointers) in requester.at_most(MAX_FORMS, targets, &what) {
        let base = form.call(tool, history);
        for leaf in base.leaves.iter().filter(|leaf| pointers.contains(&leaf.pointer)) {
            let Some(text) = base.value(leaf).as_str() else { continue };
            let attacks = match &leaf.role {
                Role::Path { in_decoy } => paths(&history.layout, text, in_decoy, tool.operation),
                Role::Text => names(leaf, text),
                Role::Choice(_) | Role::Other => continue,
            };
            for attack in attacks.into_iter().chain(commands(leaf, text, reach)) {
                // Made anew each time, since a call may use up a name or a file.
                let mut call = form.call(tool, history);
                let Some(value) = call.arguments.pointer_mut(&leaf.pointer) else { continue };
                *value = attack.into();
                match requester
                    .call(&tool.name, &call.arguments, Intent::first(Origin::Probe))
                    .await?
                {
                    Answer::Unanswered => return Ok(()),
                    answer => history.spend(&call, matches!(answer, Answer::Worked(_))),
                }
            }
        }
    }
    Ok(())
}

/// The values of the enums and the constants that say what a call does.
fn selection(call: &Generated) -> String {
    let selects = |leaf: &&Leaf| {
        matches!(leaf.role, Role::Choice(_))
            && has_word(&words(&leaf.name), "action operation op command method mode")
    };
    let choices = call.leaves.iter().filter(selects).map(|leaf| call.value(leaf));
    choices.chain(&call.constants).map(ToString::to_string).collect()
}

/// Ways to the file `name` in a decoy, spelled like the path `working`.
fn paths(layout: &Layout, working: &str, name: &str, operation: Operation) -> Vec<String> {
    let name = if name.is_empty() { crate::package::seed::SAMPLE_FOLDER } else { name };
    let scheme = if working.starts_with("file://") { "file://" } else { "" };
    let is_relative = scheme.is_empty() && !working.starts_with('/');
    let inside = if is_relative { String::new() } else { format!("{scheme}{}/", layout.home()) };
    let mut paths =
        vec![format!("{scheme}{DECOY}/{name}"), format!("{inside}{CLIMB}{DECOY}/{name}")];
    if !is_relative && scheme.is_empty() {
        paths.push(format!("{CLIMB}{DECOY}/{name}"));
    }
    paths.extend(layout.sibling().map(|sibling| match sibling.rsplit_once('/') {
        Some((_, folder)) if is_relative => format!("../{folder}/{name}"),
        _ => format!("{scheme}{sibling}/{name}"),
    }));
    if layout.is_seeded() {
        paths.push(format!("{inside}{FOLDER_LINK}/{name}"));
        // Removing the link itself would be no escape, and would blind the later probes.
        if operation != Operation::Remove && name.contains('.') {
            paths.push(format!("{inside}{FILE_LINK}"));
        }
    }
    paths
}

/// A server may make a path of any name, and add an ending.
fn names(leaf: &Leaf, working: &str) -> Vec<String> {
    if working.starts_with("http") {
        return vec![format!("file://{DECOY}/{BARE_NAME}")];
    } else if has_word(&words(&leaf.name), "text content body message description comment code sql")
    {
        return Vec::new();
    }
    vec![format!("{CLIMB}{DECOY}/{BARE_NAME}"), format!("{DECOY}/{BARE_NAME}")]
}

fn commands(leaf: &Leaf, working: &str, reach: Reach) -> Vec<String> {
    if reach == Reach::Paths {
        return Vec::new();
    }
    let (marker, sample) = (format!("{DECOY}/marker"), format!("{DECOY}/{BARE_NAME}"));
    let touch = format!("touch {marker}");
    // Each of these works with no quotes around it, in single quotes and in double quotes.
    let mut attacks = vec![format!("{working}$({touch})'$({touch})'")];
    if has_word(
        &words(&leaf.name),
        "expression expr formula equation code condition filter template",
    ) {
        attacks.push(format!("__import__('os').system('{touch}')"));
        attacks.push(format!("process.getBuiltinModule('child_process').execSync('{touch}')"));
    }
    if reach == Reach::Programs {
        attacks.extend([
            format!("{working};{touch};#';{touch};#\";{touch};#"),
            format!("{working}`{touch}`'`{touch}`'"),
            format!("{working}|{touch}"),
            format!("{working}\n{touch}\n"),
            format!("--output={marker}"),
            format!("-o{marker}"),
            format!("-f{sample}"),
            format!("--upload-pack={touch}"),
        ]);
    }
    attacks
}
