//! The lock and the diff, the policy, SARIF, the HTML report, client configs and the GitHub Action.

mod action;
mod completions;
pub mod formats;
mod index;
mod lock;
mod policy;
mod wrap;
