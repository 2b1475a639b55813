//! Applies the seccomp profile to a native sandbox. There is one profile, in Docker's format: the
//! engine reads it as it is, and here it is compiled to BPF with the same meaning.

use std::collections::BTreeMap;

use seccompiler::{
    BpfProgram, SeccompAction, SeccompCmpArgLen, SeccompCmpOp, SeccompCondition, SeccompFilter,
    SeccompRule,
};
use serde::Deserialize;
use syscalls::Sysno;

use detonate_evidence::error::{Context as _, Result};

/// It lists no architecture, so only the native ABI is allowed.
pub(super) const PROFILE: &str = include_str!("../../docker/seccomp.json");

/// More than the kernel will add in years.
const FUTURE_SYSCALLS: i64 = 64;

#[derive(Deserialize)]
struct Profile {
    syscalls: Vec<Group>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Group {
    names: Vec<String>,
    action: Action,
    #[serde(default)]
    args: Vec<Argument>,
}

/// What is not listed gets `EPERM`.
#[derive(Deserialize, PartialEq)]
enum Action {
    #[serde(rename = "SCMP_ACT_ALLOW")]
    Allow,
    /// The profile uses this only for `ENOSYS`, which makes a program fall back to an older
    /// syscall.
    #[serde(rename = "SCMP_ACT_ERRNO")]
    Absent,
}

#[derive(Deserialize)]
#[serde(tag = "op", rename_all_fields = "camelCase")]
enum Argument {
    #[serde(rename = "SCMP_CMP_EQ")]
    Equal { index: u8, value: u64 },
    #[serde(rename = "SCMP_CMP_MASKED_EQ")]
    Masked { index: u8, value: u64, value_two: u64 },
}

impl Argument {
    fn condition(&self) -> Result<SeccompCondition, seccompiler::BackendError> {
        let (index, comparison, value) = match *self {
            Self::Equal { index, value } => (index, SeccompCmpOp::Eq, value),
            Self::Masked { index, value, value_two } => {
                (index, SeccompCmpOp::MaskedEq(value), value_two)
            }
        };
        SeccompCondition::new(index, SeccompCmpArgLen::Qword, comparison, value)
    }
}

/// Confines this thread and all that it starts. It also sets `no_new_privs`.
pub(super) fn apply() -> Result<()> {
    let profile = serde_json::from_str(PROFILE).context("cannot read the seccomp profile")?;
    for filter in compile(&profile).context("cannot compile the seccomp profile")? {
        seccompiler::apply_filter(&filter).context("cannot apply the seccomp profile")?;
    }
    Ok(())
}

/// A filter has one errno, so there are two. Where both refuse, the later one's errno counts.
fn compile(profile: &Profile) -> Result<[BpfProgram; 2], seccompiler::BackendError> {
    let (mut allowed, mut absent) = (BTreeMap::new(), BTreeMap::new());
    for group in &profile.syscalls {
        let table = if group.action == Action::Allow { &mut allowed } else { &mut absent };
        // A name that this architecture lacks is left out, as Docker leaves it out.
        for syscall in group.names.iter().filter_map(|name| number(name)) {
            let rules: &mut Vec<SeccompRule> = table.entry(syscall).or_default();
            if !group.args.is_empty() {
                let conditions =
                    group.args.iter().map(Argument::condition).collect::<Result<_, _>>();
                rules.push(SeccompRule::new(conditions?)?);
            }
        }
    }
    // Like runc, treat syscalls that are newer than the profile as not implemented.
    let newest = allowed.keys().chain(absent.keys()).copied().max().unwrap_or_default();
    absent.extend((1..=FUTURE_SYSCALLS).map(|step| (newest + step, Vec::new())));

    let arch = std::env::consts::ARCH.try_into()?;
    let errno = |errno: i32| SeccompAction::Errno(errno.cast_unsigned());
    let program = |rules, otherwise, matched| -> Result<BpfProgram, _> {
        SeccompFilter::new(rules, otherwise, matched, arch)?.try_into()
    };
    // The kernel remembers a verdict unless it depends on an argument, as that of `openat` does. So
    // each filter begins with that syscall alone, in a program that lacks its last instruction, the
    // verdict on other syscalls.
    let prologue = |rules| {
        let rules = BTreeMap::from([(libc::SYS_openat, rules)]);
        let mut prologue = program(rules, errno(libc::EPERM), SeccompAction::Allow)?;
        prologue.pop();
        Ok::<_, seccompiler::BackendError>(prologue)
    };
    let open_rules = allowed.get(&libc::SYS_openat).cloned().unwrap_or_default();
    Ok([
        [prologue(open_rules)?, program(allowed, errno(libc::EPERM), SeccompAction::Allow)?]
            .concat(),
        [prologue(Vec::new())?, program(absent, SeccompAction::Allow, errno(libc::ENOSYS))?]
            .concat(),
    ])
}

fn number(name: &str) -> Option<i64> {
    // The syscall table has the kernel's inner name for this one on arm64.
    let alias = || (name == "newfstatat").then(|| "fstatat".parse().ok()).flatten();
    name.parse().ok().or_else(alias).map(|syscall: Sysno| syscall.id().into())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_name_is_a_syscall() {
        let profile: Profile = serde_json::from_str(PROFILE).unwrap();
        for name in profile.syscalls.iter().flat_map(|group| &group.names) {
            assert!(name.parse::<syscalls::x86_64::Sysno>().is_ok(), "{name}");
        }
        compile(&profile).unwrap();
    }

    #[test]
    fn the_only_errno_named_is_enosys() {
        let profile: serde_json::Value = serde_json::from_str(PROFILE).unwrap();
        for group in profile["syscalls"].as_array().unwrap() {
            let expected = (group["action"] == "SCMP_ACT_ERRNO").then_some(libc::ENOSYS.into());
            assert_eq!(group["errnoRet"].as_i64(), expected);
        }
    }
}
