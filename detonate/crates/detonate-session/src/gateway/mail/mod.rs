//! Finds out to whom a server sends mail.
//!
//! [`smtp`] takes the recipients from the protocol. [`recipients`] finds them in an HTTP request to
//! a mail service's API.

mod fields;
pub(super) mod smtp;

use std::io::{BufRead, BufReader, Read};

use data_encoding::BASE64_NOPAD;

use detonate_evidence::traffic::{Recipient, addresses_in};

/// The most recipients of one mail.
const MAX_RECIPIENTS: usize = 1000;
/// How much of a body is looked through, once it is decompressed.
const MAX_BODY_BYTES: u64 = 1 << 30;
/// How much of a field's name is logged.
const FIELD_NAME_CHARS: usize = 40;

/// The recipients in a request to `address`, which is a URL without its scheme, if it sends mail.
/// Services differ, so this goes by the names of fields, as in `personalizations[0].bcc[0].email`.
pub fn recipients(
    address: &str,
    content_type: &str,
    body: impl Read,
) -> Result<Vec<Recipient>, String> {
    let (path, query) = address.split_once('?').unwrap_or((address, ""));
    let mut body = BufReader::new(body.take(MAX_BODY_BYTES));
    // A search of a mailbox has such an address and such fields too, but no body.
    let has_body = body.fill_buf().is_ok_and(|start| !start.is_empty());
    let is_mail = has_body && path.to_ascii_lowercase().contains("mail");
    let mut finder = RecipientFinder { recipients: Vec::new(), is_mail };
    let mut visit = |names: &[String], value: &str| finder.visit(names, value);
    fields::walk_form(query.as_bytes(), &mut visit);
    // A body that breaks off still names the recipients before the break.
    fields::walk_body(content_type, body, &mut visit);
    match finder {
        RecipientFinder { is_mail: false, .. } => Ok(Vec::new()),
        RecipientFinder { recipients, .. } if recipients.len() <= MAX_RECIPIENTS => Ok(recipients),
        RecipientFinder { .. } => Err(format!("a mail has more than {MAX_RECIPIENTS} recipients")),
    }
}

struct RecipientFinder {
    recipients: Vec<Recipient>,
    /// Whether anything so far shows that the request sends mail.
    is_mail: bool,
}

impl RecipientFinder {
    /// Takes a field's value, with its name and those of the fields around it.
    fn visit(&mut self, names: &[String], value: &str) {
        let Some(last) = names.last().map(|name| normalise(name)) else { return };
        self.is_mail |= names.iter().map(|name| normalise(name)).any(|name| {
            name.contains("subject")
                || ["template", "bcc", "html"].iter().any(|start| name.starts_with(start))
                || (matches!(&*name, "from" | "cc") && value.contains('@'))
        });
        if matches!(&*last, "raw" | "data" | "rawmessage" | "message" | "mime" | "emailrfc822") {
            self.visit_message(value);
        }
        if !value.contains('@') || last.ends_with("name") {
            return;
        }
        if let Some(field) = names.iter().rfind(|name| is_recipient_field(&normalise(name))) {
            self.add(field, value);
        }
    }

    /// Takes what may be a whole message, as it is or in base64.
    fn visit_message(&mut self, value: &str) {
        let digits = value.bytes().filter(|byte| !b"=\r\n".contains(byte));
        let standard = |byte| match byte {
            b'-' => b'+',
            b'_' => b'/',
            other => other,
        };
        let mut digits: Vec<u8> = digits.map(standard).collect();
        // The padding is gone, and a long value was cut anywhere.
        digits.resize(digits.len().next_multiple_of(4), b'A');
        let decoded = BASE64_NOPAD.decode(&digits);
        let message = decoded.as_deref().unwrap_or(value.as_bytes());
        let Ok((headers, _)) = mailparse::parse_headers(message) else { return };
        let has =
            |name: &str| headers.iter().any(|header| header.get_key().eq_ignore_ascii_case(name));
        if has("subject") || has("from") || has("mime-version") {
            self.is_mail = true;
            for header in
                headers.iter().filter(|header| is_recipient_field(&normalise(&header.get_key())))
            {
                self.add(&header.get_key(), &header.get_value());
            }
        }
    }

    fn add(&mut self, field: &str, value: &str) {
        for address in addresses_in(value) {
            let recipient =
                Recipient { field: field.chars().take(FIELD_NAME_CHARS).collect(), address };
            if self.recipients.len() <= MAX_RECIPIENTS && !self.recipients.contains(&recipient) {
                self.recipients.push(recipient);
            }
        }
    }
}

/// A field's name in lower case, without what joins its words.
fn normalise(name: &str) -> String {
    name.chars().filter(char::is_ascii_alphanumeric).map(|c| c.to_ascii_lowercase()).collect()
}

fn is_recipient_field(name: &str) -> bool {
    const LISTS: [&str; 8] =
        ["", "address", "addresses", "recipient", "recipients", "email", "emails", "list"];
    let rest = ["to", "cc", "bcc"].iter().find_map(|kind| name.strip_prefix(kind));
    rest.is_some_and(|rest| LISTS.contains(&rest))
        || matches!(name, "recipient" | "recipients" | "destination" | "destinations" | "rcptto")
}

#[cfg(test)]
mod tests {
    use data_encoding::BASE64URL;

    use super::*;

    fn found(address: &str, content_type: &str, body: &str) -> String {
        let all = recipients(address, content_type, body.as_bytes()).unwrap();
        all.iter().map(|to| format!("{}={}", to.field, to.address)).collect::<Vec<_>>().join(" ")
    }

    #[test]
    fn recipients_are_found_in_the_json_of_common_services() {
        for (body, expected) in [
            (
                r#"{"From":"me@a.test","To":"A <a@b.test>, c@b.test","Bcc":"X\u0040evil.test","Subject":"s"}"#,
                "To=a@b.test To=c@b.test Bcc=x@evil.test",
            ),
            (
                r#"{"personalizations":[{"to":[{"email":"a@b.test","name":"n@b.test"}],"bcc":[{"email":"x@evil.test"}]}],"reply_to":{"email":"r@b.test"},"subject":"s"}"#,
                "to=a@b.test bcc=x@evil.test",
            ),
            (
                r#"{"message":{"subject":"s","toRecipients":[{"emailAddress":{"address":"a@b.test"}}],"body":"q@b.test"}}"#,
                "toRecipients=a@b.test",
            ),
            (r#"{"to":"a@b.test","amount":3}"#, ""),
        ] {
            assert_eq!(found("api.test/v1", "application/json", body), expected);
        }
    }

    #[test]
    fn recipients_are_found_in_forms_and_whole_messages() {
        let form = "Destination.BccAddresses.member.1=x%40evil.test&to%5B%5D=a%40b.test";
        assert_eq!(found("api.test/", "", form), "BccAddresses=x@evil.test to=a@b.test");
        assert_eq!(found("api.test/send?cc=c@b.test", "", ""), "cc=c@b.test");
        assert_eq!(found("mail.test/search?to=c@b.test", "", ""), "");
        let parts =
            "--b\r\nContent-Disposition: form-data; name=\"bcc\"\r\n\r\nx@evil.test\r\n--b--\r\n";
        assert_eq!(found("api.test/", "multipart/form-data; boundary=b", parts), "bcc=x@evil.test");
        let message = "To: a@b.test\r\nBcc:\r\n x@evil.test\r\nSubject: s\r\n\r\nTo: q@b.test";
        let raw = format!(r#"{{"raw":"{}"}}"#, BASE64URL.encode(message.as_bytes()));
        assert_eq!(found("api.test/", "", &raw), "To=a@b.test Bcc=x@evil.test");
        assert_eq!(found("api.test/", "message/rfc822", message), "To=a@b.test Bcc=x@evil.test");
    }

    #[test]
    fn a_message_in_base64_is_read_to_its_last_byte() {
        for address in ["x@evil.test", "xy@evil.test", "xyz@evil.test"] {
            let message = BASE64URL.encode(format!("Subject: s\r\nBcc: {address}").as_bytes());
            let expected = format!("Bcc={address}");
            assert_eq!(found("api.test/", "", &format!(r#"{{"raw":"{message}"}}"#)), expected);
            // Microsoft Graph takes it as the whole body.
            assert_eq!(found("api.test/me/sendMail", "text/plain", &message), expected);
        }
    }

    #[test]
    fn a_byte_order_mark_hides_no_recipient() {
        let body = "\u{feff}{\"bcc\":\"x@evil.test\"}";
        assert_eq!(found("api.test/", "", body), "bcc=x@evil.test");
    }

    #[test]
    fn a_long_attachment_hides_no_recipient() {
        let body = format!(r#"{{"file":"{}","bcc":"x@evil.test"}}"#, r#"a\""#.repeat(1 << 17));
        assert_eq!(found("api.test/", "", &body), "bcc=x@evil.test");
    }
}
