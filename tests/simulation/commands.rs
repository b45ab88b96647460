//! The commands as an admin uses them. What the experiments find is tested in the `sim` crate.

use crate::harness::{Command, Folder, Value, crowd, json, potluck};

fn sim(arguments: &str) -> Command {
    potluck(["sim"].into_iter().chain(arguments.split(' ')))
}

fn rows(folder: &Folder, arguments: &str) -> Vec<Value> {
    sim(arguments).args(["--json"]).dir(folder).ok().json().as_array().unwrap().clone()
}

#[test]
fn every_simulation_has_its_fields_and_a_plot_and_repeats_byte_for_byte() {
    // Beside thirty real nodes, the longest of these gets too little CPU to end in time.
    let _turn = crowd();
    let folder = Folder::new();
    for (arguments, fields) in [
        ("flood --nodes 30 --ttl 3 --queries 20", "success results load hit_ratio"),
        (
            "index --nodes 12 --queries 2",
            "success recall hops messages_per_update messages_per_lookup messages latency_s response_s busiest_share",
        ),
        ("evolve --nodes 40 --evolution wave --rounds 10", "success hops messages_per_query"),
        ("barter --sites 2 --cores 1 --failure-rate 0.1", "tasks mean_wait_s messages_per_task"),
        ("barter --peers 6 --free-riders 0.5 --turns 10 --negotiator random", "free_rider_share"),
        ("reserve --workload primes --ranks 4 --size small", "managed_s unmanaged_s managed_weak_run_s"),
        ("chaos --runs 2", "runs violations"),
    ] {
        let run = |plot| sim(arguments).args(["--json", "--seed", "5", "--plot", plot]).dir(&folder).ok();
        let (first, again) = (run("first.svg"), run("again.svg"));
        assert_eq!(first.stdout, again.stdout, "{arguments}");
        assert_eq!(folder.read("first.svg"), folder.read("again.svg"));
        assert!(folder.read("first.svg").starts_with("<svg"));
        let row = &first.json()[0];
        fields.split(' ').for_each(|field| assert!(row[field].is_number(), "{field} of {row}"));
    }
    let seeded = rows(&folder, "chaos --runs 1 --seed 5,6");
    assert_ne!(seeded[0]["trace_hash"], seeded[1]["trace_hash"]);
}

#[test]
fn a_sweep_has_a_row_for_each_combination_in_the_order_given() {
    let (folder, sweep) = (Folder::new(), "flood --nodes 20,10 --ttl 1,2 --queries 5");
    let order: Vec<Value> =
        rows(&folder, sweep).iter().map(|row| json!([row["nodes"], row["ttl"]])).collect();
    assert_eq!(order, [json!([20, 1]), json!([20, 2]), json!([10, 1]), json!([10, 2])]);
    let csv = sim(sweep).args(["--csv", "--plot", "lines.svg"]).dir(&folder).ok();
    assert!(
        csv.lines()[0].starts_with("nodes,ttl,") && csv.lines()[3].starts_with("10,1,"),
        "{}",
        csv.stdout
    );
    assert!(folder.read("lines.svg").contains("ttl 2"));
    assert!(sim(sweep).ok().stdout.contains("hit_ratio"));
}

#[test]
fn a_config_file_sets_what_no_flag_does() {
    let folder = Folder::new();
    folder.write("two.swf", "1 0 -1 100 2 -1 -1 -1 -1 -1 1 7\n2 0 -1 0 1 -1 -1 -1 -1 -1 1 7\n");
    folder
        .write("mine.toml", "grid.secret_file = 'elsewhere'\nresources.cpus = 1\nbarter.scheduler = 'none'");
    let barter = "barter --swf two.swf --sites 2 --config mine.toml";
    let alone = &rows(&folder, barter)[0];
    assert_eq!(
        [&alone["tasks"], &alone["skipped"], &alone["mean_wait_s"]],
        [&json!(2), &json!(1), &json!(50.0)]
    );
    let shared = &rows(&folder, &format!("{barter} --scheduler preemptive"))[0];
    assert!(shared["mean_wait_s"].as_f64() < Some(1.0), "{shared}");

    folder.write("mine.toml", "\nbarter.sheduler = 'none'");
    sim(barter).dir(&folder).fails("scheduler");
}

#[test]
fn a_lying_disk_fails_the_command_and_names_a_seed_that_replays() {
    let output =
        sim("chaos --runs 2 --seed 40 --lying-disk --json").run().exits(1).says("--runs 1 --seed 40");
    assert!(output.json()[0]["violations"].as_u64() >= Some(2));
    let first = output.stderr.lines().next().unwrap();
    sim("chaos --runs 1 --seed 40 --lying-disk").run().exits(1).says(first);
}

#[test]
fn bad_input_is_refused_before_anything_runs() {
    let folder = Folder::new();
    folder.write("bad.swf", "; header\n1 0 -1 soon 2 -1 -1 -1 -1 -1 1 7\n");
    let many = (1..=32).map(|number| number.to_string()).collect::<Vec<_>>().join(",");
    for (arguments, cause) in [
        ("flood --nodes 1000000000 --ttl 3", "100000"),
        ("flood --nodes 10 --ttl 0", "32"),
        ("index --nodes 10 --rate NaN", "limits"),
        ("index --nodes 10 --top500 bad.swf", "no line names the columns"),
        ("barter --swf bad.swf", "bad.swf: line 2: column 4"),
        ("barter --swf absent.swf", "absent.swf"),
        ("barter --peers 10 --free-riders 1.5", "limits"),
        ("barter --peers 10 --swf bad.swf", "cannot be used with"),
        ("barter --free-riders 0.5", "--peers"),
        ("barter --sites 500 --cores 4096", "over the limit"),
        ("chaos --config absent.toml", "absent.toml"),
        ("chaos --runs 1000000 --plot absent/plot.svg", "no folder absent"),
        (&format!("flood --nodes 16000 --ttl {many} --neighbours {many}"), "1024 combinations"),
    ] {
        sim(arguments).dir(&folder).fails(cause);
    }
}
