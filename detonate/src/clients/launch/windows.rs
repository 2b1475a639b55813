//! Skips the two wrappers that a client on Windows needs: `cmd /c` and `wsl`.

use super::options::{Options, is_among};
use super::shell::{Shell, not_one_program};
use crate::error::Result;

const WSL_OPTIONS_WITH_VALUE: &str =
    "-d --distribution --distribution-id -u --user --cd --shell-type";

/// The command that `cmd /c` is given, if it starts one program, perhaps after `cd FOLDER &&`.
pub(super) fn cmd(words: &[String], shell: &mut Shell) -> Result<Vec<String>> {
    let is_switch = |word: &&String| word.len() == 2 && word.starts_with('/');
    let line: Vec<&str> = words.iter().skip_while(is_switch).map(String::as_str).collect();
    let command = match &line[..] {
        ["cd", "/d" | "/D", folder, "&&", after @ ..] | ["cd", folder, "&&", after @ ..] => {
            shell.change_folder(folder);
            after
        }
        all => all,
    };
    if command.iter().any(|word| word.contains(['&', '|']) && !word.contains(' ')) {
        return Err(not_one_program());
    }
    Ok(command.iter().map(|&word| word.to_owned()).collect())
}

/// The command that `wsl` starts. Without `--exec`, it gives the rest of its command line to a shell.
pub(super) fn wsl(words: &[String], shell: &mut Shell) -> Result<Vec<String>> {
    let in_home = words.strip_prefix(&["~".to_owned()]);
    let takes_value = |flag: &str| is_among(flag, WSL_OPTIONS_WITH_VALUE);
    let options = Options::parse(in_home.unwrap_or(words), takes_value);
    shell.omitted.extend(options.unknown(|flag| takes_value(flag) || is_among(flag, "-e --exec")));
    let folders = in_home.map(|_| "~").into_iter().chain(options.values(&["--cd"]));
    folders.for_each(|folder| shell.change_folder(folder));
    if options.has(&["-e", "--exec"]) || options.values(&["--shell-type"]).contains(&"none") {
        return Ok(options.rest.to_vec());
    }
    // Windows quotes only a word that needs it there.
    let quoted = |word: &String| match word.is_empty() || word.contains([' ', '\t', '"']) {
        true => format!("\"{}\"", word.replace('"', "\\\"")),
        false => word.clone(),
    };
    shell.run(&options.rest.iter().map(quoted).collect::<Vec<_>>().join(" "))
}
