//! Ordinary work just works in the sandbox.

use potluck_proto::Ending;
use potluck_resources::launcher::Launch;

use super::bench::{direct, guest, with};
use super::hosts::on_each_host;

#[test]
fn a_guest_does_as_it_likes_with_its_own_files() {
    on_each_host(|bench, _| {
        let inputs = vec![bench.input("in/data", b"old\n", false), bench.input("tool", b"echo tool", true)];
        let script = r#"set -e
            ./tool >/dev/stdout; echo more >>in/data; cd "$PWD"
            touch ~/a "$(mktemp)"; mkdir out; cp -p in/data out/copy; chmod 755 out/copy
            touch -d @1000000000 out/copy; ln -s copy out/link
            tar cf ~/all.tar out; rm -r out; tar xf ~/all.tar; stat -c '%a %Y' out/copy
            sed -i s/old/new/ in/data; cat <(head -c 3 /dev/urandom | wc -c) <<<''"#;
        let outcome = bench.run(with(guest(script), |task| task.inputs = inputs.clone()));
        assert!(outcome.succeeded() && outcome.stderr.size() == 0, "{outcome:?}");
        assert_eq!(bench.text(&outcome.stdout), "tool\n755 1000000000\n3\n");
        let files: Vec<_> =
            outcome.files.iter().map(|file| (file.path.to_string(), bench.text(&file.content))).collect();
        assert_eq!(
            files,
            [("in/data".into(), "new\nmore\n".into()), ("out/copy".into(), "old\nmore\n".into())]
        );

        assert_eq!(bench.output(guest("find . ~ $TMPDIR -mindepth 1")), "");
        let tool = with(Launch { guest: true, ..direct(&["./tool"]) }, |task| task.inputs = inputs);
        assert_eq!(bench.output(tool), "tool\n");
        assert_eq!(bench.run(guest("no-such-tool | cat")).missing_program.as_deref(), Some("no-such-tool"));
    });
}

#[test]
fn a_guest_does_as_it_likes_with_its_own_processes() {
    on_each_host(|bench, _| {
        let script = "sleep 600 & renice -n 19 -p $! >/dev/null && prlimit --pid $! --nofile=64 && kill $!
                      wait $!; echo $?; timeout 0.01 sleep 600; echo $?; setsid sleep 600 &";
        assert_eq!(bench.output(guest(script)), "143\n124\n");
        assert_eq!(bench.run(guest("kill 0")).ending, Ending::Signalled(15));
    });
}

#[test]
fn with_namespaces_a_guest_has_its_own_tmp_and_loopback() {
    on_each_host(|bench, namespaces| {
        let name = bench.path("").file_name().unwrap().display().to_string() + "-guest";
        let listen =
            "perl -MSocket -e 'socket S, AF_INET, SOCK_STREAM, 0; bind S, sockaddr_in(0, INADDR_LOOPBACK);
                      listen S, 1; socket C, AF_INET, SOCK_STREAM, 0; connect C, getsockname S or exit 1'";
        for action in [&format!("echo >/tmp/{name}"), listen] {
            assert_eq!(bench.run(guest(action)).succeeded(), namespaces, "{action}");
        }
        assert!(!bench.run(guest(&format!("test -e /tmp/{name}"))).succeeded());
    });
}

#[test]
fn a_guest_compiles_and_runs_a_program() {
    on_each_host(|bench, _| {
        let script =
            r#"echo 'int puts(const char *); int main() { puts("built"); }' >a.c; cc a.c && ./a.out"#;
        assert_eq!(bench.output(guest(script)), "built\n");
    });
}

#[test]
#[ignore = "needs python3, java and node in /usr/bin"]
fn python_java_and_node_run_in_the_sandbox() {
    let python = "python3 -c 'import multiprocessing as m; print(sum(m.Pool(2).map(abs, [-40, 2])))'";
    let java = "echo 'class A { public static void main(String[] a) { System.out.println(42); } }' >A.java
                java A.java";
    let node = r#"node -e 'console.log(+require("child_process").execSync("echo 42"))'"#;
    on_each_host(|bench, _| {
        for script in [python, java, node] {
            let outcome = bench.run(guest(script));
            let printed = (bench.text(&outcome.stdout), bench.text(&outcome.stderr));
            assert_eq!(printed, ("42\n".into(), String::new()), "{script}");
        }
    });
}
