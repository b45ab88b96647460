//! Large arguments, and which machines have them.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::mpsc::{self, Receiver, Sender};
use std::time::{Duration, Instant};

use super::poller::Poller;

/// The streams of two turns in a row need not overlap, and their machine keeps its objects in between.
const BETWEEN_TURNS: Duration = Duration::from_secs(10);

/// Bytes that travel once to each machine, however many calls name them. Machines drop them when the last
/// clone is dropped here.
#[derive(Clone)]
pub struct Object(Arc<Content>);

struct Content {
    id: u64,
    bytes: Box<dyn AsRef<[u8]> + Send + Sync>,
    dropped: Sender<u64>,
    poller: Arc<Poller>,
}

impl Object {
    /// The name of its file, in the folder that an interpreter's `POTLUCK_OBJECTS` names.
    pub fn id(&self) -> u64 {
        self.0.id
    }

    pub(super) fn bytes(&self) -> &[u8] {
        (*self.0.bytes).as_ref()
    }
}

impl Drop for Content {
    fn drop(&mut self) {
        let _ = self.dropped.send(self.id);
        self.poller.wake();
    }
}

pub struct ObjectMaker {
    made: AtomicU64,
    dropped: Sender<u64>,
    poller: Arc<Poller>,
}

impl ObjectMaker {
    pub fn make(&self, bytes: impl AsRef<[u8]> + Send + Sync + 'static) -> Object {
        let id = self.made.fetch_add(1, Ordering::Relaxed) + 1;
        let (dropped, poller) = (self.dropped.clone(), self.poller.clone());
        Object(Arc::new(Content { id, bytes: Box::new(bytes), dropped, poller }))
    }
}

/// By the number of each machine's folder of objects.
pub struct Holdings {
    machines: HashMap<u64, Machine>,
    dropped: Receiver<u64>,
}

struct Machine {
    /// With the token of the turn that is still sending it, if any.
    objects: HashMap<u64, Option<u64>>,
    unwanted: Vec<u64>,
    last_connected: Instant,
}

impl Holdings {
    pub fn new(poller: Arc<Poller>) -> (Self, ObjectMaker) {
        let (sender, dropped) = mpsc::channel();
        (Self { machines: HashMap::new(), dropped }, ObjectMaker { made: 0.into(), dropped: sender, poller })
    }

    /// Those that the turn must send first. Nothing if it has to wait for another turn that is sending one.
    pub fn claim(&mut self, machine: u64, token: u64, wanted: &[Object]) -> Option<Vec<Object>> {
        if wanted.is_empty() {
            return Some(Vec::new());
        }
        let new =
            || Machine { objects: HashMap::new(), unwanted: Vec::new(), last_connected: Instant::now() };
        let objects = &mut self.machines.entry(machine).or_insert_with(new).objects;
        if wanted.iter().filter_map(|object| *objects.get(&object.id())?).any(|sender| sender != token) {
            return None;
        }
        let is_new = |object: &&Object| {
            !objects.contains_key(&object.id()) && objects.insert(object.id(), Some(token)).is_none()
        };
        Some(wanted.iter().filter(is_new).cloned().collect())
    }

    pub fn note_stored(&mut self, machine: u64, id: u64) {
        let Some(machine) = self.machines.get_mut(&machine) else { return };
        match machine.objects.get_mut(&id) {
            Some(sender) => *sender = None,
            None => machine.unwanted.push(id),
        }
    }

    /// The turn sends no more, so another must send what it had begun.
    pub fn release(&mut self, machine: u64, token: u64) {
        self.machines.entry(machine).and_modify(|it| it.objects.retain(|_, sender| *sender != Some(token)));
    }

    /// Those that the machine should be told to forget.
    pub fn take_unwanted(&mut self, machine: u64, now: Instant) -> Vec<u64> {
        let Some(machine) = self.machines.get_mut(&machine) else { return Vec::new() };
        machine.last_connected = now;
        std::mem::take(&mut machine.unwanted)
    }

    /// Call it before [`Self::take_unwanted`] for each machine that is connected.
    pub fn note_dropped(&mut self) {
        for id in self.dropped.try_iter() {
            for machine in self.machines.values_mut() {
                machine.unwanted.extend(machine.objects.remove(&id).map(|_| id));
            }
        }
    }

    pub fn forget_absent_machines(&mut self, now: Instant) {
        self.machines.retain(|_, machine| now - machine.last_connected < BETWEEN_TURNS);
    }
}
