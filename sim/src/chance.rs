//! The distributions that simulated users and machines are drawn from.

use std::time::Duration;

use rand::RngExt;
use rand_chacha::ChaCha8Rng;

pub fn exponential(rng: &mut ChaCha8Rng, mean: f64) -> f64 {
    -mean * (1.0 - rng.random::<f64>()).ln()
}

/// A gamma distribution of whole shape.
pub fn gamma(rng: &mut ChaCha8Rng, shape: u32, mean: f64) -> f64 {
    (0..shape).map(|_| exponential(rng, mean / f64::from(shape))).sum()
}

/// The wait for the next of some events that come at random, this often each second.
pub fn gap(rng: &mut ChaCha8Rng, rate: f64) -> Duration {
    Duration::from_secs_f64(exponential(rng, 1.0 / rate))
}

pub fn up_to(rng: &mut ChaCha8Rng, longest: Duration) -> Duration {
    if longest.is_zero() { longest } else { longest.mul_f64(rng.random()) }
}

/// Draws nothing when the chance is nil, as it is for most messages.
pub fn happens(rng: &mut ChaCha8Rng, chance: f64) -> bool {
    chance > 0.0 && rng.random_bool(chance)
}
