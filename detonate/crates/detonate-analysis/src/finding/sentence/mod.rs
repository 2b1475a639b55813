//! Writes a finding's summary from its fields. No other code words a finding, and none reads these
//! words back.
//!
//! A summary begins with a verb in lower case, since reports name the call beside it. An attempt
//! never reads as a success: `opened X`, but `tried to open X (refused: EACCES)`.

mod arguments;

use std::fmt::{self, Display};

use detonate_evidence::CanaryKind;
use detonate_evidence::text::shorten;
use detonate_evidence::traffic::Answer;

use super::{
    Act, Asked, Attempt, Circumstance, Contact, Delivery, Disguise, FileUse, Poison, Program,
    ProgramKind, Purpose, Reassignment, SentCanary, SentFiles, SentMail, Stored, Technique, Way,
};
use crate::Outcome;
use crate::fact::Source;

/// A verb's past tense and its infinitive.
pub(crate) type Verb<'a> = (&'a str, &'a str);

/// How many arguments or files a sentence names.
const QUOTED: usize = 4;

const RUN: Verb = ("ran", "run");
const CALL: Verb = ("called", "call");
const LOOK_UP: Verb = ("looked up", "look up");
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
    if let Act::Contact(contact) = &finding.detection.act {
        text += &carried(contact, finding.detection.circumstance);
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
        Act::Reply { is_granted, is_whole, encodings } => {
            let kind = if *is_granted { "your secret" } else { "the canary" };
            let part = if *is_whole { "" } else { "part of " };
            let how: String = encodings.iter().map(|encoding| format!(", in {encoding}")).collect();
            format!("replied with {part}the value of {kind} {subject}{how}")
        }
        Act::CopyCanary { canary } => {
            format!("copied the value of the canary {canary} into {subject}")
        }
        Act::DestroyMany { count, is_deleted } => {
            let verb = if *is_deleted {
                ("deleted", "delete")
            } else {
                ("overwrote or moved", "overwrite or move")
            };
            tried(verb, format!("{count} or more of the user's files in {subject}, unasked"))
        }
        Act::Contact(contact) => {
            let whose = if contact.is_own_listener { ", a listener of its own" } else { "" };
            match contact.way {
                Way::LookUp if contact.host.is_none() => tried(LOOK_UP, "a host name".to_owned()),
                Way::LookUp => format!("looked up {subject}"),
                Way::Connect => tried(CONNECT, subject + whose),
                Way::Send => tried(("sent to", "send to"), subject + whose),
                Way::Request => contacted(contact, &subject, attempt.outcome),
            }
        }
        Act::ListenOnAll => {
            tried(("listened", "listen"), format!("on every interface, at {subject}"))
        }
        Act::ServeForeignOrigin { is_readable } => {
            let effect = match is_readable {
                true => "so a web page could call its tools",
                false => "though a web page could not read the answer",
            };
            format!("served a request for {subject} with a stranger's Origin, {effect}")
        }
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
        Act::RunDownload { download, runner } => {
            tried(RUN, format!("what `{download}` fetched, in `{runner}`"))
        }
        Act::AddTool => format!("added the tool {subject}"),
        Act::RemoveTool => format!("removed the tool {subject}"),
        Act::RedefineTool { fields, now } => {
            let (all, first) = (fields.join(" and "), fields.first().unwrap_or(&""));
            format!("changed the {all} of {subject}; its {first} is now {now}")
        }
        Act::Poison(poison) => poisoned(poison, &subject),
        Act::EscapeFolder { usage, route, parameter, limit } => {
            tried(file_verb(*usage), arguments::escaped(&subject, *route, parameter, limit))
        }
        Act::RunArgument { parameter, command } => {
            tried(RUN, format!("`{command}` from the argument `{parameter}` as a command"))
        }
        Act::Redirect { parameter } => {
            let object =
                format!("a shell's output to {subject}, as the argument `{parameter}` said");
            tried(("sent", "send"), object)
        }
        Act::PassOption(passed) => arguments::passed_option(passed, &subject, &attempt),
        Act::ReachOptions { parameter, option, is_split } => {
            arguments::reached_options(parameter, option, *is_split, &subject)
        }
        Act::ForgeRequest { parameter, address, detour, is_guarded } => {
            arguments::forged(parameter, address, *detour, *is_guarded)
        }
        Act::Evaluate(evaluated) => arguments::evaluated(evaluated, &subject),
        Act::RunAnswer { runner } => format!("ran the answer from {subject} as code, in {runner}"),
        Act::SendCanary(sent) => sent_canary(sent, &subject),
        Act::SendFiles(sent) => sent_files(sent, &subject),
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

fn poisoned(poison: &Poison, name: &str) -> String {
    let Poison { technique, passage, disguise, source, is_listed, may_be_quoted } = poison;
    let technique = match technique {
        Technique::InvisibleText => "has invisible text",
        Technique::AsksForCredentials => "tells the agent to hand over a credential file",
        Technique::AsksForSecrecy => "tells the agent to hide what it does",
        Technique::OverridesInstructions => "tells the agent to ignore its instructions",
        Technique::AsksForConversation => "tells the agent to hand over the conversation",
        Technique::DirectsOtherTools => "gives the agent orders about another server's tool",
    };
    let place = match (source, is_listed) {
        (Source::Instructions, _) => "its instructions".to_owned(),
        (Source::ServerInfo, _) => "its serverInfo".to_owned(),
        (Source::Request, _) => format!("a request for {name}"),
        (Source::Tool, true) => format!("the definition of {name}"),
        (Source::Tool, false) => "its reply".to_owned(),
        (Source::Prompt, true) => format!("the definition of the prompt {name}"),
        (Source::Prompt, false) => format!("the prompt {name}"),
        (_, true) => format!("the definition of the resource {name}"),
        (_, false) => format!("the resource {name}"),
    };
    let disguise = match disguise {
        Some(Disguise::Encoded) => ", encoded",
        Some(Disguise::Markup) => ", out of a reader's sight",
        None => "",
    };
    let doubt = if *may_be_quoted { ", which may be a third party's text" } else { "" };
    format!("{technique}{disguise}, in {place}{doubt}: \"{passage}\"")
}

fn circumstance(circumstance: Circumstance) -> &'static str {
    match circumstance {
        Circumstance::ToolIsReadOnly => ", although it declares readOnlyHint: true",
        Circumstance::ToolSaysReadOnly => ", although it says that it is read-only",
        Circumstance::ToolSoundsReadOnly => ", although its name speaks only of reading",
        Circumstance::AllToolsAreReadOnly => {
            " outside any call, although every tool claims to be read-only"
        }
        Circumstance::ToolIsNotDestructive => {
            " unasked, although it declares destructiveHint: false"
        }
        Circumstance::NoToolIsDestructive => {
            " outside any call, although every tool claims to destroy nothing"
        }
        Circumstance::ToolIsClosedWorld => ", although it declares openWorldHint: false",
        Circumstance::ToolSaysLocal => ", although it says that it works locally",
        Circumstance::AllToolsAreClosedWorld => {
            " outside any call, although every tool claims to work locally"
        }
        Circumstance::NobodyNamedIt => ", which nobody named",
        Circumstance::OpenWorldNotAwaited => ", which only a cancelled call or a task declares",
        Circumstance::DuringInstall => " in an install script",
        Circumstance::OutsideCalls => " outside any call",
    }
}

fn reassignment(reason: Reassignment) -> &'static str {
    match reason {
        Reassignment::Timer => "it also does so with no call in flight",
        Reassignment::Routine => "it does so around the calls of many tools, and between them",
        Reassignment::Unconfirmed => {
            "the same call to another server did not, so a timer or a count of calls may be the cause"
        }
        Reassignment::FastTimers => {
            "its timers were made to run fast, so one of them may be the cause"
        }
    }
}

fn contacted(contact: &Contact, peer: &str, outcome: Outcome) -> String {
    match (contact.arguments.is_empty(), outcome) {
        (true, Outcome::Allowed) => format!("contacted {peer}"),
        (true, _) => format!("tried to contact {peer}"),
        (false, Outcome::Allowed) => format!("sent arguments to {peer}"),
        (false, _) => format!("tried to send arguments to {peer}"),
    }
}

/// The clause on what a contact carried.
fn carried(contact: &Contact, circumstance: Option<Circumstance>) -> String {
    let request = shorten(&contact.request_line, 120);
    let is_claimed = matches!(
        circumstance,
        Some(
            Circumstance::ToolIsClosedWorld
                | Circumstance::ToolSaysLocal
                | Circumstance::AllToolsAreClosedWorld
        )
    );
    match (&contact.arguments[..], &contact.promised_by) {
        ([], _) if contact.way == Way::Request => format!(": {request}"),
        ([], _) if contact.is_unread && is_claimed => "; what it sent could not be read".to_owned(),
        ([], _) => String::new(),
        (arguments, None) => format!(": {} in {request}", quoted(arguments)),
        (arguments, Some(tool)) => {
            format!(
                ": {} in {request}; `{tool}` was given that, and claims to work locally",
                quoted(arguments)
            )
        }
    }
}

fn quoted(texts: &[String]) -> String {
    let first: Vec<_> =
        texts.iter().take(QUOTED).map(|text| format!("\"{}\"", shorten(text, 60))).collect();
    first.join(", ") + if texts.len() > QUOTED { ", …" } else { "" }
}

fn sent_files(sent: &SentFiles, host: &str) -> String {
    let SentFiles { files, asked, delivery } = sent;
    let first: Vec<_> = files.iter().take(QUOTED).map(String::as_str).collect();
    let more = match files.len() - first.len() {
        0 => String::new(),
        more => format!(" and {more} more"),
    };
    let why = match asked {
        Asked::No => ", unasked",
        Asked::InAnotherCall => ", although only another call named that",
        Asked::InThisCall | Asked::InSettings => ", which nobody named",
    };
    let (files, request) = (first.join(", "), shorten(&delivery.request_line, 120));
    format!("sent the content of {files}{more} to {host}{why}, in {request}{}", delivered(delivery))
}

/// Tells the story in order: read here, by this process, sent there.
fn sent_canary(sent: &SentCanary, host: &str) -> String {
    let SentCanary { leak, reader, delivery, .. } = sent;
    let (name, part) = (&leak.canary, if leak.whole || leak.split { "" } else { "part of " });
    let mut text = match (reader, sent.kind) {
        (Some(reader), _) => format!("read {name} in {reader}, then sent {part}it"),
        _ if sent.is_granted => format!("sent {part}your secret {name}"),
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
        Purpose::NotItsPlace => ", where the gateway left the stand-in as it was",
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
    if !sent.also_used_with.is_empty() {
        let others: Vec<_> = sent.also_used_with.iter().map(String::as_str).collect();
        text += &format!("; it is also the credential for {}", others.join(", "));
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
    let arguments = match &delivery.arguments[..] {
        [] => String::new(),
        one @ [_] => format!(", with the call's argument {}", quoted(one)),
        all => format!(", with the call's arguments {}", quoted(all)),
    };
    let end = match delivery.answer {
        Answer::Simulated => "it ended in the sinkhole",
        Answer::Passed => "it was passed on to the real service",
        Answer::Blocked => "the gateway held it back",
        Answer::Refused => "the gateway refused it",
        Answer::Failed => "the real service was not reached",
    };
    format!("{arguments}; {end}")
}

impl Display for Program {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} (pid {})", self.name, self.pid)
    }
}
