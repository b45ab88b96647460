//! The one place that decides whether a machine suits an order, both for buying slots and for `why`.

use potluck_proto::message::trade::{Place, User};
use potluck_proto::{Favours, Feature, Listing, NodeId, printable};

use super::spec::OrderSpec;

/// Speeds are rounded, so that machines of one kind are equals.
const SPEED_STEP_MHZ: u32 = 200;
const USUAL_MHZ: f64 = 2400.0;

/// What rules a machine out, whatever its size and its price.
enum Mismatch {
    Requirement,
    Network,
    Probe,
    Features,
}

fn mismatches(spec: &OrderSpec, machine: &Listing) -> impl Iterator<Item = Mismatch> {
    let order = &spec.order;
    let checks = [
        (order.require.as_ref().is_some_and(|require| !require.matches(machine)), Mismatch::Requirement),
        (order.network && !machine.network, Mismatch::Network),
        (order.probe.is_some() && machine.refuses_probes, Mismatch::Probe),
        (!machine.has_features(&spec.required), Mismatch::Features),
    ];
    checks.into_iter().filter_map(|(fails, mismatch)| fails.then_some(mismatch))
}

/// What another site could give an order.
pub struct Supply {
    pub price: Favours,
    pub capacity: u32,
    pub is_full: bool,
    /// Of its slowest processor that names one, against a usual one.
    pub speed: Option<f64>,
}

/// Nothing if none of the site's machines could hold one of the order's tasks.
pub fn supply(spec: &OrderSpec, seller: NodeId, machines: &[Listing]) -> Option<Supply> {
    let order = &spec.order;
    let is_lone = machines.iter().all(|machine| machine.site.is_none());
    if order.home
        || !spec.admits(seller)
        || (is_lone && order.avoid.contains(&Place { seller, machine: seller }))
    {
        return None;
    }
    let suitable = machines.iter().filter(|machine| mismatches(spec, machine).next().is_none());
    let capacity: u32 = suitable.clone().map(|machine| machine.lendable.fits(&order.needs)).sum();
    let is_full = suitable.clone().all(|machine| machine.free.fits(&order.needs) == 0);
    let slowest = suitable.clone().map(|machine| machine.speed_mhz).filter(|speed| *speed > 0).min();
    let speed = slowest
        .map(|speed| f64::from(speed.div_ceil(SPEED_STEP_MHZ)) * f64::from(SPEED_STEP_MHZ) / USUAL_MHZ);
    let price = suitable.map(|machine| machine.price).next()?;
    (capacity > 0).then_some(Supply { price, capacity, is_full, speed })
}

/// Why the machine cannot run the order's tasks, in words. `is_own` if it is in the buyer's site.
pub fn obstacles(spec: &OrderSpec, machine: &Listing, is_own: bool) -> Vec<String> {
    let (order, max_price) = (&spec.order, spec.max_price);
    let (limit, verb) = if is_own { (&machine.total, "has") } else { (&machine.lendable, "lends") };
    let too_small = limit.shortfalls(&order.needs);
    let mut obstacles: Vec<String> =
        too_small.map(|(has, needs)| format!("it {verb} {has}, and a task needs {needs}")).collect();
    if !is_own && machine.price > max_price {
        obstacles.push(format!("its price of {} is over the --max-price of {max_price}", machine.price));
    }
    for mismatch in mismatches(spec, machine) {
        match mismatch {
            Mismatch::Requirement => {
                obstacles.splice(..0, order.require.iter().flat_map(|require| require.unmet(machine)));
            }
            Mismatch::Network if is_own => {}
            Mismatch::Network => obstacles.push("it does not let guests use the network".into()),
            // `why` sends the probe itself, and tells of the refusal.
            Mismatch::Probe => {}
            Mismatch::Features if machine.has_features(&spec.required.of_release()) => {
                let is_at_home = is_own && machine.site.is_none() && order.user == User::Owner;
                obstacles.extend((!is_at_home).then(|| printable(&lack_of_view(machine))));
            }
            Mismatch::Features => {
                let (lacking, name) =
                    (spec.required.of_release().without(&machine.features()), &machine.name);
                let peer = machine.site.as_ref().map(|peer| format!(", or on its site's peer {peer}"));
                let peer = peer.unwrap_or_default();
                obstacles.push(printable(&format!("it lacks {lacking}; upgrade Potluck on {name}{peer}")));
            }
        }
    }
    obstacles
}

fn lack_of_view(machine: &Listing) -> String {
    match machine.features().iter().find_map(Feature::mounts_on) {
        Some(processor) => format!("its processor is {processor}, and cannot run this machine's software"),
        None => format!(
            "it cannot show a shared project; `potluck doctor` on {} says how to mend that",
            machine.name
        ),
    }
}
