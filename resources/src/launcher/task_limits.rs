//! What one task's processes may use, and how to say that they passed it.

use potluck_proto::units::show_size;
use potluck_proto::{Amounts, limits};

use super::orders::{Space, Store};

#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Limits {
    pub cpus: u32,
    pub stated: Space,
    pub space: Space,
    pub processes: u64,
    pub threads: u64,
}

impl Limits {
    pub fn new(needs: &Amounts, ceiling: Space) -> Self {
        let cpus = needs.cpus.max(1);
        let or = |stated, ceiling| if stated > 0 { stated } else { ceiling };
        Self {
            cpus,
            stated: Space::of(needs),
            space: Space { memory: or(needs.memory, ceiling.memory), disk: or(needs.disk, ceiling.disk) },
            processes: limits::PROCESSES_PER_CPU * u64::from(cpus),
            threads: limits::THREADS_PER_CPU * u64::from(cpus),
        }
    }

    pub fn passed(&self, store: Store, used: u64) -> String {
        let (name, used, limit) = (name(store), show_size(used), show_size(self.space.get(store)));
        if self.stated.get(store) > 0 {
            format!("used {used} of {name}, over its limit of {limit}; raise --{name}")
        } else {
            format!(
                "used {used} of {name}, over the {limit} that the node has for it; state its need with --{name}"
            )
        }
    }
}

pub fn name(store: Store) -> &'static str {
    match store {
        Store::Memory => "memory",
        Store::Disk => "disk",
    }
}
