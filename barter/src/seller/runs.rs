//! Numbers the runs of attempts and probes, and collects what the machines are to do about them.

use potluck_proto::message::site::{Launch, Wish};
use potluck_proto::{NodeId, RunId};

/// What the seller wants of one of the site's machines.
pub enum Instruction {
    Start {
        machine: NodeId,
        run: RunId,
        launch: Box<Launch>,
    },
    /// Only for the peer's own machine.
    LineUp {
        after: RunId,
        run: RunId,
        launch: Box<Launch>,
    },
    Steer {
        machine: NodeId,
        run: RunId,
        wish: Wish,
    },
}

#[derive(Default)]
pub struct Runs {
    last: u64,
    instructions: Vec<Instruction>,
}

impl Runs {
    pub fn after(last: u64) -> Self {
        Self { last, instructions: Vec::new() }
    }

    pub fn start(&mut self, machine: NodeId, launch: Launch) -> RunId {
        let run = self.number();
        self.instructions.push(Instruction::Start { machine, run, launch: Box::new(launch) });
        run
    }

    pub fn line_up(&mut self, after: RunId, launch: Launch) -> RunId {
        let run = self.number();
        self.instructions.push(Instruction::LineUp { after, run, launch: Box::new(launch) });
        run
    }

    fn number(&mut self) -> RunId {
        self.last = self.last.wrapping_add(1);
        RunId(self.last)
    }

    pub fn steer(&mut self, machine: NodeId, run: RunId, wish: Wish) {
        self.instructions.push(Instruction::Steer { machine, run, wish });
    }

    pub fn take_instructions(&mut self) -> Vec<Instruction> {
        std::mem::take(&mut self.instructions)
    }
}
