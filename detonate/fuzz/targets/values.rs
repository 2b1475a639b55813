//! The parsers of a flag's value never panic, and a secret that is found in a value is masked.

#![no_main]

use detonate::evidence::SecretPrint;
use detonate::evidence::secrets::detect::places;
use detonate::evidence::secrets::{Masker, is_secret};
use detonate::gateway::AllowedHost;
use detonate::package::Source;

libfuzzer_sys::fuzz_target!(|text: &str| {
    _ = (text.parse::<Source>(), text.parse::<AllowedHost>());
    _ = detonate::clock::parse_duration(text);
    let (name, value) = text.split_once('=').unwrap_or(("", text));
    assert!(places(name, value).into_iter().all(|place| value.get(place).is_some()));
    if is_secret(name, value) {
        assert!(Masker::new(&SecretPrint::all(name, value)).mask(value).contains("[masked:"));
    }
});
