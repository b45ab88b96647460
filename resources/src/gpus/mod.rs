//! The machine's GPUs: which of them the node may hand out, and what a task that holds some is given.

mod amd;
mod nvidia;

use std::path::{Path, PathBuf};
use std::{env, fs};

/// Under WSL2 this one device stands for all GPUs.
const WSL_DEVICE: &str = "/dev/dxg";
const CUDA_CHOICE: &str = "CUDA_VISIBLE_DEVICES";
const ROCM_CHOICE: &str = "ROCR_VISIBLE_DEVICES";
const HIP_CHOICE: &str = "HIP_VISIBLE_DEVICES";

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Gpu {
    /// As its vendor's tool numbers it.
    pub index: u32,
    pub uuid: Option<String>,
    pub model: Option<String>,
    pub memory: Option<u64>,
    /// Those that lead to it alone.
    devices: Vec<PathBuf>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Gpus {
    found: Vec<Gpu>,
    /// The entries of the owner's variable, if that is set.
    chosen: Option<Vec<String>>,
    /// The devices that the use of any of them takes.
    common: Vec<PathBuf>,
    /// HIP reads CUDA's variable too, but older releases take only numbers there.
    is_rocm: bool,
}

/// What a task is given.
#[derive(Debug, Default, PartialEq, Eq)]
pub struct Grant {
    pub devices: Vec<PathBuf>,
    pub env: Vec<(String, String)>,
}

impl Gpus {
    /// It may run `nvidia-smi`, which takes up to a few seconds.
    pub fn find() -> Self {
        let choice = |name| env::var(name).ok().map(|list| entries(&list));
        let (mut found, mut common) = nvidia::find();
        let mut chosen = choice(CUDA_CHOICE);
        let is_rocm = found.is_empty();
        if is_rocm {
            (found, common) = amd::find();
            // HIP numbers what ROCr has left.
            chosen = match (choice(ROCM_CHOICE), choice(HIP_CHOICE).or(chosen)) {
                (Some(outer), Some(inner)) => {
                    Some(inner.iter().map_while(|it| outer.get(it.parse::<usize>().ok()?).cloned()).collect())
                }
                (outer, inner) => outer.or(inner),
            };
        }
        if found.is_empty() {
            // Nothing tells these apart.
            common =
                devices_in("/dev", |name| ["dri", "kfd", "nvidia"].iter().any(|it| name.starts_with(it)));
        }
        common.extend(Path::new(WSL_DEVICE).exists().then(|| WSL_DEVICE.into()));
        Self { found, chosen, common, is_rocm }
    }

    /// All that the machine has.
    pub fn found(&self) -> &[Gpu] {
        &self.found
    }

    /// How many the node may hand out, if anything tells.
    pub fn available(&self) -> Option<u32> {
        let is_known = self.chosen.is_some() || !self.found.is_empty();
        is_known.then(|| (0..).take_while(|unit| self.name(*unit).is_some()).count() as u32)
    }

    /// What CUDA calls the GPU that the node calls `unit`. Like CUDA, it stops at an entry that names none.
    fn name(&self, unit: u32) -> Option<String> {
        let name = match &self.chosen {
            Some(chosen) => chosen.get(unit as usize)?.clone(),
            None => self.found.get(unit as usize).map_or(unit, |gpu| gpu.index).to_string(),
        };
        (self.found.is_empty() || is_slice(&name) || self.called(&name).is_some()).then_some(name)
    }

    fn called(&self, name: &str) -> Option<&Gpu> {
        let is_it = |gpu: &&Gpu| {
            name.parse() == Ok(gpu.index) || gpu.uuid.as_ref().is_some_and(|it| it.starts_with(name))
        };
        self.found.iter().find(is_it)
    }

    /// Those that the node's first `count` units stand for, as far as they are known.
    pub fn handed_out(&self, count: u32) -> Vec<&Gpu> {
        (0..count).filter_map(|unit| self.called(&self.name(unit)?)).collect()
    }

    /// `gpu` is a short name such as `a100`, and `gpu_memory` that of the smallest, since a task may get any.
    pub fn labels(&self, count: u32) -> Vec<(String, String)> {
        let gpus = self.handed_out(count);
        let model = gpus.first().and_then(|first| first.model.as_ref());
        let model = model.filter(|model| gpus.iter().all(|gpu| gpu.model.as_ref() == Some(model)));
        let memory = gpus.iter().map(|gpu| gpu.memory).min().flatten();
        let labels = [
            ("gpu", Some(model.map_or("yes".into(), |model| short_name(model)))),
            ("gpu_model", model.cloned()),
            ("gpu_memory", memory.map(|bytes| format!("{}MiB", bytes >> 20))),
        ];
        labels
            .into_iter()
            .filter(|_| count > 0)
            .filter_map(|(name, value)| Some((name.into(), value?)))
            .collect()
    }

    /// For a task that holds these units. One that `is_confined` can open no other GPU, so the library
    /// numbers its own from 0.
    pub fn grant(&self, units: &[u32], is_confined: bool) -> Grant {
        let names = Vec::from_iter(units.iter().filter_map(|unit| self.name(*unit)));
        let own: Option<Vec<&Gpu>> = names.iter().map(|name| self.called(name)).collect();
        let is_narrowed = is_confined && own.iter().flatten().any(|gpu| !gpu.devices.is_empty());
        let seen = |(place, name): (usize, &String)| match self.called(name).filter(|_| is_narrowed) {
            Some(Gpu { uuid: Some(uuid), .. }) if !self.is_rocm => uuid.clone(),
            Some(_) => place.to_string(),
            None => {
                self.called(name).filter(|_| self.is_rocm).map_or(name.clone(), |gpu| gpu.index.to_string())
            }
        };
        let list = Vec::from_iter(names.iter().enumerate().map(seen)).join(",");
        let mut env = vec![(CUDA_CHOICE.into(), list)];
        if names.is_empty() {
            return Grant { devices: Vec::new(), env };
        }
        if !self.found.is_empty() {
            // That is how `nvidia-smi` numbers them.
            env.push(("CUDA_DEVICE_ORDER".into(), "PCI_BUS_ID".into()));
        }
        // Nothing here tells which GPU a slice lies on.
        let usable = own.unwrap_or_else(|| self.found.iter().collect());
        let devices = usable.into_iter().flat_map(|gpu| &gpu.devices).chain(&self.common).cloned().collect();
        Grant { devices, env }
    }
}

fn entries(list: &str) -> Vec<String> {
    let entries = list.split(',').map(str::trim);
    let is_name = |entry: &&str| entry.parse::<u32>().is_ok() || entry.starts_with("GPU-") || is_slice(entry);
    entries.take_while(is_name).map(String::from).collect()
}

fn is_slice(name: &str) -> bool {
    name.starts_with("MIG-")
}

fn short_name(model: &str) -> String {
    let numbered = model.split([' ', '-']).find(|word| word.contains(|letter: char| letter.is_ascii_digit()));
    numbered.unwrap_or(model).to_lowercase()
}

fn devices_in(folder: impl AsRef<Path>, is_wanted: impl Fn(&str) -> bool) -> Vec<PathBuf> {
    let entries = fs::read_dir(folder).into_iter().flatten().flatten();
    let wanted = entries.filter(|entry| entry.file_name().to_str().is_some_and(&is_wanted));
    let mut devices = Vec::from_iter(wanted.map(|entry| entry.path()));
    devices.sort();
    devices
}

#[cfg(test)]
mod tests {
    use super::*;

    fn machine(choice: Option<&str>) -> Gpus {
        let gpu = |index: u32, model: &str, gibibytes: u64| Gpu {
            index,
            uuid: Some(format!("GPU-{index}abc")),
            model: Some(model.into()),
            memory: Some(gibibytes << 30),
            devices: vec![format!("/dev/nvidia{index}").into()],
        };
        let found = vec![gpu(0, "Tesla T4", 15), gpu(1, "NVIDIA A100-SXM4-80GB", 80), gpu(2, "Tesla T4", 15)];
        Gpus { found, chosen: choice.map(entries), common: vec!["/dev/nvidiactl".into()], is_rocm: false }
    }

    #[test]
    fn the_owners_variable_chooses_and_orders_the_units_as_cuda_reads_it() {
        let lent = |choice| Vec::from_iter(machine(choice).handed_out(9).iter().map(|gpu| gpu.index));
        assert_eq!(lent(None), [0, 1, 2]);
        assert_eq!(lent(Some("2, GPU-1a")), [2, 1]);
        for (choice, available) in [("", 0), ("-1", 0), ("none", 0), ("1,7,0", 1), ("1,-1,0", 1)] {
            assert_eq!(machine(Some(choice)).available(), Some(available), "{choice}");
        }
        assert_eq!(Gpus::default().available(), None);
    }

    #[test]
    fn a_confined_task_gets_its_own_device_under_a_name_that_does_not_shift() {
        let (guest, owner) = [true, false].map(|it| machine(Some("1")).grant(&[0], it)).into();
        assert_eq!(guest.devices, ["/dev/nvidia1", "/dev/nvidiactl"].map(PathBuf::from));
        assert_eq!([&guest.env[0].1, &owner.env[0].1], ["GPU-1abc", "1"]);
        let none = Grant { devices: Vec::new(), env: vec![(CUDA_CHOICE.into(), String::new())] };
        assert_eq!(machine(None).grant(&[], true), none);
        assert_eq!(Gpus::default().grant(&[1, 3], true).env, [(CUDA_CHOICE.into(), "1,3".into())]);
    }

    #[test]
    fn labels_hold_for_whichever_gpu_a_task_gets() {
        let values = |choice, count| Vec::from_iter(machine(choice).labels(count).into_iter().map(|it| it.1));
        assert_eq!(values(Some("1"), 1), ["a100", "NVIDIA A100-SXM4-80GB", "81920MiB"]);
        assert_eq!(values(None, 2), ["yes", "15360MiB"]);
        assert!(values(None, 0).is_empty());
    }
}
