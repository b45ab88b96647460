//! One command's connection: who it is, and its requests in turn.

use std::io::{self, BufReader, Read, Write};
use std::os::unix::net::UnixStream;

use anyhow::{Context, Result, anyhow, ensure};
use potluck_engine::barter;
use potluck_proto::message::trade::User;
use potluck_proto::{Blob, JobId, codec};
use serde::Serialize;

use super::Server;
use super::grid::Lookout;
use crate::cache::Uploads;
use crate::control::views::StatusView;
use potluck_control::protocol::{CONTROL_VERSION, Reply, Request};

pub struct Session<'a> {
    pub server: &'a Server,
    pub user: User,
    pub uploads: Uploads,
    pub lookout: Option<Lookout>,
    socket: BufReader<UnixStream>,
}

const COPY_BUFFER: usize = 256 << 10;

/// A command that hangs up or talks nonsense ends only its own connection.
pub fn serve(server: &Server, socket: UnixStream, is_full: bool) {
    let converse = || -> io::Result<()> {
        let uid = rustix::net::sockopt::socket_peercred(&socket)?.uid;
        let user = if uid.is_root() || uid == rustix::process::geteuid() {
            User::Owner
        } else {
            User::Other(uid.as_raw())
        };
        let socket = BufReader::with_capacity(COPY_BUFFER, socket);
        let mut session = Session { server, user, uploads: server.cache.uploads(), lookout: None, socket };
        if codec::read_frame::<u32>(&mut session.socket)? != CONTROL_VERSION {
            return session.reply::<()>(Err(anyhow!("the node runs another version of Potluck; restart it")));
        } else if is_full {
            return session.reply::<()>(Err(anyhow!("too many commands are talking to the node at once")));
        }
        session.reply(Ok(()))?;
        loop {
            let request = codec::read_frame(&mut session.socket)?;
            session.answer(request)?;
        }
    };
    if let Err(error) = converse() {
        tracing::debug!("a command's connection ended: {error}");
    }
}

impl Session<'_> {
    fn answer(&mut self, request: Request) -> io::Result<()> {
        let Server { driver, store, .. } = self.server;
        match request {
            Request::Status => self.reply(self.status()),
            Request::Peers => self.reply(driver.ask(|driver| driver.peers())),
            Request::Find(find) => self.reply(self.find(&find)),
            Request::FindMore(find) => {
                let found = self.find_more(&find);
                self.reply(found)
            }
            Request::Ledger => self.reply(driver.ask(|driver| driver.ledger())),
            Request::LedgerHistory => self.reply(store.history()),
            Request::Reservations => self.reply(driver.ask(|driver| driver.reservations())),
            Request::Pause(paused) => self.reply(self.set_paused(paused)),
            Request::Reload => self.reply(self.reload()),
            Request::Settings => {
                self.reply(self.as_owner().and_then(|()| driver.ask(|driver| driver.settings())))
            }
            Request::Drain(patience) => {
                self.reply(self.as_owner().and_then(|()| driver.ask(move |driver| driver.drain(patience))))
            }
            Request::Upload { size } => self.upload(size),
            Request::Recall(stamp) => {
                let blob = self.uploads.recall(self.user, stamp);
                self.reply(Ok(blob))
            }
            Request::Remember(stamp, blob) => {
                self.uploads.remember(self.user, stamp, blob);
                self.reply(Ok(()))
            }
            Request::Download { job, blob } => self.download(job, blob),
            Request::Submit(submission) => self.reply(self.submit(*submission)),
            Request::Jobs => self.reply(self.jobs()),
            Request::Job(job) => self.reply(self.job(job)),
            Request::Tasks { job, from } => self.reply(self.tasks(job, from)),
            Request::Results { job, from } => self.reply(self.results(job, from)),
            Request::Watch { job, after } => self.reply(self.watch(job, after)),
            Request::Tail { job, only, bookmarks } => {
                self.reply(self.own_job(job).and_then(|_| driver.tail(job, only, bookmarks)))
            }
            Request::Delivered { job, files } => {
                self.reply(self.own_job(job).and_then(|_| store.mark_files(job, &files)))
            }
            Request::Why(job) => self.reply(self.why(job)),
            Request::Cancel(job) => self.reply(self.cancel(job)),
            Request::Retry(job) => self.reply(self.retry(job)),
            Request::Forget(job) => self.reply(self.forget(job)),
        }
    }

    fn reply<T: Serialize>(&self, answer: Result<T>) -> io::Result<()> {
        // To the command, a node that stops in mid-answer is the same as one that was killed.
        if answer.is_err() && self.server.driver.is_stopped() {
            return Err(io::ErrorKind::ConnectionAborted.into());
        }
        let reply: Reply<T> = answer.map_err(|error| format!("{error:#}"));
        codec::write_frame(&mut self.socket.get_ref(), &reply)
    }

    fn as_owner(&self) -> Result<()> {
        ensure!(self.user == User::Owner, "only the node's owner may do that");
        Ok(())
    }

    /// The dashboard shows the owner's jobs, so its token is the owner's alone.
    fn status(&self) -> Result<StatusView> {
        let mut status = self.server.driver.ask(|driver| driver.status())?;
        status.dashboard.take_if(|_| self.user != User::Owner);
        Ok(status)
    }

    fn reload(&self) -> Result<Vec<String>> {
        self.as_owner()?;
        let mut notices = self.server.driver.ask(|driver| driver.reload())??;
        notices.extend(self.server.sweep().err().map(|error| format!("{error:#}")));
        Ok(notices)
    }

    fn set_paused(&self, paused: bool) -> Result<()> {
        self.as_owner()?;
        self.server.driver.ask(move |driver| driver.handle(barter::Input::Pause(paused)))?;
        self.server.journal.flush()
    }

    fn upload(&mut self, size: u64) -> io::Result<()> {
        let (blobs, mut content) = (self.server.store.blobs(), (&mut self.socket).take(size));
        let written =
            blobs.writer().and_then(|mut writer| io::copy(&mut content, &mut writer).map(|_| writer));
        // The command sends it all before it reads an answer, even if the disk is full.
        io::copy(&mut content, &mut io::sink())?;
        if content.limit() > 0 {
            return Err(io::ErrorKind::UnexpectedEof.into());
        }
        let blob = written.and_then(|writer| {
            self.uploads.pin(writer.blob().hash);
            writer.finish()
        });
        self.reply(blob.with_context(|| format!("cannot store a file in {}", blobs.folder().display())))
    }

    fn download(&self, job: JobId, blob: Blob) -> io::Result<()> {
        let store = &self.server.store;
        let file = self.own_job(job).and_then(|_| {
            let path = store.blobs().path(blob.hash);
            ensure!(store.keeps(Some(job), blob.hash)?, "job {job} has no such file");
            let file = store.blobs().open_checked(blob.hash);
            let file = file.with_context(|| format!("cannot read {}", path.display()))?;
            ensure!(file.metadata()?.len() == blob.size, "job {job} has no file of that size");
            Ok(file)
        });
        match file {
            Ok(file) => {
                self.reply(Ok(()))?;
                io::copy(&mut file.take(blob.size), &mut self.socket.get_ref())?;
                self.socket.get_ref().flush()
            }
            Err(error) => self.reply::<()>(Err(error)),
        }
    }
}
