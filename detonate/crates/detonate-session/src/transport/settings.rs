//! What the user says of how to reach a server: its transport, its address, and headers for it.

use std::sync::LazyLock;

use hyper::header::{HeaderName, HeaderValue};
use regex::Regex;
use url::{Host, Url};

use detonate_evidence::error::{Error, Result};
use detonate_evidence::secrets::{Masker, is_secret};
use detonate_evidence::{SecretPrint, Transport};

static VARIABLE: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r"\$\{([A-Za-z_]\w*)\}").expect("the pattern is valid"));
/// The headers that the transport itself sets.
const RESERVED: [&str; 5] =
    ["accept", "content-type", "content-length", "transfer-encoding", "mcp-session-id"];

/// How to reach a server.
#[derive(Clone, Debug, Default)]
pub struct Settings {
    /// The transport.
    pub kind: Transport,
    /// Where the server listens in its sandbox, if that is known.
    pub endpoint: Option<Url>,
    /// What each HTTP request carries.
    pub headers: Vec<Header>,
}

impl Settings {
    /// `text` as the address of a server in its sandbox. `0.0.0.0` and `[::]` mean the loopback.
    pub fn parse_endpoint(text: &str) -> Result<Url> {
        let wrong = |why: &str| {
            Error::usage(format!("--endpoint {text}: {why}"))
                .remedy("the URL at which the server listens, such as http://localhost:3000/mcp")
        };
        let whole = if text.contains("://") { text.to_owned() } else { format!("http://{text}") };
        let mut url = Url::parse(&whole).map_err(|cause| wrong(&cause.to_string()))?;
        match url.host() {
            _ if url.scheme() != "http" => Err(wrong("only plain http is spoken in a sandbox")),
            Some(Host::Ipv4(address)) if address.is_unspecified() => {
                url.set_host(Some("127.0.0.1")).map(|()| url).map_err(|_| wrong("it has no host"))
            }
            Some(Host::Ipv6(address)) if address.is_unspecified() => {
                url.set_host(Some("[::1]")).map(|()| url).map_err(|_| wrong("it has no host"))
            }
            _ if is_loopback(&url) => Ok(url),
            _ => Err(wrong("that is not in the sandbox")
                .remedy("a URL on localhost, or name a hosted server's URL as SERVER")),
        }
    }

    /// The flags that say the same. No secret is in them.
    pub(crate) fn flags(&self) -> impl Iterator<Item = (&'static str, String)> {
        let kind = (self.kind != Transport::Auto).then(|| ("--transport", self.kind.to_string()));
        let endpoint = self.endpoint.iter().map(|url| ("--endpoint", url.to_string()));
        let headers = (self.headers.iter())
            .map(|header| ("--header", format!("{}: {}", header.name, header.template.shown)));
        kind.into_iter().chain(endpoint).chain(headers)
    }
}

/// Whether `url` leads to the machine or the sandbox from which it is asked for.
fn is_loopback(url: &Url) -> bool {
    match url.host() {
        Some(Host::Domain(name)) => name == "localhost",
        Some(Host::Ipv4(address)) => address.is_loopback(),
        Some(Host::Ipv6(address)) => address.is_loopback(),
        None => false,
    }
}

/// A text of the user's in which `${NAME}` stands for a variable of our environment.
#[derive(Clone, Debug)]
pub struct Template {
    /// With each variable's value.
    pub(crate) value: String,
    /// As it was written, with its secrets masked.
    pub(crate) shown: String,
    /// The name and value of each variable, and the whole if it holds a secret of its own.
    secrets: Vec<(String, String)>,
}

impl Template {
    /// Expands `text`, which was given for `name`.
    fn expand(name: &str, text: &str) -> Result<Self> {
        let (mut value, mut secrets) = (String::new(), Vec::new());
        let mut literals = VARIABLE.split(text);
        value.extend(literals.next());
        for (found, literal) in VARIABLE.captures_iter(text).zip(literals) {
            let variable = &found[1];
            let known = std::env::var(variable).ok().filter(|it| !it.trim().is_empty());
            let known = known.ok_or_else(|| {
                Error::usage(format!("the variable {variable} is not set, and {name} needs it"))
                    .detail("sudo and MCP clients pass on few of your variables")
                    .remedy(format!(
                        "sudo --preserve-env={variable}, or your client's `env` setting"
                    ))
            })?;
            value.extend([known.trim(), literal]);
            secrets.push((variable.to_owned(), known.trim().to_owned()));
        }
        let written = VARIABLE.replace_all(text, "");
        let mut shown = text.to_owned();
        if is_secret(name, written.trim()) && (secrets.is_empty() || is_secret("", &written)) {
            shown = Masker::new(&SecretPrint::all(name, &written)).mask(text).into_owned();
            secrets.push((name.to_owned(), written.into_owned()));
        }
        Ok(Self { value, shown, secrets })
    }

    /// The address of a hosted server.
    pub fn url(text: &str) -> Result<Self> {
        let template = Self::expand("the URL", text)?;
        let wrong = |why: &str| Error::usage(format!("`{}` {why}", template.shown));
        match Url::parse(&template.value) {
            Err(cause) => Err(wrong(&format!("is not a URL: {cause}")).remedy("https://HOST/PATH")),
            Ok(url) if !url.username().is_empty() || url.password().is_some() => {
                Err(wrong("holds a login").remedy("--header 'Authorization: Basic ${VARIABLE}'"))
            }
            Ok(_) => Ok(template),
        }
    }

    /// Whether it is a URL to which a key would travel in the clear.
    pub fn is_unencrypted(&self) -> bool {
        Url::parse(&self.value).is_ok_and(|url| url.scheme() == "http" && !is_loopback(&url))
    }

    pub(crate) fn secrets(&self) -> impl Iterator<Item = (&str, &str)> {
        self.secrets.iter().map(|(name, value)| (name.as_str(), value.as_str()))
    }
}

/// A header of the user's.
#[derive(Clone, Debug)]
pub struct Header {
    pub(crate) name: HeaderName,
    pub(crate) value: HeaderValue,
    pub(crate) template: Template,
}

impl Header {
    /// `NAME: VALUE`. No error shows the value.
    pub fn parse(text: &str) -> Result<Self> {
        let wrong = |why: String| {
            Error::usage(why)
                .remedy("--header 'Authorization: Bearer ${VARIABLE}', in single quotes")
        };
        let (written, value) = text.split_once(':').unwrap_or_default();
        let name = HeaderName::try_from(written.trim())
            .map_err(|_| wrong("--header needs a name, a colon and a value".to_owned()))?;
        if RESERVED.contains(&name.as_str()) {
            return Err(Error::usage(format!("--header {name}: the transport sets that itself"))
                .remedy("leave it out"));
        }
        let template = Template::expand(written.trim(), value.trim())?;
        let value = HeaderValue::try_from(&template.value)
            .map_err(|_| wrong(format!("--header {name}: its value has a control character")))?;
        Ok(Self { name, value, template })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn spellings_of_an_endpoint_are_one() {
        for text in ["http://127.0.0.1:80/mcp", "127.0.0.1/mcp", "HTTP://0.0.0.0/mcp"] {
            assert_eq!(Settings::parse_endpoint(text).unwrap().as_str(), "http://127.0.0.1/mcp");
        }
        for text in ["https://localhost/mcp", "http://a.test/mcp", "http://localhost:99999", ""] {
            assert!(Settings::parse_endpoint(text).is_err(), "{text}");
        }
    }

    #[test]
    fn a_written_secret_is_masked_and_a_variable_keeps_its_name() {
        let shown = |text| Header::parse(text).unwrap().template.shown;
        assert_eq!(shown("Authorization: Bearer made-up-1"), "Bearer [masked:Authorization]");
        assert_eq!(shown("Authorization:Bearer ${CARGO_PKG_NAME}"), "Bearer ${CARGO_PKG_NAME}");
        assert_eq!(shown("X-Region: north"), "north");
        let url =
            Template::url("https://a.test/mcp?api_key=made-up-1&v=${CARGO_PKG_NAME}").unwrap();
        assert_eq!(url.shown, "https://a.test/mcp?api_key=[masked:the URL]&v=${CARGO_PKG_NAME}");
        assert_eq!(url.value, "https://a.test/mcp?api_key=made-up-1&v=detonate-session");
    }

    #[test]
    fn what_is_no_header_is_refused_without_its_value() {
        for text in ["made-up-1", "A B: made-up-1", "A: made-up-1\nB: c", "Accept: made-up-1"] {
            assert!(!Header::parse(text).unwrap_err().to_string().contains("made-up"), "{text}");
        }
        assert!(Header::parse("A: ${DETONATE_UNSET}").unwrap_err().message.contains("not set"));
    }
}
