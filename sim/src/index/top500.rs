//! Reads a TOP500 list, as exported in any year, or makes up one like it.

use std::collections::BTreeMap;
use std::io::Read;

use potluck_proto::limits;
use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};
use rand_chacha::ChaCha8Rng;

use crate::input::{InputError, each_line};

const SEPARATORS: [u8; 5] = *b",;\t:|";
/// Each column's names over the years, the best first, in lower case and without punctuation.
const CPUS: &[&str] = &["processors", "totalcores", "cores", "procs", "cpus"];
const PROCESSOR: &[&str] =
    &["processorgeneration", "processor", "processortechnology", "processorfamily", "proc", "procfamily"];
const SPEED: &[&str] =
    &["processorspeedmhz", "processorspeed", "procfrequency", "frequency", "speedmhz", "mhz"];
const SYSTEM: &[&str] = &["operatingsystem", "os", "osfamily"];

#[derive(Clone, Debug, PartialEq)]
pub struct Computer {
    pub cpus: u32,
    pub speed_mhz: u32,
    pub os: String,
}

#[derive(Debug, Default, PartialEq)]
pub struct Top500 {
    /// By type of processor. None is empty.
    pub computers: BTreeMap<String, Vec<Computer>>,
    /// Rows that leave one of the four values unknown.
    pub skipped: u64,
}

#[derive(Clone, Copy)]
struct Layout {
    separator: u8,
    /// Processors, their type, their speed, and the system.
    columns: [usize; 4],
    width: usize,
}

impl Top500 {
    pub fn read(file: impl Read) -> Result<Self, InputError> {
        let (mut list, mut layout, mut row) = (Self::default(), None, String::new());
        each_line(file, |line| {
            let Some(layout) = layout else {
                layout = SEPARATORS.into_iter().find_map(|separator| Layout::of(line, separator));
                return Ok(());
            };
            // A quoted field may go on over several lines.
            row.push_str(line);
            let opens_field =
                row.starts_with('"') || row.contains(&format!("{}\"", layout.separator as char));
            if opens_field && row.matches('"').count() % 2 == 1 && (row.len() as u64) < limits::SIM_LINE_BYTES
            {
                row.push(' ');
                return Ok(());
            }
            list.add(layout, &std::mem::take(&mut row))
        })?;
        let fault = match layout {
            None => {
                "no line names the columns Processors (or Total Cores), Processor, Processor Speed (MHz) and \
                 Operating System; export the list as CSV, with its header"
            }
            Some(_) if !row.is_empty() => "a quote is never closed",
            Some(_) if list.computers.is_empty() => {
                "it lists no computer whose processors, speed and system are known"
            }
            Some(_) => return Ok(list),
        };
        Err(InputError::Whole(fault.into()))
    }

    fn add(&mut self, layout: Layout, line: &str) -> Result<(), String> {
        let fields = fields(line, layout.separator);
        if fields.iter().all(String::is_empty) || line.starts_with('#') {
            return Ok(());
        }
        if fields.iter().skip(layout.width).any(|field| !field.is_empty())
            || layout.columns.iter().any(|column| *column >= fields.len())
        {
            return Err(format!("it has {} fields, and the header has {}", fields.len(), layout.width));
        }
        let [cpus, processor, speed, os] = layout.columns.map(|column| fields[column].as_str());
        let (cpus, speed) = (number(cpus, "a number of processors")?, number(speed, "a speed in MHz")?);
        let (Some(cpus), Some(speed), Some(processor), Some(os)) = (cpus, speed, name(processor), name(os))
        else {
            self.skipped += 1;
            return Ok(());
        };
        let computer = Computer { cpus: cpus.min(limits::CPUS_PER_MACHINE), speed_mhz: speed, os };
        self.computers.entry(processor).or_default().push(computer);
        Ok(())
    }

    /// As many types of processor as the list of June 2006 has, and sizes as skewed.
    pub fn synthetic() -> Self {
        let mut rng = ChaCha8Rng::seed_from_u64(2006);
        let computers = (0..22).map(|kind| {
            let os = *["linux", "linux", "linux", "aix", "hp_ux", "unicos"]
                .choose(&mut rng)
                .expect("there are some");
            let speed = rng.random_range(7..33) * 100;
            let computer = |_| Computer {
                cpus: 2f64.powf(rng.random_range(7.0..12.0)) as u32,
                speed_mhz: speed + rng.random_range(0..3) * 200,
                os: os.into(),
            };
            (format!("processor{kind}"), (0..20).map(computer).collect())
        });
        Self { computers: computers.collect(), skipped: 0 }
    }

    /// As in the paper, every type of processor is as likely as any other.
    pub(super) fn draw(&self, rng: &mut ChaCha8Rng) -> (&str, &Computer) {
        let kind = self.computers.iter().nth(rng.random_range(0..self.computers.len()));
        kind.and_then(|(kind, computers)| Some((&**kind, computers.choose(rng)?))).expect("no list is empty")
    }
}

impl Layout {
    fn of(header: &str, separator: u8) -> Option<Self> {
        let plain =
            |field: &String| field.to_lowercase().replace(|letter: char| !letter.is_alphanumeric(), "");
        let header: Vec<String> = fields(header, separator).iter().map(plain).collect();
        let find =
            |names: &[&str]| names.iter().find_map(|name| header.iter().position(|field| field == name));
        let columns = [find(CPUS)?, find(PROCESSOR)?, find(SPEED)?, find(SYSTEM)?];
        Some(Self { separator, columns, width: header.len() })
    }
}

fn fields(line: &str, separator: u8) -> Vec<String> {
    let mut reader =
        csv::ReaderBuilder::new().delimiter(separator).has_headers(false).from_reader(line.as_bytes());
    let record = reader.records().next().and_then(Result::ok).unwrap_or_default();
    record.iter().map(|field| field.trim().into()).collect()
}

fn is_unknown(text: &str) -> bool {
    matches!(&*text.to_lowercase(), "" | "-" | "n/a" | "#n/a" | "na" | "null" | "unknown")
}

/// Both columns hold whole numbers, so a mark before exactly three digits can only group thousands.
fn number(text: &str, what: &str) -> Result<Option<u32>, String> {
    let groups: Vec<&str> = text.split([',', '.', ' ', '\'', '\u{a0}', '\u{202f}']).collect();
    let is_grouped = groups[0].len() <= 3 && groups[1..].iter().all(|group| group.len() == 3);
    match if is_grouped { groups.concat() } else { text.replace(',', ".") }.parse::<f64>() {
        Ok(value) if value.is_finite() => Ok((value >= 1.0).then_some(value.round() as u32)),
        _ if is_unknown(text) => Ok(None),
        _ => Err(format!("{text:?} is not {what}")),
    }
}

/// A word that a requirement can name without quotes.
fn name(text: &str) -> Option<String> {
    let words = text.split(|letter: char| !letter.is_ascii_alphanumeric()).filter(|word| !word.is_empty());
    let mut name = words.collect::<Vec<_>>().join("_").to_lowercase();
    name.truncate(limits::NAME_BYTES);
    (!is_unknown(text) && !name.is_empty()).then_some(name)
}
