//! The seccomp filter: the system calls that would get around Landlock and the namespaces. The
//! launcher carries it too, so that its tasks inherit it at no cost.
//!
//! It is assembled here because `seccompiler` can neither hand a call to a broker nor refuse the
//! calls that are newer than a list.
#![allow(unsafe_code)]

use std::io;
use std::os::fd::{FromRawFd, OwnedFd};

use libc::{c_long, sock_filter};

use super::errors::{checked, failed};
use super::identity::Identity;
use super::terms::Terms;
use super::{broker, rules, tracer};

/// Linux's `AUDIT_ARCH_*`, for the 64-bit little-endian machines whose calls are listed here.
pub const ARCHITECTURE: Option<u32> = match std::env::consts::ARCH.as_bytes() {
    b"x86_64" => Some(0xc000_003e),
    b"aarch64" => Some(0xc000_00b7),
    b"riscv64" => Some(0xc000_00f3),
    _ => None,
};
/// `setxattrat`. Calls from here on, x32's among them, look as if the kernel were older.
const FIRST_UNKNOWN_CALL: u32 = 463;

const FS_IOC_FSSETXATTR: u32 = 0x401c_5820;
const FIOSETOWN: u32 = 0x8901;
const SIOCSPGRP: u32 = 0x8902;
const F_SETOWN_EX: u32 = 15;
const IOPRIO_WHO_PROCESS: u32 = 1;

const ALLOW: u32 = libc::SECCOMP_RET_ALLOW;
const ASK_BROKER: u32 = libc::SECCOMP_RET_USER_NOTIF;
const ABSENT: u32 = fail(libc::ENOSYS);
const REFUSE: u32 = fail(libc::EPERM);
const DO_NOTHING: u32 = fail(0);

const fn fail(errno: i32) -> u32 {
    libc::SECCOMP_RET_ERRNO | errno as u32
}

/// Kernel objects that outlive a task or are shared with the owner, and ways past this filter.
const ABSENT_CALLS: &[c_long] = &[
    libc::SYS_add_key,
    libc::SYS_bpf,
    // Its flags are out of a filter's sight. The C library falls back to `clone`.
    libc::SYS_clone3,
    libc::SYS_io_uring_setup,
    libc::SYS_keyctl,
    libc::SYS_mq_open,
    libc::SYS_mq_unlink,
    libc::SYS_msgctl,
    libc::SYS_msgget,
    libc::SYS_msgrcv,
    libc::SYS_msgsnd,
    libc::SYS_perf_event_open,
    libc::SYS_request_key,
    libc::SYS_semctl,
    libc::SYS_semget,
    libc::SYS_semop,
    libc::SYS_semtimedop,
    libc::SYS_shmat,
    libc::SYS_shmctl,
    libc::SYS_shmget,
    libc::SYS_syslog,
    libc::SYS_userfaultfd,
];
const ATTRIBUTE_CALLS: &[c_long] = &[
    libc::SYS_setxattr,
    libc::SYS_lsetxattr,
    libc::SYS_fsetxattr,
    libc::SYS_removexattr,
    libc::SYS_lremovexattr,
    libc::SYS_fremovexattr,
];

/// Holds if the low half of an argument, masked, has a value.
#[derive(Clone, Copy)]
struct When {
    argument: u32,
    mask: u32,
    value: u32,
}

fn is(argument: u32, value: u32) -> When {
    When { argument, mask: u32::MAX, value }
}

fn masked(argument: u32, mask: i32, value: i32) -> When {
    When { argument, mask: mask as u32, value: value as u32 }
}

/// A list of rules, of which the first that matches decides.
struct Program(Vec<sock_filter>);

impl Program {
    const NUMBER: u32 = 0;
    const ARCHITECTURE: u32 = 4;
    const ARGUMENTS: u32 = 16;

    /// `otherwise` is the answer to a call of another.
    fn for_this_processor(otherwise: u32) -> io::Result<Self> {
        let architecture =
            ARCHITECTURE.ok_or_else(|| io::Error::other("the sandbox does not know this processor"))?;
        let mut program = Self(Vec::new());
        program.load(Self::ARCHITECTURE);
        program.push(libc::BPF_JMP | libc::BPF_JEQ, architecture, [1, 0]);
        program.answer(otherwise);
        program.load(Self::NUMBER);
        Ok(program)
    }

    fn always(&mut self, calls: &[c_long], action: u32) {
        for call in calls {
            self.push(libc::BPF_JMP | libc::BPF_JEQ, *call as u32, [0, 1]);
            self.answer(action);
        }
    }

    fn when(&mut self, call: c_long, when: When, action: u32) {
        self.push(libc::BPF_JMP | libc::BPF_JEQ, call as u32, [0, 5]);
        self.load(Self::ARGUMENTS + 8 * when.argument);
        self.push(libc::BPF_ALU | libc::BPF_AND, when.mask, [0, 0]);
        self.push(libc::BPF_JMP | libc::BPF_JEQ, when.value, [0, 1]);
        self.answer(action);
        self.load(Self::NUMBER);
    }

    fn unless(&mut self, call: c_long, when: When, action: u32) {
        self.when(call, when, action);
        let comparison = self.0.len() - 3;
        (self.0[comparison].jt, self.0[comparison].jf) = (1, 0);
    }

    fn load(&mut self, offset: u32) {
        self.push(libc::BPF_LD | libc::BPF_W | libc::BPF_ABS, offset, [0, 0]);
    }

    fn answer(&mut self, action: u32) {
        self.push(libc::BPF_RET, action, [0, 0]);
    }

    fn push(&mut self, code: u32, k: u32, [jt, jf]: [u8; 2]) {
        self.0.push(sock_filter { code: code as u16, jt, jf, k });
    }
}

/// Binds the calling thread. Unless it has nothing to hand over, it gives the descriptor that the broker listens on.
pub fn install(
    terms: &Terms,
    identity: Identity,
    landlock: u32,
    traces: bool,
) -> io::Result<Option<OwnedFd>> {
    let mut program = guard_all_but_files(terms, landlock)?;
    if !terms.namespaces {
        guard_files(&mut program, identity, landlock);
    }
    load(with_traced(with_thread_names(program, terms), traces), needs_broker(terms) || traces)
}

pub fn needs_broker(terms: &Terms) -> bool {
    !terms.namespaces || !terms.gpu_devices.is_empty()
}

/// The same in a shared project, where all files are the guest's own or cannot be changed. The descriptor
/// also hears what that of [`report_opens`] does.
pub fn install_in_project(terms: &Terms, landlock: u32, traces: bool) -> io::Result<Option<OwnedFd>> {
    load(
        with_traced(with_opens(with_thread_names(guard_all_but_files(terms, landlock)?, terms)), traces),
        true,
    )
}

fn guard_all_but_files(terms: &Terms, landlock: u32) -> io::Result<Program> {
    let mut program = Program::for_this_processor(libc::SECCOMP_RET_KILL_PROCESS)?;
    program.push(libc::BPF_JMP | libc::BPF_JGE, FIRST_UNKNOWN_CALL, [0, 1]);
    program.answer(ABSENT);
    // MPI libraries try for huge pages. They take this refusal quietly, and print any other on stdout.
    program.when(libc::SYS_shmget, masked(2, libc::SHM_HUGETLB, libc::SHM_HUGETLB), fail(libc::ENOMEM));
    program.always(ABSENT_CALLS, ABSENT);
    program.always(ATTRIBUTE_CALLS, fail(libc::EOPNOTSUPP));
    for call in [libc::SYS_clone, libc::SYS_unshare] {
        program.unless(call, masked(0, libc::CLONE_NEWUSER, 0), REFUSE);
    }
    program.unless(libc::SYS_setns, is(1, libc::CLONE_NEWNS as u32), REFUSE);
    for request in [libc::TIOCSTI as u32, libc::FS_IOC_SETFLAGS as u32, FS_IOC_FSSETXATTR] {
        program.when(libc::SYS_ioctl, is(1, request), REFUSE);
    }
    guard_sockets(&mut program, terms, landlock);
    if terms.namespaces {
        // The one process in sight that is not the guest's is its launcher.
        for call in [libc::SYS_prlimit64, libc::SYS_kill] {
            program.when(call, is(0, 1), REFUSE);
        }
    } else {
        guard_processes(&mut program, landlock);
    }
    Ok(program)
}

/// Binds the calling thread, and gives the descriptor that hears of each opening that appends or truncates.
pub fn report_opens(traces: bool) -> io::Result<Option<OwnedFd>> {
    // Only a tracer must know of a program for another kind of processor.
    let program = Program::for_this_processor(if traces { ASK_BROKER } else { ALLOW })?;
    load(with_traced(with_opens(program), traces), true)
}

fn with_traced(mut program: Program, traces: bool) -> Program {
    if traces {
        // A ring opens files with no call.
        program.always(&[libc::SYS_io_uring_setup], ABSENT);
        // With no address, it is a write to a socket that is connected already.
        program.when(libc::SYS_sendto, is(5, 0), ALLOW);
        program.always(&[tracer::TRACED, tracer::TRACED_TOO].concat(), ASK_BROKER);
    }
    program
}

fn with_opens(mut program: Program) -> Program {
    for flag in [libc::O_APPEND, libc::O_TRUNC] {
        program.when(libc::SYS_openat, masked(2, flag, flag), ASK_BROKER);
        #[cfg(target_arch = "x86_64")]
        program.when(libc::SYS_open, masked(1, flag, flag), ASK_BROKER);
    }
    #[cfg(target_arch = "x86_64")]
    program.always(&[libc::SYS_creat], ASK_BROKER);
    program
}

/// A filter cannot read a path, so the broker hears of every opening for writing.
fn with_thread_names(mut program: Program, terms: &Terms) -> Program {
    if !terms.gpu_devices.is_empty() {
        program.unless(libc::SYS_openat, masked(2, libc::O_ACCMODE, libc::O_RDONLY), ASK_BROKER);
        #[cfg(target_arch = "x86_64")]
        program.unless(libc::SYS_open, masked(1, libc::O_ACCMODE, libc::O_RDONLY), ASK_BROKER);
    }
    program
}

fn load(mut program: Program, listens: bool) -> io::Result<Option<OwnedFd>> {
    program.answer(ALLOW);
    let listen = if listens { libc::SECCOMP_FILTER_FLAG_NEW_LISTENER } else { 0 };
    // Without this, older kernels slow every filtered process with a speculation barrier.
    let flags = listen | libc::SECCOMP_FILTER_FLAG_SPEC_ALLOW;
    let filter = libc::sock_fprog { len: program.0.len() as u16, filter: program.0.as_mut_ptr() };
    // SAFETY: `filter` describes `program`, which outlives the call. With a listener asked for, the
    // result is a new descriptor.
    unsafe {
        let result =
            libc::syscall(libc::SYS_seccomp, libc::SECCOMP_SET_MODE_FILTER, flags, &raw const filter);
        let listener = checked(result).map_err(failed("install a seccomp filter"))?;
        Ok((listen != 0).then(|| OwnedFd::from_raw_fd(listener as i32)))
    }
}

fn guard_sockets(program: &mut Program, terms: &Terms, landlock: u32) {
    let named_are_safe = terms.namespaces || landlock >= rules::NAMED_SOCKETS;
    let abstract_are_safe =
        (terms.namespaces && !terms.network) || landlock >= rules::SIGNALS_AND_ABSTRACT_SOCKETS;
    if named_are_safe && abstract_are_safe {
        program.when(libc::SYS_socket, is(0, libc::AF_UNIX as u32), ALLOW);
    } else {
        // One of a pair of datagram sockets could still send to any address.
        for kind in [libc::SOCK_DGRAM, libc::SOCK_RAW] {
            program.when(libc::SYS_socketpair, masked(1, 0xf, kind), fail(libc::EACCES));
        }
    }
    if terms.network || terms.namespaces {
        for family in [libc::AF_INET, libc::AF_INET6] {
            program.when(libc::SYS_socket, is(0, family as u32), ALLOW);
        }
        program.unless(libc::SYS_socket, is(0, libc::AF_NETLINK as u32), fail(libc::EACCES));
        program.when(libc::SYS_socket, is(2, libc::NETLINK_ROUTE as u32), ALLOW);
    }
    program.always(&[libc::SYS_socket], fail(libc::EACCES));
    program.unless(libc::SYS_socketpair, is(0, libc::AF_UNIX as u32), fail(libc::EACCES));
}

/// Landlock does not cover a file's mode, owner or times, nor watching a folder.
fn guard_files(program: &mut Program, identity: Identity, landlock: u32) {
    program.always(broker::FILE_CALLS, ASK_BROKER);
    // The node's user could move a file between its groups, where `nobody` has only one. `tar` and
    // `cp -p` expect success.
    if identity == Identity::Unchanged {
        program.always(&[libc::SYS_fchown, libc::SYS_fchownat], DO_NOTHING);
        #[cfg(target_arch = "x86_64")]
        program.always(&[libc::SYS_chown, libc::SYS_lchown], DO_NOTHING);
    }
    program.always(&[libc::SYS_inotify_add_watch, libc::SYS_fanotify_init], ABSENT);
    #[cfg(target_arch = "x86_64")]
    program.always(&[libc::SYS_utime, libc::SYS_utimes, libc::SYS_futimesat], REFUSE);
    if landlock < rules::TRUNCATION {
        program.always(&[libc::SYS_openat2], ABSENT);
        program.always(&[libc::SYS_truncate], REFUSE);
        for not_writing in [libc::O_RDONLY, libc::O_ACCMODE] {
            let truncates =
                |flags| masked(flags, libc::O_ACCMODE | libc::O_TRUNC, not_writing | libc::O_TRUNC);
            program.when(libc::SYS_openat, truncates(2), REFUSE);
            #[cfg(target_arch = "x86_64")]
            program.when(libc::SYS_open, truncates(1), REFUSE);
        }
    }
}

/// A user may change the limits and priority of any of their processes, and signal it.
fn guard_processes(program: &mut Program, landlock: u32) {
    program.unless(libc::SYS_setpriority, is(0, 0), REFUSE);
    program.unless(libc::SYS_ioprio_set, is(0, IOPRIO_WHO_PROCESS), REFUSE);
    for (call, target) in broker::PROCESS_CALLS {
        program.unless(*call, is(*target as u32, 0), ASK_BROKER);
    }
    if landlock < rules::SIGNALS_AND_ABSTRACT_SOCKETS {
        program.always(broker::SIGNAL_CALLS, ASK_BROKER);
        program.always(&[libc::SYS_pidfd_send_signal], ABSENT);
        for command in [libc::F_SETOWN as u32, F_SETOWN_EX] {
            program.when(libc::SYS_fcntl, is(1, command), REFUSE);
        }
        for request in [FIOSETOWN, SIOCSPGRP] {
            program.when(libc::SYS_ioctl, is(1, request), REFUSE);
        }
    }
}
