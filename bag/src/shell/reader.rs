//! A place in a template, and what has been read up to it.

use bstr::BString;

use super::variables::{Assigned, Uses};
use crate::field::{Field, Token};
use crate::quote::Quoting;
use crate::word::{Atom, Word};

#[derive(Debug, Default)]
pub struct Reading {
    pub fields: Vec<Field>,
    /// For each field, the quoting that it stands in, outermost first.
    pub quoting: Vec<Vec<Quoting>>,
    /// Those of nested commands too.
    pub words: Vec<Word>,
    /// The command's own words, if it is one program with plain arguments.
    pub simple: Option<Vec<Word>>,
    pub variables: Uses,
    /// Nested past the limit, so some of it was not read.
    pub too_deep: bool,
}

pub(super) struct Reader<'a> {
    pub tokens: &'a [Token],
    pub variables: &'a [(BString, BString)],
    pub reading: &'a mut Reading,
    pub needs_shell: bool,
    depth: usize,
    /// Where the `cd` commands so far have led.
    pub folders: Vec<Vec<Atom>>,
    /// Delimiters of here-documents that begin after the next newline.
    pub here_documents: Vec<Word>,
    pub assigned: Assigned,
}

impl<'a> Reader<'a> {
    pub fn new(tokens: &'a [Token], variables: &'a [(BString, BString)], reading: &'a mut Reading) -> Self {
        let (folders, here_documents, assigned) = Default::default();
        Self { tokens, variables, reading, needs_shell: false, depth: 0, folders, here_documents, assigned }
    }

    /// Reads other text that the shell will run or expand, such as the inside of backticks.
    pub fn aside(&mut self, tokens: &[Token], read: impl FnOnce(&mut Reader)) {
        let mut reader = Reader::new(tokens, self.variables, self.reading);
        (reader.depth, reader.folders) = (self.depth, self.folders.clone());
        reader.assigned = self.assigned.clone();
        reader.nested(read);
    }

    /// Reads text that `eval` or its like will run, only for the variables that it takes.
    pub fn evaluated(&mut self, tokens: &[Token]) {
        let mut reading = Reading::default();
        let mut reader = Reader::new(tokens, &[], &mut reading);
        reader.depth = self.depth;
        reader.nested(|reader| drop(reader.commands(false)));
        reading.variables.read.iter().for_each(|name| self.note_read(name));
    }

    pub fn note_read(&mut self, name: &[u8]) {
        if !name.is_empty() && !self.assigned.contains(name) {
            self.reading.variables.read.insert(name.into());
        }
    }

    pub fn nested(&mut self, read: impl FnOnce(&mut Self)) {
        if self.depth == potluck_proto::limits::SHELL_NESTING {
            (self.reading.too_deep, self.tokens) = (true, &[]);
            return;
        }
        self.depth += 1;
        read(self);
        self.depth -= 1;
    }

    pub fn next(&mut self) -> Option<Token> {
        self.tokens.split_off_first().copied()
    }

    pub fn peek(&self) -> Option<u8> {
        match self.tokens.first() {
            Some(Token::Byte(byte)) => Some(*byte),
            _ => None,
        }
    }

    pub fn is_at(&self, text: &str) -> bool {
        self.tokens.iter().take(text.len()).copied().eq(text.bytes().map(Token::Byte))
    }

    pub fn eat(&mut self, text: &str) -> bool {
        let found = self.is_at(text);
        if found {
            self.tokens = &self.tokens[text.len()..];
        }
        found
    }

    pub fn rest_of_line(&mut self) -> &'a [Token] {
        let end = self.tokens.iter().position(|token| *token == Token::Byte(b'\n'));
        let line;
        (line, self.tokens) = self.tokens.split_at(end.unwrap_or(self.tokens.len()));
        line
    }

    pub fn quote(&mut self, field: usize, quoting: Quoting) {
        self.reading.quoting[field].push(quoting);
    }

    pub fn quote_all(&mut self, tokens: &[Token], quoting: &Quoting) {
        for token in tokens {
            if let Token::Field(field) = token {
                self.quote(*field, quoting.clone());
            }
        }
    }
}
