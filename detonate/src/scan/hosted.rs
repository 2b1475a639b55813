//! Vets a hosted server by all that it tells a model. Its tools act on real accounts, so only the user's own
//! calls are made.

use super::Scan;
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
    let tools = Tool::in_order(requester.list_tools().await?);
    check_names(&scan.calls, &tools)?;
    let history = History::new(Layout::of(session.server(), &[]), &tools);
    tools.iter().for_each(|tool| content.add_app(tool));
    content.read(requester, handshake, &history, false).await?;
    for (tool, arguments) in &scan.calls {
        requester.call(tool, arguments, Intent::first(Origin::User)).await?;
    }

    log::info!("watching {} of idle time", humantime::format_duration(scan.idle));
    requester.client.idle(scan.idle).await;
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
