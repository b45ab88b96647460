//! A buyer that goes away while a task reads.

use super::*;

/// It tells when it has begun, reads slowly, and takes any error for the file's end.
const READ: &str = "echo begun >&2; for n in $(seq 0 19); do dd if=data bs=1M skip=$((n * 7 % 20)) count=1 2>&-; sleep 0.1; done | cksum";

impl Lab {
    /// Returns the job and the right sum, once its task is reading.
    fn start_reading(&self) -> (String, String) {
        self.home.script("work/read", READ);
        let sum = self.says("head -c 20971520 /dev/urandom > data; ./read");
        let job = self.says("potluck submit --no-copies --once ./read");
        let following = self.ada.potluck(["logs", "--follow", &job]).spawn();
        eventually("the task to begin", || following.stderr().contains("begun"));
        (job, sum)
    }

    fn wait_until_the_host_is_clear(&self) {
        eventually("the host to be clear", || {
            self.bob.json(["reservations"]) == json!([])
                && std::fs::read_dir(self.bob.home().join("work")).unwrap().next().is_none()
        });
    }
}

#[test]
#[ignore = "needs /dev/fuse"]
fn a_buyer_that_is_killed_or_frozen_in_a_read_costs_no_more_than_an_attempt() {
    let mut lab = Lab::new();
    type Fault = fn(&mut Lab);
    let faults: [Fault; 2] = [
        |lab| lab.ada.restart(),
        |lab| {
            lab.ada.freeze();
            std::thread::sleep(std::time::Duration::from_secs(3));
            lab.ada.thaw();
        },
    ];
    for fault in faults {
        let (job, sum) = lab.start_reading();
        fault(&mut lab);
        assert_eq!(lab.says(&format!("potluck wait {job}; potluck logs {job}")), sum);
    }
    lab.wait_until_the_host_is_clear();
}

#[test]
#[ignore = "needs /dev/fuse"]
fn a_host_can_always_be_rid_of_a_task_that_waits_for_its_buyer() {
    let mut lab = Lab::new();
    let (job, sum) = lab.start_reading();
    lab.ada.freeze();
    std::thread::sleep(std::time::Duration::from_millis(500));
    lab.bob.stop();
    assert_eq!(std::fs::read_dir(lab.bob.home().join("work")).unwrap().count(), 0);
    lab.ada.thaw();
    lab.bob.start();
    assert_eq!(lab.says(&format!("potluck wait {job}; potluck logs {job}")), sum);

    lab.start_reading();
    lab.ada.freeze();
    lab.bob.kill();
    eventually("the launchers to clean up", || {
        std::fs::read_dir(lab.bob.home().join("work")).unwrap().next().is_none()
    });
}

#[test]
#[ignore = "needs /dev/fuse"]
fn unsharing_ends_a_running_job_and_one_whose_node_was_down() {
    let mut lab = Lab::new();
    let (job, _) = lab.start_reading();
    lab.shell("potluck unshare").ok().says(&format!("cancelled job {job}"));
    lab.shell(&format!("potluck share; potluck retry {job}; potluck wait {job}"))
        .run()
        .exits(1)
        .says("the project is no longer shared");

    lab.bob.stop();
    let job = lab.says("potluck submit --once cat read");
    lab.ada.stop();
    lab.shell("potluck unshare").ok();
    lab.bob.start();
    lab.ada.start();
    lab.shell(&format!("potluck wait {job}")).run().exits(1).says("the project is no longer shared");
}

#[test]
#[ignore = "needs /dev/fuse"]
fn a_hosts_memory_does_not_grow_with_the_jobs_that_it_has_mounted() {
    let mut lab = Lab::new();
    lab.shell("for job in {1..12}; do potluck run true ::: 1 2; done").ok();
    let status = std::fs::read_to_string(format!("/proc/{}/status", lab.bob.daemon().pid())).unwrap();
    let kilobytes = status.lines().find_map(|line| line.strip_prefix("RssAnon:")).unwrap();
    assert!(kilobytes.trim_end_matches("kB").trim().parse::<u64>().unwrap() < 150_000, "{kilobytes}");
}
