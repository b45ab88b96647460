//! The invitations that this home's admin has made. Each is a file named by its public key, so `invite` needs no running
//! node. Their uses are counted in the list itself, and so reach the disk together with the admissions.

use std::fs;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use jiff::Timestamp;
use potluck_config::{create_folder, create_private_file, random_secret};
use potluck_members::MemberList;
use potluck_proto::members::Verdict;
use potluck_proto::{Key, NodeId};

const FOLDER: &str = "invitations";
const ASK_AGAIN: &str = "ask an admin for a new one";

struct Terms {
    expires: Timestamp,
    uses: usize,
    /// Which list it is for.
    founded_at: u64,
}

fn path(home: &Path, invitation: NodeId) -> PathBuf {
    home.join(FOLDER).join(invitation.to_string())
}

fn read(home: &Path, invitation: NodeId) -> Option<Terms> {
    let text = fs::read_to_string(path(home, invitation)).ok()?;
    let [expires, uses, founded_at] = Vec::from_iter(text.split_whitespace())[..] else { return None };
    Some(Terms {
        expires: expires.parse().ok()?,
        uses: uses.parse().ok()?,
        founded_at: founded_at.parse().ok()?,
    })
}

fn all(home: &Path) -> impl Iterator<Item = NodeId> {
    let entries = fs::read_dir(home.join(FOLDER)).into_iter().flatten().flatten();
    entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok())
}

/// Returns the seed of its key, which is kept nowhere, and when it expires.
pub fn make(home: &Path, list: &MemberList, life: Duration, uses: u32) -> Result<([u8; 32], Timestamp)> {
    let expires = Timestamp::now().checked_add(life).context("--expires is too far ahead")?;
    create_folder(&home.join(FOLDER))?;
    for old in all(home).filter(|old| read(home, *old).is_some_and(|terms| terms.expires < Timestamp::now()))
    {
        // It is refused with or without its file.
        let _ = fs::remove_file(path(home, old));
    }
    let seed = random_secret()?;
    create_private_file(
        &path(home, Key::from_seed(seed).id()),
        &format!("{expires} {uses} {}\n", list.founding().at),
    )?;
    Ok((seed, expires))
}

/// Returns how many could still have been used.
pub fn revoke_all(home: &Path, list: &MemberList) -> Result<usize> {
    let usable = count_usable(home, list);
    for path in all(home).map(|invitation| path(home, invitation)) {
        fs::remove_file(&path).with_context(|| format!("cannot remove {}", path.display()))?;
    }
    Ok(usable)
}

pub(crate) fn count_usable(home: &Path, list: &MemberList) -> usize {
    all(home).filter(|invitation| check(home, list, *invitation, None).is_ok()).count()
}

/// A newcomer that has used it, and has lost the answer, may ask again.
pub(crate) fn check(
    home: &Path,
    list: &MemberList,
    invitation: NodeId,
    newcomer: Option<NodeId>,
) -> Result<()> {
    let terms = read(home, invitation).filter(|terms| terms.founded_at == list.founding().at);
    let terms = terms.with_context(|| format!("it has expired or been revoked; {ASK_AGAIN}"))?;
    ensure!(Timestamp::now() < terms.expires, "it expired at {:.0}; {ASK_AGAIN}", terms.expires);
    let others = Vec::from_iter(list.users_of(invitation).into_iter().filter(|id| Some(*id) != newcomer));
    ensure!(others.len() < terms.uses, "it has been used up; {ASK_AGAIN}");
    // That member has seen the token, and would come back with another key.
    ensure!(
        others.iter().all(|id| list.verdict(*id) != Verdict::Expelled),
        "a member who used it has been expelled; {ASK_AGAIN}"
    );
    Ok(())
}
