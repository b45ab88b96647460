//! The projects that this node's jobs share: it takes their snapshots, and answers their hosts. Its methods block.

mod generations;
mod referrals;
mod snapshots;
mod supplies;

use std::collections::{BTreeMap, HashMap, HashSet};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use bstr::BString;
use parking_lot::Mutex;
use potluck_network::Network;
use potluck_project::{Inherited, Sharing, Snapshot, Source};
use potluck_proto::message::view::{Answer, Ask, Chunk, ChunkPass, chunk_hash};
use potluck_proto::place::result_path;
use potluck_proto::v1::Freeze;
use potluck_proto::via::Want;
use potluck_proto::{Blob, Hash, JobId, Key, NodeId, TaskNumber, codec, limits};
use potluck_store::{ChunkRead, PartTable, ProjectTable, Store};

use self::generations::Generations;
use self::referrals::Referrals;
use self::snapshots::Snapshots;
use self::supplies::Supplies;
use crate::cache::Uploads;

/// How long a job's listings stay in memory after its last request.
const KEPT_FOR: Duration = Duration::from_secs(60);
const READS_PER_COMMIT: usize = 10_000;

/// With the part's first task, or with 0 for a job that has no parts.
type PartOfJob = (JobId, TaskNumber);

pub struct Projects {
    store: Arc<Store>,
    key: Key,
    snapshots: Snapshots,
    jobs: Mutex<BTreeMap<PartOfJob, (Arc<SharedJob>, Instant)>>,
    pub generations: Generations,
    pub supplies: Supplies,
    /// Those that the database does not have yet.
    reads: Mutex<HashSet<ChunkRead>>,
}

struct SharedJob {
    id: JobId,
    source: Source,
    folder: BString,
    /// The large files that its task has from the one that it follows.
    handed_on: HashMap<BString, Blob>,
    referrals: Mutex<Referrals>,
    fetched: AtomicU64,
}

/// A node that runs one of the job's attempts.
pub struct Host {
    pub name: String,
    /// Nothing for this node itself.
    pub remote: Option<(NodeId, Network)>,
}

impl Projects {
    pub fn new(store: Arc<Store>, key: Key) -> Self {
        Self {
            snapshots: Snapshots::new(store.clone()),
            store,
            key,
            jobs: Mutex::default(),
            generations: Generations::default(),
            supplies: Supplies::default(),
            reads: Mutex::default(),
        }
    }

    /// Gives `sharing` its snapshot, which `uploads` keeps until a job names it.
    pub fn take_snapshot(&self, sharing: &mut Sharing, uploads: &mut Uploads) -> Result<()> {
        self.snapshots.take(sharing, uploads)
    }

    fn job(&self, id: JobId, task: TaskNumber) -> Result<Arc<SharedJob>> {
        let key = (id, PartTable(&self.store).start_of(id, task)?.unwrap_or(0));
        if let Some((job, asked)) = self.jobs.lock().get_mut(&key) {
            *asked = Instant::now();
            return Ok(job.clone());
        }
        let recipe = PartTable(&self.store).recipe_of(id, task)?.context("the job is gone")?;
        let sharing = recipe.sharing().context("the job shares no project")?.clone();
        let mut snapshot = self.snapshots.of(&sharing)?;
        let mut handed_on = HashMap::new();
        for (path, change, _) in &recipe.extras().inherited {
            match change {
                Inherited::File { blob, .. } if blob.size >= limits::LARGE_INPUT_BYTES => {
                    handed_on.insert(path.clone(), *blob)
                }
                _ => handed_on.remove(path),
            };
        }
        if !recipe.extras().inherited.is_empty() {
            recipe.apply_inherited(Arc::make_mut(&mut snapshot));
        }
        let job = Arc::new(SharedJob { handed_on, ..self.open(id, sharing, snapshot, recipe.folder()) });
        let mut jobs = self.jobs.lock();
        if jobs.len() >= limits::OPEN_VIEWS
            && let Some(oldest) = jobs.iter().min_by_key(|(_, (_, asked))| *asked).map(|(key, _)| *key)
        {
            jobs.remove(&oldest);
        }
        Ok(jobs.entry(key).or_insert((job, Instant::now())).0.clone())
    }

    fn open(&self, id: JobId, sharing: Sharing, snapshot: Arc<Snapshot>, folder: &[u8]) -> SharedJob {
        // A client could describe its files as another's, and so fill hosts' caches with the wrong bytes.
        let salt = id.tag().map(|_| codec::encode(&(id, sharing.taken))).unwrap_or_default();
        let secret = Hash::of(&[b"potluck view versions", &self.key.seed()[..], &salt].concat()).0;
        let mut source = Source::new(sharing, snapshot, self.store.blobs().folder().into(), secret);
        if id.tag().is_some() {
            source = source.mirrored(supplies::Stored { store: self.store.clone(), job: id });
        }
        let (handed_on, referrals, fetched) = Default::default();
        SharedJob { id, source, folder: folder.into(), handed_on, referrals, fetched }
    }

    /// Takes another snapshot for a job of calls, which `uploads` keeps.
    pub fn add_generation(
        &self,
        id: JobId,
        number: u64,
        (mut sharing, folder): (Sharing, &[u8]),
        mut uploads: Uploads,
    ) -> Result<Sharing> {
        self.take_snapshot(&mut sharing, &mut uploads)?;
        let job = self.open(id, sharing.clone(), self.snapshots.of(&sharing)?, folder);
        self.generations.add(number, job.into(), uploads);
        Ok(sharing)
    }

    /// About the view that this task has. The caller has made sure that `host` may ask.
    pub fn answer(&self, job: JobId, task: TaskNumber, host: &Host, ask: Ask) -> Answer {
        let taken = ask.taken();
        let job = match self.generations.find(job, taken).map_or_else(|| self.job(job, task), Ok) {
            Ok(job) if job.source.sharing().has_ended() => {
                return Answer::Never("the project is no longer shared".into());
            }
            Ok(job) => job,
            Err(error) => return Answer::Never(format!("{error:#}")),
        };
        if job.id.tag().is_some()
            && self.supplies.are_on_their_way(job.id, wants_of(&ask), |want| job.source.lacks(want))
        {
            return Answer::NotNow("its files are on their way from the job's client".into());
        }
        match ask {
            Ask::List { path, ahead } | Ask::ListAt { path, ahead, .. } => {
                job.source.list(&path, ahead as usize).map_or_else(Answer::Never, Answer::Listings)
            }
            Ask::Read { chunks, .. } | Ask::ReadAt { chunks, .. } | Ask::Note(chunks)
                if chunks.len() > limits::CHUNKS_PER_READ =>
            {
                asks_too_much()
            }
            Ask::Read { chunks, insist } | Ask::ReadAt { chunks, insist, .. } => {
                let bytes: u64 =
                    chunks.iter().filter_map(|(path, index)| job.source.chunk_length(path, *index)).sum();
                if bytes > limits::BYTES_PER_READ {
                    return asks_too_much();
                }
                self.note_reads(&job, host, &chunks);
                let chunk = |(path, index): (BString, u64)| {
                    let is_same = taken.map_or(Ok(()), |taken| job.source.check_same_at(&path, taken));
                    is_same.map_or_else(Chunk::Unreadable, |()| self.chunk(&job, host, path, index, insist))
                };
                Answer::Chunks(chunks.into_iter().map(chunk).collect())
            }
            Ask::Note(chunks) => {
                self.note_reads(&job, host, &chunks);
                Answer::Noted
            }
            Ask::Borrow { .. } => Answer::NotNow("the submitter lends nothing".into()),
        }
    }

    fn chunk(&self, job: &SharedJob, host: &Host, path: BString, index: u64, insist: bool) -> Chunk {
        if let Some(output) = job.handed_on.get(&path).filter(|_| host.remote.is_some() && !insist) {
            return Chunk::OfOutput(output.freeze());
        }
        let has_grown = || {
            result_path(&job.folder, &path)
                .is_some_and(|name| ProjectTable(&self.store).has_appended(job.id, &name).unwrap_or(false))
        };
        let served = match job.source.read(&path, index, has_grown) {
            Ok(served) => served,
            Err(cause) => return Chunk::Unreadable(cause),
        };
        let Some((reader, network)) = &host.remote else { return Chunk::Plain(served.bytes.into()) };
        job.fetched.fetch_add(served.bytes.len() as u64, Ordering::Relaxed);
        let can_be_dialled = !network.addresses_of(*reader).is_empty();
        let holder = job.referrals.lock().refer((path, index), *reader, can_be_dialled, insist);
        match holder {
            None => served.into_chunk(),
            Some(holder) => Chunk::Elsewhere {
                holder: holder.freeze(),
                addresses: network.addresses_of(holder),
                pass: job
                    .referrals
                    .lock()
                    .pass(*reader, || ChunkPass { job: job.id, reader: *reader }.sign(&self.key))
                    .freeze(),
                hash: chunk_hash(&served.bytes),
            },
        }
    }

    fn note_reads(&self, job: &SharedJob, host: &Host, chunks: &[(BString, u64)]) {
        let read = |(path, chunk): &(BString, u64)| {
            let bytes = job.source.chunk_length(path, *chunk)?;
            Some(ChunkRead { job: job.id, path: path.clone(), chunk: *chunk, node: host.name.clone(), bytes })
        };
        let new = Vec::from_iter(chunks.iter().filter_map(read));
        let waiting = {
            let mut reads = self.reads.lock();
            reads.extend(new);
            reads.len()
        };
        if waiting >= READS_PER_COMMIT
            && let Err(error) = self.commit_reads()
        {
            self.reads.lock().clear();
            tracing::warn!("{error:#}; `potluck files` will leave some reads out");
        }
    }

    pub fn commit_reads(&self) -> Result<()> {
        let mut reads = self.reads.lock();
        if !reads.is_empty() {
            ProjectTable(&self.store).note_reads(reads.iter())?;
            reads.clear();
        }
        Ok(())
    }

    /// The bytes that other machines have asked for lately.
    pub fn fetched(&self, job: JobId) -> u64 {
        let jobs = self.jobs.lock();
        jobs.range((job, 0)..=(job, TaskNumber::MAX))
            .map(|(_, (job, _))| job.fetched.load(Ordering::Relaxed))
            .sum()
    }

    /// The job has another snapshot from now on.
    pub fn close(&self, job: JobId) {
        self.jobs.lock().retain(|(other, _), _| *other != job);
    }

    pub fn free_unused(&self) {
        self.supplies.free_unused();
        self.jobs.lock().retain(|_, (_, asked)| asked.elapsed() < KEPT_FOR);
        self.snapshots.free_unused();
    }
}

fn wants_of(ask: &Ask) -> Vec<Want> {
    match ask {
        Ask::List { path, .. } => vec![Want::Folder(path.clone())],
        Ask::Read { chunks, .. } => chunks
            .iter()
            .take(limits::CHUNKS_PER_READ)
            .map(|(path, index)| Want::Chunk(path.clone(), *index))
            .collect(),
        _ => Vec::new(),
    }
}

fn asks_too_much() -> Answer {
    Answer::Never("its host asked for too much at once".into())
}
