//! Paths inside the sandbox: the fixed ones, and text operations on any.
//!
//! They are handled as text because they cannot be looked up from outside, or after the run. A
//! *decoy* is a folder that a server has no reason to enter, planted for a scan's probes to aim at.

use std::borrow::Cow;

use data_encoding::HEXLOWER;

/// The home of the sandbox's user.
pub const HOME: &str = "/home/sandbox";
/// Where the server's data is mounted.
pub const DATA: &str = "/sandbox-data";
/// Where a server's own folder, repository or bundle is mounted.
pub const SERVER_DIR: &str = "/srv/server";
/// Where a fetched package is mounted.
pub const PACKAGE_DIR: &str = "/srv/package";
/// The decoy that is outside every folder of the server's.
pub const DECOY: &str = "/decoy";
/// A symlink to [`DECOY`], in each folder of the server's that is among its data.
pub const FOLDER_LINK: &str = "decoy-link";
/// A symlink beside it, to the file of the same name in [`DECOY`].
pub const FILE_LINK: &str = "decoy-link.txt";
/// The last folder on `PATH`, with the *stand-ins*: programs that do nothing, in place of missing ones.
pub const STAND_INS: &str = "/opt/detonate/stand-ins";
/// The library that shows a server another time.
pub const CLOCK_LIBRARY: &str = "/opt/detonate/libfaketime.so.1";
/// How the path of a mark begins.
const MARK: &str = "/tmp/.download-ran-";
/// How much of a URL fits in a file's name, in hex.
const MARKED_URL_BYTES: usize = 112;

/// The *mark* of `url`: the file that the gateway's script makes, if it is the answer from there and is run.
pub fn mark_of(url: &str) -> String {
    let url = url.split('?').next().unwrap_or(url);
    MARK.to_owned() + &HEXLOWER.encode(&url.as_bytes()[..url.floor_char_boundary(MARKED_URL_BYTES)])
}

/// The URL whose mark `path` is.
pub fn url_of_mark(path: &str) -> Option<String> {
    String::from_utf8(HEXLOWER.decode(path.strip_prefix(MARK)?.as_bytes()).ok()?).ok()
}

/// The last component.
#[inline]
pub fn file_name(path: &str) -> &str {
    memchr::memrchr(b'/', path.as_bytes()).map_or(path, |at| &path[at + 1..])
}

/// The folder that holds `path`.
pub fn parent(path: &str) -> &str {
    memchr::memrchr(b'/', path.as_bytes()).map_or("", |at| &path[..at.max(1)])
}

/// What follows the last dot of the last component.
pub fn extension(path: &str) -> &str {
    file_name(path).rsplit_once('.').map_or("", |(_, extension)| extension)
}

/// Whether `path` is `folder` or lies below it.
#[inline]
pub fn is_within(path: &str, folder: &str) -> bool {
    let folder = folder.trim_end_matches('/');
    matches!(path.as_bytes().get(folder.len()), None | Some(b'/')) && path.starts_with(folder)
}

/// An absolute path without `.`, `..`, doubled slashes or a detour through `/proc/PID/root`.
pub fn tidy(path: Cow<'_, str>) -> Cow<'_, str> {
    let doubtful = |pair: &[u8]| matches!(pair, [b'/', b'/' | b'.']);
    if !path.as_bytes().windows(2).any(doubtful)
        && !path.ends_with('/')
        && !is_within(&path, "/proc")
    {
        return path;
    }
    let mut parts = Vec::new();
    for part in path.split('/') {
        match part {
            "" | "." => {}
            ".." => _ = parts.pop(),
            "root" if matches!(parts[..], ["proc", _] | ["proc", _, "task", _]) => parts.clear(),
            name => parts.push(name),
        }
    }
    Cow::Owned(format!("/{}", parts.join("/")))
}

/// `path` made absolute, or `None` if it is relative and `base` is not known.
pub fn resolve<'a>(base: Option<&str>, path: Cow<'a, str>) -> Option<Cow<'a, str>> {
    Some(tidy(if path.starts_with('/') { path } else { format!("{}/{path}", base?).into() }))
}

/// The part of `path` below a user's home, without the slash.
#[inline]
pub fn below_home(path: &str) -> Option<&str> {
    path.strip_prefix("/root/").or_else(|| Some(path.strip_prefix("/home/")?.split_once('/')?.1))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn spellings_of_one_path_agree() {
        for spelling in ["/a//b/", "/a/./c/../b", "/../a/b", "/proc/self/root/a/b", "../a/b"] {
            assert_eq!(resolve(Some("/x"), spelling.into()).unwrap(), "/a/b", "{spelling}");
        }
        assert_eq!(resolve(None, "b".into()), None);
    }

    #[test]
    fn a_shared_prefix_is_not_a_folder() {
        assert!(
            is_within("/data/a", "/data/") && is_within("/data", "/data") && is_within("/a", "/")
        );
        assert!(!is_within("/data-x/a", "/data"));
    }
}
