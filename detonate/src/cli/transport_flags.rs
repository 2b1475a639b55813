//! `--transport`, `--endpoint` and `--header`: how to speak to the server.

use crate::error::{Error, Result};
use crate::evidence::{Isolation, Network, Transport};
use crate::session::{Plan, Target};
use crate::transport::{Header, Settings};

#[derive(Clone, Debug, Default, clap::Args)]
#[command(next_help_heading = "Transport")]
pub(super) struct TransportFlags {
    /// How to speak to the server [default: auto]
    #[arg(long)]
    pub transport: Option<Transport>,
    /// Where the server listens in its sandbox [default: the port that it opens]
    #[arg(long, value_name = "URL")]
    pub endpoint: Option<String>,
    /// Send this header with each HTTP request. ${NAME} in it is a variable of ours
    #[arg(long, value_name = "NAME: VALUE")]
    pub header: Vec<String>,
    /// As --header, with the whole value in a variable, for a config whose client would expand ${NAME} itself
    #[arg(long, value_name = "NAME=VARIABLE", value_parser = header_from_variable)]
    pub header_env: Vec<String>,
}

impl TransportFlags {
    pub fn settings(&self, target: &Target) -> Result<Settings> {
        let kind = self.transport.unwrap_or_default();
        let headers = [&self.header[..], &self.header_env].concat();
        let is_hosted = matches!(target, Target::Hosted(_));
        if kind == Transport::Stdio && (is_hosted || self.endpoint.is_some() || !headers.is_empty())
        {
            return Err(Error::usage("--transport stdio has no URL and no headers")
                .remedy("leave --transport out"));
        } else if is_hosted && self.endpoint.is_some() {
            return Err(Error::usage("--endpoint is for a server in the sandbox")
                .remedy("name the hosted server's whole URL as SERVER"));
        }
        Ok(Settings {
            kind,
            endpoint: self.endpoint.as_deref().map(Settings::parse_endpoint).transpose()?,
            headers: headers.iter().map(|text| Header::parse(text)).collect::<Result<_>>()?,
        })
    }
}

fn header_from_variable(text: &str) -> Result<String, &'static str> {
    let (name, variable) = text.split_once('=').ok_or("give a header's name and a variable's")?;
    Ok(format!("{name}: ${{{variable}}}"))
}

/// Takes the sandbox's settings out of the plan of a hosted server. A list of servers may share them.
pub(super) fn fit_to_hosted(plan: &mut Plan) {
    let Target::Hosted(url) = &plan.target else { return };
    if url.is_unencrypted() {
        log::warn!("{}: its messages and headers travel unencrypted; prefer https", plan.name);
    }
    if !(plan.env.is_empty() && plan.mounts.is_empty() && plan.allowed_hosts.is_empty()) {
        log::warn!(
            "{}: a hosted server gets no variables, mounts or allowed hosts; give it a key with --header",
            plan.name
        );
    }
    (plan.env, plan.mounts, plan.allowed_hosts, plan.disposable_hosts) = Default::default();
    (plan.stand_ins, plan.held, plan.replay, plan.record) = Default::default();
    plan.network = Network::None;
    if plan.isolation == Isolation::Fresh {
        plan.isolation = Isolation::Serial;
    }
}
