//! The part of protobuf's wire format that pprof and OTLP need.
//!
//! A message is a run of fields, each a varint tag (`number << 3 | type`) and a value. pprof has only
//! varints and length-prefixed bytes; fixed-width values are skipped here, and OTLP's reader picks up its own.

use base64::Engine;
use base64::engine::general_purpose::{STANDARD_NO_PAD, URL_SAFE_NO_PAD};

use crate::{Error, varint};

const VARINT: u64 = 0;
const FIXED_64: u64 = 1;
const BYTES: u64 = 2;
const FIXED_32: u64 = 5;

/// The bytes are not protobuf. Small, so that the readers' results stay in registers.
#[derive(Clone, Copy, Debug)]
pub(crate) enum WireError {
    Cut,
    LongVarint,
    BadTag,
    WrongType,
}

impl WireError {
    /// Why these bytes do not start with a varint.
    #[inline]
    pub(crate) fn of_varint(bytes: &[u8]) -> Self {
        if bytes.len() < 10 { Self::Cut } else { Self::LongVarint }
    }
}

impl From<WireError> for Error {
    fn from(error: WireError) -> Self {
        Self::malformed(match error {
            WireError::Cut => "it ends in the middle of a field",
            WireError::LongVarint => "a number is longer than 64 bits",
            WireError::BadTag => "a field has an invalid tag",
            WireError::WrongType => "a field has the wrong wire type",
        })
    }
}

#[derive(Clone, Copy)]
pub(crate) enum Field<'a> {
    Varint(u64),
    Bytes(&'a [u8]),
    Fixed,
}

impl<'a> Field<'a> {
    #[inline]
    pub(crate) fn number(self) -> Result<u64, WireError> {
        if let Self::Varint(number) = self { Ok(number) } else { Err(WireError::WrongType) }
    }

    #[inline]
    pub(crate) fn bytes(self) -> Result<&'a [u8], WireError> {
        if let Self::Bytes(bytes) = self { Ok(bytes) } else { Err(WireError::WrongType) }
    }

    /// Visits the elements of a repeated integer, packed or not.
    #[inline]
    pub(crate) fn each_number(self, mut visit: impl FnMut(u64) -> Result<(), Error>) -> Result<(), Error> {
        let Self::Bytes(packed) = self else { return visit(self.number()?) };
        let mut reader = Reader(packed);
        while !reader.0.is_empty() {
            visit(reader.varint()?)?;
        }
        Ok(())
    }
}

/// The unread rest of a message.
pub(crate) struct Reader<'a>(pub(crate) &'a [u8]);

impl<'a> Reader<'a> {
    /// The next field and its number, or `None` at the end of the message.
    #[inline(always)]
    pub(crate) fn field(&mut self) -> Result<Option<(u32, Field<'a>)>, WireError> {
        if self.0.is_empty() {
            return Ok(None);
        }
        let tag = self.varint()?;
        let field = match tag & 7 {
            VARINT => Field::Varint(self.varint()?),
            BYTES => {
                let length = self.varint()?;
                Field::Bytes(self.take(length)?)
            }
            FIXED_64 => self.take(8).map(|_| Field::Fixed)?,
            FIXED_32 => self.take(4).map(|_| Field::Fixed)?,
            _ => return Err(WireError::BadTag),
        };
        match u32::try_from(tag >> 3) {
            Ok(number @ 1..) => Ok(Some((number, field))),
            _ => Err(WireError::BadTag),
        }
    }

    /// Takes the next field if it is this one, which is below 16, and holds bytes.
    ///
    /// Producers write fields in the same order each time, so a guess is far cheaper than [`Reader::field`].
    #[inline(always)]
    pub(crate) fn bytes_if(&mut self, field: u32) -> Result<Option<&'a [u8]>, WireError> {
        let Some(length) = self.varint_after(field, BYTES)? else { return Ok(None) };
        self.take(length).map(Some)
    }

    /// Like [`Reader::bytes_if`], for an integer.
    #[inline(always)]
    pub(crate) fn number_if(&mut self, field: u32) -> Result<Option<u64>, WireError> {
        self.varint_after(field, VARINT)
    }

    #[inline(always)]
    fn varint_after(&mut self, field: u32, wire_type: u64) -> Result<Option<u64>, WireError> {
        match self.0 {
            [tag, rest @ ..] if u64::from(*tag) == u64::from(field) << 3 | wire_type => {
                self.0 = rest;
                self.varint().map(Some)
            }
            _ => Ok(None),
        }
    }

    #[inline(always)]
    fn varint(&mut self) -> Result<u64, WireError> {
        let (value, rest) = match *self.0 {
            [only @ ..0x80, ref rest @ ..] => (only.into(), rest),
            [low, high @ ..0x80, ref rest @ ..] => (u64::from(low & 0x7f) | u64::from(high) << 7, rest),
            _ => varint::split_bytewise(self.0).ok_or_else(|| WireError::of_varint(self.0))?,
        };
        self.0 = rest;
        Ok(value)
    }

    #[inline(always)]
    fn take(&mut self, length: u64) -> Result<&'a [u8], WireError> {
        let length = usize::try_from(length).map_err(|_| WireError::Cut)?;
        self.0.split_off(..length).ok_or(WireError::Cut)
    }
}

/// Reads a message of integers only, such as a function, into an array indexed by field number.
#[inline(always)]
pub(crate) fn numbers<const N: usize>(message: &[u8]) -> Result<Numbers<N>, WireError> {
    let mut numbers = Numbers { values: [0; N], present: 0 };
    let mut reader = Reader(message);
    for (number, value) in (1..).zip(&mut numbers.values) {
        if let Some(read) = reader.number_if(number)? {
            *value = read;
            numbers.present |= 1 << number;
        }
    }
    if reader.0.is_empty() { Ok(numbers) } else { numbers_in_any_order(numbers, reader) }
}

#[cold]
fn numbers_in_any_order<const N: usize>(
    mut numbers: Numbers<N>,
    mut reader: Reader<'_>,
) -> Result<Numbers<N>, WireError> {
    while let Some((number, field)) = reader.field()? {
        if let Some(value) = numbers.values.get_mut(number as usize - 1) {
            *value = field.number()?;
            numbers.present |= 1 << number;
        }
    }
    Ok(numbers)
}

/// Fields 1 to `N` of a message of integers.
pub(crate) struct Numbers<const N: usize> {
    values: [u64; N],
    present: u32,
}

impl<const N: usize> Numbers<N> {
    #[inline]
    pub(crate) fn get(&self, field: u32) -> u64 {
        self.values[field as usize - 1]
    }

    /// Whether the field was written, even as 0.
    #[inline]
    pub(crate) fn has(&self, field: u32) -> bool {
        self.present & (1 << field) != 0
    }
}

/// A field of bytes in protobuf's JSON form: base64 in either alphabet, with or without padding.
pub(crate) fn json_bytes(text: &str) -> Option<Vec<u8>> {
    let text = text.trim_end_matches('=');
    STANDARD_NO_PAD.decode(text).or_else(|_| URL_SAFE_NO_PAD.decode(text)).ok()
}

/// A message being written.
#[derive(Default)]
pub(crate) struct Writer(pub(crate) Vec<u8>);

impl Writer {
    #[inline(always)]
    pub(crate) fn varint(&mut self, value: u64) {
        if value < 0x80 { self.0.push(value as u8) } else { varint::put(&mut self.0, value) }
    }

    /// Writes an integer field, unless it has the default value.
    #[inline(always)]
    pub(crate) fn number(&mut self, field: u32, value: u64) {
        if value != 0 {
            self.explicit_number(field, value);
        }
    }

    #[inline(always)]
    pub(crate) fn explicit_number(&mut self, field: u32, value: u64) {
        self.head(u64::from(field) << 3 | VARINT, value);
    }

    #[inline(always)]
    pub(crate) fn bytes(&mut self, field: u32, bytes: &[u8]) {
        self.head(u64::from(field) << 3 | BYTES, bytes.len() as u64);
        self.0.extend_from_slice(bytes);
    }

    /// Writes a tag and the varint after it, as one word if they are short.
    #[inline(always)]
    fn head(&mut self, tag: u64, value: u64) {
        if tag < 0x80 && value < 1 << 14 {
            let is_long = u64::from(value >= 0x80);
            let end = self.0.len() + 2 + is_long as usize;
            let varint = (value + (value & 0x3f80)) | is_long << 7;
            self.0.extend_from_slice(&((tag | varint << 8) as u32).to_le_bytes());
            self.0.truncate(end);
        } else {
            self.long_head(tag, value);
        }
    }

    fn long_head(&mut self, tag: u64, value: u64) {
        self.varint(tag);
        varint::put(&mut self.0, value);
    }

    /// Writes a nested message or a packed list. Most are under 128 bytes, so one byte is left for
    /// the length, and the content is moved in the rare case that this is too little.
    #[inline(always)]
    pub(crate) fn nested(&mut self, field: u32, content: impl FnOnce(&mut Self)) {
        self.head(u64::from(field) << 3 | BYTES, 0);
        let start = self.0.len();
        content(self);
        match u8::try_from(self.0.len() - start) {
            Ok(length @ ..0x80) => self.0[start - 1] = length,
            _ => self.widen_length(start),
        }
    }

    fn widen_length(&mut self, start: usize) {
        let length = self.0.len() - start;
        let (word, width) = varint::as_word(length as u64);
        self.0.extend_from_slice(&[0; 8][1..width]);
        self.0.copy_within(start..start + length, start - 1 + width);
        self.0[start - 1..][..width].copy_from_slice(&word.to_le_bytes()[..width]);
    }

    /// Writes varints below 2^14 with no branch on their length.
    #[inline]
    pub(crate) fn small_varints(&mut self, values: impl ExactSizeIterator<Item = u32>) {
        let mut end = self.0.len();
        self.0.resize(end + 2 * values.len(), 0);
        for value in values {
            let is_long = u32::from(value >= 0x80);
            self.0[end..end + 2].copy_from_slice(&[(value | is_long << 7) as u8, (value >> 7) as u8]);
            end += 1 + is_long as usize;
        }
        self.0.truncate(end);
    }
}
