//! The shell's syntax between words: operators, redirections and here-documents.

use std::mem;

use bstr::{BString, ByteSlice};

use super::reader::Reader;
use super::variables::{Assigned, Assignment, Effect, Operator};
use crate::field::Token;
use crate::quote::Quoting;
use crate::word::{Atom, Role, Word};

/// Keywords that a command follows.
const OPENERS: &str = "! { if then elif else while until do time coproc";
const BUILTINS: &str = ". : [ [[ ]] } alias bg bind break builtin caller case cd command compgen complete \
    compopt continue declare dirs disown done echo enable esac eval exec exit export false fc fg fi for \
    function getopts hash help history in jobs kill let local logout mapfile popd printf pushd pwd read \
    readarray readonly return select set shift shopt source suspend test times trap true type typeset ulimit \
    umask unalias unset wait";
/// Programs that run one of their arguments.
const WRAPPERS: &str = "command env exec ionice nice nohup setsid stdbuf taskset timeout xargs";

fn is_among(names: &str, name: &[u8]) -> bool {
    names.as_bytes().split(|byte| *byte == b' ').any(|known| known == name)
}

/// Keywords included.
pub fn is_builtin(name: &[u8]) -> bool {
    is_among(BUILTINS, name) || is_among(OPENERS, name)
}

pub fn is_shell(program: &[u8]) -> bool {
    is_among("sh bash dash ksh zsh", program.rsplit_str("/").next().unwrap_or(program))
}

/// `-c`, alone or among other letters.
pub fn is_script_flag(word: &[u8]) -> bool {
    matches!(word, [b'-', letters @ ..] if letters.contains(&b'c') && letters.iter().all(u8::is_ascii_alphabetic))
}

impl Reader<'_> {
    /// Reads to the end, or if `bracketed` to the closing bracket. Returns the last command's words.
    pub(super) fn commands(&mut self, bracketed: bool) -> Vec<Word> {
        let outer = (self.folders.clone(), self.assigned.clone());
        let (mut command, mut assignments) = (Vec::new(), Vec::new());
        // In a `case`, `)` ends a pattern. Between `[[` and `]]`, `<` and `>` compare.
        let (mut open_cases, mut in_test) = (0_usize, false);
        while !self.tokens.is_empty() {
            if self.eat(" ") || self.eat("\t") || self.eat("\\\n") {
                continue;
            }
            if !matches!(self.peek(), Some(b'#' | b'\n' | b';' | b'&' | b'|' | b'(' | b')' | b'<' | b'>')) {
                let word = self.word(command.is_empty());
                let text = word.literal().unwrap_or_default();
                let is_descriptor = !text.is_empty() && text.iter().all(u8::is_ascii_digit);
                match &text[..] {
                    _ if is_descriptor && matches!(self.peek(), Some(b'<' | b'>')) => continue,
                    b"case" if command.is_empty() => open_cases += 1,
                    b"esac" if command.is_empty() => open_cases = open_cases.saturating_sub(1),
                    b"[[" if command.is_empty() => in_test = true,
                    b"]]" => in_test = false,
                    _ => {}
                }
                if command.is_empty() {
                    self.assigned.begin_command(&text);
                }
                let assignment = self.assignment(&word);
                if command.is_empty() && (is_among(OPENERS, &text) || assignment.is_some()) {
                    assignments.extend(assignment);
                    self.needs_shell = true;
                    self.keep(word, Role::Argument);
                } else {
                    command.push(word);
                }
                continue;
            }
            self.needs_shell = true;
            if self.eat("#") {
                let comment = self.rest_of_line();
                self.quote_all(comment, &Quoting::Comment);
            } else if in_test {
                self.next();
            } else if self.eat("<(") || self.eat(">(") {
                self.bracketed();
            } else if !self.redirection() {
                let ends_command = !command.is_empty() || !assignments.is_empty();
                // Assignments before a program are for that program alone.
                let assignments = mem::take(&mut assignments);
                let sets = self.finish(&mem::take(&mut command)).unwrap_or(assignments);
                let token = self.next();
                let operator = match token {
                    Some(Token::Byte(b'&')) if self.eat("&") => Operator::And,
                    Some(Token::Byte(b'|')) if self.eat("|") => Operator::Or,
                    Some(Token::Byte(b'&')) => Operator::Background,
                    Some(Token::Byte(b'|')) => Operator::Pipe,
                    _ => Operator::Sequence,
                };
                if ends_command || operator != Operator::Sequence {
                    self.assigned.end_command(sets, operator);
                }
                match token {
                    Some(Token::Byte(b'(')) if self.eat("(") => {
                        self.nested(|reader| reader.arithmetic(b')', 2))
                    }
                    Some(Token::Byte(b'(')) => self.bracketed(),
                    Some(Token::Byte(b')')) if bracketed && open_cases == 0 => break,
                    Some(Token::Byte(b')')) => self.assigned.begin_branch(),
                    Some(Token::Byte(b'\n')) => self.here_document_bodies(),
                    _ => {}
                }
            }
        }
        self.finish(&command);
        (self.folders, self.assigned) = outer;
        command
    }

    /// The variable that the word would set, if it began a command.
    fn assignment(&mut self, word: &Word) -> Option<BString> {
        let Assignment { name, replaces } = Assignment::of(word)?;
        if !replaces {
            self.note_read(&name);
        }
        self.reading.variables.changed.insert(name.clone());
        Some(name)
    }

    pub(super) fn bracketed(&mut self) {
        self.nested(|reader| drop(reader.commands(true)));
    }

    fn redirection(&mut self) -> bool {
        let operators = ["&>>", "&>", ">>", ">|", ">&", ">", "<<<", "<<-", "<<", "<&", "<>", "<"];
        let Some(operator) = operators.into_iter().find(|operator| self.eat(operator)) else { return false };
        while self.eat(" ") || self.eat("\t") {}
        let target = self.word(false);
        let is_descriptor = |text: Vec<u8>| text.iter().all(|byte| byte.is_ascii_digit() || *byte == b'-');
        match operator {
            "<<" | "<<-" => self.here_documents.push(target),
            ">&" | "<&" if target.literal().is_some_and(is_descriptor) => {}
            "&>>" | ">>" => self.keep(target, Role::Appended),
            "&>" | ">|" | ">&" | ">" => self.keep(target, Role::Written),
            "<>" => {
                self.keep(target.clone(), Role::Argument);
                self.keep(target, Role::Written);
            }
            _ => self.keep(target, Role::Argument),
        }
        true
    }

    fn here_document_bodies(&mut self) {
        for word in mem::take(&mut self.here_documents) {
            let delimiter = word.literal().unwrap_or_default();
            let ending: Vec<_> = delimiter.iter().copied().map(Token::Byte).collect();
            let (start, mut length) = (self.tokens, 0);
            while !self.tokens.is_empty() {
                let line = self.rest_of_line();
                self.next();
                if line.iter().skip_while(|token| **token == Token::Byte(b'\t')).eq(&ending) {
                    break;
                }
                length = start.len() - self.tokens.len();
            }
            let expands = word.atoms.iter().all(|atom| matches!(atom, Atom::Bare(_)));
            let quoting = Quoting::HereDocument { delimiter, expands };
            if expands {
                self.aside(&start[..length], |reader| {
                    reader.expanding_text(&mut Word::default(), Some(&quoting))
                });
            } else {
                self.quote_all(&start[..length], &quoting);
            }
        }
    }

    fn keep(&mut self, word: Word, role: Role) {
        self.reading.words.extend(Word { role, folders: self.folders.clone(), ..word }.alternatives());
    }

    /// Takes note of one simple command, if there is one, and returns the variables that it sets.
    fn finish(&mut self, command: &[Word]) -> Option<Vec<BString>> {
        let texts: Vec<_> = command.iter().map(|word| word.literal().unwrap_or_default()).collect();
        let program = texts.first()?;
        let wraps = is_among(WRAPPERS, program);
        let shell = texts.iter().position(|text| is_shell(text)).unwrap_or(texts.len());
        let script = (shell..texts.len()).find(|at| is_script_flag(&texts[*at])).map(|flag| flag + 1);
        let compares =
            |at: usize| texts.get(at).is_some_and(|text| is_among("-eq -ne -lt -le -gt -ge", text));
        for (at, word) in command.iter().enumerate() {
            if program == b"let" || program == b"[[" && (compares(at + 1) || compares(at.saturating_sub(1))) {
                word.field_indices().for_each(|field| self.quote(field, Quoting::Arithmetic));
            }
            if Some(at) == script && word.atoms.iter().any(|atom| atom.byte().is_some()) {
                self.inner_script(word);
            } else if Some(at) == script || program == b"eval" {
                self.reading.variables.runs_arguments |= word.field_indices().next().is_some();
            }
            self.keep(word.clone(), if at == 0 || wraps { Role::Program } else { Role::Argument });
        }
        if program == b"cd" {
            match command.get(1).filter(|_| texts[1] != b"-") {
                Some(folder) => self.folders.push(folder.atoms.clone()),
                None => drop(self.folders.pop()),
            }
        }
        self.reading.variables.changes_any |= is_among(". source eval", program);
        if is_among("eval trap", program) {
            let texts =
                command[1..].iter().map(|word| word.atoms.iter().map(|atom| atom.byte().unwrap_or(b'-')));
            let code = texts.flat_map(|text| text.chain([b' '])).map(Token::Byte);
            self.evaluated(&code.collect::<Vec<_>>());
        }
        let Effect { reads, sets } = Effect::of(command, &texts);
        reads.iter().for_each(|name| self.note_read(name));
        self.reading.variables.changed.extend(sets.iter().cloned());
        Some(sets)
    }

    /// The script of `sh -c`, in which a value must be quoted once more.
    fn inner_script(&mut self, script: &Word) {
        let mut tokens = Vec::new();
        for atom in &script.atoms {
            match *atom {
                Atom::Bare(byte) | Atom::Quoted(byte) => tokens.push(Token::Byte(byte)),
                Atom::Field { index, .. } => tokens.push(Token::Field(index)),
                Atom::Unknown => tokens.extend(b"${_}".map(Token::Byte)),
            }
        }
        self.aside(&tokens, |reader| {
            // What the outer shell has set reaches this one only if the name is exported.
            reader.assigned = Assigned::default();
            reader.commands(false);
        });
    }
}
