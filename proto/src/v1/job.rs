//! What only a node's database holds of a job.

use std::time::Duration;

use bstr::BString;

use super::freeze::Freeze;
use super::values::{Amounts, Favours, RelativePath, Requirement};
use crate::frozen;

frozen! {
    struct JobTerms = crate::JobTerms {
        needs: Amounts,
        time: Option<Duration>,
        require: Option<Requirement>,
        probe: Option<String>,
        local: bool,
        network: bool,
        tries: u32,
        at_once: Option<u32>,
        priority: i32,
        max_price: Option<Favours>,
        budget: Option<Favours>,
        deadline: Option<Duration>,
        copies: bool,
        halt: Option<Halt>,
        ranks: Option<u32>,
        replicas: u32,
        agree: bool,
    }

    struct Halt = crate::Halt {
        counts: Option<State>,
        after: u64,
        now: bool,
    }

    enum State = crate::State {
        Queued,
        Running,
        Succeeded,
        Failed,
        Cancelled,
    }

    enum Fate = crate::Fate {
        Replace,
        Append { skip: u64 },
        Arrive,
        Keep,
    }

    #[derive(Eq, PartialOrd, Ord)]
    struct Outside = crate::Outside {
        up: u8,
        name: RelativePath,
        target: BString,
    }
}
