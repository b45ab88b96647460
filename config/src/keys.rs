//! Every key of `config.toml`, and how its value is read.

use std::collections::BTreeMap;
use std::fmt::Display;
use std::ops::RangeInclusive;
use std::path::PathBuf;
use std::str::FromStr;
use std::time::Duration;

use potluck_proto::settings::Workers;
use potluck_proto::{GPUS, NodeId, limits, printable, units};

use crate::address::{check_dial_address, check_listen_address, host_port};
use crate::secret::parse_secret;
use crate::show::{CpuShare, Show};
use crate::value::Value;
use crate::{Config, ConfigError, MemberConfig, Share, When};

type Read<T> = Result<T, ConfigError>;

pub struct Key {
    pub section: &'static str,
    pub name: &'static str,
    pub apply: fn(&mut Config, &Value) -> Read<()>,
    pub show: fn(&Config) -> toml::Value,
}

/// Each row is `section.key => field = how to read it`. After a `;` comes what to show, if not the field.
macro_rules! keys {
    ($value:ident; $($section:ident.$name:ident => $config:ident $(.$field:ident)+ = $read:expr $(; $shown:expr)?,)*) => {
        &[$(Key {
            section: stringify!($section),
            name: stringify!($name),
            apply: |$config, $value| {
                $config$(.$field)+ = $read;
                Ok(())
            },
            show: |$config| first!($($shown,)? $config$(.$field)+).show(),
        }),*]
    };
}

macro_rules! first {
    ($first:expr $(, $rest:expr)?) => {
        $first
    };
}

pub const KEYS: &[Key] = keys! { value;
    node.name => config.node.name = value.optional(|name| name.checked(check_name))?,
    node.role => config.discovery.role = value.choice()?,
    node.listen => config.node.listen = addresses(value, OWN_ADDRESSES, check_listen_address)?,
    node.advertise => config.node.advertise = addresses(value, OWN_ADDRESSES, check_dial_address)?,
    node.labels => config.node.labels = named(value, limits::LABELS_PER_NODE, label)?,
    node.workers => config.barter.workers = workers(value)?,
    node.clients => config.node.clients = workers(value)?,
    node.via => config.node.via = value.optional(|name| Ok(name.text()?.into()))?,
    node.users => config.node.users = value.optional(|group| group.checked(check_name))?,

    grid.secret_file => config.grid.secret_file = value.optional(|path| Ok(path.text()?.into()))?,
    grid.secret => config.grid.secret = value.optional(secret)?,
    grid.contacts => config.discovery.contacts = addresses(value, limits::CONFIGURED_CONTACTS, check_dial_address)?,
    grid.serve_contacts => config.discovery.serve_contacts = value.flag()?,
    grid.register_with => config.discovery.register_with = number(value, 1..=limits::CONFIGURED_CONTACTS)?,
    grid.neighbours => config.discovery.neighbours = number(value, 1..=limits::NEIGHBOURS)?,
    grid.f_min => config.discovery.shape.f_min = number(value, 1..=limits::INDEX_CUTS)?,
    grid.f_max => config.discovery.shape.f_max = number(value, 1..=limits::INDEX_CUTS + limits::INDEX_DIVISIONS)?,
    grid.allow => config.grid.allow = ids(value)?,
    grid.deny => config.grid.deny = ids(value)?,
    grid.admin => config.grid.admin = value.optional(|id| id.read(str::parse))?,

    resources.cpus => config.resources.cpus = value.optional(cpus)?,
    resources.memory => config.resources.memory = value.optional(size)?,
    resources.disk => config.resources.disk = value.optional(size)?,
    resources.gpus => config.resources.counted = with_gpus(&config.resources.counted, value)?; gpus(config),
    resources.counted => config.resources.counted = with_others(&config.resources.counted, value)?; others(config),

    lend.cpus => config.lend.cpus = share(value, |value| cpus(value).map(u64::from))?; CpuShare(config.lend.cpus),
    lend.memory => config.lend.memory = share(value, size)?,
    lend.disk => config.lend.disk = share(value, size)?,
    lend.software => config.lend.software = software(value)?,
    lend.on_battery => config.lend.on_battery = value.flag()?,
    lend.network => config.lend.network = value.flag()?,
    lend.when => config.lend.when = value.read(when)?,
    lend.isolate => config.lend.isolate = value.flag()?,
    lend.max_grace => config.lend.max_grace = period(value, 0..=3600)?,
    lend.probes => config.lend.probes = value.flag()?,
    lend.members => config.lend.members = members(value)?,

    storage.cache => config.storage.cache = value.optional(size)?,
    storage.results => config.storage.results = size(value)?,
    storage.keep_jobs => config.storage.keep_jobs = value.optional(|time| period(time, 1..=3650 * DAY))?,

    barter.scheduler => config.barter.scheduler = value.choice()?,
    barter.negotiator => config.barter.negotiator = value.choice()?,
    barter.accountant => config.barter.accountant = value.choice()?,
    barter.accountants => config.barter.accountants = named(value, limits::CONFIGURED_PEERS, Value::choice)?,
    barter.price => config.barter.price = value.read(str::parse)?,
    barter.max_price => config.barter.max_price = value.read(str::parse)?,

    discovery.method => config.discovery.method = value.choice()?,
    discovery.ttl => config.discovery.ttl = value.read(auto_or_ttl)?; config.discovery.ttl.map_or("auto".into(), |hops| hops.show()),
    discovery.evolution => config.discovery.evolution = value.choice()?,
    discovery.gossip_limit => config.discovery.gossip_limit = number(value, 0..=limits::GOSSIP_NODES)?,
    discovery.lease => config.discovery.lease = period(value, 10..=limits::LEASE_SECONDS)?,
    discovery.replicas => config.discovery.replicas = number(value, 1..=limits::CLOSEST_PEERS)?,
    discovery.cell_capacity => config.discovery.cell_capacity = number(value, 1..=limits::INDEX_ROWS)?,

    plum.success_bias => config.discovery.tuning.success_bias = decimal(value, 0.0..=1e6)?,
    plum.trial_bias => config.discovery.tuning.trial_bias = decimal(value, 0.001..=1e6)?,
    plum.query_period => config.discovery.tuning.query_period = period(value, 1..=DAY)?,
    plum.n_to_query => config.discovery.tuning.n_to_query = number(value, 0..=limits::NEIGHBOURS)?,
    plum.n_to_return => config.discovery.tuning.n_to_return = number(value, 0..=limits::NEIGHBOURS)?,
    plum.hearsay_penalty => config.discovery.tuning.hearsay_penalty = decimal(value, 0.0..=1.0)?,
    plum.hearsay_factor => config.discovery.tuning.hearsay_factor = decimal(value, 0.0..=1.0)?,
    plum.max_peers => config.discovery.tuning.max_peers = number(value, 1..=limits::KNOWN_PEERS)?,
    plum.decay_period => config.discovery.tuning.decay_period = period(value, 1..=DAY)?,
    plum.decay_fraction => config.discovery.tuning.decay_fraction = decimal(value, 0.0..=1.0)?,
    plum.n_to_attempt => config.discovery.tuning.n_to_attempt = number(value, 1..=limits::NEIGHBOURS)?,
    plum.random_links => config.discovery.tuning.random_links = number(value, 1..=limits::NEIGHBOURS)?,
    plum.also_forward => config.discovery.tuning.also_forward = value.flag()?,
    plum.remember_path => config.discovery.tuning.remember_path = value.flag()?,
    plum.n_to_remember => config.discovery.tuning.n_to_remember = number(value, 1..=limits::REMEMBERED_HOPS)?,
    plum.direct_offers => config.discovery.tuning.direct_offers = value.flag()?,

    http.listen => config.http.listen = value.optional(|address| address.checked(host_port))?,
};

/// A `host:port` becomes two addresses on a node's card, one for TCP and one for QUIC.
const OWN_ADDRESSES: usize = limits::ADDRESSES_PER_NODE / 2;

pub fn check_name(name: &str) -> Result<(), String> {
    check_text(name, 1..=limits::NAME_BYTES)
}

fn check_text(text: &str, bytes: RangeInclusive<usize>) -> Result<(), String> {
    if !bytes.contains(&text.len()) {
        Err(format!("give {} to {} bytes of text, not {}", bytes.start(), bytes.end(), text.len()))
    } else if printable(text) != text {
        Err(format!("{text:?} holds a control character; remove it"))
    } else {
        Ok(())
    }
}

pub fn parse_ttl(text: &str) -> Result<u8, String> {
    parse_number(text, 1..=limits::TTL)
}

fn auto_or_ttl(text: &str) -> Result<Option<u8>, String> {
    if text.eq_ignore_ascii_case("auto") {
        return Ok(None);
    }
    parse_ttl(text).map(Some).map_err(|problem| format!("{problem}, or \"auto\""))
}

fn parse_number<T: FromStr + PartialOrd + Display>(
    text: &str,
    range: RangeInclusive<T>,
) -> Result<T, String> {
    let number = text.parse().ok().filter(|number| range.contains(number));
    number.ok_or_else(|| format!("{text:?} is not a whole number from {} to {}", range.start(), range.end()))
}

fn number<T: FromStr + PartialOrd + Display>(value: &Value, range: RangeInclusive<T>) -> Read<T> {
    value.read(|text| parse_number(text, range))
}

fn decimal(value: &Value, range: RangeInclusive<f64>) -> Read<f64> {
    value.read(|text| {
        let number = text.parse().ok().filter(|number| range.contains(number));
        number.ok_or_else(|| format!("{text:?} is not a number from {} to {}", range.start(), range.end()))
    })
}

const DAY: u64 = 24 * 3600;

fn period(value: &Value, seconds: RangeInclusive<u64>) -> Read<Duration> {
    let (shortest, longest) = (Duration::from_secs(*seconds.start()), Duration::from_secs(*seconds.end()));
    value.read(|text| match units::parse_duration(text).map_err(|error| error.to_string())? {
        period if (shortest..=longest).contains(&period) => Ok(period),
        _ => {
            Err(format!("give from {} to {}", units::show_duration(shortest), units::show_duration(longest)))
        }
    })
}

fn count(value: &Value) -> Read<u32> {
    number(value, 0..=u32::MAX)
}

fn cpus(value: &Value) -> Read<u32> {
    number(value, 0..=limits::CPUS_PER_MACHINE)
}

fn size(value: &Value) -> Read<u64> {
    value.read(|text| match text.parse::<f64>() {
        // `memory = 8` or `8192` is a forgotten unit far more often than it is that many bytes.
        Ok(bare) if bare > 0.0 && bare < 1e6 => Err(format!("{text} needs a unit, as in \"{text}GiB\"")),
        _ => units::parse_size(text).map_err(|error| error.to_string()),
    })
}

fn share(value: &Value, amount: fn(&Value) -> Read<u64>) -> Read<Share> {
    match value.text()?.strip_suffix('%') {
        Some(percent) => value.read(|_| parse_number(percent.trim(), 0..=100)).map(Share::Percent),
        None => amount(value).map(Share::Amount),
    }
}

/// The error never repeats the value, since logs are read more widely than the config.
fn secret(value: &Value) -> Read<[u8; 32]> {
    value.read(|text| parse_secret(text).ok_or("a secret is 64 hex digits; `potluck init` makes one"))
}

fn label(value: &Value) -> Read<String> {
    value.checked(|text| check_text(text, 0..=limits::LABEL_BYTES))
}

fn addresses(value: &Value, most: usize, check: fn(&str) -> Result<(), String>) -> Read<Vec<String>> {
    let mut addresses = Vec::new();
    for item in value.items(most)? {
        let address = item.checked(check)?;
        if !addresses.contains(&address) {
            addresses.push(address);
        }
    }
    Ok(addresses)
}

fn ids<C: FromIterator<NodeId>>(value: &Value) -> Read<C> {
    value.items(limits::CONFIGURED_PEERS)?.iter().map(|id| id.read(str::parse)).collect()
}

fn workers(value: &Value) -> Read<Workers> {
    match &value.items(limits::CONFIGURED_PEERS)?[..] {
        [only] if only.text()?.eq_ignore_ascii_case("any") => Ok(Workers::Any),
        _ => ids(value).map(Workers::Listed),
    }
}

fn named<T>(value: &Value, most: usize, read: fn(&Value) -> Read<T>) -> Read<BTreeMap<String, T>> {
    let entry = |(name, value): (String, Value)| {
        check_text(&name, 1..=limits::LABEL_BYTES).map_err(|problem| value.fault(problem))?;
        Ok((name, read(&value)?))
    };
    value.entries(most)?.into_iter().map(entry).collect()
}

/// In a variable, each term is written as `bob=cpus=2`, so a member may come twice.
fn members(value: &Value) -> Read<BTreeMap<String, MemberConfig>> {
    let mut members = BTreeMap::<String, MemberConfig>::new();
    for (member, terms) in value.entries(limits::CONFIGURED_PEERS)? {
        check_name(&member).map_err(|problem| terms.fault(problem))?;
        if member.starts_with(ID_PREFIX) {
            member.parse::<NodeId>().map_err(|problem| terms.fault(problem))?;
        }
        let example = || {
            terms.fault(format_args!(
                "give a member's terms as in {member:?} = {{ cpus = 2, network = true }}"
            ))
        };
        let config = members.entry(member.clone()).or_default();
        for (name, term) in terms.entries(usize::MAX).map_err(|_| example())? {
            match name.as_str() {
                "cpus" => config.cpus = Some(share(&term, |value| cpus(value).map(u64::from))?),
                "network" => config.network = Some(term.flag()?),
                _ => return Err(term.fault(format_args!(
                    "{name:?} is not a term for one member, which are cpus and network; a name with a dot needs quotes"
                ))),
            }
        }
    }
    Ok(members)
}

/// How every node's id begins.
const ID_PREFIX: &str = "12D3KooW";

type Counted = BTreeMap<String, u32>;

fn gpus(config: &Config) -> u32 {
    config.resources.counted.get(GPUS).copied().unwrap_or(0)
}

fn others(config: &Config) -> Counted {
    config.resources.counted.clone().into_iter().filter(|(name, _)| name != GPUS).collect()
}

fn with_gpus(counted: &Counted, value: &Value) -> Read<Counted> {
    Ok(counted.clone().into_iter().chain([(GPUS.into(), count(value)?)]).collect())
}

fn with_others(counted: &Counted, value: &Value) -> Read<Counted> {
    // One place is kept for GPUs, which have a key of their own.
    let others = named(value, limits::LABELS_PER_NODE - 1, count)?;
    Ok(counted.clone().into_iter().filter(|(name, _)| name == GPUS).chain(others).collect())
}

fn software(value: &Value) -> Read<Vec<PathBuf>> {
    let folder = |text: &str| match text.starts_with('/') {
        true => Ok(text.into()),
        false => Err(format!("{text:?} is not an absolute path; write one like /opt/envs/bio")),
    };
    value.items(limits::SOFTWARE_FOLDERS)?.iter().map(|item| item.read(folder)).collect()
}

fn when(text: &str) -> Result<When, String> {
    match text.to_lowercase().as_str() {
        "always" => Ok(When::Always),
        "idle" => Ok(When::Idle),
        _ => text.parse().map(When::Hours).map_err(|problem| {
            format!("{problem}; write \"always\", \"idle\", or hours like \"Mon-Fri 19:00-08:00, Sat-Sun\"")
        }),
    }
}

impl Config {
    /// Every `section.key` with its value as TOML, in the manual's order. The secret is hidden.
    pub fn values(&self) -> impl Iterator<Item = (String, toml::Value)> {
        KEYS.iter().map(|key| (format!("{}.{}", key.section, key.name), (key.show)(self)))
    }
}
