//! Masks every text in a value, and leaves its structure alone.
//!
//! [`maskable!`](crate::maskable) takes each field of a struct by name. So a field that is added later
//! does not compile until someone has said whether it can hold a server's or a user's text.

use std::borrow::Cow;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use serde_json::Value;

use super::Masker;
use crate::error::Error;
use crate::{Enforcement, Gap, Package, Refusal, SandboxRecord, ServerRecord};

/// Something that may quote a secret.
pub trait Mask {
    /// Replaces each secret in it.
    fn mask(&mut self, masker: &Masker);
}

/// Implements [`Mask`] for structs. The fields under `text` are masked. Those under `fixed` hold only
/// numbers and detonate's own words.
#[macro_export]
macro_rules! maskable {
    ($($type:ty { text: $($text:ident),+; fixed: $($fixed:ident),*; })+) => {$(
        impl $crate::secrets::Mask for $type {
            fn mask(&mut self, masker: &$crate::secrets::Masker) {
                let Self { $($text,)+ $($fixed: _,)* } = self;
                $($crate::secrets::Mask::mask($text, masker);)+
            }
        }
    )+};
}

maskable! {
    Error { text: message, details, remedy; fixed: status; }
    Gap { text: detail; fixed: kind; }
    Package { text: name, version; fixed: hash; }
    Enforcement { text: programs, read_only; fixed: lock, remedy, warn_only; }
    Refusal { text: subject, tool; fixed: kind, enforced; }
    SandboxRecord {
        text: endpoint, allowed_hosts, disposable_hosts, stand_ins, mounts, decoys, enforcement;
        fixed: transport, inherited_limits, conditions, kind, image, kernel, isolation, network, limits;
    }
    // The name and the source are the keys of a server's policy and lock, and are the user's own words.
    ServerRecord {
        text: command, args, env, packages, homepage, install_scripts, replay, pinned, notes;
        fixed: name, source, declared_at;
    }
}

impl Mask for String {
    fn mask(&mut self, masker: &Masker) {
        if let Cow::Owned(masked) = masker.mask(self) {
            *self = masked;
        }
    }
}

impl Mask for Box<str> {
    fn mask(&mut self, masker: &Masker) {
        if let Cow::Owned(masked) = masker.mask(self) {
            *self = masked.into();
        }
    }
}

impl Mask for Value {
    fn mask(&mut self, masker: &Masker) {
        match self {
            Self::Null | Self::Bool(_) => {}
            Self::String(text) => text.mask(masker),
            Self::Array(items) => items.mask(masker),
            Self::Number(number) => {
                if let Cow::Owned(masked) = masker.mask(&number.to_string()) {
                    *self = masked.into();
                }
            }
            Self::Object(members) => {
                let masked = std::mem::take(members).into_iter().map(|(key, mut value)| {
                    value.mask(masker);
                    (masker.mask(&key).into_owned(), value)
                });
                *members = masked.collect();
            }
        }
    }
}

impl<T: Mask> Mask for Option<T> {
    fn mask(&mut self, masker: &Masker) {
        self.as_mut_slice().mask(masker);
    }
}

impl<T: Mask> Mask for [T] {
    fn mask(&mut self, masker: &Masker) {
        if !masker.is_empty() {
            self.iter_mut().for_each(|item| item.mask(masker));
        }
    }
}

impl<T: Mask> Mask for Vec<T> {
    fn mask(&mut self, masker: &Masker) {
        self.as_mut_slice().mask(masker);
    }
}

impl<T: Mask + ?Sized> Mask for Box<T> {
    fn mask(&mut self, masker: &Masker) {
        T::mask(self, masker);
    }
}

/// A list that holds no secret stays shared.
impl<T: Mask + Clone + PartialEq> Mask for Arc<[T]> {
    fn mask(&mut self, masker: &Masker) {
        let mut items = self.to_vec();
        items.mask(masker);
        if *items != **self {
            *self = items.into();
        }
    }
}

impl Mask for BTreeSet<String> {
    fn mask(&mut self, masker: &Masker) {
        *self = self.iter().map(|text| masker.mask(text).into_owned()).collect();
    }
}

/// The keys are names that the user chose.
impl<T: Mask> Mask for BTreeMap<String, T> {
    fn mask(&mut self, masker: &Masker) {
        self.values_mut().for_each(|value| value.mask(masker));
    }
}
