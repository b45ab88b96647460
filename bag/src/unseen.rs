//! Notices for commands that count on files which no word of theirs sends.

use crate::word::{Role, Word};

/// For these, a dot is text, or a place to go to.
const TAKE_NO_FOLDER: [&str; 12] =
    ["awk", "cd", "cut", "echo", "jq", "paste", "printf", "sed", "sort", "tr", "unzip", "yq"];
const END_WITH_DESTINATION: [&str; 5] = ["cp", "install", "ln", "mv", "rsync"];
const BEFORE_DESTINATION: [&str; 7] = ["-C", "-I", "-L", "-o", "-t", "--outdir", "--output"];

/// For a job with no `--in`.
pub fn notices(words: &[Word]) -> Vec<String> {
    let mut notices = Vec::new();
    for command in words.chunk_by(|_, next| next.role != Role::Program) {
        let arguments = command.iter().filter(|word| matches!(word.role, Role::Program | Role::Argument));
        let texts = Vec::from_iter(arguments.map(|word| word.literal().unwrap_or_default()));
        if reads_whole_folder(&texts) {
            notices.push("warning: `.` sends nothing, so tasks find only the files that the command names; send the folder with --in ., or run `potluck share`");
        } else if matches!(&texts[..], [set, options @ ..] if set == b"set" && options.iter().any(|it| forbids_overwriting(it)))
        {
            notices.push("warning: tasks do not see the files that `>` names, so noclobber does not protect yours; name them with --in");
        }
    }
    notices.sort();
    notices.dedup();
    notices.into_iter().map(Into::into).collect()
}

fn reads_whole_folder(command: &[Vec<u8>]) -> bool {
    let is_among = |names: &[&str], at: usize| names.iter().any(|name| name.as_bytes() == command[at]);
    (1..command.len()).any(|at| {
        let is_destination = is_among(&BEFORE_DESTINATION, at - 1)
            || at + 1 == command.len() && is_among(&END_WITH_DESTINATION, 0);
        is_among(&[".", "./"], at) && !is_among(&TAKE_NO_FOLDER, 0) && !is_destination
    })
}

fn forbids_overwriting(option: &[u8]) -> bool {
    option == b"noclobber" || option.starts_with(b"-") && option.contains(&b'C')
}
