use potluck_proto::Command;
use potluck_proto::message::trade::Host;

use super::*;
use crate::buyer::samples::{JOB, context, node, sent};

fn after_start() -> Attempts {
    let mut attempts = Attempts::new(1);
    attempts.open_job(JOB, &JobPast::default());
    attempts
}

fn send(attempts: &mut Attempts, context: &mut Context, task: TaskNumber) -> Ticket {
    let to = Destination { order: OrderId(1), seller: node(1), price: Favours::ONE };
    let launch = Launch { job: JOB, task, number: None, time_limit: None };
    attempts.send(context, to, launch, |_| Task::new(Command::Direct(Vec::new())));
    let Some((_, TradeMessage::Run { ticket, .. })) = sent(context).pop() else { panic!("no task was sent") };
    ticket
}

fn host() -> Host {
    Host { machine: node(1), name: "one".into() }
}

fn report(ticket: Ticket) -> AttemptReport {
    AttemptReport { ticket, host: host(), outcome: Outcome::bare(Ending::Exited(0)), age: Duration::ZERO }
}

fn events(attempts: &mut Attempts) -> Vec<Event> {
    std::iter::from_fn(|| attempts.poll_event())
        .filter(|event| !matches!(event, Event::Load { .. }))
        .collect()
}

#[test]
fn only_an_attempt_that_started_uses_its_number_up() {
    let (context, attempts) = (&mut context(), &mut after_start());
    let first = send(attempts, context, 1).attempt;
    attempts.take_return(context, node(1), first, Return::Asked);
    let second = send(attempts, context, 1).attempt;
    attempts.take_move(context.now, node(1), second, Stand::Running(host()), None);
    attempts.lose_seller(context, node(1));

    assert!(matches!(
        events(attempts)[..],
        [Event::Lost(_, Loss::Recalled), Event::Setback { .. }, Event::Lost(_, Loss::Vanished)]
    ));
    assert_eq!([first.number, second.number, send(attempts, context, 1).attempt.number], [1, 1, 2]);
}

#[test]
fn a_task_gets_the_lowest_slot_number_that_is_free() {
    let (context, attempts) = (&mut context(), &mut after_start());
    let tickets = [1, 2, 3].map(|task| send(attempts, context, task));
    attempts.take_report(context, node(1), report(tickets[1]), |_| true);
    assert_eq!([4, 5].map(|task| send(attempts, context, task).slot), [2, 4]);
}

#[test]
fn after_a_restart_a_result_is_taken_once_and_only_as_it_was_sent() {
    let context = &mut context();
    let ticket = send(&mut after_start(), context, 1);
    let attempts = &mut after_start();

    let dearer = Ticket { price: Favours::ONE + Favours::ONE, ..ticket };
    assert!(!attempts.take_report(context, node(1), report(dearer), |_| true));
    assert!(!attempts.take_report(context, node(2), report(ticket), |_| true));
    assert!(attempts.take_report(context, node(1), report(ticket), |_| true));
    assert!(!attempts.take_report(context, node(1), report(ticket), |_| true));
    assert!(matches!(events(attempts)[..], [Event::Adopted(_), Event::Ended(_)]));
}

#[test]
fn an_attempt_of_a_closed_job_still_ends_so_that_it_is_paid_for() {
    let (context, attempts) = (&mut context(), &mut after_start());
    let ticket = send(attempts, context, 1);
    attempts.close_job(context, JOB);
    assert_eq!(sent(context), [(node(1), TradeMessage::Cancel(ticket.attempt))]);

    attempts.take_report(context, node(1), report(ticket), |_| false);
    assert!(matches!(&events(attempts)[..], [Event::Ended(ended)] if ended.withdrawn));
    assert!(!attempts.has_any_at(node(1)));
}

/// One task, whose command is this.
struct OneTask(&'static str);

impl Bag for OneTask {
    fn task_count(&self) -> u64 {
        1
    }

    fn task(&self, _: TaskNumber, _: u32) -> Task {
        Task::new(Command::Direct(self.0.split_whitespace().map(Into::into).collect()))
    }

    fn uses_slot(&self) -> bool {
        false
    }

    fn home_only(&self) -> potluck_proto::TaskSet {
        Default::default()
    }

    fn fates(&self, _: TaskNumber, _: u32, _: &[&potluck_proto::RelativePath]) -> Vec<potluck_proto::Fate> {
        Vec::new()
    }
}

#[test]
fn a_result_counts_only_for_the_job_and_the_task_that_made_it() {
    let marked = |mark, command| {
        let mut attempts = after_start();
        attempts.mark_job(JOB, mark, Arc::new(OneTask(command)));
        attempts
    };
    let context = &mut context();
    let (ticket, unmarked) = (send(&mut marked(7, ""), context, 1), send(&mut after_start(), context, 1));
    let mut is_taken =
        |mut attempts: Attempts, ticket| attempts.take_report(context, node(1), report(ticket), |_| true);
    assert!(is_taken(marked(7, ""), ticket));
    assert!(!is_taken(marked(8, ""), ticket));
    assert!(!is_taken(marked(7, "other"), ticket));
    assert!(!is_taken(marked(7, ""), unmarked));
}
