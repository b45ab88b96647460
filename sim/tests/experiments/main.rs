//! Each experiment, at a size that a debug build manages, against what its paper or a model says.

mod barter;
mod chaos;
mod discovery;
mod inputs;

#[track_caller]
fn assert_near(value: f64, expected: f64, tolerance: f64) {
    assert!(
        (value - expected).abs() <= tolerance * expected,
        "{value} is not within {tolerance} of {expected}"
    );
}
