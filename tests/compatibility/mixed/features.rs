//! Jobs that ask for a feature which today's hosts have, and released ones lack.

use potluck_client::{Job, JobOptions, OpenJobOptions, Task};

use super::releases::Release::{Released, Today};
use crate::discovery::wait_until_found;
use crate::harness::*;
use crate::trade::Market;

const FEATURE: &str = "signed-terms";

fn submit(buyer: &Node, folder: &Folder, ask: impl FnOnce(OpenJobOptions) -> OpenJobOptions) -> Job {
    let options = ask(JobOptions::new().folder(folder.to_path_buf()).into());
    let node = potluck_client::Node::options().home(buyer.home()).program(BUILT_BINARY);
    let mut open = node.connect_or_start().unwrap().open(options).unwrap();
    open.add_all((0..4).map(|_| Task::words(["true"]))).unwrap();
    open.close().unwrap()
}

#[track_caller]
fn assert_runs_on(job: &Job, host: &Node) {
    assert!(job.wait().unwrap().succeeded());
    for task in job.tasks() {
        assert_eq!(task.unwrap().node.as_ref(), Some(&host.name));
    }
}

#[test]
#[ignore = "needs git history, to build the released commit"]
fn a_required_feature_keeps_tasks_from_released_hosts_and_from_the_workers_of_a_released_site() {
    let (market, folder) = (Market::new(), Folder::new());
    let old = Released.start(market.node("old", 1).config("node.workers = 'any'"));
    let _worker = Today.start(market.node("worker", 1).worker_of(&old));
    let buyer = Today.start(market.node("buyer", 0).contact(&old));
    wait_until_found(&buyer, "flood", "name = worker", 1);

    let job = submit(&buyer, &folder, |options| options.needs(FEATURE));
    eventually("the job to say what it waits for", || {
        job.why().unwrap().reasons.iter().any(|reason| reason.ends_with("has the feature `signed-terms`"))
    });
    let why = buyer.potluck(["why", &job.id().to_string()]).ok().stdout;
    assert!(why.contains("it lacks the feature `signed-terms`; upgrade Potluck on old"), "{why}");

    let new = Today.start(market.node("new", 1).contact(&old));
    assert_runs_on(&job, &new);
    for asker in [&old, &buyer] {
        wait_until_found(asker, "flood", "name = new", 1);
        assert_eq!(asker.json(["find", "--method", "flood", "name = new"])[0]["labels"], json!({}));
    }
}

#[test]
#[ignore = "needs git history, to build the released commit"]
fn an_optional_feature_is_left_behind_with_a_notice() {
    let (market, folder) = (Market::new(), Folder::new());
    let old = Released.start(market.node("old", 1));
    let buyer = Today.start(market.node("buyer", 0).contact(&old));
    let job = submit(&buyer, &folder, |options| options.prefers(FEATURE));
    assert_runs_on(&job, &old);
    let waited = buyer.potluck(["wait", &job.id().to_string()]).ok();
    waited.says("some tasks ran without the features `file-details`, `signed-terms`, first on old");
}
