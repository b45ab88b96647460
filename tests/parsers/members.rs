//! What must hold for a list of members, whatever bytes a peer sends, and whatever an expelled admin signs.

use std::time::Duration;

use potluck_members::{Courier, Input, MemberList, Membership};
use potluck_proto::members::{
    Act, Answer, Bundle, Change, MembersMessage, Opening, Pass, Redemption, Verdict,
};
use potluck_proto::{Key, Message, Time, codec};

fn key(seed: u8) -> Key {
    Key::stand_in([seed % 8; 32])
}

/// Key 0 has founded it with keys 1 to 4, made key 1 an admin, and expelled it.
fn list() -> MemberList {
    let mut list =
        MemberList::found(&key(0), 1, (0..5).map(|seed| (key(seed).id(), "name".into())).collect()).unwrap();
    list.promote(&key(0), key(1).id()).unwrap();
    list.expel(&key(0), key(1).id()).unwrap();
    list
}

/// Each three bytes are a change that one of the other keys has signed, as a fuzzer could not forge that.
fn signed_by_others(bytes: &[u8], list: &MemberList) -> Bundle {
    let mut bundle = list.whole();
    for &[author, act, member] in bytes.as_chunks().0 {
        let kept = bundle.changes.iter().enumerate().filter(|(at, _)| (member >> 3) >> (at % 5) & 1 == 1);
        let (keeps, member) = (kept.map(|(_, change)| change.hash()).collect(), key(member).id());
        let act = match act % 3 {
            0 => Act::Admit { member, name: "new".into(), invitation: None },
            1 => Act::Promote(member),
            _ => Act::Expel { member, keeps },
        };
        bundle.changes.push(Change::new(&key(1 + author % 7), list.founding(), act));
    }
    bundle
}

/// Nobody comes or goes, and if the list is frozen, one choice ends that for good. Returns whether it was.
pub fn frames<'a>(frames: impl IntoIterator<Item = &'a [u8]>) -> bool {
    let (sound, from) = (list(), key(2).id());
    let (mut membership, mut courier, mut now) =
        (Membership::of(sound.clone()), Courier::default(), Time::ZERO);
    let mut was_frozen = false;
    for frame in frames {
        let _ = codec::decode_from_peer::<(Opening, Verdict)>(frame);
        assert_eq!(
            codec::decode_from_peer::<Pass>(frame)
                .ok()
                .and_then(|pass| pass.member(from, from, 0))
                .filter(|id| *id == from),
            None
        );
        let _ = codec::decode_from_peer(frame).map(|redemption: Redemption| redemption.is_signed());
        if let Ok(Answer::Welcome(welcome)) = codec::decode_from_peer(frame) {
            let _ = MemberList::from_bundle(&welcome.list, welcome.upheld);
        }
        let message = match codec::decode_message(frame) {
            Ok(Message::Members(message)) => *message,
            _ => MembersMessage::Offer { digest: sound.digest(), bundle: signed_by_others(frame, &sound) },
        };
        now = now + Duration::from_secs(7);
        for _ in 0..2 {
            courier.handle(now, &mut membership, Input::Message { from, message: message.clone() });
            assert!(std::iter::from_fn(|| courier.poll_output()).nth(100).is_none(), "a flood of outputs");
            assert!(courier.next_deadline().is_none_or(|deadline| deadline > now), "a busy loop");
            let list = membership.list_mut().unwrap();
            assert!(list.all().eq(sound.all()) && list.length() == sound.length(), "{message:?}");
            assert!(!(list.is_frozen() && std::mem::replace(&mut was_frozen, true)), "it froze again");
            list.uphold(key(0).id());
            assert_eq!(list.digest(), sound.digest());
        }
    }
    was_frozen
}
