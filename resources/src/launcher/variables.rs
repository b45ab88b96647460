//! The variables that a task has unless its user sets them.

use bstr::{BString, ByteSlice};
use potluck_proto::{Amounts, THREAD_VARIABLES};

use super::command::{Environment, STANDARD_PATH};
use super::folder::Slot;
use super::orders::Setup;
use super::paths::{bytes, path};
use super::sight::Sight;

const JAVA_OPTIONS: &str = "JAVA_TOOL_OPTIONS";
/// The rest is for threads, classes and compiled code.
const JAVA_HEAP_PERCENT: u32 = 60;

/// Those that all of a launcher's tasks start from.
pub fn base(slot: &Slot, Setup { role, account, .. }: &Setup, sight: Sight) -> Environment {
    let mut env =
        Environment::from(["USER", "LOGNAME"].map(|name| (name.into(), account.name.as_str().into())));
    env.insert("TMPDIR".into(), sight.name_in_slot(&slot.temporary()));
    if let Sight::Project(_) = sight {
        // The task brings the rest.
        env.insert("PATH".into(), STANDARD_PATH.into());
        return env;
    }
    let inherited = |name, default: &str| std::env::var_os(name).map_or_else(|| default.into(), bytes);
    let software = || role.software.iter().map(|folder| path(folder));
    let mut search = Vec::from_iter(software().map(|folder| bytes(folder.join("bin"))));
    search.extend(inherited("PATH", STANDARD_PATH).split_str(":").map(BString::from));
    if let Sight::Sandbox(sandbox) = sight {
        search.retain(|entry| sandbox.shows(path(entry)));
        let standard = STANDARD_PATH.split(':').map(BString::from);
        search.extend(standard.filter(|entry| !search.contains(entry)).collect::<Vec<_>>());
    }
    // A conda environment's programs find their own libraries, and those would break the system's programs.
    let prefixes = software().filter(|folder| !folder.join("conda-meta").exists());
    let libraries =
        prefixes.flat_map(|folder| [folder.join("lib"), folder.join("lib64")]).filter(|it| it.is_dir());
    let libraries = bstr::join(":", libraries.map(bytes));
    env.extend((!libraries.is_empty()).then(|| ("LD_LIBRARY_PATH".into(), libraries.into())));
    env.extend([
        ("PATH".into(), bstr::join(":", search).into()),
        ("LANG".into(), inherited("LANG", "C.UTF-8")),
        ("HOME".into(), sight.name_in_slot(&slot.home())),
    ]);
    env
}

/// Tells libraries the task's size, since they would size themselves to the whole machine.
pub fn add_sizes(env: &mut Environment, needs: &Amounts) {
    // Most of the others fall back on the first, so they must not contradict a user who has set only that.
    let chosen = env.get(THREAD_VARIABLES[0].as_bytes()).and_then(|count| count.to_str().ok()?.parse().ok());
    let threads = chosen.filter(|count| *count > 0).unwrap_or(needs.cpus).to_string();
    for name in THREAD_VARIABLES {
        env.entry(name.into()).or_insert_with(|| threads.as_str().into());
    }
    // Java announces this variable on stderr, so it is set only where the heap would pass a limit.
    if let Amounts { cpus, memory: memory @ 1.., .. } = needs {
        let sizes = format!(
            "-XX:MaxRAM={memory} -XX:MaxRAMPercentage={JAVA_HEAP_PERCENT}.0 -XX:ActiveProcessorCount={cpus}"
        );
        let own = env.remove(JAVA_OPTIONS.as_bytes());
        // The later of two options counts.
        env.insert(JAVA_OPTIONS.into(), bstr::join(" ", [sizes.into()].into_iter().chain(own)).into());
    }
}
