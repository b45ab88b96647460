use std::time::Duration;

use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::*;
use crate::{Amounts, Favours, codec};

fn machine() -> Listing {
    let labels = [("GPU", "A100"), ("blast", "2.15"), ("bandwidth", "10G"), ("room", "north wing")];
    let counted = [("gpus".into(), 2), ("matlab".into(), 3)].into();
    Listing {
        name: "Ada-1".into(),
        site: Some("ada-lab".into()),
        labels: labels.map(|(name, value)| (name.into(), value.into())).into(),
        arch: "x86_64".into(),
        os: "linux".into(),
        total: Amounts { cpus: 8, memory: 16 << 30, disk: 1 << 40, counted },
        free: Amounts { cpus: 3, memory: 4 << 30, disk: 1 << 30, ..Amounts::default() },
        speed_mhz: 2400,
        score: 900,
        load: 40,
        price: Favours(1_100_000),
        uptime: Duration::from_secs(7200),
        failures_per_thousand: 7,
        ..Listing::default()
    }
}

fn requirement(text: &str) -> Requirement {
    text.parse().unwrap_or_else(|error| panic!("{error}"))
}

#[test]
fn expressions_that_the_machine_meets() {
    for text in [
        "cpus >= 8 && memory >= 16GiB && os = linux && gpu",
        "2GHz <= speed <= 5GHz && speed = 2.4ghz && speed == 2400000000 && 9 > cpus > 7 && 4 <= cpus",
        "NAME = 'ada-1' && name = ADA-LAB && arch = amd64 && gpu = \"a100\" && room = 'North Wing'",
        "free_cpus=3&&free_memory<5 GiB&&free_disk>1gb&&free_swap=0",
        "load < 50% && price = 1.1 && uptime > 1h30m && failure_rate = 0.7% && score > 800",
        "blast > 2.1 && bandwidth >= 9500M && matlab >= 3 && gpus && gpus = 2",
        "!tpu && tpu != v4 && !(cpus < 4 || os = darwin)",
        "tpu && cpus > 99 || gpu",
        "\u{feff}cpus > 1 &&\r\n gpu\r\n",
    ] {
        assert!(requirement(text).matches(&machine()), "{text}");
    }
}

#[test]
fn expressions_that_the_machine_fails() {
    for text in [
        "cpus > 8",
        "tpu",
        "tpu < 4",
        "gpu > 1",
        "name != ada-lab",
        "arch = arm64",
        "tpu && (cpus > 99 || gpu)",
    ] {
        assert!(!requirement(text).matches(&machine()), "{text}");
    }
}

#[test]
fn an_error_underlines_its_spot() {
    for (text, spot, cause) in [
        ("cpus > 8 && cpus < 2", "            ^^^^^^^^", "empty range"),
        ("2 < cpus < 3", "^^^^^^^^^^^^", "empty range"),
        ("os = linux && (gpu && os = mac)", "                      ^^^^^^^^", "empty range"),
        ("cpus >= many", "        ^^^^", "is a number"),
        ("memory > 2GHz", "         ^^^^", "is a size"),
        ("speed > 2", "        ^", "2.4GHz"),
        ("os > linux", "     ^^^^^", "no order"),
        ("cpus >=", "       ^", "expected a value"),
        ("cpus > 8 and gpu", "         ^", "expected &&"),
        ("(gpu", "^", "never closed"),
        ("gpu)", "   ^", "never opened"),
        ("name = 'ada", "       ^", "quote"),
        ("2 < cpus > 1", "         ^", "one way"),
        ("", "^", "expected an attribute"),
    ] {
        let error = text.parse::<Requirement>().unwrap_err().to_string();
        assert!(error.contains(cause) && error.ends_with(&format!("\n  {text}\n  {spot}")), "{error}");
    }
}

#[test]
fn length_and_depth_are_bounded_also_on_the_wire() {
    for (text, cause) in
        [("a".repeat(5000), "over the limit"), ("(".repeat(4000), "nested"), ("!".repeat(99), "nested")]
    {
        let error = codec::decode::<Requirement>(&codec::encode(&text)).unwrap_err().to_string();
        assert!(error.contains(cause) && error.len() < 500, "{error}");
    }
    let sent = requirement("gpu || cpus > 2");
    assert_eq!(codec::decode::<Requirement>(&codec::encode(&sent)).unwrap(), sent);
}

#[test]
fn unmet_parts_come_with_the_actual_values() {
    assert_eq!(
        requirement("16 <= cpus <= 32 && gpu && (tpu || memory > 1TiB)").unmet(&machine()),
        ["16 <= cpus <= 32 (cpus is 8)", "(tpu || memory > 1TiB) (no label tpu, memory is 16.0 GiB)"]
    );
}

#[test]
fn an_unknown_name_gets_the_nearest_known_one() {
    let warnings = requirement("memroy > 1G && blats && gpu && zzz").warnings(["GPU", "blast"]);
    assert_eq!(warnings.len(), 3);
    assert!(
        warnings[0].ends_with("did you mean `memory`?") && warnings[1].ends_with("did you mean `blast`?")
    );
    assert!(!warnings[2].contains("did you mean"));
}

#[test]
fn an_old_listing_rules_a_machine_out_only_by_what_does_not_change() {
    for (text, could) in [
        ("load < 5", true),
        ("!(free_cpus = 3) && gpu", true),
        ("tpu || uptime > 9d", true),
        ("load < 5 && tpu", false),
        ("!(load > 5 || gpu)", false),
    ] {
        assert_eq!(requirement(text).could_match(&machine()), could, "{text}");
    }
}

#[test]
fn joining_keeps_each_side_whole() {
    assert_eq!(requirement("a || b").and(&requirement("c")).unwrap().to_string(), "(a || b) && c");
    assert!(requirement("cpus > 8").and(&requirement("cpus < 2")).is_err());
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), cases: 2000, ..ProptestConfig::default() })]

    #[test]
    fn any_text_is_an_error_or_keeps_matches_within_its_interval(
        tokens in prop::collection::vec(
            prop::sample::select(&["cpus > 4", "cpus <= 8", "cpus", "9", "é", "'", "&&", "||", "!", "(", ")", "<", "=", " "][..]),
            0..7,
        )
    ) {
        match tokens.concat().parse::<Requirement>() {
            Ok(parsed) => {
                let Interval { low, high } = parsed.interval(Attribute::Cpus);
                prop_assert!(!parsed.matches(&machine()) || (low..=high).contains(&8.0));
                prop_assert_eq!(parsed.unmet(&machine()).is_empty(), parsed.matches(&machine()));
            }
            Err(error) => prop_assert!(error.to_string().ends_with('^')),
        }
    }
}
