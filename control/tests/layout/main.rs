//! Holds every request and reply to the bytes and the layout in `tests/fixtures/version-N.tsv`.
//!
//! The first was written by this code from the types of commit 52b1d4a. A released version's file never
//! changes. For one that is not released, remove its file and run `POTLUCK_FREEZE=1 cargo test -p potluck-control`.

mod frames;
mod tracer;

use std::fs;

use potluck_control::protocol::{CONTROL_VERSION, Request};
use serde::Deserialize;

use self::frames::Frames;
use self::tracer::Tracer;

const VERSIONS: [fn() -> Frames; CONTROL_VERSION as usize] =
    [frames::version_1, frames::version_2, frames::version_3, frames::version_4];

#[test]
fn every_frame_has_its_frozen_bytes_and_layout() {
    for (version, frames) in (1..).zip(VERSIONS) {
        let path = format!("{}/tests/fixtures/version-{version}.tsv", env!("CARGO_MANIFEST_DIR"));
        let today = frames().lines;
        if std::env::var_os("POTLUCK_FREEZE").is_some() && !fs::exists(&path).unwrap() {
            fs::write(&path, &today).unwrap();
        }
        let frozen = fs::read_to_string(&path).unwrap_or_else(|error| panic!("{path}: {error}"));
        for (today, frozen) in today.lines().zip(frozen.lines()) {
            assert_eq!(today, frozen, "a frame has changed; the crate's first page says what to do instead");
        }
        assert_eq!(today.lines().count(), frozen.lines().count(), "{path} has other frames");
    }
}

#[test]
fn every_request_is_frozen_in_the_version_that_it_names() {
    let mut listed = 0;
    for (version, frames) in (1..).zip(VERSIONS) {
        let frames = frames();
        frames.requests.iter().for_each(|request| assert_eq!(request.since(), version, "{request:?}"));
        listed = frames.listed;
    }
    let mut tracer = Tracer::default();
    tracer.outer_variant = Some(listed);
    let error = Request::deserialize(&mut tracer).expect_err("a request is missing from frames.rs");
    assert_eq!(error.to_string(), "there is no such variant");
}
