//! A command template, read once, from which each task's command is made.

use bstr::{BString, ByteSlice};
use potluck_proto::{Command, printable};

use crate::field::{Field, Syntax, Token, Values};
use crate::quote::{self, Quoting, Unquotable};
use crate::shell::{self, Reading, Uses};
use crate::word::Word;

#[derive(Debug)]
pub struct Script {
    tokens: Vec<Token>,
    reading: Reading,
}

impl Script {
    /// The words are joined into one line of shell, unless they are `quoted`.
    pub fn from_template(
        words: &[BString],
        quoted: bool,
        append_arguments: bool,
        syntax: &Syntax,
        variables: &[(BString, BString)],
    ) -> Self {
        let (mut tokens, mut fields) = (Vec::new(), Vec::new());
        for (at, word) in words.iter().enumerate() {
            tokens.extend((at > 0).then_some(Token::Byte(b' ')));
            if quoted || is_whole_script(words, at) {
                tokens.extend(quoted_tokens(word, syntax, &mut fields));
            } else {
                tokens.extend(syntax.tokens(word, &mut fields));
            }
        }
        if fields.is_empty() && append_arguments {
            tokens.extend(syntax.tokens(b" {}", &mut fields));
        }
        Self { reading: shell::read(&tokens, fields, variables), tokens }
    }

    /// A command with no replacement strings.
    pub fn from_line(line: &[u8], variables: &[(BString, BString)]) -> Self {
        let tokens: Vec<_> = line.iter().copied().map(Token::Byte).collect();
        Self { reading: shell::read(&tokens, Vec::new(), variables), tokens }
    }

    pub fn words(&self) -> &[Word] {
        &self.reading.words
    }

    pub fn fields(&self) -> &[Field] {
        &self.reading.fields
    }

    pub fn variables(&self) -> &Uses {
        &self.reading.variables
    }

    pub fn uses_slot(&self) -> bool {
        self.fields().contains(&Field::Slot) || self.variables().read.contains(b"PARALLEL_JOBSLOT".as_bstr())
    }

    /// What GNU parallel tells each of its jobs. A slot's number is settled only for a command that uses it.
    pub fn numbers(&self, values: Values) -> impl Iterator<Item = (BString, BString)> {
        let slot = self.uses_slot().then_some(("PARALLEL_JOBSLOT", values.slot.into()));
        let numbers = [("PARALLEL_SEQ", values.number())].into_iter().chain(slot);
        numbers.map(|(name, number)| (name.into(), number.to_string().into()))
    }

    pub fn is_too_deep(&self) -> bool {
        self.reading.too_deep
    }

    pub fn command(&self, values: Values) -> Command {
        let quoted_once = || self.reading.quoting.iter().all(|layers| layers.len() == 1);
        if let Some(words) = self.reading.simple.as_ref().filter(|_| quoted_once()) {
            let arguments = words.iter().flat_map(|word| word.arguments(self.fields(), values));
            let arguments: Vec<BString> = arguments.map(BString::from).collect();
            if runs_without_shell(&arguments) {
                return Command::Direct(arguments);
            }
        }
        Command::Shell(self.text(values).into())
    }

    /// The command as bash reads it. If a value cannot be kept as text, a command that fails and says so.
    pub fn text(&self, values: Values) -> Vec<u8> {
        let (mut prelude, mut text) = (Vec::new(), Vec::with_capacity(self.tokens.len()));
        for token in &self.tokens {
            let index = match *token {
                Token::Field(index) => index,
                Token::Byte(byte) => {
                    text.push(byte);
                    continue;
                }
            };
            let mut value = self.fields()[index].value(values);
            let layers = &self.reading.quoting[index];
            if matches!(layers[..], [Quoting::Bare { .. }]) && self.fields()[index].is_absent(values) {
                continue;
            }
            if layers.last() == Some(&Quoting::Parameter) {
                let quoted = quote::word(&value.replace("\0", " "));
                prelude.extend([format!("export potluck_{index}=").as_bytes(), &quoted, b"; "].concat());
                value = format!("\"$potluck_{index}\"").into_bytes().into();
            }
            let quoted = layers.iter().rev().try_fold(value.to_vec(), |value, layer| layer.apply(&value));
            match quoted.and_then(|quoted| escape_last(&mut text, layers).map(|()| quoted)) {
                Ok(quoted) => text.extend(quoted),
                Err(Unquotable(place)) => return refusal(&value, place),
            }
        }
        [prelude, text].concat()
    }
}

/// Escapes the lone `\` or `$` that ends `text`, if there is one, through the quoting around it.
fn escape_last(text: &mut Vec<u8>, layers: &[Quoting]) -> Result<(), Unquotable> {
    let Some(at) = layers.iter().position(|layer| *layer == Quoting::AfterSyntax) else { return Ok(()) };
    match (at, text.pop()) {
        (0, Some(last)) => text.extend([b'\\', last]),
        (1, Some(last)) if layers[0] == Quoting::Single => text.extend([b'\\', last]),
        _ => return Err(Unquotable("a nested command, straight after a \\ or $")),
    }
    Ok(())
}

fn refusal(value: &[u8], place: &str) -> Vec<u8> {
    let value = printable(&value.to_str_lossy());
    let message =
        format!("potluck: the argument \"{value}\" could act as code in {place}, so the task was not run");
    [b"printf '%s\\n' ", &quote::single_quoted(message.as_bytes())[..], b" >&2; exit 2"].concat()
}

/// In `sh -c 'echo {}'`, the user's own shell has taken the quotes. Joining the words would hand the
/// inner shell only `echo`.
fn is_whole_script(words: &[BString], at: usize) -> bool {
    at >= 2
        && shell::is_script_flag(&words[at - 1])
        && words[..at - 1].iter().any(|word| shell::is_shell(word))
        && !matches!(words[at].first(), Some(b'"' | b'\''))
}

/// The word as one word of shell, except that a lone `{}` gives a word for each value.
fn quoted_tokens(word: &[u8], syntax: &Syntax, fields: &mut Vec<Field>) -> Vec<Token> {
    if word == b"{}" {
        let tokens = syntax.tokens(word, fields);
        if matches!(tokens[0], Token::Field(_)) {
            return tokens;
        }
    }
    let tokens = syntax.tokens(word, fields);
    let is_plain = |token: &Token| !matches!(token, Token::Byte(byte) if quote::word(&[*byte]).len() > 1);
    if !tokens.is_empty() && tokens.iter().all(is_plain) {
        return tokens;
    }
    let mut quoted = vec![Token::Byte(b'\'')];
    for token in tokens {
        match token {
            Token::Byte(b'\'') => quoted.extend(b"'\"'\"'".map(Token::Byte)),
            _ => quoted.push(token),
        }
    }
    quoted.push(Token::Byte(b'\''));
    quoted
}

/// `echo`, `true` and `false` are programs too, and differ from the builtins only in their options.
fn runs_without_shell(arguments: &[BString]) -> bool {
    match arguments {
        [] => false,
        [program, rest @ ..] if matches!(&program[..], b"echo" | b"true" | b"false") => {
            rest.first().is_none_or(|first| !first.starts_with(b"-"))
        }
        [program, ..] => !program.is_empty() && !shell::is_builtin(program),
    }
}
