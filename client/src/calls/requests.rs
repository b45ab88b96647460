//! The threads that talk to the node, so that no call waits for it: one asks for generations and turns, one follows
//! their results, and one delivers their files. If the node restarts, they go on with a new job.

use std::collections::HashSet;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::thread;
use std::time::Duration;

use potluck_control::Cursor;
use potluck_control::calls::{CallsOpening, Generation};
use potluck_proto::JobId;

use super::Shared;
use super::files::Files;
use super::supply::{Order, PAUSE};
use crate::connection::Connection;
use crate::delivery::{self, TurnView};
use crate::error::{Error, Result};
use crate::follow::JobNotice;
use crate::forgetting::Following;
use crate::options::bytes;

const RECONNECT_PAUSE: Duration = Duration::from_millis(100);

/// Returns once the calls are closed.
pub fn serve(shared: &Shared, opening: &CallsOpening) {
    loop {
        let job = shared.lock().job;
        let connection = Connection::new(shared.pool.clone(), job);
        let (_following, steps_made) = (Following::begin(&connection), AtomicUsize::new(0));
        thread::scope(|scope| {
            scope.spawn(|| settle(shared, follow(shared, &connection)));
            scope.spawn(|| settle(shared, Files::new(shared, &connection, &steps_made).deliver_all()));
            settle(shared, order(shared, &connection, &steps_made));
        });
        if let Err(error) = reopen(shared, opening, job) {
            return shared.update(|state| state.break_down(error.to_string()));
        }
    }
}

/// An error ends the job, and all calls unless the node may come back.
fn settle(shared: &Shared, ended: Result<()>) {
    match ended {
        Ok(()) => {}
        Err(Error::Lost(_) | Error::NotRunning(_)) => shared.update(|state| state.detach()),
        Err(error) => shared.update(|state| state.break_down(error.to_string())),
    }
}

fn reopen(shared: &Shared, opening: &CallsOpening, old: JobId) -> Result<()> {
    if shared.pool.is_temporary() {
        return Err(Error::CannotStart("the node that was started for these calls has died".into()));
    }
    while !shared.lock().is_closed {
        match shared.pool.take_live().and_then(|client| client.open_calls(opening.clone())) {
            Ok((job, _, lease)) => {
                return shared.update(|state| state.attach(job, lease)).map_err(Error::Local);
            }
            Err(Error::Lost(_) | Error::NotRunning(_)) => {}
            Err(error) => return Err(error),
        }
        let text = format!("the node has stopped; the calls of job {old} go on in a new job when it is back");
        shared.update(|state| state.backlog.notice(text));
        thread::sleep(RECONNECT_PAUSE);
    }
    Err(Error::Interrupted)
}

fn order(shared: &Shared, connection: &Connection, steps_made: &AtomicUsize) -> Result<()> {
    loop {
        let mut state = shared.lock();
        let order = loop {
            let demand = state.demand();
            if !state.is_attached() {
                return Ok(());
            } else if let Some(order) = state.supply.take_order(&demand) {
                break order;
            }
            let pause = state.supply.has_order(&demand).then_some(PAUSE);
            state = shared.await_news(state, pause);
        };
        drop(state);
        match order {
            Order::AddTurns { turns, oldest } => {
                connection.ask(|client, job| client.add_turns(job, turns, oldest))?
            }
            Order::Renew(generation) => {
                let (began, steps_seen) = (delivery::now(), steps_made.load(Ordering::SeqCst));
                let command = generation.interpreter.command.iter().map(bytes).collect();
                let asked = Generation {
                    number: generation.number,
                    interpreter: generation.interpreter_number,
                    command,
                };
                let sharing = connection.ask(|client, job| client.renew(job, asked.clone()));
                let view = sharing.as_ref().ok().cloned().flatten().map(|sharing| TurnView {
                    sharing,
                    began,
                    steps_seen,
                });
                shared.update(|_| _ = generation.view.set(view));
                sharing?;
            }
        }
    }
}

fn follow(shared: &Shared, connection: &Connection) -> Result<()> {
    let (mut cursor, mut notices) = (Cursor::default(), HashSet::new());
    while shared.lock().is_attached() {
        let progress = connection.ask(|client, job| client.watch(job, cursor))?;
        cursor = progress.cursor;
        if !progress.results.is_empty() {
            shared.update(|state| progress.results.into_iter().for_each(|result| state.take_result(result)));
        }
        if progress.job.state.has_ended() {
            // If the node has restarted, the socket of the job's turns says so.
            shared.update(|state| state.hear_node());
            let is_attached = shared.lock().is_attached();
            return if is_attached {
                Err(Error::Refused(format!("job {} was cancelled", connection.job)))
            } else {
                Ok(())
            };
        }
        for text in progress.notices.into_iter().filter(|text| notices.insert(text.clone())) {
            // That turns wait for a free slot is no news, as some always do.
            match JobNotice::explain(connection, text, progress.job.state)? {
                notice if notice.is_hopeless => return Err(Error::CannotRun(notice.to_string())),
                notice if notice.nearest.is_empty() => {}
                notice => shared.update(|state| state.backlog.notice(notice.to_string())),
            }
        }
    }
    Ok(())
}
