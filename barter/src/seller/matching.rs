//! Which of the site's machines suit one contract.

use std::collections::BTreeSet;

use potluck_proto::message::probe::Verdict;
use potluck_proto::message::trade::{Order, Place, Request, User};
use potluck_proto::{Features, NodeId};
use potluck_resources::reservations::Holder;

use super::machines::Machine;
use super::probes::Question;

#[derive(Default)]
pub struct Matches {
    /// A machine that has once met the requirement stays, or a requirement on free resources would
    /// fail as soon as the first task used them.
    suitable: BTreeSet<NodeId>,
    /// Machines that suit, if the probe passes there.
    probing: BTreeSet<NodeId>,
}

impl Matches {
    pub fn contains(&self, machine: NodeId) -> bool {
        self.suitable.contains(&machine)
    }

    /// Those that suit, and those that may yet.
    pub fn possible(&self) -> impl Iterator<Item = NodeId> {
        self.suitable.union(&self.probing).copied()
    }

    pub fn awaits_probe(&self) -> bool {
        !self.probing.is_empty()
    }

    /// The machine must meet the requirement again.
    pub fn remove(&mut self, machine: NodeId) {
        self.suitable.remove(&machine);
    }

    /// Adds the machines that have come to suit the request, and returns whether there are any.
    pub fn update<'a>(
        &mut self,
        me: NodeId,
        request: &Request,
        required: &Features,
        holder: Holder,
        machines: impl Iterator<Item = (NodeId, &'a Machine)>,
        mut run_probe: impl FnMut(Question) -> Verdict,
    ) -> bool {
        let (order, before) = (&request.order, self.suitable.len());
        let guest = holder == Holder::Guest || order.user != User::Owner;
        self.probing.clear();
        for (id, machine) in machines {
            let place = Place { seller: me, machine: id };
            // Where the owner submitted it, a task can do without a view.
            let required = if id == me && !guest { &required.of_release() } else { required };
            if self.contains(id)
                || !may_go_to(order, holder, place)
                || !meets(machine, order, required, guest)
            {
                continue;
            }
            let verdict = match &order.probe {
                None => Verdict::Passed,
                Some(probe) if is_worth_probing(machine, request, holder) => {
                    run_probe(Question { machine: id, probe: probe.clone(), guest, network: order.network })
                }
                Some(_) => continue,
            };
            match verdict {
                Verdict::Passed => self.suitable.insert(id),
                Verdict::Pending | Verdict::Throttled => self.probing.insert(id),
                Verdict::Failed(_) | Verdict::Refused => continue,
            };
        }
        self.suitable.len() > before
    }
}

fn may_go_to(order: &Order, holder: Holder, place: Place) -> bool {
    let is_home = place.machine == place.seller && holder == Holder::Owner;
    !order.avoid.contains(&place) && (is_home || !order.home)
}

fn meets(machine: &Machine, order: &Order, required: &Features, guest: bool) -> bool {
    let listing = machine.listing();
    let lacks_network = order.network && guest && !listing.network;
    !lacks_network
        && listing.has_features(required)
        && order.require.as_ref().is_none_or(|require| require.matches(&listing))
}

fn is_worth_probing(machine: &Machine, request: &Request, holder: Holder) -> bool {
    let is_wanted = request.slots > 0 || request.order.gang;
    is_wanted && machine.book().limit(holder).fits(&request.order.needs) > 0
}

#[cfg(test)]
mod tests {
    use potluck_proto::message::probe::Probe;

    use super::*;
    use crate::seller::fixtures::{listing, node, request, site};

    fn matched(holder: Holder, change: impl FnOnce(&mut Order)) -> [bool; 2] {
        let (mut machines, mut matches, mut request) = (site(1), Matches::default(), request(1));
        machines.describe(node(5), listing(1), false);
        change(&mut request.order);
        matches.update(node(0), &request, &Features::default(), holder, machines.iter(), |_| {
            panic!("the order has no probe")
        });
        [node(0), node(5)].map(|machine| matches.contains(machine))
    }

    #[test]
    fn an_order_rules_machines_out() {
        let worker = Place { seller: node(0), machine: node(5) };
        assert_eq!(matched(Holder::Guest, |_| {}), [true, true]);
        assert_eq!(matched(Holder::Guest, |order| order.avoid = [worker].into()), [true, false]);
        assert_eq!(matched(Holder::Owner, |order| order.home = true), [true, false]);
        assert_eq!(matched(Holder::Guest, |order| order.home = true), [false, false]);
        assert_eq!(matched(Holder::Owner, |order| order.network = true), [true, true]);
        assert_eq!(matched(Holder::Guest, |order| order.network = true), [false, false]);
    }

    #[test]
    fn a_machine_is_only_possible_until_its_probe_has_passed() {
        let (machines, mut matches, mut request) = (site(1), Matches::default(), request(1));
        request.order.probe = Some(Probe { command: "true".into(), home: Vec::new() });
        assert!(!matches.update(
            node(0),
            &request,
            &Features::default(),
            Holder::Guest,
            machines.iter(),
            |_| { Verdict::Pending }
        ));
        assert_eq!((matches.contains(node(0)), matches.possible().count()), (false, 1));
        assert!(matches.update(
            node(0),
            &request,
            &Features::default(),
            Holder::Guest,
            machines.iter(),
            |_| { Verdict::Passed }
        ));
        assert!(matches.contains(node(0)) && !matches.awaits_probe());
    }
}
