//! One task in a launcher, from its inputs to its outcome.

use std::io;
use std::os::unix::net::UnixStream;

use potluck_proto::{Content, Ending, Outcome, limits};

use super::collect::{self, CollectError};
use super::command::{self, Invocation, StartError};
use super::folder::Slot;
use super::orders::Launch;
use super::signals::Signals;
use super::spawn::Spawner;
use super::stage::Staged;
use super::supervise::{Stream, Supervisor};
use crate::blobs::BlobStore;

/// A pipe's capacity, so that one read empties it.
const BUFFER_BYTES: usize = 64 << 10;

pub struct Launcher {
    slot: Slot,
    blobs: BlobStore,
    buffer: Vec<u8>,
}

impl Launcher {
    pub fn new(slot: Slot, blobs: BlobStore) -> Self {
        Self { slot, blobs, buffer: vec![0; BUFFER_BYTES] }
    }

    /// Leaves no process and no file behind. With no outcome, the launcher must quit.
    pub fn run(&mut self, launch: &Launch, node: &mut UnixStream, signals: &Signals) -> Option<Outcome> {
        let outcome = self.attempt(launch, node, signals);
        self.slot.clear();
        outcome.unwrap_or_else(|error| Some(Outcome::bare(Ending::HostFault(error.to_string()))))
    }

    fn attempt(
        &mut self,
        launch: &Launch,
        node: &mut UnixStream,
        signals: &Signals,
    ) -> io::Result<Option<Outcome>> {
        self.slot.prepare()?;
        let staged = Staged::new(self.slot.task(), launch, &self.blobs, &mut self.buffer)?;
        let (stdout, stdout_end) = Stream::open(&self.blobs)?;
        let (stderr, stderr_end) = Stream::open(&self.blobs)?;
        let mut spawner = Spawner { stdout: stdout_end, stderr: stderr_end };
        let main = match Invocation::new(launch, &self.slot, &staged.folder)
            .start(&launch.task.command, &mut spawner)
        {
            Ok(main) => main,
            Err(StartError::NotFound { program, message }) => {
                return Ok(Some(Outcome { missing_program: Some(program), ..refused(127, message) }));
            }
            Err(StartError::CannotRun { message }) => return Ok(Some(refused(126, message))),
            Err(StartError::Host(error)) => return Err(error),
        };
        // The spawner's ends of the pipes stay open: their closing would only be one more wake-up.
        let supervisor = Supervisor::new(main, launch, [stdout, stderr], &mut self.buffer);
        let Some(mut outcome) = supervisor.see_through(node, signals)? else { return Ok(None) };
        outcome.missing_program = command::missing_program(&self.slot);
        if outcome.ending != Ending::Stopped {
            self.add_files(&mut outcome, &staged, launch)?;
        }
        Ok(Some(outcome))
    }

    fn add_files(&mut self, outcome: &mut Outcome, staged: &Staged, launch: &Launch) -> io::Result<()> {
        let printed = collect::inline_size(&outcome.stdout) + collect::inline_size(&outcome.stderr);
        let inline_room = limits::INLINE_BYTES_PER_RESULT - printed;
        let fault = match collect::changed_files(staged, &self.blobs, inline_room, &mut self.buffer) {
            Ok(files) => {
                outcome.files = files;
                launch.task.required.iter().find_map(|path| collect::fault_of_required(&staged.folder, path))
            }
            Err(CollectError::Host(error)) => return Err(error),
            Err(fault) => Some(fault.to_string()),
        };
        if let Some(fault) = fault.filter(|_| outcome.succeeded()) {
            outcome.ending = Ending::BadOutput(fault);
        }
        Ok(())
    }
}

/// What a shell reports for a command that it cannot start.
fn refused(status: i32, message: String) -> Outcome {
    let mut line = message.into_bytes();
    line.truncate(limits::INLINE_BYTES - 1);
    line.push(b'\n');
    Outcome { stderr: Content::Inline(line.into()), ..Outcome::bare(Ending::Exited(status)) }
}
