//! What comes back to a shared project, and what is held.

use super::*;

#[test]
#[ignore = "needs /dev/fuse"]
fn a_host_cannot_quietly_change_what_is_run_next() {
    let lab = Lab::new();
    lab.shell(r"echo old | tee tool.py Makefile data > notes; printf '#!/bin/sh\n' > script").ok();
    lab.home.write("work/act.sh", "for f in tool.py Makefile script numpy.py .bashrc notes; do echo new > $f; done; rm data; ln -s ../.ssh/id out");
    let run = lab
        .shell("potluck run --once sh act.sh")
        .ok()
        .says("kept 6 files")
        .says("did not delete data (some of what its task wrote");
    assert!(run.stderr.lines().last().unwrap().contains("but 6 files were not delivered"), "{run:?}");
    assert_eq!(lab.files(), "Makefile act.sh data notes script tool.py");
    assert_eq!(lab.says("cat tool.py Makefile script notes | xargs"), "old old #!/bin/sh new");
    assert_eq!(
        lab.says(&format!(
            "potluck fetch {} ../kept; cat ../kept/1/{{numpy.py,.bashrc}} | xargs",
            lab.last_job()
        )),
        "new new"
    );

    lab.shell("potluck run sed -i s/old/1/ ::: tool.py; potluck run --once 'echo 2 > Makefile'; potluck run --out .rc --once 'echo 3 | tee .rc'").ok();
    assert_eq!(lab.says("cat tool.py Makefile .rc | xargs"), "1 2 3");
}

#[test]
#[ignore = "needs /dev/fuse"]
fn tasks_that_write_the_same_agree_and_otherwise_the_first_counts() {
    let lab = Lab::new();
    lab.home.script("work/write", "seq $1 > $2");
    lab.shell("potluck run 'echo same > out # {}' ::: 1 2 3; potluck run './write 3 same # {}' ::: 1 2 3")
        .ok();
    // Each begins with what is there, and is still no append.
    lab.home.script("work/grow", "seq $1 > same");
    lab.shell("potluck run -j1 ./grow ::: 4 5").ok().says("same (another task wrote it first)");
    assert_eq!(lab.says("cat out same | xargs"), "same 1 2 3 4");
    lab.shell("potluck run 'echo {} > out' ::: 1 2").run().exits(1).says("another task already made out");
}

#[test]
#[ignore = "needs /dev/fuse"]
fn only_what_the_task_could_see_and_nobody_has_touched_is_replaced_or_deleted() {
    let lab = Lab::new();
    lab.shell(
        "mkdir d; echo old | tee edited doomed d/seen d/.unseen > ignored; echo ignored > .potluckignore",
    )
    .ok();
    lab.home.write("work/act", "case $1 in 1) echo task > edited;; 2) rm doomed;; 3) rm -r d;; 4) echo task > ignored;; 5) echo task > late;; esac");
    let job = lab.says("potluck submit sh act ::: 1 2 3 4 5");
    lab.shell("echo mine | tee edited doomed late").ok();
    let waited = lab
        .shell(&format!("potluck wait {job}"))
        .fails("edited as it is: it has changed since the job was submitted");
    waited.says("did not delete").says("d (it holds files that the task could not see)");
    assert_eq!(lab.files(), ".potluckignore act d/.unseen doomed edited ignored late");
    assert_eq!(lab.says("cat edited doomed late ignored | xargs"), "mine mine mine old");
}

#[test]
#[ignore = "needs /dev/fuse"]
fn a_failed_task_changes_nothing_and_what_is_written_outside_is_kept() {
    let lab = Lab::new();
    lab.shell("echo old > a; potluck run --once 'rm a; echo > b; false'").run().exits(1).says("kept 1 file");
    lab.shell("potluck run --once 'mv a ~/moved'")
        .ok()
        .says("../moved (it lies outside what is shared)")
        .says("did not delete a");
    assert_eq!((lab.files(), lab.home.list()), ("a".into(), vec!["work".into()]));
}

#[test]
#[ignore = "needs /dev/fuse"]
fn a_read_only_project_gets_only_outputs() {
    let lab = Lab::new();
    lab.home.script("work/act", "cat unnamed > $1.out; echo > other; echo changed > unnamed; rm $1");
    for content in ["one", "two"] {
        let line = format!(
            "potluck share --read-only; touch a; echo {content} > unnamed; potluck run './act {{}}; echo x >> log' ::: a"
        );
        lab.shell(&line).ok().says("the project is read-only");
        assert_eq!(lab.says("cat a.out unnamed | xargs"), format!("{content} {content}"));
    }
    assert_eq!((lab.files(), lab.says("cat log")), ("a a.out act log unnamed".into(), "x\nx".into()));
}

#[test]
#[ignore = "needs /dev/fuse"]
fn a_programs_own_state_holds_no_deletion_back_and_a_move_to_its_folder_does() {
    let lab = Lab::new();
    lab.shell("touch a b; potluck run --once 'rm a; mkdir ~/.tool; echo > ~/.tool/state'")
        .ok()
        .says("deleted 1");
    lab.shell("potluck run --once 'mkdir ~/.tool; echo > ~/.tool/a; mv b ~/.tool'")
        .ok()
        .says("did not delete b");
    assert_eq!(lab.files(), "b");
}

#[test]
#[ignore = "needs /dev/fuse"]
fn only_a_fresh_retry_is_advised_where_a_plain_one_would_see_the_same_project() {
    let mut lab = Lab::new();
    let lacking = lab.shell("potluck run --once cat absent").run().exits(1).says("potluck retry --fresh 1");
    lab.bob.stop();
    let job = lab.says("head -c 2000000 /dev/zero > big; potluck submit --once cksum big; echo >> big");
    lab.bob.start();
    let changed = lab.shell(&format!("potluck wait {job}")).run().exits(1).says("big has changed");
    assert!(changed.stderr.contains(&format!("potluck retry --fresh {job}")), "{changed:?}");
    assert!(!(lacking.stderr + &changed.stderr).replace("retry --fresh", "").contains("potluck retry"));
}
