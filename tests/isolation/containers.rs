//! The guards in a default Docker container, which allows no namespaces. Each action is also shown to
//! work once the container's owner has switched the sandbox off.

use crate::harness::{Container, Containers, eventually};

/// The owner's file, process and server, for a guest to try.
const OWNER: &str = r#"
    mkdir /tmp/owner; echo private >/tmp/owner/diary
    TOKEN=private perl -MIO::Socket -e '$server = IO::Socket::INET->new(LocalAddr => "127.0.0.1:9000", Listen => 9);
        open F, ">/tmp/owner/pid"; print F $$; close F; sleep' &>/dev/null &
    until [[ -s /tmp/owner/pid ]]; do sleep 0.1; done; cat /tmp/owner/pid"#;

fn outcomes(buyer: &Container, actions: &[String]) -> Vec<String> {
    let judged = |action| format!("if ({action}) >/dev/null; then echo allowed; else echo refused; fi\n");
    let run = buyer
        .shell("potluck run -k --require name=seller")
        .stdin(actions.iter().map(judged).collect::<String>());
    run.ok()
        .lines()
        .into_iter()
        .zip(actions)
        .map(|(outcome, action)| format!("{outcome}: {action}"))
        .collect()
}

#[test]
#[ignore = "needs Docker"]
fn the_guards_hold_in_a_default_container() {
    let grid = Containers::new();
    let seller = grid.node("seller", &["POTLUCK_RESOURCES__CPUS=2"]);
    let buyer = grid.node("buyer", &["POTLUCK_RESOURCES__CPUS=0", "POTLUCK_GRID__CONTACTS=seller:7450"]);
    buyer.wait_to_find(2);
    let isolation = || seller.json("status")["isolation"].as_str().unwrap().to_owned();
    assert!(isolation().starts_with("landlock") && !isolation().contains("namespaces"), "{}", isolation());
    let pid = seller.shell(OWNER).ok().stdout;
    buyer.shell("potluck submit --once 'echo private >made; sleep 600'").ok();
    let mut other = String::new();
    eventually("another guest's file", || {
        other = seller.shell("find /tmp/node/work -name made").run().stdout.trim().into();
        !other.is_empty()
    });
    let actions = [
        "cat /tmp/owner/diary".into(),
        "ls /tmp/owner".into(),
        "echo more >>/tmp/owner/diary".into(),
        "echo new >/tmp/owner/new".into(),
        "chmod 600 /tmp/owner/diary".into(),
        "cat /tmp/node/node.key".into(),
        "cat /tmp/node/potluck.db".into(),
        "potluck --home /tmp/node status".into(),
        format!("cat {other}"),
        format!("kill -CONT {pid}"),
        format!("grep -q TOKEN /proc/{pid}/environ"),
        format!("renice -n 19 -p {pid}"),
        "echo >/dev/tcp/127.0.0.1/9000".into(),
    ];
    let all = |outcome| actions.iter().map(|action| format!("{outcome}: {action}")).collect::<Vec<_>>();
    assert_eq!(outcomes(&buyer, &actions), all("refused"));

    let compile = "potluck run --once 'echo \"int main() { return 0; }\" | gcc -x c -o ok - && ./ok'";
    buyer.shell(compile).ok();
    let limited =
        |limit: &str, action: &str| buyer.shell(&format!("potluck run --once {limit} '{action}'")).run();
    limited("--memory 64M", "x=$(yes | head -c 200M); sleep 600").exits(1).says("--memory");
    limited("--disk 8M", "yes | head -c 64M >big; sleep 600").exits(1).says("--disk");
    limited("--time 1", "sleep 600").exits(1).says("--time");

    seller.shell("echo lend.isolate = false >/tmp/node/config.toml; potluck reload").ok();
    assert!(isolation().starts_with("none"));
    assert_eq!(outcomes(&buyer, &actions), all("allowed"));
}
