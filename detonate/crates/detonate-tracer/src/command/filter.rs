//! Parses strace's `-e trace=SET`, which chooses syscalls by name, number, `%class` or `/regex`. A
//! leading `!` negates the set, and a `?` allows a name that is unknown.

use std::fmt;

use regex::Regex;

use detonate_evidence::strace::table::{Syscall, class};

const CLASSES: &[(&str, u32)] = &[
    ("file", class::FILE),
    ("desc", class::DESC),
    ("process", class::PROCESS),
    ("network", class::NETWORK),
    ("net", class::NETWORK),
    ("signal", class::SIGNAL),
    ("ipc", class::IPC),
    ("memory", class::MEMORY),
    ("creds", class::CREDS),
    ("clock", class::CLOCK),
    ("pure", class::PURE),
    ("stat", class::STAT),
    ("lstat", class::LSTAT),
    ("fstat", class::FSTAT),
    ("%stat", class::STAT | class::LSTAT | class::FSTAT),
    ("statfs", class::STATFS),
    ("fstatfs", class::FSTATFS),
    ("%statfs", class::STATFS | class::FSTATFS | class::USTAT),
];
/// The classes that may be written without their `%`.
const BARE_CLASSES: [&str; 7] = ["file", "desc", "process", "network", "signal", "ipc", "memory"];

/// A set of syscalls.
#[derive(Clone)]
pub struct Filter {
    /// In the order of [`Syscall::all`].
    members: Vec<bool>,
}

impl fmt::Debug for Filter {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let members = Syscall::all().iter().filter(|syscall| self.accepts(**syscall));
        f.debug_set().entries(members.filter_map(|syscall| syscall.name)).finish()
    }
}

impl Filter {
    /// The set of all syscalls.
    pub fn everything() -> Self {
        Self { members: vec![true; Syscall::all().len()] }
    }

    /// Reads `trace=SET` or `SET`.
    pub fn parse(expression: &str) -> Result<Self, String> {
        let set = match expression.split_once('=') {
            Some(("trace" | "t", set)) => set,
            Some((other, _)) => return Err(format!("strace's `-e {other}=` is not supported")),
            None => expression,
        };
        let list = set.trim_start_matches('!');
        let negated = (set.len() - list.len()) % 2 == 1;
        if list.split(',').all(str::is_empty) {
            return Err("the set of syscalls is empty".into());
        }
        let mut members = vec![negated; Syscall::all().len()];
        for word in list.split(',').filter(|word| !word.is_empty() && list != "none") {
            let name = word.trim_start_matches('?');
            let matches = matcher(name)?;
            let mut found = name != word;
            for (member, _) in
                members.iter_mut().zip(Syscall::all()).filter(|(_, one)| matches(one))
            {
                (*member, found) = (!negated, true);
            }
            if !found {
                return Err(format!("there is no syscall or class `{name}`"));
            }
        }
        Ok(Self { members })
    }

    /// Whether `syscall` is in the set.
    pub fn accepts(&self, syscall: Syscall) -> bool {
        self.members[syscall.index()]
    }
}

type Matcher<'a> = Box<dyn Fn(&Syscall) -> bool + 'a>;

fn matcher(word: &str) -> Result<Matcher<'_>, String> {
    let class = word.strip_prefix('%').or_else(|| BARE_CLASSES.contains(&word).then_some(word));
    Ok(if let Some(&(_, classes)) = CLASSES.iter().find(|(name, _)| Some(*name) == class) {
        Box::new(move |syscall| syscall.is(classes))
    } else if let Some(pattern) = word.strip_prefix('/') {
        let pattern = Regex::new(pattern).map_err(|cause| cause.to_string())?;
        Box::new(move |syscall| syscall.name.is_some_and(|name| pattern.is_match(name)))
    } else if let Ok(number) = word.parse::<u32>() {
        Box::new(move |syscall| syscall.number == number)
    } else {
        Box::new(move |syscall| word == "all" || syscall.name == Some(word))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn accepted(expression: &str) -> [bool; 3] {
        let filter = Filter::parse(expression).unwrap();
        ["openat", "connect", "getpid"].map(|name| filter.accepts(Syscall::named(name).unwrap()))
    }

    #[test]
    fn reads_names_classes_patterns_and_negation() {
        for expression in ["trace=openat", "openat", "t=%file", "file", "/^open", "?nope,openat"] {
            assert_eq!(accepted(expression), [true, false, false], "{expression}");
        }
        assert_eq!(accepted("trace=!%file,%net"), [false, false, true]);
        assert_eq!(accepted("trace=none"), [false; 3]);
        assert_eq!(accepted("trace=!none"), [true; 3]);
        assert_eq!(accepted("all"), [true; 3]);
    }

    #[test]
    fn names_what_it_refuses() {
        for (expression, name) in [("signal=none", "signal="), ("opn", "`opn`"), ("%x", "`%x`")] {
            assert!(Filter::parse(expression).unwrap_err().contains(name), "{expression}");
        }
        assert!(Filter::parse("trace=").is_err());
    }
}
