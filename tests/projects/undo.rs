//! `undo`, and a delivery that is killed.

use super::*;

const LISTING: &str = r"find . -mindepth 1 \( -type d -printf '%p %m\n' -o -printf '%p %m %T@ %l %i\n' \) | sort; find . -type f | sort | xargs cat";

#[test]
#[ignore = "needs /dev/fuse"]
fn undo_brings_back_the_very_files_and_names_those_touched_since() {
    let lab = Lab::new();
    lab.shell("mkdir -p d/e; chmod 750 d; for f in a b log mode d/e/f; do echo $f > $f; done; ln -s a l")
        .ok();
    let before = lab.says(LISTING);
    let act = "potluck run --once 'gzip a; echo new > b; echo more | tee -a log newlog; chmod 600 mode; rm -r d l; mkdir -p x/y; ln -s b l'";
    lab.shell(act).ok().says("made 2 files, changed 4 and deleted 2; `potluck undo 1`").says("for 30 days");
    lab.shell("potluck undo 1").ok();
    assert_eq!(lab.says(LISTING), before);
    lab.shell("potluck undo 1").ok().says("nothing to take back");

    lab.shell(&format!("{act}; echo mine > b; echo mine >> log")).ok();
    lab.shell("potluck undo 2").fails("/work/b as it is: it has changed since").says("/work/log as it is");
    assert_eq!(lab.says("cat a b log d/e/f | xargs"), "a mine log more mine d/e/f");
    lab.shell("potluck forget 2").ok().says("dropped 1 original of job 2");
    lab.shell("potluck run --no-share --once true; potluck undo 3").fails("is in no shared project");
}

#[test]
#[ignore = "needs /dev/fuse"]
fn a_delivery_that_is_killed_can_be_undone_or_finished() {
    let lab = Lab::new();
    lab.shell("mkdir d; cd d; for n in $(seq 1000 2999); do echo old > $n; done").ok();
    let before = lab.says(LISTING);
    for is_undone in [true, false] {
        let job = lab.says(
            "potluck submit --once 'cd d; for n in [12]*; do echo new > $n; done; rm 2*; echo once >> log'",
        );
        let mut waiting = lab.shell(&format!("exec \"$POTLUCK\" wait {job}")).spawn();
        let start = std::time::Instant::now();
        while std::fs::read(lab.home.join("work/d/1003")).is_ok_and(|text| text == b"old\n") {
            assert!(start.elapsed() < PATIENCE, "{}", waiting.stderr());
        }
        waiting.is_running().then(|| drop(waiting));
        if is_undone {
            lab.shell(&format!("potluck undo {job}")).ok();
            assert_eq!(lab.says(LISTING), before);
        } else {
            lab.shell(&format!("potluck wait {job}")).ok();
            assert_eq!(
                lab.says(
                    "cat d/* | sort | uniq -c | xargs; potluck undo 2; cat d/* | sort | uniq -c | xargs"
                ),
                "1000 new 1 once\n2000 old"
            );
        }
    }
}
