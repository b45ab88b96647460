//! Names the files that a failed task looked for, and that are here but did not go with it.

use potluck_client::Job;
use potluck_client::views::ResultView;

/// Nothing if there are none, or if the node cannot say: it is only a hint.
pub fn hint(job: &Job, result: &ResultView) -> Option<String> {
    let names: Vec<String> = job.missed_files(result).ok()?.iter().map(ToString::to_string).collect();
    let (verb, pronoun) = match names.len() {
        0 => return None,
        1 => ("is", "it"),
        _ => ("are", "them"),
    };
    let flags: Vec<String> = names.iter().map(|name| format!("--in {}", as_pattern(name))).collect();
    Some(format!(
        "{} {verb} here, but did not go with the task; send {pronoun} with {}, or let tasks see the whole folder with `potluck share`",
        names.join(", "),
        flags.join(" ")
    ))
}

/// As it must be typed for `--in` to take it as plain text.
fn as_pattern(name: &str) -> String {
    if name.chars().all(|character| character.is_alphanumeric() || "._-/+,@=".contains(character)) {
        return name.into();
    }
    let escape = |character| match character {
        '*' | '?' | '[' | ']' | '{' | '}' | '\\' => format!("\\{character}"),
        '\'' => r"'\''".into(),
        _ => character.to_string(),
    };
    format!("'{}'", name.chars().map(escape).collect::<String>())
}
