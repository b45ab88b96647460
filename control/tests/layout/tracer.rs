//! Makes a value of any serde type, and writes down the layout that the type asked for on the way: each
//! field's name and width, and each variant's place. So no list of types can fall behind the code.

use std::collections::BTreeMap;

use serde::de::value::{Error, U32Deserializer};
use serde::de::{self, DeserializeSeed, Visitor};

type Names = &'static [&'static str];

#[derive(Default)]
pub struct Tracer {
    pub layout: String,
    /// The variant to take of the outermost enum, which may gain more at its end.
    pub outer_variant: Option<usize>,
    /// How often each enum has been met. It gives its variants in turn.
    meetings: BTreeMap<Names, usize>,
    values: u8,
}

impl Tracer {
    pub fn has_made_every_variant(&self) -> bool {
        self.meetings.iter().all(|(variants, meetings)| *meetings >= variants.len())
    }

    fn note(&mut self, word: &str) {
        self.layout += word;
        self.layout.push(' ');
    }

    /// Differs from its neighbours, so that a change of order shows in the bytes too.
    fn value(&mut self, kind: &str) -> u8 {
        self.note(kind);
        self.values = self.values % 200 + 1;
        self.values
    }

    fn group<T>(
        &mut self,
        brackets: [&str; 2],
        fields: Vec<&'static str>,
        visit: impl FnOnce(Fields) -> T,
    ) -> T {
        self.note(brackets[0]);
        let value = visit(Fields { tracer: self, names: fields.into_iter() });
        self.note(brackets[1]);
        value
    }
}

macro_rules! numbers {
    ($($method:ident $kind:literal)*) => {
        $(fn $method<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
            visitor.visit_u8(self.value($kind))
        })*
    };
}

impl<'de> de::Deserializer<'de> for &mut Tracer {
    type Error = Error;

    numbers! {
        deserialize_u8 "u8" deserialize_u16 "u16" deserialize_u32 "u32" deserialize_u64 "u64"
        deserialize_i32 "i32" deserialize_i64 "i64" deserialize_f64 "f64"
    }

    serde::forward_to_deserialize_any!(i8 i16 f32 char unit_struct tuple_struct identifier ignored_any);

    fn deserialize_any<V: Visitor<'de>>(self, _: V) -> Result<V::Value, Error> {
        Err(de::Error::custom(format!("teach the tracer to make {}", std::any::type_name::<V::Value>())))
    }

    fn deserialize_bool<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        visitor.visit_bool(self.value("bool").is_multiple_of(2))
    }

    /// Apart from a time, the text is good as a path and as a requirement.
    fn deserialize_str<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        visitor.visit_string(match std::any::type_name::<V::Value>().ends_with("Timestamp") {
            true => format!("{}-01-02T03:04:05.678Z", 2000 + u32::from(self.value("time"))),
            false => format!("text{}", self.value("text")),
        })
    }

    fn deserialize_string<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        self.deserialize_str(visitor)
    }

    fn deserialize_bytes<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        visitor.visit_byte_buf(format!("bytes{}", self.value("bytes")).into())
    }

    fn deserialize_byte_buf<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        self.deserialize_bytes(visitor)
    }

    fn deserialize_unit<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        visitor.visit_unit()
    }

    fn deserialize_option<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        self.note("optional");
        visitor.visit_some(self)
    }

    fn deserialize_newtype_struct<V: Visitor<'de>>(self, _: &str, visitor: V) -> Result<V::Value, Error> {
        visitor.visit_newtype_struct(self)
    }

    fn deserialize_seq<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        self.group(["[", "]"], vec![""], |item| visitor.visit_seq(item))
    }

    fn deserialize_map<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        self.group(["map[", "]"], vec![""; 2], |entry| visitor.visit_map(entry))
    }

    fn deserialize_tuple<V: Visitor<'de>>(self, length: usize, visitor: V) -> Result<V::Value, Error> {
        self.group(["(", ")"], vec![""; length], |items| visitor.visit_seq(items))
    }

    fn deserialize_struct<V: Visitor<'de>>(
        self,
        _: &str,
        names: Names,
        visitor: V,
    ) -> Result<V::Value, Error> {
        self.group(["{", "}"], names.into(), |fields| visitor.visit_seq(fields))
    }

    fn deserialize_enum<V: Visitor<'de>>(self, _: &str, names: Names, visitor: V) -> Result<V::Value, Error> {
        let (index, place) = match self.outer_variant.take() {
            Some(index) => (index, index.to_string()),
            None => {
                let meetings = self.meetings.entry(names).or_default();
                let index = *meetings % names.len();
                *meetings += 1;
                (index, format!("{index}/{}", names.len()))
            }
        };
        let name = names.get(index).ok_or_else(|| de::Error::custom("there is no such variant"))?;
        self.note(&format!("{name}#{place}"));
        visitor.visit_enum(Variant { tracer: self, index: index as u32 })
    }

    fn is_human_readable(&self) -> bool {
        false
    }
}

struct Fields<'a> {
    tracer: &'a mut Tracer,
    names: std::vec::IntoIter<&'static str>,
}

impl<'de> de::SeqAccess<'de> for Fields<'_> {
    type Error = Error;

    fn next_element_seed<S: DeserializeSeed<'de>>(&mut self, seed: S) -> Result<Option<S::Value>, Error> {
        match self.names.next() {
            None => return Ok(None),
            Some("") => {}
            Some(name) => self.tracer.note(&format!("{name}:")),
        }
        seed.deserialize(&mut *self.tracer).map(Some)
    }
}

impl<'de> de::MapAccess<'de> for Fields<'_> {
    type Error = Error;

    fn next_key_seed<S: DeserializeSeed<'de>>(&mut self, seed: S) -> Result<Option<S::Value>, Error> {
        de::SeqAccess::next_element_seed(self, seed)
    }

    fn next_value_seed<S: DeserializeSeed<'de>>(&mut self, seed: S) -> Result<S::Value, Error> {
        Ok(de::SeqAccess::next_element_seed(self, seed)?.expect("a key has a value"))
    }
}

struct Variant<'a> {
    tracer: &'a mut Tracer,
    index: u32,
}

impl<'de, 'a> de::EnumAccess<'de> for Variant<'a> {
    type Error = Error;
    type Variant = &'a mut Tracer;

    fn variant_seed<S: DeserializeSeed<'de>>(self, seed: S) -> Result<(S::Value, Self::Variant), Error> {
        seed.deserialize(U32Deserializer::new(self.index)).map(|variant| (variant, self.tracer))
    }
}

impl<'de> de::VariantAccess<'de> for &mut Tracer {
    type Error = Error;

    fn unit_variant(self) -> Result<(), Error> {
        Ok(())
    }

    fn newtype_variant_seed<S: DeserializeSeed<'de>>(self, seed: S) -> Result<S::Value, Error> {
        seed.deserialize(self)
    }

    fn tuple_variant<V: Visitor<'de>>(self, length: usize, visitor: V) -> Result<V::Value, Error> {
        de::Deserializer::deserialize_tuple(self, length, visitor)
    }

    fn struct_variant<V: Visitor<'de>>(self, names: Names, visitor: V) -> Result<V::Value, Error> {
        de::Deserializer::deserialize_struct(self, "", names, visitor)
    }
}
