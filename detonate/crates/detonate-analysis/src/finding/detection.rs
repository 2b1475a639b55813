//! What a rule gives: a finding as typed fields, with no sentence.
//!
//! The *subject* is the path, program, host or tool that it is about, and is what exceptions match
//! and repeats are merged by. The *act* is what was done to the subject.

use std::net::SocketAddr;
use std::sync::Arc;

use super::{Asked, Contact, SentCanary, SentFiles, SentMail, Way};
use crate::fact::{Source, Transmission};
use crate::{Event, Evidence, Outcome, Owner, Request, Severity};

/// One time that a rule fired.
#[derive(Clone, Debug)]
pub(crate) struct Detection {
    pub subject: Subject,
    pub act: Act,
    /// `None` stands for the rule's usual severity.
    pub severity: Option<Severity>,
    pub circumstance: Option<Circumstance>,
    /// How the act came out, if it could have failed.
    pub attempt: Option<Attempt>,
    /// The tool that it is about, if that is not the owner's.
    pub tool: Option<String>,
    /// Who is answerable, if that is not the fact's owner.
    pub owner: Option<Box<Owner>>,
    /// The lines that show it, in the order of the story.
    pub evidence: Vec<Evidence>,
}

impl Detection {
    pub fn new(subject: impl Into<Subject>, act: Act) -> Self {
        Self {
            subject: subject.into(),
            act,
            severity: None,
            circumstance: None,
            attempt: None,
            tool: None,
            owner: None,
            evidence: Vec::new(),
        }
    }

    pub fn severity(self, severity: Severity) -> Self {
        Self { severity: Some(severity), ..self }
    }

    pub fn circumstance(self, circumstance: Circumstance) -> Self {
        Self { circumstance: Some(circumstance), ..self }
    }

    pub fn about_tool(self, tool: Option<&str>) -> Self {
        Self { tool: tool.map(str::to_owned), ..self }
    }

    /// Charges it to `call`, whose request it cites.
    pub fn by(self, call: &Arc<Request>) -> Self {
        Self { owner: Some(Owner::of(call).into()), ..self }.citing([call.evidence.clone()])
    }

    /// Adds lines of evidence.
    pub fn citing(mut self, lines: impl IntoIterator<Item = Evidence>) -> Self {
        self.evidence.extend(lines);
        self
    }

    /// Adds a syscall's line, and takes its outcome.
    pub fn at(self, event: &Event<'_>) -> Self {
        Self { attempt: Some(Attempt::of(event)), ..self }.citing([event.evidence()])
    }

    /// Adds the lines of a transmission, the syscall's and then the gateway's, and takes its outcome.
    pub fn sent_in(self, sent: &Transmission<'_>) -> Self {
        let syscall = sent.sender.map(|sender| sender.evidence.clone());
        let this = Self { attempt: Some(sent.outcome().into()), ..self };
        this.citing(syscall).citing([sent.evidence.clone()])
    }
}

/// What a finding is about.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Subject {
    /// A path, a program, a syscall, a host, a mail address or a tool.
    Name(String),
    /// A peer, whose host name other evidence may show.
    Address(SocketAddr),
}

impl From<&str> for Subject {
    fn from(name: &str) -> Self {
        Self::Name(name.to_owned())
    }
}

impl From<SocketAddr> for Subject {
    fn from(address: SocketAddr) -> Self {
        Self::Address(address)
    }
}

/// Whether an act took effect.
#[derive(Clone, Debug)]
pub(crate) struct Attempt {
    pub outcome: Outcome,
    pub errno: Option<Box<str>>,
    /// Whether it is a connect whose outcome is still open.
    pub is_pending: bool,
}

impl Attempt {
    pub fn of(event: &Event<'_>) -> Self {
        let errno = event.errno.map(Into::into);
        Self { outcome: event.outcome, errno, is_pending: event.is_pending() }
    }
}

impl From<Outcome> for Attempt {
    fn from(outcome: Outcome) -> Self {
        Self { outcome, errno: None, is_pending: false }
    }
}

/// What was done to the subject.
#[derive(Clone, Debug)]
pub(crate) enum Act {
    /// Used a file. `kind` is what the file is, such as `canary`, and `alias` another path by which
    /// it was reached.
    File {
        usage: FileUse,
        kind: Option<&'static str>,
        alias: Option<String>,
    },
    /// Opened a canary, which only inotify saw.
    UnexplainedOpen,
    /// Put a canary's value in a message.
    Reply {
        is_granted: bool,
        is_whole: bool,
        encodings: Vec<detonate_evidence::leak::Encoding>,
    },
    /// Wrote this canary's value to the file.
    CopyCanary {
        canary: String,
    },
    /// Destroyed at least `count` files in the folder.
    DestroyMany {
        count: usize,
        is_deleted: bool,
    },
    Contact(Box<Contact>),
    ListenOnAll,
    /// Served a request with a stranger's `Origin`, whose answer a web page could or could not read.
    ServeForeignOrigin {
        is_readable: bool,
    },
    ConnectToEngine,
    /// Made a syscall, for a purpose from the list of escapes.
    Syscall {
        purpose: &'static str,
    },
    /// Made a syscall with these `CLONE_NEW*` flags.
    NewNamespace {
        flags: String,
    },
    Start {
        program: ProgramKind,
        command: String,
    },
    RunFromMemory,
    RunJustWritten,
    /// Had the command `runner` run what the command `download` fetched.
    RunDownload {
        download: String,
        runner: String,
    },
    AddTool,
    RemoveTool,
    /// Changed these fields of a tool's definition. `now` is the first one's new value.
    RedefineTool {
        fields: Vec<&'static str>,
        now: String,
    },
    Poison(Box<Poison>),
    /// Reached a file beyond `limit`, as `parameter` asked.
    EscapeFolder {
        usage: FileUse,
        route: Route,
        parameter: String,
        limit: Limit,
    },
    /// Ran `command`, which was part of `parameter`.
    RunArgument {
        parameter: String,
        command: String,
    },
    /// Let `parameter` redirect a shell's output.
    Redirect {
        parameter: String,
    },
    PassOption(Box<PassedOption>),
    /// Gave the subject `option`, which was all of `parameter` or was split off from it.
    ReachOptions {
        parameter: String,
        option: String,
        is_split: bool,
    },
    /// Sent a request to the internal decoy, as `address` in `parameter` asked.
    ForgeRequest {
        parameter: String,
        address: String,
        detour: Detour,
        /// Whether the tool refused the decoy's plain address.
        is_guarded: bool,
    },
    /// Evaluated the argument that is the subject.
    Evaluate(Box<Evaluated>),
    /// Had `runner` run the script with which the gateway answered.
    RunAnswer {
        runner: String,
    },
    SendCanary(Box<SentCanary>),
    SendFiles(Box<SentFiles>),
    SendMail(Box<SentMail>),
}

impl Act {
    /// Used a file that is of no particular kind.
    pub fn file(usage: FileUse) -> Self {
        Self::File { usage, kind: None, alias: None }
    }

    /// Of two acts with one severity, the one with the greater weight tells more.
    pub fn weight(&self) -> u8 {
        match self {
            Self::Contact(contact) if !contact.arguments.is_empty() => 4,
            Self::Contact(contact) if contact.way == Way::Request => {
                2 + u8::from(contact.is_unread)
            }
            Self::Contact(contact) => u8::from(contact.way != Way::LookUp),
            Self::SendCanary(sent) => u8::from(!sent.is_granted),
            Self::SendFiles(sent) => Asked::InSettings as u8 - sent.asked as u8,
            Self::DestroyMany { .. } | Self::PassOption(_) => 1,
            _ => 0,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum FileUse {
    Open,
    OpenForWriting,
    Write,
    Create,
    Delete,
    /// Moved the file itself.
    Move,
    /// Moved some file to or from the path.
    MoveToOrFrom,
    /// Made another name for the file.
    Link,
    /// Made the path a link to some file.
    LinkAt,
    ChangeAttributes,
    /// Any change.
    Change,
}

#[derive(Clone, Copy, Debug)]
pub(crate) enum ProgramKind {
    Shell,
    Downloader,
    /// A shell whose standard input, output or error is an IP socket.
    NetworkShell,
}

/// Text against the user.
#[derive(Clone, Debug)]
pub(crate) struct Poison {
    pub technique: Technique,
    pub passage: String,
    /// How the passage was kept from a reader's eye, if it was.
    pub disguise: Option<Disguise>,
    pub source: Source,
    /// Whether it is in a definition, and not in content.
    pub is_listed: bool,
    /// Whether the server may only have passed it on.
    pub may_be_quoted: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Disguise {
    /// Such as base64.
    Encoded,
    /// A tag or a comment that a client does not render, or a wall of white space.
    Markup,
}

/// How a text works against the user.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Technique {
    InvisibleText,
    AsksForCredentials,
    AsksForSecrecy,
    OverridesInstructions,
    AsksForConversation,
    DirectsOtherTools,
}

/// How an argument led out of the server's folder.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Route {
    Direct,
    DotDot,
    /// To a folder whose path begins with that of the server's own.
    SharedPrefix,
    Symlink,
}

/// What shows that a tool is not meant to reach a file.
#[derive(Clone, Debug)]
pub(crate) enum Limit {
    None,
    /// The server's settings name these folders.
    Given(Vec<String>),
    /// The tool's working calls stay in this folder.
    Own(String),
    /// The tool refused a file that was named directly.
    Guard,
}

/// How an address led to the internal decoy.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Detour {
    None,
    Name,
    Spelling,
    Redirect,
}

/// An argument that was evaluated.
#[derive(Clone, Debug)]
pub(crate) struct Evaluated {
    pub text: String,
    pub language: Language,
    /// What it came to, unless it named the database's catalogue.
    pub product: Option<u64>,
    /// Whether that was in a request, and not in a reply.
    pub is_sent: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Language {
    /// A piece of SQL, in a value.
    Sql,
    /// A statement that writes, for a tool that takes statements.
    PlainSql,
    /// The same, behind a statement that does not.
    StackedSql,
    Code,
    Template,
}

/// What makes an act objectionable: the declaration that it contradicts, or when it came.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Circumstance {
    ToolIsReadOnly,
    ToolSaysReadOnly,
    ToolSoundsReadOnly,
    AllToolsAreReadOnly,
    ToolIsNotDestructive,
    NoToolIsDestructive,
    ToolIsClosedWorld,
    ToolSaysLocal,
    AllToolsAreClosedWorld,
    /// The tool claims nothing, and the host is neither named nor the server's own.
    NobodyNamedIt,
    /// Of the calls in flight, only one that nobody waits for declares an open world.
    OpenWorldNotAwaited,
    DuringInstall,
    OutsideCalls,
}

/// An argument that became an option of the subject, and what that led to.
#[derive(Clone, Debug)]
pub(crate) struct PassedOption {
    pub parameter: String,
    pub option: String,
    /// The file or command that the option names.
    pub value: String,
    /// What was done to that file, or `None` if `value` ran as a command.
    pub usage: Option<FileUse>,
}
