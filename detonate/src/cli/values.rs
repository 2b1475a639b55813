//! Parses the values of flags, such as durations, sizes and mounts. Each error says what a right
//! value looks like.

use std::path::{Component, Path, PathBuf};
use std::time::Duration;

use serde_json::Value;

use crate::analysis::injection::confinement::tidy;
use crate::error::{Error, Result};
use crate::evidence::paths::HOME;
use crate::sandbox::Mount;

/// `90s`, `2m`, `500ms`, or a number of seconds.
pub(super) fn duration(text: &str) -> Result<Duration, String> {
    crate::clock::parse_duration(text)
        .ok_or_else(|| "give a time above zero, such as 30s, 2m or 500ms".to_owned())
}

/// `64MiB`, `2G`, or a number of bytes.
pub(super) fn size(text: &str) -> Result<u64, String> {
    (text.parse::<bytesize::ByteSize>().ok().map(|size| size.as_u64()).filter(|&bytes| bytes > 0))
        .ok_or_else(|| "give a size above zero, such as 64MiB or 2GiB".to_owned())
}

/// A number of cores, in thousandths.
pub(super) fn cores(text: &str) -> Result<u32, String> {
    (text.parse::<f64>().ok().filter(|cores| (0.01..=4096.0).contains(cores)))
        .map(|cores| (cores * 1000.0).round() as u32)
        .ok_or_else(|| "give a number of cores, such as 0.5 or 4".to_owned())
}

/// A program's name.
pub(super) fn program(text: &str) -> Result<String, &'static str> {
    let is_name = !matches!(text, "" | "." | "..") && !text.contains('/') && text.len() < 256;
    is_name
        .then(|| text.to_owned())
        .ok_or("give a program's name without a folder, such as kubectl")
}

/// `TOOL[=JSON]`.
pub(super) fn call(text: &str) -> Result<(String, Value), String> {
    let (tool, json) = text.split_once('=').unwrap_or((text, "{}"));
    let example = r#"write it as --call 'TOOL={"name": "value"}'"#;
    match serde_json::from_str(json) {
        _ if tool.trim().is_empty() => Err(format!("the tool's name is missing; {example}")),
        Ok(arguments @ Value::Object(_)) => Ok((tool.trim().to_owned(), arguments)),
        Ok(_) => Err(format!("the arguments must be a JSON object; {example}")),
        Err(cause) => Err(format!("the arguments are not JSON: {cause}; {example}")),
    }
}

/// `KEY=VALUE`, or `KEY` for our own value. No error shows the value.
pub(super) fn variable(text: &str) -> Result<(String, String)> {
    let (name, value) =
        text.split_once('=').map_or((text, None), |(name, value)| (name, Some(value)));
    if name.is_empty() || name.contains(char::is_whitespace) {
        return Err(
            Error::usage("--env needs a variable's name").remedy("--env KEY or --env KEY=VALUE")
        );
    }
    let value = value.map(str::to_owned).or_else(|| std::env::var(name).ok()).ok_or_else(|| {
        Error::usage(format!("--env {name}: the variable is not set"))
            .detail("sudo and MCP clients pass on few of your variables")
            .remedy(format!(
                "sudo --preserve-env={name}, your client's `env` setting, or --env {name}=VALUE"
            ))
    })?;
    Ok((name.to_owned(), value))
}

/// `HOST:GUEST[:rw]`, or `PATH:rw` or `PATH:ro` for the same place on both sides.
pub(super) fn mount(text: &str) -> Result<Mount> {
    let writable = text.ends_with(":rw");
    let paths = text.strip_suffix(":rw").or(text.strip_suffix(":ro")).unwrap_or(text);
    let is_plain = |guest: &Path| {
        guest.parent().is_some() && guest.components().all(|c| c != Component::ParentDir)
    };
    let own_place = own_place(paths)
        .filter(|_| paths != text)
        .map(|guest| format!("{paths}:{}", guest.display()));
    let paths = own_place.as_deref().unwrap_or(paths);
    let parts = paths.rfind(":/").map(|at| (&paths[..at], &paths[at + 1..]));
    let parts = parts.filter(|(host, guest)| {
        !host.is_empty() && !guest.contains(':') && is_plain(Path::new(guest))
    });
    let Some((host, guest)) = parts else {
        return Err(Error::usage(format!("`{text}` is not a mount")).remedy(
            "--mount HOST:/GUEST[:rw], with GUEST an absolute path below /, or --mount PATH:ro or PATH:rw",
        ));
    };
    let host = existing(Path::new(host), "--mount")?;
    Ok(Mount { host, guest: Path::new(guest).components().collect(), writable, ours: false })
}

/// Where a server looks for `path`: in its own home folder for `~/`, and else at the absolute path.
fn own_place(path: &str) -> Option<PathBuf> {
    match path.strip_prefix("~/") {
        _ if path.is_empty() || path.contains(':') => None,
        Some(rest) => Some(Path::new(HOME).join(rest)),
        None => Some(tidy(std::env::current_dir().ok()?.to_str()?, path).into()),
    }
}

/// The folder that `flag` names.
pub(super) fn folder(path: &Path, flag: &str) -> Result<PathBuf> {
    Some(existing(path, flag)?).filter(|folder| folder.is_dir()).ok_or_else(|| {
        Error::usage(format!("{flag}: {} is not a folder", path.display()))
            .remedy("the folder that holds it")
    })
}

fn existing(path: &Path, flag: &str) -> Result<PathBuf> {
    crate::textfile::in_home(path).as_deref().unwrap_or(path).canonicalize().map_err(|cause| {
        Error::usage(format!("{flag}: cannot open {}: {cause}", path.display()))
            .remedy("a path that exists, and that you can reach without root")
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_time_has_several_spellings() {
        for text in ["90", "90.0", "90s", "1m30s", "1m 30s", "1.5m", "90000ms"] {
            assert_eq!(duration(text), Ok(Duration::from_secs(90)), "{text}");
        }
        for text in ["0", "-1", "soon", "NaN", ""] {
            assert!(duration(text).is_err(), "{text}");
        }
    }

    #[test]
    fn a_mount_is_read_only_unless_it_says_so() {
        let read = |text| mount(text).map(|mount| (mount.guest, mount.writable)).ok();
        assert_eq!(read("/tmp:/a/./b/"), Some(("/a/b".into(), false)));
        assert_eq!(read("/tmp:/a:ro"), Some(("/a".into(), false)));
        assert_eq!(read("/tmp:/a:rw"), Some(("/a".into(), true)));
        assert_eq!(read("/usr/../tmp:rw"), Some(("/tmp".into(), true)));
        for text in
            ["/tmp", "/:ro", "/tmp:a", "/tmp:/", "/tmp:/a/..", "/tmp:/a:wr", ":/a", "/missing/x:/a"]
        {
            assert_eq!(read(text), None, "{text}");
        }
    }
}
