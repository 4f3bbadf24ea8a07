//! OTLP/JSON, read by rewriting it as protobuf.
//!
//! No tree is built, and the result is at most five times the text. So the one decoder, with its
//! checks and its budget, serves both encodings.

mod scalars;
mod schema;

use std::fmt;

use prost::encoding::{WireType, encode_key, encode_varint};
use serde::Deserializer;
use serde::de::{self, DeserializeSeed, IgnoredAny, MapAccess, SeqAccess, Unexpected, Visitor};

use self::schema::{Field, Message, Shape};
use super::{Decoded, decode};
use crate::Error;
use crate::wire::json_bytes;

/// How much of a bad value an error quotes.
const QUOTED_CHARACTERS: usize = 40;
/// How much of the way to it an error shows: all, unless it leads deep into an attribute's value.
const SHOWN_STEPS: usize = 12;

/// Reads an uncompressed `ExportProfilesServiceRequest` or `ProfilesData` in OTLP/JSON, with the same
/// result as [`decode`]. It takes plain protobuf JSON too.
///
/// The JSON of OTLP 1.9 has the same keys, and is read. That of older releases is refused.
pub fn decode_json(bytes: &[u8]) -> Result<Vec<Decoded>, Error> {
    decode(&to_protobuf(bytes)?)
}

fn to_protobuf(bytes: &[u8]) -> Result<Vec<u8>, Error> {
    let text = bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(bytes);
    match text.trim_ascii_start().first() {
        None => return Ok(Vec::new()),
        Some(b'{') => {}
        Some(b'[') => return Err(Error::malformed("OTLP/JSON is one object, not a list")),
        Some(_) => {
            let not_json = || Error::malformed("it is not JSON (is it protobuf, or compressed?)");
            return Err(Error::for_text(text).unwrap_or_else(not_json));
        }
    }
    let mut writer = Writer::default();
    let mut json = serde_json::Deserializer::from_slice(text);
    let request = Element { writer: &mut writer, number: None, shape: Shape::Message(Message::Request) };
    match request.deserialize(&mut json).and_then(|()| json.end()) {
        Ok(()) => Ok(writer.bytes),
        Err(error) => Err(Error::malformed(format!("{}{error}", writer.place()))),
    }
}

#[derive(Default)]
struct Writer {
    bytes: Vec<u8>,
    /// After an error, the keys and list positions that lead to it, innermost first.
    steps: Vec<String>,
}

impl Writer {
    fn key(&mut self, number: Option<u32>, wire_type: WireType) {
        if let Some(number) = number {
            encode_key(number, wire_type, &mut self.bytes);
        }
    }

    fn varint(&mut self, number: Option<u32>, value: u64) {
        self.key(number, WireType::Varint);
        encode_varint(value, &mut self.bytes);
    }

    fn fixed(&mut self, number: Option<u32>, value: u64) {
        self.key(number, WireType::SixtyFourBit);
        self.bytes.extend_from_slice(&value.to_le_bytes());
    }

    fn delimited(&mut self, number: Option<u32>, content: &[u8]) {
        self.key(number, WireType::LengthDelimited);
        encode_varint(content.len() as u64, &mut self.bytes);
        self.bytes.extend_from_slice(content);
    }

    /// Makes a field of all that was written from `start` on.
    fn enclose(&mut self, number: u32, start: usize) {
        let length = self.bytes.len() - start;
        self.key(Some(number), WireType::LengthDelimited);
        encode_varint(length as u64, &mut self.bytes);
        let written = &mut self.bytes[start..];
        written.rotate_right(written.len() - length);
    }

    /// Such as `dictionary.linkTable[1].spanId: `.
    fn place(&self) -> String {
        let path: String = self.steps.iter().rev().take(SHOWN_STEPS).map(String::as_str).collect();
        let more = if self.steps.len() > SHOWN_STEPS { "…" } else { "" };
        path.strip_prefix('.').map(|path| format!("{path}{more}: ")).unwrap_or_default()
    }
}

fn older<E: de::Error>(evidence: &str) -> E {
    E::custom(format_args!("the sender is older than OTLP 1.10 and needs an upgrade, as shown by {evidence}"))
}

fn bad_text<E: de::Error>(text: &str, expected: &dyn de::Expected) -> E {
    E::invalid_value(Unexpected::Str(&text.chars().take(QUOTED_CHARACTERS).collect::<String>()), expected)
}

/// A key of an object.
struct Key(Message);

impl<'de> DeserializeSeed<'de> for Key {
    type Value = Option<(usize, &'static Field)>;

    fn deserialize<D: Deserializer<'de>>(self, json: D) -> Result<Self::Value, D::Error> {
        json.deserialize_str(self)
    }
}

impl Visitor<'_> for Key {
    type Value = Option<(usize, &'static Field)>;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a key")
    }

    fn visit_str<E: de::Error>(self, key: &str) -> Result<Self::Value, E> {
        Ok(self.0.field(key))
    }
}

/// The value of a known key, for which `null` is as good as leaving the key out.
struct Member<'a> {
    writer: &'a mut Writer,
    field: &'static Field,
}

impl<'de> DeserializeSeed<'de> for Member<'_> {
    type Value = ();

    fn deserialize<D: Deserializer<'de>>(self, json: D) -> Result<(), D::Error> {
        json.deserialize_option(self)
    }
}

impl<'de> Visitor<'de> for Member<'_> {
    type Value = ();

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a list")
    }

    fn visit_none<E: de::Error>(self) -> Result<(), E> {
        Ok(())
    }

    fn visit_some<D: Deserializer<'de>>(self, json: D) -> Result<(), D::Error> {
        match *self.field {
            Field { shape: Shape::Older, .. } => Err(older("this key")),
            Field { is_list: true, .. } => json.deserialize_any(self),
            Field { number, shape, .. } => {
                Element { writer: self.writer, number: Some(number), shape }.deserialize(json)
            }
        }
    }

    fn visit_str<E: de::Error>(self, text: &str) -> Result<(), E> {
        Err(bad_text(text, &self))
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut list: A) -> Result<(), A::Error> {
        let Self { writer, field: &Field { number, shape, .. } } = self;
        let is_packed = !matches!(shape, Shape::Message(_) | Shape::Text);
        let start = writer.bytes.len();
        for position in 0usize.. {
            let element = list.next_element_seed(Element { writer, number: (!is_packed).then_some(number), shape });
            if element.inspect_err(|_| writer.steps.push(format!("[{position}]")))?.is_none() {
                break;
            }
        }
        if is_packed && writer.bytes.len() > start {
            writer.enclose(number, start);
        }
        Ok(())
    }
}

/// One value, which is no list.
struct Element<'a> {
    writer: &'a mut Writer,
    /// The request itself has none, nor has an element of a packed list.
    number: Option<u32>,
    shape: Shape,
}

impl Element<'_> {
    fn integer(&mut self, value: i128) -> Option<()> {
        match self.shape {
            Shape::Int32 => self.writer.varint(self.number, i32::try_from(value).ok()? as u64),
            Shape::Int64 => self.writer.varint(self.number, i64::try_from(value).ok()? as u64),
            Shape::Uint64 => self.writer.varint(self.number, value.try_into().ok()?),
            Shape::Fixed64 => self.writer.fixed(self.number, value.try_into().ok()?),
            Shape::Double => self.writer.fixed(self.number, (value as f64).to_bits()),
            _ => return None,
        }
        Some(())
    }

    fn text(&mut self, text: &str) -> Option<()> {
        match self.shape {
            Shape::Text => self.writer.delimited(self.number, text.as_bytes()),
            Shape::Bytes => self.writer.delimited(self.number, &json_bytes(text)?),
            Shape::Id(length) => self.writer.delimited(self.number, &scalars::id(text, length)?),
            Shape::Double => self.writer.fixed(self.number, text.parse::<f64>().ok()?.to_bits()),
            _ => self.integer(scalars::quoted_integer(text)?)?,
        }
        Some(())
    }
}

impl<'de> DeserializeSeed<'de> for Element<'_> {
    type Value = ();

    fn deserialize<D: Deserializer<'de>>(self, json: D) -> Result<(), D::Error> {
        json.deserialize_any(self)
    }
}

impl<'de> Visitor<'de> for Element<'_> {
    type Value = ();

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self.shape {
            Shape::Message(_) | Shape::Older => "an object",
            Shape::Text => "a string",
            Shape::Bytes => "base64",
            Shape::Id(length) => return write!(f, "{} hexadecimal digits", 2 * length),
            Shape::Bool => "true or false",
            Shape::Double => "a number",
            Shape::Int32 => "a 32-bit integer",
            Shape::Int64 => "a 64-bit integer",
            Shape::Uint64 | Shape::Fixed64 => "an unsigned 64-bit integer",
        })
    }

    fn visit_bool<E: de::Error>(self, truth: bool) -> Result<(), E> {
        let Shape::Bool = self.shape else { return Err(E::invalid_type(Unexpected::Bool(truth), &self)) };
        self.writer.varint(self.number, truth.into());
        Ok(())
    }

    fn visit_i64<E: de::Error>(mut self, value: i64) -> Result<(), E> {
        self.integer(value.into()).ok_or_else(|| E::invalid_value(Unexpected::Signed(value), &self))
    }

    fn visit_u64<E: de::Error>(mut self, value: u64) -> Result<(), E> {
        self.integer(value.into()).ok_or_else(|| E::invalid_value(Unexpected::Unsigned(value), &self))
    }

    fn visit_f64<E: de::Error>(mut self, value: f64) -> Result<(), E> {
        if let Shape::Double = self.shape {
            self.writer.fixed(self.number, value.to_bits());
            return Ok(());
        }
        let written = scalars::whole(value).and_then(|whole| self.integer(whole));
        written.ok_or_else(|| E::invalid_value(Unexpected::Float(value), &self))
    }

    fn visit_str<E: de::Error>(mut self, text: &str) -> Result<(), E> {
        self.text(text).ok_or_else(|| bad_text(text, &self))
    }

    fn visit_seq<A: SeqAccess<'de>>(self, _: A) -> Result<(), A::Error> {
        Err(match self.shape {
            Shape::Message(Message::ValueType) => older("a list of sample types"),
            _ => de::Error::invalid_type(Unexpected::Other("list"), &self),
        })
    }

    fn visit_map<A: MapAccess<'de>>(self, mut object: A) -> Result<(), A::Error> {
        let Self { writer, number, shape: Shape::Message(message) } = self else {
            return Err(de::Error::invalid_type(Unexpected::Other("object"), &self));
        };
        let (start, mut seen) = (writer.bytes.len(), 0u32);
        while let Some(known) = object.next_key_seed(Key(message))? {
            let Some((position, field)) = known else {
                object.next_value::<IgnoredAny>()?;
                continue;
            };
            // Protobuf would join two lists, and so give a table's entries other indices than were meant.
            let value = match seen & 1 << position {
                0 => object.next_value_seed(Member { writer, field }),
                _ => Err(de::Error::custom("the key is given twice")),
            };
            value.inspect_err(|_| writer.steps.push(format!(".{}", field.name)))?;
            seen |= 1 << position;
        }
        if let Some(number) = number {
            writer.enclose(number, start);
        }
        Ok(())
    }
}
