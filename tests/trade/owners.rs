//! Lending never gets in the owner's way.

use super::*;

/// A guest's one task fills the owner's machine.
fn occupied(market: &Market, config: &str, options: &[&str]) -> (Node, Node, String) {
    let guest = market.node("guest", 0).start();
    let owner = market.node("owner", 1).config(config).contact(&guest).start();
    let job = market.hold(&guest, "guest", 1, options);
    wait_until_running(&guest, &job, 1);
    (guest, owner, job)
}

#[test]
fn a_guest_is_suspended_for_the_owner_and_the_wait_is_neither_charged_nor_timed() {
    let market = Market::new();
    let (guest, owner, job) = occupied(&market, "", &["--time", "8"]);
    let own = submit(&owner, &["--local", "--once", "sleep", "9"]);
    eventually("the guest to show as queued", || count(&guest, &job, "queued") == 1);
    market.open("guest");
    owner.potluck(["wait", &own]).ok();
    guest.potluck(["wait", &job]).ok();
    let (task, own_task) = (&tasks(&guest, &job)[0], &tasks(&owner, &own)[0]);
    let time = |at: &Value| at.as_str().unwrap().parse::<jiff::Timestamp>().unwrap();
    assert!(
        task["attempts"] == 1
            && time(&task["ended"]) > time(&own_task["started"]) + std::time::Duration::from_secs(8)
    );
    assert!(ledger(&guest, &owner, "received") < 8_000_000);
}

#[test]
fn a_suspended_guest_starts_again_on_an_idle_node() {
    let market = Market::new();
    let guest = market.node("guest", 0).start();
    let owner = market.node("owner", 1).contact(&guest).start();
    let job = submit(&guest, &["--once", "[ $POTLUCK_NODE = idle ] || sleep 1000"]);
    wait_until_running(&guest, &job, 1);
    let _idle = market.node("idle", 1).contact(&guest).start();
    market.hold(&owner, "never", 1, &["--local"]);
    guest.potluck(["wait", &job]).ok();
    eventually("the first attempt to be ended", || names(&owner.json(["reservations"])) == ["owner"]);
}

#[test]
fn a_guest_is_killed_for_its_memory_and_loses_no_retry() {
    let market = Market::new();
    let (guest, owner, job) = occupied(&market, "resources.memory = '1GB'", &["--memory", "400M"]);
    owner.potluck(["run", "--local", "--memory", "800M", "--once", "true"]).ok();
    market.open("guest");
    guest.potluck(["wait", &job]).ok();
    assert_eq!(tasks(&guest, &job)[0]["attempts"], 2);
}

#[test]
fn a_reload_swaps_the_scheduler_under_running_tasks() {
    let market = Market::new();
    let (guest, mut owner, job) = occupied(&market, "barter.scheduler = 'non-preemptive'", &[]);
    let own = submit(&owner, &["--local", "--once", "true"]);
    assert_eq!((count(&owner, &own, "queued"), count(&guest, &job, "running")), (1, 1));
    owner.configure("barter = { scheduler = 'preemptive', negotiator = 'random', accountant = 'perfect' }");
    owner.potluck(["reload"]).ok();
    owner.potluck(["wait", &own]).ok();
    market.open("guest");
    guest.potluck(["wait", &job]).ok();
    assert_eq!(tasks(&guest, &job)[0]["attempts"], 1);
}

#[test]
fn pause_takes_the_machine_back_until_resume() {
    let market = Market::new();
    let (guest, owner, job) = occupied(&market, "", &[]);
    owner.potluck(["pause"]).ok();
    assert_eq!(owner.json(["reservations"]), json!([]));
    market.open("guest");
    owner.potluck(["run", "--once", "true"]).ok();
    eventually("the guest to hear", || count(&guest, &job, "queued") == 1);
    assert!(guest.potluck(["why", &job]).ok().stdout.contains("lends 0 cpus"));
    owner.potluck(["resume"]).ok();
    guest.potluck(["wait", &job]).ok();
}

#[test]
fn guests_are_suspended_outside_the_lending_hours_and_resume_within_them() {
    let market = Market::new();
    let (guest, mut owner, job) = occupied(&market, "", &[]);
    let other_day = (&jiff::ZonedDateTime::now() + jiff::Span::new().days(3)).strftime("%a").to_string();
    owner.configure(&format!("lend.when = '{other_day}'"));
    owner.potluck(["reload"]).ok();
    eventually("the guest to show as queued", || count(&guest, &job, "queued") == 1);
    owner.potluck(["status"]).ok().says("outside the lending hours");
    market.open("guest");
    owner.configure("lend.when = 'always'");
    owner.potluck(["reload"]).ok();
    guest.potluck(["wait", &job]).ok();
    assert_eq!(tasks(&guest, &job)[0]["attempts"], 1);
}

#[test]
fn an_idle_lender_steps_aside_for_other_programs() {
    let market = Market::new();
    let (guest, mut owner, job) = occupied(&market, "", &[]);
    owner.configure("lend.when = 'idle'");
    owner.potluck(["reload"]).ok();
    let cores = fs::read_to_string("/proc/cpuinfo").unwrap().matches("processor\t").count();
    let _busy: Vec<_> =
        (0..cores.div_ceil(2)).map(|_| Command::bash("while ((SECONDS < 90)); do :; done").spawn()).collect();
    eventually("the guest to be suspended", || count(&guest, &job, "queued") == 1);
    owner.potluck(["status"]).ok().says("other programs are using the machine");
}
