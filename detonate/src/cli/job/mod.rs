//! `detonate job`: prints the Kubernetes objects that scan a list of servers. It contacts no cluster.

mod list;
mod manifest;

use std::path::PathBuf;

use clap::Parser as _;

use self::list::List;
use super::{Cli, Subcommand, values};
use crate::error::{Error, Result};
use crate::textfile::TextFile;

const EXAMPLES: &str = "Examples:
  detonate job --list servers.txt --image registry.example/detonate --claim results | kubectl apply -f -
  detonate job --list servers.txt --image IMAGE --claim results --shards 40 -- --skip-unchanged
  detonate job --merge --image IMAGE --claim results | kubectl apply -f -

Its Pods are privileged, and run strangers' code. Give them nodes that you can throw away.";

/// A Pod keeps each package that it has fetched, so a shard is kept small.
const SERVERS_PER_SHARD: usize = 50;
/// Kubernetes retries each index by itself in a Job of at most this many.
const MAX_SHARDS: i64 = 100_000;
/// A Pod's host name is the Job's with its index, in 63 characters.
const MAX_NAME: usize = 50;

#[derive(Debug, clap::Args)]
#[command(after_help = EXAMPLES)]
#[command(group = clap::ArgGroup::new("work").required(true))]
pub(super) struct Args {
    /// The servers, one on a line, as for scan --list
    #[arg(long, value_name = "FILE", group = "work")]
    list: Option<PathBuf>,
    /// The Secret whose one key is that file, for a list that holds secrets
    #[arg(long, value_name = "NAME", group = "work", requires = "shards", value_parser = object_name)]
    list_secret: Option<String>,
    /// Print the Job that merges the shards' results instead
    #[arg(long, group = "work", conflicts_with = "flags")]
    merge: bool,
    /// An image of detonate that the cluster can pull
    #[arg(long, value_name = "REF", value_parser = clap::builder::NonEmptyStringValueParser::new())]
    image: String,
    /// The PersistentVolumeClaim for the results. Every node must be able to write to it
    #[arg(long, value_name = "NAME", value_parser = object_name)]
    claim: String,
    /// The Job's name, and that of its folder on the volume
    #[arg(long, default_value = "detonate", value_parser = job_name)]
    name: String,
    /// How many shards [default: one for each 50 servers]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..=MAX_SHARDS))]
    shards: Option<u32>,
    /// How many Pods run at once
    #[arg(long, value_name = "N", default_value = "10", value_parser = clap::value_parser!(u32).range(1..=10_000))]
    parallel: u32,
    /// How often a shard that could not run is tried again
    #[arg(long, value_name = "N", default_value = "3")]
    retries: u16,
    /// The cores that each Pod requests
    #[arg(long, value_name = "N", default_value = "2", value_parser = values::cores)]
    cpus: u32,
    /// The memory that each Pod requests, and is limited to
    #[arg(long, value_name = "SIZE", default_value = "4GiB", value_parser = values::size)]
    memory: u64,
    /// The disk that each Pod requests, for its packages
    #[arg(long, value_name = "SIZE", default_value = "10GiB", value_parser = values::size)]
    disk: u64,
    /// Run only on nodes with this label, and tolerate their taint of the same key
    #[arg(long, value_name = "KEY=VALUE", value_parser = label)]
    node_label: Option<(String, String)>,
    /// A Secret whose keys become detonate's variables, for --env KEY or a private registry
    #[arg(long, value_name = "NAME", value_parser = object_name)]
    env_secret: Vec<String>,
    /// Flags for each shard's scan. Their paths start at the volume's top
    #[arg(last = true, value_name = "SCAN FLAGS")]
    flags: Vec<String>,
}

pub(super) fn run(args: Args) -> Result<u8> {
    check_flags(&args.flags)?;
    let list = args.list.as_deref().map(|path| List::read(&TextFile::read(path)?)).transpose()?;
    let objects = if args.merge {
        vec![manifest::merge(&args)]
    } else {
        let servers = list.as_ref().map_or(usize::MAX, |list| list.servers);
        let wanted = args.shards.map_or(servers.div_ceil(SERVERS_PER_SHARD), |it| it as usize);
        manifest::scan(&args, list.as_ref(), wanted.min(servers))
    };
    let all = serde_json::json!({ "apiVersion": "v1", "kind": "List", "items": objects });
    crate::console::try_print(crate::text::inert_json(&format!("{all:#}")) + "\n")?;
    Ok(0)
}

/// A mistake shows now, and not in every Pod.
fn check_flags(flags: &[String]) -> Result<()> {
    if let Some(name) = list::secret_among(flags) {
        return Err(Error::usage(format!(
            "the value of {name} looks like a secret, and a manifest must hold none"
        ))
        .remedy("--env-secret NAME before --, and --env KEY after it"));
    }
    let own = ["detonate", "scan", "--list=a", "--shard=1/1", "--out=a", "--exit-zero"];
    match Cli::try_parse_from(own.into_iter().chain(flags.iter().map(String::as_str))) {
        Ok(Cli { command: Subcommand::Scan(_), .. }) => Ok(()),
        result => {
            let cause = result.err().map(|error| error.to_string()).unwrap_or_default();
            let cause = cause.lines().next().unwrap_or_default().trim_start_matches("error: ");
            Err(Error::usage(format!("the flags after -- do not suit a shard's scan: {cause}"))
                .remedy("see `detonate scan --help`; the Job sets --list, --shard, --out and --exit-zero"))
        }
    }
}

fn is_name(text: &str, separators: &str, longest: usize) -> bool {
    let is_plain = |c: char| c.is_ascii_lowercase() || c.is_ascii_digit();
    text.chars().all(|c| is_plain(c) || separators.contains(c))
        && text.starts_with(is_plain)
        && text.ends_with(is_plain)
        && text.len() <= longest
}

fn object_name(text: &str) -> Result<String, &'static str> {
    is_name(text, "-.", 253)
        .then(|| text.to_owned())
        .ok_or("give lower-case letters, digits, - and .")
}

fn job_name(text: &str) -> Result<String, String> {
    is_name(text, "-", MAX_NAME)
        .then(|| text.to_owned())
        .ok_or(format!("give at most {MAX_NAME} lower-case letters, digits and -"))
}

fn label(text: &str) -> Result<(String, String), &'static str> {
    let pair = text.split_once('=').filter(|(key, _)| !key.is_empty());
    pair.map(|(key, value)| (key.to_owned(), value.to_owned()))
        .ok_or("give KEY=VALUE, such as pool=scratch")
}
