//! `share`, `share --list` and `unshare`, which need no node.

use super::*;

#[test]
fn sharing_prints_its_terms_adds_to_them_and_writes_nothing_in_the_folder() {
    let lab = Lab::stopped();
    lab.shell("mkdir ../refs ../other ../tools; touch .env pip.conf ../other/big; ln -s ../other/big big")
        .ok();
    let printed = lab.says("PATH=$HOME/tools:$PATH potluck share ../refs");
    for part in [
        "may read and change:\n  ~/work\n  ~/refs\n",
        "  ~/tools\n",
        "  .env\n  pip.conf\n",
        "~/other/big, where big leads",
        "only as safe as its host",
    ] {
        assert!(printed.contains(part), "{part}\n{printed}");
    }
    let bob = lab.bob.id();
    lab.shell(&format!("potluck share ../other --with {bob}")).ok();
    let (rows, path) = (lab.ada.json(["share", "--list"]), |name| lab.home.join(name).display().to_string());
    assert_eq!(rows.as_array().unwrap().len(), 1);
    assert_eq!(
        [&rows[0]["folder"], &rows[0]["also"], &rows[0]["with"]],
        [&json!(path("work")), &json!([path("refs"), path("other")]), &json!([bob])]
    );
    assert_eq!(rows[0]["software"], json!([path("tools")]));
    assert_eq!(lab.files(), ".env big pip.conf");

    lab.shell("mkdir sub; cd sub; potluck unshare").ok().says("is no longer shared");
    assert_eq!(lab.ada.json(["share", "--list"]), json!([]));
    lab.shell("potluck unshare").fails("is in no shared project");
}

#[test]
fn what_must_never_be_shared_is_refused_by_name() {
    let lab = Lab::stopped();
    for (line, cause) in [
        ("cd ..; potluck share", "is your home folder or holds it"),
        ("potluck share /", "is your home folder or holds it"),
        ("potluck share $POTLUCK_HOME", "is in the Potluck home"),
        ("potluck share /proc/sys", "every task has its host's own"),
        ("potluck share nowhere", "cannot share nowhere: No such file"),
        ("potluck share --with nobody", "no member called \"nobody\""),
        (r"printf 'a\0b' > .potluckignore; potluck share", ".potluckignore: it is not UTF-8 text"),
    ] {
        lab.shell(line).fails(cause);
    }
    assert_eq!(lab.ada.json(["share", "--list"]), json!([]));
}

#[test]
fn a_dry_run_lists_the_variables_that_go_and_those_that_stay() {
    let lab = Lab::stopped();
    let line = "potluck share >/dev/null; export SEED=1 DISPLAY=:0 API_TOKEN=x KEPT_TOKEN=y; potluck --json run --dry-run --env KEPT_TOKEN";
    let environment = &lab.shell(&format!("{line} --once true")).ok().json()["environment"];
    for (part, names) in
        [("passed", &["HOME", "KEPT_TOKEN", "PATH", "SEED"][..]), ("withheld", &["API_TOKEN", "DISPLAY"])]
    {
        assert!(
            names.iter().all(|name| environment[part].as_array().unwrap().contains(&json!(name))),
            "{environment}"
        );
    }
    assert!(lab.shell(&format!("{line} --no-share --once true")).ok().json()["environment"].is_null());
}

#[test]
fn outside_a_project_a_file_that_stays_behind_or_a_task_that_stays_home_offers_sharing() {
    let mut lab = Lab::stopped();
    lab.ada.configure("resources.cpus = 1\ngrid.contacts = []");
    lab.shell("echo 'echo > made' > s.sh; echo 'cat unnamed' > t.sh; touch unnamed ../outside").ok();
    for command in ["sh s.sh", "sh t.sh", "cat ../outside"] {
        lab.shell(&format!("potluck run --once {command} || true")).ok().says("`potluck share`");
    }
}
