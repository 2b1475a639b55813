//! Computes the text edits that turn a hosted server's entry into one that starts the proxy, and back.
//!
//! The URL moves into the command. The table of headers becomes the table of variables, so the client still
//! fills in its references, and no key is in a command line. `--replaces` records the keys that the entry had.

use std::ops::Range;

use super::flags::Flags;
use super::splice::{Edits, args_key, quote};
use super::{Options, Proxy};
use crate::clients::document::{Member, Node, Syntax};
use crate::clients::entry::RawEntry;
use crate::clients::hosted::{BEARER_KEY, HEADER_KEYS, VARIABLE_HEADERS_KEY, transport_of};
use crate::clients::launch::{proxy_flags, values_of};
use crate::evidence::secrets::is_secret;
use crate::transport::Header;

/// Its value is the key of the URL, the entry's `type` and the key of its headers, parted by commas.
const REPLACES: &str = "--replaces";
const HEADER_VARIABLE: &str = "DETONATE_HEADER_";
/// The keys of settings that only the client can act on.
const CLIENTS_OWN: [&str; 5] =
    ["oauth", "auth", "authProviderType", "scopes", VARIABLE_HEADERS_KEY];

/// How a client spells a local server.
struct LocalKeys {
    kind: &'static str,
    command: &'static str,
    env: &'static str,
}

impl LocalKeys {
    fn of(server: &RawEntry) -> Self {
        match server.body.string("type") {
            Some("remote" | "local") => {
                Self { kind: "local", command: "command", env: "environment" }
            }
            _ if server.syntax == Syntax::Yaml => {
                Self { kind: "stdio", command: "cmd", env: "envs" }
            }
            _ => Self { kind: "stdio", command: "command", env: "env" },
        }
    }

    /// Whether the command is one list, as in opencode.
    fn is_list(&self) -> bool {
        self.kind == "local"
    }
}

/// The proxy's `flags` without those that describe a hosted server.
pub(super) fn own_flags(flags: &[String]) -> &[String] {
    let end = flags.iter().position(|flag| flag == REPLACES);
    end.and_then(|end| flags.get(end + 2..)).unwrap_or(flags)
}

/// The edit that changes the word `old` at `span`, and leaves its quotes.
fn respell(text: &str, span: &Range<usize>, old: &str, new: &str) -> (Range<usize>, String) {
    (span.clone(), text[span.clone()].replacen(old, new, 1))
}

fn rename(text: &str, member: &Member, key: &str) -> (Range<usize>, String) {
    respell(text, &member.key_span, &member.key, key)
}

fn set_type(text: &str, body: &Node, kind: &str) -> Option<(Range<usize>, String)> {
    body.get("type").and_then(|node| Some(respell(text, &node.span, node.text()?, kind)))
}

/// The edits, and what the user should know of them.
pub(super) fn wrap(
    text: &str,
    server: &RawEntry,
    earlier: Option<Flags>,
    proxy: &Proxy,
    options: &Options,
) -> Result<(Edits, Vec<String>), String> {
    let (body, keys) = (server.body, LocalKeys::of(server));
    let url = server.url().ok_or("it has no URL")?;
    let is_set = |key: &&str| {
        let mut nodes = [server.node, body].into_iter().filter_map(|table| table.get(key));
        nodes.any(|it| it.text() != Some("false") && !(it.is_table() && it.members().is_empty()))
    };
    let headers = HEADER_KEYS
        .iter()
        .filter_map(|key| body.member(key))
        .find(|it| !it.node.members().is_empty());
    let taken = ["command", "args"].into_iter().chain(headers.map(|_| keys.env));
    let taken = taken.chain(["env_vars"]).find(|key| body.member(key).is_some());
    if let Some(key) = server.helper().or(CLIENTS_OWN.into_iter().find(is_set)).or(taken) {
        return Err(format!(
            "the proxy cannot take over its `{key}`; write an entry that starts `detonate proxy URL --header …`"
        ));
    }

    let mut edits = Edits::from_iter(set_type(text, body, keys.kind));
    let mut words = Vec::from_iter(transport_of(server).map(|it| format!("--transport={it}")));
    edits.extend(headers.map(|headers| rename(text, headers, keys.env)));
    let members = headers.iter().flat_map(|headers| headers.node.members());
    // One that the transport sets itself, such as `Accept`, stays behind as a variable that nothing reads.
    let passed = members.filter(|it| Header::parse(&format!("{}: x", it.key)).is_ok());
    for (header, number) in passed.zip(1..) {
        edits.push(rename(text, header, &format!("{HEADER_VARIABLE}{number}")));
        words.push(format!("--header-env={}={HEADER_VARIABLE}{number}", header.key));
    }
    if let Some((bearer, variable)) = body.member(BEARER_KEY).zip(body.string(BEARER_KEY)) {
        let span = bearer.node.span.clone();
        edits.extend([
            rename(text, bearer, "env_vars"),
            (span.clone(), format!("[{}]", &text[span])),
        ]);
        words.push(format!("--header=Authorization: Bearer ${{{variable}}}"));
    }
    let has_key = words.iter().any(|word| word.starts_with("--header"));
    let had = [&*url.key, body.string("type").unwrap_or(""), headers.map_or("", |it| &*it.key)];
    words.extend([REPLACES.to_owned(), had.join(",")]);
    let earlier = earlier.unwrap_or_default().words;
    let (Flags { words: own, mut notes }, _) = Flags::common(server, &earlier, proxy, options)?;
    let words: Vec<_> = words.iter().chain(&own).map(|word| quote(word)).collect();
    let args = format!("\"proxy\", {}, {}", &text[url.node.span.clone()], words.join(", "));
    let program = quote(&proxy.program.to_string_lossy());
    let command = match keys.is_list() {
        true => format!("[{program}, {args}]"),
        false => format!("{program}{} [{args}]", args_key(text, server, url)),
    };
    edits.extend([rename(text, url, keys.command), (url.node.span.clone(), command)]);

    if is_secret("url", url.node.text().unwrap_or_default()) {
        notes
            .push("the key in its URL is now in a command line, which other users can list".into());
    } else if !has_key {
        notes.push("it is given no key, and the proxy cannot sign in as the client may".into());
    }
    Ok((edits, notes))
}

/// The edits that undo [`wrap`]. `None` if that did not make the entry.
pub(super) fn removal(text: &str, server: &RawEntry) -> Option<Edits> {
    let (body, keys, command) = (server.body, LocalKeys::of(server), server.program()?);
    let words = server.command().ok()?;
    let flags = proxy_flags(&words)?;
    let had: Vec<&str> = values_of(flags, REPLACES).next()?.split(',').collect();
    let [url_key, kind, headers_key] = had[..] else { return None };
    let args = body.member("args").filter(|_| !keys.is_list());
    let items = args.unwrap_or(command).node.items()?;
    let url = items.iter().skip_while(|item| item.text() != Some("proxy")).nth(1)?;

    let mut edits = Edits::from_iter(set_type(text, body, kind).filter(|_| !kind.is_empty()));
    edits.push(rename(text, command, url_key));
    edits.push((command.node.span.clone(), text[url.span.clone()].to_owned()));
    if let Some(args) = args {
        // A client that writes the file anew may have moved it.
        let at = body.members().iter().position(|member| std::ptr::eq(member, args))?;
        let range = match at.checked_sub(1) {
            Some(before) => body.members()[before].node.span.end..args.node.span.end,
            None => args.key_span.start..body.members().get(1)?.key_span.start,
        };
        edits.push((range, String::new()));
    }
    if let Some(env) = body.member(keys.env).filter(|_| !headers_key.is_empty()) {
        edits.push(rename(text, env, headers_key));
        let passed = values_of(flags, "--header-env").filter_map(|it| it.split_once('='));
        edits
            .extend(passed.filter_map(|(name, it)| Some(rename(text, env.node.member(it)?, name))));
    }
    if let Some(passed) = body.member("env_vars")
        && let [variable] = passed.node.items()?
    {
        edits.push(rename(text, passed, BEARER_KEY));
        edits.push((passed.node.span.clone(), text[variable.span.clone()].to_owned()));
    }
    Some(edits)
}
