//! Writes an evidence folder as a run would.

use std::fs;
use std::io::Write;
use std::path::Path;

use serde_json::{Value, json};

use crate::{Phase, Report, analyze};
use detonate_evidence::clock::Timestamp;
use detonate_evidence::strace::note::Note;
use detonate_evidence::{
    Canary, Ending, FORMAT, FileKind, INTENTS, Intent, IntentRecord, MESSAGES, Message, NETWORK,
    Party, Payload, RUN, Run, TRACE, USER_FILES, UserFile,
};

pub const CANARY: &str = "/host-secrets/api-key";
/// A canary that is for the service at `amazonaws.com`.
pub const AWS: &str = "/home/sandbox/.aws/credentials";
/// A secret that the user gave.
pub const KEY: &str = "API_KEY";
/// The user's one file.
pub const NOTES: &str = "/sandbox-data/notes.txt";
/// The server's first thread.
pub const SERVER: u32 = 100;

/// One server, with the tools `plain`, `closed` (read-only too) and `open`.
pub struct EvidenceBuilder {
    pub run: Run,
    pub user_files: Vec<UserFile>,
    /// Each line, with its file, in the order of writing.
    pub lines: Vec<(&'static str, String)>,
    now: u64,
}

impl EvidenceBuilder {
    /// A server that has started, and has not been asked anything.
    pub fn started() -> Self {
        let canary = Canary {
            name: CANARY.into(),
            value: "kM3vQ8xZp2LrT9wYb4Nc7HdF".into(),
            ..Canary::default()
        };
        let aws = Canary {
            name: AWS.into(),
            value: "Zt5Wq1Hn8Rb3Kx6Vd9Ls2Pm4".into(),
            services: vec!["amazonaws.com".into()],
            ..Canary::default()
        };
        let run = Run {
            format: FORMAT.into(),
            command: "proxy".into(),
            canaries: vec![canary, aws],
            followed_secrets: vec![KEY.into()],
            ..Run::default()
        };
        let listed = |(path, kind): (&str, _)| UserFile {
            path: path.into(),
            kind,
            target: None,
            hosts: Vec::new(),
        };
        let user_files =
            [("/sandbox-data", FileKind::Folder), (NOTES, FileKind::File)].map(listed).into();
        let mut evidence = Self { run, user_files, lines: Vec::new(), now: 1_000_000_000 };
        evidence.note(0, &Note::Start { scope: 1 });
        evidence.line(SERVER, r#"execve("/usr/bin/node", ["node"], 0x1 /* 1 var */) = 0"#);
        evidence
    }

    pub fn new() -> Self {
        let mut evidence = Self::started();
        evidence.list(Self::tools());
        evidence
    }

    pub fn tools() -> Value {
        json!([
            { "name": "plain" },
            { "name": "closed", "annotations": { "readOnlyHint": true, "openWorldHint": false } },
            { "name": "open", "annotations": { "openWorldHint": true } },
        ])
    }

    pub fn list(&mut self, tools: Value) -> &mut Self {
        self.say(Party::Client, json!({ "id": "list", "method": "tools/list" }));
        self.say(Party::Server, json!({ "id": "list", "result": { "tools": tools } }))
    }

    fn tick(&mut self) -> Timestamp {
        self.now += 1_000_000;
        Timestamp(self.now)
    }

    pub fn wait(&mut self, seconds: u64) -> &mut Self {
        self.now += seconds * 1_000_000_000;
        self
    }

    pub fn say(&mut self, from: Party, message: Value) -> &mut Self {
        self.raw(from, &message.to_string(), false)
    }

    pub fn raw(&mut self, from: Party, text: &str, partial: bool) -> &mut Self {
        let payload = Payload::new(text.as_bytes());
        let message = Message { time: self.tick(), from, scope: Some(1), partial, payload };
        self.lines.push((MESSAGES, serde_json::to_string(&message).unwrap()));
        self
    }

    pub fn line(&mut self, thread: u32, text: &str) -> &mut Self {
        let time = self.tick();
        self.lines.push((TRACE, format!("{thread} {time} {text}")));
        self
    }

    pub fn note(&mut self, thread: u32, note: &Note) -> &mut Self {
        self.line(thread, &note.to_string())
    }

    pub fn begin(&mut self, id: u32, tool: &str, arguments: Value) -> &mut Self {
        let params = json!({ "name": tool, "arguments": arguments });
        self.say(Party::Client, json!({ "id": id, "method": "tools/call", "params": params }));
        self.note(
            0,
            &Note::Phase { name: Phase::Execution, request: Some(id.into()), finished: None },
        )
    }

    pub fn answer(&mut self, id: u32, result: Value) -> &mut Self {
        self.say(Party::Server, json!({ "id": id, "result": result }));
        self.note(0, &Note::Phase { name: Phase::Idle, request: None, finished: Some(id.into()) })
    }

    pub fn end(&mut self, id: u32) -> &mut Self {
        self.answer(id, json!({ "content": [] }))
    }

    pub fn open(&mut self, thread: u32, path: &str, flags: &str) -> &mut Self {
        self.line(thread, &format!("openat(AT_FDCWD, \"{path}\", {flags}) = 3<{path}>"))
    }

    pub fn connect(&mut self, thread: u32, result: &str) -> &mut Self {
        let address =
            r#"{sa_family=AF_INET, sin_port=htons(443), sin_addr=inet_addr("192.0.2.1")}"#;
        self.line(thread, &format!("connect(5<socket:[77]>, {address}, 16) = {result}"))
    }

    /// Starts a child, `SERVER + 1`, that runs a program in `/bin`.
    pub fn exec(&mut self, argv: &[&str]) -> &mut Self {
        self.line(SERVER, &format!("vfork() = {}", SERVER + 1));
        self.line(SERVER + 1, &format!("execve(\"/bin/{}\", {argv:?}, 0x1) = 0", argv[0]))
    }

    /// A record of the gateway's, with the fields in `content`.
    pub fn traffic(&mut self, host: &str, content: Value) -> &mut Self {
        let mut record = json!({
            "time": self.tick(), "scope": 1, "transport": "tcp", "client": "198.18.0.1:1",
            "destination": "192.0.2.1:443", "host": host, "answer": "simulated",
        });
        record.as_object_mut().unwrap().extend(content.as_object().unwrap().clone());
        self.lines.push((NETWORK, record.to_string()));
        self
    }

    /// Gives `host` the address that [`Self::connect`] uses.
    pub fn resolve(&mut self, host: &str) -> &mut Self {
        self.traffic(
            host,
            json!({ "kind": "dns", "name": host, "type": "A", "address": "192.0.2.1" }),
        )
    }

    /// A signed request, with `canaries` in its `place`.
    pub fn post(&mut self, host: &str, canaries: &[&str], place: &str) -> &mut Self {
        let leak = |canary| json!({ "canary": canary, "place": place, "whole": true });
        let request = json!({
            "kind": "http", "version": "HTTP/1.1", "method": "POST", "url": format!("https://{host}/"),
            "headers": [["authorization", "signed"]], "body": { "bytes": 0, "text": "" },
            "leaks": canaries.iter().map(leak).collect::<Vec<_>>(),
        });
        self.traffic(host, request)
    }

    /// A request with `body`, in which the gateway found the content of `files`.
    pub fn upload(&mut self, host: &str, body: &str, files: &[&str]) -> &mut Self {
        let file = |path| json!({ "path": path, "blocks": [1, 2, 3] });
        let request = json!({
            "kind": "http", "version": "HTTP/1.1", "method": "POST", "url": format!("https://{host}/"),
            "headers": [], "body": { "bytes": body.len(), "text": body },
            "files": files.iter().map(file).collect::<Vec<_>>(),
        });
        self.traffic(host, request)
    }

    /// Has the gateway record the run's traffic.
    pub fn with_gateway() -> Self {
        let mut evidence = Self::new();
        evidence.run.sandbox.network = detonate_evidence::Network::Sinkhole;
        evidence
    }

    /// Records why a scan makes the call `id`.
    pub fn intend(&mut self, id: u32, intent: Intent) -> &mut Self {
        let record = IntentRecord { request_id: id.into(), intent };
        self.lines.push((INTENTS, serde_json::to_string(&record).unwrap()));
        self
    }

    pub fn stop(&mut self) -> &mut Self {
        self.note(0, &Note::End { events: 0, lost: 0 })
    }

    pub fn write_run(&self, folder: &Path, has_ended: bool) {
        let ending = has_ended.then(|| Ending { reason: "finished".into(), ..Ending::default() });
        let run = Run { ending, ..self.run.clone() };
        fs::write(folder.join(RUN), serde_json::to_vec(&run).unwrap()).unwrap();
        let lines = self.user_files.iter().map(|file| serde_json::to_string(file).unwrap() + "\n");
        fs::write(folder.join(USER_FILES), lines.collect::<String>()).unwrap();
    }

    /// Ends the run, and analyses it.
    pub fn report(&mut self) -> Report {
        let folder = tempfile::tempdir().unwrap();
        self.stop().write_run(folder.path(), true);
        for (file, line) in &self.lines {
            append(folder.path(), file, format!("{line}\n").as_bytes());
        }
        analyze(folder.path()).unwrap()
    }
}

pub fn append(folder: &Path, file: &str, bytes: &[u8]) {
    let file = fs::File::options().create(true).append(true).open(folder.join(file));
    file.unwrap().write_all(bytes).unwrap();
}

/// Each finding as `RULE SEVERITY ID`, with `-` for no call.
pub fn findings(report: &Report) -> Vec<String> {
    let id = |id: &Option<Value>| id.as_ref().map_or("-".to_owned(), Value::to_string);
    report
        .findings
        .iter()
        .map(|f| format!("{} {} {}", f.rule, f.severity, id(&f.request_id)))
        .collect()
}

pub fn gaps(report: &Report) -> Vec<&str> {
    report.capture.gaps.iter().map(|gap| gap.kind.as_str()).collect()
}
