//! The nodes of the grid, as the latest search found them.

use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::{Condvar, Mutex};
use potluck_control::views::FoundView;

/// A search reaches every node, so however many people look, there is at most one in this time.
const SEARCH_PERIOD: Duration = Duration::from_secs(10);
/// A search that takes longer is shown at the next look.
const SEARCH_PATIENCE: Duration = Duration::from_secs(1);

#[derive(Default)]
pub struct LiveNodes(Arc<(Mutex<State>, Condvar)>);

#[derive(Default)]
struct State {
    nodes: Vec<FoundView>,
    found_at: Option<Instant>,
    is_searching: bool,
}

impl LiveNodes {
    /// Runs `search` first, on another thread, if the last one is old.
    pub fn get(&self, search: impl FnOnce() -> Vec<FoundView> + Send + 'static) -> Vec<FoundView> {
        let (state, searched) = &*self.0;
        let mut state = state.lock();
        if !state.is_searching && state.found_at.is_none_or(|at| at.elapsed() >= SEARCH_PERIOD) {
            state.is_searching = true;
            let shared = self.0.clone();
            tokio::task::spawn_blocking(move || {
                let nodes = search();
                let (state, searched) = &*shared;
                *state.lock() = State { nodes, found_at: Some(Instant::now()), is_searching: false };
                searched.notify_all();
            });
            searched.wait_for(&mut state, SEARCH_PATIENCE);
        }
        state.nodes.clone()
    }
}
