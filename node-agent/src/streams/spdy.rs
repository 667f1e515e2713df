//! The frames of SPDY/3.1, the forerunner of HTTP/2 that Kubernetes still uses for its streams.
//!
//! ```text
//! control frame   1 | version (15 bits) | type (16)    flags (8) | length (24)    contents
//! data frame      0 | stream (31 bits)                 flags (8) | length (24)    data
//! ```
//!
//! The client opens each stream with headers that say what it is for. All the headers that go one way
//! form a single zlib stream, which starts from a [`dictionary`]. This module does no I/O.
//!
//! Left out, as in Kubernetes' own library: flow control, priorities and settings. No maintained
//! crate speaks SPDY.

mod dictionary;
#[cfg(test)]
mod tests;

use std::{collections::BTreeMap, io};

use bytes::{Buf, BufMut, Bytes, BytesMut};
use flate2::{Compress, Compression, Decompress, FlushCompress, FlushDecompress};

/// The largest frame that a client may send.
pub const MAX_FRAME_BYTES: usize = 1 << 20;
/// The most that a stream's headers may take, once inflated.
const MAX_HEADER_BYTES: usize = 16 << 10;

/// The bit that marks a control frame.
const CONTROL: u32 = 1 << 31;
const VERSION: u32 = 3;
/// The flag on a sender's last frame in a stream.
const LAST: u8 = 1;
/// The status of a reset that needs no further explaining.
const CANCEL: u32 = 5;

const SYN_STREAM: u16 = 1;
const SYN_REPLY: u16 = 2;
const RST_STREAM: u16 = 3;
const PING: u16 = 6;
const GOAWAY: u16 = 7;
const HEADERS: u16 = 8;

/// A stream's headers, by lower-case name.
pub type Headers = BTreeMap<String, String>;

#[derive(Clone, Debug, Eq, PartialEq)]
pub enum Frame {
    /// The client wants a new stream.
    Open {
        stream: u32,
        headers: Headers,
    },
    /// The server agrees to one.
    Accept(u32),
    /// With `last`, the sender's half of the stream ends.
    Data {
        stream: u32,
        bytes: Bytes,
        last: bool,
    },
    /// Both halves of a stream end, or it is refused.
    Reset(u32),
    Ping(u32),
    /// The sender is about to close the connection.
    Goodbye,
}

impl Frame {
    pub fn data(stream: u32, bytes: impl Into<Bytes>) -> Self {
        let (bytes, last) = (bytes.into(), false);
        Self::Data {
            stream,
            bytes,
            last,
        }
    }

    pub fn end(stream: u32) -> Self {
        let (bytes, last) = (Bytes::new(), true);
        Self::Data {
            stream,
            bytes,
            last,
        }
    }
}

fn malformed(why: impl std::fmt::Display) -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, format!("bad SPDY: {why}"))
}

fn take(bytes: &mut Bytes, count: usize) -> io::Result<Bytes> {
    if bytes.len() < count {
        return Err(malformed("a frame ends too soon"));
    }
    Ok(bytes.split_to(count))
}

fn number(bytes: &mut Bytes) -> io::Result<u32> {
    Ok(take(bytes, 4)?.get_u32())
}

/// Turns bytes, however they are cut, into frames.
pub struct Decoder {
    buffer: BytesMut,
    zlib: Decompress,
}

impl Default for Decoder {
    fn default() -> Self {
        Self {
            buffer: BytesMut::new(),
            zlib: Decompress::new(true),
        }
    }
}

impl Decoder {
    pub fn feed(&mut self, bytes: &[u8]) {
        self.buffer.extend_from_slice(bytes);
    }

    /// The next frame, if all of it has been fed. Those that mean nothing here are passed over.
    pub fn next(&mut self) -> io::Result<Option<Frame>> {
        while let Some(mut head) = self.buffer.get(..8) {
            let (first, flags, length) = (head.get_u32(), head.get_u8(), head.get_uint(3) as usize);
            if length > MAX_FRAME_BYTES {
                let why = format!("a frame has {length} bytes, and may have {MAX_FRAME_BYTES}");
                return Err(malformed(why));
            } else if self.buffer.len() < 8 + length {
                break;
            }
            let bytes = self.buffer.split_to(8 + length).freeze().split_off(8);
            if first & CONTROL == 0 {
                return Ok(Some(Frame::Data {
                    stream: first,
                    bytes,
                    last: flags & LAST != 0,
                }));
            } else if (first & !CONTROL) >> 16 != VERSION {
                return Err(malformed("a frame is not of version 3"));
            } else if let Some(frame) = self.control(first as u16, bytes)? {
                return Ok(Some(frame));
            }
        }
        Ok(None)
    }

    fn control(&mut self, kind: u16, mut bytes: Bytes) -> io::Result<Option<Frame>> {
        let stream = |bytes: &mut Bytes| number(bytes).map(|id| id & !CONTROL);
        Ok(match kind {
            SYN_STREAM => {
                let stream = stream(&mut bytes)?;
                let _parent_and_priority = take(&mut bytes, 6)?;
                let headers = self.headers(&bytes)?;
                Some(Frame::Open { stream, headers })
            }
            // Their headers are of no use, but later ones may refer back to them.
            SYN_REPLY | HEADERS => {
                let stream = stream(&mut bytes)?;
                self.headers(&bytes)?;
                (kind == SYN_REPLY).then_some(Frame::Accept(stream))
            }
            RST_STREAM => Some(Frame::Reset(stream(&mut bytes)?)),
            PING => Some(Frame::Ping(number(&mut bytes)?)),
            GOAWAY => Some(Frame::Goodbye),
            _ => None,
        })
    }

    /// Inflates a count of pairs, and then each name and value behind its length.
    fn headers(&mut self, mut packed: &[u8]) -> io::Result<Headers> {
        let mut plain = Vec::with_capacity(MAX_HEADER_BYTES);
        loop {
            let before = self.zlib.total_in();
            let outcome = self
                .zlib
                .decompress_vec(packed, &mut plain, FlushDecompress::Sync);
            let used = (self.zlib.total_in() - before) as usize;
            packed = packed.get(used..).unwrap_or_default();
            match outcome {
                Err(error) if error.needs_dictionary().is_some() => {
                    let set = self.zlib.set_dictionary(&dictionary::bytes());
                    set.map_err(malformed)?;
                }
                Err(error) => return Err(malformed(error)),
                Ok(_) if packed.is_empty() && plain.len() < MAX_HEADER_BYTES => break,
                Ok(_) => return Err(malformed("a stream's headers are too large")),
            }
        }
        let mut plain = Bytes::from(plain);
        let pairs = number(&mut plain)?;
        let mut text = || -> io::Result<String> {
            let length = number(&mut plain)? as usize;
            Ok(String::from_utf8_lossy(&take(&mut plain, length)?).into_owned())
        };
        (0..pairs)
            .map(|_| Ok((text()?.to_ascii_lowercase(), text()?)))
            .collect()
    }
}

/// Turns frames into bytes, which must be sent in the same order.
pub struct Encoder(Compress);

impl Encoder {
    pub fn new() -> io::Result<Self> {
        let mut zlib = Compress::new(Compression::default(), true);
        zlib.set_dictionary(&dictionary::bytes())?;
        Ok(Self(zlib))
    }

    pub fn encode(&mut self, frame: &Frame) -> io::Result<Bytes> {
        let control = |kind: u16, parts: &[&[u8]]| {
            framed(
                CONTROL | VERSION << 16 | u32::from(kind),
                0,
                &parts.concat(),
            )
        };
        Ok(match frame {
            Frame::Open { stream, headers } => {
                let headers = self.headers(headers)?;
                control(SYN_STREAM, &[&stream.to_be_bytes(), &[0; 6], &headers])
            }
            Frame::Accept(stream) => {
                let headers = self.headers(&Headers::new())?;
                control(SYN_REPLY, &[&stream.to_be_bytes(), &headers])
            }
            Frame::Data {
                stream,
                bytes,
                last,
            } => framed(*stream, if *last { LAST } else { 0 }, bytes),
            Frame::Reset(id) => control(RST_STREAM, &[&id.to_be_bytes(), &CANCEL.to_be_bytes()]),
            Frame::Ping(id) => control(PING, &[&id.to_be_bytes()]),
            Frame::Goodbye => control(GOAWAY, &[&[0; 8]]),
        })
    }

    fn headers(&mut self, headers: &Headers) -> io::Result<Vec<u8>> {
        let mut plain = Vec::new();
        plain.put_u32(headers.len() as u32);
        for text in headers.iter().flat_map(|(name, value)| [name, value]) {
            plain.put_u32(text.len() as u32);
            plain.put_slice(text.as_bytes());
        }
        // Ample, even for what will not shrink.
        let mut packed = Vec::with_capacity(2 * plain.len() + 64);
        self.0
            .compress_vec(&plain, &mut packed, FlushCompress::Sync)?;
        Ok(packed)
    }
}

fn framed(first: u32, flags: u8, contents: &[u8]) -> Bytes {
    let mut frame = BytesMut::with_capacity(8 + contents.len());
    frame.put_u32(first);
    frame.put_u8(flags);
    frame.put_uint(contents.len() as u64, 3);
    frame.put_slice(contents);
    frame.freeze()
}
