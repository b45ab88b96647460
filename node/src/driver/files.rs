//! Fetches the files that the engine asks for, and serves those that it allows, each on a task of its own.

use std::io::ErrorKind;
use std::time::Duration;

use bstr::BString;
use potluck_engine::barter::{Barter, FetchPurpose};
use potluck_network::Stream;
use potluck_network::transfer::{Counters, TransferError, Transfers};
use potluck_proto::message::{SiteMessage, TradeMessage};
use potluck_proto::{AttemptId, Blob, Message, NodeId};
use potluck_resources::blobs::BlobStore;
use potluck_store::free_space;

use super::requester::{Reply, Requester};

const ROOM_CHECK_INTERVAL: Duration = Duration::from_millis(500);
const NEED_CHECK_INTERVAL: Duration = Duration::from_secs(1);

/// From those tasks.
pub enum FileRequest {
    Fetched {
        errand: FetchPurpose,
        result: Result<(), String>,
    },
    IsWanted(FetchPurpose, Reply<bool>),
    /// The attempt's result does not fit until so many bytes are free.
    AwaitRoom {
        attempt: AttemptId,
        bytes: u64,
    },
    StopAwaitingRoom(AttemptId),
    Readable {
        reader: NodeId,
        attempt: AttemptId,
        reply: Reply<Vec<Blob>>,
    },
}

/// Answers [`FileRequest::IsWanted`].
pub fn is_wanted(barter: Option<&Barter>, purpose: FetchPurpose) -> bool {
    match purpose {
        FetchPurpose::Inputs { buyer, attempt } => barter.is_none_or(|barter| barter.hosts(buyer, attempt)),
        FetchPurpose::Results(attempt) | FetchPurpose::Checkpoint(attempt) => {
            barter.is_some_and(|barter| barter.job(attempt.job).is_some())
        }
        FetchPurpose::WorkerInputs(_)
        | FetchPurpose::WorkerResults(_)
        | FetchPurpose::WorkerCheckpoint(_) => true,
    }
}

#[derive(Clone)]
pub struct Files {
    transfers: Transfers,
    driver: Requester<FileRequest>,
}

impl Files {
    pub fn new(transfers: Transfers, driver: Requester<FileRequest>) -> Self {
        Self { transfers, driver }
    }

    pub fn counters(&self) -> Counters {
        self.transfers.counters()
    }

    /// If `message` carries a task, sends its small inputs.
    pub fn send_ahead_of(&self, to: NodeId, message: &Message) {
        match message {
            Message::Trade(TradeMessage::Run { task, .. }) => self.transfers.send_ahead(to, task),
            Message::Site(SiteMessage::Start { launch, .. }) => self.transfers.send_ahead(to, &launch.task),
            _ => {}
        }
    }

    pub fn take_parcel(&self, files: Vec<BString>) {
        self.transfers.take_parcel(files);
    }

    pub fn serve(&self, reader: NodeId, stream: Stream) {
        let Self { transfers, driver } = self.clone();
        let allowed = move |attempt| async move {
            driver.ask(|reply| FileRequest::Readable { reader, attempt, reply }).await.unwrap_or_default()
        };
        tokio::spawn(async move { transfers.serve(reader, stream, allowed).await });
    }

    pub fn fetch(&self, purpose: FetchPurpose, from: NodeId, attempt: AttemptId, blobs: Vec<Blob>) {
        // The engine names them by now, but a removal that is under way may have asked it earlier.
        let pins = self.transfers.pin(&blobs);
        let are_inputs = matches!(purpose, FetchPurpose::Inputs { .. });
        if self.transfers.unpack(&blobs) && (!are_inputs || self.transfers.are_held_by(from, &blobs)) {
            return self.driver.tell(FileRequest::Fetched { errand: purpose, result: Ok(()) });
        }
        let files = self.clone();
        tokio::spawn(async move {
            let fetching = async {
                loop {
                    let fetched = match are_inputs {
                        true => files.transfers.fetch_inputs(from, attempt, blobs.clone()).await,
                        false => files.transfers.fetch(from, attempt, blobs.clone()).await,
                    };
                    match fetched {
                        Err(error) if files.wait_for_room(purpose, &error, &blobs).await => {}
                        result => break result.map_err(|error| error.to_string()),
                    }
                }
            };
            let result = tokio::select! {
                result = fetching => result,
                () = files.until_inputs_are_unwanted(purpose) => Err("the task no longer needs them".into()),
            };
            files.driver.tell(FileRequest::Fetched { errand: purpose, result });
            drop(pins);
        });
    }

    /// If a result did not fit on the disk, waits until it would. Returns whether to fetch it again.
    async fn wait_for_room(&self, purpose: FetchPurpose, error: &TransferError, blobs: &[Blob]) -> bool {
        let (FetchPurpose::Results(attempt), TransferError::Disk { path, cause }) = (purpose, error) else {
            return false;
        };
        if cause.kind() != ErrorKind::StorageFull {
            return false;
        }
        let store = BlobStore::at(path);
        let lacking = blobs.iter().filter(|blob| !store.has(**blob));
        let bytes = lacking.map(|blob| blob.size).fold(0, u64::saturating_add);
        self.driver.tell(FileRequest::AwaitRoom { attempt, bytes });
        let is_wanted = loop {
            tokio::time::sleep(ROOM_CHECK_INTERVAL).await;
            let is_wanted = self.is_still_wanted(purpose).await;
            if !is_wanted || free_space(path).is_none_or(|free| free >= bytes) {
                break is_wanted;
            }
        };
        self.driver.tell(FileRequest::StopAwaitingRoom(attempt));
        is_wanted
    }

    /// Ends when the attempt that inputs are fetched for has been cancelled or handed back.
    async fn until_inputs_are_unwanted(&self, purpose: FetchPurpose) {
        let FetchPurpose::Inputs { .. } = purpose else { return std::future::pending().await };
        loop {
            tokio::time::sleep(NEED_CHECK_INTERVAL).await;
            if !self.is_still_wanted(purpose).await {
                return;
            }
        }
    }

    async fn is_still_wanted(&self, purpose: FetchPurpose) -> bool {
        self.driver.ask(|reply| FileRequest::IsWanted(purpose, reply)).await.unwrap_or(false)
    }
}
