//! Decides which parts of a variable or an argument are secrets: by its name, by an issuer's prefix
//! such as `ghp_`, by the text around them, or by their randomness. Masking and a scan's stand-ins
//! for secrets both use this, so they agree.

use std::ops::Range;
use std::sync::LazyLock;

use data_encoding::BASE64;
use regex::Regex;

/// A name with a word that ends in one of these, or in its plural, is a secret's.
const SECRET_WORDS: &str = "key token secret password passwd passphrase credential authorization \
    cookie bearer jwt mnemonic";
/// These count as a whole word: `PATH` and `PING` name no secret.
const SHORT_SECRET_WORDS: &str = "pass pwd pw pat auth sig session pin creds";
/// These also count at the very end of a name, as in `DBPASS`.
const SECRET_ENDINGS: &str = "pass pwd auth";
/// A name that ends in one of these tells of a secret without holding it.
const PLAIN_ENDINGS: &str = "file path dir directory folder url uri endpoint host domain port type \
    mode method name user username email timeout ttl limit enabled region scope scopes provider \
    issuer audience bypass compass";
const SWITCHES: &str = "true false 0 1 yes no on off none null";
/// How a path begins. Any other value with a leading slash may be a password or base64.
const PATH_PREFIXES: &str = "./ ../ ~/ /sandbox-data /home/ /Users/ /root/ /tmp /etc/ /srv/ /var/ /usr/ \
    /opt/ /run/ /mnt/";

fn pattern(text: &str) -> Regex {
    Regex::new(text).expect("the pattern is valid")
}

/// The prefixes by which issuers mark their tokens.
static ISSUER: LazyLock<Regex> = LazyLock::new(|| {
    pattern(
        "^(?:gh[pousr]_|github_pat_|glpat-|sk-(?:ant-|proj-)?|[spr]k_(?:live|test)_|xox[a-z]-|xapp-\
         |AKIA|ASIA|AIza|eyJ|ntn_|secret_|hf_|npm_|tvly-|fc-|lin_api_|sbp_|figd_|pplx-)",
    )
});
/// What comes before the credential in an `Authorization` header.
static SCHEME: LazyLock<Regex> = LazyLock::new(|| pattern("^(?i:bearer|basic|token|bot) +"));
/// Secrets that the text around them gives away, each as group 1.
static IN_CONTEXT: LazyLock<[Regex; 4]> = LazyLock::new(|| {
    [
        // A URL's password, which people write unescaped. Digits and a slash are a port and a path.
        r#"://[^/\s:@"]*:(\d+|\d*[^\d/\s"](?:[^\s":]|:[^/\s"])*)@"#,
        r#"\bhttps?://([^/\s:@"]+):?@"#,
        r#"(?i)\bbearer\s+([^\s"',\\]{6,})"#,
        r"-----BEGIN [A-Z ]+-----\s*((?s:.)+?)\s*(?:-----END|$)",
    ]
    .map(pattern)
});
static BASIC: LazyLock<Regex> = LazyLock::new(|| pattern(r"\bBasic\s+([A-Za-z0-9+/]+=*)"));
static WEBHOOK_PATH: LazyLock<Regex> = LazyLock::new(|| pattern(r"^https?://[^/]+/(.+/.+)"));
/// `--name `, `name=` or `"name": `, as in a command, a query, a connection string, a header or
/// JSON.
static LABEL: LazyLock<Regex> =
    LazyLock::new(|| pattern(r#"--([A-Za-z][\w-]*) +|([A-Za-z][\w.-]*)\\?["']?\s*[=:]\s*"#));
/// The end of a value with no quotes around it. The first is for a list whose separator is `;`.
static VALUE_ENDS: LazyLock<[Regex; 2]> = LazyLock::new(|| {
    [r#" *[;"\r\n]"#, r#"[\s"']|[,&][\w.-]+[=:]|[,}\]]+(?:[\s"']|$)"#].map(pattern)
});
/// A long word. A host's name is matched so as to be passed over: many are random.
static WORD: LazyLock<Regex> =
    LazyLock::new(|| pattern(r"(?:[a-z0-9-]+\.)+[a-z]{2,}(?-u:\b)|([A-Za-z0-9_+-]{16,})"));
/// A value that may be one token, with base64's slashes or an ID before a colon.
static TOKEN: LazyLock<Regex> = LazyLock::new(|| pattern(r"^[A-Za-z0-9_+/:-]{16,}=*$"));
static NAME_PART: LazyLock<Regex> = LazyLock::new(|| pattern("[A-Z]?[a-z]+|[A-Z]+"));

/// The places of the secrets in `value`, which was given for the variable or option `name`. They
/// are in order, and one that holds others comes before them.
pub fn places(name: &str, value: &str) -> Vec<Range<usize>> {
    let group = |regex: &'static Regex| {
        regex.captures_iter(value).filter_map(|found| Some(found.get(1)?.range()))
    };
    let is_login = |place: &Range<usize>| {
        BASE64.decode(value[place.clone()].as_bytes()).is_ok_and(|login| login.contains(&b':'))
    };
    let mut places = Vec::from_iter(named(name, value, 0..value.len()));
    places.extend(IN_CONTEXT.iter().flat_map(group).chain(group(&BASIC).filter(is_login)));
    places.extend(labelled(value));
    // A folder's name may be random too.
    if !is_path(value) && (!value.starts_with('/') || value.contains(['+', '='])) {
        let is_token = TOKEN.is_match(value) && !value.contains("://")
            || issuer(value).is_some() && value.len() >= 16 && !value.contains([' ', ',']);
        let words = group(&WORD).chain(is_token.then_some(0..value.len()));
        places.extend(words.filter(|word| looks_random(&value[word.clone()])));
    }
    // Whoever knows a webhook's address can post to it.
    if places.is_empty() && name.to_lowercase().contains("webhook") {
        places.extend(group(&WEBHOOK_PATH));
    }
    places.sort_by_key(|place| (place.start, std::cmp::Reverse(place.end)));
    places.dedup();
    places
}

/// Each of a command's `args` as the option that it is the value of, what stands before the value in
/// the same word, and the value. `--key=a` gives `--key`, `--key=` and `a`.
pub fn named_args(args: &[String]) -> impl Iterator<Item = (&str, &str, &str)> {
    args.iter().enumerate().map(|(index, arg)| match arg.split_once('=') {
        Some((flag, value)) if flag.starts_with('-') => (flag, &arg[..=flag.len()], value),
        _ => {
            let is_flag = |word: &&String| word.starts_with('-') && !word.contains('=');
            let flag = args[..index].last().filter(is_flag).filter(|_| !is_flag(&arg));
            (flag.map_or("", String::as_str), "", arg.as_str())
        }
    })
}

/// What a secret is called that is the value of `option`, which is empty for a plain argument.
pub fn argument_name(option: &str) -> &str {
    if option.is_empty() { "an argument" } else { option }
}

/// The credential at `place` in `text`, if `name` makes it one.
fn named(name: &str, text: &str, place: Range<usize>) -> Option<Range<usize>> {
    let value = &text[place.clone()];
    let parts = name_parts(name);
    let (first, last) = (parts.first()?, parts.last()?);
    let is_secret_word = |part: &String| {
        let singular = part.strip_suffix('s').unwrap_or(part);
        is_among(part, SHORT_SECRET_WORDS)
            || part.starts_with("secret")
            || SECRET_WORDS.split(' ').any(|word| singular.ends_with(word))
    };
    let is_named = parts.iter().any(is_secret_word)
        || SECRET_ENDINGS.split(' ').any(|ending| last.ends_with(ending));
    let is_count = parts.iter().any(|part| is_among(part, "tokens max min"))
        && value.bytes().all(|byte| byte.is_ascii_digit());
    let is_plain = value.is_empty()
        || first == "no"
        || is_among(last, PLAIN_ENDINGS)
        // `KEY_HEADER=X-Api-Key` only names a header.
        || last == "header" && !value.contains([' ', ':'])
        || is_among(&value.to_ascii_lowercase(), SWITCHES)
        || is_count
        || is_path(value);
    let scheme = SCHEME.find(value).map_or(0, |scheme| scheme.end());
    (is_named && !is_plain && scheme < value.len()).then_some(place.start + scheme..place.end)
}

/// The secrets in `text` that follow a name of their own.
fn labelled(text: &str) -> Vec<Range<usize>> {
    let mut places: Vec<Range<usize>> = Vec::new();
    let has_semicolons = text.contains(';');
    for found in LABEL.captures_iter(text) {
        let (label, name) = (found.get_match(), found.get(1).or(found.get(2)));
        let name = name.map_or("", |name| name.as_str());
        let before = text[..label.start()].chars().next_back();
        // In `https://auth:8080` it is a host.
        let is_in_address = matches!(before, Some('/' | '@')) && label.as_str().ends_with(':');
        let is_covered = places.last().is_some_and(|last| label.start() < last.end);
        // The name is judged first, so that no other value's end is looked for.
        if is_in_address || is_covered || named(name, "a b", 0..3).is_none() {
            continue;
        }
        let rest = &text[label.end()..];
        let until = |start: usize, end: Option<usize>| start..end.map_or(rest.len(), |n| start + n);
        let value = match rest.as_bytes() {
            [b'"', inner @ ..] => until(1, closing_quote(inner)),
            [b'\\', b'"', ..] => until(2, rest[2..].find("\\\"")),
            [b'\'', ..] => until(1, rest[1..].find('\'')),
            [b'{', ..] if label.as_str().ends_with('=') => until(1, rest[1..].find('}')),
            [b'{' | b'[', ..] | [b'-', b'-', ..] => continue,
            _ if matches!(before, Some('?' | '&')) => {
                until(0, rest.find(|c: char| c.is_whitespace() || "&#\"'".contains(c)))
            }
            _ => {
                let ends = &VALUE_ENDS[usize::from(!has_semicolons)];
                let scheme = SCHEME.find(rest).map_or(0, |scheme| scheme.end());
                until(0, ends.find_at(rest, scheme).map(|end| end.start()))
            }
        };
        places.extend(named(name, text, label.end() + value.start..label.end() + value.end));
    }
    places
}

/// Where the JSON string that `inner` begins ends.
fn closing_quote(inner: &[u8]) -> Option<usize> {
    let mut is_escaped = false;
    inner.iter().position(|&byte| {
        let is_end = byte == b'"' && !is_escaped;
        is_escaped = byte == b'\\' && !is_escaped;
        is_end
    })
}

/// `apiKey`, `--api-key` and `API_KEY` alike as `api`, `key`.
pub fn name_parts(name: &str) -> Vec<String> {
    NAME_PART.find_iter(name).map(|part| part.as_str().to_lowercase()).collect()
}

/// The issuer's prefix that `token` begins with.
pub fn issuer(token: &str) -> Option<&str> {
    ISSUER.find(token).map(|mark| mark.as_str())
}

/// Whether `word` is an issued token or long hex, or changes between digits and cases more often
/// than names do.
pub fn looks_random(word: &str) -> bool {
    let class = |byte: &u8| (byte.is_ascii_digit(), byte.is_ascii_uppercase());
    let is_change = |pair: &&[u8]| {
        pair.iter().all(u8::is_ascii_alphanumeric)
            && class(&pair[0]) != class(&pair[1])
            && !(pair[0].is_ascii_uppercase() && pair[1].is_ascii_lowercase())
    };
    let changes = word.as_bytes().windows(2).filter(is_change).count();
    let is_hex = word.bytes().all(|byte| byte.is_ascii_hexdigit()) && changes > 0;
    // A name of this length would have separators or capitals.
    let is_unbroken = word.bytes().all(|byte| byte.is_ascii_alphanumeric())
        && !(word.contains(char::is_lowercase) && word.contains(char::is_uppercase));
    issuer(word).is_some()
        || is_hex
        || is_unbroken && changes >= 3
        || changes >= 5 && changes * 6 >= word.len()
}

fn is_among(word: &str, list: &str) -> bool {
    list.split(' ').any(|one| one == word)
}

fn is_path(value: &str) -> bool {
    PATH_PREFIXES.split(' ').any(|root| value.starts_with(root))
        || value.starts_with('/') && std::path::Path::new(value).extension().is_some()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_secret_is_found_wherever_it_sits() {
        for (name, template, secret) in [
            ("API_KEY", "{}", "hunter2"),
            ("PGPASSWORD", "{}", "p@ss word"),
            ("DBPASS", "{}", "plainword"),
            ("DB_PW", "{}", "/plainword"),
            ("API_TOKENS", "{}", "first,second"),
            ("clientSecret", "{}", "123456"),
            ("MNEMONIC", "{}", "some plain words"),
            ("AUTH_HEADER", "Token {}", "plainword"),
            ("AWS_SECRET_ACCESS_KEY", "{}", "/JalrXUtnFEMI/K7MDENG/bPxRfiCYEXAMPLEKEY"),
            ("DATABASE_URL", "postgres://me:{}@db.example/app", "s3/c@ret"),
            ("DATABASE_URL", "postgres://auth:{}@db.example/app", "123456"),
            ("DSN", "https://{}@errors.example/1", "plainword"),
            ("URL", "https://a.example/mcp?x=1&apiKey={}&y=2", "plainword"),
            ("CONNECTION", "Server=db;Password={};User Id=me", "two words"),
            ("CONNECTION", "Driver={SQL};PWD={{}};UID=me", "semi;colon"),
            ("CONNECTION", "host=db user=me password={} dbname=app", "a,b&c!"),
            ("CONNECTION", "host=db password='{}'", "two words"),
            ("CONNECTION", "cache.example:6380,password={},ssl=true", "plainword"),
            ("HEADERS", r#"{"Authorization": "Bearer {}", "Version": "2022"}"#, "plainword"),
            ("CONFIG", r#"{"db":{"password":"{}"}}"#, r#"two \"words"#),
            ("CONFIG", r#"{"auth":{"pin":{}},"on":true}"#, "123456"),
            ("CONFIG", r#"{"url":"https://a.example:8443/?token={}","to":"a@b.example"}"#, "plain"),
            ("CONFIG", r#"{"inner":"{\"password\":\"{}\"}"}"#, "plainword"),
            ("OPTIONS", "--verbose --api-key {} --port 1", "plainword"),
            ("--header", "X-Api-Key: {}", "plainword"),
            ("--header", "Authorization:Basic {}", "plainword"),
            ("ANYTHING", "Basic {}", "bWU6cGxhaW4="),
            ("ANYTHING", "-----BEGIN KEY-----\n{}\n-----END KEY-----", "first\nsecond"),
            ("HOOK", "https://hooks.example/services/{}", "x7Kq2Lm9Zr4Tn8Vb1Wc5"),
            ("WEBHOOK_URL", "https://hooks.example/{}", "services/plainword"),
            ("ANYTHING", "{}", "ghp_syntheticsyntheticsynthetic"),
            ("ANYTHING", "{}", "eyJhbGciOiJub25lIn0.e30.short"),
            ("ANYTHING", "{}", "x7Kq2L/m9Zr4Tn8/Vb1Wc5=="),
            ("ANYTHING", "{}", "0123456789abcdef"),
            ("ANYTHING", "{}", "3f2b8c1e-9d4a-4b7e-a1c6-5e0f7d2a9b38"),
        ] {
            let value = template.replacen("{}", secret, 1);
            let found: Vec<&str> = places(name, &value).into_iter().map(|at| &value[at]).collect();
            assert_eq!(found.first(), Some(&secret), "{value}");
            assert!(found.iter().all(|part| secret.contains(part)), "{value}: {found:?}");
        }
    }

    #[test]
    fn settings_are_not_secrets() {
        for (name, value) in [
            ("LOG_LEVEL", "debug"),
            ("MAX_TOKENS", "100000"),
            ("AUTH_MODE", "bearer"),
            ("USE_AUTH", "true"),
            ("CACHE_BYPASS", "always"),
            ("KEY_HEADER", "X-Api-Key"),
            ("PWD", "/sandbox-data"),
            ("ROOT", "/sandbox-data/x7Kq2Lm9Zr4Tn8Vb1Wc5"),
            ("ROOT", "/projects/3f2b8c1e-9d4a-4b7e-a1c6-5e0f7d2a9b38"),
            ("BUCKET", "companydata2024prod"),
            ("GOOGLE_APPLICATION_CREDENTIALS", "/keys/key.json"),
            ("TOKEN_URL", "https://login.example/oauth2/token"),
            ("BASE_URL", "https://x7kq2lm9zr4tn8vb1wc5.service.example/v1?page=1"),
            ("BASE_URL", "http://auth:8080/users/a@b.example"),
            ("DATABASE_URL", "postgres://postgres@db.example/app?sslmode=require"),
            ("FROM", "someone1@company.example"),
            ("TZ", "America/Los_Angeles"),
            ("GUILD", "123456789012345678"),
            ("MODEL", "text-embedding-3-small-20240125"),
            ("PROMPT", "You are a Basic assistant"),
            ("GIT_AUTHOR", "getRepositoryPullRequests"),
        ] {
            assert!(places(name, value).is_empty(), "{name}={value}");
        }
    }

    proptest::proptest! {
        #[test]
        fn every_place_is_a_part_of_the_value(
            value in r#"(token|key|Bearer |--|://|[=:;,&?@"'{}\\ /aé1]){0,24}"#,
        ) {
            for place in places("X", &value).into_iter().chain(places("KEY", &value)) {
                assert!(value.get(place).is_some_and(|part| !part.is_empty()));
            }
        }
    }
}
