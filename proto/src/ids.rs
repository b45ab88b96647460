//! What names a node, a job, an attempt and a file's content.

use std::cmp::Ordering;
use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize, Serializer};

#[derive(Debug, thiserror::Error, PartialEq, Eq)]
pub enum IdError {
    #[error("{0:?} is not a node id; `potluck status` shows one, starting with 12D3KooW")]
    Node(String),
    #[error("{0:?} is not a job id; `potluck jobs` lists them")]
    Job(String),
}

/// A node's Ed25519 public key. It is written as the libp2p peer id of that key.
#[derive(Clone, Copy, PartialEq, Eq, Hash, Deserialize)]
pub struct NodeId(pub [u8; 32]);

/// The order of the bytes. Nearly every table is keyed by id, and comparing numbers spares a call to `memcmp`.
impl Ord for NodeId {
    #[inline]
    fn cmp(&self, other: &Self) -> Ordering {
        self.halves().cmp(&other.halves())
    }
}

impl PartialOrd for NodeId {
    #[inline]
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

/// An identity multihash around the protobuf form of an Ed25519 public key.
const PEER_ID_PREFIX: [u8; 6] = [0x00, 0x24, 0x08, 0x01, 0x12, 0x20];

impl NodeId {
    #[inline]
    fn halves(&self) -> (u128, u128) {
        let (halves, _) = self.0.as_chunks();
        (u128::from_be_bytes(halves[0]), u128::from_be_bytes(halves[1]))
    }

    pub fn to_peer_id_bytes(self) -> Vec<u8> {
        [&PEER_ID_PREFIX[..], &self.0].concat()
    }

    pub fn from_peer_id_bytes(bytes: &[u8]) -> Option<Self> {
        bytes.strip_prefix(&PEER_ID_PREFIX)?.try_into().ok().map(Self)
    }
}

impl fmt::Display for NodeId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&bs58::encode(self.to_peer_id_bytes()).into_string())
    }
}

impl fmt::Debug for NodeId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let text = self.to_string();
        write!(f, "..{}", &text[text.len() - 6..])
    }
}

impl FromStr for NodeId {
    type Err = IdError;

    fn from_str(text: &str) -> Result<Self, IdError> {
        let bytes = bs58::decode(text.trim()).into_vec().ok();
        bytes.as_deref().and_then(Self::from_peer_id_bytes).ok_or_else(|| IdError::Node(text.into()))
    }
}

impl Serialize for NodeId {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        if serializer.is_human_readable() {
            serializer.collect_str(self)
        } else {
            self.0.serialize(serializer)
        }
    }
}

/// A job's number on the node that it was submitted to. JSON shows it as a string. That of a client's job also has
/// the node's [tag](NodeId::tag) in its high bits, and is written as `k3fq7a:12`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Deserialize)]
pub struct JobId(pub u64);

const NUMBER_BITS: u32 = 29;
/// The top five bits of a client's job id. No node counts so far.
const OF_CLIENT: u64 = 0b01101;
const TAG_BITS: u32 = 5 * TAG_LENGTH;
const TAG_LETTERS: &[u8; 32] = b"0123456789abcdefghjkmnpqrstvwxyz";
const TAG_LENGTH: u32 = 6;

impl NodeId {
    /// Thirty bits that stand for it in the ids of its clients' jobs.
    pub fn tag(self) -> u64 {
        crate::codec::digest(&self.0) >> (u64::BITS - TAG_BITS)
    }
}

impl JobId {
    pub fn of_client(node: NodeId, number: u64) -> Self {
        Self::tagged(node.tag(), number)
    }

    fn tagged(tag: u64, number: u64) -> Self {
        Self((OF_CLIENT << TAG_BITS | tag) << NUMBER_BITS | number)
    }

    /// Only for a client's job.
    pub fn tag(self) -> Option<u64> {
        (self.0 >> (NUMBER_BITS + TAG_BITS) == OF_CLIENT)
            .then_some(self.0 >> NUMBER_BITS & ((1 << TAG_BITS) - 1))
    }

    /// Of a client's job.
    pub fn number(self) -> u64 {
        self.0 & ((1 << NUMBER_BITS) - 1)
    }

    fn from_tagged(text: &str) -> Option<Self> {
        let (letters, number) =
            text.split_once(':').filter(|(letters, _)| letters.len() == TAG_LENGTH as usize)?;
        let place = |letter| TAG_LETTERS.iter().position(|known| *known == letter);
        let tag = letters.bytes().try_fold(0, |tag, letter| Some(tag << 5 | place(letter)? as u64))?;
        let number = number.parse::<u64>().ok().filter(|number| number >> NUMBER_BITS == 0)?;
        Some(Self::tagged(tag, number))
    }
}

impl fmt::Display for JobId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Some(tag) = self.tag() else { return self.0.fmt(f) };
        let letter = |place: u32| char::from(TAG_LETTERS[(tag >> (5 * place)) as usize % TAG_LETTERS.len()]);
        f.pad(&format!("{}:{}", String::from_iter((0..TAG_LENGTH).rev().map(letter)), self.number()))
    }
}

impl FromStr for JobId {
    type Err = IdError;

    fn from_str(text: &str) -> Result<Self, IdError> {
        let number = text.trim().parse::<i64>().ok().and_then(|number| u64::try_from(number).ok());
        number.map(Self).or_else(|| Self::from_tagged(text.trim())).ok_or_else(|| IdError::Job(text.into()))
    }
}

impl Serialize for JobId {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        if serializer.is_human_readable() {
            serializer.collect_str(self)
        } else {
            self.0.serialize(serializer)
        }
    }
}

/// A task's place in its job, from 1.
pub type TaskNumber = u64;

/// One try at a task, on one node.
///
/// The buyer seals it with a keyed hash, so that after a restart it can tell a result for work that
/// it really sent from a forged one, without having written each dispatch to disk.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct AttemptId {
    pub job: JobId,
    pub task: TaskNumber,
    /// From 1. An attempt that is handed back unstarted does not use its number up.
    pub number: u32,
    /// Tells apart dispatches that share a number.
    pub nonce: u32,
    pub seal: u64,
}

/// One process tree on a machine, as the engine names it to its driver.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct RunId(pub u64);

/// The BLAKE3 hash of a file's content.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Hash(pub [u8; 32]);

impl Hash {
    pub fn of(bytes: &[u8]) -> Self {
        blake3::hash(bytes).into()
    }

    pub fn from_hex(text: &str) -> Option<Self> {
        blake3::Hash::from_hex(text).ok().map(Self::from)
    }
}

impl From<blake3::Hash> for Hash {
    fn from(hash: blake3::Hash) -> Self {
        Self(hash.into())
    }
}

impl fmt::Display for Hash {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        blake3::Hash::from(self.0).fmt(f)
    }
}

impl fmt::Debug for Hash {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.to_string()[..12])
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_node_id_reads_back_as_a_libp2p_peer_id() {
        let id = crate::Key::from_seed([7; 32]).id();
        assert!(id.to_string().starts_with("12D3KooW"));
        assert_eq!(id.to_string().parse(), Ok(id));
        assert_eq!("ada".parse::<NodeId>(), Err(IdError::Node("ada".into())));
    }
}
