//! Chooses the proxy's flags for one entry: those that pass on what the entry gave its server, and those that
//! enforce its lock.

use std::path::{Component, Path, PathBuf};

use super::{Options, Proxy, mounts, remote, secrets};
use crate::clients::entry::RawEntry;
use crate::clients::expand::Variables;
use crate::clients::launch::{Launch, proxy_flags};
use crate::clients::paths;
use crate::gate::lock::Lock;
use crate::package::folder_name;

/// The flags that say where the evidence goes.
const EVIDENCE_FLAGS: [&str; 2] = ["--out", "--state"];

#[derive(Debug, Default)]
pub(super) struct Flags {
    pub words: Vec<String>,
    /// What the user should know of them.
    pub notes: Vec<String>,
}

/// Each flag of `words` with its value, or with none.
fn pairs(words: &[String]) -> impl Iterator<Item = (&str, &str)> {
    words.chunk_by(|_, next| !next.starts_with('-')).map(|flag| {
        flag[0].split_once('=').unwrap_or((&flag[0], flag.get(1).map_or("", String::as_str)))
    })
}

impl Flags {
    /// Those of an entry that is wrapped.
    pub fn of_wrapped(server: &RawEntry) -> Option<Self> {
        let command = server.command().ok()?;
        Some(Self { words: remote::own_flags(proxy_flags(&command)?).to_vec(), notes: Vec::new() })
    }

    /// The user's flags, in the place of the `earlier` ones if there are any. A lock and the held secrets stay even
    /// then, so that one more flag cannot open a server up.
    fn carried_over(earlier: &[String], proxy: &Proxy, options: &Options) -> Self {
        if proxy.flags.is_empty() && options.locks.is_none() && options.is_default_evidence {
            return Self { words: earlier.to_vec(), notes: Vec::new() };
        }
        let mut flags = Self { words: proxy.flags.clone(), notes: Vec::new() };
        let has_new_lock = options.locks.is_some() || flags.has("--enforce");
        let name = |value: &str| value.split(['@', '=']).next().unwrap_or_default().to_owned();
        let given: Vec<_> =
            flags.values("--secret").chain(flags.values("--env")).map(name).collect();
        for (flag, value) in pairs(earlier) {
            match flag {
                "--enforce" | "--warn-only" if !has_new_lock => _ = flags.add(flag, value),
                "--secret" if !given.contains(&name(value)) => _ = flags.add(flag, value),
                _ => {}
            }
        }
        flags
    }

    /// Those that any server gets: the user's, the evidence folder and the lock, which it gives too.
    pub fn common(
        server: &RawEntry,
        earlier: &[String],
        proxy: &Proxy,
        options: &Options,
    ) -> Result<(Self, Option<Lock>), String> {
        let cwd = Variables::of(server).cwd(server);
        let mut flags = Self::carried_over(earlier, proxy, options);
        let place =
            |path: &Path| if options.is_shared { relative(path, &cwd) } else { path.to_owned() };

        if !EVIDENCE_FLAGS.iter().any(|flag| flags.has(flag)) {
            let name = folder_name(&server.name);
            let folder = proxy.evidence.join(&name);
            match options.is_shared && options.is_default_evidence {
                true => flags.add("--state", &name),
                false => flags.add("--out", &place(&folder).display().to_string()),
            };
            flags.notes.push(format!("evidence goes to {}", folder.display()));
        }
        if let Some(locks) = &options.locks {
            flags.add("--enforce", &place(&lock_file(server, locks)).display().to_string());
        }
        let enforced = flags.values("--enforce").next().map(str::to_owned);
        let lock =
            enforced.as_deref().map(|path| read_lock(&paths::on_host(path, &cwd))).transpose()?;
        let effect = if flags.has("--warn-only") {
            "only warns, and any public host can be reached"
        } else {
            "is enforced"
        };
        flags.notes.extend(enforced.map(|path| format!("{path} {effect}")));
        Ok((flags, lock))
    }

    /// Those for a server on this machine.
    pub fn for_entry(
        server: &RawEntry,
        earlier: Option<Self>,
        proxy: &Proxy,
        options: &Options,
    ) -> Result<Self, String> {
        let (variables, written) = (Variables::of(server), server.command()?);
        let command: Vec<_> = written.iter().map(|it| variables.expand_known(it)).collect();
        let expand =
            |(name, value): (String, Option<String>)| Some((name, variables.expand_known(&value?)));
        let env = server.env()?.into_iter().filter_map(expand).collect();
        let launch = Launch::parse_in(&command, &variables.cwd(server), env)
            .map_err(|error| error.message)?;
        let earlier = earlier.unwrap_or_default().words;
        let (mut flags, lock) = Self::common(server, &earlier, proxy, options)?;
        secrets::pass_variables(&mut flags, server, &launch, lock.as_ref())?;
        // `docker run` names its own mounts, which the proxy reads from it.
        if !launch.is_image() {
            let has_relative = mounts::pass_paths(&mut flags, server, &written, &launch)?;
            let is_unused = lock.is_some_and(|lock| !lock.uses_files());
            let is_needed = has_relative || server.body.get("cwd").is_some() || !is_unused;
            if is_needed && !flags.has("--workdir") {
                flags.add("--workdir", ".");
                flags.notes.push("it sees the folder that the client starts it in".into());
            }
        }
        flags
            .notes
            .extend(launch.omitted.iter().map(|omitted| format!("the proxy ignores {omitted}")));
        let registries = launch.expected.registries.iter();
        flags.notes.extend(
            registries.map(|(key, _)| format!("the proxy ignores `{key}` in the project's .npmrc")),
        );
        let dropped = pairs(&earlier).filter(|pair| !pairs(&flags.words).any(|kept| kept == *pair));
        // A value may be a secret.
        let dropped: Vec<_> = dropped
            .map(|(flag, value)| format!("{flag} {}", value.split('=').next().unwrap_or_default()))
            .collect();
        flags
            .notes
            .extend(dropped.iter().map(|flag| format!("it no longer has {}", flag.trim_end())));
        Ok(flags)
    }

    pub fn has(&self, flag: &str) -> bool {
        self.values(flag).next().is_some()
    }

    pub fn values<'a>(&'a self, flag: &'a str) -> impl Iterator<Item = &'a str> {
        pairs(&self.words).filter(move |(name, _)| *name == flag).map(|(_, value)| value)
    }

    /// Tells whether it is new.
    pub fn add(&mut self, flag: &str, value: &str) -> bool {
        let is_new = !self.values(flag).any(|known| known == value);
        self.words.extend(
            [flag, value].into_iter().filter(|word| is_new && !word.is_empty()).map(str::to_owned),
        );
        is_new
    }
}

/// The lock that `scan --config --write-lock` gives `server` in the folder `locks`, or else the file `locks`.
fn lock_file(server: &RawEntry, locks: &Path) -> PathBuf {
    if locks.is_dir() {
        locks.join(format!("{}.lock", folder_name(&server.name)))
    } else {
        locks.to_owned()
    }
}

fn read_lock(path: &Path) -> Result<Lock, String> {
    if !path.exists() {
        let scan = "sudo detonate scan --config CONFIG --write-lock FOLDER";
        return Err(format!("there is no {}; write it with `{scan}`", path.display()));
    }
    Lock::read(path).map_err(|error| error.message)
}

/// `path` as seen from `base`, unless they share no folder but the root.
fn relative(path: &Path, base: &Path) -> PathBuf {
    let shared = path.components().zip(base.components()).take_while(|(a, b)| a == b).count();
    let up = base.components().skip(shared).map(|_| Component::ParentDir);
    if shared > 1 { up.chain(path.components().skip(shared)).collect() } else { path.to_owned() }
}
