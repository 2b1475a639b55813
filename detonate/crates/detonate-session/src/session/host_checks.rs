//! What a scan of many servers asks of this machine between its runs. None of it runs a server's code.

use super::{Host, Mode, Plan, Target};
use detonate_broker::sandbox::Spec;
use detonate_evidence::Run;
use detonate_evidence::error::Result;

impl Host {
    /// Fails if no server could be run and traced with the sandbox and the limits of `plan`.
    pub async fn check_sandbox(&self, plan: &Plan) -> Result<()> {
        // A server's own image may be what failed.
        let plan = Plan { target: Target::Demo(Mode::Filesystem), ..plan.clone() };
        let (command, limits, untraced) = (vec!["true".to_owned()], plan.resources, plan.untraced);
        let spec = Spec { command, limits, untraced, ..Spec::default() };
        let prepared = self.prepare(&plan).await?;
        self.create(&prepared, self.next_sandbox_id(), &spec).await?.control.destroy().await
    }

    /// Whether `plan` would now get the packages of `earlier`, each with the same hash. It fetches those
    /// that are not cached.
    pub async fn would_fetch_same(&self, plan: &Plan, earlier: &Run) -> bool {
        if earlier.server.packages.is_empty() {
            return true;
        }
        let Ok(prepared) = self.prepare(plan).await else { return false };
        let (target, skip_build) = (plan.target.clone(), plan.skip_build);
        let server = self.fetch(prepared, move |fetcher| target.fetch(fetcher, skip_build)).await;
        server.is_ok_and(|it| it.gaps.is_empty() && it.record.packages == earlier.server.packages)
    }
}
