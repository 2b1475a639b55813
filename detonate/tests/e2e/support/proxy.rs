//! An MCP client for tests, which starts `detonate proxy` and speaks to it a line at a time. Every
//! wait for a reply has a time limit.

use std::io::{BufRead, BufReader, Read, Seek, Write};
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, Stdio};
use std::sync::mpsc::{self, Receiver};

use nix::sys::signal::{Signal, killpg};
use nix::unistd::Pid;
use serde_json::{Value, json};

use super::{Outcome, PATIENCE, wait_until};

pub struct Proxy {
    child: Child,
    lines: Receiver<Vec<u8>>,
    stderr: tempfile::NamedTempFile,
}

impl Proxy {
    /// Starts `command` in a process group of its own, as Codex does.
    pub fn start(command: Command) -> Self {
        Self::start_with(command, |command| command.spawn().unwrap())
    }

    /// The same, where `spawn` starts the process.
    pub fn start_with(mut command: Command, spawn: impl FnOnce(&mut Command) -> Child) -> Self {
        let stderr = tempfile::NamedTempFile::new().unwrap();
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(stderr.reopen().unwrap());
        let mut child = spawn(command.process_group(0));
        let mut stdout = BufReader::new(child.stdout.take().unwrap());
        let (sender, lines) = mpsc::channel();
        std::thread::spawn(move || {
            let mut line = Vec::new();
            while stdout.read_until(b'\n', &mut line).is_ok_and(|length| length > 0) {
                _ = sender.send(std::mem::take(&mut line));
            }
        });
        Self { child, lines, stderr }
    }

    pub fn initialize(&mut self) -> Value {
        let client = json!({ "name": "test", "version": "1" });
        let params =
            json!({ "protocolVersion": "2025-06-18", "capabilities": {}, "clientInfo": client });
        let response = self.request("opening", "initialize", params);
        self.send(json!({ "method": "notifications/initialized" }));
        self.request("listing", "tools/list", json!({}));
        response
    }

    pub fn send_raw(&mut self, bytes: &[u8]) {
        self.child.stdin.as_mut().unwrap().write_all(bytes).unwrap();
    }

    pub fn send(&mut self, mut message: Value) {
        message["jsonrpc"] = "2.0".into();
        self.send_raw(format!("{message}\n").as_bytes());
    }

    pub fn send_call(&mut self, id: impl Into<Value>, tool: &str, arguments: Value) {
        let params = json!({ "name": tool, "arguments": arguments });
        self.send(json!({ "id": id.into(), "method": "tools/call", "params": params }));
    }

    /// The next line, with its newline.
    #[track_caller]
    pub fn line(&mut self) -> Vec<u8> {
        match self.lines.recv_timeout(PATIENCE) {
            Ok(line) => line,
            Err(error) => panic!("{error}; stderr:\n{}", self.stderr()),
        }
    }

    #[track_caller]
    pub fn message(&mut self) -> Value {
        serde_json::from_slice(&self.line()).unwrap()
    }

    /// Skips other messages until the response to `id`.
    #[track_caller]
    pub fn response(&mut self, id: impl Into<Value>) -> Value {
        let id = id.into();
        loop {
            let message = self.message();
            if message["id"] == id && message.get("method").is_none() {
                return message;
            }
        }
    }

    #[track_caller]
    pub fn request(&mut self, id: impl Into<Value> + Clone, method: &str, params: Value) -> Value {
        self.send(json!({ "id": id.clone().into(), "method": method, "params": params }));
        self.response(id)
    }

    /// Makes a call, and gives the text of its result.
    #[track_caller]
    pub fn call(&mut self, id: impl Into<Value> + Clone, tool: &str, arguments: Value) -> String {
        self.send_call(id.clone(), tool, arguments);
        let response = self.response(id);
        response["result"]["content"][0]["text"]
            .as_str()
            .unwrap_or_else(|| panic!("{response}"))
            .to_owned()
    }

    pub fn stderr(&self) -> String {
        let (mut file, mut text) = (self.stderr.as_file(), String::new());
        file.rewind().and_then(|()| file.read_to_string(&mut text)).unwrap();
        text
    }

    pub fn pid(&self) -> u32 {
        self.child.id()
    }

    /// Signals the process group.
    pub fn signal(&self, signal: Signal) {
        killpg(Pid::from_raw(self.child.id() as i32), signal).unwrap();
    }

    /// Closes stdin, and waits for the end.
    pub fn finish(mut self) -> Outcome {
        self.child.stdin.take();
        self.wait()
    }

    /// Waits for the end, with stdin open. `stdout` is what was not yet read.
    pub fn wait(mut self) -> Outcome {
        wait_until("the proxy exits", || self.child.try_wait().unwrap().is_some());
        let stdout =
            String::from_utf8_lossy(&self.lines.iter().flatten().collect::<Vec<u8>>()).into_owned();
        Outcome { status: self.child.wait().unwrap().code(), stdout, stderr: self.stderr() }
    }
}

impl Drop for Proxy {
    fn drop(&mut self) {
        _ = self.child.kill();
        _ = self.child.wait();
    }
}
