//! The settings as they would be written in `config.toml`.

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;
use std::time::Duration;

use potluck_proto::settings::{
    AccountantKind, Evolution, Method, NegotiatorKind, Role, SchedulerKind, Workers,
};
use potluck_proto::{Favours, NodeId, units};
use toml::Value;

use crate::{MemberConfig, Share, When};

pub trait Show {
    fn show(&self) -> Value;
}

macro_rules! show {
    ($($($type:ty),+ => $show:expr;)*) => {
        $($(impl Show for $type {
            fn show(&self) -> Value {
                let show: fn(&Self) -> Value = $show;
                show(self)
            }
        })+)*
    };
}

/// A share whose amount is a count, not a size.
pub struct CpuShare(pub Share);

show! {
    bool, u8, u32, f64, String => |value| value.to_owned().into();
    Value => Value::clone;
    usize => |count| Value::Integer(*count as i64);
    // Only sizes are this wide. A rounded one is shown if it reads back the same.
    u64 => |bytes| match units::show_size(*bytes) {
        size if units::parse_size(&size) == Ok(*bytes) => size.into(),
        _ => format!("{bytes} B").into(),
    };
    [u8; 32] => |_| "(hidden)".into();
    NodeId => |id| id.to_string().into();
    PathBuf => |path| path.display().to_string().into();
    Duration => |period| match period.as_secs() {
        seconds if seconds % 86_400 == 0 => format!("{}d", seconds / 86_400).into(),
        _ => units::show_duration(*period).into(),
    };
    Favours => |favours| favours.as_f64().into();
    Role, Method, Evolution, SchedulerKind, NegotiatorKind, AccountantKind =>
        |choice| Value::try_from(choice).expect("a unit variant is a string");
    Workers => |workers| match workers {
        Workers::Any => "any".into(),
        Workers::Listed(ids) => ids.show(),
    };
    Share => |share| match share {
        Share::Percent(percent) => format!("{percent}%").into(),
        Share::Amount(bytes) => bytes.show(),
    };
    CpuShare => |share| match share.0 {
        Share::Amount(cpus) => Value::Integer(cpus as i64),
        percent => percent.show(),
    };
    MemberConfig => |terms| {
        let (cpus, network) = (terms.cpus.map(|share| CpuShare(share).show()), terms.network.map(Value::from));
        let given = [("cpus", cpus), ("network", network)].into_iter();
        Value::Table(given.filter_map(|(name, term)| Some((name.into(), term?))).collect())
    };
    When => |when| match when {
        When::Always => "always".into(),
        When::Idle => "idle".into(),
        When::Hours(hours) => hours.to_string().into(),
    };
    BTreeSet<NodeId> => |ids| Value::Array(ids.iter().map(Show::show).collect());
}

impl<T: Show> Show for Option<T> {
    fn show(&self) -> Value {
        self.as_ref().map_or("".into(), Show::show)
    }
}

impl<T: Show> Show for Vec<T> {
    fn show(&self) -> Value {
        Value::Array(self.iter().map(Show::show).collect())
    }
}

impl<T: Show> Show for BTreeMap<String, T> {
    fn show(&self) -> Value {
        Value::Table(self.iter().map(|(name, value)| (name.clone(), value.show())).collect())
    }
}
