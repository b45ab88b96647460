//! The messages between a site's peer and its workers, and those that read a running attempt's output.

use std::time::Duration;

use bstr::BString;

use super::freeze::Freeze;
use super::task::{Outcome, Task};
use super::values::{Amounts, AttemptId, Listing, NodeId, RunId};
use crate::frozen;
use crate::message::{site, tail};

frozen! {
    enum SiteMessage = site::SiteMessage {
        Heartbeat { listing: Listing, paused: bool, runs: Vec<RunId> },
        Exited { run: RunId, outcome: Outcome },
        Roster(Vec<(RunId, Wish)>),
        Refused,
        Start { run: RunId, launch: Launch },
        Steer { run: RunId, wish: Wish },
        Collected(RunId),
    }

    enum Wish = site::Wish {
        Run,
        Suspend,
        Stop,
    }

    struct Launch = site::Launch {
        buyer: NodeId,
        attempt: AttemptId,
        task: Task,
        needs: Amounts,
        units: Vec<(String, Vec<u32>)>,
        time: Option<Duration>,
        network: bool,
        guest: bool,
        at_home: bool,
    }

    enum TailMessage = tail::TailMessage {
        Ask { question: u64, of: Subject, from: [u64; 2] },
        Answer { question: u64, printed: [BString; 2] },
    }

    enum Subject = tail::Subject {
        Attempt(AttemptId),
        Run(RunId),
    }
}
