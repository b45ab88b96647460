//! GNU parallel's options that Potluck lacks. Each is refused by name, with what to use in its place.

use std::ffi::OsStr;

use clap::builder::TypedValueParser;
use clap::error::ErrorKind;
use clap::{Arg, Command};

const LACKING: &[(&str, &str)] = &[
    (
        "S sshlogin sshloginfile slf onall nonall filter-hosts filterhosts filter-host hgrp hostgrp hostgroup hostgroups \
         M controlmaster ssh ssh-delay sshdelay rsync-opts rsyncopts",
        "the grid chooses nodes and reaches them; narrow it with --require",
    ),
    (
        "transfer transferfile transfer-file transfer-files transferfiles tf basefile bf trc",
        "files that the command names travel by themselves; add more with --in",
    ),
    ("return cleanup", "name the files that come back with --out"),
    (
        "workdir work-dir wd",
        "begin the command with `cd DIR;`, or in a shared project run it from that folder",
    ),
    ("nice", "guests have the lowest priority already; for this machine, begin the command with `nice`"),
    ("load memfree memsuspend noswap limit", "say what a task needs with --cpus, --memory and -j"),
    (
        "semaphore semaphore-name semaphorename id semaphore-timeout semaphoretimeout st fg bg wait",
        "queue work with `potluck submit`, and wait for it with `potluck wait`",
    ),
    ("retry-failed retryfailed", "use --resume-failed, or `potluck retry`"),
    ("p interactive", "--dry-run shows the commands as they would run"),
    (
        "o open-tty tty tmux tmux-pane tmuxpane",
        "tasks have no terminal; --line-buffer shows their output as they run",
    ),
    ("latest-line latestline ll", "--line-buffer shows output as it comes"),
    (
        "ctag ctag-string ctagstring color colour color-failed colour-failed colorfailed colourfailed color-fail \
         colour-fail colorfail colourfail cf",
        "use --tag, or --tagstring with \\033 escapes for colours",
    ),
    (
        "shard bin group-by groupby",
        "split the data by its key into files, as with awk, and give those as arguments",
    ),
    ("block-timeout blocktimeout bt", "with -N, a block starts as soon as it has its records"),
    ("filter", "filter the list before it is read, or in a shared project write {= skip() unless TEST =}"),
    ("template tmpl", "have the command fill the file in, as with sed or envsubst"),
    ("process-slot-var processslotvar", "write {%}, which counts from 1"),
    (
        "term-seq termseq",
        "a task that must end is killed; bound it with `timeout` in the command to give it warning",
    ),
    ("total-jobs totaljobs total", "the progress bar counts the tasks that have been read"),
    ("no-keep-order nokeeporder nok no-k", "leave out -k"),
    ("J profile session", "keep the options in a shell alias or a script"),
    ("shebang hashbang shebang-wrap embed", "call `potluck run` from a shell script"),
    (
        "shell-quote shellquote shell_quote",
        "use bash's `printf %q`; --dry-run shows commands as they are quoted",
    ),
    (
        "sql sql-master sqlmaster sql-worker sqlworker sql-and-worker sqlandworker",
        "the node keeps the queue; `potluck tasks --json` or --results x.csv gives its rows",
    ),
    (
        "compress-program use-compress-program compressprogram usecompressprogram decompress-program \
         use-decompress-program decompressprogram usedecompressprogram",
        "end the command with `| gzip`",
    ),
    (
        "number-of-cpus numberofcpus number-of-sockets numberofsockets number-of-cores numberofcores number-of-threads \
         numberofthreads",
        "`nproc` counts this machine's CPUs, and `potluck find` the grid's",
    ),
    (
        "use-cpus-instead-of-cores usecpusinsteadofcores use-cores-instead-of-threads usecoresinsteadofthreads \
         use-sockets-instead-of-threads usesocketsinsteadofthreads",
        "give -j a count",
    ),
    (
        "show-limits showlimits max-line-length-allowed maxlinelengthallowed",
        "-m and -X fill lines of 64000 bytes, or of -s",
    ),
    (
        "V version min-version minversion citation bibtex bug D debug",
        "`potluck --version` and `potluck doctor` describe this program",
    ),
    ("shell-completion shellcompletion", "use `potluck completions`"),
    ("linkinputsource xapplyinputsource", "link a source to the one before it with :::+"),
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
    LACKING.iter().flat_map(|(names, instead)| {
        names.split_whitespace().map(move |name| {
            let (option, dashes) = match name.parse::<char>() {
                Ok(letter) => (Arg::new(name).short(letter), "-"),
                Err(_) => (Arg::new(name).long(name), "--"),
            };
            let refusal = Refusal(format!("potluck lacks GNU parallel's {dashes}{name}: {instead}\n"));
            option.hide(true).num_args(0..=1).default_missing_value("").value_parser(refusal)
        })
    })
}
