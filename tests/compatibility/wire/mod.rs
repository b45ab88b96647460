//! All that travels between peers, as each release wrote it.

mod frames;
mod messages;
mod samples;

use std::path::Path;

use proptest::prelude::*;
use proptest::sample::{Index, select};

use crate::harness::Folder;
use crate::parsers::{checks, seeded};

pub fn write(fixture: &Path) {
    messages::write(fixture);
    frames::write(fixture);
}

pub fn open(fixture: &Path) {
    messages::open(fixture);
    frames::open(fixture);
}

/// The part of the fixtures' test that starts no node, and so shows a change of layout at once.
#[test]
fn frames_are_read_and_written_as_the_first_release_did() {
    open(&super::fixtures().join("0.1.0"));
    let fresh = Folder::new();
    write(&fresh);
    open(&fresh);
}

proptest! {
    #![proptest_config(seeded(300))]

    #[test]
    fn a_frame_of_any_kind_is_harmless_when_it_is_changed_or_cut(
        mut frame in select(Vec::from_iter(samples::all().into_values())),
        at: Index,
        byte: u8,
    ) {
        let at = at.index(frame.len());
        frame[at] = byte;
        checks::messages([&frame[..], &frame[..at]]);
    }
}
