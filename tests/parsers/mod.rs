//! Seeded property tests of the parsers. `fuzz/` runs the same checks under coverage guidance.

pub mod checks;
mod members;
pub mod sampler;
mod view;

use potluck_proto::members::MembersMessage;
use potluck_proto::message::view::{Answer, Chunk, Entry, EntryKind};
use potluck_proto::{Message, codec};
use proptest::prelude::*;
use proptest::sample::{Index, select};
use proptest::test_runner::{RngSeed, TestRunner};
use sampler::Sampler;

/// Text made of a parser's own words, which are the lines of its fuzzing dictionary.
fn text_of(dictionary: &'static str, most: usize) -> impl Strategy<Value = Vec<u8>> {
    let unescape = |line: &str| {
        let word = line[1..line.len() - 1].replace("\\\"", "\"").replace("\\\\", "\\");
        word.replace("\\x09", "\t").replace("\\x0a", "\n").replace("\\x1b", "\x1b").into_bytes()
    };
    let word = prop_oneof![19 => select(Vec::from_iter(dictionary.lines().map(unescape))), 1 => any::<u8>().prop_map(|byte| vec![byte])];
    prop::collection::vec(word, 0..most).prop_map(|words| words.concat())
}

fn frames(seed: u64, count: usize) -> Vec<Vec<u8>> {
    let mut sampler = Sampler::new(seed);
    sampler.extremes = true;
    let messages = std::iter::repeat_with(|| sampler.sample::<Message>()).flatten();
    messages.take(count).map(|message| codec::encode_for_peer(&message).unwrap()).collect()
}

/// Mostly sound ones, so that a view gets beyond its root.
fn view_answer() -> impl Strategy<Value = Answer> {
    let name = select(vec!["a", "b", "etc", "hosts", "proc", "tmp", "x.py", "y.py", "..", "a/b"]);
    let file = (select(vec![0, 2, 2, 2, 1 << 21, i64::MAX as u64]), 0..2u8);
    let kind = prop_oneof![
        3 => Just(EntryKind::Folder),
        4 => file.prop_map(|(size, version)| EntryKind::File { size, version: [version; 16] }),
        1 => Just(EntryKind::Link("/".into())),
    ];
    let entries = prop::collection::btree_map(name, kind, 0..4).prop_map(|entries| {
        let entry = |(name, kind): (&str, _)| Entry {
            name: name.into(),
            kind,
            mode: u32::MAX,
            times: Default::default(),
            is_software: true,
        };
        Vec::from_iter(entries.into_iter().map(entry))
    });
    let listing = (select(vec!["", "/a", "/etc", "/a/a", "/proc", "a"]).prop_map(Into::into), entries);
    let bytes = || prop::collection::vec(any::<u8>(), 1..4).prop_map(Into::into);
    let chunk = prop_oneof![3 => bytes().prop_map(Chunk::Plain), 1 => bytes().prop_map(Chunk::Deflated)];
    let drawn = any::<u64>().prop_filter_map("refused", |seed| Sampler::new(seed).sample());
    prop_oneof![
        3 => prop::collection::vec(listing, 1..4).prop_map(Answer::Listings),
        3 => chunk.prop_map(|chunk| Answer::Chunks(vec![chunk])),
        1 => drawn,
    ]
}

#[test]
fn no_series_of_a_buyers_answers_upsets_a_view() {
    let read = std::cell::Cell::new(0);
    let check = |answers: Vec<Answer>| {
        let frames = Vec::from_iter(answers.iter().map(|answer| codec::encode_for_peer(answer).unwrap()));
        read.set(read.get() + view::answers(frames.iter().map(Vec::as_slice)));
        Ok(())
    };
    TestRunner::new(seeded(1500)).run(&prop::collection::vec(view_answer(), 1..12), check).unwrap();
    assert!(read.get() > 0, "no case came as far as a file's content");
}

#[test]
fn no_message_and_nothing_that_an_expelled_admin_signs_changes_who_is_a_member() {
    let frozen = std::cell::Cell::new(0);
    let message =
        any::<u64>().prop_filter_map("refused", |seed| Sampler::new(seed).sample::<MembersMessage>());
    let frame = prop_oneof![
        message.prop_map(|message| codec::encode_for_peer(&Message::from(message)).unwrap()),
        prop::collection::vec(any::<u8>(), 0..60),
    ];
    let check = |frames: Vec<Vec<u8>>| {
        frozen.set(frozen.get() + u32::from(members::frames(frames.iter().map(Vec::as_slice))));
        Ok(())
    };
    TestRunner::new(seeded(400)).run(&prop::collection::vec(frame, 1..6), check).unwrap();
    assert!(frozen.get() > 0, "no case came as far as a dispute");
}

pub fn seeded(cases: u32) -> ProptestConfig {
    ProptestConfig {
        cases,
        rng_seed: RngSeed::Fixed(11),
        failure_persistence: None,
        ..ProptestConfig::default()
    }
}

proptest! {
    #![proptest_config(seeded(300))]

    #[test]
    fn no_series_of_well_formed_messages_upsets_a_node(seed: u64) {
        checks::messages(frames(seed, 20).iter().map(Vec::as_slice));
    }

    #[test]
    fn a_message_that_is_cut_or_padded_is_refused_and_a_changed_one_is_harmless(seed: u64, at: Index, byte: u8) {
        let mut frame = frames(seed, 1).remove(0);
        let at = at.index(frame.len());
        prop_assert!(codec::decode_message(&frame).is_ok());
        prop_assert!(codec::decode_message(&frame[..at]).is_err());
        prop_assert!(codec::decode_message(&[&frame[..], &[byte]].concat()).is_err());
        frame[at] = byte;
        checks::messages([&frame[..]]);
    }
}

proptest! {
    #![proptest_config(seeded(1500))]

    #[test]
    fn expressions(text in text_of(include_str!("words/expression.txt"), 6)) {
        checks::expression(&text);
    }

    #[test]
    fn templates(text in text_of(include_str!("words/template.txt"), 16)) {
        checks::template(&text);
    }

    #[test]
    fn lists_and_ranges(text in text_of(include_str!("words/arguments.txt"), 8)) {
        checks::arguments(&text);
    }

    #[test]
    fn tokens(text in text_of(include_str!("words/token.txt"), 5)) {
        checks::token(&text);
    }

    #[test]
    fn lending_hours(text in text_of(include_str!("words/hours.txt"), 5)) {
        checks::hours(&text);
    }

    #[test]
    fn pmi_and_the_message_channel(text in text_of(include_str!("words/channel.txt"), 16)) {
        checks::channel(&text);
    }

    #[test]
    fn traces_and_top500_lists(text in text_of(include_str!("words/trace.txt"), 8)) {
        checks::trace(&text);
    }
}
