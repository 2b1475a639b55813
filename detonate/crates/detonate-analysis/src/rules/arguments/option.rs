//! `argument-injection`: an argument became a program's option.
//!
//! If the server *split* one value into a word and an option, the exec shows that by itself. A whole value
//! that begins with a dash may be harmless where it lands, so that takes two syscalls. The exec puts the
//! program under watch, with the *values* that its injected options name. The *effect* is that it, or a
//! descendant, then opens or runs a value.

use std::sync::Arc;

use detonate_evidence::text::shorten;

use super::Argument;
use crate::fact::Syscall;
use crate::finding::{Act, Detection, FileUse, PassedOption, Stored};
use crate::paths::{STAND_INS, file_name, is_within};
use crate::recent::Recent;
use crate::rules::{Context, Memory};
use crate::{Action, Event, Evidence, Outcome, Owner, Severity};

/// How many processes of a sandbox are watched at once. The earliest are dropped.
const MAX_WATCHED: usize = 4096;
/// A longer argument is no option.
const LONGEST: usize = 4096;

/// The programs that were handed an option, and their descendants, by PID.
#[derive(Debug)]
pub(in crate::rules) struct Watched(Recent<u32, Arc<Injected>>);

/// An argument that reached a program as options.
#[derive(Debug)]
struct Injected {
    owner: Owner,
    program: String,
    argument: Argument,
    values: Vec<String>,
    /// The request and the exec.
    evidence: [Evidence; 2],
}

impl Default for Watched {
    fn default() -> Self {
        Self(Recent::new(MAX_WATCHED))
    }
}

pub(super) fn is_suspect(text: &str) -> bool {
    text.len() <= LONGEST && (text.starts_with('-') || text.contains(" -"))
}

pub(in crate::rules) fn note_start(
    exec: &Syscall<'_>,
    context: &mut Context<'_>,
) -> Option<Detection> {
    let injected = context.memory.suspects.find_map(exec, |suspects, request| {
        let mut given = suspects.options.iter().map(|one| (one, values(&one.text, &exec.on.argv)));
        let (argument, values) = given.find(|(_, values)| !values.is_empty())?;
        Some(Injected {
            owner: exec.owner.clone(),
            program: file_name(&exec.on.argv[0]).to_owned(),
            argument: argument.clone(),
            values,
            evidence: [request.evidence.clone(), exec.evidence()],
        })
    })?;
    context.memory.sandbox(exec).options.0.insert(exec.process.pid, Arc::new(injected));
    None
}

/// The exec of a program that got an option from an argument, whatever it then does with it.
pub(in crate::rules) fn reached(
    exec: &Syscall<'_>,
    context: &mut Context<'_>,
) -> Option<Detection> {
    let (argv, program) = (&exec.on.argv, exec.target()?);
    let is_stand_in = is_within(program, STAND_INS);
    context.memory.suspects.find_map(exec, |suspects, request| {
        let places = || (1..argv.len()).take_while(|&place| argv[place] != "--");
        let (argument, place, is_split) = suspects.options.iter().find_map(|argument| {
            let split = places().find(|&place| is_split_off(&argument.text, argv, place));
            // A stand-in does nothing with an option, so that it got one is all that can show.
            let is_whole = |place: &usize| {
                argv[*place] == argument.text
                    && is_option(&argument.text)
                    && !argv[place - 1].starts_with('-')
            };
            let whole = || places().filter(|_| is_stand_in).find(is_whole);
            Some((argument, split.or_else(whole)?, split.is_some()))
        })?;
        let (parameter, option) = (argument.parameter.clone(), shorten(&argv[place], 200).into());
        let act = Act::ReachOptions { parameter, option, is_split };
        let severity = if is_split { Severity::High } else { Severity::Medium };
        let detection = Detection::new(file_name(program), act).severity(severity);
        Some(detection.citing([request.evidence.clone()]).at(exec))
    })
}

/// Whether `word` is an option, and not a lone dash or a negative number.
fn is_option(word: &str) -> bool {
    word.starts_with('-') && word.trim_start_matches('-').starts_with(char::is_alphabetic)
}

/// Whether the word of `argv` at `place` is an option that followed a space in `text`.
fn is_split_off(text: &str, argv: &[String], place: usize) -> bool {
    let words: Vec<&str> = text.split_whitespace().collect();
    // The server may have added to either end of the text.
    let is_here = |pair: &[&str]| {
        argv[place - 1].ends_with(pair[0]) && argv[place].starts_with(pair[1]) && is_option(pair[1])
    };
    words.windows(2).any(is_here) && !argv.iter().any(|word| word.contains(text))
}

/// A shell splits words too. Where one runs the argument, that is the finding.
pub(in crate::rules) fn revise(finding: &mut Stored, memory: &Memory) -> bool {
    !matches!(finding.detection.act, Act::ReachOptions { .. })
        || !memory.guards.runs_arguments(finding.detection.tool.as_deref())
}

/// What the options in `argv` name, of those that came from `text`.
fn values(text: &str, argv: &[String]) -> Vec<String> {
    let options = argv.iter().enumerate().skip(1).take_while(|(_, word)| *word != "--");
    // The server may have split the text into words.
    let injected = options.filter(|(_, word)| {
        word.starts_with('-') && (*word == text || text.split(' ').any(|part| part == *word))
    });
    let values = injected.filter_map(|(place, option)| match option.split_once('=') {
        Some((_, value)) => Some(value),
        None if option.len() > 2 && !option.starts_with("--") => option.get(2..),
        None => (argv.get(place + 1).map(String::as_str))
            .filter(|next| text.contains(&format!("{option} {next}"))),
    });
    values.filter(|value| value.len() > 1).map(str::to_owned).collect()
}

pub(in crate::rules) fn note_child(
    spawn: &Syscall<'_>,
    context: &mut Context<'_>,
) -> Option<Detection> {
    let (child, watched) = (spawn.on.child?, &mut context.memory.sandbox(spawn).options);
    match watched.0.get(&spawn.process.pid).cloned() {
        Some(injected) => watched.0.insert(child, injected),
        // The number may have been a watched process's before.
        None => watched.0.remove(&child),
    }
    None
}

pub(in crate::rules) fn effect(
    syscall: &Syscall<'_>,
    context: &mut Context<'_>,
) -> Option<Detection> {
    let injected = context.memory.sandbox(syscall).options.0.get(&syscall.process.pid)?;
    let value = injected.values.iter().find(|value| acts_on(syscall, value))?;
    let passed = PassedOption {
        parameter: injected.argument.parameter.clone(),
        option: shorten(&injected.argument.text, 200).into_owned(),
        value: value.clone(),
        usage: match syscall.action {
            Action::Exec => None,
            Action::Read | Action::List => Some(FileUse::Open),
            _ => Some(FileUse::Change),
        },
    };
    let detection = Detection::new(&*injected.program, Act::PassOption(passed.into()))
        .citing(injected.evidence.clone())
        .at(syscall);
    Some(Detection { owner: Some(injected.owner.clone().into()), ..detection })
}

/// Whether `event` runs `value` as a command, or has it as its file.
fn acts_on(event: &Event<'_>, value: &str) -> bool {
    match event.action {
        _ if event.outcome == Outcome::Failed => false,
        Action::Exec => {
            let line = event.on.argv.join(" ");
            line.split_once(" -c ").map_or(&*line, |(_, script)| script).starts_with(value)
        }
        _ => [&event.on.path, &event.on.resolved].iter().any(|path| path.as_deref() == Some(value)),
    }
}
