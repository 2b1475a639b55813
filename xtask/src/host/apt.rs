//! Gets Debian packages with apt: installs them on this machine, or unpacks them into the cache.
//!
//! Nothing here edits the machine's apt configuration. Where other sources or another architecture
//! are needed, apt gets them as options, and keeps its package lists in a folder of ours.

use std::collections::BTreeSet;
use std::fs::Permissions;
use std::os::unix::fs::PermissionsExt as _;
use std::path::PathBuf;

use anyhow::{Context, Result};
use xshell::{Cmd, Shell, cmd};

use super::{cache, shell, sudo};

/// Keeps apt from replacing the machine's binary cache with one made from our package lists.
const NO_BINARY_CACHE: [&str; 2] = ["-oDir::Cache::pkgcache=", "-oDir::Cache::srcpkgcache="];

/// Installs those of `packages` that are missing, saying which. Writes only to stderr.
pub fn apt_install(packages: &[&str]) -> Result<()> {
    let shell = shell()?;
    let missing: Vec<&str> =
        packages.iter().copied().filter(|package| !is_installed(&shell, package)).collect();
    if missing.is_empty() {
        return Ok(());
    }
    eprintln!("installing {}", missing.join(", "));
    apt_get(&shell).arg("update").run()?;
    apt_get(&shell)
        .args(["install", "-y", "--no-install-recommends"])
        .args(missing)
        .run()
        .context("cannot install the packages; on a system other than Debian, install them by hand")
}

/// Installs `package` from the backports of the Debian release `codename`, through the mirror that
/// the machine uses for that release.
pub fn apt_install_backport(package: &str, codename: &str) -> Result<()> {
    let (shell, suite) = (shell()?, format!("{codename}-backports"));
    eprintln!("installing {package} from {suite}");
    apt_get(&shell).arg("update").run()?;
    let mut sources = debian_sources(&shell)?;
    let (mirror, _) = sources
        .iter()
        .find(|(uri, suite)| suite == codename && !uri.starts_with("cdrom:"))
        .with_context(|| format!("apt has no mirror for Debian {codename}"))?;
    sources.insert((mirror.clone(), suite.clone()));

    // apt downloads as the user `_apt`, who must be able to reach the lists.
    let folder = tempfile::Builder::new().permissions(Permissions::from_mode(0o755)).tempdir()?;
    let (list, lists) = (folder.path().join("sources.list"), folder.path().join("lists"));
    let lines = sources.iter().map(|(uri, suite)| format!("deb {uri} {suite} main\n"));
    shell.write_file(&list, lines.collect::<String>())?;
    shell.create_dir(&lists)?;
    let options = [
        format!("-oDir::Etc::SourceList={}", list.display()),
        "-oDir::Etc::SourceParts=-".into(),
        format!("-oDir::State::Lists={}", lists.display()),
    ];
    let apt = || apt_get(&shell).args(&options).args(NO_BINARY_CACHE);
    let install = ["install", "-y", "--no-install-recommends", "--target-release", &suite, package];
    let installed = apt().arg("update").run().and_then(|()| apt().args(install).run());
    // The lists are root's.
    let sudo = sudo();
    cmd!(shell, "env {sudo...} rm -rf {lists}").quiet().run()?;
    installed.with_context(|| format!("cannot install {package} from {suite}"))
}

/// The folder with the files of the newest package for Debian's architecture `arch` whose name
/// matches the regular expression `pattern`. It is downloaded once, and needs no root.
pub fn apt_unpack(pattern: &str, arch: &str) -> Result<PathBuf> {
    let (shell, cache) = (shell()?, cache(&format!("vm/{arch}"))?);
    let folder = cache.join(pattern.replace(|c: char| !c.is_ascii_alphanumeric(), "_"));
    if folder.exists() {
        return Ok(folder);
    }
    let lists = shell.create_dir(cache.join("lists"))?;
    let mut options = vec![
        format!("-oDir::State::Lists={}", lists.display()),
        format!("-oAPT::Architecture={arch}"),
        format!("-oAPT::Architectures::={arch}"),
        "-oDir::State::status=/dev/null".into(),
        "-oAPT::Sandbox::User=root".into(),
    ];
    options.extend(NO_BINARY_CACHE.map(String::from));
    let options = &options;
    cmd!(shell, "apt-get -qq {options...} update").quiet().run()?;
    let found = cmd!(shell, "apt-cache {options...} search --names-only {pattern}").read()?;
    let sorted = cmd!(shell, "sort --version-sort").stdin(found).read()?;
    let package = sorted.lines().last().and_then(|line| line.split(' ').next());
    let package = package.with_context(|| format!("apt has no package like {pattern}"))?;
    eprintln!("downloading {package} for {arch}");
    let download = tempfile::tempdir_in(&cache)?;
    shell.change_dir(download.path());
    cmd!(shell, "apt-get -qq {options...} download {package}").quiet().run()?;
    let archives = shell.read_dir(".")?;
    cmd!(shell, "dpkg-deb --extract {archives...} files").quiet().run()?;
    std::fs::rename(download.path().join("files"), &folder)?;
    Ok(folder)
}

fn is_installed(shell: &Shell, package: &str) -> bool {
    let query =
        cmd!(shell, "dpkg-query --show --showformat").args(["${db:Status-Status}", package]);
    query.quiet().ignore_stderr().read().is_ok_and(|status| status == "installed")
}

/// `apt-get` as root. It asks no questions, and waits for another apt to finish.
fn apt_get(shell: &Shell) -> Cmd<'_> {
    let sudo = sudo();
    cmd!(
        shell,
        "env {sudo...} env DEBIAN_FRONTEND=noninteractive apt-get -qq -oDPkg::Lock::Timeout=600"
    )
    .quiet()
    .ignore_stdout()
}

/// The URI and the suite of each of the machine's sources that Debian publishes.
fn debian_sources(shell: &Shell) -> Result<BTreeSet<(String, String)>> {
    let format = "$(REPO_URI) $(CODENAME)";
    let targets = cmd!(shell, "apt-get indextargets --format {format} 'Origin: Debian'").read()?;
    let pairs = targets.lines().filter_map(|line| line.rsplit_once(' '));
    Ok(pairs.map(|(uri, suite)| (uri.to_owned(), suite.to_owned())).collect())
}
