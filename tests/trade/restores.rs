//! A home that is restored from a backup.

use super::*;

#[test]
fn a_reused_job_id_gets_no_old_result_and_the_ledgers_agree_again() {
    let (market, backup) = (Market::new(), Folder::new());
    let mut bob = market.node("bob", 2).start();
    let mut ada = market.node("ada", 0).contact(&bob).start();
    ada.potluck(["run", "--once", "true"]).ok();
    ada.stop();
    let copy = |from: &std::path::Path, to: &std::path::Path| {
        Command::bash(r#"rm -f "$1"/potluck.db*; cp "$0"/potluck.db* "$1""#).args([from, to]).ok()
    };
    copy(ada.home(), &backup);

    ada.start();
    let submit = |ada: &Node, gate, word| {
        job_id(
            ada.potluck(["submit", "--array", "1-2"]).args(market.gated(gate, &format!("echo {word} {{}}"))),
        )
    };
    ada.potluck(["run", "--once", "true"]).ok();
    let old = submit(&ada, "old", "OLD");
    wait_until_running(&ada, &old, 2);
    wait_until_ledgers_agree(&[&ada, &bob]);
    let given = ledger(&bob, &ada, "given");
    ada.kill();
    market.open("old");

    // The new job must be there before bob is heard from.
    bob.freeze();
    copy(&backup, ada.home());
    ada.start();
    job_id(ada.potluck(["submit", "--once", "true"]));
    market.open("new");
    let new = submit(&ada, "new", "NEW");
    assert_eq!(new, old);
    bob.thaw();
    ada.potluck(["wait", &new]).ok();
    assert_eq!(ada.potluck(["logs", &new]).ok().lines(), ["NEW 1", "NEW 2"]);

    wait_until_ledgers_agree(&[&ada, &bob]);
    assert!(ledger(&bob, &ada, "given") > given);
    ada.potluck(["status"]).ok().says("bob holds this node's receipt");
}
