//! Follows which variables a script takes from its environment, and which it sets itself.

use std::collections::BTreeSet;

use bstr::BString;

use crate::word::{Atom, Word};

/// What a whole script does with variables.
#[derive(Debug, Default)]
pub struct Uses {
    /// Those that it may read before it has set them.
    pub read: BTreeSet<BString>,
    /// Those that it may change.
    pub changed: BTreeSet<BString>,
    /// It runs code that is not in sight, which may change any.
    pub changes_any: bool,
    /// It runs an argument as code, as `sh -c {}` does.
    pub runs_arguments: bool,
}

/// The variables that are sure to have been set at one place in a script. In doubt a variable is not among
/// them, since one that travels in vain does less harm than one that is missed.
#[derive(Clone, Default)]
pub struct Assigned {
    names: Vec<BString>,
    /// How many there were where each open block began.
    blocks: Vec<usize>,
    /// How many there were at the first `&&`, `||` or `|` of the present list.
    before_condition: Option<usize>,
}

/// What ends a command.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Operator {
    And,
    Or,
    Pipe,
    Background,
    Sequence,
}

impl Assigned {
    pub fn contains(&self, name: &[u8]) -> bool {
        self.names.iter().any(|known| known == name)
    }

    /// Takes the first word of a command, which may be a keyword.
    pub fn begin_command(&mut self, word: &[u8]) {
        match word {
            b"if" | b"while" | b"until" | b"for" | b"select" | b"case" | b"{" => {
                self.blocks.push(self.before_condition.take().unwrap_or(self.names.len()));
            }
            b"elif" | b"else" => self.begin_branch(),
            b"fi" | b"done" | b"esac" | b"}" => {
                self.begin_branch();
                self.blocks.pop();
            }
            _ => {}
        }
    }

    pub fn begin_branch(&mut self) {
        self.names.truncate(self.blocks.last().copied().unwrap_or(0));
    }

    pub fn end_command(&mut self, names: Vec<BString>, operator: Operator) {
        if !matches!(operator, Operator::Pipe | Operator::Background) {
            self.names.extend(names);
        }
        if let Some(count) = self.before_condition.take_if(|_| operator != Operator::And) {
            self.names.truncate(count);
        }
        if matches!(operator, Operator::And | Operator::Or | Operator::Pipe) {
            self.before_condition.get_or_insert(self.names.len());
        }
    }
}

pub fn is_in_name(byte: u8) -> bool {
    byte.is_ascii_alphanumeric() || byte == b'_'
}

/// A word such as `x=1`, `x+=1` or `x[0]=1`.
pub struct Assignment {
    pub name: BString,
    /// Nothing is left of the old value.
    pub replaces: bool,
}

impl Assignment {
    pub fn of(word: &Word) -> Option<Self> {
        let in_name = |atom: &Atom| matches!(atom, Atom::Bare(byte) if is_in_name(*byte));
        let (name, rest) = word.atoms.split_at(word.atoms.iter().position(|atom| !in_name(atom))?);
        let replaces = match rest {
            _ if name.is_empty() => return None,
            [Atom::Bare(b'='), ..] => true,
            [Atom::Bare(b'['), ..] | [Atom::Bare(b'+'), Atom::Bare(b'='), ..] => false,
            _ => return None,
        };
        Some(Self { name: name.iter().filter_map(|atom| atom.byte()).collect(), replaces })
    }
}

/// What one simple command does with the variables that it names without a `$`.
#[derive(Default)]
pub struct Effect {
    pub reads: Vec<BString>,
    pub sets: Vec<BString>,
}

impl Effect {
    /// `texts` are the words' literal texts.
    pub fn of(command: &[Word], texts: &[Vec<u8>]) -> Self {
        let Some((program, arguments)) = texts.split_first() else { return Self::default() };
        let is_name = |text: &&Vec<u8>| !text.is_empty() && text.iter().copied().all(is_in_name);
        let names = || arguments.iter().filter(is_name).map(|name| BString::from(&name[..]));
        let after = |flag: &str| {
            let pairs = texts.windows(2).filter(|pair| pair[0] == flag.as_bytes());
            pairs.map(|pair| BString::from(&pair[1][..])).collect()
        };
        let (reads, sets) = match &program[..] {
            b"for" | b"select" => (Vec::new(), names().take(1).collect()),
            b"read" | b"mapfile" | b"readarray" | b"getopts" | b"unset" => (Vec::new(), names().collect()),
            b"printf" => (Vec::new(), after("-v")),
            b"printenv" => (names().collect(), Vec::new()),
            b"test" | b"[" => (after("-v"), Vec::new()),
            // Its comparisons of numbers are arithmetic.
            b"[[" => {
                let compared = texts.windows(2).filter(|pair| pair.iter().any(|text| text.starts_with(b"-")));
                (compared.flatten().filter(is_name).map(|name| name[..].into()).collect(), Vec::new())
            }
            b"let" => {
                let names = arguments.iter().flat_map(|text| text.split(|byte| !is_in_name(*byte)));
                (names.map(BString::from).collect(), Vec::new())
            }
            b"export" | b"declare" | b"typeset" | b"readonly" | b"local" => {
                let assigned = command.iter().filter_map(Assignment::of).filter(|it| it.replaces);
                (names().collect(), assigned.map(|it| it.name).collect())
            }
            _ => return Self::default(),
        };
        Self { reads, sets }
    }
}
