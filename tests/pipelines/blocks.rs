//! `--pipe` and `--pipepart`. How blocks are cut is held against GNU parallel in `jobs/gnu_parallel.txt`.

use super::*;

fn every_byte_goes_through_once(lab: Lab) {
    let sum = lab.says("head -c 9M /dev/urandom > ../data; cksum < ../data");
    for options in [
        "--pipe --block 700k",
        "--pipe --recend '' --block 1M",
        "--pipepart -a ../data --block 2M",
        "--once --pipe",
    ] {
        assert_eq!(lab.says(&format!("potluck run -k {options} cat < ../data | cksum")), sum, "{options}");
    }
    assert_eq!(lab.says("seq 3 | potluck run --once wc -l"), "0");
    assert_eq!(lab.says(": | potluck run --once --pipe wc -l"), "0");
    assert_eq!(lab.says("seq 4 | potluck run --pipe -N2 'cat > {#}.part'; tail -qn1 *.part"), "2\n4");
}

#[test]
fn every_byte_goes_through_a_plain_job_once() {
    every_byte_goes_through_once(Lab::plain());
    every_byte_goes_through_once(Lab::alone());
}

#[test]
#[ignore = "needs /dev/fuse"]
fn every_byte_goes_through_a_shared_project_once() {
    every_byte_goes_through_once(Lab::new());
}

#[test]
fn a_reader_that_stalls_holds_the_writer_back_and_nothing_stays_on_the_disk() {
    let lab = Lab::plain();
    // Each block differs, or the store would hold one for all.
    let writer = "for n in $(seq 400); do yes $n | head -c 1048575; echo; echo $n > ../written; done";
    let reader = "until [ -e ../go ]; do sleep 0.05; done; wc -c";
    let run = lab.shell(&format!("({writer}) | potluck run --pipe -k cat | ({reader})")).spawn();
    let written = || std::fs::read_to_string(lab.home.join("written")).ok()?.trim().parse::<u32>().ok();
    let mut last = None;
    let held_at = wait_for("the writer to stall", || {
        std::thread::sleep(std::time::Duration::from_secs(1));
        std::mem::replace(&mut last, written()).filter(|before| Some(*before) == last)
    });
    assert!(held_at < 200, "{held_at} MiB were taken");
    lab.home.write("go", "");
    assert_eq!(run.wait().exits(0).stdout.trim(), (400 << 20).to_string());
    eventually("the blocks to be dropped", || {
        [&lab.ada, &lab.bob].iter().all(|node| {
            lab.says(&format!("du -sm {}/files 2>&- | cut -f1", node.home().display()))
                .parse::<u32>()
                .unwrap()
                < 40
        })
    });
}

#[test]
fn a_host_that_is_lost_loses_no_block() {
    let mut lab = Lab::plain();
    let slow_on_bob = "'[ $POTLUCK_NODE = cy ] || sleep 600; cat'";
    let run = lab
        .shell(&format!("seq 500000 | potluck run --pipe --block 300k -k --no-copies {slow_on_bob} | cksum"))
        .spawn();
    eventually("bob to hold blocks", || lab.ada.json(["jobs"])[0]["tasks"]["running"] == 2);
    let _cy = lab.grid.node("cy").cpus(2).contact(&lab.ada).start();
    lab.bob.kill();
    assert_eq!(run.wait().exits(0).stdout.trim(), lab.says("seq 500000 | cksum"));
}

#[test]
fn a_failed_block_can_be_retried_and_a_submitted_pipe_keeps_its_output() {
    let lab = Lab::plain();
    let job = lab.says("seq 4 | potluck submit --pipe -N2 '[ {#}$POTLUCK_ATTEMPT != 21 ] && paste -sd+'");
    lab.shell(&format!("potluck wait {job}")).run().exits(1);
    assert_eq!(lab.says(&format!("potluck retry {job}; potluck wait {job}; potluck logs {job}")), "1+2\n3+4");
}
