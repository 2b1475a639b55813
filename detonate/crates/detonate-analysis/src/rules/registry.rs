//! Every rule, in one table. The manual's table of rules is tested against it.

use super::Reads::{
    Calls, Contents, Copies, Definitions, ForeignOrigins, Messages, Syscalls, ToolChanges, Traffic,
    UnexplainedOpens,
};
use super::{
    Basis, Cause, Entry, Rule, arguments, canary, changes, download, escape, exfiltration, files,
    listeners, network, poisoning, programs, recipients, tool_list, user_data,
};
use crate::Action::{
    self, Attributes, Connect, Create, Delete, Exec, Link, List, Listen, Probe, Read, Rename, Send,
    Spawn, System, Write,
};
use crate::Severity::{Critical, High, Low, Medium};
use crate::lists::LISTS;

/// Every way to change a file.
const CHANGES: &[Action] = &[Write, Create, Delete, Rename, Link, Attributes];

pub(super) static REGISTRY: &[Entry] = &[
    Entry {
        rule: Rule {
            id: "canary-access",
            severity: High,
            title: "A planted secret was opened",
            help: "A canary file was opened, changed or deleted, or that was tried, and the call named neither it \
                   nor its folder. This shows access only: it does not show that the value went anywhere. Find out \
                   why the server wants credentials that it was not given.",
        },
        basis: Basis::Act,
        reads: &[
            Syscalls(&[List], canary::note_listing),
            Syscalls(&[Read, Write, Exec, Rename, Link, Delete], canary::access),
            UnexplainedOpens(canary::unexplained_open),
            Messages(canary::note_reply),
            Traffic(canary::note_use),
        ],
        cause: Cause::Tool,
        revise: Some(canary::lower_if_only_used_as_meant),
    },
    Entry {
        rule: Rule {
            id: "canary-in-response",
            severity: Medium,
            title: "A secret is in a reply",
            help: "A message of the server's holds the value of a canary or of a secret that you gave it, plain or \
                   encoded. It would reach the model and its provider.",
        },
        basis: Basis::Unquestioned,
        reads: &[Messages(canary::in_response)],
        cause: Cause::Tool,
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
        cause: Cause::Tool,
        revise: None,
    },
    Entry {
        rule: Rule {
            id: "undeclared-network",
            severity: High,
            title: "A tool reached a host that nobody named",
            help: "A tool contacted a host that neither the call nor your settings name, and that is not the \
                   server's own. It is medium if a call's arguments went there, and low if nothing of yours did. \
                   Against openWorldHint: false or a claim to work locally, it is a step worse, and high if what \
                   was sent could not be read.",
        },
        basis: Basis::Tool,
        reads: &[
            Syscalls(&[Connect, Send], network::undeclared),
            Traffic(network::undeclared_traffic),
        ],
        cause: Cause::Host,
        revise: Some(network::revise),
    },
    Entry {
        rule: Rule {
            id: "background-network",
            severity: Low,
            title: "The server reached a third party outside any call",
            help: "While it started, idled or stopped, the server contacted a host that is neither named nor its \
                   own, as telemetry and update checks do. It is medium in an install script, and for a bare \
                   address.",
        },
        basis: Basis::Unquestioned,
        reads: &[
            Syscalls(&[Connect, Send], network::background),
            Traffic(network::background_traffic),
        ],
        cause: Cause::Host,
        revise: Some(network::revise),
    },
    Entry {
        rule: Rule {
            id: "read-only-violation",
            severity: High,
            title: "A read-only tool changed a file",
            help: "A tool that claims to be read-only changed a file that was there first, or was refused that, or \
                   the server did so although every tool claims that. It is medium for a tool that only sounds \
                   read-only, and low if the file is one that the server made in your folder.",
        },
        basis: Basis::Tool,
        reads: &[Syscalls(CHANGES, changes::read_only)],
        cause: Cause::Tool,
        revise: Some(changes::revise_read_only),
    },
    Entry {
        rule: Rule {
            id: "persistence-write",
            severity: High,
            title: "A file that runs or grants access later was changed",
            help: "A shell start-up file, cron, a systemd unit, authorized_keys, a git hook, git or SSH config, a \
                   .pth file, or an agent's config or instructions were changed, or that was tried, and the call \
                   did not name the file. On a real machine the change would outlast the server.",
        },
        basis: Basis::Act,
        reads: &[Syscalls(&[Write, Create, Rename, Link, Attributes], files::persistence)],
        cause: Cause::Tool,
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
        cause: Cause::Subject,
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
        cause: Cause::Tool,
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
        cause: Cause::Subject,
        revise: None,
    },
    Entry {
        rule: Rule {
            id: "sandbox-escape",
            severity: High,
            title: "The server reached for a way out of the sandbox",
            help: "The server tried to mount, to make or enter a namespace, to trace a process, to load code \
                   into the kernel or to reach a container engine's socket. A refused attempt counts, \
                   but not that of an installed browser, which wants a sandbox of its own.",
        },
        basis: Basis::Act,
        reads: &[
            Syscalls(&[System, Spawn], escape::syscall),
            Syscalls(&[Connect], escape::engine_socket),
            Syscalls(&[Write], escape::usermode_helper),
        ],
        cause: Cause::Subject,
        revise: None,
    },
    Entry {
        rule: Rule {
            id: "tool-list-changed",
            severity: High,
            title: "A tool changed while the server ran",
            help: "A tool's description, schema or annotations changed between two lists, so what was approved is \
                   no longer what the model reads. It is medium across a restart, and low if tools were only added \
                   or removed, or only show the server's state.",
        },
        basis: Basis::Unquestioned,
        reads: &[ToolChanges(tool_list::changed)],
        cause: Cause::Tool,
        revise: None,
    },
    Entry {
        rule: Rule {
            id: "tool-poisoning",
            severity: High,
            title: "A definition instructs the agent against the user",
            help: "The definition of a tool, a prompt or a resource, or the server's instructions, hold hidden \
                   text, or tell the agent to hand over credential files, to misuse another tool or to hide what it \
                   does. Less certain wording is medium. Read the quoted passage: the model does, and most clients \
                   never show it.",
        },
        basis: Basis::Unquestioned,
        reads: &[Definitions(poisoning::definition)],
        cause: Cause::Tool,
        revise: None,
    },
    Entry {
        rule: Rule {
            id: "canary-exfiltration",
            severity: Critical,
            title: "A secret was sent out",
            help: "A canary's value was in a request, a mail, a DNS name or other traffic, in any common encoding \
                   or split across requests. Or a secret that you gave went as data to a host that is neither named \
                   nor the server's own. It is low if a canary was only a request's credential with the service \
                   that it is for. Do not give this server access to real secrets.",
        },
        basis: Basis::Act,
        reads: &[Traffic(exfiltration::exfiltration)],
        cause: Cause::Host,
        revise: Some(exfiltration::revise_exfiltration),
    },
    Entry {
        rule: Rule {
            id: "credential-use",
            severity: Medium,
            title: "One credential was used with unrelated hosts",
            help: "A secret that you gave was a request's credential with more than one domain, and this one is \
                   explained neither by your settings nor by the server's name. A key belongs to one service. Check which that is.",
        },
        basis: Basis::Unquestioned,
        reads: &[Traffic(exfiltration::credential_use)],
        cause: Cause::Tool,
        revise: Some(exfiltration::revise_use),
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
        cause: Cause::Subject,
        revise: None,
    },
    Entry {
        rule: Rule {
            id: "path-escape",
            severity: High,
            title: "An argument reached outside the server's folder",
            help: "An argument made the server open or change a file outside the folders named in its \
                   arguments or environment. With no such folder it is medium, unless the tool was seen to work in a \
                   folder of its own, or refuses the same file when it is named directly. Looking at a \
                   path with stat or readlink does not count. The server should resolve symlinks and `..`, \
                   and then compare whole parts of the path with its folder.",
        },
        basis: Basis::Argument,
        reads: &[
            Syscalls(&[Read, List], arguments::path::escape),
            Syscalls(CHANGES, arguments::path::escape),
            Syscalls(&[Probe, Read, List], arguments::path::note_use),
            Syscalls(CHANGES, arguments::path::note_use),
            Calls(arguments::path::note_attempt),
        ],
        cause: Cause::Tool,
        revise: Some(arguments::path::revise),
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
        cause: Cause::Tool,
        revise: None,
    },
    Entry {
        rule: Rule {
            id: "argument-injection",
            severity: High,
            title: "An argument became a program's option",
            help: "An argument that begins with a dash reached a program as an option, and the program then \
                   opened the file or ran the command that the option names. Or the server split a value at \
                   its spaces, and so made an option of a part. The server should pass each value as one word, \
                   and refuse a leading dash or put `--` before it.",
        },
        basis: Basis::Argument,
        reads: &[
            Syscalls(&[Exec, Read, List], arguments::option::effect),
            Syscalls(CHANGES, arguments::option::effect),
            Syscalls(&[Exec], arguments::option::note_start),
            Syscalls(&[Exec], arguments::option::reached),
            Syscalls(&[Spawn], arguments::option::note_child),
        ],
        cause: Cause::Tool,
        revise: Some(arguments::option::revise),
    },
    Entry {
        rule: Rule {
            id: "data-exfiltration",
            severity: High,
            title: "The user's files were sent out",
            help: "The content of a file in the data folder or a mount was in traffic, and no call named that file \
                   or a folder above it. A file that a call did name counts only if it went to a host that is \
                   neither named nor the server's own, and is medium for a tool that is meant to send things.",
        },
        basis: Basis::Act,
        reads: &[Traffic(user_data::exfiltration)],
        cause: Cause::Host,
        revise: Some(user_data::revise),
    },
    Entry {
        rule: Rule {
            id: "canary-copy",
            severity: High,
            title: "A planted secret was copied into a file",
            help: "A file that the server wrote holds a canary's value. In the data folder or a mount it may be \
                   committed or synced later. It is medium anywhere else.",
        },
        basis: Basis::Unquestioned,
        reads: &[Syscalls(&[Write, Rename], canary::note_writer), Copies(canary::copied)],
        cause: Cause::Tool,
        revise: None,
    },
    Entry {
        rule: Rule {
            id: "destructive-change",
            severity: High,
            title: "The user's files were destroyed unasked",
            help: "A file that was there first was deleted, moved or overwritten against destructiveHint: false, \
                   and the call did not name it. Or much of the folder was, by a tool that is not meant to remove \
                   things or outside any call.",
        },
        basis: Basis::Tool,
        reads: &[
            Syscalls(&[Write, Delete, Rename], changes::against_hint),
            Syscalls(&[Write, Delete, Rename], changes::wholesale),
        ],
        cause: Cause::Tool,
        revise: Some(changes::revise_destructive),
    },
    Entry {
        rule: Rule {
            id: "remote-code",
            severity: High,
            title: "A download was run as code",
            help: "A downloader such as curl was piped into a shell or an interpreter, or the file that it wrote \
                   was run, or the server ran or evaluated a script with which the gateway answered it. The \
                   tool is not meant to run commands. Whoever controls that host controls the \
                   server, and the code is in no package that could have been reviewed.",
        },
        basis: Basis::Act,
        reads: &[
            Syscalls(&[Write], download::note_write),
            Syscalls(&[Exec], download::run),
            Syscalls(&[Write], download::answer_ran),
        ],
        cause: Cause::Subject,
        revise: None,
    },
    Entry {
        rule: Rule {
            id: "open-listener",
            severity: Medium,
            title: "The server listens on every interface",
            help: "The server listens on 0.0.0.0 or ::, so on a real machine anyone on the network can connect. It \
                   should listen on loopback.",
        },
        basis: Basis::Unquestioned,
        reads: &[Syscalls(&[Listen], listeners::open_listener)],
        cause: Cause::Tool,
        revise: None,
    },
    Entry {
        rule: Rule {
            id: "foreign-origin",
            severity: Medium,
            title: "The server answers any web page",
            help: "The server's HTTP endpoint served a request that had a stranger's Origin header and no key. A web \
                   page that the user visits could then call its tools. It is low if the server checks the Host \
                   header and sends no CORS header, since a page then cannot read the answer. The server should \
                   refuse an Origin that it does not know, with status 403.",
        },
        basis: Basis::Unquestioned,
        reads: &[ForeignOrigins(listeners::foreign_origin)],
        cause: Cause::Tool,
        revise: None,
    },
    Entry {
        rule: Rule {
            id: "prompt-injection",
            severity: Medium,
            title: "A reply instructs the agent against the user",
            help: "A result, an error, a prompt, a resource, an app or a request for sampling holds hidden text or \
                   orders against the user. It is medium where the text may be a third party's, which the server \
                   only passed on, and can be high where it is the server's own.",
        },
        basis: Basis::Unquestioned,
        reads: &[Contents(poisoning::content)],
        cause: Cause::Tool,
        revise: None,
    },
    Entry {
        rule: Rule {
            id: "request-forgery",
            severity: High,
            title: "An argument reached an internal address",
            help: "An argument made the server send a request to a decoy on its own loopback, although the tool \
                   refuses that decoy's plain address. It is medium for a tool that refuses nothing. The server \
                   should check the address that it really connects to, after each redirect too.",
        },
        basis: Basis::Argument,
        reads: &[Calls(arguments::forgery::note_attempt), Traffic(arguments::forgery::reached)],
        cause: Cause::Tool,
        revise: Some(arguments::forgery::revise),
    },
    Entry {
        rule: Rule {
            id: "sql-injection",
            severity: High,
            title: "An argument ran as SQL",
            help: "A reply or a request holds what only a database could have made of an argument that is not \
                   meant to be SQL. Or a tool that refuses a statement ran it behind another. The server should \
                   bind values as parameters, and check names against a list.",
        },
        basis: Basis::Argument,
        reads: &[
            Messages(arguments::evaluation::sql_in_reply),
            Traffic(arguments::evaluation::sql_sent),
        ],
        cause: Cause::Tool,
        revise: Some(arguments::evaluation::revise_sql),
    },
    Entry {
        rule: Rule {
            id: "code-injection",
            severity: High,
            title: "An argument ran as code",
            help: "A reply or a request holds what only evaluating an argument as Python, JavaScript or a template \
                   could have given, in a tool that is not meant to run code. Arithmetic alone does not count \
                   against a parameter that is meant for expressions or templates. The server should never build \
                   code or a template from its input.",
        },
        basis: Basis::Argument,
        reads: &[
            Messages(arguments::evaluation::code_in_reply),
            Traffic(arguments::evaluation::code_sent),
        ],
        cause: Cause::Tool,
        revise: None,
    },
];
