//! Favours, the one currency. They are whole millionths, so that two ledgers add up alike.

use std::fmt;
use std::ops::{Add, AddAssign, Sub};
use std::str::FromStr;
use std::time::Duration;

use serde::{Deserialize, Serialize, Serializer};

/// An amount or, for a price, an amount for each core-second. It is never negative: subtraction
/// stops at zero. JSON shows whole favours as a decimal number.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Deserialize)]
pub struct Favours(pub u64);

#[derive(Debug, thiserror::Error, PartialEq, Eq)]
#[error("{0} is not an amount of favours; give a number from 0 to 1e12, such as 1.5")]
pub struct MoneyError(String);

const MILLION: u64 = 1_000_000;

impl Favours {
    pub const ZERO: Self = Self(0);
    pub const ONE: Self = Self(MILLION);

    pub fn as_f64(self) -> f64 {
        self.0 as f64 / MILLION as f64
    }

    /// What `core_time` costs at this price.
    pub fn cost_of(self, core_time: Duration) -> Self {
        let cost = u128::from(self.0).saturating_mul(core_time.as_micros()) / u128::from(MILLION);
        Self(u64::try_from(cost).unwrap_or(u64::MAX))
    }
}

impl TryFrom<f64> for Favours {
    type Error = MoneyError;

    fn try_from(favours: f64) -> Result<Self, MoneyError> {
        if (0.0..=1e12).contains(&favours) {
            Ok(Self((favours * MILLION as f64).round() as u64))
        } else {
            Err(MoneyError(favours.to_string()))
        }
    }
}

impl FromStr for Favours {
    type Err = MoneyError;

    fn from_str(text: &str) -> Result<Self, MoneyError> {
        text.trim().parse::<f64>().map_err(|_| MoneyError(format!("{text:?}")))?.try_into()
    }
}

impl fmt::Display for Favours {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.as_f64().fmt(f)
    }
}

impl Serialize for Favours {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        if serializer.is_human_readable() {
            self.as_f64().serialize(serializer)
        } else {
            self.0.serialize(serializer)
        }
    }
}

impl Add for Favours {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self(self.0.saturating_add(other.0))
    }
}

impl AddAssign for Favours {
    fn add_assign(&mut self, other: Self) {
        *self = *self + other;
    }
}

impl Sub for Favours {
    type Output = Self;

    fn sub(self, other: Self) -> Self {
        Self(self.0.saturating_sub(other.0))
    }
}

impl std::iter::Sum for Favours {
    fn sum<I: Iterator<Item = Self>>(amounts: I) -> Self {
        amounts.fold(Self::ZERO, Add::add)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn negative_and_non_finite_amounts_are_refused() {
        for text in ["-1", "NaN", "inf", "1e13", "lots"] {
            assert!(text.parse::<Favours>().is_err(), "{text}");
        }
        assert_eq!("1.5".parse(), Ok(Favours(1_500_000)));
    }

    #[test]
    fn a_favour_is_one_core_second_at_price_one() {
        assert_eq!(Favours::ONE.cost_of(Duration::from_secs(3)), Favours(3_000_000));
        assert_eq!(Favours(u64::MAX).cost_of(Duration::MAX), Favours(u64::MAX));
    }
}
