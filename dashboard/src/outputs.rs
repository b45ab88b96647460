//! The end of what tasks have printed. A page asks again every few seconds, so each time only what is new is read.

use std::collections::{BTreeMap, VecDeque};
use std::sync::{Mutex, PoisonError};

use anyhow::Result;
use jiff::Timestamp;
use potluck_client::{Bookmark, Client, Node};
use potluck_control::views::TaskView;
use potluck_proto::{JobId, State, TaskNumber, limits};

const REMEMBERED: usize = 8;
const READS_AT_ONCE: usize = 64;

/// The job, the task, and when its attempt started and ended.
type Key = (JobId, TaskNumber, Option<Timestamp>, Option<Timestamp>);

#[derive(Clone, Default)]
pub struct Output {
    /// Of stdout and stderr.
    pub ends: [Vec<u8>; 2],
    pub sizes: [u64; 2],
    attempt: u32,
}

#[derive(Default)]
pub struct Outputs(Mutex<VecDeque<(Key, Output)>>);

impl Outputs {
    pub fn of(&self, node: &Node, job: JobId, task: &TaskView) -> Result<Output> {
        let (key, known) = ((job, task.task, task.started, task.ended), || {
            self.0.lock().unwrap_or_else(PoisonError::into_inner)
        });
        let earlier = known().iter().find(|(other, _)| *other == key).map(|(_, output)| output.clone());
        let output = match (task.state, earlier) {
            (State::Running, earlier) => {
                read_on(&mut Client::connect(node.home())?, job, task.task, earlier.unwrap_or_default())?
            }
            (_, Some(whole)) => whole,
            (_, None) => of_result(node, job, task.task)?,
        };
        let mut known = known();
        known.retain(|(other, _)| *other != key);
        known.truncate(REMEMBERED - 1);
        known.push_front((key, output.clone()));
        Ok(output)
    }
}

fn read_on(node: &mut Client, job: JobId, task: TaskNumber, mut output: Output) -> Result<Output> {
    for _ in 0..READS_AT_ONCE {
        let bookmarks = BTreeMap::from([(task, Bookmark { attempt: output.attempt, offsets: output.sizes })]);
        let Some(tail) = node.tail(job, Some(task), bookmarks)?.pop() else { break };
        if tail.attempt != output.attempt {
            output = Output { attempt: tail.attempt, ..Output::default() };
        }
        for ((end, size), printed) in output.ends.iter_mut().zip(&mut output.sizes).zip(&tail.printed) {
            *size += printed.len() as u64;
            end.extend_from_slice(printed);
            end.drain(..end.len().saturating_sub(limits::SHOWN_OUTPUT_BYTES));
        }
        if tail.printed.iter().all(|printed| printed.len() < limits::TAIL_BYTES) {
            break;
        }
    }
    Ok(output)
}

fn of_result(node: &Node, job: JobId, task: TaskNumber) -> Result<Output> {
    let (job, mut output) = (node.job(job), Output::default());
    let Some(result) = job.result(task)? else { return Ok(output) };
    for (index, content) in [&result.stdout, &result.stderr].into_iter().enumerate() {
        output.sizes[index] = content.size();
        job.download(
            content,
            content.size().saturating_sub(limits::SHOWN_OUTPUT_BYTES as u64)..,
            &mut output.ends[index],
        )?;
    }
    Ok(output)
}
