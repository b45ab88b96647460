//! Guesses whether a variable holds a secret. A wrong yes costs its user one `--env`, and a wrong no shows
//! the value to other people's machines, so it leans to yes.

use std::sync::LazyLock;

use bstr::ByteSlice;
use regex::bytes::Regex;

/// Telling anywhere in a name.
const WITHIN: &str = "SECRET PASSWORD PASSWD PASSPHRASE PASSCODE CREDENTIAL PRIVATE WEBHOOK AUTHORIZATION";
/// Telling at the end of one of its words, as in `GHTOKEN`.
const ENDINGS: &str = "TOKEN KEY PASS PWD AUTH COOKIE CREDS JWT";
const NOT_ENDINGS: &str = "MONKEY DONKEY TURKEY HOCKEY HOTKEY BYPASS COMPASS LOWPASS HIGHPASS BANDPASS";
/// Telling as a whole word.
const WORDS: &str = "KEYS PAT PW PIN OTP TOTP DSN BEARER SESSION COOKIES MNEMONIC";
/// These say why a value looks random.
const FINGERPRINTS: &str = "ID UUID GUID SHA SHA1 SHA256 MD5 HASH DIGEST CHECKSUM COMMIT REV REVISION SEED";
/// Shorter text may look random by chance.
const RANDOM_LENGTH: usize = 20;

static KNOWN_FORM: LazyLock<Regex> = LazyLock::new(|| {
    let forms = [
        r"PRIVATE KEY",
        // A password in a URL, a connection string, an option or a header.
        r"://[^/@\s]*:[^/\s]+@",
        r#"(?i:password|passwd|pwd|secret|token|api[_-]?key|access[_-]?key|accountkey|\bsig(nature)?)["']?\s*[=:]\s*[^\s$]"#,
        r"(?i:--password|\bbearer|authorization:)\s+[^\s$]",
        // Services mark their tokens, for scanners such as this.
        r"\b(gh[pousr]_|github_pat_|glpat-|xox[a-z]-|[sr]k[-_]|hf_|npm_|pypi-|AIza|ya29\.|hvs\.|potluck1)[\w-]{16}",
        r"\b(AKIA|ASIA)[0-9A-Z]{16}|AGE-SECRET-KEY-|\beyJ[\w-]+\.[\w-]+\.",
        r"hooks\.slack\.com/|/api/webhooks/",
    ];
    Regex::new(&format!("(?-u){}", forms.join("|"))).expect("it is fixed")
});

pub fn looks_secret(name: &[u8], value: &[u8]) -> bool {
    let name = name.to_str_lossy().to_ascii_uppercase();
    let words = || name.split(|letter: char| !letter.is_ascii_alphanumeric());
    let is_in = |list: &str, word: &str| list.split(' ').any(|known| known == word);
    let is_telling = |word: &str| {
        let word = word.trim_end_matches(|letter: char| letter.is_ascii_digit());
        is_in(WORDS, word)
            || ENDINGS.split(' ').any(|ending| word.ends_with(ending)) && !is_in(NOT_ENDINGS, word)
    };
    !value.is_empty()
        && (WITHIN.split(' ').any(|part| name.contains(part))
            || words().any(is_telling)
            || KNOWN_FORM.is_match(value)
            || !words().any(|word| is_in(FINGERPRINTS, word)) && holds_random_text(value))
}

/// Temporary folders and package stores have random names, so paths are left out.
fn holds_random_text(value: &[u8]) -> bool {
    let is_encoded = |byte: &u8| byte.is_ascii_alphanumeric() || b"+/_-".contains(byte);
    let is_path = |word: &[u8]| {
        let top = word.strip_prefix(b"/").and_then(|rest| rest.split_str("/").next());
        word.starts_with(b"./")
            || top.is_some_and(|top| std::path::Path::new("/").join(&*top.to_str_lossy()).is_dir())
    };
    let words = value.fields().filter(|word| !is_path(word));
    words.flat_map(|word| word.split(|byte| !is_encoded(byte))).any(is_random)
}

/// Random text changes between small letters, capitals and digits at nearly every other step. Names seldom do.
fn is_random(text: &[u8]) -> bool {
    let is_change = |pair: &&[u8]| {
        pair.iter().all(u8::is_ascii_alphanumeric)
            && (pair[0].is_ascii_digit() != pair[1].is_ascii_digit()
                || pair[0].is_ascii_lowercase() && pair[1].is_ascii_uppercase())
    };
    let changes = text.windows(2).filter(is_change).count();
    // The longer it is, the less likely a name.
    let steps_to_a_change = if text.len() < 2 * RANDOM_LENGTH { 4 } else { 5 };
    text.len() >= RANDOM_LENGTH && changes * steps_to_a_change >= text.len()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn secrets_are_told_by_name() {
        let secret =
            "API_KEY apiKey GH_TOKEN GHTOKEN PGPASSWORD MYSQL_PWD DB_PASS2 AWS_SECRET_ACCESS_KEY NPM_AUTH";
        secret.split(' ').for_each(|name| assert!(looks_secret(name.as_bytes(), b"x"), "{name}"));
        let plain = "OUT MAX_TOKENS TOKENIZER KEYWORD MONKEY AUTHOR PASSES PATTERN BYPASS";
        plain.split(' ').for_each(|name| assert!(!looks_secret(name.as_bytes(), b"x"), "{name}"));
    }

    #[test]
    fn secrets_are_told_by_value() {
        let marked = ["ghp_", "sk-", "xoxb-", "AKIA"].map(|mark| format!("{mark}{}", "A".repeat(24)));
        let random = blake3::hash(b"").to_string();
        let others = [
            "postgres://ada:hunter2@db/x",
            "host=db password=hunter2",
            "https://example.org/a?token=abc",
            "-----BEGIN OPENSSH PRIVATE KEY-----",
            "Bearer abc",
            "wJalrXUtnFEMI/K7MDENG/bPxRfiCYEXAMPLEKEY",
            "q8Zr2LxT0vNw4YbK7mPc",
            &random,
        ];
        for value in marked.iter().map(String::as_str).chain(others) {
            assert!(looks_secret(b"X", value.as_bytes()), "{value}");
        }
        for value in [
            "res",
            "-O2 -march=x86-64-v3",
            "https://example.org:8080/a@b",
            "/tmp/q8Zr2LxT0vNw4YbK7mPc",
            "SRR1234567_S1_L001_R1_001.fastq.gz",
            "ResNet50TrainingRun2024Final",
            "meta-llama/Llama-3.1-8B-Instruct",
            "ACGTACGTTTGACCAGTAGGACCATTAGAC",
        ] {
            assert!(!looks_secret(b"X", value.as_bytes()), "{value}");
        }
        assert!(!looks_secret(b"GIT_COMMIT", random.as_bytes()));
    }
}
