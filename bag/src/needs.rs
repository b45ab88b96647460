//! Finds what a job's commands take from the environment.

use std::collections::BTreeSet;
use std::sync::LazyLock;

use bstr::{BString, ByteSlice};
use regex::bytes::Regex;

use crate::draft::Draft;
use crate::field::Syntax;
use crate::script::Script;

/// How a program in another language reads a variable: `environ["X"]`, `getenv('X')`, `$ENV{X}`, `env.X`.
static LOOKUP: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r#"(?-u)(?i:env|environ)(?:(?:\.get|\.fetch)?[\[({]\s*[\\"']*|\.)(\w+)"#).expect("it is fixed")
});

#[derive(Debug, Default)]
#[non_exhaustive]
pub struct Needs {
    /// The variables that a command may read before it has set them.
    pub variables: BTreeSet<BString>,
    /// The names of the functions that it may call.
    pub functions: BTreeSet<BString>,
}

impl Draft {
    /// `functions` are the names and bodies of the bash functions that there are to call.
    pub fn needs(&self, functions: &[(BString, BString)]) -> Needs {
        let mut needs = Needs::default();
        let mut runs_arguments = self.command.is_empty();
        if !runs_arguments {
            let syntax = Syntax::new(&self.sources, &self.columns);
            let script = Script::from_template(&self.command, self.quoted, !self.no_arguments, &syntax, &[]);
            runs_arguments = script.variables().runs_arguments;
            needs.variables.extend(script.variables().read.iter().cloned());
            self.command.iter().for_each(|word| needs.search(word, functions));
        }
        if runs_arguments {
            self.sources.list_rows().for_each(|row| needs.read(&row.replace("\0", " "), functions));
        }
        needs
    }
}

impl Needs {
    fn read(&mut self, code: &[u8], functions: &[(BString, BString)]) {
        // A list may hold millions of lines.
        if code.contains(&b'$') || code.contains_str("printenv") {
            self.variables.extend(Script::from_line(code, &[]).variables().read.iter().cloned());
        }
        self.search(code, functions);
    }

    /// Looks for what no syntax of the shell's marks.
    fn search(&mut self, text: &[u8], functions: &[(BString, BString)]) {
        if text.contains_str("env") || text.contains_str("ENV") {
            self.variables.extend(LOOKUP.captures_iter(text).map(|found| BString::from(&found[1])));
        }
        for (name, body) in functions {
            let mut words = text.split(|byte| b" \t\n;|&()`'\"".contains(byte));
            if words.any(|word| word == *name) && self.functions.insert(name.clone()) {
                self.read(body, functions);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn variables(line: &str) -> String {
        let functions =
            [("f", "() { g $F\n}"), ("g", "() { local L=1; echo $G $L; f\n}"), ("h", "() { $H\n}")];
        let draft = Draft { command: vec![line.into()], ..Draft::default() };
        let needs = draft.needs(&functions.map(|(name, body)| (name.into(), body.into())));
        let names = needs.variables.iter().filter(|name| name.len() == 1 && name[0].is_ascii_uppercase());
        names.map(BString::to_string).collect()
    }

    #[test]
    fn every_way_to_name_a_variable_is_seen() {
        for (line, names) in [
            ("echo $A ${B} \"${C:-$D}\" ${#E} ${!F} ${G[0]} ${H%.x}", "ABCDEFGH"),
            ("echo $((A + 1)) `echo $B` $(cat $C) ${D:E}; (( F > 1 )); let x=G+1", "ABCDEFG"),
            ("sh -c 'echo $A'; eval 'echo $B'; trap 'rm $C' EXIT; cat <<END\n$D\nEND", "ABCD"),
            ("printenv A; [[ -v B ]]; export C; [[ D -gt 1 ]]", "ABCD"),
            (
                r#"python3 -c 'os.environ["A"], os.environ.get("B"), os.getenv("C")'; perl -e '$ENV{D}'"#,
                "ABCD",
            ),
            ("f", "FG"),
            ("echo '$A' \\$B C; awk '{print $D}'; cat <<'END' # $E\n$F\nEND", ""),
        ] {
            assert_eq!(variables(line), names, "{line}");
        }
    }

    #[test]
    fn a_variable_that_is_sure_to_be_set_first_is_not_needed() {
        for (line, names) in [
            ("A=1; export B=2; echo $A $B; cd x && C=3 && echo $C", ""),
            ("for A in 1 2; do echo $A; done; cat x | while read -r B C; do D=$B; echo $C $D; done", ""),
            ("A=$A:x; echo $B; B=1; C=1 echo $C; D+=x", "ABCD"),
            ("x && A=1; x || B=1; (C=1); D=1 | x; E=1 & x &&\nF=1; echo $A $B $C $D $E $F", "ABCDEF"),
            ("if x; then A=1; B=1; else echo $A; fi; echo $B; case x in a) C=1;; b) echo $C;; esac", "ABC"),
        ] {
            assert_eq!(variables(line), names, "{line}");
        }
    }
}
