//! Lays the user's flags over the settings that a manifest or a bundle gives its server.

use std::borrow::Cow;

use super::{Plan, Target};
use crate::package::Server;

/// How many made-up settings a note names.
const NAMED: usize = 8;

/// `plan` with the server's variables and canaries. The server gets a note on what was made up.
pub(super) fn plan<'a>(plan: &'a Plan, server: &mut Server) -> Cow<'a, Plan> {
    let configured = &server.configured;
    if configured.env.is_empty() && configured.made_up.is_empty() && configured.args.is_none() {
        return Cow::Borrowed(plan);
    }
    let mut plan = plan.clone();
    plan.env = configured.env.clone().into_iter().chain(plan.env).collect();
    if let (Target::Server(request), Some(args)) = (&mut plan.target, &configured.args) {
        request.args.clone_from(args);
    }
    let is_used =
        |value: &str| plan.env.values().chain(&server.spec.args).any(|it| it.contains(value));
    plan.stand_ins.extend(configured.stand_ins.iter().filter(|it| is_used(&it.value)).cloned());
    let made_up = configured.made_up.iter().filter(|(_, value)| is_used(value));
    let names: Vec<_> = made_up.map(|(name, _)| name.as_str()).take(NAMED).collect();
    if !names.is_empty() {
        let note = format!(
            "made-up values for {}; give real ones with --set NAME=VALUE",
            names.join(", ")
        );
        log::info!("using {note}");
        server.configured.note = Some(note);
    }
    Cow::Owned(plan)
}
