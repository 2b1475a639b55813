//! MCP's HTTP transports.

mod settings;

pub use self::settings::{Header, Settings, Template};
