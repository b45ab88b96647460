//! The message channel's mailboxes, one for each copy of each rank.
//!
//! The copies of a rank are taken to send the same messages, so only the first to reach its nth send
//! is heard. That message enters every copy's mailbox at once, so all copies read in the same order.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use potluck_proto::{Seat, limits};
use tokio::sync::Notify;
use tokio::time::{Instant, timeout_at};

pub struct Mail {
    ranks: Mutex<Vec<Rank>>,
    /// For each rank, a change in its mailboxes.
    changes: Vec<Notify>,
    patience: Duration,
}

struct Rank {
    sent: u64,
    /// Nothing for a copy that has gone.
    mailboxes: Vec<Option<Mailbox>>,
}

#[derive(Clone, Default)]
struct Mailbox {
    letters: VecDeque<Letter>,
    bytes: usize,
}

#[derive(Clone)]
pub struct Letter {
    pub from: u32,
    pub text: Arc<[u8]>,
}

impl Letter {
    /// Even an empty one takes memory.
    fn bytes(&self) -> usize {
        self.text.len() + 2 * size_of::<Self>()
    }
}

impl Mailbox {
    fn is_full(&self) -> bool {
        self.bytes >= limits::MAILBOX_BYTES
    }
}

impl Mail {
    pub fn new(seat: &Seat) -> Self {
        let copies = |rank| if rank == 0 { 1 } else { seat.copies as usize };
        let rank = |rank| Rank { sent: 0, mailboxes: vec![Some(Mailbox::default()); copies(rank)] };
        let changes = (0..seat.ranks).map(|_| Notify::new()).collect();
        let patience = Duration::from_secs(limits::STALL_SECONDS);
        Self { ranks: Mutex::new((0..seat.ranks).map(rank).collect()), changes, patience }
    }

    /// `number` counts the sending copy's messages from 0. It waits while a mailbox is full, but in the
    /// end gives up on a copy that alone holds up its rank. If all do, it calls `on_stuck` and waits on.
    pub async fn send(&self, letter: Letter, number: u64, to: u32, on_stuck: impl Fn()) {
        let (from, to) = (letter.from as usize, to as usize);
        let patience = Instant::now() + self.patience;
        loop {
            let (change, is_overdue) = (self.changes[to].notified(), Instant::now() >= patience);
            {
                let mut ranks = self.ranks.lock();
                if number < ranks[from].sent {
                    return;
                }
                let mailboxes = &mut ranks[to].mailboxes;
                if is_overdue && !mailboxes.iter().flatten().all(Mailbox::is_full) {
                    mailboxes.iter_mut().for_each(|mailbox| drop(mailbox.take_if(|it| it.is_full())));
                }
                if !mailboxes.iter().flatten().any(Mailbox::is_full) {
                    for mailbox in mailboxes.iter_mut().flatten() {
                        mailbox.bytes += letter.bytes();
                        mailbox.letters.push_back(letter.clone());
                    }
                    ranks[from].sent += 1;
                    return self.changes[to].notify_waiters();
                }
            }
            if is_overdue {
                on_stuck();
                change.await;
            } else {
                let _ = timeout_at(patience, change).await;
            }
        }
    }

    /// The oldest message, of all or of one sender. Nothing if this copy has been given up on.
    pub async fn receive(&self, seat: &Seat, from: Option<u32>) -> Option<Letter> {
        let changes = &self.changes[seat.rank as usize];
        loop {
            let change = changes.notified();
            {
                let mut ranks = self.ranks.lock();
                let mailbox = ranks[seat.rank as usize].mailboxes[seat.copy as usize].as_mut()?;
                let oldest = mailbox.letters.iter().position(|it| from.is_none_or(|from| it.from == from));
                if let Some(letter) = oldest.and_then(|index| mailbox.letters.remove(index)) {
                    mailbox.bytes -= letter.bytes();
                    changes.notify_waiters();
                    return Some(letter);
                }
            }
            change.await;
        }
    }

    pub fn close(&self, seat: &Seat) {
        self.ranks.lock()[seat.rank as usize].mailboxes[seat.copy as usize] = None;
        self.changes[seat.rank as usize].notify_waiters();
    }
}

#[cfg(test)]
mod tests {
    use futures::FutureExt;

    use super::*;

    fn seat(rank: u32, copy: u32) -> Seat {
        Seat { run: 0, rank, ranks: 3, copy, copies: 2, master_address: String::new(), master_port: 0 }
    }

    fn letter(from: u32, text: &[u8]) -> Letter {
        Letter { from, text: text.into() }
    }

    fn unread(mail: &Mail, seat: &Seat) -> Vec<u8> {
        std::iter::from_fn(|| mail.receive(seat, None).now_or_never()?).map(|letter| letter.text[0]).collect()
    }

    #[tokio::test]
    async fn every_copy_gets_each_message_once_and_in_one_order() {
        let mail = Mail::new(&seat(0, 0));
        for (from, number, text) in [(1, 0, b"a"), (0, 0, b"b"), (1, 0, b"a"), (1, 1, b"c"), (1, 1, b"c")] {
            mail.send(letter(from, text), number, 2, || ()).await;
        }
        assert_eq!(unread(&mail, &seat(2, 0)), b"abc");
        assert_eq!(*mail.receive(&seat(2, 1), Some(0)).await.unwrap().text, *b"b");
        assert_eq!(unread(&mail, &seat(2, 1)), b"ac");
    }

    #[tokio::test]
    async fn a_sender_waits_for_room_and_gives_up_only_on_a_copy_that_lags() {
        let mail = Mail { patience: Duration::ZERO, ..Mail::new(&seat(0, 0)) };
        mail.send(letter(0, &vec![b'a'; limits::MAILBOX_BYTES]), 0, 1, || ()).await;
        let is_stuck = std::cell::Cell::new(false);
        let mut sending = std::pin::pin!(mail.send(letter(0, b"b"), 1, 1, || is_stuck.set(true)));
        assert!(sending.as_mut().now_or_never().is_none() && is_stuck.get());
        assert_eq!(unread(&mail, &seat(1, 0)), b"a");
        sending.await;
        assert_eq!(unread(&mail, &seat(1, 0)), b"b");
        assert!(mail.receive(&seat(1, 1), None).await.is_none());
    }
}
