//! What a machine runs: a whole engine or, to test that layer by itself, discovery alone.

use potluck_engine::discovery::{self, Discovery, SearchId};
use potluck_engine::jobs::Jobs;
use potluck_engine::{Engine, FindId, Input, Output, barter};
use potluck_proto::{Message, Time};

pub(super) enum Program {
    Engine(Engine),
    Discovery(Box<Discovery>),
}

impl Program {
    pub fn handle(&mut self, now: Time, input: Input) {
        match self {
            Self::Engine(engine) => engine.handle(now, input),
            Self::Discovery(discovery) => {
                if let Some(input) = for_discovery(input) {
                    discovery.handle(now, input);
                }
            }
        }
    }

    pub fn jobs_mut(&mut self, now: Time) -> Option<&mut Jobs> {
        match self {
            Self::Engine(engine) => Some(engine.jobs_mut(now)),
            Self::Discovery(_) => None,
        }
    }

    pub fn poll_output(&mut self) -> Option<Output> {
        match self {
            Self::Engine(engine) => engine.poll_output(),
            Self::Discovery(discovery) => discovery.poll_output().map(from_discovery),
        }
    }

    pub fn next_deadline(&self) -> Option<Time> {
        match self {
            Self::Engine(engine) => engine.next_deadline(),
            Self::Discovery(discovery) => discovery.next_deadline(),
        }
    }
}

/// Only what the world itself tells a node.
fn for_discovery(input: Input) -> Option<discovery::Input> {
    Some(match input {
        Input::Tick => discovery::Input::Tick,
        Input::Message { from, message: Message::Discovery(message) } => {
            discovery::Input::Message { from, message }
        }
        Input::Lost(peer) => discovery::Input::Lost(peer),
        Input::Reached { address, peer } => discovery::Input::Reached { address, peer },
        Input::Unreached { address } => discovery::Input::Unreached { address },
        Input::Service(event) => discovery::Input::Service(event),
        Input::Reconfigure(settings) => discovery::Input::Reconfigure(settings.discovery),
        Input::Barter(barter::Input::Machine(listing)) => discovery::Input::Describe(vec![*listing]),
        _ => return None,
    })
}

fn from_discovery(output: discovery::Output) -> Output {
    let find_id = |SearchId(id)| FindId(id as u32);
    match output {
        discovery::Output::Send { to, message } => Output::Send { to, message: Message::Discovery(message) },
        discovery::Output::Reach(address) => Output::Reach(address),
        discovery::Output::Learn(card) => Output::Learn(card),
        discovery::Output::Found { search, offer } => Output::Found { id: find_id(search), offer },
        discovery::Output::Finished { search, report } => Output::FindEnded { id: find_id(search), report },
        discovery::Output::Remember(peers) => Output::Remember(peers),
        discovery::Output::Service(request) => Output::Service(request),
    }
}
