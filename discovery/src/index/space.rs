//! The index's geometry: where machines and requirements lie, and in which cells of the spatial layout they meet.
//!
//! A lookup goes to one point, the centre clamped into its box. An update goes to every cell between its own
//! box and the centre. If the two boxes overlap, the clamped point lies between the overlap and the centre in
//! every dimension, so the update has been there.

use std::array::from_fn;

use potluck_proto::codec::digest;
use potluck_proto::message::index::{Cell, DIMENSIONS, Extent, Point};
use potluck_proto::requirement::{Attribute, Interval};
use potluck_proto::settings::IndexShape;
use potluck_proto::{Listing, NodeId, Requirement, limits};

/// A cell that is not a shard.
pub(super) const WHOLE: u16 = 1;
pub(super) const SHARDS: u16 = 4;
/// No release takes a cell with this shard number, or a higher one.
const SHARD_LIMIT: u16 = 2 * SHARDS.pow(6);

pub(super) const COMMONEST_ARCH: &str = "x86_64";

enum Scale {
    /// The values at the start, the thirds and the end of the axis. Skewed ones are cut roughly by logarithm.
    Thirds([f64; 4]),
    /// The commonest name lies at the centre, which makes its updates cheapest; others lie by their hash.
    Names(&'static str),
}

const AXES: [(Attribute, Scale); DIMENSIONS] = [
    (Attribute::Cpus, Scale::Thirds([0.0, 8.0, 64.0, 512.0])),
    (Attribute::Arch, Scale::Names(COMMONEST_ARCH)),
    (Attribute::Speed, Scale::Thirds([0.0, 2000.0, 3200.0, 6000.0])),
    (Attribute::Os, Scale::Names("linux")),
    (Attribute::Load, Scale::Thirds([0.0, 33.0, 67.0, 100.0])),
    (Attribute::Price, Scale::Thirds([0.0, 0.5, 1.5, 8.0])),
];

/// The finest steps along each axis.
pub(super) fn steps(shape: IndexShape) -> u8 {
    shape.f_min << (shape.f_max - shape.f_min)
}

/// The step at this share of an axis.
fn step(shape: IndexShape, share: f64) -> u8 {
    ((share * f64::from(steps(shape))) as u8).min(steps(shape) - 1)
}

fn centre(shape: IndexShape) -> u8 {
    step(shape, 0.5)
}

fn number_share(thirds: &[f64; 4], value: f64) -> f64 {
    thirds.windows(2).map(|third| ((value - third[0]) / (third[1] - third[0])).clamp(0.0, 1.0)).sum::<f64>()
        / 3.0
}

fn name_share(commonest: &str, name: &str) -> f64 {
    if name == commonest { 0.5 } else { digest(&name) as f64 / u64::MAX as f64 }
}

/// The box around these machines.
pub(super) fn extent_of(shape: IndexShape, machines: &[Listing]) -> Option<Extent> {
    let point = |machine: &Listing| {
        AXES.each_ref().map(|(attribute, scale)| match scale {
            Scale::Thirds(thirds) => number_share(thirds, attribute.number(machine).unwrap_or_default()),
            Scale::Names(commonest) => name_share(commonest, &attribute.text(machine).unwrap_or_default()),
        })
    };
    let points = machines.iter().map(|machine| point(machine).map(|share| step(shape, share)));
    points.map(|point| Extent { low: point, high: point }).reduce(hull)
}

/// A box around every machine that could match.
pub(super) fn window(shape: IndexShape, requirement: Option<&Requirement>) -> Extent {
    let shares = AXES.each_ref().map(|(attribute, scale)| match (scale, requirement) {
        (Scale::Thirds(thirds), Some(requirement)) => {
            let Interval { low, high } = requirement.interval(*attribute);
            [low, high].map(|value| number_share(thirds, value))
        }
        (Scale::Names(commonest), Some(requirement)) => {
            requirement.only_text(*attribute).map_or([0.0, 1.0], |name| [name_share(commonest, name); 2])
        }
        (_, None) => [0.0, 1.0],
    });
    Extent { low: shares.map(|[low, _]| step(shape, low)), high: shares.map(|[_, high]| step(shape, high)) }
}

pub(super) fn hull(a: Extent, b: Extent) -> Extent {
    Extent {
        low: from_fn(|axis| a.low[axis].min(b.low[axis])),
        high: from_fn(|axis| a.high[axis].max(b.high[axis])),
    }
}

pub(super) fn overlap(a: Extent, b: Extent) -> bool {
    (0..DIMENSIONS).all(|axis| a.low[axis] <= b.high[axis] && b.low[axis] <= a.high[axis])
}

pub(super) fn is_valid(cell: Cell) -> bool {
    cell.shape.is_within_limits()
        && cell.depth <= cell.shape.f_max - cell.shape.f_min
        && cell.at.iter().all(|at| *at < cell.shape.f_min << cell.depth)
        && (WHOLE..SHARD_LIMIT).contains(&cell.shard)
}

pub(super) fn can_divide(cell: Cell) -> bool {
    cell.shard == WHOLE && cell.depth < cell.shape.f_max - cell.shape.f_min
}

pub(super) fn can_shard(cell: Cell) -> bool {
    cell.shard < SHARD_LIMIT / SHARDS
}

/// The cell of this depth that holds a point.
fn cell_at(shape: IndexShape, depth: u8, point: Point) -> Cell {
    Cell { shape, depth, at: point.map(|step| step >> (shape.f_max - shape.f_min - depth)), shard: WHOLE }
}

/// Which of the first cuts of the processors' axis a point lies between.
pub(super) fn size_band(shape: IndexShape, point: Point) -> u8 {
    cell_at(shape, 0, point).at[0]
}

/// Where a lookup for this window goes.
pub(super) fn lookup_cell(shape: IndexShape, depth: u8, window: Extent) -> Cell {
    cell_at(shape, depth, from_fn(|axis| centre(shape).max(window.low[axis]).min(window.high[axis])))
}

/// Where an update goes: among the top cells, or among the halves of a divided `parent`.
pub(super) fn update_cells(shape: IndexShape, parent: Option<Cell>, extent: Extent) -> Vec<Cell> {
    let middle = [centre(shape); DIMENSIONS];
    let reach = hull(extent, Extent { low: middle, high: middle });
    let depth = parent.map_or(0, |parent| parent.depth + 1);
    let (low, high) = (cell_at(shape, depth, reach.low), cell_at(shape, depth, reach.high));
    let mut cells = vec![low];
    for axis in 0..DIMENSIONS {
        let along =
            (low.at[axis]..=high.at[axis]).filter(|at| parent.is_none_or(|parent| at / 2 == parent.at[axis]));
        let moved = |at: u8, mut cell: Cell| {
            cell.at[axis] = at;
            cell
        };
        let spread = along.flat_map(|at| cells.iter().map(move |cell| moved(at, *cell)));
        cells = spread.take(limits::CELLS_PER_UPDATE).collect();
    }
    cells
}

pub(super) fn shards(cell: Cell) -> impl Iterator<Item = Cell> {
    let parts = if can_shard(cell) { 0..SHARDS } else { 0..0 };
    parts.map(move |part| shard(cell, part))
}

fn shard(cell: Cell, part: u16) -> Cell {
    Cell { shard: cell.shard * SHARDS + part, ..cell }
}

/// The shard of this cell that takes this seller.
pub(super) fn shard_for(cell: Cell, seller: NodeId) -> Option<Cell> {
    shards(cell).nth(usize::from(seller.0[cell.shard.ilog(SHARDS) as usize]) % usize::from(SHARDS))
}
