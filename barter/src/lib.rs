//! Potluck's queues, scheduler, negotiator, market and ledger, as pure state machines.
