//! Names what tasks looked for that is here and that they were not shown, with the way to show it.

use bstr::{BString, ByteSlice};
use potluck_project::{IGNORE_FILE, Scope, Sight, Sights, Snapshot, Withheld, shown};
use potluck_proto::place::{as_bytes, as_path, is_cache, is_within, split};
use potluck_proto::shell_word;

use crate::error::Result;
use crate::projects::short;

const NAMED: usize = 6;
/// The state of a running system, which would mean nothing on another machine.
const OF_THE_MACHINE: [&str; 7] =
    ["/etc/machine-id", "/etc/mtab", "/etc/selinux", "/run", "/var/cache", "/var/lock", "/var/run"];
const JAVA_COUNTERS: &[u8] = b"/tmp/hsperfdata_";

/// `folder` is the job's. `snapshot` is not called unless there is something to say.
pub fn notice(
    scope: &Scope,
    missed: Vec<BString>,
    folder: &[u8],
    snapshot: impl FnOnce() -> Result<Snapshot>,
) -> Result<Option<String>> {
    let mut sights = Sights::new(scope);
    let withheld = |path: BString| {
        let is_unused_state = path.contains_str("/.")
            && !is_within(&path, &scope.project)
            && as_path(&path).read_dir().is_ok_and(|mut entries| entries.next().is_none());
        let is_noise = is_cache(&path)
            || is_unused_state
            || path.starts_with(JAVA_COUNTERS)
            || OF_THE_MACHINE.iter().any(|own| is_within(&path, own.as_bytes()));
        let found = as_path(&path).symlink_metadata().ok().filter(|_| !is_noise)?;
        if let Ok(Sight::Withheld(why)) = sights.of(&path, found.is_dir()) { Some((path, why)) } else { None }
    };
    let mut missed = Vec::from_iter(missed.into_iter().filter_map(withheld));
    if missed.is_empty() {
        return Ok(None);
    }
    // Data before settings, and the project before the rest.
    missed.sort_by_cached_key(|(path, _)| {
        (
            !is_within(path, &scope.project),
            path.contains_str("/.") || path.starts_with(b"/etc/"),
            path.clone(),
        )
    });
    let links = if missed.iter().any(|(_, why)| *why == Withheld::NotShared) {
        Vec::from_iter(snapshot()?.links())
    } else {
        Vec::new()
    };
    let meant =
        Vec::from_iter(scope.named.iter().chain(&links).filter_map(|path| as_path(path).canonicalize().ok()));
    let mut text = "warning: tasks looked for these, which are here and are not shared:".to_owned();
    for (path, why) in missed.iter().take(NAMED) {
        // A task learns only of the first folder that is missing, and its words or a link may tell the rest.
        let deeper =
            meant.iter().find(|meant| meant.starts_with(as_path(path)) && *why == Withheld::NotShared);
        let path = deeper.map_or(&path[..], |meant| as_bytes(meant));
        let inner = path.strip_prefix(folder).and_then(|rest| rest.strip_prefix(b"/"));
        let name = inner.map_or_else(|| short(scope, path), shown);
        let advice = match why {
            Withheld::Hidden
                if scope.project_folders().any(|project| is_within(path, project))
                    && !as_path(path).join("pyvenv.cfg").exists() =>
            {
                format!("add --in {}, or `!{}` to {IGNORE_FILE}", typed(&name), shown(split(path).1))
            }
            Withheld::Hidden if is_within(path, &scope.project) => share_command(scope, folder, ""),
            Withheld::Ignored => format!("{IGNORE_FILE} lists it"),
            Withheld::Credentials => "credentials are never shared; pass what is needed with --env".into(),
            Withheld::PotluckHome => "the Potluck home is never shared".into(),
            Withheld::NotShared | Withheld::Hidden => {
                let (parent, is_file) = (split(path).0, !as_path(path).is_dir());
                let whole = if is_file && deeper.is_some() && scope.check_folder(parent).is_ok() {
                    parent
                } else {
                    path
                };
                share_command(scope, folder, &typed(&short(scope, whole)))
            }
        };
        text += &format!("\n  {name}: {advice}");
    }
    text.extend((missed.len() > NAMED).then(|| format!("\n  and {} more", missed.len() - NAMED)));
    Ok(Some(text))
}

fn typed(path: &str) -> String {
    path.strip_prefix("~/").map_or_else(|| shell_word(path), |rest| format!("~/{}", shell_word(rest)))
}

fn share_command(scope: &Scope, folder: &[u8], what: &str) -> String {
    let place = (scope.project != folder).then(|| format!(" in {}", short(scope, &scope.project)));
    format!("run `{}`{}", format!("potluck share {what}").trim_end(), place.unwrap_or_default())
}
