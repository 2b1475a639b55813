//! `detonate strace`: traces any command with the kernel programs, and prints strace's text. It
//! takes the common flags of strace, and uses no sandbox.

use std::ffi::OsString;

use clap::ArgAction;

use crate::error::{Error, Result};
use crate::strace::print::{PidStyle, Style, TimeStyle};
use crate::tracer::TracerOptions;
use crate::tracer::command::{self, Filter, Job, Outcomes, OutputOptions};

const EXAMPLES: &str = "\
Examples:
  sudo detonate strace -f -e trace=%file make
  sudo detonate strace -f -ttt -T -y -o app.strace -u \"$USER\" ./app
  sudo detonate strace -c -f git status

strace's other flags are refused. The exit status is the command's.";

#[derive(Debug, clap::Args)]
#[command(args_override_self = true, after_help = EXAMPLES)]
pub(super) struct Args {
    /// Follow threads and children
    #[arg(short, long, action = ArgAction::Count)]
    follow_forks: u8,
    /// Show the time of day; -tt adds microseconds, and -ttt counts from the epoch
    #[arg(short = 't', action = ArgAction::Count)]
    time: u8,
    /// Show how long each syscall took
    #[arg(short = 'T', long)]
    syscall_times: bool,
    /// Show the file behind each descriptor
    #[arg(short = 'y', long, action = ArgAction::Count)]
    decode_fds: u8,
    /// The most bytes of a string to show, up to 16384
    #[arg(short, long, value_name = "SIZE", default_value_t = 32)]
    string_limit: usize,
    /// Write to a file, or to `|COMMAND`, instead of stderr
    #[arg(short, long, value_name = "FILE")]
    output: Option<OsString>,
    /// Print only a table of syscalls, errors and time
    #[arg(short = 'c', long)]
    summary_only: bool,
    /// Leave out remarks on new processes; -qq leaves out exits too
    #[arg(short, long, action = ArgAction::Count)]
    quiet: u8,
    /// Run the command as this user
    #[arg(short, long)]
    user: Option<String>,
    /// Show only the syscalls that succeeded
    #[arg(short = 'z', long, overrides_with = "failed_only")]
    successful_only: bool,
    /// Show only the syscalls that failed
    #[arg(short = 'Z', long)]
    failed_only: bool,
    /// The syscalls to show: names, classes such as %file, or /REGEX; a leading ! negates
    #[arg(short = 'e', long = "trace", value_name = "trace=SET", value_parser = Filter::parse)]
    filters: Vec<Filter>,
    /// Show diagnostics, the kernel programs' too
    // This hides the global flag, whose `-v` means something else to strace.
    #[arg(long)]
    verbose: bool,
    #[arg(long, hide = true, env = "DETONATE_RING_BYTES")]
    ring_bytes: Option<u32>,
    /// The program and its arguments
    #[arg(required = true, trailing_var_arg = true, value_hint = clap::ValueHint::CommandWithArguments)]
    command: Vec<OsString>,
}

pub(super) fn run(mut args: Args) -> Result<u8> {
    for (flag, count) in [("-ff", args.follow_forks), ("-yy", args.decode_fds)] {
        if count > 1 {
            return Err(
                Error::usage(format!("strace's flag {flag} is not supported")).remedy(&flag[..2])
            );
        }
    }
    let style = Style {
        pid: if args.follow_forks > 0 && args.output.is_some() {
            PidStyle::Bare
        } else {
            PidStyle::None
        },
        time: match args.time {
            0 => TimeStyle::None,
            1 => TimeStyle::Clock,
            2 => TimeStyle::ClockMicros,
            _ => TimeStyle::EpochMicros,
        },
        durations: args.syscall_times,
        paths: args.decode_fds > 0,
        limit: args.string_limit,
        socket_limit: args.string_limit,
    };
    let options = OutputOptions {
        style,
        filter: args.filters.pop().unwrap_or_else(Filter::everything),
        outcomes: match (args.successful_only, args.failed_only) {
            (true, _) => Outcomes::Successful,
            (_, true) => Outcomes::Failed,
            _ => Outcomes::All,
        },
        follow: args.follow_forks > 0,
        remarks: args.quiet == 0 && args.output.is_none(),
        exits: args.quiet < 2,
        summary: args.summary_only,
    };
    let verbose = log::log_enabled!(log::Level::Debug);
    let probe = TracerOptions { ring_bytes: args.ring_bytes, verbose };
    command::trace(Job {
        command: args.command,
        user: args.user,
        output: args.output,
        wishes: options,
        probe,
    })
}
