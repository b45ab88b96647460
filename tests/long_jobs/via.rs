//! `ada` is a laptop with no running node, and hands its jobs to `hub`, which borrows from `bob`.

use super::*;

struct Office {
    lab: Lab,
    hub: Node,
}

impl Office {
    fn new() -> Self {
        let mut lab = Lab::stopped();
        lab.bob.start();
        let clients = format!("node.clients = ['{}']", lab.ada.id());
        let hub = lab.grid.node("hub").cpus(0).contact(&lab.bob).config(&clients).start();
        lab.bob.wait_to_find(&["bob", "hub"]);
        Self { lab, hub }
    }
}

#[test]
fn a_job_goes_on_with_no_node_here_and_every_command_finds_it_by_its_id() {
    let Office { lab, mut hub } = Office::new();
    let own = hub.potluck(["submit", "--once", "true"]).ok().stdout;
    let job =
        lab.says("echo 1 > a; echo 2 > b; potluck submit --via hub 'sleep 1; grep 1 {} > {}.out' ::: a b");
    assert!(job.ends_with(":2") && own == "1\n", "{job}");
    hub.restart();
    lab.shell(&format!("potluck wait {job}")).run().exits(1).says(&format!("potluck retry {job}"));
    lab.shell(&format!("echo 11 > b; potluck retry --fresh {job}; potluck wait {job}; potluck why {job}"))
        .ok();
    assert_eq!(lab.says("cat a.out b.out"), "1\n11");
    assert_eq!(lab.first_task(&job)["arguments"], json!(["a"]));
    assert_eq!(lab.says(&format!("potluck debug {job} 2 cat b")), "11");
    let follower = lab.says(&format!("rm a.out; potluck submit --after {job} --once 'cat a.out > c'"));
    assert_eq!(lab.says(&format!("potluck wait {follower}; cat c; potluck logs {follower}")), "1");

    assert_eq!(
        column(&lab.shell("POTLUCK_VIA=hub potluck jobs --json").ok().json(), "id"),
        [job.clone(), follower]
    );
    assert_eq!(column(&hub.json(["jobs"]), "id"), ["1"]);
    assert_eq!(hub.potluck(["submit", "--once", "true"]).ok().stdout, "4\n");
    lab.shell("potluck cancel --via hub 1").fails("is a job of this machine's node");
    let others = job.replace(":2", ":1");
    lab.shell(&format!("potluck cancel {others}")).fails("there is no job");

    let spent = hub.json(["ledger", "--clients"]);
    assert!(spent[0]["name"] == "ada" && spent[0]["spent"].as_f64().unwrap() > 1.0, "{spent}");
    lab.shell(&format!("potluck forget {job}")).ok();
    assert_eq!(hub.json(["ledger", "--clients"]), spent);
}

#[test]
fn only_listed_homes_are_clients_and_what_must_stay_home_is_refused() {
    let Office { mut lab, mut hub } = Office::new();
    lab.shell("potluck run --via hub --local --once true").fails("it is --local");
    lab.home.write("outside", "x");
    lab.shell("potluck run --via hub --once cat ../outside").fails("must stay on this machine");
    lab.shell(&format!("potluck share --with {}; potluck run --via hub --once true", lab.bob.id()))
        .fails("not shared with hub");
    lab.shell("potluck unshare; potluck run --via nobody --once true").fails("no member called \"nobody\"");

    lab.ada.configure("node.via = 'hub'\nresources.cpus = 1");
    assert_eq!(
        lab.says("potluck run --once 'echo $POTLUCK_NODE'; potluck run --local --once 'echo $POTLUCK_NODE'"),
        "bob\nada"
    );
    hub.configure("node.clients = []");
    hub.potluck(["reload"]).ok();
    lab.shell("potluck jobs").fails(&format!("add \"{}\" to `clients`", lab.ada.id()));
    hub.stop();
    lab.shell("potluck jobs").fails("cannot reach hub");
}

#[test]
fn a_clients_tasks_are_guests_on_its_node() {
    let Office { mut lab, mut hub } = Office::new();
    hub.configure("resources.cpus = 1");
    hub.restart();
    lab.shell("potluck jobs --via hub").ok();
    lab.bob.potluck(["pause"]).ok();
    hub.potluck(["pause"]).ok();
    lab.home.script(
        "work/peek",
        &format!("echo $POTLUCK_NODE; cat {}/node.key || echo hidden", hub.home().display()),
    );
    let job = lab.says("potluck submit --via hub --once ./peek");
    hub.potluck(["run", "--once", "sleep 1"]).ok();
    assert_eq!(lab.first_task(&job)["state"], "queued");
    hub.potluck(["resume"]).ok();
    lab.bob.stop();
    lab.ada.configure(&format!("grid.contacts = ['{}']", hub.address()));
    assert_eq!(lab.says(&format!("potluck wait {job}; potluck logs {job}")), "hub\nhidden");
}

#[test]
fn what_the_node_says_of_folders_and_fates_is_not_believed() {
    let Office { lab, mut hub } = Office::new();
    lab.home.script("work/act", "echo out; touch made; echo theirs > notes");
    let job = lab.says("echo mine > notes; potluck submit --via hub --once './act > out'");
    eventually("the job to end", || lab.first_task(&job)["state"] == "succeeded");
    hub.stop();
    let (elsewhere, database) =
        (Folder::new(), rusqlite::Connection::open(hub.home().join("potluck.db")).unwrap());
    database.execute("UPDATE jobs SET folder = ?", [elsewhere.to_str().unwrap().as_bytes()]).unwrap();
    let replace = "UPDATE files SET fate = (SELECT fate FROM files WHERE path = CAST('out' AS BLOB))";
    assert_eq!(database.execute(replace, []).unwrap(), 3);
    drop(database);
    hub.start();
    lab.shell(&format!("potluck wait {job}")).ok();
    assert_eq!((lab.says("cat out notes"), elsewhere.list().len()), ("out\nmine".into(), 0));
    assert_eq!(lab.files(), "act notes out");
}

#[test]
fn the_users_own_node_delivers_whenever_it_is_up() {
    let Office { mut lab, hub: _hub } = Office::new();
    lab.shell("potluck submit --via hub --deliver --once 'echo far > far'")
        .ok()
        .says("once `potluck node` is");
    lab.ada.start();
    lab.shell("potluck submit --deliver --once 'echo near > near'").ok();
    eventually("the files", || lab.files() == "far near");
    eventually("the requests to go", || {
        std::fs::read_dir(lab.ada.home().join("to-deliver")).unwrap().count() == 0
    });
}

#[test]
#[ignore = "needs /dev/fuse"]
fn a_shared_project_is_kept_on_the_node_and_a_task_waits_for_what_it_lacks() {
    let Office { lab, hub: _hub } = Office::new();
    lab.home.script("work/step", "case $1 in 1) ;; 2) sleep 4 ;; 3) sleep 4; tac large; esac | wc -c > $1.out; cat small .env >> $1.out; true");
    let submit = lab.shell("potluck share >&2; echo s > small; echo secret > .env; head -c 40M /dev/zero > large; potluck submit --via hub -j1 ./step ::: 1 2 3");
    let submitted = submit.ok().says("it is safe to leave");
    let job = submitted.stdout.trim();
    eventually("the task to wait", || {
        lab.says(&format!("potluck why {job}")).contains("task 3 waits, as /usr/bin/")
    });
    let states = column(&lab.shell(&format!("potluck tasks {job} --json")).ok().json(), "state");
    assert!(states[0] == "succeeded" && states[2] == "queued", "{states:?}");
    eventually("the slot to be free", || lab.bob.json(["status"])["cpus"]["lent"] == 0);
    lab.shell(&format!("potluck wait {job}")).ok();
    assert_eq!(lab.says("cat 1.out 2.out 3.out | xargs"), "0 s 0 s 41943040 s");
    assert!(lab.says(&format!("potluck files {job}")).contains("/usr/bin/tac"));
    lab.shell(&format!("potluck undo {job}")).ok();
    assert_eq!(lab.files(), ".env large small step");

    let mut submit = lab.shell("exec $POTLUCK submit --via hub --once sleep 600").spawn();
    let job = wait_for("the id", || Some(submit.stdout()).filter(|id| id.ends_with('\n')));
    submit.signal(Signal::KILL);
    lab.shell("potluck unshare").ok().says(&format!("cancelled job {}", job.trim()));
}

#[test]
#[ignore = "needs /dev/fuse"]
fn a_task_that_must_wait_for_a_file_keeps_its_checkpoint() {
    let Office { lab, hub: _hub } = Office::new();
    lab.home.script(
        "work/late",
        "test -e state/n && exec tac state/n; echo saved > state/n; sleep 13; tac /dev/null; echo lost",
    );
    let job = lab.says("potluck share >&2; potluck submit --via hub --once --checkpoint state ./late");
    eventually("the task to wait", || lab.says(&format!("potluck why {job}")).contains("task 1 waits"));
    assert_eq!(lab.says(&format!("potluck wait {job}; potluck logs {job}")), "saved");
}
