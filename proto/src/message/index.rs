//! The messages of the range index, and the names of its cells.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::discovery::Leased;
use crate::settings::IndexShape;
use crate::v1::Freeze;
use crate::{Card, Hash, Requirement, codec};

/// Processors, architecture, speed, system, load and price.
pub const DIMENSIONS: usize = 6;

/// A place in the index's space, counted in its finest steps.
pub type Point = [u8; DIMENSIONS];

/// A box of points, both corners included.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Extent {
    pub low: Point,
    pub high: Point,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Cell {
    pub shape: IndexShape,
    /// How many times a top cell was divided to make this one.
    pub depth: u8,
    /// Counted in cells of this depth.
    pub at: [u8; DIMENSIONS],
    /// 1 is the whole cell. Shard `n` has the shards `4n` to `4n + 3`, each for a quarter of its sellers.
    pub shard: u16,
}

impl Cell {
    /// Its key in Kademlia. The peers closest to it own the cell.
    pub fn key(self) -> Hash {
        Hash::of(&codec::encode(&("cell", self.freeze())))
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum IndexMessage {
    /// From a seller to the owner of these cells.
    Store {
        cells: Vec<Cell>,
        update: Update,
    },
    Stored {
        serial: u64,
        cells: Vec<(Cell, Splits)>,
        children: Vec<Owners>,
    },
    Lookup(Lookup),
    Page(Page),
    /// A subscription fired.
    Notice {
        tag: u64,
        seller: Card,
    },
    /// From a cell's owner to a new node that is closer to it.
    Handover {
        cell: Cell,
        divided_for: Duration,
        sharded_for: Duration,
        updates: Vec<Update>,
    },
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Update {
    pub listing: Leased,
    /// Holds all of the site's machines, over the range that their load and speed have lately had.
    pub extent: Extent,
}

/// Where else to go after a cell that was overloaded.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Splits {
    /// To its halves in every dimension.
    pub divided: bool,
    /// To its shards.
    pub sharded: bool,
}

/// Spares the receiver a Kademlia query.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Owners {
    pub cell: Cell,
    pub cards: Vec<Card>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Lookup {
    pub tag: u64,
    pub cell: Cell,
    pub requirement: Option<Requirement>,
    /// Sets the order of the sellers, so that each buyer's first page is different.
    pub salt: u64,
    /// Where in that order the page starts.
    pub from: u64,
    /// How long to send notices of sellers that arrive later.
    pub subscribe: Option<Duration>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Page {
    pub tag: u64,
    pub cell: Cell,
    pub from: u64,
    /// Those that may match. Each has the last word itself.
    pub sellers: Vec<Card>,
    pub next: Option<u64>,
    pub splits: Splits,
    pub children: Vec<Owners>,
    /// There was no room for the subscription.
    pub refused: bool,
}
