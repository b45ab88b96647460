//! The system calls by which a task learns of files or changes them, and what each one asks.

use libc::{AT_FDCWD, AT_SYMLINK_NOFOLLOW, c_long};

const FCHMODAT2: c_long = 452;

/// What a call does with a path.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Intent {
    Probe,
    Measure,
    Read,
    Run,
    List,
    /// Makes it, unless it is there.
    Create,
    Replace,
    Append,
    /// Gives it another name.
    Move,
}

/// A path among a call's arguments.
#[derive(Clone, Copy)]
pub struct Operand {
    pub folder: i32,
    /// Its address in the caller's memory. With none, the descriptor itself is meant.
    pub name: Option<u64>,
    /// Whether a link at its end is followed.
    pub follows: bool,
    pub intent: Intent,
}

pub enum Call {
    OnPaths(Vec<Operand>),
    /// Its flags are in the caller's memory, at that address.
    OpenHow {
        folder: i32,
        name: u64,
        how: u64,
    },
    /// It may reach out to the socket address that is there.
    Reach {
        address: u64,
        length: u64,
    },
    /// After it, paths no longer say what a task reads.
    Untraceable,
}

/// Those that [`Call::of`] knows. `exit_group` is there for a program that makes no other.
pub const TRACED: &[c_long] = &[
    libc::SYS_openat,
    libc::SYS_openat2,
    libc::SYS_newfstatat,
    libc::SYS_statx,
    libc::SYS_faccessat,
    libc::SYS_faccessat2,
    libc::SYS_readlinkat,
    libc::SYS_chdir,
    libc::SYS_execve,
    libc::SYS_execveat,
    libc::SYS_getdents64,
    libc::SYS_mkdirat,
    libc::SYS_mknodat,
    libc::SYS_symlinkat,
    libc::SYS_linkat,
    libc::SYS_unlinkat,
    libc::SYS_renameat2,
    RENAMEAT,
    libc::SYS_truncate,
    libc::SYS_fchmodat,
    FCHMODAT2,
    libc::SYS_fchownat,
    libc::SYS_utimensat,
    libc::SYS_connect,
    libc::SYS_sendto,
    libc::SYS_chroot,
    libc::SYS_pivot_root,
    libc::SYS_mount,
    libc::SYS_move_mount,
    libc::SYS_open_by_handle_at,
    libc::SYS_exit_group,
];

#[cfg(target_arch = "x86_64")]
const RENAMEAT: c_long = libc::SYS_renameat;
/// The C library's headers for other processors leave it out.
#[cfg(not(target_arch = "x86_64"))]
const RENAMEAT: c_long = 38;

/// The older calls, which take no folder.
#[cfg(target_arch = "x86_64")]
pub const TRACED_TOO: &[c_long] = &[
    libc::SYS_open,
    libc::SYS_creat,
    libc::SYS_stat,
    libc::SYS_lstat,
    libc::SYS_access,
    libc::SYS_readlink,
    libc::SYS_getdents,
    libc::SYS_mkdir,
    libc::SYS_mknod,
    libc::SYS_symlink,
    libc::SYS_link,
    libc::SYS_unlink,
    libc::SYS_rmdir,
    libc::SYS_rename,
    libc::SYS_chmod,
    libc::SYS_chown,
    libc::SYS_lchown,
    libc::SYS_utime,
    libc::SYS_utimes,
    libc::SYS_futimesat,
];
#[cfg(not(target_arch = "x86_64"))]
pub const TRACED_TOO: &[c_long] = &[];

fn at(folder: u64, name: u64, follows: bool, intent: Intent) -> Operand {
    Operand { folder: folder as i32, name: Some(name), follows, intent }
}

pub fn opening(folder: i32, name: u64, flags: i32) -> Vec<Operand> {
    let has = |flag| flags & flag == flag;
    let writes_only = flags & libc::O_ACCMODE == libc::O_WRONLY;
    let intents: &[Intent] = match () {
        _ if has(libc::O_DIRECTORY) => &[Intent::Probe],
        _ if has(libc::O_PATH) => &[Intent::Measure],
        _ if has(libc::O_CREAT | libc::O_EXCL) => &[Intent::Create],
        _ if has(libc::O_CREAT | libc::O_TRUNC) => &[Intent::Replace],
        _ if has(libc::O_CREAT | libc::O_APPEND) && writes_only => &[Intent::Append],
        _ if has(libc::O_TRUNC) => &[Intent::Probe, Intent::Replace],
        _ => &[Intent::Read],
    };
    let follows = !has(libc::O_NOFOLLOW) && !has(libc::O_CREAT | libc::O_EXCL);
    intents.iter().map(|&intent| Operand { folder, name: Some(name), follows, intent }).collect()
}

fn renaming([from_folder, from, to_folder, to]: [u64; 4], flags: u32) -> Vec<Operand> {
    let intent = match flags {
        _ if flags & libc::RENAME_EXCHANGE != 0 => Intent::Move,
        _ if flags & libc::RENAME_NOREPLACE != 0 => Intent::Create,
        _ => Intent::Replace,
    };
    vec![at(from_folder, from, false, Intent::Move), at(to_folder, to, false, intent)]
}

impl Call {
    /// A change to a file's mode or times counts as a read, since the whole file then is the task's output.
    pub fn of(number: c_long, [a, b, c, d, e, f]: [u64; 6]) -> Option<Self> {
        const HERE: u64 = AT_FDCWD as u64;
        let follows = |flags: u64| flags as i32 & AT_SYMLINK_NOFOLLOW == 0;
        let listing = Operand { folder: a as i32, name: None, follows: false, intent: Intent::List };
        Some(Self::OnPaths(match number {
            libc::SYS_openat => opening(a as i32, b, c as i32),
            libc::SYS_openat2 => return Some(Self::OpenHow { folder: a as i32, name: b, how: c }),
            libc::SYS_newfstatat => vec![at(a, b, follows(d), Intent::Measure)],
            libc::SYS_statx => vec![at(a, b, follows(c), Intent::Measure)],
            libc::SYS_faccessat => vec![at(a, b, true, Intent::Probe)],
            libc::SYS_faccessat2 => vec![at(a, b, follows(d), Intent::Probe)],
            libc::SYS_readlinkat => vec![at(a, b, false, Intent::Probe)],
            libc::SYS_chdir => vec![at(HERE, a, true, Intent::Probe)],
            libc::SYS_execve => vec![at(HERE, a, true, Intent::Run)],
            libc::SYS_execveat => vec![at(a, b, follows(e), Intent::Run)],
            libc::SYS_getdents64 => vec![listing],
            libc::SYS_mkdirat | libc::SYS_mknodat => vec![at(a, b, false, Intent::Create)],
            libc::SYS_symlinkat => vec![at(b, c, false, Intent::Create)],
            libc::SYS_linkat => {
                let source = at(a, b, e as i32 & libc::AT_SYMLINK_FOLLOW != 0, Intent::Read);
                vec![source, at(c, d, false, Intent::Create)]
            }
            libc::SYS_unlinkat if c as i32 & libc::AT_REMOVEDIR != 0 => vec![at(a, b, false, Intent::List)],
            libc::SYS_unlinkat => vec![at(a, b, false, Intent::Probe)],
            libc::SYS_renameat2 => renaming([a, b, c, d], e as u32),
            RENAMEAT => renaming([a, b, c, d], 0),
            libc::SYS_truncate => vec![at(HERE, a, true, Intent::Read)],
            libc::SYS_fchmodat => vec![at(a, b, true, Intent::Read)],
            FCHMODAT2 | libc::SYS_utimensat => vec![at(a, b, follows(d), Intent::Read)],
            libc::SYS_fchownat => vec![at(a, b, follows(e), Intent::Read)],
            libc::SYS_connect => return Some(Self::Reach { address: b, length: c }),
            libc::SYS_sendto => return Some(Self::Reach { address: e, length: f }),
            libc::SYS_chroot
            | libc::SYS_pivot_root
            | libc::SYS_mount
            | libc::SYS_move_mount
            | libc::SYS_open_by_handle_at => return Some(Self::Untraceable),
            libc::SYS_exit_group => Vec::new(),
            #[cfg(target_arch = "x86_64")]
            older => match older {
                libc::SYS_open => opening(AT_FDCWD, a, b as i32),
                libc::SYS_creat => opening(AT_FDCWD, a, libc::O_CREAT | libc::O_TRUNC),
                libc::SYS_stat | libc::SYS_lstat => {
                    vec![at(HERE, a, older == libc::SYS_stat, Intent::Measure)]
                }
                libc::SYS_access => vec![at(HERE, a, true, Intent::Probe)],
                libc::SYS_readlink | libc::SYS_unlink => vec![at(HERE, a, false, Intent::Probe)],
                libc::SYS_getdents => vec![listing],
                libc::SYS_mkdir | libc::SYS_mknod => vec![at(HERE, a, false, Intent::Create)],
                libc::SYS_symlink => vec![at(HERE, b, false, Intent::Create)],
                libc::SYS_link => vec![at(HERE, a, false, Intent::Read), at(HERE, b, false, Intent::Create)],
                libc::SYS_rmdir => vec![at(HERE, a, false, Intent::List)],
                libc::SYS_rename => renaming([HERE, a, HERE, b], 0),
                libc::SYS_chmod | libc::SYS_chown | libc::SYS_lchown | libc::SYS_utime | libc::SYS_utimes => {
                    vec![at(HERE, a, older != libc::SYS_lchown, Intent::Read)]
                }
                libc::SYS_futimesat => vec![at(a, b, true, Intent::Read)],
                _ => return None,
            },
            #[cfg(not(target_arch = "x86_64"))]
            _ => return None,
        }))
    }
}
