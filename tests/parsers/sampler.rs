//! Makes values of any serde type from a seed, so that no list of sample messages can fall behind the types.

use std::collections::BTreeSet;

use serde::de::value::{Error, U32Deserializer};
use serde::de::{
    DeserializeOwned, DeserializeSeed, Deserializer, EnumAccess, MapAccess, SeqAccess, VariantAccess, Visitor,
};

/// A struct's name, or an enum's with one variant.
pub type Shape = (&'static str, &'static str);

pub struct Sampler {
    random: blake3::OutputReader,
    /// Whether numbers are often zero or as large as they can be.
    pub extremes: bool,
    /// While it is set, every byte has this value.
    byte: Option<u8>,
    pub made: BTreeSet<Shape>,
    /// Every variant of the enums met so far.
    pub declared: BTreeSet<Shape>,
}

impl Sampler {
    pub fn new(seed: u64) -> Self {
        let random = blake3::Hasher::new().update(&seed.to_le_bytes()).finalize_xof();
        Self { random, extremes: false, byte: None, made: BTreeSet::new(), declared: BTreeSet::new() }
    }

    /// Nothing if the type refuses what was drawn, as a duration does when it overflows.
    pub fn sample<T: DeserializeOwned>(&mut self) -> Option<T> {
        T::deserialize(self).ok()
    }

    fn below(&mut self, bound: u64) -> u64 {
        let mut bytes = [0; 8];
        self.random.fill(&mut bytes);
        u64::from_le_bytes(bytes) % bound
    }

    fn number(&mut self) -> u64 {
        match self.below(8) {
            0 if self.extremes => u64::MAX,
            1 if self.extremes => u64::MAX - self.below(8),
            2..6 if self.extremes => self.below(4),
            width => self.below(1 << (5 * width + 4)),
        }
    }

    /// Valid as a path and as a requirement.
    fn word(&mut self) -> String {
        format!("w{}", self.below(100))
    }
}

macro_rules! scalars {
    ($sampler:ident; $($($method:ident)+ => $visit:ident($value:expr),)*) => {
        $($(fn $method<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
            let $sampler = self;
            visitor.$visit($value)
        })+)*
    };
}

impl<'de> Deserializer<'de> for &mut Sampler {
    type Error = Error;

    scalars! { it;
        deserialize_bool => visit_bool(it.below(2) == 0),
        deserialize_u8 => visit_u8(it.byte.unwrap_or(it.number() as u8)),
        deserialize_u16 => visit_u16(it.number() as u16),
        deserialize_u32 => visit_u32(it.number() as u32),
        deserialize_u64 deserialize_u128 => visit_u64(it.number()),
        deserialize_i8 deserialize_i16 => visit_i8(it.number() as i8),
        deserialize_i32 => visit_i32(it.number() as i32),
        deserialize_i64 deserialize_i128 => visit_i64(it.number() as i64),
        deserialize_f32 deserialize_f64 => visit_f32(if it.extremes { f32::from_bits(it.number() as u32) } else { it.below(99) as f32 }),
        deserialize_char deserialize_str deserialize_string deserialize_any => visit_string(it.word()),
        deserialize_bytes deserialize_byte_buf => visit_byte_buf(it.word().into()),
        deserialize_seq => visit_seq(Items(1 + it.below(2) as usize - usize::from(it.extremes), it)),
        deserialize_map => visit_map(Items(1, it)),
    }

    serde::forward_to_deserialize_any!(identifier ignored_any);

    fn deserialize_unit<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        visitor.visit_unit()
    }

    fn deserialize_unit_struct<V: Visitor<'de>>(
        self,
        _: &'static str,
        visitor: V,
    ) -> Result<V::Value, Error> {
        visitor.visit_unit()
    }

    fn deserialize_option<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        if self.below(4) == 0 { visitor.visit_none() } else { visitor.visit_some(self) }
    }

    fn deserialize_newtype_struct<V: Visitor<'de>>(
        self,
        name: &'static str,
        visitor: V,
    ) -> Result<V::Value, Error> {
        // Mostly the sender's, or a node would drop the message unread.
        self.byte =
            (name == "NodeId").then(|| if self.below(4) == 0 { 2 } else { super::checks::SENDER.0[0] });
        let value = visitor.visit_newtype_struct(&mut *self);
        self.byte = None;
        value
    }

    fn deserialize_tuple<V: Visitor<'de>>(self, length: usize, visitor: V) -> Result<V::Value, Error> {
        visitor.visit_seq(Items(length, self))
    }

    fn deserialize_tuple_struct<V: Visitor<'de>>(
        self,
        _: &'static str,
        length: usize,
        visitor: V,
    ) -> Result<V::Value, Error> {
        visitor.visit_seq(Items(length, self))
    }

    fn deserialize_struct<V: Visitor<'de>>(
        self,
        name: &'static str,
        fields: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value, Error> {
        self.made.insert((name, ""));
        visitor.visit_seq(Items(fields.len(), self))
    }

    fn deserialize_enum<V: Visitor<'de>>(
        self,
        name: &'static str,
        variants: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value, Error> {
        let index = self.below(variants.len() as u64) as usize;
        self.declared.extend(variants.iter().map(|variant| (name, *variant)));
        self.made.insert((name, variants[index]));
        visitor.visit_enum(Items(index, self))
    }

    fn is_human_readable(&self) -> bool {
        false
    }
}

/// How many items are left or, for an enum, which variant it is.
struct Items<'a>(usize, &'a mut Sampler);

impl<'de> SeqAccess<'de> for Items<'_> {
    type Error = Error;

    fn next_element_seed<T: DeserializeSeed<'de>>(&mut self, seed: T) -> Result<Option<T::Value>, Error> {
        let Some(left) = self.0.checked_sub(1) else { return Ok(None) };
        self.0 = left;
        seed.deserialize(&mut *self.1).map(Some)
    }
}

impl<'de> MapAccess<'de> for Items<'_> {
    type Error = Error;

    fn next_key_seed<T: DeserializeSeed<'de>>(&mut self, seed: T) -> Result<Option<T::Value>, Error> {
        self.next_element_seed(seed)
    }

    fn next_value_seed<T: DeserializeSeed<'de>>(&mut self, seed: T) -> Result<T::Value, Error> {
        seed.deserialize(&mut *self.1)
    }
}

impl<'de> EnumAccess<'de> for Items<'_> {
    type Error = Error;
    type Variant = Self;

    fn variant_seed<T: DeserializeSeed<'de>>(self, seed: T) -> Result<(T::Value, Self), Error> {
        Ok((seed.deserialize(U32Deserializer::new(self.0 as u32))?, self))
    }
}

impl<'de> VariantAccess<'de> for Items<'_> {
    type Error = Error;

    fn unit_variant(self) -> Result<(), Error> {
        Ok(())
    }

    fn newtype_variant_seed<T: DeserializeSeed<'de>>(self, seed: T) -> Result<T::Value, Error> {
        seed.deserialize(self.1)
    }

    fn tuple_variant<V: Visitor<'de>>(self, length: usize, visitor: V) -> Result<V::Value, Error> {
        visitor.visit_seq(Items(length, self.1))
    }

    fn struct_variant<V: Visitor<'de>>(
        self,
        fields: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value, Error> {
        visitor.visit_seq(Items(fields.len(), self.1))
    }
}
