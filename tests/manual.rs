//! The commands of the README and the tutorial, the help and man pages, the completions and the systemd unit.

use std::fs;

use crate::harness::{Command, Folder, Port, potluck};

const WORKSPACE: &str = env!("CARGO_MANIFEST_DIR");
/// On the line before a block of the README, with the reason.
const NOT_RUN: &str = "<!-- not run:";

/// Lets one script be a reader at two machines. `potluck node` goes to the background, and
/// `potluck join TOKEN` moves to the second machine. Installing is `packaging/check-installs.sh`'s to check.
const READER: &str = r#"
set -eo pipefail
trap 'echo "failed: $BASH_COMMAND" >&2' ERR
cargo() { if [ "$1 $2 $3" = "run --release --" ]; then potluck "${@:4}"; fi; }
potluck() {
    case "$*" in
    node)
        exec {stdin}> >("$POTLUCK" node --stop-with-stdin)
        until "$POTLUCK" status; do kill -0 $!; sleep 0.1; done ;;
    "join TOKEN")
        token=$("$POTLUCK" invite)
        export POTLUCK_HOME=$POTLUCK_HOME-2 POTLUCK_NODE__LISTEN=$SECOND_ADDRESS POTLUCK_NODE__NAME=second
        "$POTLUCK" join "$token" ;;
    *) "$POTLUCK" "$@" ;;
    esac
}
"#;

#[test]
fn the_commands_in_the_readme_run() {
    let readme = fs::read_to_string(format!("{WORKSPACE}/README.md")).unwrap();
    let parts: Vec<&str> = readme.split("```").collect();
    let is_run =
        |before: &str| !before.trim_end().lines().last().is_some_and(|line| line.starts_with(NOT_RUN));
    let blocks =
        parts.chunks_exact(2).filter(|pair| is_run(pair[0])).filter_map(|pair| pair[1].strip_prefix("sh\n"));
    // `set -e` overlooks a failure before `&&`.
    let script = blocks.collect::<String>().replace(" && potluck ", "; potluck ");
    assert!(
        script.contains("demo") && script.contains("potluck run") && script.contains("potluck join TOKEN")
    );

    let (folder, ports) = (Folder::new(), [Port::free(), Port::free()]);
    for file in ["a.txt", "b.txt", "configs/a.yml", "configs/b.yml"] {
        folder.write(file, "text\n");
    }
    for program in ["simulate", "train.sh"] {
        folder.script(program, r#"echo "$@""#);
    }
    let settings = [
        ("SECOND_ADDRESS", &*ports[1].address()),
        ("POTLUCK_NODE__LISTEN", &ports[0].address()),
        ("POTLUCK_RESOURCES__GPUS", "1"),
        ("POTLUCK_HTTP__LISTEN", "127.0.0.1:0"),
        ("POTLUCK_RESOURCES__CPUS", "2"),
        ("POTLUCK_RESOURCES__MEMORY", "32GiB"),
        ("POTLUCK_LEND__ON_BATTERY", "true"),
    ];
    let reader = Command::bash(&format!("{READER}{script}")).dir(&folder);
    settings.into_iter().fold(reader, |reader, (name, value)| reader.env(name, value)).ok();
    assert!(folder.join("a.txt.gz").exists());
}

/// Lets one script be a reader at the tutorial's two machines, each with its own home, port and current folder.
const TWO_MACHINES: &str = r#"
set -eo pipefail
trap 'echo "failed: $BASH_COMMAND" >&2' ERR
exec {until_the_test_ends}<&0 < /dev/null
top=$PWD machine=nobody
declare -A folders=([ada]=$top/ada [bob]=$top/bob)
mkdir "${folders[@]}"
on() {
    folders[$machine]=$PWD machine=$1
    local address=${machine}_address
    export HOME=$top/$machine POTLUCK_HOME=$top/$machine/home POTLUCK_NODE__LISTEN=${!address}
    cd "${folders[$machine]}"
}
cargo() { [ "$1" = install ]; }
potluck() {
    case "$1 $2" in
    "node ") "$POTLUCK" node --stop-with-stdin <&"$until_the_test_ends" ;;
    "invite ") "$POTLUCK" invite | tee "$top/token" ;;
    "join TOKEN") "$POTLUCK" join "$(cat "$top/token")" "${@:3}" ;;
    *) "$POTLUCK" "$@" ;;
    esac
}
let_the_node_start() { until "$POTLUCK" status &> /dev/null; do kill -0 $!; sleep 0.1; done; }
"#;

/// How the tutorial says where the commands that follow are typed.
const PLACES: [(&str, &[&str]); 4] = [
    ("on `ada`,", &["ada"]),
    ("on `bob`,", &["bob"]),
    ("on both machines,", &["ada", "bob"]),
    ("on each machine,", &["ada", "bob"]),
];

/// A `text` block is what the `sh` block before it prints.
#[test]
fn the_commands_in_the_tutorial_run_and_print_what_it_shows() {
    let page = fs::read_to_string(format!("{WORKSPACE}/docs/tutorial.md")).unwrap();
    let parts: Vec<&str> = page.split("```").collect();
    let (mut script, mut shown) = (TWO_MACHINES.to_string(), Vec::new());
    let mut machines: &[&str] = &[];
    for (number, pair) in parts.chunks_exact(2).enumerate() {
        let prose = pair[0].to_lowercase();
        if let Some((_, named)) = PLACES.iter().find(|(words, _)| prose.contains(words)) {
            machines = named;
        }
        match pair[1].split_once('\n').unwrap() {
            ("text", output) => shown.push((number - 1, output)),
            ("sh", commands) => {
                // `set -e` overlooks a failure before `&&`.
                let commands = commands.replace(" && ", "; ");
                for machine in machines {
                    script += &format!("on {machine}\n{{\n{commands}}} > \"$top/printed-{number}\"\n");
                    if commands.ends_with("&\n") {
                        script += "let_the_node_start\n";
                    }
                }
            }
            (language, _) => panic!("a block of {language:?} would not be checked"),
        }
    }
    assert!(shown.iter().any(|(_, output)| output.starts_with("bob ")), "no job runs on the second machine");

    let (folder, ports) = (Folder::new(), [Port::free(), Port::free()]);
    // The last line waits for both nodes, which the tutorial must have stopped.
    Command::bash(&format!("{script}wait"))
        .dir(&folder)
        .open_stdin()
        .env("ada_address", ports[0].address())
        .env("bob_address", ports[1].address())
        .env("POTLUCK_HTTP__LISTEN", "127.0.0.1:0")
        .env("POTLUCK_LEND__ON_BATTERY", "true")
        .ok();
    for (number, output) in shown {
        assert_eq!(folder.read(format!("printed-{number}")), output);
    }
}

/// Every command and subcommand, with its `--help`.
fn help_pages(command: &str) -> Vec<(String, String)> {
    let help = potluck(command.split(' ').skip(1)).args(["--help"]).ok().stdout;
    let list =
        help.split("Commands:\n").nth(1).and_then(|rest| rest.split("\n\n").next()).unwrap_or_default();
    let names = list.lines().filter_map(|line| line.strip_prefix("  ")?.split(' ').next());
    let below = names
        .filter(|name| !["", "help"].contains(name))
        .flat_map(|name| help_pages(&format!("{command} {name}")));
    below.chain([(command.into(), help.clone())]).collect()
}

#[test]
fn every_command_has_an_example_in_its_help_and_in_its_man_page() {
    let (pages, folder) = (help_pages("potluck"), Folder::new());
    assert!(pages.iter().any(|(command, _)| command == "potluck run"));
    potluck(["man", "man1"]).dir(&folder).ok();
    for (command, help) in pages {
        let man_page = folder.read(format!("man1/{}.1", command.replace(' ', "-")));
        for page in [help, man_page] {
            assert!(
                page.split_once("Example").is_some_and(|(_, examples)| examples.contains(&command)),
                "{page}"
            );
        }
    }
}

#[test]
fn bash_completes_commands_and_options() {
    let complete = |line: &str| {
        let script = format!(
            r#"source <("$POTLUCK" completions bash); COMP_WORDS=({line}); COMP_CWORD=$((${{#COMP_WORDS[@]}} - 1))
            _potluck potluck "${{COMP_WORDS[-1]}}" "${{COMP_WORDS[-2]}}"; echo "${{COMPREPLY[@]}}""#
        );
        Command::bash(&script).ok().stdout
    };
    assert_eq!(
        (complete("potluck reser"), complete("potluck run --aft")),
        ("reservations\n".into(), "--after --after-each\n".into())
    );
}

#[test]
#[ignore = "needs dpkg-dev and systemd-analyze"]
fn the_debian_package_holds_a_binary_that_runs_and_a_sound_unit() {
    let folder = Folder::new();
    let script = format!(
        r#"set -e; dpkg-deb --extract "$('{WORKSPACE}/packaging/deb.sh' "$POTLUCK" .)" .
        usr/bin/potluck run echo ::: packed
        sed "s|=potluck |=$PWD/usr/bin/potluck |" lib/systemd/system/potluck@.service > potluck@root.service
        systemd-analyze verify --man=no ./potluck@root.service 2> complaints"#
    );
    let output = Command::bash(&script).env("DPKG_DEB_COMPRESSOR_TYPE", "none").dir(&folder).ok();
    assert_eq!(output.stdout, "packed\n");
    assert!(!folder.read("complaints").contains("potluck"), "{}", folder.read("complaints"));
    for file in ["man/man1/potluck-run.1.gz", "zsh/vendor-completions/_potluck", "doc/potluck/docs/jobs.md"] {
        assert!(folder.join("usr/share").join(file).exists(), "{file}");
    }
}

#[test]
fn every_link_in_the_manual_leads_to_a_page_and_a_heading() {
    let docs = fs::read_dir(format!("{WORKSPACE}/docs")).unwrap().map(|entry| entry.unwrap().path());
    let tops = ["README.md", "ARCHITECTURE.md"].map(|name| std::path::Path::new(WORKSPACE).join(name));
    let anchor = |heading: &str| {
        let words = heading.trim_start_matches(['#', ' ']).to_lowercase().replace(' ', "-");
        words.replace(|letter: char| !letter.is_alphanumeric() && !"-_".contains(letter), "")
    };
    let (mut broken, mut count) = (Vec::new(), 0);
    for page in docs.chain(tops).filter(|path| path.extension().is_some_and(|ending| ending == "md")) {
        for link in
            fs::read_to_string(&page).unwrap().split("](").skip(1).filter(|it| !it.starts_with("http"))
        {
            let link = link.split(')').next().unwrap();
            let (file, place) = link.split_once('#').unwrap_or((link, ""));
            let target = if file.is_empty() { page.clone() } else { page.with_file_name(file) };
            let has_place =
                |text: String| text.lines().any(|line| line.starts_with('#') && anchor(line) == place);
            if !target.exists() || !place.is_empty() && !fs::read_to_string(target).is_ok_and(has_place) {
                broken.push(format!("{}: {link}", page.display()));
            }
            count += 1;
        }
    }
    assert!(broken.is_empty() && count > 100, "{count} links, of which these are broken: {broken:#?}");
}
