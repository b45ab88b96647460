//! Several Unix users on one node.

use super::*;

/// A copy of the binary that any user can run, and a way to run it as one.
struct Users(Folder);

impl Users {
    fn new() -> Self {
        let folder = Folder::new();
        fs::set_permissions(&folder, Permissions::from_mode(0o755)).unwrap();
        fs::copy(env!("CARGO_BIN_EXE_potluck"), folder.join("potluck")).unwrap();
        Self(folder)
    }

    fn potluck(&self, user: u32, group: &str, node: &Node, args: &[&str]) -> Command {
        let identity = [format!("--reuid={user}"), format!("--regid={group}"), "--clear-groups".into()];
        let command = Command::new("setpriv").args(identity).args([self.0.join("potluck")]).args(args);
        command.home(node.home()).dir(&self.0)
    }
}

#[test]
#[ignore = "needs root, to act as other users"]
fn members_of_the_group_see_and_control_only_their_own_jobs_and_share_the_slots() {
    let (market, users) = (Market::new(), Users::new());
    let node = market.node("lab", 4).config("node.users = 'users'\nhttp.listen = '127.0.0.1:0'").start();
    let (ada, bob) = (
        |args: &[&str]| users.potluck(61001, "users", &node, args),
        |args: &[&str]| users.potluck(61002, "users", &node, args),
    );
    users.potluck(61003, "61003", &node, &["jobs"]).fails("Permission denied");

    let bag = ["submit", "--array", "1-100000", "sleep 0.2 # {}"];
    let (first, second) = (job_id(ada(&bag)), job_id(bob(&bag)));
    assert_eq!(column(&bob(&["--json", "jobs"]).ok().json(), "id"), [second.as_str()]);
    for command in ["cancel", "logs", "tasks", "wait", "forget", "why"] {
        bob(&[command, &first]).fails("there is no job");
    }
    bob(&["pause"]).fails("only the node's owner");
    assert!(bob(&["--json", "status"]).ok().json()["dashboard"].is_null());
    eventually("an equal share for each", || {
        node.json(["reservations"])
            .as_array()
            .unwrap()
            .iter()
            .map(|held| held["slots"].clone())
            .eq([json!(2), json!(2)])
    });

    ada(&["cancel", &first]).ok();
    let key = format!("KEY={}", node.home().join("node.key").display());
    ada(&["run", "--env", &key, "--once", "cat \"$KEY\""]).run().exits(1);
}
