//! `config.toml` and the environment, as people write them.

use std::fs;

use potluck_config::{Config, Share, When};
use potluck_proto::settings::{AccountantKind, Method, Role, SchedulerKind, Workers};
use potluck_proto::{Favours, Key, limits};

const SECRET: &str = "0707070707070707070707070707070707070707070707070707070707070707";

/// The home also holds a `grid.secret`, as a Windows editor would save it.
fn load(text: impl AsRef<[u8]>, variables: &[(&str, &str)]) -> Result<Config, String> {
    let home = tempfile::tempdir().unwrap();
    fs::write(home.path().join("config.toml"), text).unwrap();
    fs::write(home.path().join("grid.secret"), format!("\u{feff}{SECRET}\r\n")).unwrap();
    let variables = variables.iter().map(|(name, value)| (name.into(), value.into()));
    Config::load_with(home.path(), variables).map_err(|error| error.to_string())
}

#[track_caller]
fn assert_refused(loaded: Result<Config, String>, words: &str) {
    let error = loaded.expect_err(words);
    assert!(error.contains(words), "{error}");
}

#[test]
fn a_missing_or_empty_file_gives_the_defaults() {
    let home = tempfile::tempdir().unwrap();
    assert_eq!(Config::load_with(&home.path().join("none"), []).unwrap(), Config::default());
    assert_eq!(load("", &[("POTLUCK_HOME", "x"), ("OTHER__THING", "y")]), Ok(Config::default()));
}

#[test]
fn values_arrive_typed() {
    let id = Key::from_seed([1; 32]).id();
    let text = format!(
        r#"[node]
        role = "leaf"
        labels = {{ blast = 2.10, ssd = true, gpu = "a100" }}
        workers = "any"
        [grid]
        secret_file = "grid.secret"
        contacts = ["lab-b:7450", "[::1]:1", "/dns/c/udp/1/quic-v1/p2p/{id}", "lab-b:7450"]
        deny = ["{id}"]
        [resources]
        cpus = 0
        memory = "1.5GiB"
        disk = 20_000_000
        gpus = 2
        counted = {{ matlab = 3, none = 0 }}
        [lend]
        cpus = 3
        disk = "25 %"
        when = "idle"
        [barter]
        scheduler = "non-preemptive"
        price = 0.25
        [barter.accountants]
        lab-b = "time"
        [discovery]
        method = "flood"
        ttl = 3
        [http]
        listen = """#
    );
    let config = load(text, &[]).unwrap();
    assert_eq!(config.discovery.role, Role::Leaf);
    assert_eq!(Vec::from_iter(config.node.labels.values()), ["2.10", "a100", "true"]);
    assert_eq!(config.barter.workers, Workers::Any);
    assert_eq!(config.grid.secret, Some([7; 32]));
    assert_eq!((config.discovery.contacts.len(), &config.grid.deny), (3, &[id].into()));
    let resources = &config.resources;
    assert_eq!(
        (resources.cpus, resources.memory, resources.disk),
        (Some(0), Some(3 << 29), Some(20_000_000))
    );
    assert_eq!(resources.counted, [("gpus".into(), 2), ("matlab".into(), 3)].into());
    assert_eq!((config.lend.cpus, config.lend.disk), (Share::Amount(3), Share::Percent(25)));
    assert_eq!(config.lend.when, When::Idle);
    assert_eq!(
        (config.barter.scheduler, config.barter.price),
        (SchedulerKind::NonPreemptive, Favours(250_000))
    );
    assert_eq!(config.barter.accountants, [("lab-b".into(), AccountantKind::Time)].into());
    assert_eq!((config.discovery.method, config.discovery.ttl), (Method::Flood, Some(3)));
    assert_eq!(config.http.listen, None);
}

#[test]
fn a_share_rounds_down_and_stays_within_the_whole() {
    assert_eq!(Share::Percent(50).of(3), 1);
    assert_eq!(Share::Percent(100).of(u64::MAX), u64::MAX);
    assert_eq!(Share::Amount(8).of(2), 2);
}

#[test]
fn a_file_saved_on_windows_reads_the_same() {
    let clean = "[node]\nname = \"Zoë\"\n\n[resources]\ncpus = 3\n";
    let saved = format!("\u{feff}{}", clean.trim_end().replace('\n', "\r\n"));
    assert_eq!(load(&saved, &[]).unwrap(), load(clean, &[]).unwrap());
    assert_refused(load(saved.replace("cpus", "cpu"), &[]), "config.toml, line 5");
    assert_refused(load(b"\xff\xfe[\0", &[]), "save it as UTF-8");
}

#[test]
fn variables_override_the_file() {
    let variables = [
        ("POTLUCK_GRID__CONTACTS", "a:7450, b:7450"),
        ("POTLUCK_GRID__SECRET", SECRET),
        ("POTLUCK_NODE__NAME", "007"),
        ("POTLUCK_NODE__LABELS", "gpu=a100,rack=4"),
        ("POTLUCK_RESOURCES__CPUS", ""),
        ("POTLUCK_LEND__ON_BATTERY", "true"),
    ];
    let text = "grid = { contacts = ['c:1'], secret_file = 'gone' }\nresources.cpus = 2";
    let config = load(text, &variables).unwrap();
    assert_eq!(config.discovery.contacts, ["a:7450", "b:7450"]);
    assert_eq!((config.grid.secret, config.grid.secret_file), (Some([7; 32]), None));
    assert_eq!((config.node.name.as_deref(), config.node.labels["rack"].as_str()), (Some("007"), "4"));
    assert_eq!((config.resources.cpus, config.lend.on_battery), (None, true));

    assert_refused(load("", &[("POTLUCK_GRID__CONTACT", "a:1")]), "did you mean POTLUCK_GRID__CONTACTS?");
    assert_refused(load("", &[("POTLUCK_LEND__CPUS", "many")]), "POTLUCK_LEND__CPUS: [lend] cpus");
}

#[test]
fn a_mistake_is_reported_with_its_line_and_its_remedy() {
    for (text, words) in [
        (
            "[grid]\n\ncontcts = []",
            "line 3: unknown key \"contcts\" in [grid]; did you mean [grid] contacts?",
        ),
        ("[node]\ncontacts = []", "did you mean [grid] contacts?"),
        ("[lend]\ncpu = 1", "did you mean [lend] cpus?"),
        ("\n[resource]", "line 2: unknown section [resource]; did you mean [resources]?"),
        ("name = 'a'", "outside any section; did you mean [node] name?"),
        ("[[node]]", "begin it with the line [node]"),
        ("[node]\nname = ada", "line 2: not valid TOML"),
        ("barter.scheduler = 'premptive'", "did you mean \"preemptive\"?"),
        ("barter.price = -1", "not an amount of favours"),
        ("barter.max_price = nan", "not an amount of favours"),
        ("[grid]\ncontacts = [\n'a:1',\n'lab-b',\n]", "line 4: [grid] contacts: \"lab-b\" has no port"),
        ("grid.contacts = ['a:99999']", "bad port"),
        ("grid.contacts = ['a:0']", "cannot be dialled"),
        ("grid.contacts = ['10.0.0.256:1']", "not an address"),
        ("grid.contacts = ['http://a:1']", "not an address"),
        ("node.listen = ['/ip4/127.0.0.1/udp/1']", "TCP or QUIC"),
        ("grid.contacts = ['/ip4/127.0.0.1/tcp/1/ws']", "TCP or QUIC"),
        ("grid.allow = ['ada']", "not a node id"),
        ("grid.neighbours = 0", "not a whole number from 1"),
        ("grid.secret_file = 'gone'", "gone: No such file"),
        ("grid.secret_file = 'config.toml'", "does not hold 64 hex digits"),
        ("grid = { secret = 'a', secret_file = 'b' }", "not both"),
        ("resources.cpus = 1.5", "not a whole number"),
        ("resources.cpus = 5000", "from 0 to 4096"),
        ("resources.memory = 8", "needs a unit"),
        ("lend.memory = '150%'", "from 0 to 100"),
        ("lend.network = 'maybe'", "not true or false"),
        ("lend.software = ['envs/bio']", "not an absolute path"),
        ("lend.when = 'Mon-Fry'", "\"Fry\" is not a day"),
        ("node.name = \"a\\u001b\"", "control character"),
        ("grid.f_max = 2", "with f_min = 3, set f_max from 3 to 8"),
        ("plum.hearsay_penalty = nan", "not a number from 0 to 1"),
        ("plum.decay_period = 0", "give from 1s"),
        ("discovery.ttl = 0", "or \"auto\""),
    ] {
        assert_refused(load(text, &[]), words);
    }
}

#[test]
fn input_past_a_limit_is_refused() {
    let labels: String = (0..=limits::LABELS_PER_NODE).map(|n| format!("l{n} = 1\n")).collect();
    assert_refused(load(format!("[node.labels]\n{labels}"), &[]), "too many");
    assert_refused(
        load(format!("node.name = '{}'", "n".repeat(limits::NAME_BYTES + 1)), &[]),
        "bytes of text",
    );
    assert_refused(load("grid.secret_file = '/dev/zero'", &[]), "over the limit");
}

#[test]
fn the_secret_is_never_shown() {
    let config = load(format!("grid.secret = '{SECRET}'"), &[]).unwrap();
    assert!(!format!("{config:?}").contains("7, 7"));
    for text in [format!("grid.secret = '{SECRET}0'"), format!("grid.secret = '{SECRET}")] {
        assert!(!load(text, &[]).unwrap_err().contains("0707"));
    }
}

#[test]
fn every_example_in_the_manual_loads() {
    let workspace = std::path::Path::new(env!("CARGO_MANIFEST_DIR")).join("..");
    let pages = fs::read_dir(workspace.join("docs")).unwrap().map(|entry| entry.unwrap().path());
    let mut examples = 0;
    for page in
        pages.chain([workspace.join("README.md")]).filter(|page| page.extension() == Some("md".as_ref()))
    {
        let text = fs::read_to_string(&page).unwrap();
        for example in text.split("```").filter_map(|block| block.strip_prefix("toml\n")) {
            let config = load(example, &[]).unwrap_or_else(|error| panic!("{}: {error}", page.display()));
            assert_ne!(config, Config::default(), "{example}");
            examples += 1;
        }
    }
    assert!(examples >= 3);
}
