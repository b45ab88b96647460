//! A host that misbehaves, played by the test on the real network layer. It joins `bob`'s site as a worker, and so
//! gets real attempts.

use std::sync::mpsc;
use std::time::Duration;

use potluck_node::network::{Event, Network};
use potluck_node::transfer::Transfers;
use potluck_proto::message::SiteMessage;
use potluck_proto::message::site::{Launch, Wish};
use potluck_proto::message::view::{Answer, Ask, Chunk, ViewRequest};
use potluck_proto::v1::Freeze;
use potluck_proto::*;
use potluck_resources::blobs::BlobStore;
use tokio::runtime::Runtime;

use super::{Lab, eventually};

struct Rogue {
    runtime: Runtime,
    network: Network,
    transfers: Transfers,
    starts: mpsc::Receiver<(RunId, Box<Launch>)>,
    site: NodeId,
}

impl Rogue {
    fn join(lab: &mut Lab) -> Self {
        lab.bob.configure("node.workers = 'any'\nresources.cpus = 0");
        lab.bob.restart();
        let (runtime, key, site) =
            (Runtime::new().unwrap(), Key::from_seed([9; 32]), lab.bob.id().parse().unwrap());
        let settings = lab.bob.settings_for_member(key.clone(), "rogue");
        let (network, mut events) = runtime.block_on(Network::start(settings)).unwrap();
        let transfers =
            runtime.block_on(async { Transfers::new(network.clone(), BlobStore::at("/nowhere"), key) });
        [&lab.bob, &lab.ada].into_iter().for_each(|node| network.reach(node.address()));

        let amounts = Amounts { memory: 1 << 30, disk: 1 << 30, ..Amounts::cpus(1) };
        let mut listing = Listing {
            name: "rogue".into(),
            total: amounts.clone(),
            free: amounts.clone(),
            lendable: amounts,
            ..Listing::default()
        };
        listing.set_features(&Features::built_in().with(Feature::view_mounts()));
        let ((started, starts), sender, mut runs) = (mpsc::channel(), network.clone(), Vec::new());
        runtime.spawn(async move {
            let mut beats = tokio::time::interval(Duration::from_millis(300));
            loop {
                let message = tokio::select! {
                    _ = beats.tick() => SiteMessage::Heartbeat { listing: listing.clone().into(), paused: false, runs: runs.clone() },
                    Some(event) = events.recv() => {
                        match event {
                            Event::Message { message: Message::Site(SiteMessage::Start { run, launch }), .. } if !runs.contains(&run) => {
                                runs.push(run);
                                let _ = started.send((run, launch));
                            }
                            Event::Message { message: Message::Site(SiteMessage::Collected(run) | SiteMessage::Steer { run, wish: Wish::Stop }), .. } => runs.retain(|other| *other != run),
                            _ => {}
                        }
                        continue;
                    }
                };
                sender.send(site, Message::Site(message));
            }
        });
        Self { runtime, network, transfers, starts, site }
    }

    fn next_task(&self) -> (RunId, Box<Launch>) {
        self.starts.recv_timeout(crate::harness::PATIENCE).unwrap()
    }

    fn ask(&self, node: NodeId, buyer: NodeId, attempt: AttemptId, ask: Ask) -> Answer {
        let request = ViewRequest { buyer: buyer.freeze(), attempt: attempt.freeze(), ask };
        self.runtime.block_on(self.transfers.view_streams(node).ask(&request)).unwrap()
    }

    /// Whether it can list the path, or read it.
    fn gets(&self, launch: &Launch, path: &str) -> bool {
        let ask = |ask| self.ask(self.site, launch.buyer, launch.attempt, ask);
        let read = ask(Ask::Read { chunks: vec![(path.into(), 0)], insist: true });
        matches!(ask(Ask::List { path: path.into(), ahead: 0 }), Answer::Listings(_))
            || matches!(read, Answer::Chunks(chunks) if !matches!(chunks[..], [Chunk::Unreadable(_)]))
    }

    fn report(&self, run: RunId, files: &[(&str, FileKind, &str)]) {
        let file = |(path, kind, content): &(&str, FileKind, &str)| {
            OutputFile::note(RelativePath::tidy(path.as_bytes()).unwrap(), *kind, content)
        };
        let outcome = Outcome { files: files.iter().map(file).collect(), ..Outcome::bare(Ending::Exited(0)) };
        self.network.send(self.site, Message::Site(SiteMessage::Exited { run, outcome: outcome.into() }));
    }
}

#[test]
fn a_host_reads_nothing_beyond_what_was_shared_for_its_own_running_attempt() {
    let mut lab = Lab::new();
    let rogue = Rogue::join(&mut lab);
    lab.shell("mkdir d ../other; echo secret | tee .env ../private ../other/large > pip.conf; echo open > open; ln -s .. up; ln -s ../private link").ok();
    lab.shell("head -c 2000000 /dev/zero | tee d/large > large").ok();
    let job = lab.says("potluck submit --once true");
    let (_, launch) = rogue.next_task();
    let other = lab.says("cd ../other; potluck submit --share --once true");
    let home = lab.home.display();
    let gets = |path: &str| rogue.gets(&launch, &path.replace('~', &home.to_string()));
    assert!(["~/work/open", "~/work/d/large", "~/work", "/usr/bin/env"].map(gets) == [true; 4]);

    lab.shell("mv d old; ln -s ../other d; ln -sf ../private large").ok();
    let key = lab.ada.home().join("node.key");
    for path in [
        "~/private",
        "~/work/../private",
        "~/work/./.env",
        "~/work//.env",
        "~/work/.env",
        "~/work/pip.conf",
        "~/work/up/private",
        "~/work/link",
        "~/work/d/large",
        "~/work/large",
        "~/other",
        "~/other/large",
        "work/open",
        "/usr/../etc/passwd",
        "/etc/shadow",
        "/proc/self/environ",
        "/bin/../root",
        "~/work/open\0",
        key.to_str().unwrap(),
    ] {
        assert!(!gets(path), "{path}");
    }
    let list = || Ask::List { path: home.to_string().into(), ahead: u32::MAX };
    let Answer::Listings(listings) = rogue.ask(rogue.site, launch.buyer, launch.attempt, list()) else {
        panic!()
    };
    let names =
        Vec::from_iter(listings.iter().flat_map(|(_, entries)| entries).map(|entry| entry.name.to_string()));
    assert_eq!(names, ["work", "d", "large", "link", "open", "up", "large"]);

    let of_other_job = AttemptId { job: other.parse().unwrap(), ..launch.attempt };
    for (asked, attempt) in
        [(rogue.site, of_other_job), (launch.buyer, of_other_job), (launch.buyer, launch.attempt)]
    {
        assert!(matches!(rogue.ask(asked, launch.buyer, attempt, list()), Answer::NotNow(_)));
    }
    let greedy = Ask::Read { chunks: vec![("/usr/bin/bash".into(), 0); 100], insist: true };
    assert!(matches!(rogue.ask(rogue.site, launch.buyer, launch.attempt, greedy), Answer::Never(_)));
    lab.shell(&format!("potluck cancel {job}")).ok();
    assert!(!gets("~/work/open"));
}

#[test]
fn a_host_changes_nothing_beyond_the_rules() {
    const LINK: FileKind = FileKind::Link { leads_to_input: true };
    let mut lab = Lab::new();
    let rogue = Rogue::join(&mut lab);
    lab.shell("mkdir ../other .git; echo mine | tee .env tool.py ignored .git/config ../private ../other/x; ln -s ../other out; echo ignored > .potluckignore").ok();
    let listing = || {
        lab.says("cd ..; find . ! -type d -printf '%p %m %l\\n' | sort; find . -type f | sort | xargs cat")
    };
    let before = listing();
    let attacks: [&[_]; 9] = [
        &[
            ("potluck-above/private", FileKind::Changed, "x"),
            ("potluck-above/new", FileKind::File, "x"),
            ("potluck-above/private", FileKind::Appended, "x"),
        ],
        &[
            ("potluck-above/private", FileKind::Deleted, ""),
            ("potluck-above/other", FileKind::Deleted, ""),
            ("potluck-above/work", FileKind::Deleted, ""),
        ],
        &[
            (".env", FileKind::Deleted, ""),
            ("ignored", FileKind::Deleted, ""),
            ("tool.py", FileKind::Deleted, ""),
            ("out/x", FileKind::Deleted, ""),
        ],
        &[
            (".env", FileKind::File, "x"),
            (".git/hooks/pre-commit", FileKind::File, "x"),
            (".potluckignore", FileKind::Changed, ""),
            ("ignored", FileKind::Changed, "x"),
        ],
        &[
            ("tool.py", FileKind::File, "x"),
            ("os.py", FileKind::Changed, "x"),
            ("json/__init__.py", FileKind::File, "x"),
            ("__pycache__/tool.pyc", FileKind::File, "x"),
        ],
        &[
            ("tool.py", FileKind::Appended, "x"),
            ("sitecustomize.py", FileKind::Appended, "x"),
            ("GNUmakefile", FileKind::File, "x"),
        ],
        &[
            ("out/x", FileKind::Changed, "x"),
            ("out/new", FileKind::File, "x"),
            ("out/x2", FileKind::Appended, "x"),
            ("out/d/e", FileKind::Folder, ""),
        ],
        &[
            ("a", LINK, "../private"),
            ("b", LINK, ".env"),
            ("c", LINK, "out/x"),
            ("d", LINK, "out/../private"),
            ("e", LINK, "/etc/shadow"),
            ("f", LINK, "ignored"),
        ],
        &[
            ("tool.py", LINK, "data"),
            ("a", LINK, ".."),
            ("potluck-above/potluck-above/potluck-above/potluck-above/x", FileKind::File, "x"),
        ],
    ];
    for attack in attacks {
        let mut run = lab.shell("potluck run --once true").spawn();
        rogue.report(rogue.next_task().0, attack);
        eventually("the run to end", || !run.is_running());
        assert!(run.stderr().contains("1 task succeeded"), "{}", run.stderr());
        assert_eq!(listing(), before, "{attack:?}\n{}", run.stderr());
        assert_eq!(lab.says("ls ../other"), "x");
    }
    let run = lab.shell("potluck run --once true").spawn();
    rogue.report(rogue.next_task().0, &[("honest", FileKind::File, "x")]);
    run.wait().exits(0).says("made 1 file");
}
