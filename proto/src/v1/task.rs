//! Tasks and their outcomes.

use std::time::Duration;

use bstr::BString;

use super::freeze::Freeze;
use super::values::{Hash, RelativePath};
use crate::frozen;

frozen! {
    struct Blob = crate::Blob {
        hash: Hash,
        size: u64,
    }

    enum Command = crate::Command {
        Direct(Vec<BString>),
        Shell(BString),
        Refused(String),
    }

    struct Task = crate::Task {
        command: Command,
        env: Vec<(BString, BString)>,
        inputs: Vec<Input>,
        required: Vec<RelativePath>,
        seat: Option<Seat>,
        ; local home, details
    }

    struct Seat = crate::Seat {
        run: u64,
        rank: u32,
        ranks: u32,
        copy: u32,
        copies: u32,
        master_address: String,
        master_port: u16,
    }

    struct Input = crate::Input {
        path: RelativePath,
        kind: InputKind,
    }

    enum InputKind = crate::InputKind {
        File { blob: Blob, executable: bool },
        Folder,
    }

    enum Content = crate::Content {
        Inline(BString),
        Stored(Blob),
    }

    struct OutputFile = crate::OutputFile {
        path: RelativePath,
        content: Content,
        executable: bool,
        ; local details
    }

    enum Ending = crate::Ending {
        Exited(i32),
        Signalled(i32),
        OverLimit(String),
        BadOutput(String),
        Stopped,
        HostFault(String),
    }

    struct Usage = crate::Usage {
        wall: Duration,
        cpu: Duration,
        peak_memory: u64,
    }

    struct Outcome = crate::Outcome {
        ending: Ending,
        usage: Usage,
        stdout: Content,
        stderr: Content,
        files: Vec<OutputFile>,
        missing_program: Option<String>,
        ; local reads, checkpoint
    }
}
