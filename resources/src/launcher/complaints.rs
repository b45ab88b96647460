//! Finds what a machine lacks from the complaints of shells, `make`, `xargs`, the loader and their like.
//! They are all the trace that there is when a program is missing deep in a task, which still exits with 0.

use std::io::Read;

use bstr::ByteSlice;
use potluck_proto::{Command, Content, Ending, InputKind, Outcome, Task, limits, printable};

use crate::blobs::BlobStore;

/// Every complaint has one of these, and few other lines do.
const SIGNS: [&str; 2] = [" not found", "No such file"];
const NO_FILE: &str = "No such file or directory";
const PIECE_BYTES: u64 = 256 << 10;
const LONGEST_LINE: usize = 1024;

/// `is_here` says whether this machine has a program. If it does, the task hid it or only quotes a complaint.
pub fn find(
    task: &Task,
    outcome: &Outcome,
    blobs: &BlobStore,
    is_here: impl Fn(&[u8]) -> bool,
) -> Option<String> {
    if !matches!(outcome.ending, Ending::Exited(_) | Ending::Signalled(_) | Ending::BadOutput(_)) {
        return None;
    }
    let lacking = |line: &str, text: &[u8]| {
        let name =
            missing_library(line, outcome).or_else(|| missing_program(line, text).map(String::from))?;
        (!is_here(name.as_bytes())).then(|| printable(&name))
    };
    // Elsewhere than on stderr, a complaint is more likely the task's data, such as a log that it searches.
    let redirected = |line: &str, text: &[u8]| lacking(line, text).filter(|_| is_own(line, task, blobs));
    search(&outcome.stderr, u64::MAX, blobs, lacking).or_else(|| {
        let files = outcome.files.iter().take(limits::FILES_SEARCHED).map(|file| &file.content);
        let mut others = std::iter::once(&outcome.stdout).chain(files);
        others.find_map(|content| search(content, limits::SEARCHED_BYTES, blobs, redirected))
    })
}

/// Gives `judge` the likely lines among the first `most` bytes, each with the text around it.
fn search(
    content: &Content,
    most: u64,
    blobs: &BlobStore,
    judge: impl Fn(&str, &[u8]) -> Option<String>,
) -> Option<String> {
    let in_text = |text: &[u8]| {
        SIGNS.iter().flat_map(|sign| text.find_iter(sign)).find_map(|at| {
            let near = at.saturating_sub(LONGEST_LINE);
            let start = text[near..at].rfind_byteset("\r\n").map_or(near, |end| near + end + 1);
            let line = text[start..text.len().min(at + LONGEST_LINE)].lines().next()?;
            judge(&line.to_str_lossy(), &text[near..text.len().min(at + LONGEST_LINE)])
        })
    };
    let (mut file, mut text) = match content {
        Content::Inline(text) => return in_text(text),
        Content::Stored(blob) => (blobs.open(blob.hash).ok()?.take(most), Vec::new()),
    };
    while (&mut file).take(PIECE_BYTES).read_to_end(&mut text).ok()? > 0 {
        if let Some(name) = in_text(&text) {
            return Some(name);
        }
        // A line may span two pieces.
        text.drain(..text.len().saturating_sub(2 * LONGEST_LINE));
    }
    None
}

/// `around` is the text before and after the line.
fn missing_program<'a>(line: &'a str, around: &[u8]) -> Option<&'a str> {
    let fields: Vec<&str> = line.split(": ").collect();
    let speaker = fields[0].rsplit('/').next()?.split('[').next()?;
    let name = match (speaker, &fields[1..]) {
        // `type`, `hash` and `command` only ask, and put their own names before the program's.
        (
            _,
            [.., place, name, "not found" | "command not found"]
            | [.., place, "exec" | "eval", name, "not found"],
        ) if is_line_number(place) => name,
        ("bash" | "sh", [name, "command not found"]) | (_, [.., "command not found", name]) => *name,
        (_, [.., interpreter, "bad interpreter", NO_FILE]) => interpreter,
        // Bash says the same of a redirection.
        (_, [.., place, path, NO_FILE]) if is_line_number(place) && path.contains("bin/") => path,
        ("make" | "gmake", [name, NO_FILE | "Command not found"]) if !is_makefile(name, around) => name,
        ("xargs" | "env" | "nice", [name, NO_FILE]) => name,
        ("timeout" | "nohup" | "stdbuf", [what, NO_FILE]) => what.strip_prefix("failed to run command ")?,
        ("time", [what, NO_FILE]) => what.strip_prefix("cannot run ")?,
        ("FileNotFoundError", [_, name]) if around.contains_str("in _execute_child") => name,
        (_, [cause]) if cause.starts_with(NO_FILE) => fields[0].strip_prefix("Can't exec ")?,
        _ => return None,
    };
    let name = name.trim_matches(['\'', '"', '‘', '’']);
    // A relative path is one of the task's own files, and no machine has it.
    let is_the_machines = name.starts_with('/') || !name.contains('/');
    let is_plain = |letter: char| letter.is_alphanumeric() || "/._+-".contains(letter);
    (is_the_machines && !name.is_empty() && name.chars().all(is_plain)).then_some(name)
}

fn is_line_number(field: &str) -> bool {
    field.strip_prefix("line ").unwrap_or(field).parse::<u32>().is_ok()
}

/// `make` speaks of a missing makefile as of a missing program, and then tries to make it.
fn is_makefile(name: &str, around: &[u8]) -> bool {
    around.contains_str(format!("No rule to make target '{name}'"))
}

fn missing_library(line: &str, outcome: &Outcome) -> Option<String> {
    let library = match line.split(": ").collect::<Vec<_>>()[..] {
        [.., "error while loading shared libraries", library, "cannot open shared object file", _] => library,
        // A program that succeeds had only tried whether an optional library is there.
        ["ImportError" | "OSError", library, "cannot open shared object file", _] if !outcome.succeeded() => {
            library
        }
        [_, library, cause] if library.contains(".so") => {
            let (version, _) = cause.strip_prefix("version `")?.split_once("' not found (required by ")?;
            return Some(format!("{} with {version}", library.rsplit('/').next()?));
        }
        _ => return None,
    };
    Some(library.into())
}

/// Whether the task's own command or script sent its stderr to where this line was found.
fn is_own(line: &str, task: &Task, blobs: &BlobStore) -> bool {
    let redirects = |text: &[u8]| {
        let text =
            ["2>/dev/null", "2> /dev/null"].iter().fold(text.to_vec(), |text, it| text.replace(it, ""));
        ["2>", "&>", "|&"].iter().any(|sign| text.contains_str(sign))
    };
    let is_in_command = match &task.command {
        Command::Shell(script) => redirects(script),
        Command::Direct(words) => words.iter().any(|word| redirects(word)),
        Command::Refused(_) => false,
    };
    let speaker = line.split(": ").next().unwrap_or_default().trim_start_matches("./");
    let script = task.inputs.iter().find(|input| input.path.as_bytes() == speaker.as_bytes());
    let is_in_script = || {
        let InputKind::File { blob, .. } = script?.kind else { return None };
        let mut text = Vec::new();
        blobs.open(blob.hash).ok()?.take(PIECE_BYTES).read_to_end(&mut text).ok()?;
        // `grep -H` too begins a line with the name of an input.
        Some(redirects(&text) && !text.contains_str(line[line.find(':')? + 1..].trim()))
    };
    is_in_command || is_in_script() == Some(true)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn named(stderr: &str) -> Option<String> {
        let outcome = Outcome { stderr: Content::Inline(stderr.into()), ..Outcome::bare(Ending::Exited(0)) };
        let task = Task::new(Command::Direct(Vec::new()));
        find(&task, &outcome, &BlobStore::at("/nowhere"), |name| name == b"here")
    }

    #[test]
    fn each_way_of_saying_that_a_program_is_missing_is_understood() {
        for stderr in [
            "./run: line 2: tool: command not found\n",
            "10%\rsh: 1: tool: not found\n",
            "./run: 3: exec: tool: not found\n",
            "./run: line 3: tool: not found",
            "zsh:1: command not found: tool\n",
            "make[2]: tool: No such file or directory\nmake[2]: *** [Makefile:2: all] Error 127\n",
            "/usr/bin/env: ‘tool’: No such file or directory\n",
            "timeout: failed to run command 'tool': No such file or directory\n",
            "Can't exec \"tool\": No such file or directory at -e line 1.\n",
            "in _execute_child\n  raise\nFileNotFoundError: [Errno 2] No such file or directory: 'tool'\n",
        ] {
            assert_eq!(named(stderr).as_deref(), Some("tool"), "{stderr}");
        }
        let too_old = "x: /lib/libc.so.6: version `GLIBC_2.38' not found (required by x)";
        assert_eq!(named(too_old).unwrap(), "libc.so.6 with GLIBC_2.38");
    }

    #[test]
    fn questions_missing_files_and_programs_that_are_here_are_not() {
        for stderr in [
            "./run: line 2: type: tool: not found\n",
            "tool: not found\n",
            "error: key: not found\n",
            "sh: 1: here: not found\n",
            "sh: 1: ./tool: not found\n",
            "./run: line 2: data.txt: No such file or directory\n",
            "cat: tool: No such file or directory\n",
            "make: x.mk: No such file or directory\nmake: *** No rule to make target 'x.mk'.  Stop.\n",
            "FileNotFoundError: [Errno 2] No such file or directory: 'data'\n",
            "OSError: libcuda.so: cannot open shared object file: No such file or directory\n",
        ] {
            assert_eq!(named(stderr), None, "{stderr}");
        }
    }
}
