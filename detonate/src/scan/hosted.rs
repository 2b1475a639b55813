//! Vets a hosted server by all that it tells a model. Its tools act on real accounts, so only the user's own
//! calls are made.

use super::Scan;
use super::agenda::{Stage, Step};
use super::arguments::History;
use super::content::Content;
use super::progress::check_names;
use super::requester::Requester;
use super::tool::Tool;
use crate::error::Result;
use crate::evidence::{Intent, Origin};
use crate::mcp::Handshake;
use crate::package::seed::Layout;

pub async fn scan(scan: &Scan, requester: &mut Requester<'_>, handshake: &Handshake) -> Result<()> {
    let (session, mut content) = (requester.session, Content::default());
    [Step::Content, Step::Idle, Step::Features]
        .into_iter()
        .for_each(|step| requester.agenda.add(step));
    scan.calls.iter().for_each(|(tool, _)| requester.agenda.add_tool(tool));
    let tools = Tool::in_order(requester.list_tools().await?);
    check_names(&scan.calls, &tools)?;
    let history = History::new(Layout::of(session.server(), &[]), &tools);
    tools.iter().for_each(|tool| content.add_app(tool));
    content.read(requester, handshake, &history, false).await?;
    requester.agenda.done(Step::Content);
    for (tool, arguments) in &scan.calls {
        requester.call(tool, arguments, Intent::first(Origin::User)).await?;
        requester.advance(tool, Stage::Probed);
    }

    scan.watch_idle(requester).await;
    read_again(requester, handshake, &history, &mut content).await?;

    requester.client.offer(Some(session.client_features(&scan.plan)));
    let handshake = requester.restart().await?;
    read_again(requester, &handshake, &history, &mut content).await
}

/// Lists everything again, and reads what is new.
async fn read_again(
    requester: &mut Requester<'_>,
    handshake: &Handshake,
    history: &History,
    content: &mut Content,
) -> Result<()> {
    Tool::in_order(requester.list_tools().await?).iter().for_each(|tool| content.add_app(tool));
    content.read(requester, handshake, history, false).await
}
