//! Decompresses one stream, piece by piece, into a layer of its own.

use brotli_decompressor::{BrotliDecompressStream, BrotliResult, BrotliState, StandardAlloc};
use flate2::{Decompress, FlushDecompress, Status};
use zstd::stream::raw::{self, Operation as _};

use super::Encoding;
use super::layer::{CHUNK, Child, Search};

pub(super) struct Stream {
    encoding: Encoding,
    decoder: Decoder,
    child: Option<Child>,
}

enum Decoder {
    Deflate(Decompress),
    Brotli(Box<BrotliState<StandardAlloc, StandardAlloc, StandardAlloc>>),
    Zstandard(raw::Decoder<'static>),
}

/// Decompresses the start of what may be a bare deflate stream. Nearly every guess fails within a few bytes, so
/// one decoder serves them all.
pub(super) struct Inflater {
    decoder: Decompress,
    output: Vec<u8>,
}

impl Inflater {
    pub fn new() -> Self {
        Self { decoder: Decompress::new(false), output: Vec::with_capacity(CHUNK) }
    }

    /// What `data` gives until it ends or is no stream, up to a chunk. `None` if it is no stream before it has
    /// given a byte.
    pub fn inflate(&mut self, data: &[u8]) -> Option<&[u8]> {
        self.decoder.reset(false);
        self.output.clear();
        let status = self.decoder.decompress_vec(data, &mut self.output, FlushDecompress::Sync);
        (status.is_ok() || !self.output.is_empty()).then_some(&self.output)
    }
}

/// What one call of a decoder did.
struct Step {
    read: usize,
    written: usize,
    /// Whether the stream has ended, or has turned out to be none.
    is_over: bool,
}

impl Stream {
    /// `None` if there is no memory for it.
    pub fn new(encoding: Encoding) -> Option<Self> {
        let memory = StandardAlloc::default;
        let decoder = match encoding {
            Encoding::Brotli => {
                Decoder::Brotli(Box::new(BrotliState::new_strict(memory(), memory(), memory())))
            }
            Encoding::Zstandard => Decoder::Zstandard(raw::Decoder::new().ok()?),
            _ => Decoder::Deflate(Decompress::new(false)),
        };
        Some(Self { encoding, decoder, child: None })
    }

    /// Returns whether the stream goes on.
    pub fn feed(&mut self, mut data: &[u8], search: &mut Search) -> bool {
        let mut output = vec![0; CHUNK.min(64 + 8 * data.len())];
        loop {
            let Step { read, written, is_over } = self.decoder.step(data, &mut output);
            data = &data[read..];
            if written > 0 {
                let child = self.child.get_or_insert_with(|| Child::new(self.encoding, search));
                if !child.feed(&output[..written], search) {
                    return false;
                }
            }
            if is_over || read == 0 && written == 0 {
                return !is_over;
            }
        }
    }

    pub fn finish(self, search: &mut Search) {
        if let Some(child) = self.child {
            child.finish(search);
        }
    }
}

impl Decoder {
    fn step(&mut self, data: &[u8], output: &mut [u8]) -> Step {
        match self {
            Self::Deflate(state) => {
                let (read, written) = (state.total_in(), state.total_out());
                let status = state.decompress(data, output, FlushDecompress::None);
                Step {
                    read: (state.total_in() - read) as usize,
                    written: (state.total_out() - written) as usize,
                    is_over: matches!(status, Err(_) | Ok(Status::StreamEnd)),
                }
            }
            Self::Brotli(state) => {
                let (mut read, mut written) = (0, 0);
                let (mut unread, mut room) = (data.len(), output.len());
                let result = BrotliDecompressStream(
                    &mut unread,
                    &mut read,
                    data,
                    &mut room,
                    &mut written,
                    output,
                    &mut 0,
                    state,
                );
                let is_over =
                    matches!(result, BrotliResult::ResultSuccess | BrotliResult::ResultFailure);
                Step { read: read.min(data.len()), written, is_over }
            }
            Self::Zstandard(state) => match state.run_on_buffers(data, output) {
                Ok(raw::Status { remaining, bytes_read, bytes_written }) => {
                    Step { read: bytes_read, written: bytes_written, is_over: remaining == 0 }
                }
                Err(_) => Step { read: 0, written: 0, is_over: true },
            },
        }
    }
}
