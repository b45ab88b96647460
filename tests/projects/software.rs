//! The submitter's own programs, which no host has.

use super::*;

#[test]
#[ignore = "needs /dev/fuse"]
fn a_sweep_runs_from_a_virtual_environment_and_replaces_its_results() {
    let lab = Lab::new();
    lab.home.write("library/mylib.py", "def scale(x): return 2 * x");
    lab.home.write("work/helper.py", "import json\noffset = json.load(open('config.json'))['offset']");
    lab.home.write(
        "work/train.py",
        "import glob, os, sys, helper, mylib
n = int(sys.argv[1])
os.makedirs(f'results/run-{n}', exist_ok=True)
print(mylib.scale(n) + helper.offset + len(glob.glob('data/*')), file=open(f'results/run-{n}/score', 'w'))
print(n, file=open('all.log', 'a'))",
    );
    lab.shell("mkdir data; touch data/{a,b}; python3 -m venv --without-pip .venv; echo $HOME/library > $(echo .venv/lib/*/site-packages)/e.pth").ok();
    assert!(lab.says("potluck share").contains("  ~/work/.venv\n  ~/library\n"));
    lab.shell("cd .venv/lib/*/site-packages; mkdir package; touch package/__init__.py").ok();
    assert!(lab.says("potluck share").contains("~/work/.venv has no bytecode"));
    assert!(!lab.says("python3 -m compileall -q .venv; potluck share").contains("bytecode"));
    for (offset, scores) in [(100, "104 106"), (200, "204 206")] {
        lab.home.write("work/config.json", format!(r#"{{"offset": {offset}}}"#));
        let run = lab.shell(". .venv/bin/activate; potluck run python train.py ::: 1 2").ok();
        assert!(!run.stderr.contains("kept") && !run.stderr.contains("warning"), "{run:?}");
        assert_eq!(lab.says("cat results/*/score | xargs"), scores);
    }
    assert_eq!(lab.says("sort all.log | xargs; ls . ../library | grep -c pycache || true"), "1 1 2 2\n0");
}

#[test]
#[ignore = "needs /dev/fuse"]
fn a_program_in_the_home_finds_its_own_library_and_cannot_change_it() {
    let lab = Lab::new();
    lab.shell(
        r#"cd ..; mkdir -p tool/{bin,lib}; echo 'int answer() { return 42; }' | gcc -shared -fPIC -xc - -o tool/lib/libanswer.so
        echo 'int answer(); int main() { return answer(); }' | gcc -xc - -Ltool/lib -lanswer '-Wl,-rpath,$ORIGIN/../lib' -o tool/bin/ask"#,
    )
    .ok();
    let with_path = |line| lab.shell(&format!("PATH=$HOME/tool/bin:$PATH; {line}"));
    with_path("potluck run --once ask").run().exits(1).says("~/tool: run `potluck share ~/tool`");
    with_path("potluck share; potluck run --once 'ask || echo $? > got; echo > ~/tool/bin/ask'")
        .ok()
        .says("changes to software are dropped");
    assert_eq!(with_path("cat got; ask || echo $?").ok().stdout, "42\n42\n");
}

#[test]
#[ignore = "needs /dev/fuse"]
fn make_compiles_on_the_grid_and_rebuilds_after_a_header_changes() {
    let lab = Lab::new();
    lab.home.write("work/Makefile", "CFLAGS = -MMD\nmain: main.o a.o b.o\n-include *.d\n");
    lab.home
        .write("work/main.c", "#include <stdio.h>\nint a(), b();\nint main() { printf(\"%d\", a() + b()); }");
    lab.home.write("work/a.c", "#include \"value.h\"\nint a() { return VALUE; }");
    lab.home.write("work/b.c", "int b() { return 1; }");
    let make =
        || lab.shell("make -j4 CC=\"$POTLUCK run --once gcc\" | grep -c gcc || true; ./main").ok().stdout;
    lab.home.write("work/value.h", "#define VALUE 10");
    assert_eq!([make(), make()], ["4\n11", "0\n11"]);
    lab.home.write("work/value.h", "#define VALUE 20");
    assert_eq!(make(), "2\n21");
}
