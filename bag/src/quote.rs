//! Writes a value so that the shell reads it back as the same text, wherever it stands.

use bstr::ByteSlice;

/// Where in a script a replacement string stands.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Quoting {
    /// Outside quotes. It is `touchy` where even a plain word could turn into syntax, as in `{}>x`.
    Bare {
        touchy: bool,
    },
    Single,
    /// In `"..."`. It is `touchy` where it could lengthen the name of a variable.
    Double {
        touchy: bool,
    },
    /// In `$'...'`.
    Escapes,
    /// In the word of `${name:-word}` and its kin, where quotes are not to be trusted. The script passes
    /// the value in a variable.
    Parameter,
    Backticks,
    /// Bash runs commands that it finds in arithmetic, even quoted ones.
    Arithmetic,
    HereDocument {
        delimiter: Vec<u8>,
        expands: bool,
    },
    Comment,
    /// Straight after a lone `\` or `$`, which the script escapes so that it cannot act on the value.
    AfterSyntax,
}

/// No quoting would keep this value text. Holds the name of the place.
pub struct Unquotable(pub &'static str);

fn is_plain(byte: &u8) -> bool {
    byte.is_ascii_alphanumeric() || b"-_.+/".contains(byte)
}

fn escape(value: &[u8], special: &[u8]) -> Vec<u8> {
    let mut escaped = Vec::with_capacity(value.len());
    for byte in value {
        escaped.extend(special.contains(byte).then_some(b'\\'));
        escaped.push(*byte);
    }
    escaped
}

pub fn single_quoted(value: &[u8]) -> Vec<u8> {
    [b"'", &value.replace("'", "'\"'\"'")[..], b"'"].concat()
}

/// As one word, in quotes only if it needs them.
pub fn word(value: &[u8]) -> Vec<u8> {
    if !value.is_empty() && value.iter().all(is_plain) { value.to_vec() } else { single_quoted(value) }
}

impl Quoting {
    /// `cells` are parted by NULs. Outside quotes each becomes a word.
    pub fn apply(&self, cells: &[u8]) -> Result<Vec<u8>, Unquotable> {
        let text = || cells.replace("\0", " ");
        let in_double_quotes = || escape(&text(), b"\\\"$`");
        Ok(match self {
            Self::Bare { touchy: false } => bstr::join(" ", cells.split_str("\0").map(word)),
            Self::Bare { touchy: true } => bstr::join(" ", cells.split_str("\0").map(single_quoted)),
            Self::Single => text().replace("'", "'\"'\"'"),
            Self::Double { touchy: false } => in_double_quotes(),
            Self::Double { touchy: true } => [b"\"\"", &in_double_quotes()[..]].concat(),
            Self::Escapes => [b"'", &single_quoted(&text())[..], b"$'"].concat(),

            Self::Backticks => escape(&text(), b"\\$`"),
            Self::Arithmetic if cells.trim_ascii().iter().all(is_plain) => cells.trim_ascii().to_vec(),
            Self::Arithmetic => return Err(Unquotable("shell arithmetic")),
            Self::HereDocument { delimiter, expands } => {
                let text = text();
                if text.contains(&b'\n') || text.trim_ascii() == delimiter {
                    return Err(Unquotable("a here-document"));
                }
                if *expands { escape(&text, b"\\$`") } else { text }
            }
            Self::Comment => Vec::new(),
            Self::AfterSyntax | Self::Parameter => cells.to_vec(),
        })
    }
}
