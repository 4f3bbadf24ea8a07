//! `serde::Deserializer` for a node.
//!
//! The type that is asked for decides how a scalar is read, not its quoting. A stub becomes a
//! plausible value of that type.

mod access;
mod failure;
mod scalar;
pub(crate) mod witness;

use serde::de::value::{SeqDeserializer, StrDeserializer};
use serde::de::{DeserializeOwned, Deserializer, Visitor};

use self::access::{Entries, Items, Variant};
use self::failure::Failure;
use crate::node::Content;
use crate::value::{BYTE_SIZE, DURATION, FILE_CONTENT, SECRET};
use crate::{Duration, Error, Node, Problem, redact};

/// Which keys of a map the type gets to see.
#[derive(Clone, Copy)]
pub(crate) enum Keys<'a> {
    All,
    Except(&'a [&'a str]),
    Only(&'a [&'a str]),
}

impl<'a> Keys<'a> {
    fn includes(self, key: &str) -> bool {
        match self {
            Self::All => true,
            Self::Except(keys) => !keys.contains(&key),
            Self::Only(keys) => keys.contains(&key),
        }
    }

    /// Keys that are valid although the type does not know them.
    fn read_elsewhere(self) -> &'a [&'a str] {
        match self {
            Self::Except(keys) => keys,
            Self::All | Self::Only(_) => &[],
        }
    }
}

pub(crate) fn deserialize<T: DeserializeOwned>(node: &Node, keys: Keys<'_>) -> Result<T, Error> {
    let (result, secrets) = witness::watch(|| T::deserialize(NodeDeserializer { node, keys }));
    if !secrets.is_empty() {
        node.mark_secrets(&secrets);
    }
    result.map_err(|failure| failure.locate(node))
}

#[derive(Clone, Copy)]
struct NodeDeserializer<'a> {
    node: &'a Node,
    keys: Keys<'a>,
}

impl<'a> NodeDeserializer<'a> {
    fn new(node: &'a Node) -> Self {
        Self { node, keys: Keys::All }
    }

    /// The text for a string field.
    fn text(self, expected: &str) -> Result<&'a str, Error> {
        let value = self.node.value();
        let text = value.as_text().ok_or_else(|| self.node.mismatch(expected))?;
        if matches!(value.content, Content::List(_) | Content::Map(_)) {
            self.node.consumed(text.as_bytes());
        }
        Ok(text)
    }

    /// The text to parse a number or the like from, which is `stub` for a stub.
    fn token(self, stub: &'a str) -> Option<&'a str> {
        match &self.node.value().content {
            _ if self.node.value().is_stub() => Some(stub),
            Content::Scalar(scalar) => Some(scalar.text.trim()),
            _ => None,
        }
    }

    fn integer<T: TryFrom<i128>>(self, min: i128, max: i128) -> Result<T, Error> {
        let number = self.token("1").and_then(scalar::integer);
        let number = number.ok_or_else(|| self.node.mismatch("a whole number"))?;
        T::try_from(number).map_err(|_| {
            self.node.fault(if number < min {
                format!("expected a number that is at least {min}")
            } else {
                format!("expected a number that is at most {max}")
            })
        })
    }

    fn quantity<'de, V: Visitor<'de>>(self, stub: &'a str, visitor: V) -> Result<V::Value, Failure> {
        match self.token(stub) {
            Some(text) => visitor.visit_str(text),
            None => Err(self.node.mismatch(&visitor as &dyn serde::de::Expected).into()),
        }
    }

    fn duration<'de, V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Failure> {
        const STUB: &str = "15s";
        // The help for a missing unit repeats the number.
        if !self.node.is_quotable()
            && let Some(Err(problem)) = self.token(STUB).map(str::parse::<Duration>)
        {
            return Err(Failure::Plain(problem.message));
        }
        self.quantity(STUB, visitor)
    }

    /// Visits the path, and then the content unless a stub stands in for the file.
    fn file<'de, V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Failure> {
        let path = self.text("the path of a file")?;
        let content = if self.node.value().is_stub() {
            None
        } else if path.contains('\n') {
            let message = "expected the path of a file, found several lines of text";
            return Err(Failure::Plain(message.to_owned()));
        } else if path.is_empty() {
            return Err(Failure::Plain("the path is empty".to_owned()));
        } else if redact::may_be_the_secret(self.node.key_name(), path) {
            let name = format!("(the {})", self.node.key_name());
            self.node.env().read_or_stub_as(path, &name).map_err(|cause| {
                let help = "this key takes a path, which is not shown in case it is the secret itself";
                self.node.fault(format!("cannot read the file: {cause}")).help(help)
            })?
        } else {
            self.node
                .env()
                .read_or_stub(path)
                .map_err(|cause| self.node.locate(Problem::new(format_args!("cannot read `{path}`: {cause}"))))?
        };
        if let Some(content) = &content {
            self.node.consumed(content);
        }
        let parts = [path.as_bytes().to_vec()].into_iter().chain(content);
        visitor.visit_seq(SeqDeserializer::new(parts))
    }
}

macro_rules! deserialize_integers {
    ($($method:ident $visit:ident $type:ty),*) => {$(
        fn $method<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Failure> {
            visitor.$visit(self.integer(<$type>::MIN.into(), <$type>::MAX.into())?)
        }
    )*};
}

macro_rules! forward {
    ($($method:ident($($ignored:ty),*) => $target:ident),*) => {$(
        fn $method<V: Visitor<'de>>(self, $(_: $ignored,)* visitor: V) -> Result<V::Value, Failure> {
            self.$target(visitor)
        }
    )*};
}

impl<'de> Deserializer<'de> for NodeDeserializer<'_> {
    type Error = Failure;

    deserialize_integers! {
        deserialize_i8 visit_i8 i8,
        deserialize_i16 visit_i16 i16,
        deserialize_i32 visit_i32 i32,
        deserialize_i64 visit_i64 i64,
        deserialize_u8 visit_u8 u8,
        deserialize_u16 visit_u16 u16,
        deserialize_u32 visit_u32 u32,
        deserialize_u64 visit_u64 u64
    }

    forward! {
        deserialize_f32() => deserialize_f64,
        deserialize_char() => deserialize_str,
        deserialize_string() => deserialize_str,
        deserialize_identifier() => deserialize_str,
        deserialize_bytes() => deserialize_str,
        deserialize_byte_buf() => deserialize_str,
        deserialize_unit_struct(&'static str) => deserialize_unit,
        deserialize_tuple(usize) => deserialize_seq,
        deserialize_tuple_struct(&'static str, usize) => deserialize_seq,
        deserialize_struct(&'static str, &'static [&'static str]) => deserialize_map
    }

    fn deserialize_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Failure> {
        let value = self.node.value();
        match &value.content {
            // No type is asked for, but `headers` is a map wherever it appears.
            _ if value.is_stub() && self.node.key_name() == "headers" => self.deserialize_map(visitor),
            Content::Null if value.is_left_out() => visitor.visit_unit(),
            Content::Scalar(scalar) if scalar.is_plain => scalar::visit_plain(self.text("text")?, visitor),
            Content::Null | Content::Scalar(_) => self.deserialize_str(visitor),
            Content::List(_) => self.deserialize_seq(visitor),
            Content::Map(_) => self.deserialize_map(visitor),
        }
    }

    fn deserialize_bool<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Failure> {
        let value = self.token("false").and_then(scalar::boolean);
        visitor.visit_bool(value.ok_or_else(|| self.node.mismatch("`true` or `false`"))?)
    }

    fn deserialize_f64<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Failure> {
        let value = self.token("1").and_then(scalar::float);
        visitor.visit_f64(value.ok_or_else(|| self.node.mismatch("a number"))?)
    }

    fn deserialize_str<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Failure> {
        visitor.visit_str(self.text("text")?)
    }

    fn deserialize_option<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Failure> {
        if self.node.value().is_left_out() { visitor.visit_none() } else { visitor.visit_some(self) }
    }

    fn deserialize_unit<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Failure> {
        let entries = self.node.as_map().ok_or_else(|| self.node.mismatch("no value"))?;
        match entries.iter().find(|entry| self.keys.includes(entry.key_name())) {
            Some(entry) => Err(failure::unknown_key(&entry.key_as_node(), self.keys.read_elsewhere()).into()),
            None => visitor.visit_unit(),
        }
    }

    fn deserialize_newtype_struct<V: Visitor<'de>>(self, name: &'static str, visitor: V) -> Result<V::Value, Failure> {
        match name {
            BYTE_SIZE => self.quantity("32MiB", visitor),
            DURATION => self.duration(visitor),
            FILE_CONTENT => self.file(visitor),
            SECRET => {
                self.node.mark_secret();
                if self.node.value().is_stub() {
                    return visitor.visit_none();
                }
                witness::unwatched(|| self.deserialize_str(visitor))
            }
            _ => visitor.visit_newtype_struct(self),
        }
    }

    fn deserialize_seq<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Failure> {
        let list = self.node.as_list().ok_or_else(|| self.node.not_a_list())?;
        let mut items = Items(list.iter());
        let value = visitor.visit_seq(&mut items)?;
        match items.0.next() {
            Some(extra) => Err(extra.fault("the list has too many items".to_owned()).into()),
            None => Ok(value),
        }
    }

    fn deserialize_map<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Failure> {
        let entries = self.node.as_map().ok_or_else(|| self.node.not_a_map())?;
        visitor.visit_map(Entries::new(entries, self.keys))
    }

    fn deserialize_enum<V: Visitor<'de>>(
        self,
        _: &'static str,
        variants: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value, Failure> {
        if let Some(name) = self.token(variants.first().unwrap_or(&"")) {
            return visitor.visit_enum(StrDeserializer::new(name));
        }
        let names = variants.join("`, `");
        match self.node.as_map() {
            Some([entry]) => visitor.visit_enum(Variant(entry)),
            Some([_, second, ..]) => Err(second.error(format_args!("only one of `{names}` can be set")).into()),
            _ => Err(self.node.mismatch(format_args!("one of `{names}`")).into()),
        }
    }

    fn deserialize_ignored_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Failure> {
        visitor.visit_unit()
    }
}
