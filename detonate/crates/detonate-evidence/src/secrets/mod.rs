//! Masks the secrets that the user gave in a variable or an argument.
//!
//! A report is rebuilt from the evidence alone, and the evidence should not hold the secrets. So it
//! holds a *fingerprint* of each, a [`SecretPrint`]: a rolling hash proposes places in a text, and
//! a salted hash confirms them.
//!
//! A secret is *ordinary* if it is a short word or number, such as the password `postgres`. It may stand
//! by chance in a path or a key, so it is masked only in finished text. Any other is *distinctive*, and is
//! masked as soon as it is read, before anything can cut it in two.

pub mod detect;
mod mask;

use std::borrow::Cow;
use std::collections::BTreeSet;
use std::ops::Range;

use data_encoding::{BASE64_NOPAD, BASE64URL_NOPAD, HEXLOWER, HEXUPPER};
use percent_encoding::{
    AsciiSet, CONTROLS, NON_ALPHANUMERIC, percent_decode_str, utf8_percent_encode,
};
use sha2::{Digest, Sha256};

pub use self::mask::Mask;
use super::SecretPrint;

/// Masking anything shorter would garble ordinary text.
const MIN_SECRET_BYTES: usize = 6;
/// A word or a number of this length is not there by chance.
const DISTINCTIVE_BYTES: usize = 12;
/// The rolling hash's base: the 32-bit FNV prime.
const MULTIPLIER: u32 = 0x0100_0193;
const RFC_3986: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.').remove(b'~');
/// What is escaped by most libraries, by JavaScript's `encodeURIComponent`, in a form, and by a URL parser.
const URL_RESERVED: [&AsciiSet; 4] = [
    RFC_3986,
    &RFC_3986.remove(b'!').remove(b'*').remove(b'\'').remove(b'(').remove(b')'),
    &RFC_3986.remove(b'*').add(b'~'),
    &CONTROLS.add(b' ').add(b'"').add(b'#').add(b'<').add(b'>').add(b'\''),
];

/// Whether a variable is a secret or holds one, and is long enough to be masked.
pub fn is_secret(name: &str, value: &str) -> bool {
    value.len() >= MIN_SECRET_BYTES && !detect::places(name, value).is_empty()
}

impl SecretPrint {
    /// The fingerprint of `value`, exactly as it is spelled.
    pub fn new(name: &str, value: &str) -> Self {
        let salt = format!("{:032x}", fastrand::u128(..));
        let is_all = |class: fn(&u8) -> bool| value.as_bytes().iter().all(class);
        Self {
            ordinary: value.len() < DISTINCTIVE_BYTES
                && (is_all(u8::is_ascii_alphabetic) || is_all(u8::is_ascii_digit)),
            name: name.to_owned(),
            length: value.len(),
            rolling: truncate_hash(rolling_hash(value.as_bytes())),
            sha256: digest(&salt, value.as_bytes()),
            salt,
        }
    }

    /// The fingerprints of the secrets in `value`, and of the spellings that they take in JSON,
    /// URLs, host names, traces, hex and base64. The rest of it stays readable, since it may name a folder or a
    /// recipient. If no part stands out, or one is too short to be masked alone, the whole value is
    /// the secret.
    pub fn all(name: &str, value: &str) -> Vec<Self> {
        let mut secrets: Vec<&str> =
            detect::places(name, value).into_iter().map(|place| &value[place]).collect();
        if secrets.is_empty() || secrets.iter().any(|secret| secret.len() < MIN_SECRET_BYTES) {
            secrets.push(value);
        }
        let mut forms = BTreeSet::new();
        for secret in secrets {
            // A server uses it without the escapes of the URL or the JSON around it.
            let from_url = percent_decode_str(secret).decode_utf8_lossy();
            let from_json: String =
                serde_json::from_str(&format!("\"{secret}\"")).unwrap_or_default();
            forms.extend([secret, &from_url, &from_json].into_iter().flat_map(spellings));
        }
        forms.iter().map(|form| Self::new(name, form)).collect()
    }
}

fn spellings(value: &str) -> BTreeSet<String> {
    if value.len() < MIN_SECRET_BYTES {
        return BTreeSet::new();
    }
    let json = |text: &str| {
        let quoted = serde_json::Value::from(text).to_string();
        quoted[1..quoted.len() - 1].to_owned()
    };
    // Python writes JSON in ASCII, and strace writes other bytes in octal.
    let ascii = |unit: u16| match u8::try_from(unit) {
        Ok(byte @ ..0x80) => char::from(byte).to_string(),
        _ => format!("\\u{unit:04x}"),
    };
    let octal = |byte: u8| match byte {
        ..0x80 => char::from(byte).to_string(),
        _ => format!("\\{byte:o}"),
    };
    let in_ascii: String = json(value).encode_utf16().map(ascii).collect();
    let in_html = value.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;");
    let mut forms = BTreeSet::from([
        in_html.replace('"', "&quot;"),
        in_html,
        value.to_owned(),
        value.to_lowercase(),
        json(value),
        json(&json(value)),
        json(value).replace('/', "\\/"),
        json(value).bytes().map(octal).collect(),
        json(&in_ascii),
        in_ascii,
        HEXLOWER.encode(value.as_bytes()),
        HEXUPPER.encode(value.as_bytes()),
    ]);
    for reserved in URL_RESERVED {
        let escaped = utf8_percent_encode(value, reserved).to_string();
        forms.extend([escaped.replace("%20", "+"), escaped.replace("%2F", "/"), escaped]);
    }
    // Inside longer base64, as in `user:password`, the value may start at any of three offsets.
    // The characters at each end that share bits with a neighbour are left out.
    for offset in 0..3 {
        let padded = [&[0; 2][..offset], value.as_bytes()].concat();
        let own = (offset * 8).div_ceil(6)..padded.len() * 8 / 6;
        for alphabet in [&BASE64_NOPAD, &BASE64URL_NOPAD] {
            forms.insert(alphabet.encode(&padded)[own.clone()].to_owned());
        }
    }
    forms
}

/// What stands in a text for the secret called `name`.
pub fn mask_of(name: &str) -> String {
    format!("[masked:{name}]")
}

/// Replaces each secret with `[masked:NAME]`.
#[derive(Clone, Debug, Default)]
pub struct Masker {
    /// Sorted by length.
    prints: Vec<SecretPrint>,
}

/// Which secrets a search is for.
type Wanted = fn(&SecretPrint) -> bool;

impl Masker {
    /// A masker for these secrets.
    pub fn new(prints: &[SecretPrint]) -> Self {
        let mut prints: Vec<_> = prints.iter().filter(|print| print.length > 0).cloned().collect();
        prints.sort_by_key(|print| print.length);
        Self { prints }
    }

    /// Has it mask these secrets too.
    pub fn add(&mut self, prints: &[SecretPrint]) {
        *self = Self::new(&[&self.prints, prints].concat());
    }

    /// Whether there is nothing to mask.
    pub fn is_empty(&self) -> bool {
        self.prints.is_empty()
    }

    /// The length of the longest secret. Mask this much beyond a cut before making the cut.
    pub fn longest(&self) -> usize {
        self.prints.last().map_or(0, |print| print.length)
    }

    /// `text` without the secrets.
    pub fn mask<'a>(&self, text: &'a str) -> Cow<'a, str> {
        self.mask_some(text, |_| true)
    }

    /// `text` without the distinctive secrets. What is left can still be parsed and judged.
    pub fn mask_distinctive<'a>(&self, text: &'a str) -> Cow<'a, str> {
        self.mask_some(text, |print| !print.ordinary)
    }

    /// Whether `text` holds a secret that [`Masker::mask_distinctive`] leaves.
    pub fn finds_ordinary(&self, text: &str) -> bool {
        !self.find(text.as_bytes(), |print| print.ordinary).is_empty()
    }

    fn mask_some<'a>(&self, text: &'a str, wanted: Wanted) -> Cow<'a, str> {
        match self.replace(text.as_bytes(), text.len(), wanted) {
            Cow::Borrowed(_) => Cow::Borrowed(text),
            Cow::Owned(masked) => Cow::Owned(String::from_utf8_lossy(&masked).into_owned()),
        }
    }

    /// `bytes` without the secrets.
    pub fn mask_bytes<'a>(&self, bytes: &'a [u8]) -> Cow<'a, [u8]> {
        self.mask_start(bytes, bytes.len())
    }

    /// The first `limit` of `bytes` without the secrets, even one that the cut runs through.
    pub fn mask_start<'a>(&self, bytes: &'a [u8], limit: usize) -> Cow<'a, [u8]> {
        self.replace(bytes, limit, |_| true)
    }

    fn replace<'a>(&self, bytes: &'a [u8], limit: usize, wanted: Wanted) -> Cow<'a, [u8]> {
        let limit = limit.min(bytes.len());
        let searched = &bytes[..bytes.len().min(limit.saturating_add(self.longest()))];
        let mut places = self.find(searched, wanted);
        places.retain(|(place, _)| place.start < limit);
        if places.is_empty() {
            return Cow::Borrowed(&bytes[..limit]);
        }
        places.sort_by_key(|(place, _)| (place.start, std::cmp::Reverse(place.end)));
        let mut masked = Vec::with_capacity(limit);
        let mut done = 0;
        for (place, name) in places {
            if place.start >= done {
                masked.extend_from_slice(&bytes[done..place.start]);
                masked.extend_from_slice(mask_of(name).as_bytes());
            }
            done = done.max(place.end);
        }
        masked.extend_from_slice(&bytes[done.min(limit)..limit]);
        Cow::Owned(masked)
    }

    fn find(&self, bytes: &[u8], wanted: Wanted) -> Vec<(Range<usize>, &str)> {
        let mut places = Vec::new();
        let by_length = self.prints.chunk_by(|a, b| a.length == b.length);
        for prints in by_length.filter(|prints| prints.iter().any(wanted)) {
            let length = prints[0].length;
            let Some(first) = bytes.get(..length) else { break };
            let oldest_weight = MULTIPLIER.wrapping_pow(length as u32);
            let mut hash = rolling_hash(first);
            for (start, window) in bytes.windows(length).enumerate() {
                for print in prints {
                    if print.rolling == truncate_hash(hash)
                        && wanted(print)
                        && print.sha256 == digest(&print.salt, window)
                    {
                        places.push((start..start + length, print.name.as_str()));
                    }
                }
                let next = bytes.get(start + length).copied().unwrap_or(0);
                hash = step(hash.wrapping_sub(oldest_weight.wrapping_mul(window[0].into())), next);
            }
        }
        places
    }
}

fn step(hash: u32, byte: u8) -> u32 {
    hash.wrapping_add(byte.into()).wrapping_mul(MULTIPLIER)
}

fn rolling_hash(bytes: &[u8]) -> u32 {
    bytes.iter().copied().fold(0, step)
}

/// The rolling hash has no salt, so only enough of it is kept to make candidates rare.
fn truncate_hash(hash: u32) -> u32 {
    hash >> 16
}

fn digest(salt: &str, bytes: &[u8]) -> String {
    HEXLOWER.encode(&Sha256::new().chain_update(salt).chain_update(bytes).finalize())
}

#[cfg(test)]
mod tests {
    use data_encoding::BASE64;

    use super::*;

    const VALUE: &str = "s3cr\"et/välue+1";

    fn masker() -> Masker {
        Masker::new(&SecretPrint::all("KEY", VALUE))
    }

    #[test]
    fn a_secret_is_masked_wherever_it_stands() {
        let text = format!("{VALUE} é {VALUE}{VALUE}");
        assert_eq!(masker().mask(&text), "[masked:KEY] é [masked:KEY][masked:KEY]");
        assert!(matches!(masker().mask("s3cr\"et/välue+2"), Cow::Borrowed(_)));
    }

    #[test]
    fn other_spellings_are_masked() {
        assert_eq!(masker().mask("?k=s3cr%22et%2Fv%C3%A4lue%2B1&"), "?k=[masked:KEY]&");
        assert_eq!(masker().mask(r#""s3cr\"et/välue+1""#), r#""[masked:KEY]""#);
        for spelled in [r#"s3cr\"et/v\u00e4lue+1"#, r#"s3cr\"et/v\303\244lue+1"#] {
            assert_eq!(masker().mask(spelled), "[masked:KEY]");
        }
        let password = Masker::new(&SecretPrint::all("KEY", "Wintr9!snow&fall(2)~"));
        for spelled in
            ["Wintr9!snow%26fall(2)~", "Wintr9%21snow%26fall%282%29%7E", "Wintr9!snow&amp;fall(2)~"]
        {
            assert_eq!(password.mask(spelled), "[masked:KEY]");
        }
        for user in ["", "a", "ab"] {
            let basic = BASE64.encode(format!("{user}:{VALUE}").as_bytes());
            assert!(masker().mask(&basic).replace("[masked:KEY]", "").len() <= 8, "{basic}");
        }
    }

    #[test]
    fn a_cut_does_not_expose_half_a_secret() {
        let text = format!("key={VALUE} and more");
        assert_eq!(masker().mask_start(text.as_bytes(), 10), &b"key=[masked:KEY]"[..]);
    }

    #[test]
    fn a_secret_inside_a_value_is_masked_alone() {
        for (value, used, shown) in [
            (
                "postgres://me:hunter%402@db.test/x",
                "hunter@2",
                "postgres://me:[masked:DB]@db.test/x",
            ),
            ("host=db password=hunter2 user=me", "hunter2", "host=db password=[masked:DB] user=me"),
            (
                r#"{"to":"a@b.test","pw":"hun\"ter"}"#,
                "hun\"ter",
                r#"{"to":"a@b.test","pw":"[masked:DB]"}"#,
            ),
            ("mysql://a:b@db.test", "mysql://a:b@db.test", "[masked:DB]"),
        ] {
            assert!(is_secret("DB", value), "{value}");
            let masker = Masker::new(&SecretPrint::all("DB", value));
            assert_eq!([masker.mask(used), masker.mask(value)], ["[masked:DB]", shown]);
        }
    }

    #[test]
    fn a_secret_inside_a_secret_is_masked_too() {
        let masker = Masker::new(&SecretPrint::all("CREDENTIALS", r#"{"token": "hunter2"}"#));
        assert_eq!(
            masker.mask(r#"hunter2 {"token": "hunter2"}"#).replace("[masked:CREDENTIALS]", ""),
            " "
        );
    }
}
