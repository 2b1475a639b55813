//! Describes a record of the gateway's: in one line, as an observation, and by the call's arguments that
//! it carries.

use percent_encoding::percent_decode_str;

use crate::fact::Transmission;
use crate::{Action, Evidence, Observation, Owner, Wire};
use detonate_evidence::Payload;
use detonate_evidence::text::shorten;
use detonate_evidence::traffic::{Answer, Content, Traffic, Transport};

/// An argument shorter than this turns up in traffic by chance.
const TELLING: usize = 4;
/// How many of a call's arguments are looked for, and how many are quoted.
const TRIED: usize = 200;
const QUOTED: usize = 8;

pub(crate) fn observation(sent: &Transmission<'_>) -> Observation {
    let Transmission { record, evidence, sender, .. } = sent;
    let bare = |evidence: &Evidence| Evidence::at(&evidence.file, evidence.line);
    let is_lookup = matches!(record.content, Content::Dns { .. });
    let action = if is_lookup { Action::Lookup } else { Action::Request };
    let body = record.content.body().and_then(|body| match &body.start {
        Payload::Text(text) if !text.is_empty() => Some(shorten(text, 1000).into_owned()),
        Payload::Text(_) | Payload::Base64(_) => None,
    });
    let wire = Wire {
        protocol: protocol(record).into(),
        summary: sent.request_line.clone(),
        endpoint: endpoint(record),
        recipients: record.recipients.iter().map(|to| to.address.clone()).collect(),
        arguments: sent.arguments.clone(),
        body,
        simulated: record.answer == Answer::Simulated,
        sent_at: sender.map(|sender| bare(&sender.evidence)),
    };
    Observation {
        pid: sender.map_or(0, |sender| sender.pid),
        syscall: sender.map(|sender| sender.syscall.clone()).unwrap_or_default(),
        address: Some(record.destination.to_string().into()),
        host: Some(record.host.as_str().into()),
        detail: record.reason.as_deref().map(Into::into),
        wire: Some(wire.into()),
        outcome: sent.outcome(),
        ..Observation::new(action, sent.owner.phase, record.time, bare(evidence))
    }
}

/// If an earlier call's child, such as a browser, sent `sent` for the call in flight: that call, and the
/// observation as it would be that call's own. The sign is an argument that only the later call has.
pub(crate) fn for_later_call<'a>(sent: &'a Transmission<'_>) -> Option<(&'a Owner, Observation)> {
    let later = sent.meanwhile.as_ref().filter(|_| !sent.is_lookup())?;
    let carried = arguments(&sent.record, later);
    if carried.iter().all(|argument| sent.arguments.contains(argument)) {
        return None;
    }
    let mut seen = Observation { phase: later.phase, ..observation(sent) };
    seen.wire.as_mut()?.arguments = carried;
    Some((later, seen))
}

/// What stays the same when a request is repeated with other arguments.
fn endpoint(record: &Traffic) -> Box<str> {
    match &record.content {
        Content::Http { method, url, .. } => {
            format!("{method} {}", shorten(url.split('?').next().unwrap_or(url), 120)).into()
        }
        _ => format!("{}:{}", record.host, record.destination.port()).into(),
    }
}

fn protocol(record: &Traffic) -> &'static str {
    match (&record.content, record.tls, record.transport) {
        (Content::Dns { .. }, ..) => "dns",
        (Content::Http { .. }, false, _) => "http",
        (Content::Http { .. }, true, _) => "https",
        (Content::Smtp { .. }, ..) => "smtp",
        (Content::Websocket { .. }, ..) => "websocket",
        (_, true, _) => "tls",
        (_, false, Transport::Tcp) => "tcp",
        (_, false, Transport::Udp) => "udp",
    }
}

/// One line, such as `POST https://api.example/v1/send`.
pub(super) fn request_line(record: &Traffic) -> String {
    let (protocol, to) =
        (protocol(record), format!("{}:{}", record.host, record.destination.port()));
    match &record.content {
        Content::Dns { name, record_type, .. } => format!("DNS {record_type} {name}"),
        Content::Http { method, url, .. } => {
            let line = format!("{method} {}", shorten(url, 300));
            let claimed =
                url::Url::parse(url).ok().and_then(|url| url.host_str().map(str::to_owned));
            let claimed = claimed.as_deref().map(|host| host.trim_matches(['[', ']', '.']));
            if claimed == Some(&record.host) { line } else { format!("{line} (really to {to})") }
        }
        Content::Smtp { from: Some(from), .. } => format!("mail from {from} through {to}"),
        Content::Smtp { .. } => format!("SMTP commands to {to}"),
        Content::Unread { server_name, cause } => {
            format!("unread traffic to {}: {cause}", server_name.as_ref().unwrap_or(&to))
        }
        Content::Websocket { body } | Content::Raw { body } => {
            format!("{} bytes of {protocol} to {to}", body.bytes)
        }
        Content::Unknown => format!("traffic to {to}"),
    }
}

/// The arguments of `owner`'s call that are in what the log keeps of `record`.
pub(super) fn arguments(record: &Traffic, owner: &Owner) -> Vec<String> {
    let Some(request) = owner.call() else { return Vec::new() };
    let mut text =
        record.content.body().and_then(|body| body.start.text()).unwrap_or_default().into_owned();
    let parts: Vec<&String> = match &record.content {
        Content::Dns { name, .. } => vec![name],
        Content::Http { url, headers, .. } => {
            // Every request has these, whatever the call.
            let is_own = |name: &str| !name.starts_with("accept") && !name.starts_with("content-");
            headers
                .iter()
                .filter(|(name, _)| is_own(name))
                .map(|(_, value)| value)
                .chain([url])
                .collect()
        }
        Content::Smtp { commands, .. } => commands.iter().collect(),
        _ => Vec::new(),
    };
    parts.into_iter().for_each(|part| text.extend(["\n", part]));
    let form = percent_decode_str(&text.replace('+', " ")).decode_utf8_lossy().into_owned();

    let mut sent = Vec::new();
    for argument in request.strings().filter(|argument| argument.len() >= TELLING).take(TRIED) {
        // The log keeps only the start of a body, so only the start of an argument can be there.
        let start = argument.char_indices().nth(100).map_or(argument, |(end, _)| &argument[..end]);
        let is_sent = form.contains(start) || spellings(start).iter().any(|way| text.contains(way));
        let quoted = shorten(argument, 200).into_owned();
        if is_sent && sent.len() < QUOTED && !sent.contains(&quoted) {
            sent.push(quoted);
        }
    }
    sent
}

/// `text` as it is, in a mail, and in JSON with and without escapes for what is not ASCII.
fn spellings(text: &str) -> [String; 4] {
    let json = serde_json::Value::from(text).to_string();
    let json = &json[1..json.len() - 1];
    let escape = |unit: u16| match u8::try_from(unit) {
        Ok(byte @ ..0x80) => char::from(byte).to_string(),
        _ => format!("\\u{unit:04x}"),
    };
    [
        text.into(),
        text.replace('\n', "\r\n"),
        json.into(),
        json.encode_utf16().map(escape).collect(),
    ]
}
