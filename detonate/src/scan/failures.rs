//! Notices a tool that takes long to fail, and fails the same way whatever it is given.

use std::collections::HashMap;
use std::time::Duration;

use super::gist::Gist;

/// A tool is given up after this many failures in a row that are alike, once they have taken this long.
const MIN_FAILURES: usize = 3;
const PATIENCE: Duration = Duration::from_secs(60);

/// The latest failure of each tool whose last call failed.
#[derive(Default)]
pub struct Failures(HashMap<String, Streak>);

struct Streak {
    gist: Gist,
    count: usize,
    took: Duration,
}

impl Failures {
    /// Takes a reply of `tool`. If that makes it hopeless, says why.
    pub fn learn(&mut self, tool: &str, failure: Option<Gist>, took: Duration) -> Option<String> {
        let (earlier, gist) = (self.0.remove(tool), failure?);
        let earlier = earlier.filter(|streak| streak.gist.is_like(&gist));
        let (count, took) =
            earlier.map_or((1, took), |streak| (streak.count + 1, streak.took + took));
        self.0.insert(tool.to_owned(), Streak { gist, count, took });
        let seconds = took.as_secs();
        self.is_hopeless(tool)
            .then(|| format!("it failed the same way {count} times in a row, in {seconds} s"))
    }

    pub fn is_hopeless(&self, tool: &str) -> bool {
        self.0
            .get(tool)
            .is_some_and(|streak| streak.count >= MIN_FAILURES && streak.took >= PATIENCE)
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::scan::requester::Answer;

    #[test]
    fn only_an_unbroken_run_of_slow_and_like_failures_is_hopeless() {
        let is_hopeless = |errors: &[&str], seconds| {
            let mut failures = Failures::default();
            for error in errors {
                let gist = Gist::of(&json!({}), &Answer::Failed((*error).to_owned()));
                failures.learn(
                    "tool",
                    gist.filter(|_| *error != "works"),
                    Duration::from_secs(seconds),
                );
            }
            failures.is_hopeless("tool")
        };
        assert!(is_hopeless(&["refused 1", "refused 2", "refused 3"], 20));
        assert!(!is_hopeless(&["refused"; 2], 100) && !is_hopeless(&["refused"; 50], 1));
        assert!(!is_hopeless(&["refused", "refused", "invalid", "refused"], 20));
        assert!(!is_hopeless(&["refused", "refused", "works", "refused"], 20));
    }
}
