//! The Dockerfile and the compose files, with real jobs across their containers.

mod project;

use std::os::unix::fs::{MetadataExt, chown};

use project::{Image, Project};

use crate::harness::{Command, Folder, Grid, Port, Website, column, eventually, names};

const PEERS: [&str; 4] = ["peer1", "peer2", "peer3", "peer4"];
const FILES: usize = 300;
/// The owner of the host's files.
const USER: u32 = 61001;

#[test]
#[ignore = "needs Docker, root and /dev/fuse"]
fn the_image_serves_as_a_whole_grid_and_as_one_more_member() {
    let image = Image::build();
    a_grid_works_on_the_hosts_files_scales_and_outlasts_its_containers(&image);
    one_host_joins_a_grid(&image, "", "boxed 4\n");
    one_host_joins_a_grid(&image, "plain", "");
}

fn a_grid_works_on_the_hosts_files_scales_and_outlasts_its_containers(image: &Image) {
    let (port, borrow) = (Port::free(), "services: {peer1: {environment: {POTLUCK_RESOURCES__CPUS: '0'}}}");
    let project = Project::new(image, "docker-compose.yml", borrow, &port.address());
    let shell = |script: &str| project.shell(PEERS[0], script);
    let json = |command: &str| shell(&format!("potluck --json {command}")).run().json();
    let up = |more: usize| {
        project.compose(&["up", "--detach", "--scale", &format!("peer={more}")]).ok();
        eventually("healthy containers", || project.containers("health=healthy").len() == 5 + more);
        eventually("the peers to meet", || names(&json("find")).len() == PEERS.len() + more);
    };
    project.compose(&["up", "--detach"]).ok();
    eventually("five healthy containers", || project.containers("health=healthy").len() == 5);
    eventually("the peers to meet", || names(&json("find")) == PEERS);
    assert_eq!(shell("id -un; stat -c %a /grid/grid.secret").ok().lines(), ["potluck", "600"]);

    shell(&format!("cat /usr/share/common-licenses/* > all; split -n {FILES} --additional-suffix .txt all"))
        .ok();
    shell("potluck run --out {}.gz gzip -k {} ::: *.txt").ok();
    let compared = shell(r#"for f in *.txt; do zcat "$f.gz" | cmp - "$f"; echo "$f"; done"#).ok();
    assert_eq!(compared.lines().len(), FILES);

    // These tasks last, so every seller has time to join in.
    let job = shell("potluck submit --array 1-60 'sleep 0.5; uname -n # {}'").ok().stdout;
    let job = job.trim();
    shell(&format!("potluck wait {job}")).ok();
    let hosts = shell(&format!("potluck logs {job}")).ok();
    assert_eq!(hosts.lines(), column(&json(&format!("tasks {job}")), "node"));
    assert!(PEERS[1..].iter().all(|peer| hosts.lines().contains(peer)) && !hosts.lines().contains(&PEERS[0]));

    let shared = "mkdir p; cd p; echo text > unnamed; potluck run --share --once 'cat un* > copy'; cat copy";
    assert_eq!(shell(shared).ok().stdout, "text\n");

    let dashboard = Website { address: port.address(), ..Website::of(&json("status")) };
    assert_eq!(dashboard.json(&format!("/api/jobs/{job}"))["state"], "succeeded");

    project.folder.write("a.txt", "text\n");
    chown(&project.folder, Some(USER), Some(USER)).unwrap();
    project.compose(&["run", "-T", "--rm", "client", "run", "tr a-z A-Z < {} > {.}.up", ":::", "a.txt"]).ok();
    assert_eq!(project.folder.read("a.up"), "TEXT\n");
    assert_eq!(project.folder.join("a.up").metadata().unwrap().uid(), USER);

    let identity = || (json("status")["id"].clone(), shell("cat /grid/grid.secret").ok().stdout);
    let before = identity();
    project.compose(&["down"]).ok();
    up(2);
    assert_eq!(identity(), before);
    let ledger = names(&json("ledger"));
    assert!(PEERS[1..].iter().all(|peer| ledger.contains(&peer.to_string())), "{ledger:?}");

    project.shell("contact", "potluck members close").ok();
    let token = project.shell("contact", "potluck invite --uses 20").ok().stdout;
    let closed = |args: &[&str]| project.compose(args).env("POTLUCK_INVITATION", token.trim());
    closed(&["up", "--detach", "--scale", "peer=3"]).ok();
    eventually("healthy containers again", || project.containers("health=healthy").len() == 5 + 3);
    eventually("the peers to meet again", || names(&json("find")).len() == PEERS.len() + 3);
    eventually("peer1 to have the list", || names(&json("members")).len() == PEERS.len() + 4);
    for _ in 0..2 {
        let host =
            closed(&["run", "-T", "--rm", "client", "run", "--once", "echo $POTLUCK_NODE"]).ok().stdout;
        // By id: a scaled peer is named after its container, which `up` has replaced since the list was made.
        let found = json("find");
        let row = column(&found, "name").iter().position(|name| name == host.trim()).expect(&host);
        assert!(column(&json("members"), "id").contains(&column(&found, "id")[row]), "{host}");
    }
    assert_eq!(names(&json("members")).iter().filter(|name| *name == "client").count(), 1);
    project.shell("contact", "potluck expel peer2").ok();
    eventually("peer2 to be out", || !names(&json("find")).contains(&"peer2".into()));
}

/// It has no Python. `from_python` is what it makes of a script in a shared project, if it hosts one.
fn one_host_joins_a_grid(image: &Image, access: &'static str, from_python: &str) {
    let (ada, port) = (Grid::new().node("ada").cpus(0).start(), Port::free());
    let settings = "{POTLUCK_HTTP__LISTEN: '127.0.0.1:0', POTLUCK_LEND__ON_BATTERY: 'true'}";
    let changes = format!("services: {{node: {{environment: {settings}}}}}");
    let mut project = Project::new(image, "docker-compose.join.yml", &changes, "");
    project.access = access;
    let token = ada.potluck(["invite"]).ok().stdout;
    let join = ["join", "--name", "boxed", "--listen", &port.address(), token.trim()];
    project.compose(&["run", "-T", "--rm", "node"]).args(join).ok();
    project.compose(&["up", "--detach"]).ok();
    assert_eq!(ada.potluck(["run", "--once", "echo $POTLUCK_NODE"]).ok().stdout, "boxed\n");

    assert_eq!(project.shell("node", "command -v python3 || true").ok().stdout, "");
    let sweep = Folder::new();
    sweep.write("helper.py", "import os\nanswer = os.environ['POTLUCK_NODE'], 2 + 2");
    sweep.write("main.py", "import helper\nprint(*helper.answer)");
    Command::new("/usr/bin/python3").args(["-m", "venv", "--without-pip", ".venv"]).dir(&sweep).ok();
    let job =
        ada.potluck(["submit", "--share", "--once", ".venv/bin/python", "main.py"]).dir(&sweep).ok().stdout;
    if from_python.is_empty() {
        eventually("the obstacle", || {
            ada.potluck(["why", job.trim()]).run().stdout.contains("`potluck doctor` on boxed")
        });
    } else {
        ada.potluck(["wait", job.trim()]).ok();
        assert_eq!(ada.potluck(["logs", job.trim()]).ok().stdout, from_python);
    }
}
