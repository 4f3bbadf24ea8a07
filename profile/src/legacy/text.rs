//! Text in whatever encoding it was saved, as numbered lines, and the numbers and addresses in them.

use std::borrow::Cow;
use std::fmt::Display;

use crate::Error;
use crate::error::excerpt;
use crate::model::limits::MAX_DEPTH;
use crate::text::{decode_lossy, starts_like_text};

/// The bytes as text, unless they start like something binary. What is not UTF-8 is repaired.
pub(super) fn decode(bytes: &[u8]) -> Option<Cow<'_, str>> {
    let mut text = with_line_feeds(starts_like_text(bytes).then(|| decode_lossy(bytes))?);
    // What was copied from a web page has no-break spaces, and what came through a terminal has colours.
    if text.contains('\u{a0}') {
        text = text.replace('\u{a0}', " ").into();
    }
    if let Some((plain, rest)) = text.split_once("\x1b[") {
        text = [plain].into_iter().chain(rest.split("\x1b[").map(after_colour)).collect::<String>().into();
    }
    Some(text)
}

fn after_colour(text: &str) -> &str {
    text.trim_start_matches(|c: char| c.is_ascii_digit() || c == ';').strip_prefix(['m', 'K']).unwrap_or(text)
}

/// Where the first line ends in a lone CR, all do.
pub(super) fn with_line_feeds(text: Cow<'_, str>) -> Cow<'_, str> {
    match text.find(['\r', '\n']).map(|end| &text.as_bytes()[end..]) {
        None | Some([b'\n', ..] | [b'\r', b'\n', ..]) => text,
        Some(_) => text.replace('\r', "\n").into(),
    }
}

/// The lines that are not blank. A copy reads on independently.
#[derive(Clone)]
pub(super) struct Lines<'a> {
    rest: &'a str,
    lines_read: usize,
}

impl<'a> Lines<'a> {
    pub(super) fn of(text: &'a str) -> Self {
        Self { rest: text, lines_read: 0 }
    }

    /// The next line, which is taken only if it passes `test`.
    pub(super) fn next_if(&mut self, test: impl FnOnce(&str) -> bool) -> Option<TextLine<'a>> {
        let mut ahead = self.clone();
        let line = ahead.next().filter(|line| test(line.text))?;
        *self = ahead;
        Some(line)
    }

    /// Ends these lines before the first that passes `test`, and returns those after it.
    pub(super) fn split_off(&mut self, test: impl Fn(&str) -> bool) -> Option<Self> {
        let mut ahead = self.clone();
        loop {
            let length = self.rest.len() - ahead.rest.len();
            if test(ahead.next()?.text) {
                self.rest = &self.rest[..length];
                return Some(ahead);
            }
        }
    }

    /// What has not been read.
    pub(super) fn rest(&self) -> &'a str {
        self.rest
    }
}

impl<'a> Iterator for Lines<'a> {
    type Item = TextLine<'a>;

    fn next(&mut self) -> Option<TextLine<'a>> {
        while !self.rest.is_empty() {
            let (line, rest) = self.rest.split_once('\n').unwrap_or((self.rest, ""));
            (self.rest, self.lines_read) = (rest, self.lines_read + 1);
            // Files that were joined have a byte order mark in the middle, and DOS ends one with Ctrl-Z.
            let text = line.trim_matches(|c: char| c.is_whitespace() || matches!(c, '\u{feff}' | '\u{1a}'));
            if !text.is_empty() {
                return Some(TextLine { number: self.lines_read, text });
            }
        }
        None
    }
}

/// A line without the space around it.
#[derive(Clone, Copy)]
pub(super) struct TextLine<'a> {
    number: usize,
    pub(super) text: &'a str,
}

impl<'a> TextLine<'a> {
    pub(super) fn excerpt(self) -> String {
        excerpt(self.text)
    }

    #[cold]
    pub(super) fn error(self, what: impl Display) -> Error {
        Error::malformed(format!("line {}: {what}: {:?}", self.number, self.excerpt()))
    }

    /// Splits `figures @ 0x… 0x…`.
    pub(super) fn record<T>(self, form: &str, figures: impl Fn(&str) -> Option<T>) -> Result<(T, Vec<u64>), Error> {
        let parts = self.text.split_once('@').and_then(|(before, after)| Some((figures(before)?, after)));
        let (figures, addresses) = parts.ok_or_else(|| self.error(format_args!("expected `{form} @ addresses`")))?;
        Ok((figures, self.addresses(addresses)?))
    }

    /// Reads a part of this line that holds nothing but addresses.
    pub(super) fn addresses(self, part: &str) -> Result<Vec<u64>, Error> {
        let words = part.split_whitespace().take(MAX_DEPTH + 1);
        let addresses: Vec<u64> =
            words.map(address).collect::<Option<_>>().ok_or_else(|| self.error("an address is damaged"))?;
        self.check_depth(addresses.len())?;
        Ok(addresses)
    }

    pub(super) fn check_depth(self, depth: usize) -> Result<(), Error> {
        match depth {
            0..=MAX_DEPTH => Ok(()),
            _ => Err(Error::TooLarge(format!("line {}: the stack has more than {MAX_DEPTH} frames", self.number))),
        }
    }

    /// Splits `key = value`.
    pub(super) fn setting(self) -> Option<(&'a str, &'a str)> {
        self.text.split_once('=').map(|(key, value)| (key.trim(), value.trim()))
    }
}

/// `0x` and hexadecimal digits. C's `%#x` and `%p` write zero in other ways.
pub(super) fn address(word: &str) -> Option<u64> {
    match word {
        "0" | "(nil)" => Some(0),
        _ => hex(word.strip_prefix("0x").or_else(|| word.strip_prefix("0X"))?),
    }
}

pub(super) fn hex(digits: &str) -> Option<u64> {
    u64::from_str_radix(digits, 16).ok().filter(|_| !digits.starts_with('+'))
}

/// A decimal number that is not negative.
pub(super) fn natural(text: &str) -> Option<i64> {
    text.trim().parse().ok().filter(|number| *number >= 0)
}

/// Two such numbers with space between them.
pub(super) fn two_naturals(text: &str) -> Option<[i64; 2]> {
    let (first, second) = text.trim().split_once(char::is_whitespace)?;
    Some([natural(first)?, natural(second)?])
}
