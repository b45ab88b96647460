//! What a job's user should hear about its hosts: why tasks left them, and what tasks had to do without.

use potluck_proto::units::show_size;
use potluck_proto::{limits, printable};

use super::finish::Finish;

/// Each is made once and never changes, so that a client shows it once.
#[derive(Default)]
pub struct Remarks {
    /// By the machine's name.
    moves: Vec<(String, String)>,
    /// By what was missing: a program, or with no name the output of earlier attempts.
    lacks: Vec<(String, String)>,
    /// By the rank.
    unread: Vec<(String, String)>,
}

impl Remarks {
    pub fn note_move(&mut self, host: &str, cause: &str) {
        add(&mut self.moves, host, || format!("tasks moved away from {host}: {cause}"));
    }

    /// The attempt's outcome is its task's result.
    pub fn note_result(&mut self, finish: &Finish) {
        if let Some(lack) = finish.lack().filter(|_| finish.outcome.succeeded()) {
            add(&mut self.lacks, &lack, || {
                format!(
                    "some tasks exited with 0, but their output may be wrong: {lack}, first on {}; install it \
                     and run them again",
                    finish.node
                )
            });
        }
    }

    pub fn note_resumed(&mut self) {
        add(&mut self.lacks, "", || {
            "some tasks went on from a checkpoint; of their output, and their files outside its folder, only the last \
             attempt's came back"
                .into()
        });
    }

    pub fn note_unread(&mut self, rank: u32) {
        add(&mut self.unread, &rank.to_string(), || {
            let unread = show_size(limits::MAILBOX_BYTES as u64);
            format!(
                "rank {rank} has left {unread} of messages unread, so ranks that send to it wait until it calls `recv`"
            )
        });
    }

    pub fn notices(&self) -> impl Iterator<Item = String> {
        self.moves.iter().chain(&self.lacks).chain(&self.unread).map(|(_, notice)| notice.clone())
    }
}

fn add(remarks: &mut Vec<(String, String)>, subject: &str, notice: impl FnOnce() -> String) {
    if remarks.len() < limits::REMARKS && remarks.iter().all(|(known, _)| known != subject) {
        remarks.push((subject.into(), printable(&notice())));
    }
}
