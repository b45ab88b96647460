//! What programs take for granted of the machine that they run on.

use potluck_proto::{Amounts, Ending};
use potluck_resources::launcher::Launch;

use super::bench::{Bench, guest, shell, with};
use super::hosts::on_each_host;
use crate::harness::*;

fn sized(cpus: u32, memory: u64, launch: Launch) -> Launch {
    Launch { needs: Amounts { memory, ..Amounts::cpus(cpus) }, ..launch }
}

#[test]
#[ignore = "needs root, to be a user that is in no file"]
fn a_user_that_is_in_no_file_has_a_name_and_an_entry() {
    let (grid, folder) = (Grid::new(), Folder::new());
    let hide = format!(
        r#"grep -v '^nobody:' /etc/passwd > {0}/passwd; grep -v ':65534:' /etc/group > {0}/group
        exec unshare --mount sh -ec 'mount --bind {0}/passwd /etc/passwd; mount --bind {0}/group /etc/group; exec "$@"' sh "$@""#,
        folder.display()
    );
    let host = grid.node("host").cpus(1).under(["sh".into(), "-ec".into(), hide, "sh".into()]).start();
    let home = grid.node("home").cpus(0).contact(&host).start();
    let work = Folder::new();
    for share in ["--no-share", "--share"] {
        let check = r#"getent passwd $(id -u) | cut -d: -f3; getent group $(id -g) | cut -d: -f3; whoami"#;
        let shown = home.potluck(["run", "--once", share, check]).dir(&work).ok().stdout;
        let [user, group, name] = Vec::from_iter(shown.lines())[..] else { panic!("{shown}") };
        assert!(user == "65534" && group == "65534" && !name.is_empty(), "{shown}");
    }
}

#[test]
fn a_task_is_told_its_users_name() {
    let mut bench = Bench::new();
    bench.host(|_| ());
    for start in [shell, guest] {
        bench.output(start(r#"[[ $USER && $USER == "$LOGNAME" && $USER == "$(whoami || echo "$USER")" ]]"#));
    }
}

#[test]
fn libraries_start_as_many_threads_as_the_task_has_cpus_unless_its_user_says() {
    let node = Grid::new().node("ada").cpus(4).start();
    let folder = Folder::new();
    folder.script("show", "echo $OMP_NUM_THREADS $OPENBLAS_NUM_THREADS $MKL_NUM_THREADS");
    let run = |options: &[&str]| node.potluck(["run", "--once"]).args(options).args(["./show"]).dir(&folder);
    assert_eq!(run(&["--cpus", "3"]).ok().stdout, "3 3 3\n");
    assert_eq!(run(&["--env", "MKL_NUM_THREADS=7"]).ok().stdout, "1 1 7\n");
    assert_eq!(run(&[]).env("OMP_NUM_THREADS", "5").ok().stdout, "5 5 5\n");
}

#[test]
#[ignore = "needs Java"]
fn javas_heap_fits_the_tasks_memory() {
    let mut bench = Bench::new();
    bench.host(|_| ());
    let heap = |bench: &mut Bench, options: &str| {
        let script = format!(
            "java {options} -XX:+PrintFlagsFinal -version | awk '$2 == \"MaxHeapSize\" {{ print $4 }}'"
        );
        bench.output(sized(1, 300 << 20, guest(&script))).trim().parse::<u64>().unwrap() >> 20
    };
    assert!((150..200).contains(&heap(&mut bench, "")));
    assert_eq!(heap(&mut bench, "-Xmx64m"), 64);
}

#[test]
fn shared_memory_is_memory_and_goes_with_its_task() {
    on_each_host(|bench, has_namespaces| {
        if !has_namespaces {
            return;
        }
        let fill = "stat -f -c %T /dev/shm; mkdir /dev/shm/d; head -c 20M /dev/zero > /dev/shm/d/f; chmod 0 /dev/shm";
        assert_eq!(bench.output(guest(fill)), "tmpfs\n");
        assert_eq!(bench.output(guest("ls -A /dev/shm; touch /dev/shm/again")), "");
        let hoard = guest("head -c 80M /dev/zero > /dev/shm/large; sleep 600");
        let ending = bench.run(sized(1, 40 << 20, hoard)).ending;
        assert!(matches!(&ending, Ending::OverLimit(reason) if reason.contains("--memory")), "{ending:?}");
    });
}

#[test]
fn the_libraries_of_lent_software_load() {
    let mut bench = Bench::new();
    let library = bench.write("software/lib/answer.c", "int answer(void) { return 42; }");
    let program = bench.write("software/bin/ask.c", "int answer(void); int main(void) { return answer(); }");
    let software = bench.path("software");
    Command::new("cc").args(["-shared", "-fPIC", "-o", "lib/libanswer.so", &library]).dir(&software).ok();
    Command::new("cc").args(["-o", "bin/ask", &program, "-Llib", "-lanswer"]).dir(&software).ok();
    bench.host(|policy| policy.software = vec![software]);
    assert_eq!(bench.run(guest("ask")).ending, Ending::Exited(42));
    let unset = with(guest("ask"), |task| task.env = vec![("LD_LIBRARY_PATH".into(), "".into())]);
    assert_eq!(bench.run(unset).ending, Ending::Exited(127));
}

#[test]
fn a_node_raises_its_limit_on_open_files_and_its_tasks_keep_the_original() {
    let work = Folder::new();
    let lower = ["sh", "-c", r#"ulimit -Sn 256; ulimit -Hn 2000; exec "$@""#, "sh"].map(String::from);
    let mut node = Grid::new().node("ada").cpus(1).under(lower).start();
    let limits = std::fs::read_to_string(format!("/proc/{}/limits", node.daemon().pid())).unwrap();
    let line = limits.lines().find(|line| line.starts_with("Max open files")).unwrap();
    assert_eq!(Vec::from_iter(line.split_whitespace().skip(3).take(2)), ["2000", "2000"]);
    assert_eq!(
        node.potluck(["run", "--once", "ulimit -Sn; ulimit -Hn"]).dir(&work).ok().stdout,
        "256\n2000\n"
    );
}
