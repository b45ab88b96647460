//! The shell's syntax within a word: quotes, escapes and expansions.

use super::reader::Reader;
use super::variables::is_in_name;
use crate::field::{Field, Token};
use crate::quote::Quoting;
use crate::word::{Atom, Word};

fn ends_word(byte: u8) -> bool {
    b" \t\n;&|()<>".contains(&byte)
}

/// Outside quotes, the shell splits a variable's value and expands its wildcards.
fn unquote(atom: &mut Atom) {
    match *atom {
        Atom::Quoted(b' ' | b'\t' | b'\n') => *atom = Atom::WORD_BREAK,
        Atom::Quoted(wildcard @ (b'*' | b'?' | b'[' | b']')) => *atom = Atom::Bare(wildcard),
        _ => {}
    }
}

impl Reader<'_> {
    pub(super) fn word(&mut self, begins_command: bool) -> Word {
        let mut word = Word::default();
        let mut in_subscript = false;
        while !self.peek().is_some_and(ends_word) {
            match self.next() {
                None => break,
                Some(Token::Field(index)) => {
                    let after_syntax = matches!(word.atoms.last(), Some(Atom::Unknown | Atom::Bare(b'~')));
                    let touchy = begins_command || after_syntax || matches!(self.peek(), Some(b'<' | b'>'));
                    self.quote(
                        index,
                        if in_subscript { Quoting::Arithmetic } else { Quoting::Bare { touchy } },
                    );
                    word.atoms.push(Atom::Field { index, splits: true });
                }
                Some(Token::Byte(b'\\')) => self.escaped(&mut word, |_| true),
                Some(Token::Byte(b'\'')) => self.single_quotes(&mut word),
                Some(Token::Byte(b'"')) => self.expanding_text(&mut word, None),
                Some(Token::Byte(b'`')) => self.backticks(&mut word),
                Some(Token::Byte(b'$')) if self.eat("'") => self.escape_quotes(&mut word),
                Some(Token::Byte(b'$')) => {
                    let start = word.atoms.len();
                    self.expansion(&mut word);
                    word.atoms[start..].iter_mut().for_each(unquote);
                }
                Some(Token::Byte(b'~'))
                    if word.atoms.is_empty()
                        && self.peek() == Some(b'/')
                        && let Some(home) = self.variable(b"HOME") =>
                {
                    self.needs_shell = true;
                    word.atoms.extend(home);
                }
                Some(Token::Byte(byte)) => {
                    self.needs_shell |= b"*?[{~".contains(&byte);
                    in_subscript = begins_command && byte == b'[' || in_subscript && byte != b']';
                    word.atoms.push(Atom::Bare(byte));
                }
            }
        }
        word
    }

    /// What follows a backslash, which quotes only the bytes that are `special`.
    fn escaped(&mut self, word: &mut Word, special: fn(u8) -> bool) {
        match self.peek().filter(|byte| special(*byte)) {
            Some(byte) => {
                self.next();
                word.atoms.extend((byte != b'\n').then_some(Atom::Quoted(byte)));
            }
            None => {
                self.keep_apart();
                word.atoms.push(Atom::Quoted(b'\\'));
            }
        }
    }

    /// Keeps the `\` or `$` that was just read from acting on a value that follows it.
    fn keep_apart(&mut self) {
        if let Some(Token::Field(index)) = self.tokens.first() {
            self.quote(*index, Quoting::AfterSyntax);
        }
    }

    fn single_quotes(&mut self, word: &mut Word) {
        loop {
            match self.next() {
                None => return self.needs_shell = true,
                Some(Token::Byte(b'\'')) => return,
                Some(Token::Byte(byte)) => word.atoms.push(Atom::Quoted(byte)),
                Some(Token::Field(index)) => {
                    self.quote(index, Quoting::Single);
                    word.atoms.push(Atom::Field { index, splits: false });
                }
            }
        }
    }

    fn escape_quotes(&mut self, word: &mut Word) {
        self.needs_shell = true;
        word.atoms.push(Atom::Unknown);
        loop {
            match self.next() {
                None | Some(Token::Byte(b'\'')) => return,
                Some(Token::Byte(b'\\')) => self.escaped(&mut Word::default(), |_| true),
                Some(Token::Byte(_)) => {}
                Some(Token::Field(index)) => self.quote(index, Quoting::Escapes),
            }
        }
    }

    /// The inside of double quotes, or the body of a here-document.
    pub(super) fn expanding_text(&mut self, word: &mut Word, here_document: Option<&Quoting>) {
        let mut touchy = false;
        loop {
            let token = self.next();
            match token {
                None => return self.needs_shell = true,
                Some(Token::Byte(b'"')) if here_document.is_none() => return,
                Some(Token::Byte(b'\\')) => self.escaped(word, |byte| b"\\\"$`\n".contains(&byte)),
                Some(Token::Byte(b'`')) => self.backticks(word),
                Some(Token::Byte(b'$')) => self.expansion(word),
                Some(Token::Byte(byte)) => word.atoms.push(Atom::Quoted(byte)),
                Some(Token::Field(index)) => {
                    self.quote(index, here_document.cloned().unwrap_or(Quoting::Double { touchy }));
                    word.atoms.push(Atom::Field { index, splits: false });
                }
            }
            touchy = token == Some(Token::Byte(b'$'));
        }
    }

    fn backticks(&mut self, word: &mut Word) {
        self.needs_shell = true;
        word.atoms.push(Atom::Unknown);
        let mut script = Vec::new();
        while let Some(token) = self.next().filter(|token| *token != Token::Byte(b'`')) {
            let escapes = token == Token::Byte(b'\\') && matches!(self.peek(), Some(b'\\' | b'$' | b'`'));
            script.extend(if escapes { self.next() } else { Some(token) });
        }
        self.quote_all(&script, &Quoting::Backticks);
        self.aside(&script, |reader| drop(reader.commands(false)));
    }

    /// What follows a `$`.
    fn expansion(&mut self, word: &mut Word) {
        self.needs_shell = true;
        if self.eat("((") {
            self.nested(|reader| reader.arithmetic(b')', 2));
        } else if self.eat("[") {
            self.nested(|reader| reader.arithmetic(b']', 1));
        } else if self.eat("(") {
            self.bracketed();
        } else if self.eat("{") {
            let name = self.name();
            if self.eat("}") {
                return self.substitute(&name, word);
            }
            let has_default = [":-", ":=", ":?"].into_iter().any(|operator| self.is_at(operator));
            self.note_read(&name);
            if name.is_empty() && self.is_at("#") {
                // `${#name}`. The reader of the rest takes the `#` for an operator.
                let rest = self.tokens;
                self.next();
                let name = self.name();
                self.note_read(&name);
                self.tokens = rest;
            }
            self.nested(Self::parameter);
            let is_known =
                has_default && name != b"HOME" && !matches!(self.tokens.first(), Some(Token::Field(_)));
            if let Some(value) = self.variable(&name).filter(|value| is_known && !value.is_empty()) {
                return word.atoms.extend(value);
            }
        } else {
            let name = self.name();
            if !name.is_empty() {
                return self.substitute(&name, word);
            }
            if !["$", "#", "?", "!", "@", "*", "-"].into_iter().any(|special| self.eat(special)) {
                self.keep_apart();
                return word.atoms.push(Atom::Quoted(b'$'));
            }
        }
        word.atoms.push(Atom::Unknown);
    }

    fn name(&mut self) -> Vec<u8> {
        let mut name = Vec::new();
        while let Some(byte) = self.peek().filter(|byte| is_in_name(*byte)) {
            self.next();
            name.push(byte);
        }
        name
    }

    fn variable(&self, name: &[u8]) -> Option<Vec<Atom>> {
        let (_, value) = self.variables.iter().rfind(|(known, _)| known == name)?;
        Some(value.iter().copied().map(Atom::Quoted).collect())
    }

    fn substitute(&mut self, name: &[u8], word: &mut Word) {
        self.note_read(name);
        let number = match name {
            b"POTLUCK_TASK" | b"PARALLEL_SEQ" => Some(Field::Task),
            b"PARALLEL_JOBSLOT" => Some(Field::Slot),
            _ => None,
        };
        self.reading.fields.extend(number);
        self.reading.quoting.extend(number.map(|_| Vec::new()));
        let begins_path = word.atoms.is_empty() && (self.peek() == Some(b'/') || self.peek() == Some(b'"'));
        let known = match name {
            _ if matches!(self.tokens.first(), Some(Token::Field(_))) => None,
            b"PWD" if begins_path => Some(vec![Atom::Quoted(b'.')]),
            b"HOME" if !begins_path => None,
            _ if number.is_some() => {
                Some(vec![Atom::Field { index: self.reading.fields.len() - 1, splits: false }])
            }
            _ => self.variable(name),
        };
        word.under_home |= name == b"HOME";
        word.atoms.extend(known.unwrap_or_else(|| vec![Atom::Unknown]));
    }

    /// The rest of `${name...}`. Offsets and subscripts are arithmetic; all else is a word.
    fn parameter(&mut self) {
        if self.eat("[") {
            self.arithmetic(b']', 1);
        }
        let operators = [":-", ":=", ":+", ":?", "-", "=", "+", "?", "%", "/", "^", ","];
        let takes_word = operators.into_iter().any(|operator| self.eat(operator)) || self.eat("#");
        if !takes_word {
            return self.arithmetic(b'}', 1);
        }
        let ignored = &mut Word::default();
        loop {
            match self.next() {
                None | Some(Token::Byte(b'}')) => return,
                Some(Token::Byte(b'\\')) => self.escaped(ignored, |_| true),
                Some(Token::Byte(b'"')) => self.expanding_text(ignored, None),
                Some(Token::Byte(b'`')) => self.backticks(ignored),
                Some(Token::Byte(b'$')) => self.expansion(ignored),
                // Whether these quote depends on the quotes around the whole, so only plain values may stand here.
                Some(Token::Byte(b'\'')) => self.arithmetic(b'\'', 1),
                Some(Token::Byte(b'[')) => return self.arithmetic(b'}', 1),
                Some(Token::Byte(_)) => {}
                Some(Token::Field(index)) => self.quote(index, Quoting::Parameter),
            }
        }
    }

    /// Reads until `open` brackets have been closed.
    pub(super) fn arithmetic(&mut self, close: u8, mut open: usize) {
        let ignored = &mut Word::default();
        while open > 0 {
            match self.next() {
                None => return,
                Some(Token::Field(index)) => self.quote(index, Quoting::Arithmetic),
                Some(Token::Byte(byte)) if byte == close => open -= 1,
                Some(Token::Byte(b'$')) => self.expansion(ignored),
                Some(Token::Byte(b'`')) => self.backticks(ignored),
                Some(Token::Byte(first)) if is_in_name(first) => {
                    let name = [vec![first], self.name()].concat();
                    self.note_read(&name);
                    self.reading.variables.changed.insert(name.into());
                }
                Some(Token::Byte(byte)) => open += usize::from(matches!(&[byte, close], b"()" | b"[]")),
            }
        }
    }
}
