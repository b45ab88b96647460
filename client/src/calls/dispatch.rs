//! Joins waiting calls with turns, and each turn with its result.

use std::collections::BTreeMap;
use std::io::ErrorKind;
use std::os::unix::net::UnixStream;
use std::sync::Arc;
use std::time::{Duration, Instant};

use bstr::ByteSlice;
use potluck_control::calls::Arrival;
use potluck_control::views::ResultView;
use potluck_project::OUTDATED;
use potluck_proto::calls::{Kind, turn_heading};
use potluck_proto::{Content, JobId, State, TaskNumber, limits, printable};

use super::backlog::Backlog;
use super::call::{Answer, Call, CallEvent};
use super::link::Link;
use super::object::Holdings;
use super::poller::Poller;
use super::supply::{Demand, Generation, Supply};
use super::turn::{Aftermath, Stage, Turn};

/// The token of the socket on which turns arrive. Theirs count from 1.
const LEASE: u64 = 0;
const REVIEW_PERIOD: Duration = Duration::from_millis(25);
/// With this many in a row that could not start, and none that serves, none will.
const FAILED_STARTS: u32 = 3;
/// A file that has outdated this many snapshots in a row keeps changing.
const RENEWALS: u32 = 3;

pub struct Dispatcher {
    pub backlog: Backlog,
    pub supply: Supply,
    holdings: Holdings,
    poller: Arc<Poller>,
    /// The job, and its socket for as long as the node is there.
    pub job: JobId,
    lease: Option<UnixStream>,
    /// By token. One stays until its link is closed and its result has been settled.
    turns: BTreeMap<u64, Turn>,
    /// The token of each task's latest turn, and its result once that has come.
    unsettled: BTreeMap<TaskNumber, (u64, Option<ResultView>)>,
    arrivals: u64,
    failed_starts: u32,
    /// Since a call last ended.
    renewals: u32,
    last_call: Instant,
    /// Results with files, for the thread that delivers them, and the generations of those that it has taken.
    pub deliveries: Vec<Delivery>,
    pub being_delivered: Option<u64>,
    /// Once it is finishing, the sockets of turns that come too late.
    latecomers: Option<Vec<std::os::fd::OwnedFd>>,
    pub is_closed: bool,
}

pub struct Delivery {
    pub result: ResultView,
    pub generation: Arc<Generation>,
    pub held: Option<(u64, Answer)>,
    /// A call may have failed for want of a file.
    pub has_raised: bool,
    /// Nobody is told of its files, which are only kept.
    pub is_void: bool,
}

impl Dispatcher {
    pub fn new(backlog: Backlog, holdings: Holdings, poller: Arc<Poller>, job: JobId) -> Self {
        Self {
            backlog,
            supply: Supply::default(),
            holdings,
            poller,
            job,
            lease: None,
            turns: BTreeMap::new(),
            unsettled: BTreeMap::new(),
            arrivals: 0,
            failed_starts: 0,
            renewals: 0,
            last_call: Instant::now(),
            deliveries: Vec::new(),
            being_delivered: None,
            latecomers: None,
            is_closed: false,
        }
    }

    pub fn attach(&mut self, job: JobId, lease: UnixStream) -> std::io::Result<()> {
        self.poller.add(&lease, LEASE)?;
        (self.job, self.lease) = (job, Some(lease));
        Ok(())
    }

    pub fn is_attached(&self) -> bool {
        self.lease.is_some() && !self.is_closed
    }

    /// The job is over. Its unanswered calls wait for another.
    pub fn detach(&mut self) {
        self.lease.take().inspect(|lease| self.poller.close(lease));
        for mut turn in std::mem::take(&mut self.turns).into_values() {
            turn.lose(&mut self.backlog, &mut self.holdings);
            turn.aftermath.held.inspect(|(id, _)| self.backlog.requeue(*id, true));
        }
        self.unsettled.clear();
        self.supply.start_over();
    }

    pub fn break_down(&mut self, reason: String) {
        if !std::mem::replace(&mut self.is_closed, true) {
            self.backlog.events.push(CallEvent::Broken(reason));
            self.detach();
        }
    }

    pub fn submit(&mut self, id: u64, call: Call) {
        self.backlog.add(id, call, self.supply.wanted);
        self.last_call = Instant::now();
        if self.backlog.waiting() == 1
            && let Some(turn) = self.turns.values_mut().find(|turn| turn.is_idle())
        {
            turn.wake(&mut self.backlog, &mut self.holdings, self.last_call);
            turn.link.iter_mut().for_each(Link::flush);
        }
        // Only a review can tell why an idle turn has not taken it.
        if self.backlog.waiting() == 1 && self.turns.values().any(Turn::is_idle) {
            self.poller.wake();
        }
    }

    /// Drops every call, and ends the interpreters that are running one.
    pub fn abort(&mut self) {
        self.backlog.clear();
        let busy = self.turns.values_mut().filter(|turn| turn.stage != Stage::Over && !turn.is_idle());
        busy.for_each(|turn| turn.lose(&mut self.backlog, &mut self.holdings));
    }

    pub fn begin_finishing(&mut self) {
        self.latecomers.get_or_insert_default();
        self.review();
    }

    /// Whether each turn that has run has been paid for, and has delivered its files.
    pub fn is_settled(&self) -> bool {
        let mut turns = self.unsettled.values().filter_map(|(token, _)| self.turns.get(token));
        !turns.any(|turn| turn.aftermath.was_ready)
            && self.deliveries.is_empty()
            && self.being_delivered.is_none()
    }

    /// How long nothing needs doing, unless a socket has news.
    pub fn patience(&self) -> Option<Duration> {
        self.turns.values().any(|turn| turn.stage != Stage::Over).then_some(REVIEW_PERIOD)
    }

    pub fn demand(&self) -> Demand {
        let needed = self.backlog.first().map_or(0, |(_, pending)| pending.generation);
        let live = self.turns.values().filter(|turn| turn.stage != Stage::Over);
        let may_deliver =
            self.turns.values().filter(|turn| turn.link.is_some() || turn.aftermath.held.is_some());
        let in_use =
            may_deliver.filter(|turn| self.unsettled.contains_key(&turn.task)).map(|turn| &turn.generation);
        let in_use = in_use.chain(self.deliveries.iter().map(|it| &it.generation)).map(|it| it.number);
        Demand {
            waiting_calls: self.backlog.waiting(),
            needed,
            live_turns: live.clone().count(),
            coming_turns: live.filter(|turn| turn.is_coming() && turn.generation.number >= needed).count(),
            oldest_in_use: in_use.chain(self.being_delivered).min().unwrap_or(u64::MAX),
        }
    }

    /// Call [`Self::review`] after it.
    pub fn hear(&mut self, token: u64) {
        let now = Instant::now();
        if token == LEASE {
            return self.hear_node();
        }
        let Some(turn) = self.turns.get_mut(&token) else { return };
        let was_busy = turn.stage == Stage::Serving && !turn.is_idle();
        let ended = self.backlog.ended;
        turn.hear(&mut self.backlog, &mut self.holdings, now);
        if self.backlog.ended > ended {
            self.renewals = 0;
        }
        if was_busy {
            (self.last_call, self.failed_starts) = (now, 0);
        }
        let task = turn.task;
        self.settle(task);
    }

    /// Takes the turns that have arrived.
    pub fn hear_node(&mut self) {
        let now = Instant::now();
        while let Some(lease) = &self.lease {
            let (Arrival { task, generation }, socket) = match Arrival::receive(lease) {
                Ok(arrival) => arrival,
                Err(error) if error.kind() == ErrorKind::WouldBlock => return,
                Err(_) => return self.detach(),
            };
            // The node has given up the task's earlier attempt.
            if let Some(earlier) =
                self.unsettled.remove(&task).and_then(|(token, _)| self.turns.get_mut(&token))
            {
                earlier.lose(&mut self.backlog, &mut self.holdings);
                earlier.aftermath.held.take().inspect(|(id, _)| self.backlog.requeue(*id, true));
            }
            let own = self.supply.note_arrival(task, generation);
            if let Some(latecomers) = &mut self.latecomers {
                latecomers.extend(socket);
                continue;
            }
            self.arrivals += 1;
            let link = socket.and_then(|socket| Link::new(socket, self.arrivals, self.poller.clone()).ok());
            let Some((link, latest)) = link.zip(self.supply.latest()) else {
                self.backlog.notice("this process has run out of file descriptors; raise `ulimit -n`".into());
                continue;
            };
            let is_outdated = own.is_none();
            let mut turn = Turn::new(task, self.arrivals, own.unwrap_or(latest), link, now);
            turn.review(now, is_outdated, &self.backlog);
            self.unsettled.extend((!self.supply.has_result(task)).then_some((task, (turn.token, None))));
            self.turns.insert(turn.token, turn);
        }
    }

    /// Ends the turns that are not needed, feeds the idle ones, and sends all that is due.
    pub fn review(&mut self) {
        let now = Instant::now();
        let is_quiet = self.backlog.waiting() == 0 && now - self.last_call >= limits::TURN_LINGER;
        let current = self.supply.current();
        self.holdings.note_dropped();
        for turn in self.turns.values_mut() {
            // Its successor would be as far behind, until the node has the next generation.
            let is_behind = self
                .backlog
                .first()
                .is_some_and(|(_, first)| (turn.generation.number + 1..=current).contains(&first.generation));
            turn.review(
                now,
                is_behind || self.latecomers.is_some() || is_quiet && turn.is_idle(),
                &self.backlog,
            );
            if turn.is_idle() {
                turn.wake(&mut self.backlog, &mut self.holdings, now);
            }
            if turn.stage == Stage::Over
                && turn.generation.interpreter_number != self.supply.interpreter_number
            {
                turn.link = None;
            }
            let Some(link) = &mut turn.link else { continue };
            let unwanted = turn.machine.map(|machine| self.holdings.take_unwanted(machine, now));
            unwanted.into_iter().flatten().for_each(|id| link.send(Kind::Forget, id, &[]));
            link.flush();
        }
        self.holdings.forget_absent_machines(now);
        let is_unsettled =
            |turn: &Turn| self.unsettled.get(&turn.task).is_some_and(|(token, _)| *token == turn.token);
        self.turns.retain(|_, turn| turn.link.is_some() || is_unsettled(turn));
    }

    pub fn take_result(&mut self, result: ResultView) {
        let task = result.task.task;
        self.supply.note_result(task);
        match self.unsettled.get_mut(&task) {
            Some((_, slot)) => *slot = Some(result),
            None if result.task.state == State::Failed => self.note_failed_start(&result),
            None => {}
        }
        self.settle(task);
    }

    /// A result can overtake its turn's last frames, so this waits for both.
    fn settle(&mut self, task: TaskNumber) {
        let Some((token, Some(_))) = self.unsettled.get(&task) else { return };
        let Some(turn) = self.turns.get_mut(token).filter(|turn| turn.stage == Stage::Over) else { return };
        let Some((token, Some(mut result))) = self.unsettled.remove(&task) else { return };
        let Aftermath { was_ready, has_raised, mut held, is_void, cut_off } =
            std::mem::take(&mut turn.aftermath);
        let (host, generation) = (turn.host.clone(), turn.generation.clone());
        let is_own = matches!(&result.stdout, Content::Inline(text) if text.starts_with(turn_heading(token).as_bytes()));
        let failure =
            (result.task.state == State::Failed).then(|| result.task.reason.clone().unwrap_or_default());
        if failure.as_ref().is_some_and(|reason| reason.contains(OUTDATED)) && self.renew_after(&generation) {
            return held.into_iter().for_each(|(id, _)| self.backlog.requeue(id, true));
        } else if failure.is_some() && !was_ready {
            return self.note_failed_start(&result);
        }
        // Only the node knows some causes, such as a file that could not be read.
        let unanswered = held.take_if(|(_, answer)| !is_own || failure.is_some() && !answer.has_raised);
        match (unanswered.map(|(id, _)| id).or(cut_off), failure) {
            (Some(id), Some(reason)) => {
                self.backlog.fail(id, host, format!("failed: {}", printable(&reason)))
            }
            (Some(id), None) if cut_off.is_none() => self.backlog.requeue(id, true),
            _ => {}
        }
        let is_void = is_void
            || !is_own
            || cut_off.is_some()
            || held.as_ref().is_some_and(|(id, _)| !self.backlog.has(*id));
        // Another attempt at the call must not deliver too.
        held = held.filter(|(id, _)| self.backlog.remove(*id));
        if is_void {
            result.task.state = State::Failed;
        }
        if held.is_some() || has_raised || !result.files.is_empty() {
            self.deliveries.push(Delivery { result, generation, held, has_raised, is_void });
        }
    }

    /// A call may see a later project than it was submitted in, so a file that has changed costs only a new snapshot.
    /// It tells whether that is worth trying.
    fn renew_after(&mut self, outdated: &Generation) -> bool {
        if outdated.number >= self.supply.wanted {
            self.renewals += 1;
            self.supply.wanted += 1;
        }
        self.backlog.require(self.supply.wanted);
        self.renewals <= RENEWALS
    }

    fn note_failed_start(&mut self, ResultView { task, stderr, .. }: &ResultView) {
        let printed = match stderr {
            Content::Inline(bytes) => {
                Vec::from_iter(bytes.trim_ascii().to_str_lossy().lines().map(printable))
            }
            Content::Stored(_) => Vec::new(),
        };
        let cause =
            Vec::from_iter(task.reason.iter().map(|reason| printable(reason)).chain(printed)).join("\n");
        let reason = format!(
            "an interpreter could not start on {}: {cause}",
            printable(task.node.as_deref().unwrap_or("its host"))
        );
        self.failed_starts += 1;
        self.supply.pause();
        if self.turns.values().any(|turn| turn.aftermath.was_ready && turn.stage != Stage::Over) {
            self.backlog.notice(reason);
        } else if self.failed_starts >= FAILED_STARTS {
            self.break_down(reason);
        }
    }
}
