//! Reading a handler's typed parameters from a run's, which are all text.

use std::collections::BTreeMap;

use serde::{
    de::{
        DeserializeOwned, Deserializer, Error as _, IntoDeserializer, Visitor,
        value::{Error, MapDeserializer, SeqDeserializer},
    },
    forward_to_deserialize_any,
};

pub fn read<P: DeserializeOwned>(params: &BTreeMap<String, String>) -> Result<P, String> {
    P::deserialize(Params(params)).map_err(|error| format!("the parameters do not suit the handler: {error}"))
}

struct Params<'a>(&'a BTreeMap<String, String>);

impl<'de> Deserializer<'de> for Params<'_> {
    type Error = Error;

    fn deserialize_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        visitor.visit_map(MapDeserializer::new(self.0.iter().map(|(name, text)| (name.as_str(), Param { name, text }))))
    }

    fn deserialize_unit<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        visitor.visit_unit()
    }

    forward_to_deserialize_any! {
        bool i8 i16 i32 i64 i128 u8 u16 u32 u64 u128 f32 f64 char str string bytes byte_buf option unit_struct
        newtype_struct seq tuple tuple_struct map struct enum identifier ignored_any
    }
}

#[derive(Clone, Copy)]
struct Param<'a> {
    name: &'a str,
    text: &'a str,
}

impl Param<'_> {
    fn blame(self, error: impl std::fmt::Display) -> Error {
        Error::custom(format!("{} is {:?}: {error}", self.name, self.text))
    }
}

impl IntoDeserializer<'_> for Param<'_> {
    type Deserializer = Self;

    fn into_deserializer(self) -> Self {
        self
    }
}

macro_rules! parse {
    ($($method:ident $visit:ident)*) => {$(
        fn $method<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
            let value = self.text.trim().parse().map_err(|error| self.blame(error))?;
            visitor.$visit(value).map_err(|error: Error| self.blame(error))
        }
    )*};
}

impl<'de> Deserializer<'de> for Param<'_> {
    type Error = Error;

    fn deserialize_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        visitor.visit_str(self.text).map_err(|error: Error| self.blame(error))
    }

    /// A job declares a parameter with a default, so "not given" arrives as empty text.
    fn deserialize_option<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        if self.text.is_empty() { visitor.visit_none() } else { visitor.visit_some(self) }
    }

    fn deserialize_seq<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        let items = self.text.split(',').map(str::trim).filter(|text| !text.is_empty());
        visitor.visit_seq(SeqDeserializer::new(items.map(|text| Param { text, ..self })))
    }

    fn deserialize_newtype_struct<V: Visitor<'de>>(self, _: &str, visitor: V) -> Result<V::Value, Error> {
        visitor.visit_newtype_struct(self)
    }

    fn deserialize_enum<V: Visitor<'de>>(self, _: &str, _: &[&str], visitor: V) -> Result<V::Value, Error> {
        visitor.visit_enum(self.text.into_deserializer()).map_err(|error: Error| self.blame(error))
    }

    parse! {
        deserialize_bool visit_bool deserialize_f32 visit_f32 deserialize_f64 visit_f64
        deserialize_i8 visit_i8 deserialize_i16 visit_i16 deserialize_i32 visit_i32 deserialize_i64 visit_i64
        deserialize_u8 visit_u8 deserialize_u16 visit_u16 deserialize_u32 visit_u32 deserialize_u64 visit_u64
        deserialize_i128 visit_i128 deserialize_u128 visit_u128
    }

    forward_to_deserialize_any! {
        char str string bytes byte_buf unit unit_struct tuple tuple_struct map struct identifier ignored_any
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[derive(Debug, PartialEq, serde::Deserialize)]
    #[serde(rename_all = "lowercase")]
    enum Mode {
        Full,
    }

    #[derive(Debug, PartialEq, serde::Deserialize)]
    struct Typed {
        code: String,
        dry: bool,
        limit: Option<u32>,
        ids: Vec<i64>,
        mode: Mode,
    }

    #[test]
    fn text_becomes_the_types_that_the_handler_asks_for() {
        let pairs =
            [("code", "007"), ("dry", "true"), ("limit", ""), ("ids", "1, -2"), ("mode", "full"), ("more", "x")];
        let mut params = BTreeMap::from(pairs.map(|(name, text)| (name.to_owned(), text.to_owned())));
        let typed = Typed { code: "007".into(), dry: true, limit: None, ids: vec![1, -2], mode: Mode::Full };
        assert_eq!(read(&params), Ok(typed));
        assert_eq!(read(&params), Ok(()));
        params.insert("limit".into(), "many".into());
        assert!(read::<Typed>(&params).unwrap_err().contains(r#"limit is "many": invalid digit"#));
    }
}
