//! Runs the same commands in a shell and on another node, and compares the folders.

use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};
use rand_chacha::ChaCha8Rng;

use super::*;

const START: &str =
    "mkdir -p d/e f empty; for n in a b d/a d/e/b f/c; do echo $n > $n; done; seq 400000 > c; ln -s a l
    chmod 750 f b; find . -exec touch -h -d 2001-01-01 {} +";
/// A time that the commands did not choose is some moment of today on both sides.
const LISTING: &str = r"find . -mindepth 1 \( -type d -printf '%p %m\n' -o -type l -printf '%p -> %l\n' \
    -o -newermt 2020-01-01 -printf '%p %m new\n' -o -printf '%p %m %T@\n' \) | sort; find . -type f -exec cksum {} + | sort -k3";
const PATHS: [&str; 12] = ["a", "b", "c", "l", "d", "d/a", "d/e", "d/e/b", "f", "f/c", "new", "empty/new"];
const OPERATIONS: [&str; 18] = [
    "echo $N > $X",
    "echo $N >> $X",
    "echo $N | tee -a $X",
    "cat $X $X >> $Y",
    "rm $X",
    "rm -r $X",
    "rm -r $X; mkdir $X",
    "mkdir -p $X",
    "mv -T $X $Y",
    "cp -rpT $X $Y",
    "chmod 7$((N % 8))0 $X",
    "touch -c -d 2010-01-0$((N % 9 + 1)) $X",
    "truncate -s $N $X",
    "printf z | dd of=$X conv=notrunc",
    "sed -i s/./$N/ $X",
    "gzip -nf $X",
    "tar cf - $X | (mkdir -p $Y && tar xf - -C $Y)",
    "test -e $X && ln -sT ${X#*/} link$N",
];

impl Lab {
    /// Returns the folder as a shell leaves it, and as `there` does. Both start from [`START`].
    #[track_caller]
    fn both_ways(&self, here: &str, there: &str) -> [String; 2] {
        [("../plain", here), ("inner", there)].map(|(folder, line)| {
            self.says(&format!(
                "rm -rf {folder}; mkdir {folder}; cd {folder}; {START}; {{ {line}; }} >&2; {LISTING}"
            ))
        })
    }
}

#[test]
#[ignore = "needs /dev/fuse"]
fn random_file_operations_leave_the_folder_as_a_shell_does() {
    let lab = Lab::new();
    let seeds = std::env::var("POTLUCK_SHELL_SEEDS").map_or(40, |count| count.parse().unwrap());
    for seed in 0..seeds {
        let rng = &mut ChaCha8Rng::seed_from_u64(seed);
        let steps = (0..rng.random_range(1..12)).map(|_| {
            let [x, y] = [(); 2].map(|()| PATHS.choose(rng).unwrap());
            format!(
                "N={} X={x} Y={y}; {{ {}; }} 2>&-\n",
                rng.random_range(0..100),
                OPERATIONS.choose(rng).unwrap()
            )
        });
        let script: String = steps.collect();
        lab.home.write("work/steps", format!("{script}true"));
        let [here, there] = lab.both_ways("bash ../work/steps", "potluck run --once bash ../steps");
        assert_eq!(there, here, "seed {seed}:\n{script}");
    }
}

#[test]
#[ignore = "needs /dev/fuse"]
fn each_task_of_a_job_leaves_its_files_as_a_shell_does() {
    let lab = Lab::new();
    for commands in [
        &["gzip -n {}", "gunzip {}.gz"][..],
        &["sed -i s/./x/ {}"],
        &["mv {} empty/{#}"],
        &["rm {}"],
        &["tar cf {}.tar {}; rm {}", "tar xf {}.tar"],
    ] {
        let on = |each: fn(&str) -> String| {
            Vec::from_iter(commands.iter().map(|command| each(command))).join("; ") + "; rm -f *.tar */*.tar"
        };
        let here = on(|command| {
            format!(
                "n=0; for f in a c d/a; do n=$((n+1)); {}; done",
                command.replace("{}", "$f").replace("{#}", "$n")
            )
        });
        let [here, there] =
            lab.both_ways(&here, &on(|command| format!("potluck run '{command}' ::: a c d/a")));
        assert_eq!(there, here, "{commands:?}");
    }
}
