//! Each way to fail has a variant that a caller can match.

use std::io::ErrorKind;
use std::os::unix::fs::symlink;

use potluck_client::{Amounts, DraftError, Error, JobId, JobTerms, Task, Template};

use super::{Caller, assert_each_prints_its_number, echo};

macro_rules! assert_fails {
    ($call:expr, $($pattern:tt)+) => {
        let outcome = $call;
        assert!(matches!(outcome.as_ref().err(), Some($($pattern)+)), "{outcome:?}");
    };
}

#[test]
fn a_node_that_is_missing_or_cannot_start_says_why() {
    let mut caller = Caller::without_node();
    assert_fails!(caller.node_options().connect(), Error::NotRunning(_));
    let cause = |options: potluck_client::NodeOptions| match options.connect_or_start() {
        Err(Error::CannotStart(cause)) => cause,
        other => panic!("{other:?}"),
    };
    assert!(cause(caller.node_options().program(caller.folder.join("absent"))).contains("absent"));
    caller.daemon.configure("resources.cpuz = 1");
    assert!(cause(caller.node_options()).contains("cpuz"));
}

#[test]
fn a_template_that_cannot_work_is_refused_and_the_node_stays_usable() {
    let caller = Caller::without_node();
    let node = caller.node();
    let submit = |template| node.submit(template, caller.job_options());
    assert_fails!(
        submit(Template::shell("true").input("absent")),
        Error::Template(DraftError::MissingInput(_))
    );
    assert_fails!(submit(Template::shell("echo").arguments(["a\0b"])), Error::Arguments(_));
    assert_fails!(node.job(JobId(99)).wait(), Error::NoSuchJob(JobId(99)));

    let asking =
        |cpus| caller.job_options().terms(JobTerms { needs: Amounts::cpus(cpus), ..JobTerms::default() });
    assert_fails!(node.submit(Template::shell("true"), asking(0)), Error::Refused(_));
    assert_fails!(node.submit(Template::shell("true"), asking(99)).unwrap().wait(), Error::CannotRun(_));
    assert_each_prints_its_number(&submit(Template::words(["echo", "1"])).unwrap(), 1);
}

#[test]
fn waiting_for_a_job_or_for_a_stopped_node_can_be_interrupted() {
    let mut caller = Caller::with_node();
    let node = caller.node_options().interrupt_when(|| true).connect().unwrap();
    caller.folder.write("input", "");
    assert_fails!(node.submit(Template::shell("cat input"), caller.job_options()), Error::Interrupted);
    let job = node.submit(Template::shell("sleep 600"), caller.job_options()).unwrap();
    assert_fails!(job.wait(), Error::Interrupted);
    assert!(!job.status().unwrap().state.has_ended());
    caller.daemon.stop();
    assert_fails!(job.across_restarts().status(), Error::Interrupted);
}

#[test]
fn a_bad_task_adds_nothing_of_its_batch() {
    let caller = Caller::with_node();
    caller.folder.write("data/file", "");
    symlink(caller.folder.write("private", ""), caller.folder.join("data/link")).unwrap();
    let mut open = caller.open();
    let mut add = |task: Task| open.add_all([echo(0), task]);

    assert_fails!(add(echo(0).output("../out")), Error::Path(_));
    assert_fails!(add(echo(0).input("/etc/hostname")), Error::Path(_));
    assert_fails!(add(echo(0).input_from("in", "/dev/null")), Error::File { .. });
    assert_fails!(add(echo(0).after(2)), Error::Refused(_));
    assert_fails!(add(Task::words([""; 0])), Error::Refused(_));
    let missing = add(echo(0).input("absent"));
    assert!(matches!(missing, Err(Error::File { cause, .. }) if cause.kind() == ErrorKind::NotFound));
    let leading_out = add(echo(0).input("data"));
    assert!(matches!(leading_out, Err(Error::File { path, .. }) if path.ends_with("data/link")));

    assert_eq!(open.add(echo(1)).unwrap(), 1);
    assert_each_prints_its_number(&open.close().unwrap(), 1);
}

#[test]
fn a_job_that_another_handle_has_closed_takes_no_tasks() {
    let caller = Caller::with_node();
    let mut open = caller.open();
    open.add(Task::shell(format!("{}; echo 1", caller.gate()))).unwrap();
    caller.node().job(open.job().id()).close().unwrap();
    assert_fails!(open.add(echo(2)), Error::Refused(_));
    caller.open_gate();
    assert_each_prints_its_number(&open.job(), 1);
    assert_fails!(open.add(echo(2)), Error::JobEnded { .. });
}
