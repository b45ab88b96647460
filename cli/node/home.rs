//! Makes a new home, for `init` and for `join`.

use std::path::Path;

use anyhow::ensure;
use potluck_config::{CONFIG_FILE, Config, create_private_file};
use potluck_node::members::{self, MemberList, Membership};
use potluck_proto::Key;
use potluck_resources::monitor;
use serde_json::json;

use crate::{Context, output};

const SECRET_FILE: &str = "grid.secret";
const TEMPLATE: &str = include_str!("config.template.toml");

#[derive(clap::Args)]
pub struct HomeArgs {
    /// What peers call this node [default: the host name]
    #[arg(long, value_parser = |name: &str| potluck_config::check_name(name).map(|()| name.to_string()))]
    name: Option<String>,

    /// Where peers reach this node [default: 0.0.0.0:7450]
    #[arg(long, value_name = "ADDRESS", value_parser = parse_listen)]
    listen: Option<String>,
}

fn parse_listen(address: &str) -> Result<String, String> {
    potluck_config::check_listen_address(address).map(|()| address.into())
}

impl HomeArgs {
    pub fn sets_listen(&self) -> bool {
        self.listen.is_some()
    }

    /// What the node will be called.
    pub fn name(&self, home: &Path) -> anyhow::Result<String> {
        Ok(self.name.clone().or(Config::load(home)?.node.name).unwrap_or_else(monitor::host_name))
    }
}

pub fn init(context: &Context, args: HomeArgs, is_closed: bool) -> anyhow::Result<()> {
    let key = prepare(&context.home)?;
    let found = || members::found(&key, [(key.id(), args.name(&context.home)?)].into(), None);
    let list = is_closed.then(found).transpose()?;
    create(&context.home, args, potluck_config::random_secret()?, &[], list)?;
    if context.json {
        output::json(&json!({ "home": context.home.to_string_lossy(), "id": key.id() }))?;
    }
    output::notice(format_args!(
        "made a new {}, with this node's home in {}\n\
         Start the node with `potluck node`, then let others in with `potluck invite`.",
        if is_closed { "closed grid that you are the admin of" } else { "grid" },
        context.home.display()
    ));
    Ok(())
}

/// Fails unless a new home can be made. A key that is there is kept, since the node's standing with its peers hangs on it.
pub fn prepare(home: &Path) -> anyhow::Result<Key> {
    potluck_node::home_machine::check(home)?;
    for path in [home.join(CONFIG_FILE), home.join(SECRET_FILE)] {
        ensure!(
            path.symlink_metadata().is_err(),
            "{} already exists, so nothing was changed; name another home with --home, or move \
             {CONFIG_FILE} and {SECRET_FILE} away first",
            path.display()
        );
    }
    Ok(potluck_config::load_or_create_key(home)?)
}

/// The list goes first, so that a crash leaves no home of a closed grid without it. It replaces an earlier grid's.
pub fn create(
    home: &Path,
    args: HomeArgs,
    secret: [u8; 32],
    contacts: &[String],
    list: Option<MemberList>,
) -> anyhow::Result<()> {
    if list.is_some() || home.join(members::LIST_FILE).exists() {
        members::write(home, &list.map(Membership::of).unwrap_or_default())?;
    }
    create_private_file(&home.join(SECRET_FILE), &format!("{}\n", hex::encode(secret)))?;
    create_private_file(&home.join(CONFIG_FILE), &config_text(args, contacts))?;
    potluck_node::doctor::gpu_advice(home).into_iter().for_each(output::notice);
    Ok(())
}

/// Undoes [`create`].
pub fn remove(home: &Path) -> std::io::Result<()> {
    [CONFIG_FILE, SECRET_FILE].into_iter().try_for_each(|file| std::fs::remove_file(home.join(file)))
}

fn config_text(args: HomeArgs, contacts: &[String]) -> String {
    let chosen: [(&str, Option<toml::Value>); 3] = [
        ("name", args.name.map(Into::into)),
        ("listen", args.listen.map(|address| vec![address].into())),
        ("contacts", (!contacts.is_empty()).then(|| contacts.to_vec().into())),
    ];
    let mut lines: Vec<String> = TEMPLATE.lines().map(Into::into).collect();
    for (key, value) in chosen {
        let line = lines.iter_mut().find(|line| line.starts_with(&format!("# {key} =")));
        if let (Some(line), Some(value)) = (line, value) {
            *line = format!("{key} = {value}");
        }
    }
    lines.join("\n") + "\n"
}
