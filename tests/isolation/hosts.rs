//! Stands in for the kinds of machine that lend: run by root or by an ordinary user, and with or
//! without namespaces. Each is a thread, whose ids and filter pass to the processes that it starts.

use std::fs::File;
use std::os::fd::AsRawFd;
use std::thread;

use potluck_resources::sandbox::Isolation;
use rustix::process::{Gid, Uid, geteuid};
use seccompiler::{BpfProgram, SeccompAction, SeccompFilter};

use super::bench::Bench;

const ORDINARY_USER: u32 = 4242;

/// Runs `test` with a sandbox on each kind of host that this machine can be. Its second argument
/// tells whether the sandbox has namespaces.
pub fn on_each_host(test: impl Fn(&mut Bench, bool) + Sync) {
    // The ordinary user may not be able to reach the binary by its path.
    let binary = File::open(env!("CARGO_BIN_EXE_potluck")).unwrap();
    let program = format!("/proc/self/fd/{}", binary.as_raw_fd());
    let users = if geteuid().is_root() { vec![None, Some(ORDINARY_USER)] } else { vec![None] };
    for user in users {
        for like_docker in [false, true] {
            in_thread(&format!("host (user: {user:?}, like Docker: {like_docker})"), || {
                user.inspect(|user| become_user(*user));
                if like_docker {
                    forbid(libc::SYS_unshare, libc::EPERM);
                }
                let mut bench = Bench::with_program(|_| program.as_str().into());
                let isolation = bench.host(|_| ()).isolation;
                let Isolation::Sandbox { namespaces, .. } = isolation else { panic!("{isolation}") };
                assert!(!(like_docker && namespaces));
                test(&mut bench, namespaces);
            });
        }
    }
}

pub fn in_thread(name: &str, body: impl FnOnce() + Send) {
    thread::scope(|scope| drop(thread::Builder::new().name(name.into()).spawn_scoped(scope, body).unwrap()));
}

fn become_user(id: u32) {
    let (user, group) = (Uid::from_raw(id), Gid::from_raw(id));
    rustix::thread::set_thread_groups(&[]).unwrap();
    rustix::thread::set_thread_res_gid(group, group, group).unwrap();
    rustix::thread::set_thread_res_uid(user, user, user).unwrap();
}

/// Makes a system call fail, for this thread and all that it starts.
pub fn forbid(call: libc::c_long, errno: i32) {
    let architecture = std::env::consts::ARCH.try_into().unwrap();
    let refuse = SeccompAction::Errno(errno as u32);
    let filter = SeccompFilter::new([(call, Vec::new())].into(), SeccompAction::Allow, refuse, architecture);
    seccompiler::apply_filter(&BpfProgram::try_from(filter.unwrap()).unwrap()).unwrap();
}
