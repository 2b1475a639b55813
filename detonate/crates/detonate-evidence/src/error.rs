//! The error that users read. It says what failed and why, may have a *remedy*, which is what to
//! try next, and carries the exit status that it leads to.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::text::visible;

/// The exit statuses, which scripts depend on.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Status {
    /// Nothing at or above `--fail-on`, and nothing missed.
    Clean = 0,
    /// A finding at or above `--fail-on`.
    Findings = 1,
    /// Wrong usage.
    Usage = 2,
    /// The evidence has a gap.
    Incomplete = 3,
    /// No handshake succeeded.
    CouldNotRun = 4,
}

/// A failure, worded for the user. It is serialisable so that it can leave the broker.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Error {
    /// The exit status that the failure leads to.
    pub status: Status,
    /// What failed, and the cause.
    pub message: String,
    /// Further lines of explanation.
    pub details: Vec<String>,
    /// What to try.
    pub remedy: Option<String>,
}

/// A result with detonate's [`Error`].
pub type Result<T, E = Error> = std::result::Result<T, E>;

impl Error {
    /// A failure that stops the run.
    pub fn new(message: impl Into<String>) -> Self {
        Self {
            status: Status::CouldNotRun,
            message: message.into(),
            details: Vec::new(),
            remedy: None,
        }
    }

    /// A mistake in the command line or in a file that it names.
    pub fn usage(message: impl Into<String>) -> Self {
        Self::new(message).status(Status::Usage)
    }

    /// Sets the exit status.
    #[must_use]
    pub fn status(mut self, status: Status) -> Self {
        self.status = status;
        self
    }

    /// Adds a line of explanation.
    #[must_use]
    pub fn detail(mut self, line: impl Into<String>) -> Self {
        self.details.push(line.into());
        self
    }

    /// Sets what to try.
    #[must_use]
    pub fn remedy(mut self, remedy: impl Into<String>) -> Self {
        self.remedy = Some(remedy.into());
        self
    }
}

/// Any part may quote a server, so all of it is made safe for a terminal.
impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&visible(&self.message))?;
        for line in self.details.iter().flat_map(|detail| detail.lines()) {
            write!(f, "\n  {}", crate::text::log_line(line))?;
        }
        match &self.remedy {
            Some(remedy) => write!(f, "\n  try: {}", visible(remedy)),
            None => Ok(()),
        }
    }
}

/// Turns a library's error into ours. [`Error`] itself is left out on purpose: wrapping it would
/// drop its status and remedy.
pub trait Context<T> {
    /// Gives "`what`: cause".
    fn context(self, what: impl fmt::Display) -> Result<T>;
}

impl<T, E: std::error::Error> Context<T> for Result<T, E> {
    fn context(self, what: impl fmt::Display) -> Result<T> {
        self.map_err(|cause| Error::new(format!("{what}: {cause}")))
    }
}

/// Adds a remedy to a failed result.
pub trait Remedy {
    /// Sets what to try.
    #[must_use]
    fn remedy(self, remedy: impl Into<String>) -> Self;
}

impl<T> Remedy for Result<T> {
    fn remedy(self, remedy: impl Into<String>) -> Self {
        self.map_err(|error| error.remedy(remedy))
    }
}
