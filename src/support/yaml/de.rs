//! Reads typed values from a [`Node`], and keeps the place of every error.
//!
//! Text is taken as typed wherever text is expected, so `version: 1.20` stays `1.20`.

use std::fmt::Display;
use std::sync::Arc;

use serde::de::value::{MapDeserializer, SeqDeserializer};
use serde::de::{self, DeserializeOwned, Deserializer, IntoDeserializer, Visitor};
use serde_json::Value;

use super::{Kind, Node};
use crate::error::{Error, Result, Source, Span};
use crate::support::text::suggest;

impl Node {
    pub fn read<T: DeserializeOwned>(&self, source: &Arc<Source>) -> Result<T> {
        T::deserialize(self).map_err(|cause| {
            let error = Error { hint: cause.hint, ..Error::new(cause.message) };
            error.at(source, cause.span.unwrap_or_else(|| self.span.clone()))
        })
    }

    fn expected(&self, wanted: &str) -> ReadError {
        let found = match &self.kind {
            _ if self.is_null() => "nothing",
            Kind::Plain(_) if self.to_lossless_value().is_number() => "a number",
            Kind::Plain(_) if self.to_lossless_value().is_boolean() => "a boolean",
            Kind::Plain(_) | Kind::Text(_) => "text",
            Kind::List(_) => "a list",
            Kind::Map(_) => "a mapping",
        };
        let message = format!("expected {wanted}, found {found}");
        ReadError { message, hint: None, span: Some(self.span.clone()) }
    }

    fn with_span<T>(&self, result: Result<T, impl Into<ReadError>>) -> Result<T, ReadError> {
        result.map_err(|cause| {
            let mut cause = cause.into();
            cause.span.get_or_insert_with(|| self.span.clone());
            cause
        })
    }
}

#[derive(Debug, thiserror::Error)]
#[error("{message}")]
pub struct ReadError {
    message: String,
    hint: Option<String>,
    span: Option<Span>,
}

impl From<serde_json::Error> for ReadError {
    fn from(cause: serde_json::Error) -> Self {
        de::Error::custom(cause)
    }
}

impl de::Error for ReadError {
    fn custom<T: Display>(message: T) -> Self {
        Self { message: message.to_string(), hint: None, span: None }
    }

    fn unknown_field(field: &str, expected: &'static [&'static str]) -> Self {
        let hint = Some(suggest(field, expected.iter().copied()));
        Self { message: format!("unknown field `{field}`"), hint, span: None }
    }

    fn missing_field(field: &'static str) -> Self {
        let hint = Some(format!("add `{field}:` here"));
        Self { message: format!("missing field `{field}`"), hint, span: None }
    }
}

impl<'de> IntoDeserializer<'de, ReadError> for &'de Node {
    type Deserializer = Self;

    fn into_deserializer(self) -> Self {
        self
    }
}

impl<'de> Deserializer<'de> for &'de Node {
    type Error = ReadError;

    /// Only free-form fields use this: objects, patches and Helm values.
    fn deserialize_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, ReadError> {
        self.with_span(self.to_manifest_value().deserialize_any(visitor))
    }

    fn deserialize_bool<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, ReadError> {
        match self.to_lossless_value() {
            Value::Bool(value) => visitor.visit_bool(value),
            _ => Err(self.expected("`true` or `false`")),
        }
    }

    fn deserialize_u32<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, ReadError> {
        match self.text().and_then(|text| text.parse().ok()) {
            Some(number) => self.with_span::<_>(visitor.visit_u32::<ReadError>(number)),
            None => Err(self.expected("a whole number, zero or more")),
        }
    }

    fn deserialize_str<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, ReadError> {
        match self.text().filter(|_| !self.is_null()) {
            Some(text) => self.with_span(visitor.visit_str::<ReadError>(text)),
            None => Err(self.expected("text")),
        }
    }

    fn deserialize_string<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, ReadError> {
        self.deserialize_str(visitor)
    }

    fn deserialize_identifier<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, ReadError> {
        self.deserialize_str(visitor)
    }

    /// An empty value is not an absent one: `selector:` with nothing after it must not select all.
    fn deserialize_option<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, ReadError> {
        self.with_span(visitor.visit_some(self))
    }

    fn deserialize_seq<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, ReadError> {
        if !matches!(self.kind, Kind::List(_)) && !self.is_null() {
            let hint = Some("write it as `[first, second]`".to_owned());
            return Err(ReadError { hint, ..self.expected("a list") });
        }
        self.with_span(visitor.visit_seq(SeqDeserializer::new(self.items().iter())))
    }

    fn deserialize_map<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, ReadError> {
        if !matches!(self.kind, Kind::Map(_)) && !self.is_null() {
            return Err(self.expected("a mapping"));
        }
        let entries = self.entries().iter().map(|(key, value)| (key, value));
        self.with_span(visitor.visit_map(MapDeserializer::new(entries)))
    }

    fn deserialize_struct<V: Visitor<'de>>(
        self,
        _: &'static str,
        _: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value, ReadError> {
        self.deserialize_map(visitor)
    }

    fn deserialize_newtype_struct<V: Visitor<'de>>(
        self,
        _: &'static str,
        visitor: V,
    ) -> Result<V::Value, ReadError> {
        self.with_span(visitor.visit_newtype_struct(self))
    }

    serde::forward_to_deserialize_any! {
        i8 i16 i32 i64 u8 u16 u64 f32 f64 char bytes byte_buf unit unit_struct tuple tuple_struct
        enum ignored_any
    }
}

/// Reads a `T` from text with its `FromStr`, so that an error points at that text.
pub fn from_text<'de, D, T>(deserializer: D) -> Result<T, D::Error>
where
    D: Deserializer<'de>,
    T: std::str::FromStr<Err: Display>,
{
    struct Parse<T>(std::marker::PhantomData<T>);

    impl<T: std::str::FromStr<Err: Display>> Visitor<'_> for Parse<T> {
        type Value = T;

        fn expecting(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
            f.write_str("text")
        }

        fn visit_str<E: de::Error>(self, text: &str) -> Result<T, E> {
            text.parse().map_err(E::custom)
        }
    }

    deserializer.deserialize_str(Parse(std::marker::PhantomData))
}

/// Makes a `FromStr` type a text field of the plan format, for reading and for the JSON Schema.
macro_rules! text_field {
    ($type:ty) => {
        impl<'de> serde::Deserialize<'de> for $type {
            fn deserialize<D: serde::Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
                $crate::support::yaml::from_text(from)
            }
        }

        impl schemars::JsonSchema for $type {
            fn inline_schema() -> bool {
                true
            }

            fn schema_name() -> std::borrow::Cow<'static, str> {
                stringify!($type).into()
            }

            fn json_schema(_: &mut schemars::SchemaGenerator) -> schemars::Schema {
                schemars::json_schema!({ "type": "string" })
            }
        }
    };
}
pub(crate) use text_field;
