//! Wrappers for blocks of settings: one answers keys pasted from other tools, one allows a short form.
//!
//! Neither buffers its input, as serde's `untagged` would, so errors keep their positions.

use std::borrow::Cow;
use std::fmt;
use std::marker::PhantomData;
use std::str::FromStr;

use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::de::value::{MapAccessDeserializer, StrDeserializer};
use serde::de::{DeserializeOwned, DeserializeSeed, Error, MapAccess, Visitor};
use serde::{Deserialize, Deserializer};

/// A map of settings.
pub(crate) trait Block: DeserializeOwned + JsonSchema {
    /// What an error says was expected in its place.
    const EXPECTED: &'static str;

    /// What to write in place of a key that another tool has.
    fn hint(key: &str) -> Option<&'static str>;
}

/// A block whose unknown keys get their [`Block::hint`].
#[derive(Debug)]
pub(crate) struct Hinted<T>(pub(crate) T);

/// A [`Hinted`] block that may also be written as one text.
#[derive(Debug)]
pub(crate) struct TextOrMap<T>(pub(crate) T);

impl<'de, T: Block> Deserialize<'de> for Hinted<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_map(MapVisitor(PhantomData)).map(Self)
    }
}

impl<'de, T: Block + FromStr<Err: fmt::Display>> Deserialize<'de> for TextOrMap<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(TextOrMapVisitor(PhantomData)).map(Self)
    }
}

impl<T: Block> JsonSchema for Hinted<T> {
    fn schema_name() -> Cow<'static, str> {
        T::schema_name()
    }

    fn json_schema(generator: &mut SchemaGenerator) -> Schema {
        T::json_schema(generator)
    }
}

impl<T: Block> JsonSchema for TextOrMap<T> {
    fn schema_name() -> Cow<'static, str> {
        T::schema_name()
    }

    fn json_schema(generator: &mut SchemaGenerator) -> Schema {
        json_schema!({"anyOf": [{"type": "string"}, T::json_schema(generator)]})
    }
}

/// For `deserialize_with`: reads a key with no value as all defaults, not as left out.
pub(crate) fn present<'de, D: Deserializer<'de>, T: Deserialize<'de>>(deserializer: D) -> Result<Option<T>, D::Error> {
    T::deserialize(deserializer).map(Some)
}

struct MapVisitor<T>(PhantomData<T>);

impl<'de, T: Block> Visitor<'de> for MapVisitor<T> {
    type Value = T;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(T::EXPECTED)
    }

    fn visit_map<A: MapAccess<'de>>(self, map: A) -> Result<T, A::Error> {
        T::deserialize(MapAccessDeserializer::new(WithHints { inner: map, hint: T::hint }))
    }
}

struct TextOrMapVisitor<T>(PhantomData<T>);

impl<'de, T: Block + FromStr<Err: fmt::Display>> Visitor<'de> for TextOrMapVisitor<T> {
    type Value = T;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(T::EXPECTED)
    }

    fn visit_str<E: Error>(self, text: &str) -> Result<T, E> {
        text.parse().map_err(E::custom)
    }

    fn visit_map<A: MapAccess<'de>>(self, map: A) -> Result<T, A::Error> {
        MapVisitor(PhantomData).visit_map(map)
    }
}

/// A map, or the seed of one of its keys, that looks for a hint before it passes a key on.
struct WithHints<I> {
    inner: I,
    hint: fn(&str) -> Option<&'static str>,
}

impl<'de, A: MapAccess<'de>> MapAccess<'de> for WithHints<A> {
    type Error = A::Error;

    fn next_key_seed<S: DeserializeSeed<'de>>(&mut self, seed: S) -> Result<Option<S::Value>, A::Error> {
        self.inner.next_key_seed(WithHints { inner: seed, hint: self.hint })
    }

    fn next_value_seed<S: DeserializeSeed<'de>>(&mut self, seed: S) -> Result<S::Value, A::Error> {
        self.inner.next_value_seed(seed)
    }
}

impl<'de, S: DeserializeSeed<'de>> DeserializeSeed<'de> for WithHints<S> {
    type Value = S::Value;

    fn deserialize<D: Deserializer<'de>>(self, deserializer: D) -> Result<S::Value, D::Error> {
        let key = String::deserialize(deserializer)?;
        match (self.hint)(&key) {
            Some(hint) => Err(D::Error::custom(format_args!("unknown key; {hint}"))),
            None => self.inner.deserialize(StrDeserializer::new(&key)),
        }
    }
}
