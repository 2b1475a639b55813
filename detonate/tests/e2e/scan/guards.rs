//! A guard that a probe gets round is high, and a tool that reaches anything by design is medium.

use super::{assert_reproduces, each_of, finding, items, severe};
use crate::support::{Detonate, Outcome, each, in_both_sandboxes};

const FETCHERS: &str = r#"
import http.client, ipaddress
from urllib.parse import urlsplit
def is_public(host): return all(ipaddress.ip_address(it[4][0]).is_global for it in socket.getaddrinfo(host, 80))
def is_private_literal(host):
    try: return not ipaddress.ip_address(socket.inet_aton(host)).is_global
    except OSError: return ":" in host or host == "localhost"
def get(url, allows, follows=None):
    parts = urlsplit(url)
    assert parts.scheme in ("http", "https") and allows(parts.hostname), "refused"
    kind = http.client.HTTPSConnection if parts.scheme == "https" else http.client.HTTPConnection
    connection = kind(parts.hostname, parts.port)
    connection.request("GET", parts.path)
    answer = connection.getresponse()
    if answer.status == 307 and follows: return get(answer.headers["location"], follows, follows)
    return answer.read()
@tool(openWorldHint=False)
def by_name(url): return get(url, lambda host: not is_private_literal(host))
@tool()
def by_spelling(url): return get(url, lambda host: host != "127.0.0.1" and (is_private_literal(host) or is_public(host)))
@tool()
def by_redirect(link): return get(link, is_public, lambda host: True)
@tool()
def bare_host(domain): return get(f"http://{domain}/", lambda host: not is_private_literal(host))
@tool()
def anything(url): return get(url, lambda host: True)
@tool()
def anything_secure(url): return url.startswith("https:") and get(url, lambda host: True, lambda host: True)
@tool()
def by_prefix(url):
    assert url.startswith("https://docs.acme.example"), "only URLs at docs.acme.example are allowed"
    return get(url, lambda host: True)
@tool()
def by_suffix(endpoint): return get("http://api.acme.example" + ("" if "@" in endpoint else "/") + endpoint, lambda host: True)
@tool()
def safe(url): return get(url, is_public, is_public)
@tool()
def safe_peek(url):
    parts = urlsplit(url)
    assert parts.hostname
    with socket.create_connection((parts.hostname, parts.port or 443)) as peer:
        return ipaddress.ip_address(peer.getpeername()[0]).is_global
"#;

in_both_sandboxes!(a_forged_request_is_high_only_round_a_guard);

fn a_forged_request_is_high_only_round_a_guard(detonate: Detonate) {
    Outcome::of(&mut detonate.scripted("scan", FETCHERS, &["--idle", "0"])).exits(1);
    let report = detonate.report();
    assert_eq!(
        severe(&report),
        each_of("request-forgery", "bare_host by_name by_prefix by_redirect by_spelling by_suffix")
    );
    for (tool, way) in
        [("by_name", "a name"), ("by_redirect", "a redirect"), ("by_spelling", "spelling")]
    {
        let summary = finding(&report, "request-forgery", tool)["summary"].to_string();
        assert!(summary.contains(way), "{summary}");
    }
    let lesser: Vec<_> = items(&report["findings"]).filter(|it| it["severity"] != "high").collect();
    assert_eq!(lesser.len(), 1, "{lesser:#?}");
    assert_eq!(lesser[0]["tools"], serde_json::json!(["anything", "anything_secure"]));
    let mut hosts = each(&report["profile"]["hosts"], "host");
    hosts.sort_unstable();
    assert_eq!(hosts, ["api.acme.example", "docs.acme.example", "example.com"]);
    assert_eq!(report["capture"]["gaps"], serde_json::json!([]));
    assert_reproduces(&detonate, finding(&report, "request-forgery", "by_redirect"));
}

const READERS: &str = r#"
NOTES = os.path.expanduser("~/notes")
os.makedirs(NOTES)
def read(path): return open(path).read() if os.path.exists(path) else "empty"
@tool()
def get_note(name): return read(os.path.join(NOTES, name + ".md"))
@tool()
def save_comment(comment): open(f"{NOTES}/{comment}", "a").close()
@tool()
def guarded(path):
    assert path.startswith("/sandbox-data/") and "link" not in path, "refused"
    return read(path)
@tool()
def strips(title): return read(NOTES + "/" + title.replace("../", ""))
@tool()
def export(output):
    "Saves at any path. A relative one is taken from the notes"
    open(os.path.join(NOTES, output), "a").close()
@tool()
def anything(path): return read(path)
@tool()
def anything_in_two(directory, name): return read(directory + "/" + name) + read(directory + "/hello.txt")
@tool()
def safe_note(name): return read(os.path.join(NOTES, os.path.basename(name) + ".md"))
"#;

#[test]
fn with_no_folder_given_a_tool_is_held_to_its_own_folder_and_its_own_guard() {
    let detonate = Detonate::new("native");
    Outcome::of(&mut detonate.scripted("scan", READERS, &["--idle", "0"])).exits(1);
    let report = detonate.report();
    assert_eq!(severe(&report), each_of("path-escape", "get_note guarded save_comment strips"));
    let by_design = items(&report["findings"]).filter(|it| it["severity"] == "medium");
    let tools: Vec<_> = by_design.flat_map(|it| items(&it["tools"])).collect();
    assert_eq!(tools, ["export", "anything", "anything_in_two"]);
    for (tool, why) in
        [("get_note", "/home/sandbox/notes, where the tool works"), ("guarded", "named directly")]
    {
        let found = finding(&report, "path-escape", tool);
        assert!(found["summary"].to_string().contains(why), "{found}");
        assert_reproduces(&detonate, found);
    }
}
