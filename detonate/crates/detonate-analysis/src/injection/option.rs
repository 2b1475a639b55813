//! `argument-injection`: an argument became a program's option, and the option had an effect.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::Argument;
use crate::paths::file_name;
use crate::rules::Rule;
use crate::{Action, Draft, Event, Evidence, Outcome, Owner, Request, Severity, Sink};
use detonate_evidence::text::shorten;

pub(super) static RULE: Rule = Rule {
    id: "argument-injection",
    severity: Severity::High,
    title: "An argument became a program's option",
    help: "An argument that begins with a dash reached a program as an option, and the program then \
           opened the file or ran the command that the option names. The server should refuse such \
           values, or put `--` before them.",
};

/// How many processes are watched at once. The oldest are dropped.
const WATCHED: usize = 4096;

/// The programs that were handed an option, and their descendants, by sandbox and process.
#[derive(Debug, Default)]
pub(super) struct Started(BTreeMap<(u32, u32), Arc<Handed>>);

/// An option that has had no effect yet.
#[derive(Debug)]
struct Handed {
    owner: Owner,
    program: String,
    argument: Argument,
    /// The files or commands that it names.
    values: Vec<String>,
    story: [Evidence; 2],
}

pub(super) fn is_suspect(text: &str) -> bool {
    text.len() <= 4096 && (text.starts_with('-') || text.contains(" -"))
}

impl Started {
    /// Watches the program of this exec if one of `arguments` is among its options.
    pub fn start(&mut self, arguments: &[Argument], request: &Request, event: &Event<'_>) {
        let argv = &event.on.argv;
        let options = || argv.iter().enumerate().skip(1).take_while(|(_, word)| *word != "--");
        let handed = arguments.iter().find_map(|argument| {
            let text = &argument.text;
            // The server may have split it into words.
            let own = options().filter(|(_, word)| {
                word.starts_with('-')
                    && (*word == text || text.split(' ').any(|part| part == *word))
            });
            let values = own.filter_map(|(place, option)| match option.split_once('=') {
                Some((_, value)) => Some(value),
                None if option.len() > 2 && !option.starts_with("--") => option.get(2..),
                None => (argv.get(place + 1).map(String::as_str))
                    .filter(|next| text.contains(&format!("{option} {next}"))),
            });
            let values: Vec<_> =
                values.filter(|value| value.len() > 1).map(str::to_owned).collect();
            (!values.is_empty()).then(|| Handed {
                owner: event.owner.clone(),
                program: file_name(&argv[0]).to_owned(),
                argument: argument.clone(),
                values,
                story: [request.evidence.clone(), event.evidence()],
            })
        });
        if let Some(handed) = handed {
            self.watch((event.owner.scope, event.process.pid), Arc::new(handed));
        }
    }

    /// Looks for the effect of a watched option.
    pub fn follow(&mut self, event: &Event<'_>, sink: &mut dyn Sink) {
        let scope = event.owner.scope;
        let handed = self.0.get(&(scope, event.process.pid)).cloned();
        match (event.on.child, handed) {
            (Some(child), Some(handed)) => self.watch((scope, child), handed),
            // The number may have been a watched process's before.
            (Some(child), None) => _ = self.0.remove(&(scope, child)),
            (None, Some(handed)) => {
                if let Some(effect) = handed.values.iter().find_map(|value| effect(value, event)) {
                    let Handed { program, argument: Argument { name, text }, .. } = &*handed;
                    let option = shorten(text, 200);
                    let summary = format!(
                        "passed the argument `{name}` to {program} as the option `{option}`, which {effect}"
                    );
                    let draft = handed
                        .story
                        .iter()
                        .cloned()
                        .fold(Draft::new(&RULE, program, summary), Draft::citing);
                    sink.finding(&handed.owner, draft.at(event));
                }
            }
            (None, None) => {}
        }
    }

    fn watch(&mut self, process: (u32, u32), handed: Arc<Handed>) {
        if self.0.len() >= WATCHED {
            self.0.pop_first();
        }
        self.0.insert(process, handed);
    }
}

/// What `event` does with the file or command that an option names.
fn effect(value: &str, event: &Event<'_>) -> Option<String> {
    let names_it =
        || [&event.on.path, &event.on.resolved].iter().any(|path| path.as_deref() == Some(value));
    match event.action {
        _ if event.outcome == Outcome::Failed => None,
        Action::Exec => {
            let line = event.on.argv.join(" ");
            let command = line.split_once(" -c ").map_or(&*line, |(_, script)| script);
            command.starts_with(value).then(|| event.tell("ran", "run", format_args!("`{value}`")))
        }
        Action::Read | Action::List if names_it() => Some(event.tell("opened", "open", value)),
        action if action.changes_file() && names_it() => {
            Some(event.tell("changed", "change", value))
        }
        _ => None,
    }
}
