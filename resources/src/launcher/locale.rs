//! Deals with a task whose submitter's locale or time zone this machine lacks. Left alone, its programs
//! would fall back to ASCII and to UTC, and most would not say so.
#![allow(unsafe_code)]

use std::collections::BTreeMap;
use std::ffi::CString;
use std::io;
use std::path::Path;

use bstr::{BString, ByteSlice};
use potluck_proto::{limits, printable};

use super::command::Environment;
use super::paths::path;

const FALLBACK: &str = "C.UTF-8";
const CATEGORIES: &str = "LC_ADDRESS LC_COLLATE LC_CTYPE LC_IDENTIFICATION LC_MEASUREMENT LC_MESSAGES \
    LC_MONETARY LC_NAME LC_NUMERIC LC_PAPER LC_TELEPHONE LC_TIME";
const ZONES: &str = "/usr/share/zoneinfo";

#[derive(Default)]
pub struct Locales {
    /// Whether this machine has each locale of the latest job.
    known: BTreeMap<BString, bool>,
    job: Option<BString>,
}

impl Locales {
    /// Replaces the locales that are missing. The first task of each job hears of that on its `stderr`.
    pub fn adapt(&mut self, env: &mut Environment, stderr: impl std::os::fd::AsFd) -> io::Result<()> {
        let get = |env: &Environment, name: &str| {
            env.get(name.as_bytes().as_bstr()).filter(|it| !it.is_empty()).cloned()
        };
        let job = get(env, "POTLUCK_JOB");
        let is_first = self.job != job;
        if is_first || self.known.len() > limits::LOCALES_PER_JOB {
            *self = Self { job, ..Self::default() };
        }
        let mut missing = None;
        // `LANG` keeps its value, for the programs that only read it. The categories override it.
        let all = get(env, "LC_ALL").map(|_| "LC_ALL");
        for name in all.unwrap_or(CATEGORIES).split(' ') {
            let Some(locale) = get(env, name).or_else(|| get(env, "LANG")) else { continue };
            if !*self.known.entry(locale.clone()).or_insert_with(|| has_locale(&locale)) {
                env.insert(name.into(), FALLBACK.into());
                missing = Some(locale);
            }
        }
        if !is_first {
            return Ok(());
        }
        let shown = |text: &[u8]| printable(&text[..text.len().min(limits::NAME_BYTES)].to_str_lossy());
        let node = shown(&get(env, "POTLUCK_NODE").unwrap_or_default());
        let mut text = String::new();
        if let Some(locale) = missing.map(|locale| shown(&locale)) {
            text += &format!(
                "potluck: {node} lacks the locale {locale}, so tasks there sort and format as in {FALLBACK}; \
                 add --env LC_ALL={FALLBACK} for that everywhere, or --probe 'locale -a | grep -q ^{}'\n",
                locale.split('.').next().unwrap_or_default()
            );
        }
        if let Some(zone) = get(env, "TZ").as_ref().and_then(|zone| missing_zone(zone)).map(shown) {
            text += &format!(
                "potluck: {node} lacks the time zone {zone}, so tasks there tell the time in UTC; \
                 add --env TZ=UTC for that everywhere, or --probe 'test -e {ZONES}/{zone}'\n"
            );
        }
        if !text.is_empty() {
            rustix::io::write(stderr, text.as_bytes())?;
        }
        Ok(())
    }
}

/// A path is not looked at: it is the task's to open, within its sandbox.
fn has_locale(name: &[u8]) -> bool {
    let is_plain = |byte: &u8| byte.is_ascii_alphanumeric() || b"_-.@".contains(byte);
    let is_name = name.len() <= limits::NAME_BYTES && name.iter().all(is_plain) && !name.starts_with(b".");
    let is_built_in = [FALLBACK, "C", "POSIX"].iter().any(|known| known.as_bytes() == name);
    let Some(name) = CString::new(name).ok().filter(|_| is_name && !is_built_in) else { return true };
    // SAFETY: the name ends in a NUL, and the locale is freed at once without having been used.
    unsafe {
        let locale = libc::newlocale(libc::LC_ALL_MASK, name.as_ptr(), std::ptr::null_mut());
        if !locale.is_null() {
            libc::freelocale(locale);
        }
        !locale.is_null()
    }
}

/// A name such as `Europe/Berlin` needs a file. A rule such as `CET-1CEST,M3.5.0,M10.5.0/3` does not.
fn missing_zone(zone: &[u8]) -> Option<&[u8]> {
    let name = zone.strip_prefix(b":").unwrap_or(zone);
    let is_name = name.contains(&b'/') && !name.starts_with(b"/") && name.find_byteset(",.").is_none();
    (is_name && !Path::new(ZONES).join(path(name)).exists()).then_some(name)
}
