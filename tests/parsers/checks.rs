//! What must hold for each parser on any bytes. The property tests and the fuzzers both call these.

use std::pin::pin;
use std::task::{Context, Waker};
use std::time::Duration;

use bstr::{BString, ByteSlice};
use potluck_bag::{Array, Draft, Layout, Link, List, Recipe, Source};
use potluck_config::{ClosedInvitation, Hours, Invitation, Token};
use potluck_engine::barter::{self, Origin};
use potluck_engine::{Engine, Input, Peer, Settings};
use potluck_node::ranks::{Hub, Rank};
use potluck_proto::frame::{self, Frame};
use potluck_proto::message::connection::RankGreeting;
use potluck_proto::message::discovery::Leased;
use potluck_proto::message::files::{FileRequest, Referral};
use potluck_proto::message::view::{Answer, ViewRequest};
use potluck_proto::settings::Workers;
use potluck_proto::v1::Freeze;
use potluck_proto::{
    Amounts, Bag, Card, Features, Key, Listing, NodeId, RelativePath, Requirement, Seat, Time, codec, limits,
    printable, units,
};
use potluck_sim::barter::Trace;
use potluck_sim::index::Top500;
use serde::Serialize;
use serde::de::DeserializeOwned;

pub const SENDER: NodeId = NodeId([1; 32]);

fn machine() -> Listing {
    let amounts = Amounts { memory: 1 << 30, disk: 1 << 30, ..Amounts::cpus(8) };
    let labels = [("gpu".into(), "a100".into()), ("a".into(), "2.5".into())].into();
    let mut listing = Listing {
        total: amounts.clone(),
        free: amounts.clone(),
        lendable: amounts,
        labels,
        ..Listing::default()
    };
    listing.set_features(&Features::built_in());
    listing
}

/// An error may quote its input, but never a control code from it.
fn assert_harmless(error: impl ToString) {
    error.to_string().lines().for_each(|line| assert_eq!(printable(line), line));
}

/// Each kind of frame that these bytes can be read as, and the bytes that it is then written as.
pub fn read_and_written(bytes: &[u8]) -> Vec<(&'static str, Vec<u8>)> {
    fn again<T: Freeze>(bytes: &[u8]) -> Option<Vec<u8>> {
        codec::decode_frozen::<T>(bytes).ok().map(|value| codec::encode_frozen(&value).unwrap())
    }
    fn as_it_is<T: Serialize + DeserializeOwned>(bytes: &[u8]) -> Option<Vec<u8>> {
        codec::decode_from_peer::<T>(bytes).ok().map(|value| codec::encode_for_peer(&value).unwrap())
    }
    let hello = frame::decode_hello(bytes).ok();
    let frame = Frame::decode(bytes).ok();
    let kinds = [
        ("hello", hello.map(|(hello, features)| frame::encode_hello(&hello, &features, bytes[0]).unwrap())),
        (
            if matches!(frame, Some(Frame::Aside(_))) { "aside" } else { "message" },
            frame.map(|frame| frame.encode().unwrap()),
        ),
        ("greeting", again::<RankGreeting>(bytes)),
        ("file-request", again::<FileRequest>(bytes)),
        ("referral", again::<Referral>(bytes)),
        ("view-request", as_it_is::<ViewRequest>(bytes)),
        ("view-answer", as_it_is::<Answer>(bytes)),
        ("gossip", again::<Leased>(bytes)),
    ];
    kinds.into_iter().filter_map(|(kind, written)| Some((kind, written?))).collect()
}

/// A frame that decodes encodes to itself, and a node that gets a series of messages goes on working.
pub fn messages<'a>(frames: impl IntoIterator<Item = &'a [u8]>) {
    let frames = Vec::from_iter(frames);
    for read in frames.iter().flat_map(|frame| read_and_written(frame)) {
        assert!(read_and_written(&read.1).contains(&read), "{read:?}");
    }
    let mut messages = Vec::new();
    for message in frames.into_iter().filter_map(|frame| codec::decode_message(frame).ok()) {
        let bytes = codec::encode_for_peer(&message).unwrap();
        assert_eq!(codec::encode_for_peer(&codec::decode_message(&bytes).unwrap()).unwrap(), bytes);
        messages.push(Input::Message { from: SENDER, message });
    }
    if messages.is_empty() {
        return;
    }
    let (key, mut now) = (Key::from_seed([7; 32]), Time::ZERO + Duration::from_secs(1000));
    let card = |id| Card { id, name: "ada".into(), addresses: vec!["/ip4/127.0.0.1/tcp/1".into()] };
    let mut settings = Settings { barter: Default::default(), discovery: Default::default() };
    settings.barter.workers = Workers::Any;
    let origin = Origin { networked: true, ..Origin::default() };
    let mut node =
        Engine::Peer(Peer::new(now, key.clone(), card(key.id()), settings, origin, Vec::new(), 1).into());
    let start = [barter::Input::Machine(machine().into()).into(), Input::Connected(card(SENDER))];
    for input in start.into_iter().chain(messages).chain((0..6).map(|_| Input::Tick)) {
        now = now + Duration::from_secs(2);
        // What one part does at a tick may be due at once in another.
        for input in [input, Input::Tick, Input::Tick] {
            node.handle(now, input);
            assert!(std::iter::from_fn(|| node.poll_output()).nth(100_000).is_none(), "a flood of outputs");
        }
        assert!(node.next_deadline().is_none_or(|deadline| deadline > now), "a busy loop");
    }
}

/// It survives the wire, and its explanation and its negation agree with its verdict.
pub fn expression(text: &[u8]) {
    let text = text.to_str_lossy();
    let requirement = match text.parse::<Requirement>() {
        Ok(requirement) => requirement,
        Err(error) => return assert_harmless(error),
    };
    let (machine, received) =
        (machine(), codec::decode::<Requirement>(&codec::encode(&requirement)).unwrap());
    let matches = requirement.matches(&machine);
    assert_eq!(received.matches(&machine), matches);
    assert_eq!(requirement.unmet(&machine).is_empty(), matches);
    assert!(requirement.could_match(&machine) || !matches);
    requirement.warnings(["gpu"]).iter().for_each(assert_harmless);
    if let Ok(negation) = format!("!({text})").parse::<Requirement>() {
        assert_ne!(negation.matches(&machine), matches);
    }
}

/// Tabs part a template, an `--out` pattern and the arguments. A job that is accepted makes every task,
/// and the same ones after it has been stored.
pub fn template(text: &[u8]) {
    // Sealing reads the first line of a program that a template names, which must be no kernel file.
    if text.contains(&0) || ["proc", "sys", "dev"].iter().any(|folder| text.contains_str(folder)) {
        return;
    }
    let mut parts = text.split_str("\t");
    let [command, outputs] =
        [(); 2].map(|()| Vec::from_iter(parts.next().filter(|part| !part.is_empty()).map(BString::from)));
    let layout = Layout { column_separator: text.ends_with(b",").then(|| ",".into()), ..Layout::default() };
    let mut draft = Draft {
        command,
        outputs,
        quoted: text.starts_with(b"q"),
        folder: "/nonexistent/job".into(),
        ..Draft::default()
    };
    draft
        .sources
        .push(Source::List(List::of(parts.chain([&b"a"[..]]).take(4), &layout).unwrap()), Link::Crossed);
    let recipe = match draft.seal(&mut |_, _| unreachable!("the folder holds no file")) {
        Ok(sealed) => sealed.recipe,
        Err(error) => return assert_harmless(error),
    };
    let mut stored: Recipe = codec::decode(&codec::encode(&recipe)).unwrap();
    recipe.details().into_iter().for_each(|details| stored.set_details(details.clone()));
    stored.validate().unwrap();
    for number in 1..=recipe.task_count() {
        let task = recipe.task(number, 1);
        assert!(task.inputs.is_empty() && stored.task(number, 1) == task);
        assert_eq!(recipe.fates(number, 1, &[&RelativePath::tidy(b"a/b").unwrap()]).len(), 1);
        recipe.command_line(number, 1);
    }
}

/// A list has the same rows as Windows saves it, and a range counts its own.
pub fn arguments(text: &[u8]) {
    for csv in [false, true] {
        let rows =
            |text: &[u8]| List::read(text, &Layout { csv, ..Layout::default() }).map(|list| list.len()).ok();
        if text.first().is_some_and(u8::is_ascii) {
            assert_eq!(rows(&["\u{feff}".as_bytes(), &text.replace("\n", "\r\n")].concat()), rows(text));
        }
    }
    match text.to_str_lossy().parse::<Array>() {
        Ok(array) => assert!(Source::Array(array).rows() > 0),
        Err(error) => assert_harmless(error),
    }
}

/// The bytes are tried as a token, and as the addresses in a well-formed one.
pub fn token(text: &[u8]) {
    let text = text.to_str_lossy();
    let invitation = Invitation { secret: [3; 32], addresses: text.lines().map(Into::into).collect() };
    for token in [invitation.to_token(), format!("potluck1{text}"), text.to_string()] {
        match Invitation::from_token(&token) {
            Ok(read) => {
                read.addresses.iter().for_each(|address| assert_eq!(&printable(address), address));
                assert!(Invitation::from_token(&read.to_token()).unwrap() == read);
            }
            Err(error) => assert_harmless(error),
        }
    }
    let closed = ClosedInvitation {
        admin: SENDER,
        seed: [3; 32],
        fingerprint: [4; 8],
        addresses: invitation.addresses,
    };
    for token in [closed.to_token(), format!("potluck2{text}")] {
        match Token::read(&token) {
            Ok(Token::Closed(read)) => {
                read.addresses.iter().for_each(|address| assert_eq!(&printable(address), address));
                assert!(matches!(Token::read(&read.to_token()), Ok(Token::Closed(again)) if again == read));
            }
            Ok(Token::Open(_)) => panic!("{token} passes for an open grid's"),
            Err(error) => assert_harmless(error),
        }
    }
}

/// Hours read back from their text, and each part of them holds the minute at which it begins.
pub fn hours(text: &[u8]) {
    let text = text.to_str_lossy();
    let _ = (
        units::parse_size(&text).map(units::show_size),
        units::parse_duration(&text).map(units::show_duration),
    );
    let hours = match text.parse::<Hours>() {
        Ok(hours) => hours,
        Err(error) => return assert_harmless(error),
    };
    assert_eq!(hours.to_string().parse().as_ref(), Ok(&hours));
    for part in text.split(',') {
        let mut numbers = part
            .split(|letter: char| !letter.is_ascii_digit())
            .filter_map(|digits| digits.parse::<i8>().ok());
        let (hour, minute) = (numbers.next().unwrap_or(0) % 24, numbers.next().unwrap_or(0));
        let on = |day| {
            jiff::civil::date(2024, 1, day).at(hour, minute, 0, 0).to_zoned_datetime(jiff::tz::TimeZone::UTC)
        };
        assert!((1..=7).any(|day| hours.contains(&on(day).unwrap())));
    }
}

/// A lone rank's lines, of PMI or of the message channel, get one line each. Only an abort, or a `recv`
/// with nothing to read, stops the answers.
pub fn channel(text: &[u8]) {
    let seat =
        Seat { run: 0, rank: 0, ranks: 1, copy: 0, copies: 1, master_address: "".into(), master_port: 0 };
    let (hub, mut answers) = (Hub::new(&seat), Vec::new());
    let (rank, stream) = (Rank { seat, has_network: true, tell: drop }, tokio::io::join(text, &mut answers));
    let ended = pin!(hub.serve(rank, stream)).poll(&mut Context::from_waker(Waker::noop())).is_ready();
    let requests = Vec::from_iter(text.lines_with_terminator().filter(|line| line.ends_with(b"\n")));
    let answers = Vec::from_iter(answers.lines());
    for (request, answer) in requests.iter().zip(&answers) {
        let is_pmi = request.starts_with(b"cmd=") || request.starts_with(b"mcmd=");
        assert_eq!(answer.starts_with(b"cmd="), is_pmi);
    }
    match requests.get(answers.len()) {
        Some(last) => assert!(!ended && (last.starts_with(b"recv") || last.contains_str("cmd=abort"))),
        None => assert!(ended && answers.len() == requests.len()),
    }
}

/// A trace or a TOP500 list reads the same as Windows saves it, and what is read can be simulated.
pub fn trace(text: &[u8]) {
    let windows = ["\u{feff}".as_bytes(), &text.replace("\n", "\r\n")].concat();
    let is_plain = text.first().is_some_and(u8::is_ascii_graphic);
    let (trace, list) =
        (Trace::read(text).map_err(assert_harmless), Top500::read(text).map_err(assert_harmless));
    if is_plain {
        assert_eq!(Trace::read(&windows[..]).map_err(drop), trace);
        assert_eq!(Top500::read(&windows[..]).map_err(drop), list);
    }
    if let Ok(trace) = trace {
        assert!(trace.jobs[0].submitted.is_zero() && trace.jobs.is_sorted_by_key(|job| job.submitted));
        assert!(trace.jobs.iter().all(|job| job.tasks > 0 && (0.0..=1.0).contains(&job.busy)));
        assert!(trace.tasks() <= limits::SIM_TASKS);
    }
    for computer in list.iter().flat_map(|list| list.computers.values().flatten()) {
        assert!((1..=limits::CPUS_PER_MACHINE).contains(&computer.cpus));
    }
}
