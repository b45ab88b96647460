//! Which kind of processor a job's travelling programs are built for.

use std::collections::BTreeSet;
use std::fs::File;
use std::os::unix::fs::FileExt;
use std::path::Path;

use potluck_proto::requirement::Attribute;
use potluck_proto::{JobTerms, Requirement};

/// ELF's numbers, with the names that nodes give their own kind.
const MACHINES: [(u16, &str); 3] = [(62, "x86_64"), (183, "aarch64"), (243, "riscv64")];

#[derive(Default)]
pub struct Processors {
    of_command: Option<&'static str>,
    of_inputs: BTreeSet<&'static str>,
}

impl Processors {
    /// `program` is the first word of the command.
    pub fn of_command(folder: &Path, program: Option<&Path>) -> Self {
        let travelling =
            program.filter(|it| it.is_relative() && it.components().count() > 1).map(|it| folder.join(it));
        let file = travelling.filter(|path| path.is_file()).and_then(|path| File::open(path).ok());
        Self { of_command: file.as_ref().and_then(built_for), ..Self::default() }
    }

    pub fn note_input(&mut self, file: &File) {
        self.of_inputs.extend(built_for(file));
    }

    /// Confines the job to the hosts that can run its programs, unless its user has chosen a kind.
    pub fn confine(&self, terms: &mut JobTerms) {
        // Another kind's files may be mere data, and a script that brings several kinds chooses for itself.
        let own = Some(std::env::consts::ARCH).filter(|own| self.of_inputs == BTreeSet::from([*own]));
        let needed =
            self.of_command.filter(|kind| self.of_inputs.contains(kind)).or(own).filter(|_| !terms.local);
        let Some(needed) = needed.and_then(|kind| format!("arch = {kind}").parse::<Requirement>().ok())
        else {
            return;
        };
        terms.require = match terms.require.take() {
            Some(given) if given.only_text(Attribute::Arch).is_some() => Some(given),
            Some(given) => Some(given.and(&needed).unwrap_or(given)),
            None => Some(needed),
        };
    }
}

/// For a program or a shared library.
fn built_for(file: &File) -> Option<&'static str> {
    let mut header = [0; 20];
    file.read_exact_at(&mut header, 0).ok()?;
    let [0x7f, b'E', b'L', b'F', .., 2 | 3, 0, low, high] = header else { return None };
    MACHINES.iter().find(|(number, _)| *number == u16::from_le_bytes([low, high])).map(|(_, name)| *name)
}
