//! Keeps other people's text from acting on a terminal.

/// `text` with control codes and direction overrides written as escapes.
pub fn printable(text: &str) -> String {
    let mut shown = String::with_capacity(text.len());
    for character in text.chars() {
        if character.is_control() || matches!(character, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}') {
            shown.extend(character.escape_default());
        } else {
            shown.push(character);
        }
    }
    shown
}

/// A path as it must be typed in a shell.
pub fn shell_word(text: &str) -> String {
    if text.starts_with('-') { shell_argument(&format!("./{text}")) } else { shell_argument(text) }
}

/// The same for any argument, which may be an option.
pub(crate) fn shell_argument(text: &str) -> String {
    let is_plain = text.chars().all(|letter| letter.is_alphanumeric() || "./_-+@%:".contains(letter));
    if is_plain && !text.is_empty() { text.into() } else { format!("'{}'", text.replace('\'', r"'\''")) }
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_commands_line_keeps_its_options_and_empty_arguments() {
        let command = crate::Command::Direct(["gzip", "-k", "", "a b"].map(Into::into).into());
        assert_eq!(command.as_line(), "gzip -k '' 'a b'");
    }

    #[test]
    fn control_codes_become_escapes_and_other_scripts_stay() {
        assert_eq!(super::printable("\x1b[2J日本\n"), "\\u{1b}[2J日本\\n");
    }
}
