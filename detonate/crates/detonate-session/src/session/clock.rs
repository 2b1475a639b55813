//! Shows a server another time, through this machine's libfaketime. A time namespace cannot move the date.

use std::path::{Path, PathBuf};

use detonate_broker::sandbox::{Mount, PlantedFile, Spec};
use detonate_evidence::Condition;
use detonate_evidence::error::{Error, Result};
use detonate_evidence::paths::{CLOCK_LIBRARY, parent};

/// The build for programs with threads.
const LIBRARY: &str = "faketime/libfaketimeMT.so.1";
const PYTHON_WAITS: &str = include_str!("sitecustomize.py");

fn library() -> Result<PathBuf> {
    let multiarch = format!("/usr/lib/{}-linux-gnu", std::env::consts::ARCH);
    let folders = [&multiarch, "/usr/lib64", "/usr/lib", "/usr/local/lib"];
    let found = folders.iter().map(|folder| Path::new(folder).join(LIBRARY)).find(|it| it.exists());
    found.ok_or_else(|| {
        Error::new("the clock could not be moved, since this machine has no libfaketime")
            .remedy("apt install libfaketime")
    })
}

/// Changes `spec` if `condition` moves the clock.
pub(super) fn shift(spec: &mut Spec, condition: Condition) -> Result<()> {
    let (time, keeps_monotonic) = match condition {
        Condition::LaterDate => ("+400d", "1"),
        Condition::FastTimers => ("+400d x200", "0"),
        _ => return Ok(()),
    };
    let folder = parent(CLOCK_LIBRARY);
    spec.files.push(PlantedFile::new(format!("{folder}/sitecustomize.py"), PYTHON_WAITS));
    let modules = spec.env.entry("PYTHONPATH".to_owned());
    modules.and_modify(|path| *path = format!("{folder}:{path}")).or_insert(folder.to_owned());
    if condition == Condition::LaterDate {
        // libfaketime has a workaround for timed waits on the monotonic clock. While that clock is real, it makes
        // Chromium's waits endless.
        spec.env.insert("FAKETIME_FORCE_MONOTONIC_FIX".to_owned(), "0".to_owned());
    }
    spec.mounts.push(Mount::read_only(library()?, CLOCK_LIBRARY));
    let variables = [
        ("LD_PRELOAD", CLOCK_LIBRARY),
        ("FAKETIME", time),
        ("FAKETIME_DONT_FAKE_MONOTONIC", keeps_monotonic),
        // Files keep their times, so that what was compiled from them stays valid.
        ("NO_FAKE_STAT", "1"),
        ("FAKETIME_DISABLE_SHM", "1"),
    ];
    spec.env.extend(variables.map(|(name, value)| (name.to_owned(), value.to_owned())));
    Ok(())
}
