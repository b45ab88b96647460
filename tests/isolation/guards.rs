//! What a guest cannot do. Each action is also shown to work without the sandbox, on files, servers
//! and processes that the test made.

use std::fs;
use std::net::{TcpListener, UdpSocket};
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixDatagram, UnixListener};

use potluck_proto::Ending;
use potluck_resources::launcher::{Launch, Policy};
use potluck_resources::sandbox::Isolation;

use super::bench::{Bench, direct, guest, shell};
use super::hosts::{forbid, in_thread, on_each_host};
use crate::harness::{Command, wait_for};

#[track_caller]
fn assert_guarded(bench: &mut Bench, policy: impl Fn(&mut Policy), actions: &[String]) {
    for isolate in [true, false] {
        bench.host(|it| {
            policy(it);
            it.isolate = isolate;
        });
        for action in actions {
            let outcome = bench.run(guest(action));
            let ran = matches!(outcome.ending, Ending::Exited(_)) && outcome.missing_program.is_none();
            assert!(ran && outcome.succeeded() != isolate, "isolate = {isolate}: {action}: {outcome:?}");
        }
    }
}

#[test]
fn a_guest_can_neither_read_nor_change_the_owners_files() {
    on_each_host(|bench, _| {
        let file = bench.write("owner/diary", "private");
        let folder = bench.path("owner").display().to_string();
        let blob = bench.input("other", b"another task's input", false);
        let potluck_proto::InputKind::File { blob, .. } = blob.kind else { unreachable!() };
        let actions = [
            format!("cat {file}"),
            format!("ls {folder}"),
            format!("cat {}", bench.blobs.path(blob.hash).display()),
            format!("ln -s {file} link && cat link"),
            format!("ln {file} hard"),
            format!("cat /proc/$PPID/root{file}"),
            format!("echo more >>{file}"),
            format!("echo new >{folder}/new"),
            format!("perl -e 'truncate shift, 0 or exit 1' {file}"),
            format!("perl -MFcntl -e 'sysopen F, shift, O_RDONLY | O_TRUNC or exit 1' {file}"),
            format!("chmod 600 {file}"),
            format!("ln -s {file} link && chmod 644 link"),
            format!("touch -h -d 2001-01-01 {file}"),
            format!("rm {file}"),
            "echo stray >../../stray".into(),
        ];
        assert_guarded(bench, |_| (), &actions);
    });
}

#[test]
fn a_guest_reads_the_owners_software_but_nothing_private_in_it() {
    on_each_host(|bench, _| {
        let tool = bench.write("software/bin/tool", "#!/bin/sh\necho ran\n");
        let key = bench.write("software/node/key", "key");
        let secret = bench.write("software/secret", "secret");
        let (software, node, absent) =
            (bench.path("software"), bench.path("software/node"), bench.path("absent"));
        let policy = |policy: &mut Policy| {
            policy.software = vec![software.clone(), absent.clone()];
            policy.private = vec![node.clone(), secret.as_str().into()];
        };
        assert_eq!(bench.run(guest("tool")).missing_program.as_deref(), Some("tool"));
        assert_eq!(bench.host(policy).unreadable, [absent.display().to_string()]);
        assert_eq!(bench.output(Launch { guest: true, ..direct(&["tool"]) }), "ran\n");
        let actions = [
            format!("cat {key}"),
            format!("ls {} | grep key", node.display()),
            format!("cat {secret}"),
            format!("echo >>{tool}"),
            format!("perl -e 'open F, shift; chmod 0755, *F or exit 1' {tool}"),
        ];
        assert_guarded(bench, policy, &actions);
    });
}

#[test]
fn a_guest_cannot_reach_another_tasks_files_or_processes() {
    on_each_host(|bench, _| {
        let other = bench.start(guest("echo private >made; exec sleep 612"));
        let (process, folder) = wait_for("the other guest to start", || {
            let process = fs::read_dir("/proc").ok()?.flatten().find(|process| {
                let is_sleep =
                    fs::read(process.path().join("cmdline")).is_ok_and(|it| it == b"sleep\x00612\0");
                is_sleep && descends_from_this_test(&process.file_name().display().to_string())
            })?;
            let slots =
                [bench.path("work"), "/var/tmp".into()].map(fs::read_dir).into_iter().flatten().flatten();
            let ours = format!("{}-", std::process::id());
            let mut slots =
                slots.flatten().filter(|slot| slot.file_name().display().to_string().contains(&ours));
            let folder =
                slots.find_map(|slot| Some(slot.path().join("task-0/job/made")).filter(|it| it.exists()))?;
            Some((process.file_name().display().to_string(), folder.display().to_string()))
        });
        assert_guarded(bench, |_| (), &[format!("cat {folder}"), format!("kill -0 {process}")]);
        bench.pool().stop(other);
        assert_eq!(bench.next().1.ending, Ending::Stopped);
    });
}

fn descends_from_this_test(process: &str) -> bool {
    let status = fs::read_to_string(format!("/proc/{process}/status")).unwrap_or_default();
    let parent = status.lines().find_map(|line| line.strip_prefix("PPid:\t"));
    parent.is_some_and(|parent| parent == std::process::id().to_string() || descends_from_this_test(parent))
}

#[test]
fn a_guest_cannot_touch_the_owners_processes_or_its_launcher() {
    on_each_host(|bench, _| {
        let mut owners = Command::new("sleep").args(["600"]).env("TOKEN", "private").spawn();
        let pid = owners.pid();
        let actions = [
            format!("kill -CONT {pid}"),
            format!("grep -q TOKEN /proc/{pid}/environ"),
            format!("prlimit --pid {pid} --nofile=64:64"),
            format!("renice -n 19 -p {pid}"),
            format!("ionice -c 3 -p {pid}"),
            "kill -CONT $PPID".into(),
            "prlimit --pid $PPID --core=0:0".into(),
        ];
        assert_guarded(bench, |_| (), &actions);
        assert!(owners.is_running());
    });
}

#[test]
fn a_guest_has_the_network_only_if_granted_and_never_the_owners_sockets() {
    on_each_host(|bench, _| {
        let tcp = TcpListener::bind("127.0.0.1:0").unwrap();
        let udp = UdpSocket::bind("127.0.0.1:0").unwrap();
        let (stream, datagram) = (bench.write("sockets/stream", ""), bench.write("sockets/datagram", ""));
        [&stream, &datagram].into_iter().for_each(|path| fs::remove_file(path).unwrap());
        let _named = (UnixListener::bind(&stream).unwrap(), UnixDatagram::bind(&datagram).unwrap());
        Command::new("chmod").args(["777", &stream, &datagram]).ok();
        let _abstract = UnixListener::bind_addr(&SocketAddr::from_abstract_name(&stream).unwrap()).unwrap();

        let perl =
            |code: &str, path: &str| format!("perl -MSocket -e '$path = shift; {code} or exit 1' {path}");
        let connect = "socket S, AF_UNIX, SOCK_STREAM, 0; connect S, pack_sockaddr_un";
        let local = [
            perl(&format!("{connect}($path)"), &stream),
            perl(
                "socket S, AF_UNIX, SOCK_STREAM, 0; connect S, pack(\"S\", AF_UNIX) . \"\\0$path\"",
                &stream,
            ),
            perl("socketpair A, B, AF_UNIX, SOCK_DGRAM, 0; send A, 1, 0, pack_sockaddr_un($path)", &datagram),
        ];
        let dial = format!("echo >/dev/tcp/127.0.0.1/{}", tcp.local_addr().unwrap().port());
        let send = |word| format!("echo {word} >/dev/udp/127.0.0.1/{}", udp.local_addr().unwrap().port());

        bench.run(guest(&send("refused")));
        bench.output(Launch { network: true, ..guest(&format!("{dial} && {}", send("granted"))) });
        let mut first = [0; 7];
        udp.recv(&mut first).unwrap();
        assert_eq!(&first, b"granted");
        for action in &local {
            assert_eq!(
                bench.run(Launch { network: true, ..guest(action) }).ending,
                Ending::Exited(1),
                "{action}"
            );
        }
        assert_guarded(bench, |_| (), &[&local[..], &[dial]].concat());
    });
}

#[test]
fn a_guest_has_no_privilege_and_gains_none() {
    on_each_host(|bench, _| {
        let status = bench.output(guest("grep -E '^(CapPrm|CapEff|NoNewPrivs|Seccomp):' /proc/self/status"));
        let none = "0000000000000000";
        assert_eq!(status, format!("CapPrm:\t{none}\nCapEff:\t{none}\nNoNewPrivs:\t1\nSeccomp:\t2\n"));
        assert_eq!(bench.run(guest("unshare --user true")).ending, Ending::Exited(1));
        // Only the node's user may read this file.
        let shadow = bench.write("software/shadow", "hash");
        Command::new("chmod").args(["640", &shadow]).ok();
        let software = bench.path("software");
        bench.host(|policy| policy.software = vec![software]);
        let as_root = bench.output(shell("id -u")) == "0\n";
        assert_eq!(bench.run(guest(&format!("cat {shadow}"))).succeeded(), !as_root);
        bench.output(guest("perl -e 'shmget(0, 1, 04600); exit !$!{ENOMEM}'"));
        assert_guarded(bench, |_| (), &["perl -e 'shmctl(shmget(0, 1, 0600) // exit(1), 0, 0)'".into()]);
    });
}

#[test]
fn a_machine_without_landlock_takes_guests_only_if_its_owner_opts_out() {
    in_thread("host without Landlock", || {
        forbid(libc::SYS_landlock_create_ruleset, libc::ENOSYS);
        let mut bench = Bench::new();
        let isolation = bench.host(|_| ()).isolation;
        assert!(isolation.to_string().starts_with("none: Landlock is missing"), "{isolation}");
        assert!(
            matches!(bench.run(guest("true")).ending, Ending::HostFault(why) if why.contains("Landlock"))
        );
        assert!(bench.run(shell("true")).succeeded());
        assert_eq!(bench.host(|policy| policy.isolate = false).isolation, Isolation::Off);
        assert!(bench.run(guest("true")).succeeded());
    });
}
