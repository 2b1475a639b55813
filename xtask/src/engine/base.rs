//! Makes the sandbox's base image without an image registry. It consists of Debian, installed by
//! debootstrap, and a copy of this machine's Node.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use xshell::{Shell, cmd};

use crate::host;

pub const NAME: &str = "detonate-base:local";

/// What servers run on, and what their source builds need.
const PACKAGES: &str = "ca-certificates,curl,g++,git,make,netbase,openssl,procps,\
                        python3,python3-dev,python3-pip,python3-venv";

/// Makes the image unless the engine has one from the same packages and the same Node.
pub fn ensure(folder: &Path, address: &str) -> Result<()> {
    let (shell, sudo) = (host::shell()?, host::sudo());
    let node = node(&shell)?;
    let recipe = format!("{PACKAGES},{}", cmd!(shell, "{node} --version").quiet().read()?);
    let label = r#"{{index .Config.Labels "detonate.recipe"}}"#;
    let inspect = cmd!(shell, "docker -H {address} image inspect --format {label} {NAME}");
    if inspect.quiet().ignore_stderr().read().is_ok_and(|found| found == recipe) {
        return Ok(());
    }

    host::apt_install(&["debootstrap"])?;
    eprintln!("making the base image {NAME}, which takes a few minutes");
    let root = folder.join("base");
    let as_root = |command: &[&str]| {
        let command = cmd!(shell, "env {sudo...} sh -ec").args(command);
        command.quiet().ignore_stdout().run()
    };
    let (root, node) = (utf8(&root)?, utf8(&node)?);
    as_root(&[BOOTSTRAP, "sh", root, PACKAGES]).context("cannot bootstrap Debian")?;
    as_root(&[COPY_NODE, "sh", root, node]).context("cannot copy Node into the image")?;
    as_root(&[IMPORT, "sh", root, address, &recipe, NAME]).context("cannot import the image")
}

const BOOTSTRAP: &str = r#"
    PATH=$PATH:/usr/sbin:/sbin
    rm -rf --one-file-system "$1"
    unshare --mount debootstrap --variant=minbase --include="$2" bookworm "$1"
    cd "$1"
    rm -rf var/cache/apt/archives/*.deb var/lib/apt/lists/* usr/share/doc usr/share/man \
        usr/share/locale etc/hostname etc/resolv.conf"#;

/// Debian's own Node is a launcher for its shared libraries, so there the image installs its own.
const COPY_NODE: &str = r#"
    prefix=$(dirname "$(dirname "$2")")
    if ldd "$2" | grep -q libnode; then
        cp /etc/resolv.conf "$1/etc/"
        chroot "$1" sh -ec 'apt-get -qq update; apt-get -qq install -y --no-install-recommends nodejs npm'
        rm "$1/etc/resolv.conf"
        exit
    fi
    cd "$1/usr/local"
    mkdir -p lib/node_modules include
    cp "$2" bin/node
    cp -R "$prefix/lib/node_modules/npm" lib/node_modules/
    rm -f lib/node_modules/npm/npmrc
    [ ! -d "$prefix/include/node" ] || cp -R "$prefix/include/node" include/
    ln -s ../lib/node_modules/npm/bin/npm-cli.js bin/npm
    ln -s ../lib/node_modules/npm/bin/npx-cli.js bin/npx
    chmod -R a+rX ."#;

const IMPORT: &str = r#"
    tar -C "$1" -c . | docker -H "$2" import --change "LABEL detonate.recipe=$3" - "$4"
    rm -rf --one-file-system "$1""#;

fn node(shell: &Shell) -> Result<PathBuf> {
    let find = || cmd!(shell, "node -p process.execPath").quiet().ignore_stderr().read();
    if find().is_err() {
        host::apt_install(&["nodejs", "npm"])?;
    }
    Ok(find().context("cannot run node")?.into())
}

fn utf8(path: &Path) -> Result<&str> {
    path.to_str().with_context(|| format!("{} is not UTF-8", path.display()))
}
