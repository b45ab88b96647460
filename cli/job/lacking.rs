//! GNU parallel's options that Potluck lacks. Each is refused by name, with what to use in its place.

use std::ffi::OsStr;

use clap::builder::TypedValueParser;
use clap::error::ErrorKind;
use clap::{Arg, Command};

const LACKING: [(&str, &str); 13] = [
    (
        "pipe pipepart block recstart recend round-robin tee cat fifo",
        "tasks have no stdin; `split` the data into files",
    ),
    (
        "S sshlogin sshloginfile slf onall nonall filter-hosts",
        "the grid chooses nodes; narrow it with --require",
    ),
    (
        "transfer transferfile basefile bf trc",
        "files that the command names travel by themselves; add more with --in",
    ),
    ("return cleanup", "name the files that come back with --out"),
    ("workdir wd tmpdir", "each task runs in a fresh folder"),
    ("X m xargs L l max-lines s max-chars", "give each task a number of arguments with -n"),
    ("I i replace plus rpl", "the replacement strings are {} {.} {/} {//} {/.} {#} {%} {1} and {name}"),
    ("u ungroup lb line-buffer files", "a task's output is printed whole when it ends"),
    ("d delimiter", "part arguments with newlines, or with NULs and -0"),
    ("load memfree nice delay limit", "say what a task needs with --cpus, --memory and -j"),
    ("semaphore fg bg", "queue work with `potluck submit`"),
    ("retry-failed", "use --resume-failed, or `potluck retry`"),
    ("t v verbose p interactive shuf trim", "--dry-run shows the commands as they would run"),
];

#[derive(Clone)]
struct Refusal(String);

impl TypedValueParser for Refusal {
    type Value = ();

    fn parse_ref(&self, command: &Command, _: Option<&Arg>, _: &OsStr) -> Result<(), clap::Error> {
        Err(clap::Error::raw(ErrorKind::UnknownArgument, &self.0).with_cmd(command))
    }
}

pub fn options() -> impl Iterator<Item = Arg> {
    LACKING.into_iter().flat_map(|(names, instead)| {
        names.split(' ').map(move |name| {
            let (option, dashes) = match name.parse::<char>() {
                Ok(letter) => (Arg::new(name).short(letter), "-"),
                Err(_) => (Arg::new(name).long(name), "--"),
            };
            let refusal = Refusal(format!("potluck lacks GNU parallel's {dashes}{name}: {instead}\n"));
            option.hide(true).num_args(0..=1).default_missing_value("").value_parser(refusal)
        })
    })
}
