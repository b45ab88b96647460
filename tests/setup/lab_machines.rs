//! Homes on a network disk, Ubuntu's AppArmor rule, and hosts with another kind of processor.

use std::fs;

use crate::harness::*;

#[test]
fn a_home_on_a_network_disk_works_on_its_first_machine_and_is_refused_on_others() {
    let work = Folder::new();
    let mut node = Grid::new().node("ada").cpus(1).start();
    node.stop();
    let file = node.home().join("machine");
    let own = fs::read_to_string(&file).unwrap();
    let [name, id, _] = Vec::from_iter(own.lines())[..] else { panic!("{own}") };

    fs::write(&file, format!("lab-7\n{id}\nNFS\n")).unwrap();
    for command in [&["node"][..], &["init"]] {
        node.potluck(command)
            .fails("is on NFS, and is the home of the node on lab-7")
            .says("potluck join TOKEN");
    }
    assert!(node.potluck(["doctor"]).run().exits(1).stdout.contains("export POTLUCK_HOME="));
    assert_eq!(node.potluck(["run", "--once", "echo ran"]).dir(&work).ok().stdout, "ran\n");

    // The second was copied from another machine's own disk.
    for record in [format!("{name}\n{id}\nNFS\n"), "lab-7\nother\nlocal\n".into()] {
        fs::write(&file, record).unwrap();
        node.start();
        node.stop();
        assert_eq!(fs::read_to_string(&file).unwrap(), own);
    }
}

#[test]
#[ignore = "needs root, to show another /proc/sys"]
fn doctor_warns_of_ubuntus_rule_with_the_command_that_mends_it() {
    let (home, rule) = (Folder::new(), "/proc/sys/kernel/apparmor_restrict_unprivileged_userns");
    let script = format!(
        "echo 0 > /proc/sys/user/max_pid_namespaces; mount -t tmpfs tmpfs /proc/sys/kernel; echo 1 > {rule}; exec \"$@\""
    );
    let on_ubuntu = ["--user", "--map-root-user", "--mount", "sh", "-ec", &script, "sh", BUILT_BINARY];
    let findings = Command::new("unshare").args(on_ubuntu).args(["doctor"]).home(&home).run().stdout;
    let sandbox = findings.lines().find(|line| line.contains(" sandbox ")).unwrap();
    assert!(
        sandbox.starts_with("warning") && sandbox.contains("doctor --apparmor-profile | sudo tee"),
        "{findings}"
    );
}

#[test]
fn the_printed_profile_names_this_very_program() {
    let folder = Folder::new();
    let program = folder.join("my {tools}");
    Command::new("cp").args([BUILT_BINARY.as_ref(), program.as_path()]).ok();
    let profile = Command::new(&program).args(["doctor", "--apparmor-profile"]).home(&folder).ok().stdout;
    assert!(
        profile.contains(r#"/my\x20\x7btools\x7d" flags=(unconfined) {"#) && profile.contains("userns,"),
        "{profile}"
    );
}

#[test]
fn a_travelling_program_goes_only_to_hosts_of_its_kind_of_processor() {
    let grid = Grid::new();
    let host = grid.node("host").cpus(1).start();
    let home = grid.node("home").cpus(0).contact(&host).start();
    home.wait_to_find(&["host"]);
    let (folder, mut program) = (Folder::new(), fs::read("/bin/true").unwrap());
    fs::copy("/bin/true", folder.join("own")).unwrap();
    program[18..20].copy_from_slice(&243u16.to_le_bytes());
    folder.script("foreign", "");
    fs::write(folder.join("foreign"), program).unwrap();

    home.potluck(["run", "--once", "./own"]).dir(&folder).ok();
    home.potluck(["run", "--once", "wc -c foreign"]).dir(&folder).ok();
    let job = home.potluck(["submit", "--once", "./foreign"]).dir(&folder).ok().stdout;
    let why = home.potluck(["why", job.trim()]).ok().stdout;
    assert!(why.contains("arch = riscv64"), "{why}");
}

#[test]
fn a_task_that_names_what_no_guest_can_see_stays_at_home() {
    let (node, folder) = (Grid::new().node("ada").cpus(1).start(), Folder::new());
    let stays = |path| node.potluck(["run", "--once", "ls", path]).dir(&folder).ok().stderr.contains(path);
    assert!(stays("/var/lib") && stays("/var/cache") && !stays("/usr/lib") && !stays("/dev/null"));
}
