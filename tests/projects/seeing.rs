//! What a task sees of a project, and what it does not.

use super::*;

#[test]
#[ignore = "needs /dev/fuse"]
fn a_task_sees_the_project_at_its_own_path_with_its_times_modes_links_and_variables() {
    let lab = Lab::new();
    lab.shell("mkdir -p sub/deep ../refs; echo a > sub/a; chmod 640 sub/a; touch -d 2001-02-03 sub/a; echo r > ../refs/r; ln -s ../refs/r link").ok();
    lab.shell("potluck share ../refs; head -c 3000000 /dev/urandom > large").ok();
    lab.home.script("work/look", "pwd; echo $SEED $HOME; stat -c '%n %a %y %s' a ../large; cat ../link; readlink ../link; cksum ../large; ls . ..");
    let [here, there] =
        ["", "potluck run --once"].map(|how| lab.says(&format!("export SEED=7; cd sub; {how} ../look")));
    assert_eq!(there, here);

    let rows = lab.ada.json(["files", &lab.last_job()]);
    let large =
        rows.as_array().unwrap().iter().find(|row| row["path"].as_str().unwrap().ends_with("/work/large"));
    assert_eq!(large.map(|row| [&row["bytes"], &row["nodes"]]), Some([&json!(3_000_000), &json!(["bob"])]));
    assert!(!column(&rows, "path").iter().any(|path| path.ends_with("/sub/a")));
    // The host has it all by now, and still says what it read.
    lab.says("cd sub; potluck run --once ../look");
    assert!(
        column(&lab.ada.json(["files", &lab.last_job()]), "path")
            .iter()
            .any(|path| path.ends_with("/refs/r"))
    );
}

#[test]
#[ignore = "needs /dev/fuse"]
fn what_is_withheld_is_named_even_if_the_task_succeeds() {
    let lab = Lab::new();
    lab.shell(r"mkdir ../data raw; for f in .env .wanted .back pip.conf raw/x ../data/d; do echo secret > $f; done; ln -s ../data/d d").ok();
    lab.home.write("work/.potluckignore", "\u{feff}raw/\r\n!.back\r\n");
    lab.home.script("work/peek", "for f in .env .wanted .back pip.conf raw/x d absent; do [ -r $f ] && echo $f; done; echo ${API_TOKEN-unset}");
    let run = lab.shell("API_TOKEN=x potluck run --in .wanted --once ./peek").ok();
    assert_eq!(run.lines(), [".wanted", ".back", "unset"]);
    let run = run
        .says(".env: add --in .env")
        .says("raw: .potluckignore lists it")
        .says("pip.conf: credentials are never shared");
    assert!(!run.says("~/data/d: run `potluck share ~/data`").stderr.contains("absent"));
    assert_eq!(lab.says("potluck run --once cat .env"), "secret");
    assert!(!lab.shell("potluck run --once 'ls; echo > new'").ok().stderr.contains("looked for"));
}

#[test]
#[ignore = "needs /dev/fuse"]
fn tasks_see_small_files_as_they_were_and_fail_by_name_on_a_large_one_that_has_changed() {
    let mut lab = Lab::new();
    lab.bob.stop();
    lab.shell("echo old > small; head -c 2000000 /dev/zero > large").ok();
    let [small, large, ignoring] =
        ["cat small; echo $$ > own; ls own", "cksum large", "cat large >/dev/null; true"]
            .map(|command| lab.says(&format!("potluck submit --once '{command}'")));
    lab.shell("echo new > small; printf x | dd of=large conv=notrunc status=none").ok();
    lab.bob.start();
    assert_eq!(lab.says(&format!("potluck wait {small}; potluck logs {small}")), "old\nown");
    for job in [large, ignoring] {
        lab.shell(&format!("potluck wait {job}"))
            .run()
            .exits(1)
            .says("/work/large has changed since the job was submitted");
    }
}

#[test]
#[ignore = "needs /dev/fuse"]
fn no_task_sees_anothers_writes() {
    let lab = Lab::new();
    let line = "echo 0 > n; potluck run -j1 'cat n; ls /tmp/x $TMPDIR 2>&- | xargs; echo {} > $TMPDIR/t; echo {} | tee /tmp/x | sed -i s/0/1/ n' ::: 1 2 3";
    assert_eq!(lab.says(line), ["0\n/potluck/tmp:"; 3].join("\n"));
}

#[test]
#[ignore = "needs /dev/fuse"]
fn a_guest_in_a_view_reaches_nothing_of_its_host() {
    let lab = Lab::new();
    let (key, port) = (lab.bob.home().join("node.key"), lab.bob.address().replace(':', "/"));
    lab.shell(&format!("ln -s /proc/1/root/{0} through-proc; ln -s ../../../../../..{0} up", key.display()))
        .ok();
    for action in [
        &format!("cat {}", key.display()),
        "cat through-proc",
        "cat up",
        "./through-proc",
        "ls /proc/1/cwd/",
        "cat /proc/1/environ",
        "cat /etc/shadow",
        &format!("echo > /dev/tcp/{port}"),
        "kill -9 1",
        "echo x > /proc/sys/kernel/hostname",
        "echo x > /potluck/scripts/x",
        "chmod 600 /dev/null",
        "cat /dev/fuse",
        "unshare -U true",
        "/usr/sbin/chroot / true",
        "mknod whiteout c 1 3",
    ] {
        lab.home.script("work/try", &format!("{action} && echo allowed || echo refused"));
        assert_eq!(lab.says("potluck run --once ./try"), "refused", "{action}");
    }
}

#[test]
#[ignore = "needs /dev/fuse"]
fn reading_a_little_of_a_huge_file_sends_little() {
    let lab = Lab::new();
    lab.shell("truncate -s 10G huge; printf here | dd of=huge bs=1M seek=5000 conv=notrunc status=none").ok();
    assert_eq!(
        lab.says("potluck run --once 'dd if=huge bs=1M skip=5000 count=1 status=none | tr -d \\\\0'"),
        "here"
    );
    let rows = lab.ada.json(["files", &lab.last_job()]);
    let huge =
        rows.as_array().unwrap().iter().find(|row| row["path"].as_str().unwrap().ends_with("/huge")).unwrap();
    assert!(huge["bytes"].as_u64().unwrap() <= 16 << 20, "{huge}");
}

#[test]
#[ignore = "needs /dev/fuse"]
fn a_user_whose_home_is_the_root_can_share() {
    let lab = Lab::new();
    assert_eq!(
        lab.says("mkdir ../other; cd ../other; echo a > a; HOME=/ potluck run --share --once 'cat ?'"),
        "a"
    );
}
