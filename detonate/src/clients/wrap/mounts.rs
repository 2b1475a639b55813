//! Mounts each path that an entry gives its server, spelled as the entry has it.

use std::path::Path;

use super::flags::Flags;
use crate::clients::entry::RawEntry;
use crate::clients::expand::Variables;
use crate::clients::launch::Launch;
use crate::clients::paths;
use crate::evidence::paths::SERVER_DIR;
use crate::evidence::secrets::detect::{named_args, places};

/// Files of these kinds are replaced by a rename, or have a journal beside them, so they need their folder.
const STORES: [&str; 5] = ["jsonl", "db", "sqlite", "sqlite3", "duckdb"];

/// `written` is the entry's command. Tells whether any path is relative, and so needs the working directory.
pub(super) fn pass_paths(
    flags: &mut Flags,
    server: &RawEntry,
    written: &[String],
    launch: &Launch,
) -> Result<bool, String> {
    let (variables, env) = (Variables::of(server), server.env()?);
    let (cwd, mut has_relative) = (variables.cwd(server), false);
    let code = launch.folder();
    let env =
        env.iter().filter(|(name, _)| !paths::is_host_variable(name) && !launch.translates(name));
    let values = env.filter_map(|(name, value)| Some((&**name, value.as_deref()?)));
    // The server's own arguments end both commands. One that names a file of its folder differs between them.
    let is_same = |(written, passed): &(&String, &String)| {
        variables.expand_known(written) == **passed || passed.starts_with(SERVER_DIR)
    };
    let own = written[1..].iter().rev().zip(launch.args.iter().rev()).take_while(is_same).count();
    let args = named_args(&written[written.len() - own..]);
    for (name, text) in args.map(|(flag, _, value)| (flag, value)).chain(values) {
        let path = variables.expand_known(text);
        let real = paths::on_host(&path, &cwd);
        let is_store = real.extension().is_some_and(|end| STORES.iter().any(|store| end == *store));
        // The server's own code is in the sandbox already.
        let is_code = !is_store
            && real.is_file()
            && code.zip(real.canonicalize().ok()).is_some_and(|(code, it)| it.starts_with(code));
        let is_relative = Path::new(&path).is_relative() && !path.starts_with('~');
        let is_path =
            paths::is_host_path(name, &path) || is_relative && !path.is_empty() && real.exists();
        if is_code || !is_path || !places(name, &path).is_empty() {
            continue;
        }
        has_relative |= is_relative;
        // `.` is named outright, since the proxy would not mount a working directory as wide as the home folder.
        if is_relative && real.starts_with(&cwd) && real != cwd && !path.contains("..") {
            continue;
        }
        let folder = text.rsplit_once('/').zip(real.parent()).filter(|(_, folder)| {
            !real.is_dir() && (is_store || real.starts_with(&cwd)) && !paths::is_too_wide(folder)
        });
        let (text, real) = folder.map_or((text, &*real), |((text, _), folder)| (text, folder));
        if real.parent().is_none() || !real.exists() || path.contains(':') || text == "~" {
            flags
                .notes
                .push(format!("{path} is not in the sandbox; grant its folder with --mount"));
        } else if flags.add("--mount", &format!("{text}:rw")) {
            let limit = if real.is_dir() {
                ""
            } else {
                "; to replace it, the server would need its folder"
            };
            flags.notes.push(format!("{} is mounted, writable{limit}", real.display()));
        }
    }
    Ok(has_relative)
}
