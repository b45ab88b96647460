//! Lists and tables as people save them, and the options that split, link and label their rows.

use super::{User, dry_run};
use crate::harness::{Folder, Output, potluck};

/// The files are called `1`, `2` and so on.
fn plan(arguments: &[&str], files: &[&str]) -> Output {
    let folder = Folder::new();
    (1..).zip(files).for_each(|(number, text): (u32, _)| drop(folder.write(number.to_string(), text)));
    dry_run(arguments).dir(&folder).run()
}

#[test]
fn a_blank_line_shifts_no_linked_row() {
    let cases: &[([&str; 2], &[&str], &str)] = &[
        (["a\n\nc\n", "p\nq\nr\n"], &["x a p", "x '' q", "x c r"], "row 2 of 1 is blank"),
        (["a\r\nb\r\n\r\n", "\nq\nr"], &["x a ''", "x b q", "x '' r"], "row 1 of 2 is blank"),
        (["\na\n\nb\n\n\n", "\np\n \nq\n"], &["x a p", "x b q"], ""),
        (["a\n\nb\n", "p\nq\n"], &["x a p", "x b q"], "the blank lines of 1 are skipped"),
    ];
    for (files, commands, notice) in cases {
        for arguments in [
            &["--link", "x", "::::", "1", "2"][..],
            &["x", "::::", "1", "::::+", "2"],
            &["--csv", "--link", "x", "::::", "1", "2"],
        ] {
            assert_eq!(plan(arguments, files).exits(0).says(notice).lines(), *commands, "{files:?}");
        }
    }
    let tables = ["--csv", "--header", ":", "--link", "x {b} {c}", "::::", "1", "2"];
    assert_eq!(plan(&tables, &["\na,b\n,\nd,e\n", "c\np\nq\n"]).lines(), ["x '' p", "x e q"]);
    let numbered = ["--link", "--array", "1-3", "x", "::::", "1"];
    assert_eq!(plan(&numbered, &["a\n\nc\n"]).lines(), ["x 1 a", "x 2 ''", "x 3 c"]);
    assert_eq!(plan(&numbered, &["a\n\n"]).lines(), ["x 1 a", "x 2 a", "x 3 a"]);
}

#[test]
fn a_table_reads_the_same_in_each_dialect() {
    let arguments = ["--csv", "--header", ":", "x {max_depth} {name}", "::::", "1"];
    for table in [
        "name,max_depth\n\"Doe, J\",1\nb,2\n",
        "NAME,Max Depth\n\"Doe, J\",1\nb,2\n",
        "max_depth, name\n1, \"Doe, J\"\n2, b\n",
        "name;max_depth\r\nDoe, J;1\r\nb;2\r\n",
        "\"name\"\t\"max_depth\"\nDoe, J\t1\nb\t2",
    ] {
        let output = plan(&arguments, &[table]).exits(0);
        assert!(
            output.lines() == ["x 1 'Doe, J'", "x 2 b"] && !output.stderr.contains("warning"),
            "{output:?}"
        );
    }
    let bare = |table| plan(&["--csv", "x {1}", "::::", "1"], &[table]);
    assert_eq!(bare("a;1\nb;2,5\n").exits(0).lines(), ["x a", "x b"]);
    assert_eq!(bare("a,b;c\nd,e;f\n").exits(0).says("each row also has a ;").lines(), ["x a", "x d"]);
    bare("a;b\tc\nd;e\tf\n").exits(255).says("add --colsep");
}

#[test]
fn a_near_miss_of_a_column_is_an_error_and_other_braces_are_text() {
    let with = |arguments: &[&str], table| {
        plan(&[&["--csv", "--header", ":", "-a", "1"], arguments].concat(), &[table])
    };
    for arguments in [
        &["x {name} {dpeth}"][..],
        &["awk '{print}' {name} {dept/.}"],
        &["--out", "{dpeth}.txt", "x {name}"],
        &["--results", "out/{depht}", "x {name}"],
    ] {
        with(arguments, "name,depth\na,1\n").exits(255).says("did you mean {depth}?");
    }
    with(&["x {depth}"], "Depth,DEPTH\n1,2\n").exits(255).says("{depth} is not a column");
    let text = with(&["awk '{print}' {prints} ${nam}"], "name,prints\na,b\n");
    assert_eq!(text.exits(0).lines(), ["awk '{print}' b ${nam}"]);
}

#[test]
fn a_separator_that_matches_no_text_splits_as_in_gnu_parallel() {
    let output = dry_run(&["--colsep", " *", "x {1}-{2}", ":::", "a  b", "éb"]).ok();
    assert_eq!(output.says("splits between letters").lines(), ["x a-b", "x 'é'-b"]);
}

#[test]
fn a_tagstring_takes_escapes_and_its_arguments_do_not() {
    let output = potluck(["run", "--tagstring", r"{}\t\101\q", "echo x #", ":::", r"a\t"]).ok();
    assert_eq!(output.stdout, "a\\t\tA\\q\tx\n");
}

#[test]
fn stdin_that_no_task_reads_gets_a_warning_and_stays_unread() {
    let user = User::without_node();
    user.folder.write("data", "text\n");
    for arguments in ["echo ::: a", "--once echo a", "--dry-run a ::: ''"] {
        let line = format!("cat data | {{ until read -t0; do :; done; potluck run {arguments}; cat; }}");
        assert!(
            user.shell(&line).ok().says("stdin holds data that no task reads").stdout.ends_with("\ntext\n")
        );
    }
    for quiet in [user.shell("potluck run echo < data"), user.potluck(["run", "--once", "true"]).open_stdin()]
    {
        assert!(!quiet.ok().stderr.contains("stdin"));
    }
}

#[test]
fn a_task_that_timed_out_is_logged_as_failed() {
    let user = User::without_node();
    user.shell("potluck run --joblog log --timeout 0.1 sleep ::: 600").run().exits(1);
    user.shell("potluck run --joblog +log --once 'kill -9 $$'").run().exits(1);
    assert_eq!(user.shell("cut -f 7,8 log").ok().lines(), ["Exitval\tSignal", "-1\t9", "0\t9"]);
}

#[test]
fn a_halt_on_a_grid_keeps_the_tasks_that_had_failed() {
    let user = User::borrowing();
    let line = "potluck run -j1 --joblog log --halt now,success=1 'echo {}; exit {}' ::: 3 4 0 5 6";
    assert_eq!(user.shell(line).ok().stdout, "3\n4\n0\n");
    assert_eq!(user.shell("cut -f 7 log").ok().lines(), ["Exitval", "3", "4", "0"]);
}
