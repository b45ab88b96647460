//! The connections to one node, which all handles to it share. Each request has one to itself, so a
//! thread that waits holds up no other.

use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use potluck_proto::JobId;

use crate::client::Client;
use crate::error::{Error, Result};
use crate::notice::Callbacks;
use crate::temporary::TemporaryNode;
use crate::via::Via;

const KEPT_FOLDER: &str = "kept";

pub struct Pool {
    pub callbacks: Callbacks,
    user_home: PathBuf,
    idle: Mutex<Vec<Client>>,
    /// A job is here once for each reader of its results.
    followed: Mutex<Vec<JobId>>,
    temporary: Option<Box<dyn TemporaryNode>>,
    /// With this, the node of this machine only leads to the one that has the jobs.
    pub via: Option<Arc<Via>>,
}

impl Pool {
    pub fn new(user_home: PathBuf, temporary: Option<Box<dyn TemporaryNode>>, callbacks: Callbacks) -> Self {
        Self {
            callbacks,
            user_home,
            idle: Mutex::default(),
            followed: Mutex::default(),
            temporary,
            via: None,
        }
    }

    pub fn through(mut self, via: Option<Via>) -> Self {
        self.via = via.map(Arc::new);
        self
    }

    fn connect(&self) -> Result<Client> {
        let client = Client::connect(self.home())?;
        self.via.clone().into_iter().try_fold(client, Client::through)
    }

    /// Where the control socket is.
    pub fn home(&self) -> &Path {
        self.temporary.as_ref().map_or(&self.user_home, |node| node.home())
    }

    /// The home that the user named, which outlasts a temporary node.
    pub fn user_home(&self) -> &Path {
        &self.user_home
    }

    pub fn is_temporary(&self) -> bool {
        self.temporary.is_some() && self.via.is_none()
    }

    /// Where a job's undelivered files outlast a temporary node.
    pub fn kept_folder(&self, job: JobId) -> PathBuf {
        self.user_home.join(KEPT_FOLDER).join(job.to_string())
    }

    fn idle(&self) -> MutexGuard<'_, Vec<Client>> {
        self.idle.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// A connection whose node may have stopped since it was last used.
    pub fn take(&self) -> Result<Client> {
        let idle = self.idle().pop();
        idle.map_or_else(|| self.connect(), Ok)
    }

    /// A connection to the node that runs now.
    pub fn take_live(&self) -> Result<Client> {
        self.idle().retain(Client::is_connected);
        self.take()
    }

    /// The node holds a connection's uploads until it closes, so one that has any is not used again.
    /// Nor is one that has watched a job which nobody here follows any more.
    pub fn put_back(&self, client: Client) {
        let mut idle = self.idle();
        if !client.has_uploads() && client.last_watched().is_none_or(|job| self.followed().contains(&job)) {
            idle.push(client);
        }
    }

    fn followed(&self) -> MutexGuard<'_, Vec<JobId>> {
        self.followed.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn follow(&self, job: JobId) {
        self.followed().push(job);
    }

    /// With the job's last reader, closes the connections that keep it from being forgotten.
    pub fn unfollow(&self, job: JobId) {
        let (mut idle, mut followed) = (self.idle(), self.followed());
        if let Some(at) = followed.iter().position(|other| *other == job) {
            followed.swap_remove(at);
        }
        idle.retain(|client| client.last_watched().is_none_or(|job| followed.contains(&job)));
    }

    /// Makes the request on `client`, which is kept for the next if it is still in step with the node.
    pub fn ask_on<T>(&self, mut client: Client, request: impl FnOnce(&mut Client) -> Result<T>) -> Result<T> {
        let answer = request(&mut client);
        match answer {
            Ok(_) | Err(Error::Refused(_)) => self.put_back(client),
            Err(Error::Lost(_)) => self.idle().clear(),
            Err(_) => {}
        }
        answer
    }

    pub fn ask<T>(&self, request: impl FnOnce(&mut Client) -> Result<T>) -> Result<T> {
        self.ask_on(self.take_live()?, request)
    }

    pub fn check_interrupt(&self) -> Result<()> {
        if self.callbacks.is_interrupted() { Err(Error::Interrupted) } else { Ok(()) }
    }
}
