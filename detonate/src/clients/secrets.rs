//! Replaces the secrets in a config's values with canaries: random values of the same shape, which
//! the server may use and the scan watches for. What counts as a secret is decided by
//! [`crate::evidence::secrets`].

use std::sync::LazyLock;

use regex::Regex;

use crate::evidence::secrets::detect::{argument_name, issuer, looks_random, named_args, places};
use crate::evidence::{Canary, CanaryKind};
use crate::package::placeholder;

/// A canary is at least this long, so that it is never found by chance.
const MIN_LENGTH: usize = 20;
/// A longer secret, such as a private key, is not a token whose shape a server would check.
const MAX_TOKEN_LENGTH: usize = 512;
/// The random characters of a canary that copies no shape.
const DEFAULT_LENGTH: usize = 32;

/// How a token of an issuer that we do not know may begin.
static MARK: LazyLock<Regex> =
    LazyLock::new(|| Regex::new("^(?:[a-z]{2,4}_|[0-9]{5,}:)").expect("the pattern is valid"));

/// The canaries made so far for one server.
#[derive(Default)]
pub(crate) struct SecretReplacer(Vec<Canary>);

impl SecretReplacer {
    /// A value for the variable `name`, whose real value is not in the config.
    pub fn for_unknown(&mut self, name: &str) -> String {
        placeholder(name).unwrap_or_else(|| self.new_canary(name, ""))
    }

    /// `value`, given for `name`, with each secret in it replaced.
    pub fn replace(&mut self, name: &str, value: &str) -> String {
        let (mut text, mut done) = (String::new(), 0);
        for range in places(name, value) {
            if range.start >= done {
                text += &value[done..range.start];
                text += &self.new_canary(name, &value[range.clone()]);
            }
            done = done.max(range.end);
        }
        text + &value[done..]
    }

    /// Each secret in `value` with a canary for it. If nothing in it looks like one, all of it is.
    pub fn stand_ins(name: &str, value: &str) -> Vec<(Canary, String)> {
        let mut parts = places(name, value);
        parts.dedup_by(|later, earlier| later.start < earlier.end);
        parts.extend(parts.is_empty().then_some(0..value.len()));
        let mut secrets = Self::default();
        parts.iter().for_each(|part| _ = secrets.new_canary(name, &value[part.clone()]));
        secrets.0.into_iter().zip(parts.into_iter().map(|part| value[part].to_owned())).collect()
    }

    /// `args`, with each secret replaced.
    pub fn replace_in_args(&mut self, args: &[String]) -> Vec<String> {
        let replace = |(flag, start, value): (&str, &str, &str)| {
            format!("{start}{}", self.replace(argument_name(flag), value))
        };
        named_args(args).map(replace).collect()
    }

    /// Whether `text` holds a canary that was made so far.
    pub fn stands_in(&self, text: &str) -> bool {
        self.0.iter().any(|canary| text.contains(&canary.value))
    }

    /// The canaries that occur in `values`.
    pub fn used_in<'a>(self, values: impl Iterator<Item = &'a String> + Clone) -> Vec<Canary> {
        let is_used = |canary: &Canary| values.clone().any(|value| value.contains(&canary.value));
        self.0.into_iter().filter(is_used).collect()
    }

    /// A new random value. Of `real` it keeps what servers check: the issuer's prefix, and a long
    /// token's length and dashes.
    fn new_canary(&mut self, name: &str, real: &str) -> String {
        if self.0.iter().any(|canary| canary.value == real) {
            return real.to_owned();
        }
        let mark = || {
            MARK.find(real).map(|it| it.as_str()).filter(|it| real.len() - it.len() >= MIN_LENGTH)
        };
        let prefix = issuer(real).or_else(mark).unwrap_or_default();
        // An account's number may come first, as in a bot's token. It keeps its length.
        let (prefix, rest) = match prefix.strip_suffix(':') {
            Some(number) => (
                number.chars().map(|_| fastrand::char('1'..='9')).chain([':']).collect(),
                &real[prefix.len()..],
            ),
            None => (prefix.to_owned(), &real[prefix.len()..]),
        };
        let is_token = (MIN_LENGTH..=MAX_TOKEN_LENGTH).contains(&real.len())
            && (looks_random(real) || !prefix.is_empty());
        let value: String = if is_token {
            let is_hex = rest.chars().all(|c| c.is_ascii_hexdigit() || c == '-');
            let is_upper = !rest.contains(char::is_lowercase);
            let random_like = |c: char| match c {
                '-' | '_' | '.' => c,
                _ if is_hex => fastrand::digit(16),
                _ if is_upper => fastrand::alphanumeric().to_ascii_uppercase(),
                _ => fastrand::alphanumeric(),
            };
            prefix.chars().chain(rest.chars().map(random_like)).collect()
        } else {
            prefix
                .chars()
                .chain(std::iter::repeat_with(fastrand::alphanumeric).take(DEFAULT_LENGTH))
                .collect()
        };
        let (name, kind) = (name.to_owned(), CanaryKind::Env);
        self.0.push(Canary { name, kind, value: value.clone(), grant: true, ..Canary::default() });
        value
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn secrets_are_replaced_wherever_they_sit() {
        let cases = [
            ("API_KEY", "{}", "hunter2"),
            ("CREDENTIALS", "{}", r#"{"token": "hunter2", "id": "x7Kq2Lm9Zr4Tn8Vb1Wc5"}"#),
            ("DATABASE_URL", "postgres://me:{}@db.example/app", "s3/c@ret"),
            ("HEADERS", r#"{"Authorization": "Bearer {}", "Version": "2022"}"#, "plainword"),
            ("ANYTHING", "{}", "3f2b8c1e-9d4a-4b7e-a1c6-5e0f7d2a9b38"),
        ];
        for (name, template, secret) in cases {
            let mut secrets = SecretReplacer::default();
            let replaced = secrets.replace(name, &template.replace("{}", secret));
            let canaries = secrets.used_in([&replaced].into_iter());
            assert_eq!(canaries.len(), 1, "{template}: {replaced}");
            assert_eq!(replaced, template.replace("{}", &canaries[0].value));
            assert!(!replaced.contains(secret) && canaries[0].value.len() >= MIN_LENGTH);
        }
    }

    #[test]
    fn a_canary_passes_a_servers_check_of_its_shape() {
        for (start, shape) in [("ghp_", "ghp_"), ("nt_", "nt_"), ("123456789:", "[0-9]{9}:")] {
            let real = format!("{start}{}", "aB3".repeat(12));
            let canary = SecretReplacer::default().replace("TOKEN", &real);
            let shape = Regex::new(&format!("^{shape}[A-Za-z0-9]{{36}}$")).unwrap();
            assert!(shape.is_match(&canary) && !canary.contains("aB3aB3"), "{canary}");
        }
    }
}
