//! What a lender sees and can do: `guests`, `evict`, `cache` and `[lend.members]`.

use super::*;

fn guests(host: &Node, field: &str) -> Vec<String> {
    column(&host.json(["guests", "--all"]), field)
}

#[test]
fn an_owner_sees_who_runs_what_and_the_record_outlasts_a_crash() {
    let market = Market::new();
    let mut host = market.node("host", 1).start();
    let ada = market.node("ada", 0).contact(&host).start();
    host.potluck(["run", "--local", "--once", "true"]).ok();
    ada.potluck(["run", "--once", "ls", "-d", "/"]).ok();
    ada.potluck(["run", "--once", "--require", "name = host", "echo '\x1b[2J'; exit 3"]).run().exits(1);
    let job = job_id(ada.potluck(["submit", "--once", "while :; do :; done"]));
    let guest = wait_for("the guest to compute", || {
        Some(host.json(["guests"])[0].take()).filter(|guest| guest["cpu_seconds"].as_f64() > Some(2.5))
    });
    let shown = json!([guest["buyer"], guest["buyer_id"], guest["state"], guest["command"]]);
    assert_eq!(shown, json!(["ada", ada.id(), "running", "while :; do :; done"]));
    assert!(!host.potluck(["guests", "--all"]).ok().stdout.contains('\x1b'));

    host.kill();
    ada.potluck(["cancel", &job]).ok();
    host.start();
    assert_eq!(host.json(["guests"]), json!([]));
    let states = guests(&host, "state");
    assert!(
        states[0] == "succeeded" && states[1] == "failed" && states.last().unwrap() == "lost",
        "{states:?}"
    );
    assert_eq!(guests(&host, "command")[0], "ls -d /");
}

#[test]
fn an_evicted_guests_task_runs_elsewhere_and_uses_no_retry() {
    let market = Market::new();
    let host = market.node("host", 3).start();
    let [ada, bob] = ["ada", "bob"].map(|name| market.node(name, 0).contact(&host).start());
    let (adas, bobs) = (market.hold(&ada, "gate", 2, &[]), market.hold(&bob, "gate", 1, &[]));
    eventually("three guests", || guests(&host, "state") == ["running"; 3]);
    let _other = market.node("other", 3).contact(&host).start();

    host.potluck(["evict", "99"]).fails("guest 99 is not running");
    host.potluck(["evict", "eve"]).fails("no guest or member is called");
    let rows = host.json(["guests"]);
    let one = rows.as_array().unwrap().iter().find(|guest| guest["buyer"] == "ada").unwrap();
    assert_eq!(column(&host.json(["evict", &one["id"].to_string()]), "state"), ["evicted"]);
    assert_eq!(column(&host.json(["evict", "bob"]), "buyer"), ["bob"]);
    eventually("both tasks to move", || {
        by_machine(&ada, &adas, "running") == [("host".into(), 1), ("other".into(), 1)].into()
            && by_machine(&bob, &bobs, "running") == [("other".into(), 1)].into()
    });
    market.open("gate");
    ada.potluck(["wait", &adas]).ok();
    bob.potluck(["wait", &bobs]).ok();
}

#[test]
fn a_members_terms_are_held_by_id_across_restarts_and_cover_its_runs_with_no_node() {
    let market = Market::new();
    let terms = "lend.cpus = 0\nlend.members = { bob = { cpus = 2, network = true } }";
    let mut host = market.node("host", 3).config(terms).start();
    host.potluck(["status"]).ok().says("no member of that name is known yet");
    let mut bob = market.node("bob", 0).contact(&host).start();
    bob.potluck(["run", "--once", "--network", "true"]).ok();
    host.potluck(["reload"]).ok().says(&format!("held for node {}. Anyone can take a name", bob.id()));
    bob.stop();
    host.restart();

    let impostor = market.node("bob", 0).contact(&host).start();
    let job = market.hold(&impostor, "gate", 1, &[]);
    eventually("the reason", || impostor.potluck(["why", &job]).run().stdout.contains("[lend.members]"));
    let run = bob.potluck(["run", "--array", "1-3"]).args(market.gated("gate", "echo {}")).spawn();
    eventually("two guests", || column(&host.json(["guests"]), "buyer_id") == [bob.id(), bob.id()]);
    assert_eq!(host.json(["status"])["cpus"]["lent"], 2);
    market.open("gate");
    run.wait().exits(0);
    assert_eq!(count(&impostor, &job, "queued"), 1);
}

#[test]
fn terms_that_make_no_sense_are_refused_by_name() {
    let mut host = Grid::new().node("host").create();
    for (terms, cause) in [
        ("{ bob = { cpu = 2 } }", "\"cpu\" is not a term"),
        ("{ bob = 2 }", "cpus = 2"),
        ("{ 12D3KooWx = {} }", "not a node id"),
    ] {
        host.configure(&format!("lend.members = {terms}"));
        host.potluck(["config"]).fails(cause);
    }
}

#[test]
fn clearing_the_cache_frees_what_guests_left_and_spares_the_owners_jobs() {
    let market = Market::new();
    let host = market.node("host", 1).start();
    let ada = market.node("ada", 0).contact(&host).start();
    let folder = Folder::new();
    folder.write("theirs", crate::network::noise("theirs", 3 << 20));
    folder.write("own", crate::network::noise("own", 2 << 20));
    let count_bytes = || ada.potluck(["run", "wc -c < {}", ":::", "theirs"]).dir(&folder).ok().stdout;
    assert_eq!(count_bytes(), "3145728\n");
    let own = job_id(host.potluck(["submit", "--require", "later", "wc -c < {}", ":::", "own"]).dir(&folder));
    assert_eq!(host.json(["cache"])["bytes"], 3 << 20);

    eventually("the guest's result to be taken", || host.json(["cache", "clear"])["bytes"] == 0);
    let copies = || Command::new("find").args([host.home()]).args(["-size", "3145728c"]).run().stdout;
    eventually("the launcher's copy to go", || copies().is_empty());
    assert_eq!(count_bytes(), "3145728\n");
    let mut host = host;
    host.configure("node.labels = { later = 'yes' }");
    host.potluck(["reload"]).ok();
    host.potluck(["wait", &own]).ok();
    assert_eq!(host.potluck(["logs", &own]).ok().stdout, "2097152\n");
}
