//! After each of many random changes, a job with `--cache` must give just what one without gives.

use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};
use rand_chacha::ChaCha8Rng;

use super::*;

const ROUNDS: usize = 40;
const FILES: [&str; 7] = ["a", "b", "c", "d/x", "d/y", "d/e/z", "bin/hello"];

/// Each depends on something that it does not name, or on more than a content. None fails, since failures are not kept.
const COMMANDS: &str = r#"cat a
ls d
ls -R d
test -e c && echo there
test -d c && echo folder
test -s b && echo filled
test -x a && echo runs
test a -nt b && echo newer
cat "$(cat pointer)"
for file in d/*; do echo $file; cat $file; done
stat -c '%s %a' b
stat -c %y d/x
readlink link
cat link
cd d && cat ../b y
cat way/x
find d -name z
grep -r 1 d | sort
PATH=bin:$PATH; hello
echo "$WORD"
awk 'BEGIN { getline line < "c"; print line }'
mkdir -p out; wc -c < b > out/size
mkdir -p out; cp a out/copy; echo copied
cp b "$TMPDIR/b"; mv "$TMPDIR/b" "$TMPDIR/moved"; cat "$TMPDIR/moved"
tar -cf - --owner 0 --group 0 a | cksum"#;

fn change(random: &mut ChaCha8Rng) -> String {
    let [file, other] = [(); 2].map(|()| *FILES.choose(random).unwrap());
    let (digit, second) = (random.random_range(0..3), random.random_range(0..4));
    let anew = format!("rm -rf {file}; echo echo {digit} > {file}; chmod +x {file}");
    let changes = [
        // The same size and the same time.
        format!("touch -r {file} ../time && echo echo {digit} > {file} && touch -r ../time {file}"),
        format!("{anew}; touch -d @100000{second} {file}"),
        anew,
        format!("echo {digit} >> {file}"),
        format!("rm -rf {file}"),
        format!("test -f {file} && : > {file}"),
        format!("test -f {file} && chmod {} {file}", ["644", "755"][digit % 2]),
        format!("touch -c -d @100000{second} {file}"),
        format!("test -f {file} && test -f {other} && mv {file} ../t && mv {other} {file}; mv ../t {other}"),
        "rm -rf c; mkdir c".into(),
        format!("echo {file} > pointer"),
        format!("ln -sfn {} link", ["a", "b", "d/x"][digit]),
        format!("ln -sfn {} way", ["d", "d/e"][digit % 2]),
        format!("echo {digit} > ../word"),
    ];
    changes.choose(random).unwrap().clone()
}

fn hold_against_reruns(lab: Lab, seed: u64, options: &str, start: &str) {
    let lines = Vec::from_iter(COMMANDS.lines().map(|line| format!("{start}{{ {line}; }} 2>&1; echo $?\n")));
    lab.home.write("commands", lines.concat());
    lab.shell("mkdir -p d/e bin; echo a > pointer; echo 0 > ../word; ln -s a link; ln -s d way").ok();
    FILES.iter().for_each(|file| _ = lab.home.write(format!("work/{file}"), "echo 1\n"));
    let run = |cache: &str| {
        let line = format!(
            "potluck run {cache} {options} -k --tagstring {{#}} --env WORD=$(cat ../word) < ../commands"
        );
        lab.shell(&format!("rm -rf out; {line}; grep -r '' out | sort")).ok()
    };
    let (mut random, mut history, mut hits) = (ChaCha8Rng::seed_from_u64(seed), Vec::new(), 0);
    for _ in 0..ROUNDS {
        history.push(change(&mut random));
        // A change may not apply to what is there now.
        lab.shell(&format!("set +e; {}; test -e link || ln -sfn pointer link", history.last().unwrap()))
            .run();
        let (cached, real) = (run("--cache"), run(""));
        assert_eq!(cached.stdout, real.stdout, "seed {seed}, after {history:#?}");
        let count =
            cached.stderr.split_once(" from the cache)").and_then(|(before, _)| before.rsplit_once('('));
        hits += count.map_or(0, |(_, count)| count.parse::<usize>().unwrap());
    }
    assert!(hits > ROUNDS * lines.len() / 2, "only {hits} hits");
}

/// Set `POTLUCK_CACHE_SEED` to try other changes.
fn seed(usual: u64) -> u64 {
    std::env::var("POTLUCK_CACHE_SEED").map_or(usual, |seed| seed.parse().unwrap())
}

#[test]
fn for_the_inputs_of_a_plain_job() {
    hold_against_reruns(Lab::plain(), seed(1), "--in . --out 'out/*'", "");
}

#[test]
fn for_the_real_files_of_this_machine() {
    hold_against_reruns(Lab::alone(), seed(2), "--local", "cd $HOME/work; ");
}

#[test]
#[ignore = "needs /dev/fuse"]
fn in_a_shared_project() {
    hold_against_reruns(Lab::new(), seed(3), "", "");
}
