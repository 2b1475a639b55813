//! `detonate wrap` and `detonate unwrap`: put `detonate proxy` in front of the servers in an MCP
//! client's config, and take it out again. The previous config is kept in the state folder.

use std::io::Write as _;
use std::os::unix::fs::DirBuilderExt as _;
use std::path::{Path, PathBuf};

use clap::Parser as _;

use crate::clients::wrap::{self, Edited, Options, Outcome, Proxy};
use crate::clients::{project_of, state_folder};
use crate::error::{Context, Error, Result, Status};
use crate::evidence::secrets::detect::named_args;
use crate::text::visible;
use crate::textfile::{self, TextFile};

const PROGRAM: &str = "detonate";
const WARN_ONLY: &str = "--warn-only";

const EXAMPLES: &str = "\
Examples:
  detonate wrap .mcp.json --enforce locks/                      Every local server, held to its lock
  detonate wrap .mcp.json github -- --allow-host api.github.com One, with a flag for the proxy
  detonate unwrap .mcp.json                                     Back to how it was";

#[derive(Debug, clap::Args)]
#[command(after_help = EXAMPLES)]
pub(super) struct Args {
    #[command(flatten)]
    target: UnwrapArgs,
    /// The folder that gets an evidence folder for each server [default: $XDG_STATE_HOME/detonate]
    #[arg(long, value_name = "DIR")]
    out: Option<PathBuf>,
    /// Hold each server to its lock in this folder, as `scan --config --write-lock` writes them
    #[arg(long, value_name = "LOCKS")]
    enforce: Option<PathBuf>,
    /// Let through what the locks do not approve, and only report it
    #[arg(long, requires = "enforce")]
    warn_only: bool,
    /// Put the proxy in front of hosted servers too
    #[arg(long)]
    remote: bool,
    /// Flags for `detonate proxy`, such as --allow-host HOST
    #[arg(last = true, value_name = "FLAG")]
    flags: Vec<String>,
}

#[derive(Debug, clap::Args)]
#[command(after_help = EXAMPLES)]
pub(super) struct UnwrapArgs {
    /// An MCP client's config, in JSON, TOML or YAML
    config: PathBuf,
    /// The servers to change [default: all local ones]
    #[arg(value_name = "NAME")]
    names: Vec<String>,
    /// Say what would change, and write nothing
    #[arg(long)]
    dry_run: bool,
}

pub(super) fn run(Args { target, out, enforce, warn_only, remote, mut flags }: Args) -> Result<u8> {
    crate::privileged::drop_to_caller()?;
    check_flags(&flags, enforce.is_some())?;
    flags.extend(
        (warn_only && !flags.iter().any(|it| it == WARN_ONLY)).then(|| WARN_ONLY.to_owned()),
    );
    let absolute = |path: PathBuf| {
        std::path::absolute(&path).context(format_args!("cannot resolve {}", path.display()))
    };
    let file = TextFile::read(&target.config)?;
    let project = project_of(&file.path);
    let options = Options {
        locks: enforce.map(absolute).transpose()?,
        is_shared: is_shared(&project),
        is_default_evidence: out.is_none(),
        remote,
    };
    let evidence = out.map_or_else(state_folder, absolute)?;
    let proxy = Proxy { program: program(&project, options.is_shared)?, evidence, flags };
    let edited = wrap::wrap_with(&file, &target.names, &proxy, &options)?;
    if options.locks.as_ref().is_some_and(|it| it.is_file()) && edited.outcomes.len() > 1 {
        return Err(Error::usage("--enforce names one lock, and the config has several servers")
            .remedy("the folder of locks, or the server's NAME after the config"));
    }
    let status = target.save(&file, &edited, "wrapped")?;
    if edited.text != file.text && !target.dry_run {
        log::info!("restart the client; it can start the proxy once `sudo detonate setup` has run");
        if !["--allow-host", "--secret", "--enforce"].iter().any(|flag| edited.text.contains(flag))
        {
            log::info!(
                "a wrapped server reaches no host until you add --enforce LOCKS, or -- --allow-host HOST"
            );
        }
    }
    Ok(status)
}

/// Whether a config of `project` may be committed. One in the home folder, or in a hidden folder there, is the user's own.
fn is_shared(project: &Path) -> bool {
    let home = std::env::home_dir().unwrap_or_default();
    project.strip_prefix(home).ok().is_none_or(|rest| {
        rest.iter().next().is_some_and(|first| !first.as_encoded_bytes().starts_with(b"."))
    })
}

/// How the client is to start us. Our own path is the surest, and is wrong on any other machine.
fn program(project: &Path, is_shared: bool) -> Result<PathBuf> {
    let own = std::env::current_exe().context("cannot find detonate's own path")?;
    let search_path = std::env::var_os("PATH").unwrap_or_default();
    let is_in_path =
        std::env::split_paths(&search_path).any(|folder| folder.join(PROGRAM).is_file());
    if !is_shared {
        return Ok(own);
    } else if !is_in_path && !project.ancestors().any(|folder| folder.join(".git").exists()) {
        log::warn!(
            "{PROGRAM} is not in PATH, so the config gets its full path; add it and wrap again before you share it"
        );
        return Ok(own);
    } else if !is_in_path {
        log::warn!(
            "the client will look for {PROGRAM} in PATH; add {} to that",
            own.parent().unwrap_or(&own).display()
        );
    }
    Ok(PROGRAM.into())
}

pub(super) fn unwrap(args: UnwrapArgs) -> Result<u8> {
    crate::privileged::drop_to_caller()?;
    let file = TextFile::read(&args.config)?;
    args.save(&file, &wrap::unwrap(&file, &args.names)?, "unwrapped")
}

/// A client shows little of a server that fails to start, so a bad flag is caught here.
fn check_flags(flags: &[String], has_lock: bool) -> Result<()> {
    let secrets = named_args(flags).filter(|(flag, ..)| *flag == "--secret");
    secrets
        .map(|(.., value)| super::secret_flag::parse(value))
        .try_for_each(|parsed| parsed.map(drop))?;
    let flags = flags.iter().map(String::as_str).chain(has_lock.then_some("--enforce=LOCK"));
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
            let backup = backup_path(&file.path)?;
            textfile::replace(&backup, &file.encode(&file.text), 0o600)?;
            textfile::replace(&file.path, &file.encode(&edited.text), 0o600)?;
            log::info!("the previous version is in {}", backup.display());
        }
        let verb = if self.dry_run { &format!("would be {verb}") } else { verb };
        let mut status = Status::Clean;
        let mut out = std::io::stdout().lock();
        for (name, outcome) in &edited.outcomes {
            let line = match outcome {
                Outcome::Changed(_) => format!("{verb}: {name}"),
                Outcome::Left(reason) => format!("left as it is: {name} ({reason})"),
                Outcome::Refused(reason) => {
                    status = Status::Incomplete;
                    format!("cannot be changed: {name} ({reason})")
                }
            };
            _ = writeln!(out, "{}", visible(&line));
            if let Outcome::Changed(notes) = outcome {
                notes.iter().for_each(|note| _ = writeln!(out, "  {}", visible(note)));
            }
        }
        Ok(status as u8)
    }
}

/// A backup holds the config's secrets, so it stays out of the project. No earlier one is overwritten.
fn backup_path(config: &Path) -> Result<PathBuf> {
    let config = std::path::absolute(config).context("cannot resolve the config's path")?;
    let parts = config.components().filter(|part| matches!(part, std::path::Component::Normal(_)));
    // No server's evidence folder has a name that begins with a dot.
    let config = state_folder()?.join(".backups").join(parts.collect::<PathBuf>());
    let folder = config.parent().unwrap_or(&config);
    let made = std::fs::DirBuilder::new().recursive(true).mode(0o700).create(folder);
    made.context(format_args!("cannot create {}", folder.display()))?;
    let numbered = (2..).map(|number| config.with_added_extension(format!("{number}.bak")));
    let mut paths = std::iter::once(config.with_added_extension("bak")).chain(numbered);
    Ok(paths.find(|path| path.symlink_metadata().is_err()).expect("the numbers do not run out"))
}
