//! Any text is either refused as a client's config or read, and unwrapping undoes wrapping.

#![no_main]

use std::path::Path;

use detonate::clients::{self, wrap};
use detonate::textfile::TextFile;

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    // With no extension, the first character chooses between JSON and TOML.
    let path = Path::new("/nowhere/config");
    let Ok(file) = TextFile::decode(path, bytes) else { return };
    let Ok(entries) = clients::parse(&file) else { return };
    let proxy =
        wrap::Proxy { program: "/detonate".into(), evidence: "/out".into(), flags: Vec::new() };
    let Ok(wrapped) = wrap::wrap(&file, &[], &proxy) else { return };
    let wrapped = TextFile::decode(path, &file.encode(&wrapped.text)).unwrap();
    assert_eq!(clients::parse(&wrapped).unwrap().len(), entries.len());
    if !file.text.contains("proxy") {
        assert_eq!(wrap::unwrap(&wrapped, &[]).unwrap().text, file.text);
    }
});
