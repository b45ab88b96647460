//! Free riders lend nothing and always want all that they can get. Do they get it?

use std::time::Duration;

use potluck_proto::{JobId, limits};
use rand::RngExt;

use super::grid::{settled_grid, with_heartbeat};
use crate::Setting;
use crate::mean::ratio;
use crate::world::{Job, Notice, Spec};

const TURN: Duration = Duration::from_secs(60);
/// Most of a turn, so that a slot changes hands about once in each.
const TASK: Duration = Duration::from_secs(59);
const HEARTBEAT: Duration = Duration::from_secs(3600);

#[derive(Clone, Copy)]
pub struct Riders {
    pub peers: u32,
    /// The share of the peers that ride free.
    pub share: f64,
    pub turns: u32,
    /// Each lender's.
    pub cores: u32,
}

#[derive(Debug)]
pub struct RiderFigures {
    /// The riders' share of the work that was lent: in the last tenth of the turns, and in the first.
    pub free_rider_share: f64,
    pub early_free_rider_share: f64,
    pub messages_per_task: f64,
}

impl Riders {
    pub fn run(self, setting: &Setting) -> RiderFigures {
        let (settings, _) = with_heartbeat(&setting.settings, HEARTBEAT);
        let riders = (f64::from(self.peers) * self.share).round() as usize;
        let spec = |peer| Spec::new(&settings, if peer < riders { 0 } else { self.cores });
        let (mut world, peers) = settled_grid(setting.seed, (0..self.peers as usize).map(spec).collect());
        let mut endless = Job::new(limits::TASKS_PER_JOB, TASK);
        endless.terms.copies = false;

        let mut open: Vec<Option<JobId>> = vec![None; peers.len()];
        let mut owners = Vec::new();
        // For each turn, the seconds lent to lenders and to riders.
        let (mut lent, mut tasks) = (vec![[0.0; 2]; self.turns as usize], 0u64);
        for (turn, lent) in lent.iter_mut().enumerate() {
            for &peer in &peers {
                match (open[peer.0], peer.0 < riders || world.rng.random()) {
                    (None, true) => {
                        open[peer.0] = Some(world.submit(peer, endless.clone()));
                        owners.push(peer);
                    }
                    (Some(job), false) => {
                        world.cancel(peer, job);
                        open[peer.0] = None;
                    }
                    _ => {}
                }
            }
            let end = world.now() + TURN;
            while let Some((_, notice)) = world.advance(end) {
                if let Notice::Exited(process) = notice {
                    let is_riders = owners[process.launch.attempt.job.0 as usize].0 < riders;
                    lent[usize::from(is_riders)] +=
                        if process.launch.guest { process.ran.as_secs_f64() } else { 0.0 };
                    tasks += 1;
                }
            }
            (setting.progress)((turn + 1) as f64 / f64::from(self.turns));
        }
        let tenth = lent.len().div_ceil(10);
        RiderFigures {
            free_rider_share: riders_share(&lent[lent.len() - tenth..]),
            early_free_rider_share: riders_share(&lent[..tenth]),
            messages_per_task: ratio(world.traffic.total() as f64, tasks as f64),
        }
    }
}

fn riders_share(turns: &[[f64; 2]]) -> f64 {
    ratio(turns.iter().map(|[_, riders]| riders).sum(), turns.iter().flatten().sum())
}
