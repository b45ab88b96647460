//! What the ranks of one run share, on the node that the job was submitted to. A rank writes a line,
//! and gets one line back.

use bstr::{BString, ByteSlice};
use potluck_proto::{Seat, limits};
use tokio::io::{
    AsyncBufRead, AsyncBufReadExt, AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, BufReader,
};
use tokio_util::sync::CancellationToken;

use super::mail::{Letter, Mail};
use super::pmi::{self, Pmi};

/// Room for `send` and a rank, before the text.
const LINE_BYTES: usize = limits::CHANNEL_MESSAGE_BYTES + 32;

pub struct Hub {
    pmi: Pmi,
    mail: Mail,
    /// The run is over.
    pub closed: CancellationToken,
}

pub struct Rank<F> {
    pub seat: Seat,
    pub has_network: bool,
    pub tell: F,
}

/// What the scheduler must hear of a rank.
pub enum News {
    Mpi,
    Abort(i32),
    /// It waits to send to this rank, whose mailbox is full.
    Unread(u32),
}

enum Request<'a> {
    Send { to: u32, text: &'a [u8] },
    Receive { from: Option<u32> },
}

impl Hub {
    pub fn new(seat: &Seat) -> Self {
        Self { pmi: Pmi::new(seat.ranks), mail: Mail::new(seat), closed: CancellationToken::new() }
    }

    /// Serves one copy of a rank, until it or the run ends.
    pub async fn serve(&self, rank: Rank<impl Fn(News)>, stream: impl AsyncRead + AsyncWrite + Unpin) {
        self.closed.run_until_cancelled(self.converse(&rank, BufReader::new(stream))).await;
        self.mail.close(&rank.seat);
    }

    async fn converse(
        &self,
        Rank { seat, has_network, tell }: &Rank<impl Fn(News)>,
        mut stream: impl AsyncBufRead + AsyncWrite + Unpin,
    ) -> Option<()> {
        let (mut uses_mpi, mut sent) = (false, 0);
        loop {
            let line = read_line(&mut stream).await?;
            let mut answer: BString = if pmi::is_request(&line) {
                if !std::mem::replace(&mut uses_mpi, true) {
                    tell(News::Mpi);
                }
                let abort = pmi::abort_code(&line).inspect(|code| tell(News::Abort(*code)));
                if abort.is_some() || !seat.suits_mpi(*has_network) {
                    // The run is being called off, and the rank waits to be ended with it.
                    return std::future::pending().await;
                }
                self.pmi.answer(&line).await
            } else {
                match parse(&line, seat.ranks) {
                    Ok(Request::Send { to, text }) => {
                        self.mail
                            .send(Letter { from: seat.rank, text: text.into() }, sent, to, || {
                                tell(News::Unread(to))
                            })
                            .await;
                        sent += 1;
                        "ok".into()
                    }
                    Ok(Request::Receive { from }) => {
                        let Letter { from, text } = self.mail.receive(seat, from).await?;
                        [format!("{from} ").as_bytes(), &text].concat().into()
                    }
                    Err(cause) => format!("error {cause}").into(),
                }
            };
            answer.push(b'\n');
            // A rank that has exited without its answers may have left more to read.
            if stream.write_all(&answer).await.is_ok() {
                let _ = stream.flush().await;
            }
        }
    }
}

/// Keeps no more of an overlong line than shows it to be so.
async fn read_line(stream: &mut (impl AsyncBufRead + Unpin)) -> Option<Vec<u8>> {
    let mut line = Vec::new();
    loop {
        line.truncate(LINE_BYTES);
        stream.take(LINE_BYTES as u64).read_until(b'\n', &mut line).await.ok().filter(|read| *read > 0)?;
        if line.pop_if(|last| *last == b'\n').is_some() {
            return Some(line);
        }
    }
}

fn parse(line: &[u8], ranks: u32) -> Result<Request<'_>, String> {
    let rank = |word: &[u8]| {
        let rank = word.to_str().ok().and_then(|word| word.parse().ok()).filter(|rank| *rank < ranks);
        rank.ok_or_else(|| format!("a rank is a number from 0 to {}", ranks - 1))
    };
    let mut words = line.splitn_str(3, " ");
    match (words.next().unwrap_or_default(), words.next(), words.next()) {
        (b"send", _, text) if line.len() >= LINE_BYTES || text.is_some_and(is_too_long) => {
            Err(format!("a message has at most {} bytes", limits::CHANNEL_MESSAGE_BYTES))
        }
        (b"send", Some(to), text) => Ok(Request::Send { to: rank(to)?, text: text.unwrap_or_default() }),
        (b"recv", from, None) => Ok(Request::Receive { from: from.map(rank).transpose()? }),
        _ => Err("write `send RANK TEXT`, `recv` or `recv RANK`".into()),
    }
}

fn is_too_long(text: &[u8]) -> bool {
    text.len() > limits::CHANNEL_MESSAGE_BYTES
}
