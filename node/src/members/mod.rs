//! A home's part in a closed grid: the file that holds its list, its admin's invitations, and joining by one.

pub mod invitations;

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::{self, Write};
use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, Result, bail, ensure};
use potluck_config::{ClosedInvitation, Config, KEY_FILE, load_or_create_key};
use potluck_members::Acceptance;
pub use potluck_members::{MemberList, Membership};
use potluck_network::Credentials;
use potluck_proto::members::{Answer, Redemption};
use potluck_proto::units::count;
use potluck_proto::{Hash, Key, NodeId, codec, printable};

use crate::dialling;

pub const LIST_FILE: &str = "members";
pub(crate) const EXPELLED: &str =
    "this node has been expelled from the grid; to come back, it needs a new home and an invitation";
/// Leads the file. A hash of the rest follows, as the signatures are not checked again.
const FORMAT: u8 = 1;

/// That of an open grid if there is no file.
pub fn read(home: &Path) -> Result<Membership> {
    let path = home.join(LIST_FILE);
    let bytes = match fs::read(&path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound && !path.is_symlink() => {
            return Ok(Membership::default());
        }
        bytes => bytes.with_context(|| format!("cannot read {}", path.display()))?,
    };
    let sound =
        bytes.get(1..).and_then(<[u8]>::split_first_chunk).filter(|(hash, body)| Hash::of(body).0 == **hash);
    ensure!(
        sound.is_none() || bytes[0] == FORMAT,
        "a newer Potluck wrote {}; upgrade this one",
        path.display()
    );
    sound.and_then(|(_, body)| codec::decode(body).ok()).with_context(|| {
        format!(
            "{} is damaged; copy that file from a member whom you trust, or remove it and redeem a new invitation",
            path.display()
        )
    })
}

/// For a node that runs under `key`. If that is not the home's, and the home has one, that vouches for it.
pub(crate) fn credentials(home: &Path, config: &Config, key: &Key) -> Result<Credentials> {
    let mut membership = read(home)?;
    membership.configure(config.grid.admin);
    let home_key = home.join(KEY_FILE).exists().then(|| load_or_create_key(home)).transpose()?;
    Ok(Credentials {
        membership: Arc::new(membership.into()),
        home_key: home_key.filter(|it| it.id() != key.id()),
    })
}

pub fn write(home: &Path, membership: &Membership) -> Result<()> {
    update(home, || Ok(Some(membership.clone())))
}

/// For a node that lives as long as one command, while others of the same home may be writing too.
pub(crate) fn merge(home: &Path, list: &MemberList) -> Result<()> {
    update(home, || {
        let mut stored = read(home)?;
        let (before, is_awaited) = (stored.digest(), stored.awaited() == Some(list.founding().admin));
        match stored.list_mut() {
            Some(known) if !is_awaited || known.founding() == list.founding() => known.merge(&list.whole()),
            _ => stored.adopt(list.clone()),
        }
        Ok((stored.digest() != before).then_some(stored))
    })
}

fn update(home: &Path, make: impl FnOnce() -> Result<Option<Membership>>) -> Result<()> {
    let path = home.join(LIST_FILE);
    let failed = || format!("cannot write {}", path.display());
    let lock = File::create(path.with_extension("lock")).and_then(|file| file.lock().map(|()| file));
    let _lock = lock.with_context(failed)?;
    let Some(membership) = make()? else { return Ok(()) };
    let body = codec::encode(&membership);
    let replace = || {
        let mut file = tempfile::NamedTempFile::new_in(home)?;
        file.write_all(&[&[FORMAT][..], &Hash::of(&body).0, &body].concat())?;
        file.as_file().sync_all()?;
        file.persist(&path)?;
        File::open(home)?.sync_all()
    };
    replace().with_context(failed)
}

pub(crate) fn check_configured(membership: &Membership, admin: NodeId) -> Result<()> {
    match membership.configured().filter(|configured| *configured != admin) {
        Some(other) => {
            bail!("[grid] admin accepts {other}; change or remove that key, and run `potluck reload`")
        }
        None => Ok(()),
    }
}

/// Takes the owner's word that this key is an admin, and says what came of it.
pub fn accept(membership: &mut Membership, admin: NodeId) -> Result<String> {
    let acceptance = membership.accept(admin);
    if matches!(acceptance, Acceptance::Adopted | Acceptance::Awaited) {
        check_configured(membership, admin)?;
    }
    let name = membership.list().map_or(admin.to_string(), |list| name_in(list, admin));
    let members = count(membership.list().map_or(0, |list| list.current().count() as u64), "member");
    Ok(match acceptance {
        Acceptance::Adopted => {
            format!("accepted {name} as the admin; this node now admits only the list's {members}")
        }
        Acceptance::Upheld => format!("chose {name}; its expulsions stand, and the list has {members}"),
        Acceptance::Unchanged => format!("this node enforces the list of {name} already"),
        Acceptance::Awaited => format!(
            "this node has heard of no list by {admin}, so nothing has changed yet; it will enforce one when it does. \
             If that id is wrong, accept the right one in its place"
        ),
        Acceptance::NoDisputant => {
            bail!("the list is frozen, and {name} is no side of that; `potluck status` names the sides")
        }
        Acceptance::ExpelledFounder => {
            bail!("{name} has been expelled from the list that it made, so nothing was changed")
        }
    })
}

/// A list whose admin is `key`. It counts as later than the one that it `replaces`, whatever the clocks say.
pub fn found(
    key: &Key,
    members: BTreeMap<NodeId, String>,
    replaces: Option<&MemberList>,
) -> Result<MemberList> {
    let now = jiff::Timestamp::now().as_microsecond().unsigned_abs();
    let at = now.max(replaces.map_or(0, |list| list.founding().at.saturating_add(1)));
    Ok(MemberList::found(key, at, members)?)
}

/// Has the invitation's admin admit `key`. Returns the grid's secret and its list.
pub fn redeem(invitation: &ClosedInvitation, key: &Key, name: String) -> Result<([u8; 32], MemberList)> {
    let (admin, id) = (invitation.admin, key.id());
    let redemption = Redemption::new(&Key::from_seed(invitation.seed), admin, id, name);
    let mut failures = String::new();
    for address in &invitation.addresses {
        let cause = match dialling::run(potluck_network::redeem(key, address, &redemption))? {
            Answer::Welcome(welcome) if welcome.is_signed(admin, id) => {
                let list = MemberList::from_bundle(&welcome.list, welcome.upheld);
                return Ok((
                    welcome.secret,
                    list.context("the admin sent a list of members that cannot be read")?,
                ));
            }
            Answer::Welcome(_) => "the answer is not signed by the admin".into(),
            Answer::Refused(cause) => bail!("the invitation was refused: {}", printable(&cause)),
            Answer::Unreached(cause) => printable(&cause),
        };
        failures += &format!("\n  {address}: {cause}");
    }
    bail!(
        "cannot reach the admin who made this invitation, whose node must be running; try again when it is{failures}"
    )
}

/// The one id that has this name, or the id that `text` is.
pub(crate) fn id_of<'a>(
    text: &str,
    known: impl IntoIterator<Item = (NodeId, &'a str)>,
) -> Result<Option<NodeId>> {
    if let Ok(id) = text.parse() {
        return Ok(Some(id));
    }
    let mut ids = Vec::from_iter(known.into_iter().filter(|(_, name)| *name == text).map(|(id, _)| id));
    ids.sort();
    ids.dedup();
    let listed = || Vec::from_iter(ids.iter().map(NodeId::to_string)).join(" ");
    ensure!(ids.len() <= 1, "several members are called {text}; give one of their ids: {}", listed());
    Ok(ids.pop())
}

/// As the list has it, or else its id.
pub fn name_in(list: &MemberList, id: NodeId) -> String {
    list.get(id)
        .map(|member| member.name.clone())
        .filter(|name| !name.is_empty())
        .unwrap_or_else(|| id.to_string())
}
