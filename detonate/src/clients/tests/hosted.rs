//! Tests of hosted entries: what is sent for each, and how each is wrapped.

use serde_json::{Value, json};

use super::{file, proxy, saved_variants};
use crate::clients::wrap::{self, Options, Outcome};
use crate::clients::{Entry, parse};

/// The URL, the transport and the headers of `entry`, or why it is not contacted.
fn request(entry: &Entry, is_users_own: bool, allowed: &[&str]) -> String {
    let allowed: Vec<_> = allowed.iter().map(|text| text.parse().unwrap()).collect();
    let lookup = |name: &str| match name {
        "BASE" => Some("https://chosen.example".to_owned()),
        _ => name.ends_with("KEY").then(|| "synthetic-secret".to_owned()),
    };
    match entry.hosted.clone().unwrap().and_then(|it| it.request(is_users_own, &allowed, lookup)) {
        Ok(it) => {
            format!("{} {} {}", it.url, it.transport.unwrap_or_default(), it.headers.join("; "))
        }
        Err(why) => why,
    }
}

fn entry(value: Value) -> Entry {
    parse(&file("a.json", json!({ "a": value }).to_string())).unwrap().remove(0)
}

#[test]
fn each_clients_spelling_gives_the_same_request() {
    let url = "https://a.example/mcp";
    let bearer = |reference: &str| json!({ "Authorization": format!("Bearer {reference}") });
    let json = [
        json!({"type": "http", "url": url, "headers": bearer("${KEY}")}),
        json!({"httpUrl": url, "url": "https://old.example", "headers": bearer("$KEY")}),
        json!({"type": "streamable-http", "serverUrl": url, "headers": bearer("${env:KEY}")}),
        json!({"transport": {"type": "streamableHttp", "url": url, "headers": bearer("{env:KEY}")}}),
        json!({"type": "http", "url": "${UNSET:-https://a.example}/mcp", "headers": bearer("${KEY:-none}")}),
    ];
    let others = [
        "[mcp_servers.a]\ntype = 'http'\nurl = 'https://a.example/mcp'\nbearer_token_env_var = 'KEY'\n\
         env_http_headers = { X-Other = 'UNSET' }",
        "extensions:\n  a:\n    type: streamable_http\n    uri: https://a.example/${PART}\n    \
         envs: {PART: mcp}\n    headers:\n      Authorization: Bearer ${KEY}\n      Accept: x",
    ];
    let others = others.map(|text| parse(&file("config", text)).unwrap().remove(0));
    for entry in json.map(entry).iter().chain(&others) {
        assert_eq!(request(entry, true, &[]), format!("{url} http Authorization: Bearer ${{KEY}}"));
    }
}

#[test]
fn a_variable_goes_only_where_the_user_has_sent_it() {
    let keyed = |url: &str, value: &str| entry(json!({"url": url, "headers": {"X": value}}));
    let (far, near) = (keyed("https://a.example", "${KEY}"), keyed("http://[::1]:1", "${KEY}"));
    let prompted = keyed("https://a.example", "${input:a-key}");
    let codex = "[mcp_servers.a]\nurl = 'https://a.example/${KEY}'";
    let proxy = json!({"command": "detonate", "args": ["proxy", "https://a.example", "--header", "X: ${KEY}"]});
    let off = json!({"url": "https://a.example/${KEY}", "disabled": true});
    let refused = "it would send your KEY to a.example; try: --send KEY@a.example";
    let cases: [(&Entry, bool, &[&str], &str); 14] = [
        (&far, false, &[], refused),
        (&far, false, &["KEY@b.example", "OTHER_KEY@a.example"], refused),
        (&far, false, &["KEY@A.example"], "https://a.example auto X: ${KEY}"),
        (&near, false, &[], "http://[::1]:1 auto X: ${KEY}"),
        (&keyed("http://localhost/?to=${KEY}", ""), false, &[], "it would send your KEY"),
        (
            &keyed("https://${KEY}.a.example", ""),
            false,
            &["KEY@a.example"],
            "it would send your KEY to HOST",
        ),
        (&keyed("${BASE}/mcp", "x"), true, &[], "https://chosen.example/mcp auto X: x"),
        (&prompted, true, &[], "it would send your A_KEY"),
        (&prompted, true, &["A_KEY@a.example"], "https://a.example auto X: ${A_KEY}"),
        (&keyed("https://a.example", "${UNSET}"), true, &[], "it needs UNSET, which is not set"),
        (&keyed("dir:/etc", ""), true, &[], "its URL is not http"),
        (&parse(&file("a.toml", codex)).unwrap()[0], false, &[], refused),
        (&entry(proxy), false, &[], refused),
        (&entry(off), true, &[], refused),
    ];
    for (entry, is_users_own, allowed, start) in cases {
        let shown = request(entry, is_users_own, allowed);
        assert!(shown.starts_with(start) && !shown.contains("synthetic"), "{start}: {shown}");
        assert!(!entry.is_local && entry.server.as_ref().unwrap_err().contains("--remote"));
    }
    let hidden = entry(json!({"command": "env detonate proxy https://a.example"}));
    assert!(hidden.hosted.is_none() && hidden.server.is_err());
}

#[test]
fn a_wrapped_entry_sends_the_same_and_unwrapping_restores_every_byte() {
    let options = Options { remote: true, ..Options::default() };
    let codex = "[mcp_servers.docs]\nurl = 'https://a.example' # note\nbearer_token_env_var = 'KEY'\n\n\
                 [mcp_servers.docs.http_headers]\n\"X-Region\" = 'north'\nX-Key = 'synthetic-secret'\n";
    for file in saved_variants().chain([file("a.toml", codex)]) {
        let names = ["docs".to_owned()];
        let edited = wrap::wrap_with(&file, &names, &proxy(), &options).unwrap();
        assert!(
            matches!(edited.outcomes[0].1, Outcome::Changed(_)),
            "{:?} {}",
            edited.outcomes,
            file.text
        );
        let wrapped = super::file(file.path.to_str().unwrap(), file.encode(&edited.text));
        let [before, after] = [&file, &wrapped].map(|file| {
            let shown = request(parse(file).unwrap().last().unwrap(), true, &[]);
            let mut words: Vec<_> = shown.split([' ', ';']).map(String::from).collect();
            words.sort();
            words
        });
        assert_eq!(before, after, "{}", wrapped.text);
        assert_eq!(
            wrap::wrap_with(&wrapped, &names, &proxy(), &options).unwrap().text,
            wrapped.text
        );
        assert_eq!(wrap::wrap(&wrapped, &names, &proxy()).unwrap().text, wrapped.text);
        assert_eq!(wrap::unwrap(&wrapped, &[]).unwrap().text, file.text);
    }
    let signed_in =
        file("a.json", r#"{"a": {"url": "https://a.example", "oauth": {"scope": "x"}}}"#);
    let outcome = &wrap::wrap_with(&signed_in, &[], &proxy(), &options).unwrap().outcomes[0].1;
    assert!(matches!(outcome, Outcome::Refused(why) if why.contains("`oauth`")));
}
