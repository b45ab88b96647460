//! `join`: makes a home from an invitation, tries its contacts, and says what the node will lend.

use std::io::{self, Read};

use anyhow::Context as _;
use potluck_config::{CONFIG_FILE, Config, Invitation, LendConfig, Share, When};
use potluck_proto::limits;
use potluck_proto::units::show_size;
use serde_json::json;

use super::home::{self, HomeArgs};
use super::inspect::show_contact;
use crate::{Context, output};

#[derive(clap::Args)]
pub struct JoinArgs {
    /// What `potluck invite` printed, or - to read it from stdin and keep it out of the shell's history
    #[arg(required = true)]
    token: Vec<String>,

    #[command(flatten)]
    home: HomeArgs,
}

pub fn join(context: &Context, args: JoinArgs) -> anyhow::Result<()> {
    let mut token = args.token.concat();
    if token == "-" {
        // Twice the limit leaves room for line breaks and indents.
        let stdin = io::stdin().take(2 * limits::TOKEN_BYTES as u64);
        token = io::read_to_string(stdin).context("cannot read the token from stdin")?;
    }
    let invitation = Invitation::from_token(&token)?;
    let key = home::create(&context.home, args.home, invitation.secret, &invitation.addresses)?;
    let id = key.id();
    let made = format!("made a home in {}", context.home.display());
    let config = Config::load(&context.home).with_context(|| format!("{made}, but cannot use it"))?;
    let contacts = potluck_node::try_contacts(&config, key)
        .with_context(|| format!("{made}, but cannot try its contacts"))?;
    let terms = terms(&config.lend);

    output::notice(made);
    if context.json {
        let lend: serde_json::Map<_, _> =
            terms.into_iter().map(|(name, term)| (name.into(), term.into())).collect();
        let home = context.home.to_string_lossy();
        output::json(&json!({ "home": home, "id": id, "contacts": contacts, "lend": lend }))?;
    } else {
        output::line("Contacts:")?;
        for contact in &contacts {
            output::line(format_args!("  {}", show_contact(contact)))?;
        }
        output::line("While it runs, this node will lend to the grid's members, after your own tasks:")?;
        for (name, term) in terms {
            output::line(format_args!("  {name:<9}{term}"))?;
        }
    }
    if contacts.iter().all(|contact| contact.id.is_none()) {
        output::notice(
            "no contact answered; check that one runs and its port is open. The node will keep trying.",
        );
    }
    output::notice(format_args!(
        "change the terms under [lend] in {}, and start the node with `potluck node`",
        context.home.join(CONFIG_FILE).display()
    ));
    Ok(())
}

fn terms(lend: &LendConfig) -> [(&'static str, String); 6] {
    let share = |share, amount: fn(u64) -> String| match share {
        Share::Percent(percent) => format!("up to {percent}%"),
        Share::Amount(most) => format!("up to {}", amount(most)),
    };
    let when = match &lend.when {
        When::Always => "always".into(),
        When::Idle => "while the machine is idle".into(),
        When::Hours(hours) => hours.to_string(),
    };
    let files = if lend.isolate {
        let software = lend.software.iter().map(|folder| format!(", {}", folder.display()));
        format!("guests see only their own, and system folders{}", software.collect::<String>())
    } else {
        "guests are not sandboxed, and can do all that you can".into()
    };
    let network = if lend.network || !lend.isolate { "guests may use it" } else { "closed to guests" };
    [
        ("cpus", share(lend.cpus, |count| count.to_string())),
        ("memory", share(lend.memory, show_size)),
        ("disk", share(lend.disk, show_size)),
        ("when", when + if lend.on_battery { "" } else { ", but not on battery" }),
        ("network", network.into()),
        ("files", files),
    ]
}
