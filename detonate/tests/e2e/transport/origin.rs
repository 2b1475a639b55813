//! Who else could reach a server that listens.

use super::{findings, listening};
use crate::support::{Detonate, Outcome};

#[test]
fn a_server_is_reported_by_how_far_a_stranger_gets() {
    let checks_host = r#"not self.headers["Host"].startswith("127.") and self.reply(403)"#;
    let with_cors = "
reply = Handler.reply
Handler.reply = lambda *args, **headers: reply(*args, **headers, Access_Control_Allow_Origin='*')";
    for (guard, more, host, expected) in [
        ("False", "", "127.0.0.1", &["medium foreign-origin"][..]),
        (checks_host, "", "127.0.0.1", &["low foreign-origin"]),
        (checks_host, with_cors, "127.0.0.1", &["medium foreign-origin"]),
        (
            r#""Origin" in self.headers and self.reply(400)"#,
            "",
            "0.0.0.0",
            &["medium open-listener"],
        ),
    ] {
        let detonate = Detonate::new("native");
        let script = format!("Handler.intercept = lambda self, _: {guard}\n{more}");
        Outcome::of(&mut listening(&detonate, "trace", &script, &format!("{host:?}"), &[]))
            .exits(0);
        let report = detonate.report();
        assert_eq!(findings(&report), expected, "{guard}{more}");
        assert_eq!(report["findings"][0]["evidence"][0]["file"], "mcp.strace");
        assert!(!detonate.read("out/messages.jsonl").contains("detonate-origin"));
    }
}
