//! The one place where secrets leave a report. Every format, summary, lock and live line is made from
//! a [`Report`] or an [`Update`], and the analyzer masks both whole before it hands them out.

use detonate_evidence::maskable;

use super::*;
use crate::Update;

maskable! {
    Report {
        text: run, server, sandbox, capture, profile, findings, handshake, advertised_tools,
            advertised_prompts, advertised_resources, advertised_templates, coverage, tools,
            tool_calls, other_calls, background, background_folded, processes, exchanges;
        fixed: schema, verdict;
    }
    Update { text: call, request_id, findings; fixed:; }
    RunInfo { text: error; fixed: id, command, version, started, ended, state; }
    Capture {
        text: gaps, not_observed;
        fixed: complete, events, lost, paused_seconds, skipped_lines;
    }
    Finding {
        text: request_id, tool, summary, subject, candidates, evidence, accepted, reproduce, tools,
            request_ids, other_subjects;
        fixed: rule, severity, call_index, phase, outcome, count;
    }
    Evidence { text: text; fixed: file, line; }
    Call {
        text: id, tool, arguments, request, response, rounds, evidence, overlaps, observations, folded;
        fixed: index, method, intent, status, started, finished, scope, attribution;
    }
    Round { text: request, response; fixed:; }
    Exchange { text: method, id, request, response; fixed: started, finished; }
    Observation {
        text: path, resolved_path, source, argv, address, host, detail, wire, candidates, evidence;
        fixed: phase, time, pid, syscall, action, outcome, errno, count, candidate_count;
    }
    Wire { text: summary, endpoint, recipients, arguments, body, sent_at; fixed: protocol, simulated; }
    Folded { text: for_lock; fixed: noise, unlisted, dropped_for_lock; }
    Process {
        text: program, argv, request_id, evidence;
        fixed: pid, parent, scope, started, ended, exit;
    }
    // `made_unasked` is shown nowhere, and must go on naming real files.
    Profile {
        text: hosts, credentials, files, programs, listeners, refusals;
        fixed: coverage, omitted, made_unasked;
    }
    Involvement { text: tools, evidence; fixed: phases; }
    HostProfile {
        text: host, involvement;
        fixed: relation, own_by_credential, receives, suspect, credentials, replaceable, telemetry, ports,
            requests, severity;
    }
    CredentialProfile { text: hosts; fixed: name, followed; }
    FileProfile { text: path, involvement; fixed: owner, read, changed; }
    ProgramProfile { text: program, involvement; fixed:; }
    ListenerProfile { text: address, involvement; fixed:; }
    ToolProfile {
        text: name, description, reads, writes, programs, network, system;
        fixed: declared, calls, overlapped, severity;
    }
    Touched { text: first; fixed: count; }
    Coverage { text: tool, reason; fixed: status; }
}
