//! The conversion between a live type and its frozen form, and the macro that writes both.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use bstr::BString;
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::requirement::RequirementError;
use crate::{FeatureError, PathError};

/// A live type that has a frozen form.
pub trait Freeze: Sized {
    type Frozen: Serialize + DeserializeOwned;

    fn freeze(&self) -> Self::Frozen;

    /// Makes the checks that the live type promises, since the frozen form may be anyone's.
    fn thaw(frozen: Self::Frozen) -> Result<Self, ThawError>;
}

#[derive(Debug, thiserror::Error)]
pub enum ThawError {
    #[error(transparent)]
    Path(#[from] PathError),
    #[error(transparent)]
    Requirement(#[from] Box<RequirementError>),
    #[error(transparent)]
    Feature(#[from] FeatureError),
}

/// Declares frozen types, each as `struct Name = LiveType { .. }` or the same with `enum`.
///
/// [`Freeze`] must be in scope. Fields after `; local` are not in this form, and thaw to their defaults.
#[macro_export]
macro_rules! frozen {
    () => {};
    (
        $(#[$attribute:meta])*
        struct $name:ident = $live:ty { $($field:ident: $type:ty,)+ $(; local $($local:ident),+)? }
        $($rest:tt)*
    ) => {
        #[derive(Clone, Debug, PartialEq, serde::Serialize, serde::Deserialize)]
        $(#[$attribute])*
        pub struct $name { $(pub $field: $type,)+ }

        impl Freeze for $live {
            type Frozen = $name;

            fn freeze(&self) -> $name {
                let Self { $($field,)+ $($($local: _,)+)? } = self;
                $name { $($field: $field.freeze(),)+ }
            }

            fn thaw($name { $($field,)+ }: $name) -> Result<Self, $crate::v1::ThawError> {
                Ok(Self { $($field: Freeze::thaw($field)?,)+ $($($local: Default::default(),)+)? })
            }
        }

        $crate::frozen! { $($rest)* }
    };
    (
        $(#[$attribute:meta])*
        enum $name:ident = $live:ty {
            $($variant:ident $(($inner:ty))? $({ $($field:ident: $type:ty),+ })?,)+
        }
        $($rest:tt)*
    ) => {
        #[derive(Clone, Debug, PartialEq, serde::Serialize, serde::Deserialize)]
        #[allow(clippy::large_enum_variant, reason = "it lives only while it is encoded or decoded")]
        $(#[$attribute])*
        pub enum $name { $($variant $(($inner))? $({ $($field: $type),+ })?,)+ }

        impl Freeze for $live {
            type Frozen = $name;

            fn freeze(&self) -> $name {
                match self {$(
                    Self::$variant $(($crate::frozen!(@name inner, $inner)))? $({ $($field),+ })? => {
                        $name::$variant
                            $(($crate::frozen!(@name inner, $inner).freeze()))?
                            $({ $($field: $field.freeze()),+ })?
                    }
                )+}
            }

            fn thaw(frozen: $name) -> Result<Self, $crate::v1::ThawError> {
                Ok(match frozen {$(
                    $name::$variant $(($crate::frozen!(@name inner, $inner)))? $({ $($field),+ })? => {
                        Self::$variant
                            $((Freeze::thaw($crate::frozen!(@name inner, $inner))?))?
                            $({ $($field: Freeze::thaw($field)?),+ })?
                    }
                )+})
            }
        }

        $crate::frozen! { $($rest)* }
    };
    // Gives a name to the content of a variant, only where there is any.
    (@name $name:ident, $type:ty) => { $name };
}

/// Types that are not Potluck's, and so are their own frozen form.
macro_rules! unchanging {
    ($($type:ty),+) => {$(
        impl Freeze for $type {
            type Frozen = Self;

            fn freeze(&self) -> Self {
                self.clone()
            }

            fn thaw(frozen: Self) -> Result<Self, ThawError> {
                Ok(frozen)
            }
        }
    )+};
}

unchanging!(bool, u8, u16, u32, u64, usize, i32, i64, f32, f64, String, BString, Duration, IpAddr);
unchanging!([u8; 6], [u64; 2], [BString; 2], BTreeMap<String, u32>, BTreeMap<String, String>);

/// Pointers leave no trace in the bytes.
macro_rules! transparent {
    ($($pointer:ident),+) => {$(
        impl<T: Freeze> Freeze for $pointer<T> {
            type Frozen = T::Frozen;

            fn freeze(&self) -> T::Frozen {
                T::freeze(self)
            }

            fn thaw(frozen: T::Frozen) -> Result<Self, ThawError> {
                T::thaw(frozen).map(Self::new)
            }
        }
    )+};
}

transparent!(Box, Arc);

impl<T: Freeze> Freeze for Option<T> {
    type Frozen = Option<T::Frozen>;

    fn freeze(&self) -> Self::Frozen {
        self.as_ref().map(T::freeze)
    }

    fn thaw(frozen: Self::Frozen) -> Result<Self, ThawError> {
        frozen.map(T::thaw).transpose()
    }
}

impl<T: Freeze> Freeze for Vec<T> {
    type Frozen = Vec<T::Frozen>;

    fn freeze(&self) -> Self::Frozen {
        self.iter().map(T::freeze).collect()
    }

    fn thaw(frozen: Self::Frozen) -> Result<Self, ThawError> {
        frozen.into_iter().map(T::thaw).collect()
    }
}

/// The order of the members is part of the bytes, so it is the frozen type's.
impl<T: Freeze<Frozen: Ord> + Ord> Freeze for BTreeSet<T> {
    type Frozen = BTreeSet<T::Frozen>;

    fn freeze(&self) -> Self::Frozen {
        self.iter().map(T::freeze).collect()
    }

    fn thaw(frozen: Self::Frozen) -> Result<Self, ThawError> {
        frozen.into_iter().map(T::thaw).collect()
    }
}

impl<A: Freeze, B: Freeze> Freeze for (A, B) {
    type Frozen = (A::Frozen, B::Frozen);

    fn freeze(&self) -> Self::Frozen {
        (self.0.freeze(), self.1.freeze())
    }

    fn thaw((a, b): Self::Frozen) -> Result<Self, ThawError> {
        Ok((A::thaw(a)?, B::thaw(b)?))
    }
}
