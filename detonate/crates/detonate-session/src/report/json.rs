//! Writes `report.json` and its JSON Schema. It also has the helpers with which the other formats
//! stream JSON.

use std::io::{self, BufWriter, Write};

use serde::{Serialize, Serializer};

use detonate_analysis::Report;

/// Writes the report.
pub fn write(report: &Report, out: &mut dyn Write) -> io::Result<()> {
    pretty(report, out)
}

/// Writes the JSON Schema of the report.
pub fn write_schema(out: &mut dyn Write) -> io::Result<()> {
    let generator =
        schemars::generate::SchemaSettings::draft2020_12().for_serialize().into_generator();
    pretty(&generator.into_root_schema_for::<Report>(), out)
}

pub(super) fn pretty(value: &impl Serialize, out: &mut dyn Write) -> io::Result<()> {
    // The serialiser writes a few bytes at a time, which is slow through a trait object.
    let mut out = BufWriter::with_capacity(64 << 10, out);
    serde_json::to_writer_pretty(&mut out, value)?;
    out.write_all(b"\n")?;
    out.flush()
}

/// A list whose items are made as they are written, so that a long one takes no memory.
pub(super) struct LazyList<F>(pub F);

impl<F: Fn() -> I, I: Iterator<Item: Serialize>> Serialize for LazyList<F> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_seq(self.0())
    }
}
