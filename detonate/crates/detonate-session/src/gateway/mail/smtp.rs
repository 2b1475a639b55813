//! Speaks SMTP to a peer, and records each mail with its envelope.
//!
//! For an allowed host, each command is inspected and then relayed to the real service. For any
//! other, the replies are simulated and the mail goes nowhere.

use std::io;
use std::sync::Arc;

use tokio::io::{AsyncBufReadExt, AsyncReadExt};

use super::MAX_RECIPIENTS;
use crate::gateway::connection::Streams;
use crate::gateway::flow::{Disposition, Flow, MAIL_ADDRESS_BYTES};
use crate::gateway::inspect::{Inspection, Part};
use crate::gateway::spool::Spool;
use crate::gateway::stream::{Stream, send};
use crate::gateway::{raw, service};
use detonate_evidence::GapKind;
use detonate_evidence::clock::Timestamp;
use detonate_evidence::traffic::{Content, Recipient, addresses_in};

pub(in crate::gateway) const GREETING: &[u8] = b"220 mail ESMTP\r\n";
/// The longest command, and the longest reply.
const MAX_LINE_BYTES: u64 = 16 << 10;
/// How many commands are logged for one mail.
const MAX_LOGGED_COMMANDS: usize = 64;
/// How much of each is logged.
const LOGGED_COMMAND_BYTES: usize = 256;
/// Reply codes of RFC 5321.
const CLOSING_CONNECTION: u16 = 421;
const TRANSACTION_FAILED: u16 = 554;

/// Serves a peer that has been greeted. Gives the connection back if it switches to TLS.
pub(in crate::gateway) async fn serve(flow: &Flow, streams: Streams) -> Option<Streams> {
    let mut connection = SmtpConnection {
        flow,
        streams,
        mail: Mail::default(),
        challenges_left: 0,
        is_login: false,
    };
    let outcome = connection.run().await;
    // Hello and goodbye alone are not worth a record.
    if connection.mail.needs_record || outcome.is_err() {
        let disposition = match &outcome {
            Err(disposition) => disposition.clone(),
            Ok(_) => flow.screen(&connection.mail.inspection, None),
        };
        connection.record(&flow.shared().spools.open(), &disposition);
    }
    match outcome {
        Ok(End::StartTls) => return Some(connection.streams),
        Ok(End::Quit) => {}
        Err(disposition) => {
            _ = send(
                &mut connection.streams.peer,
                refusal(CLOSING_CONNECTION, &disposition).as_bytes(),
            )
            .await
        }
    }
    raw::drain(flow, connection.streams.peer).await;
    None
}

enum End {
    Quit,
    StartTls,
}

/// What has been said since the last record.
#[derive(Default)]
struct Mail {
    time: Option<Timestamp>,
    from: Option<String>,
    commands: Vec<String>,
    inspection: Inspection,
    needs_record: bool,
}

struct SmtpConnection<'a> {
    flow: &'a Flow,
    streams: Streams,
    mail: Mail,
    /// How many more times a simulated login asks for a name or a password.
    challenges_left: u8,
    /// Whether the next line answers a challenge.
    is_login: bool,
}

impl SmtpConnection<'_> {
    async fn run(&mut self) -> Result<End, Disposition> {
        let flow = self.flow;
        if !flow.is_simulated && self.streams.service.is_none() {
            // The peer did not wait for the greeting, and still expects it.
            self.streams.service = Some(service::connect(flow, &[]).await?.0);
            let greeting = self.relay(b"").await?;
            _ = send(&mut self.streams.peer, greeting.as_bytes()).await;
        }
        loop {
            let line = read_line(&mut self.streams.peer).await;
            if line.is_empty() {
                return Ok(End::Quit);
            }
            let text = String::from_utf8_lossy(&line).trim_end().to_owned();
            let verb = text.split([' ', ':']).next().unwrap_or_default().to_ascii_uppercase();
            let verb = if self.is_login { "" } else { &verb };
            self.inspect_command(verb, &text, &line).await?;
            let reply = match verb {
                "DATA" => self.receive_message().await?,
                "BDAT" => "502 not supported\r\n".into(),
                _ if !flow.is_simulated => self.relay(format!("{text}\r\n").as_bytes()).await?,
                _ => self.simulate_reply(verb, &text),
            };
            self.is_login = reply.starts_with("334");
            _ = send(&mut self.streams.peer, reply.as_bytes()).await;
            match verb {
                "QUIT" => return Ok(End::Quit),
                "STARTTLS" if reply.starts_with("220") => return Ok(End::StartTls),
                _ => {}
            }
        }
    }

    /// Searches a command and adds it to the mail. Fails if it must not be passed on.
    async fn inspect_command(
        &mut self,
        verb: &str,
        text: &str,
        line: &[u8],
    ) -> Result<(), Disposition> {
        let (flow, is_secret) = (self.flow, self.is_login || verb == "AUTH");
        if verb == "MAIL" || self.mail.time.is_none() {
            self.mail.time = Some(flow.arrival.get());
        }
        let inspection =
            flow.inspect(vec![Part::new(if is_secret { "login" } else { "envelope" }, line)]).await;
        let mail = &mut self.mail;
        let is_routine = matches!(verb, "EHLO" | "HELO" | "STARTTLS" | "NOOP" | "RSET" | "QUIT");
        mail.needs_record |= !is_routine || !inspection.leaks.is_empty();
        if mail.commands.len() < MAX_LOGGED_COMMANDS && !self.is_login {
            let words: Vec<_> =
                text.split(' ').take(if is_secret { 2 } else { usize::MAX }).collect();
            mail.commands.push(flow.masked_text(words.join(" ").as_bytes(), LOGGED_COMMAND_BYTES));
        }
        let argument = text.split_once(':').map_or("", |(_, argument)| argument.trim_start());
        let path =
            argument.rsplit_once('>').map_or(argument, |(path, _)| path).trim_start_matches('<');
        // A quoted name may hold an address that is not the recipient's.
        let address = addresses_in(path).next().filter(|_| path.matches('@').count() == 1);
        let address = address.unwrap_or_else(|| path.to_lowercase());
        let mut block_reason =
            (line.len() as u64 == MAX_LINE_BYTES).then(|| "a command is too long".to_owned());
        match verb {
            "MAIL" => mail.from = Some(flow.masked_text(address.as_bytes(), MAIL_ADDRESS_BYTES)),
            "RCPT" if mail.inspection.recipients.len() < MAX_RECIPIENTS => {
                mail.inspection.recipients.push(Recipient { field: "RCPT TO".into(), address });
            }
            "RCPT" => {
                block_reason = Some(format!("a mail has more than {MAX_RECIPIENTS} recipients"))
            }
            _ => {}
        }
        let disposition = flow.screen(&inspection, block_reason.clone());
        mail.inspection.absorb(inspection);
        block_reason
            .as_ref()
            .inspect(|block_reason| flow.gap(GapKind::MalformedTraffic, block_reason));
        if disposition.reason().is_some() || block_reason.is_some() {
            Err(disposition)
        } else {
            Ok(())
        }
    }

    fn simulate_reply(&mut self, verb: &str, text: &str) -> String {
        if verb == "AUTH" {
            let words: Vec<_> = text.split_whitespace().collect();
            let is_two_step =
                words.get(1).is_some_and(|mechanism| mechanism.eq_ignore_ascii_case("LOGIN"));
            self.challenges_left = u8::from(is_two_step) + u8::from(words.len() < 3);
        }
        let reply = match verb {
            "EHLO" if self.flow.tls => {
                "250-mail\r\n250-8BITMIME\r\n250-SMTPUTF8\r\n250 AUTH PLAIN LOGIN"
            }
            "EHLO" => {
                "250-mail\r\n250-8BITMIME\r\n250-SMTPUTF8\r\n250-STARTTLS\r\n250 AUTH PLAIN LOGIN"
            }
            "STARTTLS" => "220 go ahead",
            "QUIT" => "221 bye",
            _ if verb == "AUTH" || self.is_login => {
                // "Password:" and "Username:" in base64.
                let replies = ["235 accepted", "334 UGFzc3dvcmQ6", "334 VXNlcm5hbWU6"];
                let reply = replies[usize::from(self.challenges_left)];
                self.challenges_left = self.challenges_left.saturating_sub(1);
                reply
            }
            _ => "250 OK",
        };
        format!("{reply}\r\n")
    }

    /// Takes the message after `DATA`, records the mail, and gives the last reply.
    async fn receive_message(&mut self) -> Result<String, Disposition> {
        let flow = self.flow;
        _ = send(&mut self.streams.peer, b"354 go ahead\r\n").await;
        let (mut body, mut at_start) = (flow.shared().spools.open(), true);
        let failure = loop {
            let line = read_line(&mut self.streams.peer).await;
            match &line[..] {
                b"" => break Some("the message broke off".to_owned()),
                // A service may end a message at either, so both must end it here.
                b".\r\n" | b".\n" if at_start => break None,
                _ => at_start = line.ends_with(b"\n"),
            }
            if let Err(limit) = body.push(&line) {
                flow.gap(GapKind::UploadLimit, &limit);
                break Some(limit.to_string());
            }
        };
        let body = Arc::new(body);
        let inspection = flow.inspect(vec![Part::body(&body)]).await;
        let disposition = flow.decide(&inspection, failure.clone());
        self.mail.inspection.absorb(inspection);
        self.record(&body, &disposition);
        match disposition {
            _ if failure.is_some() => Err(disposition),
            Disposition::Simulated => Ok("250 OK queued\r\n".into()),
            Disposition::Passed => {
                let reply = self.relay(b"DATA\r\n").await?;
                if !reply.starts_with("354") {
                    return Ok(reply);
                }
                for chunk in body.chunks() {
                    self.send_to_service(&chunk.map_err(failed)?).await?;
                }
                self.relay(b".\r\n").await
            }
            Disposition::Blocked(_) | Disposition::Failed(_) | Disposition::Refused(_) => {
                self.relay(b"RSET\r\n").await.map(|_| refusal(TRANSACTION_FAILED, &disposition))
            }
        }
    }

    async fn send_to_service(&mut self, bytes: &[u8]) -> Result<&mut Stream, Disposition> {
        let service = self.streams.service.as_mut().ok_or(Disposition::Simulated)?;
        self.flow.listener.unless_stopped(send(service, bytes)).await.map_err(failed)?;
        Ok(service)
    }

    /// Sends `bytes` to the real service, and gives its reply.
    async fn relay(&mut self, bytes: &[u8]) -> Result<String, Disposition> {
        let listener = &self.flow.listener;
        let mut service = self.send_to_service(bytes).await?.take(MAX_LINE_BYTES);
        let read = async {
            let mut reply = String::new();
            loop {
                let start = reply.len();
                if service.read_line(&mut reply).await? == 0 {
                    return Err(io::ErrorKind::UnexpectedEof.into());
                }
                if reply.as_bytes().get(start + 3) != Some(&b'-') {
                    // These would let a peer send a message without `DATA`.
                    return Ok(reply.replace("CHUNKING", "X-NONE").replace("BINARYMIME", "X-NONE"));
                }
            }
        };
        listener.unless_stopped(read).await.map_err(failed)
    }

    fn record(&mut self, body: &Spool, disposition: &Disposition) {
        let Mail { time: Some(time), from, commands, inspection, .. } =
            std::mem::take(&mut self.mail)
        else {
            return;
        };
        let body = self.flow.excerpt(body.head(), body.len());
        self.flow.record(time, Content::Smtp { from, commands, body }, disposition, inspection);
    }
}

/// The next line, or its first [`MAX_LINE_BYTES`] bytes. It is empty at the end.
async fn read_line(from: &mut Stream) -> Vec<u8> {
    let mut line = Vec::new();
    _ = from.take(MAX_LINE_BYTES).read_until(b'\n', &mut line).await;
    line
}

fn failed(cause: io::Error) -> Disposition {
    Disposition::Failed(format!("the service broke off: {cause}"))
}

fn refusal(code: u16, disposition: &Disposition) -> String {
    format!(
        "{code} detonate did not pass this on: {}\r\n",
        disposition.reason().unwrap_or("it is past a limit")
    )
}
