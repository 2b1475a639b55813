//! `detonate setup`, which installs or removes the *grant*: a set-uid copy of the broker that lets
//! chosen users start sandboxes without sudo. An agent starts the proxy as its own user, so it
//! needs this.

use std::collections::BTreeSet;
use std::path::Path;

use nix::unistd::{Uid, User};

use crate::console::print;
use crate::error::{Error, Result};
use crate::privileged::grant::{self, Grant};
use crate::privileged::{sudo_command, sudo_user};
use crate::sandbox::EngineSettings;

const EXAMPLES: &str = "\
Examples:
  sudo detonate setup                Grant it to the user who called sudo
  sudo detonate setup --user ci      Grant it to another user too
  sudo detonate setup --undo         Take it from everyone";

#[derive(Debug, clap::Args)]
#[command(after_help = EXAMPLES)]
pub(super) struct Args {
    /// The user, by name or number [default: the one who called sudo]
    #[arg(long, value_name = "USER")]
    user: Vec<String>,
    /// Also grant `image:` servers. The user can then pull any image, and read all that the engine
    /// has
    #[arg(long, conflicts_with = "undo")]
    images: bool,
    /// Take the grant away: from --user if given, or else from everyone
    #[arg(long)]
    undo: bool,
}

pub(super) fn run(args: Args) -> Result<u8> {
    if !Uid::effective().is_root() {
        return Err(Error::new("`detonate setup` needs root").remedy(sudo_command(if args.undo {
            "setup --undo"
        } else {
            "setup"
        })));
    }
    let folder = grant::folder();
    let named = args.user.iter().map(|user| find_user(user)).collect::<Result<BTreeSet<_>>>()?;
    if args.undo {
        undo(&folder, &named)?;
        return Ok(0);
    }

    let mut users = Grant::read(&folder)?.map(|grant| grant.users).unwrap_or_default();
    users.extend(sudo_user().filter(|_| named.is_empty()).map(Uid::as_raw));
    users.extend(named);
    if users.is_empty() {
        return Err(Error::usage("root needs no grant, and no other user was named")
            .remedy("add --user NAME"));
    }
    let grant = Grant { users, engine: EngineSettings::from_env(), images: args.images };
    grant.install(&folder)?;
    print(format!(
        "Installed a set-uid broker in {folder}.\n\
         It lets {users} start sandboxes, and trace those sandboxes, without sudo.\n  \
         A server runs as the user who started it, and reaches only files that this user can.\n  \
         The Docker engine is {host}, whatever that user's DOCKER_HOST says.\n  \
         {images}\n\
         Run this again after upgrading detonate. To undo it: {undo}\n",
        folder = folder.display(),
        users = names(&grant.users),
        host = grant.engine.host,
        images = match grant.images {
            true =>
                "Any image may be pulled and run, so every image that the engine has can be read.",
            false => "`image:` servers still need sudo.",
        },
        undo = sudo_command("setup --undo"),
    ));
    Ok(0)
}

/// Takes the grant from the users that are `named`, or from everyone if none is.
fn undo(folder: &Path, named: &BTreeSet<u32>) -> Result<()> {
    let rest = if named.is_empty() { None } else { Grant::read(folder)? };
    let rest = rest.map(|grant| Grant { users: &grant.users - named, ..grant });
    match rest.filter(|grant| !grant.users.is_empty()) {
        Some(grant) => {
            grant.install(folder)?;
            print(format!("The grant now covers only {}.\n", names(&grant.users)));
        }
        None if Grant::remove(folder)? => {
            print(format!("Removed the grant in {}.\n", folder.display()))
        }
        None => print(format!("There is no grant in {}.\n", folder.display())),
    }
    Ok(())
}

fn find_user(user: &str) -> Result<u32> {
    let by_name = User::from_name(user).ok().flatten().map(|user| user.uid.as_raw());
    by_name.or_else(|| user.parse().ok()).ok_or_else(|| {
        Error::usage(format!("there is no user `{user}`")).remedy("give a name or a number")
    })
}

fn names(users: &BTreeSet<u32>) -> String {
    let name = |&uid: &u32| match User::from_uid(Uid::from_raw(uid)) {
        Ok(Some(user)) => user.name,
        _ => format!("the user {uid}"),
    };
    users.iter().map(name).collect::<Vec<_>>().join(", ")
}
