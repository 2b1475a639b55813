//! `detonate completions`: prints a shell's completion script, or the man page. Both are generated
//! from the definition of the flags, so they cannot go out of date.

use std::io::{self, Write};

use clap::CommandFactory as _;
use clap_complete::Shell;
use clap_mangen::Man;

use crate::error::{Context, Result};

const EXAMPLES: &str = "\
Examples:
  detonate completions bash > ~/.local/share/bash-completion/completions/detonate
  detonate completions zsh > ~/.zfunc/_detonate
  detonate completions fish > ~/.config/fish/completions/detonate.fish
  detonate completions man | man -l -";

#[derive(Debug, clap::Args)]
#[command(after_help = EXAMPLES)]
pub(super) struct Args {
    /// A shell, or `man` for the man page
    #[arg(value_enum)]
    target: Target,
}

#[derive(Clone, Copy, Debug, clap::ValueEnum)]
enum Target {
    Bash,
    Zsh,
    Fish,
    Elvish,
    Powershell,
    Man,
}

pub(super) fn run(args: Args) -> Result<u8> {
    let mut command = super::Cli::command();
    // The generators panic on a failed write, so they write to memory.
    let mut text = Vec::new();
    let mut complete = |shell| clap_complete::generate(shell, &mut command, "detonate", &mut text);
    match args.target {
        Target::Bash => complete(Shell::Bash),
        Target::Zsh => complete(Shell::Zsh),
        Target::Fish => complete(Shell::Fish),
        Target::Elvish => complete(Shell::Elvish),
        Target::Powershell => complete(Shell::PowerShell),
        Target::Man => man_page(command, &mut text).context("cannot make the man page")?,
    }
    crate::console::try_print(String::from_utf8_lossy(&text)).map(|()| 0)
}

/// One page, with a section for each command. `clap_mangen` alone would make a page for each.
fn man_page(command: clap::Command, out: &mut Vec<u8>) -> io::Result<()> {
    let mut command = command.disable_help_subcommand(true);
    command.build();
    let page = Man::new(command.clone());
    page.render_title(out)?;
    page.render_name_section(out)?;
    page.render_synopsis_section(out)?;
    page.render_options_section(out)?;
    render_examples(&command, out)?;
    for command in command.get_subcommands().filter(|command| !command.is_hide_set()) {
        writeln!(out, ".SH \"DETONATE {}\"", command.get_name().to_uppercase())?;
        let (page, mut section) = (Man::new(command.clone()), Vec::new());
        page.render_description_section(&mut section)?;
        page.render_synopsis_section(&mut section)?;
        page.render_options_section(&mut section)?;
        for line in String::from_utf8_lossy(&section).lines() {
            match line.strip_prefix(".SH ") {
                Some("DESCRIPTION" | "SYNOPSIS" | "OPTIONS") => writeln!(out, ".PP")?,
                Some(heading) => writeln!(out, ".SS {heading}")?,
                None => writeln!(out, "{line}")?,
            }
        }
        render_examples(command, out)?;
    }
    Ok(())
}

/// The examples that end a command's help, with their columns kept.
fn render_examples(command: &clap::Command, out: &mut Vec<u8>) -> io::Result<()> {
    let Some(text) = command.get_after_help() else { return Ok(()) };
    writeln!(out, ".PP\n.nf")?;
    for line in text.to_string().lines() {
        writeln!(out, "\\&{}", line.replace('\\', "\\e").replace('-', "\\-"))?;
    }
    writeln!(out, ".fi")
}
