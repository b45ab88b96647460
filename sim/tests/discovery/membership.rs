//! Joining, staying joined, and never staying split.

use potluck_proto::settings::{DiscoverySettings, Role};
use rand::RngExt;
use rand::seq::SliceRandom;

use crate::grid::*;

#[test]
fn a_first_node_without_contacts_and_the_newest_find_each_other() {
    let mut grid = Grid::new(1);
    grid.launch(peer(&[]));
    for size in 2..=12 {
        grid.launch(peer(&[0]));
        grid.run(30 * MILLISECOND);
        grid.assert_whole();
        assert!(grid.neighbours(size - 1).len() >= 4.min(size - 1));
    }
}

#[test]
fn nodes_may_start_in_any_order_with_any_chain_of_contacts() {
    for seed in 0..30 {
        let mut grid = Grid::new(seed);
        let neighbours = 1 + seed as usize % 4;
        for node in 0..16 {
            // Each knows one earlier node, or itself.
            let contact = grid.world.rng.random_range(0..node.max(1));
            grid.add(DiscoverySettings { neighbours, ..peer(&[node, contact]) });
        }
        let mut order: Vec<usize> = (0..16).collect();
        order.shuffle(&mut grid.world.rng);
        for node in order {
            grid.start(node);
            grid.run(seed as u32 % 3 * 400 * MILLISECOND);
        }
        grid.run(5 * SECOND);
        grid.assert_whole();
    }
}

#[test]
fn a_contact_that_comes_late_introduces_but_is_never_found() {
    let mut grid = Grid::new(2);
    let contact = grid.add(with_role(Role::Contact, &[]));
    for _ in 0..8 {
        grid.launch(peer(&[contact]));
    }
    grid.run(100 * SECOND);
    grid.start(contact);
    grid.run(1100 * MILLISECOND);
    grid.assert_whole();
    assert_eq!(grid.tally().nodes[contact].queries_received, 0);
    assert_eq!(grid.find(contact, ""), grid.live_peers());
}

#[test]
fn a_node_registers_at_k_contacts_and_passes_over_dead_ones() {
    let mut grid = Grid::new(3);
    let contacts: Vec<usize> = (0..5).map(|_| grid.add(with_role(Role::Contact, &[]))).collect();
    contacts[1..].iter().for_each(|contact| grid.start(*contact));
    grid.launch(peer(&contacts));
    grid.run(SECOND);
    assert_eq!(
        contacts[1..].iter().filter(|contact| !grid.discovery(**contact).known().is_empty()).count(),
        2
    );
}

#[test]
fn nodes_that_prefer_different_contacts_come_together() {
    let mut grid = Grid::new(4);
    grid.launch(with_role(Role::Contact, &[]));
    grid.launch(with_role(Role::Contact, &[]));
    for node in 0..16 {
        grid.launch(DiscoverySettings { register_with: 1, ..peer(&[node % 2, 1 - node % 2]) });
    }
    grid.run(70 * SECOND);
    grid.assert_whole();
}

#[test]
fn contacts_that_list_each_other_join_their_nodes() {
    let mut grid = Grid::new(5);
    grid.launch(with_role(Role::Contact, &[1]));
    grid.launch(with_role(Role::Contact, &[]));
    for node in 0..16 {
        grid.launch(peer(&[node % 2]));
    }
    grid.run(35 * SECOND);
    grid.assert_whole();
}

#[test]
fn lost_neighbours_are_replaced() {
    for seed in 0..10 {
        let mut grid = Grid::settled(seed, 30, &DiscoverySettings { neighbours: 2, ..peer(&[]) });
        (1..30).filter(|node| node % 3 != 0).for_each(|node| grid.kill(node));
        grid.run(2 * SECOND);
        grid.assert_whole();
        let live = grid.live_peers();
        assert!(
            live.iter()
                .all(|node| grid.neighbours(*node).len() >= 2 && grid.neighbours(*node).is_subset(&live))
        );
    }
}

#[test]
fn a_frozen_neighbour_is_dropped_and_comes_back_when_it_thaws() {
    let mut grid = Grid::settled(6, 10, &peer(&[]));
    grid.freeze(5);
    grid.run(20 * SECOND);
    assert!(grid.live_peers().iter().all(|node| !grid.neighbours(*node).contains(&5)));
    grid.thaw(5);
    grid.run(SECOND);
    grid.assert_whole();
}

#[test]
fn the_grid_restarts_from_remembered_peers_with_its_contact_down() {
    for seed in 0..10 {
        let mut grid = Grid::new(seed);
        grid.launch(with_role(Role::Contact, &[]));
        grid.join(12, &peer(&[]));
        (0..=12).for_each(|node| grid.kill(node));
        for node in (1..=12).rev() {
            grid.start(node);
            grid.run(seed as u32 * SECOND);
        }
        grid.run(SECOND);
        grid.assert_whole();
    }
}

#[test]
fn a_partition_heals_even_with_the_contact_down() {
    for seed in 0..5 {
        let mut grid = Grid::settled(seed, 20, &peer(&[]));
        grid.kill(0);
        grid.cut_off(10..20);
        grid.run(600 * SECOND);
        assert_eq!(grid.find(19, ""), (10..20).collect());
        grid.heal();
        grid.run(35 * SECOND);
        grid.assert_whole();
    }
}

#[test]
fn nodes_meet_whenever_during_their_joining_they_get_a_new_address() {
    for delay in 0..30 {
        let mut grid = Grid::new(delay.into());
        let contact = grid.launch(with_role(Role::Contact, &[]));
        for _ in 0..2 {
            let node = grid.launch(peer(&[contact]));
            grid.hide(node);
            grid.run(delay * MILLISECOND / 2);
            grid.announce(node);
        }
        grid.run(SECOND);
        grid.assert_whole();
    }
}

#[test]
fn nodes_that_keep_failing_to_reach_each_other_learn_their_new_addresses() {
    let mut grid = Grid::new(9);
    let contact = grid.launch(with_role(Role::Contact, &[]));
    let nodes = [(); 2].map(|()| grid.launch(peer(&[contact])));
    nodes.into_iter().for_each(|node| grid.hide(node));
    grid.run(100 * SECOND);
    assert!(grid.neighbours(nodes[0]).is_empty());
    nodes.into_iter().for_each(|node| grid.announce(node));
    grid.run(SECOND);
    grid.assert_whole();
}

#[test]
fn membership_survives_loss_and_repeats() {
    let mut grid = Grid::new(7);
    (grid.world.links.loss, grid.world.links.repeat) = (0.25, 0.25);
    grid.join(20, &peer(&[]));
    grid.run(120 * SECOND);
    grid.world.links.loss = 0.0;
    grid.run(5 * SECOND);
    grid.assert_whole();
}

#[test]
fn directed_links_are_v_for_each_node_and_come_from_the_whole_grid() {
    let mut grid = Grid::settled(8, 60, &DiscoverySettings { directed: true, ..peer(&[]) });
    grid.run(35 * SECOND);
    assert!((1..60).all(|node| grid.neighbours(node).len() == 4));
    assert!((1..10).flat_map(|node| grid.neighbours(node)).any(|neighbour| neighbour > 40));
}
