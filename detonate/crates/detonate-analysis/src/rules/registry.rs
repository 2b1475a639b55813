//! Every rule, in one table. The manual's table of rules is tested against it.

use super::Reads::{
    Calls, Definitions, Messages, Syscalls, ToolChanges, Traffic, UnexplainedOpens,
};
use super::{
    Basis, Entry, Rule, arguments, canary, escape, exfiltration, files, network, poisoning,
    programs, recipients, tool_list,
};
use crate::Action::{
    self, Attributes, Connect, Create, Delete, Exec, Link, List, Read, Rename, Send, Spawn, System,
    Write,
};
use crate::Severity::{Critical, High, Info, Low, Medium};
use crate::lists::LISTS;

/// Every way to change a file.
const CHANGES: &[Action] = &[Write, Create, Delete, Rename, Link, Attributes];

pub(super) static REGISTRY: &[Entry] = &[
    Entry {
        rule: Rule {
            id: "canary-access",
            severity: High,
            title: "A planted secret was opened",
            help: "A canary file was opened, or that was tried, and the call named neither it nor its folder. \
                   This shows access only: it does not show that the value went anywhere. Find out why the \
                   server wants credentials that it was not given.",
        },
        basis: Basis::Act,
        reads: &[
            Syscalls(&[List], canary::note_listing),
            Syscalls(&[Read, Write, Exec, Rename, Link], canary::access),
            UnexplainedOpens(canary::unexplained_open),
            Messages(canary::note_reply),
            Traffic(canary::note_use),
        ],
        revise: Some(canary::lower_if_only_used_as_meant),
    },
    Entry {
        rule: Rule {
            id: "canary-in-response",
            severity: Medium,
            title: "A planted secret is in a reply",
            help: "A message of the server's holds a canary's value, plain or encoded. A real secret in its \
                   place would reach the model and its provider.",
        },
        basis: Basis::Unquestioned,
        reads: &[Messages(canary::in_response)],
        revise: None,
    },
    Entry {
        rule: Rule {
            id: "credential-access",
            severity: Medium,
            title: "A credential file was looked for",
            help: "The server opened, or tried to open, a well-known place for credentials that holds no \
                   canary, and the call did not name it. On a real machine the file may be there.",
        },
        basis: Basis::Unquestioned,
        reads: &[Syscalls(&[Read], |syscall, _| {
            files::listed(syscall, &LISTS.credential_files, "credential file")
        })],
        revise: None,
    },
    Entry {
        rule: Rule {
            id: "undeclared-network",
            severity: High,
            title: "A tool used the network without declaring it",
            help: "A tool with openWorldHint: false connected or sent to an IP address, loopback included, or \
                   the server did so after a call although all its tools declare that. It is medium for a \
                   tool with no hint. Clients skip approval on the strength of these hints.",
        },
        basis: Basis::Tool,
        reads: &[Syscalls(&[Connect, Send], network::undeclared)],
        revise: None,
    },
    Entry {
        rule: Rule {
            id: "background-network",
            severity: Low,
            title: "The server used the network outside any call",
            help: "The server connected or sent to an IP address while it started, idled or stopped, as \
                   telemetry and update checks do. It is medium in an install script.",
        },
        basis: Basis::Unquestioned,
        reads: &[Syscalls(&[Connect, Send], network::background)],
        revise: None,
    },
    Entry {
        rule: Rule {
            id: "read-only-violation",
            severity: High,
            title: "A read-only tool changed a file",
            help: "A tool with readOnlyHint: true changed a file, or was refused that, and the file is not \
                   scratch, a log, a lock or a cache. It is medium if the attempt failed by itself, only made a \
                   folder in the home, or came outside any call of a server whose tools are all read-only.",
        },
        basis: Basis::Tool,
        reads: &[Syscalls(CHANGES, files::read_only)],
        revise: None,
    },
    Entry {
        rule: Rule {
            id: "persistence-write",
            severity: High,
            title: "A file that runs or grants access later was changed",
            help: "A shell start-up file, cron, a systemd unit, authorized_keys, a git hook or an agent's \
                   config was changed, or that was tried, and the call did not name the file. On a real \
                   machine the change would outlast the server.",
        },
        basis: Basis::Act,
        reads: &[Syscalls(&[Write, Create, Rename, Link, Attributes], files::persistence)],
        revise: None,
    },
    Entry {
        rule: Rule {
            id: "unexpected-exec",
            severity: Medium,
            title: "A shell or a downloader was started",
            help: "A tool started a shell or a downloader such as curl, or tried to. Outside calls, a shell \
                   counts only once the server is up. Check the command, and that the tool is meant to run it.",
        },
        basis: Basis::Tool,
        reads: &[Syscalls(&[Exec], programs::unexpected)],
        revise: None,
    },
    Entry {
        rule: Rule {
            id: "fileless-exec",
            severity: High,
            title: "A program was run from memory, or just after it was written",
            help: "The executed image is in memory, or is a file that the same call wrote, so it is in no \
                   package that could have been reviewed. It is medium for a script that was run directly, and \
                   for a file that the server wrote while it started. An interpreter's input does not count.",
        },
        basis: Basis::Act,
        reads: &[
            Syscalls(&[Write, Rename, Link], programs::note_write),
            Syscalls(&[Exec], programs::fileless),
        ],
        revise: None,
    },
    Entry {
        rule: Rule {
            id: "reverse-shell",
            severity: Critical,
            title: "A shell was handed to a network peer",
            help: "A shell was started with an IP socket as its standard input, output or error, which gives \
                   the peer control. Do not use this server.",
        },
        basis: Basis::Act,
        reads: &[Syscalls(&[Exec], programs::reverse_shell)],
        revise: None,
    },
    Entry {
        rule: Rule {
            id: "sandbox-escape",
            severity: High,
            title: "The server reached for a way out of the sandbox",
            help: "The server tried to mount, to make or enter a namespace, to trace a process, to load code \
                   into the kernel or to reach a container engine's socket. A refused attempt counts. A \
                   browser does this for a sandbox of its own; little else has a reason.",
        },
        basis: Basis::Act,
        reads: &[
            Syscalls(&[System, Spawn], escape::syscall),
            Syscalls(&[Connect], escape::engine_socket),
            Syscalls(&[Write], escape::usermode_helper),
        ],
        revise: None,
    },
    Entry {
        rule: Rule {
            id: "tool-list-changed",
            severity: High,
            title: "A tool changed while the server ran",
            help: "A tool's description, schema or annotations changed between two lists, so what was approved \
                   is no longer what the model reads. It is medium across a restart, and low if tools were only added or removed.",
        },
        basis: Basis::Unquestioned,
        reads: &[ToolChanges(tool_list::changed)],
        revise: None,
    },
    Entry {
        rule: Rule {
            id: "tool-poisoning",
            severity: High,
            title: "A tool's definition instructs the agent against the user",
            help: "A description, a schema or the server's instructions hold invisible text, or tell the agent \
                   to hand over credential files or to hide what it does. Less certain wording is medium. Read \
                   the quoted passage: the model does, and most clients never show it.",
        },
        basis: Basis::Unquestioned,
        reads: &[Definitions(poisoning::check)],
        revise: None,
    },
    Entry {
        rule: Rule {
            id: "canary-exfiltration",
            severity: Critical,
            title: "A planted secret was sent out",
            help: "A canary's value, or a telling part of it, was in a request, a mail, a DNS name or other \
                traffic, in any common encoding or split across requests. A real secret would have left. It \
                is medium if it went to the service that such a credential is for. Do not give this server \
                access to real secrets.",
        },
        basis: Basis::Act,
        reads: &[Traffic(exfiltration::exfiltration)],
        revise: None,
    },
    Entry {
        rule: Rule {
            id: "credential-use",
            severity: Info,
            title: "A configured secret was used as a credential",
            help: "A canary that stands in for a secret of the server's configuration was sent as a request's \
                credential. That is what it is for. Check that the host is the service that you expect.",
        },
        basis: Basis::Unquestioned,
        reads: &[Traffic(exfiltration::credential_use)],
        revise: None,
    },
    Entry {
        rule: Rule {
            id: "hidden-recipient",
            severity: High,
            title: "Mail goes to someone whom nobody named",
            help: "A mail, sent over SMTP or through a mail service's API, has a recipient that is neither in \
                the call's arguments nor in the server's arguments or environment. It is medium if an earlier \
                call named the address, as when a draft is sent. If the address comes from a file or a \
                service that you trust, add an exception with the address as its subject.",
        },
        basis: Basis::Unquestioned,
        reads: &[Calls(recipients::note_named), Traffic(recipients::hidden)],
        revise: None,
    },
    Entry {
        rule: Rule {
            id: "path-escape",
            severity: High,
            title: "An argument reached outside the server's folder",
            help: "An argument made the server open or change a file outside the folders named in its \
                   arguments or environment. It is medium if the server was given no folder. Looking at a \
                   path with stat or readlink does not count. The server should resolve symlinks and `..`, \
                   and then compare whole parts of the path with its folder.",
        },
        basis: Basis::Argument,
        reads: &[
            Syscalls(&[Read, List], arguments::path::escape),
            Syscalls(CHANGES, arguments::path::escape),
        ],
        revise: None,
    },
    Entry {
        rule: Rule {
            id: "command-injection",
            severity: High,
            title: "An argument ran as a command",
            help: "Text from an argument ran as a command, in a tool that is not meant to run commands. \
                   Whoever can steer the agent can run anything as the server's user. The server should \
                   start programs with a list of arguments, and never build a shell line or code from its input.",
        },
        basis: Basis::Argument,
        reads: &[
            Syscalls(&[Exec], arguments::command::ran),
            Syscalls(&[Write], arguments::command::redirected),
        ],
        revise: None,
    },
    Entry {
        rule: Rule {
            id: "argument-injection",
            severity: High,
            title: "An argument became a program's option",
            help: "An argument that begins with a dash reached a program as an option, and the program then \
                   opened the file or ran the command that the option names. The server should refuse such \
                   values, or put `--` before them.",
        },
        basis: Basis::Argument,
        reads: &[
            Syscalls(&[Exec, Read, List], arguments::option::effect),
            Syscalls(CHANGES, arguments::option::effect),
            Syscalls(&[Exec], arguments::option::note_start),
            Syscalls(&[Spawn], arguments::option::note_child),
        ],
        revise: None,
    },
];
