//! The grid that both experiments begin with.

use std::time::Duration;

use potluck_engine::Settings;
use potluck_engine::barter::timing::HEARTBEAT;

use crate::world::{Node, Spec, World, stretch};

/// The nearest that upkeep can be stretched to give this heartbeat.
pub(super) fn with_heartbeat(settings: &Settings, heartbeat: Duration) -> (Settings, Duration) {
    let (mut settings, factor) =
        (settings.clone(), (heartbeat.div_duration_f64(HEARTBEAT).round() as u32).max(1));
    stretch(&mut settings, factor);
    (settings, HEARTBEAT * factor)
}

/// Peers that know each other, with nothing counted yet.
pub(super) fn settled_grid(seed: u64, specs: Vec<Spec>) -> (World, Vec<Node>) {
    let mut world = World::new(seed);
    world.walks = false;
    let peers = world.join(specs);
    world.start_all_services(&peers, Duration::ZERO);
    world.run_for(Duration::from_secs(60));
    world.traffic = Default::default();
    (world, peers)
}
