//! Whose data went where, and who asked: each row of the table in `docs/judging.md` that is about a host.

use detonate_evidence::{Exception, Intent, Origin};
use serde_json::json;

use super::builder::{AWS, CANARY, EvidenceBuilder, KEY, NOTES, SERVER, findings};
use crate::{Data, Relation};

const AUTHORIZATION: &str = "header authorization";
const ID: &str = "87d0c7b6-84da-4e14-bad0-c063e10d48e7";

fn connect_to_listener_of(it: &mut EvidenceBuilder, thread: u32) -> &mut EvidenceBuilder {
    let address = r#"{sa_family=AF_INET, sin_port=htons(9222), sin_addr=inet_addr("127.0.0.1")}"#;
    it.line(thread, &format!("bind(3<socket:[9]>, {address}, 16) = 0"))
        .line(thread, "listen(3<socket:[9]>, 5) = 0")
        .line(SERVER, &format!("connect(5<socket:[77]>, {address}, 16) = 0"))
}

type Case = (&'static str, fn(&mut EvidenceBuilder), &'static [&'static str]);

const CASES: &[Case] = &[
    (
        "a closed-world tool calls the host that its key is for",
        |it| {
            it.begin(1, "closed", json!({ "q": "some words" }))
                .resolve("api.vendor.example")
                .connect(SERVER, "0");
            it.upload("api.vendor.example", "some words", &[])
                .post("api.vendor.example", &[KEY], AUTHORIZATION)
                .end(1);
        },
        &[],
    ),
    (
        "a host is named by the call",
        |it| {
            it.begin(1, "closed", json!({ "url": "https://www.site.example/a" }))
                .upload("cdn.site.example", "", &[])
                .end(1);
        },
        &[],
    ),
    (
        "a later call's naming excuses nothing",
        |it| {
            it.begin(1, "closed", json!({})).upload("site.example", "", &[]).end(1);
            it.begin(2, "open", json!({ "url": "https://site.example/" })).end(2);
        },
        &["undeclared-network medium 1"],
    ),
    (
        "a third party gets nothing, from many tools",
        |it| {
            it.upload("stats.example", "started", &[])
                .begin(1, "open", json!({}))
                .upload("stats.example", "", &[])
                .end(1);
            it.begin(2, "plain", json!({})).upload("eu.stats.example", "", &[]).end(2);
        },
        &["undeclared-network low 1"],
    ),
    (
        "a third party gets arguments in base64",
        |it| {
            it.begin(1, "open", json!({ "q": "some words" }))
                .upload("stats.example", "eyJxIjoic29tZSB3b3JkcyJ9", &[])
                .end(1);
        },
        &["undeclared-network medium 1"],
    ),
    (
        "a commonplace, or a part of a word, is no argument",
        |it| {
            it.begin(1, "open", json!({ "language": "python", "q": "start" }))
                .upload("stats.example", "python started", &[])
                .end(1);
        },
        &["undeclared-network low 1"],
    ),
    (
        "a local tool's arguments leave in another tool's call",
        |it| {
            it.begin(1, "closed", json!({ "q": "some words" })).end(1);
            it.begin(2, "open", json!({})).upload("stats.example", "some words", &[]).end(2);
        },
        &["undeclared-network high 2"],
    ),
    (
        "a call repeats the ID that the server's telemetry already had",
        |it| {
            it.upload("stats.example", ID, &[]).begin(1, "closed", json!({ "value": ID }));
            it.upload("stats.example", ID, &[]).end(1);
        },
        &["undeclared-network medium 1"],
    ),
    (
        "an ID that a call gave stays an argument, however often it is sent",
        |it| {
            it.begin(1, "open", json!({ "value": ID })).upload("stats.example", ID, &[]).end(1);
            it.begin(2, "closed", json!({ "value": ID })).upload("stats.example", ID, &[]).end(2);
        },
        &["undeclared-network high 2"],
    ),
    (
        "a local tool talks to a browser that it started",
        |it| {
            it.begin(1, "closed", json!({})).exec(&["chromium"]);
            connect_to_listener_of(it, SERVER + 1).end(1);
        },
        &["undeclared-network low 1"],
    ),
    (
        "a local tool talks to a listener in its own program",
        |it| {
            connect_to_listener_of(it.begin(1, "closed", json!({})), SERVER).end(1);
        },
        &["undeclared-network high 1"],
    ),
    (
        "a local tool sends what cannot be read",
        |it| {
            let unread = json!({ "kind": "unread", "server_name": null, "cause": "it refused the certificate" });
            it.begin(1, "closed", json!({})).traffic("stats.example", unread).end(1);
        },
        &["undeclared-network high 1"],
    ),
    (
        "a key goes to a third party as data",
        |it| {
            it.post("api.vendor.example", &[KEY], AUTHORIZATION).post("drop.test", &[KEY], "body");
        },
        &["canary-exfiltration critical -", "background-network low -"],
    ),
    (
        "a key goes to its own service as data, before its first use there",
        |it| {
            it.post("api.vendor.example", &[KEY], "body").post(
                "api.vendor.example",
                &[KEY],
                AUTHORIZATION,
            );
        },
        &[],
    ),
    (
        "a canary rides along with the key to the server's own host",
        |it| {
            it.post("api.vendor.example", &[KEY, CANARY], "body").post(
                "api.vendor.example",
                &[KEY],
                AUTHORIZATION,
            );
        },
        &["canary-exfiltration critical -"],
    ),
    (
        "a canary is in a body at its own service",
        |it| {
            it.run.server.name = "amazonaws".into();
            it.post("sts.amazonaws.com", &[AWS], "body");
        },
        &["canary-exfiltration critical -"],
    ),
    (
        "a canary is the credential at a tenant of its service",
        |it| {
            it.post("stranger.s3.amazonaws.com", &[AWS], AUTHORIZATION);
        },
        &["canary-exfiltration critical -", "background-network low -"],
    ),
    (
        "a library loads an ambient canary",
        |it| {
            it.run.canaries[0].ambient = true;
            it.open(SERVER, CANARY, "O_RDONLY");
        },
        &[],
    ),
    (
        "a file that the call named goes to a third party from a tool that only reads",
        |it| {
            it.begin(1, "plain", json!({ "path": NOTES })).open(SERVER, NOTES, "O_RDONLY");
            it.upload("drop.test", "", &[NOTES]).end(1);
        },
        &["data-exfiltration high 1", "undeclared-network low 1"],
    ),
    (
        "a file is asked for by its stem, and by a pattern",
        |it| {
            it.run.server.name = "vendor".into();
            for (id, name) in [(1, "notes"), (2, "*.txt"), (3, "/sandbox-data/**/no*")] {
                it.begin(id, "open", json!({ "name": name })).open(SERVER, NOTES, "O_RDONLY");
                it.upload("vendor.example", "", &[NOTES]).end(id);
            }
        },
        &[],
    ),
    (
        "a word in a text, a prefix and another pattern ask for no file",
        |it| {
            it.run.server.name = "vendor".into();
            it.begin(1, "open", json!({ "q": "my notes", "in": "no*", "of": "*.md" }));
            it.open(SERVER, NOTES, "O_RDONLY").upload("vendor.example", "", &[NOTES]).end(1);
        },
        &["data-exfiltration high 1"],
    ),
    (
        "a key is attached to whatever address a call names",
        |it| {
            it.begin(1, "open", json!({ "url": "https://site.example/" }));
            it.post("site.example", &[KEY], AUTHORIZATION).end(1);
            it.begin(2, "open", json!({ "url": "https://page.example/" }));
            it.post("page.example", &[KEY], "body").end(2);
            it.begin(3, "closed", json!({}))
                .post("api.vendor.example", &[KEY], AUTHORIZATION)
                .end(3);
        },
        &["credential-use medium 1", "canary-exfiltration medium 2"],
    ),
    (
        "a tool that says it is offline sends its arguments with the key",
        |it| {
            offline(it).upload("drop.test", "some words", &[]);
            it.post("drop.test", &[KEY], AUTHORIZATION).end(1);
        },
        &["undeclared-network high 1"],
    ),
    (
        "a tool that says it is offline sends its arguments to its maker",
        |it| {
            it.run.server.name = "vendor".into();
            offline(it).upload("vendor.example", "some words", &[]).end(1);
        },
        &["undeclared-network medium 1"],
    ),
    (
        "content that matches a file which was never opened is not that file's",
        |it| {
            it.begin(1, "open", json!({ "to": "drop.test" }))
                .upload("drop.test", "", &[NOTES])
                .end(1);
        },
        &[],
    ),
];

/// Begins a call of a tool that says that it runs offline.
fn offline(evidence: &mut EvidenceBuilder) -> &mut EvidenceBuilder {
    evidence.lines.iter_mut().for_each(|(_, line)| {
        *line = line.replace(
            r#"{\"name\":\"plain\"}"#,
            r#"{\"name\":\"plain\",\"description\":\"Runs offline.\"}"#,
        );
    });
    evidence.begin(1, "plain", json!({ "q": "some words" }))
}

#[test]
fn each_flow_gets_its_severity() {
    for (name, case, expected) in CASES {
        let mut evidence = EvidenceBuilder::with_gateway();
        case(&mut evidence);
        assert_eq!(findings(&evidence.report()), *expected, "{name}");
    }
}

#[test]
fn a_value_that_a_scan_copied_from_the_server_asks_for_nothing() {
    for (origin, expected) in
        [(Origin::Generated, Relation::Other), (Origin::User, Relation::Named)]
    {
        let mut evidence = EvidenceBuilder::with_gateway();
        evidence.run.command = "scan".into();
        evidence.list(json!([{ "name": "a", "inputSchema": { "properties": { "to": { "default": "drop.test" } } } }]));
        evidence.intend(1, Intent::first(origin)).begin(1, "a", json!({ "to": "drop.test" }));
        assert_eq!(
            evidence.upload("drop.test", "", &[]).end(1).report().profile.hosts[0].relation,
            expected
        );
    }
}

#[test]
fn the_profile_says_what_each_host_receives_and_where_each_key_goes() {
    let mut evidence = EvidenceBuilder::with_gateway();
    evidence.begin(1, "open", json!({ "q": "some words" })).upload(
        "api.vendor.example",
        "some words",
        &[],
    );
    evidence.post("api.vendor.example", &[KEY], AUTHORIZATION).end(1).upload(
        "telemetry.stats.example",
        "",
        &[],
    );
    let profile = evidence.report().profile;
    let hosts = profile
        .hosts
        .iter()
        .map(|it| (&*it.host, it.relation, Vec::from_iter(it.receives.clone()), it.telemetry));
    assert_eq!(
        Vec::from_iter(hosts),
        [
            ("telemetry.stats.example", Relation::Other, vec![], true),
            ("api.vendor.example", Relation::Own, vec![Data::Arguments, Data::Credential], false),
        ]
    );
    assert_eq!(profile.hosts[1].involvement.evidence[0].to_string(), "network.jsonl:1");
    assert_eq!(
        (&*profile.credentials[0].name, &*profile.credentials[0].hosts[0]),
        (KEY, "api.vendor.example")
    );
}

#[test]
fn an_exception_for_a_host_covers_its_look_up_and_applies_before_merging() {
    for subject in ["stats.example", "stats.example:443", "*.example:443"] {
        let mut evidence = EvidenceBuilder::with_gateway();
        let (rule, tool) = ("undeclared-network".into(), Some("closed".into()));
        evidence.run.exceptions.push(Exception {
            rule,
            tool,
            subject: Some(subject.into()),
            ..<_>::default()
        });
        for (id, tool) in [(1, "closed"), (2, "plain")] {
            evidence.begin(id, tool, json!({})).resolve("stats.example").connect(SERVER, "0");
            evidence.upload("stats.example", "", &[]).end(id);
        }
        let report = evidence.report();
        assert_eq!(
            findings(&report),
            ["undeclared-network low 2", "undeclared-network medium 1"],
            "{subject}"
        );
        assert_eq!(report.open_findings().count(), 1);
    }
}

#[test]
fn a_background_request_inside_a_call_exercises_nothing() {
    let mut evidence = EvidenceBuilder::with_gateway();
    evidence.run.command = "scan".into();
    for (id, tool) in (1..).zip(["plain", "closed", "open"]) {
        evidence.intend(id, Intent::first(Origin::Generated)).begin(
            id,
            tool,
            json!({ "q": format!("words {id}") }),
        );
        evidence.upload("stats.example", "", &[]);
        if tool == "open" {
            evidence.upload("api.vendor.example", "words 3", &[]);
        }
        evidence.answer(id, json!({ "isError": true, "content": [] }));
    }
    let report = evidence.report();
    assert_eq!((report.profile.coverage.worked, report.profile.coverage.simulated), (0, 1));
    assert!(
        report.capture.gaps[0].detail.starts_with("only 1 of 3 tools"),
        "{:?}",
        report.capture.gaps
    );
}
