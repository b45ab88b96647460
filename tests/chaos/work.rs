//! A user who submits one job after another, and checks every output.

use std::time::Duration;

use crate::harness::*;

pub const TASKS: usize = 16;

/// A shared input large enough for sellers to pass on, and a small one for each task. Each task prints,
/// makes a file too large to ride in its result, and appends to one log.
const SUBMIT: &str = r#"
    rm -rf job; mkdir job; cd job
    head -c 400000 /dev/urandom >shared
    for task in $(seq -w $TASKS); do echo "$task $RANDOM" >$task.in; done
    potluck submit $SHARE 'sleep 2; cat {} shared | head -c 30000 >{}.out; cat {} >>log; cat {} shared | cksum' ::: *.in
"#;

const CHECK: &str = r#"
    cd job
    for input in *.in; do cat $input shared | head -c 30000 | cmp - $input.out; done
    diff <(sort log) <(cat *.in)
    diff <(potluck logs $JOB) <(for input in *.in; do cat $input shared | cksum; done)
"#;

/// Every other job shares its folder, and there is one of each kind at least. Returns how many it has seen through.
pub fn keep_busy(node: &Container, going: impl Fn() -> bool) -> usize {
    let mut jobs = 0;
    while going() || jobs < 2 {
        let share = ["--share", ""][jobs % 2];
        let job = insist(node, &format!("TASKS={TASKS} SHARE={share}; {SUBMIT}")).stdout;
        insist(node, &format!("potluck wait {job}"));
        insist(node, &format!("JOB={job}{CHECK}"));
        // The node may be killed just after it has forgotten the job, so this is not repeated.
        node.shell(&format!("potluck forget {job}")).timeout(OUTAGE).run();
        jobs += 1;
    }
    jobs
}

/// A job may have to sit out several faults in a row.
const OUTAGE: Duration = Duration::from_secs(300);

/// Runs a script that must succeed, again each time that its container is killed under it.
fn insist(node: &Container, script: &str) -> Output {
    let life =
        || docker(["inspect", "--format", "{{.State.Running}} {{.State.StartedAt}}", &node.id]).ok().stdout;
    loop {
        let before = wait_for("the buyer to be up", || {
            Some(life()).filter(|_| node.shell("potluck status").run().code == Some(0))
        });
        let output = node.shell(script).timeout(OUTAGE).run();
        let is_alive = || node.shell("true").run().code == Some(0) && life() == before;
        if output.code == Some(0) || is_alive() {
            return output.exits(0);
        }
    }
}
