//! The forms that numbers and bytes take in JSON.

use crate::wire::json_bytes;

/// A whole number that came as a real one, such as `1e3`. Past 2^53 its digits may have been rounded.
pub(super) fn whole(number: f64) -> Option<i128> {
    (number.fract() == 0.0 && number.abs() < (1u64 << 53) as f64).then_some(number as i128)
}

pub(super) fn quoted_integer(text: &str) -> Option<i128> {
    text.parse().ok().or_else(|| whole(text.parse().ok()?))
}

/// The length of the text tells hexadecimal from base64. An absent id is empty.
pub(super) fn id(text: &str, length: usize) -> Option<Vec<u8>> {
    if text.len() != 2 * length {
        return json_bytes(text).filter(|bytes| bytes.len() == length || text.is_empty());
    }
    let digit = |digit: u8| char::from(digit).to_digit(16);
    text.as_bytes().as_chunks().0.iter().map(|&[high, low]| Some((digit(high)? << 4 | digit(low)?) as u8)).collect()
}
