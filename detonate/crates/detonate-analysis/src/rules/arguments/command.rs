//! `command-injection`: text from an argument ran as a command.
//!
//! The sign is a shell that starts the command which follows a *break* in the argument, such as `;`
//! or a backtick, or that opens the file which follows a `>`.

use detonate_evidence::text::shorten;

use super::Argument;
use crate::Event;
use crate::fact::Syscall;
use crate::finding::{Act, Detection};
use crate::lists::LISTS;
use crate::paths::file_name;
use crate::rules::{Context, Memory};

/// What ends one command and may begin another.
const BREAKS: [char; 7] = [';', '|', '&', '\n', '`', '(', ')'];
/// A longer argument is a document, and no system takes it on a command line.
const LONGEST: usize = 128 << 10;

pub(super) fn is_suspect(text: &str) -> bool {
    text.len() <= LONGEST && (text.contains(BREAKS) || text.contains('>'))
}

pub(in crate::rules) fn ran(exec: &Syscall<'_>, context: &mut Context<'_>) -> Option<Detection> {
    detect(exec, context, |Argument { parameter, text }| {
        let command = shorten(command_in(text, exec)?, 200).into_owned();
        let act = Act::RunArgument { parameter: parameter.clone(), command };
        Some(Detection::new(file_name(exec.on.argv.first()?), act))
    })
}

pub(in crate::rules) fn redirected(
    open: &Syscall<'_>,
    context: &mut Context<'_>,
) -> Option<Detection> {
    detect(open, context, |Argument { parameter, text }| {
        let file = redirection_in(text, open)?;
        Some(Detection::new(file, Act::Redirect { parameter: parameter.clone() }))
    })
}

/// The first detection that `check` makes of a suspect, with the syscall and the request as evidence.
fn detect(
    event: &Event<'_>,
    context: &mut Context<'_>,
    check: impl Fn(&Argument) -> Option<Detection>,
) -> Option<Detection> {
    let Memory { suspects, guards, .. } = context.memory;
    suspects.find_map(event, |suspects, request| {
        let detection = suspects.commands.iter().find_map(&check)?;
        guards.learn_runs_arguments(request);
        Some(detection.at(event).citing([request.evidence.clone()]))
    })
}

fn is_shell(program: &str) -> bool {
    LISTS.shells.contains(program) || file_name(program) == "busybox"
}

/// The part of `text` that this exec runs.
fn command_in<'a>(text: &'a str, event: &'a Event<'_>) -> Option<&'a str> {
    let argv = &event.on.argv;
    // Code that was evaluated, such as `system('id')`, gives a shell just its string.
    if let [shell, option, script] = &argv[..]
        && is_shell(shell)
        && option == "-c"
        && ['\'', '"'].iter().any(|quote| text.contains(&format!("({quote}{script}{quote}")))
    {
        return Some(script);
    }
    if !is_shell(&event.process.program) {
        return None;
    }
    let (started, given) = argv.split_first()?;
    text.match_indices(BREAKS).find_map(|(at, _)| {
        let after = &text[at + 1..];
        let command = after.split(BREAKS).next()?;
        let plain = command.split(['#', '>', '<']).next()?;
        let unquoted = plain.split_whitespace().map(|word| word.trim_matches(['\'', '"']));
        let words = shlex::split(plain).unwrap_or_else(|| {
            unquoted.filter(|word| !word.is_empty()).map(str::to_owned).collect()
        });
        let (program, rest) = words.split_first()?;
        // The server's own words can follow only a command that the text does not end.
        let is_ended =
            after[plain.len()..].starts_with(|next| next == '#' || BREAKS.contains(&next));
        let is_same = file_name(program) == file_name(started)
            && if is_ended { given == rest } else { given.starts_with(rest) };
        // One word could be chance, unless the shell was handed the argument.
        let is_telling = || !rest.is_empty() || was_handed(text, event);
        (is_same && is_telling() && may_have_read(&text[at..at + 1 + plain.len()], event))
            .then(|| command.trim())
    })
}

fn was_handed(text: &str, event: &Event<'_>) -> bool {
    event.process.argv.iter().any(|word| word.contains(text))
}

/// Whether `piece`, a break and a command, can be in the shell's script. A text may just mention a
/// command that the server runs anyway. Only a script after `-c` shows, unless it was cut.
fn may_have_read(piece: &str, event: &Event<'_>) -> bool {
    let argv = &event.process.argv;
    let is_inline =
        |word: &String| word.starts_with('-') && !word.starts_with("--") && word.contains('c');
    let bare = |text: &str| text.replace([' ', '\\', '\'', '"'], "");
    !argv.get(1..).unwrap_or_default().iter().any(is_inline)
        || argv.iter().any(|word| word.ends_with('…') || bare(word).contains(&bare(piece)))
}

/// The file after a `>` in `text`, if this is a shell opening it. Builtins need no exec.
fn redirection_in<'a>(text: &'a str, event: &Event<'_>) -> Option<&'a str> {
    let asked = event.on.path.as_deref().filter(|path| *path != "/dev/null")?;
    if !is_shell(&event.process.program) || !was_handed(text, event) {
        return None;
    }
    let files = text.split('>').skip(1).filter_map(|rest| rest.split(BREAKS).next());
    let files = files.filter_map(|rest| rest.split_whitespace().next());
    files.map(|file| file.trim_matches(['\'', '"'])).find(|file| *file == asked)
}
