//! The messages of the range index.

use std::time::Duration;

use super::freeze::Freeze;
use super::values::{Card, Leased, Requirement};
use crate::frozen;
use crate::message::index;

frozen! {
    enum IndexMessage = index::IndexMessage {
        Store { cells: Vec<Cell>, update: Update },
        Stored { serial: u64, cells: Vec<(Cell, Splits)>, children: Vec<Owners> },
        Lookup(Lookup),
        Page(Page),
        Notice { tag: u64, seller: Card },
        Handover { cell: Cell, divided_for: Duration, sharded_for: Duration, updates: Vec<Update> },
    }

    struct IndexShape = crate::settings::IndexShape {
        f_min: u8,
        f_max: u8,
    }

    struct Extent = index::Extent {
        low: [u8; 6],
        high: [u8; 6],
    }

    struct Cell = index::Cell {
        shape: IndexShape,
        depth: u8,
        at: [u8; 6],
        shard: u16,
    }

    struct Update = index::Update {
        listing: Leased,
        extent: Extent,
    }

    struct Splits = index::Splits {
        divided: bool,
        sharded: bool,
    }

    struct Owners = index::Owners {
        cell: Cell,
        cards: Vec<Card>,
    }

    struct Lookup = index::Lookup {
        tag: u64,
        cell: Cell,
        requirement: Option<Requirement>,
        salt: u64,
        from: u64,
        subscribe: Option<Duration>,
    }

    struct Page = index::Page {
        tag: u64,
        cell: Cell,
        from: u64,
        sellers: Vec<Card>,
        next: Option<u64>,
        splits: Splits,
        children: Vec<Owners>,
        refused: bool,
    }
}
