//! Keeps a request's secrets out of what a server answers, which is logged and may repeat them.
//!
//! A server repeats a secret as it was sent or as it understood it, and may then escape it for JSON, HTML or a URL.
//! Nothing here runs for a reply that is not quoted.

use std::ops::Range;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use http::header::{AUTHORIZATION, HOST, LOCATION, PROXY_AUTHORIZATION, USER_AGENT};
use http::{HeaderMap, HeaderName, HeaderValue};
use memchr::memmem;
use percent_encoding::percent_decode_str;

use crate::channel::Reply;
use crate::endpoint::is_public_parameter;
use crate::phrases;

/// A shorter value would match by chance, and garble the message.
const MIN_SECRET_BYTES: usize = 6;
const MAX_ESCAPE_BYTES: usize = 8;
/// The headers of a reply that a message may quote.
const QUOTED_HEADERS: [HeaderName; 2] = [LOCATION, HeaderName::from_static("grpc-message")];

/// What a request carried that must not be logged, in each form that a server may give it.
#[derive(Default)]
pub(crate) struct Secrets(Vec<Vec<u8>>);

impl Secrets {
    pub(crate) fn add_headers(&mut self, headers: &HeaderMap) {
        for (name, value) in headers.iter().filter(|(name, _)| ![HOST, USER_AGENT].contains(name)) {
            // In any other header, what looks like a scheme may be the first word of a pass phrase.
            if ![AUTHORIZATION, PROXY_AUTHORIZATION].contains(name) {
                self.add(value);
            }
            self.add_value(value);
        }
    }

    /// Adds each word of `Bearer TOKEN` or `a=1; b=2` but the scheme, and what `Basic` encodes.
    pub(crate) fn add_value(&mut self, value: &HeaderValue) {
        let text = String::from_utf8_lossy(value.as_bytes());
        let has_scheme = |(first, _): &(&str, &str)| first.bytes().all(|byte| byte.is_ascii_alphabetic());
        let (scheme, rest) = text.split_once(' ').filter(has_scheme).unwrap_or(("", &text));
        self.add(rest);
        for word in rest.split([' ', ';', ',']) {
            self.add(word);
            self.add(word.split_once('=').map_or("", |(_, value)| value.trim_matches('"')));
        }
        if scheme.eq_ignore_ascii_case("basic")
            && let Ok(pair) = BASE64_STANDARD.decode(rest)
            && let Some(colon) = memchr::memchr(b':', &pair)
        {
            // Without a password, the user name is a token.
            self.add(if colon + 1 < pair.len() { &pair[colon + 1..] } else { &pair[..colon] });
        }
    }

    pub(crate) fn add_query(&mut self, query: &str) {
        let pairs = query.split('&').map(|pair| pair.split_once('=').unwrap_or(("", pair)));
        for (_, value) in pairs.filter(|(name, _)| !is_public_parameter(name)) {
            self.add(value);
            self.add(Vec::from_iter(percent_decode_str(value)));
            self.add(Vec::from_iter(percent_decode_str(&value.replace('+', " "))));
        }
    }

    fn add(&mut self, secret: impl AsRef<[u8]>) {
        let secret = secret.as_ref();
        if secret.len() >= MIN_SECRET_BYTES && self.0.last().is_none_or(|last| last != secret) {
            self.0.push(secret.to_vec());
        }
    }

    /// Conceals them in a reply that is only ever quoted.
    pub(crate) fn conceal_refusal(&self, reply: &mut Reply) {
        reply.body = self.concealed(&reply.body).into();
        for headers in reply.trailers.iter_mut().chain([&mut reply.headers]) {
            for name in QUOTED_HEADERS {
                if let Some(value) = headers.get_mut(name) {
                    let concealed = HeaderValue::from_bytes(&self.concealed(value.as_bytes()));
                    *value = concealed.unwrap_or(HeaderValue::from_static(""));
                }
            }
        }
    }

    /// Conceals them in a short message whose quotation of a reply may end in the middle of one.
    pub(crate) fn conceal_message(&self, message: &str) -> String {
        let bytes = message.as_bytes();
        let mut text = self.concealed(bytes);
        for (end, _) in message.match_indices(['"', '…']) {
            // The cut may as well go through an escape.
            let in_escape = (end.saturating_sub(MAX_ESCAPE_BYTES)..end).filter(|at| b"\\%&".contains(&bytes[*at]));
            for reading in in_escape.chain([end]).flat_map(|end| Reading::all_of(&bytes[..end])) {
                let Reading { plain, starts } = &reading;
                for secret in &self.0 {
                    let mut lengths = (MIN_SECRET_BYTES..=secret.len().min(plain.len())).rev();
                    if let Some(length) = lengths.find(|length| plain.ends_with(&secret[..*length])) {
                        text[starts[plain.len() - length]..starts[plain.len()]].fill(b'*');
                    }
                }
            }
        }
        String::from_utf8_lossy(&text).into_owned()
    }

    /// Overwrites them with stars. The length stays, so that a protobuf message is still one.
    fn concealed(&self, text: &[u8]) -> Vec<u8> {
        let readings: Vec<_> = Reading::all_of(text).collect();
        let mut is_stock = vec![false; text.len()];
        for place in readings.iter().flat_map(|it| phrases::all().flat_map(|phrase| it.places(phrase.as_bytes()))) {
            is_stock[place].fill(true);
        }
        let mut concealed = text.to_vec();
        for place in readings.iter().flat_map(|it| self.0.iter().flat_map(|secret| it.places(secret))) {
            if is_stock[place.clone()].contains(&false) {
                concealed[place].fill(b'*');
            }
        }
        concealed
    }
}

/// A text with some of its escapes undone.
struct Reading {
    plain: Vec<u8>,
    /// Where in the text each byte of `plain` starts, and where the last ends.
    starts: Vec<usize>,
}

impl Reading {
    /// As it stands, without the server's escapes, and without those of a message that quotes it too.
    fn all_of(text: &[u8]) -> impl Iterator<Item = Self> + use<> {
        let first = Self { plain: text.to_vec(), starts: (0..=text.len()).collect() };
        std::iter::successors(Some(first), Self::unescaped).take(3)
    }

    /// The parts of the text that read as `wanted`.
    fn places<'a>(&'a self, wanted: &'a [u8]) -> impl Iterator<Item = Range<usize>> {
        memmem::find_iter(&self.plain, wanted).map(|at| self.starts[at]..self.starts[at + wanted.len()])
    }

    /// `None` if it has no escape.
    fn unescaped(&self) -> Option<Self> {
        let (mut plain, mut starts, mut at) = (Vec::new(), Vec::new(), 0);
        while let rest @ [byte, ..] = &self.plain[at..] {
            let length = if let Some(byte) = rest.strip_prefix(b"%").and_then(|rest| number(rest.get(..2)?, 16)) {
                plain.push(byte as u8);
                3
            } else if let Some((c, length)) = escaped_character(rest) {
                plain.extend(c.encode_utf8(&mut [0; 4]).bytes());
                length
            } else {
                plain.push(*byte);
                1
            };
            starts.resize(plain.len(), self.starts[at]);
            at += length;
        }
        starts.push(self.starts[at]);
        (plain != self.plain).then_some(Self { plain, starts })
    }
}

/// The character of the JSON or HTML escape that `text` starts with, and the escape's length.
fn escaped_character(text: &[u8]) -> Option<(char, usize)> {
    match text {
        [b'\\', b'u', rest @ ..] => Some((char::from_u32(number(rest.get(..4)?, 16)?)?, 6)),
        [b'\\', byte, ..] if byte.is_ascii_punctuation() => Some((char::from(*byte), 2)),
        [b'&', rest @ ..] => {
            let name = &rest[..rest.iter().take(MAX_ESCAPE_BYTES).position(|byte| *byte == b';')?];
            let c = match name {
                [b'#', b'x' | b'X', digits @ ..] => char::from_u32(number(digits, 16)?)?,
                [b'#', digits @ ..] => char::from_u32(number(digits, 10)?)?,
                b"amp" => '&',
                b"lt" => '<',
                b"gt" => '>',
                b"quot" => '"',
                _ => return None,
            };
            Some((c, name.len() + 2))
        }
        _ => None,
    }
}

fn number(digits: &[u8], radix: u32) -> Option<u32> {
    u32::from_str_radix(str::from_utf8(digits).ok()?, radix).ok()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::auth::basic_credentials;

    fn secrets() -> Secrets {
        let mut secrets = Secrets::default();
        secrets.add_value(&HeaderValue::from_static("Bearer to/ken+1=="));
        secrets.add_value(&HeaderValue::from_static("first=cookie1; second=\"cookie2\""));
        secrets.add_value(&basic_credentials(b"profiling", "pä<s> &word".as_bytes()).unwrap());
        secrets.add_value(&basic_credentials(b"lone-user", b"").unwrap());
        secrets.add_query("seconds=1000000&sig=a%2Fb+cde&bare-key&short=12345");
        secrets
    }

    #[test]
    fn a_secret_is_found_however_a_server_spells_it() {
        for spelling in [
            "to/ken+1==",
            r"to\/ken+1\u003d\u003D",
            r"to\\/ken+1\\u003d\\u003D",
            "to%2Fken%2b1%3D%3D",
            "to&#x2F;ken&#43;1==",
            "cookie1",
            "cookie2",
            "pä<s> &word",
            r"p\u00e4\u003cs\u003e \u0026word",
            "p%C3%A4<s> &word",
            "pä&lt;s&gt; &amp;word",
            "lone-user",
            "a%2Fb+cde",
            "a%252Fb%2Bcde",
            "a/b cde",
            "bare-key",
        ] {
            let expected = format!("bad {}!", "*".repeat(spelling.len()));
            assert_eq!(secrets().conceal_message(&format!("bad {spelling}!")), expected, "{spelling}");
        }
    }

    #[test]
    fn the_start_of_a_secret_is_found_where_a_quotation_is_cut() {
        assert_eq!(secrets().conceal_message(r#"starting "a to\/ken+""#), r#"starting "a ********""#);
        assert_eq!(secrets().conceal_message(r"to/ken+1\\u00…"), r"********\\u00…");
        assert_eq!(secrets().conceal_message("lone-us…"), "*******…");
    }

    #[test]
    fn a_stock_phrase_stays_whole_so_that_the_refusal_is_still_understood() {
        let mut secrets = Secrets::default();
        secrets.add_value(&HeaderValue::from_static("cpu samples"));
        secrets.add_value(&HeaderValue::from_static("1compressed"));
        for phrase in ["exceeds the samples count limit", "exceeds%20the%20samples%20count%20limit"] {
            let message = format!("samples, 1compressed: {phrase}");
            assert_eq!(secrets.conceal_message(&message), format!("*******, ***********: {phrase}"));
        }
    }

    #[test]
    fn a_pass_phrase_is_not_taken_for_a_scheme_and_its_token() {
        let mut secrets = Secrets::default();
        secrets.add_headers(&HeaderMap::from_iter([
            (HeaderName::from_static("x-api-key"), HeaderValue::from_static("correct horse")),
            (AUTHORIZATION, HeaderValue::from_static("Bearer token1")),
        ]));
        assert_eq!(secrets.conceal_message("correct horse, Bearer token1"), "*************, Bearer ******");
    }

    #[test]
    fn the_rest_is_left_as_it_is() {
        let message = r#"Bearer: cpu profiling, 1000000 and 12345 of lone-us; 100% \u12 \ &#xfffffff; &x; "%"#;
        assert_eq!(secrets().conceal_message(message), message);
    }
}
