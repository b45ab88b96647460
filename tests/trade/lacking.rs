//! Hosts that lack a program which a task calls, or the room for it.

use super::*;

fn with_script() -> Folder {
    let folder = Folder::new();
    // It keeps the run bit.
    folder.script("job", "");
    folder.write("job", "#!/bin/sh\nrare-tool $1 | sort\n");
    folder
}

#[test]
fn tasks_leave_a_host_that_lacks_a_program_which_their_script_calls() {
    let (grid, software, folder) = (Grid::new(), Folder::new(), with_script());
    fs::set_permissions(&software, Permissions::from_mode(0o755)).unwrap();
    software.script("bin/rare-tool", "echo $1");
    let bare = grid.node("bare").config("barter.price = 0.1").start();
    let _bob = grid
        .node("bob")
        .contact(&bare)
        .config(&format!("lend.software = ['{}']", software.display()))
        .start();
    let ada = grid.node("ada").cpus(0).contact(&bare).start();
    ada.wait_to_find(&["bare", "bob"]);
    let run = ada.potluck(["run", "-k", "--array", "1-8", "./job"]).dir(&folder).ok();
    assert_eq!(run.lines(), ["1", "2", "3", "4", "5", "6", "7", "8"]);
    assert_eq!(
        run.stderr.matches("tasks moved away from bare: rare-tool: command not found").count(),
        1,
        "{run:?}"
    );
}

#[test]
fn a_job_whose_every_host_lacks_a_program_says_so() {
    let folder = with_script();
    let run = potluck(["run", "--array", "1-3", "./job"]).dir(&folder).ok();
    run.says("their output may be wrong: rare-tool: command not found")
        .says("3 tasks succeeded (3 with a program missing)");
}

#[test]
fn a_guest_that_is_ended_for_the_owners_task_runs_again_with_no_retry() {
    let market = Market::new();
    let bob = market.node("bob", 2).config("resources.memory = '200MiB'\nlend.memory = '200MiB'").start();
    let ada = market.node("ada", 0).contact(&bob).start();
    let [no_copies, env, gate, wait] = market.gated("guest", "true");
    let script = format!("perl -e '$held = \"x\"; $held x= 40 << 20; sleep 600' & {wait}");
    let guest = submit(&ada, &["--once", &no_copies, &env, &gate, &script]);
    wait_until_running(&ada, &guest, 1);
    let own = market.hold(&bob, "own", 1, &["--memory", "190MiB"]);
    let wait = ada.potluck(["wait", &guest]).spawn();
    eventually("the guest to be ended", || wait.stderr().contains("its owner needed it"));
    market.open("own");
    bob.potluck(["wait", &own]).ok();
    market.open("guest");
    wait.wait().exits(0);
}
