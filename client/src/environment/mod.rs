//! Decides which of the caller's variables go with a job. Hosts can read whatever does.

mod locale;
mod secret;

use std::collections::{BTreeMap, BTreeSet};

use bstr::{BString, ByteSlice};
use potluck_bag::Draft;
use potluck_proto::{THREAD_VARIABLES, printable};

use crate::options::{bytes, caller_environment};

/// How bash hands an exported function to its children.
const FUNCTION: (&str, &str) = ("BASH_FUNC_", "%%");
/// Potluck or the task's own shell sets these. A `*` stands for any ending.
const SET_FOR_TASKS: &str = "HOME TMPDIR PATH POTLUCK_* PARALLEL_SEQ PARALLEL_JOBSLOT _ PWD SHLVL HOSTNAME \
    HOSTTYPE MACHTYPE OSTYPE UID EUID PPID RANDOM SECONDS LINENO IFS OPTIND SHELLOPTS BASHOPTS BASHPID BASH BASH_*";
const SET_FOR_RANKS: &str = "RANK WORLD_SIZE PMI_* MASTER_ADDR MASTER_PORT UCX_TLS";
/// These would mislead a task elsewhere, and need not be set for it.
const OF_THIS_MACHINE: &str = "CUDA_VISIBLE_DEVICES HIP_VISIBLE_DEVICES ROCR_VISIBLE_DEVICES OLDPWD";
/// These belong to the caller's terminal, desktop or login.
const OF_THE_SESSION: &str = "TERM TERM_* TERMINFO* COLORTERM COLUMNS LINES LS_COLORS PS1 PS2 PROMPT_COMMAND TMUX* STY \
    WINDOW* SSH_* GPG_* DISPLAY WAYLAND_* XAUTHORITY DBUS_* DESKTOP_* SESSION_MANAGER XDG_RUNTIME_DIR XDG_SESSION_* \
    XDG_SEAT* XDG_VTNR XDG_CURRENT_DESKTOP XDG_MENU_PREFIX GNOME_* KDE_* KONSOLE_* KITTY_* ALACRITTY_* ITERM_* VTE_* \
    VSCODE_* WT_* MAIL MOTD_SHOWN INVOCATION_ID JOURNAL_STREAM SYSTEMD_* MAKEFLAGS MFLAGS TMP TEMP";
const NAMES_SHOWN: usize = 10;

/// The caller's exported variables and functions.
pub struct Environment(BTreeMap<BString, BString>);

/// What becomes of some variables. Those that are unset here, or set for each task, are in no list.
#[derive(Debug, Default)]
pub struct Choice {
    pub passed: Vec<(BString, BString)>,
    pub secret: Vec<BString>,
    pub of_this_machine: Vec<BString>,
}

fn is_among(patterns: &str, name: &[u8]) -> bool {
    patterns.split_whitespace().any(|pattern| match pattern.strip_suffix('*') {
        Some(start) => name.starts_with(start.as_bytes()),
        None => name == pattern.as_bytes(),
    })
}

fn function_name(variable: &[u8]) -> Option<&[u8]> {
    variable.strip_prefix(FUNCTION.0.as_bytes())?.strip_suffix(FUNCTION.1.as_bytes())
}

impl Environment {
    pub fn of_this_process() -> Self {
        Self(std::env::vars_os().map(|(name, value)| (bytes(name), bytes(value))).collect())
    }

    /// Sorts any names, be they the few of a command or all that there are.
    pub fn choose<'a>(&self, names: impl IntoIterator<Item = &'a BString>, has_ranks: bool) -> Choice {
        let mut choice = Choice::default();
        for (name, value) in names.into_iter().filter_map(|name| self.0.get_key_value(name)) {
            let is_function = function_name(name).is_some();
            if !is_function && (is_among(SET_FOR_TASKS, name) || has_ranks && is_among(SET_FOR_RANKS, name)) {
                continue;
            }
            if is_among(OF_THIS_MACHINE, name) {
                choice.of_this_machine.push(name.clone());
            } else if secret::looks_secret(name, value) {
                choice.secret.push(name.clone());
            } else {
                choice.passed.push((name.clone(), value.clone()));
            }
        }
        choice
    }

    /// Gives the draft the locale, the time zone, the functions that it calls, and the variables that it
    /// names or that are `wanted`. What it sets already stays. Returns what its user should hear.
    pub fn add_to(&self, draft: &mut Draft, wanted: &[BString], has_ranks: bool) -> Vec<String> {
        let exported = || self.0.iter().filter_map(|(name, body)| Some((name, function_name(name)?, body)));
        let functions: Vec<_> = exported().map(|(_, name, body)| (name.into(), body.clone())).collect();
        let needs = draft.needs(&functions);

        let mut added = locale::variables(&self.0, &draft.env);
        // One exported function may call any other, under a name that it computes.
        if !needs.functions.is_empty() {
            added.extend(exported().map(|(name, _, body)| (name.clone(), body.clone())));
        }
        let is_set = |name: &BString| draft.env.iter().chain(&added).any(|(set, _)| set == name);
        let threads = THREAD_VARIABLES.map(BString::from);
        let names: BTreeSet<_> =
            needs.variables.iter().chain(wanted).chain(&threads).filter(|name| !is_set(name)).collect();
        let choice = self.choose(names, has_ranks);
        let notices = choice.notices();

        let named = choice.passed.iter().filter(|(name, _)| needs.variables.contains(name));
        draft.caller_env.extend(named.cloned());
        added.retain(|(name, _)| draft.env.iter().all(|(set, _)| set != name));
        draft.env.extend(added.into_iter().chain(choice.passed));
        notices
    }

    /// For a shared project: gives the draft all but secrets and what belongs to this machine. Only a variable
    /// that the command names, and that stays behind, is worth a notice.
    pub fn add_all_to(&self, draft: &mut Draft, has_ranks: bool) -> Vec<String> {
        let functions =
            self.0.iter().filter_map(|(name, body)| Some((function_name(name)?.into(), body.clone())));
        let needs = draft.needs(&Vec::from_iter(functions));
        let is_wanted = |name: &&BString| match function_name(name) {
            Some(_) => !needs.functions.is_empty(),
            None => needs.variables.contains(*name) || !is_among(OF_THE_SESSION, name),
        };
        let is_unset = |name: &&BString| draft.env.iter().all(|(set, _)| set != *name);
        let mut choice = self.choose(self.0.keys().filter(is_unset).filter(is_wanted), has_ranks);
        let passed = std::mem::take(&mut choice.passed);
        let own = Vec::from_iter(draft.caller_env.iter().filter(|(name, _)| is_unset(&name)).cloned());
        draft.caller_env.extend(passed.iter().filter(|(name, _)| needs.variables.contains(name)).cloned());
        draft.env.extend(own.into_iter().chain(passed));
        [&mut choice.secret, &mut choice.of_this_machine]
            .into_iter()
            .for_each(|names| names.retain(|name| needs.variables.contains(name)));
        choice.notices()
    }

    /// For tasks that never leave this machine. What differs from one login to the next would spoil the cache.
    pub fn add_all_for_home(&self, draft: &mut Draft) {
        let is_left_out = |name: &BString| {
            [SET_FOR_TASKS, OF_THE_SESSION, OF_THIS_MACHINE].iter().any(|patterns| is_among(patterns, name))
                || draft.env.iter().any(|(set, _)| set == name)
        };
        let added = Vec::from_iter(self.0.clone().into_iter().filter(|(name, _)| !is_left_out(name)));
        draft.env.extend(added);
    }

    /// For the interpreters of a job of calls. Those that may run elsewhere get what a shared project's tasks do.
    pub fn for_calls(self, may_leave_machine: bool) -> Vec<(BString, BString)> {
        if !may_leave_machine {
            return self.0.into_iter().collect();
        }
        let names =
            self.0.keys().filter(|name| function_name(name).is_none() && !is_among(OF_THE_SESSION, name));
        [caller_environment(), self.choose(names, false).passed].concat()
    }
}

impl Choice {
    /// They never show a value.
    pub fn notices(&self) -> Vec<String> {
        let mut notices = Vec::new();
        let passed: Vec<_> = self.passed.iter().map(|(name, _)| name.clone()).collect();
        if !passed.is_empty() {
            let verb = if passed.len() == 1 { "goes" } else { "go" };
            notices.push(format!("your {} {verb} with the job", listed(&passed)));
        }
        for (names, one, several) in [
            (&self.secret, "it looks like a secret", "they look like secrets"),
            (&self.of_this_machine, "it describes this machine", "they describe this machine"),
        ] {
            let (stays, cause, it) =
                if names.len() == 1 { ("stays", one, "it") } else { ("stay", several, "them") };
            let options = names.iter().take(NAMES_SHOWN).map(|name| format!("--env {}", shown(name)));
            let options = options.collect::<Vec<_>>().join(" ");
            notices.extend((!names.is_empty()).then(|| {
                format!(
                    "warning: your {} {stays} unset, as {cause}; to send {it} to whichever nodes run the job, add {options}",
                    listed(names)
                )
            }));
        }
        notices
    }
}

fn shown(name: &[u8]) -> String {
    printable(&function_name(name).unwrap_or(name).to_str_lossy())
}

fn listed(names: &[BString]) -> String {
    let mut words: Vec<_> = names.iter().take(NAMES_SHOWN).map(|name| format!("${}", shown(name))).collect();
    words.extend((names.len() > NAMES_SHOWN).then(|| format!("{} more", names.len() - NAMES_SHOWN)));
    match words.split_last() {
        Some((last, before @ [_, ..])) => format!("{} and {last}", before.join(", ")),
        _ => words.concat(),
    }
}
