//! What copies of a list make of admins who act at once, late or in bad faith.

use std::collections::BTreeSet;

use potluck_members::{Acceptance, ChangeError, MemberList, Membership};
use potluck_proto::members::{Act, Change, Verdict};
use potluck_proto::{Hash, Key, NodeId, codec, limits};
use rand::seq::SliceRandom;
use rand::{RngExt, SeedableRng};
use rand_chacha::ChaCha8Rng;

const ADA: u8 = 1;
const BOB: u8 = 2;
const CY: u8 = 3;
const DEE: u8 = 4;
const EVE: u8 = 5;

fn key(seed: u8) -> Key {
    Key::stand_in([seed; 32])
}

fn id(seed: u8) -> NodeId {
    key(seed).id()
}

fn founded(admin: u8, at: u64) -> MemberList {
    MemberList::found(&key(admin), at, [ADA, BOB, CY, DEE].map(|seed| (id(seed), format!("n{seed}"))).into())
        .unwrap()
}

/// Ada has founded it, and made Bob an admin.
fn with_two_admins() -> MemberList {
    let mut list = founded(ADA, 1);
    list.promote(&key(ADA), id(BOB)).unwrap();
    list
}

fn members(list: &MemberList) -> Vec<u8> {
    list.current().map(|(id, _)| id.0[0]).collect()
}

fn admit(list: &mut MemberList, admin: u8, member: u8) {
    list.admit(&key(admin), id(member), format!("n{member}"), None).unwrap();
}

fn swap(a: &mut MemberList, b: &mut MemberList) {
    let (from_a, from_b) = (a.whole(), b.whole());
    a.merge(&from_b);
    b.merge(&from_a);
}

#[test]
fn two_admins_who_act_at_once_both_take_effect_and_an_expulsion_wins() {
    let (mut ada, mut bob) = (with_two_admins(), with_two_admins());
    ada.expel(&key(ADA), id(CY)).unwrap();
    admit(&mut bob, BOB, EVE);
    bob.promote(&key(BOB), id(CY)).unwrap();
    bob.expel(&key(CY), id(DEE)).unwrap();
    swap(&mut ada, &mut bob);
    assert_eq!((members(&ada), ada.digest()), (vec![ADA, BOB, DEE, EVE], bob.digest()));
    assert_eq!(bob.admit(&key(BOB), id(CY), "cy".into(), None), Err(ChangeError::Expelled(id(CY))));
}

#[test]
fn an_expelled_admins_earlier_changes_stand_and_its_later_ones_do_not_even_if_they_come_first() {
    let mut ada = with_two_admins();
    admit(&mut ada, BOB, EVE);
    let (mut bob, mut away) = (ada.clone(), ada.clone());
    ada.expel(&key(ADA), id(BOB)).unwrap();
    admit(&mut bob, BOB, 6);
    bob.promote(&key(BOB), id(6)).unwrap();
    admit(&mut bob, 6, 7);
    bob.expel(&key(BOB), id(CY)).unwrap();

    let length = ada.length();
    ada.merge(&bob.whole());
    assert_eq!((members(&ada), ada.length()), (vec![ADA, CY, DEE, EVE], length));
    away.merge(&bob.whole());
    away.merge(&ada.whole());
    assert_eq!(away.digest(), ada.digest());
}

#[test]
fn an_old_list_a_members_own_word_and_a_forgery_change_nothing() {
    let (mut list, old) = (with_two_admins(), with_two_admins().whole());
    list.expel(&key(ADA), id(DEE)).unwrap();
    let admission = Act::Admit { member: id(EVE), name: "eve".into(), invitation: None };
    let by_member = Change::new(&key(CY), list.founding(), admission.clone());
    let mut forged = by_member.clone();
    forged.author = id(ADA);
    let of_another_list = Change::new(&key(ADA), founded(ADA, 2).founding(), admission);
    for change in [by_member, forged, of_another_list] {
        let mut bundle = old.clone();
        bundle.changes.push(change);
        list.merge(&bundle);
        assert_eq!(members(&list), [ADA, BOB, CY]);
    }
    assert_eq!(list.expel(&key(CY), id(BOB)), Err(ChangeError::NotAdmin));
    assert_eq!(list.expel(&key(ADA), id(ADA)), Err(ChangeError::Itself));
}

#[test]
fn admins_who_expel_each_other_freeze_each_copy_as_it_was_until_its_owner_chooses() {
    let (mut ada, mut bob, mut away) = (with_two_admins(), with_two_admins(), with_two_admins());
    ada.expel(&key(ADA), id(BOB)).unwrap();
    ada.expel(&key(ADA), id(DEE)).unwrap();
    admit(&mut bob, BOB, EVE);
    bob.expel(&key(BOB), id(ADA)).unwrap();
    swap(&mut ada, &mut bob);
    away.merge(&ada.whole());
    assert_eq!([&ada, &away, &bob].map(members), [vec![ADA, CY], vec![ADA, CY], vec![BOB, CY, DEE, EVE]]);
    for list in [&ada, &away, &bob] {
        assert_eq!(list.disputants(), [id(ADA), id(BOB)].into());
    }
    assert_eq!(ada.expel(&key(ADA), id(CY)), Err(ChangeError::Frozen));

    // The choice outlasts a restart, and the loser cannot freeze the list again.
    ada.uphold(id(ADA));
    let mut ada: MemberList = codec::decode(&codec::encode(&ada)).unwrap();
    bob.uphold(id(BOB));
    bob.expel(&key(BOB), id(CY)).unwrap();
    ada.merge(&bob.whole());
    assert_eq!((members(&ada), ada.is_frozen()), (vec![ADA, CY], false));

    away.uphold(id(BOB));
    away.merge(&bob.whole());
    assert_eq!((members(&away), away.digest()), (vec![BOB, DEE, EVE], bob.digest()));
}

#[test]
fn a_choice_does_not_help_its_winner_in_a_later_dispute() {
    let (mut ada, mut bob) = (with_two_admins(), with_two_admins());
    ada.expel(&key(ADA), id(BOB)).unwrap();
    bob.expel(&key(BOB), id(ADA)).unwrap();
    ada.merge(&bob.whole());
    ada.uphold(id(ADA));
    ada.promote(&key(ADA), id(CY)).unwrap();
    let mut cy = ada.clone();
    cy.expel(&key(CY), id(ADA)).unwrap();
    ada.expel(&key(ADA), id(CY)).unwrap();
    cy.merge(&ada.whole());
    assert_eq!((members(&cy), cy.disputants()), (vec![CY, DEE], [id(ADA), id(CY)].into()));
}

#[test]
fn an_expelled_member_learns_that_it_is_and_not_who_has_come_since() {
    let (mut list, mut theirs) = (with_two_admins(), founded(ADA, 1));
    list.expel(&key(BOB), id(CY)).unwrap();
    admit(&mut list, ADA, EVE);
    theirs.merge(&list.bundle_for(id(CY)).unwrap());
    assert_eq!([CY, EVE].map(|seed| theirs.verdict(id(seed))), [Verdict::Expelled, Verdict::Unlisted]);
    assert_eq!(list.bundle_for(id(9)), None);
}

#[test]
fn copies_that_swap_their_changes_agree_or_are_all_frozen() {
    let (mut agreed, mut frozen) = (0, 0);
    for seed in 0..300 {
        let rng = &mut ChaCha8Rng::seed_from_u64(seed);
        let mut copies = vec![with_two_admins(); 4];
        for _ in 0..14 {
            let (at, other, member) =
                (rng.random_range(0..4), rng.random_range(0..4), rng.random_range(1..8));
            let (admin, bundle) = (key(at as u8 + 1), copies[other].whole());
            let _ = match rng.random_range(0..6) {
                0 => copies[at].admit(&admin, id(member), "new".into(), None),
                1 | 2 => copies[at].promote(&admin, id(member)),
                3 => copies[at].expel(&admin, id(member)),
                _ => Ok(()).map(|()| copies[at].merge(&bundle)),
            };
        }
        let mut pairs = Vec::from_iter((0..3).flat_map(|_| 0..16).map(|pair| (pair / 4, pair % 4)));
        pairs.chunks_mut(16).for_each(|round| round.shuffle(rng));
        for (to, from) in pairs {
            let bundle = copies[from].whole();
            copies[to].merge(&bundle);
        }
        if copies.iter().any(MemberList::is_frozen) {
            assert!(copies.iter().all(|it| it.disputants().len() > 1), "seed {seed}");
            frozen += 1;
        } else {
            assert_eq!(BTreeSet::from_iter(copies.iter().map(MemberList::digest)).len(), 1, "seed {seed}");
            agreed += 1;
        }
    }
    assert!(agreed > 100 && frozen > 0, "{agreed} agreed, and {frozen} were frozen");
}

#[test]
fn there_is_room_to_expel_when_there_is_none_to_promote() {
    let mut list = founded(ADA, 1);
    let mut promote = |seed| {
        admit(&mut list, ADA, seed);
        list.promote(&key(ADA), id(seed))
    };
    let refusal = (2..=u8::MAX).find_map(|seed| promote(seed).err());
    assert_eq!(refusal, Some(ChangeError::Full(limits::ADMINS, "admins")));
    (2..=limits::ADMINS as u8).for_each(|seed| list.expel(&key(ADA), id(seed)).unwrap());
    assert_eq!(members(&list), [ADA, limits::ADMINS as u8 + 1]);
}

#[test]
fn a_list_counts_only_once_the_owner_has_accepted_its_admin() {
    let (mut node, ada, takeover) = (Membership::default(), founded(ADA, 1), founded(CY, 2));
    node.take(id(ADA), &ada.whole());
    node.take(id(CY), &takeover.whole());
    assert!(node.admits(id(EVE)) && node.proposed().count() == 2);
    assert_eq!(node.accept(id(ADA)), Acceptance::Adopted);
    node.take(id(CY), &takeover.whole());
    assert_eq!((node.digest(), node.admits(id(EVE))), (Some(ada.digest()), false));

    let mut of_fleet = Membership::default();
    of_fleet.configure(Some(id(ADA)));
    of_fleet.take(id(CY), &takeover.whole());
    assert_eq!(of_fleet.digest(), None);
    of_fleet.take(id(CY), &ada.whole());
    assert_eq!(of_fleet.digest(), Some(ada.digest()));
}

#[test]
fn an_owner_can_go_over_to_a_new_admin_whom_the_old_one_has_expelled_but_never_back_to_an_older_list() {
    let mut stolen = founded(ADA, 5);
    stolen.expel(&key(ADA), id(BOB)).unwrap();
    let (mut node, new) = (Membership::of(stolen.clone()), founded(BOB, 6));
    node.take(id(BOB), &new.whole());
    assert_eq!(node.accept(id(BOB)), Acceptance::Awaited);
    node.take(id(BOB), &new.whole());
    assert_eq!(node.digest(), Some(new.digest()));

    node.take(id(CY), &stolen.whole());
    node.take(id(CY), &founded(BOB, 4).whole());
    assert_eq!(node.proposed().count(), 0);
    assert_eq!((node.accept(id(BOB)), node.digest()), (Acceptance::Unchanged, Some(new.digest())));
}

#[test]
fn a_copy_that_an_expelled_admin_has_filled_still_takes_the_expulsion() {
    let nobody = |number: usize| NodeId(Hash::of(&number.to_le_bytes()).0);
    type Deed = fn(NodeId) -> Act;
    let floods: [(usize, Deed); 2] = [
        (limits::ADMIN_CHANGES - 1, Act::Promote),
        (limits::MEMBER_CHANGES - with_two_admins().length(), |member| Act::Expel {
            member,
            keeps: BTreeSet::new(),
        }),
    ];
    for (room, act) in floods {
        let (mut ada, mut away) = (with_two_admins(), with_two_admins());
        ada.expel(&key(ADA), id(BOB)).unwrap();
        let mut flood = away.since(away.length());
        flood.changes.extend((0..room).map(|it| Change::new(&key(BOB), away.founding(), act(nobody(it)))));
        away.merge(&flood);
        assert_eq!(away.length(), with_two_admins().length() + room);
        away.merge(&ada.whole());
        assert_eq!(away.digest(), ada.digest());
    }
}

#[test]
fn a_tokens_use_counts_even_if_its_user_was_admitted_twice_at_once() {
    let (mut ada, mut bob) = (with_two_admins(), with_two_admins());
    ada.admit(&key(ADA), id(EVE), "eve".into(), Some(id(8))).unwrap();
    bob.admit(&key(BOB), id(EVE), "eve".into(), Some(id(9))).unwrap();
    swap(&mut ada, &mut bob);
    assert_eq!([8, 9].map(|token| ada.users_of(id(token))), [[id(EVE)].into(), [id(EVE)].into()]);
}

#[test]
fn accepting_an_expelled_founder_changes_nothing() {
    let mut list = with_two_admins();
    list.expel(&key(BOB), id(ADA)).unwrap();
    let mut node = Membership::of(list);
    assert_eq!((node.accept(id(ADA)), node.awaited()), (Acceptance::ExpelledFounder, None));
}
