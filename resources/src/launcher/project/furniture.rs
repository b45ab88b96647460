//! What a task in a shared project has of its host: devices, `/proc`, `/sys`, a temporary folder and the GPU driver.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::fs;
use std::io;
use std::path::{Path, PathBuf};

use bstr::BString;
use rustix::fs::Mode;
use rustix::mount::{mount_bind, mount_bind_recursive};
use rustix::process::umask;

use crate::launcher::command::Environment;
use crate::launcher::folder::Slot;
use crate::sandbox::{
    SHARED_MEMORY, SLOT, Sandbox, SharedMemory, bind, link_descriptors, make_read_only, mount_empty,
};

pub const FOLDER: &str = "furniture";
/// Where an interpreter finds its job's objects.
pub const OBJECTS: &str = "/potluck/objects";
const OF_THE_KERNEL: [&str; 3] = ["dev", "proc", "sys"];
const DRIVER: &str = "driver";
/// A driver's libraries must match the kernel's module, so the submitter's will not do.
const DRIVER_PREFIXES: [&str; 7] = [
    "libcuda.so",
    "libcudadebugger.so",
    "libdxcore.so",
    "libnvcuvid.so",
    "libnvidia-",
    "libnvoptix.so",
    "nvidia-smi",
];

pub struct Furniture {
    /// Holds `dev`, `proc` and `sys`.
    kernel: PathBuf,
    has_gpu_driver: bool,
    pub shared_memory: Option<SharedMemory>,
}

impl Furniture {
    pub fn build(slot: &Slot, sandbox: Option<&Sandbox>, uses_gpus: bool) -> io::Result<Self> {
        let mask = umask(Mode::WGRP | Mode::WOTH);
        let built = Self::mount(slot, sandbox, uses_gpus);
        umask(mask);
        built
    }

    fn mount(slot: &Slot, sandbox: Option<&Sandbox>, uses_gpus: bool) -> io::Result<Self> {
        let within = |path: &Path| Path::new(FOLDER).join(path.strip_prefix("/").unwrap_or(path));
        let own = within(SLOT.as_ref());
        let named_as = |folder: &Path| own.join(folder.file_name().unwrap_or_default());
        fs::create_dir(FOLDER)?;
        mount_empty(FOLDER.as_ref())?;
        bind(&slot.scripts(), &named_as(&slot.scripts()))?;
        slot.objects.iter().try_for_each(|objects| bind(objects, &within(OBJECTS.as_ref())))?;
        let (temporary, shared_memory) = (named_as(&slot.temporary()), within(SHARED_MEMORY.as_ref()));
        if let Some(sandbox) = sandbox {
            let shown =
                sandbox.devices().iter().map(PathBuf::as_path).chain(["/proc", "/sys"].map(Path::new));
            shown.filter(|path| path.exists()).try_for_each(|path| bind(path, &within(path)))?;
            link_descriptors(&within("/dev".as_ref()))?;
            fs::create_dir_all(&shared_memory)?;
        }
        let driver = if uses_gpus { driver_files() } else { BTreeMap::new() };
        driver.iter().try_for_each(|(name, file)| bind(file, &own.join(DRIVER).join(name)))?;
        fs::create_dir_all(&temporary)?;
        make_read_only(FOLDER.as_ref())?;
        mount_bind(slot.temporary(), temporary)?;
        Ok(Self {
            shared_memory: sandbox
                .map(|it| SharedMemory::mount(&shared_memory, it.identity()))
                .transpose()?,
            kernel: if sandbox.is_some() { FOLDER } else { "/" }.into(),
            has_gpu_driver: !driver.is_empty(),
        })
    }

    /// The node makes each of these an empty folder in the view, whatever the buyer lists.
    pub fn mount_in(&self, root: &Path) -> io::Result<()> {
        let own = SLOT.trim_start_matches('/');
        let of_kernel = OF_THE_KERNEL.map(|name| (self.kernel.join(name), name));
        let mut sources = of_kernel
            .into_iter()
            .filter(|(source, _)| source.exists())
            .chain([(Path::new(FOLDER).join(own), own)]);
        Ok(sources.try_for_each(|(source, name)| mount_bind_recursive(source, root.join(name)))?)
    }

    pub fn add_gpu_driver(&self, env: &mut Environment) {
        for name in ["LD_LIBRARY_PATH", "PATH"].into_iter().filter(|_| self.has_gpu_driver) {
            let (folder, others) = (BString::from(format!("{SLOT}/{DRIVER}")), env.remove(name.as_bytes()));
            env.insert(
                name.into(),
                bstr::join(":", [folder].into_iter().chain(others.filter(|it| !it.is_empty()))).into(),
            );
        }
    }
}

fn driver_files() -> BTreeMap<OsString, PathBuf> {
    let own = format!("/usr/lib/{}-linux-gnu", std::env::consts::ARCH);
    let folders = [
        "/usr/bin",
        "/usr/local/nvidia/bin",
        "/usr/lib64",
        "/usr/local/nvidia/lib64",
        "/usr/lib",
        &own,
        "/usr/lib/wsl/lib",
    ];
    let entries = folders.into_iter().filter_map(|folder| fs::read_dir(folder).ok()).flatten().flatten();
    let is_drivers = |name: &OsString| {
        DRIVER_PREFIXES.iter().any(|start| name.as_encoded_bytes().starts_with(start.as_bytes()))
    };
    entries
        .map(|entry| (entry.file_name(), entry.path()))
        .filter(|(name, file)| is_drivers(name) && file.is_file())
        .collect()
}
