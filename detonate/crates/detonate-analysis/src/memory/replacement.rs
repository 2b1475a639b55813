//! Where the gateway puts a real secret in the place of its stand-in. A scan asks the same question of each
//! request that it sees, so that a lock can tell for which secrets that will work.

use detonate_evidence::Canary;
use detonate_evidence::traffic::{Content, Leak, Place, Traffic};

use super::Placement;

/// A service that takes its key in the path has it among the first segments.
const LEADING_SEGMENTS: usize = 2;

/// What can be done with a stand-in that was found in a request.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Replacement {
    /// It is the request's credential, and the real one can take its place.
    Possible,
    /// It is the request's credential, but is signed for, or is in a body or a protocol that is passed on as it is.
    Unsupported,
    /// It is not where a credential belongs.
    Misplaced,
}

impl Replacement {
    /// For one `leak` of `secret` in `content`.
    pub fn of(secret: &Canary, leak: &Leak, content: &Content) -> Self {
        let placement = Placement::of(secret, leak, content);
        let Content::Http { url, headers, .. } = content else {
            return if placement == Placement::Data { Self::Misplaced } else { Self::Unsupported };
        };
        let header =
            |name: &str| headers.iter().find(|it| it.0 == name).map(|it| it.1.to_lowercase());
        let mut leading =
            url.splitn(4, '/').nth(3).unwrap_or_default().split(['/', '?']).take(LEADING_SEGMENTS);
        let is_in_place = match placement {
            Placement::Credential => true,
            Placement::Path => {
                header("authorization").is_none() && leading.any(|it| it.contains(&secret.value))
            }
            Placement::Data => false,
        };
        let is_signed = header("authorization").is_some_and(|it| it.contains("signature="));
        match leak.place() {
            _ if !is_in_place => Self::Misplaced,
            Place::Url if url.matches(&secret.value).count() > 1 => Self::Misplaced,
            _ if is_signed || header("sec-websocket-key").is_some() => Self::Unsupported,
            Place::Url | Place::Header(_) => Self::Possible,
            _ => Self::Unsupported,
        }
    }

    /// Whether the gateway could have put `secret` wherever it is in `record`.
    pub(crate) fn is_possible(secret: &Canary, record: &Traffic) -> bool {
        let mut leaks = record.leaks.iter().filter(|leak| leak.canary == secret.name);
        (record.tls || record.destination.ip().to_canonical().is_loopback())
            && leaks.all(|leak| Self::of(secret, leak, &record.content) == Self::Possible)
    }
}
