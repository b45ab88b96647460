//! `join`: makes a home from an invitation, tries its contacts, and says what the node will lend.

use std::io::{self, Read};
use std::path::Path;

use anyhow::{Context as _, bail, ensure};
use potluck_client::ClientError;
use potluck_client::members::ListChange;
use potluck_client::views::ContactView;
use potluck_config::{CONFIG_FILE, ClosedInvitation, Config, LendConfig, Share, Token, When};
use potluck_node::members::{self, MemberList, Membership};
use potluck_node::network::REFUSED_BY_LIST;
use potluck_proto::units::show_size;
use potluck_proto::{Key, codec, limits};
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
    let (key, made) = match Token::read(&token)? {
        Token::Closed(invitation) if has_its_secret(&context.home, &invitation) => {
            (rejoin(context, &args.home, &invitation)?, "admitted the home")
        }
        Token::Closed(invitation) => {
            let key = home::prepare(&context.home)?;
            let (secret, list) = members::redeem(&invitation, &key, args.home.name(&context.home)?)?;
            home::create(&context.home, args.home, secret, &invitation.addresses, Some(list))?;
            (key, "made a home")
        }
        Token::Open(invitation) => {
            let has_its_secret =
                Config::load(&context.home).is_ok_and(|it| it.grid.secret == Some(invitation.secret));
            ensure!(
                !has_its_secret,
                "this home already exists, and has all that this token gives, so nothing was changed; if the grid has been \
                 closed since the token was made, ask an admin for a new one"
            );
            let key = home::prepare(&context.home)?;
            home::create(&context.home, args.home, invitation.secret, &invitation.addresses, None)?;
            (key, "made a home")
        }
    };
    let (id, made) = (key.id(), format!("{made} in {}", context.home.display()));
    let config = Config::load(&context.home).with_context(|| format!("{made}, but cannot use it"))?;
    // A second node with its key would be taken for a clone.
    let contacts = match context.connect() {
        Ok(_) => Vec::new(),
        Err(_) => potluck_node::try_contacts(&config, key)
            .with_context(|| format!("{made}, but cannot try its contacts"))?,
    };
    let is_closed =
        |contact: &ContactView| contact.error.as_ref().is_some_and(|it| it.starts_with(REFUSED_BY_LIST));
    if contacts.iter().any(is_closed) && members::read(&context.home)?.list().is_none() {
        home::remove(&context.home)?;
        bail!(
            "this grid has been closed since that token was made, so no home was made; ask an admin for a new one"
        );
    }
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
    if !contacts.is_empty() && contacts.iter().all(|contact| contact.id.is_none()) {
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

fn has_its_secret(home: &Path, invitation: &ClosedInvitation) -> bool {
    let secret = Config::load(home).ok().and_then(|config| config.grid.secret);
    secret.is_some_and(|secret| ClosedInvitation::fingerprint_of(&secret) == invitation.fingerprint)
}

/// For a home of this grid that is not on its list, or has not accepted that. It keeps its settings and its ledger.
fn rejoin(context: &Context, args: &HomeArgs, invitation: &ClosedInvitation) -> anyhow::Result<Key> {
    ensure!(
        !args.sets_listen(),
        "this home has its settings already; leave out --listen, and set [node] listen"
    );
    let key = potluck_config::load_or_create_key(&context.home)?;
    let known = members::read(&context.home)?.list().map(MemberList::founding);
    let (_, list) = members::redeem(invitation, &key, args.name(&context.home)?)?;
    match context.connect() {
        _ if known == Some(list.founding()) => {}
        Ok(mut node) => _ = node.change_list(ListChange::Adopt(codec::encode(&list)))?,
        Err(ClientError::NotRunning(_)) => members::write(&context.home, &Membership::of(list))?,
        Err(error) => return Err(error.into()),
    }
    Ok(key)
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
