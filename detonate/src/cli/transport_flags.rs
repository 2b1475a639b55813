//! `--transport`, `--endpoint` and `--header`: how to speak to the server.

use crate::error::{Error, Result};
use crate::evidence::Transport;
use crate::session::Target;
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
