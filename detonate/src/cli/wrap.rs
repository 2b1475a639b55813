//! `detonate wrap` and `detonate unwrap`: put `detonate proxy` in front of the servers in an MCP
//! client's config, and take it out again. The previous config is kept as a backup.

use std::io::Write as _;
use std::path::{Path, PathBuf};

use clap::Parser as _;

use super::run_flags::DEFAULT_OUT;
use crate::clients::wrap::{self, Edited, Outcome, Proxy};
use crate::error::{Context, Error, Result, Status};
use crate::text::visible;
use crate::textfile::{self, TextFile};

const EXAMPLES: &str = "\
Examples:
  detonate wrap ~/.codex/config.toml                            Every local server
  detonate wrap .mcp.json github -- --allow-host api.github.com One, with a flag for the proxy
  detonate unwrap .mcp.json                                     Back to how it was";

#[derive(Debug, clap::Args)]
#[command(after_help = EXAMPLES)]
pub(super) struct Args {
    #[command(flatten)]
    target: UnwrapArgs,
    /// The folder that gets an evidence folder for each server [default: ~/.local/state/detonate]
    #[arg(long, value_name = "DIR")]
    out: Option<PathBuf>,
    /// Flags for `detonate proxy`, such as --allow-host HOST
    #[arg(last = true, value_name = "FLAG")]
    flags: Vec<String>,
}

#[derive(Debug, clap::Args)]
#[command(after_help = EXAMPLES)]
pub(super) struct UnwrapArgs {
    /// The config of Codex, Claude Code, Claude Desktop, Cursor, VS Code or Gemini
    config: PathBuf,
    /// The servers to change [default: all local ones]
    #[arg(value_name = "NAME")]
    names: Vec<String>,
    /// Say what would change, and write nothing
    #[arg(long)]
    dry_run: bool,
}

pub(super) fn run(args: Args) -> Result<u8> {
    crate::privileged::drop_to_caller()?;
    check_flags(&args.flags)?;
    let state = || Some(std::env::home_dir()?.join(".local/state/detonate"));
    let evidence = args.out.or_else(state).unwrap_or_else(|| DEFAULT_OUT.into());
    let proxy = Proxy {
        program: std::env::current_exe().context("cannot find detonate's own path")?,
        evidence: std::path::absolute(evidence).context("cannot resolve --out")?,
        flags: args.flags,
    };
    let file = TextFile::read(&args.target.config)?;
    let edited = wrap::wrap(&file, &args.target.names, &proxy)?;
    let status = args.target.save(&file, &edited, "wrapped")?;
    if edited.text != file.text && !args.target.dry_run {
        log::info!("restart the client; it can start the proxy once `sudo detonate setup` has run");
        if !proxy.flags.iter().any(|flag| flag.starts_with("--allow-host")) {
            log::info!("a wrapped server reaches no real host until you add --allow-host HOST");
        }
    }
    Ok(status)
}

pub(super) fn unwrap(args: UnwrapArgs) -> Result<u8> {
    crate::privileged::drop_to_caller()?;
    let file = TextFile::read(&args.config)?;
    args.save(&file, &wrap::unwrap(&file, &args.names)?, "unwrapped")
}

/// A client shows little of a server that fails to start, so a bad flag is caught here.
fn check_flags(flags: &[String]) -> Result<()> {
    let flags = flags.iter().map(String::as_str);
    let words = ["detonate", "proxy", "npm:server"].into_iter().chain(flags.clone());
    let message = match super::Cli::try_parse_from(words) {
        Ok(_) if flags.clone().any(|flag| flag == "--") => "`--` is not a flag".to_owned(),
        Ok(_) => return Ok(()),
        Err(error) => error.to_string().split("\nUsage:").next().unwrap_or_default().to_owned(),
    };
    Err(Error::usage("`detonate proxy` would refuse these flags")
        .detail(message.trim_start_matches("error: ").replace("\n\n", "\n")))
}

impl UnwrapArgs {
    /// Writes the backup and then the config, and says what became of each server.
    fn save(&self, file: &TextFile, edited: &Edited, verb: &str) -> Result<u8> {
        if edited.text != file.text && !self.dry_run {
            let backup = backup_path(&file.path);
            textfile::replace(&backup, &file.encode(&file.text), 0o600)?;
            textfile::replace(&file.path, &file.encode(&edited.text), 0o600)?;
            log::info!("the previous version is in {}", backup.display());
        }
        let verb = if self.dry_run { &format!("would be {verb}") } else { verb };
        let mut status = Status::Clean;
        let mut out = std::io::stdout().lock();
        for (name, outcome) in &edited.outcomes {
            let line = match outcome {
                Outcome::Changed(notes) if notes.is_empty() => format!("{verb}: {name}"),
                Outcome::Changed(notes) => format!("{verb}: {name} ({})", notes.join("; ")),
                Outcome::Left(reason) => format!("left as it is: {name} ({reason})"),
                Outcome::Refused(reason) => {
                    status = Status::Incomplete;
                    format!("cannot be changed: {name} ({reason})")
                }
            };
            _ = writeln!(out, "{}", visible(&line));
        }
        Ok(status as u8)
    }
}

/// `CONFIG.bak`, or `CONFIG.2.bak` and so on: no earlier backup is overwritten.
fn backup_path(config: &Path) -> PathBuf {
    let numbered = (2..).map(|number| config.with_added_extension(format!("{number}.bak")));
    let mut paths = std::iter::once(config.with_added_extension("bak")).chain(numbered);
    paths.find(|path| path.symlink_metadata().is_err()).expect("the numbers do not run out")
}
