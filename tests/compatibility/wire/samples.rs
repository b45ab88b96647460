//! One sample of each frame that is no plain message, and of each message that is signed, sealed or hashed.
//! Keys and values are fixed, so every release that sends a sample's frame makes the same bytes for it.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use potluck_proto::calls::Turn;
use potluck_proto::frame::{self, Frame};
use potluck_proto::message::connection::{Aside, Hello, RankGreeting};
use potluck_proto::message::discovery::{Leased, SignedSite, Site};
use potluck_proto::message::files::{self, FileRequest, Pass, Permission, Referral};
use potluck_proto::message::index::Cell;
use potluck_proto::message::probe::Probe;
use potluck_proto::message::terms::SignedTerms;
use potluck_proto::message::trade::{
    Contract, Grant, Order, OrderId, OrderScope, Place, Receipt, Request, Serial, Ticket, Totals, User,
};
use potluck_proto::message::view::{
    Answer, Ask, Chunk, ChunkPass, Entry, EntryKind, EntryTimes, ViewRequest, ViewTerms,
};
use potluck_proto::message::{DiscoveryMessage, SignedRequest, SiteMessage, TradeMessage};
use potluck_proto::reads::{Access, Reads, Surroundings};
use potluck_proto::v1::{Freeze, GateKey, GateTerms};
use potluck_proto::{
    Amounts, AttemptId, Attributes, Blob, Card, Command, Content, Ending, Favours, Features, FileDetails,
    FileKind, FileTime, Flaw, Hash, JobId, Key, Listing, Message, Outcome, OutputFile, RelativePath, RunId,
    Task, TaskDetails, codec,
};

pub const SECRET: [u8; 32] = [7; 32];
pub const BOOK: u64 = 77;
pub const JOB_ROUND: u32 = 1;
const INCARNATION: u64 = 0x0102_0304_0506_0708;
const ATTEMPT: AttemptId = AttemptId { job: JobId(3), task: 400, number: 2, nonce: 70_000, seal: 0 };

/// A buyer, its seller, and a second seller of the same job.
pub fn keys() -> [Key; 3] {
    [1, 2, 3].map(|seed| Key::from_seed([seed; 32]))
}

/// By name. A name's first word is the kind of frame.
pub fn all() -> BTreeMap<&'static str, Vec<u8>> {
    [connection(), file_transfer(), search(), trade(), details(), views(), pipelines()]
        .into_iter()
        .flatten()
        .collect()
}

type Samples = Vec<(&'static str, Vec<u8>)>;

fn frozen(value: &impl Freeze) -> Vec<u8> {
    codec::encode_frozen(value).unwrap()
}

fn card(key: &Key) -> Card {
    Card { id: key.id(), name: "ada".into(), addresses: vec!["/ip4/192.0.2.1/tcp/7400".into()] }
}

fn amounts(cpus: u32) -> Amounts {
    Amounts { cpus, memory: 1 << 34, disk: 1 << 40, counted: [("gpus".into(), 2)].into() }
}

fn features() -> Features {
    Features::from_names(["signed-terms", "views"]).unwrap()
}

fn connection() -> Samples {
    let [ada, bob, _] = keys();
    let proof = |admits| {
        let terms = GateTerms { versions: 1..=1, incarnation: INCARNATION, admits };
        GateKey::new(&SECRET).prove(ada.id().freeze(), bob.id().freeze(), &terms).to_vec()
    };
    let hello = |ip: Option<&str>| Hello {
        card: card(&ada),
        incarnation: INCARNATION,
        serves: true,
        seen_at: ip.map(|ip| ip.parse().unwrap()),
        has_duplicate_key: false,
    };
    let first_hello = |ip, version| frame::encode_hello(&hello(Some(ip)), &features(), version).unwrap();
    let aside = |aside| Frame::Aside(aside).encode().unwrap();
    vec![
        ("gate admitting", proof(true)),
        ("gate barring", proof(false)),
        ("hello over IPv4", first_hello("192.0.2.2", 1)),
        ("hello over IPv6", first_hello("2001:db8::2", 1)),
        ("hello with features", first_hello("192.0.2.2", 2)),
        ("aside of a changed hello", aside(Aside::Hello(hello(None)))),
        ("aside of small inputs", aside(Aside::SmallInputs(vec!["one\n".into(), "two\n".into()]))),
        (
            "greeting of a rank",
            frozen(&RankGreeting { buyer: ada.id(), attempt: ATTEMPT, has_network: true }),
        ),
    ]
}

/// The buyer lets the second seller fetch an input from the first.
pub fn permission() -> Permission {
    let [_, bob, cy] = keys();
    let blob = Blob { hash: Hash::of(b"an input"), size: 1 << 20 };
    Permission { job: ATTEMPT.job, blob, holder: bob.id(), reader: cy.id() }
}

fn file_transfer() -> Samples {
    let [ada, bob, _] = keys();
    let signature = permission().sign(&ada);
    let wanted = vec![(permission().blob, 4096)];
    let request =
        |tried, pass| frozen(&FileRequest { attempt: ATTEMPT, wanted: wanted.clone(), tried, pass });
    let referral =
        Referral { holder: bob.id(), addresses: vec!["/ip4/192.0.2.2/tcp/7400".into()], signature };
    let answers = vec![files::FOLLOWS, files::REFUSED, files::MISSING, files::ELSEWHERE];
    vec![
        ("file-request to the owner", request(vec![bob.id()], None)),
        ("file-request with a pass", request(Vec::new(), Some(Pass { owner: ada.id(), signature }))),
        ("file-answers: follows, refused, missing, elsewhere", answers),
        ("referral to a holder", frozen(&referral)),
    ]
}

fn search() -> Samples {
    let [ada, ..] = keys();
    let mut listing = Listing {
        name: "w1".into(),
        site: Some("ada".into()),
        labels: [("gpu".into(), "a100".into())].into(),
        arch: "x86_64".into(),
        os: "linux".into(),
        total: amounts(8),
        free: amounts(6),
        lendable: amounts(4),
        free_swap: 5,
        speed_mhz: 2400,
        score: 900,
        load: 12,
        price: Favours::ONE,
        uptime: Duration::from_millis(90_500),
        failures_per_thousand: 3,
        network: true,
        refuses_probes: false,
        yielding: true,
    };
    let leased = |listing: &Listing| {
        let site = Site { card: card(&ada), machines: vec![listing.clone()], run: 11, serial: 12 };
        Leased { site: Arc::new(SignedSite::new(site, &ada)), lease: Duration::from_secs(600) }
    };
    let plain = leased(&listing);
    listing.set_features(&features());
    let roster = Message::Discovery(DiscoveryMessage::Roster(vec![plain.site.fingerprint()]));
    let cell = Cell { shape: Default::default(), depth: 1, at: [0, 1, 2, 3, 4, 5], shard: 260 };
    vec![
        ("gossip of a listing", frozen(&plain)),
        ("gossip of a listing with features", frozen(&leased(&listing))),
        ("message with a roster", frozen(&roster)),
        ("kademlia-key of a cell", cell.key().0.to_vec()),
    ]
}

fn order() -> Order {
    Order {
        needs: amounts(2),
        require: Some("gpu = a100".parse().unwrap()),
        probe: Some(Probe { command: "nvidia-smi".into(), home: vec![("PATH".into(), "/bin".into())] }),
        network: true,
        priority: -3,
        user: User::Other(1000),
        home: false,
        spare: true,
        gang: false,
        avoid: keys().map(|key| Place { seller: key.id(), machine: key.id() }).into(),
    }
}

fn trade() -> Samples {
    let ([ada, bob, _], order) = (keys(), order());
    let (job, required) = (Some(ATTEMPT.job), &Features::default());
    let id =
        order.id(OrderScope { max_price: Favours(2_000_000), sole_job: job, spread_job: None, required });
    let (price, serial) = (Favours::ONE, Serial { life: 21, count: 22 });
    let contract =
        Contract { buyer: ada.id(), seller: bob.id(), life: serial.life, id, order: &order, price };
    let signature = Some(contract.sign(&ada));
    let request = Request {
        id,
        order: order.clone(),
        serial,
        slots: 4,
        oldest_job: job,
        price,
        signature,
        transient: false,
    };
    let signed_request = SignedRequest::new(&request, SignedTerms::new(&contract, &features(), &ada));
    let grant = Grant { id, serial, slots: 3, capacity: 4, price, signature: Some(contract.sign(&bob)) };
    let mut ticket = Ticket { attempt: ATTEMPT, order: id, price, slot: 5 };
    ticket.attempt.seal = ticket.seal(&ada, BOOK, bob.id(), JOB_ROUND);
    let task = Arc::new(Task::new(Command::Shell("true".into())));
    let receipt =
        Receipt::signed(&ada, bob.id(), BOOK, Totals { work: Favours(5_000_000), fees: Favours(6) });
    let message = |message| frozen(&Message::Trade(message));
    vec![
        ("message with a request", message(TradeMessage::Request(request.into()))),
        ("message with a signed request", frozen(&Message::SignedRequest(signed_request.into()))),
        ("message with a grant", message(TradeMessage::Grant(grant))),
        ("message with a sealed ticket", message(TradeMessage::Run { ticket, time: None, task })),
        ("message with a receipt", message(TradeMessage::Receipt(receipt.into()))),
    ]
}

fn details() -> Samples {
    let attributes = |modified| Attributes { mode: Some(0o640), modified: Some(modified) };
    let mut task = Task::new(Command::Shell("true".into()));
    task.details = Some(TaskDetails {
        umask: 0o027,
        inputs: vec![attributes(FileTime::At(-5))],
        ..TaskDetails::default()
    });
    let ticket = Ticket { attempt: ATTEMPT, order: OrderId(9), price: Favours::ONE, slot: 5 };
    let link = FileKind::Link { leads_to_input: true };
    let kinds = [FileKind::File, FileKind::Touched, FileKind::Folder, link, FileKind::LeftBehind];
    let flaws = [Some(Flaw::Unfinished), Some(Flaw::Outside), None, None, None];
    let file = |(kind, flaw)| OutputFile {
        path: RelativePath::tidy(b"out").unwrap(),
        content: Content::Inline("text".into()),
        executable: false,
        details: Some(FileDetails {
            kind,
            attributes: attributes(FileTime::BeforeEnd(Duration::from_millis(7))),
            flaw,
        }),
    };
    let files = kinds.into_iter().zip(flaws).map(file).collect();
    let outcome = Outcome { files, ..Outcome::bare(Ending::Exited(0)) }.into();
    let run = TradeMessage::Run { ticket, time: None, task: task.into() };
    vec![
        ("message with a task's details", frozen(&Message::Trade(run))),
        (
            "message with files' details",
            frozen(&Message::Site(SiteMessage::Exited { run: RunId(4), outcome })),
        ),
    ]
}

fn views() -> Samples {
    let [ada, bob, cy] = keys();
    let pass = || ChunkPass { job: ATTEMPT.job, reader: cy.id() }.sign(&ada).freeze();
    let request = |ask| {
        codec::encode_for_peer(&ViewRequest { buyer: ada.id().freeze(), attempt: ATTEMPT.freeze(), ask })
            .unwrap()
    };
    let answer = |answer| codec::encode_for_peer(&answer).unwrap();
    let times = EntryTimes { modified: -1, changed: 2, created: Some(3) };
    let entry =
        |(name, kind): (&str, _)| Entry { name: name.into(), kind, mode: 0o640, times, is_software: true };
    let file = EntryKind::File { size: 2, version: [4; 16] };
    let entries = [("a", file), ("b", EntryKind::Folder), ("c", EntryKind::Link("a".into()))].map(entry);
    let (holder, addresses) = (bob.id().freeze(), card(&bob).addresses);
    let chunks = vec![
        Chunk::Plain("ab".into()),
        Chunk::Deflated("cd".into()),
        Chunk::Elsewhere { holder, addresses, pass: pass(), hash: [5; 32] },
        Chunk::Unreadable("changed".into()),
    ];
    let (folder, project, software) = ("/h/p/d".into(), vec!["/h/p".into()], vec!["/h/p/.venv".into()]);
    let view = Some(Arc::new(ViewTerms { taken: 6, folder, project, software, user_home: "/h".into() }));
    let in_view = TaskDetails { umask: 0o027, view, ..TaskDetails::default() };
    let ticket = Ticket { attempt: ATTEMPT, order: OrderId(9), price: Favours::ONE, slot: 5 };
    let run = |details| {
        let task = Task { details: Some(details), ..Task::new(Command::Shell("true".into())) };
        frozen(&Message::Trade(TradeMessage::Run { ticket, time: None, task: task.into() }))
    };
    let turn = Some(Turn { interpreter: 11, generation: 12, folder: "/h/p".into() });
    let kinds = [FileKind::Changed, FileKind::Appended, FileKind::Deleted, FileKind::Missed];
    let files = kinds.map(|kind| OutputFile::note(RelativePath::tidy(b"out").unwrap(), kind, "")).into();
    let outcome = Outcome { files, ..Outcome::bare(Ending::Exited(0)) }.into();
    vec![
        ("message with a task in a view", run(in_view.clone())),
        ("message with a turn", run(TaskDetails { turn, ..in_view })),
        ("view-request to list a generation", request(Ask::List { path: "/h".into(), ahead: 7 }.at(6))),
        ("view-request to read a generation", request(Ask::Read { chunks: Vec::new(), insist: true }.at(6))),
        (
            "message with a task's effects",
            frozen(&Message::Site(SiteMessage::Exited { run: RunId(4), outcome })),
        ),
        ("view-request to list", request(Ask::List { path: "/h".into(), ahead: 7 })),
        ("view-request to read", request(Ask::Read { chunks: vec![("/h/a".into(), 8)], insist: true })),
        ("view-request to borrow", request(Ask::Borrow { chunks: vec![([4; 16], 8)], pass: pass() })),
        ("view-request to note", request(Ask::Note(vec![("/h/a".into(), 8)]))),
        ("view-answer with listings", answer(Answer::Listings(vec![("/h".into(), entries.into())]))),
        ("view-answer with chunks", answer(Answer::Chunks(chunks))),
        ("view-answer that notes", answer(Answer::Noted)),
        ("view-answer for now", answer(Answer::NotNow("restarting".into()))),
        ("view-answer for good", answer(Answer::Never("unshared".into()))),
    ]
}

fn pipelines() -> Samples {
    let blob = permission().blob;
    let details = Some(TaskDetails { stdin: Some(blob), notes_reads: true, ..TaskDetails::default() });
    let task = Task { details, ..Task::new(Command::Shell("true".into())) }.into();
    let ticket = Ticket { attempt: ATTEMPT, order: OrderId(9), price: Favours::ONE, slot: 5 };
    let exited = |surroundings| {
        let looked = Access::FOUND | Access::PROBED | Access::MEASURED;
        let paths = vec![
            ("./a".into(), looked | Access::READ),
            ("/b".into(), Access::LISTED),
            ("/c".into(), Access::WRITTEN | Access::APPENDED),
        ];
        let reads = Reads { surroundings, began: -7, paths, untraced: Some("used the network".into()) };
        let reads = Some(Content::Inline(codec::encode(&reads).into()));
        let outcome = Outcome { reads, ..Outcome::bare(Ending::Exited(0)) }.into();
        frozen(&Message::Site(SiteMessage::Exited { run: RunId(4), outcome }))
    };
    let output = Answer::Chunks(vec![Chunk::OfOutput(blob.freeze())]);
    vec![
        (
            "message with a task's stdin",
            frozen(&Message::Trade(TradeMessage::Run { ticket, time: None, task })),
        ),
        ("message with reads in a view", exited(Surroundings::View)),
        ("message with reads at home", exited(Surroundings::Home)),
        ("message with reads on a host", exited(Surroundings::Host)),
        ("view-answer with an output", codec::encode_for_peer(&output).unwrap()),
    ]
}
