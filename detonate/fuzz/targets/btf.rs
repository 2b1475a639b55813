//! Any bytes are either refused as BTF, the kernel's type information, or searched without a panic
//! or an endless loop.

#![no_main]

use detonate::tracer::btf::Btf;

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    if let Some(btf) = Btf::parse(bytes) {
        for path in ["a.b", "a.b.c", "file.path"] {
            btf.offset(path);
        }
    }
});
