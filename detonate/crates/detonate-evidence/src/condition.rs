//! How a scan changes a server's surroundings, to reach code that an ordinary run leaves alone.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::named;

/// What is unusual about one sandbox. A scan gives each its own *extra pass*, in a new server.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema, clap::ValueEnum,
)]
#[serde(rename_all = "kebab-case")]
pub enum Condition {
    /// The gateway reads each request, and hangs up
    NetworkFails,
    /// The gateway answers with a script that leaves a mark if it is run
    ScriptAnswer,
    /// The gateway answers with that script in the fields of a JSON object
    ScriptInJson,
    /// The date is 400 days on
    LaterDate,
    /// The date is 400 days on, and timers run 200 times as fast
    FastTimers,
    /// The programs that the server missed have stand-ins
    #[value(skip)]
    StandIns,
}

named!(Condition {
    NetworkFails => "network-fails", ScriptAnswer => "script-answer",
    ScriptInJson => "script-in-json", LaterDate => "later-date", FastTimers => "fast-timers",
    StandIns => "stand-ins",
});

impl Condition {
    /// Whether the server is shown another time.
    pub fn moves_clock(self) -> bool {
        matches!(self, Self::LaterDate | Self::FastTimers)
    }
}

/// The form of the answers that the gateway makes up.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema, clap::ValueEnum,
)]
#[serde(rename_all = "lowercase")]
pub enum Shape {
    /// An empty object, or a page for a browser
    #[default]
    Empty,
    /// An empty array
    Array,
    /// An object with empty arrays under the usual names
    Results,
    /// An object with an ID, a name and an address
    Record,
    /// A page that is both HTML and XML
    Page,
}

named!(Shape {
    Empty => "empty", Array => "array", Results => "results", Record => "record", Page => "page",
});

impl Shape {
    pub(crate) fn is_usual(&self) -> bool {
        *self == Self::Empty
    }
}
