//! The compact layout, in which a machine is in one cell for its size and at most one for its architecture.
//!
//! Load, speed and price choose no cell, so a change of them moves nothing. The owners filter by them instead.
//! These cells have shard numbers that the spatial layout leaves out, so a node of any release can hold them.

use std::array::from_fn;
use std::collections::BTreeSet;

use potluck_proto::codec::digest;
use potluck_proto::message::index::{Cell, DIMENSIONS};
use potluck_proto::requirement::Attribute;
use potluck_proto::settings::IndexShape;
use potluck_proto::{Listing, NodeId, Requirement};

use super::space::{self, COMMONEST_ARCH};

/// The shard number of a cell for one band of sizes.
const SIZES: u16 = 2;
/// The shard number of an architecture's cell. Only its four shards are used, so that its lookups are spread.
pub(super) const ARCHITECTURES: u16 = 3;

pub(super) fn contains(cell: Cell) -> bool {
    cell.shard.checked_ilog2().is_some_and(|bits| bits % 2 == 1)
}

fn size_cell(shape: IndexShape, band: u8) -> Cell {
    Cell { shape, depth: 0, at: from_fn(|axis| if axis == 0 { band } else { 0 }), shard: SIZES }
}

/// The commonest has none, since naming it rules out fewer machines than a size does.
fn architecture_cell(shape: IndexShape, name: &str) -> Option<Cell> {
    let hash = digest(&name).to_le_bytes();
    let at: [u8; DIMENSIONS] = from_fn(|axis| hash[axis] % space::steps(shape));
    let depth = shape.f_max - shape.f_min;
    (name != COMMONEST_ARCH).then_some(Cell { shape, depth, at, shard: ARCHITECTURES })
}

/// Where a site's update enters.
pub(super) fn update_cells(shape: IndexShape, seller: NodeId, machines: &[Listing]) -> Vec<Cell> {
    let mut cells = BTreeSet::new();
    for machine in machines {
        let extent = space::extent_of(shape, std::slice::from_ref(machine));
        cells.extend(extent.map(|extent| size_cell(shape, space::size_band(shape, extent.low))));
        let whole = Attribute::Arch.text(machine).and_then(|name| architecture_cell(shape, &name));
        cells.extend(whole.and_then(|whole| space::shard_for(whole, seller)));
    }
    cells.into_iter().collect()
}

/// Where a lookup enters. Every machine that could match is in one of these cells, or in their shards.
pub(super) fn lookup_cells(shape: IndexShape, requirement: Option<&Requirement>) -> Vec<Cell> {
    let name = requirement.and_then(|requirement| requirement.only_text(Attribute::Arch));
    if let Some(whole) = name.and_then(|name| architecture_cell(shape, name)) {
        return space::shards(whole).collect();
    }
    let window = space::window(shape, requirement);
    let bands = space::size_band(shape, window.low)..=space::size_band(shape, window.high);
    bands.map(|band| size_cell(shape, band)).collect()
}

/// The other cells where a lookup that enters at this one may enter too.
pub(super) fn siblings(cell: Cell) -> Vec<Cell> {
    let mut cells: Vec<Cell> = if cell.shard == SIZES {
        (0..cell.shape.f_min).map(|band| size_cell(cell.shape, band)).collect()
    } else if cell.shard / space::SHARDS == ARCHITECTURES {
        space::shards(Cell { shard: ARCHITECTURES, ..cell }).collect()
    } else {
        Vec::new()
    };
    cells.retain(|sibling| *sibling != cell);
    cells
}
