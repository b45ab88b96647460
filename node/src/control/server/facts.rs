//! What a user needs to find a fault, or to plan: each task's command and history, and the time that a job has left.

use std::time::Duration;

use anyhow::Result;
use jiff::Timestamp;
use potluck_bag::Recipe;
use potluck_control::views::{TaskFacts, TaskView};
use potluck_proto::message::trade::User;
use potluck_proto::{JobId, State, TaskNumber, limits};
use potluck_store::{AttemptTable, JobTable, PartTable, ResultTable};

use super::backend::Backend;

const TASKS_SAMPLED: usize = 200;

/// The recipe that a connection last read, since one may hold millions of arguments.
#[derive(Default)]
pub struct LastRecipe(Option<(JobId, Recipe)>);

impl LastRecipe {
    pub fn task_facts(
        &mut self,
        backend: &Backend,
        user: User,
        job: JobId,
        from: TaskNumber,
    ) -> Result<Vec<TaskFacts>> {
        let (store, total, from) =
            (&backend.store, backend.jobs.describe(user, job)?.view.tasks.total, from.max(1));
        let numbers = from..from.saturating_add(limits::PAGE_ROWS as u64).min(total + 1).max(from);
        let mut histories = AttemptTable(store).histories(job, numbers.clone())?;
        let mut explicit = JobTable(store).explicit_tasks(job, numbers.clone())?.into_iter();
        let describe = |task| {
            let (arguments, command) = match explicit.next() {
                Some(spelled_out) => (Vec::new(), spelled_out.command.as_line()),
                None => self.of(backend, job, task)?.map_or_else(Default::default, |recipe| {
                    let sequence = recipe.sequence(task);
                    (recipe.arguments(sequence), recipe.command_line(sequence, 1))
                }),
            };
            Ok(TaskFacts { task, arguments, command, history: histories.remove(&task).unwrap_or_default() })
        };
        numbers.map(describe).collect()
    }

    fn of(&mut self, backend: &Backend, job: JobId, task: TaskNumber) -> Result<Option<&Recipe>> {
        let has_it = |(known, recipe): &&(JobId, Recipe)| *known == job && recipe.tasks().contains(&task);
        if self.0.as_ref().filter(has_it).is_none() {
            self.0 = PartTable(&backend.store).recipe_of(job, task)?.map(|recipe| (job, recipe));
        }
        Ok(self.0.as_ref().filter(has_it).map(|(_, recipe)| recipe))
    }
}

pub fn time_left(backend: &Backend, user: User, job: JobId) -> Result<Option<Duration>> {
    let queued = backend.jobs.describe(user, job)?.view.tasks.queued;
    let open = backend.jobs.open_tasks(job, 1..TaskNumber::MAX)?;
    let ended = ResultTable(&backend.store).latest_tasks(job, TASKS_SAMPLED)?;
    Ok(estimate(&ended, &open, queued, Timestamp::now()))
}

/// Nothing until a task has succeeded, while none runs, or once only overdue ones are left.
fn estimate(ended: &[TaskView], open: &[TaskView], queued: u64, now: Timestamp) -> Option<Duration> {
    let seconds = |from: Timestamp, to: Timestamp| to.duration_since(from).as_secs_f64().max(0.0);
    let in_state = |tasks: &[TaskView], state| {
        let runs = tasks.iter().filter(|task| task.state == state);
        Vec::from_iter(runs.filter_map(|task| Some((task.started?, task.ended.unwrap_or(now)))))
    };
    let (mut done, running) = (in_state(ended, State::Succeeded), in_state(open, State::Running));
    if done.is_empty() || running.is_empty() {
        return None;
    }
    let slots = running.len() as f64;
    let mut each = done.iter().map(|(start, end)| seconds(*start, *end)).sum::<f64>() / done.len() as f64;
    // Very short tasks cost more than their own time, which shows in how they follow each other.
    done.sort_by_key(|(_, end)| *end);
    if each < 1.0 && done.len() == TASKS_SAMPLED {
        each = each.max(seconds(done[0].1, done[TASKS_SAMPLED - 1].1) * slots / TASKS_SAMPLED as f64);
    }
    let rests = running.iter().map(|(start, _)| (each - seconds(*start, now)).max(0.0));
    let shared = (queued as f64 * each + rests.clone().sum::<f64>()) / slots;
    let longest = rests.fold(if queued > 0 { each } else { 0.0 }, f64::max);
    Duration::try_from_secs_f64(shared.max(longest).ceil()).ok().filter(|left| !left.is_zero())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_time_left_goes_by_finished_tasks_and_the_slots_in_use() {
        let at = |second| Timestamp::from_second(second).ok();
        let done = [TaskView { started: at(0), ended: at(100), ..TaskView::bare(1, State::Succeeded) }];
        let running =
            [2, 3].map(|task| TaskView { started: at(100), ..TaskView::bare(task, State::Running) });
        let left =
            |done, queued, now| estimate(done, &running, queued, at(now).unwrap()).map(|left| left.as_secs());
        assert_eq!(left(&done, 10, 140), Some(560));
        assert_eq!(left(&done, 0, 140), Some(60));
        assert_eq!((left(&done, 0, 300), left(&[], 10, 140)), (None, None));
    }
}
