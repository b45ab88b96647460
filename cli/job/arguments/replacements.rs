//! The replacement strings that a node does not know: other spellings, `--plus`, Perl, and words that are repeated for
//! each argument. Their values are worked out here, and go with the job as plain text.

use std::ffi::OsString;
use std::os::unix::ffi::OsStrExt;

use anyhow::{Context, bail, ensure};
use bstr::{BString, ByteSlice};
use potluck_bag::{LITERAL_BRACE, List, Sources, computed_field, cut_path};
use potluck_project::shown;
use potluck_proto::TaskSet;

use super::options::StringOptions;
use super::perl::Perl;
use super::plus::{Plus, Task};

const PERL_BRACES: &[u8] = b"{==}";

pub struct Replacements {
    /// Each with the standard string that it stands for.
    spellings: Vec<(BString, &'static str)>,
    /// Each with its Perl expression.
    tags: Vec<(BString, BString)>,
    /// Around a Perl expression, if those count.
    parens: Option<(BString, BString)>,
    knows_plus: bool,
    perl: Perl,
    formulas: Vec<Formula>,
}

/// One computed field.
struct Formula {
    /// The argument that it is of, from 1, or from the end if negative. With 0 it gives a word for each.
    position: i32,
    pieces: Vec<Piece>,
}

#[derive(Clone)]
enum Piece {
    Text(u8),
    /// A string that a node knows, without its braces.
    Standard(BString),
    Plus(Plus),
    Perl(usize),
}

/// A piece of a template, with the position that it names.
type Token = (Piece, i32);

impl Piece {
    fn is_of_each(&self) -> bool {
        match self {
            Self::Text(_) => false,
            Self::Standard(inside) => cut_path(inside, b"").is_some(),
            Self::Plus(plus) => !plus.is_of_task(),
            Self::Perl(_) => true,
        }
    }
}

/// The number that begins it, or else 0, and the rest.
fn split_position(inside: &[u8]) -> (i32, &[u8]) {
    let sign = usize::from(inside.starts_with(b"-"));
    let end = sign + inside[sign..].iter().take_while(|byte| byte.is_ascii_digit()).count();
    match inside[..end].to_str().ok().and_then(|digits| digits.parse().ok()) {
        Some(position) if position != 0 => (position, &inside[end..]),
        _ => (0, inside),
    }
}

impl Replacements {
    pub fn new(options: &StringOptions, runs_perl_in_braces: bool) -> anyhow::Result<Self> {
        let bytes = |text: &OsString| BString::from(text.as_bytes());
        let others = [
            (&options.replace, ""),
            (&options.extensionreplace, "."),
            (&options.basenamereplace, "/"),
            (&options.dirnamereplace, "//"),
            (&options.basenameextensionreplace, "/."),
            (&options.seqreplace, "#"),
            (&options.slotreplace, "%"),
        ];
        let mut spellings = Vec::from_iter(
            others.into_iter().filter_map(|(own, standard)| Some((bytes(own.as_ref()?), standard))),
        );
        ensure!(spellings.iter().all(|(own, _)| !own.is_empty()), "a replacement string cannot be empty");
        spellings.sort_by_key(|(own, _)| std::cmp::Reverse(own.len()));
        let mut tags = Vec::new();
        for definition in &options.rpl {
            let (tag, code) =
                definition.as_bytes().trim_ascii().split_once_str(" ").context("write --rpl 'TAG PERL'")?;
            ensure!(
                !tag.contains(&b'('),
                "potluck lacks GNU parallel's --rpl with (groups) in a tag; write {{= PERL =}}, or try --plus"
            );
            tags.push((tag.into(), code.into()));
        }
        tags.sort_by_key(|(tag, _): &(BString, _)| std::cmp::Reverse(tag.len()));
        let parens = options.parens.as_ref().map(bytes).or(runs_perl_in_braces.then(|| PERL_BRACES.into()));
        ensure!(
            parens.as_ref().is_none_or(|both| both.len() >= 2),
            "--parens takes an opening and a closing half"
        );
        let parens = parens.map(|both| (both[..both.len() / 2].into(), both[both.len() / 2..].into()));
        Ok(Self {
            spellings,
            tags,
            parens,
            knows_plus: options.plus,
            perl: Perl::default(),
            formulas: Vec::new(),
        })
    }

    pub fn has_perl_in_braces(text: &[u8]) -> bool {
        text.split_once_str("{=").is_some_and(|(_, rest)| rest.contains_str("=}"))
    }

    /// The template as a node must read it.
    pub fn rewrite(&mut self, template: &[u8]) -> anyhow::Result<BString> {
        let tokens = self.tokens(template)?;
        Ok(self.write(&tokens))
    }

    /// The same for a word of the command, in which each of its own words is repeated for every argument. If it is
    /// `quoted`, it is one word.
    pub fn rewrite_repeating(&mut self, template: &[u8], quoted: bool) -> anyhow::Result<BString> {
        let (tokens, mut text) = (self.tokens(template)?, BString::default());
        let is_among = |token: &Token, bytes: &[u8]| {
            !quoted && matches!(token.0, Piece::Text(byte) if bytes.contains(&byte))
        };
        let is_break = |token: &Token| is_among(token, b" \t\n;|&<>()");
        for word in tokens.chunk_by(|a, b| !is_break(a) && !is_break(b)) {
            if word.len() == 1 || !word.iter().any(|(piece, position)| piece.is_of_each() && *position == 0) {
                text.extend(self.write(word).iter());
                continue;
            }
            let is_plain = |token: &Token| match token {
                (Piece::Standard(inside), _) => token.0.is_of_each() || inside == "#",
                (_, position) => *position == 0 && !is_among(token, b"'\"\\`$*?[]{}~"),
            };
            ensure!(
                word.iter().all(is_plain),
                "in {}, a word that is repeated for each argument has quotes, wildcards or other shell syntax; leave those \
                 out, as arguments need no quotes, or loop over {{}} with `for`",
                shown(template)
            );
            text.extend(self.field(0, word.iter().map(|(piece, _)| piece.clone()).collect()).iter());
        }
        Ok(text)
    }

    /// Of a rewritten command: its length with no argument, how often it has each, and what else each adds.
    pub fn cost(&self, command: &[BString]) -> (usize, usize, usize) {
        let line = bstr::join(" ", command);
        let standard = ["{}", "{.}", "{/}", "{//}", "{/.}"]
            .iter()
            .map(|field| line.find_iter(field).count())
            .sum::<usize>();
        let used = self
            .formulas
            .iter()
            .enumerate()
            .filter(|(index, it)| it.position == 0 && line.contains_str(computed_field(*index)));
        let (of_each, around): (Vec<_>, Vec<_>) =
            used.flat_map(|(_, it)| &it.pieces).partition(|piece| piece.is_of_each());
        (line.len(), (standard + of_each.len()).max(1), around.len())
    }

    fn tokens(&mut self, mut text: &[u8]) -> anyhow::Result<Vec<Token>> {
        let mut tokens = Vec::new();
        while let Some(&first) = text.first() {
            let (token, length) = self.token(text)?.unwrap_or(((Piece::Text(first), 0), 1));
            tokens.push(token);
            text = &text[length..];
        }
        Ok(tokens)
    }

    /// The replacement string that begins the text, and its length.
    fn token(&mut self, text: &[u8]) -> anyhow::Result<Option<(Token, usize)>> {
        if let Some((open, close)) = &self.parens
            && let Some((code, _)) = text.strip_prefix(&open[..]).and_then(|rest| rest.split_once_str(close))
        {
            let ((position, expression), length) =
                (split_position(code), open.len() + code.len() + close.len());
            return Ok(Some(((Piece::Perl(self.perl.add(expression)), position), length)));
        } else if let Some((tag, code)) = self.tags.iter().find(|(tag, _)| text.starts_with(tag)) {
            return Ok(Some(((Piece::Perl(self.perl.add(code)), 0), tag.len())));
        } else if let Some((own, standard)) = self.spellings.iter().find(|(own, _)| text.starts_with(own)) {
            return Ok(Some(((Piece::Standard((*standard).into()), 0), own.len())));
        }
        let Some(rest) = text.strip_prefix(b"{") else { return Ok(None) };
        let Some(inside) = rest.find_byteset("{}").filter(|end| rest[*end] == b'}').map(|end| &rest[..end])
        else {
            return Ok(None);
        };
        let ((position, kind), length) = (split_position(inside), inside.len() + 2);
        let tag = [b"{", kind, b"}"].concat();
        let token = if let Some((_, code)) = self.tags.iter().find(|(known, _)| *known == tag) {
            (Piece::Perl(self.perl.add(code)), position)
        } else if self.spellings.iter().any(|(_, standard)| inside == standard.as_bytes()) {
            return Ok(None);
        } else if let Some(plus) = if self.knows_plus { Plus::parse(kind)? } else { None } {
            (Piece::Plus(plus), position)
        } else if cut_path(kind, b"").is_some() || matches!(inside, b"#" | b"%") {
            (Piece::Standard(inside.into()), 0)
        } else {
            return Ok(None);
        };
        Ok(Some((token, length)))
    }

    fn write(&mut self, tokens: &[Token]) -> BString {
        let mut text = BString::default();
        for (at, (piece, position)) in tokens.iter().enumerate() {
            let spells = |standard: &str| {
                let bytes = tokens[at + 1..]
                    .iter()
                    .map(|(piece, _)| if let Piece::Text(byte) = piece { *byte } else { 0 });
                bytes.take(standard.len() + 1).eq(standard.bytes().chain(*b"}"))
            };
            match piece {
                Piece::Text(b'{') if self.spellings.iter().any(|(_, standard)| spells(standard)) => {
                    text.extend(LITERAL_BRACE)
                }
                Piece::Text(byte) => text.push(*byte),
                Piece::Standard(inside) => text.extend([b"{", &inside[..], b"}"].concat()),
                _ => text.extend(self.field(*position, vec![piece.clone()]).iter()),
            }
        }
        text
    }

    fn field(&mut self, position: i32, pieces: Vec<Piece>) -> BString {
        self.formulas.push(Formula { position, pieces });
        computed_field(self.formulas.len() - 1)
    }

    pub fn field_count(&self) -> usize {
        self.formulas.len()
    }

    /// The values of each field for these tasks, and the tasks that an expression skips. In a stream, they follow that
    /// many `earlier` ones.
    pub fn compute(
        &mut self,
        sources: &Sources,
        earlier: Option<u64>,
    ) -> anyhow::Result<(Vec<List>, TaskSet)> {
        let (mut lists, mut skipped) = (vec![List::default(); self.formulas.len()], TaskSet::new());
        let count = if lists.is_empty() { 0 } else { sources.task_count() };
        for index in 1..=count {
            let arguments = sources.cells(index);
            let task = Task {
                arguments: &arguments,
                number: earlier.unwrap_or(0) + index,
                total: earlier.is_none().then_some(count),
            };
            for (formula, list) in self.formulas.iter().zip(&mut lists) {
                let words = formula.words(&mut self.perl, &task)?;
                if words.is_none() && earlier.is_some() {
                    bail!("a stream cannot skip a task; filter its lines before they arrive, as with grep");
                }
                skipped.extend(words.is_none().then_some(index..index + 1));
                list.push(words.iter().flatten().map(|word| &word[..]))
                    .context("cannot hold the values of a replacement string")?;
            }
        }
        Ok((lists, skipped))
    }
}

impl Formula {
    /// Nothing if the task is to be skipped.
    fn words(&self, perl: &mut Perl, task: &Task) -> anyhow::Result<Option<Vec<BString>>> {
        let (all, skip) = (task.arguments, (self.position.unsigned_abs() as usize).saturating_sub(1));
        let values = match self.position {
            0 if !all.is_empty() && self.pieces.iter().any(Piece::is_of_each) => {
                Vec::from_iter(all.iter().map(|it| &it[..]))
            }
            ..0 => vec![all.iter().rev().nth(skip).map_or(&[][..], |it| it)],
            _ => vec![all.get(skip).map_or(&[][..], |it| it)],
        };
        let mut words = Vec::new();
        for value in values {
            let mut word = BString::default();
            for piece in &self.pieces {
                let text = match piece {
                    Piece::Text(byte) => Some([*byte].into()),
                    Piece::Standard(inside) => Some(
                        cut_path(inside, value).map_or_else(|| task.number.to_string().into(), BString::from),
                    ),
                    Piece::Plus(plus) => plus.apply(value, task)?,
                    Piece::Perl(index) => perl.apply(*index, value, task)?,
                };
                let Some(text) = text else { return Ok(None) };
                word.extend(text.iter());
            }
            words.push(word);
        }
        Ok(Some(words))
    }
}
