//! The user that a task runs as. One from LDAP or SSSD is in no file, and a sandbox cannot ask those services.

use std::sync::OnceLock;

use bstr::{BString, ByteSlice};
use nix::unistd::{Gid, Group, Uid, User};
use serde::{Deserialize, Serialize};

use crate::sandbox::Identity;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Account {
    pub name: String,
    user: u32,
    group_name: String,
    group: u32,
}

impl Account {
    /// That of guests in a sandbox, or else of the node. Each is looked up once.
    pub fn of_tasks(are_sandboxed: bool) -> &'static Self {
        static ACCOUNTS: [OnceLock<Account>; 2] = [const { OnceLock::new() }; 2];
        ACCOUNTS[usize::from(are_sandboxed)].get_or_init(|| {
            let (user, group) = if are_sandboxed { Identity::of_guests() } else { Identity::Unchanged }.ids();
            let name = User::from_uid(Uid::from_raw(user)).ok().flatten().map(|found| found.name);
            let group_name = Group::from_gid(Gid::from_raw(group)).ok().flatten().map(|found| found.name);
            Self {
                name: name.unwrap_or_else(|| format!("user{user}")),
                group_name: group_name.unwrap_or_else(|| format!("group{group}")),
                user,
                group,
            }
        })
    }

    /// The host's `passwd` or `group` with a line for this account. Nothing if it has one, or is another file.
    pub fn added_to(&self, file: &str, content: &[u8]) -> Option<BString> {
        let Self { name, user, group_name, group } = self;
        let (id, line) = match file {
            "passwd" => (user, format!("{name}:x:{user}:{group}::/nonexistent:/bin/sh\n")),
            "group" => (group, format!("{group_name}:x:{group}:\n")),
            _ => return None,
        };
        let has_id = |line: &[u8]| line.split_str(":").nth(2) == Some(id.to_string().as_bytes());
        (!content.lines().any(has_id)).then(|| [line.as_bytes(), content].concat().into())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_account_is_added_only_where_its_id_is_missing() {
        let ada = Account { name: "ada".into(), user: 5001, group_name: "lab".into(), group: 50 };
        assert_eq!(
            ada.added_to("passwd", b"bob:x:7:5001::/:/bin/sh").unwrap(),
            "ada:x:5001:50::/nonexistent:/bin/sh\nbob:x:7:5001::/:/bin/sh"
        );
        assert_eq!(ada.added_to("group", b"staff:x:50:\n"), None);
        assert_eq!(ada.added_to("hosts", b""), None);
    }
}
