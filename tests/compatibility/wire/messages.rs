//! Peer messages, one a line: the bytes in hex, a tab, and what they mean as JSON.

use std::collections::BTreeSet;
use std::fs;
use std::path::Path;

use potluck_proto::{Message, codec};

use crate::parsers::sampler::Sampler;

const FILE: &str = "messages.tsv";

/// Keeps each sample that holds a struct or a variant which no earlier one does.
pub fn write(fixture: &Path) {
    let (mut sampler, mut covered, mut lines) = (Sampler::new(1), BTreeSet::new(), String::new());
    for _ in 0..50_000 {
        sampler.made.clear();
        if let Some(message) = sampler.sample::<Message>().filter(|_| !sampler.made.is_subset(&covered)) {
            covered.append(&mut sampler.made);
            let bytes = hex::encode(codec::encode_for_peer(&message).unwrap());
            lines += &format!("{bytes}\t{}\n", serde_json::to_string(&message).unwrap());
        }
    }
    assert_eq!(
        Vec::from_iter(sampler.declared.difference(&covered)),
        [] as [&(&str, &str); 0],
        "these were not made"
    );
    fs::write(fixture.join(FILE), lines).unwrap();
}

pub fn open(fixture: &Path) {
    let text = fs::read_to_string(fixture.join(FILE)).unwrap();
    assert!(text.lines().count() > 40);
    for (bytes, meaning) in text.lines().map(|line| line.split_once('\t').unwrap()) {
        let message = codec::decode_message(&hex::decode(bytes).unwrap());
        let message = message.unwrap_or_else(|error| panic!("{error}, in {meaning}"));
        assert_eq!(serde_json::to_string(&message).unwrap(), meaning);
        assert_eq!(hex::encode(codec::encode_frozen(&message).unwrap()), bytes, "in {meaning}");
    }
}
