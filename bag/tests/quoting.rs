//! Bash itself confirms that an argument stays text wherever its replacement string stands.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::process;

use bstr::{BString, ByteSlice};
use potluck_bag::{Draft, Layout, List, Pairing, Recipe, Source};
use potluck_proto::{Bag, Command, RelativePath, codec};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

fn draft(command: &[&str], arguments: &[&[u8]]) -> Draft {
    let command = command.iter().map(|word| BString::from(*word)).collect();
    let mut draft = Draft { command, folder: "/nonexistent".into(), ..Draft::default() };
    let list = List::of(arguments.iter().copied(), &Layout::default()).unwrap();
    draft.sources.push(Source::List(list), Pairing::Crossed);
    draft
}

fn seal(draft: Draft) -> Recipe {
    draft.seal(&mut |_, _| unreachable!("the folder holds no file")).unwrap().recipe
}

fn output(command: Command) -> process::Output {
    let words = match command {
        Command::Direct(words) => words,
        Command::Shell(script) => vec!["bash".into(), "-c".into(), script],
        Command::Refused(reason) => panic!("{reason}"),
    };
    let words: Vec<_> = words.iter().map(|word| OsStr::from_bytes(word)).collect();
    process::Command::new(words[0]).args(&words[1..]).env("LC_ALL", "C").output().unwrap()
}

/// Each prints the argument between `<` and `>`, after the given prefix.
const PLACES: &[(&[&str], &str)] = &[
    (&["printf '<%s>'"], ""),
    (&["printf '<%s>' {}"], ""),
    (&["printf '<%s>' '{}'"], ""),
    (&["printf '<%s>' \"{}\""], ""),
    (&["printf '<%s>' $'{}'"], ""),
    (&["printf '<%s>' {}>&1"], ""),
    (&["x=a; printf '<%s>' $x{}"], "a"),
    (&["x=a; printf '<%s>' \"$x{}\""], "a"),
    (&["printf '<%s>' ${}"], "$"),
    (&["printf '<%s>' \"${}\""], "$"),
    (&["printf '<%s>' \\{}"], "\\"),
    (&["printf '<%s>' \"\\{}\""], "\\"),
    (&["x={}; printf '<%s>' \"$x\" # it's {}"], ""),
    (&["printf %s \"$(printf '<%s>' {})\""], ""),
    (&["printf %s \"$(printf %s \"$(printf '<%s>' \"{}\")\")\""], ""),
    (&["printf %s \"$(case a in a) printf '<%s>' {};; esac)\""], ""),
    (&["printf %s \"`printf '<%s>' {}`\""], ""),
    (&["printf '<%s>' \"${unset:-{}}\""], ""),
    (&["printf '<%s>' ${unset:-{}}"], ""),
    (&["cat <(printf '<%s>' {})"], ""),
    (&["cat <<E >/dev/null\nit's\nE\nprintf '<%s>' {}"], ""),
    (&["sh -c 'printf \"<%s>\" {}'"], ""),
    (&["bash -ec \"printf '<%s>' '{}'\""], ""),
    (&["sh", "-c", "printf '<%s>' \"{}\""], ""),
    (&["sh -c 'printf \"<%s>\" \"$1\"' _ {}"], ""),
];

fn awkward_text() -> impl Strategy<Value = Vec<u8>> {
    let pieces = [
        "a",
        "7",
        " ",
        "'",
        "\"",
        "\\",
        "$",
        "`",
        "(",
        ")",
        "{",
        "}",
        "{}",
        ";",
        "\n",
        "*",
        "#",
        "~",
        "!",
        "-",
        "é",
        "$(echo code)",
        "`echo code`",
        "$x",
        "&",
        ">",
        "=",
    ];
    let piece =
        prop::sample::select(pieces.map(str::as_bytes).into_iter().chain([&b"\xff"[..]]).collect::<Vec<_>>());
    prop::collection::vec(piece, 0..6).prop_map(|pieces| pieces.concat())
}

fn seeded(cases: u32) -> ProptestConfig {
    ProptestConfig {
        cases,
        rng_seed: RngSeed::Fixed(7),
        failure_persistence: None,
        ..ProptestConfig::default()
    }
}

proptest! {
    #![proptest_config(seeded(40))]

    #[test]
    fn an_argument_arrives_as_the_text_it_was(argument in awkward_text()) {
        for (command, prefix) in PLACES {
            let command = seal(draft(command, &[&argument])).task(1, 1).command;
            let expected = [b"<", prefix.as_bytes(), &argument, b">"].concat();
            prop_assert_eq!(BString::from(output(command.clone()).stdout), expected.as_bstr(), "{:?}", command);
        }
    }

    #[test]
    fn quoted_words_arrive_as_they_were(argument in awkward_text()) {
        let recipe = seal(Draft { quoted: true, ..draft(&["printf", "<%s>", "it's {} $x", "{}"], &[&argument]) });
        let expected = [b"<it's ", &argument[..], b" $x><", &argument, b">"].concat();
        for command in [recipe.task(1, 1).command, Command::Shell(recipe.command_line(1, 1))] {
            prop_assert_eq!(BString::from(output(command).stdout), expected.as_bstr());
        }
    }
}

proptest! {
    #![proptest_config(seeded(300))]

    #[test]
    fn a_line_that_starts_without_a_shell_is_split_as_bash_splits_it(
        pieces in prop::collection::vec(prop::sample::select(&[
            "{}", "a", "é", " ", "\t", "'", "''", "' a '", "\"", "\"\"", "\"a\\\"\"", "\\", "\\ ", "\\\n", "#", "~", "=", "!", ",", "%",
        ][..]), 0..7),
        argument in awkward_text(),
    ) {
        let recipe = seal(draft(&[&format!("/usr/bin/printf '<%s>' {}", pieces.concat())], &[&argument]));
        if let direct @ Command::Direct(_) = recipe.task(1, 1).command {
            let by_bash = output(Command::Shell(recipe.command_line(1, 1))).stdout;
            prop_assert_eq!(BString::from(output(direct).stdout), BString::from(by_bash));
        }
    }
}

proptest! {
    #![proptest_config(seeded(3000))]

    #[test]
    fn no_template_makes_a_recipe_panic(
        pieces in prop::collection::vec(prop::sample::select(&[
            "{}", "{1/.}", "{-2}", "{#}", "{%}", "'", "\"", "`", "\\", "$", "$(", "$((", "${", ")", "}", "{", "[", "]",
            "[[ ", " -eq ", "<<", "\n", " ", "a", "cd ", "sh -c ", ">", ">>", "*", ",", "=", "..", "/", ";", "#", "~",
        ][..]), 0..14),
        argument in awkward_text(),
    ) {
        let template = pieces.concat();
        let recipe: Recipe = codec::decode(&codec::encode(&seal(draft(&[&template], &[&argument])))).unwrap();
        prop_assert_eq!(recipe.validate(), Ok(()));
        prop_assert!(recipe.task(1, 1).inputs.is_empty());
        prop_assert_eq!(recipe.fates(1, 1, &[&RelativePath::tidy(b"a").unwrap()]).len(), 1);
    }
}

#[test]
fn arithmetic_takes_numbers_and_refuses_code() {
    for command in [
        "echo $(( {} * 2 ))",
        "(( x = {} * 2 )); echo $x",
        "[[ {} -eq 21 ]] && echo 42",
        "let x={}*2; echo $x",
    ] {
        let recipe = seal(draft(&[command], &[b"21", b"a[$(echo code >&2)]"]));
        assert_eq!(output(recipe.task(1, 1).command).stdout, b"42\n", "{command}");
        let refused = output(recipe.task(2, 1).command);
        assert_eq!(refused.status.code(), Some(2));
        assert!(refused.stderr.starts_with(b"potluck: the argument"), "{command}");
    }
}

#[test]
fn a_here_document_takes_any_one_line() {
    for command in ["cat <<END\n{}\nEND", "cat <<'END'\n{}\nEND"] {
        let recipe = seal(draft(&[command], &[b"'$(x)' \\ `y`", b"END\necho code"]));
        assert_eq!(output(recipe.task(1, 1).command).stdout, b"'$(x)' \\ `y`\n");
        assert_eq!(output(recipe.task(2, 1).command).stdout, b"");
    }
}

#[test]
fn only_shell_syntax_needs_a_shell() {
    let is_direct =
        |command| matches!(seal(draft(&[command], &[b"a b"])).task(1, 1).command, Command::Direct(_));
    for command in ["true", "echo hi", "sleep 1", "gzip -k {}", "./tool --in='{}' \"{.}.out\""] {
        assert!(is_direct(command), "{command}");
    }
    for command in
        ["exit", "cd", "echo -e", "a | b", "X=1 a", "a $X", "a *", "a ~", "a > b", "time a", "a 'b"]
    {
        assert!(!is_direct(command), "{command}");
    }
}
