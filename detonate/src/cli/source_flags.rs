//! The flags that say how a server is installed and set up. A line of a list takes them too.

use crate::evidence::Transport;
use crate::package::{Request, Source};
use crate::session::{Plan, Target};
use crate::transport::Settings;

#[derive(Clone, Debug, Default, clap::Args)]
#[command(next_help_heading = "Installing")]
pub(super) struct SourceFlags {
    /// Install the dependencies of a dir: or mcpb: server and build it, in a copy
    #[arg(long)]
    pub install: bool,
    /// The Python to run it with, such as 3.12 or a path [default: one that it accepts]
    #[arg(long, value_name = "VERSION")]
    pub python: Option<String>,
    /// The Node to run it with, such as 22 or a path [default: one that it accepts]
    #[arg(long, value_name = "VERSION")]
    pub node: Option<String>,
    /// Install only what was published before this day, as YYYY-MM-DD
    #[arg(long, value_name = "DATE")]
    pub before: Option<String>,
    /// Give a value to one of the settings of a manifest: or mcpb: server
    #[arg(long, value_name = "NAME=VALUE", value_parser = parse_setting)]
    pub set: Vec<(String, String)>,
}

fn parse_setting(text: &str) -> Result<(String, String), &'static str> {
    let (name, value) = text.split_once('=').ok_or("give a name, an equals sign and a value")?;
    Ok((name.to_owned(), value.to_owned()))
}

impl SourceFlags {
    /// These, and those of `shared` that they leave open.
    pub fn or(self, shared: &Self) -> Self {
        Self {
            install: self.install || shared.install,
            python: self.python.or(shared.python.clone()),
            node: self.node.or(shared.node.clone()),
            before: self.before.or(shared.before.clone()),
            set: [shared.set.clone(), self.set].concat(),
        }
    }

    pub fn apply(self, request: &mut Request) {
        request.install |= self.install;
        (request.python, request.node) = (self.python, self.node);
        (request.before, request.settings) = (self.before, self.set);
    }
}

/// Takes the transport of a manifest's package, as far as the user has named none. If its address
/// is not one in the sandbox, the port that the server opens is used.
pub(super) fn adopt_transport(plan: &mut Plan) {
    let Target::Server(request) = &plan.target else { return };
    let Source::Manifest(manifest) = &request.source else { return };
    let given: Vec<_> = request.settings.iter().cloned().chain(plan.env.clone()).collect();
    let (kind, address) = manifest.transport(&given);
    let own = &mut plan.transport;
    if own.kind == Transport::Auto || own.kind == kind {
        own.kind = kind;
        own.endpoint =
            own.endpoint.take().or(address.and_then(|it| Settings::parse_endpoint(&it).ok()));
    }
}
