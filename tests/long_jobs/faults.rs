//! `tasks`, `retry --fresh` and `debug`.

use super::*;

fn a_fresh_retry_sees_the_mended_file(lab: Lab) {
    let job = lab
        .says("echo ok > a; echo bad > 'b c'; potluck submit --retries 2 'grep ok {} > {}.out' ::: a 'b c'");
    lab.shell(&format!("potluck wait {job}")).run().exits(1);
    let failed = lab.shell(&format!("potluck tasks {job} --state failed --json")).ok().json();
    assert_eq!((failed.as_array().unwrap().len(), &failed[0]["arguments"]), (1, &json!(["b c"])));
    assert_eq!(failed[0]["command"], "grep ok 'b c' > 'b c'.out");
    assert_eq!(failed[0]["history"], json!([{ "node": "bob", "reason": "it exited with status 1" }]));
    assert!(lab.says(&format!("potluck tasks {job}")).contains("earlier on bob: it exited with status 1"));

    lab.shell(&format!("echo ok now > 'b c'; potluck retry {job}"))
        .ok()
        .says("b c changed after job")
        .says("--fresh");
    lab.shell(&format!("potluck wait {job}")).run().exits(1);
    assert_eq!(lab.says(&format!("potluck debug {job} 2 sh -c 'cat b*c; echo x > new'")), "bad");
    assert_eq!(lab.says(&format!("echo 'echo $POTLUCK_TASK' | potluck debug {job} 2")), "2");
    lab.shell(&format!("potluck debug {job} 2 sh -c 'exit 7'")).run().exits(7);
    assert_eq!(
        lab.says(&format!("potluck debug {job} 2 sh -c 'echo a; echo b >&2' > ../log 2>&1; sort ../log")),
        "a\nb"
    );
    lab.shell(&format!("potluck debug {job} 3")).fails("has no task 3");

    lab.shell(&format!("rm a; potluck retry --fresh {job}; potluck wait {job}")).ok();
    assert_eq!((lab.says("cat *.out"), lab.files()), ("ok\nok now".into(), "a.out b c b c.out".into()));
    assert_eq!(lab.first_task(&job)["attempts"], 1);
}

#[test]
fn a_fresh_retry_of_a_plain_job_sees_the_mended_file() {
    a_fresh_retry_sees_the_mended_file(Lab::plain());
}

#[test]
#[ignore = "needs /dev/fuse"]
fn a_fresh_retry_in_a_shared_project_sees_the_mended_file() {
    a_fresh_retry_sees_the_mended_file(Lab::new());
}

#[test]
#[ignore = "needs script"]
fn the_shell_of_debug_has_a_terminal_of_its_own() {
    let lab = Lab::plain();
    let job = lab.says("potluck submit --once false");
    let typed = r"printf 'test -t 0 && echo $((6*7)) > /dev/tty; exit\n'";
    let shown = lab.says(&format!("{typed} | script -qec \"$POTLUCK debug {job} 1\" /dev/null"));
    assert!(shown.contains("42\r") && !shown.contains("no job control"), "{shown}");
}

#[test]
fn a_running_job_tells_its_time_left_and_cannot_be_renewed() {
    let lab = Lab::plain();
    let job = lab.says("potluck submit -j1 --array 1-1000 -N0 sleep 1");
    let left = wait_for("an estimate", || lab.ada.json(["jobs"])[0]["seconds_left"].as_u64());
    assert!(left >= 900, "{left}");
    lab.shell(&format!("potluck retry --fresh {job}")).fails("is still running");
}

#[test]
fn a_large_input_goes_on_from_what_a_stopped_host_had() {
    let mut lab = Lab::plain();
    lab.bob.stop();
    let content = Vec::from_iter((0..20u32 << 20).map(|at| (at / 4093) as u8));
    lab.home.write("work/large", &content);
    let name = format!("{}-{}-{}", potluck_proto::Hash::of(&content), content.len(), lab.ada.id());
    let partial = lab.bob.home().join("files/partial");
    std::fs::create_dir(&partial).unwrap();
    std::fs::write(partial.join(name), &content[..15 << 20]).unwrap();
    lab.bob.start();
    assert_eq!(lab.says("potluck run --once cksum large"), lab.says("cksum large"));
    assert_eq!(lab.bob.json(["status"])["bytes_received"], 5 << 20);
    assert_eq!(std::fs::read_dir(partial).unwrap().count(), 0);
}
