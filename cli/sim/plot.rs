//! Draws results as SVG, with a panel for each figure: lines if a number is swept, and else bars.

use std::path::Path;

use anyhow::Context;
use plotters::coord::Shift;
use plotters::prelude::*;

use super::rows::{Results, Row, rounded};

const PANEL: (u32, u32) = (440, 290);
const LEGEND_LINE: u32 = 18;
const FONT: (&str, u32) = ("sans-serif", 15);
/// Okabe and Ito's colours, which the colour-blind can tell apart.
const COLOURS: [RGBColor; 7] = [
    RGBColor(0, 114, 178),
    RGBColor(230, 159, 0),
    RGBColor(0, 158, 115),
    RGBColor(204, 121, 167),
    RGBColor(213, 94, 0),
    RGBColor(86, 180, 233),
    RGBColor(80, 80, 80),
];

type Area<'a> = DrawingArea<SVGBackend<'a>, Shift>;
/// The rows that differ only along the axis, after what they have in common.
type Series<'a> = (String, Vec<&'a Row>);

/// Says so before a long run, not after it.
pub fn check_path(path: &Path) -> anyhow::Result<()> {
    let folder = path.parent().filter(|folder| *folder != Path::new("")).unwrap_or(Path::new("."));
    anyhow::ensure!(folder.is_dir(), "cannot write the plot: there is no folder {}", folder.display());
    anyhow::ensure!(!path.is_dir(), "cannot write the plot: {} is a folder; name a file", path.display());
    Ok(())
}

pub fn draw(results: &Results, path: &Path) -> anyhow::Result<()> {
    let is_axis = |name: &&str| *name != "seed" && results.rows[0].value(name).is_number();
    let axis = results.swept.iter().copied().find(is_axis);
    let series = series(results, axis);
    let across = results.plotted.len().min(2) as u32;
    let down = (results.plotted.len() as u32).div_ceil(across);
    let legend_height = LEGEND_LINE * (series.len() as u32).div_ceil(across) + 10;
    let mut svg = String::new();
    {
        let size = (PANEL.0 * across, PANEL.1 * down + legend_height);
        let page = SVGBackend::with_string(&mut svg, size).into_drawing_area();
        page.fill(&WHITE)?;
        let (panels, legend) = page.split_vertically(PANEL.1 * down);
        for (figure, panel) in
            results.plotted.iter().zip(panels.split_evenly((down as usize, across as usize)))
        {
            draw_panel(&panel, figure, axis, &series)?;
        }
        for (index, (name, _)) in series.iter().enumerate().filter(|(_, (name, _))| !name.is_empty()) {
            let (x, y) =
                ((70 + index as u32 % across * PANEL.0) as i32, (index as u32 / across * LEGEND_LINE) as i32);
            legend.draw(&Rectangle::new([(x, y + 2), (x + 12, y + 12)], colour(index).filled()))?;
            legend.draw(&Text::new(&**name, (x + 18, y + 2), FONT))?;
        }
        page.present()?;
    }
    std::fs::write(path, svg).with_context(|| format!("cannot write {}", path.display()))
}

fn series<'a>(results: &'a Results, axis: Option<&str>) -> Vec<Series<'a>> {
    let mut series: Vec<Series> = Vec::new();
    for row in &results.rows {
        let others = results.swept.iter().filter(|name| Some(**name) != axis);
        let name =
            others.map(|name| format!("{name} {}", rounded(row.value(name)))).collect::<Vec<_>>().join(", ");
        match series.iter_mut().find(|(known, _)| *known == name) {
            Some((_, rows)) => rows.push(row),
            None => series.push((name, vec![row])),
        }
    }
    series
}

fn colour(index: usize) -> RGBColor {
    COLOURS[index % COLOURS.len()]
}

/// An axis. It is logarithmic if its values are far apart.
struct Scale {
    is_logarithmic: bool,
    low: f64,
    high: f64,
}

impl Scale {
    fn of(values: impl Iterator<Item = f64> + Clone, log_from_ratio: f64) -> Self {
        let (low, high) = (values.clone().fold(f64::MAX, f64::min), values.fold(0.0, f64::max));
        Self { is_logarithmic: low > 0.0 && high >= low * log_from_ratio, low, high }
    }

    fn place(&self, value: f64) -> f64 {
        if self.is_logarithmic { value.log10() } else { value }
    }

    /// Whole powers of ten, or from `start` to a little past the highest value.
    fn range(&self, start: f64) -> std::ops::Range<f64> {
        match self.is_logarithmic {
            true => self.low.log10().floor()..self.high.log10().ceil(),
            false if self.high > start => start..self.high + (self.high - start) * 0.05,
            false => start..start + 1.0,
        }
    }

    fn labels(&self) -> usize {
        if self.is_logarithmic { (self.range(0.0).end - self.range(0.0).start) as usize + 1 } else { 6 }
    }

    fn label(&self, place: f64) -> String {
        let value = if self.is_logarithmic { 10f64.powf(place) } else { place };
        format!("{value:.6}").trim_end_matches('0').trim_end_matches('.').into()
    }
}

fn draw_panel(panel: &Area, figure: &str, axis: Option<&str>, series: &[Series]) -> anyhow::Result<()> {
    let number = |row: &Row, name: &str| row.value(name).as_f64().unwrap_or(0.0);
    let rows = || series.iter().flat_map(|(_, rows)| rows);
    let along = Scale::of(rows().map(|row| number(row, axis.unwrap_or(""))), 30.0);
    let up = Scale::of(rows().map(|row| number(row, figure)), 100.0);
    let width = if axis.is_some() { along.range(along.low) } else { 0.0..series.len() as f64 };
    let mut chart = ChartBuilder::on(panel)
        .caption(figure, FONT)
        .margin(10)
        .margin_right(24)
        .x_label_area_size(if axis.is_some() { 38 } else { 4 })
        .y_label_area_size(56)
        .build_cartesian_2d(width, up.range(0.0))?;
    chart
        .configure_mesh()
        .max_light_lines(0)
        .label_style(FONT)
        .x_desc(axis.unwrap_or(""))
        .x_labels(if axis.is_some() { along.labels() } else { 0 })
        .y_labels(up.labels())
        .x_label_formatter(&|place| along.label(*place))
        .y_label_formatter(&|place| up.label(*place))
        .draw()?;
    for (index, (_, rows)) in series.iter().enumerate() {
        let height = |row: &Row| up.place(number(row, figure));
        let Some(axis) = axis else {
            let corners =
                [(index as f64 + 0.15, up.range(0.0).start), (index as f64 + 0.85, height(rows[0]))];
            chart.draw_series([Rectangle::new(corners, colour(index).filled())])?;
            continue;
        };
        let mut points: Vec<(f64, f64)> =
            rows.iter().map(|row| (along.place(number(row, axis)), height(row))).collect();
        points.sort_by(|a, b| a.0.total_cmp(&b.0));
        chart.draw_series(LineSeries::new(points, colour(index).filled().stroke_width(2)).point_size(3))?;
    }
    Ok(())
}
