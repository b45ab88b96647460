//! Adding and following while the node is killed, or its answers are lost.

use std::io::{self, Read, Write};
use std::net::Shutdown;
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::thread;

use potluck_client::{Error, Node, Notice, Task, Template};

use super::{Caller, assert_each_prints_its_number, echo};
use crate::harness::{Folder, PATIENCE, eventually};

const SOCKET: &str = "control.sock";

#[test]
fn following_outlasts_a_restart_and_says_so() {
    let mut caller = Caller::with_node();
    let (node, notices) = caller.node_with_notices();
    let template = Template::shell(r#"eval "$GATE"; echo {}"#).env("GATE", caller.gate());
    let job = node.submit(template.arguments(["1", "2", "3"]), caller.job_options()).unwrap();
    caller.daemon.kill();
    // A launcher that was being started holds the node's sockets for a moment.
    eventually("the node to be gone", || matches!(job.status(), Err(Error::NotRunning(_))));

    let stopped = Notice::NodeStopped(job.id());
    let follower = thread::spawn(move || assert_each_prints_its_number(&job, 3));
    assert_eq!(notices.recv_timeout(PATIENCE), Ok(stopped));
    caller.daemon.start();
    caller.open_gate();
    follower.join().unwrap();
}

#[test]
fn an_acknowledged_batch_and_the_closing_outlast_sigkill() {
    let mut caller = Caller::with_node();
    let mut open = caller.open();
    let first = Task::shell(format!("{}; cat in; echo 2 > out", caller.gate()));
    let first = first.input_bytes("in", *b"1\n").output("out");
    open.add_all([first, Task::shell("cat out").after(1), echo(3)]).unwrap();
    caller.daemon.restart();
    assert_eq!(open.job().status().unwrap().tasks.total, 3);

    assert_eq!(open.add(echo(4).after(2)).unwrap(), 4);
    let job = open.close().unwrap();
    caller.daemon.restart();
    caller.open_gate();
    assert_each_prints_its_number(&job, 4);
}

#[test]
fn a_node_killed_in_the_middle_of_adding_gets_each_task_once() {
    const BATCH: u64 = 5;
    let mut caller = Caller::with_node();
    let mut open = caller.open();
    let (added, enough) = (&AtomicU64::new(0), &AtomicBool::new(false));
    thread::scope(|scope| {
        let adder = scope.spawn(|| {
            while !enough.load(Ordering::SeqCst) {
                let first = added.load(Ordering::SeqCst) + 1;
                let task =
                    |number| Task::words(["cat", "in"]).input_bytes("in", format!("{number}\n").into_bytes());
                assert_eq!(open.add_all((first..first + BATCH).map(task)).unwrap(), first..first + BATCH);
                added.fetch_add(BATCH, Ordering::SeqCst);
            }
        });
        for round in 1..=3 {
            let before = added.load(Ordering::SeqCst);
            eventually("another batch", || added.load(Ordering::SeqCst) > before || adder.is_finished());
            caller.daemon.kill();
            enough.store(round == 3, Ordering::SeqCst);
            caller.daemon.start();
        }
    });
    assert_each_prints_its_number(&open.close().unwrap(), added.load(Ordering::SeqCst));
}

/// A home whose socket leads to the node's. It hangs up in place of the next answer once the flag is set.
fn lossy_home(home: &Path) -> (Folder, Arc<AtomicBool>) {
    let (folder, loses_next, real) = (Folder::new(), Arc::new(AtomicBool::new(false)), home.join(SOCKET));
    let (listener, flag) = (UnixListener::bind(folder.join(SOCKET)).unwrap(), loses_next.clone());
    thread::spawn(move || {
        for client in listener.incoming() {
            let (client, node) = (Arc::new(client.unwrap()), Arc::new(UnixStream::connect(&real).unwrap()));
            let (from, to, flag) = (client.clone(), node.clone(), flag.clone());
            thread::spawn(move || io::copy(&mut &*from, &mut &*to));
            thread::spawn(move || {
                let mut bytes = [0; 4096];
                while let Ok(length @ 1..) = (&*node).read(&mut bytes)
                    && !flag.swap(false, Ordering::SeqCst)
                {
                    (&*client).write_all(&bytes[..length])?;
                }
                client.shutdown(Shutdown::Both)
            });
        }
    });
    (folder, loses_next)
}

#[test]
fn a_batch_whose_answer_is_lost_is_added_once_even_if_the_call_gives_up() {
    let caller = Caller::with_node();
    let (home, loses_next) = lossy_home(caller.daemon.home());
    let gives_up = Arc::new(AtomicBool::new(false));
    let (wanted, pending) = (gives_up.clone(), loses_next.clone());
    let once_lost = move || wanted.load(Ordering::SeqCst) && !pending.load(Ordering::SeqCst);
    let node = Node::options().home(&*home).interrupt_when(once_lost).connect().unwrap();
    let mut open = node.open(caller.job_options()).unwrap();

    loses_next.store(true, Ordering::SeqCst);
    assert_eq!(open.add_all([echo(1), echo(2)]).unwrap(), 1..3);
    assert!(!loses_next.swap(true, Ordering::SeqCst), "no answer was lost");

    gives_up.store(true, Ordering::SeqCst);
    assert!(matches!(open.add(echo(3)), Err(Error::Interrupted)));
    gives_up.store(false, Ordering::SeqCst);
    assert_eq!(open.add(echo(4)).unwrap(), 4);
    assert_each_prints_its_number(&open.close().unwrap(), 4);
}
