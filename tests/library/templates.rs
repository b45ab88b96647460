//! Jobs made from a command and its arguments, on a running node and on a temporary one.

use potluck_client::{Node, Notice, State, TailEvent, Template, UndeliveredReason};

use super::{Caller, stdouts, tasks};

#[test]
fn inputs_travel_and_outputs_and_appends_are_delivered() {
    for caller in [Caller::without_node(), Caller::borrowing()] {
        caller.folder.write("a.txt", "2\n1\n");
        caller.folder.write("b c.txt", "4\n3\n");
        let template = Template::shell("sort {} > {.}.sorted; echo $WORD >> log; echo {#}");
        let template = template.arguments(["a.txt", "b c.txt"]).env("WORD", "done");
        let job = caller.node().submit(template, caller.job_options()).unwrap();
        for _ in 0..2 {
            assert!(job.wait().unwrap().succeeded());
            let delivered = ["a.sorted", "b c.sorted", "log"].map(|name| caller.folder.read(name));
            assert_eq!(delivered, ["1\n2\n", "3\n4\n", "done\ndone\n"]);
        }
        assert_eq!(stdouts(&job), ["1\n", "2\n"]);
    }
}

#[test]
fn a_temporary_node_goes_with_its_last_handle_and_its_kept_files_stay() {
    let caller = Caller::without_node();
    let node = caller.node();
    let home = node.home().to_owned();
    assert!(node.is_temporary() && home != caller.daemon.home());
    caller.folder.script("work", "echo stray > z");
    let job = node.submit(Template::words(["./work"]), caller.job_options()).unwrap();
    drop(node);

    let outcome = job.wait().unwrap();
    assert!(outcome.succeeded());
    let [kept] = &outcome.undelivered[..] else { panic!("{outcome:?}") };
    assert!(kept.path.as_bytes() == b"z" && matches!(kept.reason, UndeliveredReason::NotAnOutput));
    drop(job);
    assert!(!home.exists());

    let job = Node::at(caller.daemon.home()).job(outcome.job.id);
    assert_eq!(job.fetch(&caller.folder).unwrap(), [caller.folder.join("1/z")]);
    assert_eq!(caller.folder.read("1/z"), "stray\n");
}

#[test]
fn a_temporary_node_takes_several_jobs_that_follow_each_other() {
    let caller = Caller::without_node();
    let node = caller.node();
    let parts = Template::shell("echo {} > part-{}").array("1-3".parse().unwrap());
    let parts = node.submit(parts, caller.job_options()).unwrap();
    let whole = node.submit(Template::shell("cat part-*"), caller.job_options().after(parts.id())).unwrap();
    assert!(whole.wait().unwrap().succeeded());
    assert_eq!(stdouts(&whole), ["1\n2\n3\n"]);
    assert_eq!(node.jobs().unwrap().len(), 2);
}

#[test]
fn a_file_that_cannot_be_written_is_no_success_until_it_is() {
    let caller = Caller::with_node();
    let job = caller.node().submit(Template::shell("echo text > out"), caller.job_options()).unwrap();
    caller.folder.write("out/obstacle", "");
    let outcome = job.wait().unwrap();
    assert!(outcome.job.state == State::Succeeded && !outcome.succeeded());
    assert!(matches!(outcome.undelivered[0].reason, UndeliveredReason::CannotWrite(_)));

    std::fs::remove_dir_all(caller.folder.join("out")).unwrap();
    assert!(job.wait().unwrap().succeeded());
    assert_eq!(caller.folder.read("out"), "text\n");
}

#[test]
fn a_running_task_is_read_and_cancelled_and_its_notice_reaches_the_callback() {
    let caller = Caller::with_node();
    let (node, notices) = caller.node_with_notices();
    let outside = caller.daemon.home().join("config.toml");
    let template = Template::shell(format!("test -e {}; echo begun; sleep 600", outside.display()));
    let job = node.submit(template, caller.job_options()).unwrap();
    assert!(matches!(notices.try_recv(), Ok(Notice::Template(text)) if text.contains("stays on this node")));

    let event = job.tail().flat_map(Result::unwrap).next();
    assert!(matches!(event, Some(TailEvent::Printed { task: 1, bytes }) if bytes[0] == b"begun\n"));
    assert!(job.result(1).unwrap().is_none());
    job.cancel().unwrap();
    assert!(!job.wait().unwrap().succeeded());
    assert_eq!(tasks(&job)[0].state, State::Cancelled);
}
