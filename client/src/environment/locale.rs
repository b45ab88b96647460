//! The variables that make a task sort, format and tell the time as the caller's shell would.

use std::collections::BTreeMap;
use std::fs;

use bstr::{BString, ByteSlice};

use crate::options::bytes;

const SYSTEM_ZONE: &str = "/etc/localtime";
/// For a caller with no locale. It sorts and formats as none does, whatever the host's own is.
const PLAIN_LOCALE: &str = "C.UTF-8";
/// Other names may begin with `LC_` only so that ssh forwards them.
const LOCALE: &str = "LANG LANGUAGE LC_ALL LC_ADDRESS LC_COLLATE LC_CTYPE LC_IDENTIFICATION LC_MEASUREMENT \
    LC_MESSAGES LC_MONETARY LC_NAME LC_NUMERIC LC_PAPER LC_TELEPHONE LC_TIME";

/// `given` is what the job sets for itself.
pub fn variables(own: &BTreeMap<BString, BString>, given: &[(BString, BString)]) -> Vec<(BString, BString)> {
    let is_locale = |name: &BString| super::is_among(LOCALE, name);
    let mut variables: BTreeMap<_, _> = own
        .iter()
        .filter(|(name, _)| is_locale(name))
        .map(|(name, value)| (name.clone(), value.clone()))
        .collect();
    // It would override the job's own choice.
    if given.iter().any(|(name, _)| is_locale(name)) {
        variables.remove(b"LC_ALL".as_bstr());
    }
    variables.entry("LANG".into()).or_insert_with(|| PLAIN_LOCALE.into());
    let zone = own.get(b"TZ".as_bstr()).filter(|zone| !zone.ends_with(SYSTEM_ZONE.as_bytes()));
    variables.extend(zone.cloned().or_else(system_zone).map(|zone| ("TZ".into(), zone)));
    variables.into_iter().collect()
}

/// Nothing if this machine's zone has no name. It spares each command a look through the database of zones.
fn system_zone() -> Option<BString> {
    let name: BString = match fs::read_link(SYSTEM_ZONE) {
        Ok(target) => bytes(target).rsplit_once_str("zoneinfo/")?.1.into(),
        Err(error) if error.kind() == std::io::ErrorKind::NotFound => "UTC".into(),
        Err(_) => fs::read("/etc/timezone").ok()?.trim_ascii().into(),
    };
    // A host needs no database to know this spelling.
    Some(if name == "Etc/UTC" { "UTC".into() } else { name })
}
