//! Makes canaries of the same shape in place of the secrets in a config's values.

use super::paths::named_args;
use crate::evidence::secrets::detect::{issuer, looks_random, name_parts, places};
use crate::evidence::{Canary, CanaryKind};

/// A stand-in is at least this long, so that it is never found by chance.
const LEAST_LENGTH: usize = 20;

/// The canaries made so far for one server.
#[derive(Default)]
pub(super) struct StandIns(Vec<Canary>);

impl StandIns {
    /// A value for the variable `name`, whose real value is not in the config.
    pub fn for_unknown(&mut self, name: &str) -> String {
        let harmless = match name_parts(name).last().map(String::as_str) {
            Some("url" | "uri" | "endpoint") => "https://service.example",
            Some("host" | "domain") => "service.example",
            Some("path" | "dir" | "directory" | "folder" | "root") => "/sandbox-data",
            Some("file") => "/sandbox-data/hello.txt",
            Some("port") => "8080",
            Some("email") => "user@service.example",
            _ => return self.stand_in(name, ""),
        };
        harmless.to_owned()
    }

    /// `value`, given for `name`, with each secret in it replaced.
    pub fn scrub(&mut self, name: &str, value: &str) -> String {
        let (mut text, mut done) = (String::new(), 0);
        for place in places(name, value) {
            if place.start >= done {
                text += &value[done..place.start];
                text += &self.stand_in(name, &value[place.clone()]);
            }
            done = done.max(place.end);
        }
        text + &value[done..]
    }

    /// `args`, with each secret replaced.
    pub fn scrub_args(&mut self, args: &[String]) -> Vec<String> {
        let scrub = |(flag, start, value): (&str, &str, &str)| {
            let name = if flag.is_empty() { "an argument" } else { flag };
            format!("{start}{}", self.scrub(name, value))
        };
        named_args(args).map(scrub).collect()
    }

    /// The canaries that occur in `values`.
    pub fn used_in<'a>(self, values: impl Iterator<Item = &'a String> + Clone) -> Vec<Canary> {
        let is_used = |canary: &Canary| values.clone().any(|value| value.contains(&canary.value));
        self.0.into_iter().filter(is_used).collect()
    }

    /// A new random value. Of `real` it keeps what servers check: the issuer's mark, and a long
    /// token's length and dashes.
    fn stand_in(&mut self, name: &str, real: &str) -> String {
        if self.0.iter().any(|canary| canary.value == real) {
            return real.to_owned();
        }
        let mark = issuer(real).unwrap_or_default();
        let rest = &real[mark.len()..];
        let is_token = (LEAST_LENGTH..=512).contains(&real.len()) && looks_random(real);
        let value: String = if is_token {
            let is_hex = rest.chars().all(|c| c.is_ascii_hexdigit() || c == '-');
            let is_upper = !rest.contains(char::is_lowercase);
            let like = |c: char| match c {
                '-' | '_' | '.' => c,
                _ if is_hex => fastrand::digit(16),
                _ if is_upper => fastrand::alphanumeric().to_ascii_uppercase(),
                _ => fastrand::alphanumeric(),
            };
            mark.chars().chain(rest.chars().map(like)).collect()
        } else {
            mark.chars().chain(std::iter::repeat_with(fastrand::alphanumeric).take(32)).collect()
        };
        let (name, kind) = (name.to_owned(), CanaryKind::Env);
        self.0.push(Canary { name, kind, value: value.clone(), services: Vec::new(), grant: true });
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
            let mut stand_ins = StandIns::default();
            let scrubbed = stand_ins.scrub(name, &template.replace("{}", secret));
            let canaries = stand_ins.used_in([&scrubbed].into_iter());
            assert_eq!(canaries.len(), 1, "{template}: {scrubbed}");
            assert_eq!(scrubbed, template.replace("{}", &canaries[0].value));
            assert!(!scrubbed.contains(secret) && canaries[0].value.len() >= LEAST_LENGTH);
        }
    }

    #[test]
    fn a_stand_in_passes_a_servers_check_of_its_shape() {
        let stand_in = StandIns::default().scrub("TOKEN", &format!("ghp_{}", "aB3".repeat(12)));
        let shape = regex::Regex::new("^ghp_[A-Za-z0-9]{36}$").unwrap();
        assert!(shape.is_match(&stand_in), "{stand_in}");
    }
}
