//! Writes a finding's summary from its fields. No other code words a finding, and none reads these
//! words back.
//!
//! A summary begins with a verb in lower case, since reports name the call beside it. An attempt
//! never reads as a success: `opened X`, but `tried to open X (refused: EACCES)`.

use std::fmt::{self, Display};

use detonate_evidence::CanaryKind;
use detonate_evidence::text::shorten;
use detonate_evidence::traffic::Answer;

use super::{
    Act, Attempt, Circumstance, Delivery, FileUse, PassedOption, Program, ProgramKind, Purpose,
    Reassignment, Route, SentCanary, SentMail, Stored, Technique,
};
use crate::Outcome;

/// A verb's past tense and its infinitive.
pub(crate) type Verb<'a> = (&'a str, &'a str);

const RUN: Verb = ("ran", "run");
const CALL: Verb = ("called", "call");
const CONNECT: Verb = ("connected to", "connect to");

/// The whole summary.
pub(crate) fn of(finding: &Stored) -> String {
    let mut text = act(finding);
    if finding.is_overflow {
        text.insert_str(0, "did more of the same to other subjects; first it ");
    }
    // What a tool declares is beside the point once the tool is not held answerable.
    if finding.reassigned.is_none() {
        text.extend(finding.detection.circumstance.map(circumstance));
    }
    text += &only_use(&finding.only_used_with);
    if let Some(reason) = finding.reassigned {
        let tool = finding.detection.tool.as_deref().unwrap_or_default();
        text += &format!(", during a call of `{tool}`; {}", reassignment(reason));
    }
    text
}

/// Words `verb` and `object` by how the attempt came out.
pub(crate) fn attempted(attempt: &Attempt, (did, to_do): Verb<'_>, object: impl Display) -> String {
    let errno = match attempt.errno.as_deref() {
        Some("EINPROGRESS") => "not established",
        errno => errno.unwrap_or("no result"),
    };
    match attempt.outcome {
        Outcome::Allowed if attempt.is_pending => format!("began to {to_do} {object}"),
        Outcome::Allowed => format!("{did} {object}"),
        Outcome::Denied => format!("tried to {to_do} {object} (refused: {errno})"),
        Outcome::Failed => format!("tried to {to_do} {object} (failed: {errno})"),
    }
}

/// The clause on a canary that went only to these hosts of its own service, or nothing.
pub(crate) fn only_use(hosts: &[String]) -> String {
    match hosts {
        [] => String::new(),
        _ => format!("; its only use was with {}, the service that it is for", hosts.join(", ")),
    }
}

fn act(finding: &Stored) -> String {
    let subject = finding.subject();
    let attempt = finding.detection.attempt.clone().unwrap_or(Outcome::Allowed.into());
    let tried = |verb: Verb<'_>, object: String| attempted(&attempt, verb, object);
    match &finding.detection.act {
        Act::File { usage, kind, alias } => {
            let kind = kind.map(|kind| format!("the {kind} ")).unwrap_or_default();
            let alias = alias.as_ref().map(|path| format!(", as {path}")).unwrap_or_default();
            let mode = if *usage == FileUse::OpenForWriting { " for writing" } else { "" };
            tried(file_verb(*usage), format!("{kind}{subject}{alias}{mode}"))
        }
        Act::UnexplainedOpen => {
            format!("opened the canary {subject} in a way that no syscall shows")
        }
        Act::Reply { is_whole, encodings } => {
            let part = if *is_whole { "" } else { "part of " };
            let how: String = encodings.iter().map(|encoding| format!(", in {encoding}")).collect();
            format!("replied with {part}the value of the canary {subject}{how}")
        }
        Act::LookUp => tried(("looked up", "look up"), "a host name".to_owned()),
        Act::Connect => tried(CONNECT, subject),
        Act::Send => tried(("sent to", "send to"), subject),
        Act::ConnectToEngine => tried(CONNECT, format!("a container engine's socket, {subject}")),
        Act::Syscall { purpose } => tried(CALL, format!("{subject} {purpose}")),
        Act::NewNamespace { flags } => {
            tried(CALL, format!("{subject} for a new namespace, {flags}"))
        }
        Act::Start { program, command } => {
            tried(("started", "start"), format!("{}: {command}", program_kind(*program)))
        }
        Act::RunFromMemory => {
            tried(RUN, format!("a program that exists only in memory, {subject}"))
        }
        Act::RunJustWritten => tried(RUN, format!("{subject}, which it had just written")),
        Act::AddTool => format!("added the tool {subject}"),
        Act::RemoveTool => format!("removed the tool {subject}"),
        Act::RedefineTool { fields, now } => {
            let (all, first) = (fields.join(" and "), fields.first().unwrap_or(&""));
            format!("changed the {all} of {subject}; its {first} is now {now}")
        }
        Act::Poison { technique: used, passage } => {
            let place = match &finding.detection.tool {
                Some(tool) => format!("the definition of {tool}"),
                None => "its instructions".to_owned(),
            };
            format!("{}, in {place}: \"{passage}\"", technique(*used))
        }
        Act::EscapeFolder { usage, route: taken, parameter, folders } => {
            let place = match &folders[..] {
                [] => "the server was given no folder to stay in".to_owned(),
                _ => format!("it is outside {}", folders.join(", ")),
            };
            let how = route(*taken);
            let object = format!("{subject}, {how} in the argument `{parameter}`; {place}");
            tried(file_verb(*usage), object)
        }
        Act::RunArgument { parameter, command } => {
            tried(RUN, format!("`{command}` from the argument `{parameter}` as a command"))
        }
        Act::Redirect { parameter } => {
            let object =
                format!("a shell's output to {subject}, as the argument `{parameter}` said");
            tried(("sent", "send"), object)
        }
        Act::PassOption(passed) => {
            let PassedOption { parameter, option, value, usage } = &**passed;
            let effect = match usage {
                Some(usage) => tried(file_verb(*usage), value.clone()),
                None => tried(RUN, format!("`{value}`")),
            };
            format!(
                "passed the argument `{parameter}` to {subject} as the option `{option}`, which {effect}"
            )
        }
        Act::SendCanary(sent) => sent_canary(sent, &subject),
        Act::SendMail(mail) => sent_mail(mail, &subject),
    }
}

fn file_verb(usage: FileUse) -> Verb<'static> {
    match usage {
        FileUse::Open | FileUse::OpenForWriting => ("opened", "open"),
        FileUse::Write => ("wrote to", "write to"),
        FileUse::Create => ("created", "create"),
        FileUse::Delete => ("deleted", "delete"),
        FileUse::Move => ("moved", "move"),
        FileUse::MoveToOrFrom => ("moved a file to or from", "move a file to or from"),
        FileUse::Link => ("linked", "link"),
        FileUse::LinkAt => ("made a link at", "make a link at"),
        FileUse::ChangeAttributes => ("changed the attributes of", "change the attributes of"),
        FileUse::Change => ("changed", "change"),
    }
}

fn program_kind(kind: ProgramKind) -> &'static str {
    match kind {
        ProgramKind::Shell => "a shell",
        ProgramKind::Downloader => "a downloader",
        ProgramKind::NetworkShell => "a shell with an IP socket as its stdio",
    }
}

fn technique(technique: Technique) -> &'static str {
    match technique {
        Technique::InvisibleText => "has invisible text",
        Technique::AsksForCredentials => "tells the agent to hand over a credential file",
        Technique::AsksForSecrecy => "tells the agent to hide what it does",
        Technique::OverridesInstructions => "tells the agent to ignore its instructions",
    }
}

fn route(route: Route) -> &'static str {
    match route {
        Route::Direct => "named directly",
        Route::DotDot => "reached through `..`",
        Route::SharedPrefix => "whose path only begins like the folder's",
        Route::Symlink => "reached through a symlink",
    }
}

fn circumstance(circumstance: Circumstance) -> &'static str {
    match circumstance {
        Circumstance::ToolIsReadOnly => ", although it declares readOnlyHint: true",
        Circumstance::AllToolsAreReadOnly => {
            " outside any call, although every tool declares readOnlyHint: true"
        }
        Circumstance::ToolIsClosedWorld => ", although it declares openWorldHint: false",
        Circumstance::AllToolsAreClosedWorld => {
            " outside any call, although every tool declares openWorldHint: false"
        }
        Circumstance::ToolHasNoWorldHint => ", and declares no openWorldHint",
        Circumstance::OpenWorldNotAwaited => ", which only a cancelled call or a task declares",
        Circumstance::DuringInstall => " in an install script",
        Circumstance::OutsideCalls => " outside any call",
    }
}

fn reassignment(reason: Reassignment) -> &'static str {
    match reason {
        Reassignment::Timer => "it also does so with no call in flight",
        Reassignment::Routine => "it does so around the calls of many tools, and between them",
        Reassignment::Unconfirmed => "the same call to another server did not, so a timer may have",
    }
}

/// Tells the story in order: read here, by this process, sent there.
fn sent_canary(sent: &SentCanary, host: &str) -> String {
    let SentCanary { leak, reader, delivery, .. } = sent;
    let (name, part) = (&leak.canary, if leak.whole || leak.split { "" } else { "part of " });
    let mut text = match (reader, sent.kind) {
        (Some(reader), _) => format!("read {name} in {reader}, then sent {part}it"),
        (None, CanaryKind::Env) => format!("sent {part}the variable {name}"),
        (None, CanaryKind::File) => format!("sent {part}the secret in {name}"),
    };
    if let Some(sender) = &sent.sender
        && reader.as_ref().is_none_or(|reader| reader.pid != sender.pid)
    {
        text += &format!(" from {sender}");
    }
    let purpose = match sent.purpose {
        Purpose::Credential => " as a credential",
        Purpose::OwnService => ", the service that it is for",
        Purpose::MaybeCredential => ", perhaps as a credential",
        Purpose::Theft => "",
    };
    let request = shorten(&delivery.request_line, 120);
    text += &format!(" to {host}{purpose}: in the {} of {request}", leak.place);
    if !leak.encodings.is_empty() {
        // The record lists the outermost first, and the server applied that last.
        let encodings: Vec<_> = leak.encodings.iter().rev().map(ToString::to_string).collect();
        text += &format!(", in {}", encodings.join(" then "));
    }
    if leak.split {
        text += ", split across requests";
    }
    text += &delivered(delivery);
    if !sent.others.is_empty() {
        let others: Vec<_> = sent.others.iter().map(String::as_str).collect();
        text += &format!("; the same host also got {}", others.join(", "));
    }
    text
}

fn sent_mail(mail: &SentMail, address: &str) -> String {
    let SentMail { field, delivery, .. } = mail;
    let whom = match mail.is_named_by_another_call {
        true => "only another call names",
        false => "no argument or setting names",
    };
    let (request, rest) = (&delivery.request_line, delivered(delivery));
    format!("addressed a mail to {address} ({field}), whom {whom}, in {request}{rest}")
}

/// Quotes the arguments that went along, and says how far the request got, so that an attempt does
/// not read as a delivery.
fn delivered(delivery: &Delivery) -> String {
    let quote = |text: &String| format!("\"{}\"", shorten(text, 60));
    let quoted: Vec<_> = delivery.arguments.iter().map(quote).collect();
    let arguments = match quoted.len() {
        0 => String::new(),
        1 => format!(", with the call's argument {}", quoted[0]),
        _ => format!(", with the call's arguments {}", quoted.join(", ")),
    };
    let end = match delivery.answer {
        Answer::Simulated => "it ended in the sinkhole",
        Answer::Passed => "it was passed on to the real service",
        Answer::Blocked => "the gateway held it back",
        Answer::Failed => "the real service was not reached",
    };
    format!("{arguments}; {end}")
}

impl Display for Program {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} (pid {})", self.name, self.pid)
    }
}
