//! The details of the acts that reach another host: a mere contact, and the sending of a secret, of the
//! user's files or of a mail. A *delivery* is the request that carried something, and how far it got.

use std::collections::BTreeSet;

use detonate_evidence::CanaryKind;
use detonate_evidence::clock::Timestamp;
use detonate_evidence::traffic::{Answer, Leak};

use crate::fact::{Issuer, Transmission};

/// A contact with the subject.
#[derive(Clone, Debug)]
pub(crate) struct Contact {
    pub way: Way,
    pub time: Timestamp,
    /// The host, if the gateway named it.
    pub host: Option<String>,
    pub port: Option<u16>,
    /// The program that made it, if a syscall shows it.
    pub program: Option<String>,
    pub request_line: String,
    /// The calls' arguments that it carried.
    pub arguments: Vec<String>,
    /// The tool that had got one of them in an earlier call, and claims to work locally.
    pub promised_by: Option<String>,
    /// Whether what was sent could not be read.
    pub is_unread: bool,
    /// Whether it held a canary as data.
    pub has_canary: bool,
    /// Whether the tool says in words that it works locally, which rules out the server's own hosts too.
    pub says_local: bool,
    /// Whether the claim that it goes against may not bind it.
    pub is_doubtful: bool,
    pub is_own_listener: bool,
}

impl Contact {
    pub fn new(way: Way, time: Timestamp, port: Option<u16>) -> Self {
        let (host, program, request_line, arguments, promised_by) = Default::default();
        let (is_unread, has_canary, says_local, is_doubtful, is_own_listener) = Default::default();
        Self {
            way,
            time,
            host,
            port,
            program,
            request_line,
            arguments,
            promised_by,
            is_unread,
            has_canary,
            says_local,
            is_doubtful,
            is_own_listener,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Way {
    LookUp,
    Connect,
    Send,
    /// Anything else that the gateway recorded.
    Request,
}

/// Content of the user's files that was sent to the subject.
#[derive(Clone, Debug)]
pub(crate) struct SentFiles {
    pub files: BTreeSet<String>,
    pub asked: Asked,
    pub delivery: Delivery,
}

/// Who named a file that was sent, from worst to harmless.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Asked {
    No,
    InAnotherCall,
    InThisCall,
    InSettings,
}

/// A canary, or a secret of the user's, that was sent to the subject.
#[derive(Clone, Debug)]
pub(crate) struct SentCanary {
    pub leak: Leak,
    pub kind: CanaryKind,
    /// Whether the user gave it, or the secret that it stands in for.
    pub is_granted: bool,
    pub purpose: Purpose,
    /// The process that opened the canary.
    pub reader: Option<Program>,
    pub sender: Option<Program>,
    pub delivery: Delivery,
    /// The canaries of the repeats that were merged into this one.
    pub others: BTreeSet<String>,
    /// The other domains with which it was a credential.
    pub also_used_with: BTreeSet<String>,
}

/// Why a canary was sent, from harmless to worst.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Purpose {
    /// It was granted, and stands where a credential does.
    Credential,
    /// It was a request's credential with the service that it is for.
    OwnService,
    /// It was granted, and stands in a URL's path, as a few services want it.
    MaybeCredential,
    Theft,
    /// It stands in for a held secret, and went elsewhere than that may.
    NotItsPlace,
}

/// A mail that was addressed to the subject.
#[derive(Clone, Debug)]
pub(crate) struct SentMail {
    /// Such as `Bcc`.
    pub field: String,
    pub is_named_by_another_call: bool,
    pub delivery: Delivery,
}

/// A process, by name and number.
#[derive(Clone, Debug)]
pub(crate) struct Program {
    pub name: Box<str>,
    pub pid: u32,
}

impl From<&Issuer> for Program {
    fn from(issuer: &Issuer) -> Self {
        Self { name: issuer.program.clone(), pid: issuer.pid }
    }
}

/// The request that carried something out, and how far it got.
#[derive(Clone, Debug)]
pub(crate) struct Delivery {
    pub host: String,
    pub port: Option<u16>,
    pub time: Timestamp,
    pub request_line: String,
    /// The call's own arguments that it carried.
    pub arguments: Vec<String>,
    pub answer: Answer,
}

impl From<&Transmission<'_>> for Delivery {
    fn from(sent: &Transmission<'_>) -> Self {
        Self {
            host: sent.record.host.clone(),
            port: sent.port(),
            time: sent.record.time,
            request_line: sent.request_line.clone(),
            arguments: sent.arguments.clone(),
            // The gateway answers every DNS question itself, even about a host that is allowed.
            answer: if sent.is_lookup() { Answer::Simulated } else { sent.record.answer },
        }
    }
}
