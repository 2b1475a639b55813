//! Puts a page together as one file, which lets its own script and style run and nothing else.

use std::io::{self, BufWriter, Write};

use serde::Serialize;
use sha2::{Digest as _, Sha256};

use crate::report::escape::EscapingWriter;

/// The fixed parts of a page.
pub(super) struct Page<'a> {
    /// It has placeholders, such as `%%title%%`.
    pub markup: &'a str,
    pub style: &'a str,
    /// Each comes after those that it imports.
    pub modules: &'a [&'a str],
}

impl Page<'_> {
    /// `title`, and what `fallback` writes for a viewer that runs no script, are markup.
    pub fn write(
        &self,
        out: &mut dyn Write,
        title: &str,
        fallback: impl Fn(&mut dyn Write) -> io::Result<()>,
        data: &impl Serialize,
    ) -> io::Result<()> {
        let script = self.script();
        // Every second piece of the page is the name of a placeholder.
        let mut pieces = self.markup.split("%%");
        while let Some(markup) = pieces.next() {
            out.write_all(markup.as_bytes())?;
            match pieces.next() {
                Some("policy") => out.write_all(security_policy(&script, self.style).as_bytes())?,
                Some("style") => out.write_all(self.style.as_bytes())?,
                Some("script") => out.write_all(script.as_bytes())?,
                Some("title") => out.write_all(title.as_bytes())?,
                Some("fallback") => fallback(out)?,
                Some("data") => {
                    // The serialiser writes a few bytes at a time. Each such piece is whole characters.
                    let mut out = BufWriter::with_capacity(16 << 10, EscapingWriter(&mut *out));
                    serde_json::to_writer(&mut out, data)?;
                    out.flush()?;
                }
                Some(placeholder) => unreachable!("the page has no placeholder {placeholder}"),
                None => {}
            }
        }
        Ok(())
    }

    /// The modules as one, in which they share a scope and so need no imports.
    fn script(&self) -> String {
        let lines = self.modules.iter().flat_map(|module| module.lines());
        lines.filter(|line| !line.starts_with("import ")).flat_map(|line| [line, "\n"]).collect()
    }
}

fn security_policy(script: &str, style: &str) -> String {
    // A browser hashes the text with its line ends as `\n`, whatever they were in the checkout.
    let hash = |text: &str| data_encoding::BASE64.encode(&Sha256::digest(text.replace('\r', "")));
    format!(
        "default-src 'none'; base-uri 'none'; form-action 'none'; \
         script-src 'sha256-{}'; style-src 'sha256-{}'",
        hash(script),
        hash(style)
    )
}
