//! Reading and writing big-endian structures. Reading past the end is an error, never a panic.

use crate::{Error, Result};

/// The experimenter id of Open vSwitch's own extensions.
pub(crate) const NICIRA: u32 = 0x2320;

#[derive(Clone, Copy)]
pub(crate) struct Reader<'a>(pub(crate) &'a [u8]);

impl<'a> Reader<'a> {
    pub(crate) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub(crate) fn take(&mut self, length: usize) -> Result<&'a [u8]> {
        self.0.split_off(..length).ok_or(Error::Malformed("OpenFlow message, cut short"))
    }

    /// An unsigned number of up to 16 bytes.
    pub(crate) fn uint(&mut self, length: usize) -> Result<u128> {
        Ok(self.take(length)?.iter().fold(0, |sum, &byte| sum << 8 | u128::from(byte)))
    }

    pub(crate) fn u8(&mut self) -> Result<u8> {
        self.uint(1).map(|value| value as u8)
    }

    pub(crate) fn u16(&mut self) -> Result<u16> {
        self.uint(2).map(|value| value as u16)
    }

    pub(crate) fn u32(&mut self) -> Result<u32> {
        self.uint(4).map(|value| value as u32)
    }

    pub(crate) fn u64(&mut self) -> Result<u64> {
        self.uint(8).map(|value| value as u64)
    }

    /// A whole record that states its own length in the two bytes at `offset`.
    pub(crate) fn record(&mut self, offset: usize) -> Result<Reader<'a>> {
        let mut ahead = *self;
        ahead.take(offset)?;
        let length = usize::from(ahead.u16()?);
        if length < offset + 2 {
            return Err(Error::Malformed("OpenFlow record, shorter than its header"));
        }
        self.take(length).map(Reader)
    }

    /// The type and the body of what [`Writer::property`] appends.
    pub(crate) fn property(&mut self) -> Result<(u16, Reader<'a>)> {
        let mut body = self.record(2)?;
        self.take(body.0.len().next_multiple_of(8) - body.0.len())?;
        let (kind, _length) = (body.u16()?, body.u16()?);
        Ok((kind, body))
    }
}

pub(crate) trait Writer {
    /// Appends the low `length` bytes of `value`.
    fn uint(&mut self, value: u128, length: usize);

    fn zeros(&mut self, count: usize);

    /// Pads what was written since `start` to a multiple of eight bytes.
    fn align(&mut self, start: usize);

    /// Appends a type, a length and a body, then padding that the length leaves out.
    fn property(&mut self, kind: u16, body: impl FnOnce(&mut Self));

    /// Appends a type, a length and a body, then padding that the length includes.
    fn record(&mut self, kind: u16, body: impl FnOnce(&mut Self));
}

impl Writer for Vec<u8> {
    fn uint(&mut self, value: u128, length: usize) {
        self.extend_from_slice(&value.to_be_bytes()[16 - length..]);
    }

    fn zeros(&mut self, count: usize) {
        self.resize(self.len() + count, 0);
    }

    fn align(&mut self, start: usize) {
        self.resize(start + (self.len() - start).next_multiple_of(8), 0);
    }

    fn property(&mut self, kind: u16, body: impl FnOnce(&mut Self)) {
        let start = self.len();
        self.extend(kind.to_be_bytes());
        self.zeros(2);
        body(self);
        set_length(self, start, 2);
        self.align(start);
    }

    fn record(&mut self, kind: u16, body: impl FnOnce(&mut Self)) {
        let start = self.len();
        self.property(kind, body);
        set_length(self, start, 2);
    }
}

/// Stores the length of `out[start..]` at `offset` within it. An overflow is caught on the enclosing message.
pub(crate) fn set_length(out: &mut [u8], start: usize, offset: usize) {
    let length = (out.len() - start) as u16;
    out[start + offset..][..2].copy_from_slice(&length.to_be_bytes());
}

pub(crate) fn hex(bytes: &[u8]) -> String {
    bytes.iter().map(|byte| format!("{byte:02x}")).collect()
}
