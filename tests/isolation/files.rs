//! A task's folder: what goes in, what comes back, and that nothing stays.

use std::fs;

use potluck_proto::{Content, Ending, HomeContext, Outcome, Outside, limits};
use potluck_resources::launcher::Launch;

use super::bench::{Bench, direct, relative, shell, with};

fn names(outcome: &Outcome) -> Vec<String> {
    outcome.files.iter().map(|file| file.path.to_string()).collect()
}

#[test]
fn only_new_and_changed_files_come_back() {
    let mut bench = Bench::new();
    let large = vec![b'x'; 2 << 20];
    let mut inputs = vec![bench.input("large", &large, false), bench.input("large-changed", &large, false)];
    inputs.extend(
        ["a/kept", "touched", "edited", "removed", "chmodded"].map(|name| bench.input(name, b"old", false)),
    );
    let script = "printf y 1<>large-changed; touch touched; printf new >edited; touch -r a/kept edited
                  rm removed; chmod +x chmodded; mkdir -p b/c; cp a/kept b/c/copy; : >empty";
    let outcome = bench.run(with(shell(script), |task| task.inputs = inputs));
    assert_eq!(names(&outcome), ["b/c/copy", "chmodded", "edited", "empty", "large-changed"]);
    assert!(outcome.files[1].executable && !outcome.files[2].executable);
    assert_eq!(bench.text(&outcome.files[2].content), "new");
    assert_eq!(bench.bytes(&outcome.files[4].content)[..2], *b"yx");
}

#[test]
fn a_result_carries_a_bounded_amount_inline() {
    let outcome = Bench::new().run(shell("for n in {1..20}; do printf %10000s $n | tee $n; done"));
    let inline = outcome.files.iter().filter(|file| matches!(file.content, Content::Inline(_))).count();
    assert_eq!((outcome.files.len(), inline), (20, limits::INLINE_BYTES_PER_RESULT / 10_000));
}

#[test]
fn links_and_pipes_are_never_followed_and_locked_folders_are_read() {
    let mut bench = Bench::new();
    fs::create_dir(bench.path("private")).unwrap();
    fs::write(bench.path("private/key"), "secret").unwrap();
    let private = bench.path("private").display().to_string();
    let script = format!(
        "ln -s {private} folder; ln -s {private}/key file; mkfifo pipe; mkdir d; echo x >d/f; chmod 0 d/f d ."
    );
    for required in ["file", "folder/key"] {
        let outcome = bench.run(with(shell(&script), |task| task.required.push(relative(required))));
        assert!(
            matches!(&outcome.ending, Ending::BadOutput(why) if why.contains("symbolic link")),
            "{outcome:?}"
        );
        assert_eq!(names(&outcome), ["d/f"]);
    }
    let outcome = bench.run(shell(&format!("here=$PWD; cd /; rmdir $here; ln -s {private} $here")));
    assert!(outcome.succeeded() && outcome.files.is_empty(), "{outcome:?}");
    assert_eq!(fs::read_to_string(bench.path("private/key")).unwrap(), "secret");
}

#[test]
fn a_missing_output_fails_only_a_task_that_would_have_succeeded() {
    let mut bench = Bench::new();
    let mut ending =
        |script| bench.run(with(shell(script), |task| task.required.push(relative("out/x")))).ending;
    assert_eq!(ending("mkdir out; touch out/x"), Ending::Exited(0));
    assert_eq!(ending("exit 3"), Ending::Exited(3));
    assert_eq!(ending("true"), Ending::BadOutput("the task did not make out/x, which --out asks for".into()));
}

#[test]
fn a_missing_or_damaged_input_is_the_hosts_fault() {
    let mut bench = Bench::new();
    let input = bench.input("data", b"good", false);
    let launch = with(direct(&["cat", "data"]), |task| task.inputs.push(input));
    let stored = bench.blobs.path(launch.task.blobs().next().unwrap().hash);
    fs::write(&stored, "evil").unwrap();
    for cause in ["damaged", "No such file"] {
        let ending = bench.run(launch.clone()).ending;
        assert!(matches!(&ending, Ending::HostFault(why) if why.contains(cause)), "{ending:?}");
    }
}

#[test]
fn each_task_finds_nothing_of_the_one_before() {
    let mut bench = Bench::new();
    for mess in [
        "touch a ~/b $TMPDIR/c",
        "touch ../d",
        "rm -r $PWD ~",
        "mkdir -p a/b; chmod 0 a/b a ~",
        "for _ in 1 2 3; do mkdir -p $(printf 'd/%.0s' {1..1000}); cd $(printf 'd/%.0s' {1..1000}); done",
    ] {
        let outcome = bench.run(shell(&format!("pwd; {mess}")));
        assert!(!matches!(outcome.ending, Ending::HostFault(_)), "{outcome:?}");
        assert!(!fs::exists(bench.text(&outcome.stdout).trim()).unwrap(), "{mess}");
        assert_eq!(bench.output(shell("find . ~ $TMPDIR -mindepth 1; test ! -e ../d")), "", "{mess}");
    }
    bench.shutdown();
    assert_eq!(fs::read_dir(bench.path("work")).unwrap().count(), 0);
}

#[test]
fn a_folder_that_many_tasks_left_alone_is_still_cleared_when_one_hides_its_traces() {
    let mut bench = Bench::new();
    for mess in [
        "touch -r ~ $TMPDIR/then; touch ~/b; touch -r $TMPDIR/then ~; rm $TMPDIR/then",
        "mv ~ ../../moved; mkdir -m 700 ~; touch ~/b",
    ] {
        for _ in 0..2 {
            bench.output(direct(&["sleep", "0.05"]));
        }
        bench.output(shell(mess));
        assert_eq!(bench.output(shell("find . ~ $TMPDIR -mindepth 1")), "", "{mess}");
    }
}

#[test]
fn what_a_crash_left_is_cleared_at_the_start() {
    let bench = Bench::with_program(|folder| {
        fs::create_dir_all(folder.path().join("work/1-1/task-0/left")).unwrap();
        env!("CARGO_BIN_EXE_potluck").into()
    });
    assert_eq!(fs::read_dir(bench.path("work")).unwrap().count(), 0);
}

#[test]
fn at_home_a_path_that_climbs_means_what_it_meant_to_the_caller() {
    let mut bench = Bench::new();
    fs::create_dir(bench.path("data")).unwrap();
    fs::write(bench.path("data/x"), "found\n").unwrap();
    let link = |up, name, target| Outside {
        up,
        name: relative(name),
        target: bench.path(target).to_str().unwrap().into(),
    };
    let outside = vec![link(1, "data/y", "data"), link(1, "data", "data"), link(3, "tmp", "data")];
    let home = Some(HomeContext { env: Vec::new(), outside });
    let outcome = bench.run(Launch { home, ..shell("cat ../data/x ../../../tmp/x >both") });
    assert_eq!(bench.text(&outcome.files[0].content), "found\nfound\n");
    assert_eq!(fs::read_dir(bench.path("data")).unwrap().count(), 1);
}
